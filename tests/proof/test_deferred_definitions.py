"""Steps about stacked arrays and opaque scalars, whose definitions the checker expands only where they are needed."""

import pytest
import sympy as sp

from mlemap import Derivation, ModelError
from mlemap.symbolic.block_nodes import BlockDiagonal, OpaqueSymbol, RowMatrix, Stack
from mlemap.symbolic.matrix_nodes import PositiveSemidefinite
from mlemap.symbolic.nodes import Dot, Row, Scalar

i, n, p, d = sp.symbols("i n p d", integer=True, positive=True)
a, b = sp.symbols("a b", real=True)
t, X, Z = (sp.IndexedBase(name, real=True) for name in "tXZ")
w, theta = sp.MatrixSymbol("w", p, 1), sp.MatrixSymbol("theta", d, 1)
precision = sp.MatrixSymbol("Lambda", d, d)
STACKS = {
    d: p + 2,
    sp.MatrixSymbol("Z", n, d): RowMatrix(Stack(sp.S.One, t[i], Row(X[i], p)), sp.Tuple(i, 1, n)),
    theta: Stack(a, b, w),
    precision: BlockDiagonal(sp.S.Zero, sp.S(4), 3 * sp.Identity(p)),
}
ROW_PRODUCT = Dot(Z[i], sp.IndexedBase("theta", real=True), d)
DOT = Dot(X[i], sp.IndexedBase("w", real=True), p)
QUADRATIC_FORM = Scalar(theta.T * precision * theta)


@pytest.mark.parametrize(
    ("left", "right", "expected_verdict"),
    [
        (a + b * t[i] + DOT, ROW_PRODUCT, "proved"),
        (b + a * t[i] + DOT, ROW_PRODUCT, "refuted"),
        (a + b * t[i], ROW_PRODUCT, "refuted"),
        (4 * b**2 + 3 * Scalar(w.T * w), QUADRATIC_FORM, "proved"),
        (a**2 + 4 * b**2 + 3 * Scalar(w.T * w), QUADRATIC_FORM, "refuted"),
        (a + b, Scalar(sp.OneMatrix(1, d) * sp.MatrixSymbol("B", d, d) * theta), "undecided"),
    ],
)
def test_step_with_a_block_expands_the_stacks(left, right, expected_verdict):
    assert Derivation(left, wrt=theta, where=STACKS).equals(right).verdicts == [expected_verdict]


def test_stacks_of_one_size_need_the_same_blocks():
    definitions = STACKS | {sp.MatrixSymbol("m", d, 1): Stack(w, a, b)}
    with pytest.raises(ModelError, match="blocks of m differ"):
        Derivation(a, wrt=theta, where=definitions).checker()


def test_opaque_scalar_is_expanded_where_one_side_has_it():
    total = OpaqueSymbol("Q", real=True)
    start = Derivation(2 * (a + b), wrt="x", where={total: a + b})
    assert start.equals(2 * total).equals(total + total).verdicts == ["proved", "proved"]
    assert start.equals(3 * total).verdicts == ["refuted"]


def test_scalar_that_depends_on_a_variable_is_not_opaque():
    total = OpaqueSymbol("Q", real=True)
    assert Derivation(total + a, wrt=a, where={total: a**2}).up_to_constant(2 * total + a).verdicts == ["refuted"]


@pytest.mark.parametrize(
    ("conclusion", "expected_verdict"),
    [("argmin(w'*(I + L)*w - 2*u'*w, w)", "proved"), ("argmin(w'*(I - L)*w - 2*u'*w, w)", "refuted")],
)
def test_semidefinite_matrix_adds_to_a_definite_one(conclusion, expected_verdict):
    matrix = sp.MatrixSymbol("L", p, p)
    symbols = [matrix, w, sp.MatrixSymbol("u", p, 1), sp.Identity(p)]
    derivation = Derivation(conclusion, symbols=symbols, given=PositiveSemidefinite.build_condition(matrix))
    assert derivation.equals("(I + L)^(-1)*u").verdicts == [expected_verdict]
