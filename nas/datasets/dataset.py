"""A prepared dataset, as `data/prepared/NAME/` holds it.

dataset.json          classes, channel statistics, and how a picture file becomes input
SPLIT-labels.npy      one class number for each picture
SPLIT-images.npy      small pictures: uint8 N×C×H×W, read through a memory map
SPLIT-index.npy       large pictures: where each one is in the source, which is not copied
source.json           the digest of the source that it was prepared from
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nas.datasets.pictures import Location, Preparation, decode_image, fit, from_pixels, to_pixels
from nas.errors import NasError
from nas.files import get_project_root, read_json
from nas.settings import is_large

Integers = NDArray[np.int64]
DESCRIPTION = "dataset.json"
SOURCE_RECORD = "source.json"


class Store:
    """One split's pictures on disk: their pixels, or an index into the folder `source`."""

    def __init__(self, path: Path, preparation: Preparation, source: Path | None) -> None:
        self.path, self.preparation, self.source = path, preparation, source
        self.array: NDArray[Any] = np.load(path, mmap_mode="r").view(np.ndarray)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process maps the file itself, instead of receiving a copy."""
        return Store, (self.path, self.preparation, self.source)

    def original(self, row: int) -> Image.Image:
        """The picture that augmentation starts from."""
        if self.source is None:
            return from_pixels(self.array[row])
        path, offset, length, _digest = self.array[row].item()
        return decode_image(Location(os.fsdecode(path), offset, length).under(self.source), self.preparation).image


@dataclass(frozen=True, eq=False)
class Split:
    """Some rows of a store, with their labels."""

    store: Store
    rows: Integers
    labels: Integers

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, indices: Sequence[int] | Integers) -> Split:
        chosen = np.asarray(indices, dtype=np.int64)
        return Split(self.store, self.rows[chosen], self.labels[chosen])

    def picture(self, index: int) -> Image.Image:
        """A picture as the network sees it at test time."""
        preparation = self.store.preparation
        fitted = fit(self.store.original(self.rows[index]), preparation)
        return from_pixels(to_pixels(fitted, preparation["channels"]))


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    classes: tuple[str, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    preparation: dict[str, Any]
    fingerprint: str  # changes whenever a picture, a label or the preparation does
    train: Split
    test: Split

    @property
    def channels(self) -> int:
        return int(self.preparation["channels"])

    @property
    def size(self) -> int:
        return int(self.preparation["size"])

    @property
    def large(self) -> bool:
        return is_large(self.size)

    @classmethod
    def open(cls, folder: str | Path) -> Dataset:
        folder = Path(folder).absolute()
        remedy = f"run `python -m stages.download {folder.name}`"
        if not (folder / DESCRIPTION).is_file():
            raise NasError(f"{folder} holds no prepared dataset: {remedy}")
        about = read_json(folder / DESCRIPTION)
        source = about["source"] and (get_project_root() / about["source"]).absolute()
        if source and not source.is_dir():
            raise NasError(f"{folder} is only an index of the pictures in {source}, which is missing")

        def split(name: str) -> Split:
            store = Store(folder / f"{name}-{'index' if source else 'images'}.npy", about["preparation"], source)
            labels = np.load(folder / f"{name}-labels.npy")
            return Split(store, np.arange(len(labels)), labels)

        try:
            train, test = split("train"), split("test")
        except (OSError, ValueError, EOFError) as error:
            raise NasError(f"{folder} is damaged ({error}): {remedy}") from None
        classes, mean, std = (tuple(about[key]) for key in ("classes", "mean", "std"))
        return cls(about["name"], classes, mean, std, about["preparation"], about["fingerprint"], train, test)


def open_expected_dataset(directory: Path, fingerprint_file: Path | None) -> Dataset:
    """Open a dataset, which must have the fingerprint in the JSON file `fingerprint_file` if that is given."""
    dataset = Dataset.open(directory)
    if fingerprint_file and read_json(fingerprint_file)["fingerprint"] != dataset.fingerprint:
        raise NasError(f"{directory} was prepared again after {fingerprint_file} was written: run `dvc repro` again")
    return dataset


def halves(split: Split, seed: int) -> tuple[Split, Split]:
    """Deal each class out at random between the half that trains weights and the half that trains α."""
    shuffled = np.random.default_rng(seed).permutation(len(split))
    by_class = shuffled[np.argsort(split.labels[shuffled], kind="stable")]
    return split.subset(np.sort(by_class[0::2])), split.subset(np.sort(by_class[1::2]))
