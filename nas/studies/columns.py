"""Columns and tables that several studies share."""

from collections.abc import Sequence
from dataclasses import replace

from nas.presets.method_names import METHODS
from nas.reporting.published import (
    BENCHMARKS,
    PARAMETERS,
    beside_published,
    comparable,
    measured_row,
)
from nas.reporting.records import Evaluation, SearchRecord
from nas.reporting.tables import Row, Table
from nas.reporting.values import NOT_RUN, Value, listed, mean, millions, number
from nas.studies.lab import Lab
from nas.studies.plan import Variant

DEVIATION = "A ± is the standard deviation over training seeds of one pair of cells."

# A key that tells two of these apart is fixed, so that no override can make a row's name untrue.
PPCATT = Variant(METHODS["ppcatt"], "ppcatt")
DARTS = Variant(METHODS["darts"], "darts", {"search.second_order": False})
DARTS_V2 = Variant(METHODS["darts-v2"], "darts-v2", {"search.second_order": True})
P_DARTS = Variant(METHODS["p-darts"], "p-darts")
PC_DARTS = Variant(METHODS["pc-darts"], "pc-darts")
ATTSS_DARTS = Variant(METHODS["attss-darts"], "attss-darts", {"search.edge_attention": False})
DAM_DARTS = Variant(METHODS["dam-darts"], "dam-darts", {"search.edge_attention": True})


def error_on(dataset: str) -> str:
    return f"Error on {dataset} (%)"


def search_columns(search: SearchRecord | None) -> dict[str, Value]:
    """The time of all stages, and the size of the last one's supernet."""
    return {
        "Search (min)": number(search.seconds / 60) if search else NOT_RUN,
        "Supernet (M)": millions(search.stages[-1].metrics["params"]) if search else None,
    }


def training_columns(dataset: str, runs: Sequence[Evaluation]) -> dict[str, Value]:
    return {
        PARAMETERS: millions(runs[0].metrics["params"]) if runs else None,
        error_on(dataset): mean([run.error for run in runs]),
        "Runs": len(runs) or None,
    }


def result_row(lab: Lab, variant: Variant) -> Row:
    """A variant's search, and its cells' training on the dataset that it searched."""
    search = lab.search(variant)
    return {
        **search_columns(search),
        "Skips": search.genotype.skips if search else None,
        **training_columns(lab.plan.dataset, lab.trainings(variant)),
        "Source": lab.source if search else None,
    }


def comparison(lab: Lab, variants: Sequence[Variant], datasets: Sequence[str], *notes: str) -> Table:
    """Our results on some benchmarks, each over all that is published for it."""
    groups: dict[str, Sequence[Row]] = {}
    for dataset in datasets:
        rows = []
        for variant in variants:
            runs = comparable(lab.trainings(variant, dataset), dataset)
            rows.append(measured_row(variant.title, runs, lab.search(variant) if runs else None, lab.source))
        groups |= beside_published(dataset, rows)
    if absent := [dataset for dataset in datasets if dataset not in lab.plan.choices.datasets]:
        notes += (f"To measure it, add {listed(absent)} to datasets in studies/params.yaml.",)
    partial = {run.dataset for run in lab.evaluations.values() if not BENCHMARKS[run.dataset].is_whole_in(run)}
    notes += tuple(
        f"The pictures given as {name} are not that whole dataset, so their results are left out."
        for name in sorted(partial)
    )
    if lab.evaluations:
        return lab.table(groups, *notes, DEVIATION)
    return replace(lab.table(groups, *notes), title=f"{lab.study.title} (not run here)", folded=True)
