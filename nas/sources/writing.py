"""Writes the prepared format. The same pictures always give the same bytes, so DVC sees no change."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import ArrayLike

from nas.datasets.dataset import DESCRIPTION, SOURCE_RECORD
from nas.datasets.pictures import Location, Pixels, preparation_for
from nas.errors import NasError
from nas.files import write_json

LabelledImages = tuple[Pixels, ArrayLike]
Statistics = tuple[Sequence[float], Sequence[float]]


def write_arrays(folder: Path, classes: Sequence[str], train: LabelledImages, test: LabelledImages) -> None:
    """Prepare a dataset of small pictures from uint8 N×C×H×W arrays and their labels."""
    _, channels, size, _ = train[0].shape
    with whole_folder(folder) as draft:
        for split, (images, labels) in (("train", train), ("test", test)):
            write_images(draft, split, images, images.shape)
            write_labels(draft, split, labels)
        write_description(draft, classes, preparation_for(channels, size), channel_statistics(train[0]))


@contextmanager
def whole_folder(folder: Path) -> Iterator[Path]:
    """Give an empty folder of the same name that takes the place of `folder` once it is complete."""
    ours = re.compile(
        rf"\.DS_Store|{re.escape(DESCRIPTION)}|{re.escape(SOURCE_RECORD)}|(train|test)-(labels|images|index)\.npy"
    )
    if folder.exists() and not all(ours.fullmatch(path.name) and path.is_file() for path in folder.iterdir()):
        raise NasError(f"{folder} holds files that are not a prepared dataset: move them, or choose another name")
    scratch = folder.parent / ".preparing"
    draft = scratch / folder.name
    scratch.mkdir(parents=True, exist_ok=True)
    with FileLock(scratch / f"{folder.name}.lock"):
        shutil.rmtree(draft, ignore_errors=True)  # what a killed run left
        draft.mkdir()
        try:
            yield draft
            if folder.exists():
                shutil.rmtree(folder)
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def write_labels(folder: Path, split: str, labels: ArrayLike) -> None:
    np.save(folder / f"{split}-labels.npy", np.asarray(labels, dtype="<i8"))


def write_images(folder: Path, split: str, images: Iterable[Pixels], shape: tuple[int, ...]) -> None:
    """Write one picture after another, so that they need never be in memory together."""
    with (folder / f"{split}-images.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
        file.writelines(image.tobytes() for image in images)


def write_index(folder: Path, split: str, locations: Sequence[Location], digests: Sequence[int]) -> None:
    """The digests make the fingerprint change when an image does."""
    longest = max(len(os.fsencode(location.path)) for location in locations)
    record = np.dtype([("path", f"S{longest}"), ("offset", "<i8"), ("length", "<i8"), ("digest", "<u8")])
    records = (
        (os.fsencode(path), offset, length, digest)
        for (path, offset, length), digest in zip(locations, digests, strict=True)
    )
    np.save(folder / f"{split}-index.npy", np.fromiter(records, record, len(locations)))


def write_description(
    folder: Path, classes: Sequence[str], preparation: dict[str, Any], statistics: Statistics, source: str | None = None
) -> None:
    mean, std = statistics
    about = {"classes": list(classes), "mean": list(mean), "std": list(std), "preparation": preparation}
    fingerprint = hashlib.sha256(json.dumps(about).encode())
    for path in sorted(folder.glob("*.npy")):
        if path.stem.endswith("-index"):  # without the paths, so that renaming a file repeats no training
            fingerprint.update(np.load(path)["digest"].tobytes())
        else:
            with path.open("rb") as file:
                fingerprint.update(hashlib.file_digest(file, "sha256").digest())
    write_json(
        folder / DESCRIPTION, {"name": folder.name, **about, "source": source, "fingerprint": fingerprint.hexdigest()}
    )


def channel_statistics(images: Iterable[Pixels]) -> Statistics:
    """Each channel's mean and deviation in 0..1, summed in integers so that every machine gets the same."""
    count, sums, squares = 0, np.zeros(1, np.int64), np.zeros(1, np.int64)
    for image in images:
        values = image.reshape(len(image), -1).astype(np.int64)
        count, sums, squares = count + values.shape[1], sums + values.sum(1), squares + np.vecdot(values, values)
    mean = sums / count
    std = np.sqrt(np.maximum(squares / count - mean**2, 1))  # a constant channel must not divide by zero
    return (mean / 255).round(6).tolist(), (std / 255).round(6).tolist()
