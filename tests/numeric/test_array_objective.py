"""The log-density of array models: its value against SciPy, and its derivatives against finite differences."""

import numpy as np
import pytest
from scipy import integrate, sparse, special, stats

from mlemap import Model
from mlemap.model import bind_data
from mlemap.numeric.compiler.arrays.evaluation import evaluate_entries
from mlemap.numeric.compiler.dispatch import compile_log_density
from mlemap.numeric.fitting.initialization import get_default_initial_point

RNG = np.random.default_rng(0)
ROW_COUNT = 14
g = np.arange(ROW_COUNT) % 3
h = np.arange(ROW_COUNT) // 4
t = RNG.normal(size=ROW_COUNT)
y = RNG.normal(size=ROW_COUNT)
z = RNG.normal(size=5)
c = RNG.poisson(3, ROW_COUNT)
X = RNG.normal(size=(ROW_COUNT, 2))
V = RNG.normal(size=(ROW_COUNT, 3))
B = (V > 0).astype(int)
M = RNG.multinomial(6, [0.2, 0.3, 0.5], ROW_COUNT)
S0 = np.array([[2, 0.5], [0.5, 1]])
ROWS = np.arange(ROW_COUNT)
DATA = {"g": g, "h": h, "t": t, "y": y, "z": z, "c": c, "X": X, "V": V, "B": B, "M": M, "S0": S0}
normal = stats.norm.logpdf
multinormal = stats.multivariate_normal.logpdf

# Each model with the terms of its log joint density.
MODELS = {
    "y[i] ~ Normal(m1, s); z[k] ~ Laplace(m2, s)": lambda m1, m2, s: [normal(y, m1, s), stats.laplace.logpdf(z, m2, s)],
    "y[i] ~ Normal(a[g[i]] * t[i] + u[h[i]], s[g[i]]); u[l] ~ Normal(1, r); r ~ Exponential(1)": lambda a, u, s, r: [
        normal(y, a[g] * t + u[h], s[g]),
        normal(u, 1, r),
        -r,
    ],
    "y[i] ~ StudentT(nu, a[g[i]] * exp(-b[h[i]] * t[i]), s)": lambda nu, a, b, s: [
        stats.t.logpdf(y, nu, a[g] * np.exp(-b[h] * t), s)
    ],
    "c[i] ~ Poisson(exp(a[g[i]] + X[i] @ w + b * (t[i] > 0))); w[j] ~ Laplace(0, 2)": lambda a, w, b: [
        stats.poisson.logpmf(c, np.exp(a[g] + X @ w + b * (t > 0))),
        stats.laplace.logpdf(w, 0, 2),
    ],
    "c[i] ~ NegativeBinomial(mean=m[g[i]], dispersion=r)": lambda m, r: [stats.nbinom.logpmf(c, r, r / (r + m[g]))],
    "B[i, j] ~ Bernoulli(p[g[i], j]); g[i] ~ Categorical(phi); phi ~ Dirichlet(2)": lambda p, phi: [
        stats.bernoulli.logpmf(B, p[g]),
        np.log(phi[g]),
        stats.dirichlet.logpdf(phi, [2, 2, 2]),
    ],
    "B[i, j] ~ Categorical(p[j])": lambda p: [np.log(p[np.arange(3), B])],
    "M[i] ~ Multinomial(p[h[i]]); p[l] ~ Dirichlet(a); a[k] ~ Exponential(1)": lambda p, a: [
        stats.multinomial.logpmf(M, 6, p[h]),
        stats.dirichlet.logpdf(p.T, a),
        -a,
    ],
    "g[i] ~ Categorical([q^2, 2*q*(1 - q), (1 - q)^2])": lambda q: [stats.binom.logpmf(g, 2, 1 - q)],
    "g[i] ~ Categorical(softmax(b + X[i] @ W)); W[j, k] ~ Normal(0, 1)": lambda b, W: [
        special.log_softmax(b + X @ W, axis=1)[ROWS, g],
        normal(W),
    ],
    "M[i] ~ Multinomial(softmax([0, a + b*t[i], X[i] @ w]))": lambda a, b, w: [
        stats.multinomial.logpmf(M, 6, special.softmax(np.c_[0 * t, a + b * t, X @ w], axis=1))
    ],
    "X[i] ~ MultiNormal(mu, S); mu ~ MultiNormal(0, S/3); S ~ InverseWishart(5, S0)": lambda mu, S: [
        multinormal(X, mu, S),
        multinormal(mu, [0, 0], S / 3),
        stats.invwishart.logpdf(S, 5, S0),
    ],
    "X[i] ~ MultiNormal(V[i] @ W, precision=P); P ~ Wishart(4, S0)": lambda W, P: [
        multinormal(X - V @ W, [0, 0], np.linalg.inv(P)),
        stats.wishart.logpdf(P, 4, S0),
    ],
    "V[i] ~ MultiNormal(mu[g[i]], S[g[i]])": lambda mu, S: [multinormal(V[g == k], mu[k], S[k]) for k in range(3)],
    "X[i] ~ MultiNormal([a, b*t[i]], [[v, r*v/2], [r*v/2, v]])": lambda a, b, v, r: [
        multinormal(X - np.c_[a + 0 * t, b * t], [0, 0], [[v, r * v / 2], [r * v / 2, v]])
    ],
    "X[i] ~ MultiNormal(mu, S + S0); S0 known": lambda mu, S: [multinormal(X, mu, S + S0)],
    "X[i] ~ p * MultiNormal(m1, S1) + (1 - p) * MultiNormal(m2, v)": lambda p, m1, m2, S1, v: [
        np.logaddexp(np.log(p) + multinormal(X, m1, S1), np.log(1 - p) + multinormal(X, m2, v))
    ],
    "y[i] ~ p[g[i]] * Normal(m, s) + (1 - p[g[i]]) * Exponential(r)": lambda p, m, s, r: [
        np.log(p[g] * stats.norm.pdf(y, m, s) + (1 - p[g]) * stats.expon.pdf(y, scale=1 / r))
    ],
    "y[i] ~ p * Normal(m, s) + (1 - p) * LogNormal(0, r)": lambda p, m, s, r: [
        np.log(p * stats.norm.pdf(y, m, s) + (1 - p) * stats.lognorm.pdf(y, r))
    ],
}


