"""A trained model as ONNX or as a torch.export program. Both run without this package."""

import io
import json
import logging
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from copy import deepcopy
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from nas import kernels
from nas.deploy.prediction import check_class_count
from nas.errors import NasError
from nas.files import whole_file
from nas.models.storage import TrainedModel

Runner = Callable[[Tensor], Tensor]

CHECKED_BATCHES = (1, 3, 17)  # none is the traced one
TOLERANCE = 1e-3  # of the largest logit; rounding alone gives about 1e-6


def export_model(model: TrainedModel, path: Path | str) -> float:
    """Write a .onnx or .pt2 file, and give the largest difference found between its logits and the model's.

    The file is read back and checked first: one that disagrees with the model never appears at `path`.
    """
    path = Path(path)
    write = {".onnx": _write_onnx, ".pt2": _write_pt2}.get(path.suffix.lower())
    if write is None or path.is_dir():
        raise NasError(f"cannot export to {path}: name a file that ends in .onnx or .pt2")
    shape = (model.preparation["channels"], model.preparation["size"], model.preparation["size"])
    notes = {"classes": json.dumps(model.classes), "preparation": json.dumps(model.preparation)}
    network = deepcopy(model.network).cpu().eval()
    with kernels.definitions(), torch.no_grad():
        check_class_count(model.classes, network(torch.zeros(1, *shape)))
    with whole_file(path) as temporary:
        with _quiet():
            try:
                exported = write(_trace(network, shape), notes, temporary)
            except RuntimeError as error:  # most often an added operation that branches on its input's values
                summary = str(error.__cause__ or error).strip().partition("\n")[0]
                raise NasError(f"torch cannot export this model as {path.suffix}: {summary}") from error
        return _check(exported, network, shape)


def _trace(network: nn.Module, shape: tuple[int, ...]) -> ExportedProgram:
    batch = torch.export.Dim("batch")
    with kernels.definitions(), torch.no_grad():
        program = torch.export.export(network, (torch.zeros(2, *shape),), dynamic_shapes=({0: batch},))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it would put this machine's paths into the file
    return program


def _write_pt2(program: ExportedProgram, notes: dict[str, str], path: Path) -> Runner:
    with path.open("w+b") as file:
        torch.export.save(program, file, extra_files=notes)
        file.seek(0)
        return torch.export.load(file).module()


def _write_onnx(program: ExportedProgram, notes: dict[str, str], path: Path) -> Runner:
    import onnxruntime

    onnx = torch.onnx.export(
        program, input_names=["images"], output_names=["logits"], dynamic_shapes=({0: "batch"},), verbose=False
    )
    assert onnx is not None
    onnx.model.metadata_props.update(notes)
    onnx.save(path, external_data=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path.read_bytes(), options, providers=["CPUExecutionProvider"])
    return lambda images: torch.from_numpy(session.run(None, {"images": images.numpy()})[0])


@torch.no_grad()
def _check(exported: Runner, network: nn.Module, shape: tuple[int, ...]) -> float:
    generator = torch.Generator().manual_seed(0)
    differences = []
    for batch in CHECKED_BATCHES:
        images = torch.rand(batch, *shape, generator=generator)
        expected, found = network(images), exported(images)
        difference = float((found - expected).abs().max()) if found.shape == expected.shape else math.inf
        if not difference <= TOLERANCE * float(expected.abs().max()):
            raise NasError(
                f"the export's logits differ from the model's by {difference:.3g} on a batch of {batch}, "
                "so nothing was written"
            )
        differences.append(difference)
    return max(differences)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters' warnings and graph dumps are about their own insides; the check says whether they worked."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
