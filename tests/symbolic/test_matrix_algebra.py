"""The matrix rewrite rules preserve the value of random expressions, as the reference evaluator computes it."""

import numpy as np
import pytest
import sympy as sp
from hypothesis import assume, given
from hypothesis import strategies as st
from reference_evaluator import evaluate_expression

from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.definiteness import is_positive_definite
from mlemap.symbolic.algebra.matrix_calculus import compute_gradient
from mlemap.symbolic.algebra.matrix_polynomials import normalize_matrix
from mlemap.symbolic.matrix_nodes import PositiveDefinite
from mlemap.symbolic.mpmath_evaluator import compile_expression
from mlemap.symbolic.nodes import GradientVector
from mlemap.symbolic.symbols import create_index_symbol

SIZE = 3
MAX_CONDITION_NUMBER = 1e4
p = create_index_symbol("p")
A, B, S = (sp.MatrixSymbol(name, p, p) for name in "ABS")
u = sp.MatrixSymbol("u", p, 1)
DEFINITE_S = [PositiveDefinite.build_condition(S)]


def draw_point():
    rng = np.random.default_rng(0)
    point = {name: rng.normal(size=(SIZE, SIZE)) for name in "ABSu"}
    return point | {"S": point["S"] @ point["S"].T + np.eye(SIZE), "p": SIZE}


POINT = draw_point()
# The constructors leave each operation unsimplified.
matrices = st.recursive(
    st.sampled_from([A, B, S, sp.Identity(p), sp.MatMul(u, sp.Transpose(u))]),
    lambda operands: st.one_of(
        st.builds(sp.MatAdd, operands, operands),
        st.builds(sp.MatMul, operands, operands),
        st.builds(sp.MatMul, st.sampled_from([-1, 2]), operands),
        st.builds(sp.Transpose, operands),
        st.builds(sp.Inverse, operands),
        operands.map(lambda matrix: sp.MatMul(sp.Inverse(sp.MatAdd(matrix, S)), matrix)),
    ),
    max_leaves=4,
)


def assume_inverses_exist(matrix):
    for inverse in reversed([node for node in sp.preorder_traversal(matrix) if isinstance(node, sp.Inverse)]):
        assume(np.linalg.cond(evaluate_expression(inverse.arg, POINT)) < MAX_CONDITION_NUMBER)


def evaluate_in_entries(expr):
    """Evaluate a scalar normal form, which is in index notation."""
    coordinates = {"p": SIZE} | {("u", row + 1): POINT["u"][row, 0] for row in range(SIZE)}
    for name in "ABS":
        coordinates |= {(name, row + 1, column + 1): value for (row, column), value in np.ndenumerate(POINT[name])}
    return compile_expression(expr, precise=False)(coordinates)


@given(matrices)
def test_matrix_normal_form_has_the_same_trace_against_a_generic_matrix(matrix):
    assume_inverses_exist(matrix)
    normal_form = normalize_matrix(matrix, Assumptions(DEFINITE_S))
    expected = np.trace(evaluate_expression(matrix, POINT) @ POINT["B"])
    assert evaluate_in_entries(sp.Trace(sp.MatMul(normal_form, B))) == pytest.approx(expected, abs=1e-6)


@given(matrices)
def test_normal_form_of_determinant_has_the_same_value(matrix):
    assume_inverses_exist(matrix)
    normal_form = Assumptions(DEFINITE_S).get_normal_form(sp.Determinant(matrix))
    expected = np.linalg.det(evaluate_expression(matrix, POINT))
    assert evaluate_in_entries(normal_form) == pytest.approx(expected, abs=1e-6)


@given(matrices)
def test_matrix_proved_positive_definite_is_so(matrix):
    assume_inverses_exist(matrix)
    is_proved = is_positive_definite(matrix, Assumptions(DEFINITE_S))
    assert not is_proved or evaluate_expression(PositiveDefinite(matrix), POINT)


@given(matrices)
def test_gradient_in_a_symmetric_matrix_matches_finite_differences(matrix):
    assume_inverses_exist(matrix)
    function = sp.Trace(sp.MatMul(matrix, B, S))
    gradient = compute_gradient(function, S, Assumptions(DEFINITE_S))
    expected = evaluate_expression(GradientVector(function, S), POINT)
    np.testing.assert_allclose(evaluate_expression(gradient, POINT), expected, rtol=1e-4, atol=1e-5)
