"""Integrate a low-dimensional posterior by sinh-sinh double-exponential quadrature (Takahasi and Mori, 1974)."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from mlemap.numeric.sampling.student_t_mixture import StudentTMixture
from mlemap.numeric.unconstrained import UnconstrainedPosterior

GRID_HALF_RANGE = 4.0  # sinh(sinh(4)) is about 10¹¹ standard deviations.
INITIAL_CELL_COUNT = 8  # Along each axis.
MAX_POINT_COUNT = 2_200_000
MAX_TOTAL_COST = 300_000_000  # In the units of `UnconstrainedPosterior.evaluation_cost`.
BLOCK_POINT_COUNT = 50_000
UNIVARIATE_TOLERANCE = 1e-9
TOLERANCE_FACTOR_PER_DIMENSION = 100
KINK_CONVERGENCE_FACTOR = 4  # At a kink, halving the spacing divides the trapezoid rule's error by about this.


class LogIntegral(NamedTuple):
    """The logarithm of an integral, and an estimate of that logarithm's absolute error."""

    value: float
    error: float


def integrate_by_quadrature(posterior: UnconstrainedPosterior, approximation: StudentTMixture) -> LogIntegral:
    """Apply the trapezoid rule on a product grid around each mode, halving the spacing until the sum converges.

    Each grid integrates the posterior times its component's responsibility, so that all the mass is counted once.
    """
    dimension = posterior.size
    tolerance = UNIVARIATE_TOLERANCE * TOLERANCE_FACTOR_PER_DIMENSION ** (dimension - 1)
    max_grid_size = min(MAX_POINT_COUNT, MAX_TOTAL_COST // posterior.evaluation_cost) / len(approximation.components)
    log_sum = -np.inf
    log_boundary_sum = -np.inf  # Over the outermost nodes; it estimates the truncation error.
    cell_count = INITIAL_CELL_COUNT
    estimates: list[float] = []
    while True:
        indices = np.indices((cell_count + 1,) * dimension, dtype=np.int32).reshape(dimension, -1).T
        if estimates:
            indices = indices[(indices % 2).any(axis=1)]  # The other nodes were summed on the coarser grid.
        abscissas = np.linspace(-GRID_HALF_RANGE, GRID_HALF_RANGE, cell_count + 1)
        nodes = np.sinh(np.sinh(abscissas))
        log_weights = np.log(np.cosh(np.sinh(abscissas)) * np.cosh(abscissas))
        for component_index, component in enumerate(approximation.components):
            for block in np.array_split(indices, 1 + len(indices) // BLOCK_POINT_COUNT):
                points = component.location + nodes[block] @ component.scale_matrix.T
                log_terms = posterior.evaluate(points) + log_weights[block].sum(axis=1) + component.log_determinant
                if len(approximation.components) > 1:
                    log_terms += approximation.compute_log_responsibilities(points)[component_index]
                log_sum = np.logaddexp(log_sum, logsumexp(log_terms))
                is_on_boundary = (block % cell_count == 0).any(axis=1)
                log_boundary_sum = np.logaddexp.reduce(log_terms[is_on_boundary], initial=log_boundary_sum)
        estimates.append(log_sum + dimension * np.log(2 * GRID_HALF_RANGE / cell_count))
        cell_count *= 2
        if len(estimates) < 3:
            continue
        # At a kink, two successive estimates can agree by chance, so the previous change also bounds the error.
        previous_change, last_change = np.abs(np.diff(estimates[-3:]))
        truncation_error = cell_count * np.exp(log_boundary_sum - log_sum)
        error = max(last_change, previous_change / KINK_CONVERGENCE_FACTOR) + truncation_error
        if error < tolerance or (cell_count + 1) ** dimension > max_grid_size:
            return LogIntegral(float(estimates[-1]), float(error))
