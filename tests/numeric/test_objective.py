"""The compiled log-density: batched evaluation, generated derivatives, and numerical stability in the tails."""

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy import stats

from mlemap.model import Model, bind_data
from mlemap.numeric.compiler.codegen import generate_numpy_function
from mlemap.numeric.compiler.dispatch import compile_log_density
from mlemap.symbolic.numpy_evaluator import evaluate_with_numpy

RNG = np.random.default_rng(0)
DATA = {"X": RNG.normal(size=(7, 3)), "x": RNG.uniform(1, 2, 7), "y": [0, 1, 1, 0, 1, 0, 1]}


def build_objective(model_text, data=DATA):
    return compile_log_density(*bind_data(Model(model_text), data))


@pytest.mark.parametrize(
    "model_text",
    [
        "x[i] ~ Weibull(k, s); k ~ Gamma(2, 1)",
        "y[i] ~ Normal(a + X[i] @ w, s); w[j] ~ Laplace(0, b); b ~ Exponential(1)",
        "y[i] ~ Bernoulli(sigmoid(a + X[i] @ w)); w[j] ~ Cauchy(m, 1); m ~ Normal(0, 1)",
        "y[i] ~ Poisson(x[i] * exp(X[i] @ w + t * z[i])); z[i] ~ Normal(0, 1)",
        "y[i] ~ StudentT(nu, a + b * x[i], exp(c + X[i] @ w))",
        "y[i] ~ Normal(z[i] * u[i], 1); z[i] ~ Normal(a + b * x[i], t); u[i] ~ Gamma(2, t); a ~ Normal(0, 1); "
        "b ~ Normal(0, 1); t ~ HalfNormal(1)",
    ],
)
def test_derivatives_match_finite_differences_for_batches_and_single_points(model_text):
    objective = build_objective(model_text)
    points = np.random.default_rng(1).uniform(0.3, 0.9, (4, objective.size))
    values, gradients = objective.evaluate_with_gradient(points)
    assert values == pytest.approx(objective.evaluate(points))
    steps = 1e-6 * np.eye(objective.size)
    for point, value, gradient in zip(points, values, gradients, strict=True):
        assert objective.evaluate(point) == pytest.approx(value)
        assert objective.evaluate_with_gradient(point)[1] == pytest.approx(gradient)
        (forward_values, forward_gradients), (backward_values, backward_gradients) = (
            objective.evaluate_with_gradient(point + s) for s in (steps, -steps)
        )
        assert gradient == pytest.approx((forward_values - backward_values) / 2e-6, rel=1e-5, abs=1e-5)
        expected = pytest.approx((backward_gradients - forward_gradients) / 2e-6, rel=1e-5, abs=1e-5)
        hessian, identity = objective.compute_derivatives(point)[2], np.eye(objective.size)
        assert hessian.build_block(np.arange(objective.size)) == expected
        assert hessian.multiply(identity) == expected
        assert hessian.project(identity, np.arange(objective.size)) == expected


def test_value_plus_constant_equals_log_density():
    objective = build_objective("x[i] ~ Gamma(a, 2); a ~ Normal(1, 3)")
    expected = stats.gamma.logpdf(DATA["x"], 1.5, 0, 0.5).sum() + stats.norm.logpdf(1.5, 1, 3)
    assert objective.evaluate(np.array([1.5])) + objective.constant == pytest.approx(expected)


@pytest.mark.parametrize(
    "link", ["sigmoid(b * x[i])", "1 / (1 + exp(-b * x[i]))", "exp(b * x[i]) / (1 + exp(b * x[i]))"]
)
def test_log_sigmoid_does_not_underflow(link):
    objective = build_objective(f"y[i] ~ Bernoulli({link})", {"x": [1, 2], "y": [0, 1]})
    assert objective.evaluate(np.array([[1000.0], [-1000.0]])) == pytest.approx([-1000, -2000])


def test_infeasible_points_are_minus_infinity_and_zero_log_zero_is_zero():
    objective = build_objective("y[i] ~ Bernoulli(p)", {"y": [0, 0]})
    with np.errstate(all="ignore"):
        assert objective.evaluate(np.array([[-0.1], [0], [1], [1.1]])).tolist() == [-np.inf, 0, -np.inf, -np.inf]


@pytest.mark.parametrize("density", ["1 / (pi * cosh(x - m))", "exp(x - m) / (1 + exp(x - m))^2"])
def test_custom_density_does_not_underflow(density):
    objective = build_objective(f"x ~ Density({density})", {"x": 0})
    assert objective.evaluate(np.array([[1000.0], [-1000.0]])) == pytest.approx([-1000, -1000], abs=1)


@pytest.mark.parametrize("trials", ["1", "7", "n[i]"])
def test_fused_softplus_reduction_matches_binomial_log_likelihood(trials):
    rng = np.random.default_rng(2)
    data = {"x": rng.normal(size=2500), "y": rng.integers(0, 2, 2500), "n": rng.integers(1, 9, 2500)}
    objective, slopes = build_objective(f"y[i] ~ Binomial({trials}, sigmoid(b * x[i]))", data), np.array([[0], [3.0]])
    counts = data["n"] if trials == "n[i]" else int(trials)
    expected = stats.binom.logpmf(data["y"], counts, stats.logistic.cdf(slopes * data["x"])).sum(axis=1)
    assert objective.evaluate(slopes) + objective.constant == pytest.approx(expected, rel=1e-10)
    assert objective.evaluate(slopes[1]) + objective.constant == pytest.approx(expected[1], rel=1e-10)


@pytest.mark.parametrize("order", range(5))
def test_polygamma_matches_mpmath_at_every_order(order):
    x, points = sp.Symbol("x", positive=True), np.array([0.3, 2.5, 40.0])
    expected = pytest.approx([float(mpmath.polygamma(order, point)) for point in points], rel=1e-12)
    assert generate_numpy_function([x], [sp.polygamma(order, x)])(points)[0] == expected
    assert evaluate_with_numpy(sp.polygamma(order, x), {"x": points}) == expected
