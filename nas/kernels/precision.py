"""Numerical precision. It is torch's own state (autocast and cuDNN's TF32 flag), which every back end follows."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from nas.kernels.types import Precision


def resolve_precision(setting: str, device: torch.device) -> Precision:
    """`auto` is bfloat16 on a GPU that computes in it, and `tf32` is float32 on any device but a CUDA GPU."""
    is_cuda = device.type == "cuda"
    if setting == "auto":
        return "bfloat16" if is_cuda and torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    return "bfloat16" if setting == "bfloat16" else "tf32" if setting == "tf32" and is_cuda else "float32"


def get_active_precision(device: torch.device) -> Precision:
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return "bfloat16"
    return "tf32" if device.type == "cuda" and torch.backends.cudnn.allow_tf32 else "float32"


def use_autocast(precision: Precision, device: torch.device) -> AbstractContextManager[object]:
    """For a forward pass. Autocast's cache of converted weights is off, since it would outlive a graph's capture."""
    return (
        torch.autocast(device.type, torch.bfloat16, cache_enabled=False) if precision == "bfloat16" else nullcontext()
    )


@contextmanager
def use_tf32(precision: Precision) -> Iterator[None]:
    """For a forward and a backward pass. cuDNN's default is TF32, which rounds a convolution's inputs to 10 bits."""
    previous, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, precision == "tf32"
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = previous
