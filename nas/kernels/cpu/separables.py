"""Separable units: ReLU, depthwise and 1×1 convolution in one pass. A task is a band of rows of one unit and block.

The depthwise result never leaves the cache: the backward pass computes it again.
"""

import functools
import inspect
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor
from torch.nn import BatchNorm2d

from nas.kernels.autograd import register_backward
from nas.kernels.cpu.batches import band_rows
from nas.kernels.cpu.compiling import helper
from nas.kernels.cpu.frames import (
    FORWARD,
    Frame,
    add_tap_gradients,
    correlate,
    frame_of,
    has_taps,
    phase_patch,
    read_frame,
    taps_of,
    whole_tiles,
)
from nas.kernels.cpu.maps import CpuMaps, Planes, address, zeros
from nas.kernels.cpu.movement import (
    add_gradient,
    fill,
    gradient_row,
    input_row,
    output_row,
    read_gradient,
    scratch,
    tasks_of,
    write,
)
from nas.kernels.cpu.normalising import Normaliser
from nas.kernels.cpu.products import SPARE_ROWS, add_products, multiply, row_pitch
from nas.kernels.cpu.records import Call, Input, Output
from nas.kernels.cpu.vectors import Pointer, floats, record, total
from nas.kernels.types import ConvSpec

# The pixels of all channels in one band. Larger bands spill the cache, and smaller ones repeat work at their seams.
BAND_PIXELS = 40_000


class Plan(NamedTuple):
    rows: int  # in a band
    wide: int  # the width in whole tiles
    pitch: int  # between channels in scratch memory
    taps: int
    pointwise: int  # transposed on the way back
    groups: int = 0  # of units that add to one input's gradient, and so must take turns
    gradients: int = 0  # for each worker, those of taps and then of pointwise; 0 if not needed
    tap_count: int = 0
    gradient_count: int = 0


class Unit(NamedTuple):
    first_tap: int
    frame: int  # the address of its Frame
    group: int = 0


class Areas(NamedTuple):
    """Where things start in a worker's scratch memory. On the way back the first two hold their gradients."""

    mixed: int  # a band of each channel, after the 1×1 convolution
    filtered: int  # and before it
    d_input: int  # the rest is for one channel at a time
    padded: int  # the gradient of `filtered`, with zeros around it
    framed: int  # the input
    d_taps: int
    end: int


@helper
def _areas(channels: int, pitch: int, frame: Frame) -> Areas:
    band = (channels + SPARE_ROWS) * pitch
    padded = 2 * band + pitch
    framed = padded + frame.phase_size
    return Areas(0, band, 2 * band, padded, framed, framed + frame.size, framed + frame.size + frame.taps)


