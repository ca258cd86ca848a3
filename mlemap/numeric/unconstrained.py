"""The posterior's log-density in unconstrained coordinates u, including the log-Jacobian of the transform."""

import numpy as np

from mlemap.errors import ModelError
from mlemap.numeric.compiler.log_density import LogDensity
from mlemap.numeric.transforms import (
    IntervalTransform,
    LocationScale,
    NonCenteredTransform,
    find_non_centered_transforms,
)

MAX_DIMENSION = 2000
BATCH_ENTRY_COUNT = 32_000  # Temporary arrays of this size stay in the processor's cache.
MIN_BATCH_SIZE = 4
# In the far tails, large terms cancel and leave rounding error that could be mistaken for a mode. A value whose
# error bound exceeds MAX_ROUNDOFF is therefore lowered by a multiple of that bound.
MAX_ROUNDOFF = 1
ROUNDOFF_PENALTY_FACTOR = 100


class UnconstrainedPosterior:
    """The unnormalized posterior of u. All methods take a batch with one point in each row.

    Unless `is_centered`, each unbounded parameter with a hierarchical prior is written as location + scale·u.
    """

    def __init__(self, objective: LogDensity, is_centered: bool = True) -> None:
        if not 0 < objective.size <= MAX_DIMENSION:
            raise ModelError(
                f"The model has {objective.size:,} unknown values; a posterior needs from 1 to {MAX_DIMENSION:,}."
            )
        self.objective = objective
        self.size = objective.size
        self.has_joint_constraints = bool(objective.analysis.is_strict_constraint)
        self.is_bounded = np.isfinite(objective.lower_bounds) | np.isfinite(objective.upper_bounds)
        self.non_centered_transforms: list[NonCenteredTransform] = []
        if not is_centered:
            self.non_centered_transforms = [
                transform.bind_operands(objective)
                for transform in find_non_centered_transforms(objective.model)
                if not self.is_bounded[objective.parameter_slices[transform.name]].any()
            ]
        self.evaluation_cost = objective.evaluation_cost
        self._bounded_indices = np.flatnonzero(self.is_bounded)
        self._interval_transform = IntervalTransform(
            objective.lower_bounds[self._bounded_indices], objective.upper_bounds[self._bounded_indices]
        )

    def constrain(self, u: np.ndarray) -> np.ndarray:
        """Map `u` to θ."""
        return self._apply_transforms(u)[0]

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Map `theta` to u."""
        u = theta.copy()
        u[:, self._bounded_indices] = self._interval_transform.unconstrain(theta[:, self._bounded_indices])
        for transform in self.non_centered_transforms:
            indices = self.objective.parameter_slices[transform.name]
            location, scale, _ = transform.compute_location_scale(theta)
            u[:, indices] = (theta[:, indices] - location) / scale
        return u

    def evaluate(self, u: np.ndarray) -> np.ndarray:
        """Return the log-density at each row of `u`."""
        return np.concatenate([self._evaluate_batch(batch, with_gradient=False)[0] for batch in self._split_batches(u)])

    def evaluate_with_gradient(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-density and its gradient at each row of `u`."""
        batches = self._split_batches(u)
        if len(batches) == 1:
            return self._evaluate_batch(u, with_gradient=True)
        values, gradients = zip(*(self._evaluate_batch(batch, with_gradient=True) for batch in batches), strict=True)
        return np.concatenate(values), np.concatenate(gradients)

    def _split_batches(self, u: np.ndarray) -> list[np.ndarray]:
        batch_size = max(MIN_BATCH_SIZE, BATCH_ENTRY_COUNT // self.evaluation_cost)
        return [u[start : start + batch_size] for start in range(0, len(u), batch_size)]

    def _apply_transforms(self, u: np.ndarray) -> tuple[np.ndarray, list[LocationScale]]:
        """Return θ, and the location and scale of each non-centered transform."""
        theta = u.copy()
        if self._bounded_indices.size:
            theta[:, self._bounded_indices] = self._interval_transform.constrain(u[:, self._bounded_indices])
        location_scales = []
        for transform in self.non_centered_transforms:
            indices = self.objective.parameter_slices[transform.name]
            location_scale = transform.compute_location_scale(theta)
            theta[:, indices] = location_scale.location + location_scale.scale * u[:, indices]
            location_scales.append(location_scale)
        return theta, location_scales

    def _evaluate_batch(self, u: np.ndarray, with_gradient: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-density and its gradient, which is empty unless `with_gradient`."""
        objective = self.objective
        theta, location_scales = self._apply_transforms(u)
        if with_gradient:
            value, gradient = objective.evaluate_with_gradient(theta)
        else:
            value, roundoff = objective.evaluate_with_roundoff(theta)
            value = np.where(roundoff > MAX_ROUNDOFF, value - ROUNDOFF_PENALTY_FACTOR * roundoff, value)
            gradient = np.empty(0)
        if objective.has_log_jacobian:
            log_jacobian, log_jacobian_gradient = objective.evaluate_log_jacobian(theta)
            value = value + log_jacobian
            if with_gradient:
                gradient += log_jacobian_gradient
        for transform, location_scale in zip(self.non_centered_transforms[::-1], location_scales[::-1], strict=True):
            scales = location_scale.scale + 0 * u[:, objective.parameter_slices[transform.name]]  # One for each entry.
            value = value + np.log(scales).sum(axis=1)
            if with_gradient:
                transform.backpropagate(objective, location_scale, u, gradient)
        bounded = self._bounded_indices
        if bounded.size:
            jacobian, interval_gradient = self._interval_transform.compute_jacobian(theta[:, bounded])
            value = value + np.log(np.abs(jacobian)).sum(axis=1)
            if with_gradient:
                gradient[:, bounded] = gradient[:, bounded] * jacobian + interval_gradient
            self._extrapolate_clipped(u, value, gradient if with_gradient else None)
        return np.where(value < np.inf, value, -np.inf), gradient

    def _extrapolate_clipped(self, u: np.ndarray, value: np.ndarray, gradient: np.ndarray | None) -> None:
        """Lower `value` in place at points whose coordinates were clipped.

        Near a bound, a density is a power of the distance from it, so the log-density is linear in u.
        """
        coordinates = u[:, self._bounded_indices]
        excess = coordinates - self._interval_transform.clip_coordinates(coordinates)
        if not np.count_nonzero(excess):
            return
        is_clipped = excess.any(axis=1)
        if gradient is None:
            slopes = self._evaluate_batch(u[is_clipped], with_gradient=True)[1]
        else:
            slopes = gradient[is_clipped]
        changes = np.where(excess[is_clipped] != 0, slopes[:, self._bounded_indices] * excess[is_clipped], 0)
        value[is_clipped] += np.minimum(changes, 0).sum(axis=1)
