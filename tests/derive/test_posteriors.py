"""Closed forms for the posterior, evidence and predictive density, checked by quadrature of SciPy's densities."""

import math
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from mlemap import DataError, ModelError, NoClosedForm, derive_evidence, derive_posterior, derive_predictive
from mlemap.numeric.confirm import log_integral

INF = np.inf
BINARY_DATA = np.array([1, 0, 1, 1, 0])
COUNT_DATA = np.array([2, 1, 5, 3, 1])
POSITIVE_DATA = np.array([0.8, 2.9, 1.7, 4.4, 1.2])
UNIT_INTERVAL = (0, 1)
POSITIVE_REALS = (0, INF)
REAL_LINE = (-INF, INF)
CONSTANTS = {"a": 3, "b": 2, "m": 0.5, "c": np.array([5, 2, 7, 3, 4]), "c_new": 6}

BETA = "Beta(a, b)"
GAMMA = "Gamma(a, b)"
INVERSE_GAMMA = "InverseGamma(a, b)"
NORMAL = "Normal(m, b)"
PARETO = "Pareto(m, a)"
CUSTOM_GAMMA = "Density(q^2 * exp(-2 * q), 0, oo)"
FLAT = ""
JEFFREYS = "Density(1 / sqrt(q), 0, oo)"
# Each prior's log-density at `CONSTANTS`. The last two are improper.
LOG_PRIORS = {
    BETA: stats.beta(3, 2).logpdf,
    GAMMA: stats.gamma(3, 0, 1 / 2).logpdf,
    INVERSE_GAMMA: stats.invgamma(3, 0, 2).logpdf,
    NORMAL: stats.norm(0.5, 2).logpdf,
    PARETO: stats.pareto(3, 0, 0.5).logpdf,
    CUSTOM_GAMMA: stats.gamma(3, 0, 1 / 2).logpdf,
    "Uniform(0, 1)": stats.uniform.logpdf,
    "Exponential(b)": stats.expon(0, 1 / 2).logpdf,
    FLAT: lambda q: 0.0,
    JEFFREYS: lambda q: -np.log(q) / 2,
}
# The likelihood in q, its log-density given the column c, the prior, the data and the posterior's range.
CASES = [
    ("Bernoulli(q)", lambda x, q, c: stats.bernoulli.logpmf(x, q), BETA, BINARY_DATA, UNIT_INTERVAL),
    ("Bernoulli(q)", lambda x, q, c: stats.bernoulli.logpmf(x, q), FLAT, BINARY_DATA, UNIT_INTERVAL),
    ("Binomial(c[i], q)", lambda x, q, c: stats.binom.logpmf(x, c, q), "Uniform(0, 1)", COUNT_DATA, UNIT_INTERVAL),
    ("Binomial(9, q)", lambda x, q, c: stats.binom.logpmf(x, 9, q), BETA, 7, UNIT_INTERVAL),
    ("Geometric(q)", lambda x, q, c: stats.geom.logpmf(x, q), BETA, COUNT_DATA, UNIT_INTERVAL),
    ("Poisson(q * c[i])", lambda x, q, c: stats.poisson.logpmf(x, q * c), "Exponential(b)", COUNT_DATA, POSITIVE_REALS),
    ("Poisson(q)", lambda x, q, c: stats.poisson.logpmf(x, q), JEFFREYS, COUNT_DATA, POSITIVE_REALS),
    ("Exponential(q)", lambda x, q, c: stats.expon.logpdf(x, 0, 1 / q), GAMMA, POSITIVE_DATA, POSITIVE_REALS),
    ("Gamma(2.53, q)", lambda x, q, c: stats.gamma.logpdf(x, 2.53, 0, 1 / q), GAMMA, POSITIVE_DATA, POSITIVE_REALS),
    ("Normal(q, 2)", lambda x, q, c: stats.norm.logpdf(x, q, 2), FLAT, POSITIVE_DATA, REAL_LINE),
    ("Normal(q, c[i])", lambda x, q, c: stats.norm.logpdf(x, q, c), NORMAL, POSITIVE_DATA, REAL_LINE),
    ("Normal(q * c[i], 2)", lambda x, q, c: stats.norm.logpdf(x, q * c, 2), NORMAL, POSITIVE_DATA, REAL_LINE),
    ("Normal(0, q)", lambda x, q, c: stats.norm.logpdf(x, 0, q), FLAT, POSITIVE_DATA, POSITIVE_REALS),
    (
        "Normal(m, var=q); m known",
        lambda x, q, c: stats.norm.logpdf(x, 0.5, q**0.5),
        INVERSE_GAMMA,
        POSITIVE_DATA,
        POSITIVE_REALS,
    ),
    ("Normal(1, var=1/q)", lambda x, q, c: stats.norm.logpdf(x, 1, q**-0.5), GAMMA, POSITIVE_DATA, POSITIVE_REALS),
    (
        "LogNormal(q, 2)",
        lambda x, q, c: stats.norm.logpdf(np.log(x), q, 2) - np.log(x),
        NORMAL,
        POSITIVE_DATA,
        REAL_LINE,
    ),
    ("Laplace(1, q)", lambda x, q, c: stats.laplace.logpdf(x, 1, q), INVERSE_GAMMA, POSITIVE_DATA, POSITIVE_REALS),
    ("Pareto(m, q); m known", lambda x, q, c: stats.pareto.logpdf(x, q, 0, 0.5), GAMMA, POSITIVE_DATA, POSITIVE_REALS),
    ("Pareto(q, 2)", lambda x, q, c: stats.pareto.logpdf(x, 2, 0, q), "Uniform(0, 1)", POSITIVE_DATA, (0, 0.8)),
    ("Uniform(0, q)", lambda x, q, c: stats.uniform.logpdf(x, 0, q), PARETO, POSITIVE_DATA, (4.4, INF)),
    ("Uniform(0, q)", lambda x, q, c: stats.uniform.logpdf(x, 0, q), FLAT, POSITIVE_DATA, (4.4, INF)),
    ("Uniform(-q, q)", lambda x, q, c: stats.uniform.logpdf(x, -q, 2 * q), PARETO, -POSITIVE_DATA, (4.4, INF)),
    (
        "Density(q * x^(q - 1), 0, 1)",
        lambda x, q, c: stats.beta.logpdf(x, q, 1),
        CUSTOM_GAMMA,
        POSITIVE_DATA / 5,
        POSITIVE_REALS,
    ),
]


