"""Closed-form estimates of scalar parameters, checked against numerical maximization of SciPy's densities."""

import numpy as np
import pytest
import sympy as sp
from scipy import stats
from scipy_families import SCIPY_FAMILIES, compute_scipy_log_density

from mlemap import DataError, ModelError, NoClosedForm, NoEstimate, derive_map, derive_mle
from mlemap.numeric.confirm import argmax
from mlemap.symbolic.numpy_evaluator import evaluate_with_numpy

ROW_COUNT = 11


def build_iid_objective(family, *arguments):
    """Return `family` and its SciPy log-likelihood. `...` marks the `arguments` that are estimated."""

    def compute_log_likelihood(data, *parameters):
        remaining = iter(parameters)
        values = [next(remaining) if argument is ... else argument for argument in arguments]
        return compute_scipy_log_density(family, values, data["x"]).sum()

    return family, compute_log_likelihood


def add_prior(objective, prior_family, *prior_arguments):
    """Return `objective` with the log-density of a prior on its single parameter added."""
    data_family, compute_log_likelihood = objective

    def compute_log_posterior(data, value):
        return compute_log_likelihood(data, value) + compute_scipy_log_density(prior_family, prior_arguments, value)

    return data_family, compute_log_posterior


def build_normal_objective(compute_mean_and_sd):
    """Return a normal log-likelihood whose arguments are `compute_mean_and_sd(z, *parameters)`."""

    def compute_log_likelihood(data, *parameters):
        return stats.norm.logpdf(data["x"], *compute_mean_and_sd(data["z"], *parameters)).sum()

    return "Normal", compute_log_likelihood


