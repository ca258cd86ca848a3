"""Sampling of matrices: small integer entries, the stated symmetry or definiteness, and their display."""

from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from itertools import groupby, product

import sympy as sp

from mlemap.symbolic.algebra.matrix_polynomials import is_generic_matrix
from mlemap.symbolic.array_nodes import IndexedMatrix
from mlemap.symbolic.matrix_nodes import (
    HessianMatrix,
    Invertible,
    MatrixDerivative,
    MatrixProperty,
    PositiveDefinite,
    PositiveSemidefinite,
    is_matrix_condition,
)
from mlemap.symbolic.mpmath_evaluator import CoordinateKey, get_coordinate_name
from mlemap.symbolic.nodes import MatrixSum, Row
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import find_subexpressions

IDENTITY_STAGE = 4  # Each positive-definite matrix is the identity, at which many inequalities are tight.
INTEGER_STAGE_COUNT = 20  # Later points, and those at other scales, have fractional entries.
SMALL_INTEGERS = (1, 2, 3, -1, -2, 0, 4)
CHOLESKY_DIAGONAL_VALUES = (1, 2)
CHOLESKY_OFF_DIAGONAL_VALUES = (1, -1, 2)

# A claim with one of these is refuted by matrices of small integers, with distinct sizes.
_MATRIX_ALGEBRA_TYPES = (
    sp.Trace,
    sp.Determinant,
    sp.MatPow,
    sp.DiagMatrix,
    HessianMatrix,
    MatrixDerivative,
    MatrixSum,
    MatrixProperty,
)


def find_integer_matrices(expr: sp.Basic) -> dict[str, sp.MatrixExpr]:
    """Return the named matrices of `expr` by name, if `expr` uses matrix algebra beyond products and transposes."""
    matrices = find_subexpressions(expr, sp.MatrixSymbol, Row, IndexedMatrix)
    if not expr.has(*_MATRIX_ALGEBRA_TYPES) and not any(matrix.is_square for matrix in matrices):
        return {}
    return {get_symbol_name(matrix): matrix for matrix in matrices}


def find_symmetric_matrices(expr: sp.Basic) -> dict[str, bool]:
    """Return the names that a condition in `expr` makes symmetric, and whether each is positive definite too."""
    is_definite_by_name: dict[str, bool] = {}
    for relation in filter(is_matrix_condition, find_subexpressions(expr, sp.Rel)):
        matrix = relation.lhs.matrix
        if isinstance(matrix, sp.Inverse):
            matrix = matrix.arg
        is_whole_array = isinstance(matrix, sp.MatrixSymbol) or is_generic_matrix(matrix)
        if is_whole_array and not isinstance(relation.lhs, Invertible):
            name = get_symbol_name(matrix)
            is_definite = isinstance(relation.lhs, PositiveDefinite | PositiveSemidefinite)
            is_definite_by_name[name] = is_definite or is_definite_by_name.get(name, False)
    return is_definite_by_name


def compute_gram_entry(key: tuple, get_factor_entry: Callable[[tuple], Fraction]) -> Fraction:
    """Return the entry `key` of LLᵀ for a lower-triangular L. That is positive definite whatever its order."""
    *selection, row, column = key
    products = (
        get_factor_entry((*selection, row, inner)) * get_factor_entry((*selection, column, inner))
        for inner in range(1, min(row, column) + 1)
    )
    return sum(products, Fraction())


def transpose_key(key: tuple) -> tuple:
    """Return the key of the entry that mirrors the entry `key` of a matrix."""
    *selection, row, column = key
    return *selection, column, row


def group_matrix_entries(entries: Mapping[CoordinateKey, str]) -> list[str]:
    """Return the formatted `entries` as one text for each name, if one is a matrix, which may lack a lower triangle."""
    if not any(isinstance(key, tuple) and len(key) > 2 for key in entries):
        return list(entries.values())
    texts = []
    for name, group in groupby(entries, key=get_coordinate_name):
        keys = list(group)
        if isinstance(keys[0], str):
            texts.append(entries[name])
        elif len(keys[0]) == 2:
            texts.append(_format_list(entries[key] for key in keys))
        else:
            rows, columns = (range(1, int(size) + 1) for size in keys[-1][1:])
            table = [[entries.get((name, i, j)) or entries[name, j, i] for j in columns] for i in rows]
            texts.append(_format_list(map(_format_list, table)))
    return texts


def _format_list(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def assemble_matrices(
    matrices: Iterable[sp.MatrixExpr], point: Mapping[CoordinateKey, Fraction], used_keys: Iterable[CoordinateKey]
) -> dict[str, sp.ImmutableMatrix]:
    """Return the whole value at `point` of each of `matrices` that has an entry among `used_keys`.

    The vectors x[i] are named x_1, x_2, and so on.
    """
    entry_keys: list[tuple] = sorted(key for key in used_keys if isinstance(key, tuple))
    values = {}
    for matrix in matrices:
        name = get_symbol_name(matrix)
        selection_length = 0 if isinstance(matrix, sp.MatrixSymbol) else len(matrix.args[0].indices)
        selections: dict[tuple, None] = dict.fromkeys(
            key[: selection_length + 1] for key in entry_keys if key[0] == name
        )
        if not selections or not all(size.is_Integer or size.is_Symbol for size in matrix.shape):
            continue
        shape = [int(size if size.is_Integer else point[size.name]) for size in matrix.shape]
        axes = [range(1, length + 1) for length, size in zip(shape, matrix.shape, strict=True) if size != 1]
        for selection in selections:
            keys: list[tuple] = [(*selection, *indices) for indices in product(*axes or [range(1, 2)])]
            entries = [sp.Rational(point[key]) for key in keys]
            values["_".join(map(str, selection))] = sp.ImmutableMatrix(*shape, entries)
    return values
