"""Conversion from a prior to its penalty and back, checked against SciPy's densities and quadrature."""

import re

import numpy as np
import pytest
import sympy as sp
import sympy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate
from scipy_families import SCIPY_FAMILIES, compute_scipy_log_density

from mlemap import Derivation, ModelError, penalty, prior_of

w = sp.Symbol("w", real=True)
tau, b = sp.symbols("tau b", positive=True)
CONTINUOUS_FAMILIES = [
    name
    for name, (create_distribution, arguments) in SCIPY_FAMILIES.items()
    if hasattr(create_distribution(*arguments), "logpdf")
]


def format_example_prior(family):
    _, arguments = SCIPY_FAMILIES[family]
    return f"{family}({', '.join(map(str, arguments))})"


@pytest.mark.parametrize(
    ("prior", "lam", "shape", "constant"),
    [
        ("N(0, 1)", sp.Rational(1, 2), w**2, sp.log(2 * sp.pi) / 2),
        ("La(0, 1)", 1, abs(w), sp.log(2)),
        ("Normal(0, tau)", 1 / (2 * tau**2), w**2, sp.log(2 * sp.pi * tau**2) / 2),
        ("w[j] ~ Laplace(0, b)", 1 / b, abs(w), sp.log(2 * b)),
        ("Normal(0, 0.1)", 50, w**2, sp.log(sp.pi / 50) / 2),
        ("Normal(0, var=sqrt(2*pi))", 1 / (2 * sp.sqrt(2 * sp.pi)), w**2, 3 * sp.log(2 * sp.pi) / 4),
        ("Laplace(0, 2)", sp.Rational(1, 2), abs(w), sp.log(4)),
        (sympy.stats.Normal("w", 0, tau), 1 / (2 * tau**2), w**2, sp.log(2 * sp.pi * tau**2) / 2),
        (sympy.stats.Laplace("w", 0, 0.5), 2, abs(w), 0),
    ],
    ids=str,
)
def test_lambda_is_exact(prior, lam, shape, constant):
    result = penalty(prior)
    assert (result.lam, result.shape) == (lam, shape)
    assert sp.expand_log(result.constant - constant, force=True).equals(0)
    assert result.derivation.proved


@pytest.mark.parametrize("family", SCIPY_FAMILIES)
def test_term_plus_constant_equals_scipy_negative_log_density(family):
    create_distribution, arguments = SCIPY_FAMILIES[family]
    result = penalty(format_example_prior(family))
    assert result.derivation.proved
    assert all(part == 0 or part.has(result.variable) for part in sp.Add.make_args(result.term))
    for point in create_distribution(*arguments).ppf([0.2, 0.9]):
        total = (result.lam * result.shape + result.constant).subs(result.variable, sp.Rational(point))
        assert float(total) == pytest.approx(-compute_scipy_log_density(family, arguments, point))


@pytest.mark.parametrize(
    "prior",
    [
        "v ~ Density(exp(-abs(v)^3))",
        "Density(1 / cosh(w))",
        "Density(exp(-w^4 + w^2))",
        "Density(exp(-(w - 500)^4))",
        "Density(w * (2 - w), 0, 2)",
        "Laplace(1, 2) * Normal(0, 3)",
        "Cauchy(0, 1) * Normal(0, 1)",
        "Normal(1, 2); w > 0",
        "Beta(438, 544)",
        sympy.stats.Beta("q", 2, 5),
        sympy.stats.Gamma("q", 3, 2),
        sympy.stats.Uniform("q", 1, 3),
    ],
    ids=str,
)
def test_density_of_any_prior_integrates_to_one(prior):
    result = penalty(prior)
    negative_log_density = sp.lambdify(result.variable, result.term + result.constant.evalf(20))
    lower = max(float(result.support.lo), -600)
    upper = min(float(result.support.hi), 600)
    breakpoints = [point for point in (-5, 0, 0.45, 1, 5, 30, 497, 503) if lower < point < upper]
    integral, _ = integrate.quad(
        lambda x: np.exp(-negative_log_density(x)), lower, upper, points=breakpoints, limit=200
    )
    assert integral == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize(
    ("prior", "expected_message"),
    [
        ("Density(1 / w, 0, oo)", "improper"),
        ("Density(1 / w^2)", "improper"),
        ("Density(w)", "negative"),
        ("Normal(0, 1); Normal(0, 2)", "Cannot read"),
        ("Uniform(0, 1) * Uniform(2, 3)", "no values in common"),
        ("Normal(0, w)", "its own distribution"),
        (3, "Expected text"),
    ],
    ids=str,
)
def test_invalid_prior_raises_model_error(prior, expected_message):
    with pytest.raises(ModelError, match=expected_message):
        penalty(prior)


