"""Labels and arrays are bound to a model's dimensions, or rejected with the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from mlemap import DataError, Model
from mlemap.model import bind_data
from mlemap.symbolic.array_nodes import get_level_key

GROUPS = Model("y[i] ~ Normal(m[g[i]], 1)")
DIRICHLET = Model("x[i] ~ Categorical(q); q ~ Dirichlet(a)")
GAUSSIAN = Model("x[i] ~ MultiNormal(m, S); S known")
POINTS = [[0, 1], [2, 1], [1, 5]]


@pytest.mark.parametrize(
    ("labels", "expected_levels", "expected_codes"),
    [
        (["u", "t", "u"], ("t", "u"), [1, 0, 1]),
        (np.array(["u", "t", "u"]), ("t", "u"), [1, 0, 1]),
        (pd.Series(["u", "t", "u"]), ("t", "u"), [1, 0, 1]),
        (pl.Series(["u", "t", "u"]), ("t", "u"), [1, 0, 1]),
        (pl.Series(["u", "t", "u"], dtype=pl.Categorical), ("t", "u"), [1, 0, 1]),
        (pl.Series(["u", "t", "u"], dtype=pl.Enum(["u", "s", "t"])), ("u", "s", "t"), [0, 2, 0]),
        (pd.Categorical(["u", "t", "u"], ["u", "s", "t"]), ("u", "s", "t"), [0, 2, 0]),
        (pd.Series([0.5, 2, 0.5], dtype="category"), (0.5, 2), [0, 1, 0]),
        ([10, 9, 10], (9, 10), [1, 0, 1]),
        (np.array([10.0, 9.0, 10.0]), (9, 10), [1, 0, 1]),
        ([2**60 + 1, 2**60, 2**60], (2**60, 2**60 + 1), [1, 0, 0]),
        ([True, False, True], (False, True), [1, 0, 1]),
    ],
)
def test_levels_are_the_categories_or_the_sorted_labels(labels, expected_levels, expected_codes):
    _, values = bind_data(GROUPS, {"y": [1, 2, 3], "g": labels})
    assert values.levels == {"K": expected_levels}
    assert values[get_level_key("g")].tolist() == expected_codes


def test_columns_that_select_from_one_array_share_their_levels():
    model = Model("y[i] ~ Normal(s[home[i]] - s[away[i]], 1)")
    _, values = bind_data(model, {"y": [1, 2], "home": ["b", "c"], "away": ["a", "b"]})
    assert values.levels == {"K": ("a", "b", "c")}
    assert values[get_level_key("home")].tolist() == [1, 2]


def test_bernoulli_label_has_both_levels():
    _, values = bind_data(Model("y[i] ~ Normal(m[g[i]], 1); g[i] ~ Bernoulli(q)"), {"y": [1, 2], "g": [1, 1]})
    assert values.levels == {"K": (0, 1)}


@pytest.mark.parametrize("concentration", [[2, 3], {"t": 3, "s": 2}, pd.Series([3, 2], index=["t", "s"])])
def test_constant_is_matched_to_the_levels(concentration):
    _, values = bind_data(DIRICHLET, {"x": ["t", "s"], "a": concentration})
    assert values["a"].tolist() == [2, 3]


def test_number_is_repeated_for_each_level():
    assert bind_data(DIRICHLET, {"x": ["t", "s"], "a": 2})[1]["a"].tolist() == [2, 2]


def test_labelled_covariance_is_matched_on_both_axes():
    covariance = pd.DataFrame([[4, 1], [1, 2]], index=["v", "u"], columns=["v", "u"])
    _, values = bind_data(GAUSSIAN, {"x": pd.DataFrame(POINTS, columns=["u", "v"]), "S": covariance})
    assert values["S"].tolist() == [[2, 1], [1, 4]]


@pytest.mark.parametrize(
    ("model", "data", "expected_message"),
    [
        (GROUPS, {"y": [1, 2], "g": ["a", None]}, "none missing"),
        (GROUPS, {"y": [1, 2], "g": [1, np.nan]}, "missing label"),
        (GROUPS, {"y": [1, 2], "g": pd.Categorical(["a", None])}, "missing"),
        (GROUPS, {"y": [1, 2], "g": pd.Series([1, None], dtype="Int64")}, "missing"),
        (GROUPS, {"y": [1, 2], "g": ["a", 1]}, "one type"),
        (GROUPS, {"y": [1, 2], "g": [0.5, 1]}, "integers or strings; got 0.5"),
        (GROUPS, {"y": [1, 2], "g": [1, 2, 3]}, "differ in length"),
        (GROUPS, {"y": pd.Series([1, 2]), "g": pd.Series([1, 2], index=[1, 0])}, "different indexes"),
        (GROUPS, {"y": [1, 2], "g": "ab"}, "column of labels"),
        (DIRICHLET, {"x": [1, 3], "a": [1, 1, 1]}, r"2 levels of x \(1, 3\).*pandas.Categorical"),
        (DIRICHLET, {"x": [1, 3], "a": [1, 0]}, "a = 0.*needs"),
        (Model("x[i] ~ Categorical([t, t, 1 - 2*t])"), {"x": [1, 3]}, "list in the model has 3.*Categorical"),
        (Model("x ~ Multinomial(q)"), {"x": [1, 2.5]}, "whole number"),
        (Model("x ~ Multinomial(q)"), {"x": [1, -2]}, "outside the support"),
        (Model("X[i, j] ~ Binomial(m[i], q)"), {"X": [[1, 3], [0, 1]], "m": [2, 3]}, r"X = 3.* in row 0"),
        (Model("x[i] ~ Binomial(m[g[i]], q)"), {"x": [1, 3], "g": ["b", "a"], "m": [2, 3]}, "x = 3.* in row 1"),
        (Model("x[i] ~ Dirichlet(a)"), {"x": [[0.5, 0.6]]}, "add up to one"),
        (GAUSSIAN, {"x": POINTS, "S": np.eye(3)}, "2 columns of x"),
        (GAUSSIAN, {"x": POINTS, "S": [[1, 2], [2, 1]]}, "positive definite"),
        (GAUSSIAN, {"x": POINTS, "S": [[2, 1], [0, 2]]}, "symmetric"),
        (Model("x[i] ~ MultiNormal(0, S); S ~ InverseWishart(nu, I)"), {"x": POINTS, "nu": 1}, "nu > p - 1"),
        (Model("x[i] ~ Normal(a, 1); y[i] ~ Normal(b, 1)"), {"x": [1], "y": [1, 2]}, r"x\[i\] and y\[k\]"),
        (Model("log(y[i]) ~ Normal(m, 1)"), {"y": [1, 0]}, r"y = 0 in row 1.*log\(y\[i\]\) must be finite"),
        (Model("y[i] ~ Normal(X[i] @ w, 1); ww[j] ~ Normal(0, t)"), {"y": [1], "X": [[1]]}, "ww.*Did you mean w"),
        (Model("y[i] ~ Normal(m[z[i]], 1); z[i] ~ Bernoulli(q)"), {"y": [1]}, "no value for z.*mixture"),
    ],
)
def test_invalid_data_raise_an_error_with_the_cause(model, data, expected_message):
    with pytest.raises(DataError, match=expected_message):
        bind_data(model, data)


CLASSES = Model("x[i] ~ MultiNormal(m[g[i]], S[g[i]]); m known; S known")
CLASS_DATA = {"x": pd.DataFrame(POINTS, columns=["u", "v"]), "g": ["a", "b", "a"]}
MEANS = np.array([[1, 2], [3, 4]])
COVARIANCES = np.array([[[1, 1], [1, 5]], [[7, 2], [2, 3]]])


def build_frame(matrix, row_order, column_order):
    return pd.DataFrame(matrix, index=["u", "v"], columns=["u", "v"]).loc[list(row_order), list(column_order)]


@pytest.mark.parametrize(
    ("means", "covariances"),
    [
        ({"b": MEANS[1], "a": MEANS[0]}, {"b": COVARIANCES[1], "a": COVARIANCES[0]}),
        (MEANS, [build_frame(COVARIANCES[0], "vu", "vu"), build_frame(COVARIANCES[1], "uv", "vu")]),
        (
            {"b": {"v": 4, "u": 3}, "a": pd.Series({"u": 1, "v": 2})},
            {"b": build_frame(COVARIANCES[1], "vu", "uv"), "a": build_frame(COVARIANCES[0], "uv", "vu")},
        ),
    ],
)
def test_array_for_each_level_is_matched_by_label(means, covariances):
    _, values = bind_data(CLASSES, CLASS_DATA | {"m": means, "S": covariances})
    np.testing.assert_array_equal(values["m"], MEANS)
    np.testing.assert_array_equal(values["S"], COVARIANCES)


@pytest.mark.parametrize(
    ("means", "message"), [({"a": [1, 2], "c": [3, 4]}, "missing b; unknown c"), ({"a": [1, 2], "b": [3]}, "one shape")]
)
def test_array_for_each_level_is_validated(means, message):
    with pytest.raises(DataError, match=message):
        bind_data(CLASSES, CLASS_DATA | {"m": means, "S": COVARIANCES})


def test_unknown_new_label_names_column_to_declare():
    _, values = bind_data(GROUPS, {"y": [1, 2], "g": ["a", "b"]})
    dimension = next(dimension for dimension in GROUPS.dimensions if dimension.labels)
    with pytest.raises(DataError, match=r"g_new has the label 'c'.*Categorical\(g, "):
        values.encode_labels(dimension, "g_new", "c", axis_count=0)
