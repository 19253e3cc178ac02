"""From a picture file to a network's input: one path for preparation, training and prediction."""

import io
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import Image, ImageFile, UnidentifiedImageError

from nas.datasets.appearance import as_viewed
from nas.datasets.bit_depth import Samples, ValueRange, read_high_depth_samples
from nas.errors import NasError
from nas.settings import is_large

Pixels = NDArray[np.uint8]
Preparation = Mapping[str, Any]

MAX_PIXELS = 250_000_000  # the largest phone cameras give 200 million
# Pillow knows these, but runs Ghostscript for the first and cannot decode the others.
UNUSED_FORMATS = {"EPS", "BUFR", "GRIB", "HDF5", "MPEG", "WMF"}
SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
# Any other file that Pillow does not recognize may be an image in an unsupported format, so it is reported.
NON_IMAGE_NAME = re.compile(
    r"(readme|licen[cs]e|notice|copying|(md5|sha\d+)sums?|icon\r)|.*\.(aae|bak|cache|cfg|csv|db|docx?|dvc|html?|ini"
    r"|ipynb|jsonl?|lnk|log|md5?|names|onnx|parquet|pt[2h]?|py|rst|safetensors|sh|sha\d+|toml|tsv|txt|url|xlsx?|xml"
    r"|xmp|ya?ml)",
    re.IGNORECASE,
)


class Location(NamedTuple):
    """Where a picture is: a whole file, or `length` bytes inside an archive."""

    path: str
    offset: int = 0
    length: int = 0

    def __str__(self) -> str:
        return f"{self.path} (at byte {self.offset})" if self.length else self.path

    def under(self, root: Path) -> Location:
        return self._replace(path=str(root / self.path))


class DecodedImage(NamedTuple):
    image: Image.Image  # 8-bit RGB, as a viewer shows it
    samples: Samples | None  # the raw values of an image with more than 8 bits per sample
    has_float_samples: bool
    is_full_scale: bool


class DirectoryListing(NamedTuple):
    """Relative paths, in a fixed order."""

    images: list[str]  # includes damaged ones
    unsupported: list[str]  # may be images in a format that Pillow does not decode
    dangling_symlinks: list[str]
    skipped: list[str]


def preparation_for(channels: int, size: int, value_range: ValueRange | None = None) -> dict[str, Any]:
    """Small pictures are squeezed whole into the square; large ones are cut from the centre, as ImageNet's are."""
    short_side = round(size * 256 / 224) if is_large(size) else None
    preparation = {"channels": channels, "size": size, "short_side": short_side}
    return {**preparation, "value_range": list(value_range)} if value_range else preparation


def load_picture(path: str | Path, preparation: Preparation) -> Pixels:
    """Read a picture file as uint8 C×H×W, exactly as the test split was prepared."""
    image = decode_image(Location(str(path)), preparation).image
    return to_pixels(fit(image, preparation), preparation["channels"])


def decode_image(location: Location, preparation: Preparation, full_scale: bool = False) -> DecodedImage:
    """Decode a file with enough detail for the input size. Without `full_scale`, a large JPEG is reduced."""

    def open_image() -> ImageFile.ImageFile:
        return Image.open(_content(location), formats=_formats())

    try:
        # Pillow warns about damaged metadata, which a viewer passes over as well.
        with warnings.catch_warnings(action="ignore"), open_image() as image:
            full_size = image.size
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if image.format in ("JPEG", "MPO") and not full_scale:  # several times faster at 1/2, 1/4 or 1/8 scale
                image.draft(None, (max(512, 2 * preparation["size"]),) * 2)
            is_full_scale = image.size == full_size
            samples = read_high_depth_samples(image, open_image)
            viewed = as_viewed(image, samples, preparation.get("value_range"))
            return DecodedImage(viewed, samples, image.mode == "F", is_full_scale)
    except Image.DecompressionBombError:
        reason = f"more than the limit of {MAX_PIXELS:,} pixels"
    except UnidentifiedImageError:
        reason = "empty, or not a supported image format"
    except Exception as error:  # decoders report damage with errors of every type
        reason = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
    raise NasError(f"Cannot read {location}: {reason}")