@pytest.mark.sweep(stride=4)
@pytest.mark.parametrize(
    "family, log_density, prior, x, support", CASES, ids=[f"{family} {prior}" for family, _, prior, *_ in CASES]
)
def test_closed_forms_match_quadrature(family, log_density, prior, x, support):
    model = f"x[i] ~ {family}" if np.ndim(x) else f"x ~ {family}"
    if prior != FLAT:
        model += f"; q ~ {prior}"
    q = max(support[0], 0) + 0.6
    x_new = np.ravel(x)[1 % np.size(x)]
    data = CONSTANTS | {"x": x}

    @cache
    def compute_log_joint(q):
        return np.sum(log_density(x, q, CONSTANTS["c"])) + LOG_PRIORS[prior](q)

    def compute_extended_log_joint(q):
        return compute_log_joint(q) + log_density(x_new, q, CONSTANTS["c_new"])

    log_evidence = log_integral(compute_log_joint, *support, near=q)
    log_posterior = compute_log_joint(q) - log_evidence
    log_predictive = log_integral(compute_extended_log_joint, *support, near=q) - log_evidence
    assert derive_posterior(model).log_at(data | {"q": q}) == pytest.approx(log_posterior, abs=1e-7)
    assert derive_predictive(model).log_at(data | {"x_new": x_new}) == pytest.approx(log_predictive, abs=1e-7)
    if prior not in (FLAT, JEFFREYS) or support == UNIT_INTERVAL:
        assert derive_evidence(model).log_at(data) == pytest.approx(log_evidence, abs=1e-7)
    else:
        with pytest.raises(ModelError, match="improper"):
            derive_evidence(model)


