"""Stacks of separable units: the depthwise kernel, and then the 1×1 matrix kernel.

In the depthwise kernels each thread owns a vertical *strip* of pixels, so that it loads a filter column's inputs once
for all of the strip's rows.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import BatchNorm2d

from nas.kernels.gpu.arguments import JOB_SIZE, LANES, Job, MapDescriptor, divide, get_task, load_job
from nas.kernels.gpu.feature_map import FeatureStorage, GpuFeatureMap, GradientView, allocate_maps, group_by_input
from nas.kernels.gpu.load_store import (
    Channel,
    Tile,
    add_gradient_sums,
    get_target_tile,
    load_float,
    load_previous_gradient,
    load_raw,
    load_values,
    move_tile,
    relu,
    select_channel,
    store_input_gradient,
)
from nas.kernels.gpu.ops import matmul
from nas.kernels.gpu.ops.batch_norm import finish_outputs
from nas.kernels.types import ConvSpec

# (kernel size, dilation) of the built-in operations. They are compiled together, so one kernel serves all stacks.
STANDARD_FILTERS = ((3, 1), (3, 2), (5, 1), (5, 2))


def separable_conv2d(
    inputs: list[GpuFeatureMap], windows: list[ConvSpec], taps: Tensor, pointwise: Tensor, norm: BatchNorm2d
) -> list[GpuFeatureMap]:
    units, channels, _ = pointwise.shape
    context, config = inputs[0].context, inputs[0].context.config
    outputs = allocate_maps(inputs[0], units, channels, windows[0].stride, normalized=True)
    filtered = allocate_maps(outputs[0], units, channels)
    filter_sizes = [channels * window.kernel_size**2 for window in windows]
    filters = tuple(sorted({*STANDARD_FILTERS, *((window.kernel_size, window.dilation) for window in windows)}))
    depthwise_jobs = [
        Job(x, None, weights, None, 0, 0, *window, -window.padding)
        for x, weights, window in zip(inputs, taps.detach().split(filter_sizes), windows, strict=True)
    ]
    pointwise_jobs = [
        Job(None, y, weights, None, channels)
        for y, weights in zip(outputs, pointwise.detach().contiguous(), strict=True)
    ]

    def launch_depthwise(kernel: triton.JITFunction, groups: list[list[Job]], widths: list[int], *flags: bool) -> None:
        """Strips cover the rows of x, and the columns of the map that is written."""
        strips = max(
            triton.cdiv(x.storage.height, config.depthwise_rows) * w for x, w in zip(inputs, widths, strict=True)
        )
        tiles = triton.cdiv(context.blocks * strips * LANES.value, config.depthwise_tile)
        sizes = filters, config.depthwise_rows, config.depthwise_tile
        context.launch_jobs(kernel, groups, channels, tiles, *sizes, *flags, num_warps=config.depthwise_warps)

    groups = [
        [job._replace(x=job.x.describe_input(), y=y.describe_output())]
        for job, y in zip(depthwise_jobs, filtered, strict=True)
    ]
    launch_depthwise(_depthwise_forward_kernel, groups, [y.storage.width for y in outputs])
    matmul.launch_forward(_set_inputs(pointwise_jobs, filtered), apply_relu=False)
    saved = filtered if pointwise.requires_grad and torch.is_grad_enabled() else []  # for the 1×1 weights' gradient

    def backward(gradients: list[GradientView], needs: Sequence[bool]) -> list[Tensor | None]:
        d_taps = context.allocate_zeros(len(taps)) if needs[0] else None
        d_pointwise = context.allocate_zeros(*pointwise.shape) if needs[1] else None
        jobs = [j._replace(y=j.y.describe_output_gradient(g)) for j, g in zip(pointwise_jobs, gradients, strict=True)]
        if d_pointwise is not None:
            matmul.launch_weight_gradient(_set_inputs(jobs, saved), list(d_pointwise), apply_relu=False)
        # These only hold the depthwise results' gradient: the values give its shape, and any token requests one.
        between = [GpuFeatureMap(FeatureStorage(context, y.storage.values), 0, channels, taps) for y in outputs]
        matmul.launch_input_gradient(_set_inputs(jobs, between), apply_relu=False)
        d_filters = [None] * units if d_taps is None else d_taps.split(filter_sizes)
        jobs = [
            job._replace(y=y.describe_output_gradient(y.storage.pop_gradient()), weight_gradient=d_filter)
            for job, y, d_filter in zip(depthwise_jobs, between, d_filters, strict=True)
        ]
        widths = [x.storage.width for x in inputs]
        launch_depthwise(_depthwise_backward_kernel, group_by_input(jobs, reads_values=True), widths, needs[0])
        return [d_taps, d_pointwise]

    return finish_outputs(outputs, norm, backward, inputs, [taps, pointwise])


def _set_inputs(jobs: list[Job], inputs: list[GpuFeatureMap]) -> list[Job]:
    return [job._replace(x=x) for job, x in zip(jobs, inputs, strict=True)]


@triton.jit
def _count_strips(x: MapDescriptor, width: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    return tl.cdiv(x.images, LANES) * tl.cdiv(x.height, ROWS) * width * LANES


@triton.jit
def _get_strip_tops(
    x: MapDescriptor, width: tl.tensor, tile_index: tl.tensor, ROWS: tl.constexpr, TILE: tl.constexpr
) -> Tile:
    index = tile_index * TILE + tl.arange(0, TILE)
    line, column = divide(index // LANES, width)
    block, strip = divide(line, tl.cdiv(x.height, ROWS))
    return Tile(block, strip * ROWS, column, index % LANES, index, block * LANES < x.images)


@triton.jit
def _create_zero_rows(ROWS: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    rows: tl.tuple = ()
    for _ in tl.static_range(ROWS):
        rows += (tl.zeros([TILE], tl.float32),)
    return rows


@triton.jit
def _add_scaled_rows(totals: tl.tuple, factor: tl.tensor, rows: tl.tuple, FIRST: tl.constexpr) -> tl.tuple:
    sums: tl.tuple = ()
    for row in tl.static_range(len(totals)):
        sums += (totals[row] + factor * rows[FIRST + row],)
    return sums


@triton.jit
def _apply_filter(
    job: Job, x: Channel, top: Tile, start: tl.tensor, totals: tl.tuple, SIZE: tl.constexpr, DILATION: tl.constexpr
) -> tl.tuple:
    for right in range(SIZE):
        column = top.column * job.stride + job.origin + right * DILATION
        rows: tl.tuple = ()
        for row in tl.static_range(len(totals) + (SIZE - 1) * DILATION):
            rows += (relu(load_values(x, move_tile(job.x, top, top.row + job.origin + row, column, top.mask))),)
        for down in tl.static_range(SIZE):
            totals = _add_scaled_rows(totals, tl.load(job.weights + start + down * SIZE + right), rows, down * DILATION)
    return totals


@triton.jit
def _depthwise_forward_kernel(
    table: tl.tensor, FILTERS: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr, TRAITS: tl.constexpr
) -> None:
    first, _, channel, tile_index = get_task(table)
    job = load_job(table + first, TRAITS)
    if tile_index * TILE < _count_strips(job.x, job.y.width, ROWS):
        x, y = select_channel(job.x, channel), select_channel(job.y, channel)
        top, totals = _get_strip_tops(job.x, job.y.width, tile_index, ROWS, TILE), _create_zero_rows(ROWS, TILE)
        start = channel * job.kernel_size * job.kernel_size
        for kind in tl.static_range(len(FILTERS)):
            if (job.kernel_size == FILTERS[kind][0]) & (job.dilation == FILTERS[kind][1]):
                totals = _apply_filter(job, x, top, start, totals, FILTERS[kind][0], FILTERS[kind][1])
        shift = job.stride - 1  # at stride 2, the odd rows are discarded
        for row in tl.static_range(ROWS):
            tile = move_tile(job.y, top, (top.row + row) >> shift, top.column, top.mask & (row & shift == 0))
            tl.store(y.raw + tile.offset, totals[row], tile.mask)


@triton.jit
def _apply_transposed_filter(
    job: Job,
    y: Channel,
    top: Tile,
    inputs: tl.tuple,
    start: tl.tensor,
    totals: tl.tuple,
    SIZE: tl.constexpr,
    DILATION: tl.constexpr,
    NEEDS_WEIGHT_GRADIENT: tl.constexpr,
) -> tl.tuple:
    for right in range(SIZE):
        rows: tl.tuple = ()
        for row in tl.static_range(len(totals) + (SIZE - 1) * DILATION):
            source = Tile(top.block, top.row + row, top.column, top.lane, top.offset, top.mask)
            target = get_target_tile(job, source, SIZE - 1, right)
            rows += (load_float(y.gradient + target.offset, target.mask),)
        for up in tl.static_range(SIZE):
            element = start + (SIZE - 1 - up) * SIZE + right
            totals = _add_scaled_rows(totals, tl.load(job.weights + element), rows, up * DILATION)
            if NEEDS_WEIGHT_GRADIENT:
                products = tl.zeros_like(totals[0])
                for row in tl.static_range(len(totals)):
                    products += inputs[row] * rows[up * DILATION + row]
                tl.atomic_add(job.weight_gradient + element, tl.sum(products), sem="relaxed")
    return totals


@triton.jit
def _depthwise_backward_kernel(
    table: tl.tensor,
    FILTERS: tl.constexpr,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
    NEEDS_WEIGHT_GRADIENT: tl.constexpr,
    TRAITS: tl.constexpr,
) -> None:
    first, end, channel, tile_index = get_task(table)
    descriptor = load_job(table + first, TRAITS).x
    if tile_index * TILE < _count_strips(descriptor, descriptor.width, ROWS):
        x, top = (
            select_channel(descriptor, channel),
            _get_strip_tops(descriptor, descriptor.width, tile_index, ROWS, TILE),
        )
        totals = _create_zero_rows(ROWS, TILE)
        inputs: tl.tuple = ()
        if NEEDS_WEIGHT_GRADIENT:
            for row in tl.static_range(ROWS):
                inputs += (relu(load_values(x, move_tile(descriptor, top, top.row + row, top.column, top.mask))),)
        for job_row in range(first, end, JOB_SIZE):
            job = load_job(table + job_row, TRAITS)
            y, start = select_channel(job.y, channel), channel * job.kernel_size * job.kernel_size
            for kind in tl.static_range(len(FILTERS)):
                if (job.kernel_size == FILTERS[kind][0]) & (job.dilation == FILTERS[kind][1]):
                    totals = _apply_transposed_filter(
                        job, y, top, inputs, start, totals, FILTERS[kind][0], FILTERS[kind][1], NEEDS_WEIGHT_GRADIENT
                    )
        # All loads come before the first store, which the compiler could not move them past.
        gradients: tl.tuple = ()
        linear, products = tl.zeros([TILE], tl.float32), tl.zeros([TILE], tl.float32)
        for row in tl.static_range(ROWS):
            tile = move_tile(descriptor, top, top.row + row, top.column, top.mask)
            raw = load_raw(x, tile)
            gradient = tl.where(tile.mask & (raw * x.scale + x.shift > 0), totals[row], 0.0)
            linear += gradient
            products += gradient * (raw - x.mean)
            gradients += (gradient + load_previous_gradient(x, tile, descriptor.accumulates),)
        for row in tl.static_range(ROWS):
            store_input_gradient(x, move_tile(descriptor, top, top.row + row, top.column, top.mask), gradients[row])
        add_gradient_sums(x, linear, products)
