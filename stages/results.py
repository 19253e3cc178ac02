"""Makes docs/results.md. It is no DVC stage, since its records are kept in git."""

from pathlib import Path
from typing import Annotated

import typer

from nas.console import run, say
from nas.files import PREPARED_DIRECTORY, write_text
from nas.studies.evidence import make_missing
from nas.studies.results_page import results_page
from nas.studies.running import in_new_processes
from stages.options import Data


def main(
    names: Annotated[list[str] | None, typer.Argument(help="Such as random-2; all if none is named.")] = None,
    pictures: Annotated[Path | None, typer.Option(help="CIFAR-10 in class folders. Without it nothing trains.")] = None,
    records: Annotated[Path, typer.Option(help="A folder for each run.")] = Path("results"),
    page: Annotated[Path, typer.Option(help="The page to write.")] = Path("docs/results.md"),
    data: Data = PREPARED_DIRECTORY,
) -> None:
    """Train searched, random and published cells alike, and write the page that compares them."""
    if pictures:
        make_missing(names or [], pictures, records, data, in_new_processes("python"))
    write_text(page, results_page(records))
    say(f"The results are in {page}")


if __name__ == "__main__":
    run(main)
