"""What both sides are given."""

import torch
from torch import Tensor

from nas.bench.workloads import Workload
from nas.space import Candidates
from nas.training.backend_trial import draw_candidates


def random_batch(workload: Workload, device: torch.device) -> tuple[Tensor, Tensor]:
    images = torch.rand(workload.batch, 3, workload.size, workload.size)
    return images.to(device), torch.randint(workload.classes, (workload.batch,)).to(device)


def candidates(workload: Workload) -> Candidates:
    return draw_candidates(workload.settings.search, workload.stage.o)
