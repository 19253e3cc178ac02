"""What the stages depend on: their parameters, the state of a source, and a dataset's fingerprint."""

import os
import shutil
from pathlib import Path

import pytest
from picture_folders import contents, fill, noise, save
from tiny_runs import enter_project, toy_dataset

import nas.sources
from nas.errors import NasError
from nas.presets import merged, preset_names, preset_values
from nas.presets.editing import write_yaml
from nas.presets.method_names import METHODS, get_method_name
from nas.settings import validate
from nas.settings.stage_parameters import select_stage_parameters
from nas.sources import prepare, prepare_if_stale
from nas.sources.source_digest import compute_source_digest
from stages import evaluate, recipe, search
from stages.validate import main as validate_stage

SEARCHES = {"search1", "search2", "search3"}


def build_settings(method="ppcatt", **changes):
    return validate(merged(preset_values(method, "quick"), changes))


def select_source(source, size):
    return build_settings(datasets={"mine": {"source": str(source), "size": size}}, evaluate={"datasets": ["mine"]})


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"seed": 1}, {*SEARCHES, "report"}),
        ({"search": {"lr": 0.5}}, {*SEARCHES, "report"}),
        ({"stage1": {"t": 21}}, {"search1", "prune1", "report"}),
        ({"stage3": {"o": 2}}, {"prune2", "search3", "report"}),
        ({"derive": {"max_skips": 1}}, {"derive", "report"}),
        ({"evaluate": {"lr": 0.5}}, {"recipe", "report"}),
        ({"evaluate_large": {"lr": 0.5}}, {"recipe", "report"}),
        ({"evaluate": {"seeds": [0, 1]}}, {"report"}),
        ({"runtime": {"device": "cpu"}}, {*SEARCHES, "recipe"}),
        ({"runtime": {"backend": "torch"}}, {*SEARCHES, "recipe"}),
        ({"runtime": {"launcher": "torchrun"}}, set()),
        ({"datasets": {"unused": {"source": "images"}}}, set()),
    ],
    ids=lambda value: str(sorted(value) if isinstance(value, set) else value),
)
def test_parameter_changes_the_inputs_of_exactly_its_stages(changes, expected):
    before, after = (select_stage_parameters(build_settings(**values)) for values in ({}, changes))
    assert {stage for stage in before if before[stage] != after[stage]} == expected


def swap_files(first, second):
    temporary = first.rename(first.with_name("temporary"))
    second.rename(first)
    temporary.rename(second)


# Each edit, and whether it changes the digest of a stored dataset and of an indexed one.
SOURCE_EDITS = {
    "overwrite": (lambda root: save(noise("new"), root / "train/b/0.bmp"), True, True),
    "add": (lambda root: save(noise("new"), root / "train/b/new.bmp"), True, True),
    "delete": (lambda root: (root / "train/b/0.bmp").unlink(), True, True),
    "move to test": (lambda root: (root / "train/a/0.bmp").rename(root / "test/a/moved.bmp"), True, True),
    "swap labels": (lambda root: swap_files(root / "train/a/0.bmp", root / "train/b/0.bmp"), True, True),
    "rename class": (lambda root: (root / "train/b").rename(root / "train/c"), True, True),
    "rename image": (lambda root: (root / "train/b/0.bmp").rename(root / "train/b/z.bmp"), False, True),
    "hidden file": (lambda root: (root / "train/b/.DS_Store").touch(), False, False),
    "document": (lambda root: (root / "train/b/notes.txt").touch(), False, False),
    "unused split": (lambda root: fill(root, ["val/a"]), False, False),
    "permissions": (lambda root: (root / "train/b/0.bmp").chmod(0o400), False, False),
}


@pytest.fixture
def source(tmp_path):
    """Files of equal size and modification time, with one class behind a symlink."""
    for directory in ("source/train/a", "source/test/a", "linked"):
        for index in range(3):
            os.utime(save(noise((directory, index)), tmp_path / directory / f"{index}.bmp"), (0, 0))
    (tmp_path / "source/train/b").symlink_to(tmp_path / "linked")
    return tmp_path / "source"


@pytest.mark.parametrize("size", [32, 96])
@pytest.mark.parametrize("edit", SOURCE_EDITS)
def test_source_digest_changes_exactly_when_the_prepared_files_would(source, tmp_path, edit, size):
    apply_edit, *expected = SOURCE_EDITS[edit]
    settings, states = select_source(source, size), []
    for step in ("before", "after"):
        fingerprint = prepare(settings, "mine", tmp_path / step).fingerprint
        files = {path: content for path, content in contents(tmp_path / step).items() if path.name != "source.json"}
        states.append((compute_source_digest("mine", settings.datasets["mine"]), files, fingerprint))
        if step == "before":
            apply_edit(source)
    changed = [before != after for before, after in zip(*states, strict=True)]
    assert changed == [expected[size > 64], expected[size > 64], expected[0]]


