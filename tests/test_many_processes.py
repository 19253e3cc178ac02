"""An evaluation in two real processes, against the same arithmetic done in one."""

import copy
import json
import math
import socket
import sys
from pathlib import Path

import pytest
import torch
from tiny_runs import CPU, GENOTYPE, STOPPED_STAGE, enter_project, python
from torch.nn import functional as F
from torch.testing import assert_close

from nas.datasets import Dataset, Loader
from nas.models.storage import load_model
from nas.settings import load
from nas.training.evaluation import EvaluationJob

# The shares are 12 and 11 images. Without drop path, the expected result needs no random numbers.
RECIPE = {"epochs": 2, "batch_size": 23, "drop_path": 0.0}


def torchrun(*command):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return python(*launcher, *command, GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo")


def trained_in_one_process(dataset):
    """Each share passes the network alone, as batch norm is per process, and the loss is the whole batch's mean."""
    job = EvaluationJob(load(), GENOTYPE, dataset, 0, CPU)  # only for the first weights and the batches
    network = job.network
    sgd = torch.optim.SGD(network.parameters(), momentum=0.9, weight_decay=3e-4)
    for epoch in range(2):
        sgd.param_groups[0]["lr"] = 0.05 * (1 + math.cos(math.pi * epoch / 2)) / 2
        for images, labels in job.loader.epoch(epoch):
            sgd.zero_grad()
            second = copy.deepcopy(network)  # its statistics are not kept
            for replica, share in ((network, slice(12)), (second, slice(12, None))):
                logits, auxiliary = replica(images[share], auxiliary=True)
                main, extra = (F.cross_entropy(x, labels[share], reduction="sum") for x in (logits, auxiliary))
                ((main + 0.4 * extra) / 23).backward()
            for ours, theirs in zip(network.parameters(), second.parameters(), strict=True):
                ours.grad += theirs.grad
            torch.nn.utils.clip_grad_norm_(network.parameters(), 5.0)
            sgd.step()
    first_shares = [images[:12] for epoch in range(4) for images, _ in job.loader.epoch(epoch)]
    torch.optim.swa_utils.update_bn(first_shares, network)
    return network.eval()


def test_two_processes_end_together_resume_and_give_the_expected_model(tmp_path, monkeypatch):
    enter_project(tmp_path, monkeypatch, evaluate=RECIPE)
    stopped = torchrun(STOPPED_STAGE, "SIGKILL", "step", 3, "stages.evaluate", "toy", 0)
    assert stopped.returncode != 0
    assert not Path("runs/evaluate").exists()

    done = torchrun("-m", "stages.evaluate", "toy", 0)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("epoch 2, step 1: resuming") == done.stdout.count("21 test images") == 1
    assert not Path("checkpoints").exists()

    folder, dataset = Path("runs/evaluate/toy-0"), Dataset.open("data/prepared/toy")
    expected, found = trained_in_one_process(dataset), load_model(folder).network
    for name, tensor in found.state_dict().items():
        if tensor.is_floating_point():  # a model file has no batch counters
            assert_close(tensor, expected.state_dict()[name], rtol=1e-3, atol=1e-4)
    images, labels = next(Loader(dataset, dataset.test, 21, None, CPU, 0).epoch(0))
    logits = found(images)
    metrics, details, run = (
        json.loads((folder / f"{name}.json").read_text()) for name in ("metrics", "details", "run")
    )
    assert metrics["test_error"] == 100 * int((logits.argmax(1) != labels).sum()) / 21
    test_loss = float((folder / "history.csv").read_text().splitlines()[-1].split(",")[-2])
    assert test_loss == pytest.approx(F.cross_entropy(logits, labels).item(), 1e-5)
    assert sum(count for _, _, count in details["confusion"]) == 21
    assert run["processes"] == 2
