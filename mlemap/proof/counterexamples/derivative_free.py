"""Derivative-free maximisation and root bracketing for functions of a few floats.

One variable uses a grid search, refined by golden-section search (Kiefer, 1953). Several variables use the simplex
method of Nelder and Mead (1965), with restarts. SciPy is not used, because the checker must run without it.
"""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from mlemap.proof.counterexamples.magnitudes import Magnitudes
from mlemap.symbolic.golden_section import refine_maximum

type Location = tuple[float, ...]
type ObjectiveFunction = Callable[[Location], float]  # Returns −inf where it is undefined.
type _Vertex = tuple[float, Location]  # (objective value, location)

DEFAULT_SEARCH_EXPONENT = 6
_SEARCH_EXPONENT_PER_MAGNITUDE = 4
_MIN_GRID_EXPONENT = -4
_GRID_POINTS_PER_DECADE = 4
_GRID_STEPS = range(_GRID_POINTS_PER_DECADE * _MIN_GRID_EXPONENT, _GRID_POINTS_PER_DECADE * DEFAULT_SEARCH_EXPONENT + 1)
_BASE_GRID = sorted(
    {sign * 10 ** (step / _GRID_POINTS_PER_DECADE) for step in _GRID_STEPS for sign in (1, -1)}
    | {step / 16 for step in range(-16, 17)}  # Uniform on [-1, 1].
    | {step / 2 for step in range(-20, 21)}  # Uniform on [-10, 10].
    | {1 - 10.0**-exponent for exponent in range(2, 5)}  # Probabilities near 1.
)
_REFINED_MAXIMUM_COUNT = 3
_GOLDEN_SECTION_ITERATIONS = 70

_MAX_ROUNDED_DENOMINATOR = 1000
_ROUNDING_TOLERANCE = 1e-6  # Relative.
_INTERIOR_MARGIN = 10  # An attained maximum is nearer to 0 than the search bound by at least this factor.

_RANDOM_START_COUNT = 30
_RANDOM_START_RANGE = (-3, 5)
_INITIAL_SIMPLEX_STEPS = (1, -0.1, 0.01)  # One for each restart, since a simplex can collapse on a kink.
_SIMPLEX_ITERATIONS_PER_DIMENSION = 150
_SIMPLEX_TOLERANCE = 1e-9
# Positions on the line from the centroid (0) to the worst vertex (1).
_REFLECTION = -1
_EXPANSION = -2
_CONTRACTION = 0.5
_SHRINK_FACTOR = 0.5


@dataclass(frozen=True)
class NumericMaximum:
    """The best location found. `is_attained` is false if the function is constant, or increases toward a boundary."""

    location: Location
    is_attained: bool


def get_search_exponent(magnitudes: Magnitudes) -> int:
    """Return the k for which a search over 10^±k covers the quotient of two coordinates at any tested scale."""
    return DEFAULT_SEARCH_EXPONENT + _SEARCH_EXPONENT_PER_MAGNITUDE * magnitudes.max_exponent


def replace_coordinate(location: Location, index: int, value: float) -> Location:
    return (*location[:index], value, *location[index + 1 :])


def maximize_derivative_free(
    objective: ObjectiveFunction, start: Location, extra_grid_points: list[float], max_exponent: int, roundoff: float
) -> NumericMaximum | None:
    """Maximise `objective` within 10^±`max_exponent`. Return None if it is undefined at every location tried.

    `roundoff` is the relative error of the values of `objective`.
    """
    bound = 10.0**max_exponent
    if len(start) == 1:
        location = maximize_on_grid(objective, extra_grid_points, max_exponent)
    else:
        location = _maximize_with_restarts(objective, start, bound)
    value = objective(location)
    if value == -math.inf:
        return None

    rounded_location = tuple(_round_to_simple_fraction(coordinate, 1 / bound) for coordinate in location)
    rounded_value = objective(rounded_location)
    if rounded_value == -math.inf:  # The supremum is at an open end of the domain.
        return NumericMaximum(location, is_attained=False)

    boundary_locations = [
        replace_coordinate(location, index, extreme) for index in range(len(location)) for extreme in (bound, -bound)
    ]
    is_interior = max(map(abs, location)) < bound / _INTERIOR_MARGIN
    is_attained = is_interior and all(objective(boundary) < value for boundary in boundary_locations)
    if rounded_value >= value - roundoff * abs(value):
        return NumericMaximum(rounded_location, is_attained)
    return NumericMaximum(location, is_attained)


