"""Feature maps in the kernels' layout, and the bookkeeping of their gradients.

NormState        the batch-norm sums and coefficients of one primitive's output
FeatureStorage   raw values, with their batch norm still to apply, and later their gradient
GpuFeatureMap    what a model holds: a channel range of a FeatureStorage, and its token in autograd's graph
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nas.kernels.autograd import Backward, register_backward
from nas.kernels.backend import Backend
from nas.kernels.gpu.arguments import COEFFICIENT_COUNT, LANES, SUM_SLOTS, Job, MapDescriptor
from nas.kernels.gpu.launch import LaunchContext


class NormState:
    def __init__(self, context: LaunchContext, channels: int) -> None:
        self.context = context
        self.coefficients = torch.empty(channels, COEFFICIENT_COUNT.value, dtype=torch.float32, device=context.device)
        self._sums: dict[int, Tensor] = {}

    def get_sums(self) -> Tensor:
        """The forward pass and each backward pass start from zero."""
        task_id = torch._C._current_graph_task_id()
        if task_id not in self._sums:
            shape = len(self.coefficients), SUM_SLOTS.value, 2
            self._sums = {task_id: self.context.allocate_zeros(*shape, dtype=torch.float64)}
        return self._sums[task_id]


class GradientView(NamedTuple):
    """A gradient whose channel c, for image i, is factors[i] × values[channel_index[c]]. None changes nothing."""

    values: Tensor
    channel_index: Tensor | None = None
    factors: Tensor | None = None


class FeatureStorage:
    def __init__(
        self,
        context: LaunchContext,
        values: Tensor,
        norm: NormState | None = None,
        norm_offset: int = 0,
        accepts_alias: bool = False,
    ) -> None:
        """`accepts_alias` says that the producer's backward kernel reads any GradientView, not only its own buffer."""
        self.context, self.values, self.norm, self.norm_offset = context, values, norm, norm_offset
        self.channels, _, self.height, self.width, _ = values.shape
        self.accepts_alias, self.consumer_count = accepts_alias, 0
        self._gradient: GradientView | None = None
        self._task_id: int | None = None

    def prepare_gradient(self, start: int, end: int) -> tuple[Tensor, bool]:
        """The gradient buffer of a channel range, and whether to add to it. If not, the caller must overwrite it."""
        gradient = self._get_own_gradient()
        accumulates = any(self._is_written[start:end])
        if accumulates:
            self._clear_unwritten(gradient, start, end)
        self._is_written[start:end] = [True] * (end - start)
        return gradient[start:end], accumulates

    def alias_gradient(self, gradient: GradientView) -> None:
        """The only consumer provides the whole gradient as a view of its own."""
        self._task_id, self._gradient = torch._C._current_graph_task_id(), gradient
        self._is_written = [True] * self.channels

    def pop_gradient(self) -> GradientView:
        """The sum of all consumers' contributions. The result must stay referenced until its kernels are launched."""
        self._clear_unwritten(self._get_own_gradient(), 0, self.channels)
        gradient, self._gradient = self._gradient, None
        assert gradient is not None
        return gradient

    def _get_own_gradient(self) -> Tensor:
        task_id = torch._C._current_graph_task_id()
        if self._gradient is None or self._task_id != task_id:  # an earlier backward pass may have stopped short
            self._task_id, self._gradient = task_id, GradientView(torch.empty_like(self.values))
            self._is_written = [False] * self.channels
        return self._gradient.values

    def _clear_unwritten(self, gradient: Tensor, start: int, end: int) -> None:
        for is_written, run in itertools.groupby(self._is_written[start:end]):
            length = len(list(run))
            if not is_written:
                gradient[start : start + length].zero_()
            start += length


