"""The work that is done a picture at a time, in worker processes: decoding large pictures, and changing colours."""

import sys
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils import data
from torchvision import transforms

from nas.datasets.augmentation import Augmentation
from nas.datasets.dataset import Integers, Split
from nas.datasets.pictures import fit, to_pixels
from nas.errors import NasError

PIECE = 16  # pictures in one job: all workers share a batch, and little waits in shared memory
START_METHOD = "fork" if sys.platform == "linux" else "spawn"  # any other worker imports torch anew, every epoch


def decode_batches(
    split: Split, plan: list[Integers], augmentation: Augmentation | None, device: torch.device
) -> Iterator[Tensor]:
    """Yield uint8 batches on the device. A step of the plan is 2×N: positions in the split, and a seed for each."""
    steps = [np.split(step, range(PIECE, step.shape[1], PIECE), axis=1) for step in plan]
    jobs = [job for step in steps for job in step]
    if not jobs:
        return
    workers = min(torch.get_num_threads(), len(jobs))
    pieces = iter(
        data.DataLoader(
            _Decoder(split, augmentation),
            sampler=jobs,
            batch_size=None,
            num_workers=workers,
            multiprocessing_context=START_METHOD,
            prefetch_factor=2 + len(steps[0]) // workers,  # a whole batch ahead
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # else it would draw from the one that the model's masks come from
        )
    )
    for step in steps:
        batch = []
        for piece in islice(pieces, len(step)):
            if isinstance(piece, NasError):
                raise piece
            batch.append(piece.to(device, non_blocking=True))
        yield torch.cat(batch)


class _Decoder(data.Dataset[Tensor | NasError]):
    def __init__(self, split: Split, augmentation: Augmentation | None) -> None:
        self.split = split
        self.transform = _training_transform(split, augmentation) if augmentation else None

    def __getitem__(self, job: Integers) -> Tensor | NasError:
        store, pixels = self.split.store, []
        for index, seed in job.T.tolist():
            try:
                picture = store.original(self.split.rows[index])
            except NasError as error:
                return error  # raised here, it would reach the user wrapped in a traceback
            torch.default_generator.manual_seed(seed)
            picture = self.transform(picture) if self.transform else fit(picture, store.preparation)
            pixels.append(to_pixels(picture, store.preparation["channels"]))
        return torch.from_numpy(np.stack(pixels))


def _training_transform(split: Split, augmentation: Augmentation) -> Callable[[Image.Image], Image.Image]:
    """Flip, cutout and the small pictures' crop follow on the device."""
    steps, policy = [], transforms.AutoAugmentPolicy.CIFAR10
    if split.store.source is not None:
        policy = transforms.AutoAugmentPolicy.IMAGENET
        steps.append(transforms.RandomResizedCrop(split.store.preparation["size"]))
    if augmentation.colour_jitter:
        steps.append(transforms.ColorJitter(0.4, 0.4, 0.4, 0.2))
    if augmentation.autoaugment:
        steps.append(transforms.AutoAugment(policy))
    return transforms.Compose(steps)
