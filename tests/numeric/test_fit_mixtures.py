"""Fits of mixtures, against scikit-learn's EM and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import datasets
from sklearn.mixture import GaussianMixture

from mlemap import NoEstimate, fit_mle

TWO_NORMALS = "x[i] ~ p * Normal(m1, s1) + (1 - p) * Normal(m2, s2)"
TWO_MULTINORMALS = "X[i] ~ p * MultiNormal(m1, S1) + (1 - p) * MultiNormal(m2, S2)"
SEEDS = st.integers(0, 2**32 - 1)


def fit_peer(X, means):
    return GaussianMixture(len(means), tol=1e-13, reg_covar=0, max_iter=5000, means_init=means, random_state=0).fit(X)


@settings(max_examples=2)
@given(SEEDS)
def test_two_normals_match_scikit_learn_and_are_marked_local(seed):
    rng = np.random.default_rng(seed)
    x = np.r_[rng.normal(0, 1, 60), rng.normal(6, 0.5, 30)]
    fit = fit_mle(f"{TWO_NORMALS}; m1 < m2", {"x": x})
    peer = fit_peer(x[:, None], [[0], [6]])
    expected = [peer.weights_[0], *peer.means_.ravel(), *np.sqrt(peer.covariances_.ravel())]
    assert [fit.params[name] for name in ("p", "m1", "m2", "s1", "s2")] == pytest.approx(expected, abs=1e-5)
    assert fit.local


@settings(max_examples=2)
@given(SEEDS)
def test_two_multinormals_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    X = np.r_[rng.normal(size=(30, 2)) @ [[1, 0.5], [0, 1]], rng.normal([5, -4], [0.5, 1], (50, 2))]
    fit = fit_mle(f"{TWO_MULTINORMALS}; p < 1/2", {"X": X})
    peer = fit_peer(X, [[0, 0], [5, -4]])
    assert fit.log_likelihood == pytest.approx(peer.score(X) * len(X))
    assert fit.params["m1"] == pytest.approx(peer.means_[0], abs=1e-5)
    assert fit.params["S2"] == pytest.approx(peer.covariances_[1], abs=1e-5)
    assert fit.local


@pytest.mark.exhaustive
def test_three_components_on_iris_reach_the_regular_maximum_in_the_order_of_start():
    X, y = datasets.load_iris(return_X_y=True)
    means = [X[y == k].mean(axis=0) for k in (2, 0, 1)]
    model = "X[i] ~ p * MultiNormal(m1, S1) + q * MultiNormal(m2, S2) + (1 - p - q) * MultiNormal(m3, S3)"
    fit = fit_mle(model, {"X": X}, start={"m1": means[0], "m2": means[1]})
    peer = fit_peer(X, means)
    assert fit.log_likelihood == pytest.approx(peer.score(X) * len(X))
    assert [fit.params["p"], fit.params["q"]] == pytest.approx(peer.weights_[:2], abs=1e-5)


def test_label_switching_needs_an_order_or_a_start():
    data = {"X": np.random.default_rng(0).normal(size=(30, 2)) + 8 * (np.arange(30) < 10)[:, None]}
    model = "X[i] ~ p * MultiNormal(m1, S) + (1 - p) * MultiNormal(m2, S)"
    with pytest.raises(NoEstimate, match="exchanging the labels of the mixture's components"):
        fit_mle(model, data)
    fit = fit_mle(model, data, start={"m1": [1, 1]})
    assert fit.params["p"] == pytest.approx(2 / 3)
    assert not fit.local


def test_component_on_a_few_nearly_equal_rows_is_not_returned():
    quantiles = stats.norm.ppf(np.arange(1, 20) / 20)
    x = np.r_[quantiles, quantiles + 3.5, 1.7, 1.70001, 1.70002]
    fit = fit_mle(f"{TWO_NORMALS}; m1 < m2", {"x": x}, start={"m1": 1.70001, "s1": 1e-5, "p": 0.07, "m2": 1.8, "s2": 2})
    collapsed = np.log(0.07 * stats.norm.pdf(x, 1.70001, 1e-5) + 0.93 * stats.norm.pdf(x, 1.8, 2)).sum()
    assert fit.log_likelihood < collapsed
    assert min(fit.params["s1"], fit.params["s2"]) > 0.3
    assert fit.local


@pytest.mark.parametrize(
    ("model", "data"),
    [(TWO_NORMALS, {"x": [1, 2, 4]}), (TWO_MULTINORMALS, {"X": [[0, 0], [1, 0], [0, 1], [5, 5], [6, 7]]})],
)
def test_mixture_with_no_regular_maximum_names_the_collapse(model, data):
    with pytest.raises(NoEstimate, match="collapses onto a few rows"):
        fit_mle(model, data)


@pytest.mark.parametrize("zero_component", ["Poisson(0)", "Mass(1, 0, 0)", "Poisson(a)"])
def test_zero_inflated_poisson_matches_statsmodels(zero_component):
    k = np.repeat([0, 2, 3, 4, 5, 6, 8], [20, 4, 7, 8, 5, 3, 1])
    fit = fit_mle(f"k[i] ~ p * {zero_component} + (1 - p) * Poisson(b); b > 1", {"k": k}, start={"p": 0.4, "b": 4})
    peer = sm.ZeroInflatedPoisson(k, np.ones(k.size)).fit(method="newton", disp=False)
    assert fit.params["b"] == pytest.approx(np.exp(peer.params[1]))
    assert fit.log_likelihood == pytest.approx(peer.llf)
    assert fit.params.get("a", 0) == 0


def test_mixture_of_multinomials_reaches_a_fixed_point_of_em():
    rng = np.random.default_rng(0)
    x = np.r_[rng.multinomial(10, [0.1, 0.2, 0.3, 0.4], 20), rng.multinomial(10, [0.7, 0.2, 0.1, 0], 40)]
    fit = fit_mle("x[i] ~ p * Multinomial(a) + (1 - p) * Multinomial(b); p < 1/2", {"x": x})
    p, a, b = (fit.params[name] for name in "pab")
    first, second = p * stats.multinomial.pmf(x, 10, a), (1 - p) * stats.multinomial.pmf(x, 10, b)
    responsibilities = first / (first + second)
    assert p == pytest.approx(responsibilities.mean())
    assert b == pytest.approx((1 - responsibilities) @ x / (10 * (1 - responsibilities).sum()))
    assert b[3] == 0
