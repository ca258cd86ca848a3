"""Lemmas about the derivative of a piecewise smooth objective: its sign changes, and Fermat's rule at a maximum.

A kink of the objective is a jump of its derivative, represented by a `sign` node.
"""

import sympy as sp

from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.bounds import get_domain_conditions
from mlemap.symbolic.algebra.case_analysis import holds_in_all_cases
from mlemap.symbolic.algebra.differentiation import UnevaluatedDerivative, differentiate
from mlemap.symbolic.algebra.matrices import ROW_INDEX, build_matrix_entry, convert_to_index_notation
from mlemap.symbolic.algebra.polynomials import (
    collect_coefficients,
    combine_terms,
    expand_products,
    factorize_expression,
    multiply_powers,
)
from mlemap.symbolic.relations import build_greater_than, build_less_than, is_strict
from mlemap.symbolic.traversal import depends_on, find_subexpressions, substitute

# The values of `side` for a one-sided derivative.
LEFT_SIDE = -1
RIGHT_SIDE = 1


def find_decreasing_equivalent(expr: sp.Expr, variable: sp.Expr, assumptions: Assumptions) -> sp.Expr | None:
    """Return a strictly decreasing function of `variable` that has the same sign as `expr`, or None.

    If there is one, `expr` changes sign at most once.
    """
    expr = assumptions.get_normal_form(expr)
    if expr.has(UnevaluatedDerivative) or not is_continuous(expr.replace(sp.sign, lambda _: 1), variable, assumptions):
        return None
    coefficients = collect_coefficients(expr, [variable])
    jumps = {monomial: coefficient for monomial, coefficient in coefficients.items() if monomial.has(sp.sign)}
    if not all(_is_nonincreasing_jump(jump, height, variable, assumptions) for jump, height in jumps.items()):
        return None
    smooth_terms = {monomial: coefficient for monomial, coefficient in coefficients.items() if monomial not in jumps}
    if assumptions.is_positive(-differentiate(combine_terms(smooth_terms), variable)):
        return expr
    if jumps:
        return None

    # Division by a positive function preserves the sign. Try the factors of known sign, and then each monomial.
    factors = factorize_expression(expr)
    known_sign_factors = [(base, exponent) for base, exponent in factors if assumptions.get_known_sign(base)]
    sign = 1 if assumptions.is_positive(multiply_powers(known_sign_factors)) else -1
    cofactor = expand_products(sign * multiply_powers(factor for factor in factors if factor not in known_sign_factors))
    for divisor in [sp.S.One, *collect_coefficients(cofactor, [variable])]:
        if not assumptions.is_positive(divisor):
            continue
        quotient = expand_products(cofactor / divisor)
        if assumptions.is_positive(-differentiate(quotient, variable)):
            return quotient
    return None


def follows_from_fermat_rule(premise: sp.Eq, conclusion: sp.Rel, assumptions: Assumptions) -> bool:
    """Return whether `conclusion` follows from `premise`, w = argmax f, by Fermat's rule with one-sided derivatives.

    At an interior maximum, the right derivative in each coordinate is nonpositive and the left one is nonnegative.
    """
    variable, problem = premise.args
    if list(problem.variables) != [variable] or problem.constraints:
        return False
    if not all(map(is_strict, get_domain_conditions([variable], assumptions.relations))):
        return False
    coordinate = _select_coordinate(variable, conclusion)
    objective = problem.direction * convert_to_index_notation(problem.objective)
    derivative = assumptions.get_normal_form(differentiate(objective, coordinate))
    sign_terms = _find_sign_terms(derivative, coordinate)
    if derivative.has(UnevaluatedDerivative) or any(term.args[0] != coordinate for term in sign_terms):
        return False

    def follows_in_case(case: Assumptions) -> bool:
        right_derivative = compute_one_sided_derivative(derivative, coordinate, coordinate, RIGHT_SIDE, case)
        left_derivative = compute_one_sided_derivative(derivative, coordinate, coordinate, LEFT_SIDE, case)
        optimal_case = case.assume_relations(
            build_less_than(right_derivative, 0, strict=False), build_greater_than(left_derivative, 0, strict=False)
        )
        return holds_in_all_cases(lambda subcase: subcase.decide_condition(conclusion), conclusion, optimal_case)

    return holds_in_all_cases(follows_in_case, sp.Tuple(*sign_terms), assumptions)


def compute_one_sided_derivative(
    derivative: sp.Expr, variable: sp.Expr, location: sp.Expr, side: int, assumptions: Assumptions
) -> sp.Expr:
    """Return the limit of `derivative` as `variable` approaches `location` from the right (`side` 1) or left (-1)."""
    jump_limits = {}
    for sign_term in _find_sign_terms(derivative, variable):
        argument = sign_term.args[0]
        if assumptions.get_signs(substitute(argument, {variable: location})) == {0}:
            jump_limits[sign_term] = side * sp.sign(differentiate(argument, variable))
    return substitute(substitute(derivative, jump_limits), {variable: location})


def is_continuous(expr: sp.Expr, variable: sp.Expr, assumptions: Assumptions) -> bool:
    """Return whether `expr` provably has no pole in `variable`, and no logarithm or root of a nonpositive value."""
    for node in find_subexpressions(expr, sp.log, sp.Pow, sp.gamma):
        argument = node.args[0]
        is_integer_power = node.is_Pow and node.exp.is_Integer
        if not depends_on(argument, [variable]) or (is_integer_power and node.exp > 0):
            continue
        if not (assumptions.is_positive(argument) or (is_integer_power and assumptions.is_positive(-argument))):
            return False
    return True


def _select_coordinate(variable: sp.Expr, conclusion: sp.Rel) -> sp.Expr:
    """Return a scalar `variable` itself, or the entry of a vector at the first free index of `conclusion`."""
    if not (variable.is_Matrix or isinstance(variable, sp.IndexedBase)):
        return variable
    indices = {index for entry in find_subexpressions(conclusion, sp.Indexed) for index in entry.indices}
    index = min(indices & conclusion.free_symbols, key=str, default=ROW_INDEX)
    return build_matrix_entry(variable, index, index) if variable.is_Matrix else variable[index]


def _find_sign_terms(derivative: sp.Expr, variable: sp.Expr) -> list[sp.sign]:
    """Return each sign(u) in `derivative` that depends on `variable`."""
    return [node for node in find_subexpressions(derivative, sp.sign) if depends_on(node, [variable])]


def _is_nonincreasing_jump(jump: sp.Expr, height: sp.Expr, variable: sp.Expr, assumptions: Assumptions) -> bool:
    """Return whether `jump` is sign(u), and `height` · sign(u) is nonincreasing in `variable`."""
    return isinstance(jump, sp.sign) and assumptions.is_nonnegative(-height * differentiate(jump.args[0], variable))