def test_unknown_mean_and_variance():
    model = "x[i] ~ Normal(mu, var=v); mu ~ Normal(m, var=v/4); v ~ InverseGamma(a, b)"
    data = CONSTANTS | {"x": POSITIVE_DATA, "mu": 1.0, "v": 2.0, "x_new": 3.0}

    def compute_log_evidence(x):
        # Given v, the data are jointly normal with covariance v * unit_covariance.
        unit_covariance = np.eye(len(x)) + 1 / 4

        def compute_log_joint(v):
            return stats.multivariate_normal.logpdf(x - 0.5, cov=v * unit_covariance) + LOG_PRIORS[INVERSE_GAMMA](v)

        return log_integral(compute_log_joint, 1e-3, INF)

    log_joint = stats.norm.logpdf(POSITIVE_DATA, 1, 2**0.5).sum() + stats.norm.logpdf(1, 0.5, 0.5**0.5)
    log_joint += LOG_PRIORS[INVERSE_GAMMA](2)
    log_evidence = compute_log_evidence(POSITIVE_DATA)
    extended_log_evidence = compute_log_evidence(np.append(POSITIVE_DATA, 3))
    assert derive_evidence(model).log_at(data) == pytest.approx(log_evidence)
    assert derive_posterior(model).log_at(data) == pytest.approx(log_joint - log_evidence)
    assert derive_predictive(model).log_at(data) == pytest.approx(extended_log_evidence - log_evidence)
    assert derive_predictive(model).families["x_new"].family.name == "StudentT"


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.integers(-64, 64), min_size=2, max_size=30, unique=True), st.integers(20, 45))
def test_log_density_keeps_precision_with_large_offsets(numerators, exponent):
    x = np.array(numerators) / 8
    offset = 2.0**exponent
    for result in (
        derive_evidence("x[i] ~ Normal(q, 2); q ~ Normal(m, 3)"),
        derive_predictive("x[i] ~ Normal(q, s); s ~ Density(1/s, 0, oo)"),
    ):
        unshifted, shifted = (
            result.log_at({"x": x + shift, "m": 1 + shift, "x_new": 2 + shift}) for shift in (0, offset)
        )
        assert shifted == pytest.approx(unshifted, rel=1e-12)


def test_many_rows_and_large_counts_do_not_overflow():
    x = np.random.default_rng(0).poisson(400, 20_000)
    grid = np.linspace(398.5, 401.5, 61)
    log_joint_values = [stats.poisson.logpmf(x, q).sum() + LOG_PRIORS[GAMMA](q) for q in grid]
    log_evidence = special.logsumexp(log_joint_values) + math.log(grid[1] - grid[0])
    assert derive_evidence("x[i] ~ Poisson(q); q ~ Gamma(3, 2)").log_at({"x": x}) == pytest.approx(
        log_evidence, rel=1e-9
    )
    binomial_evidence = derive_evidence("k ~ Binomial(100000, q); q ~ Beta(1500, 2500)").log_at({"k": 43_700})
    assert binomial_evidence == pytest.approx(stats.betabinom.logpmf(43_700, 100_000, 1500, 2500))
    bernoulli_evidence = derive_evidence("x[i] ~ Bernoulli(q); q ~ Beta(200, 300)").log_at(
        {"x": [1] * 4000 + [0] * 1000}
    )
    assert bernoulli_evidence == pytest.approx(special.betaln(4200, 1300) - special.betaln(200, 300))


def test_density_is_zero_outside_its_support():
    bernoulli_model = "x[i] ~ Bernoulli(q); q ~ Uniform(0, 1)"
    uniform_model = "x[i] ~ Uniform(0, q); q ~ Pareto(1, 2)"
    assert [derive_posterior(bernoulli_model).log_at({"x": [1, 1], "q": q}) for q in (-0.1, 0, 1.1)] == [-INF] * 3
    assert [derive_predictive(bernoulli_model).log_at({"x": [1], "x_new": x}) for x in (-1, 0.5, 2)] == [-INF] * 3
    assert derive_posterior(uniform_model).log_at({"x": [3], "q": 2.9}) == -INF
    assert derive_predictive(uniform_model).log_at({"x": [3], "x_new": -1}) == -INF
    assert derive_predictive(uniform_model).log_at({"x": [3], "x_new": 6}) == pytest.approx(math.log(3 * 27 / 4 / 6**4))


