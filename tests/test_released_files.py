"""The current code opens what release 0.1.0 stored."""

import csv

import pytest
import torch
from projects import RELEASE_FIXTURES
from torch.testing import assert_close

from nas.deploy import load_model
from nas.files import read_json
from nas.presets import preset_values
from nas.presets.consistency import check_consistency
from nas.reporting.plots import Plot
from nas.reporting.report import report_page
from nas.settings import load, validate
from nas.space import OPERATIONS, Alphas, Candidates, Genotype, derive, prune

RUNS = RELEASE_FIXTURES / "runs"
EXPECTED_LOGITS = read_json(RELEASE_FIXTURES / "logits.json")


def create_images(channels, size):
    pixels = torch.arange(4 * channels * size**2) * 37 % 101 / 100
    return pixels.view(4, channels, size, size) * torch.tensor([0.25, 0.5, 0.75, 1]).view(4, 1, 1, 1)


def read_rows(path):
    return list(csv.reader(path.read_text(encoding="utf-8").splitlines()))[1:]  # headings may be reworded


@pytest.mark.parametrize("model_directory", EXPECTED_LOGITS)
def test_model_gives_its_recorded_logits(model_directory, monkeypatch):
    monkeypatch.setenv("NAS_KERNELS", "torch")  # saves compiling; the other back ends are tested against this one
    monkeypatch.setitem(OPERATIONS, "conv_3x3", "user_operations:Conv3")
    network = load_model(RELEASE_FIXTURES / model_directory).network
    logits = network(create_images(network.task.channels, network.task.size))
    assert_close(logits, torch.tensor(EXPECTED_LOGITS[model_directory]), rtol=1e-4, atol=1e-4)


def test_parameter_file_validates():
    settings = load(RELEASE_FIXTURES / "params.yaml")
    check_consistency(settings)
    assert settings == validate(preset_values("ppcatt", "quick"))


def test_search_records_give_the_stored_candidates_and_genotype():
    settings = load(RELEASE_FIXTURES / "runs-params.yaml")
    for number in (1, 2):
        candidates = prune(Alphas.read(RUNS / f"search{number}/alphas.json"), settings.stage(number + 1).o)
        assert candidates == Candidates.read(RUNS / f"prune{number}/ops.json")
    assert derive(Alphas.read(RUNS / "search3/alphas.json")) == Genotype.read(RUNS / "genotype.json")


def test_report_of_a_stored_run_has_the_same_tables(tmp_path, monkeypatch):
    # Every figure is drawn, but not rasterized, which takes most of the time and reads no record.
    monkeypatch.setattr(Plot, "_render", lambda plot, *_: str(len(plot.figure.axes)).encode())
    report_page(load(RELEASE_FIXTURES / "runs-params.yaml"), RUNS).write(tmp_path)
    expected = {path.name: read_rows(path) for path in RELEASE_FIXTURES.glob("tables/*.csv")}
    assert "results.csv" in expected
    assert {name: read_rows(tmp_path / "tables" / name) for name in expected} == expected
