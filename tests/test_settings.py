"""params.yaml: what is accepted, what is refused and how, and the presets."""

import re
import shutil
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from projects import RELEASE_FIXTURES, ROOT, command, nas
from spaces import ATTENTION_SPACE, DARTS_SPACE

from nas.errors import NasError
from nas.files import read_json
from nas.presets import merged, preset_names, preset_values
from nas.presets.editing import apply_preset, set_values, start_afresh
from nas.settings import DatasetSource, Settings, load, validate
from nas.space import OPERATIONS

# Not the project's own file, whose values and layout `nas preset` and `dvc exp run` change.
SHIPPED = (RELEASE_FIXTURES / "params.yaml").read_text(encoding="utf-8")
QUICK = preset_values("ppcatt", "quick")
KEYS = [(name, key) for name, section in QUICK.items() if isinstance(section, dict) for key in section]


@pytest.fixture
def params(tmp_path):
    (tmp_path / "params.yaml").write_text(SHIPPED, encoding="utf-8")
    return tmp_path / "params.yaml"


def comments(text):
    return re.findall("#.*", text)


def test_new_parameter_file_has_a_comment_on_every_key(tmp_path):
    path = shutil.copyfile(ROOT / "params.yaml", tmp_path / "params.yaml")
    start_afresh(path, "ppcatt", "quick", {})
    assert load(path) == validate(QUICK)
    assert [line for line in path.read_text(encoding="utf-8").splitlines() if ":" in line and "#" not in line] == []


def add_recipe_field(project, declaration):
    """Copy the package into `project`, with one more line in the class Recipe."""
    shutil.copytree(ROOT / "nas", project / "nas", ignore=shutil.ignore_patterns("kernels"))
    schema = project / "nas/settings/model.py"
    schema.write_text(
        schema.read_text("utf-8").replace("    drop_path:", f"    {declaration}\n    drop_path:"), "utf-8"
    )


def test_field_with_a_default_reaches_presets_stages_and_parameter_file(params):
    project = params.parent
    add_recipe_field(project, 'nesterov: bool = Field(default=False, description="use Nesterov momentum")')
    command(project, sys.executable, ROOT / "stages/validate.py", PYTHONPATH=f"{project}:{ROOT}")
    assert read_json(project / "runs/inputs/recipe.json")["evaluate"]["nesterov"] is False
    output = nas(project, "preset", "darts", PYTHONPATH=str(project)).stdout
    assert "evaluate_large.nesterov: (missing) -> false" in output
    assert len(re.findall(r"\n  nesterov: false +# use Nesterov momentum\n  \w", params.read_text("utf-8"))) == 2


