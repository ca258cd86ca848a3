"""The Fisher information agrees with the variance of the numerical score under SciPy's distributions."""

import pickle

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from scipy_families import SCIPY_FAMILIES

from mlemap import ModelError, NoClosedForm, derive_information
from mlemap.symbolic.numpy_evaluator import evaluate_with_numpy

ROW_COUNT = 7
STEP = 1e-5
NODES, WEIGHTS = np.polynomial.legendre.leggauss(200)
ARGUMENTS_WITH_FIXED_SUPPORT = {"Pareto": (None, "b"), "Binomial": (None, "b")}


def compute_reference_information(build_distribution, point):
    """Return the expected outer product of the finite-difference scores of one observation."""
    distribution = build_distribution(*point)
    if hasattr(distribution, "pmf"):
        lower, upper = distribution.support()
        outcomes = np.arange(lower, min(upper, 300) + 1)
        weights = distribution.pmf(outcomes)
    else:  # Gauss-Legendre quadrature in the normal quantile, on each side of the median.
        quantiles = np.concatenate([3.5 * (NODES - 1), 3.5 * (NODES + 1)])
        outcomes = distribution.ppf(special.ndtr(quantiles))
        weights = 3.5 * np.tile(WEIGHTS, 2) * stats.norm.pdf(quantiles)

    def compute_log_density(arguments):
        shifted = build_distribution(*arguments)
        return shifted.logpmf(outcomes) if hasattr(shifted, "pmf") else shifted.logpdf(outcomes)

    steps = STEP * np.eye(len(point))
    scores = np.array([compute_log_density(point + step) - compute_log_density(point - step) for step in steps])
    return (scores * weights) @ scores.T / (2 * STEP) ** 2


def evaluate_matrix(matrix, values):
    return np.array([[evaluate_with_numpy(entry, values) for entry in row] for row in sp.Matrix(matrix).tolist()])


def assert_matches_reference(model, build_distribution, point):
    result = derive_information(model)
    assert result.derivation.proved
    values = dict(zip(result.parameters, point, strict=True)) | {"n": ROW_COUNT}
    expected = ROW_COUNT * compute_reference_information(build_distribution, np.array(point))
    assert evaluate_matrix(result.matrix, values) == pytest.approx(expected, rel=1e-4, abs=1e-5)
    assert evaluate_matrix(result.cramer_rao_bound, values) @ expected == pytest.approx(np.eye(len(point)), abs=1e-3)
    return float(evaluate_with_numpy(result.jeffreys_prior, values)) / np.sqrt(np.linalg.det(expected))


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", [name for name in SCIPY_FAMILIES if name != "Uniform"])
def test_family_matches_quadrature(family):
    constructor, typical = SCIPY_FAMILIES[family]
    names = ARGUMENTS_WITH_FIXED_SUPPORT.get(family, "abc"[: len(typical)])
    fixed = [value for name, value in zip(names, typical, strict=True) if name is None]
    model = f"x[i] ~ {family}({', '.join(name or str(value) for name, value in zip(names, typical, strict=True))})"
    point = np.array(typical[len(fixed) :])
    constants = [
        assert_matches_reference(model, lambda *free: constructor(*fixed, *free), scale * point) for scale in (1, 1.4)
    ]
    assert constants[0] == pytest.approx(constants[1], rel=1e-3)  # The Jeffreys prior is right up to a constant.


def build_categorical(*probabilities):
    return stats.rv_discrete(values=(range(len(probabilities)), probabilities))


