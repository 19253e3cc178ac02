"""Connects a kernel's backward pass to autograd.

Autograd would allocate a gradient tensor for each consumer of a feature map and sum them. Kernels accumulate into one
buffer in place instead, so autograd sees only an empty *token* for each primitive, which orders the backward calls.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

type Backward = Callable[..., Sequence[Tensor | None]]


class HasToken(Protocol):
    @property
    def token(self) -> Tensor | None: ...


def register_backward(
    backward: Backward, maps: Sequence[HasToken], tensors: Sequence[Tensor | None] = (), result: Tensor | None = None
) -> Any:
    """Add a finished primitive to autograd's graph, and return its token, or its `result` if it has one.

    `backward` takes the result's gradient and which of `tensors` need a gradient, and returns their gradients.
    """
    tokens = {id(x.token): x.token for x in maps if x.token is not None}
    sources = [*tokens.values()] or [tensor for tensor in tensors if tensor is not None and tensor.requires_grad]
    if not torch.is_grad_enabled() or not sources:
        return result
    return _KernelFunction.apply((backward, result, len(tensors), sources[0]), *tensors, *tokens.values())


class _KernelFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, primitive: tuple[Backward, Tensor | None, int, Tensor], *inputs: Tensor | None) -> Tensor:
        backward, result, ctx.tensor_count, source = primitive
        holder: Any = source.new_empty(0)
        holder.step = backward  # on a saved tensor, so that autograd frees the maps exactly when it would a tensor's
        ctx.save_for_backward(holder, *inputs[: ctx.tensor_count])
        ctx.set_materialize_grads(result is not None)
        return source.new_empty(0) if result is None else result.detach()

    @staticmethod
    def backward(ctx: Any, *gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("for second derivatives, run the model inside `with nas.kernels.definitions():`")
        needs = ctx.needs_input_grad[1:]
        gradients = ctx.saved_tensors[0].step(gradient[0], needs[: ctx.tensor_count])
        return None, *gradients, *[None] * (len(needs) - ctx.tensor_count)
