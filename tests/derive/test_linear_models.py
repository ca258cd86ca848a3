"""Regressions with named predictors, weights, Gaussian priors and unknown noise, against fits and libraries."""

from fractions import Fraction

import numpy as np
import pytest
import statsmodels.api as sm
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from mlemap import (
    DataError,
    ModelError,
    NoClosedForm,
    NoEstimate,
    derive_evidence,
    derive_map,
    derive_mle,
    derive_posterior,
    derive_predictive,
    fit_map,
)
from mlemap.proof import text
from mlemap.symbolic.numpy_evaluator import evaluate_with_numpy
from mlemap.symbolic.traversal import get_free_names

ROW_COUNT = 12
SIZES = {"n": ROW_COUNT, "p": 2, "p_X": 2, "p_Z": 2}
MAX_LINE_LENGTH = 170
COLUMN_NAMES = ("t", "u", "s", "o", "y", "X", "Z")
QUADRATIC = "y[i] ~ Normal(a + b*t[i] + c*t[i]^2, sigma)"
seeds = st.integers(0, 999)


def generate_data(seed):
    generator = np.random.default_rng(seed)
    data = {name: generator.uniform(0.5, 2, ROW_COUNT) for name in ("t", "u", "s")}
    data |= {name: generator.normal(size=ROW_COUNT) for name in ("o", "y")}
    data |= {name: generator.normal(size=(ROW_COUNT, 2)) for name in ("X", "Z")}
    factor = generator.normal(size=(2, 2))
    return data | {"m0": generator.normal(size=2), "S0": factor @ factor.T + np.eye(2), "tau": np.array([0.5, 3])}


def stack_estimates(estimates, names):
    return np.hstack([estimates[name] for name in names])


def assert_formulas_give(estimator, data, estimates):
    for name, formula in estimator.formulas.items():
        np.testing.assert_allclose(np.ravel(evaluate_with_numpy(formula, data | SIZES)), estimates[name], atol=1e-8)


@pytest.mark.sweep(stride=8)
@pytest.mark.parametrize(
    ("mean", "names", "build_columns"),
    [
        ("a + b*t[i] + c*u[i]", "abc", lambda t, u, **_: [t**0, t, u]),
        ("a + b*t[i] + c*t[i]^2 + d*t[i]^3", "abcd", lambda t, **_: [t**0, t, t**2, t**3]),
        ("b*log(t[i]) - c*sin(3*u[i])/2", "bc", lambda t, u, **_: [np.log(t), -np.sin(3 * u) / 2]),
        ("a + b*(t[i] > 1.2) + c*t[i]*u[i]", "abc", lambda t, u, **_: [t**0, t > 1.2, t * u]),
        ("X[i] @ w + theta*t[i] + Z[i] @ v", ["w", "theta", "v"], lambda t, X, Z, **_: [X, t, Z]),
        ("a + t[i]*(X[i] @ w)", "aw", lambda t, X, **_: [t**0, t[:, None] * X]),
        ("X[i] @ w", "w", lambda X, **_: [X]),
    ],
)
@pytest.mark.parametrize(("noise", "exponent"), [("sigma", 0), ("sigma*s[i]", -2), ("var=sigma^2/s[i]", 1)])
@settings(max_examples=3)
@given(seed=seeds)
def test_mle_matches_statsmodels(mean, names, build_columns, noise, exponent, seed):
    data = generate_data(seed)
    data["t"][:2] = 1, 1.5  # The comparison is neither always true nor always false.
    estimator = derive_mle(f"y[i] ~ Normal(o[i] + {mean}, {noise})")
    estimates = estimator.at(data)
    design = np.column_stack(build_columns(**data))
    reference = sm.WLS(data["y"] - data["o"], design, weights=data["s"] ** exponent).fit()
    np.testing.assert_allclose(stack_estimates(estimates, names), reference.params, rtol=1e-8)
    assert estimates["sigma"] == pytest.approx(np.sqrt(reference.ssr / ROW_COUNT))
    if "^3" not in mean:  # The formula inverts XᵀX, which loses too many digits for a cubic.
        assert_formulas_give(estimator, data, estimates)