# For each model, the family that generates its test data, and its objective as a function of data and parameters.
REFERENCE_OBJECTIVES = {
    "x[i] ~ Bernoulli(p)": build_iid_objective("Bernoulli", ...),
    "x[i] ~ Binomial(9, p)": build_iid_objective("Binomial", 9, ...),
    "x[i] ~ Poisson(r)": build_iid_objective("Poisson", ...),
    "x[i] ~ Geometric(p)": build_iid_objective("Geometric", ...),
    "x[i] ~ Normal(m, s)": build_iid_objective("Normal", ..., ...),
    "x[i] ~ HalfNormal(s)": build_iid_objective("HalfNormal", ...),
    "x[i] ~ Laplace(m, s)": build_iid_objective("Laplace", ..., ...),
    "x[i] ~ Uniform(a, b)": build_iid_objective("Uniform", ..., ...),
    "x[i] ~ Uniform(0, b)": build_iid_objective("Uniform", 0, ...),
    "x[i] ~ Exponential(r)": build_iid_objective("Exponential", ...),
    "x[i] ~ Gamma(3, r)": build_iid_objective("Gamma", 3, ...),
    "x[i] ~ InverseGamma(3, s)": build_iid_objective("InverseGamma", 3, ...),
    "x[i] ~ Beta(a, 1)": build_iid_objective("Beta", ..., 1),
    "x[i] ~ LogNormal(m, s)": build_iid_objective("LogNormal", ..., ...),
    "x[i] ~ Weibull(2.5, s)": build_iid_objective("Weibull", 2.5, ...),
    "x[i] ~ Rayleigh(s)": build_iid_objective("Rayleigh", ...),
    "x[i] ~ Pareto(m, a)": build_iid_objective("Pareto", ..., ...),
    "x[i] ~ Poisson(exp(a))": ("Poisson", lambda data, a: stats.poisson.logpmf(data["x"], np.exp(a)).sum()),
    "x[i] ~ Binomial(9, t / (1 + t)); t > 0": (
        "Binomial",
        lambda data, t: stats.binom.logpmf(data["x"], 9, t / (1 + t)).sum(),
    ),
    "x[i] ~ Density((k + 1) * x^k, 0, 1)": ("Beta", lambda data, k: stats.beta.logpdf(data["x"], k + 1, 1).sum()),
    "x[i] ~ Uniform(-t, t)": ("Normal", lambda data, t: stats.uniform.logpdf(data["x"], -t, 2 * t).sum()),
    "x[i] ~ Normal(t, t)": build_normal_objective(lambda z, t: (t, t)),
    "x[i] ~ Normal(m, exp(t))": build_normal_objective(lambda z, m, t: (m, np.exp(t))),
    "x[i] ~ Rayleigh(exp(t))": ("Rayleigh", lambda data, t: stats.rayleigh.logpdf(data["x"], scale=np.exp(t)).sum()),
    "x[i] ~ Normal(m, exp(z[i]))": build_normal_objective(lambda z, m: (m, np.exp(z))),
    "x[i] ~ Normal(a + b * z[i], s)": build_normal_objective(lambda z, a, b, s: (a + b * z, s)),
    "x[i] ~ Density(exp(m - x - exp(m - x)))": ("Normal", lambda data, m: stats.gumbel_r.logpdf(data["x"], m).sum()),
    "x[i] ~ Density(exp(t - x), t, oo)": ("Normal", lambda data, t: stats.expon.logpdf(data["x"], t).sum()),
    "x[i] ~ Density(c / (1 + x)^(c + 1), 0, oo)": ("Gamma", lambda data, c: stats.lomax.logpdf(data["x"], c).sum()),
    "x[i] ~ Density(sqrt(2/pi) * x^2 * exp(-x^2 / (2*a^2)) / a^3, 0, oo)": (
        "Gamma",
        lambda data, a: stats.maxwell.logpdf(data["x"], scale=a).sum(),
    ),
    "x[i] ~ Bernoulli(p); p ~ Beta(2, 4)": add_prior(build_iid_objective("Bernoulli", ...), "Beta", 2, 4),
    "x[i] ~ Bernoulli(p); p ~ Uniform(0.25, 0.35)": add_prior(
        build_iid_objective("Bernoulli", ...), "Uniform", 0.25, 0.35
    ),
    "x[i] ~ Poisson(r); r ~ Gamma(3, 2)": add_prior(build_iid_objective("Poisson", ...), "Gamma", 3, 2),
    "x[i] ~ Poisson(r); r ~ HalfNormal(2)": add_prior(build_iid_objective("Poisson", ...), "HalfNormal", 2),
    "x[i] ~ Normal(w, 2); w ~ Normal(-1, 0.5)": add_prior(build_iid_objective("Normal", ..., 2), "Normal", -1, 0.5),
    "x[i] ~ Normal(w, 2); w ~ Laplace(0.5, 1)": add_prior(build_iid_objective("Normal", ..., 2), "Laplace", 0.5, 1),
    "x[i] ~ Normal(w, 2); w ~ Exponential(2)": add_prior(build_iid_objective("Normal", ..., 2), "Exponential", 2),
    "x[i] ~ Normal(0, s); s ~ HalfNormal(1)": add_prior(build_iid_objective("Normal", 0, ...), "HalfNormal", 1),
    "x[i] ~ Uniform(0, t); t ~ Pareto(2.4, 3)": add_prior(build_iid_objective("Uniform", 0, ...), "Pareto", 2.4, 3),
    "x[i] ~ Uniform(0, t); t ~ Gamma(15, 1.2)": add_prior(build_iid_objective("Uniform", 0, ...), "Gamma", 15, 1.2),
    "x[i] ~ Normal(w * z[i], 1); w ~ Laplace(0, 0.4)": add_prior(
        build_normal_objective(lambda z, w: (w * z, 1)), "Laplace", 0, 0.4
    ),
}


@pytest.mark.sweep(stride=6)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("model", REFERENCE_OBJECTIVES)
def test_closed_form_matches_numerical_maximization_on_random_data(model, seed):
    data_family, objective = REFERENCE_OBJECTIVES[model]
    create_distribution, arguments = SCIPY_FAMILIES[data_family]
    generator = np.random.default_rng(seed)
    x = create_distribution(*arguments).rvs(ROW_COUNT, random_state=generator)
    data = {"x": x, "z": generator.normal(size=ROW_COUNT)}
    estimator = derive_map(model)
    assert estimator.derivation.proved

    estimates = np.array(list(estimator.at(data).values()))
    initial_points = [estimates * factor + shift for factor in (1.02, 0.98) for shift in (0.003, -0.003)]
    initial_points.append(estimates + 0.05 * np.array([-1, 1, 1])[: len(estimates)])
    with np.errstate(all="ignore"):
        initial_point = max(initial_points, key=lambda point: np.nan_to_num(objective(data, *point), nan=-np.inf))
        expected = argmax(lambda point: objective(data, *point), initial_point)
    np.testing.assert_allclose(estimates, expected, rtol=1e-5, atol=1e-5)

    values = data | {"n": ROW_COUNT}
    if all(evaluate_with_numpy(condition, values) for condition in estimator.conditions):
        formula_values = [evaluate_with_numpy(formula, values) for formula in estimator.formulas.values()]
        np.testing.assert_allclose(formula_values, estimates)


