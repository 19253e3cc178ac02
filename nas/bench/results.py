"""What a benchmark found, as a table and as JSON."""

from dataclasses import asdict, dataclass
from typing import Any

from tabulate import tabulate

from nas.bench.workloads import Workload


@dataclass(frozen=True)
class Machine:
    device: str
    hardware: str
    threads: int
    free_memory_mb: float
    macs_per_second: float
    versions: dict[str, str]


@dataclass(frozen=True)
class Measurement:
    seconds: float  # the median step
    timed_steps: int
    first_step_seconds: float  # with compiling and warming up; not one of the timed steps
    peak_memory_mb: float
    operator_calls: int = 0
    launch_count: int = 0  # of kernels and copies on a GPU


@dataclass(frozen=True)
class Result:
    workload: Workload
    cells_asked: int
    macs: int
    backend: str
    ours: Measurement
    textbook: Measurement | None


def as_dict(machine: Machine, results: list[Result]) -> dict[str, Any]:
    workloads = [
        {key: getattr(result.workload, key) for key in ("name", "work", "batch", "size", "cells", "p")}
        | {
            "cells_asked": result.cells_asked,
            "macs": result.macs,
            "backend": result.backend,
            "floor_seconds": result.macs / machine.macs_per_second,
            "speedup": result.textbook and result.textbook.seconds / result.ours.seconds,
            "ours": asdict(result.ours),
            "textbook": result.textbook and asdict(result.textbook),
        }
        for result in results
    ]
    return {"machine": asdict(machine), "workloads": workloads}


def as_text(machine: Machine, results: list[Result]) -> str:
    rows = []
    for result in results:
        workload, floor = result.workload, result.macs / machine.macs_per_second
        shape = f"{workload.batch}×{workload.size}², {workload.cells} cells"
        labels = [workload.name, shape + (f", p {workload.p:g}" if workload.p else ""), f"{result.macs / 1e9:.2f}"]
        for name, side in (f"ours, {result.backend}", result.ours), ("textbook", result.textbook):
            if side:
                speedup = f"{result.textbook.seconds / side.seconds:.1f}×" if result.textbook else ""
                times = [f"{side.seconds * 1e3:,.1f}", speedup, f"{side.seconds / floor:.1f}×"]
                costs = [
                    f"{side.peak_memory_mb:,.0f}",
                    f"{side.launch_count or side.operator_calls:,}",
                    f"{side.first_step_seconds:.1f}",
                ]
                rows.append([*labels, name, *times, *costs])
                labels = [""] * len(labels)
    headers = ["workload", "shape", "G MACs", "side", "step ms", "speed", "floor", "peak MB", "calls", "first s"]
    alignment = ["left", "left", "right", "left", *["right"] * 6]
    lines = [
        f"{machine.hardware}, {machine.device}, {machine.threads} threads; "
        + ", ".join(f"{name} {number}" for name, number in machine.versions.items()),
        "",
        tabulate(rows, headers, disable_numparse=True, colalign=alignment),
        "",
        "step: the median, after a first step that compiles and warms up.",
        "calls: on a GPU, the launches in a step; on a CPU, its torch operators, without the Numba kernels.",
        "floor: the step over the time that its multiply-adds (MACs) would take at "
        f"{machine.macs_per_second / 1e9:,.0f} G a second, a float32 matrix product's rate here.",
    ]
    lines += [
        f"{result.workload.name}: {result.workload.cells} cells on both sides, as {result.cells_asked} "
        "would take the textbook too much memory."
        for result in results
        if result.workload.cells != result.cells_asked
    ]
    return "\n".join(lines)
