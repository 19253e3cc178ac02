"""`nas bench`: its workloads, its estimates and its output. Nothing here depends on how long anything takes."""

import json
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from nas.bench import baseline, inputs, measure, ours
from nas.bench.results import Machine, Measurement, Result, as_text
from nas.bench.verification import Verification, count_paper_steps, format_verification
from nas.bench.workloads import choose, named_workloads
from nas.commands.bench import WORKLOADS
from nas.errors import NasError
from nas.kernels import TORCH_BACKEND
from nas.training.qualification import Candidate, TrialResult

CPU = torch.device("cpu")


def test_the_stages_have_the_papers_shapes():
    shapes = [(w.batch, w.stage.l, w.stage.u, w.stage.c, w.stage.o, w.stage.p) for w in choose(["stages"])]
    assert shapes == [(128, 5, 3, 8, 8, 0.25), (128, 11, 9, 16, 5, 0.5), (64, 17, 15, 24, 3, 0.75)]


def test_the_help_names_every_workload():
    assert set(named_workloads()) <= set(WORKLOADS.replace(",", " ").replace(";", " ").replace(".", " ").split())


def test_options_replace_a_workloads_shape_and_keep_its_reductions():
    stage, training = choose(["stage3", "training", "stage3"], batch=50, size=33, cells=6, p=0.9)
    assert (stage.batch, stage.size, stage.stage.l, stage.stage.u, stage.stage.p) == (50, 33, 6, 4, 0.9)
    assert (training.batch, training.size, training.cells, training.p) == (50, 33, 6, None)


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [(["stage4"], {}, "not a workload"), (["stage1"], {"p": 0.0}, "--p"), (["training"], {"batch": 1}, "at least 2")],
)
def test_a_bad_request_is_refused(names, options, message):
    with pytest.raises(NasError, match=message):
        choose(names, **options)


def test_pruned_edges_keep_different_operations_and_the_same_ones_every_time():
    (stage,) = choose(["stage3"])
    drawn = inputs.candidates(stage)
    assert {len(edge.ops) for edge in drawn.normal + drawn.reduce} == {3}
    assert len({edge.ops for edge in drawn.normal}) > 5
    assert inputs.candidates(stage) == drawn


def test_multiply_adds_equal_torchs_own_count():
    (warmup,) = choose(["warmup1"], batch=4, size=8, cells=3)
    with FlopCounterMode(display=False) as counter:
        baseline.build_model(warmup)(torch.rand(4, 3, 8, 8))
    assert baseline.cost(warmup)[0] == 3 * counter.get_total_flops() // 2


def test_the_memory_estimate_is_near_a_measured_peak():
    (stage,) = choose(["stage2"])
    assert baseline.cost(stage)[1] == pytest.approx(11.9e9, rel=0.15)


def test_cells_are_dropped_until_the_textbook_fits():
    (training,) = choose(["training"], size=64)
    fitted, macs = baseline.fit(training, 16e9)
    assert fitted == replace(training, cells=fitted.cells)
    assert baseline.cost(training)[1] > 16e9 >= baseline.cost(fitted)[1] > 10e9
    assert macs == baseline.cost(fitted)[0]
    with pytest.raises(NasError, match="even with 3 cells"):
        baseline.fit(training, 2e9)


def test_operator_calls_count_both_passes_and_no_views():
    x = torch.ones(3, requires_grad=True)
    assert measure.operator_calls(lambda: x.view(3, 1).t().exp()) == 1
    assert measure.operator_calls(lambda: torch.autograd.grad(x.exp(), x, x)) == 2


@pytest.mark.parametrize("name", ["warmup3", "training", "inference1", "imagenet"])
def test_both_sides_take_a_step_of_each_kind(name):
    (workload,) = choose([name], batch=2, size=65 if name == "imagenet" else 8, cells=3)
    for step in ours.build_step(workload, CPU, TORCH_BACKEND), baseline.build_step(workload, CPU):
        assert measure.operator_calls(step) > 10


def test_the_table_gives_ratios_and_says_when_cells_were_dropped():
    (stage,) = choose(["stage3"], cells=9)
    machine = Machine("cpu", "Some processor", 2, 1000, 100e9, {"torch": "2.11"})
    result = Result(
        stage, 17, 50 * 10**9, "numba", Measurement(2, 5, 30, 900, 700), Measurement(17, 1, 18, 13000, 38000)
    )
    text = as_text(machine, [result])
    assert "Some processor, cpu, 2 threads; torch 2.11" in text
    assert "stage3 64×32², 9 cells, p 0.75 50.00 ours, numba 2,000.0 8.5× 4.0× 900 700 30.0" in " ".join(text.split())
    assert "9 cells on both sides, as 17 would" in text


def test_the_command_measures_both_sides():
    command = [sys.executable, "-m", "nas", "bench", "stage3", "--batch", "2", "--size", "8", "--cells", "3", "--json"]
    printed = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    report = json.loads(printed.stdout)
    (stage,) = report["workloads"]
    assert report["machine"]["versions"]["torch"] == version("torch")
    assert (stage["name"], stage["batch"], stage["size"], stage["cells"]) == ("stage3", 2, 8, 3)
    assert stage["speedup"] == stage["textbook"]["seconds"] / stage["ours"]["seconds"]
    assert stage["floor_seconds"] == stage["macs"] / report["machine"]["macs_per_second"]
    for side in stage["ours"], stage["textbook"]:
        assert side.pop("launch_count") == 0
        assert min(side.values()) > 0


def test_paper_step_counts():
    counts = [count_paper_steps(workload) for workload in choose(["stages", "warmup", "training"], batch=128)]
    assert counts == [10 * 195, 15 * 195, 20 * 195, *[10 * 195] * 3, 234_000]


def test_verification_lists_each_backend_and_projects_the_paper():
    machine = Machine("cuda", "Some GPU", 2, 1000, 100e9, {"torch": "2.11"})
    fast, reference = Measurement(0.02, 5, 1, 900, 0, 700), Measurement(0.4, 5, 1, 3000, 0, 38000)
    results = [Result(w, w.cells, 1, "triton", fast, reference) for w in choose(["stages", "warmup"], batch=128)]
    trials = {
        Candidate("triton"): TrialResult(None, False, 0.25, 0.01, 500, 800),
        Candidate("torch_compile"): TrialResult("a | b"),
    }
    text = " ".join(
        format_verification(Verification(machine, {"search": trials}, {"search": reference}, results)).split()
    )
    assert "| search | triton | 0.25 | 10.0 | 40.0× | 500 | 800 |" in text
    assert r"| search | torch_compile | not qualified: a \| b |" in text
    assert "| search | 4.9 | 97.5 |" in text  # 14,625 steps
    assert "| evaluation | no time was left" in text
