"""Keeps any name as plain text in Markdown and LaTeX."""

import re
import unicodedata

from pylatexenc.latexencode import (
    RULE_DICT,
    UnicodeToLatexConversionRule,
    UnicodeToLatexEncoder,
    get_builtin_uni2latex_dict,
)

_MARKDOWN_SIGNS = re.compile(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word is plain

# pylatexenc's other macros need packages or fonts that a document may lack, or give a different letter.
_LATEX_CHARACTERS = {*map(chr, range(0x180)), *"αβ→–—−‘’“”…"} - set("«»ÐÞðþĄąĐđĘęĮįŉŊŋŲųĦħĸĿŀŦŧ")
_LATEX_OVERRIDES = {
    **{sign: "{" + sign + "}" for sign in "[]*"},  # a row that starts with one would be an argument of \\
    "|": r"\textbar",
    "`": r"\textasciigrave",
    '"': r"\texttt{\char34}",
    "Ű": r"\H{U}",
    "ű": r"\H{u}",
}
_LATEX_MACROS = {code: macro for code, macro in get_builtin_uni2latex_dict().items() if chr(code) in _LATEX_CHARACTERS}
_LATEX_ENCODER = UnicodeToLatexEncoder(
    conversion_rules=[
        UnicodeToLatexConversionRule(RULE_DICT, _LATEX_MACROS | str.maketrans(_LATEX_OVERRIDES)),
    ],
    unknown_char_policy=lambda character: rf"\unicodeletter{{{character}}}{{{ord(character):04X}}}",
    unknown_char_warning=False,
)

# pdfLaTeX stops at a letter that it has no font for, so there the letter is shown by its code point.
LATEX_LETTER = r"\providecommand{\unicodeletter}[2]{\ifdefined\Umathchar#1\else{\scriptsize[U+#2]}\fi}"


def one_line(text: str) -> str:
    """The text with its accents composed, and a space for each line break, tab or other control character."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", unicodedata.normalize("NFC", text))


def markdown(text: str) -> str:
    return _MARKDOWN_SIGNS.sub(r"\\\g<0>", one_line(text))


def latex(text: str) -> str:
    escaped = _LATEX_ENCODER.unicode_to_latex(one_line(text))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # doubled, these would merge into a dash or a quote
