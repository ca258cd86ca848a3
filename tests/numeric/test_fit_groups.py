"""Fits of models with labels or several observed statements, against statsmodels and closed forms."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

from mlemap import DataError, ModelError, NoEstimate, fit_map, fit_mle, fit_path

SEEDS = st.integers(0, 2**32 - 1)
FEW_EXAMPLES = settings(max_examples=4)


def draw_groups(rng, group_count, row_count):
    """Return labels in random order, with nearly equal counts, and their indicator matrix."""
    labels = rng.permutation(np.arange(row_count) % group_count)
    return labels, np.eye(group_count)[labels]


@FEW_EXAMPLES
@given(SEEDS, st.sampled_from([1e-6, 1, 1e6]))
def test_two_samples_of_different_lengths_share_a_scale(seed, unit):
    rng = np.random.default_rng(seed)
    x, y = unit * rng.normal(5, 1, 7), unit * rng.normal(9, 1, 12)
    fit = fit_mle("x[i] ~ Normal(m1, s); y[k] ~ Normal(m2, s)", {"x": x, "y": y})
    scale = np.sqrt((7 * x.var() + 12 * y.var()) / 19)
    assert fit.params == pytest.approx({"m1": x.mean(), "s": scale, "m2": y.mean()}, rel=1e-9)
    assert fit.stderr == pytest.approx({"m1": scale / 7**0.5, "s": scale / 38**0.5, "m2": scale / 12**0.5}, rel=1e-6)
    expected = stats.norm.logpdf(x, x.mean(), scale).sum() + stats.norm.logpdf(y, y.mean(), scale).sum()
    assert fit.log_likelihood == pytest.approx(expected)


@FEW_EXAMPLES
@given(SEEDS, st.sampled_from([3, 150]))
def test_line_for_each_group_matches_least_squares(seed, group_count):
    rng = np.random.default_rng(seed)
    g, indicators = draw_groups(rng, group_count, 5 * group_count)
    t, u, y = rng.normal(size=(3, g.size))
    fit = fit_mle("y[i] ~ Normal(a[g[i]] + b[g[i]] * t[i] + c * u[i], s)", {"g": g, "t": t, "u": u, "y": y})
    peer = sm.OLS(y, np.c_[indicators, indicators * t[:, None], u]).fit()
    assert np.r_[*(fit.params[name] for name in "abc")] == pytest.approx(peer.params, abs=1e-8)
    assert np.r_[*(fit.stderr[name] for name in "abc")] == pytest.approx(peer.bse * (peer.df_resid / g.size) ** 0.5)
    assert fit.log_likelihood == pytest.approx(peer.llf)


@FEW_EXAMPLES
@given(SEEDS, st.sampled_from([4, 270]), st.booleans())
def test_crossed_and_nested_effects_match_ridge_regression(seed, group_count, is_nested):
    rng = np.random.default_rng(seed)
    g, first_indicators = draw_groups(rng, group_count, 3 * group_count)
    h = g // 2 if is_nested else draw_groups(rng, 5, g.size)[0]
    y = rng.normal(size=g.size)
    model = "y[i] ~ Normal(m + a[g[i]] + b[h[i]], 1); a[j] ~ Normal(0, 2); b[k] ~ Normal(0, 0.5)"
    fit = fit_map(model, {"g": g, "h": h, "y": y})
    design = np.c_[np.ones(g.size), first_indicators, np.eye(h.max() + 1)[h]]
    covariance = np.linalg.inv(design.T @ design + np.diag(np.repeat([0, 0.25, 4], [1, group_count, h.max() + 1])))
    assert np.r_[*(fit.params[name] for name in "mab")] == pytest.approx(covariance @ design.T @ y, abs=1e-9)
    assert np.r_[*(fit.posterior_sd[name] for name in "mab")] == pytest.approx(covariance.diagonal() ** 0.5)


@FEW_EXAMPLES
@given(SEEDS)
def test_poisson_and_probit_with_group_intercepts_match_statsmodels(seed):
    rng = np.random.default_rng(seed)
    g, indicators = draw_groups(rng, 3, 150)
    t = rng.normal(size=g.size)
    data = {"g": g, "t": t, "k": rng.poisson(np.exp(g / 2 + t / 3)), "z": 1.0 * (t / 2 + rng.normal(size=g.size) > 0)}
    design = np.c_[indicators, t]
    for model, peer in [
        ("k[i] ~ Poisson(exp(a[g[i]] + b * t[i]))", sm.Poisson(data["k"], design).fit(disp=False)),
        ("z[i] ~ Bernoulli(Phi(a[g[i]] + b * t[i]))", sm.Probit(data["z"], design).fit(disp=False)),
    ]:
        fit = fit_mle(model, data)
        assert np.r_[fit.params["a"], fit.params["b"]] == pytest.approx(peer.params, abs=1e-7)
        assert np.r_[fit.stderr["a"], fit.stderr["b"]] == pytest.approx(peer.bse, rel=1e-5)


def test_firm_effects_in_grunfeld_data_match_statsmodels():
    frame = sm.datasets.grunfeld.load_pandas().data
    fit = fit_mle("log(invest[i]) ~ Normal(a[firm[i]] + b * value[i] + c * (year[i] > 1945), s)", frame)
    design = np.c_[pd.get_dummies(frame["firm"], dtype=float), frame["value"], frame["year"] > 1945]
    peer = sm.OLS(np.log(frame["invest"].to_numpy()), design).fit()
    assert np.r_[*(fit.params[name] for name in "abc")] == pytest.approx(peer.params)
    assert fit.log_likelihood == pytest.approx(peer.llf)
    assert "a[General Motors]" in repr(fit)
    assert "The log-likelihood is that of log(invest[i])." in repr(fit)


def test_negative_binomial_regression_on_strike_data_matches_statsmodels():
    frame = sm.datasets.strikes.load_pandas().data
    fit = fit_mle("duration[i] ~ NegativeBinomial(mean=exp(a + b * iprod[i]), dispersion=r)", frame)
    peer = sm.NegativeBinomial(frame["duration"], sm.add_constant(frame["iprod"])).fit(method="newton", disp=False)
    assert [fit.params["a"], fit.params["b"], 1 / fit.params["r"]] == pytest.approx(peer.params.to_numpy())
    assert fit.log_likelihood == pytest.approx(peer.llf)


def test_random_intercepts_give_a_stationary_local_maximum():
    rng = np.random.default_rng(3)
    g, indicators = draw_groups(rng, 6, 60)
    y = 100 + 3 * rng.normal(size=6)[g] + rng.normal(size=60)
    fit = fit_map("y[i] ~ Normal(m + a[g[i]], s); a[k] ~ Normal(0, tau); tau ~ HalfNormal(5)", {"g": g, "y": y})

    def compute_loss(point):
        m, s, tau, *a = point
        log_prior = stats.norm.logpdf(a, 0, tau).sum() + stats.halfnorm.logpdf(tau, 0, 5)
        return -stats.norm.logpdf(y, m + indicators @ a, s).sum() - log_prior

    peer = optimize.minimize(compute_loss, [y.mean(), 1, 3, *(y @ indicators / 10 - y.mean())])
    assert np.r_[*(fit.params[name] for name in ("m", "s", "tau", "a"))] == pytest.approx(peer.x, abs=1e-4)
    assert fit.local


def test_group_level_regression_uses_labels_of_labels():
    data = {"g": [0, 0, 1, 1, 2, 2, 3], "h": ["x", "x", "y", "y"], "y": [1, 2, 4, 5, 9, 8, 7.0]}
    fit = fit_map("y[i] ~ Normal(a[g[i]], 1); a[j] ~ Normal(b[h[j]], 1); b[k] ~ Normal(0, 10)", data)
    design = np.block([[np.eye(4)[data["g"]], np.zeros((7, 2))], [np.eye(4), -np.eye(2)[[0, 0, 1, 1]]]])
    expected = np.linalg.solve(design.T @ design + np.diag([0] * 4 + [0.01] * 2), design[:7].T @ data["y"])
    assert np.r_[fit.params["a"], fit.params["b"]] == pytest.approx(expected)


def test_kinks_and_data_bounds_are_exact_in_each_group():
    data = {"g": list("aaabbbbb"), "y": [1, 7, 2, 4, 3, 9, 8, 5]}
    assert fit_mle("y[i] ~ Laplace(m[g[i]], s)", data).params["m"] == pytest.approx([2, 5], abs=1e-12)
    uniform = fit_mle("y[i] ~ Uniform(0, top[g[i]])", data)
    assert uniform.params["top"].tolist() == [7, 9]
    assert uniform.on_boundary == ("top",)
    lasso = fit_map("y[i] ~ Normal(m[g[i]], 1); m[k] ~ Laplace(0, 1/14)", data)
    assert lasso.params["m"].tolist() == [0, pytest.approx(3)]


def test_results_follow_the_order_of_the_levels_and_show_their_labels():
    labels = pd.Categorical(["low", "a|*b*", "low", "a|*b*"], categories=["low", "a|*b*"])
    fit = pickle.loads(pickle.dumps(fit_mle("y[i] ~ Normal(m[g[i]], 1)", {"g": labels, "y": [1, 5, 3, 9]})))
    assert fit.params["m"] == pytest.approx([2, 7])
    assert fit.stderr["m"] == pytest.approx([0.5**0.5] * 2)
    assert [line.split()[0] for line in repr(fit).splitlines()[2:4]] == ["m[low]", "m[a|*b*]"]
    assert r"| m[a\|\*b\*] |" in fit._repr_markdown_()


def test_empty_group_is_named_unless_a_prior_determines_it():
    data = {"g": pd.Categorical(list("aacc"), categories=list("abc")), "y": [1, 2, 4, 6]}
    with pytest.raises(NoEstimate, match="empty group: no row has g equal to 'b'"):
        fit_mle("y[i] ~ Normal(m[g[i]], s)", data)
    assert fit_map("y[i] ~ Normal(m[g[i]], 1); m[k] ~ Normal(3, 1)", data).params["m"] == pytest.approx([2, 3, 13 / 3])


@pytest.mark.parametrize("group_count", [3, 300])
def test_degenerate_groups_raise_no_estimate(group_count):
    rng = np.random.default_rng(0)
    g = np.arange(4 * group_count) // 4
    y = np.where(g == 1, 2, rng.normal(size=g.size))
    with pytest.raises(NoEstimate, match=r"cannot determine m, a\[0\]"):
        fit_mle("y[i] ~ Normal(m + a[g[i]], s)", {"g": g, "y": y})
    with pytest.raises(NoEstimate, match=r"grows without limit as s\[1\] → 0"):
        fit_mle("y[i] ~ Normal(a[g[i]], s[g[i]])", {"g": g, "y": y})
    with pytest.raises(NoEstimate, match=r"separated.*a\[1\] → ∞"):
        fit_mle("z[i] ~ Bernoulli(sigmoid(a[g[i]]))", {"g": g, "z": np.maximum(g == 1, np.arange(g.size) % 2)})


@pytest.mark.parametrize("arguments", ["mean=m, dispersion=r", "r=r, p=p", "mean=m[g[i]], dispersion=r"])
def test_underdispersed_counts_are_named(arguments):
    with pytest.raises(NoEstimate, match="counts in y are underdispersed"):
        fit_mle(f"y[i] ~ NegativeBinomial({arguments})", {"y": [5, 6, 5, 7, 6, 6], "g": [0, 0, 0, 1, 1, 1]})


def test_start_selects_among_equal_maxima_of_an_array():
    model, data = "y[i] ~ Normal(a[g[i]]^2, 1)", {"g": ["u", "v"], "y": [4, 9]}
    assert fit_mle(model, data, start={"a": [-1, 2]}).params["a"] == pytest.approx([-2, 3])
    with pytest.raises(DataError, match=r"start\['a'\] has 3 values"):
        fit_mle(model, data, start={"a": [1, 2, 3]})


def test_path_stacks_the_estimates_of_an_array():
    data = {"g": list("uuv"), "y": [2, 4, 6]}
    path = fit_path("y[i] ~ Normal(a[g[i]], 1); a[k] ~ Normal(0, tau)", data, "tau", [0.5, 1])
    assert path.params["a"] == pytest.approx(np.array([[1, 1.2], [2, 3]]))
    assert "a[v]" in repr(path)


def test_many_groups_need_memory_proportional_to_the_data():
    rng = np.random.default_rng(0)
    g = np.arange(200_000) % 5000
    y = rng.normal(size=g.size) + g
    tracemalloc.start()
    fit = fit_mle("y[i] ~ Normal(a[g[i]], s)", {"g": g, "y": y})
    standard_errors = fit.stderr["a"]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.params["a"] == pytest.approx(np.bincount(g, y) / 40)
    assert standard_errors == pytest.approx(np.full(5000, fit.params["s"] / 40**0.5))
    assert peak_bytes < 6 * (g.nbytes + y.nbytes)


def test_groups_of_even_size_give_the_midpoints_of_their_medians():
    fit = fit_mle("y[i] ~ Laplace(m[g[i]], s)", {"g": list("aaaabbccc"), "y": [1, 2, 4, 9, 5, 8, 0, 1, 7]})
    assert fit.params["m"] == pytest.approx([3, 6.5, 1])
    assert fit.midpoint


def test_hierarchy_without_group_effects_collapses():
    data = {"g": np.arange(12) % 3, "y": np.arange(12) // 3 + np.arange(12) % 3 / 100}
    with pytest.raises(NoEstimate, match="grows without limit as tau → 0"):
        fit_map("y[i] ~ Normal(m + a[g[i]], s); a[k] ~ Normal(0, tau); tau ~ HalfNormal(2)", data)


def test_too_many_kinks_are_refused():
    g = np.arange(30_000) // 3
    with pytest.raises(ModelError, match="30,000 kinks or joint constraints on 10,000 parameters"):
        fit_mle("y[i] ~ Laplace(m[g[i]], 1)", {"g": g, "y": np.sin(np.arange(g.size))})


@pytest.mark.parametrize("group_count", [3, 300])
def test_weak_prior_identifies_confounded_effects(group_count):
    g = np.arange(2 * group_count) // 2
    y = np.sin(np.arange(g.size))
    fit = fit_map("y[i] ~ Normal(m + a[g[i]], 0.001); a[k] ~ Normal(0, 100)", {"g": g, "y": y})
    assert fit.params["a"] == pytest.approx(np.bincount(g, y) / 2 - y.mean(), abs=1e-4)
    assert fit.posterior_sd["m"] == pytest.approx(100 / group_count**0.5, rel=1e-3)


def test_comparisons_in_a_basic_model_are_dummy_variables():
    t = np.array([1, 2, 3, 1, 2, 3, 4, 4])
    y = np.sin(np.arange(8))
    fit = fit_mle("y[i] ~ Normal(a + b * (t[i] == 2) + c * (t[i] >= 3) + d * (t[i] != 4), s)", {"t": t, "y": y})
    expected = sm.OLS(y, np.c_[np.ones(8), t == 2, t >= 3, t != 4]).fit().params
    assert [fit.params[name] for name in "abcd"] == pytest.approx(expected)
