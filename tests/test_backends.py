"""Whole networks on each back end, and what the CPU kernels owe to autograd, other processors and other processes."""

import copy
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F
from triton_interpreter import create_interpreted_backend

from nas import kernels
from nas.errors import NasError
from nas.models import Network, Supernet, Task, network
from nas.models.operations import Ordinary
from nas.presets import preset_values
from nas.settings import Search, Stage
from nas.space import OPERATIONS, Candidates, Genotype, read_cell

ROOT = Path(__file__).parents[1]
ATTENTIVE = Genotype(
    (("cbam", 0), ("bam", 1), ("double_pool_3x3", 2), ("double_pool_3x3", 0)),
    (2, 3),
    (("bam", 0), ("cbam", 1), ("skip_connect", 0), ("avg_pool_3x3", 2)),
    (2, 3),
)


@pytest.fixture(autouse=True)
def tuned(monkeypatch):
    monkeypatch.delenv("NAS_KERNELS", raising=False)
    torch.manual_seed(0)


def results(model, images, **options):
    torch.manual_seed(1)
    outputs = model(images, **options)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    loss = sum(F.cross_entropy(logits, torch.arange(len(images)) % 3) for logits in outputs)
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    statistics = [buffer for name, buffer in model.named_buffers() if "running" in name]
    return [torch.cat([tensor.flatten() for tensor in kind]) for kind in (outputs, gradients, statistics)], gradients


def assert_matches_definitions(model, images, **options):
    exact_model = copy.deepcopy(model).double()
    (got, gradients), (wanted, exact) = (
        results(model, images, **options),
        results(exact_model, images.double(), **options),
    )
    # Gradients get more room, because rounding can put a pixel on the other side of a ReLU or a maximum.
    for tuned, plain, tolerance in zip(got, wanted, (1e-4, 5e-3, 1e-5), strict=True):
        assert (tuned - plain).norm() <= tolerance * plain.norm()
    for (name, _), tuned, plain in zip(model.named_parameters(), gradients, exact, strict=True):
        assert (tuned - plain).norm() <= 2e-2 * plain.norm() + 1e-5 * wanted[1].norm(), name


@pytest.mark.parametrize(
    ("method", "p", "changes"),
    [
        ("ppcatt", 0.75, {}),
        ("ppcatt", 0.1, {}),
        ("darts", 1.0, {}),
        ("pc-darts", 0.5, {}),
        ("dam-darts", 0.5, {}),
        ("dam-darts", 1.0, {"operations": list(OPERATIONS), "nodes": 2, "edge_normalisation": True}),
    ],
)
def test_supernets(method, p, changes):
    search = Search(**preset_values(method, "paper")["search"] | changes)
    stage = Stage(l=3, u=1, c=4, t=20, o=len(search.operations), p=p, dropout=0.4)
    supernet = Supernet(Task(3, 11, 3), stage, search, Candidates.whole(search.operations, search.nodes))
    supernet.dropout.fill_(0.25)
    assert_matches_definitions(supernet, torch.rand(11, 3, 11, 11))


@pytest.mark.parametrize(
    ("genotype", "task", "training"),
    [
        (read_cell("p-darts"), Task(1, 14, 3), True),
        (ATTENTIVE, Task(3, 67, 3), True),
        (ATTENTIVE, Task(3, 9, 3), False),
    ],
)
def test_final_networks(genotype, task, training):
    model = Network(task, genotype, 3, 6, auxiliary=True, node_attention=True).train(training)
    model.drop_path.fill_(0.25)
    assert_matches_definitions(model, torch.rand(10, task.channels, task.size, task.size), auxiliary=True)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the interpreter is off where there is a GPU")
@pytest.mark.parametrize("kind", ["supernet", "final network"])
def test_triton_networks(kind):
    """The smallest networks that have every kind of consumer, since the interpreter is slow."""
    if kind == "supernet":
        operations = ["max_pool_3x3", "skip_connect", "dil_conv_3x3"]
        search = Search(**preset_values("ppcatt", "paper")["search"] | {"operations": operations, "nodes": 1})
        stage = Stage(l=2, u=1, c=2, t=20, o=3, p=0.5, dropout=0.4)
        model = Supernet(Task(1, 4, 3), stage, search, Candidates.whole(operations, 1))
        model.dropout.fill_(0.25)
    else:
        cell = [("sep_conv_3x3", 0), ("skip_connect", 1)]
        model = Network(Task(1, 5, 3), Genotype.of(cell, [("avg_pool_3x3", 0), ("skip_connect", 1)]), 3, 2)
        model.drop_path.fill_(0.25)
    assert_matches_definitions(model, torch.rand(6, 1, 5, 5), backend=create_interpreted_backend())


def test_drop_path_keeps_the_mean():
    factors = network.path_factors(20_000, 8, torch.tensor(0.3))
    assert factors.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert factors.mean() == pytest.approx(1, abs=0.01)


