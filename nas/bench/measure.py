"""Measurements. Each is made in a fresh process, so that it inherits no memory, threads or compiled code."""

import platform
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from operator import matmul
from typing import Any

import psutil
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from nas import kernels
from nas.bench import baseline
from nas.bench.ours import build_step, select_workload_backend
from nas.bench.results import Machine, Measurement
from nas.bench.workloads import Workload
from nas.training.devices import choose_device, count_launches, set_up, synchronize
from nas.training.memory import peak_memory_mb, reset_peak_memory, watching_memory
from nas.training.qualification import get_driver_version

ENOUGH_STEPS = 5
SHORTEST_SECONDS = 1.0
LONGEST_SECONDS = 10.0
SIZE_OPTIONS = "--batch, --size or --cells"


def machine(device_name: str) -> Machine:
    kernels.share_cores()
    device = choose_device(device_name)
    on_card = device.type == "cuda"
    processor = f"{torch.cpu.get_capabilities()['cpu_name']} ({torch.backends.cpu.get_cpu_capability()})"
    libraries = ("torch", "triton") if on_card and find_spec("triton") else ("torch", "numba", "numpy")
    driver = {"driver": get_driver_version() or "unknown"} if on_card else {}
    return Machine(
        device=device.type,
        hardware=torch.cuda.get_device_name(device) if on_card else processor,
        threads=torch.get_num_threads(),
        free_memory_mb=(torch.cuda.mem_get_info(device)[0] if on_card else psutil.virtual_memory().available) / 2**20,
        macs_per_second=_matmul_rate(device),
        versions={"python": platform.python_version()} | {name: version(name) for name in libraries} | driver,
    )


def ours(workload: Workload, machine: Machine) -> tuple[str, Measurement]:
    """The back end's name, and its measurement."""
    device = set_up(workload.settings.runtime.model_copy(update={"device": machine.device}))
    backend = select_workload_backend(workload, device)
    torch.manual_seed(0)
    with watching_memory(device, lambda: workload.name, SIZE_OPTIONS):
        step = build_step(workload, device, backend)
        return backend.name, replace(_time_and_weigh(step, device), operator_calls=operator_calls(step))


def textbook(workload: Workload, machine: Machine) -> Measurement:
    device = choose_device(machine.device)
    torch.set_num_threads(machine.threads)
    torch.manual_seed(0)
    with watching_memory(device, lambda: f"the textbook's {workload.name}", SIZE_OPTIONS):
        step = baseline.build_step(workload, device)
        measurement = _time_and_weigh(step, device)
    if device.type == "cuda":
        return replace(measurement, operator_calls=operator_calls(step))  # other shapes would tune cuDNN again
    small_step = baseline.build_step(replace(workload, batch=2), device)  # the same calls, in a fraction of the time
    small_step()
    return replace(measurement, operator_calls=operator_calls(small_step))


def operator_calls(step: Callable[[], object]) -> int:
    """How many torch operators a step calls, forward and backward. Views, which do no work, are not counted."""
    calls = 0

    class Counter(TorchDispatchMode):
        def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            nonlocal calls
            calls += not operator.is_view
            return operator(*args, **(kwargs or {}))

    with Counter():
        step()
    return calls


def _time_and_weigh(step: Callable[[], object], device: torch.device) -> Measurement:
    first = _seconds(step, device)
    if device.type == "cuda":
        reset_peak_memory(device)  # cuDNN's tuning tries workspaces of many gigabytes
    times: list[float] = []
    while (len(times) < ENOUGH_STEPS or sum(times) < SHORTEST_SECONDS) and sum(times) < LONGEST_SECONDS:
        times.append(_seconds(step, device))
    return Measurement(
        statistics.median(times), len(times), first, peak_memory_mb(device), 0, count_launches(device, step)
    )


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    synchronize(device)
    start = time.perf_counter()
    work()
    synchronize(device)
    return time.perf_counter() - start


def _matmul_rate(device: torch.device) -> float:
    """Multiply-adds a second in a large float32 matrix product. On a CPU, NumPy's library can be twice torch's."""
    side = 2048 if device.type == "cpu" else 8192
    matrix = torch.rand(side, side, device=device)
    operands: list[Any] = [matrix, matrix.numpy()] if device.type == "cpu" else [matrix]
    pairs = [(operand, operand + 1) for operand in operands for _ in range(10)]  # the first few can run at half speed
    return side**3 / min(_seconds(partial(matmul, *pair), device) for pair in pairs)
