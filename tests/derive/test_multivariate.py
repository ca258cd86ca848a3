"""Closed forms for Gaussian vectors, checked against SciPy's densities, NumPy and scikit-learn."""

import pickle
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mutation import find_missed_mutants
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from mlemap import (
    ModelError,
    NoClosedForm,
    NoEstimate,
    derive_evidence,
    derive_map,
    derive_mle,
    derive_objective,
    derive_posterior,
    derive_predictive,
)
from mlemap.symbolic.numpy_evaluator import evaluate_with_numpy
from mlemap.symbolic.traversal import get_free_names

LEVEL_COUNT = 3
ROW_COUNT = 24
PERTURBATION = 1e-4
GAUSSIAN = "x[i] ~ MultiNormal(mu, Sigma)"
LINEAR_DISCRIMINANT = "x[i] ~ MultiNormal(mu[y[i]], Sigma)"
QUADRATIC_DISCRIMINANT = "x[i] ~ MultiNormal(mu[y[i]], Sigma[y[i]])"
NORMAL_INVERSE_WISHART = f"{GAUSSIAN}; mu ~ MultiNormal(m, Sigma/kappa); Sigma ~ InverseWishart(nu, P)"

seeds = st.integers(0, 2**16)
sizes = st.integers(1, 4)
few_examples = settings(max_examples=4)


def log_normal(x, mean, covariance):
    return np.sum(stats.multivariate_normal(mean, covariance).logpdf(x))


def log_inverse_wishart(matrix, values):
    return stats.invwishart(values["nu"], values["P"]).logpdf(matrix)


def log_grouped(values, covariances):
    rows = zip(values["x"], values["y"], strict=True)
    return sum(log_normal(row, values["mu"][level], covariances[level]) for row, level in rows)


class ConjugateModel(NamedTuple):
    """A model, its parameters, the constants that it needs beside `x`, and its joint log-density in SciPy."""

    text: str
    parameters: tuple[str, ...]
    constants: tuple[str, ...]
    log_joint: Callable[[dict], float]