MAP_MODELS = [
    "y[i] ~ Normal(a + b*t[i] + c*u[i], 2); b ~ Normal(1, 0.5); c ~ Normal(0, 3)",
    "y[i] ~ Normal(X[i] @ w, var=v); w[j] ~ Normal(0, var=4*v); v ~ InverseGamma(2, 1)",
    "y[i] ~ Normal(a + X[i] @ w, s[i]); w ~ MultiNormal(m0, S0)",
    "y[i] ~ Normal(a + b*t[i], precision=s[i]); a ~ Normal(0, 2); b ~ Normal(0, 2)",
    "y[i] ~ Normal(a + X[i] @ w, precision=beta); w[j] ~ Normal(1, precision=3*beta); beta ~ Gamma(2, 3)",
    "y[i] ~ Normal(X[i] @ w, 1); w[j] ~ Normal(m0[j], tau[j])",
    "y[i] ~ Normal(X[i] @ w, var=v*s[i]); w ~ MultiNormal(m0, precision=S0/v); v ~ Density(1/v, 0, oo)",
    "y[i] ~ Normal(X[i] @ w + b*t[i], sigma); sigma ~ HalfNormal(1)",
    "y[i] ~ Normal(X[i] @ w, 1); w ~ MultiNormal(0, I/5)",
    "s[i] ~ LogNormal(a + b*t[i] + c*u[i], sigma)",
    "y[i] ~ Normal(X[i] @ w, 1); w ~ MultiNormal([1, 2], [[2, 0.5], [0.5, 1]])",
    "log(s[i]) ~ Normal(a + b*t[i] + c*u[i], sigma)",
]


@pytest.mark.sweep(stride=5)
@pytest.mark.parametrize("model", MAP_MODELS)
@settings(max_examples=3)
@given(seed=seeds)
def test_map_matches_the_fit(model, seed):
    data = generate_data(seed)
    estimator = derive_map(model)
    estimates = estimator.at(data)
    expected = fit_map(model, data).params
    for name, value in estimates.items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-6, atol=1e-8)
    assert_formulas_give(estimator, data, estimates)


def test_lines_do_not_grow_with_the_number_of_predictors():
    terms = " + ".join(f"b{degree}*t[i]^{degree}" for degree in range(1, 9))
    estimator = derive_mle(f"y[i] ~ Normal(b0 + {terms}, sigma)")
    assert max(len(text(line.expr)) for line in estimator.derivation.lines) <= len(f"b0 + {terms}")
    assert repr(estimator).endswith("theta_hat = (X'*X)^(-1)*X'*y and sigma_hat = sqrt(RSS/n).")


def test_simple_regression_keeps_its_scalar_formulas():
    assert not derive_mle("y[i] ~ Normal(a + b*t[i], sigma)").formulas["b"].has(sp.MatrixExpr)


@pytest.mark.parametrize("origin", [0, 2000, 10**9])
def test_polynomial_is_accurate_far_from_the_origin(origin):
    t = [origin + step for step in range(7)]
    y = [3, 1, 4, 1, 5, 9, 2]
    design = sp.Matrix([[1, value, value**2] for value in t])
    expected = (design.T * design).solve(design.T * sp.Matrix(y))
    estimates = derive_mle(QUADRATIC).at({"t": t, "y": y})
    np.testing.assert_allclose(stack_estimates(estimates, "abc"), list(map(float, expected)), rtol=1e-13)
    squared_residual = Fraction(str(sum(error**2 for error in sp.Matrix(y) - design * expected)))
    assert estimates["sigma"] == pytest.approx(float(squared_residual / 7) ** 0.5, rel=1e-13)


