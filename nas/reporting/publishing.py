"""Copies a rendered report, file by file, into directories where users also keep files of their own."""

import filecmp
import shutil
from collections.abc import Iterable
from pathlib import Path

from nas.files import whole_file


def list_dataset_files(dataset: str) -> list[str]:
    """The report's files that are named after `dataset`: the outputs of the stage publish@DATASET."""
    tables = [f"tables/{name}-{dataset}" for name in ("class-errors", "comparison")]
    figures = [f"figures/{name}-{dataset}" for name in ("training", "class-errors", "confusion", "mistakes")]
    return [
        *(f"{stem}.{suffix}" for stem in tables for suffix in ("md", "csv", "tex")),
        *(f"{stem}.{suffix}" for stem in figures for suffix in ("png", "pdf")),
    ]


def publish_report(source_directory: Path, output_directory: Path, evaluated_datasets: Iterable[str]) -> None:
    """Copy the report, and delete the files of those `evaluated_datasets` that it no longer covers."""
    for source in (source_directory / "index.html", *source_directory.glob("*/*")):
        destination = output_directory / source.relative_to(source_directory)
        # DVC removes an obsolete output only if its inode and modification time are those that it recorded.
        if not (destination.is_file() and filecmp.cmp(source, destination, shallow=False)):
            with whole_file(destination) as temporary_path:
                shutil.copyfile(source, temporary_path)
    for dataset in evaluated_datasets:
        for name in list_dataset_files(dataset):
            if not (source_directory / name).exists():
                (output_directory / name).unlink(missing_ok=True)
