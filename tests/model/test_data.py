"""Labelled and typed data are read as their labels and types say, or rejected with the cause."""

import datetime
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import mlemap as mm
from mlemap.model import bind_data

SIMPLE_REGRESSION = "y[i] ~ Normal(a + b * x[i], 1); a ~ Normal(0, 3); b ~ Normal(0, 3)"
RIDGE = "y[i] ~ Normal(X[i] @ w, 1); w[j] ~ Normal(0, 2)"
RIDGE_WITH_SCALES = "y[i] ~ Normal(X[i] @ w, 1); w[j] ~ Normal(0, s[j])"
RESPONSE = [1.0, 2.5, 4.5]
DESIGN = {"u": [1.0, 0.0, 2.0], "v": [0.5, 1.0, -1.0], "t": [0.0, 3.0, 1.0]}
DATES = [datetime.date(2024, 1, day) for day in (1, 2, 5)]
DURATIONS = [datetime.timedelta(days=days) for days in (1, 2, 5)]
CALLS = {
    "fit_map": mm.fit_map,
    "fit_path": lambda model, data: mm.fit_path(model.replace(", 1)", ", noise)", 1), data, "noise", [1, 2]),
    "sample": mm.sample,
    "log_evidence": mm.log_evidence,
    "laplace_approximation": mm.laplace_approximation,
    "at": lambda model, data: mm.derive_map(model).at(data),
}


@pytest.fixture(scope="module")
def ridge_sample():
    return mm.sample(RIDGE, {"X": pd.DataFrame(DESIGN), "y": RESPONSE}, effective=100)


@pytest.mark.parametrize("call", [mm.fit_mle, *CALLS.values()], ids=["fit_mle", *CALLS])
@pytest.mark.parametrize("index", [[2, 0, 1], [1, 2, 3], list("abc")])
def test_different_indexes_are_rejected(call, index):
    with pytest.raises(mm.DataError, match="different indexes"):
        call(RIDGE, {"X": pd.DataFrame(DESIGN), "y": pd.Series(RESPONSE, index=index)})


def test_equal_indexes_and_unlabelled_values_are_paired_by_position():
    expected = mm.fit_map(SIMPLE_REGRESSION, {"x": DESIGN["u"], "y": RESPONSE}).params
    x = pd.Series(DESIGN["u"], index=[7, 7, 3])
    for y in (pd.Series(RESPONSE, index=[7, 7, 3]), pl.Series(RESPONSE), RESPONSE):
        assert mm.fit_map(SIMPLE_REGRESSION, {"x": x, "y": y}).params == pytest.approx(expected)


def test_new_rows_with_different_indexes_are_rejected():
    posterior = mm.sample("y[i] ~ Normal(b * u[i] + v[i], 1)", DESIGN | {"y": RESPONSE}, effective=100)
    with pytest.raises(mm.DataError, match="different indexes"):
        posterior.predict({"u": pd.Series([1, 2]), "v": pd.Series([1, 2], index=[1, 0])})
    with pytest.raises(mm.DataError, match="value for b, which is a parameter"):
        posterior.predict({"u": [1], "v": [1], "b": 0})


@settings(max_examples=12, derandomize=True, deadline=None)
@given(order=st.permutations(list(DESIGN)), frame_type=st.sampled_from([pd.DataFrame, pl.DataFrame]))
def test_results_do_not_depend_on_the_order_of_labels(ridge_sample, order, frame_type):
    row = {"u": 0.5, "v": 2.0, "t": 4.0}
    vector = list(row.values())
    series = pd.Series(row)[order]
    frame = frame_type({label: [row[label]] for label in order})
    data = {"X": frame_type(DESIGN), "y": RESPONSE}

    assert np.array_equal(ridge_sample.predict({"X": frame}), ridge_sample.predict({"X": [vector]}))
    assert np.array_equal(
        ridge_sample.predictive_interval({"X": [series]}), ridge_sample.predictive_interval({"X": [vector]})
    )
    posterior, predictive = mm.derive_posterior(RIDGE), mm.derive_predictive(RIDGE)
    for point in (series, frame, series.to_dict()):
        assert posterior.log_at(data | {"w": point}) == pytest.approx(posterior.log_at(data | {"w": vector}))
        expected = predictive.log_at(data | {"X_new": vector, "y_new": 1})
        assert predictive.log_at(data | {"X_new": point, "y_new": 1}) == pytest.approx(expected)
    expected = mm.fit_map(RIDGE_WITH_SCALES, data | {"s": vector}).params["w"]
    assert mm.fit_map(RIDGE_WITH_SCALES, data | {"s": series}).params["w"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("labels", "message"),
    [("uv", "missing t"), ("uvtz", "unknown z"), ("uvz", "missing t; unknown z"), ("uvtt", "duplicate labels")],
)
def test_other_labels_are_rejected(ridge_sample, labels, message):
    row = pd.Series(1.0, index=list(labels))
    data = {"X": pd.DataFrame(DESIGN), "y": RESPONSE}
    with pytest.raises(mm.DataError, match=message):
        ridge_sample.predict({"X": row.to_frame().T})
    with pytest.raises(mm.DataError, match=message):
        mm.derive_predictive(RIDGE).log_at(data | {"X_new": row, "y_new": 0})
    with pytest.raises(mm.DataError, match=message):
        mm.fit_map(RIDGE_WITH_SCALES, data | {"s": row})


