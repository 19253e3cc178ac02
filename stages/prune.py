"""Stages prune1 and prune2."""

from pathlib import Path
from typing import Annotated

import typer

from nas.console import say
from nas.settings import load
from nas.space import Alphas, prune
from stages.guards import run_stage
from stages.options import Params, Runs


def main(
    stage: Annotated[int, typer.Argument(min=1, max=2, help="The search whose logits decide.")],
    params: Params = Path("params.yaml"),
    runs: Runs = Path("runs"),
) -> None:
    """Keep as many of each edge's most probable operations as the next stage's `o`."""
    settings = load(params)
    alphas = Alphas.read(runs / f"search{stage}" / "alphas.json")
    trained = settings.stage(stage).t > 0
    candidates = prune(alphas, settings.stage(stage + 1).o) if trained else alphas.candidates()
    candidates.write(runs / f"prune{stage}" / "ops.json")
    say(f"prune{stage}: each edge keeps {len(candidates.normal[0].ops)} of {len(alphas.normal[0].logits)} operations")


if __name__ == "__main__":
    run_stage(main)
