"""One stage of the search. Every method runs this: a method is only its settings."""

import gc
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from nas.console import say
from nas.datasets import Augmentation, Dataset, Loader, halves
from nas.errors import NasError
from nas.files import write_csv, write_json, write_text
from nas.kernels.precision import resolve_precision
from nas.models import Supernet, count_parameters
from nas.settings import STAGES, Settings
from nas.space import KINDS, Alphas, Candidates, EdgeLogits, EdgeOps, derive, edges
from nas.training import devices
from nas.training.backend_selection import select_backend
from nas.training.cuda_graph import Batch
from nas.training.loop import Job, check_batch, task_of, trained
from nas.training.memory import watching_memory
from nas.training.processes import ALONE, Processes
from nas.training.provenance import circumstances, cost
from nas.training.schedules import search_rates
from nas.training.steps import SearchStep

COLUMNS = ("epoch", "lr", "dropout", "train_loss", "train_error", "val_loss", "val_error", "skips")
LONG_STAGE_STEPS = 1000  # on the CPU; every stage on a GPU counts as long


class SearchJob(Job):
    section = "search"

    def __init__(
        self, settings: Settings, number: int, candidates: Candidates, dataset: Dataset, device: torch.device
    ) -> None:
        self.stage, self.search = stage, search = settings.stage(number), settings.search
        self.name, self.epochs = f"search{number}", stage.t
        self.seed = devices.seed_of(settings.seed, self.name)
        self.parameters = {f"stage{number}": stage.model_dump(), "search": search.model_dump()}
        self.inputs = self.parameters | {
            "seed": settings.seed,
            "operations": candidates.to_dict(),
            "data": dataset.fingerprint,
            "runtime.deterministic": settings.runtime.deterministic,
        }

        augmentation = Augmentation(search.flip)
        self.loaders = [
            Loader(dataset, half, search.batch_size, augmentation, device, seed, search.images_per_epoch)
            for seed, half in enumerate(halves(dataset.train, settings.seed), self.seed)
        ]
        check_batch(self.loaders[1], self.section)
        self.steps = min(map(len, self.loaders))  # the halves can differ by one image

        precision, batch_size = resolve_precision(search.precision, device), self.loaders[1].batch_size
        backend = select_backend(
            device,
            precision,
            "search",
            batch_size,
            self.epochs * self.steps,
            settings.runtime.backend,
            settings.runtime.deterministic,
        )
        devices.seed_torch(torch.device("cpu"), self.seed)
        with watching_memory(device, lambda: self.name, f"stage{number}.c or stage{number}.l"):
            self.supernet = Supernet(task_of(dataset), stage, search, candidates).to(device)
            self.step = SearchStep(self.supernet, search, device, backend)

    def rates(self, epoch: int) -> dict[str, float]:
        return search_rates(self.stage, self.search, epoch)

    def batches(self, epoch: int, start: int) -> Iterator[Sequence[Batch]]:
        loaders = self.loaders[:1] if epoch < self.search.warmup else self.loaders
        return islice(zip(*(loader.epoch(epoch, start) for loader in loaders), strict=False), self.steps - start)

    def review(self, epoch: int) -> dict[str, Any]:
        alphas = self.supernet.alphas()
        try:
            skips = derive(alphas).skips
        except NasError:  # these candidates give no cell; only the derive stage needs one
            skips = None
        return {"skips": skips, "alphas": alphas.to_dict()}


def search(settings: Settings, number: int, candidates: Candidates, dataset: Dataset, folder: Path) -> None:
    """Run search stage `number` over the candidates, and write its results into `folder`."""
    if Processes.from_environment().count > 1:
        raise NasError("a search uses one device: start it with python, not with several processes")
    device = devices.set_up(settings.runtime)
    run = {"parameters": {}, "seed": settings.seed, "seconds": 0.0, "peak_memory_mb": 0}
    if settings.stage(number).t == 0:
        say(f"search{number}: nothing to do, as stage{number}.t is 0")
        _write_results(folder, _untrained(candidates), [], params=0, steps=0)
        write_json(folder / "run.json", run | circumstances(dataset, settings.runtime, device, ALONE))
        return

    job = SearchJob(settings, number, candidates, dataset, device)
    is_first = not any(settings.stage(earlier).t for earlier in range(1, number))
    if is_first and (device.type != "cpu" or job.epochs * job.steps >= LONG_STAGE_STEPS):
        rehearse_later_stages(settings, number, dataset, device)
    with trained(job) as record:
        params, steps = count_parameters(job.supernet), job.epochs * job.steps
        _write_results(folder, job.supernet.alphas(), record.history, params, steps)
        run |= {"parameters": job.parameters, **cost(record, job.step)}
        write_json(folder / "run.json", run | circumstances(dataset, settings.runtime, device, ALONE))


def typical_candidates(settings: Settings, number: int) -> Candidates:
    """A stand-in for what pruning will leave to a stage: `o` operations on each edge, and each about equally often."""
    space, keep = settings.search.operations, settings.stage(number).o
    cell = tuple(
        EdgeOps(source, node, tuple(op for index, op in enumerate(space) if (index + keep * turn) % len(space) < keep))
        for turn, (source, node) in enumerate(edges(settings.search.nodes))
    )
    return Candidates(cell, cell)


def rehearse_later_stages(settings: Settings, number: int, dataset: Dataset, device: torch.device) -> None:
    """Take one step of each later stage, so that one which does not fit in memory says so now, not hours later."""

    def rehearse(job: SearchJob) -> None:
        with watching_memory(device, lambda: f"{job.name}, in a trial step", "search.batch_size"):
            job.step.run_eager(*next(job.batches(job.epochs - 1, 0)))
            devices.synchronize(device)

    for later in STAGES[number:]:
        if settings.stage(later).t:
            rehearse(SearchJob(settings, later, typical_candidates(settings, later), dataset, device))
            gc.collect()


def _untrained(candidates: Candidates) -> Alphas:
    cells = (getattr(candidates, kind) for kind in KINDS)
    return Alphas(*(tuple(EdgeLogits(e.source, e.node, dict.fromkeys(e.ops, 0.0)) for e in cell) for cell in cells))


def _write_results(folder: Path, alphas: Alphas, history: list[dict[str, Any]], params: int, steps: int) -> None:
    alphas.write(folder / "alphas.json")
    write_json(folder / "alpha_history.json", {"epochs": [row["alphas"] for row in history]})
    if history:
        write_csv(folder / "history.csv", [{column: row[column] for column in COLUMNS} for row in history])
    else:
        write_text(folder / "history.csv", ",".join(COLUMNS) + "\n")
    errors = {key: history[-1][key] if history else None for key in ("train_error", "val_error")}
    write_json(folder / "metrics.json", {"params": params, "epochs": len(history), "steps": steps, **errors})
