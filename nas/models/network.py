"""The final network: derived cells in a chain, with drop path and an auxiliary head for training."""

import math

import torch
from torch import Tensor, nn

from nas import kernels
from nas.kernels import Backend, FeatureMap
from nas.models.attention import NodeAttention
from nas.models.backbone import Backbone, Cell, Slot, Task
from nas.models.bank import Bank, Branch
from nas.space import Genotype, reduction_cells


def path_factors(batch_size: int, paths: int, rate: Tensor) -> Tensor:
    """Drop path: each image loses each path with probability `rate`, and what is kept makes up for it."""
    return (torch.rand(batch_size, paths, device=rate.device) >= rate) / (1 - rate)


class FixedCell(Cell):
    identities: Tensor

    def __init__(self, slot: Slot, genotype: Genotype, node_attention: bool) -> None:
        super().__init__(slot, affine=True)
        edges = genotype.reduce if slot.reduction else genotype.normal
        self.concat = genotype.reduce_concat if slot.reduction else genotype.normal_concat
        branches = [Branch.of(operation, source, slot.reduction) for operation, source in edges]
        built_pools: set[Branch] = set()
        self.banks = nn.ModuleList(
            Bank(branches[first : first + 2], slot.channels, affine=True, built_pools=built_pools)
            for first in range(0, len(branches), 2)
        )
        self.attention = nn.ModuleList(NodeAttention(slot.channels) for _ in self.banks if node_attention)
        self.register_buffer("identities", torch.tensor([branch.is_identity for branch in branches]), persistent=False)
        self.width = len(self.concat) * slot.channels

    def forward(
        self, older: list[FeatureMap], newer: list[FeatureMap], batch_size: int, drop_path: Tensor | None
    ) -> list[FeatureMap]:
        states = self.inlets(older, newer)
        pooled: dict[Branch, FeatureMap] = {}
        kept = None
        if drop_path is not None:
            factors = path_factors(batch_size, len(self.identities), drop_path).masked_fill(self.identities, 1)
            kept = factors.unsqueeze(2).split(2, 1)
        for index, bank in enumerate(self.banks):
            node = kernels.weighted_sum([bank(states, pooled)], kept[index] if kept else None)
            states.append(self.attention[index](node) if self.attention else node)
        return [states[index] for index in self.concat]


def pool_to_two(size: int) -> nn.Module:
    """An average pool that gives 2×2 pixels."""
    if size in (7, 8):
        return nn.AvgPool2d(5, size - 5)
    # The adaptive pool's windows, written out: its own backward pass is not deterministic on CUDA.
    return nn.AvgPool2d(size - size // 2, size // 2) if size > 1 else nn.ReplicationPad2d((0, 1, 0, 1))


class AuxiliaryHead(nn.Sequential):
    """A second classifier, after the last reduction cell."""

    def __init__(self, channels: int, size: int, task: Task) -> None:
        super().__init__(
            nn.ReLU(),
            pool_to_two(size),
            nn.Conv2d(channels, 128, 1, bias=False),
            nn.BatchNorm2d(128),
            nn.ReLU(),
            nn.Conv2d(128, 768, 2, bias=False),
            nn.Identity() if task.large else nn.BatchNorm2d(768),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(768, task.classes),
        )


class Network(Backbone):
    drop_path: Tensor  # the rate; a tensor, so that a recorded GPU step follows its schedule

    def __init__(
        self,
        task: Task,
        genotype: Genotype,
        cells: int,
        channels: int,
        auxiliary: bool = False,
        node_attention: bool = False,
    ) -> None:
        reductions = reduction_cells(cells)
        super().__init__(task, cells, reductions, channels, lambda slot: FixedCell(slot, genotype, node_attention))
        self.genotype, self.cells, self.channels, self.node_attention = genotype, cells, channels, node_attention
        self.register_buffer("drop_path", torch.tensor(0.0), persistent=False)
        self.last_reduction = max(reductions)
        size = math.ceil(task.size / 2 ** (self.stem.halvings + len(reductions)))
        cell = self.chain[self.last_reduction]
        assert isinstance(cell, Cell)
        self.auxiliary = AuxiliaryHead(cell.width, size, task) if auxiliary else None

    def forward(
        self, images: Tensor, auxiliary: bool = False, backend: Backend | None = None
    ) -> Tensor | tuple[Tensor, Tensor | None]:
        """The logits; with `auxiliary`, also those of the auxiliary head, if there is one."""
        auxiliary_logits, drop_path = None, self.drop_path if self.training else None
        for index, output in enumerate(self.outputs(images, backend, images.shape[0], drop_path)):
            if auxiliary and self.auxiliary and index == self.last_reduction:
                auxiliary_logits = self.auxiliary(kernels.to_nchw(kernels.weighted_sum([[node] for node in output])))
        logits = self.classify(output)
        return (logits, auxiliary_logits) if auxiliary else logits
