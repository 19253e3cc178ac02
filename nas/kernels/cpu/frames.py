"""Sliding windows, as lists of offsets into a padded copy of a map: its *frame*.

At stride 2 a frame has four *phases*, for the even and odd rows and columns. Every tap then reads neighbouring pixels
for neighbouring outputs, so the same loops serve every size, at a stride and a dilation of 1 or 2.
"""

import functools
from array import array
from typing import NamedTuple

from nas.kernels.cpu.compiling import helper
from nas.kernels.cpu.movement import read
from nas.kernels.cpu.records import Input, Patch
from nas.kernels.cpu.vectors import TILE, Pointer, integers, load, part, pixel, prefetch, record, store, tile
from nas.kernels.types import ConvSpec

Taps = tuple[tuple[int, int], ...]  # each tap's rows and columns from the output's corner pixel

FORWARD = -1  # in place of a phase
PHASES = 4
INTEGER_BYTES = 8


class Frame(NamedTuple):
    stride: int
    taps: int
    reach: int  # the padding around each phase
    pitch: int
    phase_size: int
    size: int
    gap: int  # rows of a phase between a tap and the next one below it
    tap_step: int  # and between their weights
    offsets: int  # of each tap
    columns: int  # 1 + PHASES lists of Column, each after its length: all taps, then each phase's turned about


class Column(NamedTuple):
    """Taps above one another."""

    offset: int  # of the top one
    tap: int
    length: int


COLUMN_FIELDS = len(Column._fields)


@functools.cache
def taps_of(window: ConvSpec) -> Taps:
    steps = range(-window.padding, window.padding + 1, window.dilation)
    return tuple((down, right) for down in steps for right in steps)


@functools.cache
def frame_of(taps: Taps, stride: int, rows: int, width: int) -> tuple[Frame, array]:
    """The frame for so many rows and columns of output, and the memory that holds it and then its tables."""
    reach = max(abs(step // stride) for tap in taps for step in tap)
    pitch = whole_tiles(width) + 2 * reach
    phase_size, centre = (whole_tiles(rows) + 2 * reach) * pitch, reach * pitch + reach
    phases = [down % stride * stride + right % stride for down, right in taps]
    shifts = [down // stride * pitch + right // stride for down, right in taps]
    offsets = [phase * phase_size + centre + shift for phase, shift in zip(phases, shifts, strict=True)]

    # Taps in one column of one phase, which `correlate` walks down together.
    runs: dict[tuple[int, int], list[int]] = {}
    for tap, (_, right) in enumerate(taps):
        runs.setdefault((phases[tap], right), []).append(tap)
    lists: list[list[int]] = [[] for _ in range(1 + PHASES)]
    for (phase, _), run in runs.items():
        lists[0] += Column(offsets[run[0]], run[0], len(run))
        lists[1 + phase] += Column(centre - shifts[run[-1]], run[-1], len(run))
    longest = max(runs.values(), key=len)
    top, below = longest[:2] if len(longest) > 1 else (0, 0)

    memory = array("q", [*[0] * len(Frame._fields), *offsets])
    for columns in lists:
        memory.extend([len(columns) // COLUMN_FIELDS, *columns, *[0] * (COLUMN_FIELDS * len(taps) - len(columns))])
    tables = [memory.buffer_info()[0] + INTEGER_BYTES * (len(Frame._fields) + before) for before in (0, len(taps))]
    steps = (shifts[below] - shifts[top]) // pitch, below - top
    assert steps[0] <= 2, "`correlate` pairs rows for a dilation of 1 or 2"
    frame = Frame(stride, len(taps), reach, pitch, phase_size, stride**2 * phase_size, *steps, *tables)
    memory[: len(frame)] = array("q", frame)
    return frame, memory


def whole_tiles(width: int) -> int:
    return -(-width // TILE) * TILE


@helper
def _columns(frame: Frame, phase: int) -> int:
    """The address of one of the lists, all of which have room for a Column per tap."""
    return frame.columns + INTEGER_BYTES * (1 + phase) * (1 + COLUMN_FIELDS * frame.taps)


@helper
def has_taps(frame: Frame, phase: int) -> bool:
    return integers(_columns(frame, phase))[0] > 0


@helper
def phase_patch(frame: Frame, phase: int, top: int, rows: int, width: int, margin: int, pitch: int) -> Patch:
    """One phase of the input under some rows of output, with a margin around it."""
    first_row, first_column = (top - margin) * frame.stride + (phase >> 1), (phase & 1) - margin * frame.stride
    return Patch(first_row, first_column, frame.stride, rows + 2 * margin, width + 2 * margin, pitch)


@helper
def read_frame(
    x: Input, block: int, channel: int, frame: Frame, top: int, rows: int, width: int, rectify: bool, target: Pointer
) -> None:
    """Copy what some rows of output can see. The caller has filled the target with the padding."""
    for phase in range(frame.stride * frame.stride):
        if has_taps(frame, phase):
            patch = phase_patch(frame, phase, top, rows, width, frame.reach, frame.pitch)
            read(x, block, channel, patch, rectify, target + phase * frame.phase_size)


@helper
def correlate(
    source: Pointer,
    frame: Frame,
    phase: int,
    weights: Pointer,
    rows: int,
    target: Pointer,
    upcoming: tuple[Pointer, ...],
) -> None:
    """Filter a frame (phase FORWARD), or a padded gradient back to one phase of the input.

    Two rows that lie one tap apart are summed together, as each tile of the source then serves both.
    As many pixels are fetched meanwhile from the places that are `upcoming`.
    """
    columns, wide, down = _columns(frame, phase), frame.pitch - 2 * frame.reach, frame.gap * frame.pitch
    tap_step, done = frame.tap_step if phase == FORWARD else -frame.tap_step, 0
    for row in range(rows):
        if row & frame.gap:  # the lower one of a pair, as a gap is 1 or 2
            continue
        for left in range(0, wide, TILE):
            for place in upcoming:
                prefetch(place + done)
                prefetch(place + (done + TILE))
            upper = lower = tile(0)
            for index in range(integers(columns)[0]):
                column = record(Column, columns + INTEGER_BYTES, index)
                values, tap = source + (row * frame.pitch + left + column.offset), weights + column.tap
                above = pixel(tap[0])
                upper += above * load(values)
                remaining = column.length
                while remaining > 1:
                    values, tap, remaining = values + down, tap + tap_step, remaining - 1
                    shared, weight = load(values), pixel(tap[0])
                    upper, lower, above = upper + weight * shared, lower + above * shared, weight
                lower += above * load(values + down)
            store(target + (row * wide + left), upper)
            store(target + ((row + frame.gap) * wide + left), lower)
            done += 2 * TILE


@helper
def add_tap_gradients(source: Pointer, frame: Frame, gradient: Pointer, rows: int, wide: int, sums: Pointer) -> None:
    """sums[tap] += Σ gradient·source[offset + ·], lane by lane. Both have the frame's pitch."""
    taps = integers(frame.offsets)
    for row in range(0, rows, 2):
        for column in range(0, wide, TILE):
            at = row * frame.pitch + column
            upper, lower = load(gradient + at), load(gradient + (at + frame.pitch))
            for tap in range(frame.taps):
                shifted = source + (at + taps[tap])
                products = upper * load(shifted) + lower * load(shifted + frame.pitch)
                sums[tap] += (part(products, 0) + part(products, 1)) + (part(products, 2) + part(products, 3))
