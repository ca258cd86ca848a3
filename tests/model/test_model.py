from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlemap import MlemapError, Model, ModelError
from mlemap.model.variables import find_dot_products

MAX_ERROR_LENGTH = 260
CANONICAL_MODEL = "x[i] ~ Normal(mu, sigma); mu ~ StudentT(3, -1, scale=tau^2); sigma known"


def get_parameter_ranges(text):
    return {name: str(parameter.range) for name, parameter in Model(text).parameters.items()}


def test_variable_roles_are_inferred():
    model = Model("y[i] ~ Binomial(m[i], sigmoid(a + c * x[i] + X[i] @ w)); w[j] ~ Laplace(0, b); c known")
    assert {name: parameter.flat for name, parameter in model.parameters.items()} == {"a": True, "w": False}
    assert (set(model.columns), set(model.matrices), set(model.constants)) == ({"y", "m", "x"}, {"X"}, {"b", "c"})
    assert "flat prior: a" in repr(model)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x[i] ~ Bernoulli(p)", {"p": "[0, 1]"}),
        ("x[i] ~ Geometric(p)", {"p": "(0, 1]"}),
        ("k ~ Binomial(n, p / 2)", {"p": "[0, 2]"}),
        ("y[i] ~ Poisson(r * t[i])", {"r": "[0, ∞)"}),
        ("x[i] ~ Normal(m, var=s^2); 1 < m <= 2", {"m": "(1, 2]", "s": "(0, ∞)"}),
        ("x[i] ~ Normal(m, s); abs(m - 1) <= 2; s^2 > 4", {"m": "[-1, 3]", "s": "(2, ∞)"}),
        ("x[i] ~ Normal(m, sd=m^2 * z[i]^2)", {"m": "(-∞, ∞)"}),
        ("x[i] ~ Normal(0, s); s ~ Cauchy(0, 5)", {"s": "(0, ∞)"}),
        ("x[i] ~ Normal(m, 1); m ~ Uniform(-1, 3)", {"m": "[-1, 3]"}),
        ("x[i] ~ Density(k * x**(k - 1), 0, 1)", {"k": "(0, ∞)"}),
        ("x[i] ~ Density((k + 1) * x^k, 0, 1)", {"k": "(-1, ∞)"}),
        ("x[i] ~ Density((a - 1) / x^a, 1, oo)", {"a": "(1, ∞)"}),
        ("x[i] ~ Density(t^2 * x * exp(-t * x), 0, oo)", {"t": "(0, ∞)"}),
        (
            "x[i] ~ Density((p * exp(-(x - m)^2/2) + (1 - p) * exp(-x^2/2)) / sqrt(2*pi)); 0 < p < 1",
            {"p": "(0, 1)", "m": "(-∞, ∞)"},
        ),
        ("x[i] ~ Density(exp(m - x - exp(m - x)))", {"m": "(-∞, ∞)"}),
    ],
)
def test_ranges_are_inferred(text, expected):
    assert get_parameter_ranges(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffx[i] ~ Normal(mu, sigma)\r\nmu ~ StudentT(3, -1, scale=tau^2)\r\nsigma known\r\n",
        "x [ i ]~NORMAL( mu,sigma ) # the data; all of them\n\n mu~student_t(3,-1,scale=tau**2);;sigma Known;",
        "x[i] ∼ gaussian(mu, σ); μ ~ Student-t(3.0, −1, scale=τ²); σ known".replace("σ", "sigma").replace("τ", "tau"),
        "x[i]\u00a0~\u00a0N(mu, sd=sigma)；mu ~ StudentT（3，-1，scale=tau^2）; sigma known",
    ],
)
def test_spelling_variants_parse_to_the_same_model(text):
    assert repr(Model(text)) == repr(Model(CANONICAL_MODEL))


