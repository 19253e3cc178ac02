"""Convolutions as matrix products, for dense layers and for the 1×1 half of separable ones.

A job's weights are [output channels, input channels × filter elements]. All jobs of a launch have one kernel size.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from nas.kernels.gpu.arguments import JOB_SIZE, LANES, Job, get_task, load_job
from nas.kernels.gpu.feature_map import GpuFeatureMap, group_by_input
from nas.kernels.gpu.launch import LaunchContext
from nas.kernels.gpu.load_store import (
    Tile,
    add_input_gradient,
    get_block_size,
    get_source_tile,
    get_target_tile,
    get_tile,
    load_factors,
    load_float,
    load_output_gradient,
    load_previous_gradient,
    load_raw,
    load_values,
    relu,
    select_channel,
    store_input_gradient,
    store_values,
)

MIN_DOT_SIZE = 16
MIN_TILES_PER_PROGRAM = 4  # of the weight gradient, whose programs each end in atomic additions


class Variant(NamedTuple):
    """What a matrix kernel is specialized on, besides its tile sizes."""

    kernel_size: int
    is_pointwise: bool  # 1×1 at stride 1, so that x and y have the same positions
    apply_relu: bool
    x_is_normalized: bool


def launch_forward(jobs: list[Job], apply_relu: bool) -> None:
    """The jobs' x and y are GpuFeatureMaps."""
    groups: dict[tuple, list[Job]] = {}
    for job in jobs:
        groups.setdefault(job.y[:3], []).append(job._replace(x=job.x.describe_input(), y=job.y.describe_output()))
    variant = _get_variant(jobs, apply_relu)
    _launch(_conv_forward_kernel, list(groups.values()), [job.y for job in jobs], variant)


def launch_input_gradient(jobs: list[Job], apply_relu: bool) -> None:
    """The jobs' x are GpuFeatureMaps, and their y describe the output gradient."""
    if jobs := [job for job in jobs if job.x.token is not None]:
        variant = _get_variant(jobs, apply_relu)
        groups = group_by_input(jobs, reads_values=apply_relu)
        _launch(_conv_input_gradient_kernel, groups, [job.x for job in jobs], variant)


def launch_weight_gradient(jobs: list[Job], d_weights: list[Tensor], apply_relu: bool) -> None:
    """Add to each job's entry of `d_weights`. The jobs are those of `launch_input_gradient`."""
    context, y, variant = jobs[0].x.context, jobs[0].y, _get_variant(jobs, apply_relu)
    config, tile_size = context.config.matmul, 2 * _get_depth(context)
    rows, row_parts = _split_channels(max(job.y.channels for job in jobs), config.max_channels)
    columns, column_parts = _split_channels(max(part[0].numel() for part in d_weights), config.max_channels)
    groups = [
        [job._replace(x=job.x.describe_input(), weights=None, weight_gradient=part)]
        for job, part in zip(jobs, d_weights, strict=True)
    ]
    tile_count = context.blocks * triton.cdiv(y.height * y.width * LANES.value, tile_size)
    programs = min(
        triton.cdiv(context.config.weight_gradient_programs, row_parts * column_parts * len(groups)),
        triton.cdiv(tile_count, MIN_TILES_PER_PROGRAM),
    )
    arguments = row_parts * column_parts, programs, row_parts, variant, rows, columns, tile_size
    context.launch_jobs(_conv_weight_gradient_kernel, groups, *arguments, num_warps=config.warps)


def _get_variant(jobs: list[Job], apply_relu: bool) -> Variant:
    size, is_pointwise = jobs[0].kernel_size, jobs[0].kernel_size == jobs[0].stride == 1
    # The rare layers that are not pointwise share the more general specialization.
    return Variant(size, is_pointwise, apply_relu, not is_pointwise or any(job.x.storage.norm for job in jobs))


def _launch(
    kernel: triton.JITFunction, groups: list[list[Job]], written: list[GpuFeatureMap], variant: Variant
) -> None:
    context = written[0].context
    config = context.config.matmul
    channels, parts = _split_channels(max(x.channels for x in written), config.max_channels)
    tile_size = config.tile_elements // channels
    arguments = parts, written[0].count_tiles(tile_size), variant, channels, tile_size, _get_depth(context)
    context.launch_jobs(kernel, groups, *arguments, num_warps=config.warps)


def _get_depth(context: LaunchContext) -> int:
    """Twice as many bfloat16 terms fit in the same registers."""
    return context.config.matmul.depth * (2 if context.is_bfloat16 else 1)


def _split_channels(channels: int, max_channels: int) -> tuple[int, int]:
    """How many channels one program takes, and how many programs that makes."""
    size = min(max(triton.next_power_of_2(channels), MIN_DOT_SIZE), max_channels)
    return size, triton.cdiv(channels, size)


@triton.jit
def _add_product(total: tl.tensor, left: tl.tensor, right: tl.tensor, TRAITS: tl.constexpr) -> tl.tensor:
    if TRAITS.precision == "bfloat16":
        return tl.dot(left.to(tl.bfloat16), right.to(tl.bfloat16), total)
    elif TRAITS.precision == "tf32":
        return tl.dot(left, right, total, input_precision="tf32")
    else:
        # Three TF32 products, of the leading and the trailing bits, are about as exact as one in float32.
        left_high, right_high = _truncate_to_tf32(left), _truncate_to_tf32(right)
        total = tl.dot(left - left_high, right_high, total, input_precision="tf32")
        total = tl.dot(left_high, right - right_high, total, input_precision="tf32")
        return tl.dot(left_high, right_high, total, input_precision="tf32")


