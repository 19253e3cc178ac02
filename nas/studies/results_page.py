"""Writes docs/results.md from the records of the runs in `evidence`. Every figure and verdict on it is computed."""

import math
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

from jinja2 import StrictUndefined, Template
from scipy.stats import permutation_test

from nas.files import read_json
from nas.reporting.published import ERROR, MULTIPLY_ADDS, PARAMETERS
from nas.reporting.records import Evaluation, SearchRecord, SearchStage
from nas.reporting.tables import Row, Table
from nas.reporting.values import NOT_RUN, mean, millions, number
from nas.space import NONE, SKIP, Genotype
from nas.studies.evidence import DATASET, NAMES, ORIGIN_FILE, PUBLISHED, RANDOM, SEARCHED, TRAINING_SEED


def results_page(records: Path) -> str:
    everything = {name: Evaluation.under(records / name, DATASET, TRAINING_SEED) for name in NAMES}
    trained = {name: run for name, run in everything.items() if (run.folder / "run.json").is_file()}
    searches = {name: SearchRecord.read(records / name) for name in SEARCHED if name in trained}
    searched, drawn = ([trained[name].error for name in group if name in trained] for group in (SEARCHED, RANDOM))
    stages = [stage for search in searches.values() for stage in search.stages]
    template = Path(__file__).with_name("results.md.j2").read_text(encoding="utf-8")
    return Template(template, undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True).render(
        runs=_runs_table(records, trained).markdown,
        searches=_searches_table(searches).markdown if searches else None,
        collapsed=any(2 * leaders.count(SKIP) > len(leaders) for leaders in map(_leaders, stages)),
        odds=max(map(_odds, stages), default=None),
        example=next(iter(trained.values()), None),
        search=next(iter(searches.values()), None),
        missing=[name for name in NAMES if name not in trained],
        comparison=_comparison(searched, drawn),
        sqrt=math.sqrt,
    )


def _runs_table(records: Path, trained: dict[str, Evaluation]) -> Table:
    def row(name: str) -> Row:
        if not (run := trained.get(name)):
            return {"Cells": name, ERROR: NOT_RUN}
        return {
            "Cells": name,
            ERROR: number(run.error),
            PARAMETERS: millions(run.metrics["params"]),
            MULTIPLY_ADDS: millions(run.metrics["macs"]),
            "Skips": Genotype.read(records / name / "genotype.json").skips,
            "Commit": read_json(records / name / ORIGIN_FILE)["commit"],
        }

    def rows(names: Iterable[str]) -> list[Row]:
        errors = [trained[name].error for name in names if name in trained]
        summary: list[Row] = [{"Cells": "mean ± deviation", ERROR: mean(errors)}] if len(errors) > 1 else []
        return [*map(row, names), *summary]

    groups = {"Searched here": rows(SEARCHED), "Drawn at random": rows(RANDOM), "Published cell": rows(PUBLISHED)}
    return Table("results", "Every run, all trained and measured here", groups)


def _searches_table(searches: dict[str, SearchRecord]) -> Table:
    groups = {name: [_stage_row(stage) for stage in search.stages] for name, search in searches.items()}
    return Table("searches", "The normal cell's logits at the end of each stage", groups)


def _stage_row(stage: SearchStage) -> Row:
    leaders = _leaders(stage)
    return {
        "Stage": str(stage.number),
        "α updates": stage.metrics["steps"] // stage.epochs * (stage.epochs - stage.warmup),
        "Best over worst": number(_odds(stage)),
        "Edges led by none": leaders.count(NONE),
        "by a skip": leaders.count(SKIP),
        "Error on the α half (%)": number(stage.metrics["val_error"], 1),
    }


def _leaders(stage: SearchStage) -> list[str]:
    return [max(edge.logits, key=edge.logits.__getitem__) for edge in stage.alphas.normal]


def _odds(stage: SearchStage) -> float:
    """How much likelier the median edge's best operation is than its worst."""
    spans = [max(edge.logits.values()) - min(edge.logits.values()) for edge in stage.alphas.normal]
    return statistics.median(map(math.exp, spans))


def _comparison(searched: Sequence[float], drawn: Sequence[float]) -> dict[str, float] | None:
    """An exact permutation test: of all ways to call some of these cells the searched ones, how many look as good."""
    if len(searched) < len(SEARCHED) or len(drawn) < len(RANDOM):
        return None
    result = permutation_test(
        (searched, drawn), lambda first, second: math.fsum(first), n_resamples=math.inf, alternative="less"
    )
    partition_count = len(result.null_distribution)
    return {
        "gap": statistics.fmean(drawn) - statistics.fmean(searched),
        "deviation": statistics.stdev(drawn),
        "ways": partition_count,
        "as_good": round(result.pvalue * partition_count),
    }
