"""Gives a textbook model the weights and the masks of a real one, and lines up their tensors for comparing.

The real models stack what the textbook keeps apart, so a link joins lists of tensors that are equal end to end.
"""

from collections import defaultdict
from typing import NamedTuple

import torch
from torch import nn

from nas.bench.textbook.network import FinalCell
from nas.models import Supernet
from nas.models.network import path_factors
from nas.models.supernet import drop_elements
from nas.space import KINDS, NONE


class Link(NamedTuple):
    name: str
    real: list
    textbook: list
    present: object = slice(None)  # which of the real elements exist in the textbook

    def values(self, of=lambda tensor: tensor.detach()):
        real, textbook = (torch.cat([of(tensor).flatten() for tensor in side]) for side in (self.real, self.textbook))
        return real[self.present], textbook


def make_twins(real, textbook):
    """Copy the real model into the textbook's, which from now on draws the same masks from the same seed."""
    links = list(_links(real, textbook))
    for side, model in ("real", real), ("textbook", textbook):
        assert set(model.parameters()) <= {tensor for link in links for tensor in getattr(link, side)}
    for link in links:
        parts = link.values()[0].split([tensor.numel() for tensor in link.textbook])
        for tensor, part in zip(link.textbook, parts, strict=True):
            tensor.detach().copy_(part.view_as(tensor))
    for module in textbook.modules():
        if isinstance(module, nn.Dropout):
            _share_dropout(module)
        elif isinstance(module, FinalCell):
            module.register_forward_pre_hook(_share_drop_path)
    return links


def _links(real, textbook):
    yield from _by_role("stem", [real.stem], [textbook.stem, textbook.second_stem])
    yield from _by_role("classifier", [real.classifier], [textbook.classifier])
    searching = isinstance(real, Supernet)
    for index, (cell, twin) in enumerate(zip(real.chain, textbook.cells, strict=True)):
        name = f"cell {index}"
        yield from _by_role(f"{name} inlets", [cell.older, cell.newer], [twin.older, twin.newer])
        if searching:
            banks = [node.bank for node in cell.nodes]
            gates = [[node.edge_attention for node in cell.nodes], [node.attention for node in cell.nodes]]
            yield from _by_role(f"{name} attention", gates[0] + gates[1], [twin.edge_attention, twin.node_attention])
            edges = zip(getattr(real, twin.kind).edges, twin.edges, strict=True)
            operations = [op for e, mixed in edges for o, op in zip(e.ops, mixed.ops, strict=True) if o != NONE]
        else:
            banks = cell.banks
            yield from _by_role(f"{name} attention", [cell.attention], [twin.node_attention])
            operations = [edge if isinstance(edge, nn.Identity) else edge[0] for edge in twin.edges]
        yield from _operation_links(name, banks, iter(operations))
    if not searching:
        yield from _by_role("auxiliary head", [real.auxiliary], [textbook.auxiliary])
        return
    for kind in KINDS:
        logits = getattr(real, kind)
        yield Link(f"{kind} α", [logits.alpha], list(textbook.alpha[kind]), ~logits.absent.flatten())
        if logits.beta is not None:
            yield Link(f"{kind} β", [logits.beta], [textbook.beta[kind]])


def _operation_links(cell, banks, operations):
    built = {}  # a real cell has one pool for all the edges that leave a state
    for node, bank in enumerate(banks):
        twins = [None if branch.operation == NONE else next(operations) for branch in bank.branches]
        for position, branch in enumerate(bank.branches):
            if str(position) in bank.singles:
                built[branch] = bank.singles[str(position)]
            if branch in built:
                yield from _by_role(f"{cell} node {node} {branch}", [built[branch]], [twins[position]])
        for depth, (stack, positions) in enumerate(zip(bank.stacks, bank.stacked, strict=True)):
            units = [twins[p][depth] if bank.branches[p].operation.startswith("sep") else twins[p] for p in positions]
            layers = [unit[layer] for layer in (1, 2, 3) for unit in units]
            yield from _by_role(f"{cell} node {node} stack {depth}", [stack], layers)


def _by_role(name, real, textbook):
    """Link two lists of modules that hold their weights, their biases and so on, each kind in the same order."""
    roles = defaultdict(lambda: ([], []))
    for side, modules in enumerate([real, textbook]):
        for module in nn.ModuleList(modules).modules():
            is_norm = isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d)
            for key, tensor in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
                if tensor.is_floating_point():
                    role = f"norm {key}" if is_norm else "bias" if key.endswith("bias") else "weight"
                    roles[role][side].append(tensor)
    return [Link(f"{name} {role}", *sides) for role, sides in roles.items()]


def _share_dropout(layer):
    """Only which elements are kept comes from the real code; where masks apply, and the rescaling, do not."""

    def forward(x):
        if not layer.training or not layer.p:
            return x
        return x * (drop_elements(torch.ones_like(x), x.new_tensor(layer.p)) != 0) / (1 - layer.p)

    layer.forward = forward


def _share_drop_path(cell, inputs):
    """The real cell draws for all of its edges at once, before it runs."""
    layers = {column: edge[1] for column, edge in enumerate(cell.edges) if isinstance(edge, nn.Sequential)}
    rate = max(layer.p for layer in layers.values()) if cell.training else 0
    kept = path_factors(len(inputs[0]), len(cell.edges), inputs[0].new_tensor(rate)) != 0
    for column, layer in layers.items():
        layer.forward = lambda x, column=column: x * kept[:, column, None, None, None] / (1 - rate)
