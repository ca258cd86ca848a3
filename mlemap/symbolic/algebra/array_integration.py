"""Integration over all entries of an array, of an integrand that has one factor for each entry.

Over a box, the integral is the product of the factors' integrals. Over a simplex, it is Dirichlet's integral.
"""

import sympy as sp

from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.integration import compute_definite_integral
from mlemap.symbolic.algebra.polynomials import collect_coefficients, split_product
from mlemap.symbolic.algebra.separation import separate_entries
from mlemap.symbolic.label_nodes import (
    ArrayIntegral,
    Limit,
    SimplexIntegral,
    build_nested_reduction,
    split_entries,
)
from mlemap.symbolic.nodes import build_reduction
from mlemap.symbolic.relations import build_open_interval_conditions
from mlemap.symbolic.traversal import depends_on, substitute
from mlemap.symbolic.unevaluated import build_unevaluated_log

_ENTRY = sp.Symbol("_entry", real=True)


def compute_array_integral(integral: ArrayIntegral, assumptions: Assumptions) -> sp.Expr | None:
    """Return the value of `integral`, or None if it does not separate, has no closed form, or may diverge."""
    entry, limits = split_entries(integral.region)
    is_simplex = isinstance(integral, SimplexIntegral)
    lower, upper = (sp.S.Zero, sp.S.One) if is_simplex else integral.args[2:]
    if depends_on(sp.Tuple(lower, upper), [entry, *(index for index, _, _ in limits)]):
        return None
    assumptions = assumptions.exclude_variables([entry])
    generic_entry = entry.base[tuple(sp.Symbol(f"_axis{axis}", integer=True) for axis in range(len(entry.indices)))]
    interior = assumptions.assume_relations(*build_open_interval_conditions(generic_entry, lower, upper))
    constant, kernel = split_product(integral.integrand, [entry])
    if not interior.is_positive(kernel):
        return None
    terms = separate_entries(interior.get_normal_form(build_unevaluated_log(kernel)), entry, limits)
    if terms is None:
        return None
    log_factor = substitute(terms.entry_terms, {entry: _ENTRY})
    entry_interior = assumptions.assume_relations(*build_open_interval_conditions(_ENTRY, lower, upper))
    log_factor = entry_interior.get_normal_form(log_factor)
    if is_simplex:
        value = _integrate_over_simplex(log_factor, limits, assumptions)
    else:
        value = compute_definite_integral(sp.exp(log_factor, evaluate=False), _ENTRY, lower, upper, assumptions)
        if value is not None:
            value = build_nested_reduction(sp.Product, value, limits)
    return None if value is None else constant * sp.exp(terms.remainder, evaluate=False) * value


def _integrate_over_simplex(log_factor: sp.Expr, limits: list[Limit], assumptions: Assumptions) -> sp.Expr | None:
    """Apply ∫ ∏ₖ θₖ^(aₖ − 1) dθ = ∏ₖ Γ(aₖ) / Γ(Σₖ aₖ), which needs each aₖ > 0."""
    coefficients = collect_coefficients(log_factor, [_ENTRY])
    log_constant = coefficients.pop(sp.S.One, sp.S.Zero)
    shape = coefficients.pop(sp.log(_ENTRY), sp.S.Zero) + 1
    if coefficients or not limits:
        return None
    *outer_limits, limit = limits
    index, first, last = limit
    shapes = [shape]
    if first.is_Integer and last.is_Integer:
        shapes = [substitute(shape, {index: position}) for position in range(first, last + 1)]
    if not all(map(assumptions.is_positive, shapes)):
        return None
    gamma_product = build_reduction(sp.Product, sp.exp(log_constant) * sp.gamma(shape), limit)
    value = gamma_product / sp.gamma(build_reduction(sp.Sum, shape, limit), evaluate=False)
    return build_nested_reduction(sp.Product, value, outer_limits)
