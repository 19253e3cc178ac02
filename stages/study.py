"""The stages of studies/dvc.yaml."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from nas.console import run, say
from nas.files import PREPARED_DIRECTORY
from nas.sources import prepare_if_stale
from nas.studies.catalogue import papers_page, studies_named
from nas.studies.plan import Plan
from nas.studies.running import in_new_processes, make_missing
from nas.studies.store import RunStore
from stages.options import Data, Params


def main(
    names: Annotated[list[str] | None, typer.Argument(help="Such as ppcatt-table-2; all if none is named.")] = None,
    plan: Annotated[Path, typer.Option(help="The studies' parameter file.")] = Path("studies/params.yaml"),
    params: Params = Path("params.yaml"),
    data: Data = PREPARED_DIRECTORY,
    reports: Annotated[Path, typer.Option(help="Where the page, tables/ and figures/ go.")] = Path("reports/papers"),
) -> None:
    """Make the runs that some studies lack, write their tables and figures, and bring the page up to date."""
    studies, planned, store = studies_named(names or []), Plan.read(plan, params), RunStore(data)
    for dataset in planned.choices.datasets:
        prepare_if_stale(planned.project, dataset, data)
    launch = in_this_process if planned.in_one_process else in_new_processes(planned.project.runtime.launcher)
    make_missing(studies, planned, store, launch)
    say(f"The studies are in {papers_page(planned, store).write(reports, with_files=names or None)}")


def in_this_process(script: str, arguments: Sequence[str | int], options: dict[str, Path]) -> None:
    import_module(f"stages.{script}").main(*arguments, **options)


if __name__ == "__main__":
    run(main)
