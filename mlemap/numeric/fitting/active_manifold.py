"""The null-space method for equality constraints: Newton steps that keep the active residuals at zero.

A residual is the argument of a non-separable kink, or the slack of a coupled constraint. If one is nonlinear, the
tangent space is recomputed at each iterate and its curvature enters the Hessian of the Lagrangian, as in sequential
quadratic programming (Nocedal and Wright, 2006, chapter 18).
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy import linalg

from mlemap.model.arrays import FloatArray
from mlemap.numeric.compiler.hessian import NegativeHessian
from mlemap.numeric.compiler.log_density import LogDensity
from mlemap.numeric.fitting.array_types import BoolArray, IndexArray
from mlemap.numeric.fitting.factorization import factorize_hessian
from mlemap.numeric.fitting.linear_solvers import HessianSolver, factorize_reduced_hessian

JACOBIAN_STEP = 1e-4  # For finite differences of nonlinear residuals, in standard errors.
HESSIAN_STEP = 1e-2
LINEAR_RANK_TOLERANCE = 1e-7
NONLINEAR_RANK_TOLERANCE = 1e-4  # Rows where a nonlinear predictor is almost constant give nearly equal residuals.
LINEAR_PROJECTION_COUNT = 3
NONLINEAR_PROJECTION_COUNT = 8
ZERO_TOLERANCE = 1e-14  # A coordinate within this many standard errors of zero is set to zero.


@dataclass(frozen=True)
class TangentSpace:
    """The scales of some coordinates, and a basis for their steps that leave the active residuals unchanged.

    `pseudoinverse` maps a change in those residuals to the shortest step in θ that causes it.
    """

    scales: FloatArray
    basis: FloatArray
    pseudoinverse: FloatArray


class ActiveSetManifold:
    """The points near `theta` at which each residual that `is_active` selects is zero. `metric` is the norm."""

    def __init__(self, objective: LogDensity, theta: FloatArray, metric: NegativeHessian, is_active: BoolArray) -> None:
        self._objective = objective
        self._metric = metric
        self._is_active = is_active
        self._is_linear = objective.analysis.has_linear_constraints
        is_on_bound = (theta == objective.lower_bounds) | (theta == objective.upper_bounds)
        self._free_indices = np.flatnonzero(~is_on_bound & (theta != objective.separable_kink_locations))
        self._theta = theta
        self._tangent_spaces: dict[bytes, TangentSpace] = {}

    def create_solver(
        self, theta: FloatArray, gradient: FloatArray, negative_hessian: NegativeHessian, indices: IndexArray
    ) -> HessianSolver:
        """Return a solver for the steps of the coordinates `indices` that are tangent to the manifold at `theta`."""
        if not self._is_linear and not np.array_equal(theta, self._theta):
            self._theta = theta
            self._tangent_spaces.clear()
        tangent = self._get_tangent_space(indices)
        reduced_hessian = negative_hessian.project(tangent.basis, indices)
        if not self._is_linear:
            directions = np.zeros((tangent.basis.shape[1], theta.size))
            directions[:, indices] = tangent.basis.T
            reduced_hessian += self._compute_residual_hessian(directions, gradient @ tangent.pseudoinverse)
        return factorize_reduced_hessian(reduced_hessian, tangent.scales, tangent.basis)

    def project_point(self, point: FloatArray) -> FloatArray:
        """Return `point` projected onto the manifold."""
        tangent = self._get_tangent_space(self._free_indices)
        for _ in range(LINEAR_PROJECTION_COUNT if self._is_linear else NONLINEAR_PROJECTION_COUNT):
            point = point - tangent.pseudoinverse @ self._compute_residuals(point)
        is_negligible = np.abs(point[self._free_indices]) < ZERO_TOLERANCE * tangent.scales
        point[self._free_indices[is_negligible]] = 0
        return point

    def _compute_residuals(self, point: FloatArray) -> FloatArray:
        return self._objective.stack_constraint_residuals(point)[self._is_active]

    def _compute_residual_hessian(self, directions: FloatArray, multipliers: FloatArray) -> FloatArray:
        """Return the Hessian of `multipliers` · residuals along `directions`, by central differences."""

        def compute_second_difference(direction: FloatArray) -> float:
            step = HESSIAN_STEP * direction
            before, center, after = (self._compute_residuals(self._theta + sign * step) for sign in (-1, 0, 1))
            return float(multipliers @ (before - 2 * center + after)) / HESSIAN_STEP**2

        hessian = np.empty((len(directions), len(directions)))
        for row, column in combinations_with_replacement(range(len(directions)), 2):
            along_sum = compute_second_difference(directions[row] + directions[column])
            along_difference = compute_second_difference(directions[row] - directions[column])
            hessian[row, column] = hessian[column, row] = (along_sum - along_difference) / 4
        return hessian

    def _get_tangent_space(self, indices: IndexArray) -> TangentSpace:
        key = indices.tobytes()
        if key not in self._tangent_spaces:
            self._tangent_spaces[key] = self._create_tangent_space(indices)
        return self._tangent_spaces[key]

    def _create_tangent_space(self, indices: IndexArray) -> TangentSpace:
        size = self._theta.size
        solver = factorize_hessian(self._metric, indices, lambda: np.ones(size), [])
        directions = np.zeros((size, indices.size))
        directions[indices, :] = np.hstack([solver.inverse_root, solver.null_basis])
        step = 1.0 if self._is_linear else JACOBIAN_STEP
        jacobian = self._objective.compute_constraint_jacobian(self._theta, step * directions, self._is_active) / step
        row_norms = np.maximum(np.linalg.norm(jacobian, axis=1), np.finfo(float).tiny)
        jacobian /= row_norms[:, None]
        if not np.isfinite(jacobian).all():
            raise FloatingPointError("The Jacobian of the active residuals has an entry that is not finite.")
        tolerance = LINEAR_RANK_TOLERANCE if self._is_linear else NONLINEAR_RANK_TOLERANCE
        null_space = linalg.null_space(np.linalg.qr(jacobian, mode="r"), rcond=tolerance)
        pseudoinverse = directions @ np.linalg.pinv(jacobian, rcond=tolerance) / row_norms
        return TangentSpace(solver.scales, directions[indices, :] @ null_space, pseudoinverse)
