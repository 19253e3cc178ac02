"""The one loop that runs every search and every evaluation, and lets it survive being stopped."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from nas.console import progress, say
from nas.datasets import Dataset, Loader
from nas.errors import NasError
from nas.models import Task
from nas.training import checkpoints
from nas.training.cuda_graph import Batch
from nas.training.devices import device_name, seed_torch
from nas.training.memory import peak_memory_mb, reset_peak_memory, watching_memory
from nas.training.processes import ALONE, Processes
from nas.training.steps import Step

SECONDS_BETWEEN_CHECKPOINTS = 600  # within an epoch; each epoch ends with one too
SECONDS_BETWEEN_LOOKS = 5  # at the loss, which makes the host wait for the device


class Job(ABC):
    """What the loop needs to know of a search or an evaluation. Epochs and steps count from 0."""

    name: str  # of the stage, for messages
    section: str  # of params.yaml, where its lr and batch_size are
    seed: int  # of this stage alone
    inputs: dict[str, Any]  # all that the result depends on, besides the code
    epochs: int
    steps: int  # in an epoch
    step: Step
    processes: Processes = ALONE

    @abstractmethod
    def rates(self, epoch: int) -> dict[str, float]: ...

    @abstractmethod
    def batches(self, epoch: int, start: int) -> Iterator[Sequence[Batch]]:
        """Each step's batches, from step `start` on."""

    @abstractmethod
    def review(self, epoch: int) -> dict[str, Any]:
        """The rest of a finished epoch's row in the history. A resumed run may call it a second time."""

    def get_compile_seconds(self) -> float:
        """The time spent so far on compiling kernels and on capturing CUDA graphs."""
        runner = self.step.graph_runner
        return self.step.backend.compile_seconds + (runner.setup_seconds if runner else 0.0)

    def take_steps(self, epoch: int, start: int = 0) -> Iterator[None]:
        """Train the epoch from step `start` on, pausing after each step."""
        self.step.model.train()
        self.step.set_rates(**self.rates(epoch))
        if start == 0:
            for tally in self.step.tallies.values():
                tally.sums.zero_()
        for index, batches in enumerate(self.batches(epoch, start), start):
            seed_torch(self.step.device, self.seed, self.processes.rank, epoch, index)
            self.step(*batches)
            yield

    def divergence(self, place: str) -> NasError:
        return NasError(f"{place}: the loss or the weights became NaN or infinite; lower {self.section}.lr")


def task_of(dataset: Dataset) -> Task:
    return Task(dataset.channels, dataset.size, len(dataset.classes), dataset.mean, dataset.std)


def check_batch(loader: Loader, section: str) -> None:
    if loader.batch_size < 2 * loader.world:
        raise NasError(
            f"batch norm needs 2 images in each process, and a batch has {loader.batch_size} for {loader.world}: "
            f"raise {section}.batch_size or {section}.images_per_epoch, or add pictures"
        )


@dataclass
class Record:
    """The history of the finished epochs, and the cost of the work that was kept, over all its processes in turn."""

    history: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0.0  # without compile_seconds
    compile_seconds: float = 0.0  # of preparing CPU kernels and CUDA graphs
    peak_memory_mb: float = 0.0


@contextmanager
def trained(job: Job) -> Iterator[Record]:
    """Train to the end, from the last checkpoint if there is one. Write the results inside the block.

    The checkpoint goes only once the block has succeeded, so that a full disk there costs no training.
    """
    reset_peak_memory(job.step.device)
    if job.processes.leads:
        say(f"{job.name}: on {device_name(job.step.device)}, in {job.step.precision}, back end {job.step.backend.name}")
    with ExitStack() as stack:
        checkpoint = stack.enter_context(checkpoints.claim(job.name, job.inputs)) if job.processes.leads else None
        loop = _Loop(job, checkpoint)
        try:
            with watching_memory(job.step.device, loop.current_place, f"{job.section}.batch_size"):
                loop.run()
        except FloatingPointError:
            first_bad = min(int(job.step.finite_steps), loop.done - 1)
            raise job.divergence(loop.place(first_bad)) from None
        yield loop.record


class _Loop:
    def __init__(self, job: Job, checkpoint: checkpoints.Checkpoint | None) -> None:
        self.job, self.checkpoint = job, checkpoint
        notes = checkpoint.restore(job.step.tensors()) if checkpoint else None
        job.processes.copy_from_leader(job.step.tensors())
        self.record = Record(**notes or {})
        self.done = int(job.step.finite_steps)
        self.reviewing = False
        self.started_at = self.saved_at = self.looked_at = time.monotonic()
        self.earlier, self.compile_seconds_before = replace(self.record), job.get_compile_seconds()
        if notes is not None:
            finished = self.done == job.epochs * job.steps
            say(f"{job.name}: resuming after its last step" if finished else f"{self.place(self.done)}: resuming")

    def place(self, steps_before: int) -> str:
        epoch, index = divmod(steps_before, self.job.steps)
        return f"{self.job.name}, epoch {epoch + 1}, step {index + 1}"

    def current_place(self) -> str:
        return f"{self.place(self.done - 1)}, in the test after it" if self.reviewing else self.place(self.done)

    def run(self) -> None:
        job = self.job
        with ExitStack() as stack:
            total = job.epochs * job.steps
            bar = stack.enter_context(progress(job.name, total, self.done)) if job.processes.leads else None
            # An epoch is saved before its review, so a resumed run starts with the epoch of its last step.
            for epoch in range(max(self.done - 1, 0) // job.steps, job.epochs):
                for _ in job.take_steps(epoch, self.done - epoch * job.steps):
                    self.done += 1
                    self._look_and_save()
                    if bar:
                        bar.advance()
                row = self._review(epoch)
                if bar:
                    errors = [
                        f"{key} {row[key]:.1f}%" for key in row if key.endswith("_error") and row[key] is not None
                    ]
                    bar.advance(0, f"epoch {epoch + 1}/{job.epochs}: {', '.join(errors).replace('_', ' ')}")
        self._note_cost()

    def _note_cost(self) -> None:
        step, record, earlier = self.job.step, self.record, self.earlier
        compiling = self.job.get_compile_seconds() - self.compile_seconds_before
        record.seconds = earlier.seconds + time.monotonic() - self.started_at - compiling
        record.compile_seconds = earlier.compile_seconds + compiling
        record.peak_memory_mb = max(earlier.peak_memory_mb, peak_memory_mb(step.device))

    def _look_and_save(self) -> None:
        now = time.monotonic()
        due = self.done % self.job.steps == 0 or now - self.saved_at >= SECONDS_BETWEEN_CHECKPOINTS
        if due or now - self.looked_at >= SECONDS_BETWEEN_LOOKS:
            self.looked_at = now
            if int(self.job.step.finite_steps) < self.done:
                raise FloatingPointError
        if due and self.checkpoint:
            self.saved_at = now
            self._note_cost()
            self.checkpoint.save(self.job.step.tensors(), vars(self.record))

    def _review(self, epoch: int) -> dict[str, Any]:
        self.reviewing = True
        row: dict[str, Any] = {"epoch": epoch + 1, **self.job.rates(epoch)}
        for prefix, tally in self.job.step.tallies.items():
            row |= tally.read(prefix)
        row |= self.job.review(epoch)
        self.record.history.append(row)
        self.reviewing = False
        return row
