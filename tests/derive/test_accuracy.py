"""Closed forms with long literals, and their values under cancellation, overflow and underflow."""

import math
import pickle

import mpmath
import pytest
import sympy as sp
from mpmath_families import get_log_density, mp

from mlemap import DataError, NoEstimate, derive_evidence, derive_map, derive_posterior, derive_predictive, penalty
from mlemap.proof import latex, text


@pytest.mark.parametrize(
    ("model", "data", "expected"),
    [
        ("x[i] ~ Poisson(r); r ~ HalfNormal(1e8)", {"x": [2, 5]}, {"r": 3.5}),
        ("x[i] ~ Normal(0, s); s ~ HalfNormal(t)", {"x": [3e-90, -3e-90], "t": 1e90}, {"s": 3e-90}),
        ("x[i] ~ Poisson(r); r ~ Gamma(a, 2)", {"x": [0, 1], "a": 1e-30}, {"r": 2.5e-31}),
        ("x[i] ~ Normal(m, s)", {"x": [2e-210, 6e-210]}, {"m": 4e-210, "s": 2e-210}),
        ("x[i] ~ Normal(m, s)", {"x": [2e210, 6e210]}, {"m": 4e210, "s": 2e210}),
        ("x[i] ~ Normal(m, s)", {"x": [1e15, 1e15 + 1, 1e15 + 4]}, {"s": math.sqrt(26) / 3}),
        ("x[i] ~ LogNormal(m, s)", {"x": [1e12, 1e12 + 2]}, {"s": math.log1p(2e-12) / 2}),
        ("x[i] ~ Weibull(75, s)", {"x": [1e-7, 3e7]}, {"s": 3e7 / 2 ** (1 / 75)}),
        ("x[i] ~ Weibull(1e8, s)", {"x": [1e-7, 3e-7]}, {"s": 3e-7 / 2**1e-8}),
        ("x[i] ~ Weibull(333.3, s)", {"x": [1, 50]}, {"s": 50 / 2 ** (1 / 333.3)}),
        ("x[i] ~ Bernoulli(p); p ~ Beta(0.000001, 1e8)", {"x": [1, 0]}, {"p": 1e-6 / (1e8 + 1e-6)}),
        ("x[i] ~ Bernoulli(sigmoid(1e7 * w))", {"x": [1, 1, 0]}, {"w": math.log(2) / 1e7}),
        ("y[i] ~ Normal(X[i] @ w, s)", {"X": [1, 1], "y": [1e180, 5e180]}, {"s": 2e180}),
    ],
)
def test_estimate_is_accurate_at_extreme_scales(model, data, expected):
    estimate = derive_map(model).at(data)
    assert {name: estimate[name] for name in expected} == pytest.approx(expected, rel=1e-11, abs=0)


def test_difference_within_data_rounding_is_zero():
    with pytest.raises(NoEstimate, match="grows without bound"):
        derive_map("x[i] ~ Normal(3 * c, s); c known").at({"x": [0.3, 0.3], "c": 0.1})


@pytest.mark.parametrize(("scale", "expected_message"), [(1e-200, "underflows"), (1e200, "overflows")])
def test_estimate_outside_float_range_is_rejected(scale, expected_message):
    with pytest.raises(DataError, match=expected_message):
        derive_map("x[i] ~ Normal(0, var=v)").at({"x": [scale, -scale]})


def test_formulas_contain_literals_and_summary_defines_placeholders():
    estimator = derive_map("x[i] ~ Poisson(r); r ~ Gamma(1e8, 7)")
    assert text(estimator.formulas["r"]) == "(sum(x[i], i, n) + 99999999)/(n + 7)"
    assert "Here s_0 = 100000000." in repr(estimator)


@pytest.mark.parametrize(
    ("family", "arguments", "point"),
    [
        ("Gamma", ["1e8", "1e8"], "1.0001"),
        ("Beta", ["0.000001", "12345.6"], "0.001"),
        ("StudentT", ["1e8", "3", "0.000001"], "3.000002"),
        ("Weibull", ["1e8", "7.3"], "7.3000001"),
        ("Pareto", ["0.3", "1e8"], "0.300000001"),
    ],
)
def test_penalty_accepts_extreme_literals(family, arguments, point):
    result = pickle.loads(pickle.dumps(penalty(f"{family}({', '.join(arguments)})")))
    expected = pytest.approx(float(get_log_density(family, arguments, point)))
    substitutions = {result.variable: sp.Rational(point)}
    assert -float((result.term + result.constant).subs(substitutions)) == expected
    assert math.log(result.density.subs(substitutions).evalf(30)) == expected
    assert "Unevaluated" not in text(result.density) + latex(result.density) + repr(result)


def test_closed_form_densities_accept_extreme_literals():
    model = "x[i] ~ Exponential(r); r ~ Gamma(1e8, 0.37)"
    data = {"x": [2e-9, 5e-9]}
    shape = mp.mpf(10**8 + 2)
    rate = mp.mpf("0.37") + mp.fsum(data["x"])
    point = 2.7027e8
    log_posterior = get_log_density("Gamma", [shape, rate], point)
    log_likelihood = sum(get_log_density("Exponential", [point], x) for x in data["x"])
    log_evidence = log_likelihood + get_log_density("Gamma", ["1e8", "0.37"], point) - log_posterior
    log_predictive = mp.log(shape / rate) - (shape + 1) * mp.log1p(3e-9 / rate)
    assert derive_posterior(model).log_at(data | {"r": point}) == pytest.approx(float(log_posterior), rel=1e-12)
    assert derive_evidence(model).log_at(data) == pytest.approx(float(log_evidence), rel=1e-12)
    assert derive_predictive(model).log_at(data | {"x_new": 3e-9}) == pytest.approx(float(log_predictive), rel=1e-12)
    assert "(0.37)^100000000" in text(derive_evidence(model).formula)


def test_log_at_is_accurate_where_rounded_logs_of_the_data_would_cancel():
    data = [1e13 + 1, 1e13 + 3]
    rate = mp.mpf("1e-13") + sum(mp.log(mp.mpf(x) / 10**13) for x in data)
    posterior = derive_posterior("x[i] ~ Pareto(1e13, k); k ~ Gamma(2, 1e-13)")
    expected = float(get_log_density("Gamma", [4, rate], 5e12))
    assert posterior.log_at({"x": data, "k": 5e12}) == pytest.approx(expected, rel=1e-10)


def test_result_is_independent_of_global_mpmath_precision():
    posterior = derive_posterior("x[i] ~ Poisson(r); r ~ Gamma(a, b)")
    with mpmath.workdps(3):
        value = posterior.log_at({"x": [4], "a": 1e7, "b": 1e7, "r": 1.0})
    assert value == pytest.approx(float(get_log_density("Gamma", [10**7 + 4, 10**7 + 1], 1)), rel=1e-12)
