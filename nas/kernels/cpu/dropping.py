"""Dropout. No mask is kept: the backward pass hashes the same indices again. A task is one channel of one block."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from nas.kernels.autograd import register_backward
from nas.kernels.cpu.compiling import helper
from nas.kernels.cpu.maps import CpuMaps, Planes, address
from nas.kernels.cpu.movement import add_gradient, read, read_gradient, scratch, tasks_of, write
from nas.kernels.cpu.records import Call, Input, Output, Patch
from nas.kernels.cpu.vectors import LANES, Pointer, floats, hasher, record, where_less
from nas.kernels.types import HASH_ROUNDS

_hash = hasher(HASH_ROUNDS)


class Plan(NamedTuple):
    rate: int  # its address
    seed: int


def dropout(x: CpuMaps, rate: Tensor, seed: Tensor) -> CpuMaps:
    source, batch, rate = x.add_reader(), x.planes.batch, rate.float().clone()
    y = Planes(batch, x.channels, x.planes.height, x.planes.width)
    size = y.height * y.width
    batch.run(_forward, [source.input()], [y.output()], plan=Plan(address(rate), int(seed)), scratch=size)

    def backward(_: None, needs: Sequence[bool]) -> list[Tensor | None]:
        gradient, plan = y.take_gradient(), Plan(address(rate), int(seed))
        batch.run(_backward, [source.gradient_input(covered=True)], [y.output(gradient)], plan=plan, scratch=size)
        return []

    return CpuMaps(y, register_backward(backward, [x]))


@helper
def _thin(call: Call, y: Output, block: int, channel: int, plane: Pointer) -> None:
    plan, size = record(Plan, call.plan, 0), y.height * y.width
    rate, first = floats(plan.rate)[0], plan.seed + (block * LANES * y.channels + channel) * size
    threshold, gain = rate * 2**24, 1 / (1 - rate)
    for at in range(size):
        plane[at] = where_less(_hash(first + at, y.channels * size), threshold, 0.0, plane[at] * gain)


def _forward(worker: int, arguments: int) -> None:
    call = record(Call, arguments, 0)
    x, y, plane = record(Input, call.inputs, 0), record(Output, call.outputs, 0), scratch(call, worker)
    for task in tasks_of(call, worker, call.blocks * y.channels):
        block, channel = task // y.channels, task % y.channels
        read(x, block, channel, Patch(0, 0, 1, y.height, y.width, y.width), False, plane)
        _thin(call, y, block, channel, plane)
        write(call, worker, y, block, channel, 0, y.height, plane, y.width)


def _backward(worker: int, arguments: int) -> None:
    call = record(Call, arguments, 0)
    x, y, plane = record(Input, call.inputs, 0), record(Output, call.outputs, 0), scratch(call, worker)
    for task in tasks_of(call, worker, call.blocks * y.channels):
        block, channel = task // y.channels, task % y.channels
        read_gradient(call, y, block, channel, 0, y.height, plane, y.width)
        _thin(call, y, block, channel, plane)
        add_gradient(worker, x, block, channel, Patch(0, 0, 1, y.height, y.width, y.width), False, plane)
