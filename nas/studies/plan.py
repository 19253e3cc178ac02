"""studies/params.yaml, and the settings that it gives each variant of a method."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nas.errors import NasError, suggest
from nas.presets import dotted, merged, preset_names, preset_values, spelt
from nas.settings import Settings, load, validate
from nas.settings.model import Count, DatasetNames, Section, Seeds, Whole
from nas.settings.reading import read_yaml, validate_as

# Keys of params.yaml that the studies set themselves, and where a user chooses them instead.
_SET_ELSEWHERE = {
    "method": "each study names its methods",
    "seed": "use search_seed",
    "search.dataset": "use datasets",
    "evaluate.datasets": "use datasets",
    "evaluate.seeds": "use seeds",
    "runtime": "set it in the project's params.yaml",
    "datasets": "define datasets in the project's params.yaml",
}


class Spread(Section):
    search_seeds: Seeds
    seeds: Seeds


class Choices(Section):
    """What studies/params.yaml holds. Its comments say what each key means."""

    size: str
    datasets: DatasetNames
    search_seed: Whole
    seeds: Seeds
    random_cells: Count
    spread: Spread
    overrides: dict[str, Any] | None


@dataclass(frozen=True, eq=False)
class Variant:
    """A method, with the settings that a study gives it."""

    title: str
    method: str
    varied: Mapping[str, Any] = field(default_factory=dict)  # by dotted key; these win over the user's overrides
    schedule: float = 1.0  # the share of the evaluation's epochs that its cells are trained for


@dataclass(frozen=True)
class Plan:
    choices: Choices
    project: Settings  # says where the datasets are, and on what to run
    origin: Path

    @classmethod
    def read(cls, path: Path, params: Path) -> Plan:
        plan = cls(validate_as(Choices, read_yaml(path), path), load(params), path)
        plan._check()
        return plan

    @property
    def dataset(self) -> str:
        """The dataset on which cells are searched."""
        return self.choices.datasets[0]

    @property
    def overrides(self) -> dict[str, Any]:
        """By dotted key, whether they were written so or as sections."""
        return dict(dotted(self.choices.overrides or {}))

    @property
    def overrides_note(self) -> str:
        return "Overrides: " + ", ".join(f"{key} = {spelt(value)}" for key, value in self.overrides.items()) + "."

    @property
    def in_one_process(self) -> bool:
        """At smoke size, starting Python for each run would take longer than the run."""
        return self.choices.size == "smoke" and self.project.runtime.launcher == "python"

    def settings(self, variant: Variant) -> Settings:
        """The method's preset, then the size, the user's overrides and the variant's own keys."""
        preset = preset_values(variant.method, self.choices.size)
        datasets, seeds = self.choices.datasets, self.choices.seeds
        chosen = {"seed": self.choices.search_seed, "search.dataset": self.dataset}
        chosen |= {"evaluate.datasets": datasets, "evaluate.seeds": seeds}
        values = merged(preset, _nested({**self.overrides, **chosen, **variant.varied}))
        values |= self.project.model_dump(include={"runtime", "datasets"})
        # A one-stage method stays one, and its stage takes the whole space.
        if preset["stage2"]["t"] == 0:
            values["stage1"], values["stage2"] = preset["stage1"], preset["stage2"]
            operations = values["search"]["operations"]
            values["stage3"]["o"] = len(operations) if isinstance(operations, list | tuple) else 1
        settings = validate(values, f"{self.origin}, for {variant.title}")
        return settings if variant.schedule == 1 else _shortened(settings, variant.schedule)

    def _check(self) -> None:
        sizes = preset_names("size")
        if self.choices.size not in sizes:
            raise NasError(f"{self.origin}: size is {self.choices.size!r}; {suggest(self.choices.size, sizes)}")
        for name in self.choices.datasets:
            if name not in self.project.datasets:
                advice = suggest(name, self.project.datasets)
                raise NasError(f"{self.origin}: datasets names {name!r}, which params.yaml does not define; {advice}")
        known = [key for key, _ in dotted(self.project.model_dump(exclude={"runtime", "datasets"}))]
        for key in self.overrides:
            if advice := _SET_ELSEWHERE.get(key) or _SET_ELSEWHERE.get(key.partition(".")[0], ""):
                raise NasError(f"{self.origin}: overrides cannot set {key}; {advice}")
            if key not in known:
                raise NasError(f"{self.origin}: overrides.{key} is not a parameter; {suggest(key, known)}")
        if len(self.overrides) < len(list(dotted(self.choices.overrides or {}))):
            raise NasError(f"{self.origin}: overrides sets a key twice, once in a section and once with a dot")


def _nested(values: Mapping[str, Any]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (result.setdefault(section, {}) if section else result)[name] = value
    return result


def _shortened(settings: Settings, share: float) -> Settings:
    recipes = {}
    for name in ("evaluate", "evaluate_large"):
        recipe = getattr(settings, name)
        epochs = max(round(share * recipe.epochs), 1)
        recipes[name] = recipe.model_copy(update={"epochs": epochs, "warmup": min(recipe.warmup, epochs - 1)})
    return settings.model_copy(update=recipes)
