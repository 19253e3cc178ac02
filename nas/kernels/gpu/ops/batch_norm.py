"""Batch norm without a pass over the feature map: from the sums that other kernels accumulate, to coefficients."""

from collections.abc import Callable, Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import BatchNorm2d

from nas.kernels.gpu.arguments import (
    COEFFICIENT_COUNT,
    INVERSE_STD,
    MEAN,
    OFFSET,
    SCALE,
    SHIFT,
    SLOPE,
    SUM_SLOTS,
)
from nas.kernels.gpu.feature_map import GpuFeatureMap, GradientView, register_consumer
from nas.kernels.types import get_momentum

CHANNELS = tl.constexpr(128)  # in a program

type OutputBackward = Callable[[list[GradientView], Sequence[bool]], list[Tensor | None]]


def finish_outputs(
    outputs: list[GpuFeatureMap],
    norm: BatchNorm2d | None,
    backward: OutputBackward,
    inputs: Sequence[GpuFeatureMap],
    weights: Sequence[Tensor | None] = (),
) -> list[GpuFeatureMap]:
    """End a primitive whose kernels have written `outputs`: compute their batch norm, and register the backward pass.

    `backward` takes the outputs' gradients and which of `weights` need a gradient, and returns the weights' gradients.
    """
    context, state = outputs[0].context, outputs[0].storage.norm
    channels, element_count = sum(y.channels for y in outputs), context.images * outputs[0].pixels
    grid = (triton.cdiv(channels, CHANNELS.value),)
    affine, training = (norm.weight, norm.bias) if norm else (None, None), bool(norm and norm.training)
    if norm and state:
        batch_count, momentum = norm.get_buffer("num_batches_tracked"), get_momentum(norm)
        is_cumulative = training and momentum < 0
        if is_cumulative:
            batch_count += 1  # here, because every program of the kernel reads it
        tensors = state.get_sums(), state.coefficients, *affine, norm.running_mean, norm.running_var, batch_count
        scalars = channels, element_count, float(norm.eps), momentum, int(training)
        context.launch(_batch_norm_forward_kernel, grid, *tensors, *scalars)

    def backward_with_norm(_: None, needs: Sequence[bool]) -> list[Tensor | None]:
        d_affine = [None if parameter is None else torch.empty_like(parameter) for parameter in affine]
        if state:
            arguments = state.get_sums(), state.coefficients, *d_affine, channels, element_count, int(training)
            context.launch(_batch_norm_backward_kernel, grid, *arguments)
        return [*d_affine, *backward([y.storage.pop_gradient() for y in outputs], needs[2:])]

    token = register_consumer(backward_with_norm, inputs, [*affine, *weights])
    return [y._replace(token=token) for y in outputs]


@triton.jit
def _load_sums(sums: tl.tensor, channel: tl.tensor, exists: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    first, second = tl.zeros([CHANNELS], tl.float64), tl.zeros([CHANNELS], tl.float64)
    for slot in tl.static_range(SUM_SLOTS):
        first += tl.load(sums + (channel * SUM_SLOTS + slot) * 2, exists, 0.0)
        second += tl.load(sums + (channel * SUM_SLOTS + slot) * 2 + 1, exists, 0.0)
    return first, second


@triton.jit(do_not_specialize=["channels", "element_count", "training"])
def _batch_norm_forward_kernel(
    sums: tl.tensor,
    coefficients: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    running_mean: tl.tensor,
    running_var: tl.tensor,
    batch_count: tl.tensor,
    channels: tl.int32,
    element_count: tl.int32,
    eps: tl.float32,
    momentum: tl.float32,
    training: tl.int32,
) -> None:
    channel = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)
    exists, row = channel < channels, coefficients + channel * COEFFICIENT_COUNT
    mean, variance = tl.load(running_mean + channel, exists, 0.0), tl.load(running_var + channel, exists, 1.0)
    scale, shift = 1.0, 0.0
    if weight is not None:
        scale, shift = tl.load(weight + channel, exists, 1.0), tl.load(bias + channel, exists, 0.0)
    linear, square = _load_sums(sums, channel, exists)
    if training:
        rate = tl.full([], momentum, tl.float32)
        if momentum < 0:
            rate = 1 / tl.load(batch_count).to(tl.float32)
        elif tl.program_id(0) == 0:
            tl.atomic_add(batch_count, 1, sem="relaxed")
        batch_mean = linear / element_count
        batch_variance = tl.abs(square / element_count - batch_mean * batch_mean).to(tl.float32)
        unbiased = batch_variance * element_count / tl.maximum(element_count - 1, 1)
        tl.store(running_mean + channel, mean + rate * (batch_mean - mean), exists)
        tl.store(running_var + channel, variance + rate * (unbiased - variance), exists)
        mean, variance = batch_mean.to(tl.float32), batch_variance
    inverse_std = 1 / tl.sqrt_rn(variance + eps)
    tl.store(row + SCALE, scale * inverse_std, exists)
    tl.store(row + SHIFT, shift - mean * scale * inverse_std, exists)
    tl.store(row + MEAN, mean, exists)
    tl.store(row + INVERSE_STD, inverse_std, exists)


@triton.jit(do_not_specialize=["channels", "element_count", "training"])
def _batch_norm_backward_kernel(
    sums: tl.tensor,
    coefficients: tl.tensor,
    d_weights: tl.tensor,
    d_biases: tl.tensor,
    channels: tl.int32,
    element_count: tl.int32,
    training: tl.int32,
) -> None:
    channel = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)
    exists, row = channel < channels, coefficients + channel * COEFFICIENT_COUNT
    inverse_std, mean = tl.load(row + INVERSE_STD, exists, 0.0), tl.load(row + MEAN, exists, 0.0)
    factor = tl.load(row + SCALE, exists, 0.0) * training / element_count  # running statistics pass no gradient
    linear, products = _load_sums(sums, channel, exists)
    d_bias, d_weight = linear.to(tl.float32), products.to(tl.float32) * inverse_std
    if d_weights is not None:
        tl.store(d_weights + channel, d_weight, exists)
        tl.store(d_biases + channel, d_bias, exists)
    slope = -factor * d_weight * inverse_std
    tl.store(row + SLOPE, slope, exists)
    tl.store(row + OFFSET, -factor * d_bias - slope * mean, exists)
