"""Posteriors, evidence and predictive densities for categories, groups and several samples, against SciPy."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from mutation import find_missed_mutants
from scipy import special, stats

from mlemap import DataError, ModelError, NoClosedForm, derive_evidence, derive_map, derive_posterior, derive_predictive
from mlemap.proof import text

LEVELS = ["a", "b", "c"]
ROW_COUNT = 7
FEATURE_COUNT = 2
CONCENTRATIONS = np.array([0.5, 2, 3])
CATEGORIES = "g[i] ~ Categorical(theta); theta ~ Dirichlet([0.5, 2, 3])"
NAIVE_BAYES = (
    "B[i, j] ~ Bernoulli(theta[g[i], j]); theta[k, j] ~ Beta(2, 3); g[i] ~ Categorical(phi); phi ~ Dirichlet(1);"
    " g observed"
)


class Case:
    """Random data with one more row than `ROW_COUNT`, in which a level may have no rows."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        row_count = ROW_COUNT + 1
        self.columns = {
            "g": pd.Categorical(rng.choice(LEVELS, row_count), LEVELS),
            "y": rng.normal(1, 2, row_count),
            "t": rng.gamma(2, 1, row_count),
            "c": rng.poisson(2, row_count),
            "B": rng.integers(0, 2, (row_count, FEATURE_COUNT)),
            "C": rng.poisson(2, (row_count, len(LEVELS))),
        }
        self.g = self.columns["g"].codes
        self.y, self.t, self.c, self.B, self.C = (self.columns[name] for name in "ytcBC")

    def select_columns(self, model, row_count):
        return {name: column[:row_count] for name, column in self.columns.items() if f"{name}[i" in model}

    def draw_probabilities(self, *shape):
        return self.rng.dirichlet(np.ones(len(LEVELS)), shape)


def join_categories(case):
    theta = case.draw_probabilities()
    return {"theta": theta}, np.log(theta[case.g]).sum() + stats.dirichlet.logpdf(theta, CONCENTRATIONS)


def join_word_counts(case):
    theta = case.draw_probabilities(len(LEVELS))
    log_likelihood = stats.multinomial.logpmf(case.C, case.C.sum(axis=1), theta[case.g]).sum()
    return {"theta": theta}, log_likelihood + sum(stats.dirichlet.logpdf(row, [2, 2, 2]) for row in theta)


def join_naive_bayes(case):
    theta, phi = case.rng.uniform(size=(len(LEVELS), FEATURE_COUNT)), case.draw_probabilities()
    log_likelihood = stats.bernoulli.logpmf(case.B, theta[case.g]).sum() + np.log(phi[case.g]).sum()
    return {"theta": theta, "phi": phi}, log_likelihood + stats.beta.logpdf(theta, 2, 3).sum() + math.log(2)


def join_rates(case):
    r = case.rng.gamma(2, 1, len(LEVELS))
    return {"r": r}, stats.poisson.logpmf(case.c, r[case.g] * case.t).sum() + stats.gamma.logpdf(
        r, 2, scale=1 / 3
    ).sum()


def join_normal_groups(case, variance_shape):
    mu, v = case.rng.normal(size=len(LEVELS)), case.rng.gamma(2, 1, variance_shape)
    sd = np.sqrt(np.broadcast_to(v, mu.shape))
    log_prior = stats.norm.logpdf(mu, 1, 2 * sd).sum() + stats.invgamma.logpdf(v, 2, scale=3).sum()
    return {"mu": mu, "v": v}, stats.norm.logpdf(case.y, mu[case.g], sd[case.g]).sum() + log_prior


def join_alleles(case):
    q = case.rng.uniform()
    return {"q": q}, np.log([q**2, 2 * q * (1 - q), (1 - q) ** 2])[case.g].sum() + stats.beta.logpdf(q, 2, 3)


