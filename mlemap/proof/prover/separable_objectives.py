"""Reduction of a maximization over an array to one over a single entry.

A sum with one term for each entry is greatest where each term is. Under a linear constraint Σ aₖθₖ = b, a feasible
point that maximizes the Lagrangian for some multiplier λ also maximizes the objective (Lagrangian sufficiency).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import sympy as sp

from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.differentiation import differentiate
from mlemap.symbolic.algebra.polynomials import collect_coefficients, factorize_expression, multiply_powers
from mlemap.symbolic.algebra.quantifiers import create_fixed_index
from mlemap.symbolic.algebra.separation import SeparatedTerms, find_entries, is_bound_within, separate_entries
from mlemap.symbolic.label_nodes import Limit, build_entries, build_nested_reduction, split_entries
from mlemap.symbolic.nodes import Indicator
from mlemap.symbolic.relations import build_greater_than, build_less_than, make_strict
from mlemap.symbolic.traversal import depends_on, find_subexpressions, substitute

MAX_ENUMERATED_ENTRIES = 30


@dataclass(frozen=True)
class LinearConstraint:
    """The sum of `weight` times the entry, over `limits`, equals `total`."""

    weight: sp.Expr
    total: sp.Expr
    limits: list[Limit]


@dataclass(frozen=True)
class EntryProblem:
    """Maximize `objective` over `variable`, which is the entry at the indices of `limits`. `location` is the claim."""

    objective: sp.Expr
    variable: sp.Symbol
    location: sp.Expr
    domain: list[sp.Rel]
    limits: list[Limit]
    constraint: LinearConstraint | None

    def build_array(self, location: sp.Expr) -> sp.Expr:
        return build_entries(location, self.limits)

    def enumerate_entries(self, expr: sp.Basic) -> list[sp.Basic]:
        """Return `expr` at each position on the axes of numeric length, if there are few."""
        ranges = {index: range(first, last + 1) for index, first, last in self.limits if (last - first).is_Integer}
        if sp.prod(map(len, ranges.values())) > MAX_ENUMERATED_ENTRIES:
            return [expr]
        return [substitute(expr, dict(zip(ranges, positions, strict=True))) for positions in product(*ranges.values())]

    def generate_instances(self) -> Iterator[EntryProblem]:
        """Yield this problem at each position on the axes of numeric length."""
        for objective, location, *domain in self.enumerate_entries(
            sp.Tuple(self.objective, self.location, *self.domain)
        ):
            yield replace(self, objective=objective, location=location, domain=domain)


def build_entry_problem(
    objective: sp.Expr, array: sp.Expr, value: sp.Expr, domain: list[sp.Rel], assumptions: Assumptions
) -> EntryProblem | None:
    """Return the problem of one entry of `array`, or None unless the objective and the domain separate.

    `value` is the claimed maximizer, as `Entries`. `domain` may contain one linear equation.
    """
    location, value_limits = split_entries(value)
    renaming = {index: create_fixed_index(index) for index, _, _ in value_limits}
    limits = [(renaming[index], first, last) for index, first, last in value_limits]
    if len(renaming) < len(limits) or any(depends_on(sp.Tuple(*ends), renaming) for _, *ends in value_limits):
        return None
    occurrences = find_entries(objective, array)
    if not occurrences or has_jumps(objective, [array]):
        return None
    entry = occurrences[0].base[tuple(renaming.values())]
    variable = sp.Symbol(f"_{array.name}_entry", real=True)

    residuals, inequalities = split_equations(domain)
    entry_domain = [instantiate_at_entry(relation, entry, variable) for relation in inequalities]
    if None in entry_domain or len(residuals) > 1:
        return None
    if entry.is_nonnegative:
        entry_domain.append(build_greater_than(variable, 0, strict=bool(entry.is_positive)))
    terms = _separate_terms(objective, entry, limits, assumptions.assume_relations(*map(make_strict, inequalities)))
    constraint = _parse_constraint(residuals[0], entry, limits, assumptions) if residuals else None
    if terms is None or (residuals and constraint is None):
        return None
    entry_objective = substitute(terms.entry_terms, {entry: variable})
    return EntryProblem(entry_objective, variable, substitute(location, renaming), entry_domain, limits, constraint)


def split_equations(relations: list[sp.Rel]) -> tuple[list[sp.Expr], list[sp.Rel]]:
    """Return the residual of each equation in `relations`, and the others. Opposite inequalities are an equation."""
    equations = [relation for relation in relations if isinstance(relation, sp.Eq)]
    equations += [
        relation
        for relation in relations
        if isinstance(relation, sp.Ge) and sp.Le(*relation.args, evaluate=False) in relations
    ]
    sides = dict.fromkeys(equation.args for equation in equations)
    others = [
        relation
        for relation in relations
        if not (isinstance(relation, sp.Eq | sp.Ge | sp.Le) and relation.args in sides)
    ]
    return [left - right for left, right in sides], others


def instantiate_at_entry(relation: sp.Rel, entry: sp.Indexed, variable: sp.Symbol) -> sp.Rel | None:
    """Return what `relation` says about `entry`, written as `variable`, or None unless it bounds each entry alike."""
    occurrences = find_entries(relation, entry)
    if len(occurrences) != 1:
        return None
    (occurrence,) = occurrences
    indices = occurrence.indices
    is_generic = all(index.is_Symbol for index in indices) and len(set(indices)) == len(entry.indices) == len(indices)
    if not is_generic or is_bound_within(occurrence, relation):
        return None
    return substitute(relation.xreplace({occurrence: variable}), dict(zip(indices, entry.indices, strict=True)))


def convert_entry_to_scalar(
    expr: sp.Basic, entry: sp.Indexed, assumptions: Assumptions
) -> tuple[sp.Basic, Assumptions] | None:
    """Replace `entry` by a scalar in `expr` and in the bounds on it. Return None if `expr` has other entries."""
    variable = sp.Symbol(f"_{entry.base.name}_entry", **entry.assumptions0)
    if find_entries(expr, entry) != [entry] or is_bound_within(entry, expr):
        return None
    relations = [relation for relation in assumptions.relations if depends_on(relation, [entry])]
    bounds = [instantiate_at_entry(relation, entry, variable) for relation in relations]
    if None in bounds:
        return None
    return substitute(expr, {entry: variable}), assumptions.exclude_variables([entry]).assume_relations(*bounds)


def find_simplex_interior(objectives: sp.Basic, assumptions: Assumptions) -> list[sp.Rel]:
    """Return θₖ > 0 for each array of nonnegative entries that `assumptions` make sum to one, and constrain no further.

    Objectives that agree on the interior agree on its boundary too, with log 0 = −∞, unless they have jumps.
    """
    residuals, _ = split_equations(list(assumptions.relations))
    return [
        build_greater_than(relation.gts, 0)
        for relation in assumptions.relations
        if relation.gts.is_Indexed
        and relation.lts == 0
        and any(_is_unit_sum(residual, relation.gts) for residual in residuals)
        and not has_jumps(objectives, [relation.gts])
        and sum(depends_on(residual, [relation.gts]) for residual in residuals) == 1
    ]


def is_proportional_to_log_weights(problem: EntryProblem, assumptions: Assumptions) -> bool:
    """Return whether the objective is Σ cₖ log θₖ with cₖ ≥ 0, and `location` is proportional to cₖ/aₖ and feasible.

    That is the maximizer by Gibbs' inequality, even where some cₖ is zero, provided that no entry can be negative.
    """
    variable, constraint = problem.variable, problem.constraint
    assert constraint is not None
    positive_entry = assumptions.assume_relations(build_greater_than(variable, 0))
    coefficients = collect_coefficients(positive_entry.get_normal_form(problem.objective), [variable])
    coefficients.pop(sp.S.One, None)
    if set(coefficients) != {sp.log(variable)}:
        return False
    log_weight = coefficients[sp.log(variable)]
    weight_sum = build_nested_reduction(sp.Sum, log_weight, constraint.limits)
    location = log_weight * constraint.total / (constraint.weight * weight_sum)
    instances = problem.enumerate_entries(
        sp.Tuple(log_weight, constraint.weight, weight_sum, location - problem.location)
    )
    if not assumptions.is_positive(constraint.total):
        return False
    for instance, (count, weight, total_count, error) in zip(problem.generate_instances(), instances, strict=True):
        has_signs = assumptions.is_nonnegative(count) and all(map(assumptions.is_positive, (weight, total_count)))
        if not (has_signs and assumptions.is_zero(error)):
            return False
        if not assumptions.assume_relations(*instance.domain).is_nonnegative(variable):
            return False
        at_location = assumptions.assume_relations(
            build_greater_than(variable, 0, strict=assumptions.is_positive(count)),
            build_less_than(variable, constraint.total / weight, strict=False),
        )
        for relation in instance.domain:
            bound_at_location = substitute(relation, {variable: instance.location})
            if not (at_location.decide_condition(relation) or assumptions.decide_condition(bound_at_location)):
                return False
    return True


def build_lagrangian_problem(problem: EntryProblem, assumptions: Assumptions) -> EntryProblem | None:
    """Return the unconstrained problem fₖ(θₖ) − λaₖθₖ, for the multiplier λ that makes `location` stationary.

    Returns None if `location` violates the constraint, or if no single multiplier serves every entry.
    """
    variable, constraint = problem.variable, problem.constraint
    assert constraint is not None
    weighted_sum = build_nested_reduction(sp.Sum, constraint.weight * problem.location, constraint.limits)
    if not assumptions.is_zero(weighted_sum - constraint.total):
        return None
    slope = substitute(differentiate(problem.objective, variable), {variable: problem.location})
    multiplier = multiply_powers(factorize_expression(assumptions.get_normal_form(slope / constraint.weight)))
    if multiplier.has(sp.zoo, sp.nan) or depends_on(multiplier, [index for index, _, _ in constraint.limits]):
        return None
    return replace(problem, objective=problem.objective - multiplier * constraint.weight * variable, constraint=None)


def _separate_terms(
    expr: sp.Expr, entry: sp.Indexed, limits: list[Limit], assumptions: Assumptions
) -> SeparatedTerms | None:
    """Separate `expr` as written, which keeps its sums of squares, or else in normal form."""
    return separate_entries(expr, entry, limits) or separate_entries(assumptions.get_normal_form(expr), entry, limits)


def _parse_constraint(
    residual: sp.Expr, entry: sp.Indexed, limits: list[Limit], assumptions: Assumptions
) -> LinearConstraint | None:
    """Read `residual` = 0 as a linear constraint along some axes, which holds for each index of the other axes."""
    occurrence = next(iter(find_entries(residual, entry)), None)
    if occurrence is None or len(occurrence.indices) != len(entry.indices):
        return None
    renaming = {
        index: fixed_index
        for index, fixed_index in zip(occurrence.indices, entry.indices, strict=True)
        if index.is_Symbol and index in residual.free_symbols
    }
    summed_limits = [limit for limit in limits if limit[0] not in renaming.values()]
    terms = _separate_terms(substitute(residual, renaming), entry, summed_limits, assumptions)
    if terms is None or not summed_limits:
        return None
    weight = assumptions.get_normal_form(differentiate(terms.entry_terms, entry))
    if depends_on(weight, [entry]) or not assumptions.is_zero(terms.entry_terms - weight * entry):
        return None
    sign = -1 if assumptions.is_positive(-weight) else 1
    return LinearConstraint(sign * weight, -sign * terms.remainder, summed_limits)


def has_jumps(expr: sp.Basic, variables: list[sp.Expr]) -> bool:
    """Return whether `expr` has a step, a sign or a case distinction that depends on `variables`."""
    return any(depends_on(node, variables) for node in find_subexpressions(expr, Indicator, sp.sign, sp.Piecewise))


def _is_unit_sum(residual: sp.Expr, entry: sp.Indexed) -> bool:
    summation = residual + 1
    return isinstance(summation, sp.Sum) and find_entries(summation, entry) == [summation.function]
