import csv
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import made_up_runs
import numpy as np
import pytest
import yaml

from nas.commands.studies import studies as count_runs
from nas.errors import NasError
from nas.files import read_json
from nas.presets import preset_values
from nas.presets.editing import write_yaml
from nas.reporting.plots import Plot
from nas.reporting.tables import Table
from nas.reporting.values import NOT_RUN, Citation, Number
from nas.settings import load, validate
from nas.sources.sample import prepare_sample
from nas.sources.writing import write_arrays
from nas.space import Candidates, Genotype
from nas.studies import ppcatt
from nas.studies.catalogue import STUDIES, papers_page, studies_named
from nas.studies.columns import DARTS, PPCATT
from nas.studies.lab import Lab
from nas.studies.ours import deviations_of
from nas.studies.plan import Plan
from nas.studies.running import in_new_processes, make, make_missing
from nas.studies.store import RunStore, StudyStep
from stages import study
from stages.study import in_this_process

ROOT = Path(__file__).parents[1]
SAMPLE = "fashion-mnist-sample"
CHOICES = {
    "size": "smoke", "datasets": [SAMPLE], "search_seed": 0, "seeds": [0], "random_cells": 2,
    "spread": {"search_seeds": [0, 1], "seeds": [0, 1]}, "overrides": {},
}  # fmt: skip


class Project:
    """The studies over made-up searches and trainings, with a list of those that were started."""

    def __init__(self, folder):
        self.folder, self.started = folder, []
        (folder / "params.yaml").write_text(yaml.safe_dump(preset_values("ppcatt", "smoke")))
        prepare_sample(folder / "data/prepared" / SAMPLE)

    def plan(self, **changes):
        (self.folder / "plan.yaml").write_text(yaml.safe_dump(CHOICES | changes))
        return Plan.read(self.folder / "plan.yaml", self.folder / "params.yaml")

    def store(self):
        return RunStore(self.folder / "data/prepared", self.folder / "runs")

    def make(self, *names, **changes):
        """Returns the searches and trainings that it took."""
        self.started = []
        make_missing(studies_named(names), self.plan(**changes), self.store(), self.launch)
        return self.started

    def exhibit(self, name, **changes):
        return Lab(STUDIES[name], self.plan(**changes), self.store()).exhibit

    def launch(self, script, arguments, options):
        settings, runs = validate(yaml.load(options["params"].read_text(), yaml.CSafeLoader)), options["runs"]
        if script == "search":
            (number,) = arguments
            whole = Candidates.whole(settings.search.operations, settings.search.nodes)
            candidates = whole if number == 1 else Candidates.read(runs / f"prune{number - 1}/ops.json")
            made_up_runs.write_search(runs, settings, number, candidates)
            self.started += [f"search{number}"] * (settings.stage(number).t > 0)
        elif script == "evaluate":
            made_up_runs.write_evaluation(runs, settings, *arguments)
            self.started.append("evaluate {} {}".format(*arguments))
        else:
            in_this_process(script, arguments, options)

    def add_dataset(self, name, shade=0):
        split = (np.full((4, 1, 8, 8), shade, np.uint8), np.array([0, 1, 0, 1]))
        write_arrays(self.folder / "data/prepared" / name, ["a", "b"], split, split)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_every_study_is_made_and_the_sample_stays_out_of_the_benchmarks(project):
    project.make()
    page = papers_page(project.plan(), project.store())
    html = page.write(project.folder / "papers").read_text("utf-8")
    assert "only checks the machinery" in html
    assert page.headlines[1].value == "33 of 33"  # 24 in one ablation, 4 in the other, 4 more methods and one more seed

    stages = yaml.safe_load((ROOT / "studies/dvc.yaml").read_text())["stages"]
    for kind, stage in ((Table, "table"), (Plot, "figure")):
        names = [exhibit.name for exhibit in page.exhibits if isinstance(exhibit, kind) and exhibit.name != "runs"]
        assert names == stages[stage]["foreach"]
        suffixes = ("md", "csv", "tex") if kind is Table else ("png", "pdf")
        paths = [project.folder / f"papers/{stage}s/{name}.{suffix}" for name in names for suffix in suffixes]
        assert all(path.stat().st_size for path in paths)
    assert all(f"`{name}`" in (ROOT / "docs/papers.md").read_text() for name in STUDIES)

    for table in (exhibit for exhibit in page.exhibits if isinstance(exhibit, Table) and exhibit.name != "runs"):
        for heading, row in ((heading, row) for heading, rows in table.groups.items() for row in rows):
            figures = [column for column, value in row.items() if isinstance(value, Number) and value != NOT_RUN]
            if figures and not isinstance(row["Source"], Citation):
                assert row["Source"] == "measured, smoke size"
                assert not re.search("CIFAR|Fashion-MNIST|ImageNet|published", heading + "".join(figures))
                assert any(SAMPLE in note for note in table.notes)

    # The page's stage writes all files again, to the same bytes.
    project.exhibit("ours-errors").write(project.folder)
    for name in ("ours-errors.png", "ours-errors.pdf"):
        assert (project.folder / name).read_bytes() == (project.folder / "papers/figures" / name).read_bytes()


