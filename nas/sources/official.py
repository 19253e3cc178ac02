"""CIFAR-10, CIFAR-100 and Fashion-MNIST in the formats that their authors publish.

Files are checked by content, since copies are often repacked. Archives are read in memory and never extracted.
"""

import gzip
import hashlib
import pickle
import tarfile
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np

from nas.errors import NasError
from nas.sources.downloads import Archive
from nas.sources.writing import LabelledImages

Contents = tuple[Sequence[str], LabelledImages, LabelledImages]  # classes, train, test

MAX_UNPACKED_BYTES = 512 << 20  # CIFAR unpacks to 186 MB
FASHION_CLASSES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)


@dataclass(frozen=True)
class Official:
    archives: tuple[Archive, ...]
    subfolder: str  # where the unpacked files are under a torchvision root
    parts: dict[str, str]  # the MD5 of each unpacked file, in the order that `parse` takes them
    parse: Callable[[list[bytes]], Contents]

    def read(self, folder: Path) -> Contents:
        """Read the dataset from a folder that holds its archives or their unpacked files."""
        contents: dict[str, bytes] = {}
        for path in self.find_files(folder):
            try:
                for name, stream in _members(path):
                    if name in self.parts and name not in contents:
                        contents[name] = self._verified(path, name, stream.read(MAX_UNPACKED_BYTES + 1))
            except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
                raise NasError(f"Cannot read {path}: {str(error).splitlines()[0]}") from None
            if len(contents) == len(self.parts):
                return self.parse([contents[name] for name in self.parts])
        missing = ", ".join(name for name in self.parts if name not in contents)
        raise NasError(
            f"{folder} lacks {missing}. It must hold {', '.join(archive.name for archive in self.archives)}, "
            "packed or unpacked; class folders need a dataset name of their own"
        )

    def find_files(self, source: Path) -> list[Path]:
        """The archives and unpacked files in the directory `source`, or beside the file `source`."""
        folder = source.parent if source.is_file() else source
        packed = [archive.name for archive in self.archives]
        names = [*self.parts, *packed, *(name.removesuffix(".gz") for name in packed)]
        return [path for name in names for path in (folder / name, folder / self.subfolder / name) if path.is_file()]

    def _verified(self, path: Path, name: str, content: bytes) -> bytes:
        _check_size(path, len(content))
        if (found := hashlib.md5(content).hexdigest()) != self.parts[name]:
            raise NasError(f"{path} is not the official data: {name} has MD5 {found}, not {self.parts[name]}")
        return content


def tar_members(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """The plain files of a tar archive of limited size, each under its last name."""
    with tarfile.open(path) as archive:
        for member in archive:
            _check_size(path, member.offset_data + member.size)
            if member.isfile() and (stream := archive.extractfile(member)):
                yield PurePosixPath(member.name).name, stream


def _members(path: Path) -> Iterator[tuple[str, IO[bytes] | gzip.GzipFile]]:
    if ".tar" in path.suffixes:
        yield from tar_members(path)
    else:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
            yield path.name.removesuffix(".gz"), stream


def _check_size(path: Path, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise NasError(f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes")


def _parse_cifar(parts: list[bytes]) -> Contents:
    """Unpickling can run code, so this sees only bytes that have the official checksum."""
    with warnings.catch_warnings(action="ignore"):  # NumPy frowns on the way these were pickled in 2009
        meta, test, *train = (pickle.loads(part, encoding="latin1") for part in parts)
    prefix = "fine_" if "fine_labels" in test else ""

    def join(batches: list[dict[str, list[int]]]) -> LabelledImages:
        images = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32)
        return images, np.concatenate([batch[f"{prefix}labels"] for batch in batches])

    return meta[f"{prefix}label_names"], join(train), join([test])


def _parse_fashion(parts: list[bytes]) -> Contents:
    def join(images: bytes, labels: bytes) -> LabelledImages:
        pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 1, 28, 28)
        return pixels, np.frombuffer(labels, np.uint8, offset=8)

    return FASHION_CLASSES, join(*parts[:2]), join(*parts[2:])


_CIFAR = "https://www.cs.toronto.edu/~kriz"
_FASHION = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"

OFFICIAL = {
    "cifar10": Official(
        archives=(Archive(f"{_CIFAR}/cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"),),
        subfolder="cifar-10-batches-py",
        parts={
            "batches.meta": "5ff9c542aee3614f3951f8cda6e48888",
            "test_batch": "40351d587109b95175f43aff81a1287e",
            "data_batch_1": "c99cafc152244af753f735de768cd75f",
            "data_batch_2": "d4bba439e000b95fd0a9bffe97cbabec",
            "data_batch_3": "54ebc095f3ab1f0389bbae665268c751",
            "data_batch_4": "634d18415352ddfa80567beed471001a",
            "data_batch_5": "482c414d41f54cd18b22e5b47cb7c3cb",
        },
        parse=_parse_cifar,
    ),
    "cifar100": Official(
        archives=(Archive(f"{_CIFAR}/cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"),),
        subfolder="cifar-100-python",
        parts={
            "meta": "7973b15100ade9c7d40fb424638fde48",
            "test": "f0ef6b0ae62326f3e7ffdfab6717acfc",
            "train": "16019d7e3df5f24257cddd939b257f8d",
        },
        parse=_parse_cifar,
    ),
    "fashion-mnist": Official(
        archives=(
            Archive(f"{_FASHION}/train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
            Archive(f"{_FASHION}/train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe"),
            Archive(f"{_FASHION}/t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79"),
            Archive(f"{_FASHION}/t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310"),
        ),
        subfolder="FashionMNIST/raw",
        parts={
            "train-images-idx3-ubyte": "f4a8712d7a061bf5bd6d2ca38dc4d50a",
            "train-labels-idx1-ubyte": "9018921c3c673c538a1fc5bad174d6f9",
            "t10k-images-idx3-ubyte": "8181f5470baa50b63fa0f6fddb340f0a",
            "t10k-labels-idx1-ubyte": "15d484375f8d13e6eb1aabb0c3f46965",
        },
        parse=_parse_fashion,
    ),
}
