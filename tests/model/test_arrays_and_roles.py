"""The notation for several observed statements, labels, vector families, mixtures and definitions."""

import pickle
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlemap import MlemapError, Model, ModelError
from mlemap.model.domains import Domain

MAX_ERROR_LENGTH = 300
MIN_FUZZ_OUTCOME_COUNT = 15
NAIVE_BAYES = ["X[i, j] ~ Bernoulli(q[c[i], j])", "c[i] ~ Categorical(f)", "q[k, j] ~ Beta(3, 3)", "f ~ Dirichlet(2)"]


def get_shapes(text):
    parameters = Model(text).parameters
    return {name: " ".join(str(axis.size) for axis in parameter.dimensions) for name, parameter in parameters.items()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x[i] ~ Categorical(q); q ~ Dirichlet(a); a ~ Gamma(1, 1)", {"q": "K", "a": ""}),
        ("x[i] ~ Categorical(q); q ~ Dirichlet([1, 2, 3])", {"q": "3"}),
        ("x[i] ~ MVN(m[c[i]], S[c[i]])", {"m": "K p", "S": "K p p"}),
        ("x[i] ~ MultiNormal(m, S); m ~ MultiNormal(0, S / c); S ~ InverseWishart(5, I)", {"m": "p", "S": "p p"}),
        ("x[i] ~ MultiNormal(m, precision=c * L); c known", {"m": "p", "L": "p p"}),
        ("x[i] ~ MultiNormal(m, v * I); m ~ Normal(0, 1)", {"m": "p", "v": ""}),
        ("x[i] ~ MultiNormal(a + b * t[i], diag(v))", {"a": "p", "b": "p", "v": "p"}),
        ("y[i] ~ Categorical(q[i]); q[i] = softmax(b + X[i] @ W)", {"b": "K", "W": "p K"}),
        ("y[i] ~ Categorical(softmax(W @ X[i]))", {"W": "K p"}),
        ("y[i] ~ Normal(a[g[i]] + b[h[i]], 1); a[j] ~ N(0, 1); b[j] ~ N(0, 1)", {"a": "K", "b": "J"}),
        ("y[i] ~ Bernoulli(sigmoid(s[home[i]] - s[away[i]]))", {"s": "K"}),
        ("Y[i, j] ~ Normal(a[i] + b[j], 1)", {"a": "n", "b": "p"}),
        ("x[n] ~ Normal(z[n], 1); z[i] ~ Normal(0, 1)", {"z": "N"}),
    ],
)
def test_parameter_shapes_are_inferred(text, expected):
    assert get_shapes(text) == expected


@given(st.permutations(NAIVE_BAYES))
@settings(max_examples=10)
def test_statement_order_does_not_change_the_roles(lines):
    model = Model("; ".join(lines))
    assert {observation.name for observation in model.observations} == {"X", "c"}
    assert {name: parameter.domain for name, parameter in model.parameters.items()} == {
        "q": Domain.INTERVAL,
        "f": Domain.SIMPLEX,
    }


def test_each_index_letter_has_its_own_length():
    separate = Model("x[i] ~ Normal(a, s); y[k] ~ Normal(b, s)")
    paired = Model("x[i] ~ Normal(a, s); y[i] ~ Normal(b, s)")
    assert [str(dimension.size) for dimension in separate.dimensions] == ["n", "m"]
    assert [str(dimension.size) for dimension in paired.dimensions] == ["n"]
    with pytest.raises(ModelError, match="one observed variable; got x, y"):
        _ = paired.likelihood


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x[i] ~ Categorical([t^2, 2*t*(1 - t), (1 - t)^2])", {"t": "[0, 1]"}),
        ("x[i] ~ MultiNormal(0, [[1, r], [r, 1]])", {"r": "(-1, 1)"}),
        ("x[i] ~ q * Poisson(1) + (1 - q) * Poisson(r)", {"q": "[0, 1]", "r": "[0, ∞)"}),
        ("x[i] ~ NegativeBinomial(mean=m, dispersion=d)", {"m": "[0, ∞)", "d": "(0, ∞)"}),
        ("x[i] ~ Normal(0, precision=b)", {"b": "(0, ∞)"}),
        ("x[i] ~ Mass((1 - q) * q^x)", {"q": "[0, 1)"}),
        ("x[i] ~ Mass(exp(-b*x) * (1 - exp(-b)), 0, oo)", {"b": "(0, ∞)"}),
        ("x[i] ~ Mass(t^x * exp(-t) / factorial(x), 0, oo)", {"t": "[0, ∞)"}),
        ("x[i] ~ Mass(binomial(m, x) * q^x * (1 - q)^(m - x), 0, m)", {"q": "[0, 1]"}),
        ("x[i] ~ Mass(-t^x / (x * log(1 - t)), 1, oo)", {"t": "[0, 1)"}),
    ],
)
def test_ranges_are_inferred(text, expected):
    assert {name: str(parameter.range) for name, parameter in Model(text).parameters.items()} == expected


