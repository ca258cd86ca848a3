"""Case analysis on the branches of absolute values, signs, maxima, minima, indicators and `Piecewise`."""

from collections.abc import Callable, Iterator
from itertools import combinations

import sympy as sp

from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.normal_form import select_branch
from mlemap.symbolic.nodes import REDUCTION_TYPES, Indicator, Optimization
from mlemap.symbolic.traversal import find_subexpressions, map_arguments

MAX_SPLIT_DEPTH = 5
# A branch inside one of these nodes may depend on the variable that the node binds, so it is never split.
_BINDING_TYPES = (*REDUCTION_TYPES, Optimization, sp.Integral, sp.Derivative, sp.Limit)


def holds_in_all_cases(
    predicate: Callable[[Assumptions], bool | None],
    expr: sp.Basic,
    assumptions: Assumptions,
    remaining_depth: int = MAX_SPLIT_DEPTH,
) -> bool:
    """Return whether `predicate` holds for each extension of `assumptions` that decides the branches in `expr`."""
    if assumptions.is_contradictory:
        return True
    cases = next(_find_case_splits(expr, assumptions), None) if remaining_depth else None
    if cases is None:
        return bool(predicate(assumptions))
    has_branching_relation = any(relation.has(sp.Max, sp.Min, sp.Piecewise) for relation in assumptions.relations)
    for case in cases:
        if has_branching_relation:  # Normalize the relations again, because `case` may decide their branches.
            case_assumptions = Assumptions([case]).assume_relations(*assumptions.relations)
        else:
            case_assumptions = assumptions.assume_relations(case)
        if not holds_in_all_cases(predicate, expr, case_assumptions, remaining_depth - 1):
            return False
    return True


def resolve_branches(expr: sp.Basic, assumptions: Assumptions) -> sp.Basic:
    """Replace each branching node in `expr` that `assumptions` decide by its branch. Nothing else is rewritten."""
    if not expr.has(sp.Abs, sp.Max, sp.Min, sp.Piecewise):
        return expr
    expr = map_arguments(lambda argument: resolve_branches(argument, assumptions), expr)
    if isinstance(expr, sp.Abs):
        branches = (expr.args[0], -expr.args[0])
        return next(filter(assumptions.is_nonnegative, branches), expr)
    if isinstance(expr, sp.Max | sp.Min | sp.Piecewise):
        return select_branch(expr, assumptions)
    return expr


def _find_case_splits(expr: sp.Basic, assumptions: Assumptions) -> Iterator[list[sp.Rel]]:
    """For each undecided branch in `expr`, innermost first, yield exhaustive cases that decide it."""
    if isinstance(expr, _BINDING_TYPES):
        return
    if isinstance(expr, sp.Piecewise):
        for value, condition in expr.args:
            yield from _find_case_splits(condition, assumptions)
            relations = find_subexpressions(condition, sp.Rel)
            undecided_relations = [relation for relation in relations if assumptions.decide_condition(relation) is None]
            truth_value = assumptions.decide_condition(condition)
            if truth_value is None:
                yield _enumerate_cases(undecided_relations[0])
            if truth_value is not False:
                yield from _find_case_splits(value, assumptions)
                return
    for argument in expr.args:
        yield from _find_case_splits(argument, assumptions)
    if isinstance(expr, sp.sign) and len(assumptions.get_signs(expr.args[0])) > 1:
        yield _enumerate_cases(sp.Eq(expr.args[0], 0, evaluate=False))
    elif isinstance(expr, sp.Abs | sp.Max | sp.Min):
        compared_values = (expr.args[0], sp.S.Zero) if isinstance(expr, sp.Abs) else expr.args
        for left, right in combinations(compared_values, 2):
            if assumptions.get_signs(left - right) >= {-1, 1}:
                sides = resolve_branches(left, assumptions), resolve_branches(right, assumptions)
                yield _enumerate_cases(sp.Ge(*sides, evaluate=False))
    elif isinstance(expr, Indicator):
        for condition in expr.args:
            if assumptions.decide_condition(condition) is None:
                yield _enumerate_cases(condition)


def _enumerate_cases(relation: sp.Rel) -> list[sp.Rel]:
    """Return mutually exclusive, exhaustive cases, each of which decides `relation`."""
    if isinstance(relation, sp.Eq | sp.Ne):
        return [relation_type(*relation.args, evaluate=False) for relation_type in (sp.Gt, sp.Lt, sp.Eq)]
    return [relation, relation.negated]
