"""Convert SymPy's sums, products and powers to unevaluated operations, in conventional mathematical order."""

import sympy as sp

from mlemap.symbolic.label_nodes import LabelIndicator
from mlemap.symbolic.matrix_nodes import Hessian, HessianMatrix, MatrixDerivative, is_matrix_condition
from mlemap.symbolic.nodes import (
    REDUCTION_TYPES,
    UNDEFINED_FUNCTION_TYPES,
    Dot,
    Gradient,
    GradientVector,
    MatrixSum,
    Norm,
    NormalizingConstant,
    Row,
    Scalar,
    build_reduction,
)
from mlemap.symbolic.powers import split_power
from mlemap.symbolic.unevaluated import (
    UnevaluatedAdd,
    UnevaluatedDiagonal,
    UnevaluatedDiv,
    UnevaluatedMul,
    UnevaluatedNeg,
    UnevaluatedPow,
    UnevaluatedTrace,
    UnevaluatedTranspose,
    multiply_factors,
)

type SortKey = tuple[object, ...]

# Factors that are printed after a fraction instead of in its numerator: (1/n) Σ x, not (Σ x)/n.
_TRAILING_TYPES = (
    sp.exp,
    sp.log,
    sp.loggamma,
    sp.Sum,
    sp.Product,
    sp.Integral,
    NormalizingConstant,
    sp.MatrixExpr,
    Norm,
    sp.Trace,
)
_FACTOR_TYPE_ORDER = (sp.Symbol, sp.Indexed, sp.Add, sp.Abs, sp.Function, sp.Expr)


def arrange_expression(expr: sp.Basic) -> sp.Basic:
    """Return `expr` with its root in the form in which it is printed. The printers arrange the operands in turn."""
    if isinstance(expr, sp.MatMul):
        return _arrange_matrix_product(expr)
    if isinstance(expr, sp.Transpose):
        return UnevaluatedTranspose(expr.arg)
    if isinstance(expr, sp.MatPow):
        return UnevaluatedPow(*expr.args)
    if isinstance(expr, Scalar | NormalizingConstant):
        return arrange_expression(expr.args[0])
    if isinstance(expr, sp.Trace):
        return UnevaluatedTrace(expr.arg)
    if isinstance(expr, sp.DiagMatrix):
        return UnevaluatedDiagonal(*expr.args)
    if is_matrix_condition(expr):
        return expr.lhs
    if isinstance(expr, HessianMatrix):
        return Hessian(*expr.args)
    if isinstance(expr, MatrixDerivative):
        return sp.Derivative(*expr.args)
    if isinstance(expr, GradientVector):
        return Gradient(*expr.args)
    if isinstance(expr, Row):
        return expr.args[0]
    if isinstance(expr, MatrixSum):
        return build_reduction(sp.Sum, *expr.args)
    if isinstance(expr, sp.MatAdd) and all(map(_is_transposed_vector, expr.args)):  # (x − μ)ᵀ, which SymPy expands.
        return UnevaluatedTranspose(expr.T)
    if isinstance(expr, sp.Add):
        return _arrange_sum(expr)
    if isinstance(expr, sp.Mul):
        return arrange_expression(_arrange_product(expr))
    if isinstance(expr, sp.Pow):
        return _arrange_power(expr)
    if isinstance(expr, sp.Number) and expr.is_negative:
        return UnevaluatedNeg(-expr)
    return expr


def canonicalize_sign(difference: sp.Expr) -> sp.Expr:
    """Return `difference` or its negation, such as x − μ for μ − x. Use it only where the sign has no effect."""
    if not difference.is_Add:
        return difference
    leading_term = min(difference.args, key=_get_difference_sort_key)
    return -difference if _has_minus_sign(leading_term) else difference


def _arrange_sum(expr: sp.Add) -> sp.Expr:
    fraction = _combine_over_common_denominator(expr)
    if fraction is not None:
        return fraction
    terms = sorted(expr.args, key=_get_term_sort_key)
    if len(terms) == 2 and terms[1] == 1 and not isinstance(terms[0], sp.Symbol | sp.Indexed):  # 1 + exp(z), but n + 1.
        terms.reverse()
    return UnevaluatedAdd(*(UnevaluatedNeg(-term) if _has_minus_sign(term) else term for term in terms))


def _is_transposed_vector(term: sp.MatrixExpr) -> bool:
    _, product = term.as_coeff_mmul()
    return len(product.args) == 1 and isinstance(product.args[0], sp.Transpose) and term.rows == 1


