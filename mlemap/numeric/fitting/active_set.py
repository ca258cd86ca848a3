"""One step of an active-set Newton method for bounds and separable kinks (Nocedal and Wright, 2006, chapter 16).

A coordinate is *active* if it lies exactly on a closed bound or on its separable kink, such as a lasso coefficient at
zero. Active coordinates that violate the Karush–Kuhn–Tucker (KKT) conditions are released, and the quadratic model is
maximised over the free coordinates, each up to its next bound or kink. A coordinate that has only open bounds is
stepped in the logarithm of its distance from the nearer one.
"""

import math

import numpy as np

from mlemap.model.arrays import FloatArray
from mlemap.numeric.compiler.hessian import DENSE_HESSIAN_THRESHOLD, NegativeHessian
from mlemap.numeric.compiler.log_density import MACHINE_EPSILON, LogDensity
from mlemap.numeric.compiler.mixtures import find_component_parameters
from mlemap.numeric.fitting.active_manifold import ActiveSetManifold
from mlemap.numeric.fitting.array_types import BoolArray, IndexArray
from mlemap.numeric.fitting.factorization import factorize_hessian
from mlemap.numeric.fitting.linear_solvers import EMPTY_SOLVER, HessianSolver

MAX_MAGNITUDE = 1e140  # The Hessian overflows beyond this magnitude, or within its reciprocal of an open bound.
MAX_GRADIENT = 1e150  # Its square is finite.
FRACTION_TO_BOUNDARY = 0.9  # The largest fraction of the distance to an open bound that one linear step covers.
SNAP_TOLERANCE = 1e-12  # In standard errors. A final iterate this near a bound or kink is moved onto it.
NEGLIGIBLE_SQUARED_STEP = 1e-16  # In squared standard errors.
KINK_KKT_TOLERANCE = 1e-10  # Relative to the change of slope at the kink.
BOUND_KKT_TOLERANCE = 1e-7  # Divided by the coordinate's scale.
COMPONENT_BOUND_OFFSET = 1e-10
MIN_RELEASE_LIMIT = 16
MIN_PREDICTED_INCREASE = 1e-9


