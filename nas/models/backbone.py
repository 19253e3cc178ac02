"""What the supernet and the final network share: a stem, a chain of cells and a classifier."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from nas import kernels
from nas.kernels import Backend, ConvSpec, FeatureMap
from nas.models.layers import Conv, FactorizedReduce
from nas.settings import is_large


@dataclass(frozen=True)
class Task:
    """The images that a network classifies."""

    channels: int
    size: int
    classes: int
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None

    @property
    def large(self) -> bool:
        return is_large(self.size)


class Slot(NamedTuple):
    """A cell's place in the chain: the widths of its two inputs and of its nodes, and where the size halves."""

    older: int
    newer: int
    channels: int
    reduction: bool
    after_reduction: bool


class Cell(nn.Module):
    """A cell's two inlets. Its output is a list of nodes, which the next inlets read without concatenating them."""

    width: int  # of the output

    def __init__(self, slot: Slot, affine: bool) -> None:
        super().__init__()
        self.reduction = slot.reduction
        self.older = (FactorizedReduce if slot.after_reduction else Conv)(slot.older, slot.channels, affine)
        self.newer = Conv(slot.newer, slot.channels, affine)

    def inlets(self, older: list[FeatureMap], newer: list[FeatureMap]) -> list[FeatureMap]:
        return [self.older(*older), self.newer(*newer)]


class SmallStem(Conv):
    halvings = 0

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__(inputs, 3 * channels, affine=True, window=ConvSpec(3), rectify=False)
        self.width = 3 * channels

    def states(self, images: FeatureMap) -> tuple[FeatureMap, FeatureMap]:
        state = self(images)
        return state, state


class LargeStem(nn.Module):
    """The stem for ImageNet, whose two outputs are a quarter and an eighth of the image's size."""

    halvings = 3

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        halving, half = ConvSpec(3, stride=2), max(1, channels // 2)
        self.older = nn.Sequential(
            Conv(inputs, half, affine=True, window=halving, rectify=False),
            Conv(half, channels, affine=True, window=halving),
        )
        self.newer = Conv(channels, channels, affine=True, window=halving)
        self.width = channels

    def states(self, images: FeatureMap) -> tuple[FeatureMap, FeatureMap]:
        older = self.older(images)
        return older, self.newer(older)


class Backbone(nn.Module):
    """Takes NCHW images in 0..1, and normalises them itself."""

    mean: Tensor
    std: Tensor

    def __init__(self, task: Task, cells: int, reductions: set[int], channels: int, cell: Callable[[Slot], Cell]):
        super().__init__()
        self.task = task
        for name, values, default in [("mean", task.mean, 0.0), ("std", task.std, 1.0)]:
            self.register_buffer(
                name, torch.tensor(values or [default] * task.channels).view(-1, 1, 1), persistent=False
            )
        self.stem = (LargeStem if task.large else SmallStem)(task.channels, channels)
        self.chain = nn.ModuleList()
        older = newer = self.stem.width
        after_reduction = task.large
        for index in range(cells):
            reduction = index in reductions
            channels *= 2 if reduction else 1
            self.chain.append(made := cell(Slot(older, newer, channels, reduction, after_reduction)))
            older, newer, after_reduction = newer, made.width, reduction
        self.classifier = nn.Linear(newer, task.classes)

    def outputs(self, images: Tensor, backend: Backend | None, *context: object) -> Iterator[list[FeatureMap]]:
        """Each cell's output in turn."""
        x = kernels.from_nchw((images - self.mean) / self.std, backend)
        older, newer = ([state] for state in self.stem.states(x))
        for cell in self.chain:
            older, newer = newer, cell(older, newer, *context)
            yield newer

    def classify(self, output: list[FeatureMap]) -> Tensor:
        return self.classifier(kernels.global_avg_pool(output))
