"""Regressions on random designs, against scikit-learn, statsmodels and exact arithmetic."""

import numpy as np
import pytest
import statsmodels.api as sm
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats
from sklearn import linear_model

from mlemap import NoEstimate, fit_map, fit_mle
from mlemap.numeric.confirm import argmax

deterministic_settings = settings(max_examples=12, deadline=None, derandomize=True, database=None)
SEEDS = st.integers(0, 10_000)
SHAPES = st.sampled_from([(40, 1), (60, 8), (25, 60), (30, 400)])
LINEAR_MODEL = "y[i] ~ Normal(a + X[i] @ w, sigma)"
LOGISTIC_MODEL = "y[i] ~ Bernoulli(sigmoid(a + X[i] @ w))"
POISSON_MODEL = "y[i] ~ Poisson(exp(a + X[i] @ w))"


def generate_design(seed, row_count, column_count):
    """Return a matrix of correlated, uncentred columns, a linear predictor, and the seeded generator."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(row_count, column_count)) + generator.normal(size=(row_count, 1)) / 2
    column_means = generator.normal(size=column_count)
    predictor = 0.5 + X[:, :3] @ generator.normal(0, 0.5, min(column_count, 3))
    return X + column_means, predictor, generator


def stack_coefficients(values_by_name):
    return np.append(values_by_name["a"], values_by_name["w"])


def assert_matches_reference(fit, reference):
    expected = np.append(reference.intercept_, reference.coef_)
    assert stack_coefficients(fit.params) == pytest.approx(expected, abs=1e-6)
    assert ((stack_coefficients(fit.params) == 0) == (expected == 0)).all()


@deterministic_settings
@given(SEEDS, SHAPES, st.floats(0.05, 10))
def test_ridge_matches_scikit_learn(seed, shape, tau):
    X, predictor, generator = generate_design(seed, *shape)
    y = generator.normal(predictor)
    fit = fit_map(f"{LINEAR_MODEL}; w[j] ~ Normal(0, tau)", {"X": X, "y": y, "sigma": 2, "tau": tau})
    assert_matches_reference(fit, linear_model.Ridge(4 / tau**2).fit(X, y))
    design = sm.add_constant(X)
    precision = design.T @ design / 4 + np.diag([0] + [tau**-2] * shape[1])
    assert stack_coefficients(fit.posterior_sd) ** 2 == pytest.approx(np.linalg.inv(precision).diagonal())


@deterministic_settings
@given(SEEDS, SHAPES, st.floats(0.02, 3), st.sampled_from([0, 0.5]))
def test_lasso_and_elastic_net_match_scikit_learn(seed, shape, b, ridge_weight):
    X, predictor, generator = generate_design(seed, *shape)
    y = generator.normal(predictor)
    prior = "Laplace(0, b) * Normal(0, var=2)" if ridge_weight else "Laplace(0, b)"
    fit = fit_map(f"{LINEAR_MODEL}; w[j] ~ {prior}", {"X": X, "y": y, "sigma": 1, "b": b})
    reference = linear_model.ElasticNet(
        (1 / b + ridge_weight) / len(y), l1_ratio=1 / (1 + b * ridge_weight), tol=1e-13, max_iter=10**6
    )
    assert_matches_reference(fit, reference.fit(X, y))


@deterministic_settings
@given(SEEDS, SHAPES, st.floats(0.1, 3))
def test_penalized_logistic_and_poisson_match_scikit_learn(seed, shape, tau):
    X, predictor, generator = generate_design(seed, *shape)
    y = np.append([0, 1], generator.binomial(1, special.expit(predictor))[2:])
    fit = fit_map(f"{LOGISTIC_MODEL}; w[j] ~ Normal(0, tau)", {"X": X, "y": y, "tau": tau})
    assert_matches_reference(
        fit, linear_model.LogisticRegression(alpha=tau**-2, solver="newton-cholesky", tol=1e-12).fit(X, y)
    )
    y = generator.poisson(np.exp(predictor))
    fit = fit_map(f"{POISSON_MODEL}; w[j] ~ Normal(0, tau)", {"X": X, "y": y, "tau": tau})
    reference = linear_model.PoissonRegressor(alpha=1 / tau**2 / len(y), solver="newton-cholesky", tol=1e-12)
    assert_matches_reference(fit, reference.fit(X, y))


@deterministic_settings
@given(SEEDS, SHAPES, st.floats(0.1, 10))
def test_logistic_lasso_satisfies_kkt_conditions(seed, shape, b):
    X, predictor, generator = generate_design(seed, *shape)
    y = np.append([0, 1], generator.binomial(1, special.expit(predictor))[2:])
    a, w = fit_map(f"{LOGISTIC_MODEL}; w[j] ~ Laplace(0, b)", {"X": X, "y": y, "b": b}).params.values()
    residual = y - special.expit(a + X @ w)
    assert residual.sum() == pytest.approx(0, abs=1e-8)
    assert (b * residual @ X)[w != 0] == pytest.approx(np.sign(w[w != 0]))
    assert np.abs(b * residual @ X).max() < 1 + 1e-8


@deterministic_settings
@given(SEEDS, st.integers(1, 6))
def test_generalized_linear_models_match_statsmodels(seed, column_count):
    X, predictor, generator = generate_design(seed, 150, column_count)
    for model_text, y, reference in (
        (LOGISTIC_MODEL, generator.binomial(1, special.expit(predictor)), sm.Logit),
        ("y[i] ~ Bernoulli(1 / (1 + exp(-a - X[i] @ w)))", generator.binomial(1, special.expit(predictor)), sm.Logit),
        (POISSON_MODEL, generator.poisson(np.exp(predictor)), sm.Poisson),
    ):
        fit = fit_mle(model_text, {"X": X, "y": y})
        expected = reference(y, sm.add_constant(X)).fit(disp=0, tol=1e-12)
        assert stack_coefficients(fit.params) == pytest.approx(expected.params, abs=1e-8)
        assert stack_coefficients(fit.stderr) == pytest.approx(expected.bse)
        assert fit.log_likelihood == pytest.approx(expected.llf)


@deterministic_settings
@given(SEEDS, st.integers(1, 6), st.sampled_from([0, 0.2]))
def test_least_absolute_deviations_match_quantile_regression(seed, column_count, b):
    X, predictor, generator = generate_design(seed, 41, column_count)
    y = predictor + generator.standard_t(2, 41)
    model_text = "y[i] ~ Laplace(a + X[i] @ w, 1); w[j] ~ Laplace(0, b)" if b else "y[i] ~ Laplace(a + X[i] @ w, s)"
    reference = linear_model.QuantileRegressor(alpha=b and 1 / (2 * b * len(y))).fit(X, y)
    assert_matches_reference(fit_map(model_text, {"X": X, "y": y, "b": b}), reference)


@deterministic_settings
@given(SEEDS)
def test_non_negative_least_squares_matches_scipy(seed):
    X, predictor, generator = generate_design(seed, 40, 8)
    y = generator.normal(predictor)
    w = fit_mle("y[i] ~ Normal(X[i] @ w, s); w[j] >= 0", {"X": X, "y": y}).params["w"]
    assert w == pytest.approx(optimize.nnls(X, y)[0], rel=1e-8, abs=0)


@pytest.mark.parametrize("width", ["h", "1.5"])
def test_uniform_noise_gives_minimax_line_or_no_estimate(width):
    x, y = np.array([0, 1, 2, 3.0]), np.array([100, 103, 102, 104.0])
    model_text = f"y[i] ~ Uniform(a + b * x[i] - {width}, a + b * x[i] + {width})"
    if width == "h":
        assert fit_mle(model_text, {"x": x, "y": y}).params == pytest.approx({"a": 101, "b": 1, "h": 1}, abs=1e-10)
    else:
        with pytest.raises(NoEstimate, match="cannot determine a and b"):
            fit_mle(model_text, {"x": x, "y": y})


def test_linear_poisson_rate_reaches_zero_constraint():
    data = {"x": [1, 2, 3, 4], "y": [0, 0, 3, 9]}
    fit = fit_mle("y[i] ~ Poisson(a + b * x[i])", data)
    assert fit.params == pytest.approx({"a": -2, "b": 2}, abs=1e-9)
    assert fit.on_boundary == ("a", "b")


@pytest.mark.exhaustive
@pytest.mark.parametrize("column_count", [8, 60])
def test_lasso_with_unknown_noise_matches_scikit_learn(column_count):
    X, predictor, generator = generate_design(1, 40, column_count)
    y = generator.normal(3 * predictor)
    fit = fit_map(f"{LINEAR_MODEL}; w[j] ~ Laplace(0, 0.08)", {"X": X, "y": y})
    sigma = fit.params["sigma"]
    reference = linear_model.Lasso(12.5 * sigma**2 / 40, tol=1e-13, max_iter=10**5).fit(X, y)
    assert_matches_reference(fit, reference)
    assert sigma == pytest.approx(np.std(y - reference.predict(X)))
    assert fit.local == (column_count > 40)


def test_cauchy_regression_is_robust_to_high_leverage_outliers():
    generator = np.random.default_rng(0)
    x = np.append(generator.uniform(0, 1, 30), generator.normal(10, 0.1, 6))
    y = np.append(1 + 2 * x[:30], np.full(6, -20)) + generator.normal(0, 0.05, 36)
    fit = fit_mle("y[i] ~ Cauchy(a + b * x[i], s)", {"x": x, "y": y})
    expected = argmax(lambda p: stats.cauchy.logpdf(y, p[0] + p[1] * x, p[2]).sum(), [1, 2, 0.05])
    assert [fit.params[name] for name in "abs"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("degree", "offset", "digits"), [(10, -6, 6), (2, 10**4, 8), (1, 10**11, 9)])
def test_ill_conditioned_designs_match_exact_arithmetic(degree, offset, digits):
    generator = np.random.default_rng(0)
    x = offset + generator.uniform(-3, 3, 40)
    X, y = x[:, None] ** np.arange(1, degree + 1), np.sin(x) + generator.normal(0, 0.01, 40)
    A, b = (sp.Matrix(m).applyfunc(sp.Rational).to_DM().to_field() for m in (np.column_stack([np.ones(40), X]), y))
    inverse = (A.transpose() * A).inv()
    expected = np.array((inverse * A.transpose() * b).to_Matrix(), dtype=float).ravel()
    fit = fit_mle(LINEAR_MODEL, {"X": X, "y": y})
    assert stack_coefficients(fit.params) == pytest.approx(expected, rel=10.0**-digits)
    expected_errors = fit.params["sigma"] * np.sqrt(np.array(inverse.diagonal(), dtype=float))
    assert stack_coefficients(fit.stderr) == pytest.approx(expected_errors, rel=1e-4)


def test_wide_fit_is_unaffected_by_later_matrix_mutation():
    X, y = np.random.default_rng(0).normal(size=(60, 300)), np.arange(60.0)
    first, second = (fit_map("y[i] ~ Normal(X[i] @ w, 1); w[j] ~ Normal(0, 1)", {"X": X, "y": y}) for _ in range(2))
    expected = first.posterior_sd["w"]
    X[:] = 0
    assert second.posterior_sd["w"] == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(3000, 40), (100, 1200)])
@pytest.mark.parametrize("b", [0.005, 0.5])
def test_large_lasso_matches_scikit_learn_at_any_sparsity(shape, b):
    X, predictor, generator = generate_design(0, *shape)
    y = generator.normal(3 * predictor)
    fit = fit_map(f"{LINEAR_MODEL}; w[j] ~ Laplace(0, b)", {"X": X, "y": y, "sigma": 1, "b": b})
    assert_matches_reference(fit, linear_model.Lasso(1 / b / len(y), tol=1e-12, max_iter=10**5).fit(X, y))


@pytest.mark.parametrize("tau", [1e-4, 1, 1e3, 1e5])
@pytest.mark.parametrize("repeat_count", [1, 2])
def test_wide_ridge_matches_svd_solution(tau, repeat_count):
    X, predictor, generator = generate_design(0, 30, 400)
    y = generator.normal(predictor)
    data = {"X": np.tile(X, (repeat_count, 1)), "y": np.tile(y, repeat_count), "tau": tau}
    w = fit_map("y[i] ~ Normal(X[i] @ w, 1); w[j] ~ Normal(0, tau)", data).params["w"]
    left_vectors, singular_values, right_vectors = np.linalg.svd(X, full_matrices=False)
    expected = (y @ left_vectors * singular_values / (singular_values**2 + 1 / repeat_count / tau**2)) @ right_vectors
    assert w == pytest.approx(expected, abs=1e-7 * np.abs(expected).max())


def test_long_table_is_truncated_and_keeps_notes():
    X, predictor, generator = generate_design(1, 40, 60)
    table_text = repr(
        fit_map(f"{LINEAR_MODEL}; w[j] ~ Laplace(0, 0.08)", {"X": X, "y": generator.normal(3 * predictor)})
    )
    assert "…" in table_text and "w[30]" not in table_text and "w[59]" in table_text
    assert table_text.endswith("A local maximum: the objective grows without limit in a degenerate corner.")
    assert "On the boundary: t." in repr(fit_mle("x[i] ~ Uniform(0, t)", {"x": [1, 2]}))
    assert "The midpoint of an interval" in repr(fit_mle("x[i] ~ Laplace(m, 1)", {"x": [1, 2]}))


def test_absolute_value_of_data_is_not_treated_as_kink():
    fit = fit_mle("y[i] ~ Normal(b * abs(x[i]), 1)", {"x": [-2, 1], "y": [3, 4]})
    assert (fit.params["b"], fit.stderr["b"]) == pytest.approx((2, 5**-0.5))
