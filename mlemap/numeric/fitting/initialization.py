"""Feasible initial points, whatever the units of the data.

Location parameters are initialised by least squares or at a median of the data. Scale parameters are initialised by
coordinate-wise grid search over orders of magnitude. A linear programme finds a point inside coupled constraints.
"""

from collections.abc import Callable, Collection

import numpy as np
from scipy import linalg

from mlemap.errors import DataError
from mlemap.model.arrays import FloatArray
from mlemap.numeric.compiler.arrays.log_density import ArrayLogDensity
from mlemap.numeric.compiler.linear_maps import AffineMap
from mlemap.numeric.compiler.log_density import LocationSource, LogDensity
from mlemap.numeric.fitting.active_set import MAX_MAGNITUDE
from mlemap.numeric.fitting.array_types import IndexArray
from mlemap.numeric.fitting.block_updates import update_constrained_arrays, update_linear_parameters
from mlemap.numeric.fitting.components import balance_weights
from mlemap.numeric.fitting.optimize_result import ROUNDOFF_SAFETY_FACTOR
from mlemap.numeric.parameterizations import Parameterization, Simplex

MAX_MULTISTART_DIMENSION = 100  # With more coordinates, the search for other local maxima is reduced.
RELATIVE_BOUND_MARGIN = 1e-6  # The default point is this fraction of a one-sided bound inside it, and at least 1.
MIN_COLUMN_NORM = 1e-300
LEAST_SQUARES_RANK_TOLERANCE = 1e-13
INTERIOR_STEP_FRACTIONS = (1e-2, 1e-4, 1e-8, 1.0)
MAX_BOUND_FRACTION = 0.99  # Of the distance to a bound, which the linear programme may cover.

# A bounded parameter's distance from its bound is multiplied by each of SCAN_FACTORS, those nearest to 1 first.
SCAN_EXPONENTS = np.array([*np.arange(1, 11) / 20, 0.6, 0.8, 1, 1.5, 2, 3, 4, 6, 9, 14, 22, 32])
SCAN_FACTORS = 10 ** np.append(0, np.outer(SCAN_EXPONENTS, [1, -1]))
FINE_SCAN_COUNT = 20  # The factors up to this index are within about 3 of 1,
LOCAL_SCAN_COUNT = 28  # and those up to this index within about 30.
MAX_LOG_BOUND_DISTANCE = np.log(MAX_MAGNITUDE) - 9
# An unbounded parameter takes each of SCAN_VALUES: both signs of each magnitude, those nearest to 1 first.
SCAN_MAGNITUDES = 10 ** np.append(0, np.outer(np.arange(0.5, 15, 0.5), [-1, 1]))
SCAN_VALUES = np.outer(SCAN_MAGNITUDES, [1, -1]).ravel()
SCAN_VALUE_TOLERANCE = 0.5  # The first grid point within this of the best value is chosen.
MAX_SWEEP_COUNT = 8


def get_default_initial_point(objective: LogDensity) -> FloatArray:
    """Return zero where the bounds allow it, otherwise the midpoint of the range or a point near its finite end."""
    lower = objective.lower_bounds
    upper = objective.upper_bounds
    above_lower = lower + np.maximum(1, RELATIVE_BOUND_MARGIN * np.abs(lower))
    below_upper = upper - np.maximum(1, RELATIVE_BOUND_MARGIN * np.abs(upper))
    one_sided = np.where(lower > -np.inf, above_lower, below_upper)
    interior = np.where(upper - lower < np.inf, (lower + upper) / 2, one_sided)
    theta = np.where((lower < 0) & (upper > 0), 0, interior)
    for name in objective.layout.select_names(Simplex):
        theta[objective.parameter_slices[name]] = 1 / objective.layout.parameterizations[name].shape[-1]
    return theta


def compute_initial_point(objective: LogDensity) -> FloatArray:
    """Return a feasible point with roughly the right locations and scales. Raises `DataError` if none is found."""
    theta = balance_weights(objective, get_default_initial_point(objective))
    for indices in objective.vector_slices:  # Most non-negative coefficients are active at the solution.
        if not objective.is_lower_open[indices].any() and (objective.lower_bounds[indices] == 0).all():
            trial = theta.copy()
            trial[indices] = 0
            if np.isfinite(objective.evaluate(trial)):
                theta = trial
    if objective.analysis.is_quadratic and (not objective.has_bounds or np.isfinite(objective.evaluate(theta))):
        return theta
    is_concave_array = isinstance(objective, ArrayLogDensity) and objective.analysis.is_concave
    has_custom_density = any(statement.has_custom_density for statement in objective.model.statements)
    if is_concave_array and objective.analysis.is_smooth and not (objective.has_bounds or has_custom_density):
        return theta  # Every point is feasible, and leads to the maximum.
    theta = initialize_locations(objective, theta, LocationSource.LIKELIHOOD)
    if isinstance(objective, ArrayLogDensity) and not is_concave_array:
        # The scales of a hierarchy would collapse if they were fitted while every group's effect was still zero.
        theta = initialize_scales(objective, update_linear_parameters(objective.drop_priors(), theta))
        if objective.model.priors:
            theta = update_linear_parameters(objective, theta)
    theta = initialize_scales(objective, theta)
    if _is_feasible(objective, theta):
        return theta
    if objective.analysis.is_strict_constraint:
        theta = initialize_scales(objective, _maximize_constraint_slack(objective, theta))
    if not _is_feasible(objective, theta):
        theta = initialize_scales(objective, initialize_locations(objective, theta, LocationSource.PRIOR, force=True))
    if not _is_feasible(objective, theta):
        raise DataError("No parameter values were found that make all the data possible. Check the data and ranges.")
    return theta


