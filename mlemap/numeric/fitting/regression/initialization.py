"""Turn the minima of the least-squares surrogate into feasible starting points for the exact objective."""

from dataclasses import replace

import numpy as np

from mlemap.model.arrays import FloatArray
from mlemap.numeric.compiler.log_density import LogDensity
from mlemap.numeric.fitting.array_types import BoolArray
from mlemap.numeric.fitting.initialization import initialize_scales
from mlemap.numeric.fitting.permutations import get_component_swaps, get_orderings, sort_components
from mlemap.numeric.fitting.regression.iterated_local_search import find_minima, polish_minima
from mlemap.numeric.fitting.regression.predictor import Predictor, find_predictors
from mlemap.numeric.fitting.regression.response import create_response
from mlemap.numeric.fitting.regression.variable_projection import SeparableProblem
from mlemap.numeric.fitting.symbolic_likelihood import get_symbolic_likelihood

MAX_START_COUNT = 5
WEIGHT_TOLERANCE = 1e-2  # Weights that differ by less than this fraction define the same problem.
MIN_TEMPERED_WEIGHT_RATIO = 5  # Of the square roots of the largest and the smallest weight.
TEMPERING_EXPONENT = 0.5
SHRINKAGE_FRACTIONS = (0.0, 0.01, 0.1, 0.3, 0.6, 0.9)
INTERIOR_FRACTION = 1e-3


def get_predictors(objective: LogDensity) -> tuple[Predictor, ...]:
    """Return the predictors of `objective`, or none unless it is a nonlinear regression."""
    has_covariates = len(objective.model.columns) + len(objective.model.matrices) > 1
    if objective.analysis.is_unimodal or not has_covariates:
        return ()
    likelihood = get_symbolic_likelihood(objective)
    return () if likelihood is None else find_predictors(likelihood)


def needs_global_search(predictors: tuple[Predictor, ...]) -> bool:
    """Return whether a parameter is nonlinear even inside the link function, unlike in a generalised linear model."""
    return bool(predictors and predictors[-1].nonlinear_indices)


def find_regression_starts(objective: LogDensity, theta: FloatArray) -> list[FloatArray]:
    """Return starting points from each predictor's surrogate, if any, with no preliminary fit to set the weights."""
    predictors = get_predictors(objective)
    if not needs_global_search(predictors):
        return []
    problems = [create_problem(objective, predictor, theta, is_fitted=False) for predictor in predictors]
    return [start for problem in problems for start in find_starts(objective, problem, theta)]


def create_problem(objective: LogDensity, predictor: Predictor, theta: FloatArray, is_fitted: bool) -> SeparableProblem:
    """Return the surrogate of `objective`. See `create_response` for `theta` and `is_fitted`."""
    response = create_response(predictor, predictor.likelihood.get_data(objective), theta, is_fitted)
    return SeparableProblem(
        predictor, response, objective.lower_bounds, objective.upper_bounds, get_orderings(objective)
    )


def temper_weights(problem: SeparableProblem) -> SeparableProblem | None:
    """Return `problem` with more even weights, or None if its weights are nearly even already.

    Under heavy-tailed noise, a preliminary fit that misses a narrow peak weights the peak's rows as outliers, and the
    surrogate then misses it too. Tempering the weights is graduated non-convexity (Blake and Zisserman, 1987).
    """
    root_weights = problem.response.root_weights
    if root_weights.max() < MIN_TEMPERED_WEIGHT_RATIO * root_weights.min():
        return None
    return replace(problem, response=replace(problem.response, root_weights=root_weights**TEMPERING_EXPONENT))


def is_equivalent(first: SeparableProblem, second: SeparableProblem) -> bool:
    """Return whether two surrogates have the same targets and proportional weights, and so the same minima."""
    ratios = first.response.root_weights / second.response.root_weights
    has_same_weights = np.ptp(ratios) < WEIGHT_TOLERANCE * ratios.min()
    return bool(has_same_weights and np.array_equal(first.response.targets, second.response.targets))


def find_starts(objective: LogDensity, problem: SeparableProblem, theta: FloatArray) -> list[FloatArray]:
    """Return starting points near the lowest minima of `problem`, highest objective first. `theta` is a fallback."""
    return _complete_starts(objective, problem, find_minima(problem, theta), theta)


def find_starts_near(
    objective: LogDensity, problem: SeparableProblem, theta: FloatArray, is_given: BoolArray
) -> list[FloatArray]:
    """Like `find_starts`, but the search holds the coordinates `is_given` of `theta` until its last descent."""
    constrained = replace(
        problem, lower=np.where(is_given, theta, problem.lower), upper=np.where(is_given, theta, problem.upper)
    )
    return _complete_starts(objective, problem, polish_minima(problem, find_minima(constrained, theta)), theta)


def _complete_starts(
    objective: LogDensity, problem: SeparableProblem, minima: FloatArray, fallback: FloatArray
) -> list[FloatArray]:
    other_names = {
        name for name, indices in objective.parameter_slices.items() if indices.start not in problem.predictor.indices
    }
    starts = []
    for minimum in minima[:MAX_START_COUNT]:
        start = _make_feasible(objective, problem, minimum, fallback)
        if start is not None:
            starts.append(initialize_scales(objective, start, other_names))
    return sorted(starts, key=lambda start: -objective.evaluate(start))


def _make_feasible(
    objective: LogDensity, problem: SeparableProblem, point: FloatArray, fallback: FloatArray
) -> FloatArray | None:
    """Return a point near `point` with a finite objective, such as one where no Poisson rate is negative.

    The predictor is shrunk towards a constant or, if that fails, the point is moved towards `fallback`.
    """
    targets = problem.response.targets
    trials = []
    for fraction in SHRINKAGE_FRACTIONS:
        response = replace(problem.response, targets=targets + fraction * (targets.mean() - targets))
        trials.append(replace(problem, response=response).solve_linear(point[None]).points[0])
    trials += [point + fraction * (fallback - point) for fraction in SHRINKAGE_FRACTIONS]
    for trial in sort_components(np.array(trials), problem.orderings):
        is_on_bound = (trial <= objective.lower_bounds) | (trial >= objective.upper_bounds)
        trial = np.where(is_on_bound, trial + INTERIOR_FRACTION * (fallback - trial), trial)
        permuted_points = np.array([trial, *(trial[list(swap)] for swap in get_component_swaps(objective))])
        values = objective.evaluate(permuted_points)
        if np.isfinite(values.max()):
            return permuted_points[values.argmax()]
    return None
