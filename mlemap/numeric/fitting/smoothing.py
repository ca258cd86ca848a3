"""Local maxima on non-separable kinks and coupled constraints, as for medians, least absolute deviations and minimax.

Each kink is smoothed, and each constraint is replaced by a logarithmic barrier (Fiacco and McCormick, 1968).
Continuation reduces the smoothing in stages, which identifies the active kinks and constraints. Newton's method on the
manifold that they define, with the exact objective, then gives the exact maximiser.
"""

from dataclasses import dataclass, replace

import numpy as np

from mlemap.errors import ModelError
from mlemap.model.arrays import FloatArray
from mlemap.numeric.compiler.log_density import LogDensity
from mlemap.numeric.fitting.active_manifold import ActiveSetManifold
from mlemap.numeric.fitting.array_types import BoolArray
from mlemap.numeric.fitting.initialization import move_to_interior
from mlemap.numeric.fitting.newton import maximize_newton
from mlemap.numeric.fitting.optimize_result import (
    ROUNDOFF_SAFETY_FACTOR,
    STATIONARY_STATUSES,
    VALUE_TOLERANCE,
    OptimizeResult,
    ResultFlag,
    TerminationStatus,
)
from mlemap.numeric.fitting.quasi_newton import maximize_quasi_newton
from mlemap.numeric.fitting.singular_hessian import resolve_singular_hessian

# The smoothing widths and the barrier weight at a stage are their initial values times SMOOTHING_RATIO ** stage.
SMOOTHING_RATIO = 0.1
INITIAL_BARRIER_WEIGHT = 0.03
WIDTH_PERTURBATION = 1e-9  # Relative to θ. It keeps a width above the rounding error, even at an exact fit.
STAGE_COUNT = 16
FIRST_MULTIMODAL_STAGE = 2  # Wider smoothing would merge neighbouring maxima.
FIRST_RECOVERABLE_STAGE = 5  # A failure from this stage on ends the continuation, and not the optimisation.
MIN_FINAL_STAGE = 4
MIN_SEPARATION_STAGE = 7  # From this stage on, the continuation ends once the active set is unambiguous.
STAGE_RELATIVE_TOLERANCE = 1e-4
MIN_STAGE_TOLERANCE = 1e-20
ACTIVE_SHRINKAGE_FACTOR = 3  # A residual is active if it shrinks by more than this factor in one stage,
ACTIVE_WIDTH_MULTIPLE = 3  # or is within this many smoothing widths of zero.
SEPARATION_RATIO = 1e-4  # An inactive residual is unambiguous if the width is less than this fraction of it.
MIN_ERROR_TO_ROUNDOFF_RATIO = 30
MAX_PARAMETER_ROUNDOFF_RATIO = 1e-5
MAX_JACOBIAN_ENTRY_COUNT = 20_000_000
JACOBIAN_RELATIVE_STEP = 1e-6
JACOBIAN_ABSOLUTE_STEP = 1e-12


@dataclass(frozen=True)
class _ActiveSetEstimate:
    """The outcome of a continuation. The masks index the stacked residuals of the kinks, then of the constraints."""

    theta: FloatArray
    first_theta: FloatArray  # The maximiser at the first stage that succeeded.
    initial_widths: list[float]
    roundoff_bound: float
    is_active: BoolArray
    is_constraint: BoolArray
    is_strict: BoolArray


def find_local_maximum(objective: LogDensity, theta: FloatArray) -> OptimizeResult:
    """Maximise `objective` locally from `theta`, with smoothing if its kinks or constraints require it."""
    if not objective.analysis.kink_count:
        result = maximize_quasi_newton(objective, theta) or maximize_newton(objective, theta)
        if result.status in STATIONARY_STATUSES or not objective.analysis.is_strict_constraint:
            return resolve_singular_hessian(objective, result)
    try:
        return resolve_singular_hessian(objective, _maximize_nonsmooth(objective, theta))
    except FloatingPointError, np.linalg.LinAlgError:  # The Hessian or the constraint Jacobian is not finite.
        return _build_result(TerminationStatus.STALLED, objective, theta)


def _maximize_nonsmooth(objective: LogDensity, theta: FloatArray) -> OptimizeResult:
    residual_count = objective.stack_constraint_residuals(theta).size
    if not objective.model.is_basic and residual_count * objective.size > MAX_JACOBIAN_ENTRY_COUNT:
        raise ModelError(
            f"The fit has {residual_count:,} kinks or joint constraints on {objective.size:,} parameters; the limit on "
            f"their product is {MAX_JACOBIAN_ENTRY_COUNT:,}. Fit fewer groups at a time, or use a smooth model, such "
            "as StudentT for Laplace or a link function for a constraint."
        )
    estimate = _run_smoothing_continuation(objective, move_to_interior(objective, theta))
    if isinstance(estimate, OptimizeResult):
        return estimate
    if (estimate.is_active & estimate.is_strict).any():
        return _build_result(TerminationStatus.PLATEAU, objective, estimate.theta)
    return _maximize_on_active_manifold(objective, estimate)


