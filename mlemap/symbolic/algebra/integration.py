"""Definite integration by matching Euler's gamma and beta integrals and the Gaussian integral.

The interval is split at the kinks of the integrand, and each subinterval is mapped to (0, 1) or (0, ∞).
`sympy.integrate` can run for minutes on these integrals when the exponents are symbolic.
"""

from itertools import pairwise

import sympy as sp

from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.bounds import restrict_interval
from mlemap.symbolic.algebra.case_analysis import resolve_branches
from mlemap.symbolic.algebra.differentiation import differentiate, find_kinks
from mlemap.symbolic.algebra.indicators import extract_indicators
from mlemap.symbolic.algebra.polynomials import CoefficientMap, collect_coefficients, solve_linear, split_product
from mlemap.symbolic.nodes import Indicator
from mlemap.symbolic.relations import build_open_interval_conditions
from mlemap.symbolic.traversal import depends_on, find_subexpressions, substitute
from mlemap.symbolic.unevaluated import build_unevaluated_log

# The integration variables after a change of variable: u on (0, 1) or (0, ∞), and z on the real line.
_U = sp.Symbol("_u", positive=True)
_Z = sp.Symbol("_z", real=True)


def compute_definite_integral(
    integrand: sp.Expr, variable: sp.Symbol, lower: sp.Expr, upper: sp.Expr, assumptions: Assumptions
) -> sp.Expr | None:
    """Return the integral of `integrand` over `variable` from `lower` to `upper`.

    Returns None if no kernel matches, or if `assumptions` do not imply convergence.
    """
    lower = sp.S(lower)
    upper = sp.S(upper)
    if integrand.has(Indicator):
        integrand, conditions = extract_indicators(integrand)
        if integrand.has(Indicator):
            return None
        endpoints = restrict_interval(variable, lower, upper, conditions, assumptions)
        if endpoints is None:
            return None
        return compute_definite_integral(integrand, variable, *endpoints, assumptions)
    length = upper - lower
    if not assumptions.is_positive(length) and not length.has(sp.oo):
        return None
    if lower == -sp.oo and upper == sp.oo:
        value = _integrate_over_real_line(substitute(integrand, {variable: _Z}), assumptions)
        if value is not None:
            return value
    breakpoints = find_integration_breakpoints(integrand, variable, lower, upper, assumptions)
    values = [_integrate_subinterval(integrand, variable, *ends, assumptions) for ends in pairwise(breakpoints)]
    return None if None in values else sp.Add(*values)


def find_integration_breakpoints(
    integrand: sp.Expr, variable: sp.Symbol, lower: sp.Expr, upper: sp.Expr, assumptions: Assumptions
) -> list[sp.Expr]:
    """Return `lower`, the kinks of `integrand` that provably lie between the limits, and `upper`, in ascending order.

    Only one kink is returned if their order is unknown. Without a kink, the real line is split at a center of
    `integrand`, or at 0.
    """
    interior_points = []
    for kink in find_kinks(integrand, variable):
        if kink is None:
            continue
        if all(map(assumptions.decide_condition, build_open_interval_conditions(kink, lower, upper))):
            interior_points.append(kink)
    if not interior_points and lower == -sp.oo and upper == sp.oo:
        centers = find_power_centers(integrand, variable)
        interior_points = [centers[-1] if centers else sp.S.Zero]

    def count_smaller_points(point: sp.Expr) -> int:
        return sum(assumptions.is_positive(point - other) for other in interior_points)

    sorted_points = sorted(interior_points, key=count_smaller_points)
    if not all(assumptions.is_positive(right - left) for left, right in pairwise(sorted_points)):
        sorted_points = sorted_points[:1]
    return [lower, *sorted_points, upper]


def find_power_centers(expr: sp.Expr, variable: sp.Symbol) -> list[sp.Expr]:
    """Return the center m of each power (`variable` − m)ᵏ in `expr`."""
    roots = (solve_linear(power.base, variable) for power in find_subexpressions(expr, sp.Pow))
    return list(dict.fromkeys(root for root in roots if root is not None))