@pytest.mark.parametrize(
    ("model", "data", "expected"),
    [
        ("x[i] ~ Bernoulli(p)", {"x": [1, 1, 1]}, {"p": 1}),
        ("x[i] ~ Poisson(r)", {"x": [0, 0]}, {"r": 0}),
        ("x[i] ~ Geometric(p)", {"x": [1, 1]}, {"p": 1}),
        ("x[i] ~ Bernoulli(p); p ~ Beta(a, b)", {"x": [0, 0], "a": 1, "b": 3}, {"p": 0}),
        ("x[i] ~ Bernoulli(p); p ~ Uniform(0.25, 0.35)", {"x": [0, 0]}, {"p": 0.25}),
        ("x[i] ~ Poisson(r); r ~ Gamma(a, b)", {"x": [0], "a": 1, "b": 3}, {"r": 0}),
        ("x[i] ~ Laplace(m, s)", {"x": [1, 2, 4, 9]}, {"m": 3, "s": 2.5}),
        ("x[i] ~ Uniform(t, t + 5)", {"x": [1, 2, 4]}, {"t": 0}),
        ("x[i] ~ Uniform(t, t + 5)", {"x": [1, 6]}, {"t": 1}),
        ("x[i] ~ Normal(m, s); m ~ Uniform(lo, hi)", {"x": [2, 8], "lo": 0, "hi": 1}, {"m": 1, "s": 5}),
        ("x[i] ~ Normal(m, s); m ~ Uniform(lo, hi)", {"x": [2, 8], "lo": 0, "hi": 9}, {"m": 5, "s": 3}),
        ("x[i] ~ Normal(m, s); m ~ Uniform(lo, hi)", {"x": [2, 8], "lo": 9, "hi": 12}, {"m": 9, "s": 5}),
        ("x[i] ~ Uniform(a, b); a ~ Uniform(0, 1)", {"x": [0, 2]}, {"a": 0, "b": 2}),
        ("x[i] ~ Uniform(-t, t)", {"x": [-1, -2]}, {"t": 2}),
        ("x[i] ~ Normal(w * z[i], 1); w ~ Laplace(0, 1)", {"x": [1, 2], "z": [0, 0]}, {"w": 0}),
        ("x[i] ~ Normal(m, s)", {"x": [1, 3], "m": 0}, {"s": 5**0.5}),
        ("x[i] ~ Normal(μ, σ)", {"x": 1e12 + np.array([1.0, 3.0])}, {"mu": 1e12 + 2, "sigma": 1}),
        ("x[i] ~ Normal(a + b * z[i], 1)", {"x": [1, 3, 5], "z": 1e9 + np.arange(3)}, {"a": 1 - 2e9, "b": 2}),
        ("k ~ Binomial(1e9, p); p ~ Beta(1500, 2500)", {"k": 4e8}, {"p": (4e8 + 1499) / (1e9 + 3998)}),
        ("n[i] ~ Poisson(N)", {"n": [1, 2]}, {"N": 1.5}),
    ],
    ids=str,
)
def test_estimate_is_exact_for_bounds_ties_and_large_offsets(model, data, expected):
    estimates = derive_map(model).at(data)
    assert {name: estimates[name] for name in expected} == pytest.approx(expected, rel=1e-14, abs=0)


