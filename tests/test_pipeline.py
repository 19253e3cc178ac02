"""The real `dvc repro`, at smoke size, in a project made by `nas init`.

The project searches on class folders with an awkward name, over a space that has an operation of the user's own. It is
run once, and each test that changes it works in a copy.
"""

import json
import re
import shutil
from pathlib import Path

import grimp
import made_up_runs
import numpy as np
import pytest
import yaml
from PIL import Image
from projects import ROOT, command, nas

from nas.datasets import Dataset
from nas.presets import preset_values
from nas.presets.editing import set_values
from nas.settings import validate
from nas.space import OPERATIONS, Alphas, Candidates, Genotype, derive, prune
from stages.guards import UNTRACKED_MODULES

DATASET = '=my "photos" $HOME & <猫>_1'
MODEL = f"runs/evaluate/{DATASET}-0"
SEARCH = ["search1", "prune1", "search2", "prune2", "search3", "derive"]

OPERATION = """
from torch import nn


class Conv3(nn.Sequential):
    def __init__(self, channels: int, stride: int, affine: bool) -> None:
        super().__init__(
            nn.ReLU(),
            nn.Conv2d(channels, channels, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(channels, affine=affine),
        )
"""


def dvc(project, *words, **options):
    # The kernels have their own tests; compiling them again for this copy of the code would only take time.
    return command(project, "dvc", *words, NAS_KERNELS="torch", DVC_SITE_CACHE_DIR=f"{project}-state", **options)


def stages_run(result):
    """The stages that ran, apart from the two that always do."""
    names = re.findall(r"^Running stage '(?:data/dvc.yaml:)?(.*)':$", result.stdout, re.MULTILINE)
    return [name for name in names if name not in ("validate", "ready")]


def get_stale_stages(project):
    status = json.loads(dvc(project, "status", "--json").stdout)
    return [name for name, reasons in status.items() if reasons != ["always changed"]]


def commit(project):
    command(project, "git", "add", "--all")
    command(project, "git", "-c", "user.name=Test", "-c", "user.email=test@localhost", "commit", "--message", "Run")


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    generator = np.random.default_rng(0)
    for index in range(48):
        path = folder / "my photos" / ("dark", "light")[index % 2] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(0, 128, (12, 12, 3), np.uint8) + np.uint8(index % 2 * 127)).save(path)

    nas(folder, "init", "project", "smoke")
    project = folder / "project"
    set_values(
        project / "params.yaml",
        {
            "datasets": {DATASET: {"source": str(folder / "my photos"), "size": 12}},
            "search": {"dataset": DATASET, "nodes": 2, "operations": ["none", "bam", "skip_connect", "sep_conv_3x3"]},
            "evaluate": {"datasets": [DATASET]},
            "stage1": {"o": 4},
            "stage2": {"o": 3},
            "stage3": {"o": 2},
        },
    )
    (project / "nas" / "models" / "mine.py").write_text(OPERATION)
    edit(project / "nas/space/operations.py", "OPERATIONS = {", 'OPERATIONS = {"conv_3x3": "nas.models.mine:Conv3",')
    edit(project / "params.yaml", "- bam", "- conv_3x3")  # a name that only the project's own code knows
    commit(project)
    return project, dvc(project, "repro")


@pytest.fixture
def project(first_run, tmp_path):
    copy = shutil.copytree(first_run[0], tmp_path / "project")
    commit(copy)
    return copy


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text(encoding="utf-8"), count=1)
    assert count == 1
    path.write_text(text, encoding="utf-8")


def test_each_stage_runs_once_and_hands_its_result_on(first_run, monkeypatch):
    monkeypatch.setitem(OPERATIONS, "conv_3x3", "")
    project, result = first_run
    checks = [f"data@{DATASET}", f"recipe@{DATASET}"]
    assert stages_run(result) == [*checks, *SEARCH, f"evaluate@{DATASET}-0", "report", f"publish@{DATASET}"]

    alphas = [Alphas.read(project / f"runs/search{number}/alphas.json") for number in (1, 2, 3)]
    assert alphas[1].candidates() == Candidates.read(project / "runs/prune1/ops.json") == prune(alphas[0], 3)
    assert alphas[2].candidates() == Candidates.read(project / "runs/prune2/ops.json") == prune(alphas[1], 2)
    assert Genotype.read(project / "runs/genotype.json") == derive(alphas[2])
    assert "&lt;猫&gt;" in (project / "reports/index.html").read_text(encoding="utf-8")