def _integrate_subinterval(
    integrand: sp.Expr, variable: sp.Symbol, lower: sp.Expr, upper: sp.Expr, assumptions: Assumptions
) -> sp.Expr | None:
    """Integrate between two adjacent breakpoints, by an affine map to (0, 1) or (0, ∞)."""
    interior_assumptions = assumptions.assume_relations(*build_open_interval_conditions(variable, lower, upper))
    resolved_integrand = resolve_branches(integrand, interior_assumptions)
    if resolved_integrand != integrand:  # Resolving one branch may expose another kink, as in max(|x| − 1, 0).
        return compute_definite_integral(resolved_integrand, variable, lower, upper, assumptions)
    if upper == sp.oo:
        return _integrate_kernel_sum(substitute(integrand, {variable: lower + _U}), sp.oo, assumptions)
    if lower == -sp.oo:
        return _integrate_kernel_sum(substitute(integrand, {variable: upper - _U}), sp.oo, assumptions)
    length = upper - lower
    rescaled_integrand = length * substitute(integrand, {variable: lower + length * _U})
    return _integrate_kernel_sum(rescaled_integrand, sp.S.One, assumptions.assume_relations(sp.Lt(_U, 1)))


def _integrate_kernel_sum(integrand: sp.Expr, upper: sp.Expr, assumptions: Assumptions) -> sp.Expr | None:
    """Apply `_integrate_kernel` to `integrand`, or if that fails, to each term of its normal form."""
    value = _integrate_kernel(integrand, upper, assumptions)
    if value is not None:
        return value
    coefficients = collect_coefficients(assumptions.get_normal_form(integrand), [_U])
    values = [_integrate_kernel(kernel, upper, assumptions) for kernel in coefficients]
    if None in values:
        return None
    return sp.Add(*(coefficient * value for coefficient, value in zip(coefficients.values(), values, strict=True)))


def _decompose_log_integrand(
    integrand: sp.Expr, variable: sp.Symbol, assumptions: Assumptions
) -> tuple[sp.Expr, CoefficientMap] | None:
    """Return (c, {g: a}) such that `integrand` = c · exp(Σ a g(`variable`)), or None if its sign may vary."""
    constant, kernel = split_product(integrand, [variable])
    if not assumptions.is_positive(kernel):
        return None
    coefficients = collect_coefficients(assumptions.get_normal_form(build_unevaluated_log(kernel)), [variable])
    constant *= sp.exp(coefficients.pop(sp.S.One, 0))
    nonzero_coefficients = {
        feature: coefficient for feature, coefficient in coefficients.items() if not assumptions.is_zero(coefficient)
    }
    return constant, nonzero_coefficients


def _integrate_over_real_line(integrand: sp.Expr, assumptions: Assumptions) -> sp.Expr | None:
    """Integrate over all z, as a Gaussian or by the substitution z = log u."""
    value = _integrate_gaussian(integrand, _Z, -sp.oo, sp.oo, assumptions)
    if value is not None:
        return value
    if integrand.has(sp.Abs):
        return None
    return _integrate_kernel(substitute(integrand, {_Z: sp.log(_U)}) / _U, sp.oo, assumptions)


def _integrate_gaussian(
    integrand: sp.Expr, variable: sp.Symbol, lower: sp.Expr, upper: sp.Expr, assumptions: Assumptions
) -> sp.Expr | None:
    """Integrate c · exp(−a x² + b x) with a > 0, by completing the square."""
    decomposition = _decompose_log_integrand(integrand, variable, assumptions)
    if decomposition is None:
        return None
    constant, coefficients = decomposition
    if not set(coefficients) <= {variable, variable**2}:
        return None
    rate = -coefficients.get(variable**2, sp.S.Zero)
    if not assumptions.is_positive(rate):
        return None
    center = coefficients.get(variable, 0) / (2 * rate)

    def compute_upper_tail(endpoint: sp.Expr) -> sp.Expr:
        if endpoint.is_infinite:
            return sp.erfc(endpoint)
        return sp.erfc(sp.sqrt(rate) * (endpoint - center))

    tail_difference = compute_upper_tail(lower) - compute_upper_tail(upper)
    return constant * sp.sqrt(sp.pi / rate) * sp.exp(rate * center**2) * tail_difference / 2


