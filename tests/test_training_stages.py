"""What a search and an evaluation do and write."""

import base64
import csv
import io
import json
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from tiny_runs import (
    CPU,
    GENOTYPE,
    enter_project,
    python,
    results,
    tiny_settings,
    toy_dataset,
    whole_space,
    write_params,
)

from nas.datasets import Dataset, Loader, halves
from nas.errors import NasError
from nas.kernels import TORCH_BACKEND
from nas.models.storage import load_model
from nas.sources.writing import write_arrays
from nas.space import Alphas, derive
from nas.training import evaluation
from nas.training.inference import Inference
from nas.training.loop import check_batch
from nas.training.scoring import score
from nas.training.search import SearchJob, typical_candidates
from stages.evaluate import main as evaluate_stage
from stages.prune import main as prune_stage
from stages.search import main as search_stage

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning:nas", "error::FutureWarning:nas")
EVALUATION = Path("runs/evaluate/toy-0")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    enter_project(tmp_path, monkeypatch)


def read(path):
    text = Path(path).read_text()
    return list(csv.DictReader(io.StringIO(text))) if str(path).endswith(".csv") else json.loads(text)


def test_a_search_records_each_epoch_and_ends_with_the_last_ones_logits():
    write_params(Path(), tiny_settings(search={"alpha_lr": 0.5}))
    search_stage(1)
    history, alphas = read("runs/search1/history.csv"), Alphas.read("runs/search1/alphas.json")
    assert ",".join(history[0]) == "epoch,lr,dropout,train_loss,train_error,val_loss,val_error,skips"
    assert [(row["epoch"], bool(row["val_error"])) for row in history] == [("1", False), ("2", True), ("3", True)]
    assert [float(row["lr"]) for row in history] == pytest.approx([0.025, 0.01875, 0.00625])
    assert [float(row["dropout"]) for row in history] == pytest.approx([0.2, 0.3, 0.3 * math.exp(-0.2)])
    assert int(history[-1]["skips"]) == derive(alphas).skips

    epochs = [Alphas.from_dict(entry) for entry in read("runs/search1/alpha_history.json")["epochs"]]
    assert max(abs(logit) for edge in epochs[0].normal for logit in edge.logits.values()) < 0.01  # warm-up leaves α
    assert epochs[0] != epochs[1] != epochs[2] == alphas
    metrics, run = read("runs/search1/metrics.json"), read("runs/search1/run.json")
    assert (metrics["epochs"], metrics["steps"], metrics["val_error"]) == (3, 9, float(history[-1]["val_error"]))
    assert (run["seed"], run["device"], run["deterministic"], run["train_images"]) == (0, "cpu", True, 48)
    assert run["parameters"]["search"]["alpha_lr"] == 0.5
    assert run["versions"]["torch"].partition("+")[0] == torch.__version__.partition("+")[0]


def test_a_seed_decides_a_search():
    for runs, seed in [("a", 0), ("b", 0), ("c", 1)]:
        write_params(Path(), tiny_settings(seed=seed))
        torch.manual_seed(ord(runs))
        search_stage(1, runs=Path(runs))
    assert results("a/search1") == results("b/search1")
    assert results("a/search1")["alphas.json"] != results("c/search1")["alphas.json"]


def test_an_empty_stage_passes_everything_on_and_a_later_one_takes_only_what_was_kept():
    write_params(Path(), tiny_settings(stage1={"t": 0}, stage2={"o": 4}))
    for number in (1, 2, 3):
        search_stage(number)
        if number < 3:
            prune_stage(number)
    assert read("runs/search1/history.csv") == []
    assert read("runs/search1/metrics.json")["steps"] == 0
    assert Alphas.read("runs/search2/alphas.json").candidates() == whole_space(tiny_settings())
    kept = Alphas.read("runs/search3/alphas.json").candidates()
    assert kept == kept.read("runs/prune2/ops.json")
    assert {len(edge.ops) for edge in kept.normal} == {2}


@pytest.mark.parametrize("images", [32, 33, 39])
def test_an_epoch_takes_each_image_of_both_halves_once_in_a_new_order(images):
    shades = np.arange(1, images + 1, dtype=np.uint8)[:, None, None, None].repeat(16, 2).repeat(16, 3)
    write_arrays(Path("data/prepared/shades"), ["a", "b"], (shades, np.arange(images) % 2), (shades[:2], [0, 1]))
    dataset, settings = Dataset.open("data/prepared/shades"), tiny_settings(search={"batch_size": 4})
    job = SearchJob(settings, 1, whole_space(settings), dataset, CPU)

    def seen(epoch, half):
        return [round(255 * image.max().item()) - 1 for step in job.batches(epoch, 0) for image in step[half][0]]

    for index, half in enumerate(halves(dataset.train, settings.seed)):
        assert len(set(seen(1, index))) == len(seen(1, index)) == 16
        assert set(seen(1, index)) <= set(half.rows)
        assert seen(1, index) != seen(2, index)


def test_stand_in_candidates_have_the_stages_count_for_any_space():
    for size in range(2, 5):
        space = list(tiny_settings().search.operations[-size:])
        settings = tiny_settings(search={"operations": space}, stage1={"o": size}, stage2={"o": 2})
        cell = typical_candidates(settings, 3).normal
        assert {len(edge.ops) for edge in cell} == {2}
        assert {op for edge in cell for op in edge.ops} == set(space)


