"""The model file."""

import json
import os

import pytest
import safetensors.torch
import torch
from tiny_runs import ROOT, random_batch, tiny_network
from torch.testing import assert_close

from nas.errors import NasError
from nas.models import Network, Task
from nas.models.storage import load_model, save_model
from nas.models.tensor_files import read_description, read_tensors, write_tensors
from nas.space import read_cell
from nas.training.checkpoints import Checkpoint

CLASSES = ["=1+1", "<b>", "größe", "a b"]


@pytest.fixture
def path(tmp_path):
    save_model(tmp_path / "model.safetensors", tiny_network(), CLASSES, {"size": 8})
    return tmp_path / "model.safetensors"


def test_a_saved_model_gives_the_same_logits_without_its_auxiliary_head(tmp_path):
    network, (images, _) = tiny_network(), random_batch(0)
    network(images)  # moves the statistics
    save_model(tmp_path / "model.safetensors", network, CLASSES, {"size": 8})
    generator = torch.get_rng_state()
    model = load_model(tmp_path)
    assert torch.equal(torch.get_rng_state(), generator)
    assert torch.equal(model.network(images), network.eval()(images))
    assert (model.classes, model.preparation, model.network.task) == (CLASSES, {"size": 8}, network.task)
    assert model.network.auxiliary is None


def test_a_model_in_todays_format_gives_its_recorded_logits():
    folder = ROOT / "tests" / "fixtures" / "model-1"
    logits = load_model(folder).network(torch.linspace(0, 1, 4 * 64).view(4, 1, 8, 8).sin())
    assert_close(logits, torch.tensor(json.loads((folder / "logits.json").read_text())["logits"]), rtol=1e-3, atol=1e-4)


def test_a_pickle_is_refused_without_running(path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(path.with_name("ran")),)

    torch.save(Trap(), path)
    with pytest.raises(NasError, match="not a safetensors file"):
        load_model(path)
    assert not path.with_name("ran").exists()


def described(**changes):
    return lambda path: write_tensors(path, read_tensors(path), read_description(path) | changes)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "does not exist"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "is damaged"),
        (lambda path: safetensors.torch.save_file({"x": torch.ones(1)}, path), "not written by this program"),
        (described(format_version=2), "format version 2"),
        (described(channels=5), "do not fit"),
        (described(cells=10**9), "do not fit"),
        (described(channels=10**6), "do not fit"),
        (described(task=None), "not a trained model"),
        (
            described(genotype={"normal": [["mine", 0]] * 2, "normal_concat": 0, "reduce": 0, "reduce_concat": 0}),
            "mine",
        ),
    ],
)
def test_a_bad_file_is_refused_in_one_line_that_names_it(path, spoil, message):
    spoil(path)
    with pytest.raises(NasError, match=message) as error:
        load_model(path)
    assert str(path) in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("offset", [-4096, -12_288])
def test_zeroed_block_fails_the_checksum_of_a_model_and_a_checkpoint(offset, tmp_path):
    network = Network(Task(3, 8, 3), read_cell("darts-v2"), 3, 8)
    save_model(tmp_path / "model.safetensors", network, ["a", "b", "c"], {})
    checkpoint = Checkpoint(tmp_path, key={})
    checkpoint.save(list(network.parameters()), {})
    for path in tmp_path.iterdir():
        with path.open("r+b") as file:
            file.seek(offset, 2)
            file.write(bytes(4096))
    for load in lambda: load_model(tmp_path), lambda: checkpoint.restore(list(network.parameters())):
        with pytest.raises(NasError, match="does not match its checksum"):
            load()
