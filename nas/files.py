"""Files that are written whole or not at all, and read within a size limit."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from nas.errors import NasError

FORMAT_VERSION = 1
# DVC deletes unrecorded files at an output's path, so outputs stay out of data/NAME, where users keep images.
PREPARED_DIRECTORY = Path("data/prepared")
NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# After a sign, a formula needs an operator, a call or a reference, or is arithmetic on numbers and cell addresses.
FORMULA = re.compile(
    r"""[=@\t\r] | [+-].*[(|!+*^&=<>[{"$:@] | [+-]([-/ ]*+([A-Z]{1,3}\d++|[\d.]++%?))+$""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


@contextmanager
def whole_file(path: Path | str) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` once the block has succeeded."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a full disk does not say which file it refused
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path | str, text: str) -> None:
    with whole_file(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def csv_text(rows: Sequence[Mapping[str, Any]]) -> str:
    """Rows as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: Any) -> Any:
        is_formula = isinstance(value, str) and FORMULA.match(value) and not NUMBER.fullmatch(value)
        return f"'{value}" if is_formula else value

    columns = list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(inert, columns))
    writer.writerows([inert(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def write_csv(path: Path | str, rows: Sequence[Mapping[str, Any]]) -> None:
    write_text(path, csv_text(rows))


def write_json(path: Path | str, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1, ensure_ascii=False) + "\n")


def read_text(path: Path | str, limit: int = 100_000_000) -> str:
    """The text of a UTF-8 file of at most `limit` bytes."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise NasError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit:
        raise NasError(f"{path} is larger than the limit of {limit:,} bytes")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise NasError(f"{path}, line {line}: not valid UTF-8; save the file in that encoding") from None


def read_json(path: Path | str) -> dict[str, Any]:
    return parse_json(read_text(path), path)


def parse_json(text: str, origin: Path | str) -> dict[str, Any]:
    """A JSON object without its format version, which must not be newer than ours."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        content: dict[str, Any] = {}
        for key, value in pairs:
            if key in content:
                raise NasError(f"{origin}: the key {key!r} is repeated")
            content[key] = value
        return content

    try:
        content = json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise NasError(f"{origin} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise NasError(f"{origin} must hold a JSON object, {{...}}")
    version = content.pop("format_version", 1)
    if not isinstance(version, int | float):
        raise NasError(f"{origin}: format_version must be a number, such as {FORMAT_VERSION}")
    if version > FORMAT_VERSION:
        raise NasError(
            f"{origin} has format version {version!r}, but this code reads up to {FORMAT_VERSION}: use a newer release"
        )
    return content


def get_project_root() -> Path:
    """The user's project, also from the temporary copy in which DVC runs a queued experiment."""
    return Path(os.environ.get("DVC_ROOT", ""))


def cache_folder() -> Path:
    """The user's cache, outside every project."""
    return user_cache_path("ppcatt-nas")
