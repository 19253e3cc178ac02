"""`nas check` and `nas train`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tiny_runs import GENOTYPE, enter_project, python, results, tiny_settings, write_params

from nas import estimates
from nas.commands.check import check
from nas.commands.train import train
from nas.datasets import Dataset
from nas.errors import NasError
from nas.models.storage import load_model
from nas.space import Genotype, read_cell
from nas.training import devices
from stages.evaluate import main as evaluate_stage


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The dataset `toy` is a folder of pictures here, and is not prepared yet."""
    enter_project(tmp_path, monkeypatch, evaluate={"epochs": 1})
    shutil.rmtree("data")
    generator = np.random.default_rng(0)
    for split, count in (("train", 8), ("test", 2)):
        for name in ("cat", "dog"):
            Path("photos", split, name).mkdir(parents=True)
            for index in range(count):
                pixels = generator.integers(0, 256, (8, 8, 3), dtype=np.uint8)
                Image.fromarray(pixels).save(f"photos/{split}/{name}/{index}.png")


def test_train_takes_names_and_text_and_equals_the_evaluate_stage():
    Path("mine.txt").write_text(f"genotype = {GENOTYPE.to_text()}")
    train(["p-darts", "mine.txt"], seed=[3])
    assert load_model("runs/train/p-darts/toy-3").network.genotype == read_cell("p-darts")
    evaluate_stage("toy", 3)
    assert results("runs/train/mine/toy-3") == results("runs/evaluate/toy-3")


def test_train_repeats_no_finished_run_and_replaces_none(capsys):
    train(["runs/genotype.json"])
    first = results("runs/train/genotype/toy-0")
    train(["runs/genotype.json"])
    assert "already trained" in capsys.readouterr().out

    Path("photos/test/cat/0.png").unlink()
    train(["runs/genotype.json"])
    assert results("runs/train/genotype/toy-0") == first
    assert json.loads(Path("runs/train/genotype/toy-0+2/metrics.json").read_text())["test_images"] == 3


def test_train_warns_of_a_cell_of_skips(capsys):
    skips = [("skip_connect", 0), ("skip_connect", 1)]
    Genotype.of(skips, skips).write("skips.json")
    train(["skips.json"])
    assert "warning: skips: 2 of the normal cell's 2 operations are skips" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cells": ["p-darts", "nonsense"]}, "neither a file nor a cell's name"),
        ({"cells": ["runs/genotype.json", "genotype.json"]}, "would share the folder"),
        ({"cells": ["p-darts"], "dataset": ["toy", "tyo"]}, "'tyo' is not under datasets"),
    ],
)
def test_train_refuses_a_mistake_before_any_training(arguments, message):
    GENOTYPE.write("genotype.json")
    with pytest.raises(NasError, match=message):
        train(**arguments)
    assert not Path("runs/train").exists()


def test_check_prepares_the_data_and_lists_each_stage_that_trains():
    changes = {"stage1": {"t": 0}, "stage2": {"t": 0}, "stage3": {"o": 4}, "evaluate": {"seeds": [0, 1]}}
    write_params(Path(), tiny_settings(**changes))
    done = python("-m", "nas", "check")
    assert done.returncode == 0, done.stderr
    rows = [line.split() for line in done.stdout.splitlines() if line.startswith(("search", "evaluate"))]
    assert [(row[0], row[2], row[-1]) for row in rows] == [("search3", "3", "1"), ("evaluate@toy", "3", "2")]
    assert done.stdout.splitlines()[-1].startswith("Expected time on this machine (cpu): ")
    assert not Path("checkpoints").exists()


@pytest.mark.parametrize(
    ("launcher", "message"), [("torchrn -x", "starts with torchrn"), ("sh 'a", "closing quotation")]
)
def test_check_refuses_a_launcher_that_the_pipeline_would(launcher, message):
    write_params(Path(), tiny_settings(runtime={"launcher": launcher}))
    with pytest.raises(NasError, match=message):
        check()


def test_an_estimate_adds_up_every_step_test_and_checkpoint(tmp_path, monkeypatch):
    def one_second(device, work, seconds):
        work()
        return [1.0]

    monkeypatch.setattr(devices, "timings", one_second)
    enter_project(tmp_path, monkeypatch)
    settings, dataset = tiny_settings(), Dataset.open("data/prepared/toy")
    assert estimates.search_cost(settings, 2, dataset).seconds == 9 + 3 + 3
    reestimation = 8 * 16 / 21  # 8 batches, at one second for the 21 test images
    assert estimates.evaluation_cost(settings, GENOTYPE, dataset).seconds == pytest.approx(9 + 3 + 3 + reestimation)