@pytest.mark.sweep(stride=3)
@pytest.mark.parametrize(
    ("mean", "override_data", "expected_message"),
    [
        ("a + b*t[i] + c*u[i]", lambda t, **_: {"u": 0.1 * t}, r"t\[i\] and u\[i\] are collinear.* b and c apart"),
        ("a + b*t[i] + c*u[i]", lambda t, **_: {"u": 0 * t + 0.7}, r"1 and u\[i\] are collinear.* a and c apart"),
        ("a + b*t[i] + c*(u[i] > 9)", lambda **_: {}, r"u\[i\] > 9.* is zero in every row.* c has no effect"),
        ("b*t[i] + X[i] @ w", lambda X, **_: {"t": 3 * X[:, 1]}, r"t\[i\] and X\[:, 1\] are collinear"),
        ("a + b*t[i] + c*u[i]", lambda **_: {name: [1, 2] for name in "tuy"}, r"fewer rows \(2\) than"),
        ("a + b*t[i] + c*t[i]^2", lambda t, **_: {"y": 0.1 * t**2 - 7}, "fit is exact"),
    ],
)
def test_degenerate_design_names_its_cause(mean, override_data, expected_message):
    data = generate_data(0)
    with pytest.raises(NoEstimate, match=expected_message):
        derive_mle(f"y[i] ~ Normal({mean}, sigma)").at(data | override_data(**data))


def test_undefined_predictor_is_named():
    with pytest.raises(DataError, match=r"o\[i\]"):
        derive_mle("y[i] ~ Normal(a + b*t[i] + c*log(o[i]), sigma)").at(generate_data(0))


@pytest.mark.parametrize(
    "model",
    [
        "y[i] ~ Normal(a + b*t[i] + c*u[i], sigma); b ~ Normal(0, 1)",
        "y[i] ~ Normal(a + b*t[i] + c*u[i], 1); b ~ Laplace(0, 1)",
        "y[i] ~ Normal(a + b*t[i] + c*u[i], sigma); c > 0",
        "y[i] ~ Normal(X[i] @ w, var=v + s[i]); v > 0",
        "y[i] ~ Normal(X[i] @ w, var=v); w[j] ~ Normal(0, 1); v ~ InverseGamma(2, 1)",
    ],
)
def test_non_conjugate_regression_is_refused(model):
    for derive in derive_map, derive_posterior:
        with pytest.raises(NoClosedForm):
            derive(model)


# Each case has the design, the noise variances, the prior mean and covariance, and the point. With an unknown scale,
# the variances are relative to v ~ InverseGamma(2, 3), and the Jacobian is that of v in the model's own parameter.
BAYESIAN_CASES = [
    (
        "y[i] ~ Normal(X[i] @ w, var=v); w[j] ~ Normal(0, var=4*v); v ~ InverseGamma(2, 3)",
        lambda X, **_: (X, 1, np.zeros(2), 4 * np.eye(2)),
        lambda theta, v: ({"w": theta, "v": v}, 1),
    ),
    (
        "y[i] ~ Normal(X[i] @ w, precision=2); w ~ MultiNormal(m0, S0)",
        lambda X, m0, S0, **_: (X, 1 / 2, m0, S0),
        lambda theta, _: ({"w": theta}, None),
    ),
    (
        "y[i] ~ Normal(a + b*t[i], precision=beta*s[i]); a ~ Normal(1, precision=beta);"
        " b ~ Normal(0, precision=beta/5); beta ~ Gamma(2, 3)",
        lambda t, s, **_: (np.c_[t**0, t], 1 / s, np.array([1, 0]), np.diag([1, 5])),
        lambda theta, v: ({"a": theta[0], "b": theta[1], "beta": 1 / v}, v**2),
    ),
    (
        "y[i] ~ Normal(X[i] @ w, var=v); w ~ MultiNormal(m0, v*S0); v ~ InverseGamma(2, 3)",
        lambda X, m0, S0, **_: (X, 1, m0, S0),
        lambda theta, v: ({"w": theta, "v": v}, 1),
    ),
    (
        "y[i] ~ Normal(a + X[i] @ w, s[i]); a ~ Normal(2, 3); w ~ MultiNormal(0, precision=S0)",
        lambda X, s, S0, **_: (
            np.c_[s**0, X],
            s**2,
            np.array([2, 0, 0]),
            np.diag([9.0, 0, 0]) + np.pad(np.linalg.inv(S0), (1, 0)),
        ),
        lambda theta, _: ({"a": theta[0], "w": theta[1:]}, None),
    ),
    (
        "y[i] ~ Normal(X[i] @ w, precision=25); w ~ MultiNormal(0, I/2)",
        lambda X, **_: (X, 1 / 25, np.zeros(2), np.eye(2) / 2),
        lambda theta, _: ({"w": theta}, None),
    ),
]


