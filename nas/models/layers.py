"""The layers that hold convolutions' weights."""

import torch
from torch import nn
from torch.nn import BatchNorm2d

from nas import kernels
from nas.kernels import ConvSpec, FeatureMap

POINT = ConvSpec(1)


def initial(*shape: int, fan_in: int) -> torch.Tensor:
    """Weights drawn as torch draws a convolution's."""
    return torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5)


class Conv(nn.Module):
    """ReLU, convolution and batch norm, on maps that are concatenated first."""

    def __init__(
        self, inputs: int, outputs: int, affine: bool, window: ConvSpec = POINT, rectify: bool = True, norm: bool = True
    ) -> None:
        super().__init__()
        self.window, self.rectify = window, rectify
        self.weight = nn.Parameter(
            initial(outputs, inputs, window.kernel_size, window.kernel_size, fan_in=inputs * window.kernel_size**2)
        )
        self.norm = BatchNorm2d(outputs, affine=affine) if norm else None

    def forward(self, *parts: FeatureMap) -> FeatureMap:
        return kernels.conv2d(list(parts), self.weight, self.window, self.rectify, self.norm)


class FactorizedReduce(nn.Module):
    """Halves the size with two 1×1 convolutions, which look at different pixels."""

    def __init__(self, inputs: int, outputs: int, affine: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(initial(outputs, inputs, 1, 1, fan_in=inputs))
        self.norm = BatchNorm2d(outputs, affine=affine)

    def forward(self, *parts: FeatureMap) -> FeatureMap:
        return kernels.factorized_reduce(list(parts), self.weight, self.norm)


class SeparableStack(nn.Module):
    """Independent units (ReLU, depthwise convolution, 1×1 convolution, batch norm) that run in one call."""

    def __init__(self, windows: list[ConvSpec], channels: int, affine: bool) -> None:
        super().__init__()
        self.windows = windows
        self.taps = nn.Parameter(
            torch.cat([initial(channels * w.kernel_size**2, fan_in=w.kernel_size**2) for w in windows])
        )
        self.pointwise = nn.Parameter(initial(len(windows), channels, channels, fan_in=channels))
        self.norm = BatchNorm2d(len(windows) * channels, affine=affine)

    def forward(self, inputs: list[FeatureMap]) -> list[FeatureMap]:
        return kernels.separable_conv2d(inputs, self.windows, self.taps, self.pointwise, self.norm)