def test_required_field_missing_from_the_presets_fails_validation_and_names_them(params):
    project = params.parent
    add_recipe_field(project, "nesterov: bool")
    params.write_text(SHIPPED.replace("  drop_path:", "  nesterov: true\n  drop_path:"), encoding="utf-8")
    result = command(project, sys.executable, ROOT / "stages/validate.py", check=False, PYTHONPATH=f"{project}:{ROOT}")
    assert result.returncode and "in nas/presets: evaluate.nesterov is missing" in result.stdout


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (SHIPPED, "utf-8-sig"),
        (SHIPPED.replace("\n", "\r\n"), "utf-8"),
        (f"# Zoë's run\n{SHIPPED}", "utf-8"),
        ("---\n" + SHIPPED.replace("\n", "  \n").rstrip(), "utf-8"),
        (SHIPPED.replace("0.0003", "3E-4").replace("0.00003", "3e-05").replace("0.025", "'2.5e-2'"), "utf-8"),
        (SHIPPED.replace("true", "Yes").replace("false", "off").replace(": null", ":"), "utf-8"),
    ],
    ids=["bom", "crlf", "non-ascii", "spaces", "exponents", "switches"],
)
def test_it_does_not_matter_how_the_file_was_saved_or_spelt(params, text, encoding):
    params.write_bytes(text.encode(encoding))
    assert load(params).model_dump_json() == validate(QUICK).model_dump_json()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  alpha_lr:", "  alfa_lr:", "search.alfa_lr is not a parameter; did you mean alpha_lr"),
        ("evaluate_large:", "evaluate-large:", "did you mean evaluate_large"),
        ("derive:", "search:", 'the key "search" is repeated'),
        ("  c: 24", "  l: 24", 'the key "l" is repeated'),
        ("  p: 0.75", "  p: abc", "stage3.p should be a valid number, but is 'abc'"),
        ("  p: 0.75", "  p: 0,75", "stage3.p should be a valid number"),
        ("  p: 0.75", "  p: 75", "stage3.p should be less than or equal to 1"),
        ("  p: 0.75", "  p: .nan", "stage3.p should be"),
        ("  t: 30", "  t: true", "stage3.t: should be a number"),
        ("  t: 30", "  t: 2.5", "stage3.t should be a valid integer"),
        ("  t: 30", "\tt: 30", "not a tab"),
        ("  t: 30", "  t:\xa030", "not a non-breaking one"),
        ("  lr: 0.025", "  lr:", "search.lr should be a valid number, but is empty"),
        ("  device: auto", "  device: gpu", "runtime.device should be 'auto', 'cpu', 'cuda' or 'mps'"),
        ("cifar10: {source", "cifar10: {sorce", "datasets.cifar10.sorce is not a parameter; did you mean source"),
    ],
)
def test_a_slip_is_named_with_its_key_and_line(params, old, new, message):
    params.write_text(SHIPPED.replace(old, new, 1), encoding="utf-8")
    line = SHIPPED[: SHIPPED.index(old)].count("\n") + 1
    with pytest.raises(NasError, match=f"params.yaml, line {line}: .*{re.escape(message)}"):
        load(params)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"stage1": {"t": 5}}, ["stage1.t", "search.warmup"]),
        ({"stage3": {"t": 10}}, ["stage3.t", "search.warmup"]),
        ({"stage3": {"t": 0}}, ["stage3.t"]),
        ({"stage2": {"l": 9}}, ["stage2.u", "stage2.l"]),
        ({"stage1": {"o": 7}}, ["stage1.o", "must be 8", "search.operations"]),
        ({"stage1": {"t": 0}}, ["stage2.o", "must be 8", "stage1.t"]),
        ({"stage2": {"t": 0}}, ["stage3.o", "must be 5", "stage2.t"]),
        ({"stage3": {"o": 6}}, ["stage3.o", "stage2.o"]),
        ({"stage3": {"o": 1}}, ["stage3.o", "none"]),
        ({"search": {"final_lr": 0.1}}, ["search.final_lr", "search.lr"]),
        ({"search": {"operations": ["sep_conv_3"]}}, ["search.operations", "did you mean sep_conv_3x3"]),
        ({"search": {"dataset": "cifar-10"}}, ["search.dataset", "did you mean cifar10"]),
        ({"evaluate": {"seeds": [1, 1]}}, ["evaluate.seeds", "1 twice"]),
        ({"evaluate": {"seeds": 3}}, ["evaluate.seeds", "a list"]),
        ({"evaluate": {"datasets": []}}, ["evaluate.datasets", "empty"]),
        ({"evaluate": {"batch_size": 1}}, ["evaluate.batch_size"]),
        ({"evaluate": {"datasets": ["imagenet"]}}, ["image-net.org", "datasets.imagenet.source"]),
        ({"evaluate_large": {"warmup": 10}}, ["evaluate_large.warmup", "evaluate_large.epochs"]),
        ({"datasets": {"fashion-mnist-sample": {"source": "~/photos"}}}, ["source", "full path"]),
        *[({"datasets": {name: {"source": "x"}}}, [repr(name)]) for name in ("bob's", "../up", "v1.2", "-x", "a\nb")],
    ],
)
def test_values_that_cannot_work_together_are_refused_by_name(changes, words):
    with pytest.raises(NasError) as error:
        validate(merged(QUICK, changes))
    assert [word for word in words if word not in str(error.value)] == []


