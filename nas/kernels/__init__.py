"""The tensor primitives that every model is written in, and the back ends that run them."""

from nas.kernels.backend import Backend
from nas.kernels.cores import share_cores
from nas.kernels.dispatch import (
    create_backend,
    definitions,
    from_nchw,
    get_default_backend,
    get_unsupported_reason,
    is_torch_forced,
)
from nas.kernels.functional import (
    avg_pool,
    batch_norm,
    channel_gate,
    conv2d,
    dropout,
    factorized_reduce,
    from_native,
    from_nchw_like,
    global_avg_pool,
    max_pool,
    max_pool_2x2,
    separable_conv2d,
    split_channels,
    to_native,
    to_nchw,
    weighted_sum,
)
from nas.kernels.torch_backends import TORCH_BACKEND
from nas.kernels.types import ConvSpec, FeatureMap, Precision

__all__ = [
    "TORCH_BACKEND",
    "Backend",
    "ConvSpec",
    "FeatureMap",
    "Precision",
    "avg_pool",
    "batch_norm",
    "channel_gate",
    "conv2d",
    "create_backend",
    "definitions",
    "dropout",
    "factorized_reduce",
    "from_native",
    "from_nchw",
    "from_nchw_like",
    "get_default_backend",
    "get_unsupported_reason",
    "global_avg_pool",
    "is_torch_forced",
    "max_pool",
    "max_pool_2x2",
    "separable_conv2d",
    "share_cores",
    "split_channels",
    "to_native",
    "to_nchw",
    "weighted_sum",
]
