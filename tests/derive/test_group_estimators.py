"""Closed-form estimates for categories, groups and several samples, against direct computations."""

import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from mutation import find_missed_mutants
from scipy import optimize, stats

from mlemap import DataError, NoClosedForm, NoEstimate, derive_map, derive_mle, fit_map
from mlemap.proof import text

LEVELS = ["a", "b", "c"]
FEATURE_COUNT = 2
SEEDS = st.integers(0, 2**32 - 1)


def draw_data(seed):
    """Return labels with at least three rows at each level, and columns of each type."""
    rng = np.random.default_rng(seed)
    row_count = rng.integers(9, 20)
    shape = (row_count, FEATURE_COUNT)
    return {
        "g": rng.permutation(np.r_[LEVELS * 3, rng.choice(LEVELS, row_count - 9)]),
        "y": rng.normal(1, 2, row_count),
        "t": rng.gamma(2, 1, row_count),
        "c": rng.poisson(1, row_count),
        "X": rng.normal(0, 1, shape),
        "B": rng.integers(0, 2, shape),
        "C": rng.poisson(1, shape) + np.array([1, 0]),
    }


def apply_by_group(statistic, data, *names):
    return np.array([statistic(*(data[name][data["g"] == level] for name in names)) for level in LEVELS])


def subtract_by_group(data, name, statistic):
    return data[name] - apply_by_group(statistic, data, name)[np.searchsorted(LEVELS, data["g"])]


def compute_column_means(rows):
    return rows.mean(axis=0)


def compute_ancova(data):
    design = np.column_stack([*(data["g"] == level for level in LEVELS), data["t"]])
    coefficients = np.linalg.lstsq(design, data["y"])[0]
    return {"a": coefficients[:-1], "b": coefficients[-1]}


# Each model, and the estimates that it has for the result of `draw_data`.
EXPECTED_ESTIMATES = {
    "g[i] ~ Categorical(theta)": lambda d: {"theta": apply_by_group(len, d, "y") / len(d["y"])},
    "g[i] ~ Categorical(theta); theta ~ Dirichlet([1, 2.5, 3])": lambda d: {
        "theta": (apply_by_group(len, d, "y") + np.array([0, 1.5, 2])) / (len(d["y"]) + 3.5)
    },
    "C[i] ~ Multinomial(theta)": lambda d: {"theta": d["C"].sum(axis=0) / d["C"].sum()},
    "theta[k] ~ Dirichlet(2); C[i] ~ Multinomial(theta[g[i]])": lambda d: {
        "theta": apply_by_group(lambda rows: (rows.sum(axis=0) + 1) / (rows.sum() + FEATURE_COUNT), d, "C")
    },
    "y[i] ~ Normal(mu[g[i]], sigma)": lambda d: {
        "mu": apply_by_group(np.mean, d, "y"),
        "sigma": np.std(subtract_by_group(d, "y", np.mean)),
    },
    "B[i, j] ~ Bernoulli(theta[g[i], j]); g[i] ~ Categorical(phi); g observed": lambda d: {
        "theta": apply_by_group(compute_column_means, d, "B"),
        "phi": apply_by_group(len, d, "y") / len(d["y"]),
    },
    "c[m] ~ Poisson(r[g[m]]*t[m])": lambda d: {"r": apply_by_group(lambda c, t: c.sum() / t.sum(), d, "c", "t")},
    "t[i] ~ Uniform(0, b[g[i]])": lambda d: {"b": apply_by_group(np.max, d, "t")},
    "y[i] ~ Normal(z[i], t[i]); z[i] ~ Normal(1, 2)": lambda d: {
        "z": (d["y"] / d["t"] ** 2 + 1 / 4) / (1 / d["t"] ** 2 + 1 / 4)
    },
    "y[i] ~ Normal(m1, s); t[k] ~ Normal(m2, s)": lambda d: {
        "m1": d["y"].mean(),
        "m2": d["t"].mean(),
        "s": np.sqrt((d["y"].var() + d["t"].var()) / 2),
    },
}
SLOW_EXPECTED_ESTIMATES = {
    "B[i, j] ~ Categorical(theta[g[i], j]); theta[k, j] ~ Dirichlet(2)": lambda d: {
        "theta": apply_by_group(lambda b: (np.stack([1 - b, b], axis=-1).sum(axis=0) + 1) / (len(b) + 2), d, "B")
    },
    "X[i, j] ~ Normal(mu[g[i], j], sigma[g[i], j])": lambda d: {
        "mu": apply_by_group(compute_column_means, d, "X"),
        "sigma": apply_by_group(lambda rows: rows.std(axis=0), d, "X"),
    },
    "X[i, j] ~ Normal(mu[g[i], j], var=v[j])": lambda d: {
        "v": subtract_by_group(d, "X", compute_column_means).var(axis=0)
    },
    "C[i, j] ~ Poisson(r[g[i], j]); r[k, j] ~ Gamma(2, 3)": lambda d: {
        "r": apply_by_group(lambda rows: (rows.sum(axis=0) + 1) / (len(rows) + 3), d, "C")
    },
    "t[i] ~ Exponential(r[g[i]])": lambda d: {"r": 1 / apply_by_group(np.mean, d, "t")},
    "y[i] ~ Laplace(mu[g[i]], b)": lambda d: {
        "mu": apply_by_group(np.median, d, "y"),
        "b": np.abs(subtract_by_group(d, "y", np.median)).mean(),
    },
    "t[i] ~ Pareto(m[g[i]], a[g[i]])": lambda d: {
        "a": apply_by_group(lambda t: 1 / np.log(t / t.min()).mean(), d, "t")
    },
    "y[i] ~ Normal(z[i], 1); z[i] ~ Laplace(0, 1/2)": lambda d: {
        "z": np.sign(d["y"]) * np.maximum(np.abs(d["y"]) - 2, 0)
    },
    "y[i] ~ Normal(mu[g[i]], 1); mu[k] >= 1": lambda d: {"mu": np.maximum(apply_by_group(np.mean, d, "y"), 1)},
    "y[i] ~ Normal(a[g[i]] + b*t[i], 1)": compute_ancova,
    "X[i, j] ~ Uniform(lo[j], hi[j])": lambda d: {"lo": d["X"].min(axis=0), "hi": d["X"].max(axis=0)},
    "log(t[i]) ~ Normal(mu[g[i]], s)": lambda d: {"mu": apply_by_group(lambda t: np.log(t).mean(), d, "t")},
    "c[i] ~ Poisson(r*(1 + (t[i] > 2)))": lambda d: {"r": d["c"].sum() / (1 + (d["t"] > 2)).sum()},
}
ALL_MODELS = [
    *EXPECTED_ESTIMATES,
    *(pytest.param(key, marks=pytest.mark.exhaustive) for key in SLOW_EXPECTED_ESTIMATES),
]


