"""The tables of one pipeline run: its results, its runs, its cost, and published results beside it."""

from collections.abc import Mapping, Sequence
from typing import Any

from nas.presets.method_names import METHODS, get_method_name
from nas.reporting.departures import recipe_name
from nas.reporting.published import (
    BENCHMARKS,
    ERROR,
    MULTIPLY_ADDS,
    PARAMETERS,
    TOP5,
    beside_published,
    comparable,
    measured_row,
    published_rows,
    unverified_notes,
)
from nas.reporting.records import Evaluation, SearchRecord, SearchStage
from nas.reporting.tables import Row, Table
from nas.reporting.values import counted, mean, millions, number
from nas.settings import Settings

ByDataset = Mapping[str, Sequence[Evaluation]]


def results_table(evaluations: ByDataset) -> Table:
    def row(runs: Sequence[Evaluation]) -> Row:
        metrics, run = runs[0].metrics, runs[0].run
        has_top5 = len(runs[0].details["classes"]) > 10  # among fewer classes, five guesses say little
        return {
            "Dataset": runs[0].dataset,
            "Training images": run["train_images"],
            "Test images": metrics["test_images"],
            "Runs": len(runs),
            ERROR: mean([each.error for each in runs]),
            TOP5: mean([each.metrics["top5_error"] for each in runs]) if has_top5 else None,
            PARAMETERS: millions(metrics["params"]),
            "Auxiliary head (M)": millions(metrics["auxiliary_params"]) if metrics.get("auxiliary_params") else None,
            MULTIPLY_ADDS: millions(metrics["macs"]),
            "Latency (ms)": mean([each.run["latency_ms"] for each in runs]),
        }

    first = next(iter(evaluations.values()))[0]
    notes = [
        "All measured here. The error is the last epoch's: test images choose nothing. A ± is the standard deviation "
        "over training seeds of this one pair of cells; it says nothing of how much another search would differ.",
        f"Latency is for one image ({_machine(first.run)}). Sizes leave out the auxiliary head, which only trains.",
    ]
    return Table("results", "The trained networks", {"": [row(runs) for runs in evaluations.values()]}, notes)


def published_tables(settings: Settings, search: SearchRecord, evaluations: ByDataset, source: str) -> list[Table]:
    """A comparison for each benchmark that was trained on, or else what the method's paper reports."""
    name = get_method_name(settings)
    tables = []
    for dataset, benchmark in BENCHMARKS.items():
        if runs := comparable(evaluations.get(dataset, ()), dataset):
            groups = beside_published(dataset, [measured_row(f"This run ({name})", runs, search, source)])
            notes = unverified_notes(settings, [dataset])
            tables.append(Table(f"comparison-{dataset}", f"{benchmark.title}, beside published results", groups, notes))
    if tables:
        return tables

    relatives = [
        METHODS.get(settings.method, name),
        "PPCAtt-NAS",
        "DAM-DARTS",
        "P-DARTS",
        "PC-DARTS",
        "DARTS (second order)",
    ]
    groups = {
        f"{benchmark.title}, published": published_rows(dataset, relatives) for dataset, benchmark in BENCHMARKS.items()
    }
    note = "This run trained on none of these datasets in full, so it has no row here: its error is not comparable."
    return [Table("published", "What the papers report", groups, [note])]


def cost_table(settings: Settings, search: SearchRecord, evaluations: Sequence[Evaluation]) -> Table:
    def row(name: str, record: Evaluation | SearchStage, network: str) -> Row:
        return {
            "Stage": name,
            "Network": network,
            PARAMETERS: millions(record.metrics["params"]),
            "Epochs": len(record.history),
            "Time (s)": number(record.run["seconds"], 1),
            "Peak memory (MB)": number(record.run["peak_memory_mb"], 0),
            "Device": _machine(record.run),
        }

    rows = []
    for record in search.stages:
        stage = settings.stage(record.number)
        rows.append(row(f"search{record.number}", record, f"l={stage.l}, c={stage.c}, o={stage.o}, p={stage.p:g}"))
    for run in evaluations:
        recipe = getattr(settings, recipe_name(run))
        rows.append(row(f"evaluate@{run.dataset}-{run.seed}", run, f"l={recipe.l}, c={recipe.c}"))
    note = "l cells, c channels, o operations on each edge, and the share p of channels that pass through them."
    return Table("cost", "Cost by stage", {"": rows}, [note])


def runs_table(evaluations: Sequence[Evaluation]) -> Table:
    rows: list[Row] = [
        {
            "Dataset": run.dataset,
            "Training seed": str(run.seed),
            ERROR: number(run.error),
            "Latency (ms)": number(run.run["latency_ms"]),
            "Deterministic": "yes" if run.run["deterministic"] else "no",
            "Versions": ", ".join(f"{name} {version}" for name, version in run.run["versions"].items()),
        }
        for run in evaluations
    ]
    return Table("runs", "Every training run", {"": rows})


def _machine(run: Mapping[str, Any]) -> str:
    if run["device"] == "cpu":
        return f"CPU, {counted(run['threads'], 'thread')}"
    return str(run["device"]) + (f" × {run['processes']}" if run["processes"] > 1 else "")
