"""Reading and writing cells, as JSON and as the text that DARTS repositories print."""

import json
from collections import namedtuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nas.errors import NasError
from nas.space import OPERATIONS, Genotype, named_cells, random_genotype, read_cell

CELL = Genotype((("sep_conv_3x3", 1), ("skip_connect", 0)), (2,), (("max_pool_3x3", 0), ("cbam", 1)), (2,))
NORMAL, REDUCE = "[('sep_conv_3x3', 1), ('skip_connect', 0)]", "[('max_pool_3x3', 0), ('cbam', 1)]"
TEXT = f"Genotype(normal={NORMAL}, normal_concat=range(2, 3), reduce={REDUCE}, reduce_concat=[2])"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "cell").write_bytes(text.encode(encoding))
        return read_cell(tmp_path / "cell")

    return read


@given(st.integers(1, 8), st.integers())
def test_our_text_is_what_a_darts_repository_prints_and_reads_back(nodes, seed):
    genotype = random_genotype(OPERATIONS, nodes, seed)
    theirs = namedtuple("Genotype", "normal normal_concat reduce reduce_concat")
    concat = range(2, nodes + 2)
    assert genotype.to_text() == repr(theirs(list(genotype.normal), list(concat), list(genotype.reduce), list(concat)))
    assert Genotype.from_text(repr(theirs(list(genotype.normal), concat, list(genotype.reduce), concat))) == genotype


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        f"03/14 09:26:53 PM (rank 0) genotype = {TEXT} (best)\n03/14 09:27:01 PM train 000 {TEXT}",
        f"Genotype = namedtuple('Genotype', 'normal normal_concat reduce reduce_concat')\nMINE = {TEXT}",
        f"# OLD = {TEXT.replace('cbam', 'bam')}\nNEW = {TEXT}",
        TEXT.replace(", reduce", ",  # 1) a comment\n    reduce").replace("=", " = "),
        TEXT.replace("'", '"').replace("range(2, 3)", "list(range(2, 3))"),
        TEXT.replace(" 1)", " np.int64(1))").replace(" 0)", " tensor(0))"),
        f"Genotype(normal=[{NORMAL}], normal_concat=(2,), reduce=[{REDUCE}], reduce_concat=[2],)",
        f"Genotype({NORMAL}, [2], {REDUCE}, [2])",
        json.dumps(CELL.to_dict()).replace("]", ".0]", 1).replace("[2]", "[2.0]"),
        json.dumps({"epoch": 49, "genotype": TEXT}),
        json.dumps(CELL.to_dict() | {"text": TEXT}),
    ],
)
def test_genotypes_are_read_as_repositories_print_them(read, text):
    assert read(text) == CELL


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("text", [json.dumps(CELL.to_dict(), indent=2), f"# Zoë's\n{TEXT}\n"], ids=["json", "text"])
def test_it_does_not_matter_how_an_editor_saved_the_file(read, text, newline, encoding):
    assert read(text.replace("\n", newline), encoding) == CELL


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "neither"),
        (TEXT[:-20], "not closed"),
        (f"{TEXT}\n{TEXT.replace('cbam', 'bam')}", "2 different genotypes, the last on line 2"),
        (TEXT.replace("sep_conv_3x3", "sep_conv3x3"), "did you mean sep_conv_3x3"),
        (TEXT.replace("cbam", "none"), "none"),
        (TEXT.replace("'cbam', 1", "'cbam', 2"), "sources of node 2"),
        (TEXT.replace("'cbam', 1", "'cbam', True"), "not an \\(operation, source\\) pair"),
        (TEXT.replace(", ('cbam', 1)", ""), "two \\(operation, source\\) pairs"),
        (TEXT.replace("[2]", "[2, 3]"), "reduce_concat"),
        (TEXT.replace(", reduce_concat=[2]", ""), "no reduce_concat"),
        (TEXT.replace("reduce_concat", "normal_concat"), "twice"),
        (TEXT.replace("range(2, 3)", "range(2, 99999999999999)"), "short range"),
        (TEXT.replace("[2]", "[" * 5000 + "]" * 5000), "line 1"),
        (TEXT.replace("[2]", "-" * 15000 + "2"), "line 1"),
        ('{"normal": [], "normal": []}', "'normal' is repeated"),
        (json.dumps(CELL.to_dict() | {"format_version": 2}), "format version 2"),
        (TEXT + " " * 1_000_000, "limit of 1,000,000 bytes"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_genotype_gets_one_line_that_names_the_file_and_the_cause(read, text, message):
    with pytest.raises(NasError, match=f"cell.*{message}") as error:
        read(text)
    assert "\n" not in str(error.value)


def test_text_is_never_evaluated(read, tmp_path):
    with pytest.raises(NasError):
        read(TEXT.replace("[2]", f"[open({str(tmp_path / 'ran')!r}, 'w').write('ab')]"))
    assert not (tmp_path / "ran").exists()


@given(st.integers(0, len(TEXT)), st.integers(0, 9), st.text("()[]',=#-.019 \n\\\0ré", max_size=4))
def test_damaged_text_gives_a_valid_cell_or_a_message(position, cut, insert):
    try:
        genotype = Genotype.from_text(TEXT[:position] + insert + TEXT[position + cut :])
    except NasError as error:
        assert "\n" not in str(error)
    else:
        assert Genotype.from_text(genotype.to_text()) == genotype


def test_named_cells_are_found_by_name():
    assert {"darts-v1", "darts-v2", "p-darts", "pc-darts", "pc-darts-imagenet"} <= set(named_cells())
    assert read_cell("DARTS_V2") == read_cell("darts-v2")
    assert (read_cell("p-darts").skips, read_cell("p-darts").nodes) == (2, 4)
    with pytest.raises(NasError, match=r"neither a file nor a cell's name.*p-darts"):
        read_cell("pdart")
