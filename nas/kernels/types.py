"""The types and constants that models and all back ends share."""

from typing import Literal, NamedTuple

from torch import Tensor, nn

# A batch of feature maps. A back end may pass an object of its own instead, so hand it to primitives only.
type FeatureMap = Tensor
type Precision = Literal["float32", "tf32", "bfloat16"]

HASH_ROUNDS = ((16, 0x21F0AAAD), (15, 0x735A2D97))  # of dropout's hash: a right shift and a multiplier each


class ConvSpec(NamedTuple):
    """A square filter, padded so that it gives ⌈size/stride⌉ pixels a side."""

    kernel_size: int
    stride: int = 1
    dilation: int = 1

    @property
    def padding(self) -> int:
        return self.dilation * (self.kernel_size // 2)


def get_momentum(norm: nn.BatchNorm2d) -> float:
    """The momentum as kernels take it: -1 stands for None, the cumulative average."""
    return -1.0 if norm.momentum is None else float(norm.momentum)
