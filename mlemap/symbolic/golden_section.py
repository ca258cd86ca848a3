"""Golden-section search (Kiefer, 1953) for a local maximum, in floats or in mpmath numbers."""

import math
from collections.abc import Callable

import mpmath

GOLDEN_SECTION = (3 - math.sqrt(5)) / 2


def refine_maximum[Real: (float, mpmath.mpf)](
    objective: Callable[[Real], Real], lower: Real, best: Real, upper: Real, iteration_count: int
) -> tuple[Real, Real]:
    """Shrink the bracket `lower` <= `best` <= `upper`, and return the largest value of `objective` and its location."""
    best_value = objective(best)
    for _ in range(iteration_count):
        farther_bound = upper if upper - best > best - lower else lower
        candidate = best + GOLDEN_SECTION * (farther_bound - best)
        candidate_value = objective(candidate)
        if candidate_value > best_value:
            new_bound = best
            best, best_value = candidate, candidate_value
        else:
            new_bound = candidate
        if new_bound < best:
            lower = new_bound
        else:
            upper = new_bound
    return best_value, best
