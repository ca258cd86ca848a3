"""Multistart optimisation: run Newton's method from many initial points, and return the best result.

A unimodal objective needs one run. On data with many rows, the runs use a random subsample, and only their best maxima
are refined on all the rows.
"""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from mlemap.errors import DataError
from mlemap.model.arrays import FloatArray
from mlemap.numeric.compiler.arrays.log_density import ArrayLogDensity
from mlemap.numeric.compiler.log_density import LocationSource, LogDensity
from mlemap.numeric.compiler.mixtures import find_mixtures
from mlemap.numeric.fitting.asymptotes import verify_results
from mlemap.numeric.fitting.components import (
    balance_weights,
    find_component_pairs,
    reject_spurious_maximum,
    relabel_towards,
)
from mlemap.numeric.fitting.degenerate_data import validate_matrices
from mlemap.numeric.fitting.expectation_maximization import run_sweeps
from mlemap.numeric.fitting.initialization import (
    compute_initial_point,
    get_default_initial_point,
    initialize_locations,
    initialize_scales,
)
from mlemap.numeric.fitting.optimize_result import (
    STATIONARY_STATUSES,
    VALUE_TOLERANCE,
    OptimizeResult,
    ResultFlag,
    TerminationStatus,
)
from mlemap.numeric.fitting.permutations import get_component_swaps
from mlemap.numeric.fitting.regression.initialization import (
    create_problem,
    find_starts,
    find_starts_near,
    get_predictors,
    is_equivalent,
    needs_global_search,
    temper_weights,
)
from mlemap.numeric.fitting.regression.predictor import Predictor
from mlemap.numeric.fitting.restarts import (
    generate_component_starts,
    generate_feasible_starts,
    generate_reflections,
    generate_restart_points,
    scan_coordinates_for_maxima,
)
from mlemap.numeric.fitting.selection import get_distinct_maxima, has_boundary_singularity, select_result
from mlemap.numeric.fitting.smoothing import find_local_maximum
from mlemap.numeric.fitting.start_values import StartValues

MIN_SUBSAMPLE_SIZE = 4000
SUBSAMPLE_ROWS_PER_PARAMETER = 20
MIN_SUBSAMPLING_RATIO = 5  # Data with fewer rows than this multiple of the subsample's are used whole.
MAX_SUBSAMPLE_MAXIMUM_COUNT = 3
SUBSAMPLE_MARGIN = 100.0  # How far below the subsample's best a maximum may be, and still be tried on all rows.
START_MARGIN = 20.0  # How far below the best result a regression's starting point may be, and still be tried.
MAX_NEIGHBORHOOD_COUNT = 20


def maximize_multistart(
    objective: LogDensity, start: StartValues | None, warm_start: FloatArray | None
) -> OptimizeResult:
    """Return the highest maximum found, or the reason that there is none.

    `start` adds starting points to the search's own, so it cannot lower the result. `warm_start`, the maximum of a
    similar objective, replaces them if there can be only one maximum.
    """
    subsample = _create_subsample(objective)
    predictors = get_predictors(objective)
    search = _MultistartSearch(objective)
    initial, is_feasible = _find_initial_point(objective, subsample, warm_start)
    validate_matrices(objective, initial)
    is_nonlinear = needs_global_search(predictors)
    if is_nonlinear:
        _search_regression(search, predictors, initial, can_scan=subsample is objective)
    if is_feasible and not (is_nonlinear and _is_regression_conclusive(search, predictors[0])):
        search.results[:0] = _search_general(objective, subsample, initial)
    if objective.analysis.is_strict_constraint and not search.has_maximum:
        search.optimize_starts(generate_feasible_starts(objective))
    if predictors and not is_nonlinear and not search.has_maximum:
        _search_regression(search, predictors, initial, can_scan=subsample is objective)
    if start and not (objective.analysis.is_unimodal and search.has_maximum):
        _search_from_start(search, predictors, initial, start)
    if not search.results:
        raise DataError(
            "No parameter values were found that make all the data possible. Check the data and ranges, or pass "
            "starting values as start={name: value}."
        )
    result = select_result(objective, verify_results(objective, search.results), start)
    can_be_local = objective.model.priors or not objective.analysis.is_unimodal
    if result.is_maximum and can_be_local and has_boundary_singularity(subsample, result):
        return result.with_flag(ResultFlag.LOCAL)
    return result


