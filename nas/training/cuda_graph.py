"""CUDA graphs: a step or a forward pass of any back end, captured once, validated, and then replayed as one launch."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from nas.console import warn
from nas.kernels import Backend, Precision
from nas.kernels.agreement import Agreement, Results, compare_results
from nas.training.devices import repeatable_randomness
from nas.training.optimisers import copy_all, preserved

Batch = tuple[Tensor, Tensor]
type Capture = Callable[[Callable[..., Any], Sequence[Any], Backend], Callable[..., Any]]

# A faulty capture, such as one with stale inputs, misses by about all of a tensor's change. Less would reject correct
# ones, since Adam's first update is the sign of a gradient that rounding can flip.
STEP_TOLERANCE = 0.5
LOGITS_TOLERANCE = 1e-3


class CapturableStep(Protocol):
    device: torch.device
    backend: Backend
    precision: Precision
    scratch_tensors: list[Tensor]

    def run_eager(self, *batches: Batch) -> None: ...
    def get_named_state(self) -> Results: ...
    def tensors(self) -> list[Tensor]: ...


@dataclass
class CapturedFunction:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Any  # overwritten by each replay
    backend_state: object  # memory that the graph's kernels read

    def __call__(self, *arguments: Any) -> Any:
        copy_all(self.inputs, tree_leaves(arguments))
        self.graph.replay()
        return self.output


def capture_graph(function: Callable[..., Any], arguments: Sequence[Any], backend: Backend) -> CapturedFunction:
    """Capture `function` on tensors of these shapes. It is first run once, whose effects the caller must undo."""
    arguments = tree_map(Tensor.clone, list(arguments))
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    generator = torch.cuda.default_generators[torch.cuda.current_device()]
    generator_state = generator.clone_state()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # another stream cannot reuse the cached memory
    try:
        with torch.cuda.stream(stream):
            function(*arguments)  # a stream's lazy initialization cannot happen during a capture
            # Relaxed, because a loader's thread may pin memory, and a back end may allocate outside the graph.
            with backend.capture_context() as backend_state, torch.cuda.graph(graph, None, stream, "relaxed"):
                output = function(*arguments)
    except Exception:
        generator.graphsafe_set_state(generator_state)  # a failed capture can leave the generator unusable
        raise
    finally:
        torch.cuda.synchronize()
    return CapturedFunction(graph, tree_leaves(arguments), output, backend_state)


class _GraphRunner(ABC):
    """Runs `eager` as a graph once that has agreed with it. Otherwise warns once and stays in eager mode."""

    def __init__(self, eager: Callable[..., Any], backend: Backend, capture: Capture) -> None:
        self.eager, self.backend, self.capture = eager, backend, capture
        self.failed, self.setup_seconds = False, 0.0
        self._run = eager

    def _prepare(self, arguments: Sequence[Any]) -> None:
        self._run, started = self.eager, time.monotonic()  # frees the previous graph's memory
        validate = self._create_validator(arguments)
        try:
            replay, agreement = validate()
            failure = None if agreement.passed else f"validation failed: {agreement}"
        except Exception as error:  # whatever a compiler or a driver raises, eager mode has just worked
            failure = f"capture failed ({type(error).__name__}: {str(error).strip().partition('\n')[0]})"
        if failure:
            self.failed = True
            warn(f"CUDA graph {failure}. Falling back to eager mode, which is slower.")
        else:
            self._run = replay
        self.setup_seconds += time.monotonic() - started

    @abstractmethod
    def _create_validator(self, arguments: Sequence[Any]) -> Callable[[], tuple[Callable[..., Any], Agreement]]:
        """Compute the eager results, and return a function that captures the graph and compares it with them."""


class StepGraphRunner(_GraphRunner):
    def __init__(self, step: CapturableStep, capture: Capture = capture_graph) -> None:
        super().__init__(step.run_eager, step.backend, capture)
        self.step = step
        self._shapes: list[torch.Size] = []

    def __call__(self, *batches: Batch) -> None:
        shapes = [images.shape for images, _ in batches]
        if shapes != self._shapes and not self.failed:  # at the first step, and again when warm-up ends
            self._shapes = shapes
            self._prepare(batches)
            for tensor in self.step.tensors():
                tensor.grad = None  # a capture that failed may have left some
        self._run(*batches)

    def _create_validator(self, batches: Sequence[Batch]) -> Callable[[], tuple[Callable[..., Any], Agreement]]:
        # Rounding grows with depth and in bfloat16, so it is measured: by how much does perturbing the images matter?
        scale = 1 + torch.finfo(torch.bfloat16 if self.step.precision == "bfloat16" else torch.float32).eps
        expected = self._compute_state_delta(self.eager, batches)
        rounded = self._compute_state_delta(self.eager, [(images * scale, labels) for images, labels in batches])

        def validate() -> tuple[Callable[..., Any], Agreement]:
            with self._restore_on_exit():
                # On other inputs, so that a graph which ignores its inputs fails.
                replay = self.capture(
                    self.eager, [(images.flip(2), labels) for images, labels in batches], self.backend
                )
            actual = self._compute_state_delta(replay, batches)
            return replay, compare_results(actual, expected, [rounded], STEP_TOLERANCE)

        return validate

    def _compute_state_delta(self, run: Callable[..., None], batches: Sequence[Batch]) -> Results:
        """What one step would add to each tensor. The state and the random generator stay as they were."""
        state = self.step.get_named_state()

        def flatten(kind: str) -> Tensor:
            return torch.cat([tensor.flatten().float() for tensor in state[kind].values()])

        with self._restore_on_exit():
            before = {kind: flatten(kind) for kind in state}
            run(*batches)
            deltas = {
                kind: (flatten(kind) - before[kind]).split([t.numel() for t in state[kind].values()]) for kind in state
            }
        return {kind: dict(zip(state[kind], deltas[kind], strict=True)) for kind in state}

    @contextmanager
    def _restore_on_exit(self) -> Iterator[None]:
        with preserved([*self.step.tensors(), *self.step.scratch_tensors]), repeatable_randomness(self.step.device):
            yield


class InferenceGraphRunner(_GraphRunner):
    """The graph has the size of the first batch, and a shorter batch is padded to it."""

    def __init__(self, forward: Callable[[Tensor], Tensor], backend: Backend, capture: Capture = capture_graph) -> None:
        super().__init__(forward, backend, capture)
        self._batch_size = 0

    def __call__(self, images: Tensor) -> Tensor:
        count = len(images)
        if count > self._batch_size and not self.failed:
            self._batch_size = count
            self._prepare([images])
        if count < self._batch_size:
            images = torch.cat([images, images.new_zeros(self._batch_size - count, *images.shape[1:])])
        return self._run(images)[:count].clone()

    def _create_validator(self, arguments: Sequence[Tensor]) -> Callable[[], tuple[Callable[..., Any], Agreement]]:
        (images,) = arguments
        expected = {"value": {"the logits": self.eager(images)}}

        def validate() -> tuple[Callable[..., Any], Agreement]:
            replay = self.capture(self.eager, [images.flip(2)], self.backend)
            return replay, compare_results(
                {"value": {"the logits": replay(images)}}, expected, [expected], LOGITS_TOLERANCE
            )

        return validate
