"""A trained network as one safetensors file, which needs no other and holds nothing that could run."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter

from nas.errors import NasError
from nas.models import Network, Task
from nas.models.tensor_files import read_description, read_tensors, write_tensors
from nas.space import Genotype

MODEL_FILE = "model.safetensors"


@dataclass(frozen=True)
class TrainedModel:
    network: Network  # on the CPU, in eval mode
    classes: list[str]
    preparation: dict[str, Any]  # how a picture file becomes the network's input


def save_model(path: Path | str, network: Network, classes: Sequence[str], preparation: Mapping[str, Any]) -> None:
    """Save the network without its auxiliary head, which only training uses."""
    description = {
        "task": asdict(network.task),
        "genotype": network.genotype.to_dict(),
        "cells": network.cells,
        "channels": network.channels,
        "node_attention": network.node_attention,
        "classes": list(classes),
        "preparation": dict(preparation),
    }
    # Copies, because safetensors refuses tensors that share memory, as the tied weights of a user's operation would.
    weights = {name: t.clone() for name, t in network.state_dict().items() if not name.startswith("auxiliary.")}
    # Format 1 has no batch counters, which only a cumulative average reads. Torch loads a missing one as 0.
    write_tensors(
        path, {name: t for name, t in weights.items() if not name.endswith(".num_batches_tracked")}, description
    )


def load_model(path: Path | str) -> TrainedModel:
    """Load an evaluation's folder, or its model.safetensors."""
    path = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
    about, weights = read_description(path), read_tensors(path)
    try:
        task = TypeAdapter(Task).validate_python(about["task"])
        genotype = Genotype.from_dict(about["genotype"])
        if about["cells"] * about["channels"] ** 2 > sum(tensor.numel() for tensor in weights.values()):
            raise ValueError  # before building a network far larger than the file
        with torch.random.fork_rng([]):  # the weights drawn here are replaced; the caller's generator stays put
            network = Network(task, genotype, about["cells"], about["channels"], node_attention=about["node_attention"])
        network.load_state_dict(weights)
        return TrainedModel(network.eval(), about["classes"], about["preparation"])
    except NasError as error:  # an operation that only the project which trained it has
        raise NasError(f"{path}: {error}") from None
    except AttributeError, KeyError, RuntimeError, TypeError, ValueError:
        raise NasError(f"{path} is not a trained model, or its weights do not fit the cells it describes") from None
