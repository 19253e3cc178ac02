"""Works out the classes and splits of a folder of pictures from its names alone."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from nas.datasets.pictures import Location, list_folder
from nas.errors import NasError

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
}
MOST_NAMES_SHOWN = 20


class Example(NamedTuple):
    location: Location
    label: int


@dataclass(frozen=True)
class Layout:
    """Pictures under `root`. An empty `test` means that one has to be held out."""

    root: Path
    classes: list[str]
    train: list[Example]
    test: list[Example]
    skipped: Sequence[str] = ()
    has_unused_validation_split: bool = False

    @classmethod
    def of(cls, root: Path, train: Mapping[str, list[Location]], test: Mapping[str, list[Location]]) -> Layout:
        """Number the classes in the order of their names, which the two splits must share."""
        classes = sorted(train)
        if len(classes) < 2:
            found = f"only {classes[0]}/" if classes else "none"
            raise NasError(f"{root} must hold a folder of pictures for each of at least 2 classes, but has {found}")
        if unknown := sorted(test.keys() - train.keys()):
            raise NasError(f"{root}: these classes have test pictures but no training pictures: {listing(unknown)}")

        def examples(split: Mapping[str, list[Location]]) -> list[Example]:
            return [Example(location, label) for label, name in enumerate(classes) for location in split.get(name, ())]

        return cls(root, classes, examples(train), examples(test))


def read_layout(root: Path) -> Layout:
    """Read CLASS/, SPLIT/CLASS/ or CLASS/SPLIT/ folders. Deeper folders only organise a class's pictures."""
    if not root.is_dir():
        raise NasError(f"{root} is not a folder" + ("; unpack it first" if root.is_file() else ""))
    pictures, unsupported, dangling_symlinks, skipped = list_folder(root)
    class_depth, split_depth, roles = _arrangement(root, pictures)

    def get_split_and_class(path: str) -> tuple[str, str] | None:
        directories = path.split("/")[:-1]
        try:
            split = "train" if split_depth is None else roles[directories[split_depth]]
            return split, _class_name(directories[class_depth])
        except LookupError:  # outside the splits, or outside the classes
            return None

    splits: dict[str, dict[str, list[Location]]] = {"train": {}, "val": {}, "test": {}}
    for picture in pictures + unsupported:  # decoding reports the latter
        if key := get_split_and_class(picture):
            splits[key[0]].setdefault(key[1], []).append(Location(picture))
        else:
            skipped.append(picture)
    lost = [path for path in dangling_symlinks if (key := get_split_and_class(path)) and key[1] not in splits["train"]]
    if lost:
        raise NasError(f"{root}: a class has no training image, only dangling symlinks: {listing(lost)}")
    layout = Layout.of(root, splits["train"], splits["test"] or splits["val"])
    has_both = bool(splits["val"] and splits["test"])
    return replace(layout, skipped=dangling_symlinks + skipped, has_unused_validation_split=has_both)


def listing(names: Sequence[str]) -> str:
    rest = len(names) - MOST_NAMES_SHOWN
    return ", ".join(names[:MOST_NAMES_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")


def _arrangement(root: Path, pictures: list[str]) -> tuple[int, int | None, dict[str, str]]:
    """The depths of the class and the split in a path, and the role of each split folder."""
    # For each top folder, its subfolders that hold pictures; "" stands for pictures directly in it.
    tree: dict[str, set[str]] = {}
    for picture in pictures:
        top, inner, *_ = [*picture.split("/")[:-1], "", ""]
        if top:
            tree.setdefault(top, set()).add(inner)

    # "train" and "valid" are also names of classes, so a split must have class folders or only splits beside it.
    roles = _roles(tree)
    only_splits = len(set(roles.values())) == len(tree) > 0
    if only_splits or any(tree[name] != {""} or name.lower() == "test" for name in roles):
        others = sorted(tree.keys() - roles.keys())
        if "train" not in roles.values() or len(set(roles.values())) < len(roles) or (others and len(roles) == 1):
            raise NasError(
                f"{root}: cannot tell splits from classes among {listing(sorted(tree))}. "
                "Put the class folders in one train/, and those for testing in one test/"
            )
        return 1, 0, roles

    inner_folders = set().union(*tree.values())
    roles = _roles(inner_folders)
    if len(set(roles.values())) > 1:  # beside a class's train/ and test/, a picture is a stray
        inner_folders.discard("")
    if "train" in roles.values() and len(roles) == len(inner_folders):
        return 0, 1, roles
    return 0, None, {}


def _roles(folders: Iterable[str]) -> dict[str, str]:
    """The folders that are named like a split (Train, test_set, seg_val), each with the split that it is."""
    roles = {}
    for name in folders:
        meanings = {SPLIT_WORDS[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_WORDS}
        if len(meanings) == 1:
            roles[name] = meanings.pop()
    return roles


def _class_name(folder: str) -> str:
    """One spelling for accents, which macOS stores apart from their letters."""
    return unicodedata.normalize("NFC", os.fsencode(folder).decode(errors="backslashreplace"))