MODELS = {
    "normal-inverse-wishart": ConjugateModel(
        NORMAL_INVERSE_WISHART,
        ("mu", "Sigma"),
        ("m", "kappa", "nu", "P"),
        lambda v: (
            log_normal(v["x"], v["mu"], v["Sigma"])
            + log_normal(v["mu"], v["m"], v["Sigma"] / v["kappa"])
            + log_inverse_wishart(v["Sigma"], v)
        ),
    ),
    "inverse-wishart": ConjugateModel(
        f"{GAUSSIAN}; Sigma ~ InverseWishart(nu, P); mu known",
        ("Sigma",),
        ("mu", "nu", "P"),
        lambda v: log_normal(v["x"], v["mu"], v["Sigma"]) + log_inverse_wishart(v["Sigma"], v),
    ),
    "wishart": ConjugateModel(
        "x[i] ~ MultiNormal(0, precision=Sigma); Sigma ~ Wishart(nu, P)",
        ("Sigma",),
        ("nu", "P"),
        lambda v: (
            log_normal(v["x"], 0 * v["m"], np.linalg.inv(v["Sigma"]))
            + stats.wishart(v["nu"], v["P"]).logpdf(v["Sigma"])
        ),
    ),
    "normal-wishart": ConjugateModel(
        "x[i] ~ MultiNormal(mu, precision=Sigma); mu ~ MultiNormal(0, precision=Sigma/2); Sigma ~ Wishart(7, I/7)",
        ("mu", "Sigma"),
        (),
        lambda v: (
            log_normal(v["x"], v["mu"], np.linalg.inv(v["Sigma"]))
            + log_normal(v["mu"], 0 * v["m"], 2 * np.linalg.inv(v["Sigma"]))
            + stats.wishart(7, np.eye(len(v["m"])) / 7).logpdf(v["Sigma"])
        ),
    ),
    "isotropic": ConjugateModel(
        "x[i] ~ MultiNormal(mu, nu*I); mu ~ MultiNormal(m, kappa^2*I); nu known",
        ("mu",),
        ("nu", "m", "kappa"),
        lambda v: log_normal(v["x"], v["mu"], v["nu"]) + log_normal(v["mu"], v["m"], v["kappa"] ** 2),
    ),
    "entrywise-prior": ConjugateModel(
        f"{GAUSSIAN}; mu[j] ~ Normal(1, kappa); Sigma known",
        ("mu",),
        ("Sigma", "kappa"),
        lambda v: log_normal(v["x"], v["mu"], v["Sigma"]) + stats.norm(1, v["kappa"]).logpdf(v["mu"]).sum(),
    ),
    "mean": ConjugateModel(
        f"{GAUSSIAN}; mu ~ MultiNormal(m, P); Sigma known",
        ("mu",),
        ("Sigma", "m", "P"),
        lambda v: log_normal(v["x"], v["mu"], v["Sigma"]) + log_normal(v["mu"], v["m"], v["P"]),
    ),
    "scaled-mean": ConjugateModel(
        "x[i] ~ MultiNormal(mu + m, 3*Sigma); mu ~ MultiNormal(0, Sigma/kappa); Sigma known; m known",
        ("mu",),
        ("Sigma", "m", "kappa"),
        lambda v: (
            log_normal(v["x"], v["mu"] + v["m"], 3 * v["Sigma"])
            + log_normal(v["mu"], 0 * v["m"], v["Sigma"] / v["kappa"])
        ),
    ),
    "weighted": ConjugateModel(
        "x[i] ~ MultiNormal(mu, Sigma/w[i]); mu ~ MultiNormal(m, Sigma/kappa); Sigma ~ InverseWishart(nu, P)",
        ("mu", "Sigma"),
        ("w", "m", "kappa", "nu", "P"),
        lambda v: (
            sum(log_normal(row, v["mu"], v["Sigma"] / weight) for row, weight in zip(v["x"], v["w"], strict=True))
            + log_normal(v["mu"], v["m"], v["Sigma"] / v["kappa"])
            + log_inverse_wishart(v["Sigma"], v)
        ),
    ),
    "group-means": ConjugateModel(
        f"{LINEAR_DISCRIMINANT}; mu[k] ~ MultiNormal(m, P); Sigma known",
        ("mu",),
        ("y", "Sigma", "m", "P"),
        lambda v: log_grouped(v, [v["Sigma"]] * LEVEL_COUNT) + log_normal(v["mu"], v["m"], v["P"]),
    ),
    "linear-discriminant": ConjugateModel(
        f"{LINEAR_DISCRIMINANT}; mu[k] ~ MultiNormal(m, Sigma/kappa); Sigma ~ InverseWishart(nu, P)",
        ("mu", "Sigma"),
        ("y", "m", "kappa", "nu", "P"),
        lambda v: (
            log_grouped(v, [v["Sigma"]] * LEVEL_COUNT)
            + log_normal(v["mu"], v["m"], v["Sigma"] / v["kappa"])
            + log_inverse_wishart(v["Sigma"], v)
        ),
    ),
    "quadratic-discriminant": ConjugateModel(
        f"{QUADRATIC_DISCRIMINANT}; mu[k] ~ MultiNormal(m, Sigma[k]/kappa); Sigma[k] ~ InverseWishart(nu, P)",
        ("mu", "Sigma"),
        ("y", "m", "kappa", "nu", "P"),
        lambda v: (
            log_grouped(v, v["Sigma"])
            + sum(
                log_normal(mean, v["m"], covariance / v["kappa"]) + log_inverse_wishart(covariance, v)
                for mean, covariance in zip(v["mu"], v["Sigma"], strict=True)
            )
        ),
    ),
}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def draw_covariance(rng, size):
    factor = rng.normal(size=(size, size))
    return factor @ factor.T + np.eye(size)


