"""An active-set Newton method with a backtracking line search (Armijo, 1966), from one initial point.

The iteration stops on the Newton decrement (Boyd and Vandenberghe, 2004, section 9.5). It then classifies the last
iterate as an isolated maximum, a point with a singular Hessian, or a point on a path along which the objective diverges
or approaches a supremum. The steps come from `active_set`.
"""

import math
from dataclasses import replace

import numpy as np

from mlemap.model.arrays import FloatArray
from mlemap.numeric.compiler.hessian import DENSE_HESSIAN_THRESHOLD
from mlemap.numeric.compiler.log_density import LogDensity
from mlemap.numeric.compiler.mixtures import find_mixtures
from mlemap.numeric.fitting.active_manifold import ActiveSetManifold
from mlemap.numeric.fitting.active_set import ActiveSetStepSolver
from mlemap.numeric.fitting.array_types import IndexArray
from mlemap.numeric.fitting.collapse import CollapseDetector
from mlemap.numeric.fitting.optimize_result import (
    ROUNDOFF_SAFETY_FACTOR,
    OptimizeResult,
    ResultFlag,
    TerminationStatus,
)

# Convergence. A decrement is the squared Newton decrement, gradient·step; a step is relative to `step_scales`.
MAX_ITERATIONS = 300
COORDINATES_PER_EXTRA_ITERATION = 4  # An active set needs more iterations in higher dimensions.
DECREMENT_TOLERANCE = 1e-13
CONDITIONED_DECREMENT_TOLERANCE = 1e-10  # Divided by the squared condition number.
STEP_TOLERANCE = 1e-6
STAGNATION_DECREMENT_TOLERANCE = 1e-9
STAGNATION_STEP_TOLERANCE = 1e-4
SMALL_DECREMENT = 1e-3  # Below this, the objective has levelled off.
SUPERLINEAR_DECREMENT_RATIO = 1e-3

# The line search.
ARMIJO_COEFFICIENT = 1e-4
MAX_LOG_STEP = 4  # The largest change in the logarithm of a log-scaled coordinate in the first trial.
MAX_BACKTRACK_COUNT = 60
SLOW_BACKTRACK_COUNT = 4
SLOW_BACKTRACK_FACTOR = 0.5
FAST_BACKTRACK_FACTOR = 0.2
MAX_UNBLOCKED_BACKTRACK_COUNT = 6
MAX_BLOCKED_ITERATIONS = 5  # Then a constraint on the weights is active, or a component is collapsing.
MIN_EXPANSION_DECREMENT = 0.1
MIN_EXPANSION_RATIO = 0.58  # Of the increase to the decrement, which is 0.5 for a quadratic objective.
MIN_EXPANSION_INCREASE = 0.01
EXPANSION_FACTOR = 2
MAX_STEP_LENGTH = 1000
PARAMETER_ROUNDOFF_FACTOR = 4

# The classification of a stationary point.
SADDLE_STEP_LENGTHS = np.outer(0.1 ** np.arange(8), [1, -1]).ravel()
PROBE_DISTANCE = 0.01  # In standard errors. A quadratic objective decreases by 5e-5 there.
MAX_PROBE_COUNT = 20
RIDGE_PROBE_DECREASE = 1  # A larger decrease along an ill-conditioned direction indicates a curved ridge.
ZERO_CURVATURE_PROBE_DECREASE = 0.01  # A larger decrease on both sides indicates a maximum of higher order.
MAX_ROUNDOFF_CURVATURE_RATIO = 1e-3

# The detection of plateaus and of divergence.
STAGNANT_STEP_RATIO = 0.8
MAX_STAGNANT_ITERATIONS = 8
MAX_STAGNANT_ITERATIONS_WITH_PRIOR = 100
MOVING_COORDINATE_FRACTION = 1e-3  # Relative to the coordinate that moves most.
RELATIVE_ROUNDOFF_TOLERANCE = 1e-7
DIVERGENCE_ORDERS = 9  # Orders of magnitude.
MIN_DIVERGENCE_INCREASE = 1.0
DIVERGING_COORDINATE_FRACTION = 0.7  # Of the largest order of magnitude.


