"""The reference definition of each primitive, in torch operations on NCHW tensors.

They run on any device, export traces them, and every back end is tested against them.
"""

import functools
import itertools
import operator

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import BatchNorm2d

from nas.kernels.types import HASH_ROUNDS, ConvSpec, FeatureMap


def conv2d(
    parts: list[FeatureMap], weight: Tensor, window: ConvSpec, rectify: bool, norm: BatchNorm2d | None
) -> FeatureMap:
    """ReLU if asked, a dense convolution and batch norm, on the parts concatenated."""
    x = _join(parts)
    y = _apply_conv(x.relu() if rectify else x, weight, window)
    return norm(y) if norm else y


def factorized_reduce(parts: list[FeatureMap], weight: Tensor, norm: BatchNorm2d) -> FeatureMap:
    """ReLU, 1×1 convolutions at stride 2 and batch norm. The last ⌊n/2⌋ filters look one pixel down and right."""
    x = _join(parts).relu()
    aligned = (len(weight) + 1) // 2
    halves = [_apply_conv(x, weight[:aligned], ConvSpec(1, 2))]
    if aligned < len(weight):
        halves.append(_apply_conv(F.pad(x[:, :, 1:, 1:], (0, 1, 0, 1)), weight[aligned:], ConvSpec(1, 2)))
    return norm(_join(halves))


def separable_conv2d(
    inputs: list[FeatureMap], windows: list[ConvSpec], taps: Tensor, pointwise: Tensor, norm: BatchNorm2d
) -> list[FeatureMap]:
    """A stack of units, one for each input: ReLU, depthwise convolution, 1×1 convolution, batch norm.

    `taps` holds the units' depthwise filters end to end, and `pointwise` is [units, channels, channels].
    Neighbours with the same window share one call.
    """
    units, channels, _ = pointwise.shape
    filtered, unit, tap = [], 0, 0
    for shape, run in itertools.groupby(
        [(w.kernel_size, w.stride, w.dilation) for w in windows]
    ):  # as the compiler can
        window, count = ConvSpec(*shape), len(list(run))
        x = _join(inputs[unit : unit + count]).relu()
        filters = taps[tap : tap + count * channels * window.kernel_size**2].view(
            -1, 1, window.kernel_size, window.kernel_size
        )
        filtered.append(F.conv2d(x, filters, None, window.stride, window.padding, window.dilation, len(filters)))
        unit, tap = unit + count, tap + filters.numel()
    y = norm(F.conv2d(_join(filtered), pointwise.view(-1, channels, 1, 1), groups=units))
    return list(y.split(channels, 1)) if units > 1 else [y]


def max_pool(x: FeatureMap, stride: int, norm: BatchNorm2d | None) -> FeatureMap:
    y = F.max_pool2d(x, 3, stride, 1)
    return norm(y) if norm else y


def avg_pool(x: FeatureMap, stride: int, norm: BatchNorm2d | None) -> FeatureMap:
    y = F.avg_pool2d(x, 3, stride, 1, count_include_pad=False)
    return norm(y) if norm else y


def max_pool_2x2(x: FeatureMap) -> FeatureMap:
    return F.max_pool2d(x, 2, ceil_mode=True)


def batch_norm(x: FeatureMap, norm: BatchNorm2d) -> FeatureMap:
    return norm(x)


def weighted_sum(
    groups: list[list[FeatureMap]], weights: Tensor | None = None, order: Tensor | None = None
) -> FeatureMap:
    """Sum each group's terms by weight, concatenate the sums, and take their channels in the given order.

    `weights` has an entry for each term of each group in turn: [terms], or [images, terms, 1 or channels].
    """
    if weights is None:
        sums = [functools.reduce(operator.add, group) for group in groups]
    else:
        weights = weights.view(1, -1, 1) if weights.dim() == 1 else weights
        shares = weights[..., None, None].split([len(group) for group in groups], 1)
        sums = [(torch.stack(group, 1) * share).sum(1) for group, share in zip(groups, shares, strict=True)]
    y = _join(sums).to(groups[0][0].dtype)
    return y if order is None else y.index_select(1, order)


def dropout(x: FeatureMap, rate: Tensor, seed: Tensor) -> FeatureMap:
    """Element-wise dropout. The mask is a hash of each element's index, so it is cheap and the same on every device."""
    bits = (torch.arange(x.numel(), device=x.device).view(x.shape) + seed) & 0xFFFFFFFF
    for shift, multiplier in HASH_ROUNDS:
        bits = ((bits ^ (bits >> shift)) * multiplier) & 0xFFFFFFFF
    return x * ((bits >> 8) >= rate * 2**24) / (1 - rate)


def global_avg_pool(parts: list[FeatureMap]) -> Tensor:
    """The mean of each map of the parts concatenated: [images, channels]."""
    return _join([part.mean((2, 3)) for part in parts])


def channel_gate(parts: list[FeatureMap], weights: list[Tensor]) -> Tensor:
    """sigmoid(MLP(global average pool)): [images, outputs]."""
    return apply_mlp(global_avg_pool(parts), weights).sigmoid()


def apply_mlp(x: Tensor, weights: list[Tensor]) -> Tensor:
    """Linear layers without bias, with a ReLU between each two."""
    for depth, weight in enumerate(weights):
        x = F.linear(x.relu() if depth else x, weight)
    return x


def split_channels(x: FeatureMap, channels: int) -> tuple[FeatureMap, FeatureMap]:
    """The first channels, and the rest."""
    first, rest = x.split([channels, x.shape[1] - channels], 1)
    return first, rest


def to_native(x: FeatureMap) -> Tensor:
    """The maps as a tensor with channels, rows and columns in dimensions 1 to 3, and images in the others."""
    return x


def from_native(x: FeatureMap, values: Tensor) -> FeatureMap:
    """Maps again, from a tensor that was computed image by image from `to_native(x)`."""
    return values


def to_nchw(x: FeatureMap) -> Tensor:
    """The maps as an NCHW tensor."""
    return x


def from_nchw_like(x: FeatureMap, images: Tensor) -> FeatureMap:
    """An NCHW tensor of x's batch size as a feature map of x's back end."""
    return images


def _apply_conv(x: Tensor, weight: Tensor, window: ConvSpec) -> Tensor:
    if window.kernel_size == 1 and window.stride > 1 and x.is_cpu and torch.is_grad_enabled():
        # On the CPU, torch's backward pass of a strided 1×1 convolution corrupts the heap for a channels-last input.
        return F.conv2d(x[:, :, :: window.stride, :: window.stride], weight)
    return F.conv2d(x, weight, None, window.stride, window.padding, window.dilation)


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