def test_a_search_refuses_several_processes(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(NasError, match="a search uses one device"):
        search_stage(1)


def test_a_share_of_one_image_is_refused_by_name():
    with pytest.raises(NasError, match=r"raise evaluate\.batch_size"):
        check_batch(SimpleNamespace(batch_size=3, world=2), "evaluate")


def test_other_cells_do_not_replace_the_pipelines_result():
    with pytest.raises(NasError, match="--runs"):
        evaluate_stage("toy", 0, genotype=Path("p-darts"))


def test_an_evaluation_learns_and_its_figures_are_those_of_the_saved_model(monkeypatch):
    monkeypatch.setattr(evaluation, "FEWEST_CURVE_IMAGES", 1)  # the curve takes a sample, and the result must not
    write_params(Path(), tiny_settings(evaluate={"epochs": 12, "drop_path": 0.1}))
    dataset = toy_dataset(
        Path("data/prepared/toy"), relabel_test=lambda labels: np.r_[(labels[:3] + 1) % 4, labels[3:]]
    )
    evaluate_stage("toy", 0)

    model = load_model(EVALUATION)
    pixels = np.stack([np.asarray(dataset.test.picture(index)) for index in range(21)])
    with torch.no_grad():
        probabilities = model.network(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255).softmax(1).numpy()
    predicted, labels = probabilities.argmax(1), dataset.test.labels
    wrong = sorted(np.flatnonzero(predicted != labels), key=lambda index: -probabilities[index].max())
    assert 3 <= len(wrong) <= 8  # the three that were mislabelled; guessing would miss 16

    metrics, history, details = (read(EVALUATION / name) for name in ("metrics.json", "history.csv", "details.json"))
    assert metrics["test_error"] == float(history[-1]["test_error"]) == 100 * len(wrong) / 21
    assert float(history[-1]["test_loss"]) == pytest.approx(-np.log(probabilities[range(21), labels]).mean(), 1e-4)
    assert metrics["params"] == sum(parameter.numel() for parameter in model.network.parameters())
    assert metrics["auxiliary_params"] == 32 * 128 + 2 * 128 + 4 * 128 * 768 + 2 * 768 + 768 * 4 + 4
    pairs = sorted([label, guess] for label, guess, count in details["confusion"] for _ in range(count))
    assert pairs == sorted(np.c_[labels, predicted].tolist())
    for mistake, index in zip(details["mistakes"], wrong, strict=True):
        assert mistake["probability"] == pytest.approx(probabilities[index].max(), 1e-4)
        assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(mistake["png"]))), pixels[index])
    assert (model.classes, model.network.genotype) == (details["classes"], GENOTYPE)
    assert read(EVALUATION / "run.json")["latency_ms"] > 0


def test_top_1_and_top_5_errors_equal_a_count_by_hand_and_build_no_graph():
    class Fixed(torch.nn.Module):
        mean = torch.zeros(1)

        def forward(self, images, backend):
            assert not torch.is_grad_enabled()
            ranks = [[0, 1, 2, 3, 4], [9, 8, 7, 6, 1], [9, 8, 7, 6, 5], [0, 3, 1, 2, 4]]  # of labels 0, 1, 2, 3
            return torch.zeros(4, 10).scatter(1, torch.tensor(ranks), torch.arange(5.0, 0, -1).expand(4, 5))

    dataset = Dataset.open("data/prepared/toy")
    scores = score(
        Inference(Fixed(), TORCH_BACKEND, 1), Loader(dataset, dataset.test.subset(range(4)), 4, None, CPU, 0)
    )
    assert (scores.error, scores.top5_error) == (75, 25)


def test_test_labels_influence_neither_logits_nor_weights():
    outcomes = []
    for relabel in (lambda labels: labels, lambda labels: np.roll(labels, 1)):
        toy_dataset(Path("data/prepared/toy"), relabel_test=relabel)
        search_stage(1)
        evaluate_stage("toy", 0)
        outcomes.append(results("runs/search1") | results(EVALUATION))
    assert outcomes[0]["details.json"] != outcomes[1]["details.json"]
    for name in ("alphas.json", "model.safetensors"):
        assert outcomes[0][name] == outcomes[1][name]


def test_stages_on_the_cpu_import_nothing_slow():
    script = (
        "import sys, stages.search, stages.evaluate; stages.search.main(1); stages.evaluate.main('toy', 0); "
        "print('slow:', *{'torch._dynamo', 'torchvision', 'sympy', 'matplotlib', 'dvc'} & set(sys.modules))"
    )
    done = python("-c", script)
    assert done.stdout.splitlines()[-1] == "slow:", done.stderr


def test_a_stages_seconds_leave_out_compiling(monkeypatch):
    clock, compile_times, take_steps = [0], [50], SearchJob.take_steps  # 50 is an earlier stage's

    def ten_seconds_of_which_three_compile(*arguments):
        clock[0] += 10
        compile_times.append(3)
        return take_steps(*arguments)

    monkeypatch.setattr("nas.training.loop.time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr("nas.kernels.cpu.NumbaBackend.compile_seconds", property(lambda _: sum(compile_times)))
    monkeypatch.setattr(SearchJob, "take_steps", ten_seconds_of_which_three_compile)
    write_params(Path(), tiny_settings(runtime={"device": "cpu"}))
    search_stage(1)
    run = read("runs/search1/run.json")
    assert (run["seconds"], run["compile_seconds"]) == (3 * 7, 3 * 3)
