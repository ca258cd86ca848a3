"""The bias, variance and mean squared error agree with a simulation of the estimator, or with an enumeration."""

import pickle
from itertools import product

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from mutation import find_missed_mutants
from scipy import stats

from mlemap import NoClosedForm, derive_information, derive_map, derive_risk
from mlemap.proof import text
from mlemap.symbolic.nodes import Norm, Scalar
from mlemap.symbolic.numpy_evaluator import evaluate_with_numpy

ROW_COUNT = 12
UNIFORMS = stats.qmc.Sobol(ROW_COUNT, rng=0).random(2**16)
TIMES = np.linspace(0, 2, ROW_COUNT)
SIMULATION_TOLERANCE = 0.02


def evaluate_risk(result, name, values):
    mse = result.mse[name].replace(Norm, lambda vector, _: sp.sqrt(Scalar(vector.T * vector)))
    return [evaluate_with_numpy(formula, values) for formula in (result.bias[name], result.variance[name], mse)]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("model", "values", "distribution", "name", "estimate"),
    [
        ("x[i] ~ Normal(mu, var=v)", {"mu": 1, "v": 4}, stats.norm(1, 2), "v", lambda x: x.var(axis=1)),
        ("x[i] ~ Normal(mu, s)", {"mu": 1, "s": 2}, stats.norm(1, 2), "s", lambda x: x.std(axis=1)),
        ("x[i] ~ Normal(w, 2); w ~ Normal(1, 1)", {"w": 3}, stats.norm(3, 2), "w", lambda x: (x.sum(axis=1) + 4) / 16),
        ("log(x[i]) ~ Normal(mu, var=v)", {"v": 1}, stats.lognorm(1), "v", lambda x: np.log(x).var(axis=1)),
        ("x[i] ~ Exponential(r)", {"r": 2}, stats.expon(scale=0.5), "r", lambda x: 1 / x.mean(axis=1)),
        ("x[i] ~ Pareto(2, a)", {"a": 3}, stats.pareto(3, scale=2), "a", lambda x: 1 / np.log(x / 2).mean(axis=1)),
        ("x[i] ~ Rayleigh(s)", {"s": 2}, stats.rayleigh(scale=2), "s", lambda x: np.sqrt((x**2).mean(axis=1) / 2)),
        ("x[i] ~ Uniform(0, t)", {"t": 3}, stats.uniform(0, 3), "t", lambda x: x.max(axis=1)),
        ("x[i] ~ Uniform(a, b)", {"a": -1, "b": 2}, stats.uniform(-1, 3), "a", lambda x: x.min(axis=1)),
        ("x[i] ~ Poisson(r); r ~ Gamma(3, 2)", {"r": 2}, stats.poisson(2), "r", lambda x: (x.sum(axis=1) + 2) / 14),
        (
            "x[i] ~ Normal(a + b*t[i], 2)",
            {"a": 1, "b": 3, "t": TIMES},
            stats.norm(1 + 3 * TIMES, 2),
            "b",
            lambda x: np.polyfit(TIMES, x.T, 1)[0],
        ),
    ],
)
def test_risk_matches_simulation(model, values, distribution, name, estimate):
    result = derive_risk(model)
    assert result.derivation.proved
    errors = estimate(distribution.ppf(UNIFORMS)) - values[name]
    bias, variance, mse = evaluate_risk(result, name, values | {"n": ROW_COUNT})
    assert bias == pytest.approx(errors.mean(), rel=SIMULATION_TOLERANCE, abs=1e-4)
    assert [variance, mse] == pytest.approx([errors.var(), np.mean(errors**2)], rel=SIMULATION_TOLERANCE)


@settings(max_examples=4, deadline=None, derandomize=True)
@given(p=st.floats(0.05, 0.95), a=st.floats(1, 5), b=st.floats(1, 5), row_count=st.integers(1, 4))
def test_beta_bernoulli_risk_matches_enumeration_of_the_map(p, a, b, row_count):
    model = "x[i] ~ Bernoulli(p); p ~ Beta(a, b)"
    samples = np.array(list(product([0, 1], repeat=row_count)))
    probabilities = stats.bernoulli(p).pmf(samples).prod(axis=1)
    errors = np.array([derive_map(model).at({"x": sample, "a": a, "b": b})["p"] for sample in samples]) - p
    bias, mse = probabilities @ errors, probabilities @ errors**2
    actual = evaluate_risk(derive_risk(model), "p", {"p": p, "a": a, "b": b, "n": row_count})
    assert actual == pytest.approx([bias, mse - bias**2, mse], abs=1e-12)


