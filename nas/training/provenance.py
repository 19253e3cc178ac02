"""run.json: how a result was made. It changes with every run, so no training stage may depend on it."""

import platform
from importlib.metadata import version
from typing import Any

import torch

from nas.datasets import Dataset
from nas.settings import Runtime
from nas.training.devices import device_name
from nas.training.loop import Record
from nas.training.processes import Processes
from nas.training.steps import Step

LIBRARIES = ("torch", "torchvision", "numba", "numpy", "pillow")


def cost(record: Record, step: Step) -> dict[str, Any]:
    """Time and memory, the back end and precision that ran, and on CUDA whether the graph was used."""
    figures = {
        "seconds": round(record.seconds, 2),
        "compile_seconds": round(record.compile_seconds, 2),
        "peak_memory_mb": round(record.peak_memory_mb),
        "backend": step.backend.name,
        "precision": step.precision,
    }
    return figures | {"cuda_graph": not step.graph_runner.failed} if step.graph_runner else figures


def circumstances(dataset: Dataset, runtime: Runtime, device: torch.device, processes: Processes) -> dict[str, Any]:
    return {
        "dataset": dataset.name,
        "train_images": len(dataset.train),
        "image_size": dataset.size,
        "device": device_name(device),
        "threads": torch.get_num_threads(),
        "processes": processes.count,
        "deterministic": runtime.deterministic or device.type == "cpu",
        "versions": {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}},
    }
