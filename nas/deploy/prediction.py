"""Classifying picture files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from joblib import Parallel, delayed

from nas.datasets.augmentation import to_unit_range
from nas.datasets.pictures import Pixels, Preparation, find_pictures, load_picture
from nas.datasets.worker_pool import create_worker_pool
from nas.errors import NasError
from nas.kernels import get_default_backend
from nas.kernels.precision import resolve_precision
from nas.models import Network
from nas.models.storage import TrainedModel
from nas.training.backend_selection import MIN_STEPS_FOR_TRITON, select_backend
from nas.training.inference import MIN_BATCHES_FOR_GRAPH, Inference

PIXELS_IN_A_BATCH = 256 * 32 * 32
SMALLEST_BATCH = 16
BATCHES_IN_A_ROUND = 16
FILES_WORTH_A_PROCESS = 500  # starting one takes about as long as decoding this many small pictures


@dataclass(frozen=True)
class Prediction:
    path: Path
    name: str  # of the most probable class
    probability: float


@dataclass(frozen=True)
class Unreadable:
    path: Path
    message: str


def predict(model: TrainedModel, paths: Iterable[Path | str] | Path | str) -> Iterator[Prediction | Unreadable]:
    """Classify the given files, and the pictures under the given folders, prepared as the test split was."""
    return predict_files(model, find_pictures([paths] if isinstance(paths, Path | str) else paths))


def predict_files(model: TrainedModel, files: list[Path]) -> Iterator[Prediction | Unreadable]:
    """One result for each file, in order. Decoding and the network take turns, so that each has all the cores."""
    batch_size = max(SMALLEST_BATCH, PIXELS_IN_A_BATCH // model.preparation["size"] ** 2)
    round_size = BATCHES_IN_A_ROUND * batch_size
    inference = _create_inference(model.network, min(batch_size, len(files)), -(-len(files) // batch_size))
    workers = torch.get_num_threads()
    worker_kind = "processes" if len(files) > workers * FILES_WORTH_A_PROCESS else "threads"
    with create_worker_pool(workers, prefer=worker_kind) as pool:
        for start in range(0, len(files), round_size):
            paths = files[start : start + round_size]
            decoded = _decode(paths, model.preparation, pool)
            answers = _classify(
                inference, model.classes, [pixels for pixels in decoded if not isinstance(pixels, str)], batch_size
            )
            for path, pixels in zip(paths, decoded, strict=True):
                yield Unreadable(path, pixels) if isinstance(pixels, str) else Prediction(path, *next(answers))


def check_class_count(classes: list[str], logits: torch.Tensor) -> None:
    """A replaced classifier would otherwise be labeled with the old class names."""
    if logits.shape[1:] != (len(classes),):
        raise NasError(
            f"the network gives {logits.shape[-1]} logits, but model.classes has {len(classes)} names: "
            "use dataclasses.replace(model, classes=[...]) with one name for each logit"
        )


def _decode(paths: list[Path], preparation: Preparation, pool: Parallel) -> list[Pixels | str]:
    """Each file's pixels, or why it has none."""

    def decode(path: str) -> Pixels | str:  # local, so that it is sent by value and a worker never imports torch
        try:
            return load_picture(path, preparation)
        except NasError as error:
            return str(error)

    def decode_all(share: list[str]) -> list[Pixels | str]:
        return [decode(path) for path in share]

    size = -(-len(paths) // (4 * pool.n_jobs))
    shares = ([str(path) for path in paths[start : start + size]] for start in range(0, len(paths), size))
    return [pixels for share in pool(map(delayed(decode_all), shares)) for pixels in share]


def _create_inference(network: Network, batch_size: int, batch_count: int) -> Inference:
    """A training's qualification includes float32 inference, so its cached result serves here."""
    device = network.mean.device
    if batch_count < MIN_BATCHES_FOR_GRAPH:
        backend = get_default_backend(device, "float32", batch_size)
    else:  # a forward pass is a third of a step, and decoding leaves too little to gain from more than one trial
        step_count = min(batch_count // 3, MIN_STEPS_FOR_TRITON)
        backend = select_backend(device, resolve_precision("auto", device), "training", batch_size, step_count)
    return Inference(network, backend, batch_count)


def _classify(
    inference: Inference, classes: list[str], pictures: list[Pixels], batch_size: int
) -> Iterator[tuple[str, float]]:
    for start in range(0, len(pictures), batch_size):
        pixels = torch.from_numpy(np.stack(pictures[start : start + batch_size])).to(inference.network.mean.device)
        logits = inference(to_unit_range(pixels))
        check_class_count(classes, logits)
        probabilities, indices = logits.softmax(1).max(1)
        yield from zip((classes[index] for index in indices.tolist()), probabilities.tolist(), strict=True)
