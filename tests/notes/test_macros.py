"""Macro expansion and file inclusion, with their limits."""

import pytest

from mlemap.notes.extraction import load_document, parse_document


def get_formulas(document):
    return [block.text for block in document.blocks if block.is_math]


@pytest.mark.parametrize(
    ("definitions", "call", "expected"),
    [
        (r"\newcommand\sq[1]{#1^2}", r"\sq x + \sq{y+z}", "x^2 + y+z^2"),
        (r"\newcommand*{\norm}[2][2]{\|#2\|_#1}", r"\norm{x}+\norm[1]{x}", r"\|x\|_2+\|x\|_1"),
        (r"\newcommand{\a}{x}\renewcommand{\a}{y}\providecommand{\a}{z}", r"\a", "y"),
        (r"\def\pair(#1,#2){#2-#1}", r"\pair(a+b,{c,d})", "{c,d}-a+b"),
        (r"\def\a{x}\let\b=\a\def\a{y}", r"\a+\b", "y+x"),
        (r"\let\oldsum\sum\renewcommand{\sum}{\oldsum\limits}", r"\sum_i", r"\sum\limits_i"),
        (r"\let\log\relax", r"\log", r"\log"),
        (r"\DeclareMathOperator*{\amax}{arg\,max}", r"\amax_w", r"\operatorname{arg\,max}_w"),
        (r"\DeclarePairedDelimiter\abs{\lvert}{\rvert}", r"\abs*{x}", r"\left\lvert x\right\rvert"),
        (r"\NewDocumentCommand\f{m m}{#1/#2}", r"\f ab", "a/b"),
        (r"\def\times#1#2{#1#2}", r"\times\alpha x", r"\alpha x"),
        (r"\def\n{a+b}\def\d{c+d}", r"\frac\n\d+\n", r"\frac{a+b}{c+d}+a+b"),
        (r"\def\twice#1{2#1}", r"\twice{\twice{x}}", "22x"),
        (r"\def\make#1{\def#1##1{(##1)}}", r"\make\p\p{x}", "(x)"),
        (r"\def\m{\ifmmode x\else y\fi}", r"\m", " x"),
        (r"\def\t{\theta}", r"\t的", r"\theta 的"),
    ],
)
@pytest.mark.parametrize("template", ["{}\n\n${}$", "${}$ ${}$"])
@pytest.mark.parametrize("document_format", ["tex", "markdown"])
def test_macro_expands(definitions, call, expected, template, document_format):
    assert get_formulas(parse_document(template.format(definitions, call), document_format)) == [expected]


def test_redefinition_ends_with_its_group():
    assert get_formulas(parse_document(r"\def\a{x}{\def\a{y}$\a$}$\a$", "tex")) == ["y", "x"]


def test_macro_body_maps_to_its_call():
    (block,) = parse_document("\\def\\is{=}\n$a\n  \\is b$", "tex").blocks
    location = block.get_location(block.text.index("="))
    assert (location.line, location.column) == (3, 3)


EXPONENTIAL_MACROS = r"\def\ma{xx}" + "".join(
    rf"\def\m{chr(code + 1)}{{\m{chr(code)}\m{chr(code)}}}" for code in range(ord("a"), ord("z"))
)


@pytest.mark.parametrize(
    ("definitions", "call", "expected_reason"),
    [
        (r"\def\a{x\a}", r"\a", r"\a is recursive"),
        (r"\def\a#1{\b{#1#1}}\def\b#1{\a{#1}}", r"\a x", r"\a is recursive"),
        (r"\def\a#1{#1#1}", r"\a\a", "exceeds the limit"),
        (EXPONENTIAL_MACROS, r"\mz", "exceeds the limit"),
    ],
    ids=["direct", "mutual", "self-application", "exponential"],
)
@pytest.mark.parametrize("document_format", ["tex", "markdown"])
def test_runaway_macro_costs_only_its_formula(definitions, call, expected_reason, document_format):
    document = parse_document(f"{definitions}\n\n$${call} = 1$$\n\n$$b$$", document_format)
    (omission,) = document.omissions
    assert expected_reason in omission.reason
    assert omission.location.line == 3
    assert get_formulas(document) == ["b"]


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8")


def test_included_files_are_read_in_order(tmp_path):
    files = {
        "main.tex": r"\documentclass{article}\usepackage[x]{amsmath, one,two}\begin{document}"
        r"\include{parts/first} \input parts/last.tex $d$\end{document}",
        "one.sty": r"\RequirePackage{two}\def\a{a} $hidden$ \def\section{\@startsection}",
        "two.sty": r"\RequirePackage{one}\def\b{b}\endinput\def\b{hidden}",
        "parts/first.tex": "\\section{A}\n$\\a$ \\input{sibling}",
        "parts/sibling.tex": r"$\b$",
        "parts/last.tex": "$c$",
    }
    write_files(tmp_path, files)
    document = load_document(tmp_path / "main.tex")
    assert [block.text for block in document.blocks] == ["A", "a", "b", "c", "d"]
    assert str(document.blocks[1].get_location()) == f"{tmp_path / 'parts/first.tex'}:2"
    assert not document.omissions


@pytest.mark.parametrize(
    ("name", "expected_reason"),
    [
        ("../outside", "lies outside"),
        ("{root}/outside", "lies outside"),
        ("link", "lies outside"),
        ("absent", "does not exist"),
        ("main", "includes itself"),
        ("cycle", "includes itself"),
        ("level0", "nested files"),
    ],
)
def test_inclusion_is_refused(tmp_path, name, expected_reason):
    levels = {f"notes/level{level}.tex": rf"\input{{level{level + 1}}}" for level in range(20)}
    main = rf"\input{{{name.format(root=tmp_path)}}} $b$"
    write_files(tmp_path, levels | {"outside.tex": "$a$", "notes/cycle.tex": r"\input{main}", "notes/main.tex": main})
    (tmp_path / "notes/link.tex").symlink_to(tmp_path / "outside.tex")
    document = load_document(tmp_path / "notes/main.tex")
    (omission,) = document.omissions
    assert expected_reason in omission.reason
    assert get_formulas(document) == ["b"]


def test_exponential_inclusion_stops_at_the_limit(tmp_path):
    write_files(tmp_path, {f"{level}.tex": rf"\input{{{level + 1}}}" * 4 for level in range(15)} | {"15.tex": ""})
    assert "limit of 1,000 files" in load_document(tmp_path / "0.tex").omissions[0].reason


def test_text_includes_no_file(tmp_path, monkeypatch):
    write_files(tmp_path, {"other.tex": "$a$"})
    monkeypatch.chdir(tmp_path)
    document = parse_document(r"\input{other}", "tex")
    assert not document.blocks
    assert "only a file can include" in document.omissions[0].reason


def test_myst_includes_a_file_and_rst_does_not(tmp_path):
    files = {"a.md": "```{include} b.md\n```", "b.md": "$b$", "a.rst": ".. include:: b.rst", "b.rst": ":math:`b`"}
    write_files(tmp_path, files)
    assert get_formulas(load_document(tmp_path / "a.md")) == ["b"]
    assert "not followed" in load_document(tmp_path / "a.rst").omissions[0].reason


def test_token_limit_applies_to_each_call():
    document = parse_document(r"\def\phrase{" + "word " * 100 + "}" + r"\phrase " * 300 + "$a$", "tex")
    assert not document.omissions
