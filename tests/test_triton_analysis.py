"""What can be known of the Triton kernels without a GPU: that they compile without spills, and what they move."""

import os
import subprocess
import sys

import pytest
import torch
from tiny_runs import ROOT

from nas import kernels
from nas.bench.kernel_analysis import RecordingBackend, count_bytes, count_minimum_bytes, count_minimum_launches
from nas.kernels.launch_config import LAUNCH_CONFIGS


@pytest.mark.parametrize(("workload", "capability"), [("stage3", 80), ("training", 90)])
def test_triton_specializations_compile_without_spills(workload, capability):
    """`nas bench --kernels` covers every workload and architecture. The subprocess has the interpreter off."""
    program = f"""
from nas.bench.kernel_analysis import record_launches, compile_specializations
from nas.bench.workloads import choose
for entry in compile_specializations(record_launches(*choose(["{workload}"], cells=4)), {capability}):
    print(entry.kernel, entry.spilled_bytes)
"""
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    output = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=environment, text=True)
    assert "depthwise_backward 0" in output
    assert [line for line in output.splitlines() if not line.endswith(" 0")] == []


def test_triton_traffic_equals_a_count_by_hand_and_a_sum_aliases_its_terms_gradient():
    backend = RecordingBackend(LAUNCH_CONFIGS["default"], "float32")
    images = torch.empty(16, 3, 8, 8, device="meta", requires_grad=True)
    x = backend.from_nchw(images)
    kernels.to_nchw(kernels.weighted_sum([[kernels.avg_pool(x, 1, None), x]])).sum().backward()
    assert [(launch.name, count_bytes(launch) // images.nbytes) for launch in backend.launches] == [
        ("pool_forward", 2),
        ("weighted_sum_forward", 3),
        ("weighted_sum_backward", 2),  # reads the sum's gradient and writes that of x, but not the pool's
        ("pool_backward", 3),  # reads the sum's gradient, and adds to that of x
    ]
    assert count_minimum_bytes(backend.launches, has_backward_pass=False) == 4 * images.nbytes
    assert count_minimum_launches(backend.launches, has_backward_pass=True) == 4
