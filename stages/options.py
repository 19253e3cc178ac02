"""The command-line options that the stage scripts share."""

from pathlib import Path
from typing import Annotated

import typer

Params = Annotated[Path, typer.Option(help="The parameter file.")]
Runs = Annotated[Path, typer.Option(help="The folder of the stages' results.")]
Data = Annotated[Path, typer.Option(help="The folder of the prepared datasets.")]
Expect = Annotated[
    Path | None, typer.Option(help="For DVC: the JSON file with the digest that the dataset must have.", hidden=True)
]
