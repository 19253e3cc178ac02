"""ImageNet (ILSVRC 2012), from its official archives or from folders. Archives are indexed and read in place."""

import io
import tarfile
from dataclasses import replace
from pathlib import Path, PurePosixPath

from nas.console import warn
from nas.datasets.pictures import Location, list_folder
from nas.errors import NasError
from nas.settings.catalogue import HOW_TO_GET_IMAGENET
from nas.sources.folders import Layout
from nas.sources.official import tar_members

TRAIN, VALIDATION, DEVKIT = "ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar", "ILSVRC2012_devkit_t12.tar.gz"
META, GROUND_TRUTH = "meta.mat", "ILSVRC2012_validation_ground_truth.txt"
UNPACKED_DEVKIT = "ILSVRC2012_devkit_t12/data"
OFFICIAL_COUNTS = (1000, 1_281_167, 50_000)

ByClass = dict[str, list[Location]]


def read_imagenet(root: Path) -> Layout:
    """Classes are numbered in the order of their WordNet ids, as torchvision does, and val is the test split."""
    names, truth = _read_devkit(root)
    layout = Layout.of(root, _training_pictures(root), _validation_pictures(root, truth))
    counts = len(layout.classes), len(layout.train), len(layout.test)
    if counts != OFFICIAL_COUNTS:
        described = "{:,} classes, {:,} training and {:,} validation pictures".format
        warn(f"{root} has {described(*counts)}; the whole ImageNet has {described(*OFFICIAL_COUNTS)}")
    return replace(layout, classes=[f"{wnid} {names.get(wnid, '')}".strip() for wnid in layout.classes])


def find_imagenet_files(root: Path) -> list[Path]:
    """The files that `read_imagenet` can read, found without opening an archive."""
    unpacked_devkit = [f"{UNPACKED_DEVKIT}/{name}" for name in (META, GROUND_TRUTH)]
    files = [root / name for name in (TRAIN, VALIDATION, DEVKIT, *unpacked_devkit) if (root / name).is_file()]
    directories = [root / split for split in ("train", "val") if (root / split).is_dir()]
    return files + [directory / name for directory in directories for name in list_folder(directory).images]


def _has_class_folders(folder: Path) -> bool:
    return any(folder.glob("[!.]*/"))


def _class_folders(root: Path, split: str) -> ByClass:
    classes: ByClass = {}
    for picture in list_folder(root / split).images:
        if "/" in picture:
            classes.setdefault(picture.partition("/")[0], []).append(Location(f"{split}/{picture}"))
    return classes


def _training_pictures(root: Path) -> ByClass:
    if not (root / TRAIN).is_file() and _has_class_folders(root / "train"):
        return _class_folders(root, "train")
    classes = _index(root, Location(TRAIN), ".tar")
    return {PurePosixPath(name).stem: list(_index(root, inner, ".jpeg").values()) for name, inner in classes.items()}


def _validation_pictures(root: Path, truth: list[str]) -> ByClass:
    if not (truth and (root / VALIDATION).is_file()) and _has_class_folders(root / "val"):
        return _class_folders(root, "val")
    if not (root / VALIDATION).is_file() and (root / "val").is_dir():
        pictures = [Location(f"val/{name}") for name in list_folder(root / "val").images]
    else:
        pictures = list(_index(root, Location(VALIDATION), ".jpeg").values())
    if not truth:
        raise NasError(f"{root} lacks {DEVKIT}, which has the labels of the validation pictures")
    if len(pictures) != len(truth):
        raise NasError(f"{root} has {len(pictures):,} validation pictures, but the devkit has {len(truth):,} labels")
    classes: ByClass = {}
    for wnid, picture in zip(truth, pictures, strict=True):
        classes.setdefault(wnid, []).append(picture)
    return classes


def _index(root: Path, archive: Location, suffix: str) -> dict[str, Location]:
    """Where the members of an uncompressed tar are, by sorted name. The tar may itself lie inside another."""
    if not (root / archive.path).is_file():
        raise NasError(f"{root} lacks {archive.path}: {HOW_TO_GET_IMAGENET}")
    with (root / archive.path).open("rb") as file:
        file.seek(archive.offset)  # tarfile starts here, and still gives offsets from the file's beginning
        try:
            with tarfile.open(fileobj=file, mode="r:") as members:
                found = {
                    member.name: Location(archive.path, member.offset_data, member.size)
                    for member in members
                    if member.isfile() and member.name.lower().endswith(suffix)
                }
        except tarfile.TarError as error:
            raise NasError(f"Cannot read {archive.under(root)}: {error}; is the download complete?") from None
    return dict(sorted(found.items()))


def _read_devkit(root: Path) -> tuple[dict[str, str], list[str]]:
    """Each WordNet id's name, and the ids of the validation pictures in order. Both are empty without a devkit."""
    from scipy.io import loadmat  # slow to import, and needed nowhere else

    unpacked = root / UNPACKED_DEVKIT
    try:
        if (root / DEVKIT).is_file():
            files = {name: stream.read() for name, stream in tar_members(root / DEVKIT) if name in (META, GROUND_TRUTH)}
        elif unpacked.is_dir():
            files = {name: (unpacked / name).read_bytes() for name in (META, GROUND_TRUTH)}
        else:
            return {}, []
        synsets = loadmat(io.BytesIO(files[META]), simplify_cells=True)["synsets"]
        wnids = {synset["ILSVRC2012_ID"]: synset["WNID"] for synset in synsets}
        names = {synset["WNID"]: synset["words"].partition(",")[0] for synset in synsets}
        return names, [wnids[int(number)] for number in files[GROUND_TRUTH].split()]
    except NasError:
        raise
    except Exception as error:  # three formats, each with errors of its own
        raise NasError(
            f"The devkit in {root} is damaged ({str(error).splitlines()[0]}): fetch {DEVKIT} again"
        ) from None