def _arrange_matrix_product(expr: sp.MatMul) -> sp.Expr:
    coefficient, matrices = expr.as_coeff_matrices()
    if coefficient.could_extract_minus_sign():
        return UnevaluatedNeg(-expr)
    if coefficient == 1:
        return UnevaluatedMul(*matrices)
    return UnevaluatedMul(coefficient, *matrices)


def _arrange_product(expr: sp.Expr) -> sp.Expr:
    coefficient, rest = expr.as_coeff_Mul()
    if coefficient.is_negative:
        return UnevaluatedNeg(-expr)
    factors = list(sp.Mul.make_args(rest))
    if rest.is_Mul:
        for factor in factors:
            if _is_mostly_negative_sum(factor):  # −(a + 1) b, not (−a − 1) b.
                negated_factors = (-other if other == factor else other for other in factors)
                return UnevaluatedNeg(sp.Mul(coefficient, *negated_factors))
    for index, factor in enumerate(factors):
        # (ν + 1)/(2n), with no fraction in the numerator.
        if factor.is_Add and _combine_over_common_denominator(factor) is not None:
            content, factors[index] = factor.primitive()
            coefficient *= content
    numerator, denominator = _split_numerator_denominator(coefficient, _merge_absolute_powers(factors))
    trailing_factors = _select_trailing_factors(numerator, denominator)
    leading_factors = [factor for factor in numerator if factor not in trailing_factors]
    if denominator:
        leading_factors = [UnevaluatedDiv(multiply_factors(leading_factors), multiply_factors(denominator))]
    return multiply_factors(leading_factors + trailing_factors)


def _arrange_power(expr: sp.Pow) -> sp.Expr:
    if expr.exp.is_Rational and expr.exp < 0:
        return _arrange_product(expr)
    base = canonicalize_sign(expr.base) if expr.exp.is_even else expr.base
    return UnevaluatedPow(base, expr.exp)


def _is_mostly_negative_sum(expr: sp.Expr) -> bool:
    """Return whether `expr` is a sum in which most terms have a minus sign, other than a residual such as x[i] − …."""
    if not expr.is_Add or any(isinstance(term, sp.Indexed) for term in expr.args):
        return False
    negative_count = sum(map(_has_minus_sign, expr.args))
    return 2 * negative_count > len(expr.args)


def _select_trailing_factors(numerator: list[sp.Expr], denominator: list[sp.Expr]) -> list[sp.Expr]:
    """Return the factors of `numerator` that are printed after the fraction."""
    has_simple_denominator = not any(isinstance(factor, (sp.Add, *_TRAILING_TYPES)) for factor in denominator)
    has_gamma_denominator = any(isinstance(factor, sp.gamma) for factor in denominator)

    def is_trailing(factor: sp.Expr) -> bool:
        if has_simple_denominator and isinstance(factor, _TRAILING_TYPES):
            return True
        return has_gamma_denominator and factor.is_Pow and factor.exp.is_Add  # x^(a − 1) in a Beta density.

    return list(filter(is_trailing, numerator))


def _combine_over_common_denominator(expr: sp.Add) -> sp.Expr | None:
    """Return (ν + 1)/2 for ν/2 + 1/2, or None unless each term of the numerator is ±1 or ± a symbol."""
    content, numerator = expr.primitive()
    has_unit_coefficients = all(term in (1, -1) or term.is_Symbol or (-term).is_Symbol for term in numerator.args)
    if content.p != 1 or content == 1 or not has_unit_coefficients:
        return None
    denominator = sp.Integer(content.q)
    if all(map(_has_minus_sign, numerator.args)):
        return UnevaluatedNeg(UnevaluatedDiv(-numerator, denominator))
    return UnevaluatedDiv(numerator, denominator)


def _merge_absolute_powers(factors: list[sp.Expr]) -> list[sp.Expr]:
    """Return `factors` with w² and |w| merged into |w|³. SymPy splits every odd power of |w| in that way."""
    absolute_values = [factor for factor in factors if isinstance(factor, sp.Abs)]
    for absolute_value in absolute_values:
        even_powers = [factor for factor in factors if _is_positive_even_power(factor, absolute_value.args[0])]
        for power in even_powers:
            factors = [factor for factor in factors if factor not in (absolute_value, power)]
            factors.append(UnevaluatedPow(absolute_value, power.exp + 1))
    return factors


def _is_positive_even_power(expr: sp.Expr, base: sp.Expr) -> bool:
    return bool(expr.is_Pow and expr.base == base and expr.exp.is_even and expr.exp > 0)


