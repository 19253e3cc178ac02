"""About how long the missing runs will take here, from a few real steps of each shape of network."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from nas.console import progress
from nas.datasets import Dataset
from nas.estimates import evaluation_cost, search_cost, typical_genotype
from nas.space import has_weights
from nas.studies.store import StudyStep

SECONDS_OF_TIMING = 0.3


def expected_seconds(steps: Sequence[StudyStep], datasets: Mapping[str, Dataset]) -> dict[Path, float]:
    """The seconds of each step that trains, by its folder. Steps that should cost alike are timed once."""
    alike: dict[str, list[StudyStep]] = {}
    for step in steps:
        if step.script != "derive":
            alike.setdefault(_shape(step, datasets), []).append(step)
    seconds: dict[Path, float] = {}
    with progress("Trying each shape of network", len(alike)) as bar:
        for group in alike.values():
            per_epoch = _cost(group[0], datasets) / _epochs(group[0], datasets)
            seconds |= {step.folder: per_epoch * _epochs(step, datasets) for step in group}
            bar.advance()
    return seconds


def _shape(step: StudyStep, datasets: Mapping[str, Dataset]) -> str:
    """What sets the time of an epoch. Seeds do not, and operations without weights hardly do."""
    settings, subject = step.settings, step.calls[-1][1]
    space = (settings.search.nodes, [op for op in settings.search.operations if has_weights(op)])
    if step.script == "search":
        stage = settings.stage(int(subject)).model_dump(exclude={"o", "dropout"})
        return repr((subject, stage, space, settings.search.model_dump(exclude={"operations"})))
    recipe = settings.recipe(datasets[str(subject)].large)
    return repr((subject, space, recipe.model_dump(exclude={"epochs", "warmup", "drop_path"})))


def _epochs(step: StudyStep, datasets: Mapping[str, Dataset]) -> int:
    settings, subject = step.settings, step.calls[-1][1]
    if step.script == "search":
        return settings.stage(int(subject)).t
    return settings.recipe(datasets[str(subject)].large).epochs


def _cost(step: StudyStep, datasets: Mapping[str, Dataset]) -> float:
    settings, subject = step.settings, step.calls[-1][1]
    if step.script == "search":
        return search_cost(settings, int(subject), datasets[settings.search.dataset], SECONDS_OF_TIMING).seconds
    return evaluation_cost(settings, typical_genotype(settings), datasets[str(subject)], SECONDS_OF_TIMING).seconds