def draw_values(text, seed, size):
    """Return a value for each name that the models use. A name that `text` indexes by a label has one for each."""
    rng = np.random.default_rng(seed)
    covariances = np.array([draw_covariance(rng, size) for _ in range(LEVEL_COUNT)])
    means = rng.normal(size=(LEVEL_COUNT, size))
    return {
        "x": rng.normal(size=(ROW_COUNT, size)) @ draw_covariance(rng, size) + 2,
        "y": rng.permutation(np.arange(ROW_COUNT) % LEVEL_COUNT),
        "w": rng.uniform(0.5, 2, ROW_COUNT),
        "mu": means if "mu[y" in text else means[0],
        "Sigma": covariances if "Sigma[" in text else covariances[0],
        "m": rng.normal(size=size),
        "P": draw_covariance(rng, size),
        "kappa": rng.uniform(0.5, 3),
        "nu": size + rng.uniform(0, 3),
    }


def select_data(model, values):
    return {name: values[name] for name in ("x", *model.constants)}


@few_examples
@given(seeds, sizes)
def test_mle_is_sample_mean_and_covariance(seed, size):
    x = draw_values(GAUSSIAN, seed, size)["x"]
    estimate = derive_mle(GAUSSIAN).at({"x": x})
    np.testing.assert_allclose(estimate["mu"], x.mean(axis=0))
    np.testing.assert_allclose(estimate["Sigma"], np.atleast_2d(np.cov(x.T, bias=True)))


def test_formulas_evaluate_to_the_estimate():
    x = draw_values(GAUSSIAN, 0, 3)["x"]
    estimator = derive_mle(GAUSSIAN)
    for name, estimate in estimator.at({"x": x}).items():
        value = evaluate_with_numpy(estimator.formulas[name], {"x": x, "n": ROW_COUNT, "p": 3})
        np.testing.assert_allclose(np.squeeze(value), estimate)


@pytest.mark.exhaustive
def test_data_fix_a_parameter():
    values = draw_values(GAUSSIAN, 0, 2)
    deviations = values["x"] - values["m"]
    estimate = derive_mle(GAUSSIAN).at({"x": values["x"], "mu": values["m"]})
    assert list(estimate) == ["Sigma"]
    np.testing.assert_allclose(estimate["Sigma"], deviations.T @ deviations / ROW_COUNT)


@few_examples
@given(seeds, sizes)
def test_linear_discriminant_matches_scikit_learn(seed, size):
    values = draw_values(LINEAR_DISCRIMINANT, seed, size)
    x, labels = values["x"][2:], np.array(["b", "c", "a"])[values["y"][2:]]
    estimate = derive_mle(f"{LINEAR_DISCRIMINANT}; y[i] ~ Categorical(phi); y observed").at({"x": x, "y": labels})
    expected = LinearDiscriminantAnalysis(store_covariance=True).fit(x, labels)
    np.testing.assert_allclose(estimate["phi"], expected.priors_)
    np.testing.assert_allclose(estimate["mu"], expected.means_)
    np.testing.assert_allclose(estimate["Sigma"], expected.covariance_)


@pytest.mark.exhaustive
def test_quadratic_discriminant_has_one_covariance_for_each_class():
    x = draw_values(GAUSSIAN, 0, 3)["x"]
    labels = np.arange(ROW_COUNT) % 3 == 0
    estimate = derive_mle(f"{QUADRATIC_DISCRIMINANT}; y[i] ~ Bernoulli(phi); y observed").at({"x": x, "y": labels})
    np.testing.assert_allclose(estimate["Sigma"], [np.cov(x[~labels].T, bias=True), np.cov(x[labels].T, bias=True)])
    assert estimate["phi"] == pytest.approx(1 / 3)


@pytest.mark.sweep(stride=len(MODELS))
@each_model
@few_examples
@given(seeds, sizes)
def test_map_is_a_maximum_of_the_joint_density(model, seed, size):
    values = draw_values(model.text, seed, size)
    estimate = derive_map(model.text).at(select_data(model, values))
    assert set(estimate) == set(model.parameters)
    maximum = model.log_joint(values | estimate)
    for name in model.parameters:
        for step in (PERTURBATION * values[name], -PERTURBATION * values[name]):
            assert model.log_joint(values | estimate | {name: estimate[name] + step}) < maximum


