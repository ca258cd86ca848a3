"""Maximize a univariate objective for data that violate its formula's conditions, such as zero sample variance.

The data are substituted as exact rationals, and the objective is compared at its critical points (kinks and
stationary points) and at the bounds of its range.
"""

from collections.abc import Callable
from typing import NamedTuple

import sympy as sp

from mlemap.derive.estimators.number_masking import mask_long_numbers
from mlemap.derive.estimators.univariate import Maximizer
from mlemap.errors import DataError, NoClosedForm, NoEstimate, TooLarge
from mlemap.model.variables import find_quantities
from mlemap.proof import text
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.bounds import find_variable_bounds
from mlemap.symbolic.algebra.collection import collect_terms
from mlemap.symbolic.algebra.differentiation import differentiate, find_kinks
from mlemap.symbolic.nodes import sigmoid
from mlemap.symbolic.traversal import depends_on, replace_arguments
from mlemap.timeout import RESULT_TIMEOUT_SECONDS, enforce_timeout

COMPARISON_DIGITS = 30  # The precision at which objective values are ordered.
ROOT_DIGITS = 50  # The precision at which roots are evaluated.
TIE_TOLERANCE = 1e-40  # The relative difference up to which two objective values are equal.
IMAGINARY_PART_TOLERANCE = 1e-40  # The ratio of imaginary to real part up to which a root is real.


class _FeasibleInterval(NamedTuple):
    lower: sp.Expr
    upper: sp.Expr
    is_lower_open: bool
    is_upper_closed: bool

    def is_open_at(self, point: sp.Expr) -> bool:
        return (point == self.lower and self.is_lower_open) or (point == self.upper and not self.is_upper_closed)


def maximize_over_critical_points(
    maximizer: Maximizer,
    domain: list[sp.Rel],
    evaluate_data: Callable[[sp.Expr], float],
    violated_condition: sp.Rel,
    subscript: str = "",
) -> float:
    """Return the point of `domain` that maximizes `maximizer.objective` for the data that `evaluate_data` has.

    Raises `DataError` if `domain` is empty, `NoEstimate` if there is no unique maximum, and `NoClosedForm` if the
    stationary points cannot be found. The last two quote `violated_condition`. `subscript` names an entry.
    """
    name = maximizer.variable.name + subscript
    x = sp.Symbol(
        maximizer.variable.name, real=True
    )  # Without the variable's sign assumptions, so that it can reach the bounds.
    message_prefix = f"The formula for {name} needs {text(violated_condition)}, which fails for these data"

    def substitute_data(expr: sp.Basic) -> sp.Basic:
        if isinstance(expr, sp.Expr) and not depends_on(expr, [x]):
            return expr if expr.is_number else sp.Rational(evaluate_data(expr))
        if expr == maximizer.variable:
            return x
        return replace_arguments(expr, [substitute_data(argument) for argument in expr.args])

    coefficients = collect_terms(maximizer.objective, [maximizer.variable], expand_powers=True)
    objective = sp.Add(
        *(
            substitute_data(coefficient) * substitute_data(term)
            for term, coefficient in coefficients.items()
            if term != 1
        )
    )
    constraints = [
        substitute_data(relation)
        for relation in domain
        if relation.has(maximizer.variable) and (subscript or not _has_free_index(relation))
    ]
    interval = _find_feasible_interval(x, constraints)
    if interval.lower > interval.upper:
        raise DataError(f"These data are impossible for every {name} in its range.")
    if interval.lower == interval.upper and not interval.is_open_at(interval.lower):
        return float(interval.lower)
    if not objective.has(x) or interval.lower == interval.upper:
        raise NoEstimate(
            f"{message_prefix}: the objective is flat in {name}, so no value is best. Add data or a prior."
        )

    # The derivative on each side of a kink.
    derivatives = (differentiate(objective, x).replace(sp.sign, lambda _, side=side: side) for side in (1, -1))
    try:
        stationary_points = [root for derivative in set(derivatives) for root in _find_real_roots(derivative, x)]
    except NotImplementedError, TypeError, TooLarge:
        raise NoClosedForm(f"{message_prefix}, and there is no formula for them. Use fit_map or fit_mle.") from None
    critical_points = [*filter(None, find_kinks(objective, x)), sp.S.Zero, *stationary_points]
    objective_values = _evaluate_candidates(objective, x, critical_points, interval)
    return _select_unique_maximizer(objective_values, interval, name, message_prefix)


