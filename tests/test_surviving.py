"""Stopped, diverging and starved runs: nothing is lost, and no wrong result is written."""

import errno
import itertools
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tiny_runs import CPU, ROOT, STOPPED_STAGE, enter_project, python, results, tiny_settings, toy_dataset, write_params

from nas.errors import NasError
from nas.files import read_json
from nas.models import Network, Supernet
from nas.models.tensor_files import read_description, read_tensors
from nas.sources import prepare
from nas.training import checkpoints, keys, loop, memory, search
from nas.training.steps import Step
from stages.evaluate import main as evaluate_stage
from stages.search import main as search_stage

STAGES = {
    "search": (lambda: search_stage(1), ["stages.search", "1"], Path("runs/search1")),
    "evaluate": (lambda: evaluate_stage("toy", 0), ["stages.evaluate", "toy", "0"], Path("runs/evaluate/toy-0")),
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    enter_project(tmp_path, monkeypatch)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        enter_project(tmp_path_factory.mktemp("unbroken"), monkeypatch)
        for run, _, _ in STAGES.values():
            run()
        return {stage: results(folder) for stage, (_, _, folder) in STAGES.items()}


def saved():
    return list(Path("checkpoints").glob("*/state.safetensors"))


def before_call(monkeypatch, owner, method, number, action):
    """Do `action(self)` just before the method's call of this number, counting from 1."""
    original, calls = getattr(owner, method), itertools.count(1)

    def patched(self, *arguments, **options):
        if next(calls) == number:
            action(self)
        return original(self, *arguments, **options)

    monkeypatch.setattr(owner, method, patched)


def raising(error):
    def action(_):
        raise error

    return action


def interrupt_search(monkeypatch, step=5):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before_call(patch, Step, "__call__", step, raising(KeyboardInterrupt))
        search_stage(1)


@pytest.mark.parametrize(
    ("stage", "stop", "environment", "resumed"),
    [
        ("search", "SIGKILL step 8", {}, "search1, epoch 3, step 1: resuming"),
        ("search", "SIGTERM step 6", {"CHECKPOINT_EVERY_STEP": "1"}, "search1, epoch 2, step 3: resuming"),
        ("search", "SIGKILL write 2", {}, "search1, epoch 2, step 1: resuming"),
        ("evaluate", "SIGKILL step 8", {"CHECKPOINT_EVERY_STEP": "1"}, "evaluate@toy-0, epoch 3, step 2: resuming"),
        ("evaluate", "SIGINT step 5", {}, "evaluate@toy-0, epoch 2, step 1: resuming"),
        ("evaluate", "SIGKILL write 4", {}, "evaluate@toy-0: resuming after its last step"),  # while writing the model
    ],
)
def test_a_killed_process_resumes_to_the_same_bytes(stage, stop, environment, resumed, unbroken, capsys):
    run, command, folder = STAGES[stage]
    stopped = python(STOPPED_STAGE, *stop.split(), *command, **environment)
    number = signal.Signals[stop.split()[0]]
    assert stopped.returncode in (-number, 128 + number), stopped.stderr
    assert "Traceback" not in stopped.stderr
    assert results(folder) == {}

    run()
    assert resumed in capsys.readouterr().out
    assert results(folder) == unbroken[stage]
    assert not Path("checkpoints").exists()


def test_large_pictures_from_worker_processes_resume_to_the_same_bytes(monkeypatch):
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (20, 80, 90, 3), dtype=np.uint8)):
        folder = Path("photos", "train" if index < 16 else "test", "ab"[index % 2])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{index}.jpg")
    settings = tiny_settings(datasets={"toy": {"size": 72}}, evaluate_large={"batch_size": 8, "auxiliary": 0.4})
    write_params(Path(), settings)
    prepare(settings, "toy")
    evaluate_stage("toy", 0, runs=Path("unbroken"), genotype=Path("runs/genotype.json"))

    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    before_call(monkeypatch, Step, "__call__", 4, raising(MemoryError()))
    with pytest.raises(NasError, match=r"epoch 2, step 2: .* evaluate_large\.batch_size"):
        evaluate_stage("toy", 0)
    evaluate_stage("toy", 0)
    assert results("runs/evaluate/toy-0") == results("unbroken/evaluate/toy-0")


