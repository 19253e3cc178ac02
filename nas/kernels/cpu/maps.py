"""Feature maps in the kernels' layout, and how their gradients travel.

Buffer      bare memory
Planes      one primitive's output: a Buffer, its batch norm, and later its gradient
CpuMaps     what a model holds: some channels of Planes, and their place in autograd's graph
Channels    the same as a reader keeps it for the backward pass; it gives the kernel's `Input`
"""

import ctypes
import functools
import math
from array import array
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nas.kernels.backend import Backend
from nas.kernels.cpu.batches import CpuBatch
from nas.kernels.cpu.records import NORM_SIZE, SCALE, Input, Output
from nas.kernels.cpu.vectors import CACHE_LINE, LANES

PIXEL_BYTES = 4 * LANES
NORM_BYTES = 4 * NORM_SIZE
SUMS_BYTES = 16


def empty(*shape: int) -> Tensor:
    return torch.empty(*shape, dtype=torch.float32)


def zeros(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.float32)


def address(tensor: Tensor | None) -> int:
    """Where a kernel finds a tensor's numbers."""
    if tensor is None:
        return 0
    if tensor.dtype != torch.float32 or not tensor.is_cpu or not tensor.is_contiguous():
        raise TypeError("with float32 images on the CPU, the model's weights must be contiguous float32 on the CPU")
    return tensor.data_ptr()


@functools.cache
def neutral(channels: int) -> tuple[Tensor, Tensor, Tensor]:
    """The norm, positions and factor that change nothing."""
    norm = zeros(channels, NORM_SIZE)
    norm[:, SCALE] = 1
    return norm, torch.arange(channels), zeros(LANES) + 1


class Buffer:
    """Memory for maps. Torch's aligned allocations do not fit the holes that they leave, so the heap would grow."""

    __slots__ = ("_floats", "_shape", "address")

    def __init__(self, shape: tuple[int, ...], values: Tensor | None = None) -> None:
        self._shape = shape
        if values is None:
            self._floats = np.empty(math.prod(shape) + CACHE_LINE // 4, np.float32)
            self.address = -(-ctypes.addressof(ctypes.c_char.from_buffer(self._floats.data)) // CACHE_LINE) * CACHE_LINE
        else:
            self._floats, self.address = values.numpy().reshape(-1), address(values)

    def tensor(self) -> Tensor:
        start = (self.address - self._floats.ctypes.data) // 4
        return torch.from_numpy(self._floats[start : start + math.prod(self._shape)].reshape(self._shape))


class Gradient(NamedTuple):
    """The gradient of some Planes: channel c is factor[c] × channel positions[c] of the buffer.

    Usually the buffer is their own. Where one sum is their only reader, it is that sum's, which saves writing one.
    """

    buffer: Buffer
    channels: int  # of the buffer
    positions: int
    factor: int
    factor_block_pitch: int = 0
    factor_channel_pitch: int = 0
    tables: tuple[Tensor, ...] = ()  # keeps the memory of positions and factor alive


class Planes:
    """The memory of some maps, [blocks, channels, height, width, LANES]: raw, with their batch norm still to apply."""

    def __init__(
        self,
        batch: CpuBatch,
        channels: int,
        height: int,
        width: int,
        normalised: bool = False,
        values: Tensor | None = None,
        borrows: bool = True,
    ) -> None:
        """`borrows` says that the writer applies a Gradient's positions and factor, as `read_gradient` does."""
        self.batch, self.channels, self.height, self.width = batch, channels, height, width
        self.shape = batch.blocks, channels, height, width, LANES
        self.values, self.readers = Buffer(self.shape, values), 0
        self.borrows = borrows
        self.gradient: Buffer | Gradient | None = None
        self._backward_pass: int | None = None
        if normalised:
            self._small = array("d", bytes((batch.workers * SUMS_BYTES + NORM_BYTES) * channels))
            self.sums = self._small.buffer_info()[0]
            self.norm = self.sums + batch.workers * SUMS_BYTES * channels
        else:
            self.sums, self.norm = 0, neutral(channels)[0].data_ptr()

    def output(self, gradient: Gradient | None = None) -> Output:
        """The record for the writer's kernel. It holds only addresses, so keep the gradient until that has run."""
        forward = self.values.address, self.norm, self.channels, self.height, self.width, self.sums
        if gradient is None:
            return Output(*forward)
        buffer, channels, positions, factor, block_pitch, channel_pitch, _ = gradient
        return Output(*forward, buffer.address, channels, positions, factor, block_pitch, channel_pitch)

    def begin_backward(self) -> None:
        """Forget what the forward pass, or a backward pass that stopped short of these maps, left here."""
        current = torch._C._current_graph_task_id()
        if self._backward_pass != current:
            self._backward_pass, self.gradient = current, None
            if self.sums:
                ctypes.memset(self.sums, 0, self.norm - self.sums)

    def new_gradient(self, cleared: bool) -> Buffer:
        gradient = Buffer(self.shape)
        if cleared:
            gradient.tensor().zero_()
        return gradient

    def take_gradient(self) -> Gradient:
        """All that the readers have added up, or what the only one has lent."""
        self.begin_backward()
        gradient, self.gradient = self.gradient, None
        if isinstance(gradient, Gradient):
            return gradient
        _, positions, factor = neutral(self.channels)
        buffer = gradient or self.new_gradient(cleared=True)
        return Gradient(buffer, self.channels, positions.data_ptr(), factor.data_ptr())


class Channels(NamedTuple):
    """Some neighbouring channels of planes, as one primitive reads them."""

    planes: Planes
    first: int
    channels: int
    needs_gradient: bool

    def input(self, gradient: int = 0, fresh: bool = False) -> Input:
        planes, first, count, needs_gradient = self
        offset = first * planes.height * planes.width * PIXEL_BYTES
        return Input(
            planes.values.address + offset,
            planes.norm + first * NORM_BYTES,
            count,
            planes.channels,
            planes.height,
            planes.width,
            gradient and gradient + offset,
            fresh,
            needs_gradient and planes.sums and planes.sums + first * SUMS_BYTES,
        )

    def gradient_input(self, covered: bool) -> Input:
        """For a backward kernel. If it writes each pixel exactly once (`covered`), a new buffer needs no clearing."""
        if not self.needs_gradient:
            return self.input()
        planes = self.planes
        planes.begin_backward()
        fresh = planes.gradient is None and covered and self.channels == planes.channels
        if planes.gradient is None:
            planes.gradient = planes.new_gradient(cleared=not fresh)
        assert isinstance(planes.gradient, Buffer)
        return self.input(planes.gradient.address, fresh)

    @property
    def can_borrow(self) -> bool:
        """Whether this reader alone decides the planes' whole gradient, and their writer can take it on loan."""
        planes = self.planes
        return self.needs_gradient and planes.borrows and planes.readers == 1 and self.channels == planes.channels

    def lend(self, gradient: Gradient) -> Input:
        """In place of `gradient_input`: the backward kernel is then given nowhere to write."""
        self.planes.begin_backward()
        self.planes.gradient = gradient
        return self.input()


class CpuMaps:
    """What models hold in place of a tensor."""

    __slots__ = ("channels", "first", "planes", "token")

    def __init__(self, planes: Planes, token: Tensor | None, first: int = 0, count: int | None = None) -> None:
        self.planes, self.token, self.first = planes, token, first
        self.channels = planes.channels if count is None else count

    @property
    def backend(self) -> Backend:
        return self.planes.batch.backend

    def add_reader(self) -> Channels:
        self.planes.readers += 1
        return Channels(self.planes, self.first, self.channels, self.token is not None)
