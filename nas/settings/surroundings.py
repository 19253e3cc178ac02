"""Checks the settings that name something outside params.yaml."""

import shlex
import shutil
from pathlib import Path

from nas.errors import NasError
from nas.files import PREPARED_DIRECTORY, get_project_root
from nas.settings.catalogue import SUPPLIED
from nas.settings.model import DatasetSource, Settings

OUTPUT_DIRECTORIES = (PREPARED_DIRECTORY, "runs", "reports", "checkpoints", "studies/runs")


def check_surroundings(settings: Settings) -> None:
    """The launcher must be a program here, and each selected dataset's source must exist."""
    try:
        program = shlex.split(settings.runtime.launcher)[0]
    except ValueError as error:
        raise NasError(f"runtime.launcher is not a whole command: {str(error).lower()}") from None
    if program != "python" and "=" not in program and not shutil.which(program):
        raise NasError(f"runtime.launcher starts with {program}, which is not a program that can be run here")
    for name in settings.selected_datasets:
        check_source(name, settings.datasets[name])


def check_source(name: str, options: DatasetSource, *other_outputs: Path) -> None:
    """A source must exist, and neither contain an output directory nor lie inside one, where files are deleted."""
    if Path(options.source) == Path(SUPPLIED):
        return
    source = options.resolve_path().resolve()
    for output in (*(get_project_root() / directory for directory in OUTPUT_DIRECTORIES), *other_outputs):
        if source.is_relative_to(output.resolve()) or output.resolve().is_relative_to(source):
            raise NasError(
                f"datasets.{name}.source ({options.source}) overlaps the output directory {output}: "
                f"move the images to a directory of their own, such as data/{name}"
            )
    if not source.exists():
        raise NasError(f"datasets.{name}.source is {options.source}, which does not exist")
