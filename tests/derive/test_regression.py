"""Objectives and closed forms for regression, checked against SciPy and scikit-learn."""

import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from mutation import find_missed_mutants
from scipy import special, stats
from sklearn.linear_model import Lasso, LinearRegression, Ridge

from mlemap import NoClosedForm, NoEstimate, derive_map, derive_mle, derive_objective, fit_map
from mlemap.symbolic.numpy_evaluator import evaluate_with_numpy

LINEAR_MODEL = "y[i] ~ Normal(a + X[i] @ w, sigma)"
sigma, tau, b = sp.symbols("sigma tau b", positive=True)
n = sp.Symbol("n", integer=True, positive=True)


def generate_regression_data(seed, row_count, column_count):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(row_count, column_count)) + 3
    return {"X": X, "y": X[:, 0] + generator.normal(size=row_count)}


@pytest.mark.parametrize(("prior", "nll_lam"), [("Normal(0, tau)", 1 / (2 * tau**2)), ("Laplace(0, b)", 1 / b)])
def test_lambda_in_each_scaling(prior, nll_lam):
    objective = derive_objective(f"{LINEAR_MODEL}; w[j] ~ {prior}")
    assert objective.lam == {
        "nll": nll_lam,
        "mean_nll": nll_lam / n,
        "rss": 2 * sigma**2 * nll_lam,
        "mse": 2 * sigma**2 * nll_lam / n,
    }
    assert objective.derivation.proved
    assert objective.optimality.verdicts == ["proved"]


@pytest.mark.parametrize(
    ("likelihood", "log_likelihood"),
    [
        ("Normal(X[i] @ w, 2)", lambda y, eta: stats.norm.logpdf(y, eta, 2)),
        ("Bernoulli(sigmoid(X[i] @ w))", lambda y, eta: stats.bernoulli.logpmf(y, special.expit(eta))),
        ("Poisson(exp(X[i] @ w))", lambda y, eta: stats.poisson.logpmf(y, np.exp(eta))),
    ],
)
@pytest.mark.parametrize(
    ("prior", "log_prior"),
    [
        ("StudentT(3, 0, 2)", lambda w: stats.t.logpdf(w, 3, scale=2)),
        ("Laplace(0, 2) * Normal(0, 3)", lambda w: stats.laplace.logpdf(w, scale=2) + stats.norm.logpdf(w, scale=3)),
    ],
)
def test_objective_equals_scipy_negative_log_posterior_up_to_a_constant(likelihood, log_likelihood, prior, log_prior):
    objective = derive_objective(f"y[i] ~ {likelihood}; w[j] ~ {prior}")
    X = generate_regression_data(0, 5, 2)["X"]
    y = np.array([0.0, 1, 1, 0, 1])
    formula = objective.loss["nll"] + objective.lam["nll"] * objective.shape
    differences = [
        evaluate_with_numpy(formula, {"X": X, "y": y, "w": w, "n": 5, "p": 2})
        + log_likelihood(y, X @ w).sum()
        + log_prior(w).sum()
        for w in np.array([[0.3, -0.2], [-0.5, 0.1]])
    ]
    assert objective.derivation.proved
    assert differences[0] == pytest.approx(differences[1])


@given(st.integers(0, 999), st.integers(2, 12), st.integers(1, 15))
def test_ridge_formula_matches_scikit_learn(seed, row_count, column_count):
    data = generate_regression_data(seed, row_count, column_count) | {"sigma": 2, "tau": 0.5}
    estimator = derive_map(f"{LINEAR_MODEL}; w[j] ~ Normal(0, tau); sigma known")
    estimates = estimator.at(data)
    reference = Ridge(alpha=16).fit(data["X"], data["y"])
    np.testing.assert_allclose([estimates["a"], *estimates["w"]], [reference.intercept_, *reference.coef_], atol=1e-9)
    formula = evaluate_with_numpy(estimator.formulas["w"], data | {"n": row_count, "p": column_count})
    np.testing.assert_allclose(formula.ravel(), reference.coef_, atol=1e-9)


def test_least_squares_with_unknown_noise():
    data = generate_regression_data(1, 12, 3)
    estimates = derive_mle(LINEAR_MODEL).at(data)
    reference = LinearRegression().fit(data["X"], data["y"])
    np.testing.assert_allclose(estimates["w"], reference.coef_)
    assert estimates["sigma"] == pytest.approx(np.std(data["y"] - reference.predict(data["X"])))


