"""How the host describes work to a kernel: one table of 64-bit integers, with tensors given by address.

A *job* maps some channels x to some channels y. Jobs that write the same channels form a *group*. One program runs all
jobs of a group for one *tile* of positions, so no two programs write the same element.

The host fills `MapDescriptor` and `Job` with tensors, None and integers. A kernel reads them back as pointers, which
are null for None, and scalars.
"""

from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

LANES = tl.constexpr(16)  # images in a block. Feature maps are stored as [channels, blocks, height, width, LANES].
SUM_SLOTS = tl.constexpr(8)  # copies of each batch-norm sum, so that atomic additions rarely share an address

# The coefficients of a normalized channel. Its value is SCALE·raw + SHIFT, and the gradient of its raw elements is
# SCALE·gradient + SLOPE·raw + OFFSET.
SCALE, SHIFT, MEAN, INVERSE_STD, SLOPE, OFFSET, COEFFICIENT_COUNT = map(tl.constexpr, range(7))


class Traits(NamedTuple):
    """What every kernel with a job table is specialized on."""

    dtype: Any
    precision: str


class MapDescriptor(NamedTuple):
    """Adjacent channels of a feature map. It lists only the tensors that the kernel accesses."""

    channels: Any
    images: Any
    height: Any
    width: Any
    raw: Any = None  # the values before batch norm
    coefficients: Any = None
    sums: Any = None  # forward: Σ raw and Σ raw²; backward: Σ gradient and Σ gradient·(raw − mean)
    gradient: Any = None
    accumulates: Any = False  # whether `gradient` already holds the contribution of another consumer
    channel_index: Any = None  # where each channel is in `gradient`, or in `raw` for a reordered sum
    factors: Any = None  # multiply `gradient`, one for each image
    factor_stride: Any = 0


class Job(NamedTuple):
    x: Any
    y: Any
    weights: Any = None
    weight_gradient: Any = None
    row_stride: Any = 0  # of both weight tensors
    column_stride: Any = 0
    kernel_size: Any = 1
    stride: Any = 1  # 1 or 2
    dilation: Any = 1
    origin: Any = 0  # the row and column of x under the first weight, for y's first pixel


DESCRIPTOR_SIZE = tl.constexpr(len(MapDescriptor._fields))
JOB_SIZE = tl.constexpr(2 * len(MapDescriptor._fields) + len(Job._fields) - 2)


def encode_table(groups: Sequence[Sequence[Job]]) -> array:
    """The offset of each group and of the end, followed by the jobs."""
    table = [len(groups) + 1]
    for jobs in groups:
        table.append(table[-1] + len(jobs) * JOB_SIZE.value)
    for jobs in groups:
        for x, y, *rest in jobs:
            table += [field.data_ptr() if isinstance(field, Tensor) else field or 0 for field in (*x, *y, *rest)]
    return array("q", table)


@triton.jit
def get_task(table: tl.tensor) -> tuple[tl.tensor, ...]:
    """The table offsets where this program's jobs begin and end, its channel index and its tile index."""
    channel_count, group_count = tl.num_programs(1), tl.num_programs(2)
    program = tl.program_id(0) + tl.num_programs(0) * (tl.program_id(1) + channel_count * tl.program_id(2))
    rest, group = divide(program, group_count)  # the group varies fastest, so that shared inputs stay in the cache
    tile, channel = divide(rest, channel_count)
    return _load_integer(table + group), _load_integer(table + group + 1), channel, tile


@triton.jit
def divide(dividend: tl.tensor, divisor: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """`divmod` of non-negative integers, which is faster unsigned."""
    quotient = (tl.cast(dividend, tl.uint32) // tl.cast(divisor, tl.uint32)).to(tl.int32)
    return quotient, dividend - quotient * divisor


@triton.jit
def is_present(pointer: tl.tensor) -> tl.tensor:
    return pointer.to(tl.int64) != 0


@triton.jit
def load_job(row: tl.tensor, TRAITS: tl.constexpr) -> Job:
    rest = row + 2 * DESCRIPTOR_SIZE
    return Job(
        _load_descriptor(row, TRAITS),
        _load_descriptor(row + DESCRIPTOR_SIZE, TRAITS),
        _load_pointer(rest, tl.float32),
        _load_pointer(rest + 1, tl.float32),
        _load_integer(rest + 2),
        _load_integer(rest + 3),
        _load_integer(rest + 4),
        _load_integer(rest + 5),
        _load_integer(rest + 6),
        _load_integer(rest + 7),
    )


@triton.jit
def _load_descriptor(row: tl.tensor, TRAITS: tl.constexpr) -> MapDescriptor:
    return MapDescriptor(
        _load_integer(row),
        _load_integer(row + 1),
        _load_integer(row + 2),
        _load_integer(row + 3),
        _load_aligned_pointer(row + 4, TRAITS.dtype),
        _load_pointer(row + 5, tl.float32),
        _load_pointer(row + 6, tl.float64),
        _load_aligned_pointer(row + 7, TRAITS.dtype),
        _load_integer(row + 8) != 0,
        _load_pointer(row + 9, tl.int64),
        _load_pointer(row + 10, tl.float32),
        _load_integer(row + 11),
    )


@triton.jit
def _load_pointer(address: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    return tl.load(address).to(tl.pointer_type(DTYPE))


@triton.jit
def _load_aligned_pointer(address: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """The hint allows 16-byte accesses. It must be on the cast itself: one on a call's result is lost in inlining."""
    return tl.multiple_of(tl.load(address).to(tl.pointer_type(DTYPE)), 16)


@triton.jit
def _load_integer(address: tl.tensor) -> tl.tensor:
    return tl.load(address).to(tl.int32)
