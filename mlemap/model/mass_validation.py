"""Test that a user-defined mass function adds up to one, and infer the signs that it needs."""

from itertools import count, islice

import sympy as sp

from mlemap.model.normalization import (
    EVALUATION_DIGITS,
    NORMALIZATION_TOLERANCE,
    Trial,
    build_density_error,
    generate_trials,
    infer_constant_factor_signs,
    is_feasible,
)
from mlemap.model.variables import find_quantities
from mlemap.symbolic.intervals import Range
from mlemap.symbolic.kernel_quadrature import compile_kernel
from mlemap.symbolic.powers import substitute_literals
from mlemap.symbolic.precision import get_mpmath_context
from mlemap.symbolic.series import sum_series
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import find_subexpressions, substitute

MAX_DIRECT_TERM_COUNT = 10_000
SIGN_TEST_TERM_COUNT = 50
TRIAL_BOUND = 5  # The value of a named bound, such as a number of trials.
_SMALL_NEGATIVE_VALUE = sp.Rational(-1, 20)


def infer_mass_signs(kernel: sp.Expr, variable: sp.Expr, support: Range, constraints: list[sp.Rel]) -> list[sp.Rel]:
    """Return the constraints that `kernel` needs, beyond `constraints`, to be a mass function on `support`.

    The base of a power of the variable must not be negative, and other signs are found as `infer_density_signs` finds
    them. Raises `ModelError` if the masses are invalid at a trial that satisfies all constraints.
    """
    x = sp.Symbol(get_symbol_name(variable), real=True)
    kernel = substitute(kernel, {variable: x})
    bases = [power.base for power in find_subexpressions(kernel, sp.Pow) if power.exp.has(x) and not power.base.has(x)]
    signs = [sp.Ge(base, 0, evaluate=False) for base in bases if base.free_symbols]
    log_arguments = [logarithm.args[0] for logarithm in find_subexpressions(kernel, sp.log) if not logarithm.has(x)]
    signs += [sp.Gt(argument, 0, evaluate=False) for argument in log_arguments if argument.free_symbols]
    base_constraints = [*constraints, *signs]
    signs += infer_constant_factor_signs(kernel, x)
    bound_values = dict.fromkeys(find_quantities(support.hi), sp.Integer(TRIAL_BOUND))
    bound_values |= dict.fromkeys(find_quantities(support.lo), sp.S.One)
    kernel = substitute(kernel, bound_values)
    support = Range(substitute(support.lo, bound_values), substitute(support.hi, bound_values))

    trials = generate_trials(kernel, x, support, [*constraints, *signs])
    valid_trial = next((trial for trial in trials if not _find_mass_error(trial, kernel, x, support)), {})
    for quantity in valid_trial:
        negative_trial = valid_trial | {quantity: _SMALL_NEGATIVE_VALUE}
        if is_feasible(negative_trial, base_constraints) and _find_mass_error(negative_trial, kernel, x, support):
            signs.append(sp.Gt(quantity, 0, evaluate=False))

    trials = [trial for trial in trials if is_feasible(trial, signs)]
    failures = [(trial, error) for trial in trials if (error := _find_mass_error(trial, kernel, x, support))]
    if failures:
        failed_trial, cause = failures[0]
        raise build_density_error(f"Mass of {x}", failed_trial, cause, fails_all_trials=len(failures) == len(trials))
    return signs


def _find_mass_error(trial: Trial, kernel: sp.Expr, x: sp.Symbol, support: Range) -> str | None:
    """Return why `kernel` is not a mass function at `trial`, or None if it is one."""
    kernel = substitute_literals(kernel, trial)
    if kernel.has(sp.zoo, sp.nan):
        return "is undefined"
    context = get_mpmath_context(EVALUATION_DIGITS)
    evaluate_mass = compile_kernel(kernel, x, context)
    if support.lo.is_infinite:
        return "needs a finite lower bound"
    first = int(support.lo)
    term_count = support.hi - first + 1
    if term_count.is_finite and term_count > MAX_DIRECT_TERM_COUNT:
        return f"has more than {MAX_DIRECT_TERM_COUNT:,} values, and a finite upper bound"
    points = list(islice(count(first), int(term_count) if term_count.is_finite else SIGN_TEST_TERM_COUNT))
    masses = [evaluate_mass(context.mpf(point)) for point in points]
    for point, mass in zip(points, masses, strict=True):
        if mass.imag or not mass >= 0:
            return f"is negative or not real for {x} = {point}"
    try:
        total = context.fsum(masses) if term_count.is_finite else sum_series(context, evaluate_mass, first)
    except ArithmeticError:
        return "has no finite sum"
    if abs(total - 1) < NORMALIZATION_TOLERANCE:
        return None
    return f"adds up to {float(total):.6g}, where a likelihood must give 1"