def test_a_partial_backward_pass_leaves_nothing_behind():
    model = Network(Task(3, 8, 3), read_cell("darts-v2"), 3, 4).to(memory_format=torch.channels_last)
    images = torch.rand(5, 3, 8, 8)
    wanted = torch.autograd.grad(model(images).square().sum(), model.stem.weight)
    loss = model(images).square().sum()
    torch.autograd.grad(loss, list(model.chain[2].parameters()), retain_graph=True)
    for _ in range(2):
        assert torch.equal(torch.autograd.grad(loss, model.stem.weight, retain_graph=True)[0], wanted[0])


def test_second_derivatives_say_how_to_get_them():
    model, images = Network(Task(3, 8, 3), read_cell("darts-v2"), 3, 4), torch.rand(5, 3, 8, 8, requires_grad=True)
    with pytest.raises(RuntimeError, match="definitions"):
        torch.autograd.grad(model(images).square().sum(), images, create_graph=True)
    with kernels.definitions():
        assert torch.autograd.grad(model(images).square().sum(), images, create_graph=True)[0].requires_grad


def test_images_with_the_wrong_channels_are_refused():
    with pytest.raises(ValueError, match="takes 1 channels, not 3"):
        Network(Task(1, 8, 3), read_cell("darts-v2"), 3, 4)(torch.rand(5, 3, 8, 8))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_two_images_train_without_corrupting_the_heap(memory_format):
    """In a subprocess, since the fault aborts or hangs. It needs 2 to 7 channels in a strided 1×1 convolution."""
    program = f"""
import torch
from nas.deploy import build_network
for channels in 1, 2, 3:
    network = build_network("darts-v2", classes=2, cells=3, channels=channels).to(memory_format={memory_format})
    for _ in range(10):
        network(torch.rand(2, 3, 32, 32).contiguous(memory_format={memory_format})).sum().backward()
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT, timeout=120).returncode == 0


def test_update_bn_gives_the_statistics_of_the_data():
    model, batches = Network(Task(3, 8, 3), ATTENTIVE, 3, 4), torch.rand(3, 5, 3, 8, 8)
    torch.optim.swa_utils.update_bn(batches, model)
    outputs = F.conv2d(batches.flatten(0, 1), model.stem.weight, padding=1)
    torch.testing.assert_close(model.stem.norm.running_mean, outputs.mean((0, 2, 3)))
    assert {int(count) for name, count in model.named_buffers() if name.endswith("num_batches_tracked")} == {3}


def test_sync_batch_norm_replaces_every_batch_norm_and_is_called():
    model, images = Network(Task(3, 8, 3), ATTENTIVE, 3, 4), torch.rand(5, 3, 8, 8)
    expected = model(images)
    model = torch.nn.SyncBatchNorm.convert_sync_batchnorm(model)
    norms, called = {module for module in model.modules() if hasattr(module, "running_mean")}, set()
    for norm in norms:
        norm.register_forward_hook(lambda module, *_: called.add(module))
    torch.testing.assert_close(model(images), expected, rtol=1e-3, atol=1e-4)
    assert called == norms
    assert {type(norm) for norm in norms} == {torch.nn.SyncBatchNorm}


def test_definitions_leaves_other_threads_alone():
    images = torch.rand(5, 3, 8, 8)
    with kernels.definitions(), ThreadPoolExecutor(1) as other_thread:
        assert kernels.from_nchw(images) is images
        assert other_thread.submit(kernels.from_nchw, images).result().backend.name == "numba"


SMALL_RUN = """
import torch
from nas import kernels
x = torch.randn(5, 2, 4, 4)
assert torch.allclose(kernels.global_avg_pool([kernels.from_nchw(x)]), x.mean((2, 3)) * {}, atol=1e-6)
"""


def test_the_cache_is_shared_by_copies_and_notices_an_edited_helper(tmp_path):
    def start(folder, factor=1, cache=tmp_path / "cache"):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "OMP_NUM_THREADS": "1"}
        return subprocess.Popen([sys.executable, "-c", SMALL_RUN.format(factor)], cwd=folder, env=environment)

    shutil.copytree(ROOT / "nas", tmp_path / "nas")
    assert [process.wait() for process in [start(ROOT), start(tmp_path)]] == [0, 0]
    assert len(list((tmp_path / "cache").iterdir())) == 1
    helpers = tmp_path / "nas/kernels/cpu/movement.py"
    helpers.write_text(helpers.read_text().replace("return range(tasks *", "return range(0 + tasks *"))
    unwritable = tmp_path / "nas/__init__.py/cache"
    assert [process.wait() for process in [start(tmp_path), start(ROOT, cache=unwritable)]] == [0, 0]
    assert len(list((tmp_path / "cache").iterdir())) == 2


def test_a_processor_without_wide_vectors():
    """Four lanes and no x86 extension, as on Arm."""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "tests/test_kernels.py",
        "-k",
        "numba and (separable or dropout or pool)",
    ]
    assert subprocess.run(command, cwd=ROOT, env=environment, check=False).returncode == 0


def test_an_added_operation_with_the_wrong_shape_is_named():
    unpadded = Ordinary(torch.nn.Conv2d(2, 2, 3), stride=1)
    with pytest.raises(NasError, match=r"Conv2d must turn \[5, 2, 8, 8\] into \[5, 2, 8, 8\] .* gives \[5, 2, 6, 6\]"):
        unpadded(kernels.from_nchw(torch.rand(5, 2, 8, 8)))
