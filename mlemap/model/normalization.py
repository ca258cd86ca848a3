"""Compute the normalising constant of a user-defined density, and infer the signs that make the density valid.

Validity is tested numerically, at a few trial values of the density's other quantities. Where no closed form is
found, convergence of the integral is decided by a limit comparison test.
"""

import math
from collections.abc import Collection
from itertools import islice, pairwise, product

import sympy as sp

from mlemap.errors import ModelError
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.case_analysis import resolve_branches
from mlemap.symbolic.algebra.integration import (
    compute_definite_integral,
    find_integration_breakpoints,
    find_power_centers,
)
from mlemap.symbolic.algebra.logarithms import expand_logarithm
from mlemap.symbolic.intervals import Range
from mlemap.symbolic.kernel_quadrature import NumericNormalizingConstant, compile_kernel, integrate_kernel
from mlemap.symbolic.nodes import Dot, Indicator, sigmoid
from mlemap.symbolic.powers import ExpensivePower
from mlemap.symbolic.precision import get_mpmath_context
from mlemap.symbolic.printing import text
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import find_subexpressions, substitute

type Trial = dict[sp.Expr, sp.Expr]  # A number for each quantity other than the density's variable.

EVALUATION_DIGITS = 30
NORMALIZATION_TOLERANCE = 1e-6
MAX_TRIAL_COUNT = 3
MAX_CANDIDATES_PER_QUANTITY = 4
MAX_CANDIDATE_COMBINATIONS = 500
ASYMPTOTIC_THRESHOLD = 10**6  # Branches of a kernel are resolved for a limit variable above this value.

_TRIAL_VALUES = tuple(sp.Rational(numerator, 20) for numerator in (34, 13, 74, 7, 46, -17, 3, 230, -52, 2500))
_BOUND_MULTIPLIERS = (sp.Rational(19, 20), sp.Rational(21, 20))  # For trial values on each side of a stated bound.
_SMALL_NEGATIVE_VALUE = sp.Rational(-1, 20)
_TEST_POINT_OFFSETS = (0.0013, 0.11, 0.43, 1.3, 3.7, 11.3, 170.0)
_LIMIT_VARIABLE = sp.Symbol("_far", positive=True)


def compute_normalizing_constant(
    kernel: sp.Expr, variable: sp.Expr, support: Range, assumptions: Assumptions
) -> sp.Expr:
    """Return the integral of `kernel` over `support`.

    The result is a closed form, `oo` if the integral diverges, or else a `NumericNormalizingConstant`.
    """
    x = sp.Symbol(get_symbol_name(variable), real=True)
    kernel = substitute(kernel, {variable: x})
    closed_form = compute_definite_integral(kernel, x, support.lo, support.hi, assumptions)
    if closed_form is not None:
        return sp.powsimp(sp.factor_terms(closed_form))
    trials = generate_trials(kernel, x, support, assumptions.relations)
    if not any(_is_integrable_at(trial, kernel, x, support) for trial in trials):
        return sp.oo
    return create_numeric_normalizing_constant(kernel, x, support, assumptions)


def create_numeric_normalizing_constant(
    kernel: sp.Expr, x: sp.Symbol, support: Range, assumptions: Assumptions
) -> NumericNormalizingConstant:
    """Return the integral of `kernel`, which must converge, as a node that is evaluated by quadrature."""
    integral = sp.Integral(kernel, (x, support.lo, support.hi))
    interior_breakpoints = _find_breakpoints(kernel, x, support, assumptions)[1:-1]
    return NumericNormalizingConstant(integral, *interior_breakpoints)


def infer_density_signs(
    kernel: sp.Expr, variable: sp.Expr, support: Range, constraints: list[sp.Rel], is_observed: bool
) -> list[sp.Rel]:
    """Return the positivity constraints that `kernel` needs, beyond `constraints`, to be a density.

    A constant factor such as k + 1 must be positive, and so must a quantity for which the density is invalid just
    below zero. The test is numerical, so it can miss a narrower range, which the user must then state.
    Raises `ModelError` if the density is invalid at a trial that satisfies all constraints.
    """
    x = sp.Symbol(get_symbol_name(variable), real=True)
    kernel = substitute(kernel, {variable: x})
    signs = infer_constant_factor_signs(kernel, x)
    constraints = [*constraints, *signs]
    trials = generate_trials(kernel, x, support, constraints)

    def find_error(trial: Trial, require_proper: bool = False) -> str | None:
        return _find_density_error(trial, kernel, x, support, is_observed, require_proper)

    valid_trial = next((trial for trial in trials if not find_error(trial)), None)
    if valid_trial is not None:
        is_proper = is_observed or _is_integrable_at(valid_trial, kernel, x, support)
        for quantity, value in valid_trial.items():
            is_even = substitute(kernel, {quantity: -quantity}) == kernel  # As exp(−x²/s²) is in s.
            nonpositive_trial = valid_trial | {quantity: sp.S.Zero if is_even else _SMALL_NEGATIVE_VALUE}
            negated_trial = valid_trial | {quantity: -value}
            if value > 0 and is_feasible(nonpositive_trial, constraints) and find_error(nonpositive_trial, is_proper):
                signs.append(sp.Gt(quantity, 0, evaluate=False))
            elif is_observed and is_feasible(negated_trial, constraints):
                trials.append(negated_trial)

    trials = [trial for trial in trials if is_feasible(trial, signs)]
    failures = [(trial, error) for trial in trials if (error := find_error(trial))]
    if failures:
        failed_trial, cause = failures[0]
        raise build_density_error(f"Density of {x}", failed_trial, cause, fails_all_trials=len(failures) == len(trials))
    return signs


