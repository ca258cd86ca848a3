"""The components of a mixture: the permutations that relabel them, and the test for a spurious maximum.

With free scales, the likelihood is unbounded where a component collapses onto one point. Near such points it also has
spurious local maxima, whose narrow component fits a few nearly equal rows (McLachlan and Peel, 2000, section 3.10).
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mlemap.model import Statement
from mlemap.model.arrays import FloatArray
from mlemap.model.factors import Factor, Mixture
from mlemap.model.variables import find_quantity_names
from mlemap.numeric.compiler.arrays.evaluation import evaluate_entries
from mlemap.numeric.compiler.log_density import LogDensity
from mlemap.numeric.compiler.mixtures import build_component, find_mixtures, find_weight_parameters
from mlemap.numeric.fitting.optimize_result import OptimizeResult, ResultFlag, TerminationStatus

MAX_WEIGHT_COORDINATE_COUNT = 30
MAX_WEIGHT_STEP_COUNT = 8
WEIGHT_DIFFERENCE_STEP = 1e-6
WEIGHT_TOLERANCE = 1e-8
WEIGHT_MARGIN = 0.1  # The fraction of its range by which a weight stays inside its bounds.

# A component is spurious if it is both small and narrow. It is small if it has fewer rows than both of these:
MIN_ROWS_PER_PARAMETER = 3
MIN_SHARE = 0.5  # Of the rows that each component would have with equal weights.
MAX_DENSITY_RATIO = 5  # It is narrow if its density on its own rows exceeds another's by more, on average.


class ComponentPair(NamedTuple):
    """Two components of `mixture`, by position, that differ only in the names of their own parameters."""

    mixture: Mixture
    positions: tuple[int, int]
    first_indices: list[int]
    second_indices: list[int]


def find_component_pairs(objective: LogDensity) -> Iterator[ComponentPair]:
    """Yield each two exchangeable components, with the corresponding coordinates of θ."""
    layout = objective.layout
    for mixture in find_mixtures(objective.model):
        for positions in combinations(range(len(mixture.components)), 2):
            first, second = (mixture.components[position] for position in positions)
            all_names = (_find_own_names(objective, first, second), _find_own_names(objective, second, first))
            first_shapes, second_shapes = (
                [layout.parameterizations[name].shape for name in names] for names in all_names
            )
            if first_shapes and first_shapes == second_shapes and first.family is second.family:
                first_indices, second_indices = (np.r_[*map(layout.slices.get, names)].tolist() for names in all_names)
                yield ComponentPair(mixture, positions, first_indices, second_indices)


def generate_relabelings(objective: LogDensity, theta: FloatArray) -> Iterator[FloatArray]:
    """Yield `theta` with two components exchanged, together with their weights. The result may be out of bounds."""
    for mixture, (first, second), first_indices, second_indices in find_component_pairs(objective):
        point = theta.copy()
        point[first_indices + second_indices] = theta[second_indices + first_indices]
        weights = _evaluate_weights(objective, mixture, theta)
        weights[[first, second]] = weights[[second, first]]
        yield _match_weights(objective, mixture, point, weights)


def relabel_towards(objective: LogDensity, theta: FloatArray, target: FloatArray) -> FloatArray:
    """Return the labelling of the components of `theta` that is nearest to `target`, ignoring its NaN entries."""
    scales = np.abs([theta, *generate_relabelings(objective, theta)]).max(axis=0) + np.abs(target)
    while True:
        points = np.array([theta, *generate_relabelings(objective, theta)])
        distances = np.nansum(((points - target) / scales) ** 2, axis=1)
        distances[~np.isfinite(objective.evaluate(points))] = np.inf
        if not distances.min() < distances[0] - WEIGHT_TOLERANCE:
            return theta
        theta = points[distances.argmin()]


def balance_weights(objective: LogDensity, theta: FloatArray) -> FloatArray:
    """Return `theta` with the weights of each mixture nearly equal, and well inside their bounds."""
    is_weight = objective.build_mask(find_weight_parameters(objective.model))
    if not is_weight.any():
        return theta
    margins = np.where(is_weight, WEIGHT_MARGIN * (objective.upper_bounds - objective.lower_bounds), np.inf)
    for mixture in find_mixtures(objective.model):
        theta = _match_weights(objective, mixture, theta, 1 / len(mixture.weights))
    inner_point = np.clip(theta, objective.lower_bounds + margins, objective.upper_bounds - margins)
    return np.where(np.isfinite(margins), inner_point, theta)


def _evaluate_weights(objective: LogDensity, mixture: Mixture, theta: FloatArray) -> FloatArray:
    """Return each weight of `mixture` at one point, for each row of data that the weights depend on."""
    model = objective.model
    params = objective.unpack_parameters(theta[None])
    dimensions = [item for item in model.dimensions if any(weight.has(item.index) for weight in mixture.weights)]
    return np.array([evaluate_entries(model, objective.values, item, dimensions, params) for item in mixture.weights])


def _match_weights(
    objective: LogDensity, mixture: Mixture, theta: FloatArray, targets: FloatArray | float
) -> FloatArray:
    """Return `theta` with the weights of `mixture` near `targets`, by Gauss–Newton steps in their parameters."""
    indices = np.flatnonzero(objective.build_mask(find_weight_parameters(objective.model)))
    theta = theta.copy()
    for _ in range(MAX_WEIGHT_STEP_COUNT if 0 < indices.size <= MAX_WEIGHT_COORDINATE_COUNT else 0):
        weights = _evaluate_weights(objective, mixture, theta)
        if not np.abs(weights - targets).max() > WEIGHT_TOLERANCE:
            break
        steps = WEIGHT_DIFFERENCE_STEP * np.equal.outer(indices, np.arange(theta.size))
        differences = [(_evaluate_weights(objective, mixture, theta + step) - weights).ravel() for step in steps]
        jacobian = np.nan_to_num(np.transpose(differences)) / WEIGHT_DIFFERENCE_STEP
        theta[indices] += np.linalg.lstsq(jacobian, (targets - weights).ravel())[0]
    return theta


def reject_spurious_maximum(objective: LogDensity, result: OptimizeResult) -> OptimizeResult:
    """Return `result`, as a point near a singularity if it is a maximum with a spurious component."""
    if not result.is_maximum:
        return result
    for statement in objective.model.observations:
        for factor in statement.factors:
            if isinstance(factor, Mixture) and _has_spurious_component(objective, result.theta, statement, factor):
                collapsed = replace(result, status=TerminationStatus.UNBOUNDED, direction=np.zeros(objective.size))
                return collapsed.with_flag(ResultFlag.SPURIOUS)
    return result


def _find_own_names(objective: LogDensity, component: Factor, other: Factor) -> list[str]:
    """Return the parameters of `component` that `other` does not have, in order."""
    names, other_names = (
        [name for argument in factor.arguments for name in find_quantity_names(argument)]
        for factor in (component, other)
    )
    return [name for name in dict.fromkeys(names) if name in objective.parameter_slices and name not in other_names]


def _has_spurious_component(objective: LogDensity, theta: FloatArray, statement: Statement, mixture: Mixture) -> bool:
    if statement.discrete:  # A probability mass function is bounded.
        return False
    model = objective.model
    params = objective.unpack_parameters(theta[None])
    log_densities, weights = (
        np.array(
            [evaluate_entries(model, objective.values, expr, statement.dimensions, params).ravel() for expr in row]
        )
        for row in ([build_component(model, statement, mixture, item) for item in mixture.components], mixture.weights)
    )
    terms = np.log(weights) + log_densities
    responsibilities = np.exp(terms - np.logaddexp.reduce(terms))
    row_counts = responsibilities.sum(axis=1)
    mean_log_densities = (responsibilities * np.where(responsibilities, log_densities, 0)).sum(axis=1) / row_counts
    for position, component in enumerate(mixture.components):
        other = mixture.components[position - 1]
        slices = [objective.parameter_slices[name] for name in _find_own_names(objective, component, other)]
        has_free_scale = any(
            objective.is_lower_open[item].any() and not objective.has_prior[item].any() for item in slices
        )
        parameter_count = sum(item.stop - item.start for item in slices)
        is_small = row_counts[position] < min(MIN_ROWS_PER_PARAMETER * parameter_count, MIN_SHARE * row_counts.mean())
        log_ratio = mean_log_densities[position] - np.nanmin(mean_log_densities)
        if has_free_scale and is_small and log_ratio > np.log(MAX_DENSITY_RATIO):
            return True
    return False
