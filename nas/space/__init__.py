"""The search space, and the way from logits to a cell. Nothing here needs torch."""

from nas.space.cells import named_cells, random_genotype, read_cell
from nas.space.edges import KINDS, Alphas, Candidates, EdgeLogits, EdgeOps, edges, reduction_cells, state_name
from nas.space.genotype import Genotype
from nas.space.operations import NONE, OPERATIONS, SKIP, has_weights
from nas.space.selection import derive, prune, skip_warning

__all__ = [
    "KINDS",
    "NONE",
    "OPERATIONS",
    "SKIP",
    "Alphas",
    "Candidates",
    "EdgeLogits",
    "EdgeOps",
    "Genotype",
    "derive",
    "edges",
    "has_weights",
    "named_cells",
    "prune",
    "random_genotype",
    "read_cell",
    "reduction_cells",
    "skip_warning",
    "state_name",
]