def build_density_error(subject: str, trial: Trial, cause: str, fails_all_trials: bool) -> ModelError:
    assignments = ", ".join(f"{text(quantity)} = {float(value):g}" for quantity, value in trial.items())
    location = f" at {assignments}" if assignments else ""
    remedy = "Check its formula and bounds" if fails_all_trials else "State the range of its names, as in 'k > 1'"
    return ModelError(f"The {subject} {cause}{location}. {remedy}.")


def infer_constant_factor_signs(kernel: sp.Expr, x: sp.Symbol) -> list[sp.Rel]:
    """Return a positivity constraint for each factor such as k + 1: a sum in one symbol other than `x`."""
    constant, _ = kernel.as_independent(x, as_Add=False)
    coefficient, symbolic_part = constant.as_coeff_Mul()
    signs = []
    for factor in sp.Mul.make_args(symbolic_part):
        base, exponent = factor.as_base_exp()
        if not exponent.is_even and base.is_Add and len(base.free_symbols) == 1 and coefficient > 0:
            signs.append(sp.Gt(base, 0, evaluate=False))
    return signs


def generate_trials(kernel: sp.Expr, x: sp.Symbol, support: Range, constraints: Collection[sp.Rel]) -> list[Trial]:
    """Return up to `MAX_TRIAL_COUNT` distinct trials that satisfy `constraints`, preferring positive values."""
    quantities = _find_other_quantities(sp.Tuple(kernel, support.lo, support.hi), x)
    bounds = [side for relation in constraints for side in relation.args if side.is_Rational and side != 0]
    values = [*_TRIAL_VALUES, *(bound * multiplier for bound in bounds for multiplier in _BOUND_MULTIPLIERS)]
    trials: list[Trial] = []
    for trial_index in range(MAX_TRIAL_COUNT):
        values_by_quantity = []
        for quantity_index, quantity in enumerate(quantities):
            # Rotate the values, so that they differ between adjacent quantities and between consecutive trials.
            offset = (trial_index + quantity_index) % MAX_TRIAL_COUNT
            rotated_values = values[offset:] + values[:offset]
            feasible_values = [value for value in rotated_values if is_feasible({quantity: value}, constraints)]
            values_by_quantity.append(feasible_values[:MAX_CANDIDATES_PER_QUANTITY])
        combinations = islice(product(*values_by_quantity), MAX_CANDIDATE_COMBINATIONS)
        candidates = (dict(zip(quantities, combination, strict=True)) for combination in combinations)
        trial = next((candidate for candidate in candidates if is_feasible(candidate, constraints)), None)
        if trial is not None and trial not in trials:
            trials.append(trial)
    return trials


def _find_other_quantities(expr: sp.Basic, x: sp.Symbol) -> list[sp.Expr]:
    """Return the scalar unknowns in `expr` other than `x`. `X[i] @ w` counts as one, and so does `z[i]`."""
    quantities = []
    for node_type in (Dot, Indicator, sp.Indexed, sp.Symbol):
        nodes = [node for node in find_subexpressions(expr, node_type) if node != x]
        quantities += nodes
        expr = expr.xreplace(dict.fromkeys(nodes, x))  # Mask the symbols inside these nodes.
    return quantities


def is_feasible(trial: Trial, constraints: Collection[sp.Rel]) -> bool:
    """Return whether `trial`, which may be partial, makes none of the `constraints` false."""
    return not any(relation.func(*substitute(relation, trial).args) == sp.false for relation in constraints)


def _apply_trial(trial: Trial, kernel: sp.Expr, x: sp.Symbol, support: Range) -> tuple[sp.Expr, list[sp.Expr]]:
    """Return `kernel` as a function of `x` only, and its breakpoints."""
    kernel = substitute(kernel, trial)
    support = Range(substitute(support.lo, trial), substitute(support.hi, trial))
    return kernel, _find_breakpoints(kernel, x, support, Assumptions())


