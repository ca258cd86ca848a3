"""Spellings from textbooks and word processors are read as the plain notation, or rejected with the remedy."""

import re

import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import mlemap as mm
from mlemap import browser, cli
from mlemap.symbolic.typography import normalize_typography


def parse_statements(text):
    return [(statement.variable, statement.factors) for statement in mm.Model(text).statements]


@pytest.mark.parametrize(
    "scale",
    [
        *("tau^2", "tau**2", "τ²", "τˆ2", "(tau^2)", "tau^2.0", "tau * tau", "2^2", "0.5²", "s[i]^2", "(2 * tau)^2"),
        *("tau^2 / n", "2τ²", "½ τ²", "tau^2 * z[i]", "s[i]^2 / n[i]", "1 / tau^2", "tau^-2", "s[i]^2 + tau^2"),
        *("1 + tau^2", "(s^2 + tau^2) / 2", "sigma2", "σ2 / n", "sigma_sq", "variance", "noise_var"),
        *("s2", "α⁻¹", "tau^{2}"),
    ],
)
@pytest.mark.parametrize("template", ["Normal(m, {})", "N(m, {})", "LogNormal(m, {})", "HalfNormal({})"])
def test_squared_scale_is_rejected_with_both_keywords(template, scale):
    with pytest.raises(mm.ModelError, match=r"write var=.* or sd="):
        mm.Model(f"x[i] ~ {template.format(scale)}")


@pytest.mark.parametrize("family", ["StudentT(3, 0, tau^2)", "Rayleigh(tau^2)"])
def test_squared_scale_without_variance_keyword_is_rejected(family):
    with pytest.raises(mm.ModelError, match=re.escape("scale=sqrt(tau^2) or scale=tau^2")):
        mm.penalty(family)


@pytest.mark.parametrize(
    "text",
    [
        "x[i] ~ Normal(m^2, sqrt(s^2 + 1))",
        "x[i] ~ Normal(m, a + b * t[i]^2)",
        "x[i] ~ Normal(m, 10^-2)",
        "x[i] ~ Normal(m, 1^2)",
        "x[i] ~ Laplace(m, b^2)",
        "x[i] ~ Normal(m, 1 / b)",
        "x[i] ~ Normal(m, sigma1); m ~ Normal(0, sigma2)",
        "x[i] ~ Normal(m, sd=s^2)",
        "x[i] ~ HalfNormal(sd=s^2 / 3)",
        "x[i] ~ StudentT(3, m, scale=s^2 + 1)",
    ],
)
def test_unambiguous_scale_is_accepted_and_printed_readably(text):
    assert parse_statements(repr(mm.Model(text))) == parse_statements(text)


@pytest.mark.parametrize("template", ["Normal(0, {})", "HalfNormal({})"])
@pytest.mark.parametrize(("scale", "expected"), [("var=3^2", sp.Rational(1, 18)), ("sd=3^2", sp.Rational(1, 162))])
def test_keyword_selects_variance_or_standard_deviation(template, scale, expected):
    assert mm.penalty(template.format(scale)).lam == expected


