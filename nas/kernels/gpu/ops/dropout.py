"""Dropout. No mask is saved: the backward pass hashes the same indices again."""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from nas.kernels.gpu.arguments import Job, MapDescriptor, get_task, load_job
from nas.kernels.gpu.feature_map import GpuFeatureMap, GradientView, allocate_maps, group_by_input
from nas.kernels.gpu.load_store import (
    Tile,
    add_input_gradient,
    get_image_index,
    get_tile,
    load_factors,
    load_output_gradient,
    load_raw,
    load_values,
    select_channel,
    store_values,
)
from nas.kernels.gpu.ops.batch_norm import finish_outputs
from nas.kernels.types import HASH_ROUNDS

SHIFTS, MULTIPLIERS = map(tl.constexpr, zip(*HASH_ROUNDS, strict=True))


def dropout(x: GpuFeatureMap, rate: Tensor, seed: Tensor) -> GpuFeatureMap:
    context, config, (y,) = x.context, x.context.config, allocate_maps(x, 1, x.channels)

    def launch(kernel: triton.JITFunction, groups: list[list[Job]]) -> None:
        arguments = x.channels, x.count_tiles(config.elementwise_tile), rate, seed, config.elementwise_tile
        context.launch_jobs(kernel, groups, *arguments, num_warps=config.elementwise_warps)

    launch(_dropout_forward_kernel, [[Job(x.describe_input(), y.describe_output())]])

    def backward(gradients: list[GradientView], needs: Sequence[bool]) -> list[Tensor | None]:
        jobs = [Job(x, y.describe_output_gradient(gradients[0]))]
        launch(_dropout_backward_kernel, group_by_input(jobs, reads_values=False))
        return []

    return finish_outputs([y], None, backward, [x])[0]


@triton.jit
def _get_mask_factors(x: MapDescriptor, channel: tl.tensor, tile: Tile, rate: tl.tensor, seed: tl.tensor) -> tl.tensor:
    nchw_index = ((get_image_index(tile) * x.channels + channel) * x.height + tile.row) * x.width + tile.column
    bits = nchw_index.to(tl.uint32) + tl.load(seed).to(tl.uint32)
    for index in tl.static_range(2):
        bits = (bits ^ (bits >> SHIFTS[index])) * MULTIPLIERS[index]
    return tl.where((bits >> 8).to(tl.float32) >= tl.load(rate) * 2**24, 1 / (1 - tl.load(rate)), 0.0)


@triton.jit
def _dropout_forward_kernel(
    table: tl.tensor, rate: tl.tensor, seed: tl.tensor, TILE: tl.constexpr, TRAITS: tl.constexpr
) -> None:
    first, _, channel, tile_index = get_task(table)
    job = load_job(table + first, TRAITS)
    tile = get_tile(job.x, tile_index, TILE)
    values = load_values(select_channel(job.x, channel), tile) * _get_mask_factors(job.x, channel, tile, rate, seed)
    store_values(select_channel(job.y, channel), tile_index, values)


@triton.jit
def _dropout_backward_kernel(
    table: tl.tensor, rate: tl.tensor, seed: tl.tensor, TILE: tl.constexpr, TRAITS: tl.constexpr
) -> None:
    first, _, channel, tile_index = get_task(table)
    job = load_job(table + first, TRAITS)
    x, tile = select_channel(job.x, channel), get_tile(job.x, tile_index, TILE)
    gradient = load_output_gradient(select_channel(job.y, channel), tile, load_factors(job.y, tile))
    add_input_gradient(x, tile, load_raw(x, tile), gradient * _get_mask_factors(job.x, channel, tile, rate, seed))