def join_two_columns(case):
    r = case.rng.gamma(2)
    log_likelihood = stats.poisson.logpmf(case.c, r).sum() + stats.expon.logpdf(case.t, scale=1 / r).sum()
    return {"r": r}, log_likelihood + stats.gamma.logpdf(r, 2, scale=1 / 3)


# Each model, with a function that draws its parameters and returns them with their joint log-density with all rows.
JOINT_DENSITIES = {
    CATEGORIES: join_categories,
    NAIVE_BAYES: join_naive_bayes,
    "c[i] ~ Poisson(r[g[i]]*t[i]); r[k] ~ Gamma(2, 3)": join_rates,
}
SLOW_JOINT_DENSITIES = {
    "C[i] ~ Multinomial(theta[g[i]]); theta[k] ~ Dirichlet(2)": join_word_counts,
    "y[i] ~ Normal(mu[g[i]], var=v); mu[k] ~ Normal(1, var=4*v); v ~ InverseGamma(2, 3)": (
        lambda case: join_normal_groups(case, None)
    ),
    "y[i] ~ Normal(mu[g[i]], var=v[g[i]]); mu[k] ~ Normal(1, var=4*v[k]); v[k] ~ InverseGamma(2, 3)": (
        lambda case: join_normal_groups(case, len(LEVELS))
    ),
    "g[i] ~ Categorical([q^2, 2*q*(1 - q), (1 - q)^2]); q ~ Beta(2, 3)": join_alleles,
    "c[i] ~ Poisson(r); t[i] ~ Exponential(r); r ~ Gamma(2, 3)": join_two_columns,
}
ALL_MODELS = [*JOINT_DENSITIES, *(pytest.param(key, marks=pytest.mark.exhaustive) for key in SLOW_JOINT_DENSITIES)]


def check_few_seeds(test):
    return settings(max_examples=3, deadline=None, phases=[Phase.generate])(given(seed=st.integers(0, 2**32 - 1))(test))


@pytest.mark.parametrize("model", ALL_MODELS)
@check_few_seeds
def test_posterior_times_evidence_is_the_joint_density(model, seed):
    case = Case(seed)
    data = case.select_columns(model, ROW_COUNT + 1)
    point, log_joint = (JOINT_DENSITIES | SLOW_JOINT_DENSITIES)[model](case)
    log_posterior = derive_posterior(model).log_at(data | point)
    assert log_posterior + derive_evidence(model).log_at(data) == pytest.approx(log_joint, rel=1e-8)


@pytest.mark.parametrize("model", ALL_MODELS)
@check_few_seeds
def test_predictive_is_a_ratio_of_evidences(model, seed):
    case = Case(seed)
    data, more_data = (case.select_columns(model, row_count) for row_count in (ROW_COUNT, ROW_COUNT + 1))
    new_row = {f"{name}_new": column[-1] for name, column in more_data.items()}
    evidence = derive_evidence(model)
    expected = evidence.log_at(more_data) - evidence.log_at(data)
    assert derive_predictive(model).log_at(data | new_row) == pytest.approx(expected, rel=1e-8)


@check_few_seeds
def test_dirichlet_posterior_adds_the_counts(seed):
    case = Case(seed)
    theta = case.draw_probabilities()
    expected = stats.dirichlet.logpdf(theta, CONCENTRATIONS + np.bincount(case.g, minlength=len(LEVELS)))
    assert derive_posterior(CATEGORIES).log_at({"g": case.columns["g"], "theta": theta}) == pytest.approx(expected)


@check_few_seeds
def test_evidence_of_normal_means_is_a_product_of_normals(seed):
    case = Case(seed)
    evidence = derive_evidence("y[i] ~ Normal(z[i], t[i]); z[i] ~ Normal(1, 2)")
    expected = stats.norm.logpdf(case.y, 1, np.hypot(case.t, 2)).sum()
    assert evidence.log_at({"y": case.y, "t": case.t}) == pytest.approx(expected)


