"""Detect a scale parameter that tends to zero while the objective grows without limit, so that a run can stop early."""

import numpy as np

from mlemap.model.arrays import FloatArray
from mlemap.numeric.compiler.log_density import LocationSource, LogDensity
from mlemap.numeric.compiler.mixtures import find_mixtures
from mlemap.numeric.fitting.active_set import ActiveSetStepSolver
from mlemap.numeric.fitting.initialization import initialize_locations

MIN_COLLAPSE_ITERATION = 20
MIN_COLLAPSE_DECREMENT = 1
COLLAPSE_RATIO = 1e-5  # Of a coordinate's distance from its open bound to the initial distance.
COLLAPSE_ROUNDOFF_PER_ROW = 1e-3
SINGULAR_SCALES = (1e-120, 1e-130)  # An objective that still rises between these has a singularity at 0.
MIN_SINGULAR_INCREASE = 1


class CollapseDetector:
    """Examines the iterates of one run from `initial_theta`, each after `step_solver` has computed its step."""

    def __init__(self, objective: LogDensity, step_solver: ActiveSetStepSolver, initial_theta: FloatArray) -> None:
        self._objective = objective
        self._step_solver = step_solver
        self._initial_distances = np.minimum(
            initial_theta - step_solver.open_lower_bounds, step_solver.open_upper_bounds - initial_theta
        )
        self._is_mixture = bool(find_mixtures(objective.model))
        # The scalars that may be the scale of a hierarchy of groups, and have not been tested yet.
        is_scale = (step_solver.open_lower_bounds == 0) & objective.has_prior
        self._untested_indices = (
            [] if objective.model.is_basic else [*np.flatnonzero(is_scale[: objective.scalar_count])]
        )

    def has_collapsed(self) -> bool:
        """Return whether a scale parameter is as small as the rounding error of the residuals."""
        if not self._step_solver.parameter_roundoff > COLLAPSE_ROUNDOFF_PER_ROW * self._objective.row_count:
            return False
        has_open_bound = bool(np.isfinite(self._step_solver.bound_offsets).any())
        return has_open_bound or any(self._objective.analysis.is_strict_constraint)

    def is_collapsing(self, iteration: int, decrement: float) -> bool:
        """Return whether a scalar has nearly reached an open bound, in a model that can interpolate the data."""
        objective = self._objective
        if not decrement > MIN_COLLAPSE_DECREMENT:
            return False
        if self._is_mixture:
            return self.has_collapsed()
        if iteration <= MIN_COLLAPSE_ITERATION:
            return False
        has_shrunk = np.abs(self._step_solver.bound_offsets) < COLLAPSE_RATIO * self._initial_distances
        if not has_shrunk[: objective.scalar_count].any():
            return False
        return objective.size > objective.row_count or self.has_collapsed()

    def find_singular_scale(self, theta: FloatArray) -> FloatArray | None:
        """Return the direction of a scale that has shrunk far towards a singularity of a hierarchy, if one has."""
        for index in self._untested_indices.copy():
            if theta[index] < COLLAPSE_RATIO * self._initial_distances[index]:
                self._untested_indices.remove(index)
                if self._is_singular(theta, index):
                    return -np.eye(1, theta.size, index)[0]
        return None

    def _is_singular(self, theta: FloatArray, index: int) -> bool:
        """Return whether the objective is unbounded as θ[index] → 0, with each location at its prior's centre."""
        objective = self._objective
        points = np.tile(initialize_locations(objective, theta, LocationSource.PRIOR, force=True), (2, 1))
        points[:, index] = SINGULAR_SCALES
        first_value, last_value = objective.evaluate(points)
        return bool(last_value > first_value + MIN_SINGULAR_INCREASE)
