"""The values of the presets, and writing them into params.yaml. No training stage depends on this folder."""

from nas.presets.values import dotted, load_preset, merged, preset_names, preset_values, spelt

__all__ = ["dotted", "load_preset", "merged", "preset_names", "preset_values", "spelt"]
