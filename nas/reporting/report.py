"""The page of one pipeline run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nas.presets.method_names import get_method_name
from nas.reporting.cells import CELLS_CAPTION, draw_cells
from nas.reporting.departures import build_implementation_table, departures_table, paper_settings, shortfalls
from nas.reporting.edges import CELL_TITLES, draw_probabilities, edges_table
from nas.reporting.mistakes import (
    NAMED_CLASSES,
    Confusion,
    class_table,
    draw_class_errors,
    draw_confusion,
    draw_mistakes,
)
from nas.reporting.page import Exhibit, Headline, Listing, Page, Section
from nas.reporting.plots import Plot, draw_message
from nas.reporting.records import Evaluation, SearchRecord
from nas.reporting.search_plots import SKIPS_CAPTION, draw_cost, draw_search_curves, draw_skips
from nas.reporting.summaries import ByDataset, cost_table, published_tables, results_table, runs_table
from nas.reporting.tables import Table
from nas.reporting.training_plots import CURVES_CAPTION, draw_training_curves
from nas.reporting.values import counted, duration, listed, mean, millions
from nas.settings import Settings
from nas.space import KINDS, skip_warning


def report_page(settings: Settings, runs: Path) -> Page:
    search = SearchRecord.read(runs)
    # By name, never by listing the folder, which keeps the results of datasets and seeds since dropped.
    by_dataset = {
        dataset: [Evaluation.under(runs, dataset, seed) for seed in settings.evaluate.seeds]
        for dataset in settings.evaluate.datasets
    }
    evaluations = [evaluation for group in by_dataset.values() for evaluation in group]
    standing = _Standing.of(settings, search, evaluations)

    cost = (_cost_plot(search, by_dataset), cost_table(settings, search, evaluations), runs_table(evaluations))
    published = published_tables(settings, search, by_dataset, standing.source)
    comparison = [*standing.departures, build_implementation_table(settings, evaluations), *published]
    return Page(
        title=f"{get_method_name(settings)} on {listed(settings.evaluate.datasets)}",
        subtitle=f"Cells searched on {settings.search.dataset} with seed {settings.seed}, then trained from scratch.",
        headlines=_headlines(search, by_dataset),
        verdict=standing.verdict,
        reasons=standing.reasons,
        sections=[
            Section("Results", [results_table(by_dataset)]),
            _cells_section(settings, search),
            _search_section(search),
            *(_training_section(group, named=len(by_dataset) > 1) for group in by_dataset.values()),
            Section("Cost", cost),
            Section("Beside the papers", comparison),
        ],
        placeholders=_build_placeholders(settings.evaluate.datasets),
    )


def _build_placeholders(datasets: Sequence[str]) -> list[Exhibit]:
    """One for each table and figure that a run may lack, since DVC requires every declared output to exist."""
    notes = {
        "departures": "No setting differs from the paper's, or the method has no paper.",
        "published": "The published results are in the comparison tables.",
        **{f"comparison-{name}": f"No published result is comparable with this run on {name}." for name in datasets},
    }
    draw_no_mistakes = partial(draw_message, "No test image was misclassified.")
    return [
        *(Table(name, "Not applicable", {"": [{"Note": note}]}) for name, note in notes.items()),
        *(Plot(f"mistakes-{name}", "Not applicable", "", draw_no_mistakes) for name in datasets),
    ]


@dataclass(frozen=True)
class _Standing:
    """How a run stands to its method's paper."""

    verdict: str
    reasons: Sequence[str]
    departures: Sequence[Table]  # one table, or none if nothing differs
    source: str  # marks its row among published ones

    @classmethod
    def of(cls, settings: Settings, search: SearchRecord, evaluations: Sequence[Evaluation]) -> _Standing:
        if (paper := paper_settings(settings.method)) is None:
            return cls(
                f"{settings.method} is not a published method, so no paper's settings apply.", [], [], "measured"
            )
        table = departures_table(settings, paper, evaluations)
        if not table.rows:
            return cls("This run used the paper's settings throughout.", [], [], "measured, the paper's settings")
        changes = f"Changed in all: {counted(len(table.rows), 'setting')}, listed under “Beside the papers”."
        if smaller := shortfalls(settings, paper, search, evaluations):
            verdict = "This run is smaller than the paper's, so it neither confirms nor refutes the published results."
            return cls(verdict, [*smaller, changes], [table], "measured, smaller than the paper")
        return cls("This run differs from the paper's.", [changes], [table], "measured, other settings")