def test_new_observation_can_override_constants():
    predictive = derive_predictive("k ~ Binomial(n, q); q ~ Beta(2, 3)")
    log_density = predictive.log_at({"k": 7, "n": 10, "k_new": 15, "n_new": 20})
    assert log_density == pytest.approx(stats.betabinom.logpmf(15, 20, 9, 6))


@pytest.mark.parametrize(
    "model",
    [
        "x[i] ~ Cauchy(q, 1); q ~ Normal(0, 1)",
        "x[i] ~ Normal(q, 1); q ~ Laplace(0, 1)",
        "x[i] ~ Bernoulli(q); q ~ Uniform(0.2, 0.8)",
        "x[i] ~ Normal(q, s); q ~ Normal(0, 1); s ~ HalfCauchy(1)",
        "y[i] ~ Bernoulli(sigmoid(X[i] @ w)); w[j] ~ Normal(0, 1)",
        "y[i] ~ Normal(X[i] @ w, 1); w[j] ~ Laplace(0, 1)",
        "y[i] ~ Normal(a * b * x[i], 1); a ~ Normal(0, 1); b ~ Normal(0, 1)",
        "y[i] ~ Normal(X[i] @ w, 1); w[j] ~ Normal(0, s); s ~ HalfNormal(1)",
    ],
)
def test_non_conjugate_model_raises_no_closed_form(model):
    for derive in derive_posterior, derive_evidence, derive_predictive:
        with pytest.raises(NoClosedForm):
            derive(model)


@pytest.mark.exhaustive
def test_exact_zeros_are_resolved():
    """Both need the last precision pass, where mpmath's first Γ and first log Γ each take seconds."""
    bernoulli_model = "x[i] ~ Bernoulli(q); q ~ Uniform(0, 1)"
    assert derive_posterior(bernoulli_model).log_at({"x": [1, 1], "q": 1}) == pytest.approx(math.log(3))
    predictive = derive_predictive("x[i] ~ Poisson(q * c[i]); q ~ Gamma(1, 1)")
    with pytest.raises(DataError, match="impossible"):
        predictive.log_at({"x": [1], "c": [0], "x_new": 1, "c_new": 1})


def test_error_messages_state_the_cause():
    with pytest.raises(ModelError, match="no proper posterior"):
        derive_posterior("x[i] ~ Bernoulli(q); q ~ Density(1 / (q * (1 - q)), 0, 1)").log_at({"x": [1, 1], "q": 0.5})
    with pytest.raises(ModelError, match="no proper posterior"):
        derive_posterior("y[i] ~ Normal(X[i] @ w, 1)").log_at({"y": [1, 2], "X": [[1, 2], [2, 4]], "w": [0, 0]})
    predictive = derive_predictive("x[i] ~ Poisson(q * c[i]); q ~ Gamma(1, 1)")
    data = {"x": [1], "c": [2], "x_new": 1}
    with pytest.raises(DataError, match="c_new"):
        predictive.log_at(data)
    with pytest.raises(DataError, match="c_new"):
        predictive.log_at(data | {"c_new": -1})
    with pytest.raises(DataError, match="one for each of the 2 columns"):
        derive_posterior("y[i] ~ Normal(X[i] @ w, 1)").log_at({"y": [1, 2], "X": np.eye(2), "w": [0, 0, 0]})


RNG = np.random.default_rng(1)
X = RNG.normal(size=(9, 3))
Y = RNG.normal(size=9)
ROW_NOISE_SD = RNG.uniform(1, 2, 9)
ONES = np.ones((9, 1))


