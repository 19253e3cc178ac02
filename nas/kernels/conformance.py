"""The conformance suite: each primitive on any back end, forward and backward, against its definition in float64.

The tests run it on random shapes, and qualification runs it on the user's GPU.
"""

import copy
import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from nas.kernels import functional as primitives
from nas.kernels.agreement import Agreement, Results, compare_results
from nas.kernels.backend import Backend
from nas.kernels.precision import use_autocast, use_tf32
from nas.kernels.torch_backends import TORCH_BACKEND
from nas.kernels.types import ConvSpec, FeatureMap, Precision

# Allowed even where torch's own error is smaller, as when it computes an operation in float32 under autocast.
RELATIVE_FLOORS: dict[Precision, float] = {"float32": 1e-4, "tf32": 5e-3, "bfloat16": 2e-2}


@dataclass(frozen=True)
class Shape:
    images: int
    channels: int
    height: int
    width: int
    stride: int


@dataclass(frozen=True)
class Case:
    """`function(maps, *arguments)` returns a list of feature maps, and then a list of tensors."""

    function: Callable[..., tuple[list[FeatureMap], list[Tensor]]]
    maps: list[Tensor]
    arguments: list[Any]


class _Sampler:
    def __init__(self, shape: Shape, seed: int) -> None:
        self.shape, self.channels, self.stride = shape, shape.channels, shape.stride
        self.choose, self.generator = random.Random(seed).choice, torch.Generator().manual_seed(seed)

    def draw(self, *size: int) -> Tensor:
        return torch.randn(size, generator=self.generator)

    def draw_map(self, channels: int | None = None, stride: int = 1) -> Tensor:
        """Multiples of 1/8 are exact in bfloat16, have ties and zeros, and keep rounding away from a ReLU's kink."""
        size = -(-self.shape.height // stride), -(-self.shape.width // stride)
        return self.draw(self.shape.images, channels or self.channels, *size).mul(8).round().div(8)

    def draw_norm(self, channels: int | None = None) -> nn.BatchNorm2d:
        eps, momentum, affine = self.choose([1e-5, 1e-2]), self.choose([0.1, 0.3, None]), self.choose([True, False])
        norm = nn.BatchNorm2d(channels or self.channels, eps, momentum, affine).train(self.choose([True, True, False]))
        for tensor in [*norm.parameters(), norm.get_buffer("running_mean")]:
            tensor.data = self.draw(len(tensor))
        norm.get_buffer("num_batches_tracked").fill_(3)
        return norm


def _create_separable_case(sampler: _Sampler) -> Case:
    channels, sources = sampler.channels, [0, 0, 1, sampler.choose([0, 1])]
    filters = [(3, 1), (5, 2), (5, 1), (3, 2)][:: sampler.choose([1, -1])]
    windows = [
        ConvSpec(size, 1 if source else sampler.stride, dilation)
        for source, (size, dilation) in zip(sources, filters, strict=True)
    ]

    def run(maps: list[FeatureMap], factors: Tensor, *weights: Any) -> tuple[list[FeatureMap], list[Tensor]]:
        units = primitives.separable_conv2d([maps[source] for source in sources], windows, *weights)
        return [*units[:2], primitives.weighted_sum([units[1:]], factors)], []

    taps = sampler.draw(sum(channels * window.kernel_size**2 for window in windows))
    weights = [taps, sampler.draw(4, channels, channels), sampler.draw_norm(4 * channels)]
    maps = [sampler.draw_map(), sampler.draw_map(stride=sampler.stride)]
    return Case(run, maps, [sampler.draw(sampler.shape.images, 3, 1), *weights])


def _create_conv_case(sampler: _Sampler) -> Case:
    window = ConvSpec(sampler.choose([1, 3]), sampler.stride, sampler.choose([1, 2]))
    outputs, apply_relu = sampler.choose([1, 4, sampler.channels + 5]), sampler.choose([True, False])
    weight = sampler.draw(outputs, 2 * sampler.channels + 2, window.kernel_size, window.kernel_size)

    def run(maps: list[FeatureMap], weight: Tensor, norm: Any) -> tuple[list[FeatureMap], list[Tensor]]:
        return [primitives.conv2d([maps[0], maps[1], maps[0]], weight, window, apply_relu, norm)], []

    norm = sampler.choose([sampler.draw_norm(outputs), None])
    return Case(run, [sampler.draw_map(), sampler.draw_map(2)], [weight, norm])


def _create_stem_case(sampler: _Sampler) -> Case:
    """A layer of the ImageNet stem, with the cumulative average that re-estimating batch norm uses."""

    def run(maps: list[FeatureMap], weight: Tensor, norm: Any) -> tuple[list[FeatureMap], list[Tensor]]:
        return [primitives.conv2d(maps, weight, ConvSpec(3, 2), True, norm)], []

    weight, norm = sampler.draw(2 * sampler.channels, sampler.channels, 3, 3), sampler.draw_norm(2 * sampler.channels)
    norm.momentum = None
    return Case(run, [sampler.draw_map()], [weight, norm.train()])


def _create_factorized_reduce_case(sampler: _Sampler) -> Case:
    outputs = sampler.choose([1, 2, sampler.channels + 4])
    arguments = [sampler.draw(outputs, sampler.channels + 3, 1, 1), sampler.draw_norm(outputs)]
    maps = [sampler.draw_map(), sampler.draw_map(3)]
    return Case(lambda *inputs: ([primitives.factorized_reduce(*inputs)], []), maps, arguments)


def _create_pool_case(sampler: _Sampler) -> Case:
    def run(maps: list[FeatureMap], norm: Any, other_norm: Any) -> tuple[list[FeatureMap], list[Tensor]]:
        (x,) = maps
        pooled = [primitives.max_pool(x, sampler.stride, norm), primitives.avg_pool(x, sampler.stride, other_norm)]
        return [*pooled, primitives.max_pool_2x2(x)], []

    return Case(run, [sampler.draw_map()], [sampler.draw_norm(), sampler.choose([sampler.draw_norm(), None])])


def _create_weighted_sum_case(sampler: _Sampler) -> Case:
    """A node with partial channels."""
    total_channels = sampler.channels + 3

    def run(maps: list[FeatureMap], weights: Tensor, norm: Any, order: Tensor) -> tuple[list[FeatureMap], list[Tensor]]:
        (first, first_rest), (second, second_rest) = (primitives.split_channels(x, sampler.channels) for x in maps)
        groups = [[first, primitives.max_pool(first, 1, norm), second], [first_rest, second_rest]]
        return [primitives.weighted_sum(groups, weights, order)], []

    weights = sampler.draw(*sampler.choose([(5,), (sampler.shape.images, 5, 1)]))
    maps = [sampler.draw_map(total_channels), sampler.draw_map(total_channels)]
    return Case(run, maps, [weights, sampler.draw_norm(), sampler.draw(total_channels).argsort()])


def _create_channel_gate_case(sampler: _Sampler) -> Case:
    """Edge attention, with one term twice."""
    widths = [3 * sampler.channels, *sampler.choose([[5], [4, 4], [19]]), 3 * sampler.channels]

    def run(maps: list[FeatureMap], *weights: Tensor) -> tuple[list[FeatureMap], list[Tensor]]:
        terms = [*maps, maps[0]]
        gate = primitives.channel_gate(terms, list(weights))
        sums = [primitives.weighted_sum([terms], gate.unflatten(1, (3, -1))), primitives.weighted_sum([maps])]
        return sums, [primitives.global_avg_pool(terms)]

    weights = [sampler.draw(outputs, inputs) / inputs**0.5 for inputs, outputs in itertools.pairwise(widths)]
    return Case(run, [sampler.draw_map(), sampler.draw_map()], weights)


def _create_dropout_case(sampler: _Sampler) -> Case:
    rate, seed = sampler.choose([0.0, 0.25, 0.625]), torch.randint(2**32, (), generator=sampler.generator)

    def run(maps: list[FeatureMap], seed: Tensor) -> tuple[list[FeatureMap], list[Tensor]]:
        x = primitives.split_channels(maps[0], 2)[1]
        return [primitives.dropout(x, torch.tensor(rate, device=seed.device), seed)], []

    return Case(run, [sampler.draw_map(sampler.channels + 2)], [seed])


def _create_layout_case(sampler: _Sampler) -> Case:
    """Torch operations between two primitives, as in BAM and in a user's operation."""

    def run(maps: list[FeatureMap], bias: Tensor) -> tuple[list[FeatureMap], list[Tensor]]:
        x = maps[1]
        values = primitives.to_native(x) * primitives.to_native(maps[0]).mean(1, keepdim=True)
        return [primitives.from_native(x, values + primitives.to_native(primitives.from_nchw_like(x, bias)))], []

    bias = sampler.draw(sampler.shape.images, sampler.channels, 1, 1)
    return Case(run, [sampler.draw_map(), sampler.draw_map()], [bias])


CASES: dict[str, Callable[[_Sampler], Case]] = {
    "separable_conv2d": _create_separable_case,
    "conv2d": _create_conv_case,
    "stem": _create_stem_case,
    "factorized_reduce": _create_factorized_reduce_case,
    "pool": _create_pool_case,
    "weighted_sum": _create_weighted_sum_case,
    "channel_gate": _create_channel_gate_case,
    "dropout": _create_dropout_case,
    "layout": _create_layout_case,
}


def check_primitive(
    name: str, shape: Shape, seed: int, backend: Backend, device: torch.device, precision: Precision
) -> Agreement:
    """The error of torch's own operations, on the same device and at the same precision, calibrates the tolerance."""
    case = CASES[name](_Sampler(shape, seed))
    expected = _run_case(name, case, TORCH_BACKEND, device, "float32", torch.float64)
    actual, rounded = (_run_case(name, case, b, device, precision, torch.float32) for b in (backend, TORCH_BACKEND))
    return compare_results(actual, expected, [rounded], RELATIVE_FLOORS[precision])


def _run_case(
    name: str, case: Case, backend: Backend, device: torch.device, precision: Precision, dtype: torch.dtype
) -> Results:
    def copy_to_device(value: Any) -> Any:
        if isinstance(value, Tensor):
            return (
                value.to(device, dtype, copy=True).requires_grad_() if value.is_floating_point() else value.to(device)
            )
        return value and copy.deepcopy(value).to(device, dtype)

    maps, arguments = list(map(copy_to_device, case.maps)), list(map(copy_to_device, case.arguments))
    # The first input has a batch norm, with some negative scales, which a kernel must apply while it loads.
    input_norm = nn.BatchNorm2d(maps[0].shape[1]).to(device, dtype)
    input_norm.weight.data[::2], input_norm.bias.data[:] = -0.7, 0.1
    norms = nn.ModuleList([input_norm, *(argument for argument in arguments if isinstance(argument, nn.Module))])
    leaves = [tensor for tensor in (*maps, *arguments) if isinstance(tensor, Tensor) and tensor.requires_grad]
    leaves += norms.parameters()
    with use_tf32(precision):
        with use_autocast(precision, device):
            first = backend.from_nchw(maps[0])
            inputs = [primitives.batch_norm(first, input_norm), *(backend.from_nchw_like(first, x) for x in maps[1:])]
            output_maps, tensors = case.function(inputs, *arguments)
            outputs = [*map(primitives.to_nchw, output_maps), *tensors]
        generator = torch.Generator().manual_seed(0)
        directions = [torch.randn(y.shape, generator=generator).bfloat16().to(y) for y in outputs]
        gradients = torch.autograd.grad(outputs, leaves, directions)
    return {
        "value": {f"{name}'s output {index}": y for index, y in enumerate(outputs)},
        "gradient": {f"{name}'s argument {index}": gradient for index, gradient in enumerate(gradients)},
        "statistic": {f"{name}'s batch norm {key}": buffer.double() for key, buffer in norms.named_buffers()},
    }
