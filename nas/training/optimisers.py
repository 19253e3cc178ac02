"""SGD and Adam on a model's parameters taken as one long vector.

A supernet has thousands of tiny tensors, so clipping and updating them one by one costs more in calls than in
arithmetic. The classes of `torch.optim` would also import the compiler, which adds seconds to every stage.
All state is allocated at once and changed in place, as replaying a CUDA graph requires.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.optim.adam import adam


class ParameterVector:
    """Reads and writes some parameters, and collects their gradients, as one vector."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = list(parameters)
        sizes = [parameter.numel() for parameter in self.parameters]
        self._vector = self.parameters[0].new_zeros(sum(sizes))
        self._parts = [
            part.view_as(like) for part, like in zip(self._vector.split(sizes), self.parameters, strict=True)
        ]

    def zeros(self) -> Tensor:
        return torch.zeros_like(self._vector)

    def read(self) -> Tensor:
        return self._join(self.parameters)

    def write(self, vector: Tensor) -> None:
        self._vector.copy_(vector)
        copy_all(self.parameters, self._parts)

    @contextmanager
    def editing(self) -> Iterator[Tensor]:
        """Lend the vector to be changed in place, which spares `read`'s copy."""
        copy_all(self._parts, self.parameters)
        yield self._vector
        copy_all(self.parameters, self._parts)

    def take_gradient(self) -> Tensor:
        """Return what the last backward pass left, and clear it. A parameter that it did not reach gets zero."""
        gradients = []
        for parameter in self.parameters:
            gradient, parameter.grad = parameter.grad, None
            gradients.append(torch.zeros_like(parameter) if gradient is None else gradient)
        return self._join(gradients)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Spare the backward pass the work of these parameters' gradients."""
        for parameter in self.parameters:
            parameter.requires_grad = False
        try:
            yield
        finally:
            for parameter in self.parameters:
                parameter.requires_grad = True

    def _join(self, tensors: Sequence[Tensor]) -> Tensor:
        copy_all(self._parts, tensors)
        return self._vector.clone()


class SGD:
    """SGD with momentum and weight decay. The rate is a tensor, so that a captured step sees it change."""

    def __init__(self, weights: ParameterVector, lr: float, momentum: float, weight_decay: float) -> None:
        self.weights, self.momentum, self.weight_decay = weights, momentum, weight_decay
        self.velocity = weights.zeros()
        self.lr = self.velocity.new_full((), lr)

    def step(self, gradient: Tensor) -> None:
        with self.weights.editing() as weights:
            self.velocity.mul_(self.momentum).add_(gradient).add_(weights, alpha=self.weight_decay)
            weights.addcmul_(self.velocity, self.lr, value=-1)


class Adam:
    """Torch's fused Adam, with the betas that DARTS uses for the architecture."""

    def __init__(self, logits: ParameterVector, lr: float, weight_decay: float) -> None:
        self.logits, self.lr, self.weight_decay = logits, lr, weight_decay
        self.mean, self.mean_square = logits.zeros(), logits.zeros()
        self.steps = self.mean.new_zeros((), dtype=torch.float32)

    def step(self, gradient: Tensor) -> None:
        with self.logits.editing() as logits:
            adam(
                [logits],
                [gradient],
                [self.mean],
                [self.mean_square],
                [],
                [self.steps],
                fused=True,
                capturable=True,
                amsgrad=False,
                beta1=0.5,
                beta2=0.999,
                lr=self.lr,
                weight_decay=self.weight_decay,
                eps=1e-8,
                maximize=False,
            )


def norm(vector: Tensor) -> Tensor:
    return vector.dot(vector).sqrt()  # on the CPU, `dot` loses fewer digits over millions of terms than `norm`


def clip(gradient: Tensor, limit: float) -> Tensor:
    """Scale the gradient down, in place, to a norm of at most `limit`, as `clip_grad_norm_` does."""
    return gradient.mul_((limit / (norm(gradient) + 1e-6)).clamp(max=1.0))


@torch.no_grad()
def copy_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    if targets:
        torch._foreach_copy_(list(targets), list(sources))


@torch.no_grad()
def flatten_by_dtype(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    """One vector for each dtype, by the dtype's name."""
    return {name: torch.cat([tensor.flatten() for tensor in group]) for name, group in _group_by_dtype(tensors).items()}


def copy_from_flattened(tensors: Sequence[Tensor], vectors: Mapping[str, Tensor]) -> None:
    """The inverse of `flatten_by_dtype`, in place."""
    for name, group in _group_by_dtype(tensors).items():
        parts = vectors[name].split([tensor.numel() for tensor in group])
        copy_all(group, [part.view_as(tensor) for part, tensor in zip(parts, group, strict=True)])


def _group_by_dtype(tensors: Sequence[Tensor]) -> dict[str, list[Tensor]]:
    groups: dict[torch.dtype, list[Tensor]] = {}
    for tensor in tensors:
        groups.setdefault(tensor.dtype, []).append(tensor)
    return {str(dtype).removeprefix("torch."): group for dtype, group in groups.items()}


@contextmanager
def preserved(tensors: Sequence[Tensor]) -> Iterator[None]:
    """Put the tensors' values back afterwards."""
    saved = [tensor.detach().clone() for tensor in tensors]
    try:
        yield
    finally:
        copy_all(tensors, saved)
