"""Reads params.yaml, and turns whatever is wrong with it into one line."""

import re
import reprlib
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from nas.errors import NasError, suggest
from nas.files import read_text
from nas.settings.model import DatasetSource, Section, Settings

MAX_FILE_BYTES = 100_000

_EXPECTED = {"tuple_type": "a list, like [a, b]", "model_type": "a section of keys", "dict_type": "a section of keys"}


def load(path: Path | str = "params.yaml") -> Settings:
    """The settings in a file, all of them checked whichever stage asks."""
    return validate(read_yaml(path), path)


def read_yaml(path: Path | str) -> CommentedMap:
    """A file's keys with their comments and line numbers.

    DVC reads parameter files as YAML 1.2 with ruamel.yaml, so this does too. PyYAML would read 1e-5 as a string.
    """
    text = read_text(path, MAX_FILE_BYTES)
    try:
        with warnings.catch_warnings(action="ignore"):
            document = YAML().load(text)
    except MarkedYAMLError as error:
        if pasted := re.search(r"^[^#\n]*\N{NO-BREAK SPACE}", text, re.MULTILINE):
            line = text.count("\n", 0, pasted.start()) + 1
            raise NasError(f"{path}, line {line}: YAML takes a plain space here, not a non-breaking one") from None
        raise NasError(f"{path}, line {error.problem_mark.line + 1}: {_syntax_problem(error)}") from None
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError, RecursionError) as error:
        raise NasError(f"{path} is not valid YAML: {str(error).partition(chr(10))[0]}") from None
    if not isinstance(document, CommentedMap):
        raise NasError(f"{path} holds no parameters: it should have lines like `seed: 0`")
    return document


def validate(values: Mapping[str, Any], origin: Path | str = "params.yaml") -> Settings:
    return validate_as(Settings, values, origin)


def validate_as[S: Section](model: type[S], values: Mapping[str, Any], origin: Path | str) -> S:
    try:
        return model.model_validate(values)
    except ValidationError as failure:
        errors = failure.errors()
    # A misspelt key also leaves the right one missing, and the misspelling is the better clue.
    error = min(errors, key=lambda error: error["type"] != "extra_forbidden")
    line = _line(values, error["loc"])
    raise NasError(f"{origin}{f', line {line}' if line else ''}: {_value_problem(model, error)}")


def _syntax_problem(error: MarkedYAMLError) -> str:
    problem = str(error.problem)
    if isinstance(error, DuplicateKeyError):
        return f"the key {problem.removeprefix('found duplicate key ').partition(' with value')[0]} is repeated"
    if "'\\t'" in problem:
        return "YAML takes spaces here, not a tab"
    return " ".join(f"{error.context or 'not valid YAML'}: {problem}".split())


def _value_problem(model: type[Section], error: ErrorDetails) -> str:
    path = [part for part in error["loc"] if isinstance(part, str) and part != "[key]"]
    key = ".".join(part if part.isprintable() else repr(part) for part in path)
    value = error["input"]
    found = "empty" if value is None else "a section" if isinstance(value, Mapping) else _brief(value)
    match error["type"]:
        case "extra_forbidden":
            return f"{key} is not a parameter; {suggest(path[-1], _section(model, path[:-1]).model_fields)}"
        case "missing":
            return f"{key} is missing"
        case "value_error":
            reason = error["msg"].removeprefix("Value error, ")
            return f"{key}: {reason}" if key else reason
        case kind if kind in _EXPECTED:
            return f"{key} should be {_EXPECTED[kind]}, but is {found}"
        case "string_type" if isinstance(value, int | float):
            return f"{key} should be text, so put {found} in quotes"
        case _:
            return f"{key} {error['msg'].removeprefix('Input ').partition(', unable')[0]}, but is {found}"


def _brief(value: Any) -> str:
    return "a list" if isinstance(value, list) else reprlib.repr(value)


def _section(model: type[Section], path: Sequence[str]) -> type[Section]:
    if not path:
        return model
    section = model.model_fields[path[0]].annotation
    return section if isinstance(section, type) and issubclass(section, Section) else DatasetSource


def _line(values: Any, path: Sequence[str | int]) -> int | None:
    """The line of the deepest key on `path` that the file has."""
    line = None
    for part in path:
        if not isinstance(values, CommentedMap) or part not in (values.lc.data or {}):
            break
        line, values = values.lc.key(part)[0] + 1, values[part]
    return line