def split_last_row(data):
    """Return `data` with the last row as the new observation."""
    old_rows = {name: data[name][:-1] for name in COLUMN_NAMES}
    return data | old_rows | {f"{name}_new": data[name][-1] for name in COLUMN_NAMES}


@pytest.mark.sweep(stride=6)
@pytest.mark.parametrize(("model", "build_matrices", "build_point"), BAYESIAN_CASES)
@settings(max_examples=3)
@given(seed=seeds)
def test_densities_match_the_joint_distribution_of_the_responses(model, build_matrices, build_point, seed):
    data = generate_data(seed)
    y = data["y"]
    design, noise_variances, prior_mean, prior_covariance = build_matrices(**data)
    noise_variances = np.broadcast_to(noise_variances, ROW_COUNT)
    covariance = design @ prior_covariance @ design.T + np.diag(noise_variances)
    theta, variance = np.linspace(-1, 1, len(prior_mean)), 0.7
    point, jacobian = build_point(theta, variance)

    def compute_log_marginal(row_count):
        mean, block = (design @ prior_mean)[:row_count], covariance[:row_count, :row_count]
        if jacobian is None:
            return stats.multivariate_normal.logpdf(y[:row_count], mean, block)
        return stats.multivariate_t.logpdf(y[:row_count], mean, block * 3 / 2, df=4)

    scale = 1 if jacobian is None else variance
    log_joint = stats.norm.logpdf(y, design @ theta, np.sqrt(scale * noise_variances))[:-1].sum()
    log_joint += stats.multivariate_normal.logpdf(theta, prior_mean, scale * prior_covariance)
    if jacobian is not None:
        log_joint += stats.invgamma.logpdf(variance, 2, scale=3) + np.log(jacobian)
    log_evidence = compute_log_marginal(ROW_COUNT - 1)
    values = split_last_row(data) | point
    for derive, expected in [
        (derive_evidence, log_evidence),
        (derive_posterior, log_joint - log_evidence),
        (derive_predictive, compute_log_marginal(ROW_COUNT) - log_evidence),
    ]:
        result = derive(model)
        assert result.log_at(values) == pytest.approx(expected)
        assert get_free_names(result.formula) <= {*values, "n", "p"}
        assert np.log(evaluate_with_numpy(result.formula, values | SIZES | {"n": ROW_COUNT - 1})) == pytest.approx(
            expected
        )
        assert max(len(text(line.expr)) for line in result.derivation.lines) <= MAX_LINE_LENGTH


@pytest.mark.exhaustive
def test_reference_prior_gives_the_classical_prediction_interval():
    data = generate_data(1)
    predictive = derive_predictive("y[i] ~ Normal(a + b*t[i] + c*u[i], sigma); sigma ~ Density(1/sigma, 0, oo)")
    design = np.c_[np.ones(ROW_COUNT), data["t"], data["u"]]
    fit = sm.OLS(data["y"][:-1], design[:-1]).fit()
    prediction = fit.get_prediction(design[-1:])
    expected = stats.t.logpdf(data["y"][-1], fit.df_resid, prediction.predicted_mean, prediction.se_obs)
    assert predictive.families["y_new"].family.name == "StudentT"
    assert predictive.log_at(split_last_row(data)) == pytest.approx(expected.item())


def test_unknown_noise_needs_residuals_and_a_positive_variance():
    posterior = derive_posterior("y[i] ~ Normal(a + b*t[i], var=v); v ~ Density(1/v, 0, oo)")
    point = {"a": 0, "b": 1, "v": 1}
    assert posterior.log_at({"t": [1, 2, 3], "y": [1, 3, 2]} | point | {"v": -1}) == -np.inf
    for data in {"t": [1, 2, 3], "y": [0.1, 0.2, 0.3]}, {"t": [1, 2], "y": [1, 3]}:
        with pytest.raises(ModelError, match="no proper posterior"):
            posterior.log_at(data | point)
