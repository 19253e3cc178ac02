"""`nas bench --verify`: qualifies every back end on this machine, and projects the paper's run, as Markdown."""

import time
from dataclasses import dataclass, replace

import torch
from tabulate import tabulate

from nas import kernels
from nas.bench.ours import get_precision
from nas.bench.results import Machine, Measurement, Result
from nas.bench.run import measure_in_subprocess, run_workloads
from nas.bench.workloads import Workload, choose
from nas.console import progress
from nas.training.backend_selection import TORCH, TORCH_COMPILE, TRITON_CANDIDATES
from nas.training.backend_trial import CELL_COUNT
from nas.training.qualification import TIMEOUT_SECONDS, Candidate, Qualifier, TrialResult, TrialSettings

CIFAR_TRAINING_IMAGES = 50_000
PAPER_WORKLOADS = ["stages", "training", "warmup"]
MIN_SECONDS_TO_START = 30  # a measurement is skipped when less time is left


@dataclass(frozen=True)
class Verification:
    machine: Machine
    trials: dict[str, dict[Candidate, TrialResult]]  # by the kind of work
    references: dict[str, Measurement]
    results: list[Result]


def verify_backends(device_name: str, minutes: float, batch: int | None, size: int | None) -> Verification:
    """Measure in order of importance, until the time is up. `batch` and `size` replace those of every network."""
    deadline = time.monotonic() + 60 * minutes
    machine: Machine = measure_in_subprocess("nas.bench.measure:machine", device_name)
    device = torch.device(machine.device, 0) if machine.device == "cuda" else torch.device(machine.device)
    qualifiers: dict[str, Qualifier] = {}
    references: dict[str, Measurement] = {}
    for workload in choose(["training", "stage3"], batch or TrialSettings.batch_size, size, CELL_COUNT):
        precision = get_precision(workload, device)
        settings = TrialSettings(str(device), precision, workload.trial_work, workload.batch, workload.size)
        qualifiers[settings.work] = Qualifier(settings)
        references[settings.work] = measure_in_subprocess("nas.bench.measure:textbook", workload, machine)
    trials: dict[str, dict[Candidate, TrialResult]] = {work: {} for work in qualifiers}

    def run_trials(candidates: list[Candidate]) -> None:
        for candidate in candidates:
            with progress(f"qualifying {candidate}", len(qualifiers)) as bar:
                for work, qualifier in qualifiers.items():
                    trials[work][candidate] = _run_trial(qualifier, candidate, deadline)
                    bar.advance()

    first, *others = TRITON_CANDIDATES if machine.device == "cuda" else [Candidate("numba")]
    run_trials([first, TORCH])
    workloads = [
        _configure_paper_workload(workload, batch, first_passed=not trials[workload.trial_work][first].failure)
        for workload in choose(PAPER_WORKLOADS, size=size)
    ]
    results = run_workloads(workloads, machine, with_textbook=True, deadline=deadline - MIN_SECONDS_TO_START)
    run_trials([*others, TORCH_COMPILE])
    return Verification(machine, trials, references, results)


def format_verification(verification: Verification) -> str:
    machine = verification.machine
    versions = ", ".join(f"{name} {number}" for name, number in machine.versions.items())
    sections = [
        f"### {machine.hardware}\n\n{versions}",
        f"Qualification, on {CELL_COUNT} cells. The agreement is the largest error of any tensor against float64, as a "
        "fraction of its tolerance.",
        _format_trials(verification),
        "The paper's networks, on the fastest back end that passed. On a recent GPU our training is in bfloat16 "
        "and our search in float32; the reference has torch's default, TF32.",
        _format_results(verification.results),
        "Projected from these steps, without tests, checkpoints and compiling:",
        _format_projections(verification.results),
    ]
    return "\n\n".join(sections)


