"""A global search for the least-squares minima of a predictor, by iterated local search.

Each round redraws one parameter, one additive component or all of the best point so far, and minimises from the best
draws. Locations are drawn most often where the residuals are large, so a component moves to what is still unexplained.
"""

import numpy as np
import sympy as sp

from mlemap.model.arrays import FloatArray
from mlemap.numeric.fitting.regression.predictor import Predictor
from mlemap.numeric.fitting.regression.proposals import ProposalDistribution
from mlemap.numeric.fitting.regression.variable_projection import Population, SeparableProblem

DRAWS_PER_PARAMETER = 64
DESCENTS_PER_PARAMETER = 3
MAX_ROUND_COUNT = 12
FIRST_ROUND_BATCH_COUNT = 2  # The first round redraws all the nonlinear parameters, in this many batches.
MAX_STAGNANT_ROUND_COUNT = 3
IMPROVEMENT_TOLERANCE = 1e-3  # A round is stagnant if it lowers the cost by less than this fraction.
SEARCH_ITERATIONS = 30
SEARCH_COST_TOLERANCE = 1e-4
POLISH_COUNT = 8
POLISH_ITERATIONS = 150
POLISH_COST_TOLERANCE = 1e-7
MAX_COST_RATIO = 3.0  # A minimum that costs more than this multiple of the best is dropped.
DUPLICATE_TOLERANCE = 1e-2  # Relative, in each parameter.


def find_minima(problem: SeparableProblem, theta: FloatArray) -> FloatArray:
    """Return the distinct lowest minima of `problem`, best first. `theta` gives the other coordinates."""
    proposals = ProposalDistribution(problem.predictor, problem.response, problem.lower, problem.upper)
    groups = _get_groups(problem.predictor)
    best = problem.solve_linear(theta[None])
    points = best.points
    costs = best.costs
    max_stagnant_count = min(MAX_STAGNANT_ROUND_COUNT, len(problem.predictor.nonlinear_indices))
    stagnant_count = 0
    round_count = MAX_ROUND_COUNT if problem.predictor.nonlinear_indices else 0
    for round_index in range(round_count):
        round_groups = groups if round_index else [groups[0]] * FIRST_ROUND_BATCH_COUNT
        starts = np.vstack([_draw_starts(problem, proposals, best, group) for group in round_groups])
        minima = problem.minimize(starts, SEARCH_ITERATIONS, SEARCH_COST_TOLERANCE)
        has_improved = minima.costs.min() < (1 - IMPROVEMENT_TOLERANCE) * best.costs[0]
        stagnant_count = 0 if has_improved else stagnant_count + 1
        points = np.vstack([points, minima.points])
        costs = np.append(costs, minima.costs)
        best = problem.solve_linear(points[None, costs.argmin()])
        if stagnant_count == max_stagnant_count:
            break
    return polish_minima(problem, _select_distinct(points, costs)[:POLISH_COUNT])


def polish_minima(problem: SeparableProblem, points: FloatArray) -> FloatArray:
    """Minimise from each of `points` to a tight tolerance, and return the distinct lowest results, best first."""
    if not len(points):
        return points
    population = problem.minimize(points, POLISH_ITERATIONS, POLISH_COST_TOLERANCE)
    return _select_distinct(population.points, population.costs)


def _get_groups(predictor: Predictor) -> list[list[int]]:
    """Return the sets of nonlinear parameters that are redrawn together. The first holds them all."""
    nonlinear_indices = predictor.nonlinear_indices
    groups = [nonlinear_indices]
    for node in sp.preorder_traversal(predictor.expr):
        if not node.is_Add:
            continue
        for term in node.args:
            group = [index for index in predictor.likelihood.get_indices(term) if index in nonlinear_indices]
            if group and group not in groups:
                groups.append(group)
    return groups


def _draw_starts(
    problem: SeparableProblem, proposals: ProposalDistribution, parent: Population, group: list[int]
) -> FloatArray:
    """Redraw `group` in the single point of `parent`, and return the best draws, with a few arbitrary ones."""
    is_redrawn = np.zeros((DRAWS_PER_PARAMETER * len(group), parent.points.shape[1]), dtype=bool)
    is_redrawn[:, group] = True
    row_count = parent.residuals.shape[1]
    row_weights = np.nan_to_num(parent.residuals[0] ** 2 / parent.costs[0], posinf=0) + 1 / row_count
    points = proposals.draw_points(parent.points[0], is_redrawn, row_weights / row_weights.sum())
    draws = problem.solve_linear(points)
    best_indices = np.argsort(draws.costs)[: DESCENTS_PER_PARAMETER * len(group)]
    arbitrary_indices = np.flatnonzero(np.isfinite(draws.costs))[: len(group)]
    return draws.points[np.union1d(best_indices, arbitrary_indices)]


def _select_distinct(points: FloatArray, costs: FloatArray) -> FloatArray:
    order = np.argsort(costs, kind="stable")
    is_competitive = np.isfinite(costs[order]) & (costs[order] <= MAX_COST_RATIO * costs.min())
    points = points[order[is_competitive]]
    is_close = np.isclose(points[:, None], points, rtol=DUPLICATE_TOLERANCE, atol=0).all(axis=2)
    return points[~np.tril(is_close, -1).any(axis=1)]
