"""docs/results.md, and the runs behind it."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from projects import ROOT

from nas.errors import NasError
from nas.space import Genotype, read_cell
from nas.studies import evidence
from nas.studies.results_page import results_page
from stages.study import in_this_process


def test_the_page_and_the_shipped_cell_come_from_the_records():
    assert (ROOT / "docs/results.md").read_text(encoding="utf-8") == results_page(ROOT / "results")
    assert read_cell("ppcatt-cpu") == Genotype.read(ROOT / "results/searched-0/genotype.json")


def test_only_missing_runs_are_made_and_all_are_trained_alike(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(evidence, "SIZE", "smoke")
    pictures, records, calls = tmp_path / "pictures", tmp_path / "records", []
    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(40, 8, 8, 3), dtype=np.uint8)):
        (pictures / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(pictures / "ab"[index % 2] / f"{index}.png")

    def make(*names):
        def launch(script, arguments, options):
            calls.append(script)
            in_this_process(script, arguments, options)

        calls.clear()
        evidence.make_missing(names, pictures, records, tmp_path / "data", launch)
        return calls

    assert make("searched-1") == ["search", "prune", "search", "prune", "search", "derive", "evaluate"]
    assert make("searched-1", "random-3", "p-darts") == ["evaluate", "evaluate"]
    assert json.loads((records / "searched-1/search3/run.json").read_text())["seed"] == 1
    assert Genotype.read(records / "p-darts/genotype.json") == read_cell("p-darts")
    runs = [json.loads(path.read_text()) for path in records.glob("*/evaluate/*/run.json")]
    assert [(run["parameters"], run["seed"]) for run in runs] == [(runs[0]["parameters"], 0)] * 3
    page = results_page(records)
    assert "Nothing yet" in page and "Still to run: searched-0, random-0, random-1, random-2." in page
    with pytest.raises(NasError, match="did you mean random-"):
        make("randon-1")


@pytest.mark.parametrize(
    ("errors", "verdict", "partition_count"),
    [
        ([17, 18, 19, 20, 21, 22], "beat every random one", 1),
        ([17, 20.5, 19, 20, 21, 18], "no measurable advantage", 5),
    ],
)
def test_the_verdict_follows_an_exact_permutation_test(tmp_path, errors, verdict, partition_count):
    """`partition_count` of the 15 pairs of errors have a sum no larger than the first pair's."""
    for name, error in zip([*evidence.SEARCHED, *evidence.RANDOM], errors, strict=True):
        shutil.copytree(ROOT / "results/searched-0", tmp_path / name)
        (metrics,) = (tmp_path / name).glob("evaluate/*/metrics.json")
        metrics.write_text(json.dumps(json.loads(metrics.read_text()) | {"test_error": error}))
    page = results_page(tmp_path)
    assert verdict in page and f"such a result {100 * partition_count / 15:.0f}% of the time" in page
    assert f"{np.mean(errors[2:]) - np.mean(errors[:2]):.2f} points lower" in page


def test_a_collapse_to_skips_is_reported(tmp_path):
    shutil.copytree(ROOT / "results/searched-0", tmp_path / "searched-0")
    assert "No search collapsed" in results_page(tmp_path) and "too few updates" in results_page(tmp_path)
    alphas = tmp_path / "searched-0/search1/alphas.json"
    content = json.loads(alphas.read_text())
    for edge in content["normal"][:8]:
        edge["logits"]["skip_connect"] = 1.0
    alphas.write_text(json.dumps(content))
    assert "A search collapsed" in results_page(tmp_path) and "too few updates" not in results_page(tmp_path)
