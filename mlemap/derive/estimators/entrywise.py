"""Evaluate the formulas of a profile likelihood for all entries of each array at once."""

from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

import sympy as sp

from mlemap.derive.builders import Definitions
from mlemap.derive.entry_evaluation import EntryEvaluator, Position, find_first_position
from mlemap.derive.estimators.degenerate_data import maximize_over_critical_points
from mlemap.derive.estimators.univariate import Maximizer
from mlemap.derive.problem import EstimationProblem
from mlemap.derive.results import NumericValue
from mlemap.errors import DataError, NoEstimate
from mlemap.model import GreekAliasDict, Parameter
from mlemap.model.bound_values import BoundValues
from mlemap.symbolic.algebra.separation import find_entries, is_bound_within
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import substitute

if TYPE_CHECKING:
    from numpy.typing import NDArray

DEFAULT_FEASIBLE_VALUE = 0.5  # Valid for a probability, a scale and a location.


class EliminationStage(NamedTuple):
    """One parameter of a profile likelihood. Later formulas may refer to its estimate as `optimum_name`."""

    parameter: Parameter
    maximizer: Maximizer
    closed_domain: list[sp.Rel]
    formula: sp.Expr
    optimum_name: str


def convert_entry_bound(relation: sp.Rel, entry: sp.Indexed, variable: sp.Symbol) -> sp.Rel | None:
    """Return `relation` with `variable` for `entry`, or None if it refers to other entries of that array."""
    entries = find_entries(relation, entry)
    if not entries:
        return relation
    if entries != [entry] or is_bound_within(entry, relation):
        return None
    return substitute(relation, {entry: variable})


def compute_entrywise_estimates(
    problem: EstimationProblem, stages: Sequence[EliminationStage], definitions: Definitions, values: BoundValues
) -> GreekAliasDict[NumericValue]:
    """Evaluate the formulas of `stages`. Where `values` violate their conditions, compare critical points instead."""
    import numpy as np

    estimates: dict[str, NDArray] = {}
    # No maximizer whose conditions can fail depends on a later parameter, so any feasible value serves.
    overrides: dict[str, NDArray | float] = {stage.parameter.name: DEFAULT_FEASIBLE_VALUE for stage in stages}
    evaluator = EntryEvaluator(problem.model, values, problem.literals | definitions, overrides)
    for stage in stages:
        if (estimate := _solve_degenerate_entries(problem, stage, evaluator)) is not None:
            estimates[stage.parameter.name] = overrides[stage.optimum_name] = estimate
            evaluator = EntryEvaluator(problem.model, values, problem.literals | definitions, overrides)
    for parameter, _, _, formula, _ in stages:
        if parameter.name not in estimates:
            estimates[parameter.name] = estimate = evaluator.evaluate(formula, parameter.dimensions) + 0.0
            is_zero = estimate == 0
            if np.any(is_zero) and np.any(is_zero & (evaluator.evaluate_signs(formula, parameter.dimensions) != 0)):
                raise DataError(f"The estimate of {parameter.name} underflows. Rescale the data.")
        is_invalid = ~np.isfinite(estimates[parameter.name])
        if np.any(is_invalid):
            _reject_empty_group(parameter, find_first_position(is_invalid), evaluator)
            raise DataError(f"The estimate of {parameter.name} overflows. Rescale the data.")
    return GreekAliasDict({name: value if np.ndim(value) else float(value) for name, value in estimates.items()})


def _solve_degenerate_entries(
    problem: EstimationProblem, stage: EliminationStage, evaluator: EntryEvaluator
) -> NDArray | None:
    """Return the estimate if some entry violates a condition of `stage`, and otherwise None.

    Where a condition just fails and the formula gives a closed end of the range, that end is the limit of the maxima.
    """
    import numpy as np

    parameter, maximizer = stage.parameter, stage.maximizer
    dimensions = parameter.dimensions
    margins = [condition.gts - condition.lts for condition in maximizer.conditions]
    if all(np.all(evaluator.evaluate_signs(margin, dimensions) > 0) for margin in margins):
        return None
    signs = np.array([evaluator.evaluate_signs(margin, dimensions) for margin in margins])

    @cache
    def evaluate_entries(expr: sp.Expr) -> NDArray:
        return evaluator.evaluate(expr, dimensions)

    def evaluate_entry(position: Position, expr: sp.Expr) -> float:
        return float(evaluate_entries(expr)[position])

    estimate = np.array(evaluate_entries(stage.formula))
    interval = parameter.range
    ends = ((interval.lo, interval.lo_closed), (interval.hi, interval.hi_closed))
    closed_ends = [float(end) for end, is_closed in ends if is_closed and end.is_number and not problem.model.limits]
    is_solved = np.all(signs > 0, axis=0) | (np.all(signs >= 0, axis=0) & np.isin(estimate, closed_ends))
    domain = (
        [convert_entry_bound(relation, parameter.symbol, maximizer.variable) for relation in stage.closed_domain]
        if dimensions
        else stage.closed_domain
    )
    for position in map(tuple, np.argwhere(~is_solved).tolist()):
        violated_index = int(np.argmin(signs[:, *position] > 0))
        condition = problem.restore_literals(maximizer.conditions[violated_index])
        try:
            estimate[position] = maximize_over_critical_points(
                maximizer,
                [relation for relation in domain if relation is not None],
                partial(evaluate_entry, position),
                condition,
                evaluator.format_position(dimensions, position),
            )
        except NoEstimate, TypeError:  # The statistics of an empty group may be NaN.
            _reject_empty_group(parameter, position, evaluator)
            raise
    return estimate


def _reject_empty_group(parameter: Parameter, position: Position, evaluator: EntryEvaluator) -> None:
    if cause := evaluator.describe_empty_group(parameter.dimensions, position):
        entry = get_symbol_name(parameter.symbol) + evaluator.format_position(parameter.dimensions, position)
        raise NoEstimate(
            f"{cause} So {entry} has no estimate. Drop that level, or use a prior that has a single maximum."
        ) from None
