"""Posterior predictive draws, compared with exact distributions."""

import numpy as np
import pytest
from scipy import stats

from mlemap import DataError, Model, sample
from mlemap.model.families import FAMILIES
from mlemap.numeric.sampling.variates import draw_variates
from mlemap.symbolic.numpy_evaluator import evaluate_with_numpy

pytestmark = pytest.mark.filterwarnings("error")
REGRESSION_DATA = {"X": [[1, 0], [1, 1], [1, 2], [1, 3]], "y": [0.5, 1.5, 1.8, 3.4]}


def assert_distribution(draws, expected):
    assert stats.kstest(expected.cdf(draws).ravel(), "uniform").statistic < 0.03


@pytest.mark.parametrize("name", FAMILIES)
def test_generator_matches_family_density(name):
    family = FAMILIES[name]
    arguments = [
        {"p": "0.3", "n": "7"}.get(symbol.name, f"{1.5 + index}") for index, symbol in enumerate(family.arguments)
    ]
    statement = Model(f"x ~ {name}({', '.join(arguments)})").likelihood
    draws = draw_variates(statement, {}, (1, 40_000), np.random.default_rng(0))[0]
    lower, upper = np.quantile(draws, [0.2, 0.7], method="lower")
    points = np.arange(lower, upper + 1) if family.discrete else np.linspace(lower, upper, 2000)
    densities = evaluate_with_numpy(statement.density, {"x": points})
    expected_mass = densities.sum() if family.discrete else np.mean(densities) * (upper - lower)
    assert ((lower <= draws) & (draws <= upper)).mean() == pytest.approx(expected_mass, abs=0.01)


@pytest.mark.parametrize(
    ("density", "expected"),
    [
        ("exp(-abs(x - k)) / 2", stats.laplace(5)),
        ("exp(-x / k) / k, 0, oo", stats.expon(scale=5)),
        ("k * x^(k - 1), 0, 1", stats.beta(5, 1)),
        ("1 / (2 * sqrt(k * x)), 0, k", stats.beta(0.5, 1, scale=5)),
        ("1 / (pi * (1 + (x - k)^2))", stats.cauchy(5)),
    ],
)
def test_inverse_transform_sampling_matches_custom_density(density, expected):
    statement = Model(f"x ~ Density({density})").likelihood
    with np.errstate(all="ignore"):
        assert_distribution(
            draw_variates(statement, {"x": 0.5, "k": 5.0}, (1, 4000), np.random.default_rng(0)), expected
        )


def test_prediction_without_predictors_matches_exact_distribution():
    result = sample("x[i] ~ Normal(m, 1); m ~ Normal(0, 1)", {"x": [3]})
    expected = stats.norm(1.5, np.sqrt(1.5))
    assert result.predict().shape == result.draws["m"].shape
    assert_distribution(result.predict(), expected)
    assert result.predictive_interval(level=0.9) == pytest.approx(expected.interval(0.9), abs=0.15)


@pytest.mark.parametrize("likelihood", ["Normal(X[i] @ w, 1)", "Density(exp(-(y - X[i] @ w)^2 / 2) / sqrt(2 * pi))"])
def test_regression_prediction_matches_exact_distribution(likelihood):
    X, new = np.array(REGRESSION_DATA["X"]), np.array([[1, 1], [1, 20]])
    covariance, result = np.linalg.inv(X.T @ X), sample(f"y[i] ~ {likelihood}", REGRESSION_DATA)
    expected = stats.norm(new @ covariance @ X.T @ REGRESSION_DATA["y"], np.sqrt(1 + np.diag(new @ covariance @ new.T)))
    assert_distribution(result.predict({"X": new}), expected)


def test_new_rows_draw_latent_values_from_the_prior():
    result = sample("y[i] ~ Normal(t[i], s[i]); t[i] ~ Normal(0, 2)", {"y": [10, -10], "s": [1, 1]})
    assert_distribution(result.predict({"s": 3}), stats.norm(0, np.hypot(2, 3)))
    assert_distribution(result.predict(), stats.norm([8, -8], np.sqrt(1.8)))


@pytest.mark.parametrize(
    ("new", "expected_message"),
    [
        ({"x": [1]}, "no value for n"),
        ({"x": [1], "n": [1, 2]}, "length"),
        ({"x": 1, "n": -1}, "range"),
        ({"x": 1, "n": 2.5}, "whole"),
        ([1], "mapping"),
    ],
)
def test_invalid_new_rows_raise_data_error(new, expected_message):
    result = sample("y[i] ~ Binomial(n[i], sigmoid(b * x[i]))", {"x": [1, 2], "n": [5, 5], "y": [2, 3]})
    with pytest.raises(DataError, match=expected_message):
        result.predict(new)
