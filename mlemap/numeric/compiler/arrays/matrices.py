"""Translate vector and matrix expressions to nodes, entry by entry.

A positive definite matrix is replaced by L·Lᵀ. Its log-determinant is then a sum over the diagonal of L, and a
quadratic form is a sum of squares, whose rounding error grows only with the square root of the condition number.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
import sympy as sp

from mlemap.errors import ModelError
from mlemap.model.array_requirements import NAMED_ARRAY_TYPES, get_array_name
from mlemap.numeric.compiler.arrays.nodes import Constant, Inverse, LogDeterminant, LogSumExp, Node
from mlemap.numeric.compiler.arrays.operations import (
    add_nodes,
    apply_unary,
    choose_item,
    combine_linearly,
    compare_indices,
    create_index,
    create_number,
    fold_constants,
    is_full_index,
    multiply_nodes,
)
from mlemap.symbolic.array_nodes import ListMatrix, Softmax
from mlemap.symbolic.printing import text

FIRST_INDEX = create_index(0)


class ScalarTranslator(Protocol):
    """The methods of `translation.Translator` that a matrix needs."""

    def translate_expression(self, expr: sp.Expr, scope: Mapping[sp.Symbol, Constant]) -> Node: ...
    def translate_indices(self, quantity: sp.Expr, scope: Mapping[sp.Symbol, Constant]) -> list[Constant]: ...
    def create_full_index(self, size: sp.Expr) -> Constant: ...
    def get_shape(self, name: str) -> tuple[int, ...]: ...
    def select_variable(self, name: str, indices: Sequence[Constant]) -> Node: ...
    def has_cholesky_factor(self, name: str) -> bool: ...
    def select_cholesky_factor(self, name: str, indices: Sequence[Constant]) -> Node: ...


class _MatrixFactor(NamedTuple):
    """One factor of a matrix product: `matrix` or its Cholesky factor, possibly inverted and transposed."""

    matrix: sp.MatrixExpr
    is_transposed: bool
    is_inverted: bool
    is_cholesky_factor: bool = False

    @property
    def column_count(self) -> sp.Expr:
        return self.matrix.rows if self.is_transposed else self.matrix.cols

    def transpose(self) -> _MatrixFactor:
        return self._replace(is_transposed=not self.is_transposed)


class MatrixTranslator:
    """Builds the nodes of matrix expressions whose free indices are in `scope`."""

    def __init__(self, scalars: ScalarTranslator, scope: Mapping[sp.Symbol, Constant]) -> None:
        self._scalars = scalars
        self._scope = scope

    def build_entry(self, matrix: sp.MatrixExpr, row: Constant, column: Constant = FIRST_INDEX) -> Node:
        """Return the entry of `matrix` at `row` and `column`."""
        coefficient, factors = self._split_factors(matrix)
        return multiply_nodes([self._translate_scalar(coefficient), self._multiply_factors(factors, row, column)])

    def build_trace(self, matrix: sp.MatrixExpr) -> Node:
        """Return the trace of `matrix`, which for a 1 × 1 matrix is its entry."""
        coefficient, factors = self._split_factors(matrix)
        index = self._create_index(matrix.rows)
        half_count = len(factors) // 2
        if half_count and factors[:half_count] == [factor.transpose() for factor in reversed(factors[half_count:])]:
            row = self._create_index(factors[half_count - 1].column_count)
            squares = apply_unary(sp.Pow, self._multiply_factors(factors[half_count:], row, index), 2)
            return multiply_nodes([self._translate_scalar(coefficient), squares], (*row.axes, *index.axes))
        return multiply_nodes(
            [self._translate_scalar(coefficient), self._multiply_factors(factors, index, index)], index.axes
        )

    def build_log_determinant(self, matrix: sp.MatrixExpr) -> Node:
        """Return the log-determinant of a product of positive scalars and positive definite matrices."""
        coefficient, factors = self._split_factors(matrix)
        terms = [(1.0, self._translate_scalar(matrix.rows * sp.log(coefficient)))]
        for factor in dict.fromkeys(factor._replace(is_transposed=False) for factor in factors):
            count = sum(other._replace(is_transposed=False) == factor for other in factors)
            terms.append((-count if factor.is_inverted else count, self._build_factor_log_determinant(factor)))
        return combine_linearly(terms)

    def _translate_scalar(self, expr: sp.Expr) -> Node:
        return self._scalars.translate_expression(expr, self._scope)

    def _create_index(self, size: sp.Expr) -> Constant:
        return FIRST_INDEX if size == 1 else self._scalars.create_full_index(size)

    def _split_factors(
        self, matrix: sp.MatrixExpr, is_transposed: bool = False, is_inverted: bool = False
    ) -> tuple[sp.Expr, list[_MatrixFactor]]:
        """Write `matrix`, transposed and inverted as stated, as a scalar times a product of factors."""
        if isinstance(matrix, sp.Transpose):
            return self._split_factors(matrix.arg, not is_transposed, is_inverted)
        if isinstance(matrix, sp.Inverse):
            return self._split_factors(matrix.arg, is_transposed, not is_inverted)
        if isinstance(matrix, sp.Identity):
            return sp.S.One, []
        if isinstance(matrix, sp.MatMul):
            coefficient, matrices = matrix.as_coeff_matrices()
            coefficient = 1 / coefficient if is_inverted else coefficient
            factors = []
            for part in matrices if is_transposed == is_inverted else reversed(matrices):
                part_coefficient, part_factors = self._split_factors(part, is_transposed, is_inverted)
                coefficient *= part_coefficient
                factors += part_factors
            return coefficient, factors
        is_named_square = isinstance(matrix, NAMED_ARRAY_TYPES) and matrix.rows == matrix.cols != 1
        if is_named_square and self._scalars.has_cholesky_factor(get_array_name(matrix)):
            first = _MatrixFactor(matrix, is_inverted, is_inverted, is_cholesky_factor=True)
            return sp.S.One, [first, first.transpose()]
        return sp.S.One, [_MatrixFactor(matrix, is_transposed, is_inverted)]

    def _multiply_factors(self, factors: list[_MatrixFactor], row: Constant, column: Constant) -> Node:
        if not factors:
            return compare_indices(row, column)
        inner_indices = [self._create_index(factor.column_count) for factor in factors[:-1]]
        index_pairs = pairwise([row, *inner_indices, column])
        entries = [self._build_factor_entry(factor, *pair) for factor, pair in zip(factors, index_pairs, strict=True)]
        return multiply_nodes(entries, tuple(axis for index in inner_indices for axis in index.axes))

    def _build_factor_entry(self, factor: _MatrixFactor, row: Constant, column: Constant) -> Node:
        if factor.is_transposed:
            return self._build_factor_entry(factor.transpose(), column, row)
        if factor.is_inverted:
            return self._build_inverse_entry(factor._replace(is_inverted=False), row, column)
        matrix = factor.matrix
        if factor.is_cholesky_factor:
            entries = self._select_factor_entries(matrix, row, column)
            return multiply_nodes([entries, compare_indices(row, column, np.greater_equal)])
        if isinstance(matrix, NAMED_ARRAY_TYPES):
            name = get_array_name(matrix)
            indices = [*self._get_leading_indices(matrix), row, column]
            return self._scalars.select_variable(name, indices[: len(self._scalars.get_shape(name))])
        match matrix:
            case sp.MatAdd():
                return add_nodes(*(self.build_entry(term, row, column) for term in matrix.args))
            case sp.ZeroMatrix() | sp.OneMatrix():
                return create_number(isinstance(matrix, sp.OneMatrix))
            case sp.DiagMatrix(args=(vector,)):
                return multiply_nodes([self.build_entry(vector, row), compare_indices(row, column)])
            case ListMatrix():
                return choose_item(
                    row, [choose_item(column, list(map(self._translate_scalar, items))) for items in matrix.args]
                )
            case Softmax(args=(vector,)):
                index = self._scalars.create_full_index(vector.rows)
                # The term 0·index gives the exponents that axis, even if they are equal.
                exponents = add_nodes(self.build_entry(vector, index), Constant(0.0 * index.value, index.axes))
                log_total = fold_constants(LogSumExp(exponents, *index.axes))
                return apply_unary(sp.exp, combine_linearly([(1, self.build_entry(vector, row)), (-1, log_total)]))
        raise ModelError(f"The matrix {text(matrix)} cannot be evaluated numerically.")

    def _get_leading_indices(self, matrix: sp.MatrixExpr) -> list[Constant]:
        if isinstance(matrix, sp.MatrixSymbol):
            return []
        return self._scalars.translate_indices(matrix.args[0], self._scope)

    def _select_factor_entries(self, matrix: sp.MatrixExpr, row: Constant, column: Constant) -> Node:
        indices = [*self._get_leading_indices(matrix), row, column]
        return self._scalars.select_cholesky_factor(get_array_name(matrix), indices)

    def _build_inverse_entry(self, factor: _MatrixFactor, row: Constant, column: Constant) -> Node:
        if isinstance(factor.matrix, sp.DiagMatrix):
            reciprocals = apply_unary(sp.Pow, self.build_entry(factor.matrix.args[0], row), -1)
            return multiply_nodes([reciprocals, compare_indices(row, column)])
        if is_full_index(row) and is_full_index(column) and row.axes != column.axes:
            return fold_constants(Inverse(self._build_factor_entry(factor, row, column), *row.axes, *column.axes))
        full_row, full_column = (self._scalars.create_full_index(size) for size in factor.matrix.shape)
        inverse = self._build_inverse_entry(factor, full_row, full_column)
        selectors = [compare_indices(row, full_row), compare_indices(column, full_column)]
        return multiply_nodes([inverse, *selectors], (*full_row.axes, *full_column.axes))

    def _build_factor_log_determinant(self, factor: _MatrixFactor) -> Node:
        matrix = factor.matrix
        row = self._scalars.create_full_index(matrix.rows)
        if factor.is_cholesky_factor:
            diagonal = self._select_factor_entries(matrix, row, row)
        elif isinstance(matrix, sp.DiagMatrix):
            diagonal = self.build_entry(matrix.args[0], row)
        else:
            column = self._scalars.create_full_index(matrix.cols)
            return fold_constants(LogDeterminant(self.build_entry(matrix, row, column), *row.axes, *column.axes))
        return multiply_nodes([apply_unary(sp.log, diagonal)], row.axes)
