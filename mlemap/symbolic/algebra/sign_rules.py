"""Structural sign inference: one rule for each node type, in terms of the signs of its arguments."""

from functools import reduce, singledispatch
from itertools import product

import sympy as sp

from mlemap.symbolic.algebra.definiteness import has_property, infer_determinant_signs
from mlemap.symbolic.algebra.protocols import AssumptionQueries
from mlemap.symbolic.algebra.signs import (
    ALL_SIGNS,
    NONNEGATIVE,
    POSITIVE,
    Signs,
    add_signs,
    exponentiate_signs,
    multiply_signs,
)
from mlemap.symbolic.array_nodes import ListEntry
from mlemap.symbolic.intervals import Range
from mlemap.symbolic.label_nodes import GroupMember
from mlemap.symbolic.matrix_nodes import MatrixProperty
from mlemap.symbolic.nodes import Aggregate, ElementSet
from mlemap.symbolic.relations import build_open_interval_conditions
from mlemap.symbolic.special_functions import Phi

# The infimum and the supremum of each bounded function, and whether it attains them.
_FUNCTION_RANGES = {
    sp.sin: (-1, 1, True),
    sp.cos: (-1, 1, True),
    sp.atan: (-sp.pi / 2, sp.pi / 2, False),
    sp.tanh: (-1, 1, False),
    sp.erf: (-1, 1, False),
    sp.erfc: (0, 2, False),
    Phi: (0, 1, False),
}


@singledispatch
def infer_structural_signs(expr: sp.Expr, assumptions: AssumptionQueries) -> Signs:
    """Return the possible signs of `expr`, without rewriting it.

    A node type with no registered rule has the signs that SymPy's own assumptions allow.
    """
    return _get_sympy_signs(expr, assumptions)


@infer_structural_signs.register(ElementSet)
def _get_sympy_signs(expr: sp.Expr, assumptions: AssumptionQueries) -> Signs:
    is_excluded = {-1: expr.is_extended_nonnegative, 0: expr.is_extended_nonzero, 1: expr.is_extended_nonpositive}
    return frozenset(sign for sign in is_excluded if not is_excluded[sign])


infer_structural_signs.register(sp.Determinant, infer_determinant_signs)


@infer_structural_signs.register(MatrixProperty)
def _infer_matrix_property_signs(expr: MatrixProperty, assumptions: AssumptionQueries) -> Signs:
    return POSITIVE if has_property(expr, assumptions) else NONNEGATIVE


@infer_structural_signs.register(sp.Add)
def _infer_add_signs(expr: sp.Add, assumptions: AssumptionQueries) -> Signs:
    signs = reduce(add_signs, map(assumptions.get_signs, expr.args))
    if len(signs) > 1:
        signs &= _infer_signs_from_function_range(expr, assumptions)
    return signs


def _infer_signs_from_function_range(expr: sp.Add, assumptions: AssumptionQueries) -> Signs:
    """Return the possible signs of a + k f(u), for a number k and a bounded function f, as in 1 − Φ(u)."""
    for term in expr.args:
        if not term.has(*_FUNCTION_RANGES):
            continue
        coefficient, function = term.as_independent(*_FUNCTION_RANGES, as_Add=False)
        if type(function) not in _FUNCTION_RANGES or not coefficient.is_number:
            continue
        *endpoints, is_attained = _FUNCTION_RANGES[type(function)]
        endpoint_signs = [assumptions.get_signs(expr - term + coefficient * endpoint) for endpoint in endpoints]
        signs = endpoint_signs[0] | endpoint_signs[1]
        if {-1, 1} <= signs:
            return ALL_SIGNS
        return signs if is_attained else signs - {0}
    return ALL_SIGNS


@infer_structural_signs.register(sp.Mul)
def _infer_mul_signs(expr: sp.Mul, assumptions: AssumptionQueries) -> Signs:
    return reduce(multiply_signs, map(assumptions.get_signs, expr.args))


@infer_structural_signs.register(sp.Pow)
def _infer_power_signs(expr: sp.Pow, assumptions: AssumptionQueries) -> Signs:
    return exponentiate_signs(assumptions.get_signs(expr.base), expr.exp)


