"""Pools, and batch norm alone as a pool of one pixel. A task is one channel of one block."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import BatchNorm2d

from nas.kernels.autograd import register_backward
from nas.kernels.cpu.compiling import helper
from nas.kernels.cpu.frames import Frame, Taps, frame_of, phase_patch, read_frame, taps_of, whole_tiles
from nas.kernels.cpu.maps import CpuMaps, Planes, address, zeros
from nas.kernels.cpu.movement import LOWEST, add_gradient, fill, read_gradient, scratch, tasks_of, write
from nas.kernels.cpu.normalising import Normaliser
from nas.kernels.cpu.records import Call, Input, Output
from nas.kernels.cpu.vectors import LANES, TILE, Pointer, Tile, integers, load, pixels, record, store, tile, where_less
from nas.kernels.types import ConvSpec


class Plan(NamedTuple):
    wide: int  # the width in whole tiles
    reciprocals: int  # of an average, 1 / the pixels under each window; 0 for a maximum


def max_pool(x: CpuMaps, stride: int, norm: BatchNorm2d | None) -> CpuMaps:
    return _pool(x, taps_of(ConvSpec(3)), stride, False, norm)


def avg_pool(x: CpuMaps, stride: int, norm: BatchNorm2d | None) -> CpuMaps:
    return _pool(x, taps_of(ConvSpec(3)), stride, True, norm)


def max_pool_2x2(x: CpuMaps) -> CpuMaps:
    return _pool(x, ((0, 0), (0, 1), (1, 0), (1, 1)), 2, False, None)


def batch_norm(x: CpuMaps, norm: BatchNorm2d) -> CpuMaps:
    return _pool(x, ((0, 0),), 1, False, norm)


def _pool(x: CpuMaps, taps: Taps, stride: int, averaging: bool, norm: BatchNorm2d | None) -> CpuMaps:
    source = x.add_reader()
    batch, height, width = x.planes.batch, x.planes.height, x.planes.width
    y = Planes(batch, x.channels, -(-height // stride), -(-width // stride), normalised=norm is not None)
    frame, _ = frame_of(taps, stride, y.height, y.width)
    plan = Plan(whole_tiles(y.width), address(_reciprocals(height, width, stride)) if averaging else 0)
    size = 2 * frame.size + y.height * plan.wide
    batch.run(_forward, [source.input()], [y.output()], [frame], plan, size)
    normaliser = Normaliser(norm, [y])

    def backward(_: None, needs: Sequence[bool]) -> list[Tensor | None]:
        records, norm_gradients = normaliser.backward()
        if source.needs_gradient:
            batch.run(_backward, [source.gradient_input(covered=True)], records, [frame], plan, size)
        return norm_gradients

    return CpuMaps(y, register_backward(backward, [x], normaliser.parameters))


@functools.cache
def _reciprocals(height: int, width: int, stride: int) -> Tensor:
    counts = F.avg_pool2d(zeros(1, height, width) + 1, 3, stride, 1, divisor_override=1)[0]
    reciprocals = F.pad(1 / counts, (0, whole_tiles(counts.shape[1]) - counts.shape[1]))
    return torch.repeat_interleave(reciprocals, LANES)


@helper
def _peak(corner: Pointer, frame: Frame) -> Tile:
    taps, peak = integers(frame.offsets), tile(LOWEST)
    for tap in range(frame.taps):
        values = load(corner + taps[tap])
        peak = where_less(values, peak, peak, values)
    return peak


def _forward(worker: int, arguments: int) -> None:
    call = record(Call, arguments, 0)
    x, y = record(Input, call.inputs, 0), record(Output, call.outputs, 0)
    plan, frame = record(Plan, call.plan, 0), record(Frame, call.jobs, 0)
    framed, taps = scratch(call, worker), integers(frame.offsets)
    result = framed + frame.size
    fill(framed, frame.size, 0.0 if plan.reciprocals else LOWEST)
    for task in tasks_of(call, worker, call.blocks * y.channels):
        block, channel = task // y.channels, task % y.channels
        read_frame(x, block, channel, frame, 0, y.height, y.width, False, framed)
        for row in range(y.height):
            for column in range(0, plan.wide, TILE):
                corner, at = framed + (row * frame.pitch + column), row * plan.wide + column
                if plan.reciprocals:
                    summed = tile(0)
                    for tap in range(frame.taps):
                        summed += load(corner + taps[tap])
                    store(result + at, summed * load(pixels(plan.reciprocals) + at))
                else:
                    store(result + at, _peak(corner, frame))
        write(call, worker, y, block, channel, 0, y.height, result, plan.wide)


def _backward(worker: int, arguments: int) -> None:
    call = record(Call, arguments, 0)
    x, y = record(Input, call.inputs, 0), record(Output, call.outputs, 0)
    plan, frame = record(Plan, call.plan, 0), record(Frame, call.jobs, 0)
    framed, taps = scratch(call, worker), integers(frame.offsets)
    d_framed, d_result = framed + frame.size, framed + 2 * frame.size
    fill(framed, frame.size, LOWEST)
    fill(d_result, y.height * plan.wide, 0.0)
    for task in tasks_of(call, worker, call.blocks * y.channels):
        block, channel = task // y.channels, task % y.channels
        read_gradient(call, y, block, channel, 0, y.height, d_result, plan.wide)
        if not plan.reciprocals:
            read_frame(x, block, channel, frame, 0, y.height, y.width, False, framed)
        fill(d_framed, frame.size, 0.0)
        for row in range(y.height):
            for column in range(0, plan.wide, TILE):
                corner, at = row * frame.pitch + column, row * plan.wide + column
                gradient = load(d_result + at)
                if plan.reciprocals:
                    gradient *= load(pixels(plan.reciprocals) + at)
                    for tap in range(frame.taps):
                        target = d_framed + (corner + taps[tap])
                        store(target, load(target) + gradient)
                else:
                    peak = _peak(framed + corner, frame)
                    for tap in range(frame.taps):  # the first pixel that reaches the peak takes all, as in torch
                        place = corner + taps[tap]
                        remaining = where_less(load(framed + place), peak, gradient, 0.0)
                        store(d_framed + place, load(d_framed + place) + (gradient - remaining))
                        gradient = remaining
        for phase in range(frame.stride * frame.stride):
            centre = d_framed + (phase * frame.phase_size + frame.reach * frame.pitch + frame.reach)
            patch = phase_patch(frame, phase, 0, y.height, y.width, 0, frame.pitch)
            add_gradient(worker, x, block, channel, patch, False, centre)
