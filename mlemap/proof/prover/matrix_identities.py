"""Matrix rewrite rules that precede the expansion of a claim into entries, where an inverse can no longer cancel.

A matrix that a claim inverts is taken to be invertible, because a claim is judged where both of its sides have a value.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, permutations, zip_longest

import sympy as sp
from sympy.core.function import AppliedUndef

from mlemap.errors import ModelError
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.definiteness import Definiteness, infer_definiteness, is_invertible, is_positive_definite
from mlemap.symbolic.algebra.matrices import convert_to_index_notation
from mlemap.symbolic.algebra.matrix_calculus import UnsupportedDerivativeError, compute_gradient, differentiate_matrix
from mlemap.symbolic.algebra.matrix_polynomials import (
    build_product,
    cancel_inverses,
    expand_matrix,
    find_cancellation,
    normalize_matrix,
    split_square_factors,
)
from mlemap.symbolic.algebra.protocols import Monomial
from mlemap.symbolic.matrix_nodes import Invertible, MatrixDerivative, PositiveDefinite
from mlemap.symbolic.nodes import GradientVector, Norm, Optimization, Probability, Scalar
from mlemap.symbolic.relations import build_greater_than
from mlemap.symbolic.traversal import depends_on, find_subexpressions, map_arguments, replace_arguments, substitute
from mlemap.symbolic.unevaluated import UnevaluatedDiv, UnevaluatedPow

MAX_MULTIPLICATIONS = 3  # The depth of the search that multiplies an equation by invertible matrices.
MAX_CLEARED_INVERSES = 2
MAX_TRACE_ROTATIONS = 8

# An assumption such as symmetry holds at a point, and must not simplify a function before it is differentiated.
_OPAQUE_TYPES = (AppliedUndef, Probability, GradientVector, sp.Derivative, sp.IndexedBase)


def assume_matrix_properties(expr: sp.Basic, assumptions: Assumptions) -> Assumptions:
    """Add what `expr` presupposes, and what its structure proves but its normal form would no longer show."""
    inverted_matrices = [matrix for matrix in _find_inverted_matrices(expr) if not is_invertible(matrix, assumptions)]
    assumptions = assumptions.assume_relations(*map(Invertible.build_condition, inverted_matrices))
    definite_matrices = [
        determinant.arg
        for determinant in find_subexpressions(expr, sp.Determinant)
        if determinant.arg.has(sp.MatAdd) and is_positive_definite(determinant.arg, assumptions)
    ]
    return assumptions.assume_relations(*map(PositiveDefinite.build_condition, definite_matrices))


def find_invertibility_conditions(
    lines: sp.Basic, given: Sequence[sp.Rel], resolve_expression: Callable[[sp.Basic], sp.Basic]
) -> list[sp.Rel]:
    """Return the condition of invertibility for each matrix that `lines` invert, unless it follows from `given`.

    `lines` and `given` are as written, so that a matrix that cancels is found too. `resolve_expression` evaluates them.
    """
    constraints = [bound for problem in find_subexpressions(lines, Optimization) for bound in problem.constraints]
    powers = find_subexpressions(lines, UnevaluatedPow, sp.MatPow)
    operands = [power.args for power in powers if power.args[0].has(sp.MatrixExpr)]
    operands += [
        (quotient.args[1], sp.S.NegativeOne)
        for quotient in find_subexpressions(lines, UnevaluatedDiv)
        if quotient.args[1].has(sp.MatrixExpr)
    ]
    conditions: list[sp.Rel] = []
    empty_assumptions = Assumptions()
    for base, exponent in operands:
        with suppress(ModelError):  # The step that has a malformed line reports it.
            matrix = resolve_expression(base)
            if not (matrix.is_Matrix and resolve_expression(exponent).is_negative):
                continue
            relations = map(resolve_expression, (*given, *constraints, *conditions))
            if not is_invertible(matrix, empty_assumptions.assume_relations(*relations)):
                conditions.append(Invertible.build_condition(base))
    return conditions


def assume_quadratic_form_signs(expr: sp.Basic, assumptions: Assumptions) -> Assumptions:
    """Add the sign of each quadratic form and trace of a positive semidefinite matrix in `expr`."""
    conditions = []
    for scalar in find_subexpressions(expr, Scalar, sp.Trace):
        if definiteness := infer_definiteness(scalar.args[0], assumptions):
            value = convert_to_index_notation(simplify_matrices(scalar, assumptions))
            conditions.append(build_greater_than(value, 0, strict=definiteness == Definiteness.DEFINITE))
    return assumptions.assume_relations(*conditions)


def simplify_matrices(expr: sp.Basic, assumptions: Assumptions) -> sp.Basic:
    """Evaluate the derivatives of determinants and inverses in `expr`, and then cancel its inverses."""
    if not expr.has(sp.MatPow, sp.Determinant):
        return expr
    expr = _simplify_scalars(_evaluate_derivatives(expr, assumptions), assumptions)
    return normalize_matrix(expr, assumptions) if expr.is_Matrix else expr


def is_zero_matrix(matrix: sp.MatrixExpr, assumptions: Assumptions) -> bool:
    """Return whether `matrix` vanishes once it is multiplied by some of the matrices that it inverts."""
    return any(form.is_ZeroMatrix for form in _generate_equivalent_residuals([matrix], [], assumptions))


def follows_by_multiplication(premise: sp.Eq, conclusion: sp.Eq, assumptions: Assumptions) -> bool:
    """Return whether two matrix equations agree once transposed, or multiplied by invertible matrices and scalars."""
    residuals = [_build_residual(equation, assumptions) for equation in (premise, conclusion)]
    if None in residuals:
        return False
    premise_residual, conclusion_residual = residuals
    candidates = find_square_factors(sp.Tuple(*premise.args, *conclusion.args))
    candidates += map(sp.Transpose, tuple(candidates))
    multipliers = [matrix for matrix in candidates if is_invertible(matrix, assumptions)]
    # The two searches advance together, so that a short proof does not wait for either to finish.
    starts = [premise_residual, sp.Transpose(premise_residual)], [conclusion_residual]
    searches = [_generate_equivalent_residuals(start, multipliers, assumptions) for start in starts]
    consequences, sufficient_forms = set(), set()
    for consequence, sufficient_form in zip_longest(*searches):
        consequences.add(consequence)
        sufficient_forms.add(sufficient_form)
        if consequences & sufficient_forms - {None}:
            return True
    return False


def clear_inverses(equation: sp.Eq, unknown: sp.Expr) -> sp.MatrixExpr | None:
    """Return a residual with no inverse of `unknown` that vanishes wherever the matrix `equation` holds, or None."""
    assumptions = Assumptions()
    residual = _build_residual(equation, assumptions)
    if residual is None or not _inverts_variable(residual, unknown):
        return None
    forms = _generate_equivalent_residuals([residual], [], assumptions)
    return next((form for form in forms if not _inverts_variable(form, unknown)), None)


def find_square_factors(expr: sp.Basic) -> list[sp.MatrixExpr]:
    """Return the square names in `expr`, and the square sums and shortest square products that start a product."""
    matrices = find_subexpressions(expr, sp.MatrixSymbol)
    for product in find_subexpressions(expr, sp.MatMul):
        matrices += map(build_product, islice(split_square_factors(product.as_coeff_matrices()[1]), 1))
    return [matrix for matrix in dict.fromkeys(matrices) if matrix.is_square and matrix.rows != 1]


def generate_determinant_rewrites(expr: sp.Tuple, assumptions: Assumptions) -> Iterator[sp.Basic]:
    """Yield `expr` after one use of the matrix determinant lemma, det(A + UV) = det(A) det(I + VA⁻¹U).

    Also yield it with the inverses cleared from one determinant: det(A⁻¹ + B⁻¹) = det(B + A) / (det(A) det(B)).
    `expr` holds the sides of a claim, and nothing is yielded if they have the same determinants.
    """
    if len({frozenset(find_subexpressions(side, sp.Determinant)) for side in expr}) == 1:
        return
    matrices = [determinant.arg for determinant in find_subexpressions(expr, sp.Determinant)]
    for matrix in matrices:
        if (quotient := _clear_determinant_inverses(matrix, assumptions)) is not None:
            yield substitute(expr, {sp.Determinant(matrix): quotient})
    identities = [sp.Identity(size) for size in dict.fromkeys(matrix.rows for matrix in matrices)]
    for matrix, base in permutations(dict.fromkeys(matrices + identities), 2):
        if not isinstance(matrix, sp.MatAdd) or matrix.shape != base.shape:
            continue
        update = matrix - base
        if not isinstance(update, sp.MatMul) or not is_invertible(base, assumptions):
            continue
        coefficient, factors = update.as_coeff_matrices()
        for position, factor in enumerate(factors[1:], start=1):
            rotated_update = sp.MatMul(coefficient, *factors[position:], sp.Inverse(base), *factors[:position])
            if factor.rows == 1:
                ratio = 1 + coefficient * Scalar(sp.MatMul(*rotated_update.as_coeff_matrices()[1]))
            else:
                ratio = sp.Determinant(sp.MatAdd(sp.Identity(factor.rows), rotated_update))
            yield substitute(expr, {sp.Determinant(matrix): sp.Determinant(base) * ratio})


def _clear_determinant_inverses(matrix: sp.MatrixExpr, assumptions: Assumptions) -> sp.Expr | None:
    if isinstance(matrix, sp.Inverse):
        quotient = _clear_determinant_inverses(matrix.arg, assumptions)
        return None if quotient is None else 1 / quotient
    for left, right in permutations(_find_inverted_matrices(matrix)[:MAX_CLEARED_INVERSES], 2):
        if left.shape == matrix.shape == right.shape:
            product = normalize_matrix(sp.MatMul(left, matrix, right), assumptions)
            if not product.has(sp.MatPow):
                return sp.Determinant(product) / (sp.Determinant(left) * sp.Determinant(right))
    return None


def _inverts_variable(expr: sp.Basic, variable: sp.Expr) -> bool:
    return depends_on(sp.Tuple(*_find_inverted_matrices(expr)), [variable])


def _find_inverted_matrices(expr: sp.Basic) -> list[sp.MatrixExpr]:
    """Return the matrices that must be invertible for `expr` to have a value, apart from those of bound variables."""
    if isinstance(expr, sp.Piecewise | sp.Limit | sp.Integral):
        return []
    matrices = [matrix for argument in expr.args for matrix in _find_inverted_matrices(argument)]
    if isinstance(expr, Optimization):
        return [matrix for matrix in matrices if not depends_on(matrix, expr.variables)]
    if isinstance(expr, sp.MatPow) and expr.exp.is_negative:
        matrices.append(expr.base)
    return list(dict.fromkeys(matrices))


def _evaluate_derivatives(expr: sp.Basic, assumptions: Assumptions) -> sp.Basic:
    if not expr.has(GradientVector, sp.Derivative):
        return expr
    expr = map_arguments(lambda argument: _evaluate_derivatives(argument, assumptions), expr)
    with suppress(UnsupportedDerivativeError):  # The derivative is then taken in entries.
        if isinstance(expr, MatrixDerivative):
            return differentiate_matrix(*expr.args)
        if type(expr) is GradientVector and expr.args[1].is_Matrix:
            return compute_gradient(expr.args[0], expr.args[1], assumptions)
        if isinstance(expr, sp.Derivative) and all(isinstance(variable, sp.Symbol) for variable in expr.variables):
            result = expr.expr
            for variable in expr.variables:
                result = Scalar(compute_gradient(result, variable, assumptions))
            return result
    return expr


def _simplify_scalars(expr: sp.Basic, assumptions: Assumptions) -> sp.Basic:
    """Cancel the inverses in each 1 × 1 product, trace and Euclidean norm in `expr`."""
    if isinstance(expr, _OPAQUE_TYPES) or not expr.has(sp.MatPow):
        return expr
    arguments = [_simplify_scalars(argument, assumptions) for argument in expr.args]
    if isinstance(expr, sp.exp | sp.Mul) and not expr.is_Matrix and expr.has(sp.exp):
        return expr.func(*arguments, evaluate=False)  # Evaluation would query each nested sum in the exponent.
    expr = replace_arguments(expr, arguments)
    if isinstance(expr, Scalar | sp.Trace):
        return _simplify_trace(expr.args[0], assumptions)
    if isinstance(expr, Norm) and expr.args[0].is_Matrix:
        return Norm(normalize_matrix(expr.args[0], assumptions), expr.args[1])
    return expr


def _simplify_trace(matrix: sp.MatrixExpr, assumptions: Assumptions) -> sp.Expr:
    terms = cancel_inverses(expand_matrix(matrix, assumptions), assumptions)
    return sp.Add(
        *(coefficient * _cancel_cyclically(monomial, matrix.rows, assumptions) for monomial, coefficient in terms)
    )


def _cancel_cyclically(
    monomial: Monomial, size: sp.Expr, assumptions: Assumptions, remaining_rotations: int = MAX_TRACE_ROTATIONS
) -> sp.Expr:
    """Return the trace of `monomial`, of order `size`, with the inverses cancelled that tr(AB) = tr(BA) can reach."""
    for position in range(len(monomial) if remaining_rotations else 0):
        terms = find_cancellation(monomial[position:] + monomial[:position], assumptions)
        if terms is not None:
            rotated_size = monomial[position].rows
            return sp.Add(
                *(
                    coefficient * _cancel_cyclically(other, rotated_size, assumptions, remaining_rotations - 1)
                    for other, coefficient in terms
                )
            )
    product = build_product(monomial, size=size)
    return Scalar(product) if size == 1 else sp.Trace(product)


def _build_residual(equation: sp.Eq, assumptions: Assumptions) -> sp.MatrixExpr | None:
    """Return the difference of the sides of `equation`, or None unless it is an equation between matrices."""
    terms = [sp.MatMul(sign, side) for sign, side in zip((1, -1), equation.args, strict=True) if side.is_Matrix]
    if not terms or not all(side.is_Matrix or side == 0 for side in equation.args):
        return None
    return simplify_matrices(sp.MatAdd(*terms), assumptions)


def _generate_equivalent_residuals(
    residuals: list[sp.MatrixExpr], invertible_matrices: list[sp.MatrixExpr], assumptions: Assumptions
) -> Iterator[sp.MatrixExpr]:
    """Yield normal forms that are zero exactly if the equivalent `residuals` are, by a breadth-first search."""
    visited_forms = set()
    queue = deque((residual, 0) for residual in residuals)
    while queue:
        matrix, depth = queue.popleft()
        form = _make_monic(matrix, assumptions)
        if form in visited_forms:
            continue
        visited_forms.add(form)
        yield form
        if depth < MAX_MULTIPLICATIONS:
            queue += ((product, depth + 1) for product in _cancel_outer_factors(form, invertible_matrices, assumptions))


def _make_monic(matrix: sp.MatrixExpr, assumptions: Assumptions) -> sp.MatrixExpr:
    """Return the normal form of `matrix`, divided by its first coefficient that is provably nonzero."""
    coefficients = assumptions.get_matrix_form(matrix).values()
    divisor = next((value for value in coefficients if 0 not in assumptions.get_signs(value)), sp.S.One)
    return normalize_matrix(sp.MatMul(1 / divisor, normalize_matrix(matrix, assumptions)), assumptions)


def _cancel_outer_factors(
    matrix: sp.MatrixExpr, invertible_matrices: list[sp.MatrixExpr], assumptions: Assumptions
) -> Iterator[sp.MatrixExpr]:
    """Yield `matrix` times each inverse that would cancel the first or last factors of one of its terms."""
    monomials = [monomial for monomial in assumptions.get_matrix_form(matrix) if monomial]
    inverses = [monomial[end] for monomial in monomials for end in (0, -1) if isinstance(monomial[end], sp.Inverse)]
    for factor in dict.fromkeys([*inverses, *invertible_matrices]):
        leading_monomial = next(iter(assumptions.get_matrix_form(factor)), ())
        length = len(leading_monomial)
        if length and any(monomial[:length] == leading_monomial for monomial in monomials):
            yield sp.MatMul(sp.Inverse(factor), matrix)
        if any(monomial[-length:] == leading_monomial for monomial in monomials):
            yield sp.MatMul(matrix, sp.Inverse(factor))