@pytest.mark.sweep(stride=len(MODELS))
@each_model
@few_examples
@given(seeds, sizes)
def test_posterior_times_evidence_is_the_joint_density(model, seed, size):
    values = draw_values(model.text, seed, size)
    data = select_data(model, values)
    log_posterior = derive_posterior(model.text).log_at(data | {name: values[name] for name in model.parameters})
    assert log_posterior + derive_evidence(model.text).log_at(data) == pytest.approx(model.log_joint(values))


@pytest.mark.exhaustive
@each_model
@few_examples
@given(seeds, sizes)
def test_predictive_is_a_ratio_of_evidences(model, seed, size):
    data = select_data(model, draw_values(model.text, seed, size))
    columns = data.keys() & {"x", "y", "w"}
    earlier_data = data | {name: data[name][:-1] for name in columns}
    new_row = {f"{name}_new": data[name][-1] for name in columns}
    evidence = derive_evidence(model.text)
    expected = evidence.log_at(data) - evidence.log_at(earlier_data)
    assert derive_predictive(model.text).log_at(earlier_data | new_row) == pytest.approx(expected)


@few_examples
@given(seeds, sizes)
def test_normal_inverse_wishart_posterior_and_predictive_match_scipy(seed, size):
    values = draw_values(GAUSSIAN, seed, size)
    data = select_data(MODELS["normal-inverse-wishart"], values)
    x, prior_mean, kappa = data["x"], data["m"], data["kappa"]
    kappa_n, nu_n = kappa + ROW_COUNT, data["nu"] + ROW_COUNT
    mean = (kappa * prior_mean + x.sum(axis=0)) / kappa_n
    scale = data["P"] + x.T @ x + kappa * np.outer(prior_mean, prior_mean) - kappa_n * np.outer(mean, mean)

    point = {"mu": values["mu"], "Sigma": values["Sigma"]}
    expected = log_normal(point["mu"], mean, point["Sigma"] / kappa_n) + stats.invwishart(nu_n, scale).logpdf(
        point["Sigma"]
    )
    assert derive_posterior(NORMAL_INVERSE_WISHART).log_at(data | point) == pytest.approx(expected)
    degrees_of_freedom = nu_n - size + 1
    student = stats.multivariate_t(mean, scale * (kappa_n + 1) / (kappa_n * degrees_of_freedom), degrees_of_freedom)
    log_predictive = derive_predictive(NORMAL_INVERSE_WISHART).log_at(data | {"x_new": values["mu"]})
    assert log_predictive == pytest.approx(student.logpdf(values["mu"]))


@pytest.mark.exhaustive
def test_evidence_with_listed_matrices_is_one_large_gaussian():
    x = draw_values(GAUSSIAN, 0, 2)["x"][:5]
    covariance = np.kron(np.eye(5), [[2, 1], [1, 3]]) + np.kron(np.ones((5, 5)), [[4, -1], [-1, 1]])
    evidence = derive_evidence("x[i] ~ MultiNormal(mu, [[2, 1], [1, 3]]); mu ~ MultiNormal([1, 2], [[4, -1], [-1, 1]])")
    assert evidence.log_at({"x": x}) == pytest.approx(log_normal(x.ravel(), [1, 2] * 5, covariance))


def test_isotropic_covariance_is_the_mean_variance():
    x = draw_values(GAUSSIAN, 0, 3)["x"]
    estimate = derive_mle("x[i] ~ MultiNormal(mu, v*I)").at({"x": x})
    np.testing.assert_allclose(estimate["mu"], x.mean(axis=0))
    assert estimate["v"] == pytest.approx(x.var(axis=0).mean())


@pytest.mark.exhaustive
def test_diagonal_covariance_for_each_class_holds_its_variances():
    values = draw_values(GAUSSIAN, 0, 3)
    x, y = values["x"], values["y"]
    estimate = derive_mle("x[i] ~ MultiNormal(mu[y[i]], diag(v[y[i]]))").at({"x": x, "y": y})
    np.testing.assert_allclose(estimate["v"], [x[y == level].var(axis=0) for level in range(LEVEL_COUNT)])


