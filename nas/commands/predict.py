"""`nas predict`"""

import json
import re
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option, format_filename

from nas.console import progress, say, warn
from nas.errors import NasError
from nas.files import csv_text

FILES_WORTH_A_BAR = 200


def predict(
    model: Annotated[Path, Argument(help="An evaluation's folder, or its model.safetensors.")],
    images: Annotated[list[Path], Argument(help="Picture files, and folders to search for them.")],
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    device: Annotated[Literal["auto", "cpu", "cuda", "mps"], Option(help="Where the network runs.")] = "auto",
) -> None:
    """Classify pictures: one line for each, with its path, class name and probability.

    A file that cannot be read is named on standard error. The others are still classified, and the exit status is 1.
    """
    from nas.datasets import find_pictures

    if as_csv and as_json:
        raise NasError("choose one of --csv and --json")
    files = find_pictures(images)
    if not files:
        raise NasError(f"there are no pictures in {', '.join(map(str, images))}")

    from nas.deploy import Prediction, load_model
    from nas.deploy.prediction import predict_files
    from nas.settings import Runtime
    from nas.training.devices import set_up

    chosen = set_up(Runtime(device=device, deterministic=False, launcher="python"), key="--device")
    trained = load_model(model)
    trained.network.to(chosen)
    results = []
    with progress("predict", len(files)) if len(files) >= FILES_WORTH_A_BAR else nullcontext() as bar:
        for result in predict_files(trained, files):
            results.append(result)
            if bar:
                bar.advance()

    rows: list[dict[str, Any]] = [
        {"path": format_filename(result.path), "class": result.name, "probability": round(result.probability, 4)}
        for result in results
        if isinstance(result, Prediction)
    ]
    if as_json:
        say(json.dumps(rows, indent=1))
    elif rows:
        say(csv_text(rows).removesuffix("\n") if as_csv else "\n".join(map(_line, rows)))
    for result in results:
        if not isinstance(result, Prediction):
            warn(_one_line(result.message))
    if len(rows) < len(files):
        raise NasError(f"{len(files) - len(rows)} of {len(files)} files could not be read")


def _line(row: dict[str, Any]) -> str:
    return f"{_one_line(row['path'])}\t{_one_line(row['class'])}\t{row['probability']:.4f}"


def _one_line(text: str) -> str:
    """Spell out tabs, line breaks and terminal escapes, which a name may hold."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)
