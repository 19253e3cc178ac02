"""No documented command deletes or modifies a user's files, in the project or behind a symlink."""

from importlib import import_module
from pathlib import Path

import pytest
import typer
import yaml
from picture_folders import contents, fill, prepared
from projects import command, nas

from nas.cli import COMMANDS
from nas.errors import NasError
from nas.presets.editing import set_values, write_yaml
from nas.reporting.publishing import list_dataset_files

MODEL_DIRECTORY = "runs/evaluate/mine-0"
USER_DIRECTORIES = [
    *("data", "data/cifar10", "data/fashion-mnist-sample", "data/raw", "data/prepared", "data/prepared/notes"),
    *("runs", "runs/mine", "runs/search1", "runs/evaluate", MODEL_DIRECTORY, "checkpoints", "models"),
    *("reports", "reports/tables", "reports/figures", "reports/figures/drafts"),
    *("reports/papers", "reports/papers/tables", "reports/papers/figures", "studies", "studies/data", "studies/runs"),
]
SYMLINKS = [
    "data/imagenet",
    "data/cifar100",
    "data/mine/linked",
    "data/prepared/shared",
    "runs/shared",
    "reports/shared",
    "reports/tables/shared",
    "reports/figures/training-draft.png",
    "reports/papers/figures/shared",
]
DVC_COMMANDS = [
    "dvc exp run --name first -S stage3.p=0.9",
    "dvc exp run --temp -S evaluate.epochs=3 ready",
    "dvc exp run --queue -S stage3.p=0.5",
    "dvc exp apply first",
    "dvc exp show",
    "dvc repro",
    "dvc status",
    "dvc metrics show",
    "dvc plots diff",
    "dvc remote add --default store ../remote",
    "dvc push",
    "dvc pull --force",
    "dvc checkout --force",
    "dvc exp run studies/dvc.yaml:figure@dam-darts-figure-6",
]
NAS_COMMANDS = [
    "check",
    "describe runs/genotype.json --dataset mine",
    "train runs/genotype.json",
    f"predict {MODEL_DIRECTORY} data/mine",
    f"export {MODEL_DIRECTORY} models/model.pt2",
    "studies --no-timing",
    "bench inference1 --ours-only --size 8 --cells 3",
    "preset ppcatt",
    "init models/project",
]
RENDER_SCRIPT = """
from pathlib import Path
import yaml
from nas.reporting.publishing import list_dataset_files

datasets = yaml.safe_load(Path("params.yaml").read_bytes())["evaluate"]["datasets"]
for directory in "report/tables", "report/figures", *(f"evaluate/{{dataset}}-0" for dataset in datasets):
    Path("runs", directory).mkdir(parents=True, exist_ok=True)
for name in "index.html", *{fixed_files}, *(name for dataset in datasets for name in list_dataset_files(dataset)):
    Path("runs/report", name).write_text(f"{{name}} of {{''.join(datasets)}}")
"""


def test_documented_commands_preserve_user_files(tmp_path, monkeypatch):
    project, shared_directory = tmp_path / "project", fill(tmp_path / "shared", ["."], 8)
    nas(tmp_path, "init", project, "darts", "smoke")
    source_directory = fill(project / "data/mine", "ab", 8)
    for directory in USER_DIRECTORIES:
        (project / directory).mkdir(parents=True, exist_ok=True)
        (project / directory / "notes.txt").write_text(directory)
    for symlink in SYMLINKS:
        (project / symlink).symlink_to(shared_directory)
    expected_images = contents(source_directory), contents(shared_directory)
    selection = {
        "datasets": {"mine": {"source": "data/mine", "size": 8}},
        "search": {"dataset": "mine", "nodes": 1},
        "evaluate": {"datasets": ["mine"]},
    }
    set_values(project / "params.yaml", selection)

    for name, value in {"NAS_KERNELS": "torch", "DVC_SITE_CACHE_DIR": str(tmp_path / "state")}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(project)

    def verify_files(description):
        assert [(project / name / "notes.txt").read_text() for name in USER_DIRECTORIES] == USER_DIRECTORIES
        assert all((project / symlink).is_symlink() for symlink in SYMLINKS), description
        assert (contents(source_directory), contents(shared_directory)) == expected_images, description

    for command_line in DVC_COMMANDS:
        command(project, *command_line.split())
        verify_files(command_line)
    # In this process, which saves importing torch for each.
    for command_line in NAS_COMMANDS:
        name, *arguments = command_line.split()
        app = typer.Typer()
        app.command()(getattr(import_module(f"nas.commands.{name}"), name))
        app(arguments, standalone_mode=False)
        verify_files(command_line)
    assert {command_line.split()[0] for command_line in NAS_COMMANDS} == set(COMMANDS)


def test_generated_report_files_follow_the_experiment(tmp_path):
    """The real report and publish stages, with a script in place of the training and the rendering."""
    project = tmp_path / "project"
    nas(tmp_path, "init", project, "smoke")
    stages = yaml.safe_load((project / "dvc.yaml").read_bytes())["stages"]
    fixed_files = [path.removeprefix("reports/") for path in stages["report"]["outs"][2:]]
    (project / "render.py").write_text(RENDER_SCRIPT.format(fixed_files=fixed_files))
    report = stages["report"] | {"deps": ["params.yaml"], "cmd": ["python render.py", *stages["report"]["cmd"][1:]]}
    write_yaml(project / "dvc.yaml", {"stages": {"report": report, "publish": stages["publish"]}})
    write_yaml(project / "params.yaml", {"evaluate": {"datasets": ["a"]}})
    command(project, "git", "rm", "data/dvc.yaml", "studies/dvc.yaml")
    command(project, "git", "add", "render.py")
    user_file = project / "reports/tables/class-errors-notes.md"
    user_file.parent.mkdir(parents=True)
    user_file.write_text("notes")

    for command_line, datasets in [
        ("exp run --name first", "a"),
        ("exp run --name second -S evaluate.datasets=[a,b]", "ab"),
        ("exp apply first", "a"),
        ("exp apply second", "ab"),
        ("repro", "a"),
    ]:
        if command_line == "repro":
            write_yaml(project / "params.yaml", {"evaluate": {"datasets": ["a"]}})
        command(project, "dvc", *command_line.split(), DVC_SITE_CACHE_DIR=str(tmp_path / "state"))
        names = [*fixed_files, *(name for dataset in datasets for name in list_dataset_files(dataset))]
        expected = {project / "reports" / name: f"{name} of {datasets}" for name in names} | {user_file: "notes"}
        assert {path: path.read_text() for path in project.glob("reports/*/*")} == expected, command_line


@pytest.mark.parametrize("source", ["data/prepared/other", "runs/images", "reports/figures", "data", "symlink"])
def test_source_that_overlaps_an_output_is_refused(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    Path("symlink").symlink_to(fill(Path("runs/linked"), "ab"))
    expected = contents(fill(Path(source), "ab"))
    with pytest.raises(NasError, match=r"datasets\.mine\.source .* overlaps the output directory"):
        prepared(Path("data/prepared"), source)
    assert contents(Path(source)) == expected