def test_default_and_duplicate_labels_are_positional():
    scales = [1.0, 2.0, 3.0]
    design = pd.DataFrame(DESIGN)
    expected = mm.fit_map(RIDGE_WITH_SCALES, {"X": design.to_numpy(), "y": RESPONSE, "s": scales}).params["w"]
    for matrix in (design, design.set_axis(list("uuv"), axis="columns")):
        fit = mm.fit_map(RIDGE_WITH_SCALES, {"X": matrix, "y": RESPONSE, "s": pd.Series(scales)})
        assert fit.params["w"] == pytest.approx(expected)


def test_matrices_that_share_a_vector_are_matched_by_label():
    model = "y[i] ~ Normal(X[i] @ w, exp(Z[i] @ w / 10)); w[j] ~ Normal(0, 2)"
    design = pd.DataFrame(DESIGN)
    fit = mm.fit_map(model, {"X": design, "Z": design[["t", "u", "v"]], "y": RESPONSE})
    assert fit.params["w"] == pytest.approx(mm.fit_map(model, {"X": design, "Z": design, "y": RESPONSE}).params["w"])


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (DATES, "dates"),
        (DURATIONS, "durations"),
        (np.array(DATES, dtype="datetime64[D]"), "dates"),
        (np.array([1, "NaT", 3], dtype="timedelta64[s]"), "durations"),
        (np.array([1.0, np.timedelta64(2, "D"), 3.0], dtype=object), "durations"),
        ([1.0, pd.NaT, 3.0], "dates"),
        (pd.to_datetime(DATES), "dates"),
        (pd.Series(pd.to_datetime(DATES, utc=True)), "dates"),
        (pd.Series(DURATIONS), "durations"),
        (pl.Series(DATES), "dates"),
        (pl.Series(DURATIONS), "durations"),
        (pd.Categorical([1, 2, 1]), "categories"),
        (pd.Series([1, 2, 1], dtype="category"), "categories"),
        (pl.Series(["1", "2", "1"], dtype=pl.Categorical), "categories"),
        (["1", "2", "3"], "text"),
        ([1, "2", 3], "text"),
        (pd.Series([1, "2", 3], dtype=object), "text"),
        (pl.Series(["1", "2", "3"]), "text"),
        (pd.Series([1, None, 3], dtype="Int64"), "missing"),
        (pl.Series([True, None, False]), "missing"),
        ([1, None, 3], "missing"),
        (np.ma.masked_equal([1, 2, 3], 2), "missing"),
        (pd.Series([1, 2j, 3]), "real numbers"),
        (pd.period_range("2024", periods=3, freq="Y"), "Period"),
    ],
)
def test_non_numeric_column_is_rejected(column, message):
    with pytest.raises(mm.DataError, match=f"x .*{message}"):
        mm.fit_map(SIMPLE_REGRESSION, {"x": column, "y": RESPONSE})