def _compute_median(candidates: FloatArray) -> FloatArray:
    return np.median(candidates, axis=0)


def initialize_locations(
    objective: LogDensity,
    theta: FloatArray,
    source: LocationSource,
    force: bool = False,
    select_location: Callable[[FloatArray], FloatArray] = _compute_median,
) -> FloatArray:
    """Return `theta` with each location parameter moved to its estimate from `source`.

    A move is rejected if it decreases the objective or, with `force`, only if it is infeasible. `select_location`
    reduces a parameter's estimates, which are along the first axis, to a single value.
    """

    def select_point(current: FloatArray, trial: FloatArray) -> FloatArray:
        value, roundoff_bound = objective.evaluate_with_roundoff(trial)
        is_interior = (trial > objective.lower_bounds) & (trial < objective.upper_bounds)
        is_acceptable = (force and value > -np.inf) or not value + roundoff_bound < objective.evaluate(current)
        return trial if is_acceptable and (is_interior | (trial == current)).all() else current

    if source is LocationSource.LIKELIHOOD:
        for residual_map in objective.residual_maps:
            # Least squares on a large, wide design would only interpolate.
            if residual_map.indices.size < objective.row_count or objective.size <= MAX_MULTISTART_DIMENSION:
                theta = select_point(theta, solve_least_squares(residual_map, theta, slice(None)))
    else:
        trial = theta.copy()
        for name in objective.model.priors.keys() & objective.layout.select_names(Parameterization):
            indices = objective.parameter_slices[name]
            is_zero_interior = (objective.lower_bounds[indices] < 0) & (objective.upper_bounds[indices] > 0)
            trial[indices] = np.where(is_zero_interior, 0, theta[indices])
        theta = select_point(theta, trial)

    for position, name in enumerate(objective.get_location_names(source)):
        trial = theta.copy()
        trial[objective.parameter_slices[name]] = select_location(objective.estimate_locations(source, theta)[position])
        theta = select_point(theta, trial)
    return theta


def solve_least_squares(residual_map: AffineMap, theta: FloatArray, rows: slice | IndexArray) -> FloatArray:
    """Return `theta` with the coordinates of `residual_map` chosen to minimise the sum of squares of its `rows`."""
    indices = np.union1d(residual_map.indices, np.flatnonzero(residual_map.constant_coefficients))
    design = residual_map.get_columns(indices)[rows]
    column_norms = np.sqrt(np.einsum("ij,ij->j", design, design)) + MIN_COLUMN_NORM
    theta = theta.copy()
    if np.isfinite(column_norms).all():
        residuals = residual_map.evaluate(theta)[rows]
        scaled_step, *_ = linalg.lstsq(
            design / column_norms, residuals, LEAST_SQUARES_RANK_TOLERANCE, check_finite=False, lapack_driver="gelsy"
        )
        theta[indices] -= scaled_step / column_norms
    return theta


def has_bound(objective: LogDensity, indices: slice) -> bool:
    """Return whether the parameter at `indices` has a finite lower or upper bound."""
    return bool(objective.lower_bounds[indices.start] > -np.inf or objective.upper_bounds[indices.start] < np.inf)


def build_magnitude_scan(objective: LogDensity, theta: FloatArray, indices: slice) -> FloatArray:
    """Return copies of `theta` with the parameter at `indices` at each order of magnitude, its current value first."""
    current = theta[indices]
    if has_bound(objective, indices):
        lower = objective.lower_bounds[indices]
        upper = objective.upper_bounds[indices]
        nearer_bounds = np.where(current - lower <= upper - current, lower, upper)
        nearer_bounds[np.isinf(nearer_bounds)] = 0  # As below the diagonal of a Cholesky factor.
        offsets = np.outer(SCAN_FACTORS, current - nearer_bounds)
        is_in_range = np.abs(np.log(np.abs(offsets[:, 0]))) < MAX_LOG_BOUND_DISTANCE
        grid = nearer_bounds + offsets[is_in_range | (SCAN_FACTORS == 1)]
    else:
        grid = np.vstack([current, np.outer(SCAN_VALUES, np.ones(current.size))])
    points = np.repeat(theta[None], len(grid), axis=0)
    points[:, indices] = grid
    return points


def evaluate_minus_roundoff(objective: LogDensity, points: FloatArray) -> FloatArray:
    """Return the objective less its rounding error at each row of `points`, or −∞ where it is not finite."""
    values, roundoff_bounds = objective.evaluate_with_roundoff(points)
    return np.where(np.isfinite(values), values - ROUNDOFF_SAFETY_FACTOR * roundoff_bounds, -np.inf)


