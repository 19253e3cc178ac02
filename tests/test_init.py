"""The `nas` command, and the projects that `nas init` makes."""

import os
import sys
import zipfile

import pytest
from picture_folders import fill
from PIL import Image
from projects import ROOT, command, nas

from nas.cli import COMMANDS
from nas.commands.init import PRISTINE_FILES, init
from nas.errors import NasError
from nas.presets import merged, preset_values
from nas.presets.consistency import check_consistency
from nas.presets.editing import apply_preset, set_values, write_yaml
from nas.settings import load, validate
from nas.space import Alphas, Candidates, EdgeLogits, Genotype, edges


def contents(project):
    return {name: (project / name).read_bytes() for name in command(project, "git", "ls-files").stdout.splitlines()}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("init")
    nas(folder, "init", "my project")
    return folder / "my project"


def test_a_new_project_is_a_committed_copy_of_the_shipped_pipeline(project):
    files = contents(project)
    assert command(project, "git", "status", "--porcelain").stdout == ""
    assert {"params.yaml", "dvc.yaml", "data/dvc.yaml", "studies/dvc.yaml", ".dvc/config", "nas/cli.py"} <= set(files)
    copied = files.keys() - {"params.yaml", *PRISTINE_FILES}  # the checkout's own may have been edited
    assert [name for name in copied if files[name] != (ROOT / name).read_bytes()] == []
    assert load(project / "params.yaml") == validate(preset_values("ppcatt", "quick"))


