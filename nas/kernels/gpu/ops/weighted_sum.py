"""Weighted sums of feature maps. A job's weights are [images, channels], with a stride of 0 where they do not vary.

A term's gradient is its weight times the sum's gradient. If the sum is the term's only consumer, that product is not
written: the term's producer reads the sum's gradient through a GradientView.
"""

import itertools
from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from nas.kernels.gpu.arguments import JOB_SIZE, LANES, Job, divide, get_task, is_present, load_job
from nas.kernels.gpu.feature_map import GpuFeatureMap, GradientView, allocate_maps, group_by_input
from nas.kernels.gpu.load_store import (
    add_gradient_sums,
    get_block_size,
    get_channel_size,
    get_reordered_channel,
    get_tile_in_block,
    load_float,
    load_previous_gradient,
    load_raw,
    load_values,
    select_channel,
    store_input_gradient,
)
from nas.kernels.gpu.ops.batch_norm import finish_outputs

BACKWARD_TILES = tl.constexpr(4)


def weighted_sum(
    groups: list[list[GpuFeatureMap]], weights: Tensor | None = None, order: Tensor | None = None
) -> GpuFeatureMap:
    first = groups[0][0]
    size = first.storage.values.shape[1:]
    if any(x.channels != group[0].channels or x.storage.values.shape[1:] != size for group in groups for x in group):
        raise ValueError("the terms of a sum must have one shape")
    context, config = first.context, first.context.config
    terms, max_channels = [x for group in groups for x in group], max(group[0].channels for group in groups)
    group_indices = [index for index, group in enumerate(groups) for _ in group]
    starts = [0, *itertools.accumulate(group[0].channels for group in groups)]
    (y,) = allocate_maps(first, 1, starts[-1], accepts_alias=False)

    def select_group(tensor: Tensor, index: int) -> tuple[Tensor, Tensor | None]:
        """A group's channels of y's values or gradient, and their indices in that if they are reordered."""
        channels = slice(starts[index], starts[index + 1])
        return (tensor[channels], None) if order is None else (tensor, _invert_permutation(order)[channels])

    jobs = [Job(x, None) for x in terms]
    if weights is not None:
        factors = (weights.detach()[:, None] if weights.dim() == 1 else weights.detach()).float()
        term_factors = factors.expand(context.images, len(terms), max_channels).unbind(1)
        jobs = [Job(x, None, w, None, *w.stride()) for x, w in zip(terms, term_factors, strict=True)]
    forward_groups: list[list[Job]] = [[] for _ in groups]
    for job, index in zip(jobs, group_indices, strict=True):
        values, channel_index = select_group(y.storage.values, index)
        output = job.x.describe(raw=values, channel_index=channel_index)
        forward_groups[index].append(job._replace(x=job.x.describe_input(), y=output))
    tile_size, warps = config.elementwise_tile, config.elementwise_warps
    arguments = max_channels, y.count_tiles(tile_size), tile_size
    context.launch_jobs(_weighted_sum_forward_kernel, forward_groups, *arguments, num_warps=warps)

    def backward(gradients: list[GradientView], needs: Sequence[bool]) -> list[Tensor | None]:
        d_factors = context.allocate_zeros(context.images, len(terms), max_channels) if needs[0] else None
        aliased_groups, other_jobs = [], []
        for term, (job, index) in enumerate(zip(jobs, group_indices, strict=True)):
            x, (gradient, channel_index) = job.x, select_group(gradients[0].values, index)
            output = x.describe(gradient=gradient, channel_index=channel_index)
            job = job._replace(y=output, weight_gradient=None if d_factors is None else d_factors[:, term])
            if not _can_alias_gradient(job):
                other_jobs.append(job)
                continue
            image_factors = None if job.weights is None else job.weights[:, 0]
            x.storage.alias_gradient(GradientView(gradient, channel_index, image_factors))
            if needs[0] or x.storage.norm:
                aliased_groups.append([job._replace(x=x.describe_input_gradient(needs[0], is_aliased=True))])
        tile_count = y.count_tiles(tile_size * BACKWARD_TILES.value)
        arguments = max_channels, tile_count, len(terms) * max_channels, tile_size, needs[0]
        backward_groups = [*group_by_input(other_jobs, reads_values=needs[0]), *aliased_groups]
        context.launch_jobs(_weighted_sum_backward_kernel, backward_groups, *arguments, num_warps=warps)
        if weights is None or d_factors is None:
            return [None]
        return [d_factors.sum_to_size(factors.shape).reshape(weights.shape)]

    return finish_outputs([y], None, backward, terms, [weights])[0]


