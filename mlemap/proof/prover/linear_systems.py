"""Lemmas about a vector A⁻¹b with A positive definite, such as a least-squares or ridge estimate."""

from collections.abc import Collection
from typing import NamedTuple

import sympy as sp

from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.definiteness import is_positive_definite
from mlemap.symbolic.algebra.differentiation import differentiate
from mlemap.symbolic.algebra.matrices import COLUMN_INDEX, ROW_INDEX, build_matrix_entry
from mlemap.symbolic.algebra.polynomials import collect_coefficients
from mlemap.symbolic.nodes import REDUCTION_TYPES, GradientVector, Optimization
from mlemap.symbolic.traversal import depends_on, find_subexpressions, get_free_names, substitute

_SOLUTION_NAME = "_m"


class _LinearSystem(NamedTuple):
    """The equation `matrix` · x = `right_hand_side`."""

    matrix: sp.MatrixExpr
    right_hand_side: sp.MatrixExpr


def is_quadratic_maximizer(
    objective: sp.Expr, vector: sp.MatrixSymbol, value: sp.Expr, assumptions: Assumptions
) -> bool:
    """Return whether `value` is A⁻¹b, and the gradient of `objective` is a positive multiple of b − A · `vector`."""
    system = _match_linear_system(value, assumptions)
    if system is None:
        return False
    gradient = differentiate(objective, build_matrix_entry(vector, ROW_INDEX, COLUMN_INDEX))
    gradient = assumptions.get_normal_form(gradient)
    right_entry = build_matrix_entry(system.right_hand_side, ROW_INDEX, COLUMN_INDEX)
    left_entry = build_matrix_entry(sp.MatMul(system.matrix, vector), ROW_INDEX, COLUMN_INDEX)
    residual = assumptions.get_normal_form(right_entry - left_entry)
    gradient_coefficients = collect_coefficients(gradient, [vector, ROW_INDEX])
    ratios = [
        gradient_coefficients[monomial] / coefficient
        for monomial, coefficient in collect_coefficients(residual, [vector, ROW_INDEX]).items()
        if monomial in gradient_coefficients
    ]
    scale = min(ratios, key=sp.count_ops, default=sp.S.Zero)
    return assumptions.is_positive(scale) and assumptions.is_zero(gradient - scale * residual)


def eliminate_inverse(equation: sp.Eq, assumptions: Assumptions) -> sp.Eq:
    """Rewrite w = A⁻¹b as A w = b if A is provably positive definite. Return any other `equation` unchanged."""
    system = _match_linear_system(equation.rhs, assumptions)
    if system is None:
        return equation
    return sp.Eq(sp.MatMul(system.matrix, equation.lhs), system.right_hand_side, evaluate=False)


def abstract_linear_solution(
    sides: sp.Tuple, variables: Collection[sp.Expr], assumptions: Assumptions
) -> list[sp.Tuple]:
    """Return generalizations of `sides`, each of which implies the original claim.

    The first replaces a constant vector A⁻¹b by an arbitrary vector m. The second also replaces A m by b. The list is
    empty if there is no such vector.
    """
    if sides.has(sp.Derivative, GradientVector, sp.Integral, sp.Limit, Optimization):
        return []
    reductions = find_subexpressions(sides, *REDUCTION_TYPES)
    bound_indices = [limit[0] for reduction in reductions for limit in reduction.limits]
    # The largest product comes first, because b may contain another inverse, as in (S⁻¹ + XᵀX)⁻¹(S⁻¹m + Xᵀy).
    for product in sorted(find_subexpressions(sides, sp.MatMul), key=_count_inverses, reverse=True):
        if product.cols != 1 or depends_on(product, [*variables, *bound_indices]):
            continue
        system = _match_linear_system(product, assumptions)
        if system is None or isinstance(system.matrix, sp.MatrixSymbol):  # The inverse of a name expands cheaply.
            continue
        if _SOLUTION_NAME not in get_free_names(sides):
            solution = sp.MatrixSymbol(_SOLUTION_NAME, *product.shape)
            abstract_sides = substitute(sides, {product: solution})
            reduced_sides = substitute(abstract_sides, {sp.MatMul(system.matrix, solution): system.right_hand_side})
            return [abstract_sides, reduced_sides]
    return []


def _count_inverses(product: sp.MatMul) -> int:
    return len(find_subexpressions(product, sp.MatPow))


def _match_linear_system(value: sp.Basic, assumptions: Assumptions) -> _LinearSystem | None:
    """Return (A, b) if `value` is A⁻¹b, with A provably positive definite."""
    if not isinstance(value, sp.MatMul):
        return None
    scale, (first_factor, *other_factors) = value.as_coeff_matrices()
    is_inverse = isinstance(first_factor, sp.MatPow) and first_factor.exp == -1
    if not is_inverse or not other_factors:
        return None
    if not is_positive_definite(first_factor.base, assumptions):
        return None
    return _LinearSystem(first_factor.base, sp.MatMul(scale, *other_factors))
