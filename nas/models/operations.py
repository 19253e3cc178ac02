"""The operations that an edge can hold. `affine` is true in the final network and false in the supernet."""

import pkgutil
from typing import Any, ClassVar

import torch
from torch import nn
from torch.nn import BatchNorm2d

from nas import kernels
from nas.errors import NasError
from nas.kernels import ConvSpec, FeatureMap
from nas.models.layers import FactorizedReduce
from nas.space import OPERATIONS


class Operation(nn.Module):
    """An operation written in primitives."""


class Zero(nn.Module):
    def __init__(self, channels: int, stride: int, affine: bool) -> None:
        super().__init__()
        self.stride = stride

    def forward(self, x: FeatureMap) -> FeatureMap:
        return 0 * x[:, :, :: self.stride, :: self.stride]


class Skip(Operation):
    def __init__(self, channels: int, stride: int, affine: bool) -> None:
        super().__init__()
        self.reduce = FactorizedReduce(channels, channels, affine) if stride == 2 else None

    def forward(self, x: FeatureMap) -> FeatureMap:
        return self.reduce(x) if self.reduce else x


class Pool(Operation):
    """A pool has no weights, so all edges that leave one state share its result."""

    def __init__(self, channels: int, stride: int, affine: bool) -> None:
        super().__init__()
        self.stride = stride
        self.norm = None if affine else BatchNorm2d(channels, affine=affine)


class MaxPool(Pool):
    def forward(self, x: FeatureMap) -> FeatureMap:
        return kernels.max_pool(x, self.stride, self.norm)


class AvgPool(Pool):
    def forward(self, x: FeatureMap) -> FeatureMap:
        return kernels.avg_pool(x, self.stride, self.norm)


class DoublePool(Pool):
    def forward(self, x: FeatureMap) -> FeatureMap:
        both = kernels.weighted_sum([[kernels.max_pool(x, self.stride, None), kernels.avg_pool(x, self.stride, None)]])
        return kernels.batch_norm(both, self.norm) if self.norm else both


class Separable:
    """`units` times: ReLU → depthwise convolution → 1×1 convolution → batch norm. The first unit has the stride.

    This only describes an operation: a node runs all its units together, through `kernels.separable_conv2d`.
    The CPU kernels take a dilation of 1 or 2.
    """

    size: ClassVar[int]
    dilation: ClassVar[int]
    units: ClassVar[int]

    @classmethod
    def windows(cls, stride: int) -> list[ConvSpec]:
        return [ConvSpec(cls.size, stride if unit == 0 else 1, cls.dilation) for unit in range(cls.units)]


class SepConv3(Separable):
    size, dilation, units = 3, 1, 2


class SepConv5(Separable):
    size, dilation, units = 5, 1, 2


class DilConv3(Separable):
    size, dilation, units = 3, 2, 1


class DilConv5(Separable):
    size, dilation, units = 5, 2, 1


class Ordinary(Operation):
    """Any module on NCHW tensors, as an operation."""

    def __init__(self, module: nn.Module, stride: int) -> None:
        super().__init__()
        self.module, self.stride = module, stride

    def forward(self, x: FeatureMap) -> FeatureMap:
        given = kernels.to_nchw(x)
        # A contiguous copy, since the module may work in place or call `view`.
        result = self.module(given.clone(memory_format=torch.contiguous_format))
        wanted = given[:, :, :: self.stride, :: self.stride].shape
        if result.shape != wanted:
            raise NasError(
                f"the operation {type(self.module).__name__} must turn {list(given.shape)} into {list(wanted)} "
                f"at stride {self.stride}, but gives {list(result.shape)}: check its padding and stride"
            )
        return kernels.from_nchw_like(x, result)


def operation_class(name: str) -> Any:
    return pkgutil.resolve_name(OPERATIONS[name])


def build_operation(name: str, channels: int, stride: int, affine: bool) -> Operation:
    module = operation_class(name)(channels, stride, affine)
    return module if isinstance(module, Operation) else Ordinary(module, stride)
