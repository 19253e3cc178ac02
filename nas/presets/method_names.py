"""The name under which a run is shown. It follows from the settings, which the label `method` must not contradict."""

import re
from difflib import get_close_matches

from nas.errors import NasError
from nas.presets.values import load_preset, preset_names
from nas.settings import STAGES, Settings

# Each published method's label, and its name in reports and in published.csv.
METHODS = {
    "ppcatt": "PPCAtt-NAS",
    "p-darts": "P-DARTS",
    "darts": "DARTS (first order)",
    "darts-v2": "DARTS (second order)",
    "pc-darts": "PC-DARTS",
    "attss-darts": "ATTSS-DARTS",
    "dam-darts": "DAM-DARTS",
}
MIN_TYPO_SIMILARITY = 0.88  # ppcat is a typo of ppcatt; darts-v3 and my-darts are labels of their own


def get_method_name(settings: Settings) -> str:
    """Raises NasError if `method` is a typo of a published method, or the settings are closer to another one."""
    label = settings.method
    if label not in METHODS:
        _reject_typo(label)
        return f"Custom method “{label}”"
    features = _get_features(settings)
    differences = {method: features.items() - _get_features(load_preset(method)).items() for method in METHODS}
    closest = min(differences, key=lambda method: len(differences[method]))
    if len(differences[closest]) < len(differences[label]):
        names = ", ".join(sorted(name for name, _ in differences[label]))
        raise NasError(
            f"method is {label}, but it is only a label, and the settings are closer to {closest} (they differ from "
            f"{label} in {names}). Run `nas preset {label} SIZE` to select that method, or set method to {closest} "
            "or to a label of your own"
        )
    return f"Variant of {METHODS[label]}" if differences[label] else METHODS[label]


def _get_features(settings: Settings) -> dict[str, bool]:
    """What distinguishes the published methods at every size."""
    trained_stages = [stage for stage in map(settings.stage, STAGES) if stage.t]
    switches = {"node_attention", "edge_attention", "edge_normalisation", "second_order"}
    return {
        "progressive stages": len(trained_stages) > 1,
        "partial channels": any(stage.p < 1 for stage in trained_stages),
        "attention operations": bool({"cbam", "bam"} & set(settings.search.operations)),
        **{f"search.{key}": value for key, value in settings.search.model_dump(include=switches).items()},
    }


def _reject_typo(label: str) -> None:
    def normalize(name: str) -> str:
        return re.sub(r"[\W_]", "", name.casefold())

    spellings = {normalize(spelling): method for method, name in METHODS.items() for spelling in (method, name)}
    matches = get_close_matches(normalize(label), spellings, n=1, cutoff=MIN_TYPO_SIMILARITY)
    if matches and label not in preset_names("method"):
        method = spellings[matches[0]]
        raise NasError(
            f"method is {label!r}; did you mean {method}? Run `nas preset {method} SIZE` to select it, "
            "or choose a label that does not resemble a published method's"
        )