def select_data(model, data):
    return {name: value for name, value in data.items() if re.search(rf"\b{name}\[", model)}


@pytest.mark.parametrize("model", ALL_MODELS)
@settings(max_examples=4, deadline=None, phases=[Phase.generate])
@given(seed=SEEDS)
def test_estimate_matches_direct_computation(model, seed):
    data = draw_data(seed)
    estimates = derive_map(model).at(select_data(model, data))
    for name, expected in (EXPECTED_ESTIMATES | SLOW_EXPECTED_ESTIMATES)[model](data).items():
        np.testing.assert_allclose(estimates[name], expected, rtol=1e-9, atol=1e-14)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "model",
    [
        "g[i] ~ Categorical(theta); theta ~ Dirichlet(alpha)",
        "y[i] ~ Normal(mu[g[i]], sigma)",
        "B[i, j] ~ Bernoulli(theta[g[i], j]); g[i] ~ Categorical(phi); g observed",
        "t[i] ~ Uniform(0, b[g[i]])",
        "y[i] ~ Normal(z[i], t[i]); z[i] ~ Normal(1, 2)",
    ],
)
def test_every_false_mutant_is_refuted(model):
    false_mutant_count, missed_mutants = find_missed_mutants(derive_map(model).derivation, set())
    assert missed_mutants == []
    assert false_mutant_count > 0


@pytest.mark.exhaustive
@pytest.mark.parametrize("model", [*EXPECTED_ESTIMATES, *SLOW_EXPECTED_ESTIMATES])
@settings(max_examples=2, deadline=None, phases=[Phase.generate])
@given(seed=SEEDS)
def test_estimate_matches_numerical_fit(model, seed):
    data = select_data(model, draw_data(seed))
    fitted = fit_map(model, data).params
    for name, estimate in derive_map(model).at(data).items():
        np.testing.assert_allclose(estimate, fitted[name], rtol=1e-6, atol=1e-8)


def test_unseen_category_has_an_estimate_of_exactly_zero():
    estimator = derive_mle("g[i] ~ Categorical(theta)")
    assert estimator.conditions == ()
    assert estimator.at({"g": pd.Categorical(["a", "a", "c", "a"], LEVELS)})["theta"].tolist() == [0.75, 0, 0.25]


def test_concentration_below_one_has_no_maximum_for_an_unseen_category():
    estimator = derive_map("g[i] ~ Categorical(theta); theta ~ Dirichlet(0.5)")
    with pytest.raises(NoEstimate, match=re.escape("grows without bound as theta['b'] → 0")):
        estimator.at({"g": pd.Categorical(["a", "a", "c"], LEVELS)})
    np.testing.assert_allclose(estimator.at({"g": ["a", "a", "c"]})["theta"], [0.75, 0.25])


@pytest.mark.parametrize(
    "model",
    [
        "y[i] ~ Normal(mu[g[i]], sigma)",
        "c[i] ~ Poisson(r[g[i]]*t[i])",
        "t[i] ~ Uniform(0, b[g[i]])",
        "c[i] ~ Categorical(theta[g[i]])",
    ],
)
def test_empty_group_is_named(model):
    data = {"g": pd.Categorical(["a", "c", "a", "c"], LEVELS), "y": [1, 2, 4, 8], "t": [1, 2, 4, 8], "c": [0, 1, 1, 1]}
    with pytest.raises(NoEstimate, match="The level 'b' of g has no rows"):
        derive_mle(model).at(select_data(model, data))