@pytest.mark.exhaustive
@pytest.mark.parametrize("statement", ["x[i] ~ Categorical", "x ~ Multinomial"])
def test_allele_frequency_has_the_risk_of_a_binomial_proportion(statement):
    result = derive_risk(f"{statement}([t^2, 2*t*(1 - t), (1 - t)^2])")
    variance = stats.binom(20, 0.3).var() / 20**2
    assert evaluate_risk(result, "t", {"t": 0.3, "n": 10}) == pytest.approx([0, variance, variance])


@pytest.mark.exhaustive
@pytest.mark.parametrize(("scale", "power"), [("var=v", 1), ("v", 0.5)])
def test_pooled_estimate_of_two_samples_matches_chi_squared(scale, power):
    result = derive_risk(f"x[i] ~ Normal(a, {scale}); y[k] ~ Normal(b, {scale})")
    mean, mean_square = (stats.chi2(5).expect(lambda total, k=k: (total / 7) ** (k * power)) for k in (1, 2))
    expected = [mean - 1, mean_square - mean**2, mean_square - 2 * mean + 1]
    assert evaluate_risk(result, "v", {"v": 1, "n": 3, "m": 4}) == pytest.approx(expected, rel=1e-6)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("prior", "penalty"), [("", 0), ("; w[j] ~ Normal(0, 4)", 0.25)])
def test_linear_regression_risk_matches_simulation(prior, penalty):
    design = np.column_stack([np.ones(ROW_COUNT), TIMES])
    weights = np.array([1.0, -3.0])
    responses = stats.norm(design @ weights, 2).ppf(UNIFORMS)
    errors = np.linalg.solve(design.T @ design + penalty * np.eye(2), design.T @ responses.T).T - weights
    result = derive_risk("y[i] ~ Normal(X[i] @ w, 2)" + prior)
    assert result.derivation.proved
    bias, covariance, mse = evaluate_risk(result, "w", {"X": design, "w": weights, "n": ROW_COUNT, "p": 2})
    assert np.ravel(bias) == pytest.approx(errors.mean(axis=0), abs=1e-3)
    assert covariance == pytest.approx(np.cov(errors.T), rel=SIMULATION_TOLERANCE)
    assert mse == pytest.approx(np.mean(errors**2) * 2, rel=SIMULATION_TOLERANCE)


@pytest.mark.parametrize(
    ("model", "expected_conditions"),
    [
        ("x[i] ~ Poisson(r)", []),
        ("x[i] ~ Exponential(r)", ["n > 2"]),
        ("x[i] ~ Normal(mu, var=v)", ["n > 1"]),
        ("x[i] ~ Bernoulli(p); p ~ Beta(a, b)", ["a >= 1", "b >= 1"]),
    ],
)
def test_conditions_say_where_the_formulas_hold(model, expected_conditions):
    assert list(map(text, derive_risk(model).conditions)) == expected_conditions


def test_result_survives_pickling():
    result = derive_risk("x[i] ~ Poisson(λ)")
    assert r"is unbiased, with variance $\frac{\lambda}{n}$" in pickle.loads(pickle.dumps(result)).latex()
    assert result.bias["lambda"] == 0


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("x[i] ~ Gamma(a, b)", "No closed form was found for a, b"),
        ("x ~ Exponential(r)", r"E\[1/x\], which is infinite"),
        ("x[i] ~ Geometric(p)", "infinite or has no closed form"),
        ("x[i] ~ Laplace(m, 1)", "median"),
        ("x[i] ~ Normal(w, 1); w ~ Laplace(0, 1)", "has cases"),
        ("x[i] ~ Normal(w, 1); w > 0", "not shown for every sample"),
        ("x[i] ~ Bernoulli(p); p ~ Beta(0.5, 0.5)", "not shown for every sample"),
        ("y[i] ~ Normal(X[i] @ w, s)", "Declare s known"),
    ],
)
def test_refusal_names_its_cause(model, cause):
    with pytest.raises(NoClosedForm, match=cause):
        derive_risk(model)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("derive", "model"),
    [
        (derive_risk, "x[i] ~ Normal(mu, var=v)"),
        (derive_risk, "x[i] ~ Poisson(r); r ~ Gamma(a, b)"),
        (derive_risk, "x[i] ~ Uniform(0, t)"),
        (derive_risk, "x[i] ~ Exponential(r)"),
        (derive_information, "x[i] ~ Gamma(a, b)"),
        (derive_information, "x[i] ~ Bernoulli(q)"),
    ],
)
def test_every_false_mutant_is_refuted(derive, model):
    false_mutant_count, missed_mutants = find_missed_mutants(derive(model).derivation, set())
    assert missed_mutants == []
    assert false_mutant_count >= 5