@pytest.mark.parametrize(
    ("model", "data", "expected_message"),
    [
        ("x[i] ~ Normal(m, s)", {"x": [0.1, 0.1, 0.1]}, "without bound as s → 0"),
        ("x[i] ~ Laplace(m, s)", {"x": [2]}, "without bound"),
        ("x[i] ~ LogNormal(m, s)", {"x": [0.3] * 7}, "without bound"),
        ("x[i] ~ Normal(a + b * z[i], s)", {"x": [0.1, 0.2, 0.3], "z": [1, 2, 3]}, "without bound"),
        ("x[i] ~ Normal(a + b * z[i], s)", {"x": [1, 2, 4], "z": [0.7] * 3}, "flat in b"),
        ("x[i] ~ Uniform(a, b)", {"x": [2, 2]}, "without bound"),
        ("x[i] ~ Uniform(0, b)", {"x": [0, 0]}, "without bound"),
        ("x[i] ~ Pareto(m, a)", {"x": [1.1] * 3}, "a → ∞"),
        ("x[i] ~ Exponential(r)", {"x": [0, 0]}, "r → ∞"),
        ("x[i] ~ Bernoulli(sigmoid(a))", {"x": [1, 1]}, "keeps rising"),
        ("x[i] ~ Normal(t, 1); t > 0", {"x": [-1, -2]}, "keeps rising as t → 0"),
        ("x[i] ~ Poisson(r); r ~ Gamma(1/2, 1)", {"x": [0, 0]}, "without bound"),
        ("x[i] ~ Bernoulli(p); p ~ Beta(a, b)", {"x": [1, 1], "a": 2, "b": 0.5}, "without bound as p → 1"),
    ],
    ids=str,
)
def test_missing_maximum_raises_no_estimate_with_the_cause(model, data, expected_message):
    with pytest.raises(NoEstimate, match=expected_message):
        derive_map(model).at(data)


@pytest.mark.parametrize(
    ("model", "data", "expected_message"),
    [
        ("x[i] ~ Poisson(r)", {"x": []}, "empty"),
        ("x[i] ~ Poisson(r)", {"y": [1]}, "no value for x"),
        ("x[i] ~ Poisson(r)", {"x": [1, None]}, "missing"),
        ("x[i] ~ Poisson(r)", {"x": [1, -2]}, "outside the support"),
        ("x[i] ~ Poisson(r)", {"x": [1, 2.5]}, "whole number"),
        ("x[i] ~ Poisson(r)", [1, 2], "mapping"),
        ("x[i] ~ Gamma(3, r)", {"x": [1, 0]}, "outside the support"),
        ("x[i] ~ Poisson(r * t[i])", {"x": [1, 2], "t": [0, 1]}, "impossible|needs"),
        ("x[i] ~ Uniform(t, t + 5)", {"x": [1, 7]}, "impossible"),
        ("x[i] ~ Uniform(0, t); t ~ Uniform(0, 3)", {"x": [1, 7]}, "impossible"),
        ("x[i] ~ Normal(m, 1); m ~ Normal(0, tau)", {"x": [1], "tau": -1}, "tau > 0"),
        ("x[i] ~ Normal(m * z[i], 1)", {"x": [1], "z": [1, 2]}, "differ in length"),
    ],
    ids=str,
)
def test_invalid_data_raise_data_error(model, data, expected_message):
    with pytest.raises(DataError, match=expected_message):
        derive_map(model).at(data)


@pytest.mark.parametrize("family", ["Gamma", "Weibull", "Cauchy", "Beta", "Logistic"])
def test_score_equations_hold_at_the_numerical_maximum(family):
    with pytest.raises(NoClosedForm) as error:
        derive_mle(f"x[i] ~ {family}(a, b)")
    create_distribution, arguments = SCIPY_FAMILIES[family]
    x = create_distribution(*arguments).rvs(9, random_state=0)
    a, b = argmax(lambda point: compute_scipy_log_density(family, point, x).sum(), arguments)
    estimates = {"a": a, "b": b}
    for equation in error.value.equations:
        score = equation.lhs.subs({symbol: len(x) for symbol in equation.free_symbols if symbol.name == "n"}).doit()
        values = {entry: x[entry.indices[0] - 1] for entry in score.atoms(sp.Indexed)}
        values |= {symbol: estimates[symbol.name] for symbol in score.atoms(sp.Symbol) if symbol.name in estimates}
        assert float(score.xreplace(values)) == pytest.approx(0, abs=1e-4)
    assert len(error.value.equations) == 2


