"""Dense convolutions. A task is a band of rows of one block: each tap of each channel becomes a row of a product."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import BatchNorm2d

from nas.kernels.autograd import register_backward
from nas.kernels.cpu.batches import band_rows
from nas.kernels.cpu.compiling import helper
from nas.kernels.cpu.frames import Taps, taps_of
from nas.kernels.cpu.maps import CpuMaps, Planes, address, zeros
from nas.kernels.cpu.movement import (
    add_gradient,
    fill,
    input_row,
    output_row,
    read,
    read_gradient,
    scratch,
    tasks_of,
    write,
)
from nas.kernels.cpu.normalising import Normaliser
from nas.kernels.cpu.products import SPARE_ROWS, add_products, multiply, row_pitch
from nas.kernels.cpu.records import Call, Input, Output, Patch
from nas.kernels.cpu.vectors import Pointer, floats, record
from nas.kernels.types import ConvSpec

BAND_PIXELS = 128


class Plan(NamedTuple):
    rows: int  # in a band
    pitch: int  # between rows of the product in scratch memory
    parts: int
    depth: int  # the weights of one filter
    stride: int
    rectify: int
    weight: int  # transposed on the way back
    gradients: int = 0  # the weights', for each worker; 0 if not needed
    overlapping: int = 0  # whether bands add to each other's input, and so must take turns


class Tap(NamedTuple):
    down: int
    right: int


def conv2d(parts: list[CpuMaps], weight: Tensor, window: ConvSpec, rectify: bool, norm: BatchNorm2d | None) -> CpuMaps:
    return _convolve(parts, weight, taps_of(window), window.stride, rectify, norm)


def factorized_reduce(parts: list[CpuMaps], weight: Tensor, norm: BatchNorm2d) -> CpuMaps:
    """As one convolution with two taps, of which each filter uses one."""
    aligned, offset = weight.tensor_split([(len(weight) + 1) // 2])
    return _convolve(parts, torch.cat([F.pad(aligned, (0, 1)), F.pad(offset, (1, 0))]), ((0, 0), (1, 1)), 2, True, norm)


def _convolve(
    parts: list[CpuMaps], weight: Tensor, taps: Taps, stride: int, rectify: bool, norm: BatchNorm2d | None
) -> CpuMaps:
    sources, weight = [x.add_reader() for x in parts], weight.contiguous()
    first, depth = sources[0].planes, len(taps) * sum(x.channels for x in sources)
    if weight.numel() != len(weight) * depth:
        raise ValueError(f"this convolution takes {weight.shape[1]} channels, not {depth // len(taps)}")
    batch = first.batch
    y = Planes(batch, len(weight), -(-first.height // stride), -(-first.width // stride), normalised=norm is not None)
    rows = band_rows(y.height, BAND_PIXELS // y.width, batch.blocks, batch.workers)
    pitch = row_pitch(rows * y.width)
    size = (y.channels + len(taps) * max(x.channels for x in sources) + 2 * SPARE_ROWS) * pitch
    shape = rows, pitch, len(parts), depth, stride, rectify
    batch.run(_forward, [x.input() for x in sources], [y.output()], taps, Plan(*shape, address(weight)), size)
    normaliser = Normaliser(norm, [y])

    def backward(_: None, needs: Sequence[bool]) -> list[Tensor | None]:
        records, norm_gradients = normaliser.backward()
        gradients = zeros(batch.workers, *weight.shape) if needs[0] else None
        transposed = weight.flatten(1).T.contiguous()
        overlapping = any(x.needs_gradient for x in sources) and any(not 0 <= down < stride for down, _ in taps)
        plan = Plan(*shape, address(transposed), address(gradients), overlapping)
        batch.run(_backward, [x.gradient_input(len(taps) == stride == 1) for x in sources], records, taps, plan, size)
        return [None if gradients is None else gradients.sum(0), *norm_gradients]

    return CpuMaps(y, register_backward(backward, parts, [weight, *normaliser.parameters]))


@helper
def _patch(call: Call, plan: Plan, tap: int, top: int, rows: int, width: int) -> Patch:
    down, right = record(Tap, call.jobs, tap)
    return Patch(top * plan.stride + down, right, plan.stride, rows, width, width)


@helper
def _unfold(call: Call, plan: Plan, x: Input, block: int, top: int, rows: int, width: int, target: Pointer) -> None:
    for channel in range(x.channels):
        for tap in range(call.job_count):
            row = target + (channel * call.job_count + tap) * plan.pitch
            if call.job_count > 1:
                fill(row, rows * width, 0.0)
            read(x, block, channel, _patch(call, plan, tap, top, rows, width), plan.rectify != 0, row)


@helper
def _next_input(call: Call, plan: Plan, part: int, block: int, top: int) -> Pointer:
    x = record(Input, call.inputs, (part + 1) % plan.parts)
    return input_row(x.values, x, block, 0, top + (part + 1) // plan.parts * plan.rows)


def _forward(worker: int, arguments: int) -> None:
    call = record(Call, arguments, 0)
    plan, y = record(Plan, call.plan, 0), record(Output, call.outputs, 0)
    bands = (y.height + plan.rows - 1) // plan.rows
    result = scratch(call, worker)
    unfolded = result + (y.channels + SPARE_ROWS) * plan.pitch
    for task in tasks_of(call, worker, call.blocks * bands):
        block, top = task // bands, task % bands * plan.rows
        rows, done = min(plan.rows, y.height - top), 0
        for part in range(plan.parts):
            x = record(Input, call.inputs, part)
            _unfold(call, plan, x, block, top, rows, y.width, unfolded)
            weights, depth, count = floats(plan.weight) + done, x.channels * call.job_count, rows * y.width
            upcoming = _next_input(call, plan, part, block, top)
            both = upcoming, output_row(y, block, 0, top) if part == plan.parts - 1 else upcoming
            multiply(weights, plan.depth, y.channels, depth, unfolded, result, plan.pitch, count, part > 0, both, y)
            done += depth
        for channel in range(y.channels):
            write(call, worker, y, block, channel, top, rows, result + channel * plan.pitch, y.width)


def _backward(worker: int, arguments: int) -> None:
    call = record(Call, arguments, 0)
    plan, y = record(Plan, call.plan, 0), record(Output, call.outputs, 0)
    bands = (y.height + plan.rows - 1) // plan.rows
    together = bands if plan.overlapping else 1
    for task in tasks_of(call, worker, call.blocks * bands // together):
        for band in range(task * together, (task + 1) * together):
            _band_backward(call, plan, worker, y, band // bands, band % bands * plan.rows)


@helper
def _band_backward(call: Call, plan: Plan, worker: int, y: Output, block: int, top: int) -> None:
    d_result = scratch(call, worker)
    unfolded = d_result + (y.channels + SPARE_ROWS) * plan.pitch
    rows, done = min(plan.rows, y.height - top), 0
    for channel in range(y.channels):
        read_gradient(call, y, block, channel, top, rows, d_result + channel * plan.pitch, y.width)
    for part in range(plan.parts):
        x = record(Input, call.inputs, part)
        depth, count = x.channels * call.job_count, rows * y.width
        if plan.gradients:
            _unfold(call, plan, x, block, top, rows, y.width, unfolded)
            d_weights = floats(plan.gradients) + (worker * y.channels * plan.depth + done)
            add_products(d_result, y.channels, unfolded, depth, plan.pitch, count, d_weights, plan.depth)
        if x.gradient:
            transposed = floats(plan.weight) + done * y.channels
            raw = _next_input(call, plan, part, block, top) if plan.gradients else input_row(x.values, x, block, 0, top)
            upcoming = raw, input_row(x.gradient, x, block, 0, top)
            multiply(
                transposed, y.channels, depth, y.channels, d_result, unfolded, plan.pitch, count, False, upcoming, y
            )
            for channel in range(x.channels):
                for tap in range(call.job_count):
                    row = unfolded + (channel * call.job_count + tap) * plan.pitch
                    patch = _patch(call, plan, tap, top, rows, y.width)
                    add_gradient(worker, x, block, channel, patch, plan.rectify != 0, row)
        done += depth
