"""The path for GPUs: what can be shown without one, and then the tests that need one."""

import copy

import pytest
import torch
from tiny_runs import (
    CPU,
    GENOTYPE,
    random_batch,
    results,
    tiny_network,
    tiny_settings,
    tiny_supernet,
    toy_dataset,
    whole_space,
)
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nas.datasets import Augmentation, Loader
from nas.errors import NasError
from nas.kernels import TORCH_BACKEND, create_backend
from nas.space import OPERATIONS
from nas.training.cuda_graph import InferenceGraphRunner, StepGraphRunner
from nas.training.devices import choose_device, seed_torch, set_up
from nas.training.evaluation import EvaluationJob, evaluate
from nas.training.optimisers import preserved
from nas.training.search import SearchJob, search
from nas.training.steps import SearchStep, TrainStep

META = torch.device("meta")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
EVERYTHING = {
    "stage1": {"o": len(OPERATIONS)},
    "search": {"operations": list(OPERATIONS), "edge_attention": True, "edge_normalisation": True},
}


class OnlyOnDevice(TorchDispatchMode):
    """Fails on a CPU tensor that is no scalar. A host read fails by itself, since a meta tensor has no values."""

    calls = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for value in tree_leaves((args, kwargs, result)):
            assert not isinstance(value, torch.Tensor) or value.is_meta or value.dim() == 0, function
        self.calls += 1
        return result


@pytest.mark.parametrize("work", ["first order", "second order", "training"])
def test_a_step_with_its_augmentation_never_touches_the_host(work, tmp_path):
    dataset = toy_dataset(tmp_path / "toy")
    if work == "training":
        job = EvaluationJob(tiny_settings(), GENOTYPE, dataset, 0, META)
    else:
        settings = tiny_settings(**EVERYTHING if work == "first order" else {"search": {"second_order": True}})
        job = SearchJob(settings, 1, whole_space(settings), dataset, META)
    with OnlyOnDevice() as mode:
        next(job.take_steps(epoch=1))
    assert mode.calls > 100


@pytest.mark.parametrize("slip", [lambda x: x.sum().item(), lambda x: x.cpu(), lambda x: x[torch.arange(2)]])
def test_that_check_notices_host_reads_and_stray_tensors(slip):
    with pytest.raises((AssertionError, NotImplementedError, RuntimeError)), OnlyOnDevice():
        slip(torch.zeros(3, device=META))


def capture_faithfully(function, arguments, backend):
    """Stands in for a capture, which also runs the function."""
    function(*arguments)
    return function


def capture_with_rounding(function, arguments, backend):
    return lambda *batches: function(*((images + 1e-7, labels) for images, labels in batches))


def capture_with_stale_inputs(function, arguments, backend):
    return lambda *_: function(*arguments)


def capture_without_alpha_update(function, arguments, backend):
    def replay(*batches):
        function.__self__.alpha_gradient(batches[1])
        function(batches[0])

    return replay


def capture_without_one_small_update(function, arguments, backend):
    def replay(*batches):
        with preserved([function.__self__.model.stem.norm.bias]):
            function(*batches)

    return replay


def capture_with_nan(function, arguments, backend):
    return lambda *batches: function(*((images * torch.nan, labels) for images, labels in batches))


def capture_with_error(function, arguments, backend):
    function(*arguments)
    function.__self__.model(arguments[0][0]).sum().backward()
    raise RuntimeError("no compiler\nand a long story")


def run_three_steps(capture, settings=None):
    settings = settings or tiny_settings()
    step = SearchStep(tiny_supernet(settings), settings.search, CPU, TORCH_BACKEND)
    step.graph_runner = capture and StepGraphRunner(step, capture)
    step.set_rates(lr=0.025, dropout=0.3)
    torch.manual_seed(1)
    for index in range(3):
        step(random_batch(index), random_batch(index + 10))
    return step


@pytest.mark.parametrize(
    ("capture", "expected"),
    [
        (capture_faithfully, None),
        (capture_with_stale_inputs, "validation failed"),
        (capture_without_alpha_update, "validation failed"),
        (capture_without_one_small_update, "validation failed: the weight of stem.norm.bias"),
        (capture_with_nan, "validation failed"),
        (capture_with_error, "capture failed (RuntimeError: no compiler)"),
    ],
)
def test_graph_validation_restores_state_and_falls_back(capture, expected, capsys):
    assert_close(run_three_steps(capture).tensors(), run_three_steps(None).tensors(), rtol=0, atol=0)
    lines = capsys.readouterr().err.splitlines()
    assert [expected in line and "Falling back to eager mode" in line for line in lines] == [True] * bool(expected)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_rounding_passes_graph_validation(precision):
    settings = tiny_settings(search={"precision": precision})
    assert not run_three_steps(capture_with_rounding, settings).graph_runner.failed


def test_the_step_is_captured_once_for_warm_up_and_once_after_it():
    captured, replayed = [], []

    def capture(function, arguments, backend):
        captured.append(len(arguments))
        return lambda *batches: (replayed.append(len(batches)), function(*batches))

    settings = tiny_settings()
    step = SearchStep(tiny_supernet(settings), settings.search, CPU, TORCH_BACKEND)
    step.graph_runner = StepGraphRunner(step, capture)
    for count in (1, 1, 2, 2):
        step(*map(random_batch, range(count)))
    assert captured == [1, 2]
    assert replayed == [1, 1, 1, 2, 2, 2]  # each graph's validation, and its two steps


