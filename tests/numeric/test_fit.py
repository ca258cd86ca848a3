"""Numerical estimates, against reference values that share no code with them."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

from mlemap import DataError, Model, ModelError, fit_map, fit_mle, fit_path
from mlemap.numeric.confirm import argmax

deterministic_settings = settings(max_examples=15, deadline=None, derandomize=True, database=None)
pytestmark = pytest.mark.filterwarnings("error")


class Kumaraswamy:
    """x**a has the Beta(1, b) distribution."""

    def __init__(self, a, b):
        self.a = a
        self.beta = stats.beta(1, b)

    def rvs(self, size, random_state):
        return self.beta.rvs(size, random_state=random_state) ** (1 / self.a)

    def logpdf(self, x):
        return self.beta.logpdf(x**self.a) + np.log(self.a * x ** (self.a - 1))


FAMILIES = {
    "Normal(a, b)": (stats.norm, (1, 2)),
    "HalfNormal(a)": (lambda a: stats.halfnorm(0, a), (2,)),
    "Laplace(a, b)": (stats.laplace, (1, 2)),
    "Cauchy(a, b)": (stats.cauchy, (1, 2)),
    "HalfCauchy(a)": (lambda a: stats.halfcauchy(0, a), (2,)),
    "StudentT(a, b, c)": (stats.t, (2, 1, 2)),
    "Logistic(a, b)": (stats.logistic, (1, 2)),
    "Exponential(a)": (lambda a: stats.expon(0, 1 / a), (2,)),
    "Gamma(a, b)": (lambda a, b: stats.gamma(a, 0, 1 / b), (3, 2)),
    "InverseGamma(a, b)": (lambda a, b: stats.invgamma(a, 0, b), (3, 2)),
    "Beta(a, b)": (stats.beta, (0.5, 3)),
    "LogNormal(a, b)": (lambda a, b: stats.lognorm(b, 0, np.exp(a)), (1, 2)),
    "Weibull(a, b)": (lambda a, b: stats.weibull_min(a, 0, b), (0.7, 2)),
    "Rayleigh(a)": (lambda a: stats.rayleigh(0, a), (2,)),
    "Bernoulli(a)": (stats.bernoulli, (0.3,)),
    "Binomial(7, a)": (lambda a: stats.binom(7, a), (0.3,)),
    "Poisson(a)": (stats.poisson, (4,)),
    "Geometric(a)": (stats.geom, (0.2,)),
    "Density(a * x**(a - 1), 0, 1)": (stats.powerlaw, (3,)),
    "Density(a / b * (1 + x / b)**(-a - 1), 0, oo)": (lambda a, b: stats.lomax(a, 0, b), (2, 3)),
    "Density(exp(-(x - a) / b - exp(-(x - a) / b)) / b)": (stats.gumbel_r, (50, 2)),
    "Density(1 / (pi * b * cosh((x - a) / b)))": (stats.hypsecant, (1, 2)),
    "Density(a * b * x**(a - 1) * (1 - x**a)**(b - 1), 0, 1)": (Kumaraswamy, (2, 3)),
}


def stack_estimates(fit):
    """Return the estimates as one array, sorted by parameter name."""
    return np.hstack([fit.params[name] for name in sorted(fit.params)])


@pytest.mark.sweep(stride=4)
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_matches_derivative_free_optimization(family):
    create_distribution, true_parameters = FAMILIES[family]
    x = create_distribution(*true_parameters).rvs(101, random_state=1)
    method = "logpmf" if x.dtype.kind == "i" else "logpdf"

    def compute_log_likelihood(point):
        return getattr(create_distribution(*point), method)(x).sum()

    fit = fit_mle(f"x[i] ~ {family}", {"x": x})
    assert fit.log_likelihood == pytest.approx(compute_log_likelihood(stack_estimates(fit)), rel=1e-10)
    assert stack_estimates(fit) == pytest.approx(argmax(compute_log_likelihood, true_parameters), rel=1e-5)


@pytest.mark.parametrize("unit", [1e-100, 1e-9, 1e7, 1e100])
@pytest.mark.parametrize(
    ("family", "powers"),
    [
        ("Normal(a, b)", [1, 1]),
        ("Laplace(a, b)", [1, 1]),
        ("Cauchy(a, b)", [1, 1]),
        ("Logistic(a, b)", [1, 1]),
        ("Uniform(a, b)", [1, 1]),
        ("StudentT(a, b, c)", [0, 1, 1]),
        ("Weibull(a, b)", [0, 1]),
        ("Gamma(a, b)", [0, -1]),
        ("Pareto(a, b)", [1, 0]),
        ("Exponential(a)", [-1]),
    ],
)
def test_estimates_are_scale_equivariant(family, powers, unit):
    x = stats.lognorm(1).rvs(51, random_state=2)
    baseline, scaled = (stack_estimates(fit_mle(f"x[i] ~ {family}", {"x": x * factor})) for factor in (1, unit))
    assert scaled / unit ** np.array(powers) == pytest.approx(baseline, rel=1e-8)


@pytest.mark.parametrize("family", ["Normal", "Laplace", "Cauchy", "Logistic"])
def test_large_offset_preserves_accuracy(family):
    x = np.random.default_rng(0).integers(-4000, 4000, 201) / 1024
    baseline, shifted = (fit_mle(f"x[i] ~ {family}(m, s)", {"x": x + offset}).params for offset in (0, 2**30))
    assert shifted["m"] - 2**30 == pytest.approx(baseline["m"], abs=1e-6)
    assert shifted["s"] == pytest.approx(baseline["s"], rel=1e-7)


@pytest.mark.parametrize(
    ("model_text", "data", "expected"),
    [
        ("x[i] ~ Bernoulli(p)", {"x": [1, 1, 1]}, {"p": 1}),
        ("x[i] ~ Poisson(r)", {"x": [0, 0, 0]}, {"r": 0}),
        ("x[i] ~ Poisson(r * t[i])", {"x": [0, 0], "t": [0, 2]}, {"r": 0}),
        ("x[i] ~ Geometric(p)", {"x": [1, 1]}, {"p": 1}),
        ("x[i] ~ Uniform(0, t)", {"x": [0.1, 0.7, 0.3]}, {"t": 0.7}),
        ("x[i] ~ Uniform(a, b)", {"x": [0.1, 0.7, -0.3]}, {"a": -0.3, "b": 0.7}),
        ("x[i] ~ Uniform(-t, t)", {"x": [0.1, -0.7, 0.3]}, {"t": 0.7}),
        ("x[i] ~ Uniform(m - h, m + h)", {"x": [1, 2, 7]}, {"m": 4, "h": 3}),
        ("x[i] ~ Density(exp(t - x), t, oo)", {"x": [3.5, 2.1, 9]}, {"t": 2.1}),
        ("x[i] ~ Normal(m, 1); m >= 0", {"x": [-1, -2]}, {"m": 0}),
        ("x[i] ~ Normal(m, 1); m ~ Uniform(-1, 1)", {"x": [4, 5]}, {"m": 1}),
        ("x[i] ~ Normal(m, 1); m ~ Exponential(3)", {"x": [1, 1.5]}, {"m": 0}),
        ("x[i] ~ Uniform(0, t); t ~ Pareto(5, 2)", {"x": [1, 2]}, {"t": 5}),
        ("k ~ Binomial(5, p); p ~ Beta(a, b)", {"k": 0, "a": 1, "b": 3}, {"p": 0}),
    ],
)
def test_boundary_maximum_is_exact_and_flagged(model_text, data, expected):
    fit = fit_map(model_text, data)
    assert fit.params == expected
    assert set(fit.on_boundary) == set(expected)
    assert all(np.isnan(sd) for sd in fit.posterior_sd.values())
    assert np.isfinite(fit.log_likelihood)


def test_free_parameter_has_standard_error_when_another_is_on_boundary():
    x = np.array([2, 3, 5, 11])
    fit = fit_mle("x[i] ~ Pareto(m, a)", {"x": x})
    shape = 4 / np.log(x / 2).sum()
    assert fit.params == pytest.approx({"m": 2, "a": shape}, rel=1e-12)
    assert fit.on_boundary == ("m",)
    assert fit.stderr["a"] == pytest.approx(shape / 2)


@deterministic_settings
@given(st.lists(st.integers(-20, 20), min_size=2, max_size=12).filter(lambda x: len(set(x)) > 1))
def test_laplace_location_estimate_is_median(x):
    fit = fit_mle("x[i] ~ Laplace(m, b)", {"x": x})
    middle_values = sorted(x)[(len(x) - 1) // 2 : len(x) // 2 + 1]
    assert fit.params == pytest.approx({"m": np.median(x), "b": np.abs(x - np.median(x)).mean()}, abs=1e-10)
    assert fit.midpoint == (middle_values[0] != middle_values[-1])


def test_parameter_dependent_support_returns_interval_midpoint():
    fit = fit_mle("x[i] ~ Uniform(t, t + 1)", {"x": [100.2, 100.8]})
    assert fit.params["t"] == pytest.approx(100)
    assert fit.midpoint


@deterministic_settings
@given(st.floats(-5, 5), st.floats(0.1, 5), st.floats(-2, 2))
def test_laplace_prior_applies_soft_thresholding(y, b, center):
    w = fit_map("y ~ Normal(w, 1); w ~ Laplace(c, b)", {"y": y, "b": b, "c": center}).params["w"]
    if abs(y - center) < 1 / b:
        assert w == center
    else:
        assert w == pytest.approx(y - np.sign(y - center) / b, abs=1e-9)


@deterministic_settings
@given(st.integers(0, 10_000))
def test_multimodal_likelihood_returns_global_maximum(seed):
    x = np.random.default_rng(seed).uniform(-30, 30, 7)
    expected = argmax(lambda m: stats.cauchy.logpdf(x, m, 0.5).sum(), bounds=(-30, 30))
    assert fit_mle("x[i] ~ Cauchy(m, 0.5)", {"x": x}).params["m"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("y", [0.5, 2, 3.5, 4.5, 6, 20])
@pytest.mark.parametrize(
    ("prior", "log_prior"),
    [
        ("Cauchy(0, 0.01)", stats.cauchy(0, 0.01).logpdf),
        ("Density(exp(-3 * sqrt(abs(w))))", lambda w: -3 * abs(w) ** 0.5),
        ("Density(exp(-abs(w)**1.5))", lambda w: -(abs(w) ** 1.5)),
        ("Density(exp(-w**4))", lambda w: -(w**4)),
        ("Density(exp(-abs(w - 1) - abs(w + 1)))", lambda w: -abs(w - 1) - abs(w + 1)),
        ("Laplace(0, 1) * Normal(0, 2)", lambda w: -abs(w) - w**2 / 8),
    ],
)
def test_map_with_custom_prior_matches_grid_search(prior, log_prior, y):
    expected = argmax(lambda w: log_prior(w) - (y - w) ** 2 / 2, bounds=(0, 20))
    assert fit_map(f"y ~ Normal(w, 1); w ~ {prior}", {"y": y}).params["w"] == pytest.approx(expected, abs=1e-6)


def test_maximum_is_flagged_local_if_objective_has_singularity():
    x = stats.t(2).rvs(60, random_state=3)
    assert fit_mle("x[i] ~ StudentT(nu, m, s)", {"x": x}).local
    assert not fit_mle("x[i] ~ StudentT(4, m, s)", {"x": x}).local
    assert not fit_map("x[i] ~ Normal(m, s); m ~ Normal(0, 1); s ~ HalfNormal(1)", {"x": x}).local


def test_shifted_weibull_has_local_maximum():
    x = stats.weibull_min(2.5, 10, 3).rvs(200, random_state=0)
    fit = fit_mle("x[i] ~ Density(a / c * ((x - b) / c)**(a - 1) * exp(-((x - b) / c)**a), b, oo)", {"x": x})
    expected = argmax(lambda point: stats.weibull_min.logpdf(x, *point).sum(), [2.5, 9.9, 3])
    assert stack_estimates(fit) == pytest.approx(expected, rel=1e-5)
    assert fit.local


@pytest.mark.parametrize("group_count", [8, 5000])
def test_per_row_parameters_match_closed_form(group_count):
    generator = np.random.default_rng(0)
    y, s = generator.normal(3, 5, group_count), generator.uniform(1, 2, group_count)
    fit = fit_map("y[i] ~ Normal(t[i], s[i]); t[i] ~ Normal(m, 4); m ~ Density(1)", {"y": y, "s": s})
    weights = 1 / (s**2 + 16)
    mean = weights @ y / weights.sum()
    assert fit.params["m"] == pytest.approx(mean)
    assert fit.params["t"] == pytest.approx(mean + 16 * weights * (y - mean))
    assert fit.posterior_sd["m"] == pytest.approx(weights.sum() ** -0.5)
    assert fit.posterior_sd["t"] ** 2 == pytest.approx(16 * weights * s**2 + (weights * s**2) ** 2 / weights.sum())


def test_hierarchy_with_distinct_groups_has_local_maximum():
    y = np.array([-20, -11, -3, 4, 9, 21])
    fit = fit_map("y[i] ~ Normal(t[i], 1); t[i] ~ Normal(m, tau); m ~ Density(1); tau ~ Density(1, 0, oo)", {"y": y})
    assert fit.local
    assert fit.params["tau"] == pytest.approx(optimize.brentq(lambda t: t * y.std() / (1 + t**2) - 1, 2, 50))


@pytest.mark.parametrize("scale", [2, 5, 25, 60])
def test_non_centered_eight_schools_matches_profile_maximum(scale):
    y, s = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])
    model_text = "y[i] ~ Normal(m + tau * z[i], s[i]); z[i] ~ Normal(0, 1); tau ~ HalfCauchy(c)"

    def compute_profile(tau):
        weights = 1 / (s**2 + tau**2)
        return -weights @ (y - weights @ y / weights.sum()) ** 2 / 2 - np.log1p((tau / scale) ** 2)

    tau = fit_map(model_text, {"y": y, "s": s, "c": scale}).params["tau"]
    assert tau == pytest.approx(argmax(compute_profile, bounds=(0, 200)), abs=1e-4)


@pytest.mark.parametrize(
    ("mean", "compute_mean", "true_parameters"),
    [
        ("a * exp(-b * x[i])", lambda x, a, b: a * np.exp(-b * x), (300, 0.004)),
        ("a * x[i] / (b + x[i])", lambda x, a, b: a * x / (b + x), (200, 90)),
        ("a * x[i]**b", lambda x, a, b: a * x**b, (2, 0.7)),
        ("a * sigmoid((x[i] - b) / c)", lambda x, a, b, c: a / (1 + np.exp((b - x) / c)), (100, 400, 60)),
    ],
)
def test_nonlinear_regression_converges_without_start(mean, compute_mean, true_parameters):
    x = np.linspace(0, 800, 40)
    y = compute_mean(x, *true_parameters) + np.random.default_rng(0).normal(size=40)
    fit = fit_mle(f"y[i] ~ Normal({mean}, s)", {"x": x, "y": y})
    assert stack_estimates(fit)[:-1] == pytest.approx(
        optimize.curve_fit(compute_mean, x, y, true_parameters)[0], rel=1e-6
    )


def test_replicated_rows_give_same_estimate():
    x = stats.t(3).rvs(500, random_state=0)
    small_fit, large_fit = (
        fit_mle("x[i] ~ StudentT(nu, m, s)", {"x": np.tile(x, copy_count)}) for copy_count in (1, 100)
    )
    assert large_fit.params == pytest.approx(small_fit.params, rel=1e-9)
    assert large_fit.log_likelihood == pytest.approx(100 * small_fit.log_likelihood)
    assert 10 * large_fit.stderr["nu"] == pytest.approx(small_fit.stderr["nu"])


def test_mle_ignores_priors_and_accepts_data_frames():
    model, columns = Model("x[i] ~ Normal(μ, 1); μ ~ Normal(0, 1)"), {"x": [1.0, 2.0, 6.0]}
    for data in (columns, pd.DataFrame(columns), pl.DataFrame(columns)):
        assert fit_mle(model, data).params["mu"] == pytest.approx(3)
        assert fit_map(model, data).params["μ"] == pytest.approx(9 / 4)


def test_path_matches_separate_fits():
    generator = np.random.default_rng(0)
    data = {"X": generator.normal(size=(30, 5)), "y": generator.normal(size=30), "b": 99}
    model_text, scales = "y[i] ~ Normal(a + X[i] @ w, 1); w[j] ~ Laplace(0, b)", [0.01, 0.3, 1, 10, 0.2]
    path = fit_path(model_text, data, "b", scales)
    expected = np.array([fit_map(model_text, data | {"b": b}).params["w"] for b in scales])
    assert path.params["w"] == pytest.approx(expected)
    assert ((path.params["w"] == 0) == (expected == 0)).all()
    assert "w[4]" in repr(path)
    with pytest.raises(ModelError, match="'c' is not one"):
        fit_path(model_text, data, "c", scales)
    with pytest.raises(DataError, match="list of numbers"):
        fit_path(model_text, data, "b", 3)


def test_fit_is_immutable_printable_and_picklable():
    fit = fit_map("y[i] ~ Normal(a + X[i] @ w, 1); w[j] ~ Laplace(0, 1)", {"X": [[1], [-1]], "y": [2.25, 1.75]})
    assert repr(fit).splitlines()[1:4] == [
        "parameter  estimate  posterior sd",
        "a                 2        0.7071",
        "w[0]              0     undefined",
    ]
    assert "Flat prior on a." in fit._repr_markdown_()
    assert repr(pickle.loads(pickle.dumps(fit))) == repr(fit)
    with pytest.raises(AttributeError):
        fit.local = True
    with pytest.raises(ValueError, match="read-only"):
        fit.params["w"][0] = 1


def test_data_only_zero_times_log_zero_is_zero():
    fit = fit_mle("x[i] ~ Gamma(a, r)", {"x": [0, 1, 2], "a": 1})
    assert (fit.params["r"], fit.log_likelihood) == pytest.approx((1, -3))


def test_regression_with_more_rows_than_chunk_size_solves_score_equations():
    generator = np.random.default_rng(0)
    x = generator.normal(size=70_000)
    y = generator.poisson(np.exp(0.5 + 0.3 * x))
    fit = fit_mle("y[i] ~ Poisson(exp(a + b * x[i]))", {"x": x, "y": y})
    rates = np.exp(fit.params["a"] + fit.params["b"] * x)
    assert [np.mean(y - rates), np.mean((y - rates) * x)] == pytest.approx([0, 0], abs=1e-9)
    assert fit.log_likelihood == pytest.approx(stats.poisson.logpmf(y, rates).sum(), rel=1e-10)


def test_per_row_soft_thresholding_with_more_rows_than_chunk_size():
    y = np.random.default_rng(0).normal(0, 2, 40_000)
    z = fit_map("y[i] ~ Normal(z[i], 1); z[i] ~ Laplace(0, 1)", {"y": y}).params["z"]
    np.testing.assert_allclose(z, y - np.clip(y, -1, 1), atol=1e-12)


def test_prior_accepts_per_coefficient_scales():
    data = {"X": np.eye(2), "y": [3, 3], "b": [1, 0.25]}
    assert fit_map("y[i] ~ Normal(X[i] @ w, 1); w[j] ~ Laplace(0, b[j])", data).params["w"] == pytest.approx([2, 0])


@pytest.mark.parametrize(
    ("prior", "expected"), [("Density(1 / abs(m))", (5 + 21**0.5) / 2), ("Gamma(1/2, 1)", (4 + 14**0.5) / 2)]
)
def test_maximum_is_flagged_local_if_prior_density_is_unbounded(prior, expected):
    fit = fit_map(f"y ~ Normal(m, 1); m ~ {prior}", {"y": 5})
    assert fit.params["m"] == pytest.approx(expected)
    assert fit.local


def test_per_row_probabilities_reach_both_bounds():
    fit = fit_map("k[i] ~ Binomial(5, p[i]); p[i] ~ Beta(1, 1)", {"k": [0, 1, 3, 5]})
    assert fit.params["p"] == pytest.approx([0, 0.2, 0.6, 1], abs=0, rel=1e-9)