@pytest.mark.exhaustive
def test_evidence_of_isotropic_variance_is_a_student_density():
    x = draw_values(GAUSSIAN, 0, 3)["x"]
    expected = stats.multivariate_t(np.zeros(x.size), 3 / 2, 4).logpdf(x.ravel())
    evidence = derive_evidence("x[i] ~ MultiNormal(0, v*I); v ~ InverseGamma(2, 3)")
    assert evidence.log_at({"x": x}) == pytest.approx(expected)


@pytest.mark.exhaustive
def test_joint_predictive_of_features_and_label_multiplies_its_blocks():
    model = MODELS["group-means"]
    data = select_data(model, draw_values(model.text, 0, 2)) | {"x_new": [1, 2], "y_new": 2}
    predictive = derive_predictive(f"{model.text}; y[i] ~ Categorical(phi); phi ~ Dirichlet(1); y observed")
    assert "p(x_new, y_new | D)" in repr(predictive)
    assert predictive.log_at(data) == pytest.approx(derive_predictive(model.text).log_at(data) - np.log(LEVEL_COUNT))


def test_posterior_is_zero_outside_the_positive_definite_matrices():
    data = select_data(MODELS["normal-inverse-wishart"], draw_values(GAUSSIAN, 0, 2))
    for matrix in ([[1, 2], [2, 1]], [[-1, 0], [0, -1]]):
        assert derive_posterior(NORMAL_INVERSE_WISHART).log_at(data | {"mu": [0, 0], "Sigma": matrix}) == -np.inf


@pytest.mark.parametrize(
    "x",
    [[[1, 2], [3, 5]], [[1, 2], [2, 4], [3, 6], [5, 10]], [[0.1, 1], [0.1, 2], [0.1, 4]], [[1, 2]]],
    ids=["two rows", "collinear", "constant column", "one row"],
)
def test_singular_sample_covariance_has_no_estimate(x):
    with pytest.raises(NoEstimate, match="sample covariance is singular"):
        derive_mle(GAUSSIAN).at({"x": x})


def test_estimate_is_accurate_for_offset_columns_in_different_units():
    x = draw_values(GAUSSIAN, 0, 2)["x"] * [1e-9, 1e3] + [0, 1e9]
    np.testing.assert_allclose(derive_mle(GAUSSIAN).at({"x": x})["Sigma"], np.cov(x.T, bias=True), rtol=1e-9)