def test_reserved_python_and_sympy_names_are_valid():
    model = Model("x[i] ~ Normal(lambda + beta + gamma + E + I + S + n, θ); theta ~ Exponential(gamma(3))")
    assert set(model.parameters) == {"E", "I", "S", "beta", "gamma", "lambda", "n", "θ"}
    assert not model.parameters["theta"].flat
    assert model.n.name == "N"
    two_matrices = Model("y[i] ~ Normal(X[i] @ w + Z[i] @ v, p_X)")
    assert "p_X" not in {dot.args[2].name for dot in find_dot_products(two_matrices.likelihood)}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "no statement"),
        ("x[i] ~ Laplase(m, 1)", "Did you mean Laplace"),
        ("x[i] ~ N(m, 4)", r"var=4.*sd=4"),
        ("x[i] ~ Normal(m)", "is missing sd"),
        ("x[i] ~ Normal(m, 1, 2)", "unexpected or repeated argument at position 3"),
        ("x[i] ~ Normal(m, -1)", "needs sd > 0"),
        ("x[i] ~ Normal(m, var=0)", "must be positive"),
        ("x[i] ~ Normal(m, 1/0)", "not a real number"),
        ("x[i] ~ Normal(m, sqrt(-1))", "not a real number"),
        ("x[i] ~ Bernoulli(1.5)", "needs p <= 1"),
        ("x[i] ~ Binomial(2.5, p)", "must be an integer"),
        ("x[i] ~ Uniform(2, 1)", "hi > lo"),
        ("x[i] ~ Normal(mu, 1); nu ~ Normal(0, 1)", "does not use nu.*Did you mean mu"),
        ("x[i] ~ Normal(mu, s); S known", "does not use S"),
        ("x[i] ~ Normal(m, 1); m ~ N(0, 1); m ~ La(0, 1)", "multiply them"),
        ("x[i] ~ Normal(a, 1); a ~ N(b, 1); b ~ N(a, 1)", "dependency cycle"),
        ("x[i] ~ Normal(m, 1); m ~ Poisson(2)", "continuous"),
        ("x ~ Normal(z[i], 1)", "same index"),
        ("x[i] ~ Normal(z + z[i], 1)", "both as"),
        ("x[i] ~ Normal(0, s); s ~ Uniform(-2, -1)", "range of s is empty"),
        ("x[i] ~ Normal(m, 1); m^2 < -1", "range of m is empty"),
        ("x[i] ~ Normal(a, b); a < b; b < a", "conditions conflict"),
        ("x[i] ~ Normal(m, 1); m ~ Normal(0, 1); m known", "cannot also be known"),
        ("x[i] ~ Normal(m * i, 1)", "is an index"),
        ("x[i] ~ Normal(2 m, 1)", "operator"),
        ("x[i] ~ Density(k * x, 0, 1)", "integrates to"),
        ("x[i] ~ Density((1 + a * x) / 2, -1, 1)", "negative.*State the range"),
        ("x[i] ~ Normal(__import__('os').getcwd(), 1)", "Cannot read"),
        ("x[i] ~ Normal(m + 9^9^9, 1)", "too large"),
        ("x[i] ~ Normal(m^1000^1000, 1)", "too large"),
        ("x[i] ~ Normal(m + 1e999999, 1)", "too large"),
        ("x[i] ~ Normal(m + exp(exp(exp(9))), 1)", "too large"),
        ("x[i] ~ Normal(" + "(" * 200 + "m" + ")" * 200 + ", 1)", "too large"),
        ("x[i] ~ Normal(m" + "/2" * 500 + ", 1)", "too large"),
        ("x[i] ~ Normal(m" + " + m" * 2000 + ", 1)", "too large"),
        (None, "Expected text"),
    ],
    ids=lambda value: str(value)[:45],
)
def test_invalid_model_raises_a_short_error_with_the_cause(text, expected_message):
    with pytest.raises(ModelError, match=expected_message) as error:
        Model(text)
    assert len(str(error.value)) < MAX_ERROR_LENGTH


TOKENS = ["x", "x[i]", "w[j]", "X[i]@w", "-1", "2.5", "oo", "pi", "known", "var=", *"ms01+-*/^,()|;~<>"]
TOKENS += ["exp(", "log(", "sqrt(", "gamma(", "abs("]


ARGUMENTS = ["m", "s", "0", "1", "2.5", "-1", "m + 1", "exp(s)", "z[i]", "X[i] @ w"]
MIN_FUZZ_OUTCOME_COUNT = 20


def test_any_text_parses_or_raises_mlemap_error():
    outcome_counts = Counter()
    token_sequences = st.lists(st.sampled_from(TOKENS), max_size=7).map(" ".join)
    # Random tokens are almost never valid, so well-formed argument lists exercise the accepting path.
    argument_lists = st.lists(st.sampled_from(ARGUMENTS), min_size=2, max_size=2).map(", ".join)

    @settings(max_examples=500)
    @given(st.sampled_from(["Normal", "Uniform", "Binomial", "Density", "Pareto"]), token_sequences | argument_lists)
    def check_model(family, arguments):
        try:
            model = Model(f"x[i] ~ {family}({arguments})")
        except MlemapError:
            outcome_counts["rejected"] += 1
            return
        outcome_counts["accepted"] += 1
        assert model.likelihood.name in repr(model)
        assert model._repr_markdown_().count("$$") == 2

    check_model()
    assert outcome_counts["accepted"] >= MIN_FUZZ_OUTCOME_COUNT
    assert outcome_counts["rejected"] >= MIN_FUZZ_OUTCOME_COUNT