class _MultistartSearch:
    """The results of Newton's method on one objective, from each distinct starting point so far."""

    def __init__(self, objective: LogDensity) -> None:
        self.objective = objective
        self.results: list[OptimizeResult] = []
        self._visited_starts: set[bytes] = set()

    @property
    def best(self) -> OptimizeResult | None:
        """The result with the highest value, of any status."""
        return max(self.results, key=lambda result: result.value, default=None)

    @property
    def has_maximum(self) -> bool:
        """Whether a local maximum has the highest value so far."""
        return self.has_best_status(TerminationStatus.MAXIMUM)

    def has_best_status(self, status: TerminationStatus) -> bool:
        """Return whether a result with `status` is within `VALUE_TOLERANCE` of the highest value."""
        best = self.best
        if best is None:
            return False
        threshold = best.value - VALUE_TOLERANCE
        return any(result.status is status and result.value >= threshold for result in self.results)

    def optimize_starts(self, starts: Iterable[FloatArray], margin: float = np.inf) -> None:
        """Optimise from each feasible start, unless its value is more than `margin` below the highest maximum."""
        for start in starts:
            value = self.objective.evaluate(start)
            maximum_values = [result.value for result in self.results if result.is_maximum]
            is_promising = np.isfinite(value) and value > max(maximum_values, default=-np.inf) - margin
            if is_promising and start.tobytes() not in self._visited_starts:
                self._visited_starts.add(start.tobytes())
                self.optimize_start(start)

    def optimize_start(self, start: FloatArray) -> None:
        """Optimise from `start`. A mixture of arrays first takes some EM steps."""
        objective = self.objective
        is_mixture = bool(find_mixtures(objective.model))
        if is_mixture and isinstance(objective, ArrayLogDensity):
            start = run_sweeps(objective, start)
        result = self._add_result(start)
        if is_mixture and result.status is TerminationStatus.PLATEAU and not self.has_maximum:
            # An ordering may have stopped the run. With the components relabelled, it can go on.
            for swap in get_component_swaps(objective):
                point = balance_weights(objective, result.theta[list(swap)])
                if np.isfinite(objective.evaluate(point)):
                    self._add_result(point)

    def _add_result(self, start: FloatArray) -> OptimizeResult:
        self.results.append(reject_spurious_maximum(self.objective, find_local_maximum(self.objective, start)))
        return self.results[-1]

    def search_neighborhoods(self, margin: float = np.inf, can_scan: bool = True) -> None:
        """Restart from reflections and coordinate scans of the best maximum, until it stops improving."""
        searched_value = -np.inf
        for _ in range(MAX_NEIGHBORHOOD_COUNT):
            maxima = [result for result in self.results if result.status in STATIONARY_STATUSES]
            best = max(maxima, key=lambda result: result.value, default=None)
            if best is None or best.value < searched_value + VALUE_TOLERANCE:
                return
            searched_value = best.value
            if can_scan:
                self.optimize_starts(scan_coordinates_for_maxima(self.objective, best.theta), margin)
            self.optimize_starts(generate_reflections(self.objective, best.theta), VALUE_TOLERANCE)


def _create_subsample(objective: LogDensity) -> LogDensity:
    """Return `objective` on a sample of its rows, or `objective` itself if sampling would save little."""
    model = objective.model
    if not objective.reads_rows or len(model.observations) > 1 or not model.likelihood.dimensions:
        return objective
    if not model.is_basic and not find_mixtures(model):  # A sample would leave some groups with too few rows.
        return objective
    rows = model.likelihood.dimensions[0]
    row_count = max(MIN_SUBSAMPLE_SIZE, SUBSAMPLE_ROWS_PER_PARAMETER * objective.size)
    is_large = objective.values.sizes[str(rows.size)] > MIN_SUBSAMPLING_RATIO * row_count
    return objective.subsample_rows(rows, row_count) if is_large else objective


def _find_initial_point(
    objective: LogDensity, subsample: LogDensity, warm_start: FloatArray | None
) -> tuple[FloatArray, bool]:
    """Return a point within the parameters' bounds, and whether the data are possible there."""
    if warm_start is not None and objective.analysis.is_unimodal and np.isfinite(objective.evaluate(warm_start)):
        return warm_start, True
    try:
        return compute_initial_point(subsample), True
    except DataError:
        theta = get_default_initial_point(objective)
    for point in chain(generate_component_starts(subsample, theta), generate_feasible_starts(subsample)):
        if np.isfinite(subsample.evaluate(point)):
            return point, True
    return theta, False