def _find_breakpoints(kernel: sp.Expr, x: sp.Symbol, support: Range, assumptions: Assumptions) -> list[sp.Expr]:
    """Return the bounds, kinks and centres at which quadrature is split, to resolve a narrow or remote mode."""
    breakpoints = find_integration_breakpoints(kernel, x, support.lo, support.hi, assumptions)
    if not all(point.is_number for point in breakpoints):
        return breakpoints
    centers = [
        center
        for center in find_power_centers(kernel, x)
        if center.is_number and center.is_real and support.lo < center < support.hi
    ]
    return sorted({*breakpoints, *centers}, key=float)


def _find_density_error(
    trial: Trial, kernel: sp.Expr, x: sp.Symbol, support: Range, is_observed: bool, require_proper: bool
) -> str | None:
    """Return why `kernel` is not a density at `trial`, or None if it is one.

    A likelihood must integrate to 1. A prior must have a finite integral only if `require_proper` is true.
    """
    substituted = substitute(kernel, trial)
    if substituted == 0 or substituted.has(sp.zoo, sp.nan):
        return "is zero or undefined"
    kernel, breakpoints = _apply_trial(trial, kernel, x, support)
    evaluate_kernel = compile_kernel(kernel, x, get_mpmath_context(EVALUATION_DIGITS))
    for lower, upper in pairwise(breakpoints):
        for point in _generate_test_points(float(lower), float(upper)):
            value = evaluate_kernel(point)
            if value.imag or value < 0:
                return f"is negative or not real for {x} = {point:g}"
    if not is_observed and not require_proper:
        return None

    closed_form = compute_definite_integral(kernel, x, breakpoints[0], breakpoints[-1], Assumptions())
    error = None
    if is_observed:
        integral = _estimate_integral(kernel, x, breakpoints) if closed_form is None else float(closed_form)
        if abs(integral - 1) < NORMALIZATION_TOLERANCE:
            return None  # Skip the convergence test, whose limits can be very slow to compute.
        error = f"integrates to {integral:.6g}, where a likelihood must give 1"
    if closed_form is None and not _is_integrable(kernel, x, breakpoints):
        return "has an infinite integral"
    return error


def _estimate_integral(kernel: sp.Expr, x: sp.Symbol, breakpoints: list[sp.Expr]) -> float:
    """Return the integral of `kernel` by quadrature, or infinity if the quadrature does not converge."""
    try:
        return float(integrate_kernel(kernel, x, tuple(breakpoints)))
    except ModelError:
        return math.inf


def _generate_test_points(lower: float, upper: float) -> list[float]:
    """Return points in (`lower`, `upper`) at several scales."""
    if upper - lower < math.inf:
        return [lower + (upper - lower) * offset / (1 + offset) for offset in _TEST_POINT_OFFSETS]
    if upper < math.inf:
        return [upper - offset for offset in _TEST_POINT_OFFSETS]
    return [lower + offset for offset in _TEST_POINT_OFFSETS]


def _is_integrable_at(trial: Trial, kernel: sp.Expr, x: sp.Symbol, support: Range) -> bool:
    kernel, breakpoints = _apply_trial(trial, kernel, x, support)
    return _is_integrable(kernel, x, breakpoints)


def _is_integrable(kernel: sp.Expr, x: sp.Symbol, breakpoints: list[sp.Expr]) -> bool:
    """Return whether the integral of `kernel` converges on both sides of each of the `breakpoints`."""
    _, kernel = kernel.as_independent(x, as_Add=False)
    return not any(
        _diverges_at(kernel, x, lower, inward_sign=1) or _diverges_at(kernel, x, upper, inward_sign=-1)
        for lower, upper in pairwise(breakpoints)
    )


def _diverges_at(kernel: sp.Expr, x: sp.Symbol, endpoint: sp.Expr, inward_sign: int) -> bool:
    """Return whether the integral of `kernel` is shown to diverge at `endpoint`.

    Let x approach `endpoint` as t → ∞, with |x| = t or |x − endpoint| = 1/t. The integral converges if `kernel` times
    that distance decays faster than 1/log(t).
    """
    t = _LIMIT_VARIABLE
    if endpoint.is_infinite:
        point = -inward_sign * t
        distance = t
    else:
        point = endpoint + inward_sign / t
        distance = 1 / t
    tail = resolve_branches(substitute(kernel, {x: point}), Assumptions([t > ASYMPTOTIC_THRESHOLD]))
    tail = tail.rewrite([sigmoid, sp.cosh], sp.exp)
    log_mass = expand_logarithm(tail * distance, Assumptions(), [t])
    if log_mass.has(ExpensivePower):  # SymPy cannot take this limit. Quadrature rejects a divergent integral later.
        return False
    decay_exponent = sp.limit(log_mass / sp.log(sp.log(t)), t, sp.oo)
    return bool(decay_exponent.is_comparable and decay_exponent >= -1)
