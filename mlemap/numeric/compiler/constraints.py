"""The inequalities that a model imposes: parameter ranges, supports, argument requirements and stated assumptions."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import sympy as sp

from mlemap.model import Model


class Constraint(NamedTuple):
    """`residual` > 0 if `is_strict`, else `residual` ≥ 0. `bounds_observation` marks the likelihood's support."""

    residual: sp.Expr
    is_strict: bool
    bounds_observation: bool


def find_constraints(model: Model) -> list[Constraint]:
    """Return the distinct constraints of `model`, in a deterministic order."""
    return list(dict.fromkeys(_generate_constraints(model)))


def split_absolute_values(residual: sp.Expr, is_variable: Callable[[sp.Expr], object]) -> list[sp.Expr]:
    """Return smooth residuals equivalent to `residual`: c − |u| ≥ 0 holds if both c − u ≥ 0 and c + u ≥ 0."""
    for term in sp.Add.make_args(residual):
        coefficient, factor = term.as_coeff_Mul()
        if coefficient.is_negative and isinstance(factor, sp.Abs) and is_variable(factor):
            branches = (residual - term + sign * coefficient * factor.args[0] for sign in (1, -1))
            return [part for branch in branches for part in split_absolute_values(branch, is_variable)]
    return [residual]


def _generate_constraints(model: Model) -> Iterator[Constraint]:
    statements = model.statements
    observed_entries = [statement.entry for statement in model.observations]
    ranges = [(parameter.symbol, parameter.range) for parameter in model.parameters.values()]
    supports = [(statement.entry, statement.support) for statement in statements]
    for variable, interval in ranges + supports:
        is_observed = variable in observed_entries
        if not interval.lo.is_infinite:
            yield Constraint(variable - interval.lo, not interval.lo_closed, is_observed)
        if not interval.hi.is_infinite:
            yield Constraint(interval.hi - variable, not interval.hi_closed, is_observed)
    requirements = [requirement for statement in statements for requirement in statement.requirements]
    factors = [factor for statement in statements for factor in statement.factors]
    requirements += [requirement for factor in factors for requirement in factor.size_requirements]
    for relation in (*requirements, *model.assumptions):
        if relation.is_Relational and relation.rel_op not in ("==", "!="):
            yield Constraint(relation.gts - relation.lts, "=" not in relation.rel_op, bounds_observation=False)
