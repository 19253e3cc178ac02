"""Batches on a device. A batch is a pure function of (seed, epoch, step), so a resumed run needs no loader state."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from nas.datasets.augmentation import PADDING, Augmentation, augment, to_unit_range
from nas.datasets.chance import random_integers, random_order
from nas.datasets.dataset import Dataset, Integers, Split

MAX_DEVICE_BYTES = 2 << 30  # a larger split stays on disk and leaves the accelerator's memory to the network
CHUNK_PIXELS = 2**22


class Loader:
    """Yields float32 N×C×H×W images in 0..1 with their labels.

    `batch_size` is the total over `world` processes, of which this one takes the share `rank`. With an augmentation
    the pictures are shuffled and a last short batch is dropped. Without one they come in order, each of them once over
    all processes, and `indices` says which come here.
    """

    def __init__(
        self,
        dataset: Dataset,
        split: Split,
        batch_size: int,
        augmentation: Augmentation | None,
        device: torch.device | str,
        seed: int,
        images_per_epoch: int | None = None,
        rank: int = 0,
        world: int = 1,
    ) -> None:
        self.split, self.augmentation, self.seed, self.rank, self.world = split, augmentation, seed, rank, world
        self.device = torch.device(device)
        self.images_per_epoch = min(images_per_epoch or len(split), len(split))
        self.batch_size = min(batch_size, self.images_per_epoch)

        self._size, self._padding = dataset.size, 0 if dataset.large else PADDING
        self._labels = torch.tensor(split.labels, device=self.device)
        self._mean = torch.tensor(dataset.mean, dtype=torch.float32, device=self.device)
        self._in_workers = dataset.large or bool(augmentation and augmentation.needs_pillow)
        self._resident = None
        fits = len(split) * dataset.channels * dataset.size**2 <= MAX_DEVICE_BYTES
        if self.device.type != "cpu" and fits and not self._in_workers:
            self._resident = torch.from_numpy(split.store.array[split.rows]).to(self.device)

    @property
    def indices(self) -> Integers:
        """The positions in the split of the pictures that this process gets when there is no augmentation."""
        spread = np.arange(self.images_per_epoch) * len(self.split) // self.images_per_epoch
        return spread[self.rank :: self.world]

    def __len__(self) -> int:
        if self.augmentation:
            return self.images_per_epoch // self.batch_size
        return -(-len(self.indices) // self._largest_share)

    def epoch(self, epoch: int, start: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        """The batches of an epoch, from step `start` on."""
        plan = self._plan(epoch)[start : len(self)]
        # On a GPU, augmenting a batch costs launches and not arithmetic, so many steps' images are augmented at once.
        is_resident = self._resident is not None
        steps_per_chunk = max(1, CHUNK_PIXELS // (self.batch_size * self._size**2)) if is_resident else 1
        chunks = [plan[first : first + steps_per_chunk] for first in range(0, len(plan), steps_per_chunk)]
        joined = [torch.cat(chunk, 1) for chunk in chunks]
        for pixels, (indices, chance), chunk in zip(self._pixels(joined), joined, chunks, strict=True):
            if self.augmentation:
                images = augment(pixels, chance, self.augmentation, self._mean, self._padding)
            else:
                images = to_unit_range(pixels)
            sizes = [step.shape[1] for step in chunk]
            yield from zip(images.split(sizes), self._labels[indices].split(sizes), strict=True)

    @property
    def _largest_share(self) -> int:
        return -(-self.batch_size // self.world)

    def _plan(self, epoch: int) -> list[Tensor]:
        """For each step, a 2×N tensor: this process's positions in the split, and a random integer for each."""
        if not self.augmentation:
            indices = torch.tensor(self.indices, device=self.device)
            return list(torch.stack([indices, torch.zeros_like(indices)]).split(self._largest_share, dim=1))
        # Epochs take turns along one shuffled ring, so that short ones come to every picture before they repeat any.
        count, total = len(self) * self.batch_size, len(self.split)
        key = f"{self.seed} {self.split.rows[0]}"  # the search's two halves must not move in step
        ring = random_order(total, self.device, key, "ring")
        indices = ring[(epoch * count + random_order(count, self.device, key, "order", epoch)) % total]
        chance = random_integers(count, self.device, key, "augmentation", epoch)
        steps = torch.stack([indices, chance]).view(2, len(self), self.batch_size)
        return list(steps.tensor_split(self.world, dim=2)[self.rank].unbind(1))

    def _pixels(self, plan: list[Tensor]) -> Iterator[Tensor]:
        if self._resident is not None:
            return (self._resident[indices] for indices, _ in plan)
        on_host = [step.cpu().numpy() for step in plan]
        if self._in_workers:
            from nas.datasets.workers import decode_batches  # torchvision takes over a second to import

            return decode_batches(self.split, on_host, self.augmentation, self.device)
        images, rows = self.split.store.array, self.split.rows
        return (torch.from_numpy(images[rows[indices]]).to(self.device) for indices, _ in on_host)
