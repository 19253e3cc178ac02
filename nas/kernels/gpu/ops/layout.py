"""Conversions between feature maps and tensors. The native layout is [blocks, channels, height, width, LANES]."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from nas.kernels.autograd import register_backward
from nas.kernels.gpu.arguments import LANES
from nas.kernels.gpu.feature_map import FeatureStorage, GpuFeatureMap, register_consumer
from nas.kernels.gpu.launch import LaunchContext
from nas.kernels.gpu.ops.weighted_sum import weighted_sum


def from_nchw(context: LaunchContext, images: Tensor) -> GpuFeatureMap:
    if padding := -context.images % LANES.value:
        images = F.pad(images, (0, 0, 0, 0, 0, 0, 0, padding))
    return _wrap_native(context, images.unflatten(0, (context.blocks, LANES.value)).movedim(1, -1))


def to_nchw(x: GpuFeatureMap) -> Tensor:
    return to_native(x).movedim(-1, 1).contiguous().flatten(0, 1)[: x.context.images]


def from_native(x: GpuFeatureMap, values: Tensor) -> GpuFeatureMap:
    return _wrap_native(x.context, values)


def to_native(x: GpuFeatureMap) -> Tensor:
    if x.storage.norm or not x.is_whole:
        x = weighted_sum([[x]])
    storage = x.storage

    def backward(gradient: Tensor, needs: Sequence[bool]) -> list[Tensor | None]:
        buffer, accumulates = storage.prepare_gradient(0, storage.channels)
        (Tensor.add_ if accumulates else Tensor.copy_)(buffer, gradient.transpose(0, 1))
        return []

    return register_consumer(backward, [x], result=storage.values.transpose(0, 1))


def split_channels(x: GpuFeatureMap, channels: int) -> tuple[GpuFeatureMap, GpuFeatureMap]:
    return x.slice_channels(0, channels), x.slice_channels(channels, x.channels - channels)


def _wrap_native(context: LaunchContext, values: Tensor) -> GpuFeatureMap:
    storage = FeatureStorage(context, values.detach().transpose(0, 1).to(context.dtype).contiguous())
    token = register_backward(lambda *_: [storage.pop_gradient().values.transpose(0, 1)], [], [values])
    return GpuFeatureMap(storage, 0, storage.channels, token)
