"""Stage evaluate@DATASET-SEED. It also runs under torchrun."""

from pathlib import Path
from typing import Annotated

import typer

from nas.datasets.dataset import open_expected_dataset
from nas.errors import NasError
from nas.files import PREPARED_DIRECTORY
from nas.settings import load
from nas.space import Genotype, read_cell
from nas.training.evaluation import evaluate
from stages.guards import run_stage
from stages.options import Data, Expect, Params, Runs


def main(
    dataset: Annotated[str, typer.Argument(help="A prepared dataset's name.")],
    seed: Annotated[int, typer.Argument(min=0, help="Seeds the weights, the batches and the masks.")],
    params: Params = Path("params.yaml"),
    runs: Runs = Path("runs"),
    data: Data = PREPARED_DIRECTORY,
    genotype: Annotated[Path | None, typer.Option(help="Other cells than RUNS/genotype.json: a file or name.")] = None,
    expect: Expect = None,
) -> None:
    """Train the derived cells from scratch, and test them."""
    relative_output = Path("evaluate", f"{dataset}-{seed}")
    cells = read_cell(genotype) if genotype else Genotype.read(runs / "genotype.json")
    if genotype:
        is_pipeline_output = (runs / relative_output).resolve() == ("runs" / relative_output).resolve()
        derived_path = runs / "genotype.json"
        if is_pipeline_output or (derived_path.exists() and Genotype.read(derived_path) != cells):
            raise NasError(f"with --genotype, give --runs a directory of its own, or the result in {runs} is replaced")
    evaluate(load(params), cells, open_expected_dataset(data / dataset, expect), seed, runs / relative_output)


if __name__ == "__main__":
    run_stage(main)
