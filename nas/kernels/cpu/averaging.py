"""The mean of each map. A task is one channel of one block."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from nas.kernels.autograd import register_backward
from nas.kernels.cpu.maps import CpuMaps, address, empty
from nas.kernels.cpu.movement import add_gradient, input_row, scratch, tasks_of
from nas.kernels.cpu.products import sum_of
from nas.kernels.cpu.records import NORM_SIZE, SCALE, SHIFT, Call, Input, Patch
from nas.kernels.cpu.vectors import LANES, floats, pixels, record


class Plan(NamedTuple):
    means: int  # [blocks, channels] pixels: the means, or their gradients
    channels: int
    part_channels: int


def global_avg_pool(parts: list[CpuMaps]) -> Tensor:
    sources, batch, count = [x.add_reader() for x in parts], parts[0].planes.batch, parts[0].channels
    assert all(x.channels == count for x in sources)
    means = empty(batch.blocks, len(parts) * count, LANES)
    batch.run(_forward, [x.input() for x in sources], plan=Plan(address(means), means.shape[1], count))

    def backward(gradient: Tensor, needs: Sequence[bool]) -> list[Tensor | None]:
        table, targets = batch.to_lanes(gradient), [x.gradient_input(covered=True) for x in sources]
        plan = Plan(address(table), table.shape[1], count)
        batch.run(_backward, targets, plan=plan, scratch=targets[0].width)
        return []

    return register_backward(backward, parts, result=batch.from_lanes(means))


def _forward(worker: int, arguments: int) -> None:
    call = record(Call, arguments, 0)
    plan = record(Plan, call.plan, 0)
    for task in tasks_of(call, worker, call.blocks * plan.channels):
        part, channel = task % plan.channels // plan.part_channels, task % plan.part_channels
        x = record(Input, call.inputs, part)
        norm, size = floats(x.norm) + channel * NORM_SIZE, x.height * x.width
        summed = sum_of(input_row(x.values, x, task // plan.channels, channel, 0), size)
        pixels(plan.means)[task] = summed * (norm[SCALE] / size) + norm[SHIFT]


def _backward(worker: int, arguments: int) -> None:
    call = record(Call, arguments, 0)
    plan, row = record(Plan, call.plan, 0), scratch(call, worker)
    for task in tasks_of(call, worker, call.blocks * plan.part_channels):
        block, channel = task // plan.part_channels, task % plan.part_channels
        for part in range(plan.channels // plan.part_channels):  # in turn, as two parts may be the same maps
            x = record(Input, call.inputs, part)
            if x.gradient:
                gradient = pixels(plan.means)[block * plan.channels + part * plan.part_channels + channel]
                for column in range(x.width):
                    row[column] = gradient * (1 / (x.height * x.width))
                add_gradient(worker, x, block, channel, Patch(0, 0, 1, x.height, x.width, 0), False, row)
