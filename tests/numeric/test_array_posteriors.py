"""Draws, evidence and predictions for models with labels, vector families and several observed variables."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from mlemap import DataError, Model, NotConverged, laplace_approximation, log_evidence, sample
from mlemap.model import bind_data
from mlemap.numeric.compiler.dispatch import compile_log_density
from mlemap.numeric.sampling.vector_variates import VECTOR_GENERATORS
from mlemap.numeric.unconstrained import UnconstrainedPosterior

pytestmark = pytest.mark.filterwarnings("error")

DIRICHLET = "x[i] ~ Categorical(q); q ~ Dirichlet(a)"
COLORS = {"x": pd.Categorical(list("rrgrgr"), list("rgb")), "a": [1, 2, 0.5]}
CONCENTRATIONS = np.array([5, 4, 0.5])
POINTS = np.random.default_rng(0).multivariate_normal([0, 0], [[2, 1], [1, 1]], 12)
COVARIANCE = "x[i] ~ MultiNormal(0, S); S ~ InverseWishart(5, I)"
CLASSIFIER = "x[i] ~ Normal(m[c[i]], 1); c[i] ~ Categorical(q); m[k] ~ Normal(0, 3); q ~ Dirichlet(1)"
CLASSES = {"x": [-1.5, -0.5, -1, 2], "c": ["low", "low", "low", "high"]}


def compute_log_beta(concentrations):
    return special.gammaln(concentrations).sum() - special.gammaln(np.sum(concentrations))


def compute_inverse_wishart_evidence():
    row_count = len(POINTS)
    log_determinant = np.linalg.slogdet(np.eye(2) + POINTS.T @ POINTS)[1]
    gamma_ratio = special.multigammaln((5 + row_count) / 2, 2) - special.multigammaln(5 / 2, 2)
    return gamma_ratio - row_count * np.log(np.pi) - (5 + row_count) / 2 * log_determinant


@pytest.fixture(scope="module")
def dirichlet_sample():
    return sample(DIRICHLET, COLORS)


@pytest.fixture(scope="module")
def classifier_sample():
    return sample(CLASSIFIER, CLASSES)


def test_dirichlet_draws_match_the_exact_posterior(dirichlet_sample):
    expected = stats.dirichlet(CONCENTRATIONS)
    assert dirichlet_sample.mean["q"] == pytest.approx(expected.mean(), abs=0.01)
    assert dirichlet_sample.sd["q"] ** 2 == pytest.approx(expected.var(), rel=0.15)
    assert dirichlet_sample.ess_bulk["q"].min() >= 4000
    assert "q[b]" in repr(dirichlet_sample)


def test_categorical_prediction_gives_labels(dirichlet_sample):
    labels = dirichlet_sample.predict()
    frequencies = [np.mean(labels == level) for level in "rgb"]
    assert frequencies == pytest.approx(CONCENTRATIONS / CONCENTRATIONS.sum(), abs=0.025)
    with pytest.raises(DataError, match="labels, which have no interval"):
        dirichlet_sample.predictive_interval()


def test_covariance_draws_and_predictions_match_the_exact_posterior():
    result = sample(COVARIANCE, {"x": POINTS})
    expected = stats.invwishart(5 + len(POINTS), np.eye(2) + POINTS.T @ POINTS).mean()
    assert result.mean["S"] == pytest.approx(expected, abs=0.05)
    assert result.rhat["S"].shape == (2, 2)
    assert np.cov(result.predict().reshape(-1, 2).T) == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize(
    ("model", "data", "expected"),
    [
        (DIRICHLET, COLORS, compute_log_beta(CONCENTRATIONS) - compute_log_beta(COLORS["a"])),
        ("x[i] ~ Categorical(q)", {"x": list("aabc")}, compute_log_beta([3, 2, 2]) - compute_log_beta([1, 1, 1])),
        (COVARIANCE, {"x": POINTS}, compute_inverse_wishart_evidence()),
        (
            "x[i] ~ Normal(m, 1); y[k] ~ Normal(m, 2); m ~ Normal(0, 1)",
            {"x": [1], "y": [0, 3]},
            stats.multivariate_normal(cov=np.diag([1, 4, 4]) + 1).logpdf([1, 0, 3]),
        ),
        (
            "y[i] ~ Normal(m[g[i]], 1); m[k] ~ Normal(c[k], 1); m > 0",
            {"y": [1, 2], "g": [0, 1], "c": [0, 1]},
            sum(
                stats.norm(c, 2**0.5).logpdf(y) + special.log_ndtr((y + c) / 2**0.5) - special.log_ndtr(c)
                for y, c in [(1, 0), (2, 1)]
            ),
        ),
    ],
)
def test_numerical_evidence_matches_the_exact_value(model, data, expected):
    evidence = log_evidence(model, data, exact=False)
    assert evidence.value == pytest.approx(expected, abs=max(evidence.error, 1e-6))
    assert evidence.error < 0.05


def test_laplace_approximation_on_the_simplex_matches_the_beta_model():
    data = {"x": [0] * 30 + [1] * 12}
    vector = laplace_approximation("x[i] ~ Categorical(q); q ~ Dirichlet(3)", data)
    scalar = laplace_approximation("x[i] ~ Bernoulli(q); q ~ Beta(3, 3)", data)
    assert vector.log_evidence == pytest.approx(scalar.log_evidence)
    assert vector.covariance == pytest.approx(scalar.covariance * np.array([[1, -1], [-1, 1]]))


def test_laplace_approximation_of_a_covariance_matches_the_scalar_model():
    data = {"x": POINTS[:, 0]}
    matrix = laplace_approximation("x[i] ~ MultiNormal(0, S); S ~ InverseWishart(4, 2 * I)", data)
    scalar = laplace_approximation("x[i] ~ Normal(0, var=S); S ~ InverseGamma(2, 1)", data)
    assert matrix.log_evidence == pytest.approx(scalar.log_evidence)
    assert matrix.covariance == pytest.approx(scalar.covariance)


def test_label_is_predicted_from_its_child_by_bayes_rule(classifier_sample):
    draws = classifier_sample.draws
    weights = draws["q"] * stats.norm.pdf(0.8, draws["m"])
    expected = np.mean(weights[..., 0] / weights.sum(axis=-1))
    labels = classifier_sample.predict({"x": [0.8, -4]})
    assert np.mean(labels == "high", axis=(0, 1)) == pytest.approx([expected, 0], abs=0.03)


def test_child_is_predicted_from_its_label(classifier_sample):
    predictions = classifier_sample.predict({"c": ["high", "low"]})
    assert predictions.mean(axis=(0, 1)) == pytest.approx(classifier_sample.mean["m"], abs=0.08)
    assert np.mean(classifier_sample.predict(name="c") == "low") == pytest.approx(4 / 6, abs=0.03)
    with pytest.raises(DataError, match="'middle', which is not one of the levels"):
        classifier_sample.predict({"c": ["middle"]})
    with pytest.raises(DataError, match="must be an observed variable, x and c"):
        classifier_sample.predict(name="m")


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("NegativeBinomial(r=3, p=t)", stats.nbinom(3, 0.4)),
        ("NegativeBinomial(mean=t * 10, dispersion=2)", stats.nbinom(2, 2 / 6)),
        ("Mass(t * (1 - t)^(x - 1), 1, oo)", stats.geom(0.4)),
        (
            "t * Poisson(3) + (1 - t) * Mass(1, 0, 0)",
            stats.rv_discrete(values=(range(40), 0.4 * stats.poisson(3).pmf(range(40)) + 0.6 * (np.arange(40) == 0))),
        ),
    ],
)
def test_predicted_counts_follow_the_mass_function(family, expected):
    counts = sample(f"x[i] ~ {family}; t ~ Uniform(0.3999, 0.4001)", {"x": [1, 2]}).predict()
    assert [np.mean(counts <= count) for count in range(6)] == pytest.approx(expected.cdf(range(6)), abs=0.03)


def test_multinomial_prediction_keeps_or_takes_the_number_of_trials():
    result = sample("x[i] ~ Multinomial(q)", {"x": [[1, 2, 0], [3, 3, 4]]}, effective=100)
    assert (result.predict().sum(axis=-1) == [3, 10]).all()
    assert (result.predict({"trials": 7}).sum(axis=-1) == 7).all()


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("Dirichlet", [[0.2, 1, 3]], stats.dirichlet([0.2, 1, 3])),
        ("Wishart", [4, [[2, 1], [1, 1]]], stats.wishart(4, [[2, 1], [1, 1]])),
        ("InverseWishart", [20, [[2, 1], [1, 1]]], stats.invwishart(20, [[2, 1], [1, 1]])),
    ],
)
def test_vector_generator_matches_the_moments(name, arguments, expected):
    batch = [np.broadcast_to(argument, (20_000, *np.shape(argument))) for argument in arguments]
    draws = VECTOR_GENERATORS[name](np.random.default_rng(0), *batch)
    assert draws.mean(axis=0) == pytest.approx(expected.mean(), rel=0.04)
    assert draws.var(axis=0) == pytest.approx(expected.var(), rel=0.12)


def test_non_centered_gradient_follows_labels_and_two_indices():
    model = Model(
        "Y[i, j] ~ Normal(A[g[i], j], 1); A[k, j] ~ Normal(b[h[k]] + c * u[k], s[j]); b[l] ~ Normal(0, t);"
        "s[j] ~ HalfNormal(1); t ~ HalfNormal(1); c ~ Normal(0, 1)"
    )
    data = {"Y": POINTS[:4], "g": [0, 1, 2, 2], "h": ["p", "q", "p"], "u": [1, 2, 3]}
    with np.errstate(all="ignore"):
        posterior = UnconstrainedPosterior(compile_log_density(*bind_data(model, data)), is_centered=False)
        u = np.random.default_rng(0).normal(size=(1, posterior.size)) / 2
        steps = 1e-6 * np.eye(posterior.size)
        expected = (posterior.evaluate(u + steps) - posterior.evaluate(u - steps)) / 2e-6
        assert len(posterior.non_centered_transforms) == 2
        assert posterior.evaluate_with_gradient(u)[1][0] == pytest.approx(expected, rel=1e-5, abs=1e-5)


def test_empty_group_under_a_flat_prior_is_improper():
    with pytest.raises(NotConverged, match="improper"):
        sample("y[i] ~ Normal(m[g[i]], 1)", {"y": [1, 2], "g": pd.Categorical([1, 1], [1, 2])})
