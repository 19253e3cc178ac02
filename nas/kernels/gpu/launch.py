"""Launches kernels, and holds what the feature maps of one forward pass have in common."""

import math
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from nas.kernels.backend import Backend
from nas.kernels.gpu.arguments import LANES, Job, Traits, encode_table
from nas.kernels.launch_config import LaunchConfig
from nas.kernels.types import Precision

ZERO_CHUNK_BYTES = 2**22
TABLE_CHUNK_WORDS = 2**17
DEFAULT_OPTIONS = {
    "num_stages": 1,
    "enable_fp_fusion": True,  # Triton 3.10 turns fused multiply-adds off by default
    "maxnreg": 255,  # the hardware's limit; without one, ptxas spills a few registers to reach a round count
}


class CapturedTables:
    """The job tables of one CUDA graph. They are uploaded once, after the capture, and not on every replay."""

    def __init__(self) -> None:
        self._chunks: list[tuple[Tensor, array]] = []
        self._allocation_stream = torch.cuda.Stream()

    def add(self, words: array, device: torch.device) -> Tensor:
        if not self._chunks or len(self._chunks[-1][1]) + len(words) > len(self._chunks[-1][0]):
            with torch.cuda.stream(self._allocation_stream):  # a graph reuses its own memory, which would overwrite it
                chunk = torch.empty(max(len(words), TABLE_CHUNK_WORDS), dtype=torch.int64, device=device)
            self._chunks.append((chunk, array("q")))
        chunk, contents = self._chunks[-1]
        start = len(contents)
        contents.extend(words)
        contents.extend([0] * (len(contents) % 2))  # 16-byte alignment, on which Triton specializes a kernel
        return chunk[start : start + len(words)]

    def upload(self) -> None:
        for chunk, contents in self._chunks:
            chunk[: len(contents)].copy_(torch.frombuffer(contents, dtype=torch.int64))


class Launcher:
    """The one place where kernels start. Subclasses record the launches or check their memory accesses."""

    def __init__(self) -> None:
        self._captured_tables: CapturedTables | None = None

    def launch(
        self, kernel: Any, grid: tuple[int, ...], groups: Sequence[Sequence[Job]], *arguments: Any, **options: Any
    ) -> None:
        """`groups` is passed here only for subclasses: the kernel reads them from the table in `arguments`."""
        kernel[grid](*arguments, **options)

    def upload_table(self, words: array, device: torch.device) -> Tensor:
        if self._captured_tables:
            return self._captured_tables.add(words, device)
        return torch.frombuffer(words, dtype=torch.int64).to(device, non_blocking=True)

    @contextmanager
    def capture_tables(self) -> Iterator[CapturedTables]:
        self._captured_tables = tables = CapturedTables()
        try:
            yield tables
        finally:
            self._captured_tables = None
        tables.upload()


class LaunchContext:
    """The batch size, device, precision and launch configuration of one forward pass and its backward pass."""

    def __init__(
        self, backend: Backend, launcher: Launcher, config: LaunchConfig, images: Tensor, precision: Precision
    ) -> None:
        self.backend, self.launcher, self.config, self.device = backend, launcher, config, images.device
        self.images, self.blocks = len(images), -(-len(images) // LANES.value)
        self.is_bfloat16 = precision == "bfloat16"
        self.dtype = torch.bfloat16 if self.is_bfloat16 else torch.float32
        self._traits = Traits(tl.bfloat16 if self.is_bfloat16 else tl.float32, precision)
        self._zeros = torch.empty(0)

    def allocate_zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Memory that kernels add to. It is cleared in chunks, since a launch costs more than a small array."""
        size = math.prod(shape) * dtype.itemsize
        if size > len(self._zeros):
            self._zeros = torch.zeros(max(size, ZERO_CHUNK_BYTES), dtype=torch.uint8, device=self.device)
        allocated, self._zeros = self._zeros[:size], self._zeros[size + -size % 16 :]
        return allocated.view(dtype).view(shape)

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
        """Launch a kernel that takes tensors directly."""
        self.launcher.launch(kernel, grid, (), *arguments, **DEFAULT_OPTIONS | options)

    def launch_jobs(
        self, kernel: Any, groups: Sequence[Sequence[Job]], channels: int, tiles: int, *arguments: Any, **options: Any
    ) -> None:
        """Launch one program for each group, channel and tile."""
        if groups:
            table = self.launcher.upload_table(encode_table(groups), self.device)
            grid, options = (tiles, channels, len(groups)), DEFAULT_OPTIONS | options
            self.launcher.launch(kernel, grid, groups, table, *arguments, TRAITS=self._traits, **options)
