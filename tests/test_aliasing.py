"""A result shares no mutable state with the caller's arrays or with another result."""

import numpy as np
import pandas as pd
import pytest

import mlemap as mm

RIDGE = "y[i] ~ Normal(a + X[i] @ w, 1); w[j] ~ Normal(0, s[j]); a ~ Normal(0, c)"
POISSON = "x[i] ~ Poisson(r); r ~ Gamma(a, b)"
RIDGE_WITHOUT_INTERCEPT = "y[i] ~ Normal(X[i] @ w, 1); w[j] ~ Normal(0, 2)"


def create_data(row_count, column_count):
    rng = np.random.default_rng(0)
    return {
        "X": rng.normal(size=(row_count, column_count)),
        "y": rng.normal(size=row_count),
        "s": rng.uniform(1, 2, size=column_count),
        "c": np.array([2.0]),
    }


def get_public_attributes(result):
    values = {name: getattr(result, name) for name in dir(result) if not name.startswith("_")}
    return {name: value for name, value in values.items() if not callable(value)}


def clear_containers(result):
    for value in get_public_attributes(result).values():
        if isinstance(value, dict | list):
            value.clear()
        elif isinstance(value, mm.Model | mm.Derivation):
            clear_containers(value)
    if hasattr(result, "stages"):
        result.stages.maximizer_formulas.clear()


def describe_result(result):
    attributes = get_public_attributes(result)
    attributes.pop("stages", None)  # Its repr is an address.
    return repr(result), repr(attributes)


@pytest.mark.parametrize("shape", [(12, 2), (6, 150)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "call",
    [mm.fit_map, mm.laplace_approximation, lambda model, data: mm.fit_path(model, data, "c", data["c"])],
    ids=["fit_map", "laplace_approximation", "fit_path"],
)
def test_result_is_independent_of_the_callers_arrays(call, shape):
    data = create_data(*shape)
    result = call(RIDGE, data)
    for array in data.values():
        array *= 10
    assert describe_result(result) == describe_result(call(RIDGE, create_data(*shape)))


def test_predictions_are_independent_of_the_callers_frame():
    frame = pd.DataFrame({"x": [1.0, 2.0, 3.0], "y": [2.0, 4.0, 6.0]})
    posterior = mm.sample("y[i] ~ Normal(b * x[i], 1)", frame, effective=100)
    expected = posterior.predict()
    frame.iloc[0, 0] = 100.0
    assert np.array_equal(posterior.predict(), expected)


def test_estimate_shares_no_memory_with_the_data():
    data = {"X": np.eye(2), "y": np.array([1.0, 2.0])}
    estimate = mm.derive_mle(RIDGE_WITHOUT_INTERCEPT).at(data)["w"]
    data["y"] *= 10
    assert estimate == pytest.approx([1, 2])


@pytest.mark.parametrize(
    "call",
    [
        lambda: mm.derive_mle(POISSON),
        lambda: mm.derive_map(POISSON),
        lambda: mm.derive_map(RIDGE_WITHOUT_INTERCEPT),
        lambda: mm.derive_posterior(POISSON),
        lambda: mm.derive_evidence(POISSON),
        lambda: mm.derive_predictive(POISSON),
        lambda: mm.derive_objective(RIDGE_WITHOUT_INTERCEPT),
        lambda: mm.penalty("Laplace(0, 1)"),
        lambda: mm.settings("sklearn.Ridge", prior="Normal(0, 1)", sigma=1),
        lambda: mm.settings("glmnet", prior="Laplace(0, 1)", sigma=1, n=10),
        lambda: mm.implied_prior("sklearn.Ridge", alpha=1, sigma=1),
        lambda: mm.fit_map(POISSON, {"x": [1, 2], "a": 2, "b": 1}),
        lambda: mm.Model(POISSON).without_priors(),
    ],
)
def test_modifying_a_result_does_not_change_the_next_one(call):
    expected = describe_result(call())
    clear_containers(call())
    assert describe_result(call()) == expected


def test_repeated_derivations_are_equal():
    assert mm.derive_map(POISSON) == mm.derive_map(POISSON) != mm.derive_mle(POISSON)
    assert mm.derive_posterior(POISSON) == mm.derive_posterior(POISSON) != mm.derive_evidence(POISSON)


def test_extended_derivation_has_its_own_definitions():
    start = mm.Derivation("y", where={"y": "2 * x"})
    start.equals("x + x").where.clear()
    assert start.equals("x + x").verdicts == ["proved"]