@pytest.mark.parametrize(
    "text",
    [
        "; ".join(NAIVE_BAYES),
        "y[i] ~ Categorical(softmax(b + X[i] @ W)); W ~ Normal(0, 1)",
        "y[i] ~ Normal(a + b * (g[i] == 2) + c * (t[i] > 3), 1)",
        "x[i] ~ q * MultiNormal(a, S) + (1 - q) * MultiNormal(0, 2 * I)",
        "x[i] ~ NegativeBinomial(dispersion=2, mean=exp(a))",
        "x[i] ~ MultiNormal(m, precision=L); L ~ Wishart(3, [[2, 1], [1, 2]])",
    ],
)
def test_model_prints_as_its_notation_and_pickles(text):
    model = Model(text)
    assert Model(repr(model)).statements == model.statements
    assert pickle.loads(pickle.dumps(model)).statements == model.statements


def test_definitions_are_replaced_at_the_indices_of_each_use():
    defined = Model("y[i] ~ Normal(m[g[i]], s); m[k] = a + b * u[k]; s = exp(v); u known")
    assert defined.statements == Model("y[i] ~ Normal(a + b * u[g[i]], exp(v)); u known").statements


def test_transformed_response_is_a_column_with_its_formula():
    model = Model("log(y[i]) ~ Normal(m, 1)")
    assert repr(model).splitlines()[:2] == ["log_y[i] ~ Normal(m, 1)", "# log_y[i] = log(y[i])"]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("x[i] ~ Normal(a * x[i-1], s)", "lags and recursions are out of scope.*x_previous"),
        ("x[t] ~ Normal(a * x_{t-1}, s)", "lags and recursions"),
        ("z[t] ~ Categorical(A[z[t - 1]])", "hmmlearn"),
        ("t[i] ~ Censored(Weibull(a, s), c[i])", "censoring is out of scope"),
        ("min(t[i], c) ~ Exponential(r)", "censoring is out of scope"),
        ("f ~ GP(0, k)", "Gaussian processes are out of scope"),
        ("y[i] ~ Normal(ode(r, t[i]), 1)", "differential equations are out of scope"),
        ("y ~ x1 + x2", "R formulas are out of scope"),
        ("y ~ x + (1 | g)", "R formulas are out of scope"),
        ("m ~ Poisson(3); x[i] ~ Binomial(m, q)", "integer-valued parameters are out of scope"),
        ("x[i] ~ Binomial(m, q); m ~ Gamma(1, 1)", "integer-valued parameters are out of scope"),
        ("nu ~ Normal(0, 1); x[i] ~ Normal(mu, 1)", "does not use nu.*Did you mean mu"),
        ("y[i] ~ Normal(X[i] @ w, 1); ww[j] ~ Normal(0, 1)", "does not use ww.*Did you mean w"),
        ("mu ~ Normal(0, 1); x ~ Normal(mu, 1)", "add 'x observed'"),
        ("x[i] ~ Normal(m, 1); m observed", "has no statement"),
        ("x[k] ~ Weibull(k, s)", "k is both an index and a name"),
        ("x[i, i] ~ Normal(m, 1)", "repeats an index"),
        ("x[i] ~ Categorical([a, b, c])", "must add up to one"),
        ("x[i] ~ Categorical(pi)", "pi is the number"),
        ("x[i] ~ Categorical(q); q ~ Beta(2, 2)", "Dirichlet prior"),
        ("x[i] ~ MultiNormal(m, 2)", "Multiply it by the identity"),
        ("x[i] ~ MultiNormal(m, v); v ~ InverseGamma(1, 1)", "Multiply it by the identity"),
        ("x[i] ~ MultiNormal(m, [[1, 2], [2, 1]])", "is impossible"),
        ("x[i] ~ MultiNormal(m, [[1, 0], [1, 2]])", "must be symmetric"),
        ("x[i] ~ MultiNormal([a, b, c], [[1, 0], [0, 1]])", "same length"),
        ("x[i] ~ Normal([a, b], 1)", "where a number is needed"),
        ("x[i] ~ a * Normal(0, 1) + b * Normal(1, 1)", "must add up to one"),
        ("x[i] ~ 2 * Normal(0, 1) + -1 * Normal(m, 1)", "Cannot read"),
        ("x[i] ~ 2 * Normal(0, 1) + (1 - 2) * Normal(m, 1)", "must not be negative"),
        ("x[i] ~ pi * Normal(0, 1) + (1 - pi) * Normal(m, 1)", "pi is the number"),
        ("x[i] ~ q * Normal(0, 1) + (1 - q) * Poisson(r)", "different kinds"),
        ("x[i] ~ m + Normal(0, 1)", "inside the parentheses"),
        ("x[i] ~ NegativeBinomial(3, q)", "needs keywords"),
        ("x[i] ~ Mass(q * (1 - q)^x, 1, oo)", "adds up to"),
        ("x[i] ~ Normal(a, 1); a = b; b = a", "dependency cycle"),
        ("x[i] ~ Normal(m, 1); c = 2", "does not use it"),
        ("x[i] ~ Normal(m, s); log(s) ~ Normal(0, 1)", r"s = exp\(u\)"),
        ("y[i] ~ Normal(b * (t[i] > c), 1); c ~ Normal(0, 1)", "data and constants only"),
        ("y[i] ~ Normal(a[g[i]], 1); g[i] ~ Normal(0, 1)", "used as a label"),
        ("x[i] ~ Normal(a0, 1);" + ";".join(f"a{k} = exp(a{k + 1}) + a{k + 1}" for k in range(40)), "too large"),
        ("x[i] ~ Normal(" + "a[" * 200 + "i" + "]" * 200 + ", 1)", "too large"),
        ("x[i] ~ Mass(binomial(10^9, 10^8) * q, 0, 1)", "too large"),
    ],
    ids=lambda value: value[:45],
)
def test_invalid_model_raises_a_short_error_with_the_cause(text, expected_message):
    with pytest.raises(ModelError, match=expected_message) as error:
        Model(text)
    assert len(str(error.value)) < MAX_ERROR_LENGTH