def _split_numerator_denominator(coefficient: sp.Expr, factors: list[sp.Expr]) -> tuple[list[sp.Expr], list[sp.Expr]]:
    """Return the sorted factors of the numerator and of the denominator, with the square roots merged into one.

    SymPy stores 1/√(2π) as √2/(2√π).
    """
    numerator: list[sp.Expr] = []
    denominator: list[sp.Expr] = []
    numerator_radicands: list[sp.Expr] = []
    denominator_radicands: list[sp.Expr] = []
    for factor in sorted(factors, key=_get_factor_sort_key):
        base, exponent = split_power(factor)
        if exponent == sp.S.Half and base.is_Integer and coefficient.is_Rational and coefficient.q % base == 0:
            coefficient *= base
            exponent = -exponent
        if exponent.could_extract_minus_sign() and not exponent.is_Add:
            _append_power(denominator, denominator_radicands, base, -exponent)
        else:
            _append_power(numerator, numerator_radicands, base, exponent)

    if numerator_radicands and denominator_radicands:
        radicand = UnevaluatedDiv(multiply_factors(numerator_radicands), multiply_factors(denominator_radicands))
        numerator.append(UnevaluatedPow(radicand, sp.S.Half))
    elif numerator_radicands:
        _insert_square_root(numerator, numerator_radicands)
    elif denominator_radicands:
        _insert_square_root(denominator, denominator_radicands)

    for side, number in zip((numerator, denominator), coefficient.as_numer_denom(), strict=True):
        if number != 1:
            side.insert(0, number)
    return numerator, denominator


def _append_power(factors: list[sp.Expr], radicands: list[sp.Expr], base: sp.Expr, exponent: sp.Expr) -> None:
    """Append `base` to `radicands` if `exponent` is 1/2. Otherwise append the power to `factors`."""
    if exponent == sp.S.Half:
        radicands.append(base)
    elif exponent == 1:
        factors.append(base)
    else:
        factors.append(sp.Pow(base, exponent, evaluate=False))


def _insert_square_root(factors: list[sp.Expr], radicands: list[sp.Expr]) -> None:
    """Insert the square root of the product of `radicands` into `factors`: first if it is a number, otherwise last."""
    index = 0 if all(radicand.is_number for radicand in radicands) else len(factors)
    factors.insert(index, UnevaluatedPow(multiply_factors(radicands), sp.S.Half))


def _has_minus_sign(term: sp.Expr) -> bool:
    scalar = term.as_coeff_mmul()[0] if isinstance(term, sp.MatMul) else term
    return not scalar.is_Matrix and bool(scalar.as_coeff_Mul()[0].is_negative)


def _get_term_sort_key(term: sp.Expr) -> SortKey:
    """Order the terms of a sum: undefined functions first, then positive terms, then negative terms.

    Within each group, data come first, simple terms precede compound ones, and numbers come last.
    """
    has_data = term.has(*REDUCTION_TYPES) or isinstance(term, sp.Indexed)
    is_count = term.is_Symbol and term.is_integer
    return (
        not term.has(*UNDEFINED_FUNCTION_TYPES),
        _has_minus_sign(term),
        term.is_number,
        not has_data,
        term.has(sp.Identity),
        not is_count,
        sp.count_ops(term),
        term.sort_key(),
    )


def _get_difference_sort_key(term: sp.Expr) -> SortKey:
    """Order the terms of a difference: observations first, then single letters from the end of the alphabet."""
    core = term.as_coeff_Mul()[1]
    if isinstance(core, sp.log):  # log w − μ is ordered as w − μ is.
        core = core.args[0]
    is_new_observation = core.is_Symbol and core.name.endswith("_new")
    is_observation = is_new_observation or (core.has(sp.Indexed) and not core.is_Mul and not core.has(Dot, sp.Sum))
    core_text = str(core)
    reverse_alphabetical_rank = -ord(core_text[0]) if len(core_text) == 1 or is_observation else 0
    return term.is_number, not is_observation, core.is_Mul, reverse_alphabetical_rank, core.sort_key()


def _get_factor_sort_key(factor: sp.Expr) -> SortKey:
    """Order the factors of a product: numbers first, then by `_FACTOR_TYPE_ORDER`, with sums and integrals last."""
    base, _ = split_power(factor)
    type_rank = next(rank for rank, factor_type in enumerate(_FACTOR_TYPE_ORDER) if isinstance(base, factor_type))
    is_prefix_operator = isinstance(base, (*REDUCTION_TYPES, sp.Integral))
    if isinstance(base, LabelIndicator):
        type_rank = -1
    return is_prefix_operator, not base.is_number or base.is_Function, type_rank, not base.is_integer, base.sort_key()
