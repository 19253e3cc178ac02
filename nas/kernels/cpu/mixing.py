"""Weighted sums of maps. A task is one channel of one block."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from nas.kernels.autograd import register_backward
from nas.kernels.cpu.compiling import helper
from nas.kernels.cpu.maps import PIXEL_BYTES, Channels, CpuMaps, Gradient, Planes, address, neutral, zeros
from nas.kernels.cpu.movement import add_sums, input_row, tasks_of
from nas.kernels.cpu.products import dot, sum_of
from nas.kernels.cpu.records import NORM_SIZE, SCALE, SHIFT, Call, Input, Output
from nas.kernels.cpu.vectors import LANES, Pixel, floats, integers, pixels, record


class Term(NamedTuple):
    start: int  # its first channel in the concatenation


class Plan(NamedTuple):
    weights: int  # pixels: for each block, term and channel
    block_pitch: int  # 0 where they do not vary
    term_pitch: int
    channel_pitch: int
    positions: int  # of each channel after reordering
    gradients: int = 0  # the weights', [blocks, terms, channels] pixels; 0 if not needed


def weighted_sum(groups: list[list[CpuMaps]], weights: Tensor | None = None, order: Tensor | None = None) -> CpuMaps:
    maps = [x for group in groups for x in group]
    sources, terms, channels = [x.add_reader() for x in maps], [], 0
    for group in groups:
        terms += [Term(channels)] * len(group)
        channels += group[0].channels
        size = maps[0].planes.shape[2:]
        if any(x.channels != group[0].channels or x.planes.shape[2:] != size for x in group):
            raise ValueError("the terms of a sum must have one shape")
    first = sources[0].planes
    batch, y = first.batch, Planes(first.batch, channels, first.height, first.width, borrows=False)
    positions = neutral(channels)[1] if order is None else _positions(order)
    if weights is None:
        table, pitches = neutral(channels)[2], (0, 0, 0)
    elif weights.dim() == 1:
        table, pitches = weights.detach().unsqueeze(1).expand(-1, LANES).contiguous(), (0, 1, 0)
    else:
        table, count = batch.to_lanes(weights.detach(), repeat=True), weights.shape[2]
        pitches = len(maps) * count, count, int(count > 1)
    plan = Plan(address(table), *pitches, positions.data_ptr())
    batch.run(_forward, [x.input() for x in sources], [y.output()], terms, plan)

    def backward(_: None, needs: Sequence[bool]) -> list[Tensor | None]:
        gradient = y.take_gradient()

        def target(index: int, x: Channels) -> Input:
            """A term's gradient is its weight times the sum's, so it need not be written if it can be lent."""
            if not x.can_borrow:
                return x.gradient_input(covered=True)
            places = plan.positions + terms[index].start * positions.element_size()
            factor = plan.weights + index * plan.term_pitch * PIXEL_BYTES
            pitches = plan.block_pitch, plan.channel_pitch
            return x.lend(Gradient(gradient.buffer, channels, places, factor, *pitches, tables=(positions, table)))

        d_table = zeros(batch.blocks, len(sources), channels, LANES) if needs[0] else None
        targets = [target(index, x) for index, x in enumerate(sources)]
        batch.run(_backward, targets, [y.output(gradient)], terms, plan._replace(gradients=address(d_table)))
        if weights is None or d_table is None:
            return [None]
        return [d_table.sum((0, 2, 3)) if weights.dim() == 1 else batch.from_lanes(d_table).sum_to_size(weights.shape)]

    return CpuMaps(y, register_backward(backward, maps, [weights]))


@functools.lru_cache(1024)
def _positions(order: Tensor) -> Tensor:
    return order.argsort()


@helper
def _weight(plan: Plan, block: int, term: int, channel: int) -> Pixel:
    return pixels(plan.weights)[block * plan.block_pitch + term * plan.term_pitch + channel * plan.channel_pitch]


def _forward(worker: int, arguments: int) -> None:
    call = record(Call, arguments, 0)
    plan, y = record(Plan, call.plan, 0), record(Output, call.outputs, 0)
    size = y.height * y.width
    for task in tasks_of(call, worker, call.blocks * y.channels):
        block, joined = task // y.channels, task % y.channels
        target, fresh = pixels(y.values) + (block * y.channels + integers(plan.positions)[joined]) * size, True
        for term in range(call.job_count):
            x, channel = record(Input, call.inputs, term), joined - record(Term, call.jobs, term).start
            if 0 <= channel < x.channels:
                weight, norm = _weight(plan, block, term, channel), floats(x.norm) + channel * NORM_SIZE
                raw, scale, shift = (
                    input_row(x.values, x, block, channel, 0),
                    weight * norm[SCALE],
                    weight * norm[SHIFT],
                )
                for at in range(size):
                    value = raw[at] * scale + shift
                    target[at] = value if fresh else target[at] + value
                fresh = False


def _backward(worker: int, arguments: int) -> None:
    call = record(Call, arguments, 0)
    plan, y = record(Plan, call.plan, 0), record(Output, call.outputs, 0)
    size = y.height * y.width
    for task in tasks_of(call, worker, call.blocks * y.channels):
        block, joined = task // y.channels, task % y.channels
        gradient = pixels(y.gradient) + (block * y.channels + integers(plan.positions)[joined]) * size
        linear = sum_of(gradient, size)
        for term in range(call.job_count):
            x, channel = record(Input, call.inputs, term), joined - record(Term, call.jobs, term).start
            if not 0 <= channel < x.channels:
                continue
            weight, norm = _weight(plan, block, term, channel), floats(x.norm) + channel * NORM_SIZE
            if x.gradient:
                target = input_row(x.gradient, x, block, channel, 0)
                for at in range(size):
                    target[at] = weight * gradient[at] if x.fresh else target[at] + weight * gradient[at]
            if x.sums or plan.gradients:
                product = dot(gradient, input_row(x.values, x, block, channel, 0), size)
                add_sums(worker, x, channel, weight * linear, weight * product)
                if plan.gradients:
                    at = (block * call.job_count + term) * y.channels + channel
                    pixels(plan.gradients)[at] = product * norm[SCALE] + linear * norm[SHIFT]
