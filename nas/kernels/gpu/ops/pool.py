"""Pooling, and batch norm alone as a pool of one pixel. Max pooling saves the filter element that won, in one byte."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import BatchNorm2d

from nas.kernels.gpu.arguments import Job, get_task, load_job
from nas.kernels.gpu.feature_map import GpuFeatureMap, GradientView, allocate_maps, group_by_input
from nas.kernels.gpu.load_store import (
    Tile,
    add_input_gradient,
    get_channel_size,
    get_source_tile,
    get_target_tile,
    get_tile,
    load_factors,
    load_output_gradient,
    load_raw,
    load_values,
    select_channel,
    store_values,
)
from nas.kernels.gpu.ops.batch_norm import finish_outputs


def max_pool(x: GpuFeatureMap, stride: int, norm: BatchNorm2d | None) -> GpuFeatureMap:
    return _run_pool(x, 3, stride, norm, is_max=True)


def avg_pool(x: GpuFeatureMap, stride: int, norm: BatchNorm2d | None) -> GpuFeatureMap:
    return _run_pool(x, 3, stride, norm, is_max=False)


def max_pool_2x2(x: GpuFeatureMap) -> GpuFeatureMap:
    return _run_pool(x, 2, 2, None, is_max=True)


def batch_norm(x: GpuFeatureMap, norm: BatchNorm2d) -> GpuFeatureMap:
    return _run_pool(x, 1, 1, norm, is_max=False)


def _run_pool(x: GpuFeatureMap, size: int, stride: int, norm: BatchNorm2d | None, is_max: bool) -> GpuFeatureMap:
    context, tile_size = x.context, x.context.config.pool_tile
    (y,) = allocate_maps(x, 1, x.channels, stride, normalized=norm is not None)
    winners = torch.empty_like(y.storage.values, dtype=torch.int8) if is_max else None
    job = Job(x, y, stride=stride, origin=-((size - 1) // 2))

    def launch(kernel: triton.JITFunction, groups: list[list[Job]], written: GpuFeatureMap) -> None:
        arguments = x.channels, written.count_tiles(tile_size), winners, size, tile_size
        context.launch_jobs(kernel, groups, *arguments, num_warps=context.config.pool_warps)

    launch(_pool_forward_kernel, [[job._replace(x=x.describe_input(), y=y.describe_output())]], y)

    def backward(gradients: list[GradientView], needs: Sequence[bool]) -> list[Tensor | None]:
        jobs = [job._replace(y=y.describe_output_gradient(gradients[0]))]
        launch(_pool_backward_kernel, group_by_input(jobs, reads_values=False), x)
        return []

    return finish_outputs([y], norm, backward, [x])[0]


@triton.jit
def _get_inverse_area(job: Job, y: Tile, SIZE: tl.constexpr) -> tl.tensor:
    """1 over the number of pixels of x in the windows of y, which excludes padding."""
    top, left = y.row * job.stride + job.origin, y.column * job.stride + job.origin
    rows = tl.minimum(top + SIZE, job.x.height) - tl.maximum(top, 0)
    columns = tl.minimum(left + SIZE, job.x.width) - tl.maximum(left, 0)
    return 1 / tl.maximum(rows * columns, 1).to(tl.float32)


@triton.jit
def _pool_forward_kernel(
    table: tl.tensor, winners: tl.tensor, SIZE: tl.constexpr, TILE: tl.constexpr, TRAITS: tl.constexpr
) -> None:
    first, _, channel, tile_index = get_task(table)
    job = load_job(table + first, TRAITS)
    x, tile = select_channel(job.x, channel), get_tile(job.y, tile_index, TILE)
    result, winner = tl.full([TILE], 0.0 if winners is None else -float("inf"), tl.float32), tl.zeros([TILE], tl.int32)
    for element in tl.static_range(SIZE * SIZE):
        source = get_source_tile(job, tile, element // SIZE, element % SIZE)
        values = load_values(x, source)
        if winners is None:
            result += values
        else:
            wins = source.mask & ((values > result) | (values != values))
            result, winner = tl.where(wins, values, result), tl.where(wins, element, winner)
    if winners is None:
        result *= _get_inverse_area(job, tile, SIZE)
    else:
        tl.store(winners + channel.to(tl.int64) * get_channel_size(job.y) + tile.offset, winner, tile.mask)
    store_values(select_channel(job.y, channel), tile_index, result)


@triton.jit
def _pool_backward_kernel(
    table: tl.tensor, winners: tl.tensor, SIZE: tl.constexpr, TILE: tl.constexpr, TRAITS: tl.constexpr
) -> None:
    first, _, channel, tile_index = get_task(table)
    job = load_job(table + first, TRAITS)
    x, y, tile = select_channel(job.x, channel), select_channel(job.y, channel), get_tile(job.x, tile_index, TILE)
    factors, total = load_factors(job.y, tile), tl.zeros([TILE], tl.float32)
    for element in tl.static_range(SIZE * SIZE):
        target = get_target_tile(job, tile, element // SIZE, element % SIZE)
        gradient = load_output_gradient(y, target, factors)
        if winners is None:
            total += gradient * _get_inverse_area(job, target, SIZE)
        else:
            winner = tl.load(winners + channel.to(tl.int64) * get_channel_size(job.y) + target.offset, target.mask, 0)
            total += tl.where(winner == element, gradient, 0.0)
    add_input_gradient(x, tile, load_raw(x, tile), total)