@pytest.mark.parametrize("write", [2, 4], ids=["checkpoint", "model"])
def test_a_full_disk_loses_nothing(write, unbroken, monkeypatch, capsys):
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space left.*\.safetensors"):
        before_call(patch, Path, "write_bytes", write, raising(OSError(errno.ENOSPC, "No space left on device")))
        evaluate_stage("toy", 0)
    evaluate_stage("toy", 0)
    assert "resuming" in capsys.readouterr().out
    assert results("runs/evaluate/toy-0") == unbroken["evaluate"]


@pytest.mark.parametrize("change", ["seed", "stage1", "data", "code"])
def test_a_changed_run_starts_afresh_says_why_and_spares_the_old_checkpoint(change, monkeypatch, capsys):
    interrupt_search(monkeypatch)
    old = saved()
    if change == "data":
        toy_dataset(Path("data/prepared/toy"), train=49)
    elif change == "code":
        monkeypatch.setattr(keys, "code_digest", lambda: "edited")
    else:
        write_params(Path(), tiny_settings(**{change: {"seed": 1, "stage1": {"p": 0.25}}[change]}))
    search_stage(1)
    assert capsys.readouterr().out.splitlines()[-2:] == [
        "search1: on cpu, in float32, back end numba",
        f"search1: starting afresh, as the checkpoint in {old[0].parent} differs in {change}",
    ]
    assert saved() == old


def test_a_resumed_run_records_the_peak_memory_of_all_its_parts(monkeypatch):
    with monkeypatch.context() as first_part:
        first_part.setattr("nas.training.loop.peak_memory_mb", lambda device: 1e6)
        interrupt_search(monkeypatch)
    search_stage(1)
    assert read_json("runs/search1/run.json")["peak_memory_mb"] == 1e6


def test_an_experiments_copy_resumes_from_the_real_project_despite_unrelated_changes(tmp_path, monkeypatch, capsys):
    interrupt_search(monkeypatch)
    enter_project(tmp_path / "copy", monkeypatch, stage3={"p": 0.9}, evaluate={"lr": 0.1})
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    search_stage(1)
    assert "epoch 2, step 1: resuming" in capsys.readouterr().out
    assert not (tmp_path / "checkpoints").exists()


