"""The rules of the scalar normal form for determinants, and for the entries of inverses and symmetric matrices."""

import sympy as sp

from mlemap.symbolic.algebra.definiteness import is_invertible, is_symmetric
from mlemap.symbolic.algebra.matrices import build_matrix_entry, create_fresh_index
from mlemap.symbolic.algebra.matrix_polynomials import (
    build_product,
    is_symmetric_array,
    normalize_matrix,
    split_content,
    split_square_factors,
)
from mlemap.symbolic.algebra.protocols import AssumptionQueries
from mlemap.symbolic.matrix_nodes import Cofactor, InverseEntry, SymmetricEntry
from mlemap.symbolic.nodes import build_reduction
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import get_structural_key


def normalize_determinant(determinant: sp.Determinant, assumptions: AssumptionQueries) -> sp.Expr:
    """Split the determinant of a product, an inverse, a multiple or a diagonal matrix, and drop a transpose."""
    matrix = determinant.arg
    value = _split_determinant(matrix)
    if value is None:
        forms = (split_content(form, assumptions) for form in (matrix, sp.Transpose(matrix)))
        content, primitive_part = min(forms, key=lambda form: get_structural_key(form[1]))
        value = _split_determinant(primitive_part)
        value = content**matrix.rows * (sp.Determinant(primitive_part) if value is None else value)
    return value if value == determinant else assumptions.get_normal_form(value)


def normalize_inverse_entry(entry: InverseEntry, assumptions: AssumptionQueries) -> sp.Expr:
    """Normalize the inverted matrix. Of an entry of M⁻¹ and the equal entry of (Mᵀ)⁻¹, choose one canonically."""
    matrix, row, column = entry.args
    inverse = normalize_matrix(sp.Inverse(matrix), assumptions)
    if inverse != sp.Inverse(matrix):
        return assumptions.get_normal_form(build_matrix_entry(inverse, row, column))
    if isinstance(matrix, sp.DiagMatrix):
        return assumptions.get_normal_form(sp.KroneckerDelta(row, column) / build_matrix_entry(matrix, row, row))
    if is_symmetric(matrix, assumptions):
        return SymmetricEntry(entry)
    transposed_form = normalize_matrix(sp.Transpose(inverse), assumptions)
    coefficient, product = transposed_form.as_coeff_mmul()
    transposed_inverse, *other_factors = product.args
    if not other_factors and get_structural_key(transposed_inverse) < get_structural_key(inverse):
        return assumptions.get_normal_form(coefficient * build_matrix_entry(transposed_inverse, column, row))
    return entry


def normalize_cofactor(cofactor: Cofactor, assumptions: AssumptionQueries) -> sp.Expr:
    """Apply Cramer's rule if the matrix is provably invertible."""
    matrix, row, column = cofactor.args
    if not is_invertible(matrix, assumptions):
        return cofactor
    return assumptions.get_normal_form(sp.Determinant(matrix) * InverseEntry(matrix, column, row))


def normalize_array_entry(entry: sp.Indexed, assumptions: AssumptionQueries) -> sp.Expr:
    """Mark an entry of a matrix that is assumed to be symmetric."""
    if is_symmetric_array(get_symbol_name(entry), len(entry.indices), assumptions):
        return SymmetricEntry(entry)
    return entry


def _split_determinant(matrix: sp.MatrixExpr) -> sp.Expr | None:
    """Return the determinant in terms of the operands of `matrix`, or None if no rule applies to its root."""
    if isinstance(matrix, sp.Identity):
        return sp.S.One
    if isinstance(matrix, sp.ZeroMatrix):
        return sp.S.Zero
    if matrix.rows == 1:
        return build_matrix_entry(matrix, sp.S.One, sp.S.One)
    if isinstance(matrix, sp.Transpose):
        return sp.Determinant(matrix.arg)
    if isinstance(matrix, sp.MatPow) and matrix.exp.is_integer:
        return sp.Determinant(matrix.base) ** matrix.exp
    if isinstance(matrix, sp.DiagMatrix):
        index = create_fresh_index()
        return build_reduction(sp.Product, build_matrix_entry(matrix, index, index), (index, 1, matrix.rows))
    if isinstance(matrix, sp.MatMul):
        coefficient, factors = matrix.as_coeff_matrices()
        runs = list(split_square_factors(factors))
        if coefficient != 1 or len(runs) > 1:
            return coefficient**matrix.rows * sp.Mul(*(sp.Determinant(build_product(run)) for run in runs))
    return None