def test_synthetic_records_have_only_fields_that_the_stages_write(first_run, tmp_path):
    """The tests of reports and studies read made_up_runs, and so must not rely on a field that real runs lack."""

    def read_fields(path):
        text = path.read_text(encoding="utf-8")
        return set(json.loads(text) if path.suffix == ".json" else text.splitlines()[0].split(","))

    made_up_runs.write_run(tmp_path, validate(preset_values("ppcatt", "smoke")))
    (tmp_path / "evaluate/fashion-mnist-sample-0").rename(tmp_path / f"evaluate/{DATASET}-0")
    for path in tmp_path.rglob("*.*"):
        assert read_fields(path) <= read_fields(first_run[0] / "runs" / path.relative_to(tmp_path)), path


def test_git_sees_only_the_lock_files_and_no_checkpoint_is_left(first_run):
    project, _ = first_run
    assert command(project, "git", "status", "--porcelain").stdout.splitlines() == ["?? data/dvc.lock", "?? dvc.lock"]
    assert [path for path in project.glob("checkpoints/**/*") if path.is_file()] == []


def test_dvc_shows_the_metrics_and_plots(first_run):
    project, _ = first_run
    assert dvc(project, "metrics", "show").stdout.count("metrics.json") == 4
    assert "test_error" in dvc(project, "exp", "show", "--csv").stdout
    plots = json.loads(dvc(project, "plots", "show", "--json").stdout)
    assert len(plots["data"]) == 4 and not plots.get("errors")


def test_a_second_run_does_nothing_even_after_edits_that_change_no_result(project):
    (project / "nas/models/__pycache__").mkdir(exist_ok=True)
    (project / "nas/models/__pycache__/stray.pyc").write_bytes(b"compiled")
    edit(project / "params.yaml", "# cells", "# layers")
    edit(project / "params.yaml", "  backend: .*\n", "")  # its default applies
    assert stages_run(dvc(project, "repro")) == get_stale_stages(project) == []


def test_changing_stage_3_reruns_nothing_before_it(project):
    result = dvc(project, "exp", "run", "-S", "stage3.p=0.9")
    ran = stages_run(result)
    assert "WARNING" not in result.stdout
    # An unchanged cell is not trained again.
    assert [name for name in ran if not name.startswith("evaluate@")] == [
        "search3",
        "derive",
        "report",
        f"publish@{DATASET}",
    ]
    assert json.loads((project / "runs/search3/run.json").read_text())["parameters"]["stage3"]["p"] == 0.9


def test_editing_a_figure_a_preset_or_the_unused_recipe_trains_nothing(project):
    edit(project / "nas/reporting/plots.py", r"\Z", "# edited\n")
    edit(project / "nas/presets/sizes.yaml", r"\Z", "# edited\n")
    assert get_stale_stages(project) == ["report"]
    edit(project / "params.yaml", r"(?s)(evaluate_large:.*?lr:) 0.05", r"\1 0.1")
    assert stages_run(dvc(project, "repro", f"evaluate@{DATASET}-0")) == [f"recipe@{DATASET}"]


def test_adding_a_dataset_or_a_seed_repeats_nothing(project):
    edit(project / "params.yaml", r"  - 0\n", "  - 0\n  - 1\n")
    edit(project / "params.yaml", r"(  datasets: .*\n)", r"\1  - fashion-mnist-sample\n")
    ran = stages_run(dvc(project, "repro", f"evaluate@{DATASET}-0", f"evaluate@{DATASET}-1"))
    new = ["data@fashion-mnist-sample", "recipe@fashion-mnist-sample", f"evaluate@{DATASET}-1"]
    assert ran == new


@pytest.mark.parametrize(
    ("name", "message"), [("imagenet", "image-net.org"), ("cifar-10", "did you mean cifar10"), ("broken", "0.png")]
)
def test_a_bad_evaluation_dataset_stops_the_run_before_any_search(first_run, project, tmp_path, name, message):
    broken = shutil.copytree(first_run[0].parent / "my photos", tmp_path / "broken")
    (broken / "dark" / "0.png").write_bytes(b"")
    edit(project / "params.yaml", r"\Z", f"  broken: {{source: {broken}}}\n")
    edit(project / "params.yaml", r"(  datasets: .*\n)", rf"\1  - {name}\n")
    edit(project / "params.yaml", "seed: 0", "seed: 1")
    result = dvc(project, "repro", check=False)
    assert result.returncode and message in result.stdout and "Traceback" not in result.stdout
    assert not set(stages_run(result)) & set(SEARCH)