def _run_smoothing_continuation(objective: LogDensity, theta: FloatArray) -> _ActiveSetEstimate | OptimizeResult:
    """Maximise a sequence of smoothed objectives from `theta`. Return the active set, or the result of a failure."""
    analysis = objective.analysis
    residuals = objective.evaluate_constraint_residuals(theta)
    residual_counts = [np.size(residual) for residual in residuals]
    constraint_count = len(analysis.is_strict_constraint)
    initial_widths = _compute_initial_widths(objective, theta, residuals)
    residual_widths = np.repeat(initial_widths + [0.0] * constraint_count, residual_counts)
    distances = np.abs(objective.stack_constraint_residuals(theta))
    maximizers = []
    first_stage = 0 if analysis.is_unimodal else FIRST_MULTIMODAL_STAGE
    for stage in range(first_stage, STAGE_COUNT):
        level = SMOOTHING_RATIO**stage
        widths = [level * width for width in initial_widths]
        smoothed_objective = objective.build_smoothed_objective(widths, INITIAL_BARRIER_WEIGHT * level)
        value, roundoff_bound = objective.evaluate_with_roundoff(theta)
        smoothing_error = abs(smoothed_objective.evaluate(theta) - value) / sum(residual_counts)
        if not np.isfinite(smoothing_error):  # Smoothing a kink inside a constraint has made θ infeasible.
            continue
        tolerance = max(STAGE_RELATIVE_TOLERANCE * min(smoothing_error, level), MIN_STAGE_TOLERANCE)
        result = maximize_newton(smoothed_objective, theta, tolerance)
        if result.status not in STATIONARY_STATUSES:
            if stage >= FIRST_RECOVERABLE_STAGE:
                break
            if result.is_unbounded:
                return result
            # The smoothed objective's value is not comparable with those of other results.
            return replace(result, value=float(objective.evaluate(result.theta)))
        theta = result.theta
        maximizers.append(theta)

        # An active residual shrinks with the smoothing, while an inactive one converges to a nonzero value.
        previous_distances = distances
        distances = np.abs(objective.stack_constraint_residuals(theta))
        is_shrinking = distances < previous_distances / ACTIVE_SHRINKAGE_FACTOR
        is_active = is_shrinking | (distances <= ACTIVE_WIDTH_MULTIPLE * level * residual_widths)
        is_unambiguous = np.all(level * residual_widths[~is_active] < SEPARATION_RATIO * distances[~is_active])
        is_roundoff_limited = (
            smoothing_error < MIN_ERROR_TO_ROUNDOFF_RATIO * roundoff_bound
            or result.parameter_roundoff > MAX_PARAMETER_ROUNDOFF_RATIO * smoothing_error
        )
        if (stage >= MIN_FINAL_STAGE and is_roundoff_limited) or (stage >= MIN_SEPARATION_STAGE and is_unambiguous):
            break
    if not maximizers:
        return _build_result(TerminationStatus.STALLED, objective, theta)
    is_constraint = np.repeat([False] * analysis.kink_count + [True] * constraint_count, residual_counts)
    is_strict = np.repeat([False] * analysis.kink_count + analysis.is_strict_constraint, residual_counts)
    return _ActiveSetEstimate(theta, maximizers[0], initial_widths, roundoff_bound, is_active, is_constraint, is_strict)


def _compute_initial_widths(objective: LogDensity, theta: FloatArray, residuals: list[FloatArray]) -> list[float]:
    """Return the smoothing width of each kink: the mean magnitude of its `residuals` at `theta`, or 1 if that is 0."""
    perturbed_residuals = objective.evaluate_constraint_residuals(theta * (1 + WIDTH_PERTURBATION))
    widths = []
    for index in range(objective.analysis.kink_count):
        residual = residuals[index]
        width = np.mean(abs(residual) + abs(perturbed_residuals[index] - residual))
        widths.append(width or 1.0)
    return widths


def _maximize_on_active_manifold(objective: LogDensity, estimate: _ActiveSetEstimate) -> OptimizeResult:
    """Maximise the exact objective with the active residuals held at zero. A worse or infeasible result is stalled."""
    theta = estimate.theta
    smoothed_objective = objective.build_smoothed_objective(estimate.initial_widths, INITIAL_BARRIER_WEIGHT)
    _, _, metric = smoothed_objective.compute_derivatives(estimate.first_theta)
    manifold = ActiveSetManifold(objective, theta, metric, estimate.is_active)
    result = maximize_newton(objective.drop_constraints(), manifold.project_point(theta), manifold=manifold)

    decrease = objective.evaluate(theta) - result.value
    tolerance = VALUE_TOLERANCE + ROUNDOFF_SAFETY_FACTOR * np.sqrt(result.parameter_roundoff) + estimate.roundoff_bound
    is_worse = not decrease <= tolerance and not result.is_unbounded
    is_inactive_constraint = estimate.is_constraint & ~estimate.is_active
    is_infeasible = np.any(objective.stack_constraint_residuals(result.theta)[is_inactive_constraint] < 0)
    if is_infeasible or is_worse:
        return _build_result(TerminationStatus.STALLED, objective, theta)

    result = replace(result, flags=frozenset())
    if (estimate.is_active & ~estimate.is_constraint).any():
        result = result.with_flag(ResultFlag.ACTIVE_KINK)
    is_active_constraint = estimate.is_active & estimate.is_constraint
    if is_active_constraint.any():
        steps = np.diag(JACOBIAN_RELATIVE_STEP * np.abs(theta) + JACOBIAN_ABSOLUTE_STEP)
        jacobian = objective.compute_constraint_jacobian(theta, steps, is_active_constraint)
        result = replace(result, active_constraint_mask=jacobian.any(axis=0)).with_flag(ResultFlag.ACTIVE_CONSTRAINT)
    return result


def _build_result(status: TerminationStatus, objective: LogDensity, theta: FloatArray) -> OptimizeResult:
    return OptimizeResult(status, theta, float(objective.evaluate(theta)))
