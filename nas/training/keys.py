"""Names a run after all that its result depends on, so that it is resumed or reused only when that is safe."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

TRAINING_CODE = (
    *(f"nas/{package}/**/[!.]*.py" for package in ("datasets", "kernels", "models", "space", "training")),
    *(f"stages/{script}.py" for script in ("search", "prune", "derive", "evaluate")),
)


def run_key(inputs: Any) -> str:
    """The same for two runs exactly when they have the same inputs and code."""
    return digest([inputs, code_digest()])


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@cache  # the code that this process runs stays the same, even if its files are edited
def code_digest(project: Path = Path(__file__).parents[2]) -> str:
    files = [path for pattern in TRAINING_CODE for path in project.glob(pattern)]
    return digest({str(path.relative_to(project)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files})
