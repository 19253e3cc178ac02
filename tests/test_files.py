"""Whole-file writes, and what a script shows."""

import csv
import errno
import io
import os
import re
import sys

import pytest

from nas import console
from nas.errors import NasError
from nas.files import csv_text, read_json, whole_file, write_csv, write_json


def test_a_failed_write_leaves_the_old_file_and_names_it(tmp_path):
    path = tmp_path / "result.json"
    write_json(path, {"error": 1.5})
    with pytest.raises(OSError, match=r"result\.json"), whole_file(path) as temporary:
        temporary.write_text("{")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert read_json(path) == {"error": 1.5}
    assert list(tmp_path.iterdir()) == [path]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    cells = ["=1+1", "@a", "-a+b", "-1.5e-3", "-", -2, None, 'a,"b"\n猫']
    write_csv(tmp_path / "table.csv", [{"name": cell, "n": 0} for cell in cells])
    with (tmp_path / "table.csv").open(encoding="utf-8", newline="") as file:
        names = [row["name"] for row in csv.DictReader(file)]
    assert names == ["'=1+1", "'@a", "'-a+b", "-1.5e-3", "-", "-2", "", 'a,"b"\n猫']


@pytest.mark.parametrize("text", ["+ve", "-ve", "+", "--", "-ve/img-01.png", "-5 degrees", "+ve control", "-1", "+.5"])
def test_signed_text_that_is_no_formula_is_not_escaped(text):
    assert csv_text([{"class": text}]).splitlines()[1] == text


@pytest.mark.parametrize("text", ["+SUM(A1)", "-2+3", "-1-2", "+1/2", "-A1", "+Sheet2!B2", "-x|y", "-a\n*2", "\t=1"])
def test_formula_is_escaped(text):
    assert list(csv.reader(io.StringIO(csv_text([{"class": text}]))))[1] == [f"'{text}"]


def test_an_error_ends_a_script_in_one_line(monkeypatch):
    def script():
        raise NasError("stage3.p is [wrong]")

    monkeypatch.setattr(sys, "argv", ["script"])
    with pytest.raises(SystemExit) as ending:
        console.run(script)
    assert ending.value.code == "error: stage3.p is [wrong]"


def test_progress_in_a_log_is_plain_lines(monkeypatch, capsys):
    monkeypatch.setattr(console, "SECONDS_BETWEEN_LOG_LINES", 0)
    with console.progress("search1", total=4, done=2) as bar:
        bar.advance(note="loss 2.3")
        bar.advance()
    shown = capsys.readouterr()
    lines = shown.err.split("\n")[:-1]
    assert list(dict.fromkeys(line.partition(",")[0] for line in lines)) == [f"search1: {n}/4" for n in (2, 3, 4)]
    assert all(line.endswith("left, loss 2.3") for line in lines[1:])
    assert "\r" not in shown.err and not shown.out


def test_message_clears_the_bar_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with console.progress("{cats} [50%]", total=2) as bar:
        console.warn("few images")
        bar.advance(2)
    shown = capsys.readouterr().err
    assert "\rwarning: few images\n" in shown
    assert re.search(r"\r\{cats\} \[50%\]: [█#]+ 2/2, .*\n$", shown)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_than_utf8_are_refused(tmp_path, encoding):
    (tmp_path / "file.json").write_bytes('{"source": "Zoë"}'.encode(encoding))
    with pytest.raises(NasError, match=r"file\.json, line 1: not valid UTF-8"):
        read_json(tmp_path / "file.json")
