"""Dense convolutions. Each concatenated part is one job of the matrix kernels."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import BatchNorm2d

from nas.kernels.gpu.arguments import Job
from nas.kernels.gpu.feature_map import GpuFeatureMap, GradientView, allocate_maps
from nas.kernels.gpu.ops import matmul
from nas.kernels.gpu.ops.batch_norm import finish_outputs
from nas.kernels.types import ConvSpec


def conv2d(
    parts: list[GpuFeatureMap], weight: Tensor, window: ConvSpec, rectify: bool, norm: BatchNorm2d | None
) -> GpuFeatureMap:
    return _run_conv(parts, weight, window, [(0, len(weight), -window.padding)], rectify, norm)


def factorized_reduce(parts: list[GpuFeatureMap], weight: Tensor, norm: BatchNorm2d) -> GpuFeatureMap:
    aligned = (len(weight) + 1) // 2
    halves = [(0, aligned, 0), (aligned, len(weight), 1)]
    return _run_conv(parts, weight, ConvSpec(1, 2), halves[: len(weight)], True, norm)


def _run_conv(
    parts: list[GpuFeatureMap],
    weight: Tensor,
    window: ConvSpec,
    filter_ranges: list[tuple[int, int, int]],
    apply_relu: bool,
    norm: BatchNorm2d | None,
) -> GpuFeatureMap:
    """`filter_ranges` has the start, the end and the `Job.origin` of each range of output channels."""
    in_channels = [x.channels for x in parts]
    if sum(in_channels) != weight.shape[1]:
        raise ValueError(f"this convolution takes {weight.shape[1]} channels, not {sum(in_channels)}")
    (y,) = allocate_maps(parts[0], 1, len(weight), window.stride, normalized=norm is not None)

    def split_weights(weights: Tensor) -> list[Tensor]:
        return [part for start, end, _ in filter_ranges for part in weights[start:end].split(in_channels, 1)]

    filters = iter(split_weights(weight.detach().contiguous()))
    jobs = [
        Job(x, y.slice_channels(start, end - start), next(filters), None, weight[0].numel(), 1, *window, origin)
        for start, end, origin in filter_ranges
        for x in parts
    ]
    matmul.launch_forward(jobs, apply_relu)

    def backward(gradients: list[GradientView], needs: Sequence[bool]) -> list[Tensor | None]:
        context, d_weight = y.context, None
        backward_jobs = [job._replace(y=job.y.describe_output_gradient(gradients[0])) for job in jobs]
        if needs[0]:
            d_weight = context.allocate_zeros(*weight.shape)
            matmul.launch_weight_gradient(backward_jobs, split_weights(d_weight), apply_relu)
        matmul.launch_input_gradient(backward_jobs, apply_relu)
        return [d_weight]

    return finish_outputs([y], norm, backward, parts, [weight])[0]
