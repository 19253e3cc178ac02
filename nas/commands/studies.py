"""`nas studies`"""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nas.console import say
from nas.files import PREPARED_DIRECTORY

if TYPE_CHECKING:
    from nas.datasets import Dataset
    from nas.studies.plan import Plan
    from nas.studies.store import StudyStep


def studies(
    names: Annotated[list[str] | None, Argument(help="Studies such as ppcatt-table-2; all if none is named.")] = None,
    timing: Annotated[bool, Option(help="Prepare the datasets, and time a few steps of each network.")] = True,
    plan: Annotated[Path, Option(help="The studies' parameter file.")] = Path("studies/params.yaml"),
    params: Annotated[Path, Option(help="The project's parameter file.")] = Path("params.yaml"),
    data: Annotated[Path, Option(help="The folder of the prepared datasets.")] = PREPARED_DIRECTORY,
) -> None:
    """Count the runs behind the papers' tables and figures, and say about how long the missing ones will take."""
    from tabulate import tabulate

    from nas.reporting.values import duration, listed
    from nas.sources import prepare_if_stale
    from nas.studies.catalogue import all_steps, studies_named, tally
    from nas.studies.lab import Lab
    from nas.studies.plan import Plan
    from nas.studies.store import RunStore

    chosen, planned = studies_named(names or []), Plan.read(plan, params)
    datasets = {name: prepare_if_stale(planned.project, name, data) for name in planned.choices.datasets if timing}
    store = RunStore(data)
    labs = [Lab(study, planned, store) for study in chosen]
    missing = [step for _, step in all_steps(labs) if not step.done]
    seconds = _expected_seconds(missing, planned, datasets) if timing and missing else {}

    rows = []
    for name, group in [*((lab.study.name, [lab]) for lab in labs), ("all, each run once", labs)]:
        steps = all_steps(group)
        counts = [f"{total - done} of {total}" for done, total in (tally(steps, "derive"), tally(steps, "evaluate"))]
        left = sum(seconds.get(step.folder, 0) for _, step in steps)
        rows.append([name, *counts, *([duration(left) if left else "–"] if timing else [])])
    headers = ["study", "searches left", "trainings left", "time left"][: len(rows[0])]
    say(f"At {planned.choices.size} size, on {listed(planned.choices.datasets)}:\n")
    say(tabulate(rows, headers, disable_numparse=True, colalign=["left", *["right"] * (len(headers) - 1)]))
    if seconds:
        say("\nTimes are for one process on this machine, without compiling. Searches that end alike share trainings.")


def _expected_seconds(steps: list[StudyStep], plan: Plan, datasets: dict[str, Dataset]) -> dict[Path, float]:
    started = time.monotonic()
    from nas.studies.estimates import expected_seconds

    start_up = 0.0 if plan.in_one_process else time.monotonic() - started  # each new process imports as much
    return {folder: seconds + start_up for folder, seconds in expected_seconds(steps, datasets).items()}
