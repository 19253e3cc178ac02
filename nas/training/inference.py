"""A network's forward pass in float32, on the fastest path that the number of batches repays."""

from contextlib import nullcontext

import torch
from torch import Tensor

from nas.kernels import Backend
from nas.kernels.precision import use_tf32
from nas.models import Network
from nas.training.cuda_graph import InferenceGraphRunner

MIN_BATCHES_FOR_GRAPH = 16  # capturing and validating a graph costs about four eager passes


class Inference:
    """`inference(images)` gives the logits. The network must be in evaluation mode, and stay on its device."""

    def __init__(self, network: Network, backend: Backend, batch_count: int) -> None:
        self.network, self.backend = network, backend
        uses_graph = network.mean.is_cuda and batch_count >= MIN_BATCHES_FOR_GRAPH
        self.graph_runner = InferenceGraphRunner(self._run_eager, backend) if uses_graph else None

    def __call__(self, images: Tensor) -> Tensor:
        return (self.graph_runner or self._run_eager)(images)

    @torch.no_grad()
    def _run_eager(self, images: Tensor) -> Tensor:
        with use_tf32("float32") if images.is_cuda else nullcontext():
            return self.network(images, backend=self.backend)