@triton.jit
def _truncate_to_tf32(values: tl.tensor) -> tl.tensor:
    return (values.to(tl.int32, bitcast=True) & -(2**13)).to(tl.float32, bitcast=True)


@triton.jit
def _load_columns(job: Job, term: tl.tensor, tile: Tile, VARIANT: tl.constexpr) -> tl.tensor:
    """What the weights with the column indices `term` multiply at these positions of y."""
    SIZE: tl.constexpr = VARIANT.kernel_size
    x = select_channel(job.x, term // (SIZE * SIZE), VARIANT.x_is_normalized)
    if VARIANT.is_pointwise:
        values = load_values(x, tile)
    else:
        values = load_values(x, get_source_tile(job, tile, term // SIZE % SIZE, term % SIZE))
    return relu(values) if VARIANT.apply_relu else values


@triton.jit
def _conv_forward_kernel(
    table: tl.tensor,
    VARIANT: tl.constexpr,
    CHANNELS: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    TRAITS: tl.constexpr,
) -> None:
    first, end, part, tile_index = get_task(table)
    y = load_job(table + first, TRAITS).y
    outputs, tile = part * CHANNELS + tl.arange(0, CHANNELS)[:, None], get_tile(y, tile_index, TILE)
    total = tl.zeros([CHANNELS, TILE], tl.float32)
    for row in range(first, end, JOB_SIZE):
        job = load_job(table + row, TRAITS)
        term_count = job.x.channels * VARIANT.kernel_size * VARIANT.kernel_size
        for start in range(0, term_count, DEPTH):
            term = start + tl.arange(0, DEPTH)
            mask = (outputs < y.channels) & (term[None, :] < term_count)
            weights = load_float(job.weights + outputs * job.row_stride + term[None, :], mask)
            total = _add_product(total, weights, _load_columns(job, term[:, None], tile, VARIANT), TRAITS)
    store_values(select_channel(y, outputs), tile_index, total)


@triton.jit
def _conv_input_gradient_kernel(
    table: tl.tensor,
    VARIANT: tl.constexpr,
    CHANNELS: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    TRAITS: tl.constexpr,
) -> None:
    SIZE: tl.constexpr = VARIANT.kernel_size
    AREA: tl.constexpr = SIZE * SIZE
    first, end, part, tile_index = get_task(table)
    descriptor = load_job(table + first, TRAITS).x
    inputs, tile = part * CHANNELS + tl.arange(0, CHANNELS)[:, None], get_tile(descriptor, tile_index, TILE)
    total = tl.zeros([CHANNELS, TILE], tl.float32)
    for row in range(first, end, JOB_SIZE):
        job = load_job(table + row, TRAITS)
        factors = load_factors(job.y, tile)
        for start in range(0, job.y.channels * AREA, DEPTH):
            term = start + tl.arange(0, DEPTH)
            output, element = term // AREA, term % AREA
            offsets = (output * job.row_stride + element)[None, :] + inputs * AREA
            weights = load_float(job.weights + offsets, (output[None, :] < job.y.channels) & (inputs < job.x.channels))
            y = select_channel(job.y, output[:, None])
            if VARIANT.is_pointwise:
                gradient = load_output_gradient(y, tile, factors)
            else:
                target = get_target_tile(job, tile, element[:, None] // SIZE, element[:, None] % SIZE)
                gradient = load_output_gradient(y, target, factors)
            total = _add_product(total, weights, gradient, TRAITS)
    x = select_channel(descriptor, inputs, VARIANT.x_is_normalized)
    if VARIANT.apply_relu or VARIANT.x_is_normalized:
        raw = load_raw(x, tile)
    if VARIANT.apply_relu:
        total = tl.where(raw * x.scale + x.shift > 0, total, 0.0)
    if VARIANT.x_is_normalized:
        add_input_gradient(x, tile, raw, total)
    else:
        store_input_gradient(x, tile, total + load_previous_gradient(x, tile, descriptor.accumulates))


@triton.jit(do_not_specialize=["row_parts"])
def _conv_weight_gradient_kernel(
    table: tl.tensor,
    row_parts: tl.int32,
    VARIANT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
    TRAITS: tl.constexpr,
) -> None:
    """A program sums one block of the weight matrix over every n-th tile of positions."""
    first, _, part, first_tile = get_task(table)
    job = load_job(table + first, TRAITS)
    outputs = part % row_parts * ROWS + tl.arange(0, ROWS)[:, None]
    term = part // row_parts * COLUMNS + tl.arange(0, COLUMNS)
    y, total = select_channel(job.y, outputs), tl.zeros([ROWS, COLUMNS], tl.float32)
    tile_count = tl.cdiv(job.y.images, LANES) * tl.cdiv(get_block_size(job.y), TILE)
    for tile_index in range(first_tile, tile_count, tl.num_programs(0)):
        tile = get_tile(job.y, tile_index, TILE)
        gradient = load_output_gradient(y, tile, load_factors(job.y, tile))
        total = _add_product(total, gradient, _load_columns(job, term[:, None], tile, VARIANT).T, TRAITS)
    mask = y.exists & (term[None, :] < job.x.channels * VARIANT.kernel_size * VARIANT.kernel_size)
    tl.atomic_add(job.weight_gradient + outputs * job.row_stride + term[None, :], total, mask, sem="relaxed")
