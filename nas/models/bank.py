"""The operations on the edges that enter one node."""

from typing import NamedTuple

from torch import nn

from nas.kernels import FeatureMap
from nas.models.layers import SeparableStack
from nas.models.operations import Pool, Separable, build_operation, operation_class
from nas.space import SKIP


def edge_stride(source: int, reduction: bool) -> int:
    """A reduction cell halves the size on the edges that leave its two inputs."""
    return 2 if reduction and source < 2 else 1


class Branch(NamedTuple):
    """One operation on one edge."""

    operation: str
    source: int
    stride: int

    @classmethod
    def of(cls, operation: str, source: int, reduction: bool) -> Branch:
        return cls(operation, source, edge_stride(source, reduction))

    @property
    def is_identity(self) -> bool:
        return self.operation == SKIP and self.stride == 1


class Bank(nn.Module):
    """Runs a node's branches together: separable units in stacks, and the rest one by one.

    A pool of one state is the same on every edge, so the first branch in a cell that has it computes it for all.
    `built_pools` and `pooled` carry those branches, and their results, from node to node.
    """

    def __init__(self, branches: list[Branch], channels: int, affine: bool, built_pools: set[Branch]) -> None:
        super().__init__()
        self.branches = branches
        self.singles = nn.ModuleDict()  # by the branch's position
        self.repeated_pools: list[int] = []
        windows = {}  # of each separable branch's units
        for position, branch in enumerate(branches):
            kind = operation_class(branch.operation)
            if issubclass(kind, Separable):
                windows[position] = kind.windows(branch.stride)
            elif branch in built_pools:
                self.repeated_pools.append(position)
            elif not branch.is_identity:
                self.singles[str(position)] = build_operation(branch.operation, channels, branch.stride, affine)
                if issubclass(kind, Pool):
                    built_pools.add(branch)

        self.stacks = nn.ModuleList()  # all first units, and then all second ones
        self.stacked: list[list[int]] = []  # the positions of the branches in each stack
        for depth in range(max(map(len, windows.values()), default=0)):
            units = sorted((row[depth], position) for position, row in windows.items() if depth < len(row))
            self.stacks.append(SeparableStack([window for window, _ in units], channels, affine))
            self.stacked.append([position for _, position in units])

    def forward(self, states: list[FeatureMap], pooled: dict[Branch, FeatureMap]) -> list[FeatureMap]:
        """Each branch's output. It starts as the branch's input, which is all that an identity gives."""
        outputs = [states[branch.source] for branch in self.branches]
        for key, operation in self.singles.items():
            position = int(key)
            outputs[position] = operation(outputs[position])
            if isinstance(operation, Pool):
                pooled[self.branches[position]] = outputs[position]
        for position in self.repeated_pools:
            outputs[position] = pooled[self.branches[position]]
        for stack, positions in zip(self.stacks, self.stacked, strict=True):
            for position, output in zip(positions, stack([outputs[position] for position in positions]), strict=True):
                outputs[position] = output
        return outputs
