"""Stage ready."""

from pathlib import Path

from nas.console import run
from nas.files import PREPARED_DIRECTORY, read_json, write_json
from nas.settings import load
from nas.sources import prepare_if_stale
from stages.options import Data, Params, Runs


def main(params: Params = Path("params.yaml"), runs: Runs = Path("runs"), data: Data = PREPARED_DIRECTORY) -> None:
    """Prepare search.dataset if no data stage has, and write its fingerprint to RUNS/search_dataset.json."""
    settings = load(params)
    name = settings.search.dataset
    source_digest = read_json(runs / "inputs" / "sources" / f"{name}.json")["source_digest"]
    dataset = prepare_if_stale(settings, name, data, source_digest)
    write_json(runs / "search_dataset.json", {"fingerprint": dataset.fingerprint})


if __name__ == "__main__":
    run(main)
