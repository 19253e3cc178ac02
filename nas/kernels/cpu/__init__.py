"""The primitives as Numba kernels, for float32 on a CPU. docs/architecture.md explains how they work."""

from contextlib import AbstractContextManager, nullcontext

from torch import Tensor

from nas.kernels import reference
from nas.kernels.cpu import averaging, compiling, convolution, dropping, mixing, pooling, separables, tensors
from nas.kernels.cpu.batches import CpuBatch
from nas.kernels.cpu.maps import CpuMaps


class NumbaBackend:
    name = "numba"

    @property
    def compile_seconds(self) -> float:
        return sum(compiling.compile_times)

    def capture_context(self) -> AbstractContextManager[object]:
        return nullcontext()

    def from_nchw(self, images: Tensor) -> CpuMaps:
        return tensors.from_nchw(CpuBatch(self, len(images)), images)

    def from_nchw_like(self, x: CpuMaps, images: Tensor) -> CpuMaps:
        return tensors.from_nchw(x.planes.batch, images)

    def channel_gate(self, parts: list[CpuMaps], weights: list[Tensor]) -> Tensor:
        return reference.apply_mlp(averaging.global_avg_pool(parts), weights).sigmoid()

    to_nchw = staticmethod(tensors.to_nchw)
    from_native = staticmethod(tensors.from_native)
    to_native = staticmethod(tensors.to_native)
    split_channels = staticmethod(tensors.split_channels)
    conv2d = staticmethod(convolution.conv2d)
    factorized_reduce = staticmethod(convolution.factorized_reduce)
    separable_conv2d = staticmethod(separables.separable_conv2d)
    max_pool = staticmethod(pooling.max_pool)
    avg_pool = staticmethod(pooling.avg_pool)
    max_pool_2x2 = staticmethod(pooling.max_pool_2x2)
    batch_norm = staticmethod(pooling.batch_norm)
    weighted_sum = staticmethod(mixing.weighted_sum)
    dropout = staticmethod(dropping.dropout)
    global_avg_pool = staticmethod(averaging.global_avg_pool)
