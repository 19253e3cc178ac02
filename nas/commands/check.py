"""`nas check`"""

import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from nas.console import progress, say
from nas.files import PREPARED_DIRECTORY
from nas.fresh_process import in_fresh_process

if TYPE_CHECKING:
    from nas.estimates import Cost
    from nas.settings import Settings


def check(
    params: Annotated[Path, Option(help="The parameter file.")] = Path("params.yaml"),
    data: Annotated[Path, Option(help="The folder of the prepared datasets.")] = PREPARED_DIRECTORY,
) -> None:
    """Validate the parameters and the data, try each stage, and print its size, memory and time on this machine."""
    from nas.presets.consistency import check_consistency
    from nas.settings import STAGES, load
    from nas.settings.surroundings import check_surroundings
    from nas.sources import prepare_if_stale

    settings = load(params)
    check_consistency(settings)
    check_surroundings(settings)
    for name in settings.selected_datasets:
        prepare_if_stale(settings, name, data)

    stages: list[int | str] = [*(n for n in STAGES if settings.stage(n).t), *settings.evaluate.datasets]
    costs = []
    with progress("Trying the stages", len(stages)) as bar:
        for stage in stages:
            costs.append(_try_in_new_process(settings, stage, data))
            bar.advance()
    repeats = [1 if isinstance(stage, int) else len(settings.evaluate.seeds) for stage in stages]
    _show(params, costs, repeats)


def _try_in_new_process(settings: Settings, stage: int | str, data: Path) -> Cost:
    """As DVC runs a stage, so that its start-up counts and its peak memory is its own."""
    name = f"search{stage}" if isinstance(stage, int) else f"evaluate@{stage}"
    advice = f"{name} was killed in a trial step, probably for memory: lower its batch_size"
    return in_fresh_process(_try, settings, stage, data, time.time(), if_killed=advice)


def _try(settings: Settings, stage: int | str, data: Path, started: float) -> Cost:
    """The cost of a search stage, given by its number, or of an evaluation, given by its dataset."""
    from nas.datasets import Dataset
    from nas.estimates import evaluation_cost, search_cost, typical_genotype

    start_up = time.time() - started
    if isinstance(stage, int):
        cost = search_cost(settings, stage, Dataset.open(data / settings.search.dataset))
    else:
        cost = evaluation_cost(settings, typical_genotype(settings), Dataset.open(data / stage))
        cost = replace(cost, name=f"evaluate@{stage}")
    return replace(cost, seconds=cost.seconds + start_up)


def _show(params: Path, costs: list[Cost], repeats: list[int]) -> None:
    from tabulate import tabulate

    from nas.reporting.values import duration

    rows = [
        (c.name, f"{c.params:,}", f"{c.steps:,}", f"{c.memory_mb / 1024:.1f} GB", duration(c.seconds), runs)
        for c, runs in zip(costs, repeats, strict=True)
    ]
    headers = ("stage", "parameters", "steps", "memory", "time", "runs")
    say(f"\n{params} and its datasets are valid.\n")
    say(tabulate(rows, headers, disable_numparse=True, colalign=("left", *["right"] * 5)))
    say("\nTypical operations stand in for those that the search will choose. Compiling is not counted.")
    total = sum(cost.seconds * runs for cost, runs in zip(costs, repeats, strict=True))
    say(f"Expected time on this machine ({costs[0].device}): {duration(total)}")
