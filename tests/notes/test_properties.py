"""Random expressions are read back to their value, and no text gets anything but an answer or an MlemapError."""

import math
from collections import Counter
from contextlib import suppress

import pytest
import sympy as sp
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mlemap import MlemapError, Model, check
from mlemap.symbolic.unevaluated import evaluate_operations

MIN_FUZZ_OUTCOME_COUNT = 3  # A fuzz test that reaches only one outcome shows nothing.
VALUES = {"a": 0.7, "b": 1.3, "theta": 0.4, "mu_0": 2.1, "w_hat": 0.9}
NAMES = {
    "a": ["a", "{a}", r"\mathit{a}"],
    "b": ["b"],
    "theta": [r"\theta ", "θ", r"\vartheta "],
    "mu_0": [r"\mu_0 ", r"\mu_{0}", "μ_0 "],
    "w_hat": [r"\hat w", r"\hat{w}", r"\widehat{w}"],
}
BRACKETS = ["(@)", r"\left( @ \right)", "[@]", r"\Bigl\{@\Bigr\}", r"\big(@\big)", "（@）"]
# Each operation keeps its value positive; @ stands for an operand in brackets, and # for a bare one.
OPERATIONS = [
    (lambda u, v: u + v, ["# + #", r"#+\,#", r"# \\ &\quad + #"]),
    (lambda u, v: u * v, ["@@", r"@\cdot @", r"@ \times @", r"@\;@", "@ * @"]),
    (lambda u, v: u / v, [r"\frac{#}{#}", r"\dfrac {#} {#}", r"{# \over #}", "@/@"]),
    (lambda u, v: abs(u - v) + 1, ["|# - @| + 1", r"\left|#-@\right|+1", r"1+\lvert # − @\rvert "]),
    (lambda u: u**2, ["@^2 ", "@^{2}", "@²"]),
    (lambda u: 1 / u, ["@^{-1}", r"\frac1{#}"]),
    (math.sqrt, [r"\sqrt{#}", "@^{1/2}", r"@^\frac12 ", "@^{0.5}"]),
    (lambda u: math.exp(-u), ["e^{-@}", r"\exp(-@)", r"\mathrm{e}^{-@}", r"exp\{-@\}"]),
    (lambda u: math.log(1 + u), [r"\log(1+#)", r"\ln\left[1+#\right]", r"\text{log}(1+#)", "ln(1+#)"]),
]


@st.composite
def draw_expressions(draw, depth=3):
    """(LaTeX, its value)."""
    if depth == 0 or draw(st.integers(0, 5)) == 5:
        name = draw(st.sampled_from([*NAMES, "2", "0.25", "12"]))
        return (draw(st.sampled_from(NAMES[name])), VALUES[name]) if name in NAMES else (name, float(name))
    operation, forms = draw(st.sampled_from(OPERATIONS))
    operands = [
        draw(draw_expressions(depth - 1))
        for _ in range(operation.__code__.co_argcount if operation != math.sqrt else 1)
    ]
    texts, printed = iter(text for text, _ in operands), ""
    for character in draw(st.sampled_from(forms)):
        if character in "@#":
            character = (draw(st.sampled_from(BRACKETS)) if character == "@" else "@").replace("@", next(texts))
        printed += character
    return printed, operation(*(value for _, value in operands))


@settings(max_examples=150)
@given(draw_expressions())
def test_expression_in_any_notation_parses_to_its_value(expression):
    latex, value = expression
    assume("||" not in latex)  # which opens a norm
    read = evaluate_operations(check(f"z = {latex}").derivation.result)
    assert float(read.subs({s: VALUES[s.name] for s in read.atoms(sp.Symbol)})) == pytest.approx(value, rel=1e-9)


LATEX = r"""w x_i y X n p \sigma 0 1 2 . , + - = = = ^ _ { } ( ) [ ] | \| ' ! / & \\ $$ \frac \sqrt \log \exp e T I
\sum \prod _{i=1}^n \int dw \partial \nabla \arg\max _w \max \propto \Rightarrow \le \quad \text{const} \text{so} \hat
\bar \mathbf \mathcal{N} \cdots \left \right \begin{cases} \end{cases} \begin{aligned} \over \in \infty \lim \to \ % 的
p(D|w) t(w) \|w\|^2 X^TX ^{-1} \Gamma \binom : ; \underset"""
MODEL = "x[i] w[j] X[i] @ ~ Normal Gamma Density ( ) , ; * + - ^ / | 0 1 2 0.5 oo w x sigma known > < = var exp log"


def test_fuzzed_latex_gives_a_report_or_a_model_error():
    verdict_counts = Counter()

    @settings(max_examples=300)
    @given(
        st.lists(st.sampled_from(LATEX.split()), max_size=12).map(" ".join) | st.text(max_size=30),
        st.sampled_from(["", "w =", "w + w = 2w = w +"]),
    )
    def check_text(latex, prefix):
        with suppress(MlemapError):
            report = check(f"{prefix} {latex}")
            assert len(report.steps) == len(report.lines)
            assert repr(report) and report._repr_markdown_()
            verdict_counts.update(report.verdicts)

    check_text()
    assert min(verdict_counts["proved"], verdict_counts["undecided"]) >= MIN_FUZZ_OUTCOME_COUNT


def test_fuzzed_model_notation_gives_a_model_or_a_model_error():
    outcome_counts = Counter()

    @settings(max_examples=300)
    @given(
        st.lists(st.sampled_from(MODEL.split()), max_size=10).map(" ".join) | st.text(max_size=30),
        st.sampled_from(["{}", "x[i] ~ Normal({}, 1)", "x[i] ~ Normal(w {}, 1)", "x[i] ~ Normal(w, 1); w ~ {}"]),
    )
    def parse_text(text, template):
        try:
            assert repr(Model(template.format(text)))
            outcome_counts["accepted"] += 1
        except MlemapError:
            outcome_counts["rejected"] += 1

    parse_text()
    assert min(outcome_counts["accepted"], outcome_counts["rejected"]) >= MIN_FUZZ_OUTCOME_COUNT
