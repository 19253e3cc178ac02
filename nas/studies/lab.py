"""What a study works with: it gives the results that are finished, and notes every run that is asked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from nas.reporting.plots import Plot
from nas.reporting.published import unverified_notes
from nas.reporting.records import Evaluation, SearchRecord
from nas.reporting.tables import Row, Table
from nas.reporting.values import counted, listed
from nas.space import Genotype
from nas.studies.plan import Plan, Variant
from nas.studies.store import RunStore, StudyStep


@dataclass(frozen=True)
class Study:
    name: str  # of its files
    title: str
    lay_out: Callable[[Lab], Table | Plot | str]


class Lab:
    """One study's view of the store as it is now."""

    def __init__(self, study: Study, plan: Plan, store: RunStore) -> None:
        self.study, self.plan, self.store = study, plan, store
        # All that it needs, each with its title, in a workable order.
        self.steps: dict[Path, tuple[str, StudyStep]] = {}
        self.searches: dict[Path, SearchRecord] = {}
        self.evaluations: dict[Path, Evaluation] = {}
        self.exhibit = study.lay_out(self)

    @property
    def missing(self) -> list[tuple[str, StudyStep]]:
        return [(title, step) for title, step in self.steps.values() if not step.done]

    @property
    def source(self) -> str:
        """Marks a row as ours."""
        return f"measured, {self.plan.choices.size} size" + ", with overrides" * bool(self.plan.overrides)

    def search(self, variant: Variant) -> SearchRecord | None:
        return self.searches.get(self._want_search(variant).folder)

    def trainings(
        self,
        variant: Variant,
        dataset: str | None = None,
        seeds: Sequence[int] | None = None,
        cells: Genotype | None = None,
    ) -> list[Evaluation]:
        """The finished trainings of the variant's cells, or of given ones. A dataset that was not chosen has none."""
        dataset = dataset or self.plan.dataset
        if dataset not in self.plan.choices.datasets:
            return []
        settings, finished = self.plan.settings(variant), []
        origin = cells or self._want_search(variant)
        for seed in seeds or self.plan.choices.seeds:
            step = self.store.training(settings, origin, dataset, seed)
            self.steps.setdefault(step.folder, (variant.title, step))
            if step.done:
                finished.append(self.evaluations.setdefault(step.folder, step.evaluation))
        return finished

    def table(self, groups: Mapping[str, Sequence[Row]], *notes: str) -> Table:
        return Table(self.study.name, self.study.title, groups, [*notes, *self._conditions()])

    def plot(self, caption: str, draw: Callable[[], Figure]) -> Plot | str:
        """A figure is drawn only once all of its runs are there."""
        if self.missing:
            return f"{self.study.title}: not run."
        return Plot(self.study.name, self.study.title, " ".join([caption, *self._conditions()]), draw)

    def _want_search(self, variant: Variant) -> StudyStep:
        steps = self.store.search(self.plan.settings(variant))
        for step in steps:
            self.steps.setdefault(step.folder, (variant.title, step))
        last = steps[-1]
        if last.done and last.folder not in self.searches:
            self.searches[last.folder] = SearchRecord.read(last.folder)
        return last

    def _conditions(self) -> list[str]:
        """What every measured figure carries: its size, data, device and overrides."""
        plan, evaluations = self.plan, self.evaluations.values()
        notes = [plan.overrides_note] if plan.overrides else []
        runs = [stage.run for search in self.searches.values() for stage in search.stages]
        if not (runs := runs + [evaluation.run for evaluation in evaluations]):
            return notes

        tested = {run.dataset: run.metrics["test_images"] for run in evaluations}
        work = [f"{counted(len(self.searches), 'search', 'searches')} on {plan.dataset}"] * bool(self.searches)
        if tested:
            where = listed([f"{name} ({images:,} test images)" for name, images in tested.items()])
            work.append(f"{counted(len(evaluations), 'training')} on {where}")
        size = plan.choices.size + (
            " size, which only checks the machinery" if plan.choices.size == "smoke" else " size"
        )
        devices = listed(sorted({run["device"] for run in runs}))
        copies = unverified_notes(plan.project, [plan.dataset, *tested])
        return [f"Measured here ({devices}) at {size}: {listed(work)}.", *copies, *notes]
