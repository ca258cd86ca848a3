"""A positive combination of logarithms of affine functions is concave, so its stationary point is its maximum."""

from collections.abc import Mapping, Sequence

import sympy as sp

from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.differentiation import differentiate
from mlemap.symbolic.algebra.polynomials import collect_coefficients
from mlemap.symbolic.relations import is_inequality, make_strict
from mlemap.symbolic.traversal import substitute


def find_affine_jacobian(logarithms: Sequence[sp.Expr], variables: Sequence[sp.Symbol]) -> sp.Matrix | None:
    """Return the Jacobian of the arguments of `logarithms`, or None unless it is numeric and has full column rank."""
    if not logarithms or not all(isinstance(term, sp.log) for term in logarithms):
        return None
    jacobian = sp.Matrix([[differentiate(term.args[0], variable) for variable in variables] for term in logarithms])
    is_numeric = all(entry.is_Rational for entry in jacobian)
    return jacobian if is_numeric and jacobian.rank() == len(variables) else None


def is_stationary_log_combination(
    objective: sp.Expr, candidate: Mapping[sp.Expr, sp.Expr], domain: list[sp.Rel], assumptions: Assumptions
) -> bool:
    """Return whether `objective` is Σ cₘ log uₘ, with cₘ > 0 and affine uₘ, and is stationary at `candidate`."""
    variables = list(candidate)
    if not all(variable.is_Symbol and not variable.is_integer for variable in variables):
        return False
    if not all(map(is_inequality, domain)):
        return False
    interior = assumptions.assume_relations(*map(make_strict, domain))
    weights = collect_coefficients(interior.get_normal_form(objective), variables)
    weights.pop(sp.S.One, None)
    jacobian = find_affine_jacobian(list(weights), variables)
    if jacobian is None or not all(map(assumptions.is_positive, weights.values())):
        return False
    arguments = [substitute(term.args[0], candidate) for term in weights]
    if not all(map(assumptions.is_positive, arguments)):
        return False
    if not all(assumptions.decide_condition(substitute(make_strict(relation), candidate)) for relation in domain):
        return False
    slopes = sp.Matrix([weight / argument for weight, argument in zip(weights.values(), arguments, strict=True)])
    return all(map(assumptions.is_zero, jacobian.T * slopes))
