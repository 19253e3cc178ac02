"""The runs behind docs/results.md: searched, random and published cells, trained alike on CIFAR-10.

Their small records are kept in git, each in a folder with the run's name, so only the missing ones are ever made.
"""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from nas.console import say
from nas.errors import NasError, suggest
from nas.files import write_json
from nas.presets import merged, preset_values
from nas.settings import STAGES, Settings, validate
from nas.sources import prepare
from nas.space import random_genotype, read_cell
from nas.studies.running import Launch, make
from nas.studies.store import StudyStep, search_calls

DATASET, SIZE, TRAINING_SEED = "cifar10-jpeg", "cpu", 0
SEARCHED = {f"searched-{seed}": seed for seed in range(2)}
RANDOM = {f"random-{seed}": seed for seed in range(4)}
PUBLISHED = ("p-darts",)
NAMES = (*SEARCHED, *RANDOM, *PUBLISHED)
ORIGIN_FILE = "origin.json"


def make_missing(names: Sequence[str], pictures: Path, records: Path, data: Path, launch: Launch) -> None:
    """Make the named runs, or all, as far as `records` lacks them."""
    for name in names:
        if name not in NAMES:
            raise NasError(f"{name!r} is not one of these runs; {suggest(name, NAMES)}")
    missing = [step for name in names or NAMES for step in _steps(name, pictures, records / name) if not step.done]
    if missing:
        prepare(missing[0].settings, DATASET, data)
    for step in missing:
        say(f"\n{step.folder.name}: {' '.join(map(str, step.calls[-1]))}")
        write_json(step.folder / ORIGIN_FILE, {"commit": _commit()})
        make(step, data, launch)


def _steps(name: str, pictures: Path, folder: Path) -> list[StudyStep]:
    settings = _settings(pictures, SEARCHED.get(name, 0))
    steps, cells = [], None
    if name in SEARCHED:
        steps = [StudyStep(folder, settings, search_calls(number)) for number in STAGES]
        steps.append(StudyStep(folder, settings, [("derive",)]))
    elif name in RANDOM:
        cells = random_genotype(settings.search.operations, settings.search.nodes, RANDOM[name])
    else:
        cells = read_cell(name)
    return [*steps, StudyStep(folder, settings, [("evaluate", DATASET, TRAINING_SEED)], cells)]


def _settings(pictures: Path, search_seed: int) -> Settings:
    chosen = {
        "seed": search_seed,
        "search": {"dataset": DATASET},
        "evaluate": {"datasets": [DATASET]},
        "datasets": {DATASET: {"source": str(pictures.resolve())}},
    }
    return validate(merged(preset_values("ppcatt", SIZE), chosen))


def _commit() -> str:
    words = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    found = subprocess.run(words, cwd=Path(__file__).parent, capture_output=True, text=True, check=False)
    return found.stdout.strip() or "unknown"
