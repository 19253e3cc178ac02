"""Figures of the final network's training."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nas.reporting.plots import BLUE, SERIES, VERMILION, label, panels
from nas.reporting.records import Evaluation

CURVES_CAPTION = "Before the last epoch a large test split is only sampled. The curves choose nothing."
MAX_LEGEND_COLUMNS = 4


def draw_training_curves(evaluations: Sequence[Evaluation]) -> Figure:
    """Loss and error by epoch, with a pair of lines for each seed."""
    figure, (losses, errors) = panels(1, 2, 2.8)
    for axes, quantity, title in ((losses, "loss", "Loss"), (errors, "error", "Error (%)")):
        for run in evaluations:
            marker, opacity = "o" if len(run.history) < 15 else None, 1 if len(evaluations) == 1 else 0.7
            train = axes.plot(*run.curve(f"train_{quantity}"), color=BLUE, marker=marker, ms=3, alpha=opacity)
            test = axes.plot(*run.curve(f"test_{quantity}"), color=VERMILION, marker=marker, ms=3, alpha=opacity)
        axes.set(xlabel="Epoch", ylabel=title, ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.grid(axis="y")
    figure.legend([*train, *test], ["training, with augmentation", "test"], loc="outside lower center", ncols=2)
    return figure


def draw_accuracies(methods: Mapping[str, Mapping[str, Sequence[Evaluation]]]) -> Figure:
    """Each method's mean test accuracy, in a column for each dataset: the whole training, over its last third."""
    datasets = list(next(iter(methods.values())))
    figure, all_axes = panels(2, len(datasets), 4.8)
    for dataset, whole, end in zip(datasets, all_axes, all_axes[len(datasets) :], strict=False):
        for colour, dashes, (name, by_dataset) in zip(cycle(SERIES), cycle(("-", "--", "-.")), methods.items()):
            curves = [run.curve("test_error") for run in by_dataset[dataset]]
            epochs, accuracy = curves[0][0], 100 - np.mean([errors for _, errors in curves], 0)
            for axes, count in ((whole, len(epochs)), (end, max(len(epochs) // 3, 2))):
                marker = "o" if count < 15 else None
                axes.plot(epochs[-count:], accuracy[-count:], color=colour, ls=dashes, marker=marker, ms=3, label=name)
        whole.set_title(label(dataset))
        end.set_xlabel("Epoch")
    for axes in all_axes:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.grid(axis="y")
    for axes in all_axes[:: len(datasets)]:
        axes.set_ylabel("Test accuracy (%)")
    figure.legend(
        handles=list(all_axes[0].lines), loc="outside lower center", ncols=min(len(methods), MAX_LEGEND_COLUMNS)
    )
    return figure


def draw_errors(groups: Mapping[str, Sequence[Evaluation]]) -> Figure:
    """Each training's error against its network's size, with a line at each group's mean."""
    figure, (axes,) = panels(1, 1, 3.2)
    for colour, marker, (name, runs) in zip(cycle(SERIES), cycle("osD^v"), groups.items()):
        errors = [run.error for run in runs]
        axes.scatter([run.metrics["params"] / 1e6 for run in runs], errors, color=colour, marker=marker, label=name)
        axes.axhline(float(np.mean(errors)), color=colour, lw=1, ls="--")
        axes.set(xlabel="Parameters (M)", ylabel=f"Error on {label(runs[0].dataset)} (%)")
    axes.margins(0.12)
    figure.legend(loc="outside lower center", ncols=min(len(groups), MAX_LEGEND_COLUMNS))
    return figure
