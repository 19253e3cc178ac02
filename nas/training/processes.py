"""The processes that torchrun starts for one evaluation. Without torchrun there is one, and nothing to exchange."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import torch
from torch import Tensor, distributed

from nas.training.optimisers import copy_from_flattened, flatten_by_dtype

COLLECTIVE_TIMEOUT = timedelta(minutes=90)  # one machine may qualify every back end while another has cached results


@dataclass(frozen=True)
class Processes:
    """This process's place among all of them, and among those on its machine."""

    rank: int = 0
    count: int = 1
    local_rank: int = 0
    local_count: int = 1

    @classmethod
    def from_environment(cls) -> Self:
        names = {"RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
        return cls(*(int(os.environ.get(name, default)) for name, default in names.items()))

    @property
    def leads(self) -> bool:
        """Whether this is the one process that prints and writes."""
        return self.rank == 0

    @contextmanager
    def connected(self, device: torch.device) -> Iterator[None]:
        if self.count > 1:
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=COLLECTIVE_TIMEOUT)
        yield
        if self.count > 1:  # not after an error: it could wait for the others, whom torchrun ends once this one exits
            distributed.destroy_process_group()

    def sum(self, tensor: Tensor) -> Tensor:
        """Add the tensor up over the processes, in place."""
        if self.count > 1:
            distributed.all_reduce(tensor)
        return tensor

    def copy_from_leader(self, tensors: list[Tensor]) -> None:
        """One broadcast for each dtype, since a network has thousands of small tensors."""
        if self.count > 1:
            vectors = flatten_by_dtype(tensors)
            for vector in vectors.values():
                distributed.broadcast(vector, src=0)
            copy_from_flattened(tensors, vectors)


ALONE = Processes()
