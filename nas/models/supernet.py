"""The one supernet of every method: each edge is a softmax over its operations, on a share p of the channels."""

import itertools
import math
from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor, nn

from nas import kernels
from nas.kernels import Backend, FeatureMap
from nas.models.attention import EdgeAttention, NodeAttention
from nas.models.backbone import Backbone, Cell, Slot, Task
from nas.models.bank import Bank, Branch, edge_stride
from nas.settings import Search, Stage
from nas.space import NONE, Alphas, Candidates, EdgeLogits, EdgeOps, reduction_cells


def sampled_channels(channels: int, p: float) -> int:
    return max(1, math.floor(round(p * channels, 9) + 0.5))  # 0.35 × 90 is 31.5, though not in binary


def channel_order(channels: int, sampled: int) -> Tensor | None:
    """The order after a partial edge, which makes the next edge sample other channels."""
    if sampled == channels:
        return None
    index = torch.arange(channels)
    return index.roll(-1) if sampled == 1 else (index % sampled).argsort(stable=True)


def by_node(edges: tuple[EdgeOps, ...]) -> list[list[EdgeOps]]:
    return [list(incoming) for _, incoming in itertools.groupby(edges, lambda edge: edge.node)]


def computed(edge: EdgeOps) -> list[str]:
    """`none` has a share of the softmax, but adds nothing to a sum that has other terms."""
    return [operation for operation in edge.ops if operation != NONE] or [NONE]


class Shares(NamedTuple):
    """A node's mixing weights. A *branch* is one operation on one edge."""

    branches: Tensor  # softmax(α), edge after edge
    edges: Tensor  # softmax(β), or ones
    terms: Tensor  # of the node as one sum: each branch's share times its edge's, and then each bypass's, its edge's


class Architecture(nn.Module):
    """The logits that all cells of one kind share: α for each operation of each edge, and perhaps β for each edge."""

    absent: Tensor  # α has a row for each edge, and these entries lie past that edge's operations
    rows: Tensor  # where in α each branch is
    columns: Tensor

    def __init__(self, edges: tuple[EdgeOps, ...], edge_normalisation: bool) -> None:
        super().__init__()
        self.edges = edges
        counts = torch.tensor([len(edge.ops) for edge in edges])
        self.alpha = nn.Parameter(1e-3 * torch.randn(len(edges), int(counts.max())))
        self.beta = nn.Parameter(1e-3 * torch.randn(len(edges))) if edge_normalisation else None
        self.register_buffer("absent", torch.arange(self.alpha.shape[1]) >= counts[:, None], persistent=False)
        places = [(row, edge.ops.index(name)) for row, edge in enumerate(edges) for name in computed(edge)]
        self.register_buffer("rows", torch.tensor([row for row, _ in places]), persistent=False)
        self.register_buffer("columns", torch.tensor([column for _, column in places]), persistent=False)
        self.edge_counts = [len(incoming) for incoming in by_node(edges)]
        self.branch_counts = [sum(len(computed(edge)) for edge in incoming) for incoming in by_node(edges)]

    def forward(self) -> list[Shares]:
        """Each node's shares."""
        probabilities = self.alpha.masked_fill(self.absent, -math.inf).softmax(1)
        branches = probabilities.flatten().index_select(0, self.rows * probabilities.shape[1] + self.columns)
        if self.beta is None:
            edges = branches.new_ones(len(self.edges))
        else:
            edges = torch.cat([beta.softmax(0) for beta in self.beta.split(self.edge_counts)])
        products = (branches * edges.index_select(0, self.rows)).split(self.branch_counts)
        nodes = zip(branches.split(self.branch_counts), edges.split(self.edge_counts), products, strict=True)
        return [Shares(branch, edge, torch.cat([product, edge])) for branch, edge, product in nodes]

    def logits(self) -> tuple[EdgeLogits, ...]:
        betas = [None] * len(self.edges) if self.beta is None else self.beta.tolist()
        return tuple(
            EdgeLogits(edge.source, edge.node, dict(zip(edge.ops, alpha, strict=False)), beta)
            for edge, alpha, beta in zip(self.edges, self.alpha.tolist(), betas, strict=True)
        )


