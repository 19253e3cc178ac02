import csv
import html
import itertools
import json
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote

import made_up_runs
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.patches import PathPatch
from PIL import Image
from spaces import ATTENTION_SPACE, DARTS_SPACE

from nas.errors import NasError
from nas.files import write_json
from nas.presets import merged, preset_values
from nas.reporting.cells import draw_cells
from nas.reporting.departures import departures_table
from nas.reporting.edges import edge_stories
from nas.reporting.escaping import latex, markdown
from nas.reporting.mistakes import Confusion, class_table
from nas.reporting.plots import Plot, label
from nas.reporting.publishing import list_dataset_files
from nas.reporting.records import Evaluation, SearchRecord
from nas.reporting.report import report_page
from nas.reporting.search_plots import draw_skips
from nas.reporting.tables import Table
from nas.reporting.training_plots import draw_accuracies, draw_errors
from nas.reporting.values import mean
from nas.settings import validate
from nas.space import random_genotype

ODD_DATASET = '=my $x$ <b>&"é_猫'
ODD_CLASSES = ["<script>alert(1)</script>", "=1+1", r"_a $\frac$ 50% #1 {x}", "[кот] | 猫 🦄 ~^`*", "it's -- ą"]


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def make_page(runs, method="ppcatt", size="smoke", changes=None, **evaluation):
    chosen = validate(merged(preset_values(method, size), changes or {}))
    made_up_runs.write_run(runs, chosen, **evaluation)
    return report_page(chosen, runs)


def tables(page):
    return {exhibit.name: exhibit for exhibit in page.exhibits if isinstance(exhibit, Table)}


