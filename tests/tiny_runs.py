"""Small settings and data for the tests of training."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from nas.datasets import Dataset
from nas.models import Network, Supernet, Task
from nas.presets import merged, preset_values
from nas.settings import validate
from nas.sources.writing import write_arrays
from nas.space import Candidates, Genotype

ROOT = Path(__file__).parents[1]
STOPPED_STAGE = ROOT / "tests" / "stopped_stage.py"
CPU = torch.device("cpu")
TASK = Task(3, 8, 4)
CELL = [("sep_conv_3x3", 0), ("skip_connect", 1), ("max_pool_3x3", 0), ("dil_conv_3x3", 2)]
GENOTYPE = Genotype.of(CELL, CELL)
STAGE = {"l": 3, "u": 1, "c": 4, "t": 3, "o": 4, "p": 0.5, "dropout": 0.3}
TINY = {
    "stage1": STAGE,
    "stage2": STAGE | {"o": 3},
    "stage3": STAGE | {"o": 2},
    "search": {
        "dataset": "toy",
        "images_per_epoch": None,
        "batch_size": 8,
        "warmup": 1,
        "nodes": 2,
        "operations": ["none", "max_pool_3x3", "skip_connect", "sep_conv_3x3"],
    },
    "evaluate": {
        "datasets": ["toy"],
        "epochs": 3,
        "images_per_epoch": None,
        "batch_size": 16,
        "cutout": 2,
        "drop_path": 0.3,
        "auxiliary": 0.4,
    },
    "runtime": {"device": "cpu"},
    "datasets": {"toy": {"source": "photos"}},
}


def tiny_settings(**changes):
    """With `toy_dataset`, a search stage and an evaluation are both 3 epochs of 3 steps."""
    return validate(merged(merged(preset_values("ppcatt", "smoke"), TINY), changes))


def write_params(folder, settings):
    (folder / "params.yaml").write_text(json.dumps(settings.model_dump()))


def toy_dataset(folder, train=48, test=21, relabel_test=lambda labels: labels):
    """Four classes of noisy 8×8 pictures, each class with a colour of its own."""
    generator = np.random.default_rng(0)
    colours = np.array([[200, 0, 0], [0, 200, 0], [0, 0, 200], [100, 100, 100]])

    def pictures(count):
        labels = np.arange(count) % 4
        return (colours[labels][..., None, None] + generator.integers(0, 55, (count, 3, 8, 8))).astype(np.uint8), labels

    training, (images, labels) = pictures(train), pictures(test)
    write_arrays(folder, ["red", "green", "blue", "grey"], training, (images, relabel_test(labels)))
    return Dataset.open(folder)


def enter_project(folder, monkeypatch, **changes):
    """Make `folder` the working directory, with all that the first search and an evaluation read."""
    (folder / "runs").mkdir(parents=True, exist_ok=True)
    monkeypatch.chdir(folder)
    monkeypatch.delenv("DVC_ROOT", raising=False)
    write_params(folder, tiny_settings(**changes))
    GENOTYPE.write(folder / "runs" / "genotype.json")
    toy_dataset(folder / "data/prepared/toy")


def python(*arguments, **environment):
    """Run another Python process in the working directory."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)


def whole_space(settings):
    return Candidates.whole(settings.search.operations, settings.search.nodes)


def tiny_supernet(settings):
    torch.manual_seed(0)
    return Supernet(TASK, settings.stage1, settings.search, whole_space(settings))


def tiny_network():
    torch.manual_seed(0)
    return Network(TASK, GENOTYPE, 3, 4, auxiliary=True)


def random_batch(seed, dtype=torch.float32, device=CPU):
    generator = torch.Generator().manual_seed(seed)
    images = torch.rand(6, 3, 8, 8, generator=generator, dtype=dtype)
    return images.to(device), torch.randint(4, (6,), generator=generator).to(device)


def results(folder):
    """Every result file's bytes. run.json is left out, as it holds times."""
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*") if path.name != "run.json"}
