"""Separable least squares from many starting points at once.

Variable projection (Golub and Pereyra, 1973) solves for the linear parameters exactly. The others take
Levenberg–Marquardt steps (Marquardt, 1963) with Kaufman's (1975) approximation to the projected Jacobian. SciPy's
solvers take one starting point at a time, which is too slow for the hundreds that a global search needs.
"""

from dataclasses import dataclass

import numpy as np

from mlemap.model.arrays import FloatArray
from mlemap.numeric.fitting.array_types import BoolArray, IndexArray
from mlemap.numeric.fitting.permutations import Ordering, sort_components
from mlemap.numeric.fitting.regression.predictor import Predictor
from mlemap.numeric.fitting.regression.response import WorkingResponse

RIDGE = 1e-14  # Added to normal equations with a unit diagonal, so that they are never singular.
INITIAL_DAMPING = 1e-2
MAX_DAMPING = 1e6
DAMPING_DECREASE = 0.2
DAMPING_INCREASE = 8.0
FRACTION_TO_BOUNDARY = 0.9


@dataclass(frozen=True)
class Population:
    """Values of θ, one in each row of `points`, with their weighted residuals and sums of squares."""

    points: FloatArray
    residuals: FloatArray
    costs: FloatArray

    def select(self, indices: IndexArray) -> Population:
        return Population(self.points[indices], self.residuals[indices], self.costs[indices])


@dataclass(frozen=True)
class SeparableProblem:
    """Weighted least squares for `predictor`, between the bounds `lower` and `upper` and subject to `orderings`."""

    predictor: Predictor
    response: WorkingResponse
    lower: FloatArray
    upper: FloatArray
    orderings: list[Ordering]

    def solve_linear(self, points: FloatArray) -> Population:
        """Return `points` with their linear parameters at the least-squares values. A cost is ∞ where undefined."""
        indices = self.predictor.linear_indices
        response = self.response
        lower = self.lower[indices]
        upper = self.upper[indices]
        points = np.clip(sort_components(points, self.orderings), self.lower, self.upper)
        outputs = self._stack_weighted(self.predictor.compute_basis(points, response.data), len(points))
        targets = response.root_weights * response.targets - outputs[:, 0]
        basis = outputs[:, 1:]
        coefficients = np.zeros((len(points), len(indices)))
        is_free = np.ones(coefficients.shape, dtype=bool)
        residuals = targets
        for _ in range(len(indices) + 1 if indices else 0):  # Each pass fixes the coefficients that cross a bound.
            unclipped = coefficients + _solve_damped(basis, residuals, is_free, RIDGE)
            coefficients = np.clip(unclipped, lower, upper)
            residuals = targets - (coefficients[:, None] @ basis)[:, 0]
            is_clipped = (unclipped < lower) | (unclipped > upper)
            if not is_clipped.any():
                break
            is_free &= ~is_clipped
        points[:, indices] = coefficients
        return Population(points, residuals, np.fmin(np.vecdot(residuals, residuals), np.inf))

    def minimize(self, points: FloatArray, max_iterations: int, cost_tolerance: float) -> Population:
        """Iterate from each of `points` until a step lowers its cost by less than the fraction `cost_tolerance`."""
        population = self.solve_linear(points)
        damping = np.full(len(points), INITIAL_DAMPING)
        active = np.flatnonzero(np.isfinite(population.costs))
        for _ in range(max_iterations if self.predictor.nonlinear_indices else 0):
            if not active.size:
                break
            current = population.select(active)
            trial = self.solve_linear(self._take_step(current, damping[active]))
            is_better = trial.costs < current.costs
            improved = active[is_better]
            population.points[improved] = trial.points[is_better]
            population.residuals[improved] = trial.residuals[is_better]
            population.costs[improved] = trial.costs[is_better]
            is_negligible = np.abs(current.costs - trial.costs) <= cost_tolerance * current.costs
            has_converged = is_negligible & (damping[active] < INITIAL_DAMPING)
            damping[active] *= np.where(is_better, DAMPING_DECREASE, DAMPING_INCREASE)
            active = active[~has_converged & (damping[active] < MAX_DAMPING)]
        return population

    def _take_step(self, population: Population, damping: FloatArray) -> FloatArray:
        predictor = self.predictor
        points = population.points.copy()
        values = points[:, predictor.indices]
        lower_distances = values - self.lower[predictor.indices]
        upper_distances = self.upper[predictor.indices] - values
        jacobian = self._stack_weighted(predictor.compute_jacobian(points, self.response.data), len(points))
        jacobian[~np.isfinite(jacobian)] = 0  # As for the derivative of x^b by b at x = 0.
        is_free = (lower_distances > 0) & (upper_distances > 0)
        steps = _solve_damped(jacobian, population.residuals, is_free, damping, len(predictor.linear_indices))
        steps = np.clip(steps, -FRACTION_TO_BOUNDARY * lower_distances, FRACTION_TO_BOUNDARY * upper_distances)
        points[:, predictor.indices] = values + steps
        return points

    def _stack_weighted(self, outputs: list[FloatArray], point_count: int) -> FloatArray:
        """Return the weighted `outputs` as one array, indexed by point, output and data row."""
        root_weights = self.response.root_weights
        stacked = np.empty((point_count, len(outputs), root_weights.size))
        for index, output in enumerate(outputs):
            np.multiply(output, root_weights, out=stacked[:, index])
        return stacked


def _solve_damped(
    columns: FloatArray, targets: FloatArray, is_free: BoolArray, damping: FloatArray | float, undamped_count: int = 0
) -> FloatArray:
    """Solve the damped normal equations of each point for its free columns. The other entries of the result are 0.

    The first `undamped_count` columns are not damped. A column that overflows or underflows counts as not free.
    """
    gram = columns @ columns.mT
    scales = np.diagonal(gram, axis1=1, axis2=2) ** -0.5
    is_free = is_free & np.isfinite(scales) & (scales > 0)
    scales = np.where(is_free, scales, 0)
    gram = np.where(is_free[:, :, None] & is_free[:, None, :], gram * scales[:, :, None] * scales[:, None, :], 0)
    right_sides = np.where(is_free, np.matvec(columns, targets) * scales, 0)
    diagonal = np.arange(columns.shape[1])
    gram[:, diagonal, diagonal] += RIDGE + np.reshape(damping, (-1, 1)) * (diagonal >= undamped_count)
    return scales * np.linalg.solve(gram, right_sides[..., None])[..., 0]