def test_the_codes_digest_follows_training_code_only(tmp_path):
    for package in ("nas", "stages"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    digest = keys.code_digest.__wrapped__
    for unrelated in ("reporting/plots.py", "sources/downloads.py", "estimates.py"):
        (tmp_path / "nas" / unrelated).write_text("")
    assert digest(tmp_path) == digest(ROOT)
    (tmp_path / "nas/models/mine.py").write_text("")
    assert digest(tmp_path) != digest(ROOT)


def test_an_identical_run_at_the_same_time_works_in_a_folder_of_its_own(unbroken, monkeypatch):
    def run_a_twin(_):
        before = {path: path.read_bytes() for path in saved()}
        twin = python("-m", "stages.search", 1, "--runs", "twin")
        assert "is in use by an identical run" in twin.stdout, twin.stderr
        assert {path: path.read_bytes() for path in saved()} == before

    before_call(monkeypatch, Step, "__call__", 5, run_a_twin)
    search_stage(1)
    assert results("runs/search1") == results("twin/search1") == unbroken["search"]


def test_a_checkpoint_left_in_a_second_folder_is_found(monkeypatch, capsys):
    interrupt_search(monkeypatch)
    saved()[0].parent.rename(f"{saved()[0].parent}+2")
    search_stage(1)
    assert "resuming" in capsys.readouterr().out
    assert not Path("checkpoints").exists()


def test_a_damaged_checkpoint_is_refused_with_the_remedy(monkeypatch):
    interrupt_search(monkeypatch)
    saved()[0].write_bytes(saved()[0].read_bytes()[:-100])
    with pytest.raises(NasError, match=r"state\.safetensors is damaged.*delete its folder"):
        search_stage(1)


@pytest.mark.parametrize("stage", STAGES)
def test_an_absurd_learning_rate_stops_the_stage_with_no_result(stage):
    write_params(Path(), tiny_settings(**{stage: {"lr": 1e9}}))
    run, _, folder = STAGES[stage]
    with pytest.raises(NasError, match=rf"^{stage}\S*, epoch \d, step \d: .*NaN.*; lower {stage}\.lr$"):
        run()
    assert not folder.exists()


def test_a_nan_is_traced_to_its_step_and_the_last_good_checkpoint_stays(monkeypatch):
    before_call(monkeypatch, Step, "__call__", 5, lambda step: step.model.classifier.bias.data.fill_(torch.nan))
    with pytest.raises(NasError, match=r"^search1, epoch 2, step 2: "):
        search_stage(1)
    assert all(tensor.isfinite().all() for tensor in read_tensors(saved()[0]).values())


def test_running_out_of_memory_in_the_last_test_costs_no_training(unbroken, monkeypatch, capsys):
    with monkeypatch.context() as patch, pytest.raises(NasError) as error:
        before_call(patch, Network, "eval", 3, raising(torch.OutOfMemoryError("CUDA out of memory")))
        evaluate_stage("toy", 0)
    assert str(error.value).startswith("evaluate@toy-0, epoch 3, step 3, in the test after it: out of memory")
    assert str(error.value).endswith("lower evaluate.batch_size")
    assert not Path("runs/evaluate").exists()
    evaluate_stage("toy", 0)
    assert "after its last step" in capsys.readouterr().out
    assert results("runs/evaluate/toy-0") == unbroken["evaluate"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux grants memory that it does not have")
def test_asking_for_more_than_the_free_memory_gives_a_message_instead_of_a_kill(monkeypatch):
    monkeypatch.setattr(memory, "_free_bytes", lambda: 2**30)
    before_call(monkeypatch, Step, "__call__", 5, lambda _: torch.empty(2**31, dtype=torch.uint8))
    with pytest.raises(NasError, match=r"^search1, epoch 2, step 2: out of memory on cpu; lower search\.batch_size$"):
        search_stage(1)
    assert torch.empty(2**31, dtype=torch.uint8).numel()  # the ceiling is lifted again


def test_other_errors_are_not_taken_for_a_lack_of_memory():
    with pytest.raises(RuntimeError, match="shapes"), memory.watching_memory(CPU, str, "batch_size"):
        raise RuntimeError("shapes do not match")


def test_a_long_search_first_tries_its_later_stages(unbroken, monkeypatch):
    monkeypatch.setattr(search, "LONG_STAGE_STEPS", 9)
    with monkeypatch.context() as patch, pytest.raises(NasError, match=r"^search3, in a trial step: out of memory"):
        before_call(patch, Supernet, "forward", 3, raising(MemoryError()))
        search_stage(1)
    search_stage(1)
    assert results("runs/search1") == unbroken["search"]


def test_a_checkpoint_in_todays_format_is_read():
    checkpoint = checkpoints.Checkpoint(ROOT / "tests" / "fixtures" / "checkpoint-1", key={})
    tensors = [torch.zeros(2, 2), torch.tensor(0), torch.zeros(1)]
    assert checkpoint.restore(tensors) == {"history": [{"epoch": 1, "train_loss": 0.5}], "seconds": 2.5}
    assert [tensor.tolist() for tensor in tensors] == [[[1, 2], [3, 4]], 7, [0.25]]
    assert read_description(checkpoint.path)["key"] == {"seed": 0}