@infer_structural_signs.register(sp.exp | sp.cosh | sp.erfc)
def _infer_positive_function_signs(expr: sp.Function, assumptions: AssumptionQueries) -> Signs:
    return POSITIVE


@infer_structural_signs.register(sp.atan | sp.tanh | sp.erf)
def _infer_increasing_odd_function_signs(expr: sp.Function, assumptions: AssumptionQueries) -> Signs:
    return assumptions.get_signs(expr.args[0])


@infer_structural_signs.register(sp.polygamma)
def _infer_polygamma_signs(expr: sp.polygamma, assumptions: AssumptionQueries) -> Signs:
    order, argument = expr.args
    if not (order.is_Integer and order > 0 and assumptions.is_positive(argument)):
        return ALL_SIGNS
    return frozenset({1 if order.is_odd else -1})


@infer_structural_signs.register(sp.Abs)
def _infer_abs_signs(expr: sp.Abs, assumptions: AssumptionQueries) -> Signs:
    return frozenset(map(abs, assumptions.get_signs(expr.args[0])))


@infer_structural_signs.register(sp.log)
def _infer_log_signs(expr: sp.log, assumptions: AssumptionQueries) -> Signs:
    return assumptions.get_signs(expr.args[0] - 1)


@infer_structural_signs.register(sp.gamma | sp.beta)
def _infer_gamma_or_beta_signs(expr: sp.gamma | sp.beta, assumptions: AssumptionQueries) -> Signs:
    return POSITIVE if all(map(assumptions.is_positive, expr.args)) else ALL_SIGNS


@infer_structural_signs.register(sp.Sum | sp.Product | Aggregate)
def _infer_reduction_signs(expr: sp.Sum | sp.Product | Aggregate, assumptions: AssumptionQueries) -> Signs:
    term_signs = assumptions.get_signs(expr.function)
    for _, first, last in expr.limits:
        is_nonempty = (last - first).is_nonnegative or assumptions.is_nonnegative(last - first)
        if not is_nonempty:
            return ALL_SIGNS
    if len(term_signs) > 1 and expr.function.has(sp.gamma):  # Γ(ν − j) is positive only because j is in its range.
        bounds = [
            bound
            for index, first, last in expr.limits
            for bound in Range(first, last, lo_closed=True, hi_closed=True).build_conditions(index)
        ]
        term_signs = assumptions.assume_relations(*bounds).get_signs(expr.function)
    if isinstance(expr, sp.Product) and not term_signs <= NONNEGATIVE:
        return ALL_SIGNS
    return add_signs(term_signs, term_signs) | term_signs


@infer_structural_signs.register(ListEntry)
def _infer_list_entry_signs(expr: ListEntry, assumptions: AssumptionQueries) -> Signs:
    return frozenset().union(*map(assumptions.get_signs, expr.items))


@infer_structural_signs.register(GroupMember)
def _infer_group_member_signs(expr: GroupMember, assumptions: AssumptionQueries) -> Signs:
    return assumptions.get_signs(expr.args[0])


@infer_structural_signs.register(sp.Integral)
def _infer_integral_signs(expr: sp.Integral, assumptions: AssumptionQueries) -> Signs:
    domain = []
    for variable, *endpoints in expr.limits:
        if not endpoints:
            continue
        if not assumptions.is_positive(endpoints[1] - endpoints[0]):
            return ALL_SIGNS
        domain += build_open_interval_conditions(variable, *endpoints)
    return POSITIVE if assumptions.assume_relations(*domain).is_positive(expr.function) else ALL_SIGNS


@infer_structural_signs.register(sp.Max | sp.Min)
def _infer_extremum_signs(expr: sp.Max | sp.Min, assumptions: AssumptionQueries) -> Signs:
    select_extremum = max if isinstance(expr, sp.Max) else min
    signs = assumptions.get_signs(expr.args[0])
    for argument in expr.args[1:]:
        signs = frozenset(select_extremum(pair) for pair in product(signs, assumptions.get_signs(argument)))
    return signs
