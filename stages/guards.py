"""Checks that a stage computed its outputs from the code that DVC records for it."""

import os
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path

from nas.console import run
from nas.errors import NasError

PROJECT_ROOT = Path(__file__).parents[1]
# No stage lists these as dependencies, since they affect no result.
UNTRACKED_MODULES = {"nas.console", "nas.errors", "nas.parent_process", "stages", "stages.guards", "stages.options"}


def run_stage(main: Callable[..., None]) -> None:
    """Run `main` as a script. DVC hashes dependencies after a stage, so an edit of its code meanwhile must fail it."""

    @wraps(main)
    def run_and_verify_code(**arguments: object) -> None:
        original_code = {path: path.read_bytes() for path in _find_source_files()}
        main(**arguments)
        modules = (module for name, module in list(sys.modules.items()) if name not in UNTRACKED_MODULES)
        imported_files = {vars(module).get("__file__") for module in modules if hasattr(module, "__dict__")}
        for path, code in original_code.items():
            if str(path) in imported_files and not (path.exists() and path.read_bytes() == code):
                raise NasError(
                    f"{path.relative_to(PROJECT_ROOT)} was edited while this stage ran, so its outputs are from the "
                    f"old code. Run the stage again, or keep them with `dvc commit {os.environ['DVC_STAGE']}`"
                )

    run(run_and_verify_code if "DVC_STAGE" in os.environ else main)


def _find_source_files() -> list[Path]:
    return [path for package in ("nas", "stages") for path in (PROJECT_ROOT / package).rglob("[!.]*.py")]
