"""Stage publish@NAME, and the second command of stage report."""

from pathlib import Path
from typing import Annotated

import typer

from nas.console import run, say
from nas.reporting.publishing import publish_report
from stages.options import Runs


def main(
    runs: Runs = Path("runs"),
    reports: Annotated[Path, typer.Option(help="The directory to copy the report to.")] = Path("reports"),
) -> None:
    """Copy the report from RUNS/report, and leave every other file in the destination as it is."""
    evaluated_datasets = {path.name.rpartition("-")[0] for path in runs.glob("evaluate/*-*/")}
    publish_report(runs / "report", reports, evaluated_datasets)
    say(f"Copied the report to {reports / 'index.html'}")


if __name__ == "__main__":
    run(main)
