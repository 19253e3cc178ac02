"""Finished runs, each in a folder named after all that its result depends on: parameters, inputs, data and code.

So a run that two tables need is made once, and a change reruns only what it touches. A search is a chain of folders,
one for each stage and one for its cells, and each starts with a copy of the one before.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nas.datasets import Dataset
from nas.errors import NasError
from nas.files import get_project_root
from nas.reporting.records import Evaluation
from nas.settings import STAGES, Recipe, Settings
from nas.space import Genotype
from nas.training.keys import run_key

Call = tuple[str | int, ...]  # a stage script's name, and its arguments


@dataclass(frozen=True)
class StudyStep:
    """Calls of the stage scripts that fill one folder."""

    folder: Path
    settings: Settings
    calls: Sequence[Call]
    start: Path | Genotype | None = None  # what the folder begins with: an earlier folder's results, or cells

    @property
    def script(self) -> str:
        """The stage script that it ends with."""
        return str(self.calls[-1][0])

    @property
    def evaluation(self) -> Evaluation:
        """A training step's results."""
        _, dataset, seed = self.calls[-1]
        return Evaluation.under(self.folder, str(dataset), int(seed))

    @property
    def last_file(self) -> Path:
        """It is written last, so it marks the folder as complete."""
        if self.script == "derive":
            return self.folder / "genotype.json"
        if self.script == "search":
            return self.folder / f"search{self.calls[-1][1]}" / "run.json"
        return self.evaluation.folder / "run.json"

    @property
    def done(self) -> bool:
        return self.last_file.is_file()


def search_calls(number: int) -> list[Call]:
    """A search stage, after the pruning that it starts from."""
    return [("prune", number - 1), ("search", number)] if number > 1 else [("search", number)]


class RunStore:
    def __init__(self, data: Path, folder: Path | None = None) -> None:
        self.data = data
        self.folder = folder or Path(os.path.relpath(get_project_root() / "studies" / "runs"))
        self._datasets: dict[str, Dataset | None] = {}

    def search(self, settings: Settings) -> list[StudyStep]:
        """One step for each stage that trains, and a last one that derives the cells."""
        steps: list[StudyStep] = []
        calls: list[Call] = []
        for number in STAGES:
            calls += search_calls(number)
            if settings.stage(number).t:
                inputs = settings.model_dump(include={"seed", "search", f"stage{number}"})
                before = steps[-1].folder if steps else None
                folder = self._folder(
                    f"search{number}", settings, settings.search.dataset, inputs, before and before.name
                )
                steps.append(StudyStep(folder, settings, calls, before))
                calls = []
        before = steps[-1].folder
        folder = self._folder("cells", settings, settings.search.dataset, settings.derive.model_dump(), before.name)
        return [*steps, StudyStep(folder, settings, [("derive",)], before)]

    def training(self, settings: Settings, cells: Genotype | StudyStep, dataset: str, seed: int) -> StudyStep:
        """Training is keyed by the cells themselves, so two searches that end alike share it.

        While their search is still to be done, the step only stands for a run to come.
        """
        if isinstance(cells, StudyStep) and cells.done:
            cells = Genotype.read(cells.last_file)
        known = cells if isinstance(cells, Genotype) else None
        prepared = self._dataset(dataset)
        recipes = [settings.recipe(prepared.large)] if prepared else [settings.evaluate, settings.evaluate_large]
        inputs = (
            [recipe.model_dump(include=set(Recipe.model_fields)) for recipe in recipes],
            cells.to_dict() if isinstance(cells, Genotype) else cells.folder.name,
            seed,
        )
        folder = self._folder("training", settings, dataset, *inputs)
        return StudyStep(folder, settings, [("evaluate", dataset, seed)], known)

    def _folder(self, kind: str, settings: Settings, dataset: str, *inputs: Any) -> Path:
        prepared = self._dataset(dataset)
        runtime = settings.runtime.dump_result_keys()
        return self.folder / f"{kind}-{run_key([inputs, dataset, prepared and prepared.fingerprint, runtime])}"

    def _dataset(self, name: str) -> Dataset | None:
        if name not in self._datasets:
            self._datasets[name] = None
            with suppress(NasError):  # nothing has been run on a dataset that is not prepared
                self._datasets[name] = Dataset.open(self.data / name)
        return self._datasets[name]
