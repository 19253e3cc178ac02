"""A workload's step as the product runs it."""

from collections.abc import Callable
from functools import partial

import torch

from nas.bench.inputs import candidates, random_batch
from nas.bench.workloads import CELL, Workload
from nas.kernels import Backend, Precision
from nas.kernels.precision import resolve_precision
from nas.models import Network, Supernet, Task
from nas.space import read_cell
from nas.training.backend_selection import MIN_STEPS_FOR_TRITON, select_backend
from nas.training.inference import MIN_BATCHES_FOR_GRAPH, Inference
from nas.training.steps import SearchStep, TrainStep


def get_precision(workload: Workload, device: torch.device) -> Precision:
    return resolve_precision((workload.settings.search if workload.searches else workload.recipe).precision, device)


def select_workload_backend(workload: Workload, device: torch.device) -> Backend:
    requested = workload.settings.runtime.backend
    return select_backend(
        device, get_precision(workload, device), workload.trial_work, workload.batch, MIN_STEPS_FOR_TRITON, requested
    )


def build_step(workload: Workload, device: torch.device, backend: Backend) -> Callable[[], object]:
    task = Task(3, workload.size, workload.classes)
    batch = random_batch(workload, device)
    if workload.searches:
        search = workload.settings.search
        supernet = Supernet(task, workload.stage, search, candidates(workload)).to(device)
        search_step = SearchStep(supernet, search, device, backend)
        search_step.set_rates(search.lr, dropout=workload.stage.dropout)
        batches = [batch, random_batch(workload, device)] if workload.work == "search" else [batch]
        return partial(search_step, *batches)

    recipe = workload.recipe
    network = Network(task, read_cell(CELL), workload.cells, recipe.c, workload.work == "training").to(device)
    if workload.work == "inference":
        return partial(Inference(network.eval(), backend, MIN_BATCHES_FOR_GRAPH), batch[0])
    train_step = TrainStep(network, recipe, device, backend)
    train_step.set_rates(recipe.lr, drop_path=recipe.drop_path)
    return partial(train_step, batch)
