"""Batch norm without a pass over the maps: from the sums that other kernels kept, to a few numbers per channel."""

import math
from array import array
from typing import NamedTuple

from torch import Tensor
from torch.nn import BatchNorm2d

from nas.kernels.cpu.compiling import helper
from nas.kernels.cpu.maps import Planes, address, empty
from nas.kernels.cpu.records import INVERSE_DEVIATION, MEAN, NORM_SIZE, OFFSET, SCALE, SHIFT, SLOPE, Call, Output
from nas.kernels.cpu.vectors import doubles, floats, integers, record
from nas.kernels.types import get_momentum


class Plan(NamedTuple):
    training: int
    outputs: int
    weight: int  # and bias; their gradients on the way back
    bias: int
    running_mean: int = 0
    running_var: int = 0
    batch_count: int = 0  # the address of num_batches_tracked
    constants: int = 0  # the address of two doubles: eps, and momentum or -1 for a cumulative average


class Normaliser:
    """One use of a batch norm, over the outputs' channels end to end. Without one, gradients pass unchanged."""

    def __init__(self, norm: BatchNorm2d | None, outputs: list[Planes]) -> None:
        """Call once the outputs are written."""
        self.outputs = outputs
        self.parameters = (norm.weight, norm.bias) if norm else (None, None)
        self.training = norm.training if norm else None
        if norm:
            weight, bias, mean, variance = map(address, [*self.parameters, norm.running_mean, norm.running_var])
            constants = array("d", [norm.eps, get_momentum(norm)])
            batch_count = norm.get_buffer("num_batches_tracked").data_ptr()
            plan = Plan(
                norm.training, len(outputs), weight, bias, mean, variance, batch_count, constants.buffer_info()[0]
            )
            outputs[0].batch.run(_forward, outputs=[planes.output() for planes in outputs], plan=plan, alone=True)

    def backward(self) -> tuple[list[Output], list[Tensor | None]]:
        """The outputs' records for a backward kernel, and the gradients of weight and bias."""
        # The records point into these, so they are kept until autograd frees the whole primitive.
        self._gradients = [planes.take_gradient() for planes in self.outputs]
        records = [planes.output(gradient) for planes, gradient in zip(self.outputs, self._gradients, strict=True)]
        own_gradients = [None if parameter is None else empty(len(parameter)) for parameter in self.parameters]
        if self.training is not None:
            plan = Plan(self.training, len(records), *map(address, own_gradients))
            self.outputs[0].batch.run(_backward, outputs=records, plan=plan, alone=True)
        return records, own_gradients


@helper
def _totals(call: Call, y: Output, channel: int) -> tuple[float, float]:
    first = second = 0.0
    for worker in range(call.workers):
        sums = doubles(y.sums) + 2 * (worker * y.channels + channel)
        first, second = first + sums[0], second + sums[1]
    return first, second


def _forward(worker: int, arguments: int) -> None:
    call = record(Call, arguments, 0)
    plan = record(Plan, call.plan, 0)
    running_mean, running_var = floats(plan.running_mean), floats(plan.running_var)
    eps, momentum, batch_count = doubles(plan.constants)[0], doubles(plan.constants)[1], integers(plan.batch_count)
    if plan.training:
        batch_count[0] += 1
        if momentum < 0:
            momentum = 1 / batch_count[0]
    for index in range(plan.outputs):
        y = record(Output, call.outputs, index)
        count = call.images * y.height * y.width
        for channel in range(y.channels):
            at, norm = index * y.channels + channel, floats(y.norm) + channel * NORM_SIZE
            mean, variance = running_mean[at], running_var[at]
            if plan.training:
                linear, square = _totals(call, y, channel)
                mean = linear / count
                variance = abs(square / count - mean * mean)
                running_mean[at] += momentum * (mean - running_mean[at])
                running_var[at] += momentum * (variance * count / max(1, count - 1) - running_var[at])
            norm[MEAN], norm[INVERSE_DEVIATION] = mean, 1 / math.sqrt(variance + eps)
            norm[SCALE] = norm[INVERSE_DEVIATION] * (floats(plan.weight)[at] if plan.weight else 1.0)
            norm[SHIFT] = (floats(plan.bias)[at] if plan.bias else 0.0) - mean * norm[SCALE]


def _backward(worker: int, arguments: int) -> None:
    call = record(Call, arguments, 0)
    plan = record(Plan, call.plan, 0)
    for index in range(plan.outputs):
        y = record(Output, call.outputs, index)
        count = call.images * y.height * y.width
        for channel in range(y.channels):
            at, norm = index * y.channels + channel, floats(y.norm) + channel * NORM_SIZE
            d_bias, product = _totals(call, y, channel)
            d_weight = (product - norm[MEAN] * d_bias) * norm[INVERSE_DEVIATION]
            if plan.weight:
                floats(plan.weight)[at], floats(plan.bias)[at] = d_weight, d_bias
            if plan.training:
                slope = -d_weight / count * norm[SCALE] * norm[INVERSE_DEVIATION]
                norm[SLOPE], norm[OFFSET] = slope, -d_bias / count * norm[SCALE] - slope * norm[MEAN]
