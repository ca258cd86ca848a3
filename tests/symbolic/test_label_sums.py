"""The normal form and the array evaluators agree with plain loops on random sums with labels, empty groups included."""

import math
import random
from contextlib import suppress

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from mlemap import Derivation
from mlemap.symbolic.accuracy.arrays import AdaptiveArrayEvaluator
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.collection import build_simplified_sum
from mlemap.symbolic.array_nodes import get_level_key
from mlemap.symbolic.mpmath_evaluator import UNDEFINED_VALUE_ERRORS, compile_expression
from mlemap.symbolic.numpy_array_evaluator import evaluate_array
from mlemap.symbolic.unevaluated import evaluate_operations

SIZES = {"n": 4, "K": 3}
LABELS = "g: K, h: K, c: K"
MAX_DEPTH = 4
FACTOR_TEMPLATES = ("({})^2", "1/(1 + ({})^2)", "log(2 + ({})^2)")


def generate_formula(rng, rows=(), levels=(), depth=0):
    """Return a random formula whose free indices are among `rows` and `levels`."""
    positions = [*levels, "c", *(f"{label}[{row}]" for row in rows for label in "gh")]
    choice = rng.random() if depth else rng.uniform(0, 0.4)
    if depth == MAX_DEPTH or choice > 0.85:
        first, second = rng.choice(positions), rng.choice(positions)
        count = f"sum(indicator(g[m] = {first}), m, n)"
        leaves = [f"a[{first}]", count, f"1/({count} + w[{first}])", f"1/(w[{first}] + 2)", f"1/{count}"]
        leaves += [f"x[{row}]" for row in rows] + [
            f"indicator({label} = {second})" for label in positions[len(levels) :]
        ]
        return rng.choice(leaves)
    if choice < 0.2:
        return f"sum({generate_formula(rng, (*rows, f'i{depth}'), levels, depth + 1)}, i{depth}, n)"
    if choice < 0.4:
        return f"sum({generate_formula(rng, rows, (*levels, f'k{depth}'), depth + 1)}, k{depth}, K)"
    left, right = (generate_formula(rng, rows, levels, depth + 1) for _ in range(2))
    if choice < 0.5:
        return rng.choice(FACTOR_TEMPLATES).format(left)
    return f"({left}){rng.choice('**+-')}({right})"


@settings(max_examples=60, deadline=None)
@given(seed=st.integers(0, 2**32 - 1))
def test_rewriting_and_evaluation_preserve_the_value(seed):
    rng = random.Random(seed)
    derivation = Derivation(generate_formula(rng), given="w[k] > 0", symbols=LABELS)
    expr, positivity = (evaluate_operations(part) for part in (derivation.result, *derivation.given))
    values = {
        name: [rng.randint(1, 9) / 4 for _ in range(SIZES[size])] for name, size in zip("awx", "KKn", strict=True)
    }
    codes = {name: [rng.randrange(SIZES["K"]) for _ in range(SIZES["n"])] for name in "gh"} | {"c": rng.randrange(3)}
    point = SIZES | {(name, index + 1): value for name, array in values.items() for index, value in enumerate(array)}
    point |= {(f"_{name}", index + 1): code + 1 for name in "gh" for index, code in enumerate(codes[name])}
    point["_c"] = codes["c"] + 1
    try:
        expected = pytest.approx(compile_expression(expr, precise=False)(point), rel=1e-7, abs=1e-7)
    except UNDEFINED_VALUE_ERRORS:  # The formula divides by the count of an empty group.
        return
    normal_form = Assumptions([positivity]).get_normal_form(expr)
    with suppress(ZeroDivisionError):  # An empty group may contribute 0·log 0, which this evaluator leaves undefined.
        assert compile_expression(normal_form, precise=False)(point) == expected
    arrays = SIZES | values | {get_level_key(name): np.array(code) for name, code in codes.items()}
    assert evaluate_array(expr, arrays) == expected
    assert AdaptiveArrayEvaluator(arrays).evaluate(expr, absolute_tolerance=1e-9) == expected
    with pytest.MonkeyPatch.context() as patch:  # No pass in double precision meets this tolerance.
        patch.setattr("mlemap.symbolic.accuracy.arrays.ENTRY_TOLERANCE", 1e-30)
        assert AdaptiveArrayEvaluator(arrays).evaluate(expr, absolute_tolerance=1e-30) == expected


def test_group_sum_is_accurate_despite_cancellation():
    expr = evaluate_operations(Derivation("sum(indicator(g[i] = c)*x[i], i, n)", symbols=LABELS).result)
    x = [1e20, 1.0, -1e20, 5.0, 1e-3]
    values = {"n": 5, "K": 2, "x": x, get_level_key("g"): np.array([0, 0, 0, 1, 0]), get_level_key("c"): 0}
    assert AdaptiveArrayEvaluator(values).evaluate(expr) == pytest.approx(math.fsum(x) - 5, rel=1e-12)


def test_simplified_sum_counts_from_its_lower_limit():
    a, i, n = sp.symbols("a i n")
    assert build_simplified_sum(a, (i, 0, n)) == a * (n + 1)