def maximize_newton(
    objective: LogDensity, theta: FloatArray, tolerance: float = 0.0, manifold: ActiveSetManifold | None = None
) -> OptimizeResult:
    """Maximise `objective` from `theta`, on `manifold` if it is given.

    By default the iteration continues to the limit of floating point. With a nonzero `tolerance`, the first iterate
    whose squared Newton decrement is within it is reported as a maximum, with no check of second-order conditions.
    """
    return NewtonOptimizer(objective, theta, manifold).run_iterations(tolerance)


class NewtonOptimizer:
    """The state of one run: the iterate `theta`, its `value`, and the `roundoff_bound` on the error of that value."""

    def __init__(self, objective: LogDensity, theta: FloatArray, manifold: ActiveSetManifold | None) -> None:
        self.objective = objective
        self.step_solver = ActiveSetStepSolver(objective, manifold)
        self.initial_theta = theta
        self._is_mixture = bool(find_mixtures(objective.model))
        self._collapse = CollapseDetector(objective, self.step_solver, theta)
        self._blocked_count = 0  # The consecutive iterations of a mixture whose step was shortened almost to nothing.
        self.theta = theta
        self.value, self.roundoff_bound = objective.evaluate_with_roundoff(theta)
        self.has_leveled_off = False  # Whether the decrement was ever small while the value was still accurate.

    def run_iterations(self, tolerance: float) -> OptimizeResult:
        """Iterate until convergence, divergence or stagnation. See `maximize_newton` for `tolerance`."""
        step_solver = self.step_solver
        max_iterations = MAX_ITERATIONS
        if step_solver.uses_active_set:
            max_iterations += self.objective.size // COORDINATES_PER_EXTRA_ITERATION
        previous_decrement = previous_step_size = np.inf
        stagnant_iteration_count = 0
        has_stagnated = False
        for iteration in range(max_iterations):
            if self.value == np.inf:  # The density is infinite on this bound or kink.
                is_on_lower_bound = self.theta == step_solver.closed_lower_bounds
                is_on_bound = is_on_lower_bound | (self.theta == step_solver.closed_upper_bounds)
                return self._build_result(TerminationStatus.UNBOUNDED, step_solver.step * is_on_bound)
            try:
                decrement = step_solver.compute_step(self.theta)
            except FloatingPointError:
                return self._verify_divergence(self._build_divergence_result(np.inf))
            is_large = step_solver.free_indices.size > DENSE_HESSIAN_THRESHOLD
            if step_solver.allow_approximation and is_large and decrement <= SMALL_DECREMENT:
                step_solver.allow_approximation = False  # The last steps and the classification need the exact Hessian.
                continue
            if tolerance and decrement <= tolerance:
                return self._build_result(TerminationStatus.MAXIMUM)

            step_size = float((np.abs(step_solver.step) / step_solver.step_scales).max())
            if self._has_converged(decrement, previous_decrement, step_size):
                if self._escape_saddle_point():
                    continue
                converged_superlinearly = decrement < SUPERLINEAR_DECREMENT_RATIO * previous_decrement < np.inf
                return self._classify_stationary_point(converged_superlinearly)
            if (direction := self._collapse.find_singular_scale(self.theta)) is not None:
                return self._build_result(TerminationStatus.UNBOUNDED, direction)
            if self._collapse.is_collapsing(iteration, decrement):
                return self._build_divergence_result(np.inf)

            if decrement < SMALL_DECREMENT and not self._exceeds_roundoff_tolerance():
                self.has_leveled_off = True
            if self._is_stagnant(decrement, previous_decrement, step_size, previous_step_size):
                stagnant_iteration_count += 1
            has_stagnated = self._exceeds_stagnation_limit(stagnant_iteration_count)
            if has_stagnated or not self._run_line_search(decrement) or self._blocked_count > MAX_BLOCKED_ITERATIONS:
                break
            previous_decrement = decrement
            previous_step_size = step_size
        return self._classify_nonconvergence(decrement, step_size, has_stagnated)

    def _has_converged(self, decrement: float, previous_decrement: float, step_size: float) -> bool:
        """Return whether the step is within tolerance, or is small and has stopped decreasing."""
        roundoff = ROUNDOFF_SAFETY_FACTOR * self.step_solver.parameter_roundoff
        # On a curved ridge the residual gradient appears as curvature, so an ill-conditioned point needs a smaller one.
        conditioned_tolerance = CONDITIONED_DECREMENT_TOLERANCE / self.step_solver.solver.condition_number**2
        tolerance = min(DECREMENT_TOLERANCE, conditioned_tolerance)
        if decrement <= max(tolerance, roundoff) and step_size < STEP_TOLERANCE:
            return True
        return (
            previous_decrement / 2 <= decrement <= max(STAGNATION_DECREMENT_TOLERANCE, roundoff)
            and step_size < STAGNATION_STEP_TOLERANCE
        )

    def _is_stagnant(
        self, decrement: float, previous_decrement: float, step_size: float, previous_step_size: float
    ) -> bool:
        """Return whether the decrement vanishes while the step does not, as on the approach to a plateau."""
        is_vanishing = decrement < min(STAGNATION_DECREMENT_TOLERANCE, previous_decrement)
        is_below_roundoff = self.roundoff_bound > max(decrement, STAGNATION_DECREMENT_TOLERANCE)
        is_step_large = step_size > max(STAGNATION_STEP_TOLERANCE, STAGNANT_STEP_RATIO * previous_step_size)
        return (is_vanishing or is_below_roundoff) and is_step_large

    def _exceeds_stagnation_limit(self, stagnant_iteration_count: int) -> bool:
        if stagnant_iteration_count <= MAX_STAGNANT_ITERATIONS:
            return False
        if stagnant_iteration_count > MAX_STAGNANT_ITERATIONS_WITH_PRIOR:
            return True
        return not self._has_prior_along(self.step_solver.step)

    def _run_line_search(self, decrement: float) -> bool:
        """Update the iterate along the step, and return whether it changed.

        The step is shortened until it satisfies the Armijo condition. A first trial that exceeds the quadratic model's
        prediction is extended instead.
        """
        step_solver = self.step_solver
        value_tolerance = self._compute_value_tolerance()
        log_steps = np.abs(step_solver.step / step_solver.bound_offsets)
        step_length = MAX_LOG_STEP / log_steps.max(where=step_solver.is_log_scaled, initial=MAX_LOG_STEP)
        for backtrack_count in range(MAX_BACKTRACK_COUNT):
            theta = step_solver.apply_step(step_length * step_solver.step)
            value, roundoff_bound = self.objective.evaluate_with_roundoff(theta)
            if value >= self.value + ARMIJO_COEFFICIENT * step_length * decrement - value_tolerance:
                break
            if backtrack_count < SLOW_BACKTRACK_COUNT and value > -np.inf:
                step_length *= SLOW_BACKTRACK_FACTOR
            else:
                step_length *= FAST_BACKTRACK_FACTOR
        else:
            return False

        is_blocked = self._is_mixture and backtrack_count > MAX_UNBLOCKED_BACKTRACK_COUNT
        self._blocked_count = self._blocked_count + 1 if is_blocked else 0

        can_expand = backtrack_count == 0 and decrement > MIN_EXPANSION_DECREMENT
        while can_expand and step_length < MAX_STEP_LENGTH:
            if not value - self.value > MIN_EXPANSION_RATIO * decrement * min(step_length, 1):
                break
            step_length *= EXPANSION_FACTOR
            trial_theta = step_solver.apply_step(step_length * step_solver.step)
            trial_value, trial_roundoff_bound = self.objective.evaluate_with_roundoff(trial_theta)
            if not trial_value - trial_roundoff_bound > value + MIN_EXPANSION_INCREASE:
                break
            theta, value, roundoff_bound = trial_theta, trial_value, trial_roundoff_bound

        has_moved = bool((theta != self.theta).any())
        self.theta, self.value, self.roundoff_bound = theta, value, roundoff_bound
        return has_moved

    def _compute_value_tolerance(self) -> float:
        """Return the largest change in the objective that rounding error alone could cause."""
        parameter_roundoff = self.step_solver.parameter_roundoff
        parameter_error = PARAMETER_ROUNDOFF_FACTOR * (parameter_roundoff + math.sqrt(parameter_roundoff))
        return float(self.roundoff_bound + parameter_error)

    def _embed_directions(self, directions: FloatArray, indices: IndexArray) -> FloatArray:
        """Return `directions`, whose rows are the coordinates `indices`, with zero rows for the other coordinates."""
        embedded = np.zeros((self.theta.size, *directions.shape[1:]))
        embedded[indices] = directions
        return embedded

    def _escape_saddle_point(self) -> bool:
        """Move along a direction of negative curvature if that increases the objective, and return whether it did."""
        basis = self.step_solver.solver.negative_curvature_basis
        if not basis.shape[1]:
            return False
        direction = self._embed_directions(basis[:, 0], self.step_solver.free_indices)
        for step_length in SADDLE_STEP_LENGTHS:
            theta = self.step_solver.apply_step(step_length * direction)
            value, roundoff_bound = self.objective.evaluate_with_roundoff(theta)
            if value > self.value + self._compute_value_tolerance() + roundoff_bound:
                self.theta, self.value, self.roundoff_bound = theta, value, roundoff_bound
                return True
        return False

    def _classify_stationary_point(self, converged_superlinearly: bool) -> OptimizeResult:
        """Check the second-order conditions. Superlinear convergence implies that the curvature is nonzero."""
        step_solver = self.step_solver
        solver = step_solver.solver
        free_indices = step_solver.free_indices
        if self._collapse.has_collapsed():
            return self._build_divergence_result(np.inf)
        max_relative_error = (solver.scales / np.abs(step_solver.bound_offsets[free_indices])).max(initial=0)
        if self.roundoff_bound * max_relative_error**2 > MAX_ROUNDOFF_CURVATURE_RATIO:
            return self._build_divergence_result(0)  # The stationary point is an artefact of rounding error.

        if solver.negative_curvature_basis.size:
            directions = self._embed_directions(solver.negative_curvature_basis[:, :1], free_indices)
            return self._build_result(TerminationStatus.SINGULAR, directions)
        for direction in self._embed_directions(solver.ill_conditioned_basis[:, :MAX_PROBE_COUNT], free_indices).T:
            if self._is_ridge_direction(direction):
                return self._build_result(TerminationStatus.SINGULAR, direction[:, None])
        unconstrained_indices = step_solver.unconstrained_indices
        unconstrained_solver = solver
        if unconstrained_indices.size != free_indices.size:
            unconstrained_solver = step_solver.get_solver(unconstrained_indices)
        if unconstrained_solver.null_basis.size:
            directions = self._embed_directions(unconstrained_solver.null_basis, unconstrained_indices)
            result = self._build_result(TerminationStatus.SINGULAR, directions)
            return replace(result, free_indices=unconstrained_indices, solver=unconstrained_solver)

        if not converged_superlinearly and self._has_zero_curvature_axis():
            return self._build_result(TerminationStatus.MAXIMUM).with_flag(ResultFlag.ZERO_CURVATURE)
        self.theta = step_solver.compute_final_point()
        return self._build_result(TerminationStatus.MAXIMUM)

    def _is_ridge_direction(self, direction: FloatArray) -> bool:
        """Return whether the small curvature along `direction`, one standard error long, is due to a curved ridge."""
        decreases = self._probe_decreases(direction)
        threshold = RIDGE_PROBE_DECREASE + self._compute_value_tolerance()
        is_nonquadratic = np.isfinite(decreases).all() and decreases.max() > threshold
        return bool(is_nonquadratic) and not self._has_prior_along(direction)

    def _has_zero_curvature_axis(self) -> bool:
        """Return whether the objective decreases along some axis far faster than its Hessian predicts."""
        if not self.objective.analysis.is_smooth or self.objective.analysis.is_unimodal:
            return False
        free_indices = self.step_solver.free_indices
        scaled_axes = np.eye(free_indices.size, MAX_PROBE_COUNT) * self.step_solver.solver.scales[:, None]
        axes = self._embed_directions(scaled_axes, free_indices).T[: free_indices.size]
        threshold = ZERO_CURVATURE_PROBE_DECREASE + self._compute_value_tolerance()
        return any(threshold < self._probe_decreases(axis).min() < np.inf for axis in axes)

    def _probe_decreases(self, direction: FloatArray) -> FloatArray:
        """Return the decrease in the objective at θ ± `PROBE_DISTANCE`·`direction`."""
        probes = self.theta + np.outer([PROBE_DISTANCE, -PROBE_DISTANCE], direction)
        return self.value - self.objective.evaluate(probes)

    def _has_prior_along(self, direction: FloatArray) -> bool:
        """Return whether a coordinate that moves along `direction` has a prior, which may give a distant maximum."""
        relative_moves = np.abs(direction) / self.step_solver.step_scales
        is_moving = relative_moves > MOVING_COORDINATE_FRACTION * relative_moves.max()
        is_moving &= ~self.step_solver.is_log_scaled
        return bool((is_moving & self.objective.has_prior).any())

    def _classify_nonconvergence(self, decrement: float, step_size: float, has_stagnated: bool) -> OptimizeResult:
        """Return the result of a run that ended by stagnation, a failed line search or the iteration limit."""
        if self._collapse.has_collapsed():
            return self._build_divergence_result(np.inf)
        if not step_size > STAGNATION_STEP_TOLERANCE:
            return self._build_result(TerminationStatus.STALLED, self.step_solver.step)
        result = self._build_divergence_result(decrement)
        if result.status is TerminationStatus.PLATEAU and not has_stagnated:
            return result.with_flag(ResultFlag.UNVERIFIED)
        return self._verify_divergence(result)

    def _verify_divergence(self, result: OptimizeResult) -> OptimizeResult:
        """Return `result` as stalled if it claims divergence without evidence.

        In a model that may have several maxima, the evidence is a scale or rate that has come near its bound, or grown,
        by many orders of magnitude while the objective rose. An overflow in any other coordinate shows nothing.
        """
        if not result.is_unbounded or self.objective.analysis.is_unimodal or self._collapse.has_collapsed():
            return result
        bound_distances = np.abs(self.step_solver.bound_offsets)
        is_extreme = np.isfinite(bound_distances) & (np.abs(np.log10(bound_distances)) > DIVERGENCE_ORDERS)
        has_increased = self.value > self.objective.evaluate(self.initial_theta) + MIN_DIVERGENCE_INCREASE
        if has_increased and is_extreme.any():
            return result
        return replace(result, status=TerminationStatus.STALLED)

    def _exceeds_roundoff_tolerance(self) -> bool:
        return not self.roundoff_bound < RELATIVE_ROUNDOFF_TOLERANCE * (1 + abs(self.value))

    def _build_divergence_result(self, decrement: float) -> OptimizeResult:
        """Return an unbounded result or a plateau, with the direction in which the coordinates diverge.

        `decrement` is that of the last step; ∞ after an overflow or a collapse; or 0 at a spurious stationary point.
        """
        step_solver = self.step_solver
        offset_signs = np.sign(step_solver.bound_offsets)
        orders = np.nan_to_num(np.log10(np.abs(step_solver.bound_offsets)), posinf=0)
        max_order = np.abs(orders).max()
        direction = offset_signs * np.where(np.abs(orders) > DIVERGING_COORDINATE_FRACTION * max_order, orders, 0)
        if self._collapse.has_collapsed() and orders.max() < DIVERGENCE_ORDERS:
            direction = -offset_signs * np.abs(direction)  # Towards the bound.
        has_diverged = decrement == np.inf or (decrement > SMALL_DECREMENT and max_order > DIVERGENCE_ORDERS)
        if has_diverged and direction.any():
            status = TerminationStatus.PLATEAU if self._exceeds_roundoff_tolerance() else TerminationStatus.UNBOUNDED
            return self._build_result(status, direction)
        if decrement != 0:  # On a plateau, report the coordinates that still move fastest.
            displacement = np.where(self.theta == self.initial_theta, step_solver.step, self.theta - self.initial_theta)
            direction = np.abs(step_solver.step / step_solver.step_scales) * np.sign(displacement)
        return self._build_result(TerminationStatus.PLATEAU, direction)

    def _build_result(self, status: TerminationStatus, direction: FloatArray | None = None) -> OptimizeResult:
        value = self.value
        flags: frozenset[ResultFlag] = frozenset()
        if status is TerminationStatus.PLATEAU:
            value = value - ROUNDOFF_SAFETY_FACTOR * self.roundoff_bound  # A lower bound on the supremum.
            if self._exceeds_roundoff_tolerance() and not self.has_leveled_off:
                flags = frozenset([ResultFlag.ROUNDOFF_LIMITED])
        return OptimizeResult(
            status,
            self.theta,
            float(value),
            direction=np.empty(0) if direction is None else direction,
            free_indices=self.step_solver.free_indices,
            solver=self.step_solver.solver,
            parameter_roundoff=self.step_solver.parameter_roundoff,
            flags=flags,
        )
