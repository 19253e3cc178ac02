"""The two back ends that run the reference definitions: eagerly, and through `torch.compile`."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from nas.kernels import reference
from nas.kernels.backend import Backend

MAX_RECOMPILATIONS = 4096  # a primitive is specialized on every shape that it is called with


def is_tracing() -> bool:
    """Whether torch.compile, torch.export or torch.jit.trace is recording the current call."""
    return torch.compiler.is_compiling() or bool(torch._C._get_tracing_state())


class TorchBackend:
    """Feature maps are plain tensors."""

    name = "torch"
    compile_seconds = 0.0

    def capture_context(self) -> AbstractContextManager[object]:
        return nullcontext()

    def from_nchw(self, images: Tensor) -> Tensor:
        if images.is_cpu and not is_tracing() and not torch.is_grad_enabled():
            return images.contiguous(memory_format=torch.channels_last)  # faster for inference
        return images

    from_nchw_like = staticmethod(reference.from_nchw_like)
    to_nchw = staticmethod(reference.to_nchw)
    from_native = staticmethod(reference.from_native)
    to_native = staticmethod(reference.to_native)
    split_channels = staticmethod(reference.split_channels)
    conv2d = staticmethod(reference.conv2d)
    factorized_reduce = staticmethod(reference.factorized_reduce)
    separable_conv2d = staticmethod(reference.separable_conv2d)
    max_pool = staticmethod(reference.max_pool)
    avg_pool = staticmethod(reference.avg_pool)
    max_pool_2x2 = staticmethod(reference.max_pool_2x2)
    batch_norm = staticmethod(reference.batch_norm)
    weighted_sum = staticmethod(reference.weighted_sum)
    dropout = staticmethod(reference.dropout)
    global_avg_pool = staticmethod(reference.global_avg_pool)
    channel_gate = staticmethod(reference.channel_gate)


@dataclass(frozen=True)
class CompiledFeatureMap:
    tensor: Tensor
    backend: Backend


@functools.cache
def _compile(definition: Callable[..., Any]) -> Callable[..., Any]:
    limits = {"recompile_limit": MAX_RECOMPILATIONS, "accumulated_recompile_limit": MAX_RECOMPILATIONS}
    return torch._dynamo.config.patch(limits)(torch.compile(definition, fullgraph=True, dynamic=False))


def _create_method(
    definition: Callable[..., Any], compiles: bool = True, returns_maps: bool = True
) -> Callable[..., Any]:
    def call(backend: Backend, *arguments: Any, **options: Any) -> Any:
        is_cumulative = getattr(arguments[-1], "momentum", 0) is None  # such a batch norm reads its counter on the host
        function = _compile(definition) if compiles and not is_cumulative else definition
        result = function(*tree_map_only(CompiledFeatureMap, lambda x: x.tensor, arguments), **options)
        return tree_map_only(Tensor, lambda y: CompiledFeatureMap(y, backend), result) if returns_maps else result

    return call


class TorchCompileBackend:
    """Each primitive is compiled separately, so that cells of one shape share the compiled code."""

    name = "torch_compile"
    compile_seconds = 0.0

    def capture_context(self) -> AbstractContextManager[object]:
        return nullcontext()

    def from_nchw(self, images: Tensor) -> CompiledFeatureMap:
        return CompiledFeatureMap(images, self)

    from_nchw_like = _create_method(reference.from_nchw_like, compiles=False)
    to_nchw = _create_method(reference.to_nchw, compiles=False, returns_maps=False)
    from_native = _create_method(reference.from_native, compiles=False)
    to_native = _create_method(reference.to_native, compiles=False, returns_maps=False)
    split_channels = _create_method(reference.split_channels, compiles=False)
    conv2d = _create_method(reference.conv2d)
    factorized_reduce = _create_method(reference.factorized_reduce)
    separable_conv2d = _create_method(reference.separable_conv2d)
    max_pool = _create_method(reference.max_pool)
    avg_pool = _create_method(reference.avg_pool)
    max_pool_2x2 = _create_method(reference.max_pool_2x2)
    batch_norm = _create_method(reference.batch_norm)
    weighted_sum = _create_method(reference.weighted_sum)
    dropout = _create_method(reference.dropout)
    global_avg_pool = _create_method(reference.global_avg_pool, returns_maps=False)
    channel_gate = _create_method(reference.channel_gate, returns_maps=False)


TORCH_BACKEND: Backend = TorchBackend()