def _headlines(search: SearchRecord, by_dataset: ByDataset) -> list[Headline]:
    errors = [
        Headline(f"{mean([run.error for run in group], 2).text}%", f"test error on {dataset}")
        for dataset, group in by_dataset.items()
    ]
    first = next(iter(by_dataset.values()))[0]
    on = f" on {first.dataset}" if len(by_dataset) > 1 else ""
    return [
        *errors,
        Headline(f"{millions(first.metrics['params']).text} M", f"parameters{on}"),
        Headline(f"{first.run['latency_ms']:.1f} ms", f"for one image{on} ({first.run['device']})"),
        Headline(duration(search.seconds), f"to search ({search.device})"),
    ]


def _cells_section(settings: Settings, search: SearchRecord) -> Section:
    genotype, limit = search.genotype, settings.derive.max_skips
    choice = (
        "These come from one search, as it stood after its last epoch: each node kept its two strongest edges. "
        "The pipeline trains no other cells to choose among. "
        f"The normal cell has {counted(genotype.skips, 'skip')}, "
        + ("with no limit set." if limit is None else f"under a limit of {limit}.")
    )
    warnings = [f"Warning: {warning}."] if (warning := skip_warning(genotype)) else []
    plot = Plot("cells", "The cells that were found", CELLS_CAPTION, partial(draw_cells, {"": genotype}))
    return Section("Cells", [choice, *warnings, plot, Listing(genotype.to_text())])


def _search_section(search: SearchRecord) -> Section:
    probabilities = [
        Plot(
            f"probabilities-{kind}",
            f"{CELL_TITLES[kind]}: how each edge's probabilities moved",
            "One panel for each edge; those in the final cell are shaded and name their operation. At zero an "
            "operation has an even share of its edge, as all have when a stage starts; at 100 it has twice that.",
            partial(draw_probabilities, search, kind),
        )
        for kind in KINDS
    ]
    curves = "Each stage starts from fresh weights. Shaded epochs are warm-up, in which α does not move."
    return Section(
        "Search",
        [
            *probabilities,
            edges_table(search),
            Plot("skips", "Skips by epoch", SKIPS_CAPTION, partial(draw_skips, {"": search})),
            Plot("search-curves", "The supernet's loss and error", curves, partial(draw_search_curves, search)),
        ],
    )


def _training_section(runs: Sequence[Evaluation], named: bool) -> Section:
    dataset, confusion = runs[0].dataset, Confusion.of(runs)
    classes, mistakes = confusion.classes, runs[0].details["mistakes"]
    pooled = f" Summed over {len(runs)} training seeds." if len(runs) > 1 else ""
    many = len(classes) > NAMED_CLASSES
    content: list[Plot | Table | str] = [
        Plot(
            f"training-{dataset}",
            "Loss and error by epoch",
            CURVES_CAPTION + " One line for each seed." * (len(runs) > 1),
            partial(draw_training_curves, runs),
        ),
        Plot(
            f"class-errors-{dataset}",
            "Error by class",
            (f"The {NAMED_CLASSES} worst of {len(classes):,} classes." if many else "Worst first.") + pooled,
            partial(draw_class_errors, confusion),
        ),
        class_table(f"class-errors-{dataset}", f"Every class of {dataset}", confusion),
        Plot(
            f"confusion-{dataset}",
            "Confusion matrix",
            "Test images by true and predicted class." + " Classes are numbered from 0." * many + pooled,
            partial(draw_confusion, confusion),
        ),
        Plot(
            f"mistakes-{dataset}",
            "The most confident mistakes",
            f"What the network of seed {runs[0].seed} answered (✗), and the label (✓). Wrong labels show up here.",
            partial(draw_mistakes, classes, mistakes),
        )
        if mistakes
        else f"The network of seed {runs[0].seed} made no mistake on the test images.",
    ]
    return Section(f"Training on {dataset}" if named else "Training", content)


def _cost_plot(search: SearchRecord, by_dataset: ByDataset) -> Plot:
    work = {f"search, stage {stage.number}": stage.run for stage in search.stages}
    work |= {f"training on {dataset}": runs[0].run for dataset, runs in by_dataset.items()}
    costs = {name: (run["seconds"], run["peak_memory_mb"]) for name, run in work.items()}
    return Plot("cost", "Time and memory", "Training is shown for its first seed.", partial(draw_cost, costs))
