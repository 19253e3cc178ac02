"""Attention on nodes (PPCAtt-NAS), on edges, and as operations (DAM-DARTS)."""

import itertools
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import BatchNorm2d

from nas import kernels
from nas.kernels import ConvSpec, FeatureMap, from_native, to_native
from nas.kernels.reference import apply_mlp
from nas.models.layers import Conv
from nas.models.operations import Operation, Skip

RATIO = 8
DILATED = ConvSpec(3, dilation=2)


def narrowed(channels: int, ratio: int = RATIO) -> int:
    """The papers' C/r."""
    return max(4, channels // ratio)


def scaled(x: FeatureMap, gate: Tensor) -> FeatureMap:
    """Each channel of each image times its entry in the gate, [images, channels]."""
    return kernels.weighted_sum([[x]], gate.unsqueeze(1))


def peak(x: FeatureMap) -> Tensor:
    """The maximum of each map, [images, channels]."""
    return kernels.global_avg_pool(
        [from_native(x, to_native(x).amax((2, 3), keepdim=True))]
    )  # the mean of one pixel is itself


def on_every_pixel(x: FeatureMap, values: Tensor) -> Tensor:
    """[images, channels] in a form that broadcasts against `to_native(x)`."""
    return to_native(kernels.from_nchw_like(x, values[..., None, None]))


class Perceptron(nn.ModuleList):
    """Linear layers without bias, with a ReLU between each two."""

    def __init__(self, *widths: int) -> None:
        super().__init__(nn.Linear(inputs, outputs, bias=False) for inputs, outputs in itertools.pairwise(widths))

    def get_weights(self) -> list[Tensor]:
        return [cast(Tensor, layer.weight) for layer in self]

    def forward(self, x: Tensor) -> Tensor:
        return apply_mlp(x, self.get_weights())


class NodeAttention(nn.Module):
    """x·sigmoid(Ω₂ ReLU(Ω₁ ReLU(Ω₀ avg(x)))): PPCAtt-NAS, equation 4."""

    def __init__(self, channels: int, ratio: int = RATIO) -> None:
        super().__init__()
        self.perceptron = Perceptron(channels, narrowed(channels, ratio), narrowed(channels, ratio), channels)

    def forward(self, x: FeatureMap) -> FeatureMap:
        return scaled(x, kernels.channel_gate([x], self.perceptron.get_weights()))


class EdgeAttention(nn.Module):
    """A gate for each channel of each edge that enters a node, from all of them: DAM-DARTS, section 3.3."""

    def __init__(self, edges: int, channels: int, ratio: int) -> None:
        super().__init__()
        self.perceptron = Perceptron(edges * channels, narrowed(edges * channels, ratio), edges * channels)

    def forward(self, edges: list[FeatureMap]) -> Tensor:
        """[images, edges, channels]"""
        return kernels.channel_gate(edges, self.perceptron.get_weights()).unflatten(1, (len(edges), -1))


class CBAM(Operation):
    """A gate on channels, then one on pixels. Both are ReLUs, as in DAM-DARTS, with a bias that starts them open."""

    def __init__(self, channels: int, stride: int, affine: bool) -> None:
        super().__init__()
        self.entry = Skip(channels, stride, affine)
        self.perceptron = Perceptron(channels, narrowed(channels), channels)
        self.channel_bias = nn.Parameter(torch.ones(channels))
        self.spatial = Conv(2, 1, affine, DILATED, rectify=False, norm=False)
        self.spatial_bias = nn.Parameter(torch.ones(1))
        self.norm = BatchNorm2d(channels, affine=affine)

    def forward(self, x: FeatureMap) -> FeatureMap:
        x = self.entry(x)
        peaks = peak(x)
        channel = (self.perceptron(kernels.global_avg_pool([x])) + self.perceptron(peaks) + self.channel_bias).relu()
        gated = to_native(scaled(x, channel))
        summary = from_native(x, gated.amax(1, keepdim=True)), from_native(x, gated.mean(1, keepdim=True))
        spatial = (to_native(self.spatial(*summary)) + self.spatial_bias).relu()
        return kernels.batch_norm(from_native(x, gated * spatial), self.norm)


class BAM(Operation):
    """x + x·sigmoid(channel + spatial)."""

    def __init__(self, channels: int, stride: int, affine: bool) -> None:
        super().__init__()
        inner = narrowed(channels)
        self.entry = Skip(channels, stride, affine)
        self.perceptron = Perceptron(channels, inner, channels)
        self.channel_norm = nn.BatchNorm1d(channels, affine=affine)
        self.spatial = nn.Sequential(
            Conv(channels, inner, affine, rectify=False),
            Conv(inner, inner, affine, DILATED),
            Conv(inner, inner, affine, DILATED),
            Conv(inner, 1, affine),
        )
        self.norm = BatchNorm2d(channels, affine=affine)

    def forward(self, x: FeatureMap) -> FeatureMap:
        x = self.entry(x)
        channel = self.channel_norm(self.perceptron(kernels.global_avg_pool([x])))
        gate = (on_every_pixel(x, channel) + to_native(self.spatial(x))).sigmoid()
        values = to_native(x)
        return kernels.batch_norm(from_native(x, values.addcmul(values, gate)), self.norm)
