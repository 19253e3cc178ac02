"""Qualification and the choice of a back end. Trials run on the CPU, where the Numba kernels stand in for a GPU's."""

import sys
from pathlib import Path

import pytest
import torch
from tiny_runs import CPU

from nas.errors import NasError
from nas.training import backend_selection, qualification
from nas.training.backend_selection import TRITON_CANDIDATES, choose_candidate, select_backend
from nas.training.qualification import Candidate, Qualifier, TrialResult, TrialSettings

NUMBA = Candidate("numba")


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("NAS_KERNELS", raising=False)
    monkeypatch.setattr(qualification, "cache_folder", lambda: tmp_path)


def create_qualifier(fault, work="training"):
    command = [sys.executable, str(Path(__file__).with_name("planted_trial.py")), fault]
    return Qualifier(TrialSettings("cpu", "float32", work, batch_size=8, image_size=16), command)


def test_correct_backend_passes_is_announced_and_is_cached(capsys, monkeypatch):
    result = create_qualifier("none", "search").qualify(NUMBA)
    assert result.failure is None
    assert 0 < result.error_ratio < 1
    assert result.step_seconds > 0
    assert "Qualifying the back end numba for search on cpu, once: about 1 min" in capsys.readouterr().err
    assert create_qualifier("crash", "search").qualify(NUMBA) == result
    assert not capsys.readouterr().err
    assert create_qualifier("none", "training").get_cached(NUMBA) is None
    monkeypatch.setattr(qualification, "get_driver_version", lambda: "999.0")
    assert create_qualifier("none", "search").get_cached(NUMBA) is None


@pytest.mark.parametrize(
    ("fault", "work", "expected"),
    [
        ("small layer", "search", ".attention.perceptron.1.weight has an error"),
        ("drop path", "training", "it disagrees with float64"),
        ("crash", "training", "its trial crashed (SIGSEGV)"),
        ("hang", "training", "its trial did not finish within 1 s"),
    ],
)
def test_planted_fault_is_caught_and_cached(fault, work, expected, monkeypatch):
    if fault == "hang":
        monkeypatch.setitem(qualification.TIMEOUT_SECONDS, "numba", 1)
    result = create_qualifier(fault, work).qualify(NUMBA)
    assert expected in result.failure
    assert create_qualifier("none", work).get_cached(NUMBA) == result


def test_missing_c_compiler_gives_one_line_per_backend_and_is_not_cached(monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    qualifier = create_qualifier("none")
    assert choose_candidate(qualifier, 5000, "auto", has_triton=True) == Candidate("torch")
    assert [line for line in capsys.readouterr().err.splitlines() if line.startswith("warning")] == [
        f"warning: the back end {name} is not used: it needs a C compiler: install gcc, or set CC"
        for name in ("triton", "torch_compile")
    ]
    assert qualifier.get_cached(Candidate("triton")) is None


class FakeQualifier:
    def __init__(self, seconds, cached=()):
        self.seconds, self.cached, self.qualified = seconds, cached, []

    def get_cached(self, candidate):
        return TrialResult() if str(candidate) in self.cached else None

    def qualify(self, candidate):
        self.qualified.append(candidate.backend)
        seconds = self.seconds.get(str(candidate), 5)
        return TrialResult(step_seconds=seconds) if seconds else TrialResult("it is wrong")


TUNED = str(TRITON_CANDIDATES[-1])
ALL_TRITON = ["triton"] * len(TRITON_CANDIDATES)


@pytest.mark.parametrize(
    ("step_count", "requested", "seconds", "expected_winner", "expected_trials"),
    [
        (100, "auto", {"triton": 1}, "torch", []),
        (100, "triton", {"triton": 9}, "triton", ["triton"]),
        (100, "triton", {"triton": None}, "torch", ["triton"]),
        (100, "torch_compile", {}, "torch_compile", ["torch_compile"]),
        (4000, "auto", {"triton": 1}, "triton", ["triton", "torch"]),
        (4000, "auto", {"triton": 9}, "torch", ["triton", "torch"]),
        (4000, "auto", {"triton": None, "torch_compile": 2}, "torch_compile", ["triton", "torch_compile", "torch"]),
        (50_000, "auto", {TUNED: 1}, TUNED, [*ALL_TRITON, "torch"]),
        (10**6, "auto", {"torch_compile": 1}, "torch_compile", [*ALL_TRITON, "torch_compile", "torch"]),
    ],
)
def test_fastest_passing_candidate_wins_among_those_that_the_run_repays(
    step_count, requested, seconds, expected_winner, expected_trials
):
    qualifier = FakeQualifier(seconds)
    assert str(choose_candidate(qualifier, step_count, requested, has_triton=True)) == expected_winner
    assert qualifier.qualified == expected_trials


def test_short_run_uses_a_cached_triton_result():
    assert choose_candidate(FakeQualifier({"triton": 1}, cached=["triton"]), 10, "auto", True) == Candidate("triton")


@pytest.mark.parametrize(
    ("precision", "batch_size", "requested", "expected"),
    [
        ("float32", 8, "auto", "numba"),
        ("float32", 2, "auto", "torch"),
        ("bfloat16", 8, "auto", "torch"),
        ("float32", 8, "torch", "torch"),
        ("float32", 2, "numba", "numba"),
    ],
)
def test_backend_on_a_cpu(precision, batch_size, requested, expected):
    assert select_backend(CPU, precision, "search", batch_size, 10**6, requested).name == expected


def test_unsupported_request_is_refused_and_a_deterministic_run_needs_no_trial(monkeypatch):
    with pytest.raises(NasError, match=r"runtime\.backend is triton, but it needs an NVIDIA GPU"):
        select_backend(CPU, "float32", "search", 8, 10, "triton")
    monkeypatch.setattr(backend_selection, "Qualifier", None)
    assert select_backend(torch.device("cuda"), "float32", "search", 8, 10**6, deterministic=True).name == "torch"
