"""Where an unfinished run waits: a locked folder, named after everything that its result depends on."""

import fcntl
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from torch import Tensor

from nas.console import say
from nas.errors import NasError
from nas.files import get_project_root
from nas.models.tensor_files import read_description, read_tensors, write_tensors
from nas.training import keys
from nas.training.optimisers import copy_from_flattened, flatten_by_dtype

STATE_FILE = "state.safetensors"
LOCK_FILE = "lock"


class Checkpoint:
    """A run's tensors, with notes on them in JSON."""

    def __init__(self, folder: Path, key: Mapping[str, Any]) -> None:
        self.path, self.key = folder / STATE_FILE, dict(key)

    def save(self, tensors: Sequence[Tensor], notes: Mapping[str, Any]) -> None:
        # One vector for each type: thousands of named tensors would take longer to write than a short epoch to train.
        vectors = flatten_by_dtype(tensors)
        if not all(vector.sum().isfinite() for vector in vectors.values()):
            raise FloatingPointError
        write_tensors(self.path, vectors, {"key": self.key, "notes": dict(notes)})

    def restore(self, tensors: Sequence[Tensor]) -> dict[str, Any] | None:
        """Fill the tensors and return the notes, if anything has been saved."""
        if not self.path.exists():
            return None
        try:
            notes, vectors = read_description(self.path)["notes"], read_tensors(self.path)
            copy_from_flattened(tensors, vectors)
        except (NasError, KeyError, RuntimeError) as error:
            reason = error if isinstance(error, NasError) else f"{self.path} does not fit this run"
            raise NasError(f"{reason}; delete its folder to start afresh") from None
        return dict(notes)


@contextmanager
def claim(name: str, inputs: Mapping[str, Any]) -> Iterator[Checkpoint]:
    """Hold the checkpoint of the run `name` with these inputs and this code. It is deleted if the block succeeds."""
    root = get_project_root() / "checkpoints"
    key = {**inputs, "code": keys.code_digest()}
    folder, lock = _first_free(root, f"{name}-{keys.run_key(inputs)}")
    checkpoint = Checkpoint(folder, key)
    try:
        if not checkpoint.path.exists():
            _say_why_afresh(root, name, key)
        yield checkpoint
        checkpoint.path.unlink(missing_ok=True)
    finally:
        with lock:
            if not checkpoint.path.exists():
                for path in [*folder.glob(".*.partial.*"), folder / LOCK_FILE]:  # a killed run leaves a partial file
                    path.unlink()
        with suppress(OSError):  # they are not empty while a checkpoint or another run is there
            folder.rmdir()
            root.rmdir()


def _first_free(root: Path, stem: str) -> tuple[Path, IO[str]]:
    """Lock a folder of this run: one with a checkpoint if any is free, and otherwise a new one."""
    waiting = [path.parent for path in _saved(root) if path.parent.name.startswith(stem)]
    folders = itertools.chain(waiting, [root / stem], (root / f"{stem}+{number}" for number in itertools.count(2)))
    return next((folder, lock) for folder in folders if (lock := _lock(folder)))


def _lock(folder: Path) -> IO[str] | None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / LOCK_FILE).open("a")
    except FileNotFoundError:
        if not folder.parent.parent.exists():
            raise
        return None  # a run that just finished took the folder with it
    # Unlike flock, lockf is not inherited: a killed run's data workers, which outlive it briefly, do not hold it.
    with suppress(BlockingIOError, PermissionError):
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(file.fileno()).st_nlink:
            return file
    file.close()
    return None


def _saved(root: Path) -> list[Path]:
    return sorted(root.glob(f"*/{STATE_FILE}"))


def _say_why_afresh(root: Path, name: str, key: Mapping[str, Any]) -> None:
    """Name the nearest checkpoint of the same stage, and how it differs."""
    differences = {}
    for path in _saved(root):
        if path.parent.name.rpartition("-")[0] == name:
            with suppress(NasError, KeyError, OSError):  # not this run's concern
                other = read_description(path)["key"]
                differences[path.parent] = [
                    part for part in key if keys.digest(key[part]) != keys.digest(other.get(part))
                ]
    if differences:
        folder, changed = min(differences.items(), key=lambda item: len(item[1]))
        reason = f"differs in {', '.join(changed)}" if changed else "is in use by an identical run"
        say(f"{name}: starting afresh, as the checkpoint in {folder} {reason}")