@given(
    st.sampled_from(KEYS),
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
        max_leaves=3,
    ),
)
def test_any_value_is_either_kept_or_refused_in_one_line_with_its_key(place, value):
    section, key = place
    try:
        settings = validate(QUICK | {section: QUICK[section] | {key: value}})
    except NasError as error:
        assert f"{section}.{key}" in str(error) and "\n" not in str(error)
    else:
        assert validate(settings.model_dump(mode="json")) == settings


@pytest.mark.parametrize(
    "text",
    [
        "",
        "- a list",
        "- " * 2000,
        "seed: !!python/object/apply:os.getcwd []",
        SHIPPED + "#" * 100_000,
        "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(40)),
    ],
    ids=["empty", "list", "deep", "code", "large", "aliases"],
)
def test_what_is_no_parameter_file_is_refused(params, text):
    params.write_text(text, encoding="utf-8")
    with pytest.raises(NasError, match=r"params\.yaml[^\n]{,200}$"):
        load(params)


# l/u/c/t/o/p/dropout of each stage that trains; batch, warm-up, lr, final lr, α's lr; switches; final batch, drop path
PAPERS = {
    "ppcatt": ("5/3/8/20/8/0.25/0 11/9/16/25/5/0.5/0.4 17/15/24/30/3/0.75/0.7", "128/10/0.025/0/0.0006", "node_attention", "128/0.3"),  # noqa: E501
    "p-darts": ("5/3/16/25/8/1/0.1 11/9/16/25/5/1/0.4 17/15/16/25/3/1/0.7", "96/10/0.025/0/0.0006", "", "128/0.3"),
    "darts": ("8/6/16/50/8/1/0", "64/0/0.025/0.001/0.0003", "", "96/0.2"),
    "darts-v2": ("8/6/16/50/8/1/0", "64/0/0.025/0.001/0.0003", "second_order", "96/0.2"),
    "pc-darts": ("8/6/16/50/8/0.25/0", "256/15/0.1/0/0.0006", "edge_normalisation", "96/0.3"),
    "attss-darts": ("8/6/16/50/8/0.25/0", "256/15/0.1/0/0.0006", "", "96/0.3"),
    "dam-darts": ("8/6/16/50/8/0.25/0", "256/15/0.1/0/0.0006", "edge_attention", "96/0.3"),
}  # fmt: skip


@pytest.mark.parametrize("method", preset_names("method"))
def test_each_method_has_its_papers_values_and_is_valid_at_every_size(method):
    def row(*values):
        return "/".join(f"{value:g}" for value in values)

    def switches(search):
        return " ".join(key for key, value in search if value is True and key != "flip")

    paper = validate(preset_values(method, "paper"))
    search, stages = paper.search, [paper.stage(n) for n in (1, 2, 3)]
    assert PAPERS[method] == (
        " ".join(row(*stage.model_dump().values()) for stage in stages if stage.t),
        row(search.batch_size, search.warmup, search.lr, search.final_lr, search.alpha_lr),
        switches(search),
        row(paper.evaluate.batch_size, paper.evaluate.drop_path),
    )
    assert search.operations == (ATTENTION_SPACE if method in ("attss-darts", "dam-darts") else DARTS_SPACE)
    assert paper.derive.max_skips == (2 if method == "p-darts" else None)
    assert (search.dataset, paper.evaluate.datasets) == ("cifar10", ("cifar10", "cifar100", "fashion-mnist"))
    for size in preset_names("size"):
        sized = validate(preset_values(method, size))
        assert [sized.stage(n).t > 0 for n in (1, 2, 3)] == [stage.t > 0 for stage in stages]
        assert switches(sized.search) == switches(search)


