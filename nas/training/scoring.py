"""How a network does on the test split, picture by picture."""

import base64
import io
import statistics
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from nas.datasets import Dataset, Loader, Split
from nas.models import Network
from nas.training.devices import timings
from nas.training.inference import Inference
from nas.training.processes import ALONE, Processes

MISTAKES_SHOWN = 24
THUMBNAIL_PIXELS = 128


@dataclass(frozen=True)
class Scores:
    """One entry for each picture of `split`."""

    split: Split
    loss: NDArray[np.float32]
    predicted: NDArray[np.int64]
    probability: NDArray[np.float32]  # of the predicted class
    in_top5: NDArray[np.bool_]

    @property
    def error(self) -> float:
        return 100 * int((self.predicted != self.split.labels).sum()) / len(self.split)

    @property
    def top5_error(self) -> float:
        return 100 * int((~self.in_top5).sum()) / len(self.split)


@torch.no_grad()
def score(inference: Inference, loader: Loader, processes: Processes = ALONE) -> Scores:
    """Score the loader's split in float32. Each process takes its share, and all get the whole result."""
    network = inference.network.eval()
    processes.copy_from_leader(list(network.buffers()))  # the statistics that will be saved
    rows = []
    for images, labels in loader.epoch(0):
        logits = inference(images)
        probability, predicted = logits.softmax(1).max(1)
        in_top5 = (logits.topk(min(5, logits.shape[1])).indices == labels[:, None]).any(1)
        loss = F.cross_entropy(logits, labels, reduction="none")
        rows.append(torch.stack([loss, predicted.float(), probability, in_top5.float()], dim=1))
    table = torch.zeros(len(loader.split), 4, device=loader.device)
    if rows:  # a process gets none when there are fewer pictures than processes
        table[torch.tensor(loader.indices, device=loader.device)] = torch.cat(rows)
    losses, classes, probabilities, hits = processes.sum(table).cpu().numpy().T
    return Scores(loader.split, losses, classes.astype(np.int64), probabilities, hits > 0)


def details(scores: Scores, dataset: Dataset) -> dict[str, Any]:
    """details.json: the confusion matrix's non-zero cells, and the most confident mistakes with their pictures."""
    labels, predicted = scores.split.labels.tolist(), scores.predicted.tolist()
    wrong = np.flatnonzero(scores.predicted != scores.split.labels)
    worst = wrong[np.argsort(-scores.probability[wrong], kind="stable")][:MISTAKES_SHOWN]
    return {
        "classes": list(dataset.classes),
        "confusion": [[*pair, count] for pair, count in sorted(Counter(zip(labels, predicted, strict=True)).items())],
        "mistakes": [
            {
                "label": labels[index],
                "predicted": predicted[index],
                "probability": float(scores.probability[index]),
                "png": _thumbnail(scores.split, index),
            }
            for index in worst
        ],
    }


@torch.no_grad()
def latency_ms(network: Network, device: torch.device) -> float:
    """The median time to classify one picture."""
    network.eval()
    image = torch.full((1, network.task.channels, network.task.size, network.task.size), 0.5, device=device)
    return 1000 * statistics.median(timings(device, lambda: network(image), seconds=0.2, tries=5))


def _thumbnail(split: Split, index: int) -> str:
    picture, file = split.picture(index), io.BytesIO()
    picture.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
    picture.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