@pytest.mark.sweep(stride=3)
@pytest.mark.parametrize("likelihood", ["Normal(1, var=t)", "Laplace(0, t)", "Exponential(1 / t)"])
def test_scale_with_an_interior_prior_kink_raises_no_closed_form(likelihood):
    with pytest.raises(NoClosedForm):
        derive_map(f"x[i] ~ {likelihood}; t ~ Laplace(1, 0.3)")


def test_violated_condition_falls_back_to_the_root_of_a_cubic():
    x = np.array([3.8, 3.0, 2.4, 4.6])
    expected = argmax(lambda t: stats.norm.logpdf(x, t**2).sum() + stats.expon.logpdf(t, scale=0.5), bounds=(0, 5))
    assert derive_map("x[i] ~ Normal(t^2, 1); t ~ Exponential(2)").at({"x": x})["t"] == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize("model", ["Normal(exp(t), 1); t ~ Pareto(1, 2)", "Pareto(t, t); t > 1"])
def test_violated_condition_without_a_formula_suggests_fit_map(model):
    with pytest.raises(NoClosedForm, match="fit_map"):
        derive_map(f"x[i] ~ {model}").at({"x": [7.1, 6.3]})


def test_sympy_solver_failure_raises_no_closed_form():
    with pytest.raises(NoClosedForm):
        derive_map("x[i] ~ Normal(sqrt(t), 1); t ~ LogNormal(0, 1)")


def test_complex_root_is_not_compared_with_a_bound():
    with pytest.raises(NoClosedForm):
        derive_map("x[i] ~ Normal(m, exp(t)); t ~ Uniform(1, 9)")


def test_possibly_local_maximum_raises_no_closed_form():
    with pytest.raises(NoClosedForm):
        derive_map("x[i] ~ Normal(w, 1); w ~ Cauchy(0, 1)")


def test_mle_ignores_priors_and_map_reports_flat_priors():
    assert derive_mle("x[i] ~ Normal(m, 1); m ~ Uniform(0, 1)").at({"x": [2, 4]}) == {"m": 3}
    assert "prior on m is flat" in repr(derive_map("x[i] ~ Normal(m, var=v); v ~ InverseGamma(2, 1)"))
    with pytest.raises(ModelError, match="no parameter"):
        derive_mle("x[i] ~ Normal(0, 1)")


@pytest.mark.sweep(stride=5)
@pytest.mark.parametrize(
    ("model", "value", "names"),
    [
        ("x[i] ~ Normal(m, 1); m ~ Normal(Q, 1)", 10, "x_bar m_hat"),
        ("x[i] ~ Normal(m + Q, s); Q known", 10, "x_bar m_star"),
        ("x[i] ~ Normal(m, Q)", None, "x_bar m_star"),
        ("x[i] ~ Normal(a + X[i] @ w, Q)", None, "RSS"),
        ("x[i] ~ Normal(Q[i] + a + X[i] @ w, 1)", [5, 0, 1, 1], "w_star x_c"),
    ],
)
def test_user_symbols_do_not_collide_with_generated_symbols(model, value, names):
    def compute_estimates(name):
        data = {"x": [1, 2, 6, 4], "X": [[1], [3], [2], [7]]}
        if value:
            data[name] = value
        estimates = derive_map(model.replace("Q", name)).at(data)
        return {"Q" if key == name else key: float(np.squeeze(estimate)) for key, estimate in estimates.items()}

    for name in names.split():
        assert compute_estimates(name) == pytest.approx(compute_estimates("Q"))


@pytest.mark.parametrize(("condition", "expected"), [("abs(a) <= 1", 1), ("a^2 <= 4", 2), ("exp(a) <= 1", 0)])
def test_interval_constraint_bounds_the_estimate(condition, expected):
    assert derive_mle(f"x[i] ~ Normal(a, 1); {condition}").at({"x": [3, 5]}) == {"a": expected}


def test_non_interval_constraint_raises_no_closed_form():
    with pytest.raises(NoClosedForm):
        derive_mle("x[i] ~ Normal(a, 1); a^2 > 1")
