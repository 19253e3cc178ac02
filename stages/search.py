"""Stages search1, search2 and search3."""

from pathlib import Path
from typing import Annotated

import typer

from nas.datasets.dataset import open_expected_dataset
from nas.files import PREPARED_DIRECTORY
from nas.settings import load
from nas.space import Candidates
from nas.training.search import search
from stages.guards import run_stage
from stages.options import Data, Expect, Params, Runs


def main(
    stage: Annotated[int, typer.Argument(min=1, max=3, help="Which of the three stages.")],
    params: Params = Path("params.yaml"),
    runs: Runs = Path("runs"),
    data: Data = PREPARED_DIRECTORY,
    expect: Expect = None,
) -> None:
    """Train a supernet over the operations that the last stage left, and record their logits."""
    settings = load(params)
    if stage == 1:
        candidates = Candidates.whole(settings.search.operations, settings.search.nodes)
    else:
        candidates = Candidates.read(runs / f"prune{stage - 1}" / "ops.json")
    dataset = open_expected_dataset(data / settings.search.dataset, expect)
    search(settings, stage, candidates, dataset, runs / f"search{stage}")


if __name__ == "__main__":
    run_stage(main)
