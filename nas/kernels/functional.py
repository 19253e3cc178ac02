"""The primitives as models call them. Each call goes to the back end that its first feature map carries."""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from nas.kernels import reference


def _create_dispatcher[**P, R](definition: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(definition)
    def dispatch(*arguments: P.args, **options: P.kwargs) -> R:
        x: Any = arguments[0]
        while isinstance(x, list):
            x = x[0]
        if isinstance(x, Tensor):
            return definition(*arguments, **options)
        norm = arguments[-1]
        if isinstance(norm, nn.Module) and not _is_fusable(norm):
            tensors = tree_map_only(type(x), to_nchw, arguments)
            return tree_map_only(Tensor, functools.partial(from_nchw_like, x), definition(*tensors, **options))
        return getattr(x.backend, definition.__name__)(*arguments, **options)

    return dispatch


def _is_fusable(norm: nn.Module) -> bool:
    """Kernels compute batch norm themselves, so a replacement such as SyncBatchNorm has to be called as a module."""
    return type(norm) is nn.BatchNorm2d and norm.track_running_stats


from_nchw_like = _create_dispatcher(reference.from_nchw_like)
to_nchw = _create_dispatcher(reference.to_nchw)
from_native = _create_dispatcher(reference.from_native)
to_native = _create_dispatcher(reference.to_native)
split_channels = _create_dispatcher(reference.split_channels)
conv2d = _create_dispatcher(reference.conv2d)
factorized_reduce = _create_dispatcher(reference.factorized_reduce)
separable_conv2d = _create_dispatcher(reference.separable_conv2d)
max_pool = _create_dispatcher(reference.max_pool)
avg_pool = _create_dispatcher(reference.avg_pool)
max_pool_2x2 = _create_dispatcher(reference.max_pool_2x2)
batch_norm = _create_dispatcher(reference.batch_norm)
weighted_sum = _create_dispatcher(reference.weighted_sum)
dropout = _create_dispatcher(reference.dropout)
global_avg_pool = _create_dispatcher(reference.global_avg_pool)
channel_gate = _create_dispatcher(reference.channel_gate)