def test_squared_scale_is_rejected_by_every_interface(capsys):
    prior, remedy = "Normal(0, tau^2)", "var=tau^2 or sd=tau^2"
    assert str(mm.penalty("Normal(0, var=tau^2)").lam) == "1/(2*tau**2)"
    with pytest.raises(mm.ModelError, match=re.escape(remedy)):
        mm.settings("sklearn.Ridge", prior=prior, sigma=1)
    assert remedy in browser.answer({"kind": "prior", "text": prior})["failure"]
    assert cli.main(["penalty", prior]) != 0
    assert remedy in capsys.readouterr().err


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("√2", "sqrt(2)"),
        ("√ 0.5", "sqrt(0.5)"),
        ("sqrt 2", "sqrt(2)"),
        ("2√2", "2 * sqrt(2)"),
        ("√2/2", "sqrt(2) / 2"),
        ("√2√3", "sqrt(6)"),
        ("∛8", "2"),
        ("√t[i]", "sqrt(t[i])"),
        ("σ/√n", "σ / sqrt(n)"),
        ("1/(σ√(2π))", "1 / (σ * sqrt(2 * pi))"),
        ("√(2πσ²)", "sqrt(2 * pi * σ^2)"),
        ("2pi", "2 * pi"),
        ("½", "1/2"),
        ("1½", "3/2"),
        ("¾b²", "3 * b^2 / 4"),
        ("b^½", "sqrt(b)"),
        ("bⁿ⁻¹", "b^(n - 1)"),
        ("e⁻ᵃᵇ", "exp(-a * b)"),
        ("e^(a + b * t[i])", "exp(a + b * t[i])"),
        ("a ∗ b — c", "a * b - c"),
        ("mu_{0} + b₁", "mu_0 + b1"),
    ],
)
def test_typography_parses_as_the_ascii_formula(source, expected):
    assert parse_statements(f"x[i] ~ Normal(m + {source}, 1)") == parse_statements(f"x[i] ~ Normal(m + {expected}, 1)")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("√2π", "inside or outside the root"),
        ("1/2π", "inside or outside the denominator"),
        ("1/σ√2", "inside or outside the denominator"),
        ("b^2π", "inside or outside the exponent"),
        ("sqrt2", "write sqrt(2)"),
        ("ln2", "write ln(2)"),
        ("exp^(-b)", "write exp(…)"),
        ("exp -b", "write exp(…)"),
        ("βt[i]", "write β * t or β_t"),
        ("e^2", "write exp(2)"),
        ("wᵀ * t[i]", "Cannot read"),
        ("tᵢ₋₁", "Cannot read"),
        ("√" * 200 + "2", "too large"),
    ],
    ids=lambda value: value[:20],
)
def test_ambiguous_formula_is_rejected_with_the_remedy(source, message):
    with pytest.raises(mm.ModelError, match=re.escape(message)):
        mm.Model(f"x[i] ~ Normal(m + {source}, 1)")


def test_e_is_a_name_where_the_model_uses_it_as_one():
    assert set(mm.Model("x[i] ~ Normal(e^t[i], 1); e > 0").parameters) == {"e"}


@pytest.mark.parametrize("infinity", ["∞", "Inf", "infinity"])
def test_infinite_bound_is_not_a_name(infinity):
    assert mm.penalty(f"Density(exp(-2 * w), 0, {infinity})").support.hi == sp.oo


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("x_i ~ Poisson(r)", "x[i] ~ Poisson(r)"),
        ("xᵢ ~ Poisson(r)", "x[i] ~ Poisson(r)"),
        ("x_{i} ~ Density(r * exp(-r * x_{i}), 0, oo)", "x[i] ~ Density(r * exp(-r * x[i]), 0, oo)"),
        ("y_i ~ Normal(mu_0 + b * x_bar_i, s_y)", "y[i] ~ Normal(mu_0 + b * x_bar[i], s_y)"),
        ("y[i] ~ Normal(X[i] @ w, 1); wⱼ ~ La(0, b_j)", "y[i] ~ Normal(X[i] @ w, 1); w[j] ~ La(0, b[j])"),
    ],
)
def test_subscript_parses_as_an_index(source, expected):
    assert parse_statements(source) == parse_statements(expected)


@pytest.mark.parametrize(
    "text",
    [
        *(f"{left} ~ Poisson(r)" for left in ("x_n", "xₙ", "x_t", "x_j", "x_{ij}", "x_{i,j}", "xi", "x1, ..., xn")),
        "y[i] ~ Normal(a + b * x_i, 1)",
        "y ~ Normal(a + b * xᵢ, 1)",
        "y_i ~ Normal(a + b * x_ij, 1)",
        "x⁽ⁱ⁾ ~ Poisson(r)",
    ],
)
def test_ambiguous_subscript_is_rejected_with_the_bracket_form(text):
    with pytest.raises(mm.ModelError, match=re.escape("x[i]")):
        mm.Model(text)


def test_other_subscripts_are_names():
    model = "x_bar ~ Normal(mu_0 + x_init, σₙ)"
    assert mm.fit_mle(model, {"x_bar": 3, "x_init": 1, "σₙ": 2}).params == pytest.approx({"mu_0": 2})


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(1, 99), st.integers(1, 99), st.sampled_from(["{}√{}", "{} √({})", "{}·√{}", "{} * sqrt {}"]))
def test_radical_has_its_numeric_value(coefficient, radicand, template):
    likelihood = mm.Model(f"x ~ Normal(m, {template.format(coefficient, radicand)})").likelihood
    assert likelihood.arguments[1] == coefficient * sp.sqrt(radicand)


@settings(max_examples=200, derandomize=True)
@given(st.text("xσπ√½²ⁿ⁻ᵢ₁₋_{}12 (", max_size=8))
def test_normalized_text_has_no_superscript_subscript_or_fraction(text):
    assert set(normalize_typography(text)).isdisjoint("½²ⁿ⁻ᵢ₁₋⁄")