@pytest.mark.parametrize(
    ("density", "correct_penalty", "incorrect_penalty"),
    [("exp(-w^2/2) / sqrt(2*pi)", "w^2/2", "w^2 / (2*sqrt(2*pi))"), ("exp(-abs(w)) / 2", "abs(w)", "abs(w)/2")],
)
def test_incorrect_lambda_is_refuted_by_a_valid_counterexample(density, correct_penalty, incorrect_penalty):
    derivation = Derivation(f"argmax(t(w) + log({density}), w)")
    assert derivation.equals(f"argmax(t(w) - {correct_penalty}, w)").verdicts == ["proved"]

    (step,) = derivation.equals(f"argmax(t(w) - {incorrect_penalty}, w)").steps
    (log_likelihood,) = step.counterexample.functions.values()
    grid = np.linspace(-6, 6, 120_001)
    maximizers = []
    for formula in (correct_penalty, incorrect_penalty):
        log_prior = prior_of(formula).statement.kernel.args[0]
        maximizers.append(grid[np.argmax(sp.lambdify(w, log_likelihood + log_prior)(grid))])
    reported_maximizers = [float(number) for number in re.findall(r"[\d.]+", step.counterexample.finding)]
    assert reported_maximizers == pytest.approx(maximizers, abs=1e-3)
    assert maximizers[1] - maximizers[0] > 0.4


@pytest.mark.parametrize("family", CONTINUOUS_FAMILIES)
def test_prior_of_inverts_penalty_and_identifies_the_family(family):
    result = penalty(format_example_prior(family))
    bounds = "".join(f"; {relation}" for relation in result.support.interior.build_conditions(result.variable))
    prior = prior_of(str(result.term).replace("Abs", "abs") + bounds)
    assert prior.name == str(result.statement.factors[0])

    create_distribution, arguments = SCIPY_FAMILIES[family]
    median = create_distribution(*arguments).median()
    log_density = np.log(float(prior.density.subs(prior.variable, median)))
    assert log_density == pytest.approx(compute_scipy_log_density(family, arguments, median))


@pytest.mark.exhaustive
@settings(max_examples=5)
@given(st.fractions("1/20", 20, max_denominator=20))
def test_round_trip_preserves_lambda(lam):
    assert penalty(prior_of(f"({lam}) * w^2")).lam == penalty(prior_of(f"({lam}) * |w|")).lam == lam


@pytest.mark.parametrize(
    ("formula", "name"),
    [
        ("abs(w) + w^2/2", "Laplace(0, 1) * Normal(0, 1)"),
        ("abs(w)^0.5", None),
        ("w^2/2 - max(abs(w) - 1, 0)^2/2", None),
        ("cases(w^2/2 if abs(w) <= 1, abs(w) - 1/2 otherwise)", None),
        ("sqrt(1 + w^2)", None),
    ],
)
def test_prior_outside_the_families_integrates_to_one(formula, name):
    prior = prior_of(formula)
    density = sp.lambdify(prior.variable, prior.density.evalf(), "math")
    assert (prior.name, prior.derivation.proved) == (name, True)
    assert 2 * integrate.quad(density, 0, np.inf)[0] == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize(
    "formula", ["log(1 + abs(w))", "w", "0", "-w^2", "log(1 + w^2)/2", "min(w^2, 1)", "1 - exp(-w^2)"]
)
def test_slowly_growing_penalty_has_no_proper_prior(formula):
    with pytest.raises(ModelError, match="No proper prior"):
        prior_of(formula)
