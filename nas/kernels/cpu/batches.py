"""A batch in the kernels' layout: blocks of LANES images, with the images of a block innermost."""

import ctypes
import functools
import platform
from array import array
from collections.abc import Sequence

import numba
import torch
from torch import Tensor

from nas.kernels.backend import Backend
from nas.kernels.cpu.compiling import Kernel, run
from nas.kernels.cpu.records import Call, Input, Output
from nas.kernels.cpu.vectors import LANES

Record = tuple[int, ...]


class CpuBatch:
    """What the maps of one forward pass have in common: their images, their threads and their scratch memory."""

    def __init__(self, backend: Backend, images: int) -> None:
        self.backend, self.images, self.blocks = backend, images, -(-images // LANES)
        self.workers = torch.get_num_threads()
        self._scratch, self._scratch_size = torch.empty(0), 0
        _keep_freed_memory()
        if self.workers > 1:
            numba.set_num_threads(min(self.workers, numba.config.NUMBA_NUM_THREADS))
            torch.set_num_threads(self.workers)  # starting Numba's threads resets torch's

    def to_lanes(self, values: Tensor, repeat: bool = False) -> Tensor:
        """[images, ...] as [blocks, ..., LANES]. The last block is filled with zeros, or repeats the last image."""
        if spare := self.blocks * LANES - self.images:
            filling = values[-1:] if repeat else values.new_zeros(())
            values = torch.cat([values, filling.expand(spare, *values.shape[1:])])
        return values.unflatten(0, (self.blocks, LANES)).movedim(1, -1).clone(memory_format=torch.contiguous_format)

    def from_lanes(self, values: Tensor) -> Tensor:
        return values.movedim(-1, 1).contiguous().flatten(0, 1)[: self.images]

    def run(
        self,
        kernel: Kernel,
        inputs: Sequence[Input] = (),
        outputs: Sequence[Output] = (),
        jobs: Sequence[Record] = (),
        plan: Record = (),
        scratch: int = 0,
        alone: bool = False,
    ) -> None:
        """Run a kernel on every thread, or on this one `alone`. Each gets `scratch` pixels to work in."""
        if scratch > self._scratch_size:
            self._scratch, self._scratch_size = torch.zeros(self.workers, scratch, LANES, dtype=torch.float32), scratch
        tables = _table(inputs), _table(outputs), _table(jobs), array("q", plan)
        sizes = self.workers, self.blocks, self.images, self._scratch.data_ptr(), scratch, len(jobs)
        call = array("q", Call(*sizes, *[table.buffer_info()[0] for table in tables]))
        run(kernel, 1 if alone else self.workers, call.buffer_info()[0])


@functools.cache
def band_rows(height: int, most: int, tasks_per_band: int, workers: int) -> int:
    """How many rows of a map make a task: at most `most`, and few enough to share the work out evenly."""
    bands = -(-height // max(1, most))
    while 2 * bands < height and _idle_share(tasks_per_band * bands, workers) > 0.13:
        bands *= 2
    return -(-height // bands)


def _table(records: Sequence[Record]) -> array:
    numbers: list[int] = []
    for record in records:
        numbers += record
    return array("q", numbers)


def _idle_share(tasks: int, workers: int) -> float:
    return 1 - tasks / (-(-tasks // workers) * workers)


@functools.cache
def _keep_freed_memory() -> None:
    """glibc returns large blocks to the system, and faulting them in again on every step costs more than the sums."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)
