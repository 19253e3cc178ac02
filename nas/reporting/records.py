"""Reads what searches and evaluations wrote."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nas.errors import NasError
from nas.files import read_json
from nas.settings import STAGES
from nas.space import Alphas, Genotype


@dataclass(frozen=True)
class _Record:
    """The files in one stage's folder, each read when it is first needed."""

    folder: Path

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return read_json(self._file("metrics.json"))

    @cached_property
    def run(self) -> dict[str, Any]:
        """Its parameters, data, device and cost."""
        return read_json(self._file("run.json"))

    @cached_property
    def history(self) -> list[dict[str, str]]:
        with self._file("history.csv").open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def curve(self, column: str, start: int = 0) -> tuple[list[int], list[float]]:
        """The epochs, counted on from `start`, in which a column has a value, and those values."""
        rows = [row for row in self.history if row.get(column)]
        return [start + int(row["epoch"]) for row in rows], [float(row[column]) for row in rows]

    def _file(self, name: str) -> Path:
        if not (path := self.folder / name).is_file():
            raise NasError(f"{path} is missing: `dvc repro` runs the stage that writes it")
        return path


@dataclass(frozen=True)
class SearchStage(_Record):
    number: int

    @property
    def epochs(self) -> int:
        return len(self.history)

    @property
    def warmup(self) -> int:
        """The epochs before α starts to train, which have no validation loss."""
        return sum(not row["val_loss"] for row in self.history)

    @cached_property
    def alphas(self) -> Alphas:
        return Alphas.read(self._file("alphas.json"))

    @cached_property
    def alpha_history(self) -> list[Alphas]:
        return [Alphas.from_dict(epoch) for epoch in read_json(self._file("alpha_history.json"))["epochs"]]


@dataclass(frozen=True)
class SearchRecord:
    """A whole search: the stages that trained, and the cells derived from the last."""

    stages: Sequence[SearchStage]
    genotype: Genotype

    @classmethod
    def read(cls, runs: Path) -> SearchRecord:
        stages = [SearchStage(runs / f"search{number}", number) for number in STAGES]
        return cls([stage for stage in stages if stage.epochs], Genotype.read(runs / "genotype.json"))

    @property
    def seconds(self) -> float:
        return float(sum(stage.run["seconds"] for stage in self.stages))

    @property
    def device(self) -> str:
        return ", ".join(dict.fromkeys(stage.run["device"] for stage in self.stages))

    @property
    def epochs(self) -> int:
        return sum(stage.epochs for stage in self.stages)

    def timeline(self) -> list[tuple[int, SearchStage]]:
        """Each stage, after the number of epochs that came before it."""
        return [(sum(earlier.epochs for earlier in self.stages[:i]), stage) for i, stage in enumerate(self.stages)]


@dataclass(frozen=True)
class Evaluation(_Record):
    """One training of a cell."""

    dataset: str
    seed: int

    @classmethod
    def under(cls, runs: Path, dataset: str, seed: int) -> Evaluation:
        return cls(runs / "evaluate" / f"{dataset}-{seed}", dataset, seed)

    @property
    def error(self) -> float:
        return float(self.metrics["test_error"])

    @cached_property
    def details(self) -> dict[str, Any]:
        """Its class names, confusion counts and most confident mistakes."""
        return read_json(self._file("details.json"))
