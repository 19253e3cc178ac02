"""Prepares a dataset from wherever it comes: the embedded sample, a download, official files or class folders."""

import shutil
from pathlib import Path

from nas.console import say
from nas.datasets.dataset import SOURCE_RECORD, Dataset
from nas.errors import NasError, suggest
from nas.files import PREPARED_DIRECTORY, cache_folder, get_project_root, read_json, write_json
from nas.settings import DatasetSource, Settings
from nas.settings.catalogue import BUILT_IN_DATASETS, HOW_TO_GET_IMAGENET, SUPPLIED, get_image_size
from nas.settings.surroundings import check_source
from nas.sources.downloads import download
from nas.sources.folders import listing, read_layout
from nas.sources.imagenet import read_imagenet
from nas.sources.official import OFFICIAL
from nas.sources.photos import prepare_photos
from nas.sources.sample import prepare_sample
from nas.sources.source_digest import compute_source_digest
from nas.sources.writing import whole_folder, write_arrays


def prepare(
    settings: Settings, name: str, data: Path = PREPARED_DIRECTORY, source_digest: str | None = None
) -> Dataset:
    """Prepare the dataset `name` atomically as `data/name`. Its source must have `source_digest`, if given."""
    options = _get_options(settings, name, data)
    source_digest = source_digest or compute_source_digest(name, options)
    _write(data / name, options)
    if compute_source_digest(name, options) != source_digest:
        raise NasError(f"datasets.{name}.source or the code that reads it changed during preparation: run this again")
    write_json(data / name / SOURCE_RECORD, {"source_digest": source_digest})
    dataset = Dataset.open(data / name)
    shape = f"{dataset.channels}×{dataset.size}×{dataset.size}"
    say(
        f"{name}: {len(dataset.train):,} training and {len(dataset.test):,} test pictures of {shape}, "
        f"in {len(dataset.classes):,} classes: {listing(dataset.classes)}"
    )
    return dataset


def prepare_if_stale(settings: Settings, name: str, data: Path, source_digest: str | None = None) -> Dataset:
    """Open `data/name`, after preparing it if it is missing, damaged or from another state of its source."""
    options = _get_options(settings, name, data)
    source_digest = source_digest or compute_source_digest(name, options)
    directory, project_directory = data / name, get_project_root() / data / name
    if not _is_current(directory, options, source_digest):
        if not _is_current(project_directory, options, source_digest):
            return prepare(settings, name, data, source_digest)
        with whole_folder(directory) as staging_directory:  # a queued experiment reuses the project's preparation
            shutil.copytree(project_directory, staging_directory, dirs_exist_ok=True)
    return Dataset.open(directory)


def _get_options(settings: Settings, name: str, data: Path) -> DatasetSource:
    if name not in settings.datasets:
        raise NasError(f"{name!r} is not under datasets; {suggest(name, settings.datasets)}")
    check_source(name, settings.datasets[name], data / name)
    return settings.datasets[name]


def _is_current(directory: Path, options: DatasetSource, source_digest: str) -> bool:
    try:
        dataset = Dataset.open(directory)
        if Path(options.source) == Path(SUPPLIED):  # checksums fix its content, so it is never downloaded again
            return dataset.size == get_image_size(directory.name, options.size) and directory.name in BUILT_IN_DATASETS
        return bool(read_json(directory / SOURCE_RECORD)["source_digest"] == source_digest)
    except NasError:
        return False


def _write(folder: Path, options: DatasetSource) -> None:
    name, source = folder.name, options.resolve_path()
    size = get_image_size(name, options.size)
    if name in BUILT_IN_DATASETS and name != "imagenet" and size != BUILT_IN_DATASETS[name].size:
        raise NasError(f"datasets.{name}.size is {size}, but these pictures have {BUILT_IN_DATASETS[name].size} pixels")
    if Path(options.source) == Path(SUPPLIED):
        _write_built_in(folder)
        return
    if name in OFFICIAL:
        write_arrays(folder, *OFFICIAL[name].read(source))
    elif name == "imagenet":
        prepare_photos(folder, read_imagenet(source), size, options, imagenet=True)
    elif name in BUILT_IN_DATASETS:
        raise NasError(f"{name} is embedded and takes no source: give {source} a dataset name of its own")
    else:
        prepare_photos(folder, read_layout(source), size, options)


def _write_built_in(folder: Path) -> None:
    name = folder.name
    if name in OFFICIAL:
        downloads = cache_folder() / "downloads"
        for archive in OFFICIAL[name].archives:
            download(archive, downloads)
        write_arrays(folder, *OFFICIAL[name].read(downloads))
    elif name == "imagenet":
        raise NasError(f"ImageNet cannot be downloaded for you: {HOW_TO_GET_IMAGENET}")
    elif name in BUILT_IN_DATASETS:
        prepare_sample(folder)
    else:
        raise NasError(f"{name} is not built in: set datasets.{name}.source to the folder of its pictures")
