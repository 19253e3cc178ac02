"""The README and the pages under docs/ lead somewhere, and their commands are ones that the programs accept.

The examples themselves run in test_deploy.py, test_pipeline.py and test_studies.py.
"""

import re
import shlex
from importlib import import_module

import pytest
import typer
import yaml
from dvc.cli import parse_args
from markdown_it import MarkdownIt
from projects import ROOT

from nas.presets import load_preset, merged, preset_names, preset_values
from nas.settings import validate

PAGES = [ROOT / "README.md", ROOT / "reports/README.md", *sorted(ROOT.glob("docs/*.md"))]


def tokens(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
    return [token for block in blocks for token in (block, *(block.children or []))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def commands(start):
    """Each whole command that starts so: those in shell or untagged blocks, and those in the README's text."""
    for page in PAGES:
        for token in tokens(page):
            is_shell_block = token.type in ("fence", "code_block") and token.info in ("", "sh", "bash")
            if is_shell_block or (token.type == "code_inline" and page == ROOT / "README.md"):
                lines = (line.strip(" &") for line in re.split(r"\n|&&| > ", token.content))
                lines = (re.sub(r"^(\w+=\S+ )+", "", line) for line in lines)  # environment variables
                lines = (re.sub(r"^torchrun .* -m ", "python -m ", line) for line in lines)
                yield from (shlex.split(line, comments=True) for line in lines if line.startswith(start))


def parse_command(function, words):
    """Raises a usage error for an unknown option, a missing or extra argument, or a value of the wrong type."""
    app = typer.Typer(add_completion=False)
    app.command()(function)
    return typer.main.get_command(app).make_context("test", list(words)).params


def assert_accepted(function, words):
    arguments = parse_command(function, words)
    if "method" in arguments:
        load_preset(arguments["method"], arguments["size"])
    assert set(arguments.get("presets") or ()) <= {*preset_names("method"), *preset_names("size")}


def list_stage_names(path):
    stages = yaml.safe_load(path.read_bytes())["stages"]
    return {*stages, *(f"{name}@{item}" for name, stage in stages.items() for item in stage.get("foreach", ()))}


def test_parse_command_rejects_an_unknown_option():
    with pytest.raises(Exception, match="No such option"):
        parse_command(import_module("stages.derive").main, ["--unknown"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    for link in (token.attrs["href"] for token in tokens(page) if token.type == "link_open"):
        if not link.startswith("https://"):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"](docs/{page.name}) |" not in readme] == []


@pytest.mark.parametrize("words", list(commands("nas ")), ids=" ".join)
def test_nas_accepts(words):
    assert_accepted(getattr(import_module(f"nas.commands.{words[1]}"), words[1]), words[2:])


@pytest.mark.parametrize("words", list(commands("python -m stages.")), ids=" ".join)
def test_a_stage_accepts(words):
    assert_accepted(import_module(words[2]).main, words[3:])


@pytest.mark.parametrize("words", list(commands("dvc ")), ids=" ".join)
def test_dvc_accepts(words):
    arguments = parse_args(words[1:])  # raises for an unknown command or option
    for target in getattr(arguments, "targets", None) or ():
        file, _, stage = target.partition(":") if "dvc.yaml" in target else ("dvc.yaml", ":", target)
        assert not stage or stage in list_stage_names(ROOT / file)
        assert (ROOT / file).is_file()
    for change in getattr(arguments, "set_param", ()):
        key, _, text = change.removeprefix("studies/params.yaml:++overrides.").partition("=")
        section, name = key.split(".")
        for value in yaml.safe_load(f"[{text}]"):  # a queued sweep lists several
            settings = validate(merged(preset_values("ppcatt"), {section: {name: value}}))
            assert settings.model_dump(mode="json")[section][name] == value
