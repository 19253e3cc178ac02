"""One whole optimiser step, of a search and of final training.

A step has fixed shapes, changes its state in place and never reads a value back from the device, so that on CUDA
it can be replayed as one graph.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nas.kernels import Backend, Precision
from nas.kernels.precision import resolve_precision, use_autocast, use_tf32
from nas.models import Network, Supernet
from nas.settings import Recipe, Search
from nas.training import devices
from nas.training.cuda_graph import Batch, StepGraphRunner
from nas.training.optimisers import SGD, Adam, ParameterVector, clip, norm, preserved
from nas.training.processes import ALONE, Processes


class Tally:
    """Running sums over an epoch's batches, kept on the device: loss, mistakes and images."""

    def __init__(self, like: Tensor) -> None:
        self.sums = like.new_zeros(3)

    @staticmethod
    def of_batch(loss: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
        images = loss.new_full((), len(labels))
        return torch.stack([loss.detach() * images, (logits.argmax(1) != labels).sum().to(loss.dtype), images])

    def read(self, prefix: str) -> dict[str, float | None]:
        """The mean loss and the error in %, or None for both before any batch."""
        loss, mistakes, images = self.sums.tolist()
        return {
            f"{prefix}_loss": loss / images if images else None,
            f"{prefix}_error": 100 * mistakes / images if images else None,
        }


class Step(ABC):
    """What the two steps share: SGD on the weights, the precision, the running figures and the replay on CUDA."""

    def __init__(
        self,
        model: nn.Module,
        weights: ParameterVector,
        settings: Search | Recipe,
        device: torch.device,
        backend: Backend,
    ) -> None:
        self.model, self.weights, self.device, self.grad_clip = model, weights, device, settings.grad_clip
        self.backend, self.precision = backend, resolve_precision(settings.precision, device)
        self.sgd = SGD(weights, settings.lr, settings.momentum, settings.weight_decay)
        self.tallies = {"train": Tally(self.sgd.lr)}
        self.finite_steps = torch.zeros((), dtype=torch.int64, device=device)
        self.scratch_tensors: list[Tensor] = []  # results of `run_eager` that a checkpoint does not need
        self.graph_runner = StepGraphRunner(self) if device.type == "cuda" else None

    def __call__(self, *batches: Batch) -> None:
        (self.graph_runner or self.run_eager)(*batches)

    @abstractmethod
    def run_eager(self, *batches: Batch) -> None:
        """The part of the step that a CUDA graph captures, which in one process is all of it."""

    def set_rates(self, lr: float, **of_model: float) -> None:
        """Set the learning rate, and the model's `dropout` or `drop_path`."""
        self.sgd.lr.fill_(lr)
        for name, rate in of_model.items():
            self.model.get_buffer(name).fill_(rate)

    def tensors(self) -> list[Tensor]:
        """Every tensor that a step changes."""
        sums = [tally.sums for tally in self.tallies.values()]
        return [*self.model.parameters(), *self.model.buffers(), self.sgd.velocity, self.finite_steps, *sums]

    def get_named_state(self) -> dict[str, dict[str, Tensor]]:
        """The same by kind and name, with the optimizers' vectors split by parameter."""
        return {
            "weight": {name: parameter.detach() for name, parameter in self.model.named_parameters()},
            "momentum": self._split_by_parameter(self.weights, self.sgd.velocity),
            "buffer": {name: buffer for name, buffer in self.model.named_buffers() if buffer.is_floating_point()},
            "metric": {"finite steps": self.finite_steps} | {name: t.sums for name, t in self.tallies.items()},
        }

    def _split_by_parameter(self, parameters: ParameterVector, vector: Tensor) -> dict[str, Tensor]:
        names: dict[Tensor, str] = {parameter: name for name, parameter in self.model.named_parameters()}
        parts = vector.split([parameter.numel() for parameter in parameters.parameters])
        return {names[parameter]: part for parameter, part in zip(parameters.parameters, parts, strict=True)}

    def _update_weights(self, gradient: Tensor) -> None:
        self.sgd.step(clip(gradient, self.grad_clip))
        # A sum stays NaN once it is, so this count stops at the step that went wrong, whenever the host looks.
        self.finite_steps += self.tallies["train"].sums.isfinite().all()


class SearchStep(Step):
    """`step(weight_batch, alpha_batch)`: an α update and then a weight update. Warm-up gives no `alpha_batch`."""

    def __init__(self, supernet: Supernet, search: Search, device: torch.device, backend: Backend) -> None:
        super().__init__(supernet, ParameterVector(supernet.weights()), search, device, backend)
        self.second_order = search.second_order
        self.architecture = ParameterVector(supernet.architecture())
        self.adam = Adam(self.architecture, search.alpha_lr, search.alpha_weight_decay)
        self.tallies["val"] = Tally(self.sgd.lr)

    def run_eager(self, *batches: Batch) -> None:
        if len(batches) == 2:
            gradient = self.unrolled_gradient(*batches) if self.second_order else self.alpha_gradient(batches[1])
            self.adam.step(clip(gradient, self.grad_clip))
        with self.architecture.frozen():
            self._backward(batches[0], self.tallies["train"])
        self._update_weights(self.weights.take_gradient())

    def alpha_gradient(self, validation: Batch) -> Tensor:
        """First order: ∇α L_val(w, α)."""
        with self.weights.frozen():
            self._backward(validation, self.tallies["val"])
        return self.architecture.take_gradient()

    def unrolled_gradient(self, training: Batch, validation: Batch) -> Tensor:
        """Second order: ∇α L_val(w′, α) − ξ·(∇α L_train(w + εv) − ∇α L_train(w − εv)) / 2ε.

        w′ is one SGD step from w, v = ∇w′ L_val(w′, α) and ε = 0.01/‖v‖. The state ends as it began.
        """
        w = self.weights.read()

        def probe(weights: Tensor) -> Tensor:
            self.weights.write(weights)
            with self.weights.frozen():
                self._backward(training, precision="float32")  # a lower one would round the probes' difference away
            return self.architecture.take_gradient()

        with preserved([self.sgd.velocity, *self.model.buffers()]):
            with self.architecture.frozen():
                self._backward(training)
            self.sgd.step(self.weights.take_gradient())
            self._backward(validation, self.tallies["val"])
            direct, v = self.architecture.take_gradient(), self.weights.take_gradient()

            length = norm(v)
            shift = torch.where(length > 0, 0.01 * v / length, 0.0)  # εv
            with devices.repeatable_randomness(self.device):  # both probes get the same dropout masks
                above = probe(w + shift)
            below = probe(w - shift)
        self.weights.write(w)
        return direct - self.sgd.lr * (above - below) * length / 0.02

    def tensors(self) -> list[Tensor]:
        return [*super().tensors(), self.adam.mean, self.adam.mean_square, self.adam.steps]

    def get_named_state(self) -> dict[str, dict[str, Tensor]]:
        return super().get_named_state() | {"α moment": self._split_by_parameter(self.architecture, self.adam.mean)}

    def _backward(self, batch: Batch, tally: Tally | None = None, precision: Precision | None = None) -> None:
        (images, labels), precision = batch, precision or self.precision
        with use_tf32(precision):
            with use_autocast(precision, self.device):
                logits = self.model(images, self.backend)
                loss = F.cross_entropy(logits, labels)
            if loss.requires_grad:  # α has no effect on a supernet whose edges all have `none` alone
                loss.backward()
        if tally is not None:
            tally.sums += Tally.of_batch(loss, logits, labels)


class TrainStep(Step):
    """`step(batch)`: one update of the final network. With several processes, each passes its share of the batch."""

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        device: torch.device,
        backend: Backend,
        processes: Processes = ALONE,
    ) -> None:
        super().__init__(network, ParameterVector(network.parameters()), recipe, device, backend)
        self.recipe, self.processes = recipe, processes
        # With several processes the step stops at this vector: the gradient times the image count, then the metrics.
        # The all-reduce is outside the graph, so that a process whose capture fails cannot leave the others waiting.
        self._local_sums = F.pad(self.weights.zeros(), (0, 3)) if processes.count > 1 else None
        if self._local_sums is not None:
            self.scratch_tensors.append(self._local_sums)

    def __call__(self, *batches: Batch) -> None:
        super().__call__(*batches)
        if self._local_sums is not None:
            gradient, metrics = self.processes.sum(self._local_sums).tensor_split([-3])
            self.tallies["train"].sums += metrics
            self._update_weights(gradient / metrics[2])

    def run_eager(self, *batches: Batch) -> None:
        ((images, labels),) = batches
        smoothing = self.recipe.label_smoothing
        with use_tf32(self.precision):
            with use_autocast(self.precision, self.device):
                logits, auxiliary_logits = self.model(images, auxiliary=True, backend=self.backend)
                objective = loss = F.cross_entropy(logits, labels, label_smoothing=smoothing)
                if auxiliary_logits is not None:
                    auxiliary_loss = F.cross_entropy(auxiliary_logits, labels, label_smoothing=smoothing)
                    objective = loss + self.recipe.auxiliary * auxiliary_loss
            objective.backward()
        gradient, metrics = self.weights.take_gradient(), Tally.of_batch(loss, logits, labels)
        if self._local_sums is None:
            self.tallies["train"].sums += metrics
            self._update_weights(gradient)
        else:
            torch.cat([gradient * len(labels), metrics], out=self._local_sums)

    def get_named_state(self) -> dict[str, dict[str, Tensor]]:
        state = super().get_named_state()
        if self._local_sums is not None:
            state["gradient"] = self._split_by_parameter(self.weights, self._local_sums[:-3])
        return state
