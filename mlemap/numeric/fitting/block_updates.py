"""Block coordinate ascent for the initial point of an array model: its matrices, simplices and linear parameters.

Each update is the exact conditional maximum in the usual models, and is otherwise kept only if it is an improvement.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from mlemap.model.arrays import FloatArray
from mlemap.numeric.compiler.arrays.log_density import ArrayLogDensity
from mlemap.numeric.fitting.array_types import BoolArray
from mlemap.numeric.fitting.factorization import factorize_hessian
from mlemap.numeric.parameterizations import CholeskyFactor, Parameterization, Simplex

MAX_UPDATE_COUNT = 12
MIN_EIGENVALUE_RATIO = 1e-8  # One update changes a matrix by at most this factor, which cancellation cannot hide.
RIDGE_FRACTION = 1e-6  # Of the Hessian's diagonal. It selects one step if the parameters are confounded.
LINEAR_STEP_LENGTHS = 0.25 ** np.arange(6)


def update_constrained_arrays(
    objective: ArrayLogDensity, theta: FloatArray, names: Collection[str] | None = None
) -> FloatArray:
    """Return `theta` with each simplex and positive definite matrix among `names` (by default, all) updated."""
    layout = objective.layout
    all_names = [*layout.select_names(Simplex), *layout.select_names(CholeskyFactor)]
    updated_names = [name for name in all_names if names is None or name in names]
    for _ in range(MAX_UPDATE_COUNT if updated_names else 0):
        gradient, log_coefficients = objective.compute_log_coefficients(theta)
        trial = theta.copy()
        is_limited = False
        for name in updated_names:
            if isinstance(layout.parameterizations[name], Simplex):
                indices = layout.get_indices(name)
                trial[indices] = _update_simplex(theta[indices], log_coefficients[indices])
            else:
                scatter = compute_scatter(objective, name, theta, gradient, log_coefficients)
                is_limited |= _update_matrix(objective, name, trial, scatter)
        value, roundoff_bound = objective.evaluate_with_roundoff(trial)
        if not (np.isfinite(value) and value + roundoff_bound >= objective.evaluate(theta)):
            break
        theta = trial
        if not is_limited:
            break
    return theta


class Scatter(NamedTuple):
    """The scatter matrices of a parameter L·Lᵀ, whitened by L. Only their lower triangles are valid."""

    matrices: FloatArray
    is_precision: BoolArray


def compute_scatter(
    objective: ArrayLogDensity, name: str, theta: FloatArray, gradient: FloatArray, log_coefficients: FloatArray
) -> Scatter:
    """Return the scatter of the parameter `name`, from the results of `compute_log_coefficients` at `theta`.

    In L, the log-density is c·log det L − tr(S·(L·Lᵀ)^∓1)/2, where c is negative for a covariance and positive for a
    precision. The gradient gives S/|c|, which is the identity at the conditional maximum.
    """
    parameterization = get_cholesky_factor(objective, name)
    indices = objective.parameter_slices[name]
    products = parameterization.build_factors(theta[indices]).mT @ parameterization.build_factors(gradient[indices])
    coefficients = log_coefficients[objective.layout.get_indices(name)[..., :1, :1]]
    return Scatter(np.eye(products.shape[-1]) - np.where(coefficients, products / coefficients, 0), coefficients > 0)


def get_cholesky_factor(objective: ArrayLogDensity, name: str) -> CholeskyFactor:
    parameterization = objective.layout.parameterizations[name]
    assert isinstance(parameterization, CholeskyFactor)
    return parameterization


def _update_matrix(objective: ArrayLogDensity, name: str, theta: FloatArray, scatter: Scatter) -> bool:
    """Move a matrix in `theta` towards its conditional maximum, in place. Return whether it stopped short of it."""
    if not np.isfinite(scatter.matrices).all():
        return False
    eigenvalues, eigenvectors = np.linalg.eigh(scatter.matrices)
    min_eigenvalues = MIN_EIGENVALUE_RATIO * np.maximum(eigenvalues[..., -1:], 1)
    powers = np.maximum(eigenvalues, min_eigenvalues)[..., None, :] ** np.where(scatter.is_precision, -1, 1)
    corrections = np.linalg.cholesky(eigenvectors * powers @ eigenvectors.mT)
    parameterization = get_cholesky_factor(objective, name)
    indices = objective.parameter_slices[name]
    theta[indices] = parameterization.flatten_factors(parameterization.build_factors(theta[indices]) @ corrections)
    return bool((eigenvalues < min_eigenvalues).any())


def update_linear_parameters(objective: ArrayLogDensity, theta: FloatArray) -> FloatArray:
    """Return `theta` after one damped Newton step in the unbounded parameters, which is exact for least squares."""
    is_unbounded = np.isinf(objective.lower_bounds) & np.isinf(objective.upper_bounds)
    slices = objective.parameter_slices
    names = {name for name in objective.layout.select_names(Parameterization) if is_unbounded[slices[name]].all()}
    if not names:
        return theta
    gradient, hessian = objective.compute_block_derivatives(theta, names)
    indices = np.flatnonzero(hessian.diagonal > 0)
    hessian.diagonal *= 1 + RIDGE_FRACTION
    step = np.zeros(theta.size)
    try:
        solver = factorize_hessian(hessian, indices, lambda: np.ones(theta.size), objective.vector_slices)
    except FloatingPointError:
        return theta
    step[indices] = solver.solve(gradient[indices])
    value = objective.evaluate(theta)
    trials = (theta + length * step for length in LINEAR_STEP_LENGTHS)
    return next((trial for trial in trials if objective.evaluate(trial) > value), theta)


def _update_simplex(probabilities: FloatArray, log_coefficients: FloatArray) -> FloatArray:
    """Return probabilities that are proportional to the coefficients of their logarithms, where that is a maximum."""
    totals = log_coefficients.sum(axis=-1, keepdims=True)
    return np.where((totals > 0) & (log_coefficients >= 0).all(), log_coefficients / totals, probabilities)
