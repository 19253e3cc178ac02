"""Stage derive."""

from pathlib import Path

from nas.console import say, warn
from nas.settings import load
from nas.space import Alphas, derive, skip_warning
from stages.guards import run_stage
from stages.options import Params, Runs


def main(params: Params = Path("params.yaml"), runs: Runs = Path("runs")) -> None:
    """Turn the last search's logits into the two cells, genotype.json."""
    max_skips = load(params).derive.max_skips
    alphas = Alphas.read(runs / "search3" / "alphas.json")
    genotype = derive(alphas, max_skips)
    # A limit that struck nothing is left out, so that the same cells give the same file and are not trained again.
    genotype.write(runs / "genotype.json", max_skips=None if genotype == derive(alphas) else max_skips)
    say(genotype.to_text())
    say(f"Skips in the normal cell: {genotype.skips} (limit: {'none' if max_skips is None else max_skips})")
    if warning := skip_warning(genotype):
        warn(warning)


if __name__ == "__main__":
    run_stage(main)