def _is_regression_conclusive(search: _MultistartSearch, predictor: Predictor) -> bool:
    """Return whether the regression search makes the general search unnecessary.

    In a model with no prior, it does if it found an exact fit, or if it found a regular maximum and the only parameter
    outside `predictor` is a dispersion.
    """
    objective = search.objective
    if objective.model.priors:
        return False
    is_exact_fit = search.has_best_status(TerminationStatus.UNBOUNDED) and search.results[0] is search.best
    if is_exact_fit:
        return True
    if objective.size > len(predictor.indices) + 1:
        return False
    return search.has_maximum and not any(ResultFlag.ZERO_CURVATURE in result.flags for result in search.results)


def _search_regression(
    search: _MultistartSearch, predictors: tuple[Predictor, ...], initial: FloatArray, can_scan: bool
) -> None:
    """Start from the minima of each surrogate: with weights from a constant fit, then from the best fit so far."""
    objective = search.objective
    for predictor in reversed(predictors):
        problem = create_problem(objective, predictor, initial, is_fitted=False)
        search.optimize_starts(find_starts(objective, problem, initial), START_MARGIN)
        if best := search.best:
            reweighted = create_problem(objective, predictor, best.theta, is_fitted=True)
            if not is_equivalent(problem, reweighted):
                search.optimize_starts(find_starts(objective, reweighted, best.theta), START_MARGIN)
            if tempered := temper_weights(reweighted):
                search.optimize_starts(find_starts(objective, tempered, best.theta), START_MARGIN)
    search.search_neighborhoods(START_MARGIN, can_scan)


def _search_general(objective: LogDensity, subsample: LogDensity, initial: FloatArray) -> list[OptimizeResult]:
    """Return the results from starting points that assume nothing about the model's form."""
    search = _MultistartSearch(subsample)
    if isinstance(objective, ArrayLogDensity) and any(find_component_pairs(objective)):
        # The components are equal at `initial`, and are too large for a search along each coordinate.
        search.optimize_starts(generate_component_starts(subsample, initial))
        search.search_neighborhoods(can_scan=False)
    else:
        _search_around_point(search, initial)
    if subsample is objective:
        return search.results
    maxima = get_distinct_maxima(subsample, search.results)[:MAX_SUBSAMPLE_MAXIMUM_COUNT]
    starts = [maximum.theta for maximum in maxima if maximum.value > maxima[0].value - SUBSAMPLE_MARGIN]
    if not starts:
        starts = [initial]
    starts = [theta for theta in starts if np.isfinite(objective.evaluate(theta))]
    if not starts:
        starts = [compute_initial_point(objective)]
    return [reject_spurious_maximum(objective, find_local_maximum(objective, theta)) for theta in starts]


def _search_around_point(search: _MultistartSearch, initial: FloatArray) -> None:
    """Start from `initial` and, unless there can be only one maximum, from variations of it."""
    objective = search.objective
    search.optimize_start(initial)
    if objective.analysis.is_unimodal:
        return
    if objective.size > 1 or not search.has_maximum:  # With one parameter, the scan below is exhaustive.
        restart_points = generate_restart_points(objective, initial)
        search.optimize_starts(point for point in restart_points if (point != initial).any())
        search.optimize_starts(generate_component_starts(objective, initial))
    if not any(result.is_maximum for result in search.results):  # `initial` may be near a singularity.
        origin = initialize_locations(objective, get_default_initial_point(objective), LocationSource.LIKELIHOOD)
        search.optimize_starts(scan_coordinates_for_maxima(objective, origin))
    search.search_neighborhoods()


def _search_from_start(
    search: _MultistartSearch, predictors: tuple[Predictor, ...], initial: FloatArray, start: StartValues
) -> None:
    """Start from the user's values, with the missing ones completed in several ways."""
    objective = search.objective
    missing_names = {name for name, indices in objective.parameter_slices.items() if not start.is_given[indices.start]}
    defaults = [initial]
    if best := search.best:
        defaults.append(best.theta)
    points = [start.fill_from(theta) for theta in defaults]
    starts = [initialize_scales(objective, point, missing_names) for point in points]
    for predictor in predictors:
        problem = create_problem(objective, predictor, initial, is_fitted=False)
        starts += find_starts_near(objective, problem, points[0], start.is_given)
    search.optimize_starts(starts)
    if not objective.analysis.is_unimodal:
        search.search_neighborhoods(START_MARGIN, can_scan=False)
    if find_mixtures(objective.model) and (maxima := get_distinct_maxima(objective, search.results)):
        search.optimize_starts([relabel_towards(objective, maxima[0].theta, start.values)])
