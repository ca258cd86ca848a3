"""Identify the family of an unnormalized density by matching coefficients.

A log-density is reduced to features: the coefficient of each term, and the constants inside each term. Equating them
with the features of a family's generic log-density gives equations for the family's arguments. Each solution is then
verified symbolically.
"""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import sympy as sp

from mlemap.model import Range
from mlemap.model.families import DENSITY_VARIABLE, FAMILIES, Family
from mlemap.model.statements import Factor
from mlemap.proof.prover.equivalent_objectives import is_constant_in
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.collection import simplify_fraction
from mlemap.symbolic.algebra.differentiation import differentiate
from mlemap.symbolic.algebra.polynomials import collect_coefficients, solve_linear
from mlemap.symbolic.relations import make_strict
from mlemap.symbolic.traversal import depends_on, substitute

# `(kind,)` for a term's coefficient, `(kind, key)` for a constant inside it, `(_ENDPOINT_KIND, argument)` for a bound.
type FeatureKey = tuple[object, ...]
type Features = dict[FeatureKey, sp.Expr]

_CANONICAL_VARIABLE = sp.Symbol("_x", real=True)
_CONSTANT_KEY = ("1",)
_ENDPOINT_KIND = "end"


class _ClassifiedTerm(NamedTuple):
    kind: str
    coefficient: sp.Expr
    inner_features: Features | dict[str, sp.Expr]


def match_family(
    log_kernel: sp.Expr,
    variable: sp.Symbol,
    support: Range,
    assumptions: Assumptions,
    allow_unproved_requirements: bool = False,
    families: Iterable[Family] = FAMILIES.values(),
) -> Factor | None:
    """Return the continuous family, with its arguments, whose log-density is `log_kernel` plus a constant.

    The `families` with the fewest arguments are tried first. `assumptions` must prove that the arguments meet the
    family's requirements or, with `allow_unproved_requirements`, must not disprove it.
    """
    assumptions = assumptions.assume_relations(*support.interior.build_conditions(variable))
    features = _extract_features(assumptions.get_normal_form(log_kernel), variable, assumptions)
    if features is None:
        return None
    for family in sorted(families, key=lambda family: len(family.arguments)):
        endpoint_features = _match_support(family, support)
        if family.discrete or endpoint_features is None or not set(features) <= set(_extract_family_features(family)):
            continue
        all_features = features | endpoint_features
        feature_values = {_create_feature_symbol(key): value for key, value in all_features.items()}
        for solution in _solve_family_arguments(family, tuple(sorted(all_features, key=str))):
            arguments = tuple(simplify_fraction(argument.xreplace(feature_values)) for argument in solution)
            factor = Factor(family, arguments)
            if not _has_valid_arguments(factor, assumptions, allow_unproved_requirements):
                continue
            if is_constant_in(log_kernel - factor.build_log_density(variable), [variable], assumptions):
                return factor
    return None


def _match_support(family: Family, support: Range) -> Features | None:
    """Return a feature for each endpoint that is an argument of `family`, or None if it cannot have `support`."""
    features: Features = {}
    for family_endpoint, endpoint in ((family.support.lo, support.lo), (family.support.hi, support.hi)):
        if family_endpoint.is_number:
            if family_endpoint != endpoint:
                return None
        elif endpoint.is_infinite:
            return None
        else:
            features[_ENDPOINT_KIND, family_endpoint] = endpoint
    return features


def _has_valid_arguments(factor: Factor, assumptions: Assumptions, allow_unproved_requirements: bool) -> bool:
    if any(argument.has(sp.nan, sp.zoo, sp.I) for argument in factor.arguments):
        return False
    decisions = map(assumptions.decide_condition, factor.requirements)
    if allow_unproved_requirements:
        return False not in decisions
    return all(decisions)


def _extract_features(
    expr: sp.Expr, variable: sp.Symbol, assumptions: Assumptions, is_log_argument: bool = False
) -> Features | None:
    """Return the features of `expr`, or None if a term has an unknown kind or two terms have the same kind.

    A log-density is defined up to an additive constant, so its constant term is ignored. The argument of a logarithm
    is then defined up to a factor, so its constant term is kept and its coefficients are normalized.
    """
    entries: list[tuple[FeatureKey, sp.Expr]] = []
    for term, coefficient in collect_coefficients(expr, [variable]).items():
        if term == 1 and not is_log_argument:
            continue
        classified = _classify_term(term, coefficient, variable, assumptions)
        if classified is None:
            return None
        entries.append(((classified.kind,), classified.coefficient))
        entries += [((classified.kind, key), value) for key, value in classified.inner_features.items()]
    features = dict(entries)
    if is_log_argument:
        features = _normalize_coefficients(features)
    return features if len(features) == len(entries) else None


