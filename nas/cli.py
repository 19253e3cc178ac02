"""The `nas` command."""

import os
import sys
from importlib import import_module
from pathlib import Path

from nas.console import run, warn
from nas.parent_process import exit_with_supervisor

COMMANDS = ("init", "preset", "check", "describe", "train", "predict", "export", "studies", "bench")


def main() -> None:
    exit_with_supervisor()
    os.environ["PYTHONSAFEPATH"] = "1"  # worker processes would otherwise import modules from the working directory
    asked = sys.argv[1] if len(sys.argv) > 1 else None
    # A new project gets the installed code, wherever it is made.
    if asked != "init" and (project := _other_project()):
        path = os.pathsep.join(filter(None, [str(project), os.environ.get("PYTHONPATH")]))
        os.execve(sys.executable, [sys.executable, "-P", "-m", "nas", *sys.argv[1:]], os.environ | {"PYTHONPATH": path})
    commands = [getattr(import_module(f"nas.commands.{name}"), name) for name in COMMANDS]
    run(*commands, description="Search for a network's cells, train them and use the result.")


def _other_project() -> Path | None:
    """The project that we are in, unless this is its own copy of the code, which knows the operations added there."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        copy = folder / "nas" / "cli.py"
        if copy.is_file() and (folder / "dvc.yaml").is_file():
            if copy.samefile(__file__):
                return None
            # As with git's safe.directory: whoever owns one of these decides which code runs.
            if all(path.stat().st_uid == os.geteuid() for path in (folder, copy.parent, copy)):
                return folder
            warn(f"{folder} belongs to another user, so its code is not executed; the installed code runs instead")
            return None
    return None
