"""The conformance suite on all four back ends, on seeded random shapes. Without a GPU, Triton's interpreter runs."""

import random
import shutil

import pytest
import torch
from tiny_runs import CPU
from torch.nn import BatchNorm2d
from triton_interpreter import create_interpreted_backend

from nas import kernels
from nas.kernels.conformance import CASES, Shape, check_primitive
from nas.kernels.gpu.feature_map import GpuFeatureMap
from nas.kernels.launch_config import LAUNCH_CONFIGS

HAS_GPU = torch.cuda.is_available()
TRITON_DEVICE = torch.device("cuda") if HAS_GPU else CPU


@pytest.fixture(autouse=True)
def restore_thread_count(monkeypatch):
    monkeypatch.delenv("NAS_KERNELS", raising=False)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def draw_shape(seed, channels=(1, 2, 3, 7, 13), heights=(1, 2, 5, 8, 15, 33), widths=(3, 4, 7, 12, 17)):
    """Odd sizes, one channel, both strides, and batches that fill no vector."""
    choose = random.Random(seed).choice
    return Shape(choose([3, 5, 8, 17, 35]), choose(channels), choose(heights), choose(widths), 1 + seed // 2 % 2)


def create_triton_backend(launch_config="default"):
    return kernels.create_backend("triton", launch_config) if HAS_GPU else create_interpreted_backend(launch_config)


def assert_conforms(*arguments):
    agreement = check_primitive(*arguments)
    assert agreement.passed, str(agreement)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("name", CASES)
def test_numba_conforms(name, seed):
    torch.set_num_threads([1, 2, 3, 7][seed % 4])  # also more workers than tasks
    assert_conforms(name, draw_shape(seed), seed, kernels.create_backend("numba"), CPU, "float32")


@pytest.mark.parametrize("name", CASES)
def test_torch_conforms(name):
    """The tolerance is calibrated on this back end, so its error is also held to an absolute bound."""
    assert check_primitive(name, draw_shape(2), 2, kernels.TORCH_BACKEND, CPU, "float32").error < 1e-3


@pytest.mark.skipif(not shutil.which("c++"), reason="torch.compile needs a C++ compiler")
@pytest.mark.parametrize("name", CASES)
def test_torch_compile_conforms(name):
    assert_conforms(name, Shape(4, 3, 5, 4, 2), 0, kernels.create_backend("torch_compile"), CPU, "float32")


@pytest.mark.parametrize(("seed", "precision"), [(0, "float32"), (7, "float32"), (5, "bfloat16")])
@pytest.mark.parametrize("name", CASES)
def test_triton_conforms(name, seed, precision):
    """The interpreter runs one program at a time, so its shapes are small. Each seed has another launch config."""
    limits = () if HAS_GPU else ((1, 2), (1, 2, 5, 9), (3, 4, 7))
    launch_config = list(LAUNCH_CONFIGS)[seed % len(LAUNCH_CONFIGS)]
    backend = create_triton_backend(launch_config)
    assert_conforms(name, draw_shape(seed, *limits), seed, backend, TRITON_DEVICE, precision)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("conv2d", Shape(3, 67, 1, 2, 1)),
        ("channel_gate", Shape(2, 45, 1, 1, 1)),
        ("weighted_sum", Shape(2, 1, 17, 17, 1)),
    ],
)
def test_triton_conforms_past_one_tile(name, shape):
    assert_conforms(name, shape, 11, create_triton_backend(), TRITON_DEVICE, "float32")


@pytest.mark.skipif(HAS_GPU, reason="the interpreter is off where there is a GPU")
def test_triton_interpreter_detects_an_access_to_the_next_channel(monkeypatch):
    describe = GpuFeatureMap.describe_input
    monkeypatch.setattr(GpuFeatureMap, "describe_input", lambda x: describe(x)._replace(height=x.storage.height + 1))
    x = kernels.from_nchw(torch.randn(3, 2, 4, 4), create_interpreted_backend())
    with pytest.raises(Exception, match="out-of-bounds access"):
        kernels.global_avg_pool([kernels.split_channels(x, 1)[0]])


def test_dropout_masks_are_fair_and_independent():
    ones, rate = torch.ones(32, 8, 32, 32), torch.tensor(0.3)
    first, second = (kernels.dropout(ones, rate, torch.tensor(seed)) for seed in (5, 3_000_000_000))
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert first.mean() == pytest.approx(1, abs=0.005)
    for other in [second, *(first.roll(1, dimension) for dimension in range(4))]:
        assert (first * other).mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("backend", ["numba", "triton"])
def test_batch_norm_variance_is_stable_for_a_large_mean(backend):
    device, backend = (TRITON_DEVICE, create_triton_backend()) if backend == "triton" else (CPU, None)
    x = 3000 + torch.randn(20, 2, 16, 16, generator=torch.Generator().manual_seed(0)).to(device)
    norm = BatchNorm2d(2, affine=False).to(device)
    kernels.batch_norm(kernels.from_nchw(x, backend), norm)
    assert torch.allclose(norm.running_var.double(), 0.9 + 0.1 * x.double().var((0, 2, 3)), rtol=1e-4)


def test_triton_sum_clears_the_lanes_without_an_image():
    """Left alone they grow at every node until they overflow, and 0 × inf then reaches the weight gradients."""
    x = kernels.from_nchw(torch.randn(3, 1, 2, 2, device=TRITON_DEVICE) + 5, create_triton_backend())
    y = kernels.batch_norm(x, BatchNorm2d(1).to(TRITON_DEVICE))
    lanes = kernels.to_native(kernels.weighted_sum([[y, y]], torch.tensor([0.5, 0.5], device=TRITON_DEVICE)))
    assert lanes[..., :3].all()
    assert not lanes[..., 3:].any()
