"""Chooses the back end of a run. On a GPU that is the fastest one that passes qualification."""

import torch

from nas import kernels
from nas.console import warn
from nas.errors import NasError
from nas.kernels import Backend, Precision
from nas.kernels.launch_config import LAUNCH_CONFIGS
from nas.training.qualification import Candidate, Qualifier, TrialResult, TrialSettings, Work

# The least number of steps in a run that repays qualifying and compiling each kind of candidate.
MIN_STEPS_FOR_TRITON = 1_000
MIN_STEPS_FOR_TUNING = 20_000
MIN_STEPS_FOR_TORCH_COMPILE = 2_000
MIN_STEPS_FOR_TORCH_COMPILE_BESIDE_TRITON = 200_000

TORCH, TRITON, TORCH_COMPILE = Candidate("torch"), Candidate("triton"), Candidate("torch_compile")
TRITON_CANDIDATES = [Candidate("triton", name) for name in LAUNCH_CONFIGS]


def select_backend(
    device: torch.device,
    precision: Precision,
    work: Work,
    batch_size: int,
    step_count: int,
    requested: str = "auto",
    deterministic: bool = False,
) -> Backend:
    """`requested` is `runtime.backend`, and `batch_size` is that of this process."""
    if kernels.is_torch_forced():
        return kernels.TORCH_BACKEND
    if reason := kernels.get_unsupported_reason(requested, device, precision, deterministic):
        raise NasError(f"runtime.backend is {requested}, but {reason}: set it to auto")
    if requested == "auto" and (device.type != "cuda" or deterministic):  # a repeatable run cannot depend on timings
        return kernels.get_default_backend(device, precision, batch_size)
    if device.type != "cuda" or requested == "torch":
        return kernels.create_backend(requested)
    qualifier = Qualifier(TrialSettings(str(device), precision, work))
    has_triton = not kernels.get_unsupported_reason("triton", device, precision, deterministic)
    winner = choose_candidate(qualifier, step_count, requested, has_triton)
    return kernels.create_backend(winner.backend, winner.launch_config)


def choose_candidate(qualifier: Qualifier, step_count: int, requested: str, has_triton: bool) -> Candidate:
    """The fastest candidate that passes, among those that a run of `step_count` steps repays."""
    passed: dict[Candidate, TrialResult] = {}

    def consider(candidate: Candidate, min_steps: int) -> None:
        # A cached Triton result is free to use, since its trial has also filled the kernel cache.
        if step_count >= min_steps or (candidate.backend == "triton" and qualifier.get_cached(candidate)):
            result = qualifier.qualify(candidate)
            if result.failure:
                advice = "" if result.is_transient else "; `nas bench --verify` tries it again"
                warn(f"the back end {candidate} is not used: {result.failure}{advice}")
            else:
                passed[candidate] = result

    if has_triton and requested in ("auto", "triton"):
        consider(TRITON, 0 if requested == "triton" else MIN_STEPS_FOR_TRITON)
        for candidate in TRITON_CANDIDATES[1:] if passed else []:
            consider(candidate, MIN_STEPS_FOR_TUNING)
    if requested == "torch_compile":
        consider(TORCH_COMPILE, 0)
    elif not passed:
        consider(TORCH_COMPILE, MIN_STEPS_FOR_TORCH_COMPILE)
    elif requested == "auto":
        consider(TORCH_COMPILE, MIN_STEPS_FOR_TORCH_COMPILE_BESIDE_TRITON)
    if passed and requested == "auto":
        consider(TORCH, 0)
    return min(passed, key=lambda candidate: passed[candidate].step_seconds, default=TORCH)
