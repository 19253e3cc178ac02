"""Runs a back end's trial in a subprocess, and caches the result for this GPU, driver, libraries and kernel source.

An illegal memory access ruins a process's CUDA context, so no unqualified kernel runs in the training process.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import torch
from filelock import FileLock

from nas.files import cache_folder, write_text
from nas.kernels import Precision
from nas.parent_process import get_child_environment
from nas.training.devices import device_name
from nas.training.keys import digest

type Work = Literal["search", "training"]

PACKAGE_DIRECTORY = Path(__file__).parents[1]
TRIAL_COMMAND = (sys.executable, "-P", "-m", "nas.training.backend_trial")
TIMEOUT_SECONDS = {"torch": 120, "numba": 600, "triton": 600, "torch_compile": 1800}
TYPICAL_DURATION = {"torch": "15 s", "numba": "1 min", "triton": "2 min", "torch_compile": "10 min"}


@dataclass(frozen=True)
class Candidate:
    backend: str
    launch_config: str = "default"

    def __str__(self) -> str:
        return self.backend if self.launch_config == "default" else f"{self.backend} ({self.launch_config})"


@dataclass(frozen=True)
class TrialSettings:
    """The trial's network has the paper's widths and three cells."""

    device: str
    precision: Precision
    work: Work
    batch_size: int = 64
    image_size: int = 32


@dataclass(frozen=True)
class TrialResult:
    failure: str | None = None
    is_transient: bool = False  # the failure, such as a missing compiler or a full GPU, so that it is not cached
    error_ratio: float = 0.0  # the largest error of any tensor, over its tolerance
    step_seconds: float = 0.0
    launch_count: int = 0
    peak_memory_mb: float = 0.0


class Qualifier:
    def __init__(self, settings: TrialSettings, command: Sequence[str] = TRIAL_COMMAND) -> None:
        self.settings, self.command = settings, command
        self.directory = cache_folder() / "qualification"

    def get_cached(self, candidate: Candidate) -> TrialResult | None:
        try:
            return TrialResult(**json.loads(self._get_path(candidate).read_bytes()))
        except OSError, ValueError:
            return None

    def qualify(self, candidate: Candidate) -> TrialResult:
        """The cached result, or that of a new trial. Trials take turns, also among torchrun's processes."""
        # The compiler comes first, because a cached result may be from another node with the same home directory.
        if result := _check_c_compiler(candidate) or self.get_cached(candidate):
            return result
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.directory / "lock").acquire()
        except OSError as error:
            return TrialResult(
                f"its qualification cannot be cached ({error}); set XDG_CACHE_HOME to a writable directory",
                is_transient=True,
            )
        with lock:
            if result := self.get_cached(candidate):
                return result
            timeout = TIMEOUT_SECONDS[candidate.backend]
            print(
                f"Qualifying the back end {candidate} for {self.settings.work} on {self._environment['device']}, once: "
                f"about {TYPICAL_DURATION[candidate.backend]}, and at most {timeout // 60} min",
                file=sys.stderr,
                flush=True,
            )
            return self.run_trial(candidate, timeout)

    def run_trial(self, candidate: Candidate, timeout: float) -> TrialResult:
        """Run the trial whatever is cached, and cache its result."""
        result = _check_c_compiler(candidate) or self._run_subprocess(candidate, timeout)
        if not result.is_transient:
            write_text(self._get_path(candidate), json.dumps(asdict(result)))
        return result

    def _run_subprocess(self, candidate: Candidate, timeout: float) -> TrialResult:
        search_path = os.pathsep.join(filter(None, [str(PACKAGE_DIRECTORY.parent), os.environ.get("PYTHONPATH")]))
        with tempfile.TemporaryDirectory() as directory:
            result_path, log_path = Path(directory, "result.json"), Path(directory, "log")
            arguments = json.dumps(asdict(candidate)), json.dumps(asdict(self.settings)), str(result_path)
            try:
                with log_path.open("wb") as log:  # a file, since a compiler's workers would keep a pipe open
                    environment = get_child_environment() | {"PYTHONPATH": search_path}
                    command = [*self.command, *arguments]
                    code = subprocess.run(command, stdout=log, stderr=log, env=environment, timeout=timeout).returncode
            except subprocess.TimeoutExpired:
                is_shortened = timeout < TIMEOUT_SECONDS[candidate.backend]
                return TrialResult(f"its trial did not finish within {timeout:.0f} s", is_transient=is_shortened)
            if result_path.exists():
                return TrialResult(**json.loads(result_path.read_bytes()))
            last_line = log_path.read_text(errors="replace").strip().rpartition("\n")[2]
        cause = signal.Signals(-code).name if code < 0 else f"exit status {code}: {last_line}"
        # The kernel's out-of-memory killer and a job's time limit say nothing about the back end.
        return TrialResult(f"its trial crashed ({cause})", is_transient=-code in (signal.SIGKILL, signal.SIGTERM))

    def _get_path(self, candidate: Candidate) -> Path:
        settings = asdict(self.settings) | {"device": None}  # identical GPUs share a result
        return self.directory / f"{digest([self._environment, settings, asdict(candidate)])}.json"

    @cached_property
    def _environment(self) -> dict[str, Any]:
        sources = [*sorted((PACKAGE_DIRECTORY / "kernels").rglob("*.py")), Path(__file__).with_name("backend_trial.py")]
        return {
            "device": device_name(torch.device(self.settings.device)),
            "driver": get_driver_version(),
            "python": sys.implementation.cache_tag,
            "libraries": [torch.__version__, torch.version.cuda, find_spec("triton") and version("triton")],
            "kernels": digest([path.read_text(encoding="utf-8") for path in sources]),
        }


def _check_c_compiler(candidate: Candidate) -> TrialResult | None:
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]  # as Triton looks for one
    if candidate.backend in ("triton", "torch_compile") and not any(map(shutil.which, compilers)):
        return TrialResult("it needs a C compiler: install gcc, or set CC", is_transient=True)
    return None


def get_driver_version() -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        return subprocess.check_output(query, text=True, timeout=30).partition("\n")[0]
    return None