@pytest.mark.exhaustive
@pytest.mark.parametrize("derive", [derive_posterior, derive_evidence, derive_predictive])
@pytest.mark.parametrize("model", [CATEGORIES, "c[i] ~ Poisson(r[g[i]]); r[k] ~ Gamma(a, b)"])
def test_every_false_mutant_is_refuted(derive, model):
    _, missed_mutants = find_missed_mutants(derive(model).derivation, set())
    assert missed_mutants == []


def test_point_outside_the_simplex_has_zero_density():
    data = {"g": LEVELS, "theta": [0.5, 0.4, 0.3]}
    assert derive_posterior(CATEGORIES).log_at(data) == -math.inf


def test_flat_prior_on_the_simplex_has_evidence():
    log_evidence = derive_evidence("g[i] ~ Categorical(theta)").log_at({"g": ["a", "b", "b", "c"]})
    assert log_evidence == pytest.approx(math.log(2) + special.gammaln([2, 3, 2]).sum() - special.gammaln(7))


def test_empty_group_with_a_flat_prior_is_named():
    posterior = derive_posterior("y[i] ~ Normal(mu[g[i]], 1)")
    with pytest.raises(ModelError, match="The level 'b' of g has no rows"):
        posterior.log_at({"g": pd.Categorical(["a", "c"], LEVELS), "y": [1, 2], "mu": [0, 0, 0]})


def test_observed_variable_without_a_new_value_is_left_out():
    data = {"B": [[0, 1], [1, 1], [1, 0]], "g": ["a", "b", "b"]}
    predictive = derive_predictive(NAIVE_BAYES)
    assert predictive.log_at(data | {"g_new": "b"}) == pytest.approx(math.log(3 / 5))
    with pytest.raises(DataError, match="g_new"):
        predictive.log_at(data | {"B_new": [1, 1]})


def test_unknown_new_level_is_rejected():
    with pytest.raises(DataError, match="g_new"):
        derive_predictive(CATEGORIES).log_at({"g": LEVELS, "g_new": "d"})


def test_statement_without_a_parameter_is_a_factor_of_the_evidence():
    model = "c[i] ~ Poisson(r[b[i]]); r[k] ~ Gamma(2, 3)"
    data = {"c": [1, 0, 4], "b": [0, 1, 1]}
    expected = derive_evidence(model).log_at(data) + math.log(0.75 * 0.25**2)
    assert derive_evidence(f"{model}; b[i] ~ Bernoulli(0.25); b observed").log_at(data) == pytest.approx(expected)


def test_transformed_response_may_be_given_untransformed():
    predictive = derive_predictive("log(t[i]) ~ Normal(mu, 1); mu ~ Normal(0, 1)")
    expected = stats.norm.logpdf(math.log(5), math.log(3) / 2, math.sqrt(3 / 2))
    assert predictive.log_at({"t": [3], "t_new": 5}) == pytest.approx(expected)
    assert "log_t[i] = log(t[i])" in predictive.format_summary(text)


def test_mixture_is_pointed_to_the_sampler():
    with pytest.raises(NoClosedForm, match="mixture; sample"):
        derive_posterior("x[i] ~ p * Normal(0, 1) + (1 - p) * Normal(3, 1); p ~ Beta(2, 2)")


@pytest.mark.parametrize("concentration", [1, 3, 4, 101])
def test_symmetric_dirichlet_with_an_integer_concentration(concentration):
    model = f"g[i] ~ Categorical(theta); theta ~ Dirichlet({concentration})"
    data = {"g": ["a", "b", "b", "c"]}
    weights = np.array([1, 2, 1]) + concentration
    assert derive_map(model).at(data)["theta"] == pytest.approx((weights - 1) / (weights.sum() - 3))
    expected = np.log(special.poch(concentration, [1, 2, 1]).prod() / special.poch(3 * concentration, 4))
    assert derive_evidence(model).log_at(data) == pytest.approx(expected)
