"""A working response and weights, as in iteratively reweighted least squares (Green, 1984).

A row's target is the value of the predictor that maximises the row's own density. Its weight makes the weighted squared
residual equal to the row's deviance at a reference fit. Both come from the density, so they serve for any family.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mlemap.model.arrays import FloatArray
from mlemap.numeric.fitting.array_types import IndexArray
from mlemap.numeric.fitting.regression.predictor import Predictor

type RowFunction = Callable[[FloatArray], FloatArray]

MAX_ROW_COUNT = 800
RELATIVE_PERTURBATION = 1e-4  # In units of the range of the values that are perturbed.
SATURATION_TOLERANCE = 1e-9
SATURATION_MARGIN = 0.25  # How far below a supremum at infinity a row's target lies, in log-density.
REFINEMENT_COUNT = 14
REFINEMENT_FRACTIONS = np.linspace(0, 1, 9)[:, None]
POSITIVE_GRID = np.logspace(-30, 30, 61)
SEARCH_GRID = np.concatenate([-POSITIVE_GRID[::-1], [0], POSITIVE_GRID])[:, None]


@dataclass(frozen=True)
class WorkingResponse:
    """The rows of the problem: minimise the sum of (`root_weights` · (predictor(θ, `data`) − `targets`))²."""

    data: list[FloatArray]
    targets: FloatArray
    root_weights: FloatArray
    total_row_count: int  # Before sampling.


def create_response(
    predictor: Predictor, data: list[FloatArray], theta: FloatArray, is_fitted: bool
) -> WorkingResponse:
    """Return the working response on at most `MAX_ROW_COUNT` rows of `data`.

    `theta` gives the parameters outside the predictor. If `is_fitted`, the predictor at `theta` is the reference fit;
    otherwise the median target is.
    """
    observed_index = list(predictor.likelihood.sources).index(predictor.likelihood.observed)
    observed = data[observed_index]
    fitted = predictor.compute_value(theta[None], data)[0][0]
    if is_fitted:
        row_losses = -predictor.compute_log_density(fitted, theta, data)
    else:
        row_losses = np.abs(observed - np.median(observed))
    rows = _sample_rows(row_losses)
    data = [array[rows] if array.ndim else array for array in data]

    def compute_log_density(values: FloatArray) -> FloatArray:
        return predictor.compute_log_density(values, theta, data)

    targets = _find_targets(compute_log_density, observed[rows])
    reference = fitted[rows] if is_fitted else np.full(rows.size, np.median(targets))
    weights = _compute_weights(compute_log_density, targets, reference)
    return WorkingResponse(data, targets, np.sqrt(weights), observed.size)


def _sample_rows(row_losses: FloatArray) -> IndexArray:
    """Return the indices of the worst fitted rows, which may be a narrow peak, and of a random sample of the others."""
    if row_losses.size <= MAX_ROW_COUNT:
        return np.arange(row_losses.size)
    stratum_size = MAX_ROW_COUNT // 2
    order = np.argpartition(-row_losses, stratum_size)
    worst_rows, other_rows = order[:stratum_size], order[stratum_size:]
    sampled_rows = np.random.default_rng(0).choice(other_rows, stratum_size, replace=False)
    return np.concatenate([worst_rows, sampled_rows])


def _find_targets(compute_log_density: RowFunction, observed: FloatArray) -> FloatArray:
    perturbation = RELATIVE_PERTURBATION * (np.ptp(observed) or 1.0)
    for targets in (observed, -observed):
        below, center, above = compute_log_density(targets + np.array([[-perturbation], [0], [perturbation]]))
        if np.all(np.isfinite(center) & (center >= below) & (center >= above)):
            return targets
    grid = SEARCH_GRID + np.zeros(observed.size)
    modes = _maximize_rows(compute_log_density, grid)
    maxima = compute_log_density(modes)
    is_saturated = compute_log_density(grid[[0, -1]]).max(axis=0) >= maxima - SATURATION_TOLERANCE
    if not is_saturated.any():
        return modes
    crossings = _maximize_rows(lambda values: _compute_closeness(compute_log_density(values), maxima), grid)
    return np.where(is_saturated, crossings, modes)


def _compute_closeness(log_densities: FloatArray, maxima: FloatArray) -> FloatArray:
    """Return a score that is greatest where a log-density is `SATURATION_MARGIN` below its supremum."""
    deficits = np.maximum(maxima - log_densities, np.finfo(float).tiny)
    return np.fmax(-np.abs(np.log(deficits / SATURATION_MARGIN)), -np.inf)


def _maximize_rows(function: RowFunction, grid: FloatArray) -> FloatArray:
    """Maximise a unimodal function of each data row by refining `grid`, which has a sorted column for each."""
    rows = np.arange(grid.shape[1])
    for _ in range(REFINEMENT_COUNT):
        best_indices = function(grid).argmax(axis=0)
        maximizers = grid[best_indices, rows]
        lower = grid[np.maximum(best_indices - 1, 0), rows]
        upper = grid[np.minimum(best_indices + 1, len(grid) - 1), rows]
        grid = np.sort(np.vstack([lower + REFINEMENT_FRACTIONS * (upper - lower), maximizers]), axis=0)
    return maximizers


def _compute_weights(compute_log_density: RowFunction, targets: FloatArray, reference: FloatArray) -> FloatArray:
    perturbation = RELATIVE_PERTURBATION * np.ptp(targets)
    reference = np.where(np.abs(reference - targets) < perturbation, targets + perturbation, reference)
    deviances = 2 * np.abs(compute_log_density(targets) - compute_log_density(reference))
    weights = deviances / (targets - reference) ** 2
    is_valid = np.isfinite(weights) & (weights > 0)
    if not is_valid.any():
        return np.ones(targets.size)
    return np.where(is_valid, weights, np.median(weights[is_valid]))
