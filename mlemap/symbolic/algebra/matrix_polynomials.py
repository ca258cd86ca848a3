"""A normal form for matrix expressions: polynomials in non-commuting atoms, with scalar coefficients.

An atom is a named matrix or its transpose, an inverse, a sum over an index, or a node with no rule here. Transposes
are moved onto the names, and dropped from symmetric ones. An inverse is assumed to exist, and cancels against its own
operand: if M = L + R, where L is the leading monomial, then M⁻¹L becomes I − M⁻¹R, and LM⁻¹ becomes I − RM⁻¹. These
rules terminate, because R precedes L in the degree-lexicographic order. Equal matrices may still differ in form.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce, singledispatch
from itertools import product

import sympy as sp

from mlemap.errors import TooLarge
from mlemap.symbolic.algebra.matrices import create_fresh_index
from mlemap.symbolic.algebra.polynomials import collect_coefficients, factorize_expression, multiply_powers
from mlemap.symbolic.algebra.protocols import AssumptionQueries, MatrixPolynomial, Monomial
from mlemap.symbolic.array_nodes import IndexedMatrix
from mlemap.symbolic.limits import MAX_TERMS
from mlemap.symbolic.matrix_nodes import HessianMatrix, Invertible, is_matrix_condition
from mlemap.symbolic.nodes import MatrixSum, Scalar, build_reduction
from mlemap.symbolic.traversal import depends_on, get_structural_key, substitute

MAX_EXPANDED_POWER = 6
_SUM_INDEX_PREFIX = "_s"

type Term = tuple[Monomial, sp.Expr]  # (monomial, coefficient)


def compute_matrix_form(matrix: sp.MatrixExpr, assumptions: AssumptionQueries) -> MatrixPolynomial:
    """Return the normal form of `matrix`. `Assumptions.get_matrix_form` is the cached entry point."""
    expand = _apply_linearity if isinstance(matrix, MatrixSum) else expand_matrix
    terms = cancel_inverses(expand(matrix, assumptions), assumptions)
    return _collect_terms((_extract_scalars(*term) for term in terms), assumptions)


def build_matrix(polynomial: MatrixPolynomial, shape: tuple[sp.Expr, sp.Expr]) -> sp.MatrixExpr:
    """Return `polynomial` as a matrix expression, with no simplification by SymPy."""
    terms = [build_product(*term, size=shape[0]) for term in polynomial.items()]
    if not terms:
        return sp.ZeroMatrix(*shape)
    return terms[0] if len(terms) == 1 else sp.MatAdd(*terms)


def build_product(monomial: Monomial, coefficient: sp.Expr = sp.S.One, size: sp.Expr = sp.S.One) -> sp.MatrixExpr:
    """Return `coefficient` times the product of `monomial`. The empty product is the identity of order `size`."""
    factors = list(monomial or [sp.Identity(size)])
    if coefficient != 1:
        factors.insert(0, coefficient)
    return factors[0] if len(factors) == 1 else sp.MatMul(*factors)


def normalize_matrix(matrix: sp.MatrixExpr, assumptions: AssumptionQueries) -> sp.MatrixExpr:
    """Return the normal form of `matrix`, as a matrix expression."""
    return build_matrix(assumptions.get_matrix_form(matrix), matrix.shape)


def are_matrices_equal(left: sp.MatrixExpr, right: sp.MatrixExpr, assumptions: AssumptionQueries) -> bool:
    """Return whether `left` and `right` have the same shape and the same normal form."""
    return left.shape == right.shape and assumptions.get_matrix_form(left) == assumptions.get_matrix_form(right)


def split_content(matrix: sp.MatrixExpr, assumptions: AssumptionQueries) -> tuple[sp.Expr, sp.MatrixExpr]:
    """Return (c, M), where `matrix` = c M, c is positive, and M is the same for all positive multiples of `matrix`."""
    polynomial = assumptions.get_matrix_form(matrix)
    for coefficient in polynomial.values():
        if sign := assumptions.get_known_sign(coefficient):
            content = sign * coefficient
            scaled_terms = ((monomial, value / content) for monomial, value in polynomial.items())
            return content, build_matrix(_collect_terms(scaled_terms, assumptions), matrix.shape)
    return sp.S.One, build_matrix(polynomial, matrix.shape)


def split_square_factors(factors: Iterable[sp.MatrixExpr]) -> Iterator[Monomial]:
    """Split the factors of a square product into the shortest runs whose products are square."""
    run: Monomial = ()
    for factor in factors:
        run += (factor,)
        if run[0].rows == factor.cols:
            yield run
            run = ()


def is_symmetric_array(name: str, index_count: int, assumptions: AssumptionQueries) -> bool:
    """Return whether an assumption makes the array `name` symmetric in the last two of its `index_count` indices."""
    for relation in assumptions.relations:
        if not is_matrix_condition(relation) or isinstance(relation.lhs, Invertible):
            continue
        matrix = relation.lhs.matrix
        if isinstance(matrix, sp.Inverse):
            matrix = matrix.arg
        is_whole_array = isinstance(matrix, sp.MatrixSymbol) or is_generic_matrix(matrix)
        if is_whole_array and (matrix.name, _count_indices(matrix)) == (name, index_count):
            return True
    return False


def is_generic_matrix(matrix: sp.MatrixExpr) -> bool:
    """Return whether `matrix` is S[k] with a free index k, so that a condition on it holds for every matrix of S."""
    if not isinstance(matrix, IndexedMatrix):
        return False
    indices = matrix.args[0].indices
    return all(index.is_Symbol for index in indices) and len(set(indices)) == len(indices)


def cancel_inverses(terms: Iterable[Term], assumptions: AssumptionQueries) -> list[Term]:
    """Rewrite `terms` until no inverse is adjacent to the leading monomial of its operand."""
    pending_terms = list(terms)
    reduced_terms: list[Term] = []
    for _ in range(MAX_TERMS):
        if not pending_terms:
            return reduced_terms
        monomial, coefficient = pending_terms.pop()
        replacement = find_cancellation(monomial, assumptions)
        if replacement is None:
            reduced_terms.append((monomial, coefficient))
        else:
            pending_terms += [(new_monomial, coefficient * factor) for new_monomial, factor in replacement]
    raise _build_size_error()


def find_cancellation(monomial: Monomial, assumptions: AssumptionQueries) -> list[Term] | None:
    """Return the terms that replace `monomial` after one cancellation of an inverse, or None if there is none."""
    inverses = [(position, atom) for position, atom in enumerate(monomial) if isinstance(atom, sp.Inverse)]
    for position, inverse in sorted(inverses, key=lambda item: len(assumptions.get_matrix_form(item[1].arg))):
        for pattern, offset, replacement in _generate_cancellation_rules(inverse, assumptions):
            start = position - offset
            if start >= 0 and monomial[start : start + len(pattern)] == pattern:
                before, after = monomial[:start], monomial[start + len(pattern) :]
                return [(before + middle + after, coefficient) for middle, coefficient in replacement]
    return None


def _generate_cancellation_rules(
    inverse: sp.Inverse, assumptions: AssumptionQueries
) -> Iterator[tuple[Monomial, int, list[Term]]]:
    """Yield each product that `inverse` cancels in, the position of `inverse` in it, and the terms that replace it.

    With M = L + R for a single atom L, the rule for M⁻¹L overlaps with LL⁻¹ = I. That gives a rule for M⁻¹RL⁻¹ too.
    """
    terms = list(assumptions.get_matrix_form(inverse.arg).items())
    if not terms or not terms[0][0] or 0 in assumptions.get_signs(terms[0][1]):
        return
    yield from _solve_for_leading_product(inverse, terms, terms, ())
    (first_atom, *other_atoms), coefficient = terms[0]
    if other_atoms or len(terms) == 1 or not terms[1][0] or 0 in assumptions.get_signs(terms[1][1]):
        return
    multiplier = first_atom.arg if isinstance(first_atom, sp.Inverse) else sp.Inverse(first_atom)
    if not isinstance(multiplier, sp.MatAdd | sp.MatMul):
        right_terms = [((*monomial, multiplier), value) for monomial, value in terms[1:]] + [((), coefficient)]
        left_terms = [((multiplier, *monomial), value) for monomial, value in terms[1:]] + [((), coefficient)]
        yield from _solve_for_leading_product(inverse, right_terms, left_terms, (multiplier,))


def _solve_for_leading_product(
    inverse: sp.Inverse, right_terms: list[Term], left_terms: list[Term], product_value: Monomial
) -> Iterator[tuple[Monomial, int, list[Term]]]:
    """Solve `inverse` · `right_terms` = `product_value`, and then `left_terms` · `inverse` = it, for the first term."""
    for is_on_right, terms in ((True, right_terms), (False, left_terms)):
        products = [((inverse, *monomial) if is_on_right else (*monomial, inverse), value) for monomial, value in terms]
        (pattern, coefficient), *other_products = products
        replacement = [(monomial, -value / coefficient) for monomial, value in other_products]
        yield pattern, 0 if is_on_right else len(pattern) - 1, [(product_value, 1 / coefficient), *replacement]


@singledispatch
def expand_matrix(matrix: sp.MatrixExpr, assumptions: AssumptionQueries) -> list[Term]:
    """Return `matrix` as a sum of products of atoms. A node type with no registered rule is an atom."""
    return [((matrix,), sp.S.One)]


@expand_matrix.register(sp.Identity)
def _expand_identity(matrix: sp.Identity, assumptions: AssumptionQueries) -> list[Term]:
    return [((), sp.S.One)]


@expand_matrix.register(sp.ZeroMatrix)
def _expand_zero(matrix: sp.ZeroMatrix, assumptions: AssumptionQueries) -> list[Term]:
    return []


@expand_matrix.register(sp.MatAdd)
def _expand_add(matrix: sp.MatAdd, assumptions: AssumptionQueries) -> list[Term]:
    return [term for operand in matrix.args for term in expand_matrix(operand, assumptions)]


@expand_matrix.register(sp.MatMul)
def _expand_mul(matrix: sp.MatMul, assumptions: AssumptionQueries) -> list[Term]:
    coefficient, factors = matrix.as_coeff_matrices()
    return _multiply_sums([[((), coefficient)], *(expand_matrix(factor, assumptions) for factor in factors)])


@expand_matrix.register(sp.MatPow)
def _expand_power(matrix: sp.MatPow, assumptions: AssumptionQueries) -> list[Term]:
    if not matrix.exp.is_Integer or abs(matrix.exp) > MAX_EXPANDED_POWER:
        return [((matrix,), sp.S.One)]
    base = _expand_inverse(matrix.base, assumptions) if matrix.exp < 0 else expand_matrix(matrix.base, assumptions)
    return _multiply_sums([base] * abs(int(matrix.exp)))


@expand_matrix.register(sp.Transpose)
def _expand_transpose(matrix: sp.Transpose, assumptions: AssumptionQueries) -> list[Term]:
    terms = []
    for monomial, coefficient in expand_matrix(matrix.arg, assumptions):
        transposed_atoms = (_transpose_atom(atom, assumptions) for atom in reversed(monomial))
        terms += _multiply_sums([[((), coefficient)], *transposed_atoms])
    return terms


@expand_matrix.register(MatrixSum)
def _expand_indexed_sum(matrix: MatrixSum, assumptions: AssumptionQueries) -> list[Term]:
    return list(assumptions.get_matrix_form(matrix).items())  # Cached, unlike a summand with a fresh index.


def _apply_linearity(matrix: MatrixSum, assumptions: AssumptionQueries) -> list[Term]:
    """Apply linearity, and move the factors that are free of the index out of the sum."""
    summand, (original_index, first, last) = matrix.args
    index = create_fresh_index()
    terms = []
    for monomial, coefficient in assumptions.get_matrix_form(substitute(summand, {original_index: index})).items():
        positions = [position for position, atom in enumerate(monomial) if depends_on(atom, [index])]
        if not positions:
            terms.append((monomial, build_reduction(sp.Sum, coefficient, (index, first, last))))
            continue
        start, stop = positions[0], positions[-1] + 1
        for weight, constant in collect_coefficients(assumptions.get_normal_form(coefficient), [index]).items():
            body = build_product(monomial[start:stop], weight)
            canonical_index = sp.Symbol(f"{_SUM_INDEX_PREFIX}{_compute_sum_depth(body)}", integer=True, positive=True)
            atom = MatrixSum(substitute(body, {index: canonical_index}), sp.Tuple(canonical_index, first, last))
            terms.append(((*monomial[:start], atom, *monomial[stop:]), constant))
    return terms


def _compute_sum_depth(expr: sp.Basic) -> int:
    return max(map(_compute_sum_depth, expr.args), default=0) + isinstance(expr, MatrixSum)


def _expand_inverse(matrix: sp.MatrixExpr, assumptions: AssumptionQueries) -> list[Term]:
    """Return the terms of the inverse of `matrix`. Each square factor of an invertible product is invertible."""
    polynomial = assumptions.get_matrix_form(matrix)
    if len(polynomial) == 1:
        ((monomial, coefficient),) = polynomial.items()
        inverses = [
            expand_matrix(run[0].arg, assumptions)
            if len(run) == 1 and isinstance(run[0], sp.Inverse)
            else [((sp.Inverse(build_product(run)),), sp.S.One)]
            for run in split_square_factors(monomial)
        ]
        return _multiply_sums([[((), 1 / coefficient)], *reversed(inverses)])
    content, primitive_part = split_content(matrix, assumptions)
    if assumptions.get_known_sign(next(iter(polynomial.values()), sp.S.Zero)) < 0:
        content, primitive_part = -content, normalize_matrix(sp.MatMul(-1, primitive_part), assumptions)
    return [((sp.Inverse(primitive_part),), 1 / content)]


def _transpose_atom(atom: sp.MatrixExpr, assumptions: AssumptionQueries) -> list[Term]:
    if isinstance(atom, sp.Inverse):
        return _expand_inverse(sp.Transpose(atom.arg), assumptions)
    if isinstance(atom, MatrixSum):
        return expand_matrix(MatrixSum(sp.Transpose(atom.args[0]), atom.args[1]), assumptions)
    if isinstance(atom, sp.Transpose | sp.OneMatrix):
        return [((atom.T,), sp.S.One)]
    return [((atom if _is_symmetric_atom(atom, assumptions) else sp.Transpose(atom),), sp.S.One)]


def _is_symmetric_atom(atom: sp.MatrixExpr, assumptions: AssumptionQueries) -> bool:
    if isinstance(atom, sp.MatrixSymbol | IndexedMatrix):
        return is_symmetric_array(atom.name, _count_indices(atom), assumptions)
    return isinstance(atom, sp.DiagMatrix | HessianMatrix)


def _count_indices(matrix: sp.MatrixSymbol | IndexedMatrix) -> int:
    """Return the number of indices of an entry of the square `matrix`."""
    return 2 + (len(matrix.args[0].indices) if isinstance(matrix, IndexedMatrix) else 0)


def _multiply_sums(factors: Iterable[list[Term]]) -> list[Term]:
    def multiply_pair(left: list[Term], right: list[Term]) -> list[Term]:
        if len(left) * len(right) > MAX_TERMS:
            raise _build_size_error()
        return [(first[0] + second[0], first[1] * second[1]) for first, second in product(left, right)]

    return reduce(multiply_pair, factors, [((), sp.S.One)])


def _extract_scalars(monomial: Monomial, coefficient: sp.Expr) -> Term:
    """Move each 1 × 1 run of factors into the coefficient: u vᵀ u vᵀ is (vᵀu) u vᵀ."""
    remaining_atoms: list[sp.MatrixExpr] = []
    start = None
    for atom in monomial:
        if atom.rows == 1:
            start = len(remaining_atoms)
        remaining_atoms.append(atom)
        if atom.cols == 1 and start is not None:
            coefficient *= Scalar(build_product(tuple(remaining_atoms[start:])))
            del remaining_atoms[start:]
            start = None
    return tuple(remaining_atoms), coefficient


def _collect_terms(terms: Iterable[Term], assumptions: AssumptionQueries) -> MatrixPolynomial:
    """Add the coefficients of equal monomials, and reduce each to lowest terms. The leading monomial comes first."""
    coefficients: dict[Monomial, list[sp.Expr]] = defaultdict(list)
    for monomial, coefficient in terms:
        coefficients[monomial].append(coefficient)
    polynomial = {}
    for monomial in sorted(coefficients, key=_get_monomial_sort_key, reverse=True):
        total = multiply_powers(factorize_expression(assumptions.get_normal_form(sp.Add(*coefficients[monomial]))))
        if total != 0:
            polynomial[monomial] = total
    return polynomial


def _get_monomial_sort_key(monomial: Monomial) -> tuple[int, list[str]]:
    return len(monomial), list(map(get_structural_key, monomial))


def _build_size_error() -> TooLarge:
    return TooLarge(f"The matrix expression is too large to handle: it expands to over {MAX_TERMS:,} terms.")