def _classify_term(
    term: sp.Expr, coefficient: sp.Expr, x: sp.Symbol, assumptions: Assumptions
) -> _ClassifiedTerm | None:
    """Classify `term`, a function of `x`, as a fixed basis function, absolute value, log, exponential or power."""
    if term in (1, x, x**2, 1 / x, sp.log(x), sp.log(1 - x), sp.log(x) ** 2):
        return _ClassifiedTerm(str(substitute(term, {x: _CANONICAL_VARIABLE})), coefficient, {})
    if isinstance(term, sp.Abs) and (root := solve_linear(term.args[0], x)) is not None:
        slope = differentiate(term.args[0], x)
        return _ClassifiedTerm("abs", coefficient * abs(slope), {"at": root})
    if isinstance(term, sp.log):
        inner_features = _extract_features(term.args[0], x, assumptions, is_log_argument=True)
        return None if inner_features is None else _ClassifiedTerm("log", coefficient, inner_features)
    log_derivative = assumptions.get_normal_form(differentiate(term, x) / term)
    if not depends_on(log_derivative, [x]):
        return _ClassifiedTerm("exp", coefficient, {"rate": log_derivative})
    exponent = assumptions.get_normal_form(x * log_derivative)
    if not depends_on(exponent, [x]):
        return _ClassifiedTerm("power", coefficient, {"rate": exponent})
    return None


def _normalize_coefficients(features: Features) -> Features:
    """Divide each coefficient by the leading one, which is the constant term only if there is no other."""
    coefficient_keys = [key for key in features if len(key) == 1]
    leading_key = max(coefficient_keys, key=lambda key: (key != _CONSTANT_KEY, str(key)))
    return features | {key: features[key] / features[leading_key] for key in coefficient_keys}


@cache
def _build_generic_factor(family: Family) -> Factor:
    """Return `family` with a symbol for each argument, positive where the family requires that."""
    assumptions = Assumptions(map(make_strict, family.requirements))
    symbols = (
        sp.Symbol(f"_{argument}", real=True, positive=assumptions.is_positive(argument) or None)
        for argument in family.arguments
    )
    return Factor(family, tuple(symbols))


@cache
def _extract_family_features(family: Family) -> Features:
    """Return the features of the generic log-density of `family`."""
    factor = _build_generic_factor(family)
    support_conditions = factor.support.interior.build_conditions(DENSITY_VARIABLE)
    assumptions = Assumptions([*map(make_strict, factor.requirements), *support_conditions])
    log_density = assumptions.get_normal_form(factor.build_log_density(DENSITY_VARIABLE))
    return _extract_features(log_density, DENSITY_VARIABLE, assumptions) or {}


def _create_feature_symbol(key: FeatureKey) -> sp.Symbol:
    return sp.Symbol(f"_{key}", real=True)


@cache
def _solve_family_arguments(family: Family, keys: tuple[FeatureKey, ...]) -> list[tuple[sp.Expr, ...]]:
    """Solve for the arguments of `family` in terms of the feature symbols for `keys`. Other features are zero."""
    factor = _build_generic_factor(family)
    endpoint_features = {key: factor.substitute_arguments(key[1]) for key in keys if key[0] == _ENDPOINT_KIND}
    equations = []
    for key, generic_value in (_extract_family_features(family) | endpoint_features).items():
        matched_value = _create_feature_symbol(key) if key in keys else 0
        equations.append(generic_value - matched_value)
    return _solve_by_elimination(equations, list(factor.arguments), factor.arguments)


def _solve_by_elimination(
    equations: list[sp.Expr], unknowns: list[sp.Symbol], outputs: tuple[sp.Expr, ...]
) -> list[tuple[sp.Expr, ...]]:
    """Return `outputs` at each solution of `equations` = 0, solving the simplest equation for one unknown at a time.

    Equations that remain when all `unknowns` are eliminated are not checked.
    """
    if not unknowns:
        return [outputs]

    def rank_pivot(pivot: tuple[sp.Expr, sp.Symbol]) -> tuple[int, bool, int]:
        equation, unknown = pivot
        unknown_count = sum(map(equation.has, unknowns))
        return unknown_count, unknown.is_positive is True, sp.count_ops(equation)

    pivots = [(equation, unknown) for equation in equations for unknown in unknowns if equation.has(unknown)]
    for equation, unknown in sorted(pivots, key=rank_pivot):
        roots = sp.solve(equation, unknown, simplify=False, check=False)
        if not roots:
            continue
        remaining_unknowns = [other for other in unknowns if other != unknown]
        solutions = []
        for root in roots:
            remaining_equations = [other.subs(unknown, root) for other in equations if other != equation]
            substituted_outputs = tuple(output.subs(unknown, root) for output in outputs)
            solutions += _solve_by_elimination(remaining_equations, remaining_unknowns, substituted_outputs)
        return solutions
    return []
