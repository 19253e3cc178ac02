"""Between maps and ordinary tensors."""

from collections.abc import Sequence

from torch import Tensor

from nas.kernels.autograd import register_backward
from nas.kernels.cpu.batches import CpuBatch
from nas.kernels.cpu.maps import Buffer, CpuMaps, Planes
from nas.kernels.cpu.mixing import weighted_sum


def from_nchw(batch: CpuBatch, images: Tensor) -> CpuMaps:
    _, channels, height, width = images.shape
    planes = Planes(batch, channels, height, width, values=batch.to_lanes(images.detach(), repeat=True), borrows=False)
    return CpuMaps(
        planes, register_backward(lambda *_: [batch.from_lanes(planes.take_gradient().buffer.tensor())], [], [images])
    )


def to_nchw(x: CpuMaps) -> Tensor:
    return x.planes.batch.from_lanes(to_native(x))


def to_native(x: CpuMaps) -> Tensor:
    if x.planes.sums or x.channels < x.planes.channels:
        x = weighted_sum([[x]])
    source = x.add_reader()

    def backward(gradient: Tensor, needs: Sequence[bool]) -> list[Tensor | None]:
        fresh = source.gradient_input(covered=True).fresh
        buffer = source.planes.gradient
        assert isinstance(buffer, Buffer)
        (Tensor.copy_ if fresh else Tensor.add_)(buffer.tensor(), gradient)
        return []

    return register_backward(backward, [x], result=x.planes.values.tensor())


def from_native(x: CpuMaps, values: Tensor) -> CpuMaps:
    _, channels, height, width, _ = values.shape
    planes = Planes(x.planes.batch, channels, height, width, values=values.detach().contiguous(), borrows=False)
    return CpuMaps(planes, register_backward(lambda *_: [planes.take_gradient().buffer.tensor()], [], [values]))


def split_channels(x: CpuMaps, channels: int) -> tuple[CpuMaps, CpuMaps]:
    first = CpuMaps(x.planes, x.token, x.first, channels)
    return first, CpuMaps(x.planes, x.token, x.first + channels, x.channels - channels)
