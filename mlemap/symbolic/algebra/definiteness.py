"""Proofs that a matrix is symmetric, positive definite or invertible, from its structure and the stated conditions.

A matrix is positive semidefinite if it is stated to be positive definite, or is built from such matrices and the
identity by sums, nonnegative multiples, inverses and congruences BᵀAB. Each query may answer "unknown".
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum

import sympy as sp

from mlemap.symbolic.algebra.matrices import build_matrix_entry, create_fresh_index
from mlemap.symbolic.algebra.matrix_polynomials import (
    are_matrices_equal,
    build_product,
    is_generic_matrix,
    split_content,
)
from mlemap.symbolic.algebra.polynomials import factorize_expression
from mlemap.symbolic.algebra.protocols import AssumptionQueries
from mlemap.symbolic.algebra.signs import ALL_SIGNS, NONNEGATIVE, POSITIVE, Signs
from mlemap.symbolic.array_nodes import IndexedMatrix
from mlemap.symbolic.matrix_nodes import (
    Invertible,
    MatrixProperty,
    PositiveDefinite,
    PositiveSemidefinite,
    Symmetric,
    is_matrix_condition,
)
from mlemap.symbolic.nodes import MatrixSum


class Definiteness(IntEnum):
    UNKNOWN = 0
    SEMIDEFINITE = 1
    DEFINITE = 2


def has_property(claim: MatrixProperty, assumptions: AssumptionQueries) -> bool:
    """Return whether the matrix of `claim` provably has its property."""
    if isinstance(claim, PositiveSemidefinite):
        return infer_definiteness(claim.matrix, assumptions) != Definiteness.UNKNOWN
    test = {Symmetric: is_symmetric, PositiveDefinite: is_positive_definite, Invertible: is_invertible}[type(claim)]
    return test(claim.matrix, assumptions)


def is_symmetric(matrix: sp.MatrixExpr, assumptions: AssumptionQueries) -> bool:
    if are_matrices_equal(matrix, sp.Transpose(matrix), assumptions):
        return True
    return _is_stated(matrix, assumptions, Symmetric, PositiveDefinite, PositiveSemidefinite)


def is_invertible(matrix: sp.MatrixExpr, assumptions: AssumptionQueries) -> bool:
    return 0 not in assumptions.get_signs(sp.Determinant(matrix))


def is_positive_definite(matrix: sp.MatrixExpr, assumptions: AssumptionQueries) -> bool:
    definiteness = infer_definiteness(matrix, assumptions)
    if definiteness == Definiteness.SEMIDEFINITE:
        return is_invertible(matrix, assumptions)
    return definiteness == Definiteness.DEFINITE


def infer_determinant_signs(determinant: sp.Determinant, assumptions: AssumptionQueries) -> Signs:
    """Return the signs of `determinant` that follow from its matrix, and from the matrices stated to be invertible."""
    definiteness = infer_definiteness(determinant.arg, assumptions)
    if definiteness == Definiteness.DEFINITE:
        return POSITIVE
    signs = NONNEGATIVE if definiteness else ALL_SIGNS
    for matrix in _get_stated_matrices(assumptions, Invertible):
        factors = factorize_expression(assumptions.get_normal_form(sp.Determinant(matrix)))
        if any(base == determinant for base, _ in factors):
            return signs - {0}
    return signs


def infer_definiteness(matrix: sp.MatrixExpr, assumptions: AssumptionQueries) -> Definiteness:
    """Return what the structure of `matrix` proves. It does not consult the determinant of `matrix` itself."""
    if isinstance(matrix, sp.Identity) or _is_stated(matrix, assumptions, PositiveDefinite):
        return Definiteness.DEFINITE
    if _is_stated(matrix, assumptions, PositiveSemidefinite):
        return Definiteness.SEMIDEFINITE
    if isinstance(matrix, sp.Transpose):
        return infer_definiteness(matrix.arg, assumptions)
    if isinstance(matrix, sp.Inverse):
        return Definiteness.DEFINITE if infer_definiteness(matrix.arg, assumptions) else Definiteness.UNKNOWN
    if isinstance(matrix, MatrixSum):
        _, first, last = matrix.args[1]
        is_nonempty = assumptions.is_nonnegative(last - first)
        return infer_definiteness(matrix.args[0], assumptions) if is_nonempty else Definiteness.UNKNOWN
    if isinstance(matrix, sp.DiagMatrix):
        index = create_fresh_index()
        return _classify_scalar(build_matrix_entry(matrix.args[0], index, index), assumptions)
    if isinstance(matrix, sp.MatAdd):
        if not all(infer_definiteness(term, assumptions) for term in matrix.args):
            return Definiteness.UNKNOWN
        is_definite = any(is_positive_definite(term, assumptions) for term in matrix.args)
        return Definiteness.DEFINITE if is_definite else Definiteness.SEMIDEFINITE
    if isinstance(matrix, sp.MatMul):
        coefficient, factors = matrix.as_coeff_matrices()
        return min(_classify_scalar(coefficient, assumptions), _classify_product(factors, assumptions))
    return Definiteness.UNKNOWN


def _classify_scalar(value: sp.Expr, assumptions: AssumptionQueries) -> Definiteness:
    if assumptions.is_positive(value):
        return Definiteness.DEFINITE
    return Definiteness.SEMIDEFINITE if assumptions.is_nonnegative(value) else Definiteness.UNKNOWN


def _classify_product(factors: Sequence[sp.MatrixExpr], assumptions: AssumptionQueries) -> Definiteness:
    """Classify a single factor, or a congruence BᵀAB, in which A may be the empty product."""
    if not factors:
        return Definiteness.DEFINITE
    if len(factors) == 1:
        return infer_definiteness(factors[0], assumptions)
    first, *inner_factors, last = factors
    if not are_matrices_equal(sp.Transpose(first), last, assumptions):
        return Definiteness.UNKNOWN
    inner = infer_definiteness(build_product(tuple(inner_factors), size=last.rows), assumptions)
    if inner == Definiteness.DEFINITE and last.rows == last.cols and is_invertible(last, assumptions):
        return Definiteness.DEFINITE
    return min(inner, Definiteness.SEMIDEFINITE)


def _get_stated_matrices(assumptions: AssumptionQueries, *properties: type) -> Iterator[sp.MatrixExpr]:
    for relation in assumptions.relations:
        if is_matrix_condition(relation) and issubclass(type(relation.lhs), properties):
            yield relation.lhs.matrix


def _is_stated(matrix: sp.MatrixExpr, assumptions: AssumptionQueries, *properties: type) -> bool:
    """Return whether `matrix` is a positive multiple of a matrix that is stated to have one of `properties`."""
    for stated_matrix in _get_stated_matrices(assumptions, *properties):
        if stated_matrix.shape != matrix.shape:
            continue
        if isinstance(stated_matrix, sp.Inverse) and stated_matrix.arg == matrix:
            return True
        is_same_kind = isinstance(matrix, IndexedMatrix) and is_generic_matrix(stated_matrix)
        if is_same_kind and matrix.args[0].base == stated_matrix.args[0].base:
            return True
        if split_content(matrix, assumptions)[1] == split_content(stated_matrix, assumptions)[1]:
            return True
    return False