@pytest.mark.parametrize(
    "matrix",
    [
        pd.DataFrame(DESIGN | {"z": pd.to_datetime(DATES)}),
        pd.DataFrame(DESIGN | {"z": pd.Categorical([1, 2, 1])}),
        pl.DataFrame(DESIGN | {"z": DATES}),
        pl.DataFrame(DESIGN | {"z": DURATIONS}),
        pl.DataFrame(DESIGN | {"z": ["1", "2", "3"]}),
    ],
)
def test_non_numeric_column_of_a_matrix_is_named(matrix):
    with pytest.raises(mm.DataError, match="Column 'z' of X must hold real numbers"):
        mm.fit_map(RIDGE, {"X": matrix, "y": RESPONSE})


def test_non_numeric_constant_is_rejected():
    model = "y[i] ~ Normal(m, s); m ~ Normal(0, 1)"
    with pytest.raises(mm.DataError, match="durations"):
        mm.fit_map(model, {"y": RESPONSE, "s": np.timedelta64(2, "D")})
    with pytest.raises(mm.DataError, match="text"):
        mm.fit_path(model, {"y": RESPONSE}, "s", "12")


@pytest.mark.parametrize(
    "column",
    [
        [True, False, True],
        pd.Series([True, False, True], dtype="boolean"),
        pl.Series([True, False, True]),
        pd.Series([1, 0, 1], dtype="Int64"),
        pd.Series([1, 0, 1], dtype="Sparse[int]"),
        pd.Series([1, 0.0, np.True_], dtype=object),
        pl.Series([Decimal(1), Decimal(0), Decimal(1)]),
        [Decimal(1), Fraction(0), sp.Integer(1)],
        np.array([1, 0, 1], dtype=np.uint8),
    ],
)
def test_booleans_and_other_real_types_are_numbers(column):
    assert mm.derive_mle("x[i] ~ Bernoulli(p)").at({"x": column}) == pytest.approx({"p": 2 / 3})


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
def test_matrix_may_mix_booleans_and_numbers(frame_type):
    fit = mm.fit_map(RIDGE, {"X": frame_type({"u": [2, 0, 0], "v": [False, True, False]}), "y": RESPONSE})
    assert fit.params["w"] == pytest.approx([2 / 4.25, 2.5 / 1.25])


def test_value_for_a_name_with_a_prior_makes_it_observed():
    model, _ = bind_data(mm.Model("y[i] ~ Normal(μ, s); μ ~ Normal(m, 2)"), {"y": RESPONSE, "mu": 1})
    assert [observation.name for observation in model.observations] == ["y", "μ"]
    assert list(model.parameters) == ["s", "m"]


@pytest.mark.parametrize(
    ("text", "value"),
    [("y[i] ~ Normal(a + x[i], 1); x[i] ~ Normal(0, 3)", [1, 2, 3]), ("y[i] ~ Normal(a + x, 1); x ~ Normal(a, 1)", 1)],
)
def test_mle_keeps_a_second_observed_statement(text, value):
    model, _ = bind_data(mm.Model(text), {"y": RESPONSE, "x": value}, use_priors=False)
    assert [observation.name for observation in model.observations] == ["y", "x"]


def test_mle_takes_a_given_parameter_as_known():
    model, data = "y[i] ~ Normal(m, s); m ~ Normal(0, 1)", {"y": [1, 7], "m": 0}
    assert mm.fit_mle(model, data).params == pytest.approx({"s": 5})
    assert mm.derive_mle(model).at(data) == pytest.approx({"s": 5})


@pytest.mark.parametrize(
    "data",
    [
        {"y": RESPONSE, "σ": 1, "sigma": 2},
        {"y": RESPONSE, "y ": [0, 0, 0], "sigma": 1},
        pd.DataFrame([[1, 2, 3]], columns=["y", "y", "sigma"]),
    ],
)
def test_colliding_keys_are_rejected(data):
    with pytest.raises(mm.DataError, match="more than once"):
        mm.fit_mle("y[i] ~ Normal(m, sigma)", data)


def test_unused_entries_are_not_read():
    data = pd.DataFrame([[1, "a", DATES[0]], [3, "b", DATES[1]]], columns=["y", "note", "note"])
    assert mm.fit_mle("y[i] ~ Normal(m, 1)", data).params == pytest.approx({"m": 2})


def test_lazy_frame_is_rejected_with_the_remedy():
    with pytest.raises(mm.DataError, match="collect"):
        mm.fit_mle("u[i] ~ Normal(m, 1)", pl.LazyFrame(DESIGN))
