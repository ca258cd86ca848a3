"""Reasons keep every character in each output format, and plain text holds no LaTeX."""

import json
import re
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import mlemap as mm
from mlemap.cli import main
from mlemap.proof.prose import format_as_latex, format_as_markdown, format_as_text, wrap_prose

LATEX_RESIDUE = re.compile(r"[\\${}]|operatorname|mathcal|mathrm|frac[^t]|!left|right\)")
LITERAL_COMMANDS = {
    **{"\\" + character: character for character in "{}%#&_$"},
    **{"{<}": "<", "{>}": ">", "{|}": "|", r"{\backslash}": "\\"},
    **{r"\hat{\ }": "^", r"{\sim}": "~", r"\grave{\ }": "`"},
}
LITERAL_TOKEN = re.compile(r"\\text\{([^\\{}%#&_$^~<>|`]+)\}|" + "|".join(map(re.escape, LITERAL_COMMANDS)))
# One dollar sign at most, so that there is no formula.
literal_prose = st.text(string.punctuation + "ab1 λ正", min_size=1).filter(lambda prose: prose.count("$") < 2)


def read_literal_latex(source):
    """Return the characters that `source` typesets, and fail if it has any other command."""
    assert LITERAL_TOKEN.sub("", source) == ""
    return "".join(match[1] or LITERAL_COMMANDS[match[0]] for match in LITERAL_TOKEN.finditer(source)).replace("’", "'")


def create_derivation(reason):
    return mm.Derivation("x + x").equals("2 * x", reason)


@settings(max_examples=300)
@given(literal_prose)
def test_literal_prose_keeps_every_character(prose):
    assert format_as_text(prose) == prose
    assert read_literal_latex(format_as_latex(prose)) == prose
    (inline,) = MarkdownIt().enable("strikethrough").parseInline(f"x {format_as_markdown(prose)} x")
    assert [(token.type, token.content) for token in inline.children] == [("text", f"x {prose} x")]


@pytest.mark.parametrize(
    "reason",
    [
        "x < 1 & y > 5%",
        "costs $5 or $6",
        r"$\href{page}{x}$",
        r"$\input{file}$",
        r"$\def\x{y}$",
        r"$}\end{aligned}$",
        r"$\left( x$",
        "$^^5cinput$",
        "$x % y$",
        "$$x$$",
        "<b>x_i^2</b> #1 ~ \\",
    ],
)
def test_reason_is_text_in_every_format(reason):
    derivation = create_derivation(reason)
    assert f"{reason} [proved]" in repr(derivation)
    assert read_literal_latex(format_as_latex(reason)) == reason
    assert format_as_latex(reason) in derivation.latex()
    assert derivation._repr_markdown_().count("$$") == 2


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (r"\operatorname{Gamma}\!\left(a_{n}, b_{n}\right)", "Gamma(a_n, b_n)"),
        (r"\mathcal{N}(m, A^{-1})", "N(m, A^(-1))"),
        (r"\frac{a + b}{2 c}", "(a + b)/(2 c)"),
        (r"\frac12 x", "(1/2) x"),
        (r"\hat{\theta}_{\mathrm{MAP}} \ge \lambda\sigma", "theta_hat_MAP >= lambda sigma"),
        (r"\sqrt[3]{x} \approx \sqrt{y}", "root(x, 3) ≈ sqrt(y)"),
        (r"\left\lvert w\right\rvert < 1", "|w| < 1"),
    ],
)
def test_formula_in_a_reason_is_typeset_or_converted(formula, expected):
    derivation = create_derivation(f"use ${formula}$")
    assert f"use {expected} [proved]" in repr(derivation)
    assert formula in derivation.latex()


def test_control_characters_are_shown_as_escapes():
    assert "red \\x1b[31m  next [proved]" in repr(create_derivation("red \x1b[31m\n\nnext"))


def test_wrapping_never_splits_a_formula():
    assert wrap_prose("since $a + b + c$ is positive", 5) == ["since", "$a + b + c$", "is", "positive"]


def test_remark_in_notes_is_decoded():
    report = mm.check(r"a + a = 2a \quad \text{50\% of $\lambda<1$ \& \$5}")
    assert "50% of lambda<1 & $5 [proved]" in repr(report)


def test_quoted_input_is_escaped_in_markdown():
    assert r"\\unknown is not known" in mm.check(r"x = \unknown{x}")._repr_markdown_()


@pytest.mark.parametrize(
    "arguments",
    [
        ["derive", "x[i] ~ Poisson(r); r ~ Gamma(a, b)", "--posterior"],
        ["derive", "x[i] ~ Bernoulli(theta); theta ~ Beta(1/2, 1/2)", "--evidence"],
        ["derive", "x[i] ~ Normal(mu, sigma); mu ~ Normal(0, tau); sigma known", "--predictive"],
        ["derive", "y[i] ~ Normal(X[i] @ w, 1); w[j] ~ Normal(0, tau)", "--posterior"],
        ["derive", "x[i] ~ Normal(theta, 1); theta ~ Laplace(0, b)"],
        ["settings", "ElasticNet", "-n", "10", "--sigma", "sigma"],
    ],
    ids=" ".join,
)
def test_command_line_prints_no_latex(arguments, capsys):
    assert main(arguments) == 0
    assert not LATEX_RESIDUE.search(capsys.readouterr().out)
    assert main([*arguments, "--json"]) == 0
    reasons = [step["reason"] for step in json.loads(capsys.readouterr().out)["steps"]]
    assert not LATEX_RESIDUE.search(" ".join(reasons))
