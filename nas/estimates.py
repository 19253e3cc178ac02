"""What a stage will cost on this machine, from a few of its real steps."""

import itertools
import statistics
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from nas.datasets import Dataset, Loader
from nas.models import count_parameters
from nas.settings import Settings
from nas.space import NONE, Genotype, has_weights, random_genotype
from nas.training import devices
from nas.training.batch_norm import count_batches
from nas.training.checkpoints import Checkpoint
from nas.training.evaluation import EvaluationJob
from nas.training.loop import Job
from nas.training.memory import peak_memory_mb, watching_memory
from nas.training.scoring import score
from nas.training.search import SearchJob, typical_candidates


@dataclass(frozen=True)
class Cost:
    name: str
    device: str
    params: int
    steps: int
    seconds: float  # of the whole stage, without starting Python and without compiling
    memory_mb: float  # this process's peak so far


def search_cost(settings: Settings, number: int, dataset: Dataset, seconds_of_timing: float = 1.0) -> Cost:
    """The cost of a search stage that trains. Which operations will reach it is not known, so typical ones stand in."""
    device = devices.set_up(settings.runtime)
    job = SearchJob(settings, number, typical_candidates(settings, number), dataset, device)
    warmup = settings.search.warmup
    with _watching(job):
        phases = {job.epochs - 1: job.epochs - warmup} | ({0: warmup} if warmup else {})
        seconds = sum(epochs * _epoch_seconds(job, epoch, seconds_of_timing) for epoch, epochs in phases.items())
        return _cost(job, seconds + job.epochs * _seconds(job, lambda: job.review(0)))


def evaluation_cost(settings: Settings, genotype: Genotype, dataset: Dataset, seconds_of_timing: float = 1.0) -> Cost:
    """The cost of one evaluation, in one process."""
    device = devices.set_up(settings.runtime)
    job = EvaluationJob(settings, genotype, dataset, 0, device)
    with _watching(job):
        seconds = job.epochs * _epoch_seconds(job, job.epochs - 1, seconds_of_timing)
        batch = job.recipe.batch_size
        few = dataset.test.subset(range(min(len(dataset.test), 2 * batch)))
        loader = Loader(dataset, few, batch, None, device, seed=0)
        tested = (job.epochs - 1) * len(job.curve_loader.split) + len(dataset.test) + count_batches(job.loader) * batch
        return _cost(job, seconds + tested / len(few) * _seconds(job, lambda: score(job.inference, loader)))


def typical_genotype(settings: Settings) -> Genotype:
    """A stand-in for cells that are not searched yet. Searches favour operations with weights, so those count twice."""
    usable = [op for op in reversed(settings.search.operations) if op != NONE]
    operations = itertools.cycle([op for op in usable if has_weights(op)] + usable)
    wiring = random_genotype(settings.search.operations, settings.search.nodes, seed=0)
    return Genotype.of(*([(next(operations), source) for _, source in cell] for cell in (wiring.normal, wiring.reduce)))


def _watching(job: Job) -> AbstractContextManager[None]:
    return watching_memory(job.step.device, lambda: f"{job.name}, in a trial step", f"{job.section}.batch_size")


def _cost(job: Job, seconds: float) -> Cost:
    device, params = job.step.device, count_parameters(job.step.model)
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Checkpoint(Path(folder), job.inputs)
        try:
            seconds += job.epochs * _seconds(job, lambda: checkpoint.save(job.step.tensors(), {}))
        except FloatingPointError:
            raise job.divergence(f"{job.name}, in a trial step") from None
    return Cost(job.name, devices.device_name(device), params, job.epochs * job.steps, seconds, peak_memory_mb(device))


def _epoch_seconds(job: Job, epoch: int, seconds_of_timing: float) -> float:
    steps: Iterator[None] = itertools.chain.from_iterable(job.take_steps(epoch) for _ in itertools.count())
    return job.steps * _seconds(job, lambda: next(steps), seconds_of_timing)


def _seconds(job: Job, work: Callable[[], object], at_least: float = 0.0) -> float:
    return statistics.mean(devices.timings(job.step.device, work, at_least))
