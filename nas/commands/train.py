"""`nas train`"""

from collections import Counter
from itertools import chain, count, product
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nas.console import say, warn
from nas.errors import NasError
from nas.files import PREPARED_DIRECTORY, read_json


def train(
    cells: Annotated[list[str], Argument(help="Cells' names, or files with a genotype in JSON or as text.")],
    dataset: Annotated[list[str] | None, Option(help="In place of evaluate.datasets. Can be repeated.")] = None,
    seed: Annotated[list[int] | None, Option(min=0, help="In place of evaluate.seeds. Can be repeated.")] = None,
    params: Annotated[Path, Option(help="The parameter file, whose evaluation recipe is used.")] = Path("params.yaml"),
    runs: Annotated[Path, Option(help="Results go to RUNS/train/CELL/DATASET-SEED.")] = Path("runs"),
    data: Annotated[Path, Option(help="The folder of the prepared datasets.")] = PREPARED_DIRECTORY,
) -> None:
    """Train given cells from scratch, with no search. A run that is already there is not repeated or replaced."""
    from nas.settings import load
    from nas.space import read_cell, skip_warning

    settings = load(params)
    genotypes = {_name(cell): read_cell(cell) for cell in cells}
    if repeated := [name for name, times in Counter(map(_name, cells)).items() if times > 1]:
        raise NasError(f"two of the cells would share the folder {runs / 'train' / repeated[0]}: rename one file")
    for name, genotype in genotypes.items():
        if warning := skip_warning(genotype):
            warn(f"{name}: {warning}")

    from nas.sources import prepare_if_stale
    from nas.training.evaluation import evaluate, evaluation_inputs
    from nas.training.keys import run_key
    from nas.training.processes import Processes

    if Processes.from_environment().count > 1:
        raise NasError("nas train uses one process: start `-m stages.evaluate DATASET SEED --genotype CELL --runs DIR`")
    datasets = [prepare_if_stale(settings, name, data) for name in dict.fromkeys(dataset or settings.evaluate.datasets)]
    seeds = dict.fromkeys(seed or settings.evaluate.seeds)
    for (name, genotype), prepared, number in product(genotypes.items(), datasets, seeds):
        key = run_key(evaluation_inputs(settings, genotype, prepared, number))
        folder = _folder_for(key, runs / "train" / name / f"{prepared.name}-{number}")
        if (folder / "run.json").exists():
            say(f"{name} is already trained this way; see {folder}")
        else:
            evaluate(settings, genotype, prepared, number, folder)


def _name(cell: str) -> str:
    return Path(cell).stem


def _folder_for(key: str, first: Path) -> Path:
    """The folder that holds the finished run with this key, or else the first of NAME, NAME+2... that holds none."""
    folders = chain([first], (first.with_name(f"{first.name}+{number}") for number in count(2)))
    return next(f for f in folders if not (f / "run.json").exists() or read_json(f / "run.json").get("key") == key)