def initialize_scales(objective: LogDensity, theta: FloatArray, names: Collection[str] | None = None) -> FloatArray:
    """Return `theta` after a coordinate-wise search over the orders of magnitude of its scale-like parameters.

    If `names` is given, only those parameters may change.
    """
    if isinstance(objective, ArrayLogDensity):
        theta = update_constrained_arrays(objective, theta, names)
    scanned_slices = _select_scanned_slices(objective, theta, names)
    converged_count = 0
    for indices in scanned_slices * MAX_SWEEP_COUNT:
        points = build_magnitude_scan(objective, theta, indices)
        values = evaluate_minus_roundoff(objective, points)
        best_index = int(np.argmax(values >= values.max() - SCAN_VALUE_TOLERANCE))
        theta = points[best_index]
        if best_index > LOCAL_SCAN_COUNT:  # The grid is coarse there, so this parameter must be scanned again too.
            converged_count = 0
        elif best_index > FINE_SCAN_COUNT:  # The other parameters must be scanned again.
            converged_count = 1
        else:
            converged_count += 1
        if converged_count == len(scanned_slices):
            break
    return theta


def move_within_bounds(
    points: FloatArray, lower: FloatArray, upper: FloatArray, generator: np.random.Generator
) -> FloatArray:
    """Return `points`, with each entry that is out of bounds negated or, failing that, replaced by one within them."""
    uniform = lower + generator.random(points.shape) * (upper - lower)
    one_sided = np.where(np.isfinite(lower), lower + np.abs(points), upper - np.abs(points))
    result = np.where(np.isfinite(uniform), uniform, one_sided)
    for candidates in (-points, points):
        result = np.where((candidates > lower) & (candidates < upper), candidates, result)
    return result


def move_to_interior(objective: LogDensity, theta: FloatArray) -> FloatArray:
    """Return `theta` or, if a coupled constraint is active there, a nearby point at which the log-barrier is finite."""

    def is_interior(point: FloatArray) -> bool:
        slacks = objective.evaluate_constraint_residuals(point)[objective.analysis.kink_count :]
        return all(np.all(slack > 0) for slack in slacks)

    if is_interior(theta):
        return theta
    direction = _maximize_constraint_slack(objective, theta) - theta
    for trial in theta + np.outer(INTERIOR_STEP_FRACTIONS, direction):
        if is_interior(trial) and np.isfinite(objective.evaluate(trial)):
            return trial
    return theta


def _is_feasible(objective: LogDensity, theta: FloatArray) -> bool:
    return bool(objective.evaluate(theta) > -np.inf)


def _select_scanned_slices(objective: LogDensity, theta: FloatArray, names: Collection[str] | None) -> list[slice]:
    """Return the slices of the parameters among `names` whose magnitude Newton's method may fail to find.

    These are the bounded parameters, and those that enter the likelihood nonlinearly. If `theta` is infeasible, they
    are all the parameters. A simplex or a positive definite matrix is never among them.
    """
    is_feasible = _is_feasible(objective, theta)
    scanned_slices = []
    for name in objective.layout.select_names(Parameterization):
        indices = objective.parameter_slices[name]
        if names is not None and name not in names:
            continue
        if not is_feasible or has_bound(objective, indices) or name in objective.analysis.nonlinear_names:
            scanned_slices.append(indices)
    return scanned_slices


def _maximize_constraint_slack(objective: LogDensity, theta: FloatArray) -> FloatArray:
    """Return the point that maximises the smallest slack of the constraints, linearised at `theta`.

    The linear programme's variables are the scaled step and that slack. If it fails, `theta` is returned.
    """
    from scipy.optimize import linprog

    kink_residuals = objective.evaluate_constraint_residuals(theta)[: objective.analysis.kink_count]
    constraint_rows = slice(sum(map(np.size, kink_residuals)), None)
    slacks = np.nan_to_num(objective.stack_constraint_residuals(theta)[constraint_rows])
    slack_scale = np.abs(slacks).max() or 1.0
    difference_steps = np.maximum(np.abs(theta), 1) / 2
    jacobian = objective.compute_constraint_jacobian(theta, np.diag(difference_steps), constraint_rows) / slack_scale
    column_norms = np.abs(jacobian).max(axis=0) + (jacobian == 0).all(axis=0)
    step_scales = difference_steps / column_norms
    min_steps = MAX_BOUND_FRACTION * (objective.lower_bounds - theta) / step_scales
    max_steps = MAX_BOUND_FRACTION * (objective.upper_bounds - theta) / step_scales
    solution = linprog(
        c=np.append(np.zeros(theta.size), -1),
        A_ub=np.column_stack([-jacobian / column_norms, np.ones(slacks.size)]),
        b_ub=slacks / slack_scale,
        bounds=[*zip(min_steps, max_steps, strict=True), (None, 1)],
    )
    if not solution.success:
        return theta
    return theta + step_scales * solution.x[:-1]