class ActiveSetStepSolver:
    """Computes Newton steps. The attributes below the bounds describe the last call to `compute_step`."""

    # The bounds of each kind, with ±∞ for a coordinate that has none of that kind.
    open_lower_bounds: FloatArray
    open_upper_bounds: FloatArray
    closed_lower_bounds: FloatArray
    closed_upper_bounds: FloatArray

    step: FloatArray
    # The coordinates outside the active set, and the factorisation of their negative Hessian.
    free_indices: IndexArray
    solver: HessianSolver
    # The free coordinates and the weakly active ones, whose Lagrange multiplier is zero.
    unconstrained_indices: IndexArray
    # Each coordinate minus its nearer open bound.
    bound_offsets: FloatArray
    # The magnitude relative to which a change in each coordinate is measured.
    step_scales: FloatArray
    # The error in the objective caused by rounding θ to floating point.
    parameter_roundoff: float

    _hessian: NegativeHessian

    def __init__(self, objective: LogDensity, manifold: ActiveSetManifold | None) -> None:
        self._objective = objective
        self._manifold = manifold
        self.open_lower_bounds = np.where(objective.is_lower_open, objective.lower_bounds, -np.inf)
        self.open_upper_bounds = np.where(objective.is_upper_open, objective.upper_bounds, np.inf)
        self.closed_lower_bounds = np.where(objective.is_lower_open, -np.inf, objective.lower_bounds)
        self.closed_upper_bounds = np.where(objective.is_upper_open, np.inf, objective.upper_bounds)
        has_no_closed_bound = np.isinf(self.closed_lower_bounds) & np.isinf(self.closed_upper_bounds)
        is_always_free = has_no_closed_bound & np.isnan(objective.separable_kink_locations)
        has_open_bound = objective.is_lower_open | objective.is_upper_open
        self.uses_active_set = manifold is not None or not is_always_free.all()
        self.is_log_scaled = is_always_free & has_open_bound & (manifold is None)
        self.allow_approximation = not objective.analysis.is_unimodal

        self.step = np.zeros(objective.size)
        self.free_indices = np.arange(0)
        self.solver = EMPTY_SOLVER
        self.step_scales = np.ones(objective.size)
        self.parameter_roundoff = 0.0

        self._has_log_scale = bool(self.is_log_scaled.any())
        self._min_standard_errors = np.full(objective.size, np.inf)  # The minimum over the iterates so far.
        self._component_indices = np.flatnonzero(objective.build_mask(find_component_parameters(objective.model)))
        self._can_reuse_hessian = False
        self._cached_key: bytes | None = None
        self._cached_solver: HessianSolver = EMPTY_SOLVER

    def compute_step(self, theta: FloatArray) -> float:
        """Compute the step from `theta`, and return the squared Newton decrement, gradient·step.

        That is twice the increase that the quadratic model predicts. Raises `FloatingPointError` on overflow.
        """
        gradient, kink_slopes, hessian = self._objective.compute_derivatives(self._move_off_bounds(theta))
        if self.uses_active_set:  # The gradient at an active bound may be infinite, as that of −√θ is at 0.
            gradient = np.where(theta == self.closed_lower_bounds, np.maximum(gradient, -MAX_GRADIENT), gradient)
            gradient = np.where(theta == self.closed_upper_bounds, np.minimum(gradient, MAX_GRADIENT), gradient)
        self._theta = theta
        self._gradient = gradient
        lower_distances = theta - self.open_lower_bounds
        upper_distances = self.open_upper_bounds - theta
        self.bound_offsets = np.where(lower_distances <= upper_distances, lower_distances, -upper_distances)
        bound_distances = np.minimum(lower_distances, upper_distances)
        magnitudes = np.abs(theta)
        is_out_of_range = bound_distances.min() < 1 / MAX_MAGNITUDE or magnitudes.max() > MAX_MAGNITUDE
        if is_out_of_range or not math.isfinite(gradient @ gradient):
            raise FloatingPointError("The iterate or its gradient is outside the floating-point range.")

        if self._has_log_scale:  # The chain rule's second-order term.
            hessian.diagonal -= gradient / self.bound_offsets * self.is_log_scaled
        if not self._can_reuse_hessian:
            self._hessian = hessian
            self._cached_key = None
            self._can_reuse_hessian = self._objective.analysis.is_quadratic and not self._has_log_scale

        if self.uses_active_set:
            gradient = self._compute_active_set_step(kink_slopes, lower_distances, upper_distances)
        else:
            self.free_indices = self.unconstrained_indices = np.arange(theta.size)
            self.solver = self.get_solver(self.free_indices)
            self.step = 0 * gradient if self._can_skip_solve(gradient) else self.solver.solve(gradient)

        free_indices = self.free_indices
        self._min_standard_errors[free_indices] = np.minimum(
            self._min_standard_errors[free_indices], self.solver.scales
        )
        self.step_scales = np.minimum(bound_distances, np.maximum(magnitudes, self._min_standard_errors))
        scaled_roundoff = MACHINE_EPSILON * theta[free_indices] / self.solver.scales
        self.parameter_roundoff = float(scaled_roundoff @ scaled_roundoff)
        squared_decrement = float(gradient @ self.step)
        if not math.isfinite(squared_decrement):
            raise FloatingPointError(f"The squared Newton decrement is {squared_decrement}.")
        return squared_decrement

    def apply_step(self, step: FloatArray) -> FloatArray:
        """Return the last θ moved by `step`, with each coordinate clipped at its next bound or kink."""
        theta = self._theta + step
        if self._has_log_scale:
            log_scaled_theta = self._theta + self.bound_offsets * np.expm1(step / self.bound_offsets)
            theta = np.where(self.is_log_scaled, log_scaled_theta, theta)
        if self.uses_active_set:
            theta = np.where(step <= self._lower_limits - self._theta, self._lower_limits, theta)
            theta = np.where(step >= self._upper_limits - self._theta, self._upper_limits, theta)
        return self._manifold.project_point(theta) if self._manifold else theta

    def compute_final_point(self) -> FloatArray:
        """Apply the full step, and move each coordinate that is within `SNAP_TOLERANCE` of a bound or kink onto it."""
        theta = self.apply_step(self.step)
        if self.uses_active_set:
            tolerances = np.where(self._min_standard_errors < np.inf, SNAP_TOLERANCE * self._min_standard_errors, 0)
            kink_locations = self._objective.separable_kink_locations
            for breakpoints in (self.closed_lower_bounds, self.closed_upper_bounds, kink_locations):
                theta = np.where(np.abs(theta - breakpoints) < tolerances, breakpoints, theta)
        return theta

    def get_solver(self, indices: IndexArray) -> HessianSolver:
        """Return the factorisation of the current negative Hessian of the coordinates `indices`."""
        if self._manifold:
            return self._manifold.create_solver(self._theta, self._gradient, self._hessian, indices)
        key = indices.tobytes()
        if key != self._cached_key:
            self._cached_solver = factorize_hessian(
                self._hessian,
                indices,
                self._compute_fallback_scales,
                self._objective.vector_slices,
                self.allow_approximation,
            )
            self._cached_key = key
        return self._cached_solver

    def _move_off_bounds(self, theta: FloatArray) -> FloatArray:
        """Return the point at which to differentiate. A mixture component that vanishes would give 0·∞ at a bound."""
        if not self._component_indices.size:
            return theta
        signs = (theta == self.closed_lower_bounds).astype(float) - (theta == self.closed_upper_bounds)
        point = theta.copy()
        point[self._component_indices] += COMPONENT_BOUND_OFFSET * signs[self._component_indices]
        return point

    def _can_skip_solve(self, gradient: FloatArray) -> bool:
        """Return whether the system is large and a bound on the step shows it to be negligible."""
        solver = self.solver
        if gradient.size <= DENSE_HESSIAN_THRESHOLD or solver.null_basis.size or solver.ill_conditioned_basis.size:
            return False
        return bool(np.sum((gradient * solver.scales) ** 2) * solver.condition_number < NEGLIGIBLE_SQUARED_STEP)

    def _compute_fallback_scales(self) -> FloatArray:
        """Return the scales at which a coordinate with zero curvature takes a step of its own magnitude."""
        magnitudes = np.minimum(np.abs(self.bound_offsets), np.abs(self._theta) + (self._theta == 0))
        return np.where(self._gradient == 0, magnitudes, np.sqrt(magnitudes / np.abs(self._gradient)))

    def _compute_active_set_step(
        self, kink_slopes: FloatArray, lower_distances: FloatArray, upper_distances: FloatArray
    ) -> FloatArray:
        """Update the active set and compute the step. Return the gradient on the side to which each coordinate moves.

        `kink_slopes` is the slope that leaving its kink adds to each coordinate. The distances are to the open bounds.
        """
        theta = self._theta
        kink_locations = self._objective.separable_kink_locations
        is_on_kink = theta == kink_locations
        is_active = is_on_kink | (theta == self.closed_lower_bounds) | (theta == self.closed_upper_bounds)
        kink_slopes = np.where(is_on_kink, kink_slopes, 0)
        # The directional derivatives for an increase and for a decrease in each coordinate.
        increase_slopes = np.where(theta < self.closed_upper_bounds, kink_slopes + self._gradient, -np.inf)
        decrease_slopes = np.where(theta > self.closed_lower_bounds, kink_slopes - self._gradient, -np.inf)
        kkt_violations = np.maximum(increase_slopes, decrease_slopes)
        kink_tolerances = KINK_KKT_TOLERANCE * np.abs(kink_slopes)

        scales = np.minimum(self._min_standard_errors, np.where(theta == 0, np.inf, np.abs(theta)))
        tolerances = np.where(kink_tolerances > 0, kink_tolerances, BOUND_KKT_TOLERANCE / scales)
        is_free = ~is_active
        self.unconstrained_indices = np.flatnonzero(is_free | (np.abs(kkt_violations) <= tolerances))
        if self._manifold is None:
            is_free[self._select_released_indices(is_active, kkt_violations, kink_tolerances)] = True

        is_right_of_kink = np.where(is_active, increase_slopes >= decrease_slopes, theta > kink_locations)
        self._set_step_limits(is_right_of_kink, lower_distances, upper_distances)
        one_sided_slopes = np.where(is_right_of_kink, increase_slopes, -decrease_slopes)
        gradient = np.where(is_active, one_sided_slopes, self._gradient)
        gradient[~is_free] = 0
        free_indices = np.flatnonzero(is_free)
        if not self._solve_box_subproblem(gradient, free_indices, fix_all_blocking_bounds=True):
            self._solve_box_subproblem(gradient, free_indices, fix_all_blocking_bounds=False)
        return gradient

    def _select_released_indices(
        self, is_active: BoolArray, kkt_violations: FloatArray, tolerances: FloatArray
    ) -> IndexArray:
        """Return the active coordinates with the largest KKT violations relative to `tolerances`."""
        violating_indices = np.flatnonzero(is_active & (kkt_violations > tolerances))
        divisors = np.where(tolerances[violating_indices] > 0, tolerances[violating_indices], 1)
        relative_violations = kkt_violations[violating_indices] / divisors
        release_count = self._get_max_release_count(violating_indices, free_count=int((~is_active).sum()))
        return violating_indices[np.argsort(-relative_violations)[:release_count]]

    def _get_max_release_count(self, violating_indices: IndexArray, free_count: int) -> int:
        release_count = violating_indices.size
        if self._hessian.is_coupled and self._theta.size > DENSE_HESSIAN_THRESHOLD:
            release_count = max(MIN_RELEASE_LIMIT, free_count // 2)
        if self._hessian.diagonal[violating_indices].any():
            return release_count
        # With no diagonal term, the free block is singular if it has more coordinates than the data have rows.
        return min(release_count, max(1, (self._objective.row_count - free_count) // 2))

    def _set_step_limits(
        self, is_right_of_kink: BoolArray, lower_distances: FloatArray, upper_distances: FloatArray
    ) -> None:
        """Set the box around θ in which the objective is smooth and finite."""
        theta = self._theta
        kink_locations = self._objective.separable_kink_locations
        has_kink_below = is_right_of_kink & (kink_locations <= theta)
        has_kink_above = ~is_right_of_kink & (kink_locations >= theta)
        lower = np.where(has_kink_below, np.fmax(kink_locations, self.closed_lower_bounds), self.closed_lower_bounds)
        upper = np.where(has_kink_above, np.fmin(kink_locations, self.closed_upper_bounds), self.closed_upper_bounds)
        interior_lower = np.maximum(lower, theta - FRACTION_TO_BOUNDARY * lower_distances)
        interior_upper = np.minimum(upper, theta + FRACTION_TO_BOUNDARY * upper_distances)
        self._lower_limits = np.where(self.is_log_scaled, lower, interior_lower)
        self._upper_limits = np.where(self.is_log_scaled, upper, interior_upper)

    def _solve_box_subproblem(self, gradient: FloatArray, indices: IndexArray, fix_all_blocking_bounds: bool) -> bool:
        """Maximise the quadratic model over `indices` within the step limits. Return whether it surely increases.

        Each pass fixes the first coordinate that reaches its limit or, with `fix_all_blocking_bounds`, every one that
        would cross it. The latter takes fewer passes, but may not give an ascent direction.
        """
        min_steps = (self._lower_limits - self._theta)[indices]
        max_steps = (self._upper_limits - self._theta)[indices]
        self.step = np.zeros(self._theta.size)
        model_gradient = gradient[indices]
        is_free = np.ones(indices.size, dtype=bool)
        while True:
            self.free_indices = indices[is_free]
            self.solver = self.get_solver(self.free_indices)
            current_step = self.step[indices]
            increment = np.zeros(indices.size)
            increment[is_free] = self.solver.solve(model_gradient[is_free])
            limits = np.where(increment > 0, max_steps, min_steps)
            feasible_fractions = np.where(increment == 0, np.inf, (limits - current_step) / increment)
            min_fraction = feasible_fractions.min(initial=np.inf)
            if not min_fraction < 1:
                break
            is_blocked = feasible_fractions < 1 if fix_all_blocking_bounds else feasible_fractions <= min_fraction
            self.step[indices] = np.where(is_blocked, limits, current_step + max(min_fraction, 0) * increment)
            is_free &= ~is_blocked
            model_gradient = gradient[indices] - self._hessian.multiply_block(self.step, indices)
        self.step[indices] += increment
        if is_free.all():
            return True
        quadratic_term = self.step[indices] @ self._hessian.multiply_block(self.step, indices) / 2
        return bool(gradient @ self.step > max(MIN_PREDICTED_INCREASE, quadratic_term))
