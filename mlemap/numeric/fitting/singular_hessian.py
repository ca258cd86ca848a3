"""Stationary points with a singular Hessian that still define one estimate.

There are two cases: an isolated maximum of higher order, such as that of −m⁴; and a segment of maximisers between two
kinks or constraints, such as the medians of an even number of observations, of which the midpoint is reported.
With groups, there may be one such segment for each.
"""

from dataclasses import replace

import numpy as np

from mlemap.model.arrays import FloatArray
from mlemap.numeric.compiler.log_density import LogDensity
from mlemap.numeric.fitting.newton import maximize_newton
from mlemap.numeric.fitting.optimize_result import OptimizeResult, ResultFlag, TerminationStatus

# The test for an isolated maximum.
PROBE_STEP_LENGTHS = 2.0 ** np.arange(-60, 60)
PROBE_DECREASE = 1e-3  # Well above the rounding error, and too small to reach another local maximum.
MAX_PROBE_ROUNDOFF = 1e-6 * PROBE_DECREASE
RESTART_TOLERANCE = 1e-12 * PROBE_DECREASE
MAX_RETURN_RATIO = 0.1  # Of a restart's final distance from the stationary point to its initial distance.

# The search for the ends of a segment. Lengths are multiples of the null direction.
DIRECTION_ZERO_TOLERANCE = 1e-9  # Relative to the largest component.
SLOPE_ZERO_TOLERANCE = 1e-8  # Relative to the largest slope.
MAX_SEGMENT_LENGTH = 1e6
MAX_SEGMENT_PROBE_LENGTH = 1e-3
SEGMENT_VALUE_TOLERANCE = 1e-8


def resolve_singular_hessian(objective: LogDensity, result: OptimizeResult) -> OptimizeResult:
    """Return a singular `result` as a maximum if it defines one estimate. Return any other `result` unchanged."""
    if not result.is_singular:
        return result
    analysis = objective.analysis
    if analysis.is_smooth and not analysis.is_unimodal and _is_isolated_maximum(objective, result):
        return _mark_as_maximum(result, ResultFlag.ZERO_CURVATURE)
    if result.direction.shape[1] == 1:
        return _resolve_segment(objective, result)
    return _resolve_box(objective, result) if analysis.has_nonsmooth_likelihood else result


def _mark_as_maximum(result: OptimizeResult, flag: ResultFlag) -> OptimizeResult:
    return replace(result, status=TerminationStatus.MAXIMUM).with_flag(flag)


def _is_isolated_maximum(objective: LogDensity, result: OptimizeResult) -> bool:
    """Return whether restarts on both sides of each null direction converge to `result`. On a ridge they do not."""

    def compute_distance(theta: FloatArray) -> float:
        return (np.abs(theta - result.theta)[result.free_indices] / result.solver.scales).max()

    for direction in np.vstack([result.direction.T, -result.direction.T]):
        probes = result.theta + np.outer(PROBE_STEP_LENGTHS, direction)
        values, roundoff_bounds = objective.evaluate_with_roundoff(probes)
        index = np.argmax(np.abs(values - result.value) > PROBE_DECREASE)
        has_decreased = -np.inf < values[index] < result.value - PROBE_DECREASE
        if not has_decreased or roundoff_bounds[index] > MAX_PROBE_ROUNDOFF:
            return False
        restart = maximize_newton(objective, probes[index], RESTART_TOLERANCE)
        if not compute_distance(restart.theta) < MAX_RETURN_RATIO * compute_distance(probes[index]):
            return False
    return True


def _resolve_box(objective: LogDensity, result: OptimizeResult) -> OptimizeResult:
    """Return the centre if the maximisers are a product of segments along coordinates, as medians by group are."""
    lengths = np.linalg.norm(result.direction, axis=1)
    components = lengths[result.free_indices] / result.solver.scales
    indices = result.free_indices[components > DIRECTION_ZERO_TOLERANCE * components.max(initial=0)]
    if indices.size != result.direction.shape[1]:
        return result
    axes = np.equal.outer(np.arange(objective.size), indices) * lengths[indices]
    slopes = np.abs(objective.compute_constraint_jacobian(result.theta, axes, slice(None)))
    if (np.count_nonzero(slopes > SLOPE_ZERO_TOLERANCE * slopes.max(axis=0, initial=0), axis=1) > 1).any():
        return result
    center = result
    for axis in axes.T:
        center = _resolve_segment(objective, replace(center, direction=axis[:, None].copy()))
        if not center.is_maximum:
            return result
        center = replace(center, status=result.status)
    return replace(center, status=TerminationStatus.MAXIMUM)


def _resolve_segment(objective: LogDensity, result: OptimizeResult) -> OptimizeResult:
    """Return the midpoint if the maximisers form a segment whose ends depend on the data, otherwise `result`."""
    theta = result.theta
    direction = result.direction[:, 0]  # A view: `result` also loses the negligible components.
    scaled_components = np.abs(direction[result.free_indices]) / result.solver.scales
    is_negligible = scaled_components < DIRECTION_ZERO_TOLERANCE * scaled_components.max(initial=0)
    direction[result.free_indices[is_negligible]] = 0

    residuals = objective.stack_constraint_residuals(theta)
    slopes = objective.compute_constraint_jacobian(theta, direction[:, None], slice(None))[:, 0]
    slopes[np.abs(slopes) < SLOPE_ZERO_TOLERANCE * np.abs(slopes).max(initial=0)] = 0
    breakpoints = np.array([objective.lower_bounds, objective.upper_bounds, objective.separable_kink_locations])
    crossings = np.append(-residuals / slopes, (breakpoints - theta) / direction)
    crossings = crossings[np.abs(crossings) < MAX_SEGMENT_LENGTH]
    nearest_crossings = (crossings[crossings < 0].max(initial=-np.inf), crossings[crossings > 0].min(initial=np.inf))

    unconstrained_objective = objective.drop_constraints()
    ends = []
    for crossing in nearest_crossings:
        probe_length = np.clip(crossing / 2, -MAX_SEGMENT_PROBE_LENGTH, MAX_SEGMENT_PROBE_LENGTH)
        if unconstrained_objective.evaluate(theta + probe_length * direction) < result.value - SEGMENT_VALUE_TOLERANCE:
            ends.append(0.0)  # θ is itself this end of the segment.
            continue
        halfway_value = unconstrained_objective.evaluate(theta + crossing / 2 * direction)
        if not abs(halfway_value - result.value) < SEGMENT_VALUE_TOLERANCE:
            return result
        ends.append(crossing)

    if ends[0] == ends[1]:
        # A straight step also leaves a curved ridge, so only an active kink, constraint or bound isolates the point.
        has_active_residual = bool(result.flags & {ResultFlag.ACTIVE_KINK, ResultFlag.ACTIVE_CONSTRAINT})
        if has_active_residual or (breakpoints == theta).any():
            return _mark_as_maximum(result, ResultFlag.ACTIVE_KINK)
        return result
    are_ends_data_independent = residuals.size and not slopes.any()
    if not objective.analysis.has_nonsmooth_likelihood or are_ends_data_independent:
        return result
    midpoint = theta + sum(ends) / 2 * direction
    return _mark_as_maximum(replace(result, theta=midpoint), ResultFlag.MIDPOINT)
