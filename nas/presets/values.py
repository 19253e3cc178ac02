"""Presets: a method's full settings from its paper, with a size on top."""

import json
from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from nas.errors import NasError, suggest
from nas.settings import Settings, validate


def preset_values(method: str, size: str = "paper") -> dict[str, Any]:
    """Every value of a params.yaml."""
    common = merged(Settings.collect_field_attribute("default"), _read("common"))
    paper = merged(common, _named("method", method))
    values = merged(paper, _named("size", size))
    # A size shortens what a method does; it never adds a stage or a warm-up that the method lacks.
    for section, key in (("stage1", "t"), ("stage2", "t"), ("search", "warmup")):
        if paper[section][key] == 0:
            values[section][key] = 0
    return deepcopy({"method": method, **values})  # its lists would be the cached files' own


def load_preset(method: str, size: str = "paper") -> Settings:
    return validate(preset_values(method, size), f"the preset {method} {size} in nas/presets")


def preset_names(kind: str) -> list[str]:
    """The names of each "method" or "size"."""
    return list(_read(f"{kind}s"))


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `base` with `changes` laid over it, section by section."""
    result = {**base, **changes}
    for key, value in result.items():
        if isinstance(value, Mapping):
            result[key] = merged(base.get(key, {}), changes.get(key, {}))
    return result


def dotted(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings as ("stage3.p", 0.75) pairs."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def spelt(value: Any) -> str:
    """A value as params.yaml spells it."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spelt, value))}]"
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _named(kind: str, name: str) -> dict[str, Any]:
    presets = _read(f"{kind}s")
    if name not in presets:
        raise NasError(f"{name!r} is not a {kind}; {suggest(name, presets)}")
    return dict(presets[name])


@cache
def _read(name: str) -> dict[str, Any]:
    # YAML 1.1, in which 1e-3 is a string: the presets write 0.001.
    return dict(yaml.load(Path(__file__).with_name(f"{name}.yaml").read_bytes(), yaml.CSafeLoader))