class MixedNode(nn.Module):
    """The sum of the edges from all earlier states, with the method's attention (PPCAtt-NAS, equation 3):

        edge(x) = reorder([Σₒ softmax(α)ₒ · o(sampled channels of x), the other channels of x])
        node    = attention(Σᵢ softmax(β)ᵢ · edge attentionᵢ · edge(xᵢ))

    A method leaves out the factors that it lacks.
    """

    order: Tensor | None

    def __init__(
        self, edges: list[EdgeOps], slot: Slot, sampled: int, search: Search, built_pools: set[Branch]
    ) -> None:
        super().__init__()
        branches = [Branch.of(name, edge.source, slot.reduction) for edge in edges for name in computed(edge)]
        self.bank = Bank(branches, sampled, affine=False, built_pools=built_pools)
        self.branch_counts = [len(computed(edge)) for edge in edges]
        self.register_buffer("order", channel_order(slot.channels, sampled), persistent=False)
        ratio = search.attention_ratio
        self.edge_attention = EdgeAttention(len(edges), slot.channels, ratio) if search.edge_attention else None
        self.attention = NodeAttention(slot.channels, ratio) if search.node_attention else None

    def forward(
        self,
        sampled: list[FeatureMap],
        bypasses: list[FeatureMap],
        shares: Shares,
        dropout: Tensor | None,
        pooled: dict[Branch, FeatureMap],
    ) -> FeatureMap:
        branches = [
            drop_elements(output, dropout) if dropout is not None and branch.is_identity else output
            for branch, output in zip(self.bank.branches, self.bank(sampled, pooled), strict=True)
        ]
        if self.edge_attention:
            edges = self._edges(branches, bypasses, shares)
            node = kernels.weighted_sum([edges], self.edge_attention(edges) * shares.edges[:, None])
        else:  # the edges are then linear, and one sum does for all of them
            node = self._sum(branches, bypasses, shares.terms)
        return self.attention(node) if self.attention else node

    def _sum(self, branches: list[FeatureMap], bypasses: list[FeatureMap], weights: Tensor) -> FeatureMap:
        """reorder([Σ weight·branch, Σ weight·bypass]). At p = 1 nothing is bypassed."""
        if not bypasses:
            return kernels.weighted_sum([branches], weights[: len(branches)])
        return kernels.weighted_sum([branches, bypasses], weights, self.order)

    def _edges(self, branches: list[FeatureMap], bypasses: list[FeatureMap], shares: Shares) -> list[FeatureMap]:
        edges, start = [], 0
        for source, weights in enumerate(shares.branches.split(self.branch_counts)):
            end, with_bypass = start + len(weights), nn.functional.pad(weights, (0, 1), value=1)
            edges.append(self._sum(branches[start:end], bypasses[source : source + 1], with_bypass))
            start = end
        return edges


class SearchCell(Cell):
    def __init__(self, slot: Slot, edges: tuple[EdgeOps, ...], stage: Stage, search: Search) -> None:
        super().__init__(slot, affine=False)
        self.sampled = sampled_channels(slot.channels, stage.p)
        self.partial = self.sampled < slot.channels
        built_pools: set[Branch] = set()
        self.nodes = nn.ModuleList(
            MixedNode(incoming, slot, self.sampled, search, built_pools) for incoming in by_node(edges)
        )
        self.width = len(self.nodes) * slot.channels

    def forward(
        self,
        older: list[FeatureMap],
        newer: list[FeatureMap],
        normal: list[Shares],
        reduce: list[Shares],
        dropout: Tensor | None,
    ) -> list[FeatureMap]:
        states = self.inlets(older, newer)
        sampled: list[FeatureMap] = []
        bypasses: list[FeatureMap] = []
        pooled: dict[Branch, FeatureMap] = {}
        for node, shares in zip(self.nodes, reduce if self.reduction else normal, strict=True):
            for source in range(len(sampled), len(states)):  # each state is split once, for all later nodes
                first, rest = self._split(states[source], source)
                sampled.append(first)
                bypasses += rest
            states.append(node(sampled, bypasses, shares, dropout, pooled))
        return states[2:]

    def _split(self, state: FeatureMap, source: int) -> tuple[FeatureMap, list[FeatureMap]]:
        """The channels that pass the operations, and the others, if any, at the size of the operations' results."""
        if not self.partial:
            return state, []
        first, rest = kernels.split_channels(state, self.sampled)
        return first, [kernels.max_pool_2x2(rest) if edge_stride(source, self.reduction) == 2 else rest]


def drop_elements(x: FeatureMap, rate: Tensor) -> FeatureMap:
    return kernels.dropout(x, rate, torch.randint(2**32, (), device=rate.device))


class Supernet(Backbone):
    dropout: Tensor  # the rate on skips; a tensor, so that a recorded GPU step follows its schedule

    def __init__(self, task: Task, stage: Stage, search: Search, candidates: Candidates) -> None:
        def cell(slot: Slot) -> SearchCell:
            return SearchCell(slot, candidates.reduce if slot.reduction else candidates.normal, stage, search)

        super().__init__(task, stage.l, reduction_cells(stage.l, stage.l - stage.u), stage.c, cell)
        self.normal = Architecture(candidates.normal, search.edge_normalisation)
        self.reduce = Architecture(candidates.reduce, search.edge_normalisation)
        self.drops = stage.dropout > 0
        self.register_buffer("dropout", torch.tensor(0.0), persistent=False)

    def forward(self, images: Tensor, backend: Backend | None = None) -> Tensor:
        dropout = self.dropout if self.drops and self.training else None
        (last,) = deque(self.outputs(images, backend, self.normal(), self.reduce(), dropout), maxlen=1)
        return self.classify(last)

    def architecture(self) -> list[nn.Parameter]:
        return [*self.normal.parameters(), *self.reduce.parameters()]

    def weights(self) -> list[nn.Parameter]:
        architecture = set(self.architecture())
        return [parameter for parameter in self.parameters() if parameter not in architecture]

    def alphas(self) -> Alphas:
        return Alphas(self.normal.logits(), self.reduce.logits())
