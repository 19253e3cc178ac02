"""Figures of a search: its curves, its skips and its cost."""

from collections.abc import Mapping
from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nas.reporting.plots import BLUE, FAINT, MUTED, SERIES, VERMILION, label, panels
from nas.reporting.records import SearchRecord
from nas.reporting.values import duration

SKIPS_CAPTION = (
    "Skip connections in the normal cell that each epoch would have given. A count that keeps rising is how "
    "differentiable searches collapse. Shaded epochs are warm-up, when the cell is still the random start."
)


def draw_search_curves(search: SearchRecord) -> Figure:
    figure, (losses, errors) = panels(1, 2, 2.8)
    for axes, quantity, title in ((losses, "loss", "Loss"), (errors, "error", "Error (%)")):
        for start, stage in search.timeline():
            dot = "o" if stage.epochs < 12 else None
            weights = axes.plot(*stage.curve(f"train_{quantity}", start), color=BLUE, marker=dot, ms=3)
            alphas = axes.plot(*stage.curve(f"val_{quantity}", start), color=VERMILION, marker=dot, ms=3)
        _search_axes(axes, search)
        axes.set_ylabel(title)
    figure.legend(
        [*weights, *alphas], ["half that trains the weights", "half that trains α"], loc="outside lower center", ncols=2
    )
    return figure


def draw_skips(searches: Mapping[str, SearchRecord]) -> Figure:
    """Skips by epoch, in one panel for each search. An empty name is left out."""
    figure, all_axes = panels(1, len(searches), 2.4)
    for axes, colour, (name, search) in zip(all_axes, cycle(SERIES), searches.items(), strict=False):
        for start, stage in search.timeline():
            axes.plot(*stage.curve("skips", start), color=colour, drawstyle="steps-mid", marker="o", ms=2.5)
        _search_axes(axes, search)
        axes.set_title(name, pad=16)
        axes.set_ylim(-0.4, 2 * search.genotype.nodes + 0.4)
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    all_axes[0].set_ylabel("Skips in the normal cell")
    return figure


def _search_axes(axes: Axes, search: SearchRecord) -> None:
    """Epochs along the bottom, with the stages named and each warm-up shaded."""
    for start, stage in search.timeline():
        axes.axvspan(start + 0.5, start + stage.warmup + 0.5, color="#f1f2f4", lw=0, zorder=0)
        if len(search.stages) > 1:
            middle = start + (stage.epochs + 1) / 2
            axes.text(
                middle,
                1.02,
                f"stage {stage.number}",
                transform=axes.get_xaxis_transform(),
                ha="center",
                size=8,
                color=MUTED,
            )
        if start:
            axes.axvline(start + 0.5, color=FAINT, lw=0.8)
    axes.set(xlabel="Search epoch", xlim=(0.5, search.epochs + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.grid(axis="y")


def draw_cost(costs: Mapping[str, tuple[float, float]]) -> Figure:
    """Bars of the seconds and the peak megabytes of each named piece of work."""
    figure, (times, memories) = panels(1, 2, 0.55 + 0.3 * len(costs))
    seconds, megabytes = zip(*costs.values(), strict=True)
    for axes, title, values, texts in (
        (times, "Time", seconds, [duration(value) for value in seconds]),
        (memories, "Peak memory", megabytes, [f"{value:,.0f} MB" for value in megabytes]),
    ):
        axes.bar_label(axes.barh(range(len(costs)), values, 0.62, color=BLUE), texts, padding=4, size=8)
        axes.set(title=title, xticks=[], yticks=[], xlim=(0, 1.28 * max(values) or 1), ylim=(len(costs) - 0.5, -0.5))
        axes.spines["bottom"].set_visible(False)
    times.set_yticks(range(len(costs)), [label(name, 40) for name in costs])
    return figure
