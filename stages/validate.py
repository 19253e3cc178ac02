"""Stage validate."""

from pathlib import Path

from nas.console import run
from nas.files import write_json
from nas.presets.consistency import check_consistency
from nas.presets.editing import write_yaml
from nas.settings import load
from nas.settings.stage_parameters import select_stage_parameters
from nas.settings.surroundings import check_surroundings
from nas.sources.source_digest import compute_source_digest
from stages.options import Params, Runs


def main(params: Params = Path("params.yaml"), runs: Runs = Path("runs")) -> None:
    """Check the parameters, and write a snapshot of them and of each dataset's source to RUNS/inputs."""
    settings, output_directory = load(params), runs / "inputs"
    check_consistency(settings)
    check_surroundings(settings)
    for name in settings.selected_datasets:
        source_digest = compute_source_digest(name, settings.datasets[name])
        write_json(output_directory / "sources" / f"{name}.json", {"source_digest": source_digest})
    for stage, parameters in select_stage_parameters(settings).items():
        write_json(output_directory / f"{stage}.json", parameters)
    write_yaml(output_directory / "params.yaml", settings.model_dump(mode="json"))


if __name__ == "__main__":
    run(main)