def test_a_preset_keeps_comments_reports_changes_and_leaves_no_trace(params):
    apply_preset(params, "ppcatt", "quick")  # adds the newer keys
    mine = params.read_text(encoding="utf-8").replace("  seeds:", "  # five, for the paper\n  seeds:")
    params.write_text(mine, encoding="utf-8")
    changes = apply_preset(params, "dam-darts", "paper")
    assert {"stage1.t: 20 -> 0", "search.images_per_epoch: 128 -> null"} <= set(changes)
    assert load(params) == validate(preset_values("dam-darts", "paper"))
    assert validate(yaml.safe_load(params.read_text(encoding="utf-8"))) == load(params)
    assert comments(params.read_text(encoding="utf-8")) == comments(mine)
    assert apply_preset(params, "dam-darts", "paper") == []
    apply_preset(params, "ppcatt", "quick")
    assert params.read_text(encoding="utf-8") == mine


def test_a_preset_keeps_the_users_dataset_and_what_suits_it(params):
    name, source = 'my "$digits" 数', "/home/zoë/my: #1 digits"
    set_values(
        params,
        {
            "datasets": {name: {"source": source, "size": 28}},
            "search": {"dataset": name, "flip": False},
            "evaluate": {"datasets": [name], "seeds": [3, 4], "flip": False},
            "runtime": {"device": "cpu"},
        },
    )
    apply_preset(params, "darts", "paper")
    settings = load(params)
    assert (settings.search.dataset, settings.evaluate.datasets, settings.evaluate.epochs) == (name, (name,), 600)
    assert settings.datasets[name] == DatasetSource(source=source, size=28)
    assert (settings.search.flip, settings.evaluate.flip, settings.evaluate.cutout) == (False, False, 0)
    assert (settings.evaluate.seeds, settings.runtime.device) == ((3, 4), "cpu")


def test_a_preset_repairs_values_but_writes_nothing_when_it_fails(params):
    apply_preset(params, "ppcatt", "quick")  # adds the newer keys
    complete_text = params.read_text(encoding="utf-8")
    params.write_text(complete_text.replace("p: 0.75", "p: abc").replace("  nodes: 4", ""), encoding="utf-8")
    assert apply_preset(params, "ppcatt", "quick") == ["stage3.p: abc -> 0.75", "search.nodes: (missing) -> 4"]
    params.write_text(SHIPPED + "sede: 1\n", encoding="utf-8")
    for method, message in (("darts", "did you mean seed"), ("pdarts", "did you mean p-darts")):
        with pytest.raises(NasError, match=message):
            apply_preset(params, method, "paper")
    assert params.read_text(encoding="utf-8") == SHIPPED + "sede: 1\n"


def test_the_manual_lists_exactly_the_parameters_presets_and_operations():
    def first_column(page, heading):
        text = (ROOT / "docs" / page).read_text(encoding="utf-8")
        section = text.split(f"\n## {heading}")[1].split("\n## ")[0]
        return {name for cell in re.findall(r"^\| (.*?) \|", section, re.M) for name in re.findall("`(.*?)`", cell)}

    sections = {name: field.annotation for name, field in Settings.model_fields.items()} | {"datasets": DatasetSource}
    headings = {
        f"`{name}`": sections[name] for name in ("stage1", "search", "derive", "evaluate", "runtime", "datasets")
    }
    for heading, section in {"Top level": Settings, **headings}.items():
        described = {name for name, field in section.model_fields.items() if field.description}
        assert first_column("parameters.md", heading) | described == set(section.model_fields)
    assert first_column("parameters.md", "Presets") == set(preset_names("size"))
    assert first_column("methods.md", "The seven methods") == set(preset_names("method"))
    assert first_column("methods.md", "Operations") == set(OPERATIONS)


def test_changing_a_presets_values_leaves_the_preset_alone():
    before = repr(preset_values("ppcatt", "smoke"))
    values = preset_values("ppcatt", "smoke")
    values["search"]["operations"].clear()
    values["stage1"]["l"] = 99
    assert repr(preset_values("ppcatt", "smoke")) == before