def test_empty_group_is_named():
    labels = pd.Categorical(["a", "b"] * (ROW_COUNT // 2), categories=["a", "b", "unseen"])
    data = {"x": draw_values(GAUSSIAN, 0, 2)["x"], "y": labels}
    with pytest.raises(NoEstimate, match="'unseen' is empty"):
        derive_mle(f"{LINEAR_DISCRIMINANT}; y[i] ~ Categorical(phi); y observed").at(data)


@pytest.mark.exhaustive
def test_singular_class_is_named():
    data = {"x": draw_values(GAUSSIAN, 0, 2)["x"], "y": ["rare"] * 2 + ["common"] * (ROW_COUNT - 2)}
    with pytest.raises(NoEstimate, match="singular: the 2 rows with y = 'rare'"):
        derive_mle(QUADRATIC_DISCRIMINANT).at(data)


@pytest.mark.exhaustive
def test_empty_group_keeps_its_prior():
    model = MODELS["quadratic-discriminant"]
    data = select_data(model, draw_values(model.text, 0, 2))
    estimate = derive_map(model.text).at(data | {"y": pd.Categorical(data["y"], categories=range(LEVEL_COUNT + 1))})
    np.testing.assert_allclose(estimate["mu"][-1], data["m"])
    np.testing.assert_allclose(estimate["Sigma"][-1], data["P"] / (data["nu"] + 4))


@pytest.mark.exhaustive
def test_flat_prior_needs_enough_rows_for_a_proper_posterior():
    values = draw_values(GAUSSIAN, 0, 2)
    point = {"mu": values["mu"], "Sigma": values["Sigma"]}
    assert np.isfinite(derive_posterior(GAUSSIAN).log_at(point | {"x": values["x"][:6]}))
    with pytest.raises(ModelError, match="2 dimensions need more than 5 rows"):
        derive_posterior(GAUSSIAN).log_at(point | {"x": values["x"][:5]})


@pytest.mark.parametrize("derive", [derive_map, derive_posterior])
@pytest.mark.parametrize(
    "text",
    [
        f"{GAUSSIAN}; mu ~ MultiNormal(m, P); Sigma ~ InverseWishart(nu, P)",
        f"{GAUSSIAN}; Sigma ~ Wishart(nu, P); mu known",
        "x[i] ~ MultiNormal(mu, Sigma[y[i]])",
        "x[i] ~ MultiNormal(mu, Sigma + P); P known",
    ],
)
def test_model_that_is_not_conjugate_is_refused(derive, text):
    with pytest.raises(NoClosedForm):
        derive(text)


@pytest.mark.exhaustive
@pytest.mark.parametrize("derive", [derive_posterior, derive_evidence, derive_predictive])
def test_derived_names_avoid_those_of_the_model_and_are_all_defined(derive):
    result = derive("S[t] ~ MultiNormal(D, c); D ~ MultiNormal(m_n, c/kappa_n); c ~ InverseWishart(nu_n, S_n)")
    model_names = {"S", "D", "c", "m_n", "kappa_n", "nu_n", "S_n", "n", "p", "S_new"}
    assert model_names.isdisjoint(result.where)
    assert get_free_names(result.short) <= model_names | set(result.where)
    assert get_free_names(result.formula) <= model_names


def test_formulas_print_in_the_typed_syntax():
    assert "sum(x[i], i, n)" in str(derive_mle(GAUSSIAN).formulas["mu"])


def test_result_survives_pickling():
    estimator = derive_mle(GAUSSIAN)
    restored = pickle.loads(pickle.dumps(estimator))
    assert repr(restored) == repr(estimator)
    x = draw_values(GAUSSIAN, 0, 2)["x"]
    np.testing.assert_array_equal(restored.at({"x": x})["Sigma"], estimator.at({"x": x})["Sigma"])


@pytest.mark.parametrize("scaling", ["nll", "mean_nll"])
def test_objective_differs_from_the_negative_log_joint_by_a_constant(scaling):
    model = MODELS["mean"]
    objective = derive_objective(f"{GAUSSIAN}; mu ~ MultiNormal(m, P)")
    assert [matrix.name for matrix in objective.fixed] == ["Sigma"]
    values = draw_values(GAUSSIAN, 0, 3) | {"n": ROW_COUNT, "p": 3}
    formula = objective.loss[scaling] + objective.lam[scaling] * objective.shape
    scale = ROW_COUNT if scaling == "mean_nll" else 1
    points = [values, values | {"mu": values["m"] + 1}]
    first, second = (scale * evaluate_with_numpy(formula, point) + model.log_joint(point) for point in points)
    assert first == pytest.approx(second)


@pytest.mark.exhaustive
def test_objective_of_discriminant_analysis_adds_its_blocks():
    objective = derive_objective(f"{LINEAR_DISCRIMINANT}; y[i] ~ Bernoulli(phi); y observed; phi ~ Beta(2, 1)")
    assert {"mu", "Sigma", "phi"} <= get_free_names(objective.loss["nll"])
    assert re.fullmatch(r"-log\(phi\)", str(objective.lam["nll"] * objective.shape))
    assert objective.derivation.proved


@pytest.mark.exhaustive
def test_every_false_mutant_of_a_posterior_step_is_refuted():
    derivation = derive_posterior(MODELS["mean"].text).derivation
    false_mutant_count, missed_mutants = find_missed_mutants(derivation, set())
    assert false_mutant_count > 0
    assert missed_mutants == []
