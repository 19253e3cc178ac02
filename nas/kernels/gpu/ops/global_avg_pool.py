"""The mean of each channel of each image."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from nas.kernels.gpu.arguments import JOB_SIZE, LANES, Job, divide, get_task, load_job
from nas.kernels.gpu.feature_map import GpuFeatureMap, group_by_input, register_consumer
from nas.kernels.gpu.load_store import (
    add_input_gradient,
    get_block_size,
    get_tile_in_block,
    load_float,
    load_raw,
    select_channel,
)
from nas.kernels.gpu.ops.weighted_sum import get_pixel_offsets

FORWARD_TILE = tl.constexpr(4096)  # one program reduces a whole block, so it needs many loads in flight


def global_avg_pool(parts: list[GpuFeatureMap]) -> Tensor:
    context, config, channels = parts[0].context, parts[0].context.config, [x.channels for x in parts]
    means = torch.empty(context.images, sum(channels), dtype=torch.float32, device=context.device)

    def create_jobs(matrix: Tensor) -> list[Job]:
        """A job's `weights` are its columns of the means, or of their gradient."""
        columns = matrix.split(channels, 1)
        return [Job(x, x.describe(), part, None, sum(channels)) for x, part in zip(parts, columns, strict=True)]

    groups = [[job._replace(x=job.x.describe_input())] for job in create_jobs(means)]
    context.launch_jobs(_global_avg_pool_forward_kernel, groups, max(channels), context.blocks, num_warps=4)

    def backward(d_means: Tensor, needs: Sequence[bool]) -> list[Tensor | None]:
        groups = group_by_input(create_jobs(d_means.contiguous()), reads_values=False)
        arguments = max(channels), parts[0].count_tiles(config.elementwise_tile), config.elementwise_tile
        context.launch_jobs(_global_avg_pool_backward_kernel, groups, *arguments, num_warps=config.elementwise_warps)
        return []

    return register_consumer(backward, parts, result=means)


@triton.jit
def _global_avg_pool_forward_kernel(table: tl.tensor, TRAITS: tl.constexpr) -> None:
    first, _, channel, block = get_task(table)
    job = load_job(table + first, TRAITS)
    x, total = select_channel(job.x, channel), tl.zeros([FORWARD_TILE // LANES, LANES], tl.float32)
    for start in range(0, get_block_size(job.x), FORWARD_TILE):
        total += load_raw(x, get_tile_in_block(job.x, block, get_pixel_offsets(start, FORWARD_TILE)))
    image, mean = block * LANES + tl.arange(0, LANES), tl.sum(total, 0) / (job.x.height * job.x.width)
    tl.store(
        job.weights + image * job.row_stride + channel, mean * x.scale + x.shift, x.exists & (image < job.x.images)
    )


@triton.jit
def _global_avg_pool_backward_kernel(table: tl.tensor, TILE: tl.constexpr, TRAITS: tl.constexpr) -> None:
    first, end, channel, tile_index = get_task(table)
    descriptor = load_job(table + first, TRAITS).x
    block, part = divide(tile_index, tl.cdiv(get_block_size(descriptor), TILE))
    x, tile = (
        select_channel(descriptor, channel),
        get_tile_in_block(descriptor, block, get_pixel_offsets(part * TILE, TILE)),
    )
    image, total = block * LANES + tl.arange(0, LANES)[None, :], tl.zeros([1, LANES], tl.float32)
    for row in range(first, end, JOB_SIZE):
        job = load_job(table + row, TRAITS)
        total += load_float(job.weights + image * job.row_stride + channel, x.exists & (image < descriptor.images))
    gradient = tl.where(tile.mask, total / (descriptor.height * descriptor.width), 0.0)
    add_input_gradient(x, tile, load_raw(x, tile), gradient)
