"""Evaluation: stack the cells, train them from scratch, and test the last epoch's network."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nas.console import say
from nas.datasets import Augmentation, Dataset, Loader
from nas.files import write_csv, write_json
from nas.kernels.precision import resolve_precision
from nas.models import Network, count_macs, count_parameters
from nas.models.storage import MODEL_FILE, save_model
from nas.settings import Settings, recipe_section
from nas.space import Genotype
from nas.training import devices
from nas.training.backend_selection import select_backend
from nas.training.batch_norm import reestimate_statistics
from nas.training.cuda_graph import Batch
from nas.training.inference import Inference
from nas.training.keys import run_key
from nas.training.loop import Job, Record, check_batch, task_of, trained
from nas.training.memory import watching_memory
from nas.training.processes import ALONE, Processes
from nas.training.provenance import circumstances, cost
from nas.training.schedules import training_rates
from nas.training.scoring import Scores, details, latency_ms, score
from nas.training.steps import TrainStep

COLUMNS = ("epoch", "lr", "train_loss", "train_error", "test_loss", "test_error")
FEWEST_CURVE_IMAGES = 256


class EvaluationJob(Job):
    scores: Scores  # of the epoch reviewed last

    def __init__(
        self,
        settings: Settings,
        genotype: Genotype,
        dataset: Dataset,
        seed: int,
        device: torch.device,
        processes: Processes = ALONE,
    ) -> None:
        self.section = recipe_section(dataset.large)
        self.recipe = recipe = settings.recipe(dataset.large)
        self.name, self.epochs, self.processes = f"evaluate@{dataset.name}-{seed}", recipe.epochs, processes
        self.seed = devices.seed_of(seed, "evaluate")
        self.inputs = evaluation_inputs(settings, genotype, dataset, seed)

        share = (processes.rank, processes.count)
        augmentation = Augmentation(recipe.flip, recipe.cutout, recipe.autoaugment, recipe.colour_jitter)
        self.loader = Loader(
            dataset, dataset.train, recipe.batch_size, augmentation, device, self.seed, recipe.images_per_epoch, *share
        )
        check_batch(self.loader, self.section)
        self.steps = len(self.loader)
        # The curve may not cost more than a small part of each epoch, so a large test split is sampled until the last.
        affordable = max(self.loader.images_per_epoch // 4, FEWEST_CURVE_IMAGES)
        sample = dataset.test.subset(np.sort(np.random.default_rng(0).permutation(len(dataset.test))[:affordable]))
        self.curve_loader, self.test_loader = (
            Loader(dataset, split, recipe.batch_size, None, device, 0, None, *share) for split in (sample, dataset.test)
        )

        precision, batch_size = resolve_precision(recipe.precision, device), self.loader.batch_size // processes.count
        backend = select_backend(
            device,
            precision,
            "training",
            batch_size,
            self.epochs * self.steps,
            settings.runtime.backend,
            settings.runtime.deterministic,
        )
        devices.seed_torch(torch.device("cpu"), self.seed)
        with watching_memory(device, lambda: self.name, f"{self.section}.c or {self.section}.l"):
            shape = (recipe.l, recipe.c, recipe.auxiliary > 0, recipe.node_attention)
            self.network = Network(task_of(dataset), genotype, *shape).to(device)
            self.step = TrainStep(self.network, recipe, device, backend, processes)
        self.inference = Inference(
            self.network, backend, (self.epochs - 1) * len(self.curve_loader) + len(self.test_loader)
        )

    def get_compile_seconds(self) -> float:
        runner = self.inference.graph_runner
        return super().get_compile_seconds() + (runner.setup_seconds if runner else 0.0)

    def rates(self, epoch: int) -> dict[str, float]:
        return training_rates(self.recipe, epoch, self.loader.batch_size)

    def batches(self, epoch: int, start: int) -> Iterator[Sequence[Batch]]:
        return zip(self.loader.epoch(epoch, start), strict=True)

    def review(self, epoch: int) -> dict[str, Any]:
        is_last = epoch == self.epochs - 1
        if is_last:
            devices.seed_torch(self.step.device, self.seed, "batch norm")  # a user's operation may draw masks
            reestimate_statistics(self.network, self.loader, self.step.backend)
        self.scores = score(self.inference, self.test_loader if is_last else self.curve_loader, self.processes)
        if is_last and not np.isfinite(self.scores.loss).all():
            raise FloatingPointError
        return {"test_loss": float(self.scores.loss.mean()), "test_error": self.scores.error}


def evaluate(settings: Settings, genotype: Genotype, dataset: Dataset, seed: int, folder: Path) -> None:
    """Train the cells on the dataset, alone or among torchrun's processes, and write the results into `folder`."""
    processes = Processes.from_environment()
    device = devices.set_up(settings.runtime, processes)
    with processes.connected(device):
        job = EvaluationJob(settings, genotype, dataset, seed, device, processes)
        with trained(job) as record:
            if processes.leads:
                _write_results(folder, job, record, dataset)
                run = {
                    "parameters": {job.section: job.inputs[job.section]},
                    "seed": seed,
                    "key": run_key(job.inputs),
                    **cost(record, job.step),
                    **circumstances(dataset, settings.runtime, device, processes),
                    "latency_ms": round(latency_ms(job.network, device), 3),
                }
                write_json(folder / "run.json", run)  # last, so that it marks a folder as complete
                say(f"{job.name}: {job.scores.error:.2f}% error on {len(dataset.test):,} test images; see {folder}")


def evaluation_inputs(settings: Settings, genotype: Genotype, dataset: Dataset, seed: int) -> dict[str, Any]:
    return {
        recipe_section(dataset.large): settings.recipe(dataset.large).model_dump(exclude={"datasets", "seeds"}),
        "seed": seed,
        "genotype": genotype.to_dict(),
        "data": dataset.fingerprint,
        "runtime.deterministic": settings.runtime.deterministic,
    }


def _write_results(folder: Path, job: EvaluationJob, record: Record, dataset: Dataset) -> None:
    save_model(folder / MODEL_FILE, job.network, dataset.classes, dataset.preparation)
    write_csv(folder / "history.csv", [{column: row[column] for column in COLUMNS} for row in record.history])
    write_json(folder / "details.json", details(job.scores, dataset))
    params = count_parameters(job.network)
    metrics = {
        "test_error": job.scores.error,
        "top5_error": job.scores.top5_error,
        "test_images": len(dataset.test),
        "params": params,
        "auxiliary_params": sum(parameter.numel() for parameter in job.network.parameters()) - params,
        "macs": count_macs(job.network),
    }
    write_json(folder / "metrics.json", metrics)
