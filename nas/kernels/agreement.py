"""Compares two computations tensor by tensor, at a tolerance that is calibrated on rounding."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

type Results = Mapping[str, Mapping[str, Tensor]]  # by kind, such as "gradient", and then by name

NOISE_MARGIN = 4
SMALL_TENSOR_FRACTION = 0.1  # of a kind's mean norm: the scale of a tensor whose exact value is zero


@dataclass(frozen=True)
class Agreement:
    """The tensor that is closest to its tolerance, or furthest past it. Errors are L2 norms."""

    tensor: str
    error: float
    tolerance: float

    @property
    def ratio(self) -> float:
        if self.error == 0:
            return 0.0
        return self.error / self.tolerance if self.tolerance > 0 and math.isfinite(self.error) else math.inf

    @property
    def passed(self) -> bool:
        return self.ratio <= 1

    def __str__(self) -> str:
        return f"{self.tensor} has an error of {self.error:.2g} at a tolerance of {self.tolerance:.2g}"


def compare_results(actual: Results, expected: Results, rounded: Sequence[Results], relative_floor: float) -> Agreement:
    """`rounded` are correct results that differ from `expected` by rounding alone, and so measure each tensor's noise.

    A tensor may be off by NOISE_MARGIN times its own noise plus the median relative noise of its kind, which steadies
    the estimate for tensors of few elements, and by `relative_floor`.
    """
    agreements = []
    for kind, tensors in expected.items():
        if not tensors:
            continue
        norms = _get_norms(tensors.values())
        errors, *noises = (
            _get_norms(results[kind][name].to(exact) - exact for name, exact in tensors.items())
            for results in (actual, *rounded)
        )
        noise = torch.stack(noises).amax(0)
        typical_noise = (noise / norms)[norms > 0].nanmedian().nan_to_num() * norms
        tolerances = NOISE_MARGIN * (noise + typical_noise)
        tolerances += relative_floor * (norms + SMALL_TENSOR_FRACTION * norms.mean())
        rows = zip(tensors, errors.tolist(), tolerances.tolist(), strict=True)
        agreements += [Agreement(f"the {kind} of {name}", error, tolerance) for name, error, tolerance in rows]
    return get_worst(agreements)


def get_worst(agreements: Iterable[Agreement]) -> Agreement:
    return max(agreements, key=lambda agreement: agreement.ratio)


def _get_norms(tensors: Iterable[Tensor]) -> Tensor:
    return torch.stack(torch._foreach_norm([tensor.detach() for tensor in tensors])).double().cpu()
