"""Loads and stores tiles. Batch norm is applied while loading, and its sums are accumulated while storing.

An *offset* counts through one channel: its blocks, rows, columns and lanes. A kernel works on a tile of offsets, either
in one channel (a scalar index) or in several (a column of indices). The last block may have lanes without an image:
their values are finite and their gradients are zero.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from nas.kernels.gpu.arguments import (
    COEFFICIENT_COUNT,
    LANES,
    MEAN,
    OFFSET,
    SCALE,
    SHIFT,
    SLOPE,
    SUM_SLOTS,
    Job,
    MapDescriptor,
    divide,
    is_present,
)


class Tile(NamedTuple):
    """Positions in one block. The compiler removes the fields that a kernel does not use."""

    block: Any
    row: Any
    column: Any
    lane: Any
    offset: Any
    mask: Any  # false outside the feature map


class Channel(NamedTuple):
    descriptor: MapDescriptor
    exists: Any
    raw: Any
    gradient: Any
    sums: Any
    scale: Any
    shift: Any
    mean: Any
    slope: Any
    offset: Any


@triton.jit
def get_block_size(x: MapDescriptor) -> tl.tensor:
    return x.height * x.width * LANES


@triton.jit
def get_channel_size(x: MapDescriptor) -> tl.tensor:
    return tl.cdiv(x.images, LANES) * get_block_size(x)


@triton.jit
def get_tile(x: MapDescriptor, index: tl.tensor, SIZE: tl.constexpr) -> Tile:
    block, part = divide(index, tl.cdiv(get_block_size(x), SIZE))
    return get_tile_in_block(x, block, part * SIZE + tl.arange(0, SIZE))


@triton.jit
def get_tile_in_block(x: MapDescriptor, block: tl.tensor, offset: tl.tensor) -> Tile:
    row, column = divide(offset // LANES, x.width)
    return Tile(block, row, column, offset % LANES, block * get_block_size(x) + offset, offset < get_block_size(x))


@triton.jit
def move_tile(x: MapDescriptor, tile: Tile, row: tl.tensor, column: tl.tensor, mask: tl.tensor) -> Tile:
    """The same images at other pixels of x, masked where those are padding."""
    offset = ((tile.block * x.height + row) * x.width + column) * LANES + tile.lane
    in_bounds = (row.to(tl.uint32) < x.height) & (column.to(tl.uint32) < x.width)  # a negative one wraps around
    return Tile(tile.block, row, column, tile.lane, offset, mask & in_bounds)


@triton.jit
def get_source_tile(job: Job, y: Tile, down: tl.tensor, right: tl.tensor) -> Tile:
    """The positions of x that the filter element (down, right) reads for these positions of y."""
    row = y.row * job.stride + job.origin + down * job.dilation
    return move_tile(job.x, y, row, y.column * job.stride + job.origin + right * job.dilation, y.mask)


@triton.jit
def get_target_tile(job: Job, x: Tile, down: tl.tensor, right: tl.tensor) -> Tile:
    """The inverse: the positions of y for which the filter element (down, right) reads these positions of x."""
    row, column = x.row - job.origin - down * job.dilation, x.column - job.origin - right * job.dilation
    shift = job.stride - 1
    return move_tile(job.y, x, row >> shift, column >> shift, x.mask & ((row | column) & shift == 0))


@triton.jit
def get_image_index(tile: Tile) -> tl.tensor:
    return tile.block * LANES + tile.lane


@triton.jit
def select_channel(x: MapDescriptor, index: tl.tensor, MAY_BE_NORMALIZED: tl.constexpr = True) -> Channel:
    exists = index < x.channels
    coefficients = x.coefficients + index * COEFFICIENT_COUNT
    is_normalized = exists & is_present(x.coefficients) & MAY_BE_NORMALIZED
    return Channel(
        x,
        exists,
        x.raw + index.to(tl.int64) * get_channel_size(x),
        x.gradient + get_reordered_channel(x, index) * get_channel_size(x),
        x.sums + (index * SUM_SLOTS + tl.program_id(0) % SUM_SLOTS) * 2,
        tl.load(coefficients + SCALE, is_normalized, 1.0),
        tl.load(coefficients + SHIFT, is_normalized, 0.0),
        tl.load(coefficients + MEAN, is_normalized, 0.0),
        tl.load(coefficients + SLOPE, is_normalized, 0.0),
        tl.load(coefficients + OFFSET, is_normalized, 0.0),
    )


@triton.jit
def get_reordered_channel(x: MapDescriptor, index: tl.tensor) -> tl.tensor:
    return tl.load(x.channel_index + index, (index < x.channels) & is_present(x.channel_index), index.to(tl.int64))


@triton.jit
def relu(values: tl.tensor) -> tl.tensor:
    return tl.maximum(values, 0.0, tl.PropagateNan.ALL)  # a NaN must reach the loss, which the trainer checks


@triton.jit
def load_float(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointers, mask, 0.0).to(tl.float32)


@triton.jit
def load_raw(x: Channel, tile: Tile) -> tl.tensor:
    """The values before batch norm; zero where they are masked or the descriptor omits them."""
    return load_float(x.raw + tile.offset, tile.mask & x.exists & is_present(x.descriptor.raw))


@triton.jit
def load_values(x: Channel, tile: Tile) -> tl.tensor:
    """The values after batch norm; zero where they are masked."""
    return load_float(x.raw + tile.offset, tile.mask & x.exists) * x.scale + tl.where(tile.mask, x.shift, 0.0)


@triton.jit
def store_values(y: Channel, tile_index: tl.tensor, raw: tl.tensor) -> None:
    SIZE: tl.constexpr = raw.shape[len(raw.shape) - 1]
    block, part = divide(tile_index, tl.cdiv(get_block_size(y.descriptor), SIZE))
    tile = get_tile(y.descriptor, tile_index, SIZE)
    raw = raw.to(y.raw.dtype.element_ty)
    tl.store(y.raw + tile.offset, raw, tile.mask & y.exists)
    if is_present(y.descriptor.sums):
        is_image = tile.mask & (get_image_index(tile) < y.descriptor.images)
        pixel_count = tl.minimum(get_block_size(y.descriptor) - part * SIZE, SIZE) // LANES
        count = pixel_count * tl.minimum(y.descriptor.images - block * LANES, LANES)
        # Squares are taken about the tile's mean, as float32 would lose a small variance beside a large mean.
        mean = _sum_positions(y, tl.where(is_image, raw.to(tl.float32), 0.0)) / count
        centered = tl.where(is_image, raw.to(tl.float32) - mean, 0.0)
        linear = mean.to(tl.float64) * count
        _add_to_sums(y, linear, _sum_positions(y, centered * centered) + linear * mean)


@triton.jit
def load_factors(y: MapDescriptor, tile: Tile) -> tl.tensor:
    image = get_image_index(tile)
    return tl.load(y.factors + image * y.factor_stride, (image < y.images) & is_present(y.factors), 1.0)


@triton.jit
def load_output_gradient(y: Channel, tile: Tile, factors: tl.tensor) -> tl.tensor:
    """The gradient of the raw values; zero where they are masked. `factors` comes from `load_factors`."""
    gradient = load_float(y.gradient + tile.offset, tile.mask & y.exists) * factors
    is_image = tile.mask & (get_image_index(tile) < y.descriptor.images)
    return tl.where(is_image, y.scale * gradient + (y.slope * load_raw(y, tile) + y.offset), 0.0)


@triton.jit
def load_previous_gradient(x: Channel, tile: Tile, accumulates: tl.tensor) -> tl.tensor:
    """What other consumers have added to the gradient of x."""
    return load_float(x.gradient + tile.offset, tile.mask & x.exists & is_present(x.descriptor.gradient) & accumulates)


@triton.jit
def store_input_gradient(x: Channel, tile: Tile, gradient: tl.tensor) -> None:
    tl.store(x.gradient + tile.offset, gradient, tile.mask & x.exists & is_present(x.descriptor.gradient))


@triton.jit
def add_gradient_sums(x: Channel, gradient: tl.tensor, products: tl.tensor) -> None:
    """`products` is gradient·(raw − mean)."""
    if is_present(x.descriptor.sums):
        _add_to_sums(x, _sum_positions(x, gradient), _sum_positions(x, products))


@triton.jit
def add_input_gradient(x: Channel, tile: Tile, raw: tl.tensor, gradient: tl.tensor) -> None:
    """`gradient` is that of the values after batch norm, and is zero where the tile is masked."""
    store_input_gradient(x, tile, gradient + load_previous_gradient(x, tile, x.descriptor.accumulates))
    add_gradient_sums(x, gradient, gradient * (raw - x.mean))


@triton.jit
def _sum_positions(channel: Channel, values: tl.tensor) -> tl.tensor:
    return tl.sum(values, 1, keep_dims=True) if len(channel.exists.shape) == 2 else tl.sum(values)


@triton.jit
def _add_to_sums(channel: Channel, first: tl.tensor, second: tl.tensor) -> None:
    tl.atomic_add(channel.sums, first.to(tl.float64), channel.exists, sem="relaxed")
    tl.atomic_add(channel.sums + 1, second.to(tl.float64), channel.exists, sem="relaxed")