@pytest.mark.parametrize(
    ("model", "build_distribution"),
    [
        ("x[i] ~ Categorical([t^2, 2*t*(1 - t), (1 - t)^2])", lambda t: stats.binom(2, t)),
        ("x ~ Multinomial([t/2, t/2, 1 - t])", lambda t: build_categorical(t / 2, t / 2, 1 - t)),
        ("x[i] ~ NegativeBinomial(r=3, p=t)", lambda t: stats.nbinom(3, t)),
        ("x[i] ~ Binomial(100, t)", lambda t: stats.binom(100, t)),
        ("x[i] ~ Density(t*x^(t - 1), 0, 1); t > 0", lambda t: stats.beta(t, 1)),
        ("x[i] ~ Mass((1 - t)*t^x, 0, oo); 0 < t < 1", lambda t: stats.nbinom(1, 1 - t)),
        ("x[i] ~ Weibull(2.0001, t)", lambda t: stats.weibull_min(2.0001, scale=t)),
        ("x[i] ~ Categorical(softmax([t, 0, 1]))", lambda t: build_categorical(*special.softmax([t, 0, 1]))),
        ("x[i] ~ Normal(t, t)", lambda t: stats.norm(t, t)),
    ],
)
@settings(max_examples=3, deadline=None, derandomize=True)
@given(value=st.floats(0.3, 0.8))
def test_parametrised_distribution_matches_quadrature(model, build_distribution, value):
    assert_matches_reference(model, build_distribution, [value])


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("formula", "build_distribution"),
    [
        ("Bernoulli(sigmoid({}))", lambda eta: stats.bernoulli(special.expit(eta))),
        ("Bernoulli(Phi({}))", lambda eta: stats.bernoulli(special.ndtr(eta))),
        ("Poisson(exp({}))", lambda eta: stats.poisson(np.exp(eta))),
        ("Normal({}, 2)", lambda eta: stats.norm(eta, 2)),
    ],
)
def test_regression_matches_weighted_gram_matrix(formula, build_distribution):
    design = np.column_stack([np.ones(4), [-1.0, 0.5, 1.0, 2.0]])
    weights = np.array([0.3, -0.6])
    row_information = [
        compute_reference_information(build_distribution, np.array([eta])).item() for eta in design @ weights
    ]
    expected = pytest.approx(design.T @ np.diag(row_information) @ design, rel=1e-5)
    named = derive_information(f"y[i] ~ {formula.format('a + b*t[i]')}")
    assert evaluate_matrix(named.matrix, {"a": 0.3, "b": -0.6, "t": design[:, 1], "n": 4}) == expected
    stacked = derive_information(f"y[i] ~ {formula.format('X[i] @ w')}")
    assert evaluate_with_numpy(stacked.matrix, {"X": design, "w": weights, "n": 4, "p": 2}) == expected
    assert named.derivation.proved
    assert stacked.derivation.proved


def test_information_of_several_statements_adds():
    result = derive_information("x[i] ~ Poisson(r); y[k] ~ Exponential(r); y observed")
    assert evaluate_matrix(result.matrix, {"r": 2, "n": 3, "m": 5}) == pytest.approx(3 / 2 + 5 / 4)


def test_information_averages_over_an_observed_label():
    result = derive_information("y[i] ~ Bernoulli(q); x[i] ~ Normal(a*y[i], 2); y observed")
    expected = np.diag([10 / (0.2 * 0.8), 10 * 0.2 / 4])
    assert evaluate_matrix(result.matrix, {"q": 0.2, "a": 1, "n": 10}) == pytest.approx(expected)


def test_unidentified_model_has_no_bound():
    result = derive_information("x[i] ~ Normal(a + b, 1)")
    assert (result.cramer_rao_bound, result.jeffreys_prior) == (None, None)
    assert "singular" in repr(result)


def test_result_ignores_priors_and_survives_pickling():
    result = derive_information("x[i] ~ Poisson(λ); λ ~ Gamma(2, 1)")
    assert r"I = \frac{n}{\lambda}" in result.latex()
    assert repr(pickle.loads(pickle.dumps(result))) == repr(derive_information("x[i] ~ Poisson(λ)"))


@pytest.mark.parametrize(
    ("model", "error", "cause"),
    [
        ("x[i] ~ Uniform(0, t)", ModelError, "support of .* depends on t"),
        ("x[i] ~ Pareto(m, a)", ModelError, "support of .* depends on m"),
        ("x[i] ~ Density(exp(t - x), t, oo)", ModelError, "support of .* depends on t"),
        ("x[i] ~ NegativeBinomial(r=r, p=q)", NoClosedForm, "about r .* no closed form"),
        ("x[i] ~ 0.5*Normal(a, 1) + 0.5*Normal(0, 1)", NoClosedForm, "is a mixture"),
        ("x[i] ~ Categorical(theta)", NoClosedForm, "list in free parameters"),
        ("x[i] ~ Normal(mu[g[i]], 1)", NoClosedForm, "array mu"),
        ("x[i] ~ MultiNormal(mu, S)", NoClosedForm, "vector observations"),
    ],
)
def test_refusal_names_its_cause(model, error, cause):
    with pytest.raises(error, match=cause):
        derive_information(model)