class GpuFeatureMap(NamedTuple):
    storage: FeatureStorage
    start: int
    channels: int
    token: Tensor | None = None

    @property
    def backend(self) -> Backend:
        return self.storage.context.backend

    @property
    def context(self) -> LaunchContext:
        return self.storage.context

    @property
    def pixels(self) -> int:
        return self.storage.height * self.storage.width

    @property
    def is_whole(self) -> bool:
        return self.channels == self.storage.channels

    def slice_channels(self, start: int, channels: int) -> GpuFeatureMap:
        return GpuFeatureMap(self.storage, self.start + start, channels, self.token)

    def count_tiles(self, tile_size: int) -> int:
        """Tiles do not cross blocks."""
        return self.context.blocks * -(-self.pixels * LANES.value // tile_size)

    def describe_input(self) -> MapDescriptor:
        """For reading the values after batch norm."""
        return self.describe(raw=self._get_values(), coefficients=self._get_coefficients())

    def describe_output(self) -> MapDescriptor:
        """For writing the raw values."""
        return self.describe(raw=self._get_values(), sums=self._get_sums())

    def describe_input_gradient(self, reads_values: bool, is_aliased: bool = False) -> MapDescriptor:
        """For a backward kernel that writes each element of the gradient exactly once, unless it `is_aliased`."""
        sums = self._get_sums() if self.token is not None else None
        descriptor = self.describe_input() if reads_values or sums is not None else self.describe()
        if self.token is None or is_aliased:
            return descriptor._replace(sums=sums)
        gradient, accumulates = self.storage.prepare_gradient(self.start, self.start + self.channels)
        return descriptor._replace(sums=sums, gradient=gradient, accumulates=accumulates)

    def describe_output_gradient(self, gradient: GradientView) -> MapDescriptor:
        """For reading the gradient of the raw values, given that of the whole storage after batch norm."""
        values, index, factors = gradient
        channels = slice(self.start, self.start + self.channels)
        return (self.describe_input() if self.storage.norm else self.describe())._replace(
            gradient=values[channels] if index is None else values,
            channel_index=None if index is None else index[channels],
            factors=factors,
            factor_stride=0 if factors is None else factors.stride(0),
        )

    def describe(self, **tensors: Any) -> MapDescriptor:
        return MapDescriptor(self.channels, self.context.images, self.storage.height, self.storage.width, **tensors)

    def _get_values(self) -> Tensor:
        return self.storage.values if self.is_whole else self.storage.values[self.start : self.start + self.channels]

    def _get_coefficients(self) -> Tensor | None:
        return None if self.storage.norm is None else self._slice_norm(self.storage.norm.coefficients)

    def _get_sums(self) -> Tensor | None:
        return None if self.storage.norm is None else self._slice_norm(self.storage.norm.get_sums())

    def _slice_norm(self, tensor: Tensor) -> Tensor:
        start = self.storage.norm_offset + self.start
        return tensor[start : start + self.channels]


def allocate_maps(
    x: GpuFeatureMap, count: int, channels: int, stride: int = 1, normalized: bool = False, accepts_alias: bool = True
) -> list[GpuFeatureMap]:
    """Memory for `count` results of x. They share one batch norm, over their channels end to end."""
    context, height, width = x.context, -(-x.storage.height // stride), -(-x.storage.width // stride)
    shape = count, channels, context.blocks, height, width, LANES.value
    values = torch.empty(shape, dtype=context.dtype, device=context.device)
    norm = NormState(context, count * channels) if normalized else None
    storages = (FeatureStorage(context, part, norm, i * channels, accepts_alias) for i, part in enumerate(values))
    return [GpuFeatureMap(storage, 0, channels) for storage in storages]


def register_consumer(
    backward: Backward,
    inputs: Sequence[GpuFeatureMap],
    tensors: Sequence[Tensor | None] = (),
    result: Tensor | None = None,
) -> Any:
    """`register_backward`, and count the primitive as a consumer of each input."""
    for x in inputs:
        x.storage.consumer_count += 1
    return register_backward(backward, inputs, tensors, result)


def group_by_input(jobs: Sequence[Job], reads_values: bool) -> list[list[Job]]:
    """Groups for a backward kernel, from jobs whose x is still a GpuFeatureMap."""
    groups: dict[tuple[FeatureStorage, int, int], list[Job]] = {}
    for job in jobs:
        groups.setdefault(job.x[:3], []).append(job)
    descriptors = [group[0].x.describe_input_gradient(reads_values) for group in groups.values()]
    return [[job._replace(x=x) for job in group] for x, group in zip(descriptors, groups.values(), strict=True)]
