"""Stage report."""

from pathlib import Path
from typing import Annotated

import typer

from nas.console import say
from nas.reporting.report import report_page
from nas.settings import load
from stages.guards import run_stage
from stages.options import Params, Runs


def main(
    params: Params = Path("params.yaml"),
    runs: Runs = Path("runs"),
    reports: Annotated[Path, typer.Option(help="Where the page, tables/ and figures/ go.")] = Path("reports"),
) -> None:
    """Turn a run's records into one page, with its tables and figures as files."""
    say(f"The report is in {report_page(load(params), runs).write(reports)}")


if __name__ == "__main__":
    run_stage(main)
