"""Tensors and their description in one safetensors file, as models and checkpoints are stored."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from nas.errors import NasError
from nas.files import FORMAT_VERSION, parse_json, whole_file

DESCRIPTION = "ppcatt-nas"  # the header's only key: several would be written in another order each time


def write_tensors(path: Path | str, tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> None:
    on_host = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {"format_version": FORMAT_VERSION, **description, "checksum": _compute_checksum(on_host, description)}
    header = {DESCRIPTION: json.dumps(metadata)}
    with whole_file(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(on_host, header))


def read_description(path: Path) -> dict[str, Any]:
    with _opened(path) as file:
        header = file.metadata() or {}
    if DESCRIPTION not in header:
        raise NasError(f"{path} was not written by this program")
    return parse_json(header[DESCRIPTION], path)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """The tensors, after comparing them and the description with the file's checksum, if it has one."""
    metadata = read_description(path)
    with _opened(path) as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
    expected = metadata.get("checksum")
    if expected is not None and expected != _compute_checksum(tensors, metadata):
        raise NasError(f"{path} is damaged: its content does not match its checksum")
    return tensors


def _compute_checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> int:
    checksum = zlib.crc32(json.dumps({key: value for key, value in metadata.items() if key != "checksum"}).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise NasError(f"{path} does not exist")
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield file
    except safetensors.SafetensorError as error:
        raise NasError(f"{path} is damaged, or is not a safetensors file ({error})") from None