@pytest.fixture(autouse=True)
def ignore_floating_point_errors():
    with np.errstate(all="ignore"):
        yield


def build_objective(model_text, data=DATA):
    return compile_log_density(*bind_data(Model(model_text), data))


def draw_points(objective, count):
    """Return points inside the bounds, at which each simplex adds up to one."""
    center = get_default_initial_point(objective)
    points = center + np.random.default_rng(1).uniform(-0.2, 0.2, (count, objective.size))
    return np.array([objective.pack_parameters(objective.unpack_parameters(point)) for point in points])


@pytest.mark.parametrize("model_text", MODELS)
def test_value_matches_scipy_and_derivatives_match_finite_differences(model_text):
    objective = build_objective(model_text)
    points = draw_points(objective, 3)
    expected = [sum(map(np.sum, MODELS[model_text](**objective.unpack_parameters(point)))) for point in points]
    assert objective.evaluate(points) + objective.constant == pytest.approx(expected, rel=1e-11)
    assert objective.evaluate_with_gradient(points)[0] + objective.constant == pytest.approx(expected, rel=1e-11)

    point = 1.01 * points[0]
    steps = 1e-6 * np.eye(objective.size)
    (upper_values, upper_gradients), (lower_values, lower_gradients) = (
        objective.evaluate_with_gradient(point + sign * steps) for sign in (1, -1)
    )
    gradient, _, hessian = objective.compute_derivatives(point)
    assert gradient == pytest.approx((upper_values - lower_values) / 2e-6, rel=1e-6, abs=1e-6)
    expected_hessian = (lower_gradients - upper_gradients) / 2e-6
    assert hessian.build_block(np.arange(objective.size)) == pytest.approx(expected_hessian, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize(
    "model_text",
    [
        "V[i] ~ MultiNormal(mu[g[i]], S[g[i]])",
        "g[i] ~ Categorical(softmax(V[i] @ W))",
        "y[i] ~ Normal(V[i] @ w + b[g[i]] + a[h[i]], s)",
    ],
)
def test_repeating_the_rows_scales_the_derivatives(model_text):
    """Large data take other routes through the contractions: chunks, matrix products and loops over the levels."""
    repeat_count = 700
    large_data = {name: np.repeat(DATA[name], repeat_count, axis=0) for name in "Vghy"}
    small, large = build_objective(model_text), build_objective(model_text, large_data)
    points = draw_points(small, 2)
    assert large.evaluate(points) == pytest.approx(repeat_count * small.evaluate(points))
    assert large.evaluate_with_gradient(points)[1] == pytest.approx(
        repeat_count * small.evaluate_with_gradient(points)[1]
    )
    small_hessian, large_hessian = (
        objective.compute_derivatives(points[0])[2].build_block(np.arange(small.size)) for objective in (small, large)
    )
    assert large_hessian == pytest.approx(repeat_count * small_hessian, abs=1e-6)


def test_hessian_of_many_groups_is_sparse():
    group_count = 600
    labels = np.arange(2 * group_count) // 2
    objective = build_objective("y[i] ~ Normal(a[g[i]], s)", {"g": labels, "y": np.sin(np.arange(labels.size))})
    hessian = objective.compute_derivatives(np.ones(objective.size))[2]
    assert sparse.issparse(hessian.off_diagonal)
    assert hessian.off_diagonal.nnz == 2 * group_count


def test_mixture_is_finite_where_every_component_underflows():
    objective = build_objective("y[i] ~ 0.5 * Normal(m1, 1) + 0.5 * Normal(m2, 1)", {"y": [100.0]})
    value, gradient = objective.evaluate_with_gradient(np.array([0.0, -50.0]))
    assert value + objective.constant == pytest.approx(np.log(0.5) + normal(100))
    assert gradient == pytest.approx([100, 0])


def test_integral_over_the_weights_of_a_simplex_is_the_evidence():
    objective = build_objective("x[i] ~ Categorical(p); p ~ Dirichlet(2)", {"x": [0, 1, 1]})

    def compute_density(points):
        return np.exp(objective.evaluate(points) + objective.constant + objective.evaluate_log_jacobian(points)[0])

    evidence = integrate.cubature(compute_density, [0, 0], [12, 12], rtol=1e-7).estimate
    assert evidence == pytest.approx(special.beta(3, 4) / special.beta(2, 2), rel=1e-6)


def test_log_jacobian_of_a_cholesky_factor_matches_finite_differences():
    objective = build_objective("V[i] ~ MultiNormal(0, S)")
    (point,) = draw_points(objective, 1)
    steps = 1e-6 * np.eye(objective.size)
    upper, lower = (objective.unpack_parameters(point + sign * steps)["S"] for sign in (1, -1))
    jacobian = ((upper - lower) / 2e-6)[:, *np.tril_indices(3)]
    value, gradient = objective.evaluate_log_jacobian(point)
    assert value == pytest.approx(np.linalg.slogdet(jacobian)[1])
    upper_values, lower_values = (objective.evaluate_log_jacobian(point + sign * steps)[0] for sign in (1, -1))
    assert gradient == pytest.approx((upper_values - lower_values) / 2e-6)


def test_evaluate_entries_returns_an_argument_for_each_row_and_draw():
    model, values = bind_data(Model("g[i] ~ Categorical(softmax(X[i] @ W))"), DATA)
    statement = model.likelihood
    draws = np.random.default_rng(2).normal(size=(4, 2, 3))
    entries = evaluate_entries(model, values, statement.arguments[0], statement.dimensions, {"W": draws})
    assert entries == pytest.approx(special.softmax(X @ draws, axis=-1))