def _integrate_kernel(integrand: sp.Expr, upper: sp.Expr, assumptions: Assumptions) -> sp.Expr | None:
    """Integrate over u from 0 to `upper`, which is 1 or ∞.

    `integrand` must be c · u^(shape − 1) · exp(weight · feature(u)), or Gaussian in u or in log u.
    """
    decomposition = _decompose_log_integrand(integrand, _U, assumptions)
    if decomposition is None:
        return None
    constant, coefficients = decomposition
    shape = coefficients.pop(sp.log(_U), sp.S.Zero) + 1
    if upper == 1 and not coefficients and assumptions.is_positive(shape):
        return constant / shape
    if len(coefficients) == 1:
        ((feature, weight),) = coefficients.items()
        integrate_single_feature = _integrate_over_unit_interval if upper == 1 else _integrate_over_half_line
        value = integrate_single_feature(shape, feature, weight, assumptions)
        if value is not None:
            return constant * value
    value = _integrate_gaussian(integrand, _U, sp.S.Zero, upper, assumptions)
    if value is not None or upper == 1:
        return value
    log_scale_integrand = substitute(integrand, {_U: sp.exp(_Z)}) * sp.exp(_Z)
    return _integrate_gaussian(log_scale_integrand, _Z, -sp.oo, sp.oo, assumptions)


def _integrate_over_unit_interval(
    shape: sp.Expr, feature: sp.Expr, weight: sp.Expr, assumptions: Assumptions
) -> sp.Expr | None:
    """Integrate u^(`shape` − 1) · exp(`weight` · `feature`) over 0 < u < 1.

    `feature` must be log(1 − u), or u with `shape` = 1.
    """
    if feature == sp.log(1 - _U) and assumptions.is_positive(shape) and assumptions.is_positive(weight + 1):
        return _build_beta_function(shape, weight + 1)
    if feature == _U and shape == 1 and 0 not in assumptions.get_signs(weight):
        return (sp.exp(weight) - 1) / weight
    return None


def _integrate_over_half_line(
    shape: sp.Expr, feature: sp.Expr, weight: sp.Expr, assumptions: Assumptions
) -> sp.Expr | None:
    """Integrate u^(`shape` − 1) · exp(`weight` · `feature`) over u > 0.

    `feature` must be uᵏ, which gives a gamma integral, or log(offset + coefficient · uᵏ), which gives a beta integral.
    """
    is_beta_integral = isinstance(feature, sp.log)
    coefficients = collect_coefficients(feature.args[0], [_U]) if is_beta_integral else {feature: -weight}
    offset = coefficients.pop(sp.S.One, None)
    has_offset = offset is not None
    if len(coefficients) != 1 or has_offset != is_beta_integral:
        return None
    ((monomial, coefficient),) = coefficients.items()
    degree = assumptions.get_normal_form(_U * differentiate(monomial, _U) / monomial)
    if depends_on(degree, [_U]):
        return None
    reduced_shape = shape / degree
    if not (assumptions.is_positive(reduced_shape) and assumptions.is_positive(coefficient)):
        return None
    scale = substitute(monomial, {_U: sp.S.One}) * coefficient
    absolute_degree = degree if assumptions.is_positive(degree) else -degree
    denominator = absolute_degree * scale**reduced_shape
    if offset is None:
        return sp.gamma(reduced_shape) / denominator
    tail_shape = -weight - reduced_shape
    if assumptions.is_positive(offset) and assumptions.is_positive(tail_shape):
        return offset ** (weight + reduced_shape) / denominator * _build_beta_function(reduced_shape, tail_shape)
    return None


def _build_beta_function(first_shape: sp.Expr, second_shape: sp.Expr) -> sp.Expr:
    return sp.gamma(first_shape) * sp.gamma(second_shape) / sp.gamma(first_shape + second_shape)
