"""What differs between devices: choosing one, its precision and its random numbers."""

import hashlib
import os
import re
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch

from nas import kernels
from nas.errors import NasError
from nas.settings import Runtime
from nas.training.processes import ALONE, Processes


def choose_device(name: str = "auto", index: int = 0, key: str = "--device") -> torch.device:
    """The device that the setting `key` names. `index` is this process's place among those on its machine."""
    if name in ("auto", "cuda"):
        _check_gpu_is_usable(index, key)
    if name == "auto":
        name = next(kind for kind in ("cuda", "mps", "cpu") if torch.get_device_module(kind).is_available())
    elif not torch.get_device_module(name).is_available():
        raise NasError(f"{key} is {name}, but torch finds no such device here: set it to auto or cpu")
    if name != "cuda":
        return torch.device(name)
    if index >= torch.cuda.device_count():
        raise NasError(f"runtime.launcher starts more processes than this machine's {torch.cuda.device_count()} GPUs")
    return torch.device(name, index)


def _check_gpu_is_usable(index: int, key: str) -> None:
    """A run that is meant for a GPU must not start on the CPU, where it could take weeks."""
    if index >= torch.cuda.device_count():  # it asks NVML, which also works with a driver that is too old for torch
        return
    if not torch.cuda.is_available():
        problem = (
            f"torch, built for CUDA {torch.version.cuda}, cannot initialize it: update the NVIDIA driver, or install"
        )
    else:
        major, minor = torch.cuda.get_device_capability(index)
        built_for = [
            int(number) for number in re.findall(r"(?:sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
        ]
        if min(built_for, default=0) <= 10 * major + minor:
            return
        problem = f"this torch has no kernels for its compute capability {major}.{minor}: install"
    raise NasError(
        f"a GPU is present, but {problem} a torch build for an older CUDA version "
        f"(https://pytorch.org/get-started); to run on the CPU, set {key} to cpu"
    )


def set_up(runtime: Runtime, processes: Processes = ALONE, key: str = "runtime.device") -> torch.device:
    """Choose this process's device, and set torch's threads and switches. The CPU is always deterministic."""
    device = choose_device(runtime.device, processes.local_rank, key)
    if device.type == "mps" and processes.count > 1:
        raise NasError("several processes cannot share an MPS device: set runtime.launcher to python")
    kernels.share_cores(processes.local_count)
    if device.type != "cpu":
        torch.use_deterministic_algorithms(runtime.deterministic)
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS is not repeatable without it
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = not runtime.deterministic
    return device


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def synchronize(device: torch.device) -> None:
    """Wait for the work queued on the device."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def timings(device: torch.device, work: Callable[[], object], seconds: float, tries: int = 1) -> list[float]:
    """Time `work` at least this long and this often, leaving out its first call, which compiles and allocates."""
    times: list[float] = []
    while len(times) <= tries or sum(times[1:]) < seconds:
        started = time.perf_counter()
        work()
        synchronize(device)
        times.append(time.perf_counter() - started)
    return times[1:]


def count_launches(device: torch.device, work: Callable[[], object]) -> int:
    """The kernels and copies that `work` runs on a CUDA GPU, also inside a graph; 0 on any other device."""
    if device.type != "cuda":
        return 0
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
        synchronize(device)
    return sum(event.device_type == torch.profiler.DeviceType.CUDA for event in profile.events() or [])


def seed_of(*position: object) -> int:
    """A seed of its own for each position, such as (seed, stage, epoch, step)."""
    return int.from_bytes(hashlib.sha256(repr(position).encode()).digest()[:7])


def seed_torch(device: torch.device, *position: object) -> None:
    """Make the coming random numbers a function of `position` alone, so that no random state needs saving."""
    seed = seed_of(*position)
    torch.default_generator.manual_seed(seed)  # `torch.manual_seed` queues a call for each absent device, every time
    if device.type in ("cuda", "mps"):
        torch.get_device_module(device).manual_seed(seed)


def repeatable_randomness(device: torch.device) -> AbstractContextManager[None]:
    """The random numbers drawn inside are drawn again afterwards."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)
