"""Where a trained network goes wrong: error by class, confusions and its most confident mistakes."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from nas.reporting.plots import BLUE, GREEN, INK, VERMILION, WIDTH, label, panels
from nas.reporting.records import Evaluation
from nas.reporting.tables import Row, Table
from nas.reporting.values import number

NAMED_CLASSES = 25  # a figure has room for this many names
_COUNTED_CLASSES = 15  # and a matrix for the counts of this many
_PICTURES, _PICTURES_ACROSS = 18, 6


@dataclass(frozen=True)
class Confusion:
    classes: Sequence[str]
    counts: NDArray[np.int64]  # [true class, predicted class], summed over runs
    runs: int

    @classmethod
    def of(cls, evaluations: Sequence[Evaluation]) -> Confusion:
        classes = evaluations[0].details["classes"]
        counts = np.zeros((len(classes), len(classes)), np.int64)
        for evaluation in evaluations:
            true, predicted, count = np.array(evaluation.details["confusion"]).T
            counts[true, predicted] += count
        return cls(classes, counts, len(evaluations))

    def errors(self) -> dict[int, float]:
        """The error in % of each class that has test images, worst first."""
        totals = self.counts.sum(1)
        errors = {int(i): float(100 * (totals[i] - self.counts[i, i]) / totals[i]) for i in np.flatnonzero(totals)}
        return dict(sorted(errors.items(), key=lambda item: -item[1]))


def class_table(name: str, title: str, confusion: Confusion) -> Table:
    errors = confusion.errors()
    wrong = confusion.counts - np.diag(confusion.counts.diagonal())
    untested = [index for index in range(len(confusion.classes)) if index not in errors]
    rows: list[Row] = [
        {
            "Class": confusion.classes[index],
            "Number": index,
            "Test images": int(confusion.counts[index].sum()) // confusion.runs,
            "Error (%)": number(errors.get(index), 1),
            "Most often taken for": confusion.classes[wrong[index].argmax()] if wrong[index].any() else None,
        }
        for index in [*errors, *untested]
    ]
    return Table(name, title, {"": rows}, folded=True)


def draw_class_errors(confusion: Confusion) -> Figure:
    errors = confusion.errors()
    worst = list(errors)[:NAMED_CLASSES]
    values = [errors[index] for index in worst]
    overall = 100 * (1 - confusion.counts.trace() / confusion.counts.sum())

    figure, (axes,) = panels(1, 1, 0.95 + 0.21 * len(worst))
    bars = axes.barh(range(len(worst)), values, 0.68, color=BLUE)
    axes.bar_label(bars, fmt="%.1f", padding=4, size=8, bbox={"fc": "white", "lw": 0, "pad": 0.5})
    axes.axvline(overall, color=VERMILION, lw=1, ls="--", zorder=0)
    axes.text(
        overall,
        1.01,
        f"overall {overall:.1f}",
        transform=axes.get_xaxis_transform(),
        color=VERMILION,
        size=8,
        va="bottom",
        ha="center",
    )
    axes.set_yticks(range(len(worst)), [label(confusion.classes[index]) for index in worst])
    axes.set(xlabel="Test error (%)", xlim=(0, 1.09 * values[0] or 1), ylim=(len(worst) - 0.4, -0.6))
    return figure


def draw_confusion(confusion: Confusion) -> Figure:
    counts, size = confusion.counts, len(confusion.classes)
    shares = 100 * counts / np.maximum(counts.sum(1, keepdims=True), 1)
    # A square-root scale, so that a confusion of a few percent can be seen beside a diagonal near 100.
    norm = PowerNorm(0.5, 0, 100)
    scale = ScalarMappable(norm, colormaps["Blues"])
    side = min(6.2, 3.2 + 0.24 * size)
    figure = Figure(figsize=(side + 0.9, side), layout="compressed")
    axes = figure.add_subplot(aspect="equal", xlabel="Predicted class", ylabel="True class")
    axes.spines[:].set_visible(True)

    if size <= 150:
        edges = np.arange(size + 1) - 0.5
        axes.pcolormesh(edges, edges, np.ma.masked_equal(shares, 0), norm=norm, cmap=scale.cmap, rasterized=size > 50)
    else:  # a cell would be a pixel or less, so each gets a larger mark, with the strongest on top
        true, predicted = np.nonzero(counts)
        order = np.argsort(shares[true, predicted], kind="stable")
        true, predicted = true[order], predicted[order]
        colours = scale.to_rgba(shares[true, predicted])
        axes.scatter(predicted, true, s=2.5, c=colours, marker="s", linewidths=0, rasterized=True)
    axes.set(xlim=(-0.5, size - 0.5), ylim=(size - 0.5, -0.5))

    if size <= NAMED_CLASSES:
        names = [label(name, 20) for name in confusion.classes]
        axes.set_xticks(range(size), names, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(size), names)
    if size <= _COUNTED_CLASSES:
        for row, column in np.argwhere(counts):
            ink = "white" if shares[row, column] > 40 else INK
            axes.text(
                column,
                row,
                str(counts[row, column]),
                ha="center",
                va="center",
                size=7.5 if size <= 10 else 6,
                color=ink,
                in_layout=False,
            )
    bar = figure.colorbar(
        scale, ax=axes, label="Share of the true class (%)", ticks=[0, 1, 5, 10, 25, 50, 100], aspect=28
    )
    bar.outline.set_visible(False)
    return figure


def draw_mistakes(classes: Sequence[str], mistakes: Sequence[dict[str, Any]]) -> Figure:
    """The pictures, each over what the network said and what it is. Lengths are in inches."""
    shown = sorted(mistakes, key=lambda mistake: -mistake["probability"])[:_PICTURES]
    across, side, down = WIDTH / _PICTURES_ACROSS, 1.05, 1.66
    height = down * math.ceil(len(shown) / _PICTURES_ACROSS)
    figure = Figure(figsize=(WIDTH, height))
    axes = figure.add_axes((0, 0, 1, 1), frame_on=False, xticks=[], yticks=[])
    for index, mistake in enumerate(shown):
        row, column = divmod(index, _PICTURES_ACROSS)
        x, y = (column + 0.5) * across, row * down + 0.06
        picture = np.asarray(Image.open(io.BytesIO(base64.b64decode(mistake["png"])), formats=["PNG"]).convert("RGB"))
        axes.imshow(picture, extent=(x - side / 2, x + side / 2, y + side, y), aspect="auto", interpolation="none")
        lines = (
            (f"{100 * mistake['probability']:.1f}% sure", INK),
            ("✗ " + label(classes[mistake["predicted"]], 18), VERMILION),
            ("✓ " + label(classes[mistake["label"]], 18), GREEN),
        )
        for line, (text, colour) in enumerate(lines):
            axes.text(x - side / 2, y + side + 0.16 + 0.145 * line, text, size=7.5, color=colour)
    axes.set(xlim=(0, WIDTH), ylim=(height, 0))
    return figure