def test_each_row_shows_the_training_of_its_own_search(project):
    project.make("ppcatt-table-2")
    errors = {
        Genotype.read(folder / "genotype.json"): read_json(folder / f"evaluate/{SAMPLE}-0/metrics.json")["test_error"]
        for folder in project.folder.glob("runs/training-*")
    }
    expected = {}
    for folder in project.folder.glob("runs/cells-*"):
        settings = load(folder / "params.yaml")
        added = (settings.stage1.t > 0) + (settings.stage3.p < 1) + settings.search.node_attention
        expected[added] = errors[Genotype.read(folder / "genotype.json")]
    shown = [row[f"Error on {SAMPLE} (%)"].value for row in project.exhibit("ppcatt-table-2").rows]
    assert shown == pytest.approx([expected[added] for added in range(4)])
    assert len(set(shown)) > 2


def test_what_was_not_run_says_so(project):
    assert project.exhibit("ppcatt-figure-5").endswith("not run.")
    project.make("ppcatt-table-1")
    table = project.exhibit("ppcatt-table-2")
    assert [row["Search (min)"] == NOT_RUN for row in table.rows] == [False, True, True, False]
    assert all(row[f"Error on {SAMPLE} (%)"] == NOT_RUN for row in table.rows)
    assert isinstance(project.exhibit("ppcatt-figure-5"), Plot)


def test_only_what_is_new_is_run(project):
    three_stages = ["search1", "search2", "search3"]
    assert project.make("ppcatt-table-1") == ["search3", *three_stages, *three_stages]
    assert [run for run in project.make("ppcatt-table-2") if "search" in run] == three_stages * 2
    assert project.make("ppcatt-table-2", "ppcatt-figure-5", "ppcatt-skips") == []
    assert set(project.make("ppcatt-table-2", seeds=[0, 5])) == {f"evaluate {SAMPLE} 5"}
    assert set(project.make("ppcatt-table-2", overrides={"evaluate.lr": 0.01})) == {f"evaluate {SAMPLE} 0"}
    assert [run for run in project.make("ppcatt-table-2", overrides={"stage3.p": 0.9}) if "search" in run] == [
        "search3"
    ] * 2
    assert project.make("ppcatt-table-2", overrides={"evaluate_large.lr": 0.01}) == []
    assert project.make("ppcatt-table-2") == []


def test_new_data_or_code_is_run_again(project, monkeypatch):
    project.add_dataset("cifar10")
    first = project.make("dam-darts-table-3", datasets=["cifar10"])
    assert first == ["search3", "evaluate cifar10 0"]
    project.add_dataset("cifar10", shade=9)
    assert project.make("dam-darts-table-3", datasets=["cifar10"]) == first
    monkeypatch.setattr("nas.training.keys.code_digest", lambda: "edited")
    assert project.make("dam-darts-table-3", datasets=["cifar10"]) == first


def test_changed_backend_gives_a_new_run_key(project):
    settings = project.plan().settings(PPCATT)
    changed = settings.model_copy(update={"runtime": settings.runtime.model_copy(update={"backend": "torch"})})
    assert project.store().search(settings)[0].folder != project.store().search(changed)[0].folder


