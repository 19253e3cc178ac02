"""A short training on few images must give a model whose evaluation mode works."""

import numpy as np
import pytest
import torch
from tiny_runs import GENOTYPE, tiny_settings, toy_dataset

from nas.deploy import load_model
from nas.training.evaluation import evaluate


@pytest.mark.parametrize("image_count", [16, 24])
def test_saved_model_agrees_with_its_batch_statistics(image_count, tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    dataset = toy_dataset(tmp_path / "toy", train=image_count, test=80)
    recipe = {"epochs": 6, "batch_size": 64, "lr": 0.2, "cutout": 0, "drop_path": 0.0}
    evaluate(tiny_settings(evaluate=recipe), GENOTYPE, dataset, 0, tmp_path / "run")
    network = load_model(tmp_path / "run").network
    images = torch.tensor(np.array(dataset.test.store.array)) / 255
    with torch.no_grad():
        predictions = [network.train(mode)(images).argmax(1).numpy() for mode in (False, True)]
    saved_error, batch_statistics_error = (np.mean(predicted != dataset.test.labels) for predicted in predictions)
    assert batch_statistics_error <= 0.25
    assert saved_error <= batch_statistics_error + 0.05