LEFT_SIDES = ["x[i]", "x", "X[i, j]", "g[i]", "m", "m[k]", "S", "log(x[i])"]
ARGUMENTS = ["m", "S", "2", "I", "m[g[i]]", "m[j]", "[m, 1 - m]", "softmax(X[i] @ S)", "c * S", "diag(m)", "m + S"]
DISTRIBUTIONS = ["Categorical({})", "Multinomial({})", "Dirichlet({})", "Poisson({})", "Mass({}, 0, 1)"]
DISTRIBUTIONS += ["MultiNormal({}, {})", "Normal({}, {})", "Wishart({}, {})", "c * La({}, 1) + (1 - c) * La({}, 1)"]


def test_any_combination_parses_or_raises_mlemap_error():
    outcome_counts = Counter()
    statements = st.builds(
        lambda left, right, *arguments: f"{left} ~ {right.format(*arguments)}",
        *map(st.sampled_from, (LEFT_SIDES, DISTRIBUTIONS, ARGUMENTS, ARGUMENTS)),
    )

    @settings(max_examples=300)
    @given(st.lists(statements, min_size=1, max_size=2))
    def check_model(lines):
        try:
            model = Model("; ".join(lines))
        except MlemapError:
            outcome_counts["rejected"] += 1
            return
        outcome_counts["accepted"] += 1
        assert not any(statement.log_kernel.is_Matrix for statement in model.statements)
        assert model._repr_markdown_().count("$$") == 2

    check_model()
    assert min(outcome_counts["accepted"], outcome_counts["rejected"]) >= MIN_FUZZ_OUTCOME_COUNT
