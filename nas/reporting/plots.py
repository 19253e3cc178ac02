"""A figure with its caption, and the one style in which all figures are drawn."""

import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text
from rich.cells import cell_len

from nas.files import whole_file
from nas.reporting.escaping import one_line

DPI = 180
WIDTH = 8.0  # inches
INK, MUTED, FAINT = "#1f2937", "#6b7280", "#d9dde3"
# Okabe and Ito's colours, which readers with any common colour blindness can tell apart, and then Paul Tol's.
BLUE, VERMILION, GREEN, PINK, ORANGE, SKY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
SERIES = (BLUE, VERMILION, GREEN, PINK, ORANGE, SKY, "#332288", "#999933")
_OPERATION_COLOURS = {
    "none": "#a3a9b3",
    "skip_connect": INK,
    "sep_conv_3x3": BLUE,
    "sep_conv_5x5": SKY,
    "dil_conv_3x3": VERMILION,
    "dil_conv_5x5": ORANGE,
    "max_pool_3x3": GREEN,
    "avg_pool_3x3": PINK,
    "double_pool_3x3": "#999933",
    "cbam": "#5b3fc4",
    "bam": "#882255",
}
_SPARE_COLOURS = ("#8c510a", "#44aa99", "#ee3377", "#117733")

_FONT = "DejaVu Sans"  # comes with matplotlib
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#eceef1",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.linewidth": 1.5,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}


@dataclass(frozen=True)
class Plot:
    """A figure that is drawn when it is first needed."""

    name: str
    title: str
    caption: str
    draw: Callable[[], Figure]

    @cached_property
    def figure(self) -> Figure:
        with matplotlib.style.context(_STYLE, after_reset=True):
            figure = self.draw()
            for text in figure.findobj(Text):
                if fonts := _other_fonts(text.get_text()):
                    text.set_fontfamily([_FONT, *fonts])
            return figure

    @cached_property
    def png(self) -> bytes:
        return self._render("png", {"Title": self.title, "Description": self.caption})

    def write(self, folder: Path) -> None:
        # With no date in it, the same figure is the same file, and DVC sees no change.
        pdf = self._render("pdf", {"Title": self.title, "Subject": self.caption, "CreationDate": None})
        for suffix, content in (("png", self.png), ("pdf", pdf)):
            with whole_file(folder / f"{self.name}.{suffix}") as temporary:
                temporary.write_bytes(content)

    def _render(self, suffix: str, metadata: dict[str, Any]) -> bytes:
        buffer = io.BytesIO()
        with matplotlib.style.context(_STYLE, after_reset=True):
            self.figure.savefig(buffer, format=suffix, dpi=DPI, metadata=metadata)
        self.figure.set_layout_engine("none")  # laid out once, for both formats
        return buffer.getvalue()


def operation_colours(operations: Iterable[str]) -> dict[str, str]:
    """A built-in operation has the same colour in every figure; a user's own take the spare ones."""
    own = sorted(set(operations) - set(_OPERATION_COLOURS))
    return _OPERATION_COLOURS | {name: _SPARE_COLOURS[i % len(_SPARE_COLOURS)] for i, name in enumerate(own)}


def panels(rows: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    """A full-width figure and its axes, row by row."""
    figure = Figure(figsize=(WIDTH, height), layout=ConstrainedLayoutEngine(wspace=0.05))
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def draw_message(text: str) -> Figure:
    figure = Figure(figsize=(WIDTH, 0.5))
    figure.text(0.5, 0.5, text, ha="center", va="center")
    return figure


def label(name: str, length: int = 28) -> str:
    """A user's name, cut in the middle to fit `length`. A letter that no installed font has becomes its code point."""
    pieces = [letter if _font_with(letter) else f"[U+{ord(letter):04X}]" for letter in one_line(name)]
    if cell_len("".join(pieces)) <= length:
        return "".join(pieces)
    pieces = pieces[:length] + pieces[length:][-length:]
    while cell_len("".join(pieces)) >= length:
        del pieces[len(pieces) // 2]
    middle = (len(pieces) + 1) // 2
    return "".join([*pieces[:middle], "…", *pieces[middle:]])


def _other_fonts(text: str) -> list[str]:
    return sorted({font for letter in text if (font := _font_with(letter)) and font != _FONT})


@cache
def _font_with(letter: str) -> str | None:
    """An installed font that has the letter, ours if it does."""
    if letter.isascii():
        return _FONT
    upright = (font for font in font_manager.fontManager.ttflist if font.style == "normal" and font.weight == 400)
    for font in sorted(upright, key=lambda font: (font.name != _FONT, "Sans" not in font.name, font.name)):
        # Last Resort claims every letter, and draws a box for it.
        if not font.name.startswith("Last Resort") and font_manager.get_font(font.fname).get_char_index(ord(letter)):
            return font.name
    return None