@functools.cache
def _lay_out(
    windows: tuple[ConvSpec, ...], channels: int, height: int, width: int, halo: int, tasks_per_band: int, workers: int
) -> tuple[tuple[int, int, int], list[Unit], int]:
    """The start of a Plan, the units, and the scratch memory that bands need with `halo` more rows on each side."""
    wide = whole_tiles(width)
    rows = band_rows(height, max(8, BAND_PIXELS // (channels * wide)), tasks_per_band, workers)
    rows += rows % 2
    pitch = row_pitch(whole_tiles(min(rows + 2 * halo, height)) * wide)
    frames = [frame_of(taps_of(window), window.stride, rows, width) for window in windows]
    first_taps = itertools.accumulate((channels * window.kernel_size**2 for window in windows), initial=0)
    units = [Unit(first, memory.buffer_info()[0]) for first, (_, memory) in zip(first_taps, frames, strict=False)]
    return (rows, wide, pitch), units, max(inspect.unwrap(_areas)(channels, pitch, frame).end for frame, _ in frames)


def separable_conv2d(
    inputs: list[CpuMaps], windows: list[ConvSpec], taps: Tensor, pointwise: Tensor, norm: BatchNorm2d
) -> list[CpuMaps]:
    sources = [x.add_reader() for x in inputs]
    first, channels = sources[0].planes, sources[0].channels
    batch, height, width = first.batch, -(-first.height // windows[0].stride), -(-first.width // windows[0].stride)
    lay_out = functools.partial(_lay_out, tuple(windows), channels, height, width)

    outputs = [Planes(batch, channels, height, width, normalised=True) for _ in inputs]
    band, units, size = lay_out(0, batch.blocks * len(inputs), batch.workers)
    plan = Plan(*band, address(taps), address(pointwise))
    batch.run(_forward, [x.input() for x in sources], [y.output() for y in outputs], units, plan, size)
    normaliser = Normaliser(norm, outputs)

    def backward(_: None, needs: Sequence[bool]) -> list[Tensor | None]:
        records, norm_gradients = normaliser.backward()
        groups = {planes: index for index, planes in enumerate(dict.fromkeys(x.planes for x in sources))}
        band, units, size = lay_out(max(w.padding for w in windows), batch.blocks * len(groups), batch.workers)
        units = [Unit(unit.first_tap, unit.frame, groups[x.planes]) for unit, x in zip(units, sources, strict=True)]
        tap_count, count = taps.numel(), taps.numel() + pointwise.numel()
        gradients = zeros(batch.workers, count) if needs[0] or needs[1] else None
        transposed = pointwise.mT.contiguous()
        plan = Plan(*band, address(taps), address(transposed), len(groups), address(gradients), tap_count, count)
        targets = [x.gradient_input(window.stride == 1) for x, window in zip(sources, windows, strict=True)]
        batch.run(_backward, targets, records, units, plan, size)
        if gradients is None:
            return [None, None, *norm_gradients]
        summed = gradients.sum(0)
        return [summed[:tap_count], summed[tap_count:].view_as(pointwise), *norm_gradients]

    token = register_backward(backward, inputs, [taps, pointwise, *normaliser.parameters])
    return [CpuMaps(y, token) for y in outputs]


def _forward(worker: int, arguments: int) -> None:
    call = record(Call, arguments, 0)
    plan = record(Plan, call.plan, 0)
    bands = (record(Output, call.outputs, 0).height + plan.rows - 1) // plan.rows
    for task in tasks_of(call, worker, call.blocks * bands * call.job_count):
        block, top = task // call.job_count // bands, task // call.job_count % bands * plan.rows
        _unit_forward(call, plan, worker, task % call.job_count, block, top)


@helper
def _unit(call: Call, index: int) -> tuple[Input, Output, Frame, int]:
    unit = record(Unit, call.jobs, index)
    x, y = record(Input, call.inputs, index), record(Output, call.outputs, index)
    return x, y, record(Frame, unit.frame, 0), unit.first_tap


@helper
def _unit_forward(call: Call, plan: Plan, worker: int, index: int, block: int, top: int) -> None:
    x, y, frame, first_tap = _unit(call, index)
    channels, pitch, rows = y.channels, plan.pitch, min(plan.rows, y.height - top)
    memory, areas = scratch(call, worker), _areas(channels, pitch, frame)
    framed, filtered, mixed = memory + areas.framed, memory + areas.filtered, memory + areas.mixed

    fill(framed, frame.size, 0.0)
    for channel in range(channels):
        read_frame(x, block, channel, frame, top, rows, y.width, True, framed)
        taps = floats(plan.taps) + (first_tap + channel * frame.taps)
        next_input = input_row(x.values, x, block, channel + 1, top * frame.stride)
        correlate(framed, frame, FORWARD, taps, rows, filtered + channel * pitch, (next_input,))
    pointwise, output = floats(plan.pointwise) + index * channels * channels, output_row(y, block, 0, top)
    multiply(pointwise, channels, channels, channels, filtered, mixed, pitch, rows * plan.wide, False, (output,), y)
    for channel in range(channels):
        write(call, worker, y, block, channel, top, rows, mixed + channel * pitch, plan.wide)


def _backward(worker: int, arguments: int) -> None:
    call = record(Call, arguments, 0)
    plan = record(Plan, call.plan, 0)
    bands = (record(Output, call.outputs, 0).height + plan.rows - 1) // plan.rows
    for task in tasks_of(call, worker, call.blocks * bands * plan.groups):
        block, top = task // plan.groups // bands, task // plan.groups % bands * plan.rows
        for index in range(call.job_count):
            if record(Unit, call.jobs, index).group == task % plan.groups:
                _unit_backward(call, plan, worker, index, block, top)


@helper
def _unit_backward(call: Call, plan: Plan, worker: int, index: int, block: int, top: int) -> None:
    _, y, frame, _ = _unit(call, index)
    # A row of input feels the rows of output within reach, so the 1×1 convolution is undone for those too.
    rows, first = min(plan.rows, y.height - top), max(0, top - frame.reach)
    span = min(y.height, top + rows + frame.reach) - first
    _pointwise_backward(call, plan, worker, index, block, first, span)
    _depthwise_backward(call, plan, worker, index, block, top, rows, first, span)
    if plan.gradients:
        channels, memory, areas = y.channels, scratch(call, worker), _areas(y.channels, plan.pitch, frame)
        d_mixed, filtered = memory + (areas.mixed + (top - first) * plan.wide), memory + areas.filtered
        d_pointwise = floats(plan.gradients) + (
            worker * plan.gradient_count + plan.tap_count + index * channels * channels
        )
        add_products(d_mixed, channels, filtered, channels, plan.pitch, rows * plan.wide, d_pointwise, channels)


@helper
def _pointwise_backward(call: Call, plan: Plan, worker: int, index: int, block: int, first: int, span: int) -> None:
    """Put the gradients of `span` rows of output in `mixed`, and those of the depthwise results in `filtered`."""
    _, y, frame, _ = _unit(call, index)
    channels, pitch, count = y.channels, plan.pitch, span * plan.wide
    memory, areas = scratch(call, worker), _areas(channels, pitch, frame)
    d_mixed, d_filtered = memory + areas.mixed, memory + areas.filtered
    for channel in range(channels):
        if plan.wide > y.width:
            fill(d_mixed + channel * pitch, count, 0.0)
        read_gradient(call, y, block, channel, first, span, d_mixed + channel * pitch, plan.wide)
    transposed = floats(plan.pointwise) + index * channels * channels
    after, its_block = record(Output, call.outputs, (index + 1) % call.job_count), block + (index + 1) // call.job_count
    upcoming = output_row(after, its_block, 0, first), gradient_row(after, its_block, 0, first)
    multiply(transposed, channels, channels, channels, d_mixed, d_filtered, pitch, count, False, upcoming, y)


@helper
def _depthwise_backward(
    call: Call, plan: Plan, worker: int, index: int, block: int, top: int, rows: int, first: int, span: int
) -> None:
    """Add to the gradients of the input and the taps. For the weights' sake, put the results back in `filtered`."""
    x, y, frame, first_tap = _unit(call, index)
    wide, memory, areas = plan.wide, scratch(call, worker), _areas(y.channels, plan.pitch, frame)
    d_input, padded = memory + areas.d_input, memory + areas.padded
    framed, d_taps = memory + areas.framed, memory + areas.d_taps
    centre = padded + (frame.reach * frame.pitch + frame.reach)

    fill(padded, frame.phase_size, 0.0)
    if plan.gradients:
        fill(framed, frame.size, 0.0)
    for channel in range(y.channels):
        own_taps = first_tap + channel * frame.taps
        taps, filtered = floats(plan.taps) + own_taps, memory + (areas.filtered + channel * plan.pitch)
        upcoming = (
            input_row(x.values, x, block, channel + (plan.gradients != 0), top * frame.stride),
            input_row(x.gradient or x.values, x, block, channel, top * frame.stride),
        )
        _copy_rows(filtered, span, wide, centre + (first - top) * frame.pitch, frame.pitch)
        if plan.gradients:
            read_frame(x, block, channel, frame, top, rows, y.width, True, framed)
            fill(d_taps, frame.taps, 0.0)
            add_tap_gradients(framed, frame, centre, rows, wide, d_taps)
            for tap in range(frame.taps):
                floats(plan.gradients)[worker * plan.gradient_count + own_taps + tap] += total(d_taps[tap])
            correlate(framed, frame, FORWARD, taps, rows, filtered, upcoming[:1])
        for phase in range(frame.stride * frame.stride):
            if x.gradient and has_taps(frame, phase):
                correlate(padded, frame, phase, taps, rows, d_input, upcoming)
                patch = phase_patch(frame, phase, top, rows, y.width, 0, wide)
                add_gradient(worker, x, block, channel, patch, True, d_input)


@helper
def _copy_rows(source: Pointer, rows: int, width: int, target: Pointer, pitch: int) -> None:
    for row in range(rows):
        for column in range(width):
            target[row * pitch + column] = source[row * width + column]
