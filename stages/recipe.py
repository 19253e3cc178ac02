"""Stage recipe@DATASET."""

from pathlib import Path
from typing import Annotated

import typer

from nas.datasets import Dataset
from nas.files import PREPARED_DIRECTORY, write_json
from nas.settings import Recipe, load
from stages.guards import run_stage
from stages.options import Data, Params, Runs


def main(
    dataset: Annotated[str, typer.Argument(help="A prepared dataset's name.")],
    params: Params = Path("params.yaml"),
    runs: Runs = Path("runs"),
    data: Data = PREPARED_DIRECTORY,
) -> None:
    """Write the recipe, runtime and dataset fingerprint of an evaluation, so that DVC can tell when one changes."""
    settings, prepared = load(params), Dataset.open(data / dataset)
    recipe = settings.recipe(prepared.large).model_dump(include=set(Recipe.model_fields))
    inputs = {"runtime": settings.runtime.dump_result_keys(), "fingerprint": prepared.fingerprint}
    write_json(runs / "recipes" / f"{dataset}.json", recipe | inputs)


if __name__ == "__main__":
    run_stage(main)