def read_csv(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The report stage, run on odd names and two seeds, beside the results of a dataset that was dropped."""
    folder = tmp_path_factory.mktemp("project")
    changes = {
        "search": {"dataset": ODD_DATASET},
        "evaluate": {"datasets": [ODD_DATASET], "seeds": [0, 1]},
        "datasets": {ODD_DATASET: {"source": "photos"}},
    }
    values = merged(preset_values("ppcatt", "smoke"), changes)
    (folder / "params.yaml").write_text(json.dumps(values, ensure_ascii=False), "utf-8")
    made_up_runs.write_run(folder / "runs", validate(values), classes=ODD_CLASSES)
    made_up_runs.write_evaluation(folder / "runs", validate(values), "dropped", 0)
    without_torch = (
        "import sys, runpy; sys.modules['torch'] = None; runpy.run_module('stages.report', run_name='__main__')"
    )
    options = [
        f"--{name}={folder / file}"
        for name, file in (("params", "params.yaml"), ("runs", "runs"), ("reports", "reports"))
    ]
    command = [sys.executable, "-W", "error::UserWarning", "-c", without_torch, *options]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return folder


def test_page_needs_no_other_file_and_links_to_every_table_and_figure(project):
    reports = project / "reports"
    page = Parsed((reports / "index.html").read_text("utf-8"))
    assert not {tag for tag, _ in page.tags} & {"script", "link", "iframe", "b"}
    assert all(attributes["src"].startswith("data:image/png") for tag, attributes in page.tags if tag == "img")
    links = {unquote(attributes["href"]) for tag, attributes in page.tags if tag == "a"}
    files = {str(path.relative_to(reports)) for path in reports.glob("*/*")}
    placeholders = {f"tables/comparison-{ODD_DATASET}.{suffix}" for suffix in ("md", "csv", "tex")}
    assert files - placeholders == {link for link in links if link.startswith(("tables/", "figures/"))}
    assert {"figures/cells.png", "figures/cells.pdf", "tables/results.md", "tables/cost.tex"} <= files
    assert "dropped" not in "".join(page.texts)
    for path in reports.glob("figures/*.png"):
        assert np.asarray(Image.open(path).convert("L")).std() > 5, path


def test_report_writes_exactly_the_declared_outputs(tmp_path, monkeypatch):
    """For a run with no departure, mistake or `published` table. test_user_files.py covers a run that has them."""
    monkeypatch.setattr(Plot, "png", b"")  # only the names matter
    monkeypatch.setattr(Plot, "_render", lambda *_: b"")
    page = make_page(tmp_path / "runs", "darts", "paper", {"evaluate": {"datasets": ["cifar10"]}}, wrong=0)
    page.write(tmp_path / "reports")
    stages = yaml.safe_load((Path(__file__).parents[1] / "dvc.yaml").read_bytes())["stages"]
    dataset_files = {path.replace("${item}", "cifar10") for path in stages["publish"]["do"]["outs"]}
    assert dataset_files == {f"reports/{name}" for name in list_dataset_files("cifar10")}
    declared = dataset_files | {path for path in stages["report"]["outs"] if str(path).startswith("reports/")}
    assert {str(path.relative_to(tmp_path)) for path in tmp_path.glob("reports/*/*")} == declared


def test_results_are_the_mean_and_deviation_of_the_listed_runs(project):
    errors = [
        json.loads(path.read_text())["test_error"] for path in sorted(project.glob("runs/evaluate/=*/metrics.json"))
    ]
    (row,) = read_csv(project / "reports/tables/results.csv")
    assert float(row["Test error (%)"]) == pytest.approx(np.mean(errors), abs=0.006)
    assert float(row["Test error (%), deviation"]) == pytest.approx(np.std(errors, ddof=1), abs=0.006)
    assert [float(run["Test error (%)"]) for run in read_csv(project / "reports/tables/runs.csv")] == pytest.approx(
        errors
    )


def test_names_stay_text_in_html_markdown_and_csv(project):
    stem = project / f"reports/tables/class-errors-{ODD_DATASET}"
    assert {*ODD_CLASSES, ODD_DATASET} <= set(Parsed((project / "reports/index.html").read_text("utf-8")).texts)
    rendered = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(Path(f"{stem}.md").read_text("utf-8"))
    assert set(ODD_CLASSES) <= set(Parsed(rendered).texts)
    assert {row["Class"] for row in read_csv(Path(f"{stem}.csv"))} == set(ODD_CLASSES) - {"=1+1"} | {"'=1+1"}


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.text("ab1_*`[]()<>|&$~\\!#;é猫", min_size=1))
def test_any_name_reads_back_from_markdown(name):
    assert html.unescape(rendered := MarkdownIt().enable("strikethrough").renderInline(markdown(name))) == name
    assert "<" not in rendered


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"[a_b] 5% \x", r"{[}a\_b{]} 5\% {\textbackslash}x"),
        ("Größe ű --", r"Gr\"o{\ss}e \H{u} -{}-"),
        ("ąя", r"\unicodeletter{ą}{0105}\unicodeletter{я}{044F}"),
    ],
)
def test_latex_escaping(text, expected):
    assert latex(text) == expected


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_latex_compiles_alone_and_inside_a_document(project, tmp_path):
    for index, path in enumerate(sorted(project.glob("reports/tables/*.tex"))):
        shutil.copy(path, tmp_path / f"table{index}.tex")
    Table("long", "Long", {"": [{"Class": f"class {n}", "Number": n} for n in range(1000)]}).write(tmp_path)
    Table("latin", "Latin", {"": [{"Character": chr(code)} for code in range(0x180)]}).write(tmp_path)
    inputs = "".join(rf"\input{{{path.stem}}}" for path in sorted(tmp_path.glob("*.tex")))
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    (tmp_path / "paper.tex").write_text(rf"{preamble}\begin{{document}}{inputs}The end.\end{{document}}")

    def compiled(name):
        result = subprocess.run(
            ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", name],
            cwd=tmp_path,
            capture_output=True,
            check=False,
        )
        assert result.returncode == 0, result.stdout[-1000:]
        return subprocess.check_output(["pdftotext", "-layout", f"{name}.pdf", "-"], cwd=tmp_path, text=True)

    classes = compiled("table0")
    assert all(
        text in classes for text in ("<script>alert(1)</script>", "=1+1", r"$\frac$ 50% #1 {x}", "[U+732B]", "--")
    )
    paper = compiled("paper")
    assert all(text in paper for text in ("class 0", "class 999", "The end."))


def test_long_names_keep_both_ends():
    assert label("n01440764 tench, Tinca tinca, a fish 17", 12) == "n01440…sh 17"
    assert label("two\nlines") == "two lines"


@pytest.mark.parametrize(
    ("space", "nodes", "seed"),
    [(DARTS_SPACE, 4, 0), (DARTS_SPACE, 4, 1), (ATTENTION_SPACE, 6, 2), (("double_pool_3x3",), 1, 3)],
)
def test_no_label_of_a_cell_meets_another_or_a_line(space, nodes, seed):
    genotype = random_genotype(space, nodes, seed)
    figure = Plot("", "", "", lambda: draw_cells({"": genotype})).figure
    renderer, (axes,) = FigureCanvasAgg(figure).get_renderer(), figure.axes
    boxes = [text.get_window_extent(renderer) for text in axes.texts]
    drawn = sorted(text.get_text() for text in axes.texts if text.get_text() in space)
    assert drawn == sorted(op for op, _ in genotype.normal + genotype.reduce)
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))

    lines = [patch.get_path().transformed(axes.transData) for patch in axes.patches if isinstance(patch, PathPatch)]
    crossed = [sum(line.intersects_bbox(box, filled=False) for line in lines) for box in boxes]
    assert crossed == [text.get_text() in space for text in axes.texts]  # an operation sits on its own edge


def test_edges_tell_what_the_next_stage_lacks_and_what_the_cell_has(tmp_path):
    make_page(tmp_path)
    search = SearchRecord.read(tmp_path)
    stories = edge_stories(search, "reduce")
    logits = [json.loads((tmp_path / f"search{n}/alphas.json").read_text())["reduce"] for n in (1, 2, 3)]
    for story, first, second, third in zip(stories, *logits, strict=True):
        assert set(story.pruned_after(0)) == set(first["logits"]) - set(second["logits"])
        assert set(story.pruned_after(1)) == set(second["logits"]) - set(third["logits"])
        weights = np.exp(list(third["logits"].values()))
        assert [curve[-1] for curve in story.stages[2].values()] == pytest.approx(weights / weights.sum())
    assert tuple((story.chosen, story.source) for story in stories if story.chosen) == search.genotype.reduce


def test_class_errors_from_counts_made_by_hand():
    counts = np.array([[8, 0, 2, 0], [0, 0, 0, 0], [1, 2, 1, 0], [0, 0, 0, 5]])
    table = class_table("", "", Confusion(["cat", "unseen", "dog", "owl"], counts, runs=1))
    assert [table.texts(row) for row in table.rows] == [
        ["dog", "2", "4", "75.0", "unseen"],
        ["cat", "0", "10", "20.0", "dog"],
        ["owl", "3", "5", "0.0", "–"],
        ["unseen", "1", "0", "–", "–"],
    ]


@pytest.mark.parametrize(("classes", "wrong"), [(2, 0.0), (1000, 0.3)])
def test_class_figures_are_drawn_for_few_and_many_classes(tmp_path, classes, wrong):
    page = make_page(tmp_path, "darts", shape=(5000, 2000, 32, classes), wrong=wrong)
    plots = {plot.name.partition("-")[0]: plot for plot in page.exhibits if isinstance(plot, Plot)}
    assert plots["class"].png.startswith(b"\x89PNG") and plots["confusion"].png.startswith(b"\x89PNG")
    assert ("mistakes" in plots) == (wrong > 0)
    assert len(tables(page)["class-errors-fashion-mnist-sample"].rows) == classes


def test_a_small_run_says_so_and_lists_what_differs(tmp_path):
    page = make_page(tmp_path, changes={"stage3": {"p": 0.9}})
    assert "smaller than the paper's" in page.verdict
    assert "6 epochs of 16 images" in page.reasons[0] and "75 epochs of 25,000" in page.reasons[0]
    rows = {row["Setting"]: (row["This run"], row["The paper"]) for row in tables(page)["departures"].rows}
    assert rows["stage3.p"] == ("0.9", "0.75")
    assert "stage2.p" not in rows and not any(key.startswith("evaluate_large") for key in rows)


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({}, "paper's settings throughout"),
        ({"search": {"lr": 0.5}}, "differs"),
        ({"method": "mine"}, "not a published method"),
    ],
)
def test_a_full_run_stands_beside_the_published_ones(tmp_path, changes, verdict):
    page = make_page(tmp_path, "dam-darts", "paper", changes | {"evaluate": {"datasets": ["cifar10"]}})
    assert verdict in page.verdict
    measured, *published = tables(page)["comparison-cifar10"].groups.values()
    assert [row["Source"].partition(",")[0] for row in measured] == ["measured"]
    assert all(row["Source"].url.startswith("https://") for rows in published for row in rows)
    assert [row["Test error (%)"].text for row in published[-1] if row["Method"] == "PPCAtt-NAS"] == ["2.51 ± 0.08"]


@pytest.mark.parametrize("dataset", ["fashion-mnist-sample", "cifar10"])
def test_a_sample_never_stands_beside_published_results_whatever_its_name(tmp_path, dataset):
    found = tables(make_page(tmp_path, changes={"evaluate": {"datasets": [dataset]}}, shape=made_up_runs.SAMPLE))
    assert [name for name, table in found.items() if table.citations] == ["published"]
    assert all(row["Source"] in found["published"].citations for row in found["published"].rows)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({}, []),
        ({"device": "NVIDIA H100"}, [("bfloat16 if the GPU supports it", "float32")]),
        ({"device": "NVIDIA H100", "precision": "bfloat16"}, [("bfloat16", "float32")]),
        ({"device": "Tesla T4", "precision": "float32"}, []),
    ],
)
def test_departures_list_the_precision_of_the_evaluation(tmp_path, record, expected):
    paper = validate(preset_values("ppcatt"))
    write_json(tmp_path / "run.json", made_up_runs.provenance("cifar10", 0, made_up_runs.SHAPES["cifar10"], **record))
    table = departures_table(paper, paper, [Evaluation(tmp_path, "cifar10", 0)])
    assert [(row["This run"], row["The paper"]) for row in table.rows] == expected


def test_figures_draw_every_series(tmp_path):
    assert make_page(tmp_path, changes={"method": "mine"}).title == "Custom method “mine” on fashion-mnist-sample"
    names, runs = [f"method {index}" for index in range(10)], [Evaluation.under(tmp_path, "fashion-mnist-sample", 0)]
    curves = draw_accuracies({name: {"sample": runs} for name in names}).axes[0].lines
    assert [line.get_label() for line in curves] == names
    assert len({(line.get_color(), line.get_linestyle()) for line in curves}) == len(names)
    assert [points.get_label() for points in draw_errors(dict.fromkeys(names, runs)).axes[0].collections] == names
    assert [axes.get_title() for axes in draw_skips(dict.fromkeys(names, SearchRecord.read(tmp_path))).axes] == names


def test_a_missing_record_is_named(tmp_path):
    make_page(tmp_path)
    more_seeds = validate(merged(preset_values("ppcatt", "smoke"), {"evaluate": {"seeds": [0, 7]}}))
    with pytest.raises(NasError, match=re.escape("fashion-mnist-sample-7/") + r"\w+\.json is missing"):
        report_page(more_seeds, tmp_path)


def test_a_deviation_needs_two_runs():
    assert [mean(errors).text for errors in ([], [3.0], [2.0, 4.0])] == ["not run", "3.00", "3.00 ± 1.41"]
