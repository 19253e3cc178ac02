"""Refuses parameters that would have no effect on the run that they appear to describe."""

from nas.errors import NasError
from nas.presets.method_names import get_method_name
from nas.presets.values import load_preset, preset_names, spelt
from nas.settings import Recipe, Settings, is_large


def check_consistency(settings: Settings) -> None:
    get_method_name(settings)
    _check_unused_recipe(settings)


def _check_unused_recipe(settings: Settings) -> None:
    """When only `evaluate_large` is used, a value of `evaluate` must be a preset's or agree with it."""
    if not all(is_large(settings.get_image_size(name)) for name in settings.evaluate.datasets):
        return
    unused, used = settings.evaluate.model_dump(), settings.evaluate_large.model_dump()
    methods = [settings.method] if settings.method in preset_names("method") else preset_names("method")
    presets = [load_preset(method, size).evaluate.model_dump() for method in methods for size in preset_names("size")]
    closest = min(presets, key=lambda preset: sum(unused[key] != preset[key] for key in Recipe.model_fields))
    for key in Recipe.model_fields:
        if unused[key] not in (closest[key], used[key]):
            raise NasError(
                f"evaluate.{key} is {spelt(unused[key])}, which has no effect: every dataset in evaluate.datasets has "
                f"images over 64 pixels and takes evaluate_large.{key} ({spelt(used[key])}). Set that key instead, "
                f"and evaluate.{key} back to {spelt(closest[key])}"
            )
