"""The expectation of a function of one variable, from its density.

The function is split into terms, and each is matched with an integral of `algebra.integration`. A factor log(b)ᵏ is
the k-th derivative of bᵗ at t = 0, and on the real line xᵏ is that of exp(t x). The integral converges for every small
t, which justifies the differentiation. A value is returned only if the integral of each term converges absolutely.
"""

from functools import lru_cache
from typing import NamedTuple

import sympy as sp

from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.differentiation import differentiate
from mlemap.symbolic.algebra.integration import compute_definite_integral
from mlemap.symbolic.algebra.polynomials import collect_coefficients, solve_linear
from mlemap.symbolic.expectations.convergence import TILTS, ZERO_TILTS, ConvergenceAssumptions
from mlemap.symbolic.expectations.series import sum_over_support
from mlemap.symbolic.nodes import build_reduction, sigmoid
from mlemap.symbolic.random_nodes import Distributed, HasMass
from mlemap.symbolic.relations import build_open_interval_conditions
from mlemap.symbolic.traversal import depends_on, find_subexpressions, substitute

_REAL_VARIABLE = sp.Symbol("_x", real=True)
_POSITIVE_VARIABLE = sp.Symbol("_y", positive=True)
_INTEGER_VARIABLE = sp.Symbol("_count", integer=True)


class MomentResult(NamedTuple):
    """A closed form, or None and the conditions under which there may be one."""

    value: sp.Expr | None
    missing_conditions: tuple[sp.Rel, ...] = ()


@lru_cache(maxsize=512)
def compute_moment(function: sp.Expr, distribution: Distributed, relations: tuple[sp.Rel, ...]) -> MomentResult:
    """Return the expectation of `function` of `distribution.variable`, where the parameters satisfy `relations`."""
    assumptions = ConvergenceAssumptions(relations)
    value = integrate_against(function, distribution, assumptions)
    if value is None:
        return MomentResult(None, tuple(dict.fromkeys(assumptions.missing_conditions)))
    return MomentResult(value)


def build_moment_integral(function: sp.Expr, distribution: Distributed) -> sp.Expr:
    """Return the expectation of `function` as an unevaluated integral or sum."""
    is_discrete = isinstance(distribution, HasMass)
    variable = _INTEGER_VARIABLE if is_discrete else _REAL_VARIABLE
    integrand = substitute(function * distribution.density, {distribution.variable: variable})
    if is_discrete:
        return build_reduction(sp.Sum, integrand, (variable, *distribution.bounds))
    return sp.Integral(integrand, (variable, *distribution.bounds))


def integrate_against(
    function: sp.Expr, distribution: Distributed, assumptions: ConvergenceAssumptions
) -> sp.Expr | None:
    """Return the integral or the sum of `function` times the density, in normal form, or None if none is found."""
    lower, upper = distribution.bounds

    def change_variable(value: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        replacement = {distribution.variable: value}
        return substitute(function, replacement), substitute(distribution.density, replacement)

    if isinstance(distribution, HasMass):
        return sum_over_support(*change_variable(_INTEGER_VARIABLE), _INTEGER_VARIABLE, lower, upper, assumptions)
    if lower != 0 and not (upper - lower).has(sp.oo, -sp.oo) and function.is_polynomial(distribution.variable):
        # On (0, 1), every power of the variable is positive.
        length = upper - lower
        factors = change_variable(lower + length * _POSITIVE_VARIABLE)
        value = _integrate_terms(*factors, _POSITIVE_VARIABLE, sp.S.Zero, sp.S.One, assumptions)
        if value is not None and assumptions.is_positive(length):
            return assumptions.get_normal_form(length * value)
    if (lower, upper) != (-sp.oo, sp.oo):
        variable = _POSITIVE_VARIABLE if assumptions.is_nonnegative(lower) else _REAL_VARIABLE
        return _integrate_terms(*change_variable(variable), variable, lower, upper, assumptions)

    _, density = change_variable(_REAL_VARIABLE)
    center = _find_center(density, _REAL_VARIABLE)
    if density.has(sp.exp, sigmoid, sp.cosh) and not (function * density).has(sp.Abs, sp.sign):
        value = _integrate_terms(*change_variable(center + _REAL_VARIABLE), _REAL_VARIABLE, lower, upper, assumptions)
        if value is not None:
            return value
    total = sp.S.Zero
    for side in (_POSITIVE_VARIABLE, -_POSITIVE_VARIABLE):
        value = _integrate_terms(*change_variable(center + side), _POSITIVE_VARIABLE, sp.S.Zero, sp.oo, assumptions)
        if value is None:
            return None
        total += value
    return total


def _find_center(density: sp.Expr, variable: sp.Symbol) -> sp.Expr:
    """Return m if `density` contains `variable` − m, and otherwise 0."""
    sums = [total for total in find_subexpressions(density, sp.Add) if depends_on(total, [variable])]
    roots = (solve_linear(total, variable) for total in reversed(sums))
    return next((root for root in roots if root is not None), sp.S.Zero)


def _integrate_terms(
    function: sp.Expr, density: sp.Expr, variable: sp.Symbol, lower: sp.Expr, upper: sp.Expr, assumptions: Assumptions
) -> sp.Expr | None:
    interior = assumptions.assume_relations(*build_open_interval_conditions(variable, lower, upper))
    total = sp.S.Zero
    for monomial, coefficient in collect_coefficients(interior.get_normal_form(function), [variable]).items():
        value = _integrate_monomial(monomial, density, variable, lower, upper, assumptions)
        if value is None:
            return None
        total += coefficient * value
    return assumptions.get_normal_form(total)


def _integrate_monomial(
    monomial: sp.Expr, density: sp.Expr, variable: sp.Symbol, lower: sp.Expr, upper: sp.Expr, assumptions: Assumptions
) -> sp.Expr | None:
    """Integrate a product against `density`, generating its factors of varying sign by differentiation."""
    integrand = density
    order_by_tilt: dict[sp.Symbol, int] = {}
    for factor in sp.Mul.make_args(monomial):
        base, exponent = factor.as_base_exp()
        is_generated = isinstance(base, sp.log) or (base == variable and (lower, upper) == (-sp.oo, sp.oo))
        if is_generated and exponent.is_Integer and exponent > 0 and len(order_by_tilt) < len(TILTS):
            tilt = TILTS[len(order_by_tilt)]
            order_by_tilt[tilt] = int(exponent)
            integrand *= base.args[0] ** tilt if isinstance(base, sp.log) else sp.exp(tilt * base)
        else:
            integrand *= factor
    value = compute_definite_integral(integrand, variable, lower, upper, assumptions)
    if value is None:
        return None
    for tilt, order in order_by_tilt.items():
        for _ in range(order):
            value = differentiate(value, tilt)
    value = substitute(value, ZERO_TILTS)
    return None if value.has(sp.nan, sp.zoo, sp.oo, -sp.oo) else value
