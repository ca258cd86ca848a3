"""Put moments into the form in which a textbook prints them. The checker verifies each result afterwards."""

from collections import defaultdict

import sympy as sp

from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.polynomials import expand_products
from mlemap.symbolic.algebra.sums import CANONICAL_INDEX_PREFIX
from mlemap.symbolic.nodes import Dot, Indicator, Node
from mlemap.symbolic.traversal import find_subexpressions, map_arguments

MAX_SIGNED_FACTOR_LENGTH = 25  # In nodes. The sign of a longer factor is slow to find, and only affects its looks.


def factor_formula(expr: sp.Expr, assumptions: Assumptions) -> sp.Expr:
    """Return `expr` as a product in lowest terms. Each factor of known sign is positive, as 1 − p is."""
    expr = _restore_powers(expr)
    opaque_parts = find_subexpressions(expr, sp.Sum, sp.Indexed, sp.Function, Node)
    opaque_parts += [power for power in find_subexpressions(expr, sp.Pow) if not power.exp.is_Integer]
    placeholders: dict[sp.Expr, sp.Expr] = {}
    replacements = {}
    for part in (part for part in opaque_parts if not _is_factorable(part)):
        base, exponent = part.as_base_exp()
        integer_part = sp.floor(exponent) if part.is_Pow and exponent.is_Rational else 0  # n^(3/2) is n √n.
        replacements[part] = base**integer_part * placeholders.setdefault(part / base**integer_part, sp.Dummy())
    factored = sp.factor(expr.xreplace(replacements))
    originals = {placeholder: part for part, placeholder in placeholders.items()}
    coefficient, factors = sp.S.One, []
    for factor in sp.Mul.make_args(factored):
        base, exponent = (part.xreplace(originals) for part in factor.as_base_exp())
        if base.is_Add and exponent.is_Integer and _is_known_positive(-base, assumptions):
            coefficient *= (-1) ** exponent
            base = -base
        factors.append(base**exponent)
    if sp.Mul(coefficient, *factors).could_extract_minus_sign():  # a b − c, and not −(c − a b).
        for position, factor in enumerate(factors):
            base, exponent = factor.as_base_exp()
            if base.is_Add and exponent.is_odd and _has_minus_sign(base) and not _is_known_positive(base, assumptions):
                factors[position] = (-base) ** exponent
                coefficient = -coefficient
                break
    return sp.powsimp(sp.Mul(coefficient, *factors), combine="exp")


def simplify_formula(expr: sp.Expr, assumptions: Assumptions) -> sp.Expr:
    """Return the shorter of `expr` as one product, and `expr` as a sum of products."""
    termwise = sp.Add(*(factor_formula(term, assumptions) for term in sp.Add.make_args(expr)))
    return min(factor_formula(expr, assumptions), termwise, key=_measure_length)


def collect_special_functions(expr: sp.Expr, assumptions: Assumptions) -> sp.Expr:
    """Return `expr` with one term for each product of gamma or polygamma functions, or factored if it has none."""
    if not expr.has(sp.gamma, sp.polygamma):
        return factor_formula(expr, assumptions)
    weights: dict[sp.Expr, sp.Expr] = defaultdict(lambda: sp.S.Zero)
    for term in sp.Add.make_args(expand_products(expr)):
        weight, functions = term.as_independent(sp.gamma, sp.polygamma, as_Add=False)
        weights[functions] += weight
    terms = [_lower_gamma_arguments(weight * functions, assumptions) for functions, weight in weights.items()]
    return sp.factor_terms(sp.Add(*terms), clear=False)


def _lower_gamma_arguments(product: sp.Expr, assumptions: Assumptions) -> sp.Expr:
    """Apply Γ(a + 1) = a Γ(a) to `product` wherever that shortens it."""
    product = factor_formula(product, assumptions)
    for gamma in find_subexpressions(product, sp.gamma):
        argument = gamma.args[0] - 1
        if assumptions.is_positive(argument):
            lowered = factor_formula(product.xreplace({gamma: argument * sp.gamma(argument)}), assumptions)
            product = min(lowered, product, key=_measure_length)
    return product


def restore_index(expr: sp.Expr, index: sp.Symbol) -> sp.Expr:
    """Return `expr` with `index` in each innermost sum that the normal form has given a canonical index."""
    innermost_sums = [total for total in find_subexpressions(expr, sp.Sum) if not total.function.has(sp.Sum)]
    return expr.xreplace(
        {
            total: total.xreplace({total.variables[0]: index})
            for total in innermost_sums
            if total.variables[0].name.startswith(CANONICAL_INDEX_PREFIX) and not total.has(index)
        }
    )


def _is_known_positive(expr: sp.Expr, assumptions: Assumptions) -> bool:
    return _measure_length(expr) <= MAX_SIGNED_FACTOR_LENGTH and assumptions.is_positive(expr)


def _has_minus_sign(total: sp.Add) -> bool:
    return any(term.could_extract_minus_sign() for term in total.args)


def _measure_length(expr: sp.Expr) -> int:
    if isinstance(expr, sp.Indexed | Dot | Indicator):
        return 1
    return 1 + sum(map(_measure_length, expr.args))


def _is_factorable(expr: sp.Expr) -> bool:
    """Return whether `sympy.factor` should see `expr`, to learn that √2² is 2 or that exp(2r) is exp(r)²."""
    if isinstance(expr, sp.exp):
        return expr.args[0].as_coeff_Mul()[1].is_Symbol
    return bool(expr.is_Pow and expr.is_number)


def _restore_powers(expr: sp.Expr) -> sp.Expr:
    """Rewrite exp(b log a), as the normal form has it, as aᵇ."""
    if not expr.has(sp.exp):
        return expr
    expr = map_arguments(_restore_powers, expr)
    if isinstance(expr, sp.exp):
        logs, other_factors = sp.sift(
            sp.Mul.make_args(expr.args[0]), lambda part: isinstance(part, sp.log), binary=True
        )
        if len(logs) == 1:
            return logs[0].args[0] ** sp.Mul(*other_factors)
    return expr
