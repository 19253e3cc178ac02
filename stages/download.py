"""The stages data@NAME."""

from pathlib import Path
from typing import Annotated

import typer

from nas.files import PREPARED_DIRECTORY, read_json
from nas.settings import load
from nas.sources import prepare
from stages.guards import run_stage
from stages.options import Data, Expect, Params


def main(
    name: Annotated[str, typer.Argument(help="A dataset under `datasets` in the parameters.")],
    params: Params = Path("params.yaml"),
    data: Data = PREPARED_DIRECTORY,
    expect: Expect = None,
) -> None:
    """Fetch or read a dataset, check every picture, and prepare it as data/prepared/NAME."""
    prepare(load(params), name, data, read_json(expect)["source_digest"] if expect else None)


if __name__ == "__main__":
    run_stage(main)