def maximize_on_grid(objective: ObjectiveFunction, extra_grid_points: list[float], max_exponent: int) -> Location:
    """Maximise a function of one variable by refining its largest local maxima on a grid."""
    grid = _build_grid(extra_grid_points, max_exponent)
    values = [objective((grid_point,)) for grid_point in grid]

    def get_adjacent_indices(index: int) -> tuple[int, int]:
        return max(index - 1, 0), min(index + 1, len(grid) - 1)

    def is_local_maximum(index: int) -> bool:
        lower_index, upper_index = get_adjacent_indices(index)
        return values[index] >= max(values[lower_index], values[upper_index])

    maximum_indices = sorted(
        filter(is_local_maximum, range(len(grid))), key=lambda index: (-values[index], abs(grid[index]))
    )
    candidates = []
    for index in maximum_indices[:_REFINED_MAXIMUM_COUNT]:
        lower_index, upper_index = get_adjacent_indices(index)
        if values[index] > -math.inf:
            bracket = grid[lower_index], grid[index], grid[upper_index]
            candidates.append(refine_maximum(lambda x: objective((x,)), *bracket, _GOLDEN_SECTION_ITERATIONS))
        else:
            candidates.append((-math.inf, grid[index]))
    _, maximizer = max(candidates)
    return (maximizer,)


def find_sign_changes(
    function: Callable[[float], float], extra_grid_points: list[float], max_exponent: int
) -> list[tuple[float, float]]:
    """Return the grid intervals across which `function` changes sign. It must return NaN where it is undefined."""
    samples = [(grid_point, function(grid_point)) for grid_point in _build_grid(extra_grid_points, max_exponent)]
    return [
        (lower, upper)
        for (lower, lower_value), (upper, upper_value) in pairwise(samples)
        if lower_value * upper_value <= 0 and (lower_value or upper_value)
    ]


def _build_grid(extra_grid_points: Iterable[float], max_exponent: int) -> list[float]:
    grid = {*_BASE_GRID, *extra_grid_points}
    if max_exponent > DEFAULT_SEARCH_EXPONENT:
        grid.update(sign * 10.0**exponent for exponent in range(-max_exponent, max_exponent + 1) for sign in (1, -1))
    return sorted(grid)


def _round_to_simple_fraction(value: float, absolute_tolerance: float) -> float:
    """Return the nearest fraction with a small denominator if it is within tolerance, and otherwise `value`."""
    rounded = float(Fraction(value).limit_denominator(_MAX_ROUNDED_DENOMINATOR))
    if abs(rounded - value) < _ROUNDING_TOLERANCE * abs(rounded) + absolute_tolerance:
        return rounded
    return value


def _maximize_with_restarts(objective: ObjectiveFunction, start: Location, bound: float) -> Location:
    rng = random.Random(0)
    random_starts = [tuple(rng.uniform(*_RANDOM_START_RANGE) for _ in start) for _ in range(_RANDOM_START_COUNT)]
    location = max([start, *random_starts], key=objective)
    for initial_step in _INITIAL_SIMPLEX_STEPS:
        location = _run_nelder_mead(objective, location, initial_step, bound)
    return location


def _run_nelder_mead(objective: ObjectiveFunction, start: Location, initial_step: float, bound: float) -> Location:
    def create_vertex(origin: Sequence[float], target: Location, fraction: float) -> _Vertex:
        location = tuple(begin + fraction * (end - begin) for begin, end in zip(origin, target, strict=True))
        return objective(location), location

    dimension = len(start)
    offset_locations = [replace_coordinate(start, index, start[index] + initial_step) for index in range(dimension)]
    simplex = [(objective(location), location) for location in (start, *offset_locations)]
    for _ in range(_SIMPLEX_ITERATIONS_PER_DIMENSION * dimension):
        simplex.sort(reverse=True)
        best_value, best = simplex[0]
        second_worst_value, _ = simplex[-2]
        worst_value, worst = simplex[-1]
        if math.dist(best, worst) < _SIMPLEX_TOLERANCE or max(map(abs, best)) > bound:
            break
        retained_locations = [location for _, location in simplex[:-1]]
        centroid = [sum(coordinates) / dimension for coordinates in zip(*retained_locations, strict=True)]

        reflected = create_vertex(centroid, worst, _REFLECTION)
        if reflected[0] > second_worst_value:
            simplex[-1] = reflected
            if reflected[0] > best_value:
                simplex[-1] = max(reflected, create_vertex(centroid, worst, _EXPANSION))
            continue
        contracted = create_vertex(centroid, worst, _CONTRACTION)
        if contracted[0] > worst_value:
            simplex[-1] = contracted
        else:
            simplex[1:] = [create_vertex(best, location, _SHRINK_FACTOR) for _, location in simplex[1:]]
    _, maximizer = max(simplex)
    return maximizer
