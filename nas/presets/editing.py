"""Changes values in params.yaml and leaves its comments and layout alone."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from nas.files import write_text
from nas.presets.values import dotted, merged, preset_values, spelt
from nas.settings import BUILT_IN_DATASETS, Runtime, Settings, is_large, validate
from nas.settings.catalogue import get_image_size
from nas.settings.reading import read_yaml

COMMENT_COLUMN = 36  # of the comments in params.yaml
PRESET_IMAGE_SIZE = 32  # the side of the images for which the presets give `cutout`
# These describe the user's data, machine and experiment, not a method.
KEPT = {
    "search": ("flip", "precision"),
    "evaluate": ("seeds", "flip", "precision"),
    "evaluate_large": ("flip", "precision"),
    "runtime": tuple(Runtime.model_fields),
}


def apply_preset(path: Path, method: str, size: str) -> list[str]:
    """Write a preset into a parameter file, and return a line for each change."""
    values, current = preset_values(method, size), read_yaml(path)

    def section(name: str) -> Mapping[str, Any]:
        return found if isinstance(found := current.get(name), Mapping) else {}

    values["seed"] = current.get("seed", values["seed"])
    values["datasets"] = section("datasets") or values["datasets"]
    for name, keys in KEPT.items():
        values[name] |= {key: section(name)[key] for key in keys if key in section(name)}

    # Images that must not be mirrored, such as digits, and that have no cutout, must not gain one either.
    if section("evaluate").get("flip") is False and section("evaluate").get("cutout") == 0:
        values["evaluate"]["cutout"] = 0

    own = [name for name in section("datasets") if name not in BUILT_IN_DATASETS]
    if (searched := section("search").get("dataset")) in own:
        values["search"]["dataset"] = searched
    evaluated = section("evaluate").get("datasets")
    if isinstance(evaluated, list) and any(name in own for name in evaluated):
        values["evaluate"]["datasets"] = evaluated
    _scale_cutout(values)
    return set_values(path, values)


def start_afresh(path: Path, method: str, size: str, changes: Mapping[str, Any]) -> None:
    """Write a preset with some changes, and keep only the comments of what the file held before."""
    values, document = merged(preset_values(method, size), changes), read_yaml(path)
    _scale_cutout(values)
    _remove_other_keys(document, values)
    _write(path, document, values)


def _scale_cutout(values: dict[str, Any]) -> None:
    """Keep the cutout's fraction of the image for the user's own datasets, going by the smallest."""
    sizes = []
    for name in values["evaluate"]["datasets"]:
        if name not in BUILT_IN_DATASETS and isinstance(options := values["datasets"].get(name), Mapping):
            size = get_image_size(name, options.get("size"))
            if isinstance(size, int) and not is_large(size):  # validation reports a value of another type
                sizes.append(size)
    if sizes:
        values["evaluate"]["cutout"] = values["evaluate"]["cutout"] * min(sizes) // PRESET_IMAGE_SIZE


def _remove_other_keys(section: CommentedMap, values: Mapping[str, Any]) -> None:
    for key in list(section):
        if key not in values:
            del section[key]
        elif isinstance(section[key], CommentedMap) and isinstance(values[key], Mapping):
            _remove_other_keys(section[key], values[key])


def set_values(path: Path, values: Mapping[str, Any]) -> list[str]:
    """Set some or all values, and return a line for each change. A result that is not valid is not written."""
    return _write(path, read_yaml(path), values)


def write_yaml(path: Path, document: Mapping[str, Any]) -> None:
    yaml, text = YAML(), io.StringIO()
    yaml.width = 4096
    yaml.representer.add_representer(type(None), lambda r, _: r.represent_scalar("tag:yaml.org,2002:null", "null"))
    yaml.dump(document, text)
    write_text(path, text.getvalue())


def _write(path: Path, document: CommentedMap, values: Mapping[str, Any]) -> list[str]:
    descriptions = dict(dotted(Settings.collect_field_attribute("description")))
    changes = list(_update(document, values, "", descriptions))
    validate(document, path)
    if document != read_yaml(path):
        write_yaml(path.resolve(), document)
    return changes


def _update(
    section: CommentedMap, values: Mapping[str, Any], prefix: str, descriptions: Mapping[str, str]
) -> Iterator[str]:
    for key, new in values.items():
        if isinstance(new, Mapping) and key not in section:
            section[key] = CommentedMap()
        old = section.get(key)
        if isinstance(new, Mapping) and isinstance(old, CommentedMap):
            yield from _update(old, new, f"{prefix}{key}.", descriptions)
        elif key not in section or old != new:
            yield f"{prefix}{key}: {spelt(old) if key in section else '(missing)'} -> {spelt(new)}"
            if isinstance(old, list) and isinstance(new, list):
                _refill(old, new)
            elif key not in section and (description := descriptions.get(f"{prefix}{key}")):
                # Not last, since the lines between two sections are attached to the last key of the first.
                section.insert(max(len(section) - 1, 0), key, new)
                section.yaml_add_eol_comment(description, key, COMMENT_COLUMN)
            else:
                section[key] = new


def _refill(old: list[Any], new: list[Any]) -> None:
    """Change a list in place, which keeps its style and the comment lines that hang on its last item."""
    while len(old) > len(new):
        del old[0]
    while len(old) < len(new):
        old.insert(0, None)
    for index, item in enumerate(new):
        old[index] = item
