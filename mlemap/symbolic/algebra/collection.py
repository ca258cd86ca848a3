"""Collection of like terms with respect to given variables.

Unlike the normal form, this leaves coefficients and summands unexpanded, so its results are suitable for display.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import reduce

import sympy as sp

from mlemap.symbolic.algebra.polynomials import CoefficientMap, combine_terms
from mlemap.symbolic.label_nodes import build_nested_reduction, split_indicators
from mlemap.symbolic.nodes import REDUCTION_TYPES, build_reduction
from mlemap.symbolic.printing.ordering import canonicalize_sign
from mlemap.symbolic.traversal import depends_on, find_subexpressions

EXPANDED_EXPONENTS = (2, 3, 4)


def collect_terms(expr: sp.Expr, variables: Collection[sp.Expr], expand_powers: bool = False) -> CoefficientMap:
    """Group the terms of `expr` by their factors that depend on `variables`.

    With `expand_powers`, powers such as (xᵢ − μ)² are expanded and constant factors are moved out of exponentials,
    so that the coefficients are the sufficient statistics.
    """

    def collect_operand(operand: sp.Expr) -> CoefficientMap:
        return collect_terms(operand, variables, expand_powers)

    if not depends_on(expr, variables):
        return {sp.S.One: expr}
    if expr.is_Add:
        return _merge_like_terms(item for term in expr.args for item in collect_operand(term).items())
    if expr.is_Mul:
        return reduce(_multiply_coefficient_maps, map(collect_operand, expr.args))
    if isinstance(expr, sp.Sum):
        *inner_limits, limit = expr.limits
        summand_terms = collect_operand(build_nested_reduction(sp.Sum, expr.function, reversed(inner_limits))).items()
        return _merge_like_terms(_sum_term(monomial, coefficient, limit) for monomial, coefficient in summand_terms)
    if expr.is_Pow and expr.base.is_Mul:
        return reduce(_multiply_coefficient_maps, (collect_operand(factor**expr.exp) for factor in expr.base.args))
    if expand_powers and expr.is_Pow and expr.base.is_Add and expr.exp in EXPANDED_EXPONENTS:
        return reduce(_multiply_coefficient_maps, [collect_operand(expr.base)] * int(expr.exp))
    if expand_powers and isinstance(expr, sp.exp):
        constant_terms, dependent_terms = expr.args[0].as_independent(*variables, as_Add=True)
        return {sp.exp(dependent_terms): sp.exp(constant_terms)}
    return {expr: sp.S.One}


def drop_constant_terms(expr: sp.Expr, variables: Collection[sp.Expr]) -> sp.Expr:
    """Return `expr` with like terms collected, and without the terms that are independent of `variables`."""
    coefficients = collect_terms(expr, variables)
    coefficients.pop(sp.S.One, None)
    return combine_terms(coefficients)


def build_simplified_sum(term: sp.Expr, limit: Sequence[sp.Expr]) -> sp.Expr:
    """Return the sum of `term` over `limit`, (index, first, last), with the factors free of the index outside."""
    if term.is_Add:
        return sp.Add(*(build_simplified_sum(operand, limit) for operand in term.args))
    index, first, last = limit
    coefficient, summand = term.as_independent(index, as_Add=False)
    if summand == 1 or term == 0:
        return (last - first + 1) * term
    if summand.is_Add:
        return coefficient * build_simplified_sum(summand, limit)
    indicators, ungrouped = split_indicators(summand)
    if ungrouped.is_Add:
        return coefficient * sp.Add(*(build_simplified_sum(indicators * part, limit) for part in ungrouped.args))
    factors = []
    for factor in sp.Mul.make_args(summand):
        base, exponent = factor.as_base_exp()
        if base.is_Add and exponent.is_Integer:  # Rewrite 2x̄ − 2xᵢ as −2(xᵢ − x̄).
            content, primitive_part = base.primitive()
            base = canonicalize_sign(primitive_part)
            if base != primitive_part:
                content = -content
            coefficient *= content**exponent
        factors.append(base**exponent)
    return coefficient * build_reduction(sp.Sum, sp.Mul(*factors), limit)


def simplify_fraction(expr: sp.Expr) -> sp.Expr:
    """Return `expr` as one fraction in lowest terms, or as a sum of terms if that has no more operations."""
    reductions = find_subexpressions(expr, *REDUCTION_TYPES)
    placeholders = {reduction: sp.Symbol(f"_s{index}", real=True) for index, reduction in enumerate(reductions)}
    masked = expr.xreplace(placeholders)
    if isinstance(masked, sp.Max | sp.Min | sp.Piecewise):
        return expr
    if isinstance(masked, sp.log | sp.exp) or (masked.is_Pow and not masked.exp.is_Integer):
        return expr.func(simplify_fraction(expr.args[0]), *expr.args[1:])
    factored = sp.factor(masked)
    expanded = sp.expand_mul(factored, deep=False)
    has_simple_denominator = not sp.denom(factored).has(sp.Add, *placeholders.values())
    if has_simple_denominator and sp.count_ops(expanded) <= sp.count_ops(factored):
        simplified = expanded
    else:
        simplified = _absorb_minus_sign(factored)
    return simplified.xreplace({placeholder: reduction for reduction, placeholder in placeholders.items()})


def _absorb_minus_sign(product: sp.Expr) -> sp.Expr:
    """Move a leading minus sign into a factor that is a difference: −1/(a − b) becomes 1/(b − a)."""
    if not (product.is_Mul and product.could_extract_minus_sign()):
        return product
    for factor in product.args:
        base, exponent = factor.as_base_exp()
        if base.is_Add and exponent in (1, -1) and any(term.could_extract_minus_sign() for term in base.args):
            return sp.Mul(-1, (-base) ** exponent, *(other for other in product.args if other != factor))
    return product


def _merge_like_terms(terms: Iterable[tuple[sp.Expr, sp.Expr]]) -> CoefficientMap:
    """Add up the (monomial, coefficient) pairs whose monomials differ by a numeric factor, and drop zero terms."""
    coefficients: CoefficientMap = defaultdict(lambda: sp.S.Zero)
    for scaled_monomial, coefficient in terms:
        numeric_factor, monomial = scaled_monomial.as_coeff_Mul()
        coefficients[monomial] += numeric_factor * coefficient
    return {monomial: coefficient for monomial, coefficient in coefficients.items() if coefficient != 0}


def _multiply_coefficient_maps(left: CoefficientMap, right: CoefficientMap) -> CoefficientMap:
    return _merge_like_terms(
        (left_monomial * right_monomial, left_coefficient * right_coefficient)
        for left_monomial, left_coefficient in left.items()
        for right_monomial, right_coefficient in right.items()
    )


def _sum_term(monomial: sp.Expr, coefficient: sp.Expr, limit: Sequence[sp.Expr]) -> tuple[sp.Expr, sp.Expr]:
    """Return the sum of `coefficient` · `monomial` over `limit`, as a (monomial, coefficient) pair."""
    index = limit[0]
    outer_monomial, inner_monomial = monomial.as_independent(index, as_Add=False)
    if inner_monomial == 1:
        return monomial, build_simplified_sum(coefficient, limit)
    outer_coefficient, inner_coefficient = coefficient.as_independent(index, as_Add=False)
    return outer_monomial * build_reduction(sp.Sum, inner_coefficient * inner_monomial, limit), outer_coefficient
