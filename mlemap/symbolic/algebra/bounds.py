"""The lower and upper bounds that linear inequalities put on one variable."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import sympy as sp

from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.case_analysis import resolve_branches
from mlemap.symbolic.algebra.differentiation import differentiate
from mlemap.symbolic.algebra.polynomials import solve_linear
from mlemap.symbolic.relations import get_symbol_sign_conditions, is_inequality, is_strict
from mlemap.symbolic.traversal import depends_on


@dataclass(frozen=True)
class Bound:
    """One endpoint of the range of a variable. A closed bound belongs to the range."""

    location: sp.Expr
    is_lower: bool
    is_closed: bool


def get_domain_conditions(variables: Collection[sp.Expr], relations: Iterable[sp.Rel]) -> list[sp.Rel]:
    """Return the sign conditions of the symbols in `variables`, and the `relations` that depend on them."""
    dependent_relations = [relation for relation in relations if depends_on(relation, variables)]
    return [*get_symbol_sign_conditions(variables), *dependent_relations]


def find_variable_bounds(variable: sp.Expr, domain: list[sp.Rel], assumptions: Assumptions) -> list[Bound] | None:
    """Solve each inequality in `domain` that depends on `variable` for it.

    Returns None unless each one is linear in `variable`, with a slope of known sign.
    """
    bounds = []
    for relation in domain:
        residual = relation.gts - relation.lts
        if not depends_on(residual, [variable]):
            continue
        location = solve_linear(residual, variable)
        slope_sign = assumptions.get_known_sign(differentiate(residual, variable))
        if location is None or not slope_sign:
            return None
        bounds.append(Bound(location, is_lower=slope_sign > 0, is_closed=not is_strict(relation)))
    return bounds


def restrict_interval(
    variable: sp.Symbol, lower: sp.Expr, upper: sp.Expr, conditions: list[sp.Rel], assumptions: Assumptions
) -> tuple[sp.Expr, sp.Expr] | None:
    """Return the endpoints of the subinterval of (`lower`, `upper`) in which `conditions` hold.

    Returns None unless each condition is a bound on `variable`.
    """
    if not all(map(is_inequality, conditions)):
        return None
    bounds = find_variable_bounds(variable, conditions, assumptions)
    if bounds is None or len(bounds) < len(conditions):
        return None
    lower = sp.Max(lower, *(bound.location for bound in bounds if bound.is_lower))
    upper = sp.Min(upper, *(bound.location for bound in bounds if not bound.is_lower))
    return resolve_branches(lower, assumptions), resolve_branches(upper, assumptions)