@pytest.mark.sweep(stride=5)
@pytest.mark.parametrize(
    "model, design, noise_sd, prior_mean, prior_sd",
    [
        ("y[i] ~ Normal(X[i] @ w, sigma); w[j] ~ Normal(0, tau); sigma known", X, 2, 0, 3),
        ("y[i] ~ Normal(X[i] @ w, 1); w[j] ~ Density(exp(-w^2 / 18))", X, 1, 0, 3),
        ("y[i] ~ Normal(X[i] @ w, s[i]); w[j] ~ Normal(1, tau)", X, ROW_NOISE_SD, 1, 3),
        ("y[i] ~ Normal(a + X[i] @ w, 2); a ~ Normal(4, 3); w ~ Normal(0, 3)", np.c_[ONES, X], 2, [4, 0, 0, 0], 3),
        ("y[i] ~ Normal(a + b*x[i], 2); a ~ Normal(4, 5); b ~ Normal(0, 1)", np.c_[ONES, X[:, 0]], 2, [4, 0], [5, 1]),
    ],
)
def test_regression_matches_the_joint_normal_of_the_responses(model, design, noise_sd, prior_mean, prior_sd):
    column_count = design.shape[1]
    prior_mean = np.broadcast_to(prior_mean, column_count)
    prior_sd = np.broadcast_to(prior_sd, column_count)
    noise_sd = np.broadcast_to(noise_sd, 9)
    covariance = design * prior_sd**2 @ design.T + np.diag(noise_sd**2)
    deviations = Y - design @ prior_mean
    # The first eight rows are the data, and the ninth is the new observation.
    log_evidence = stats.multivariate_normal.logpdf(deviations[:8], cov=covariance[:8, :8])
    extended_log_evidence = stats.multivariate_normal.logpdf(deviations, cov=covariance)
    point = np.linspace(-1, 1, column_count)
    log_joint = stats.norm.logpdf(Y, design @ point, noise_sd)[:8].sum()
    log_joint += stats.norm.logpdf(point, prior_mean, prior_sd).sum()
    columns = {"X": X, "x": X[:, 0], "y": Y, "s": ROW_NOISE_SD}
    data = {name: column[:8] for name, column in columns.items()}
    data |= {f"{name}_new": column[8] for name, column in columns.items()}
    data |= {"sigma": 2, "tau": 3, "a": point[0], "b": point[-1], "w": point[-3:]}
    assert derive_evidence(model).log_at(data) == pytest.approx(log_evidence)
    assert derive_posterior(model).log_at(data) == pytest.approx(log_joint - log_evidence)
    assert derive_predictive(model).log_at(data) == pytest.approx(extended_log_evidence - log_evidence)
    assert derive_posterior(model).formula.free_symbols
    assert "\\begin{aligned}" in derive_evidence(model)._repr_markdown_()


@pytest.mark.exhaustive
def test_flat_intercept_makes_predictions_shift_invariant():
    x = np.round(X * 64) / 64
    y = np.round(Y * 64) / 64

    def compute_log_predictive(prior, offset):
        predictive = derive_predictive(f"y[i] ~ Normal(a + X[i] @ w, 2); w[j] ~ Normal(0, 3){prior}")
        return predictive.log_at(
            {"X": x[:8] + offset, "y": y[:8] + offset, "X_new": x[8:] + offset, "y_new": y[8] + offset}
        )

    assert compute_log_predictive("", 2.0**40) == pytest.approx(compute_log_predictive("", 0), rel=1e-10)
    assert compute_log_predictive("", 0) == pytest.approx(compute_log_predictive("; a ~ Normal(0, 100000)", 0))


@pytest.mark.parametrize(
    "model",
    [
        "y[i] ~ Normal(a + b * x[i], 1); a ~ Normal(0, 1); b ~ Normal(0, 1); a < b",
        "y[i] ~ Poisson(q); q ~ Gamma(m, 1); q > m",
        "y[i] ~ Normal(q, 1); q ~ Normal(0, 1); q^2 > 1",
    ],
)
def test_truncating_constraint_raises_no_closed_form(model):
    for derive in derive_posterior, derive_evidence, derive_predictive:
        with pytest.raises(NoClosedForm):
            derive(model)


@pytest.mark.parametrize(
    "model",
    [
        "x[i] ~ Uniform(0, q); q ~ Pareto(m, a); q > m",
        "x[i] ~ Normal(mu, var=v); mu ~ Normal(m, var=v/k); v ~ InverseGamma(a, b)",
    ],
)
def test_redundant_constraint_keeps_the_closed_form(model):
    assert derive_posterior(model).derivation.proved