def fit(picture: Image.Image, preparation: Preparation) -> Image.Image:
    """Bring a picture to the input's size, with no augmentation."""
    size, short_side = preparation["size"], preparation["short_side"]
    if short_side is None:
        return picture.resize((size, size), Image.Resampling.BILINEAR)
    # Resize and centre crop in one step, so that a long thin strip is never enlarged whole.
    width, height = (short_side * side // min(picture.size) for side in picture.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    across, down = picture.width / width, picture.height / height
    box = (left * across, top * down, (left + size) * across, (top + size) * down)
    return picture.resize((size, size), Image.Resampling.BILINEAR, box)


def to_pixels(picture: Image.Image, channels: int) -> Pixels:
    return np.atleast_3d(np.asarray(picture.convert("L" if channels == 1 else "RGB"))).transpose(2, 0, 1).copy()


def from_pixels(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))


def find_pictures(paths: Iterable[str | Path]) -> list[Path]:
    """The given files, and everything under the given directories that is an image or could be one."""
    found = []
    for path in map(Path, paths):
        if path.is_dir():
            listing = list_folder(path)
            found += [path / name for name in listing.images + listing.unsupported + listing.dangling_symlinks]
        elif path.exists():
            found.append(path)
        else:
            raise NasError(f"There is no file or folder {path}")
    return found


def list_folder(folder: Path) -> DirectoryListing:
    """Classify every entry under `folder`, following symlinks."""
    listing = DirectoryListing([], [], [], [])

    def visit(path: str, prefix: str, ancestors: frozenset[str]) -> None:
        ancestors |= {os.path.realpath(path)}
        entries = sorted(os.scandir(path), key=lambda entry: entry.name)
        image_stems = {entry.name.rpartition(".")[0] for entry in entries if _has_image_suffix(entry.name)}
        for entry in entries:
            name = prefix + entry.name
            if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
                listing.skipped.append(name)
            elif entry.is_symlink() and not os.path.exists(entry):  # noqa: PTH110 (also False for a symlink loop)
                listing.dangling_symlinks.append(name)
            elif entry.is_dir() and os.path.realpath(entry) not in ancestors:  # a link may lead back up
                entry_count = sum(map(len, listing))
                visit(entry.path, f"{name}/", ancestors)
                if sum(map(len, listing)) == entry_count:
                    listing.skipped.append(f"{name}/")
            elif not entry.is_file() or (not _has_image_suffix(entry.name) and NON_IMAGE_NAME.fullmatch(entry.name)):
                listing.skipped.append(name)
            elif _has_image_suffix(entry.name) or _has_image_header(entry.path):
                listing.images.append(name)
            else:
                is_sidecar = entry.name.rpartition(".")[0] in image_stems  # such as a.cr2 beside a.jpg
                (listing.skipped if is_sidecar else listing.unsupported).append(name)

    try:
        visit(str(folder), "", frozenset())
    except OSError as error:
        raise NasError(f"Cannot read {error.filename}: {error.strerror}") from None
    return listing


def _has_image_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in _extensions()


def _has_image_header(path: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_formats()):
            return True
    except Exception:  # decoders reject a file with errors of every type
        return False


def _content(location: Location) -> str | io.BytesIO:
    if not location.length:
        return location.path
    with Path(location.path).open("rb") as archive:
        archive.seek(location.offset)
        return io.BytesIO(archive.read(location.length))


@cache
def _formats() -> tuple[str, ...]:
    """Set Pillow up, once in each process, and give the formats that we let it try."""
    Image.preinit()  # the common formats first
    Image.init()
    pillow_heif.register_heif_opener(thumbnails=False)
    if Image.MAX_IMAGE_PIXELS:  # Pillow refuses at twice this value
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)
    return tuple(name for name in Image.ID if name not in UNUSED_FORMATS)


@cache
def _extensions() -> frozenset[str]:
    formats = _formats()
    return frozenset(extension for extension, name in Image.registered_extensions().items() if name in formats)