def test_a_wheel_makes_the_same_project(project, tmp_path):
    command(ROOT, sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site-packages")
    nas(tmp_path, "init", "from-wheel", PYTHONPATH=str(tmp_path / "site-packages"))
    assert contents(tmp_path / "from-wheel") == contents(project)


@pytest.mark.parametrize(
    ("words", "preset"), [(["smoke", "darts"], ("darts", "smoke")), (["darts"], ("darts", "paper"))]
)
def test_init_takes_presets(tmp_path, words, preset):
    init(tmp_path, words)
    assert load(tmp_path / "params.yaml") == validate(preset_values(*preset))


def test_init_takes_none_of_the_choices_made_in_the_checkout_that_it_copies(project, tmp_path):
    init(tmp_path / "edited")
    mine = {"datasets": {"mine": {"source": "/photos"}}, "search": {"dataset": "mine", "flip": False}, "seed": 5}
    set_values(tmp_path / "edited/params.yaml", mine)
    set_values(tmp_path / "edited/params.yaml", {"datasets": {"imagenet": {"size": 64}}})
    command(tmp_path / "edited", "dvc", "remote", "add", "--default", "store", tmp_path / "remote")
    (tmp_path / "edited/studies/params.yaml").write_text("overrides: {stage3.p: 0.9}")
    nas(tmp_path, "init", "new", PYTHONPATH=str(tmp_path / "edited"))
    for name in (".dvc/config", "studies/params.yaml"):
        assert (tmp_path / "new" / name).read_bytes() == (project / name).read_bytes()
    assert load(tmp_path / "new/params.yaml") == validate(preset_values("ppcatt", "quick"))


def test_init_points_a_project_at_a_folder_and_has_it_checked(tmp_path, monkeypatch, capfd):
    photos = tmp_path / "Zoë's photos (v1.2)"
    for index in range(8):
        (photos / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (index, 0, 0)).save(photos / "ab"[index % 2] / f"{index}.png")
    (photos / "a/empty.png").touch()  # only the check decodes the images, and it stops before any training
    monkeypatch.chdir(tmp_path)
    with pytest.raises(NasError, match="cannot run yet"):
        init(tmp_path / "new", data=photos.relative_to(tmp_path), image_size=12)
    assert "a/empty.png" in capfd.readouterr().err

    settings = load(tmp_path / "new" / "params.yaml")
    mine = settings.datasets[settings.search.dataset]
    assert (mine.source, mine.size, settings.evaluate.datasets) == (str(photos), 12, (settings.search.dataset,))


@pytest.mark.parametrize(("has_gpu", "size"), [(False, "cpu"), (True, "paper")])
def test_init_with_data_chooses_the_size_by_device(tmp_path, monkeypatch, has_gpu, size):
    monkeypatch.setattr("nas.commands.init._run_check", lambda directory: True)
    monkeypatch.setattr("torch.cuda.is_available", lambda: has_gpu)
    init(tmp_path / "new", data=fill(tmp_path / "images", "ab"))
    assert load(tmp_path / "new/params.yaml").evaluate.epochs == preset_values("ppcatt", size)["evaluate"]["epochs"]


@pytest.mark.parametrize(
    ("image_size", "flip", "expected"),
    [
        (16, True, "random shift, horizontal flip, cutout of 8 pixels. If"),
        (48, False, "random shift, cutout of 24 pixels.\n"),
        (96, False, "random resized crop, colour jitter.\n"),
    ],
)
def test_init_prints_augmentations_and_scales_cutout(tmp_path, monkeypatch, capsys, image_size, flip, expected):
    monkeypatch.setattr("nas.commands.init._run_check", lambda directory: True)
    init(tmp_path / "new", ["paper"], fill(tmp_path / "digits", "01"), image_size, flip)
    assert f"Training augmentations: {expected}" in capsys.readouterr().out
    settings = load(tmp_path / "new/params.yaml")
    assert (settings.search.flip, settings.evaluate.flip, settings.evaluate_large.flip) == (flip,) * 3
    check_consistency(settings)
    assert apply_preset(tmp_path / "new/params.yaml", "ppcatt", "paper") == []


@pytest.mark.parametrize("is_owner", [True, False])
def test_only_the_current_users_project_code_is_executed(tmp_path, is_owner):
    (tmp_path / "dvc.yaml").touch()
    (tmp_path / "nas").mkdir()
    for name in ("__init__", "cli", "__main__"):
        (tmp_path / f"nas/{name}.py").write_text("print('project code')")
    script = f"import os, nas.cli; os.geteuid = lambda: {os.geteuid() + (not is_owner)}; nas.cli.main()"
    output = command(tmp_path, sys.executable, "-P", "-c", script, "--help", PYTHONPATH=str(ROOT)).stdout
    assert ("project code" in output, "belongs to another user" in output) == (is_owner, not is_owner)


def test_worker_processes_import_nothing_from_the_working_directory(tmp_path):
    (tmp_path / "joblib.py").write_text("open('executed', 'w')")
    fill(tmp_path / "images", "ab", 60)
    values = merged(preset_values("darts", "smoke"), {"datasets": {"mine": {"source": "images"}}})
    write_yaml(tmp_path / "params.yaml", values)
    output = nas(tmp_path, "train", "p-darts", "--dataset", "mine", "--dataset", "undefined", check=False).stdout
    assert "mine: " in output and not (tmp_path / "executed").exists()


def test_a_refused_init_changes_nothing(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    for arguments, message in [
        ({"directory": tmp_path}, "not an empty folder"),
        ({"directory": tmp_path / "params.yaml"}, "not an empty folder"),
        ({"directory": tmp_path / "new", "presets": ["quik"]}, "did you mean quick"),
        ({"directory": tmp_path / "new", "presets": ["cpu", "quick"]}, "one size"),
        ({"directory": tmp_path / "new", "presets": ["cpu"], "data": tmp_path / "nowhere"}, "nowhere"),
        ({"directory": tmp_path / "new", "presets": ["cpu"], "data": tmp_path}, "inside"),
    ]:
        with pytest.raises(NasError, match=message):
            init(**arguments)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("params.yaml", "mine")]


def test_inside_a_project_nas_runs_the_projects_code(tmp_path):
    init(tmp_path)
    with (tmp_path / "nas" / "presets" / "methods.yaml").open("a") as methods:
        methods.write("mine: {search: {nodes: 2}}\n")
    assert "search.nodes: 4 -> 2" in nas(tmp_path / "data", "preset", "mine", "--params", "../params.yaml").stdout
    elsewhere = nas(tmp_path.parent, "preset", "mine", "--params", tmp_path / "params.yaml", check=False)
    assert elsewhere.returncode == 1
    assert elsewhere.stdout.startswith("error: 'mine' is not a method") and elsewhere.stdout.count("\n") == 1


def test_help_lists_the_commands_of_the_manual_and_imports_nothing_slow():
    shown = nas(ROOT, "--help", PYTHONPROFILEIMPORTTIME="1").stdout
    imported = {line.split("|")[-1].strip() for line in shown.splitlines() if line.startswith("import time")}
    assert "nas.cli" in imported and not imported & {"torch", "numba", "numpy", "matplotlib", "pydantic", "dvc"}
    manual = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    assert [name for name in COMMANDS if f"\n  {name} " not in shown or f"| `nas {name}" not in manual] == []


def test_prune_and_derive_run_without_torch_and_warn_of_a_collapse(tmp_path):
    logits = {"none": 0.0, "max_pool_3x3": 1.0, "skip_connect": 3.0, "sep_conv_3x3": 2.0}
    cell = tuple(EdgeLogits(*edge, logits) for edge in edges(4))
    for stage in ("search2", "search3"):
        Alphas(cell, cell).write(tmp_path / stage / "alphas.json")

    params = tmp_path / "params.yaml"
    write_yaml(params, preset_values("ppcatt"))

    def stage(*words):
        shown = command(
            tmp_path, sys.executable, "-X", "importtime", "-m", *words, "--runs", ".", PYTHONPATH=str(ROOT)
        ).stdout
        assert "nas.space" in shown and " torch\n" not in shown
        return shown

    stage("stages.prune", 2)
    assert Candidates.read(tmp_path / "prune2" / "ops.json") == Candidates.whole(list(logits)[1:], nodes=4)
    assert "warning: 8 of the normal cell's 8 operations are skips" in stage("stages.derive")

    unlimited = (tmp_path / "genotype.json").read_bytes()
    set_values(params, {"derive": {"max_skips": 8}})
    stage("stages.derive")
    assert (tmp_path / "genotype.json").read_bytes() == unlimited

    set_values(params, {"derive": {"max_skips": 2}})
    assert "warning:" not in stage("stages.derive")
    assert Genotype.read(tmp_path / "genotype.json").skips == 2
    assert '"max_skips": 2' in (tmp_path / "genotype.json").read_text()