@pytest.mark.parametrize("capture", [capture_faithfully, capture_with_stale_inputs])
@torch.no_grad()
def test_inference_pads_a_short_batch_and_rejects_a_stale_graph(capture):
    network, images = tiny_network(), random_batch(0)[0]
    torch.optim.swa_utils.update_bn([images], network)
    runner = InferenceGraphRunner(network.eval(), TORCH_BACKEND, capture)
    assert_close(torch.cat([runner(images[:4]), runner(images[4:])]), network(images), rtol=1e-4, atol=1e-5)
    assert runner.failed == (capture is capture_with_stale_inputs)


@pytest.mark.parametrize(
    ("is_available", "capability", "expected"),
    [(False, (9, 0), "update the NVIDIA driver"), (True, (7, 0), r"no kernels for its compute capability 7\.0")],
)
def test_unusable_gpu_is_an_error_unless_the_cpu_is_requested(is_available, capability, expected, monkeypatch):
    mock_gpus(monkeypatch, 1, is_available, capability)
    for name in "auto", "cuda":
        with pytest.raises(NasError, match=f"a GPU is present, but .*{expected}.* set --device to cpu"):
            choose_device(name)
    assert choose_device("cpu") == CPU


def mock_gpus(monkeypatch, count, is_available, capability=(8, 9)):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: is_available)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_86", "sm_100", "compute_120"])


def test_the_device_is_the_fastest_there_and_a_missing_one_is_refused(monkeypatch):
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    mock_gpus(monkeypatch, 0, is_available=False)
    assert choose_device("auto") == CPU
    with pytest.raises(NasError, match="--device is cuda"):
        choose_device("cuda")
    mock_gpus(monkeypatch, 2, is_available=True)
    assert choose_device("auto", 1) == torch.device("cuda", 1)
    with pytest.raises(NasError, match="this machine's 2 GPUs"):
        choose_device("auto", 2)


@pytest.fixture
def cuda():
    yield set_up(tiny_settings(runtime={"device": "cuda"}).runtime)
    torch.use_deterministic_algorithms(False)


@needs_cuda
@pytest.mark.parametrize("work", ["first order", "second order", "training"])
@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_replayed_steps_follow_eager_ones_through_new_batches_rates_and_masks(work, backend, cuda):
    settings = tiny_settings(search={"second_order": work == "second order"}, evaluate={"precision": "float32"})
    if work == "training":
        model, kind, section, rate = tiny_network(), TrainStep, settings.evaluate, "drop_path"
    else:
        model, kind, section, rate = tiny_supernet(settings), SearchStep, settings.search, "dropout"
    replayed, eager = (
        kind(copy.deepcopy(model).to(cuda), section, cuda, create_backend(name)) for name in (backend, "torch")
    )
    eager.graph_runner = None
    for index in range(4):
        count = 1 if work == "training" or index == 0 else 2
        for step in (replayed, eager):
            step.set_rates(0.02 / (index + 1), **{rate: 0.1 * (index + 1)})
            seed_torch(cuda, index)
            step(*(random_batch(10 * half + index, device=cuda) for half in range(count)))
    assert not replayed.graph_runner.failed
    assert_close(replayed.weights.read(), eager.weights.read(), rtol=0, atol=1e-3)
    assert_close(replayed.tallies["train"].sums[0], eager.tallies["train"].sums[0], rtol=1e-3, atol=0)


@needs_cuda
def test_a_capture_that_reads_from_the_device_falls_back_and_trains_on(cuda, capsys):
    network = tiny_network().to(cuda)
    network.classifier.register_forward_hook(lambda _, inputs, output: print(output.sum().item()))
    step = TrainStep(network, tiny_settings().evaluate, cuda, TORCH_BACKEND)
    for index in range(2):
        step(random_batch(index, device=cuda))
    assert "eager mode" in capsys.readouterr().err
    assert int(step.finite_steps) == 2


@needs_cuda
def test_deterministic_mode_repeats_a_search_and_an_evaluation(cuda, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    settings, dataset = tiny_settings(runtime={"device": "cuda", "deterministic": True}), toy_dataset(tmp_path / "toy")
    for attempt in "ab":
        search(settings, 1, whole_space(settings), dataset, tmp_path / f"search-{attempt}")
        evaluate(settings, GENOTYPE, dataset, 0, tmp_path / f"evaluate-{attempt}")
    assert "eager mode" not in capsys.readouterr().err
    assert results(tmp_path / "search-a") == results(tmp_path / "search-b")
    assert results(tmp_path / "evaluate-a") == results(tmp_path / "evaluate-b")


@pytest.mark.parametrize("augmentation", [Augmentation(cutout=3), None])
def test_batches_augmented_in_chunks_equal_those_augmented_one_by_one(augmentation, tmp_path, monkeypatch):
    monkeypatch.setattr("nas.datasets.loader.CHUNK_PIXELS", 4 * 5 * 8 * 8)
    dataset = toy_dataset(tmp_path / "toy")
    chunked, single = (Loader(dataset, dataset.train, 5, augmentation, CPU, seed=0) for _ in range(2))
    chunked._resident = torch.from_numpy(dataset.train.store.array[dataset.train.rows])  # as on a GPU
    assert_close(list(chunked.epoch(1, start=2)), list(single.epoch(1, start=2)), rtol=0, atol=0)
