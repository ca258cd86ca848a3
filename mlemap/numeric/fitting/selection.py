"""Choose among the results of many local optimisations: the highest maximum, or a result that rules one out.

Two maxima count as distinct by a hill-valley test: the objective must be lower at a point between them.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from mlemap.model.arrays import FloatArray
from mlemap.numeric.compiler.log_density import LocationSource, LogDensity
from mlemap.numeric.compiler.mixtures import find_component_parameters
from mlemap.numeric.fitting.initialization import (
    initialize_locations,
    solve_least_squares,
)
from mlemap.numeric.fitting.optimize_result import (
    ROUNDOFF_SAFETY_FACTOR,
    VALUE_TOLERANCE,
    OptimizeResult,
    ResultFlag,
    TerminationStatus,
)
from mlemap.numeric.fitting.start_values import StartValues
from mlemap.numeric.parameterizations import CholeskyFactor

TIE_ABSOLUTE_TOLERANCE = 1e-9
TIE_RELATIVE_TOLERANCE = 1e-12
DISTANCE_TOLERANCE = 1e-6
# The order in which failures are reported. It is reversed if the first result is singular.
FAILURE_PRIORITY = (TerminationStatus.UNBOUNDED, TerminationStatus.PLATEAU, TerminationStatus.SINGULAR)

# Two maxima are distinct if the objective is lower at a point between them, by more than these tolerances.
SEPARATION_ABSOLUTE_TOLERANCE = 1e-7
SEPARATION_RELATIVE_TOLERANCE = 1e-11
INTERPOLATION_WEIGHT = 0.4  # Of the higher maximum.
DUPLICATE_RELATIVE_TOLERANCE = 1e-12
SORT_DECIMALS = 12  # Values are rounded before sorting, so that rounding error does not reorder equal maxima.

# The test for a singularity moves one parameter to these fractions of its distance from a bound.
SINGULARITY_FRACTIONS = (1e-5, 1e-7, 1e-9)
SECONDARY_BOUND_FRACTION = 1e-6
MIN_SINGULARITY_INCREASE = 0.1


def select_result(objective: LogDensity, results: list[OptimizeResult], start: StartValues | None) -> OptimizeResult:
    """Return the highest maximum, unless another result shows that it is not the global one or is not unique."""
    maxima = get_distinct_maxima(objective, results)
    if not maxima:
        return _select_failure(objective, results)
    best = maxima[0]
    tolerance = TIE_ABSOLUTE_TOLERANCE + TIE_RELATIVE_TOLERANCE * abs(best.value)
    tolerance += np.sqrt(best.parameter_roundoff)
    contradicting_results = [result for result in results if _contradicts_maximum(objective, result, best, tolerance)]
    if contradicting_results:
        return _select_failure(objective, contradicting_results)
    tied_maxima = [maximum for maximum in maxima if maximum.value > best.value - tolerance]
    if start:
        tied_maxima = _select_nearest_maxima(tied_maxima, start)
    best, *other_maxima = tied_maxima
    if other_maxima:
        return replace(best, status=TerminationStatus.TIED, tied_theta=other_maxima[0].theta)
    if any(result.is_unbounded and result.value > best.value for result in results):
        return best.with_flag(ResultFlag.LOCAL)
    return best


def get_distinct_maxima(objective: LogDensity, results: list[OptimizeResult]) -> list[OptimizeResult]:
    """Return the maxima among `results` that are distinct from every higher one, highest first."""
    maxima = [result for result in results if result.is_maximum]
    distinct_maxima: list[OptimizeResult] = []
    for maximum in sorted(maxima, key=lambda maximum: -round(maximum.value, SORT_DECIMALS)):
        if all(_are_distinct_modes(objective, maximum, higher) for higher in distinct_maxima):
            distinct_maxima.append(maximum)
    return distinct_maxima


def has_boundary_singularity(objective: LogDensity, result: OptimizeResult) -> bool:
    """Return whether the objective tends to infinity as a parameter approaches a bound.

    Each bound is approached from each of `_build_degenerate_points`, alone and with a second parameter near a bound.
    """
    if not objective.has_bounds:
        return False
    finite_bounds = [
        (indices, bounds[indices])
        for indices in objective.parameter_slices.values()
        for bounds in (objective.lower_bounds, objective.upper_bounds)
        if np.isfinite(bounds[indices]).all()
    ]
    matrix_slices = [objective.parameter_slices[name] for name in objective.layout.select_names(CholeskyFactor)]
    finite_bounds += [(indices, np.zeros(indices.stop - indices.start)) for indices in matrix_slices]
    if not finite_bounds:
        return False
    origins = _build_degenerate_points(objective, result.theta)
    sequence_length = len(SINGULARITY_FRACTIONS)
    sequences = []
    for origin, (indices, bound), (other_indices, other_bound) in product(origins, finite_bounds, finite_bounds):
        points = np.repeat(origin[None], sequence_length, axis=0)
        points[:, other_indices] = other_bound + SECONDARY_BOUND_FRACTION * (origin[other_indices] - other_bound)
        points[:, indices] = bound + np.outer(SINGULARITY_FRACTIONS, origin[indices] - bound)
        sequences.append(points)
    for origin, name in product(origins, find_component_parameters(objective.model)):  # As for a precision.
        indices = objective.parameter_slices[name]
        if objective.is_lower_open[indices].any():
            sequences.append(np.repeat(origin[None], sequence_length, axis=0))
            sequences[-1][:, indices] /= np.array(SINGULARITY_FRACTIONS)[:, None]
    values, roundoff_bounds = objective.evaluate_with_roundoff(np.vstack(sequences))
    # Logarithmic growth gives equal increases, since the distances from the bound form a geometric sequence.
    first_increases, last_increases = np.diff(values.reshape(-1, sequence_length), axis=1).T
    last_roundoff_bounds = roundoff_bounds.reshape(-1, sequence_length)[:, -1]
    is_significant = last_increases > MIN_SINGULARITY_INCREASE + ROUNDOFF_SAFETY_FACTOR * last_roundoff_bounds
    is_sustained = (last_increases > first_increases / 2) & np.isfinite(first_increases)
    return bool((is_significant & is_sustained).any())


def _contradicts_maximum(
    objective: LogDensity, result: OptimizeResult, maximum: OptimizeResult, tolerance: float
) -> bool:
    """Return whether `result` shows that `maximum` is not unique, or is below a supremum that is not a singularity."""
    if result.is_singular and abs(result.value - maximum.value) < tolerance:
        return True
    if ResultFlag.ASYMPTOTE in result.flags and result.value >= maximum.value:
        return True
    if result.is_maximum or result.is_unbounded:
        return False
    is_higher = result.value > maximum.value + VALUE_TOLERANCE + tolerance
    return is_higher and not has_boundary_singularity(objective, result)


def _select_failure(objective: LogDensity, results: list[OptimizeResult]) -> OptimizeResult:
    """Return the best evidence among `results`, none of which is a maximum; or a stalled one, if there is none.

    A plateau or a ridge is evidence only if no other result is higher.
    """
    best = max(results, key=lambda result: result.value)
    highest = [result for result in results if not result.value < best.value - VALUE_TOLERANCE]
    conclusive = [result for result in highest if result.is_conclusive]
    first = results[0]
    # On a unimodal objective, only a coupled constraint can stop Newton's method short of the supremum.
    if objective.analysis.is_unimodal and not objective.analysis.is_strict_constraint:
        return conclusive[0] if conclusive else first
    if first.is_unbounded or (first.status is TerminationStatus.PLATEAU and conclusive and conclusive[0] is first):
        return first
    if conclusive:
        priority = FAILURE_PRIORITY[::-1] if first.is_singular else FAILURE_PRIORITY
        return min(conclusive, key=lambda result: (priority.index(result.status), -result.value))
    unbounded_results = (result for result in results if result.is_unbounded)
    return next(unbounded_results, replace(best, status=TerminationStatus.STALLED))


def _select_nearest_maxima(maxima: list[OptimizeResult], start: StartValues) -> list[OptimizeResult]:
    """Return the maxima that are nearest to `start`, by the relative differences in the coordinates that it gives."""
    given_values = start.values[start.is_given]
    points = np.array([maximum.theta[start.is_given] for maximum in maxima])
    scales = np.abs(points).max(axis=0) + np.abs(given_values)
    distances = np.linalg.norm(np.nan_to_num((points - given_values) / scales), axis=1)
    is_nearest = distances <= distances.min() + DISTANCE_TOLERANCE
    return [maxima[index] for index in np.flatnonzero(is_nearest)]


def _are_distinct_modes(objective: LogDensity, lower: OptimizeResult, higher: OptimizeResult) -> bool:
    """Return whether the objective falls below the maximum `lower` between it and the maximum `higher`."""
    tolerance = SEPARATION_ABSOLUTE_TOLERANCE + SEPARATION_RELATIVE_TOLERANCE * abs(lower.value)
    tolerance += ROUNDOFF_SAFETY_FACTOR * np.sqrt(lower.parameter_roundoff)
    intermediate_point = (1 - INTERPOLATION_WEIGHT) * lower.theta + INTERPOLATION_WEIGHT * higher.theta
    is_separated = objective.drop_constraints().evaluate(intermediate_point) < lower.value - tolerance
    return bool(is_separated) and not np.allclose(lower.theta, higher.theta, rtol=DUPLICATE_RELATIVE_TOLERANCE, atol=0)


def _build_degenerate_points(objective: LogDensity, theta: FloatArray) -> list[FloatArray]:
    """Return `theta`, and copies with the locations at their priors' centres or fitting some observations exactly."""
    points = [
        theta,
        initialize_locations(objective, theta, LocationSource.PRIOR, force=True),
        initialize_locations(objective, theta, LocationSource.LIKELIHOOD, force=True, select_location=_compute_mode),
    ]
    for residual_map in objective.residual_maps:
        for row_count in (1, residual_map.indices.size + 1):
            points.append(solve_least_squares(residual_map, theta, slice(row_count)))
    return points


def _compute_mode(values: FloatArray) -> FloatArray:
    """Return the most frequent row of `values`."""
    distinct_values, counts = np.unique(values, return_counts=True, axis=0 if values.ndim > 1 else None)
    return distinct_values[counts.argmax()]
