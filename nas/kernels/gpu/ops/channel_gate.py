"""The attention gate's MLP and sigmoid as one kernel in each direction, where torch would launch about twenty.

A program takes a few images through all layers. It passes each layer's result on through memory, after a barrier.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from nas.kernels.autograd import register_backward
from nas.kernels.gpu.feature_map import GpuFeatureMap
from nas.kernels.gpu.load_store import relu
from nas.kernels.gpu.ops.global_avg_pool import global_avg_pool

HIDDEN_TILE = tl.constexpr(16)
CHANNEL_TILE = tl.constexpr(128)


def channel_gate(parts: list[GpuFeatureMap], weights: list[Tensor]) -> Tensor:
    context, means = parts[0].context, global_avg_pool(parts)
    widths = (means.shape[1], *map(len, weights))
    if any(weight.shape[1] != width for weight, width in zip(weights, widths, strict=False)):
        raise ValueError(f"weights of shapes {[list(w.shape) for w in weights]} do not chain from {widths[0]} channels")
    matrices = tuple(weight.detach().contiguous() for weight in weights)
    activations = (means.detach(), *(means.new_empty(context.images, width) for width in widths[1:]))
    context.launch(_gate_forward_kernel, (context.images,), activations, matrices, widths, num_warps=4)

    def backward(d_gate: Tensor, needs: Sequence[bool]) -> list[Tensor | None]:
        gradients = (*map(torch.empty_like, activations[:-1]), d_gate.contiguous())
        d_weights = tuple(context.allocate_zeros(*matrix.shape) for matrix in matrices) if any(needs[1:]) else None
        arguments = activations, matrices, widths, gradients, d_weights
        context.launch(_gate_backward_kernel, (context.images,), *arguments, num_warps=4)
        return [gradients[0], *(d_weights or [None] * len(weights))]

    return register_backward(backward, [], [means, *weights], result=activations[-1])


@triton.jit
def _forward_layer(
    inputs: tl.tensor,
    outputs: tl.tensor,
    weights: tl.tensor,
    input_count: tl.tensor,
    output_count: tl.tensor,
    IS_LAST: tl.constexpr,
) -> None:
    ROWS: tl.constexpr = CHANNEL_TILE if IS_LAST else HIDDEN_TILE
    COLUMNS: tl.constexpr = HIDDEN_TILE if IS_LAST else CHANNEL_TILE
    image = tl.program_id(0)
    for row_start in range(0, output_count, ROWS):
        row, total = row_start + tl.arange(0, ROWS), tl.zeros([ROWS, COLUMNS], tl.float32)
        for column_start in range(0, input_count, COLUMNS):
            column = column_start + tl.arange(0, COLUMNS)[None, :]
            mask = (row[:, None] < output_count) & (column < input_count)
            x = tl.load(inputs + image * input_count + column, column < input_count, 0.0)
            total += x * tl.load(weights + row[:, None] * input_count + column, mask, 0.0)
        result = tl.sigmoid(tl.sum(total, 1)) if IS_LAST else relu(tl.sum(total, 1))
        tl.store(outputs + image * output_count + row, result, row < output_count)
    tl.debug_barrier()


@triton.jit
def _gate_forward_kernel(activations: tl.tuple, weights: tl.tuple, widths: tl.tuple) -> None:
    for i in tl.static_range(len(weights)):
        _forward_layer(activations[i], activations[i + 1], weights[i], widths[i], widths[i + 1], i == len(weights) - 1)


@triton.jit
def _backward_layer(
    activations: tl.tuple,
    weights: tl.tuple,
    widths: tl.tuple,
    gradients: tl.tuple,
    d_weights: tl.tuple,
    LAYER: tl.constexpr,
) -> None:
    IS_LAST: tl.constexpr = len(weights) - 1 == LAYER
    ROWS: tl.constexpr = CHANNEL_TILE if IS_LAST else HIDDEN_TILE
    COLUMNS: tl.constexpr = HIDDEN_TILE if IS_LAST else CHANNEL_TILE
    image, input_count, output_count = tl.program_id(0), widths[LAYER], widths[LAYER + 1]
    for column_start in range(0, input_count, COLUMNS):
        column, total = column_start + tl.arange(0, COLUMNS), tl.zeros([ROWS, COLUMNS], tl.float32)
        x = tl.load(activations[LAYER] + image * input_count + column[None, :], column[None, :] < input_count, 0.0)
        for row_start in range(0, output_count, ROWS):
            row = row_start + tl.arange(0, ROWS)[:, None]
            y = tl.load(activations[LAYER + 1] + image * output_count + row, row < output_count, 0.0)
            gradient = tl.load(gradients[LAYER + 1] + image * output_count + row, row < output_count, 0.0)
            gradient = gradient * y * (1 - y) if IS_LAST else tl.where(y > 0, gradient, 0.0)
            offsets, mask = row * input_count + column[None, :], (row < output_count) & (column[None, :] < input_count)
            total += gradient * tl.load(weights[LAYER] + offsets, mask, 0.0)
            if d_weights is not None:
                tl.atomic_add(d_weights[LAYER] + offsets, gradient * x, mask, sem="relaxed")
        tl.store(gradients[LAYER] + image * input_count + column, tl.sum(total, 0), column < input_count)
    tl.debug_barrier()


@triton.jit
def _gate_backward_kernel(
    activations: tl.tuple,
    weights: tl.tuple,
    widths: tl.tuple,
    gradients: tl.tuple,
    d_weights: tl.tuple,
) -> None:
    for i in tl.static_range(len(weights)):
        _backward_layer(activations, weights, widths, gradients, d_weights, len(weights) - 1 - i)
