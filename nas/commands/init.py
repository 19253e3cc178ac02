"""`nas init`."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nas.console import say
from nas.errors import NasError, suggest
from nas.parent_process import get_child_environment

if TYPE_CHECKING:
    from nas.settings import Settings

PACKAGE = Path(__file__).parents[1]
# Users edit these in a checkout, with remotes and overrides that must not reach a new project.
PRISTINE_FILES = {".dvc/config": "pristine/dvc-config", "studies/params.yaml": "pristine/studies-params.yaml"}


def init(
    directory: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    presets: Annotated[
        list[str] | None, typer.Argument(help="A method, a size or both, as for `nas preset`.  [default: ppcatt quick]")
    ] = None,
    data: Annotated[Path | None, typer.Option(help="Your own images: a folder with one folder for each class.")] = None,
    image_size: Annotated[int, typer.Option(min=8, max=1024, help="The side that they are resized to.")] = 32,
    flip: Annotated[
        bool, typer.Option(help="Mirror training images at random. Use --no-flip for digits and text.")
    ] = True,
) -> None:
    """Make a new git and DVC project.

    It has its own copy of the code. With --data, the size defaults to `cpu`, or to `paper` where there is a GPU.
    """
    from nas.presets.editing import start_afresh
    from nas.settings import load

    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise NasError(f"{directory} exists and is not an empty folder; nothing was changed")
    if not shutil.which("git"):
        raise NasError("git is not installed, and a project needs it")
    method, size = _choose_preset(presets or [], own_data=data is not None)
    selection = _select(data, image_size, directory) if data else {}
    for section in ("search", "evaluate", "evaluate_large"):
        selection.setdefault(section, {})["flip"] = flip

    _copy_template(directory)
    start_afresh(directory / "params.yaml", method, size, selection)
    _first_commit(directory)
    say(f"Made {directory}: {method} at {size} size.")
    say(_describe_augmentations(load(directory / "params.yaml")))
    if data and not _run_check(directory):
        raise NasError(f"the project is made, but cannot run yet: put that right, then run `nas check` in {directory}")
    say(f"Next: cd {shlex.quote(str(directory))} && dvc repro")


def _describe_augmentations(settings: Settings) -> str:
    from nas.settings import is_large

    large = is_large(settings.get_image_size(settings.search.dataset))
    recipe = settings.recipe(large)
    augmentations = {
        "random resized crop" if large else "random shift": True,
        "horizontal flip": recipe.flip,
        f"cutout of {recipe.cutout} pixels": recipe.cutout > 0,
        "colour jitter": recipe.colour_jitter,
        "AutoAugment": recipe.autoaugment,
    }
    advice = " If mirroring changes a class, as for digits and text, use --no-flip or turn off each flip parameter."
    enabled = ", ".join(name for name, is_enabled in augmentations.items() if is_enabled)
    return f"Training augmentations: {enabled}.{advice if recipe.flip else ''}"


def _run_check(directory: Path) -> bool:
    """Run `nas check` in a process of its own, so that the project's copy of the code is timed."""
    environment = get_child_environment()
    environment.pop("PYTHONSAFEPATH", None)  # the working directory has the project's code
    command = [sys.executable, "-m", "nas", "check"]
    return subprocess.run(command, cwd=directory, env=environment, check=False).returncode == 0


def _choose_preset(words: list[str], own_data: bool) -> tuple[str, str]:
    from nas.presets import preset_names

    known_methods, known_sizes = preset_names("method"), preset_names("size")
    for word in words:
        if word not in known_methods + known_sizes:
            raise NasError(f"{word!r} is not a method or a size; {suggest(word, known_methods + known_sizes)}")
    methods, sizes = ([word for word in words if word in known] for known in (known_methods, known_sizes))
    if len(methods) > 1 or len(sizes) > 1:
        raise NasError(f"give at most one method and one size, not {' '.join(words)}")
    if sizes:
        size = sizes[0]
    elif own_data:
        import torch

        size = "paper" if torch.cuda.is_available() else "cpu"
    else:
        size = "paper" if methods else "quick"
    return methods[0] if methods else "ppcatt", size


def _select(data: Path, image_size: int, directory: Path) -> dict[str, Any]:
    """The parameters that define a user's folder as a dataset, and search and evaluate on it."""
    from nas.settings import BUILT_IN_DATASETS
    from nas.sources.folders import read_layout

    data = data.expanduser().resolve()
    if directory.resolve().is_relative_to(data):
        raise NasError(f"{directory} is inside {data}, where it would count as a class: make the project elsewhere")
    read_layout(data)
    name = re.sub(r"[^\w-]+", "-", data.name)[:24].strip("-")
    name = "mine" if not name or name in BUILT_IN_DATASETS else name
    return {
        "datasets": {name: {"source": str(data), "size": image_size}},
        "search": {"dataset": name},
        "evaluate": {"datasets": [name]},
    }


def _copy_template(directory: Path) -> None:
    """Lay down the package, and the files that pyproject.toml has a wheel carry beside it."""
    template = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parent
    build = tomllib.loads((template / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["hatch"]["build"]
    sources = {"nas": PACKAGE} | {name: template / name for name in build["targets"]["wheel"]["force-include"]}
    sources |= {name: PACKAGE / source for name, source in PRISTINE_FILES.items()}
    for name, source in sources.items():
        for file in [source] if source.is_file() else source.rglob("*"):
            relative = name / file.relative_to(source)
            if file.is_file() and "__pycache__" not in relative.parts and not relative.is_relative_to("nas/template"):
                (directory / relative).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, directory / relative)  # without permissions: an install may be read-only


def _first_commit(directory: Path) -> None:
    def git(*arguments: str, required: bool = True) -> str:
        result = subprocess.run(["git", *arguments], cwd=directory, capture_output=True, text=True, check=False)
        if required and result.returncode:
            raise NasError(f"the files are in {directory}, but git failed there: {' '.join(result.stderr.split())}")
        return result.stdout.strip()

    git("init")
    git("add", "--all", "--force")
    # `dvc exp run` needs a commit, also on a machine where git does not know its user yet.
    name = git("config", "user.name", required=False) or "nas init"
    email = git("config", "user.email", required=False) or "nas@localhost"
    git("-c", f"user.name={name}", "-c", f"user.email={email}", "commit", "--message", "Start a ppcatt-nas project")
