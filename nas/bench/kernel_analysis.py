"""What the Triton kernels of a step cost, without a GPU: launches and bytes from the job tables, and registers."""

import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
import triton
from tabulate import tabulate
from torch import Tensor
from torch.utils._pytree import tree_leaves
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from nas.bench.ours import build_step
from nas.bench.workloads import Workload
from nas.console import progress
from nas.kernels import Precision
from nas.kernels.gpu import TritonBackend
from nas.kernels.gpu.arguments import Job
from nas.kernels.gpu.feature_map import GpuFeatureMap
from nas.kernels.gpu.launch import LaunchContext, Launcher
from nas.kernels.gpu.ops import layout
from nas.kernels.launch_config import LAUNCH_CONFIGS, LaunchConfig

CAPABILITIES = (80, 89, 90)
OUTPUT_KERNELS = ("conv_forward", "pool_forward", "weighted_sum_forward", "dropout_forward")


@dataclass(frozen=True)
class Launch:
    kernel: Any
    groups: Sequence[Sequence[Job]]
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    @property
    def name(self) -> str:
        return self.kernel.__name__.strip("_").removesuffix("_kernel")


@dataclass(frozen=True)
class Resources:
    kernel: str
    constants: str
    registers: int
    spilled_bytes: int


class _RecordingLauncher(Launcher):
    def __init__(self) -> None:
        super().__init__()
        self.launches: list[Launch] = []

    def launch(
        self, kernel: Any, grid: tuple[int, ...], groups: Sequence[Sequence[Job]], *arguments: Any, **options: Any
    ) -> None:
        self.launches.append(Launch(kernel, groups, arguments, options))


class RecordingBackend(TritonBackend):
    """Runs on the meta device, and records launches instead of running them."""

    def __init__(self, config: LaunchConfig, precision: Precision) -> None:
        launcher = _RecordingLauncher()
        super().__init__(config, launcher)
        self.precision, self.launches = precision, launcher.launches

    def from_nchw(self, images: Tensor) -> GpuFeatureMap:
        """The meta device has no autocast or TF32 state to take the precision from."""
        return layout.from_nchw(LaunchContext(self, self.launcher, self.config, images, self.precision), images)

    def to_nchw(self, x: GpuFeatureMap) -> Tensor:
        return layout.to_nchw(x).float()


def format_analysis(workloads: list[Workload]) -> str:
    """Two Markdown tables, for each workload at the precision that it has on a recent GPU."""
    rows, all_launches = [], []
    for workload in workloads:
        precision, launches = get_gpu_precision(workload), record_launches(workload)
        has_backward_pass = workload.work != "inference"
        launch_counts = len(launches), count_minimum_launches(launches, has_backward_pass)
        gigabytes = sum(map(count_bytes, launches)) / 1e9, count_minimum_bytes(launches, has_backward_pass) / 1e9
        rows.append([workload.name, workload.batch, precision, *launch_counts, *gigabytes])
        all_launches += launches
    headers = ["workload", "batch", "precision", "launches", "minimum", "GB moved", "minimum"]
    traffic = tabulate(rows, headers, "github", floatfmt=".1f", intfmt=",")

    by_kernel: dict[str, list[str]] = {}
    with progress("compiling", len(CAPABILITIES)) as bar:
        for capability in CAPABILITIES:
            compiled = sorted(compile_specializations(all_launches, capability), key=attrgetter("kernel"))
            for kernel, group in groupby(compiled, attrgetter("kernel")):
                registers, spills = zip(*((entry.registers, entry.spilled_bytes) for entry in group), strict=True)
                by_kernel.setdefault(kernel, [kernel, str(len(spills))]).append(f"{max(registers)} / {max(spills)}")
            bar.advance()
    headers = ["kernel", "specializations", *(f"sm_{capability}" for capability in CAPABILITIES)]
    legend = f"The most registers per thread / spilled bytes, under Triton {triton.__version__}:"
    return "\n\n".join([traffic, legend, tabulate(by_kernel.values(), headers, "github")])


def get_gpu_precision(workload: Workload) -> Precision:
    return "bfloat16" if workload.work == "training" else "float32"


def record_launches(workload: Workload, config: LaunchConfig = LAUNCH_CONFIGS["default"]) -> list[Launch]:
    """The Triton launches of one step, which runs on the meta device."""
    backend = RecordingBackend(config, get_gpu_precision(workload))
    build_step(workload, torch.device("meta"), backend)()
    return backend.launches


def count_bytes(launch: Launch) -> int:
    """Each tensor view that the launch accesses counts once, and a gradient that it adds to counts twice."""
    descriptors = [descriptor for group in launch.groups for job in group for descriptor in (job.x, job.y)]
    accumulated = {_get_view_key(x.gradient): x.gradient.nbytes for x in descriptors if x.accumulates}
    views = {_get_view_key(t): t for t in tree_leaves((launch.groups, launch.arguments)) if isinstance(t, Tensor)}
    return sum(_get_stored_bytes(view) for view in views.values()) + sum(accumulated.values())


def count_minimum_launches(launches: Iterable[Launch], has_backward_pass: bool) -> int:
    """One launch for each call of a primitive, in each direction."""
    calls = sum(launch.name in (*OUTPUT_KERNELS, "global_avg_pool_forward") for launch in launches)
    return calls * (2 if has_backward_pass else 1)


def count_minimum_bytes(launches: Iterable[Launch], has_backward_pass: bool) -> int:
    """Each primitive's output is written and read once; a backward pass reads it, and writes and reads its gradient.

    The depthwise results do not count, since a fully fused separable unit would not store them.
    """
    outputs = (
        {_get_view_key(group[0].y.raw): group[0].y.raw.nbytes for group in launch.groups}
        for launch in launches
        if launch.name in OUTPUT_KERNELS
    )
    return sum(sum(views.values()) for views in outputs) * (5 if has_backward_pass else 2)


def compile_specializations(launches: Iterable[Launch], capability: int) -> Iterator[Resources]:
    """Compile each distinct specialization for a GPU of this compute capability, such as 90, as a launch would."""
    target = GPUTarget("cuda", capability, 32)
    compiler, binders, seen = make_backend(target), {}, set()
    for launch in launches:
        kernel = launch.kernel
        if kernel not in binders:
            binders[kernel] = create_function_from_signature(kernel.signature, kernel.params, compiler)
        arguments, specialization, options = binders[kernel](*launch.arguments, **launch.options)
        if (key := (launch.name, str(specialization), str(options))) not in seen:
            seen.add(key)
            options, *source = kernel._pack_args(compiler, launch.options, arguments, specialization, options)
            compiled = triton.compile(ASTSource(kernel, *source), target, vars(options))
            constants = [value for kind, value in specialization[:-1] if kind == "constexpr"]
            yield Resources(launch.name, str(constants), *_read_resource_usage(compiled.asm["cubin"]))


def _read_resource_usage(cubin: bytes) -> tuple[int, int]:
    """Registers for each thread, and bytes of stack, which a Triton kernel uses only for spills."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "kernel.cubin")
        path.write_bytes(cubin)
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", path], text=True)
    (registers, stack), *_ = re.findall(r"REG:(\d+) STACK:(\d+)", usage)
    return int(registers), int(stack)


def _get_view_key(view: Tensor) -> tuple[Any, ...]:
    return view.untyped_storage()._cdata, view.storage_offset(), view.shape


def _get_stored_bytes(view: Tensor) -> int:
    """Without the repetitions of an expanded dimension."""
    return view[tuple(slice(None) if stride else slice(1) for stride in view.stride())].nbytes