@pytest.mark.parametrize(
    ("override_data", "expected_message"),
    [
        (lambda data: {"X": np.column_stack([data["X"], 2 * data["X"][:, 0]])}, "collinear"),
        (lambda data: {"X": np.column_stack([data["X"], np.full(12, 0.1)])}, "collinear"),
        (lambda data: {"X": np.column_stack([data["X"], 3 * data["X"][:, 0] + 1e6])}, "collinear"),
        (lambda data: {"X": np.column_stack([data["X"], np.zeros(12)])}, "collinear"),
        (lambda data: {"X": data["X"][:3], "y": data["y"][:3]}, "collinear"),
        (lambda data: {"y": data["X"] @ [1, 2, 3]}, "exact"),
    ],
)
def test_collinear_columns_or_exact_fit_raise_no_estimate(override_data, expected_message):
    data = generate_regression_data(1, 12, 3)
    with pytest.raises(NoEstimate, match=expected_message):
        derive_mle(LINEAR_MODEL).at(data | override_data(data))


def test_scikit_learn_lasso_satisfies_the_subgradient_conditions():
    data = generate_regression_data(2, 20, 4)
    with pytest.raises(NoClosedForm) as error:
        derive_map("y[i] ~ Normal(X[i] @ w, 1); w[j] ~ Laplace(0, 0.1)")
    bound, slackness = error.value.equations
    w = Lasso(alpha=10 / 20, fit_intercept=False, tol=1e-14, max_iter=10**5).fit(data["X"], data["y"]).coef_
    assert 0 < np.count_nonzero(w) < 4
    design_matrix = sp.IndexedBase("X", real=True)
    column = sp.IndexedBase("c", real=True)
    matrix_entries = [
        entry for entry in bound.atoms(sp.Indexed) if entry.base == design_matrix and len(entry.indices) == 2
    ]
    weight_entries = [entry for entry in slackness.atoms(sp.Indexed) if entry.base.name == "w"]
    for j in range(4):
        replacements = {entry: column[entry.indices[0]] for entry in matrix_entries} | dict.fromkeys(
            weight_entries, sp.Float(w[j])
        )
        values = data | {"w": w, "c": data["X"][:, j], "n": 20}
        slackness_residual = (slackness.lhs - slackness.rhs).xreplace(replacements)
        assert evaluate_with_numpy(bound.lhs.xreplace(replacements), values) <= 10 + 1e-6
        assert evaluate_with_numpy(slackness_residual, values) == pytest.approx(0, abs=1e-6)


@pytest.mark.exhaustive
def test_mutated_matrix_steps_are_refuted():
    ridge = derive_map("y[i] ~ Normal(X[i] @ w, sigma); w[j] ~ Normal(0, tau); sigma known").derivation
    lasso = derive_objective("y[i] ~ Normal(X[i] @ w, 1); w[j] ~ Laplace(0, b)").optimality
    for derivation in (ridge, lasso):
        false_mutant_count, missed_mutants = find_missed_mutants(derivation, set())
        assert false_mutant_count
        assert missed_mutants == []


@pytest.mark.sweep(stride=4)
@pytest.mark.parametrize(
    "model",
    [
        "y[i] ~ Normal(a + X[i] @ w, s); a ~ Density(1); w[j] ~ Density(exp(-3 * (w - 1)^2)); s known",
        "y[i] ~ Normal(o[i] + 2 * (a + X[i] @ w), s); w[j] ~ Normal(1, 2) * Normal(0, 1); s known",
        "y[i] ~ Normal(X[i] @ w, exp(t))",
        "y[i] ~ Normal(3 - 2 * X[i] @ w, var=v)",
        "y[i] ~ Density(sqrt(k / pi) * exp(-k * (y - X[i] @ w)^2))",
    ],
)
def test_least_squares_is_recognized_in_any_parameterization(model):
    data = generate_regression_data(3, 9, 2) | {"o": np.arange(9.0), "s": 2}
    estimates = derive_map(model).at(data)
    expected = fit_map(model, data).params
    for name, value in estimates.items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-6)


def test_least_squares_keeps_precision_with_large_offsets():
    data = {name: np.round(values * 64) / 64 for name, values in generate_regression_data(4, 12, 2).items()}
    unshifted, shifted = (
        derive_mle(LINEAR_MODEL).at({"X": data["X"] + offset, "y": data["y"] + offset}) for offset in (0, 2.0**30)
    )
    np.testing.assert_allclose([*shifted["w"], shifted["sigma"]], [*unshifted["w"], unshifted["sigma"]], rtol=1e-12)