def count_paper_steps(workload: Workload) -> int:
    """How many steps of this kind the paper's run on CIFAR-10 takes."""
    if not workload.searches:
        return workload.recipe.epochs * (CIFAR_TRAINING_IMAGES // workload.batch)
    warmup = workload.settings.search.warmup
    epochs = warmup if workload.work == "warm-up" else workload.stage.t - warmup
    return epochs * (CIFAR_TRAINING_IMAGES // 2 // workload.batch)


def _configure_paper_workload(workload: Workload, batch: int | None, first_passed: bool) -> Workload:
    """After a failed trial the back end is torch, since `auto` could repeat that trial past the deadline."""
    runtime = workload.settings.runtime.model_copy(update={"backend": "auto" if first_passed else "torch"})
    batch = batch or (workload.settings.search if workload.searches else workload.recipe).batch_size
    return replace(workload, batch=batch, settings=workload.settings.model_copy(update={"runtime": runtime}))


def _run_trial(qualifier: Qualifier, candidate: Candidate, deadline: float) -> TrialResult:
    settings, seconds_left = qualifier.settings, deadline - time.monotonic()
    if reason := kernels.get_unsupported_reason(candidate.backend, torch.device(settings.device), settings.precision):
        return TrialResult(reason)
    if seconds_left < MIN_SECONDS_TO_START:
        return TrialResult("no time was left; raise --minutes")
    return qualifier.run_trial(candidate, min(seconds_left, TIMEOUT_SECONDS[candidate.backend]))


def _format_costs(seconds: float, reference_seconds: float, launch_count: int, peak_memory_mb: float) -> list[str]:
    launches = f"{launch_count:,}" if launch_count else ""
    return [f"{seconds * 1e3:,.1f}", f"{reference_seconds / seconds:.1f}×", launches, f"{peak_memory_mb:,.0f}"]


def _format_measurement(measurement: Measurement, reference: Measurement) -> list[str]:
    return _format_costs(measurement.seconds, reference.seconds, measurement.launch_count, measurement.peak_memory_mb)


def _format_table(rows: list[list[str]], *labels: str) -> str:
    return tabulate(rows, [*labels, "step ms", "speed", "launches", "peak MB"], "github", disable_numparse=True)


def _format_trials(verification: Verification) -> str:
    rows = []
    for work, results in verification.trials.items():
        reference = verification.references[work]
        rows.append([work, "reference", "", *_format_measurement(reference, reference)])
        for candidate, result in results.items():
            if result.failure:
                rows.append([work, str(candidate), f"not qualified: {result.failure}".replace("|", r"\|")])
                continue
            agreement = "the definition" if candidate == TORCH else f"{result.error_ratio:.2f}"
            costs = _format_costs(result.step_seconds, reference.seconds, result.launch_count, result.peak_memory_mb)
            rows.append([work, str(candidate), agreement, *costs])
    return _format_table(rows, "work", "back end", "agreement")


def _format_results(results: list[Result]) -> str:
    rows = []
    for result in results:
        assert result.textbook
        name = f"{result.workload.name}, batch {result.workload.batch}, {result.workload.cells} cells"
        rows.append([name, "reference", *_format_measurement(result.textbook, result.textbook)])
        rows.append([name, result.backend, *_format_measurement(result.ours, result.textbook)])
    return _format_table(rows, "step", "back end")


def _format_projections(results: list[Result]) -> str:
    rows = []
    for label, searches in ("search", True), ("evaluation", False):
        measured = [result for result in results if result.workload.searches == searches]
        if len(measured) < sum(workload.searches == searches for workload in choose(PAPER_WORKLOADS)):
            rows.append([label, "no time was left; raise --minutes"])
            continue
        ours = reference = 0.0
        for result in measured:
            assert result.textbook
            # A network that had to lose cells to fit the reference implementation in memory is scaled back up.
            step_count = count_paper_steps(result.workload) * result.cells_asked / result.workload.cells
            ours, reference = ours + step_count * result.ours.seconds, reference + step_count * result.textbook.seconds
        rows.append([label, f"{ours / 60:,.1f}", f"{reference / 60:,.1f}"])
    return tabulate(rows, ["the paper's", "minutes", "reference, minutes"], "github", disable_numparse=True)