def test_an_interrupted_search_goes_on_from_its_last_finished_stage(project):
    def fail_in_stage_2(script, arguments, options):
        if (script, *arguments) == ("search", 2) and load(options["params"]).method == "ppcatt":
            raise NasError("out of memory")
        project.launch(script, arguments, options)

    with pytest.raises(NasError, match="PPCAtt-NAS: out of memory"):
        make_missing(studies_named(["ppcatt-figure-5"]), project.plan(), project.store(), fail_in_stage_2)
    assert project.make("ppcatt-figure-5") == ["search2", "search3"]


def test_a_whole_benchmark_fills_its_own_rows_only(project):
    project.add_dataset("cifar100")
    chosen = {"datasets": [SAMPLE, "cifar100"], "seeds": [0, 1]}
    project.make("ppcatt-table-3", **chosen)
    groups = project.exhibit("ppcatt-table-3", **chosen).groups
    (cifar10,), (cifar100,) = groups["CIFAR-10, measured here"], groups["CIFAR-100, measured here"]
    errors = [read_json(path)["test_error"] for path in project.folder.glob("runs/*/evaluate/*/metrics.json")]
    assert cifar10["Test error (%)"] == NOT_RUN
    assert (cifar100["Runs"], cifar100["Test error (%)"].value) == (2, pytest.approx(np.mean(errors), abs=0.006))


@pytest.mark.parametrize("overrides", [{"stage3": {"p": 0.9}}, {"stage3.p": 0.9}])
def test_overrides_go_over_the_presets_and_under_the_varied_keys(project, overrides):
    plan = project.plan(overrides=overrides)
    assert [plan.settings(variant).stage3.p for variant in ppcatt.ABLATION] == [1, 1, 0.9, 0.9]
    assert "Overrides: stage3.p = 0.9." in project.exhibit("dam-darts-table-4", overrides=overrides).notes


def test_an_override_never_adds_a_stage(project):
    plan = project.plan(overrides={"stage1": {"t": 3}, "stage3": {"o": 2}})
    assert [(plan.settings(v).stage1.t, plan.settings(v).stage3.o) for v in (DARTS, PPCATT)] == [(0, 8), (3, 2)]


def test_the_space_ablation_is_the_full_cross_on_200_epochs(project):
    steps = [
        step
        for _, step in Lab(STUDIES["dam-darts-table-1"], project.plan(size="paper"), project.store()).steps.values()
    ]
    searches = [step.settings.search for step in steps if step.script == "search"]
    assert len({(search.operations, search.nodes, search.second_order) for search in searches}) == len(searches) == 24
    assert {(search.nodes, len(set(search.operations) - {"none"})) for search in searches} == {(4, 8), (6, 6)}
    assert {step.settings.evaluate.epochs for step in steps if step.script == "evaluate"} == {200}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"size": "qick"}, "did you mean quick"),
        ({"seds": [0]}, "seds is not a parameter"),
        ({"seeds": [0, 0]}, "seeds: lists 0 twice"),
        ({"datasets": ["cifar-10"]}, "did you mean cifar10"),
        ({"datasets": [SAMPLE, "imagenet"]}, "ImageNet cannot be downloaded"),
        ({"overrides": {"stage3": {"pp": 0.9}}}, "overrides.stage3.pp is not a parameter; did you mean stage3.p"),
        ({"overrides": {"stage3": {"p": 2}}}, "stage3.p should be less than or equal to 1"),
        ({"overrides": {"stage3": {"p": 0.5}, "stage3.p": 0.9}}, "twice"),
        ({"overrides": {"evaluate": {"seeds": [1]}}}, "use seeds"),
    ],
)
def test_invalid_plan_stops_the_stage_before_any_run(project, monkeypatch, changes, message):
    def fail_on_launch(script, *_):
        pytest.fail(f"stages.{script} was launched")

    monkeypatch.setattr(study, "in_this_process", fail_on_launch)
    monkeypatch.setattr(study, "in_new_processes", lambda launcher: fail_on_launch)
    monkeypatch.chdir(project.folder)
    write_yaml(project.folder / "plan.yaml", CHOICES | changes)
    with pytest.raises(NasError, match=message):
        study.main(plan=project.folder / "plan.yaml")