def _has_free_index(relation: sp.Rel) -> bool:
    """Return whether `relation` refers to a single row or coefficient, rather than to an aggregate."""
    return any(
        quantity.is_Indexed and quantity.indices[0] in relation.free_symbols for quantity in find_quantities(relation)
    )


def _find_feasible_interval(variable: sp.Symbol, constraints: list[sp.Rel]) -> _FeasibleInterval:
    """Intersect the numeric bounds in `constraints`. Of two bounds at one location, the open one is tighter."""
    bounds = find_variable_bounds(variable, constraints, Assumptions()) or []
    lower_bounds = [(bound.location, not bound.is_closed) for bound in bounds if bound.is_lower]
    upper_bounds = [(bound.location, bound.is_closed) for bound in bounds if not bound.is_lower]
    lower, is_lower_open = max([(-sp.oo, True), *lower_bounds])
    upper, is_upper_closed = min([(sp.oo, False), *upper_bounds])
    return _FeasibleInterval(lower, upper, is_lower_open, is_upper_closed)


def _evaluate_candidates(
    objective: sp.Expr, variable: sp.Symbol, critical_points: list[sp.Expr], interval: _FeasibleInterval
) -> dict[sp.Expr, sp.Expr]:
    """Return the value of `objective` at each interior critical point, and its one-sided limit at each bound."""
    interior_points = [point for point in critical_points if interval.lower < point < interval.upper]
    objective_values = {point: objective.subs(variable, point) for point in interior_points}
    for bound, direction in ((interval.lower, "+"), (interval.upper, "-")):
        objective_values[bound] = sp.limit(objective.rewrite(sigmoid, sp.exp), variable, bound, direction)
    return objective_values


def _select_unique_maximizer(
    objective_values: dict[sp.Expr, sp.Expr], interval: _FeasibleInterval, name: str, message_prefix: str
) -> float:
    """Return the point with the greatest value. Raise `NoEstimate` if that value is not attained, or is tied."""
    best_point = max(objective_values, key=lambda point: objective_values[point].evalf(COMPARISON_DIGITS))
    maximum = objective_values[best_point]
    if maximum == sp.oo or interval.is_open_at(best_point):
        behavior = "grows without bound" if maximum == sp.oo else "keeps rising"
        limit_point = text(best_point).replace("oo", "∞") if best_point.is_infinite else f"{float(best_point):g}"
        raise NoEstimate(
            f"{message_prefix}: the objective {behavior} as {name} → {limit_point}, so it has no maximum."
            " Use a prior that vanishes there, or more data."
        )
    tied_points = {
        float(point)
        for point, value in objective_values.items()
        if abs(value - maximum) <= TIE_TOLERANCE * abs(maximum)
    }
    if len(tied_points) > 1:
        locations = " and ".join(f"{name} = {point:g}" for point in sorted(tied_points))
        raise NoEstimate(f"{message_prefix}: {locations} are equally good. State a range that contains only one.")
    return float(best_point)


def _find_real_roots(expr: sp.Expr, variable: sp.Symbol) -> list[sp.Expr]:
    """Return all real roots of `expr`, or raise `NotImplementedError` if SymPy may have missed some."""
    masked_numbers: dict[sp.Symbol, sp.Rational] = {}
    if not expr.is_rational_function(variable):
        # In an equation with logs, SymPy would raise a number to the power of a data value's 16-digit numerator.
        expr, masked_numbers = mask_long_numbers(expr)
    with enforce_timeout(RESULT_TIMEOUT_SECONDS, "The model"):
        roots = sp.solve(expr, variable, simplify=False, check=not masked_numbers)
    if any(root.has(sp.LambertW) for root in roots):
        raise NotImplementedError("SymPy returns only some branches of the Lambert W function.")
    number_values = {symbol: number.evalf(ROOT_DIGITS) for symbol, number in masked_numbers.items()}
    real_roots = []
    for masked_root in roots:
        root = masked_root.xreplace(number_values)
        # The test is numerical because SymPy cannot tell that a cubic's roots in radicals are real.
        approximation = root.evalf(ROOT_DIGITS)
        if _is_real(approximation):
            real_roots.append(root if root.is_real else sp.re(approximation))
    return real_roots


def _is_real(number: sp.Expr) -> bool:
    return bool(number.is_finite and abs(sp.im(number)) <= IMAGINARY_PART_TOLERANCE * abs(sp.re(number)))
