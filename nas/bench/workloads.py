"""What can be timed: the papers' shapes, by name."""

from dataclasses import dataclass, replace
from typing import Literal

from nas.errors import NasError, suggest
from nas.presets import preset_values
from nas.settings import STAGES, Recipe, Settings, Stage, is_large

Work = Literal["search", "warm-up", "training", "inference"]

OTHER_METHODS = ("p-darts", "darts", "darts-v2", "pc-darts", "attss-darts", "dam-darts")
GROUPS = {
    "stages": ("stage1", "stage2", "stage3"),
    "warmup": ("warmup1", "warmup2", "warmup3"),
    "final": ("training", "inference", "inference1"),
    "methods": OTHER_METHODS,
}
CELL = "p-darts"
FEWEST_CELLS = 3


@dataclass(frozen=True)
class Workload:
    """One kind of step on random colour pictures. A search has a `stage`; the final network has a `recipe`."""

    name: str
    work: Work
    settings: Settings
    batch: int
    cells: int
    size: int = 32
    classes: int = 10
    stage_number: int | None = None
    p: float | None = None

    @property
    def searches(self) -> bool:
        return self.stage_number is not None

    @property
    def trial_work(self) -> Literal["search", "training"]:
        return "search" if self.searches else "training"

    @property
    def stage(self) -> Stage:
        assert self.stage_number is not None
        stage = self.settings.stage(self.stage_number)
        return stage.model_copy(update={"l": self.cells, "u": self.cells - (stage.l - stage.u), "p": self.p})

    @property
    def recipe(self) -> Recipe:
        return self.settings.recipe(is_large(self.size))

    @property
    def passes(self) -> int:
        """The least arithmetic of a step, in forward passes: one forward, one for each kind of gradient it needs."""
        weight_update, alpha_update = 3, 2
        if self.work == "search" and self.settings.search.second_order:
            return 3 * weight_update + 2 * alpha_update  # the trial step, v, the real step; the two probes
        return {"search": weight_update + alpha_update, "inference": 1}.get(self.work, weight_update)


def named_workloads() -> dict[str, Workload]:
    ppcatt = _paper_settings("ppcatt")
    stages = [_search(f"stage{number}", ppcatt, number) for number in STAGES]
    stages[2] = replace(stages[2], batch=64)  # at the paper's 128 the textbook needs 22 GB
    workloads = [
        *stages,
        *(replace(stage, name=f"warmup{stage.stage_number}", work="warm-up") for stage in stages),
        Workload("training", "training", ppcatt, batch=96, cells=ppcatt.evaluate.l),
        Workload("inference", "inference", ppcatt, batch=256, cells=ppcatt.evaluate.l),
        Workload("inference1", "inference", ppcatt, batch=1, cells=ppcatt.evaluate.l),
        *(_search(method, _paper_settings(method), 3) for method in OTHER_METHODS),
        Workload("imagenet", "training", ppcatt, batch=128, cells=ppcatt.evaluate_large.l, size=224, classes=1000),
    ]
    return {workload.name: workload for workload in workloads}


def choose(
    names: list[str],
    batch: int | None = None,
    size: int | None = None,
    cells: int | None = None,
    p: float | None = None,
) -> list[Workload]:
    """The named workloads and groups, each once, with whatever is given in place of its own shape."""
    known = named_workloads()
    groups = GROUPS | {"all": tuple(known)}
    for name in names:
        if name not in known and name not in groups:
            raise NasError(f"{name!r} is not a workload; {suggest(name, [*known, *groups])}")
    if p is not None and not 0 < p <= 1:
        raise NasError(f"--p is the share of channels that pass the operations, so above 0 and at most 1, not {p}")
    chosen = [known[member] for member in dict.fromkeys(m for name in names for m in groups.get(name, (name,)))]
    chosen = [
        replace(w, batch=batch or w.batch, size=size or w.size, cells=cells or w.cells, p=w.p and (p or w.p))
        for w in chosen
    ]
    for workload in chosen:
        if workload.batch == 1 and workload.work != "inference":
            raise NasError(f"{workload.name} trains batch norm, which needs a --batch of at least 2")
    return chosen


def _paper_settings(method: str) -> Settings:
    return Settings.model_validate(preset_values(method, "paper"))


def _search(name: str, settings: Settings, number: int) -> Workload:
    stage = settings.stage(number)
    return Workload(name, "search", settings, settings.search.batch_size, stage.l, stage_number=number, p=stage.p)