def _can_alias_gradient(job: Job) -> bool:
    x = job.x
    is_only_consumer = x.storage.consumer_count == 1 and x.is_whole
    return x.token is not None and x.storage.accepts_alias and is_only_consumer and job.column_stride == 0


def _invert_permutation(order: Tensor) -> Tensor:
    """The result is cached on the tensor, so that it lives as long as a CUDA graph that reads it."""
    if "inverse" not in vars(order):
        vars(order)["inverse"] = order.argsort()
    return vars(order)["inverse"]


@triton.jit
def get_pixel_offsets(start: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Offsets in a block as [pixels, LANES], so that a column is one image."""
    return start + tl.arange(0, TILE // LANES)[:, None] * LANES + tl.arange(0, LANES)[None, :]


@triton.jit
def _load_term_weights(job: Job, block: tl.tensor, channel: tl.tensor) -> tl.tensor:
    image = block * LANES + tl.arange(0, LANES)[None, :]
    pointers = job.weights + image * job.row_stride + channel * job.column_stride
    # Lanes without an image get 0. Batch norm does not bound them, so they could grow from node to node and overflow.
    return tl.where(image < job.x.images, tl.load(pointers, (image < job.x.images) & is_present(job.weights), 1.0), 0.0)


@triton.jit
def _weighted_sum_forward_kernel(table: tl.tensor, TILE: tl.constexpr, TRAITS: tl.constexpr) -> None:
    first, end, channel, tile_index = get_task(table)
    y = load_job(table + first, TRAITS).y
    if channel < y.channels:
        block, part = divide(tile_index, tl.cdiv(get_block_size(y), TILE))
        tile = get_tile_in_block(y, block, get_pixel_offsets(part * TILE, TILE))
        total = tl.zeros([TILE // LANES, LANES], tl.float32)
        for row in range(first, end, JOB_SIZE):
            job = load_job(table + row, TRAITS)
            total += load_values(select_channel(job.x, channel), tile) * _load_term_weights(job, block, channel)
        tl.store(y.raw + get_reordered_channel(y, channel) * get_channel_size(y) + tile.offset, total, tile.mask)


@triton.jit(do_not_specialize=["image_stride"])
def _weighted_sum_backward_kernel(
    table: tl.tensor,
    image_stride: tl.int32,
    TILE: tl.constexpr,
    NEEDS_WEIGHT_GRADIENT: tl.constexpr,
    TRAITS: tl.constexpr,
) -> None:
    """A program takes up to BACKWARD_TILES tiles, and reduces once for all of them."""
    first, end, channel, chunk_index = get_task(table)
    descriptor = load_job(table + first, TRAITS).x
    if channel < descriptor.channels:
        x, block_size = select_channel(descriptor, channel), get_block_size(descriptor)
        block, chunk = divide(chunk_index, tl.cdiv(block_size, TILE * BACKWARD_TILES))
        chunk_start = chunk * TILE * BACKWARD_TILES
        for row in range(first, end, JOB_SIZE):
            job = load_job(table + row, TRAITS)
            y, weights = select_channel(job.y, channel), _load_term_weights(job, block, channel)
            linear, products = (
                tl.zeros([TILE // LANES, LANES], tl.float32),
                tl.zeros([TILE // LANES, LANES], tl.float32),
            )
            for start in range(chunk_start, tl.minimum(chunk_start + TILE * BACKWARD_TILES, block_size), TILE):
                tile = get_tile_in_block(descriptor, block, get_pixel_offsets(start, TILE))
                gradient = load_float(y.gradient + tile.offset, tile.mask)
                linear += gradient
                products += gradient * (load_raw(x, tile) - x.mean)
                previous = load_previous_gradient(x, tile, descriptor.accumulates | (row != first))
                store_input_gradient(x, tile, gradient * weights + previous)
            add_gradient_sums(x, linear * weights, products * weights)
            if NEEDS_WEIGHT_GRADIENT:
                image = block * LANES + tl.arange(0, LANES)
                d_weights = tl.sum(products * x.scale + linear * (x.mean * x.scale + x.shift), 0)
                pointers = job.weight_gradient + image * image_stride + channel
                tl.atomic_add(pointers, d_weights, image < descriptor.images, sem="relaxed")
            if row + JOB_SIZE < end:
                tl.debug_barrier()  # the next job reads what this one has stored