def test_empty_group_gets_the_mode_of_its_prior():
    estimator = derive_map("y[i] ~ Normal(mu[g[i]], 1); mu[k] ~ Normal(5, 1)")
    estimate = estimator.at({"g": pd.Categorical(["a", "c"], LEVELS), "y": [1, 3]})
    np.testing.assert_allclose(estimate["mu"], [3, 5, 4])


def test_empty_group_gets_the_lower_end_of_a_pareto_prior():
    estimator = derive_map("t[i] ~ Uniform(0, b[g[i]]); b[k] ~ Pareto(1, 2)")
    assert estimator.at({"g": pd.Categorical(["a", "c"], LEVELS), "t": [0.5, 2]})["b"].tolist() == [1, 1, 2]


def test_group_without_spread_is_named():
    estimator = derive_mle("y[i] ~ Normal(mu[g[i]], sigma[g[i]])")
    with pytest.raises(NoEstimate, match=re.escape("grows without bound as sigma['b'] → 0")):
        estimator.at({"g": ["a", "a", "b", "b", "b"], "y": [1, 2, 0.1, 0.1, 0.1]})


@pytest.mark.parametrize(("scale", "variance"), [("sigma", 8 / 15), ("sigma[g[i]]", [2 / 9, 1])])
def test_group_variance_survives_a_large_offset(scale, variance):
    data = {"g": [0, 0, 0, 1, 1], "y": np.array([0, 1, 1, 5, 7]) + 1e13}
    estimate = derive_mle(f"y[i] ~ Normal(mu[g[i]], {scale})").at(data)
    np.testing.assert_allclose(estimate["sigma"], np.sqrt(variance), rtol=1e-9)


def test_observation_that_no_parameter_allows_is_rejected():
    with pytest.raises(DataError, match="impossible"):
        derive_mle("c[m] ~ Poisson(r[g[m]]*t[m])").at({"g": [0, 0, 1], "c": [1, 2, 1], "t": [0, 1, 1]})


@pytest.mark.parametrize("counts", [[5, 7, 2], [0, 3, 4], [6, 0, 0]])
def test_hardy_weinberg_estimate_counts_alleles(counts):
    labels = pd.Categorical(np.repeat(LEVELS, counts), LEVELS)
    estimate = derive_mle("g[i] ~ Categorical([t^2, 2*t*(1 - t), (1 - t)^2])").at({"g": labels})
    assert estimate["t"] == pytest.approx((2 * counts[0] + counts[1]) / (2 * sum(counts)))


@pytest.mark.parametrize("counts", [[40, 9, 6, 11], [3, 0, 5, 2]])
def test_genetic_linkage_estimate_maximizes_the_multinomial(counts):
    def compute_loss(t):
        return -stats.multinomial.logpmf(counts, sum(counts), np.array([2 + t, 1 - t, 1 - t, t]) / 4)

    expected = optimize.minimize_scalar(compute_loss, bounds=(0, 1), options={"xatol": 1e-10}).x
    estimator = derive_mle("x ~ Multinomial([1/2 + t/4, (1 - t)/4, (1 - t)/4, t/4])")
    assert estimator.at({"x": counts})["t"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("counts", [[5, 7, 2, 1], [0, 3, 4, 2], [6, 1, 2, 0]])
def test_free_probabilities_in_a_list_are_proportional_to_their_counts(counts):
    estimate = derive_mle("x ~ Multinomial([a, a, b, 1 - 2*a - b])").at({"x": counts})
    total = sum(counts)
    assert estimate == pytest.approx({"a": (counts[0] + counts[1]) / (2 * total), "b": counts[2] / total})


def test_summary_defines_a_transformed_response():
    estimator = derive_mle("log(y[i]) ~ Normal(mu, 1)")
    assert "log_y[i] = log(y[i])" in estimator.format_summary(text)
    assert text(estimator.formulas["mu"]) == "1/n*sum(log(y[i]), i, n)"


def test_mixture_is_pointed_to_the_numerical_fit():
    with pytest.raises(NoClosedForm, match=r"mixture.*fit_mle"):
        derive_mle("x[i] ~ p * Normal(m1, 1) + (1 - p) * Normal(m2, 1)")


def test_coupled_arrays_have_no_closed_form():
    with pytest.raises(NoClosedForm):
        derive_mle("y[i] ~ Normal(a[g[i]] + b[h[i]], 1)")


@pytest.mark.exhaustive
def test_many_groups_take_memory_in_proportion_to_the_data():
    group_count, group_size = 10_000, 100
    labels = np.tile(np.arange(group_count), group_size)
    y = np.random.default_rng(0).normal(size=labels.size)
    estimator = derive_mle("y[i] ~ Normal(mu[g[i]], sigma)")
    tracemalloc.start()
    try:
        estimate = estimator.at({"g": labels, "y": y})
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(estimate["mu"], y.reshape(group_size, -1).mean(axis=0), atol=1e-14)
    assert peak_bytes < 10 * (labels.nbytes + y.nbytes)
