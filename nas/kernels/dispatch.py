"""Creates back ends, and says which of them can run a given computation."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec

import torch
from torch import Tensor

from nas.kernels.backend import Backend
from nas.kernels.launch_config import LAUNCH_CONFIGS
from nas.kernels.precision import get_active_precision
from nas.kernels.torch_backends import TORCH_BACKEND, TorchCompileBackend, is_tracing
from nas.kernels.types import Precision

MIN_NUMBA_BATCH_SIZE = 3  # the CPU kernels take as long for one image as for a register full of them
MIN_TRITON_CAPABILITY = (8, 0)

_use_reference = ContextVar("use_reference", default=False)


@contextmanager
def definitions() -> Iterator[None]:
    """In this thread, run the primitives as plain torch operations, as tracing and higher derivatives need."""
    token = _use_reference.set(True)
    try:
        yield
    finally:
        _use_reference.reset(token)


def is_torch_forced() -> bool:
    # Tracing comes first, because Dynamo cannot trace a ContextVar.
    return is_tracing() or _use_reference.get() or os.environ.get("NAS_KERNELS") == "torch"


def create_backend(name: str, launch_config: str = "default") -> Backend:
    """Numba and Triton are imported here, since each takes half a second and a device needs only one."""
    if name == "numba":
        from nas.kernels.cpu import NumbaBackend

        return NumbaBackend()
    if name == "triton":
        from nas.kernels.gpu import TritonBackend

        return TritonBackend(LAUNCH_CONFIGS[launch_config])
    return {"torch": TORCH_BACKEND, "torch_compile": TorchCompileBackend()}[name]


def get_unsupported_reason(
    name: str, device: torch.device, precision: Precision, deterministic: bool = False
) -> str | None:
    """Why the back end cannot run with these settings, or None if it can."""
    if name == "numba" and (device.type != "cpu" or precision == "bfloat16"):
        return f"it runs float32 on a CPU, not {precision} on {device.type}"
    if name == "triton":
        if device.type != "cuda" or torch.version.hip:
            return f"it needs an NVIDIA GPU, and the device is {device.type}"
        if torch.cuda.get_device_capability(device) < MIN_TRITON_CAPABILITY:
            return "it needs a GPU of compute capability 8.0 or later"
        if deterministic:
            return "its atomic additions have no fixed order, and runtime.deterministic is true"
        if not find_spec("triton"):
            return "the triton package is not installed"
    return None


def get_default_backend(device: torch.device, precision: Precision, batch_size: int) -> Backend:
    """The fastest back end that needs no qualification."""
    if batch_size < MIN_NUMBA_BATCH_SIZE or get_unsupported_reason("numba", device, precision):
        return TORCH_BACKEND
    return create_backend("numba")


def from_nchw(images: Tensor, backend: Backend | None = None) -> Tensor:
    """NCHW images as a feature map of `backend`, or of the default one. Every later primitive follows its input."""
    if is_torch_forced() or images.dtype != torch.float32:
        backend = TORCH_BACKEND
    elif backend is None:
        backend = get_default_backend(images.device, get_active_precision(images.device), len(images))
    return backend.from_nchw(images)
