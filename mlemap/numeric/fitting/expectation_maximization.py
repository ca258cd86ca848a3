"""Improve a starting point for a mixture of array parameters by expectation conditional maximisation.

The method is that of Meng and Rubin (1993). Each sweep updates the matrices and simplices, then the linear parameters,
with the responsibilities held fixed. That is far more stable than Newton's method at a distance from a maximum, and far
slower near one, so the sweeps stop early.
"""

import numpy as np

from mlemap.model.arrays import FloatArray
from mlemap.numeric.compiler.arrays.log_density import ArrayLogDensity
from mlemap.numeric.fitting.block_updates import update_constrained_arrays, update_linear_parameters
from mlemap.numeric.fitting.permutations import get_component_swaps

MAX_SWEEP_COUNT = 40
MIN_INCREASE_PER_ROW = 1e-4


def run_sweeps(objective: ArrayLogDensity, theta: FloatArray) -> FloatArray:
    """Return `theta` after the sweeps, with its components in the order that suits their weights, which are fixed."""
    value = objective.evaluate(theta)
    for _ in range(MAX_SWEEP_COUNT):
        theta = update_constrained_arrays(objective, update_linear_parameters(objective, theta))
        previous_value, value = value, objective.evaluate(theta)
        if not value - previous_value > MIN_INCREASE_PER_ROW * objective.row_count:
            break
    points = np.array([theta, *(theta[list(swap)] for swap in get_component_swaps(objective))])
    return points[objective.evaluate(points).argmax()]
