"""A digest that changes whenever preparing a dataset again could give another result. It reads no image."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from nas.settings import DatasetSource, is_large
from nas.settings.catalogue import SUPPLIED, get_image_size
from nas.sources.folders import read_layout
from nas.sources.imagenet import find_imagenet_files
from nas.sources.official import OFFICIAL

PACKAGE_DIRECTORY = Path(__file__).parents[1]
READER_FILES = (
    "sources/**/[!.]*.py",
    "sources/sample/*.npz",
    *(f"datasets/{module}.py" for module in ("appearance", "bit_depth", "pictures")),
)


def compute_source_digest(name: str, options: DatasetSource) -> str:
    """Hash the reader's code, the options, and the metadata of each file that the reader would read."""
    size = get_image_size(name, options.size)
    # Only an indexed dataset stores the path of its source.
    excluded_options = {"size"} if is_large(size) else {"size", "source"}
    digest = hashlib.sha256(ascii((name, size, options.model_dump(exclude=excluded_options))).encode())
    for path in sorted(path for pattern in READER_FILES for path in PACKAGE_DIRECTORY.glob(pattern)):
        digest.update(path.read_bytes())
    if Path(options.source) != Path(SUPPLIED):
        for record in sorted(_list_file_records(name, options.resolve_path(), include_paths=is_large(size))):
            digest.update(record.encode())
    return digest.hexdigest()


def _list_file_records(name: str, source: Path, include_paths: bool) -> Iterator[str]:
    if name in OFFICIAL or name == "imagenet":
        paths = OFFICIAL[name].find_files(source) if name in OFFICIAL else find_imagenet_files(source)
        yield from (_format_record(str(path), os.path.relpath(path, source)) for path in paths)
        return
    layout = read_layout(source)
    for split, examples in (("train", layout.train), ("test", layout.test)):
        for location, label in examples:
            identity = split, layout.classes[label], location.path if include_paths else None
            yield _format_record(f"{source}/{location.path}", identity)


def _format_record(path: str, identity: object) -> str:
    """The inode distinguishes files of equal size and time, as an unpacked archive has, and survives a rename."""
    status = os.stat(path)  # noqa: PTH116 (a Path for each of a million files would double the time)
    return ascii((identity, status.st_size, status.st_mtime_ns, status.st_ino))
