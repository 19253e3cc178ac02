"""Runs a benchmark. This process never loads torch, which leaves the memory and the device to its children."""

import math
import os
import time
from pkgutil import resolve_name
from typing import Any

from nas.bench.results import Machine, Result
from nas.bench.workloads import Workload
from nas.console import progress
from nas.fresh_process import in_fresh_process

TEXTBOOK_LIMIT_BYTES = 16e9
SHARE_OF_FREE_MEMORY = 0.9


def run_benchmark(workloads: list[Workload], device: str, with_textbook: bool) -> tuple[Machine, list[Result]]:
    machine: Machine = measure_in_subprocess("nas.bench.measure:machine", device)
    return machine, run_workloads(workloads, machine, with_textbook)


def run_workloads(
    workloads: list[Workload], machine: Machine, with_textbook: bool, deadline: float = math.inf
) -> list[Result]:
    """No workload starts after `deadline`, which is a value of `time.monotonic()`."""
    limit = SHARE_OF_FREE_MEMORY * machine.free_memory_mb * 2**20
    limit = limit if machine.device == "cuda" else min(limit, TEXTBOOK_LIMIT_BYTES)
    plans = measure_in_subprocess("nas.bench.baseline:fit_all", workloads, limit if with_textbook else math.inf)
    results = []
    with progress("bench", len(workloads) * (1 + with_textbook)) as bar:
        for asked, (workload, macs) in zip(workloads, plans, strict=True):
            if time.monotonic() > deadline:
                break
            textbook = None
            backend, ours = measure_in_subprocess("nas.bench.measure:ours", workload, machine)
            bar.advance(note=f"{workload.name}, ours: {ours.seconds:.3g} s")
            if with_textbook:
                textbook = measure_in_subprocess("nas.bench.measure:textbook", workload, machine)
                bar.advance(note=f"{workload.name}, textbook: {textbook.seconds:.3g} s")
            results.append(Result(workload, asked.cells, macs, backend, ours, textbook))
    return results


def measure_in_subprocess(function: str, *arguments: object) -> Any:
    advice = "the measuring process was killed; if memory ran out, lower --batch or --cells"
    return in_fresh_process(_call, function, *arguments, if_killed=advice)


def _call(function: str, *arguments: object) -> Any:
    if function.endswith(":textbook"):
        del os.environ["GOMP_SPINCOUNT"]  # the textbook gets torch's default, which is a little quicker when alone
    return resolve_name(function)(*arguments)