def test_the_two_spreads_are_told_apart():
    random = np.random.default_rng(0)
    errors = 5 + random.normal(0, 0.3, (20_000, 1)) + random.normal(0, 0.4, (20_000, 2))
    assert deviations_of(errors.tolist()) == pytest.approx((0.4, (0.3**2 + 0.4**2 / 2) ** 0.5, 0.3), abs=0.015)
    assert deviations_of([[1.0], [3.0]]) == (None, pytest.approx(2**0.5), None)


def test_the_launcher_starts_evaluations_and_names_stay_words(tmp_path):
    record = tmp_path / "words"
    launcher = shlex.join([sys.executable, "-c", f"import sys; open({str(record)!r}, 'w').write(sys.argv[3])"])
    in_new_processes(launcher)("evaluate", ['my $HOME "a" & b', 0], {"params": tmp_path})
    assert record.read_text() == 'my $HOME "a" & b'
    with pytest.raises(NasError, match="status 1"):
        in_new_processes("false")("evaluate", ["mine", 0], {"params": tmp_path})


def test_runs_are_counted_and_timed_before_starting(project, monkeypatch, capsys):
    monkeypatch.chdir(project.folder)
    project.plan(seeds=[0, 1, 2])
    count_runs(["dam-darts-table-2", "dam-darts-figure-7"], plan=Path("plan.yaml"))
    assert re.search(r"each run once +2 of 2 +9 of 9 +[\d.]+ (s|min)", capsys.readouterr().out)


def test_the_documented_command_remakes_table_2_with_real_runs(tmp_path):
    for name in ("nas", "stages"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in (
        "dvc.yaml",
        "data/dvc.yaml",
        "studies/dvc.yaml",
        ".dvc/config",
        ".dvc/.gitignore",
        ".dvcignore",
        ".gitignore",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / "params.yaml").write_text(yaml.safe_dump(preset_values("ppcatt", "quick")))
    (tmp_path / "studies/params.yaml").write_text(yaml.safe_dump(CHOICES))
    # Torch's own operations, since compiling kernels would take longer than these runs.
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "NAS_KERNELS": "torch",
    }

    def shell(command):
        result = subprocess.run(
            command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    shell("git init -q && git add -A && git -c user.name=Test -c user.email=test@example.org commit -qm Start")
    (command,) = re.findall(r"^dvc exp run .*", (ROOT / "docs/papers.md").read_text(), re.MULTILINE)
    shell(command)

    table = tmp_path / "reports/papers/tables/ppcatt-table-2"
    rows = list(csv.DictReader(table.with_suffix(".csv").read_text().splitlines()))
    errors = {read_json(path)["test_error"] for path in tmp_path.glob("studies/runs/*/evaluate/*/metrics.json")}
    assert len(rows) == 4
    assert {float(row[f"Error on {SAMPLE} (%)"]) for row in rows} == {round(error, 2) for error in errors}
    assert sorted(load(path).stage3.p for path in tmp_path.glob("studies/runs/search3-*/params.yaml")) == [
        0.9,
        0.9,
        1,
        1,
    ]
    assert "stage3.p = 0.9" in table.with_suffix(".md").read_text()
    assert "stage3.p = 0.9" in (tmp_path / "reports/papers/index.html").read_text("utf-8")
    run_files = {path: path.stat().st_mtime_ns for path in tmp_path.glob("studies/runs/**/*")}
    shell("dvc repro studies/dvc.yaml:table@ppcatt-table-2")
    assert {path: path.stat().st_mtime_ns for path in tmp_path.glob("studies/runs/**/*")} == run_files


@pytest.mark.parametrize("name", ["1e3", "08", "0o7", "no", "null", "2024-01-01"])
def test_a_run_is_given_dataset_names_that_look_like_other_values(name, tmp_path):
    values = preset_values("ppcatt", "smoke")
    values["datasets"][name], values["search"]["dataset"] = {"source": name}, name
    make(StudyStep(tmp_path, validate(values), calls=[]), tmp_path, in_this_process)
    assert load(tmp_path / "params.yaml") == validate(values)