def test_source_changes_behind_a_symlink_rerun_only_what_they_affect(first_run, project, tmp_path):
    source = shutil.copytree(first_run[0].parent / "my photos", tmp_path / "source")
    linked_directory = (source / "dark").rename(tmp_path / "elsewhere")
    (source / "dark").symlink_to(linked_directory)
    edit(project / "params.yaml", "source: .*my photos", f"source: {source}")
    assert stages_run(dvc(project, "repro")) == [f"data@{DATASET}", f"recipe@{DATASET}"]

    (linked_directory / "0.png").rename(linked_directory / "renamed.png")
    (source / ".dvcignore").touch()
    (source / "light/dangling.png").symlink_to("missing.png")
    assert stages_run(dvc(project, "repro")) == []

    (linked_directory / "renamed.png").unlink()
    assert stages_run(dvc(project, "repro", "ready")) == [f"data@{DATASET}", f"recipe@{DATASET}"]
    assert set(get_stale_stages(project)) == {"search1", "search2", "search3", f"evaluate@{DATASET}-0"}


def test_dataset_that_is_only_searched_on_is_prepared_and_restored(project):
    edit(project / "params.yaml", r"  dataset: .*\n", "  dataset: fashion-mnist-sample\n")
    for _ in range(2):
        dvc(project, "repro", "ready")
        dataset = Dataset.open(project / "data/prepared/fashion-mnist-sample")
        assert json.loads((project / "runs/search_dataset.json").read_text())["fingerprint"] == dataset.fingerprint
        shutil.rmtree(project / "data/prepared/fashion-mnist-sample")


def test_parameters_edited_during_a_run_do_not_reach_its_stages(project):
    launcher = project / "edit-and-launch.sh"
    launcher.write_text('sed "s/lr: 0.04/lr: 0.01/" params.yaml > edited && mv edited params.yaml && exec python "$@"')
    edit(project / "params.yaml", "launcher: python", f"launcher: sh {launcher.name}")
    edit(project / "params.yaml", r"(?s)(\nevaluate:.*?lr:) 0.05", r"\1 0.04")
    dvc(project, "repro", f"evaluate@{DATASET}-0")
    assert json.loads((project / MODEL / "run.json").read_text())["parameters"]["evaluate"]["lr"] == 0.04
    dvc(project, "repro", "ready")
    assert f"evaluate@{DATASET}-0" in get_stale_stages(project)


def test_code_edited_during_a_stage_is_not_recorded_with_its_result(project):
    edit(
        project / "stages/derive.py",
        r"    say\(genotype",
        '    Path("nas/space/selection.py").open("a").write("#")\n\\g<0>',
    )
    lock = (project / "dvc.lock").read_bytes()
    result = dvc(project, "repro", "--single-item", "derive", check=False)
    assert "nas/space/selection.py was edited while this stage ran" in result.stdout and result.returncode
    assert (project / "dvc.lock").read_bytes() == lock and (project / "runs/genotype.json").exists()


def test_a_second_clone_has_nothing_to_do_after_a_pull(project, tmp_path):
    dvc(project, "remote", "add", "--default", "store", tmp_path / "store")
    dvc(project, "push")
    commit(project)
    command(tmp_path, "git", "clone", project, "clone")
    dvc(tmp_path / "clone", "pull")
    assert stages_run(dvc(tmp_path / "clone", "repro")) == []
    model = Path(MODEL, "model.safetensors")
    assert (tmp_path / "clone" / model).read_bytes() == (project / model).read_bytes()


def test_the_users_own_operation_reaches_predict_and_export(first_run, tmp_path):
    project, _ = first_run
    assert '"conv_3x3"' in (project / "runs/genotype.json").read_text()
    picture = project.parent / "my photos" / "dark" / "0.png"
    shown = nas(project, "predict", MODEL, picture, NAS_KERNELS="torch").stdout
    assert re.fullmatch(rf"{re.escape(str(picture))}\t(dark|light)\t[01]\.\d+\n", shown)
    nas(project, "export", MODEL, tmp_path / "model.pt2", NAS_KERNELS="torch")
    assert (tmp_path / "model.pt2").is_file()


def test_each_stage_depends_on_the_code_that_it_uses():
    stages = yaml.safe_load((ROOT / "dvc.yaml").read_bytes())["stages"]
    imports = grimp.build_graph("nas", "stages", cache_dir=None)
    for name in [*SEARCH, "evaluate", "report"]:
        script = re.search(r"stages\.\w+", str(stages[name]["cmd"]))[0]
        listed = [Path(dependency).with_suffix("") for dependency in stages[name]["deps"]]
        for module in imports.find_upstream_modules(script) - UNTRACKED_MODULES | {script}:
            assert any(Path(*module.split(".")).is_relative_to(path) for path in listed), f"{name} uses {module}"