@pytest.mark.parametrize("size", [32, 96])
def test_moved_source_keeps_the_fingerprint(source, tmp_path, size):
    before = prepare_if_stale(select_source(source, size), "mine", tmp_path / "data")
    expected_image = before.train.picture(0)
    after = prepare_if_stale(select_source(source.rename(tmp_path / "moved"), size), "mine", tmp_path / "data")
    assert (after.fingerprint, after.train.picture(0)) == (before.fingerprint, expected_image)


@pytest.mark.parametrize("filename", ["ILSVRC2012_img_train.tar", "train/n01/a.JPEG", "cifar-10-python.tar.gz"])
def test_built_in_dataset_digest_follows_its_local_files(tmp_path, filename):
    name = "cifar10" if "cifar" in filename else "imagenet"
    options, path = build_settings(datasets={name: {"source": str(tmp_path)}}).datasets[name], tmp_path / filename
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"first")
    digest = compute_source_digest(name, options)
    (tmp_path / "unrelated.tar").touch()
    assert compute_source_digest(name, options) == digest
    path.write_bytes(b"second")
    assert compute_source_digest(name, options) != digest


def test_queued_experiment_reads_the_projects_source_and_reuses_its_preparation(source, tmp_path, monkeypatch):
    settings = select_source("source", 96)
    monkeypatch.chdir(tmp_path)
    expected_image = prepare_if_stale(settings, "mine", Path("data")).train.picture(0)
    monkeypatch.chdir(fill(tmp_path / "experiment", ["."], 1))
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    monkeypatch.delattr(nas.sources, "prepare")
    assert prepare_if_stale(settings, "mine", Path("data")).train.picture(0) == expected_image


def test_source_edited_after_its_digest_was_taken_is_an_error(source, tmp_path):
    settings = select_source(source, 32)
    digest = compute_source_digest("mine", settings.datasets["mine"])
    (source / "train/a/0.bmp").unlink()
    with pytest.raises(NasError, match="changed during preparation"):
        prepare(settings, "mine", tmp_path / "data", digest)


def test_dataset_prepared_again_during_a_run_is_an_error(tmp_path, monkeypatch):
    enter_project(tmp_path, monkeypatch)
    recipe.main("toy")
    toy_dataset(Path("data/prepared/toy"), train=40)
    for stage, arguments in ((search, (1,)), (evaluate, ("toy", 0))):
        with pytest.raises(NasError, match=r"prepared again after runs/recipes/toy\.json"):
            stage.main(*arguments, expect=Path("runs/recipes/toy.json"))


@pytest.mark.parametrize("runs", ["{root}/runs", "data/../runs", "symlink", "other-project/runs"])
def test_other_genotype_never_replaces_a_pipeline_result(tmp_path, monkeypatch, runs):
    enter_project(tmp_path, monkeypatch)
    Path("symlink").symlink_to("runs")
    shutil.copytree("runs", "other-project/runs")
    Path("runs/genotype.json").unlink()
    with pytest.raises(NasError, match="give --runs a directory of its own"):
        evaluate.main("toy", 0, runs=Path(runs.format(root=tmp_path)), genotype=Path("p-darts"))


@pytest.mark.parametrize("method", METHODS)
def test_preset_is_shown_under_its_name_and_refused_under_any_other(method):
    for size in preset_names("size"):
        assert get_method_name(validate(preset_values(method, size))) == METHODS[method]
    for label in METHODS.keys() - {method}:
        with pytest.raises(NasError, match=f"closer to {method} .* `nas preset {label} SIZE`"):
            get_method_name(build_settings(method).model_copy(update={"method": label}))


@pytest.mark.parametrize(
    ("method", "changes", "expected"),
    [
        ("ppcatt", {"stage3": {"p": 0.9}}, "PPCAtt-NAS"),
        ("ppcatt", {"search": {"node_attention": False}}, "Variant of PPCAtt-NAS"),
        ("darts", {"stage3": {"p": 0.9}}, "Variant of DARTS (first order)"),
        *[("darts", {"method": label}, f"Custom method “{label}”") for label in ("mine", "darts-v3", "my-darts")],
    ],
)
def test_method_name_follows_from_the_settings(method, changes, expected):
    assert get_method_name(validate(merged(preset_values(method, "quick"), changes))) == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "darts"}, "nas preset darts"),
        *[({"method": label}, "did you mean ppcatt") for label in ("ppcat", "PPCAtt-NAS")],
        ({"evaluate": {"epochs": 5}}, r"evaluate\.epochs is 5, which has no effect.*evaluate_large\.epochs"),
        ({"evaluate": {"flip": False}}, r"evaluate_large\.flip"),
    ],
    ids=str,
)
def test_validate_refuses_a_parameter_without_effect(source, tmp_path, changes, message):
    values, params = select_source(source, 96).model_dump(mode="json"), tmp_path / "params.yaml"
    write_yaml(params, merged(values, {"evaluate": {"lr": 0.5}, "evaluate_large": {"lr": 0.5}}))
    validate_stage(params, tmp_path / "runs")
    write_yaml(params, merged(values, changes))
    with pytest.raises(NasError, match=message):
        validate_stage(params, tmp_path / "runs")
