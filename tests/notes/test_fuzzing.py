"""Arbitrary input gives blocks, verdicts or a refusal, in time and memory that are linear in its length."""

import re
import subprocess
import sys
import tracemalloc
from itertools import cycle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from repeated_markup import REPEATED_UNITS

from mlemap.errors import MlemapError
from mlemap.notes.extraction import parse_document

FORMATS = ["markdown", "tex", "rst", "text", None]
SPACE_SEPARATED_FRAGMENTS = r"""
$ $$ \[ \] \( \) \\[ { } [ ] # #1 #2 ## % \ \\ ` ``` ::: > - | * = == x 1 a=b 的 <!-- --> <div> !!! [1] {e} \frac
\def \a \b \let \newcommand \renewenvironment \DeclareMathOperator \DeclarePairedDelimiter
\iffalse \ifx \else \fi \newif \verb \input \usepackage \section \ensuremath \begin \end \documentclass
"""
MARKUP_FRAGMENTS = [
    *SPACE_SEPARATED_FRAGMENTS.split(),
    *(rf"\{side}{{{name}}}" for side in ("begin", "end") for name in ("align", "document", "verbatim", "e")),
    *["\n", "\n\n", " ", "    ", "\t", "\r", "\0", "\f", "\u2028", "\xa0", "{math}", "{note}", "{include}", "|-|-|"],
    *[".. math::", ".. note::", ":math:`", ":label: x", "---", "% wrt: x", "\n# ", "!!! note"],
]
markup = st.lists(st.sampled_from(MARKUP_FRAGMENTS), max_size=30).map("".join)


def assert_extraction_is_sound(text, document_format):
    try:
        document = parse_document(text, document_format)
    except MlemapError:
        return
    for block in document.blocks:
        for location in map(block.get_location, range(len(block.text))):
            assert location.column <= len(location.source_line) + 1
        for segment in block.content.segments:
            if segment.is_verbatim and (character := block.text[segment.start : segment.start + 1]).strip():
                assert character == segment.source.text[segment.offset]


@pytest.mark.parametrize("document_format", FORMATS)
@given(markup)
def test_extraction_gives_located_blocks_or_a_refusal(document_format, text):
    assert_extraction_is_sound(text, document_format)


@pytest.mark.exhaustive
@pytest.mark.parametrize("document_format", FORMATS)
@settings(max_examples=3000)
@given(markup)
def test_extraction_gives_located_blocks_or_a_refusal_exhaustively(document_format, text):
    assert_extraction_is_sound(text, document_format)


@pytest.mark.exhaustive
@pytest.mark.parametrize("document_format", FORMATS)
@pytest.mark.parametrize("unit", REPEATED_UNITS)
def test_long_repetition_gives_a_document_or_a_nesting_error(unit, document_format):
    text = unit * (40_000 // len(unit))
    try:
        document = parse_document(text, document_format)
    except MlemapError as error:
        assert "nests too deeply" in str(error)
    else:
        assert len(document.blocks) <= len(text)


@pytest.mark.parametrize("document_format", ["markdown", "tex", "rst"])
def test_extraction_memory_is_linear(document_format):
    def measure_peak_bytes(repeat_count):
        tracemalloc.start()
        parse_document(REPEATED_UNITS[0] * repeat_count, document_format)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    parse_document(REPEATED_UNITS[0], document_format)
    assert measure_peak_bytes(200) < 15 * measure_peak_bytes(20)


FORMULA_FRAGMENTS = r"""
x y w n 0 1 2 = = = + - / ^ _ { } ( ) | , & \\ ' ! \frac \log \sqrt \sum_i \prod_{i=1}^n x_i \hat \arg\max_w \int dx
\propto \le \sim \Rightarrow \left( \right) \text{ \partial \nabla p( \mathbb{E}[ ] ^T ^{-1} \dots \begin{cases} $ $$
\end{cases} \def\a#1{#1#1} \a
"""
formulas = st.lists(st.sampled_from(FORMULA_FRAGMENTS.split()), max_size=12).map(" ".join)
# The child process has a cap on memory, which the test runner's own process cannot have.
CAPPED_COMMAND = """
import resource, sys
from mlemap.cli import main
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (300, 300))
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces RLIMIT_AS.")
@pytest.mark.parametrize("file_count", [30, pytest.param(1500, marks=pytest.mark.exhaustive)])
def test_command_gives_only_verdicts_under_resource_limits(tmp_path, file_count):
    paths = (tmp_path / f"{number}{suffix}" for number, suffix in enumerate(cycle([".md", ".tex", ".rst"])))

    @settings(max_examples=file_count)
    @given(markup, formulas, formulas)
    def write_document(text, left, right):
        path = next(paths)
        display = f".. math:: {left} = {right}" if path.suffix == ".rst" else f"$${left} = {right}$$"
        path.write_text(f"{display}\n\n{text}".replace("\0", ""), encoding="utf-8")

    write_document()
    command = [sys.executable, "-c", CAPPED_COMMAND, "check", "--html", tmp_path]
    process = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert process.stderr == ""
    assert process.returncode in (0, 1) and re.search(r"Checked \d+ of \d+ relations", process.stdout)
