"""Published results, and tables that set measured ones beside them without mixing the two."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from nas.reporting.records import Evaluation, SearchRecord
from nas.reporting.tables import Row
from nas.reporting.values import Citation, Number, duration, mean, millions
from nas.settings import Settings

ERROR, TOP5, PARAMETERS, MULTIPLY_ADDS = "Test error (%)", "Top-5 (%)", "Params (M)", "Mult-adds (M)"

_KINDS = {
    "manual": "designed by hand",
    **dict.fromkeys(("rl", "evolution", "smbo", "random"), "other searches"),
    "gradient": "gradient-based searches",
}


@dataclass(frozen=True)
class Benchmark:
    """A dataset on which results are published."""

    title: str
    train_images: int
    test_images: int
    image_size: int

    def is_whole_in(self, evaluation: Evaluation) -> bool:
        """Whether a run had the dataset itself, and not some other pictures under its name."""
        seen = (evaluation.run["train_images"], evaluation.metrics["test_images"], evaluation.run["image_size"])
        return seen == (self.train_images, self.test_images, self.image_size)


BENCHMARKS = {
    "cifar10": Benchmark("CIFAR-10", 50_000, 10_000, 32),
    "cifar100": Benchmark("CIFAR-100", 50_000, 10_000, 32),
    "fashion-mnist": Benchmark("Fashion-MNIST", 60_000, 10_000, 28),
    "imagenet": Benchmark("ImageNet", 1_281_167, 50_000, 224),
}


def comparable(evaluations: Iterable[Evaluation], dataset: str) -> list[Evaluation]:
    """Those evaluations that may stand beside a benchmark's published results."""
    return [run for run in evaluations if run.dataset == dataset and BENCHMARKS[dataset].is_whole_in(run)]


def published_rows(dataset: str, methods: Sequence[str] | None = None, kind: str | None = None) -> list[Row]:
    """A benchmark's published results: all, those of some methods, or those of one kind."""
    return [
        {
            "Method": entry["method"],
            ERROR: _as_printed(entry["error"], entry["error_std"]),
            TOP5: _as_printed(entry["top5_error"]),
            PARAMETERS: _as_printed(entry["params_m"]),
            MULTIPLY_ADDS: _as_printed(entry["madds_m"]),
            "Search cost": _published_cost(entry["search_gpu_days"], entry["search_gpu"]),
            "Runs": None,
            "Source": Citation(entry["source"], entry["source_url"]),
        }
        for entry in _entries()
        if entry["dataset"] == dataset.replace("-", "_")
        and (methods is None or entry["method"] in methods)
        and kind in (None, _KINDS[entry["kind"]])
    ]


def measured_row(method: str, evaluations: Sequence[Evaluation], search: SearchRecord | None, source: str) -> Row:
    """One cell's trainings on one dataset, under the columns of the published rows."""
    if not evaluations:
        return {
            "Method": method,
            ERROR: mean([]),
            **dict.fromkeys((TOP5, PARAMETERS, MULTIPLY_ADDS, "Search cost", "Runs", "Source")),
        }
    first = evaluations[0]
    return {
        "Method": method,
        ERROR: mean([run.error for run in evaluations]),
        TOP5: mean([run.metrics["top5_error"] for run in evaluations]) if first.dataset == "imagenet" else None,
        PARAMETERS: millions(first.metrics["params"]),
        MULTIPLY_ADDS: millions(first.metrics["macs"]),
        "Search cost": measured_cost(search) if search else None,
        "Runs": len(evaluations),
        "Source": source,
    }


def measured_cost(search: SearchRecord) -> str:
    """Names the dataset unless it is CIFAR-10, on which most published searches ran."""
    dataset = search.stages[0].run["dataset"]
    return f"{duration(search.seconds)} ({search.device}{'' if dataset == 'cifar10' else f', on {dataset}'})"


def beside_published(dataset: str, measured: Sequence[Row]) -> dict[str, Sequence[Row]]:
    """A table's groups for one benchmark: our rows, and then every published one by its kind."""
    title = BENCHMARKS[dataset].title
    groups = {f"{title}, published: {kind}": published_rows(dataset, kind=kind) for kind in _KINDS.values()}
    return {f"{title}, measured here": measured} | {heading: rows for heading, rows in groups.items() if rows}


def unverified_notes(settings: Settings, datasets: Sequence[str]) -> list[str]:
    """ImageNet comes from a user's folder as it is. The other benchmarks must pass their official checksums."""
    if "imagenet" not in datasets:
        return []
    return [f"ImageNet was read from {settings.datasets['imagenet'].source}, and its pictures were not verified."]


def _as_printed(value: str, deviation: str = "") -> Number | None:
    """A published figure keeps the digits that its source gave."""
    if not value:
        return None
    return (
        Number(f"{value} ± {deviation}", float(value), float(deviation)) if deviation else Number(value, float(value))
    )


def _published_cost(days: str, gpu: str) -> str | None:
    return f"{days} GPU-days" + (f" ({gpu})" if gpu else "") if days else None


@cache
def _entries() -> list[dict[str, str]]:
    return list(csv.DictReader(files(__package__).joinpath("published.csv").read_text("utf-8").splitlines()))
