"""Label switching: permutations of θ that exchange two components of a sum, or satisfy an ordering such as m1 < m2."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, permutations

import numpy as np
import sympy as sp

from mlemap.numeric.compiler.log_density import LogDensity
from mlemap.numeric.fitting.components import find_component_pairs
from mlemap.numeric.fitting.symbolic_likelihood import (
    FloatArray,
    SymbolicLikelihood,
    get_symbolic_likelihood,
    is_affine,
)
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import find_subexpressions

type Permutation = tuple[int, ...]

MAX_COMPONENT_SIZE = 5  # Parameters in one component; every pairing of two components' parameters is tried.


@dataclass(frozen=True)
class Ordering:
    """θ[lower_index] must not exceed θ[upper_index]. `swap` exchanges the two, with the rest of their components."""

    lower_index: int
    upper_index: int
    swap: Permutation


def get_component_swaps(objective: LogDensity) -> tuple[Permutation, ...]:
    """Return the permutations of θ that exchange two terms of the same form in the likelihood."""
    likelihood = get_symbolic_likelihood(objective)
    swaps = [] if likelihood is None else [*_find_component_swaps(likelihood)]
    for pair in find_component_pairs(objective):
        swaps.append(_create_swap(objective.size, pair.first_indices, pair.second_indices))
    return tuple(dict.fromkeys(swaps))


def get_orderings(objective: LogDensity) -> list[Ordering]:
    """Return the model's stated inequalities between two scalar parameters."""
    model = objective.model
    scalars = {parameter.symbol for parameter in model.parameters.values() if not parameter.dimensions}
    orderings = []
    for relation in model.assumptions:
        is_inequality = relation.is_Relational and relation.rel_op not in ("==", "!=")
        if not is_inequality or not scalars.issuperset(relation.args):
            continue
        lower_index = objective.parameter_slices[get_symbol_name(relation.lts)].start
        upper_index = objective.parameter_slices[get_symbol_name(relation.gts)].start
        swaps = (swap for swap in get_component_swaps(objective) if swap[lower_index] == upper_index)
        swap = next(swaps, _create_swap(objective.size, [lower_index], [upper_index]))
        orderings.append(Ordering(lower_index, upper_index, swap))
    return orderings


def sort_components(points: FloatArray, orderings: list[Ordering]) -> FloatArray:
    """Return each row of `points` permuted, by bubble sort, to satisfy `orderings`."""
    for _ in orderings:
        for ordering in orderings:
            is_violated = points[:, ordering.lower_index] > points[:, ordering.upper_index]
            if is_violated.any():
                points = np.where(is_violated[:, None], points[:, ordering.swap], points)
    return points


@lru_cache(maxsize=256)
def _find_component_swaps(likelihood: SymbolicLikelihood) -> tuple[Permutation, ...]:
    swaps: dict[Permutation, None] = {}
    for addition in find_subexpressions(likelihood.log_density, sp.Add):
        nonlinear_terms = [term for term in addition.args if not is_affine(term, set(likelihood.coordinates))]
        terms = [term for term in nonlinear_terms if likelihood.has_column(term)]
        for first, second in combinations(terms, 2):
            if swap := _match_terms(likelihood, first, second):
                swaps[swap] = None
    return tuple(swaps)


def _match_terms(likelihood: SymbolicLikelihood, first: sp.Expr, second: sp.Expr) -> Permutation | None:
    """Return the permutation that turns `first` into `second`, up to a factor such as a mixture weight."""
    first_indices = sorted(set(likelihood.get_indices(first)) - set(likelihood.get_indices(second)))
    second_indices = sorted(set(likelihood.get_indices(second)) - set(likelihood.get_indices(first)))
    if not 0 < len(first_indices) == len(second_indices) <= MAX_COMPONENT_SIZE:
        return None
    first_symbols = [likelihood.coordinates[index] for index in first_indices]
    first_kernel = first.as_independent(*first_symbols, as_Add=False)[1]
    for paired_indices in permutations(second_indices):
        paired_symbols = [likelihood.coordinates[index] for index in paired_indices]
        second_kernel = second.as_independent(*paired_symbols, as_Add=False)[1]
        if first_kernel.xreplace(dict(zip(first_symbols, paired_symbols, strict=True))) == second_kernel:
            return _create_swap(len(likelihood.coordinates), first_indices, list(paired_indices))
    return None


def _create_swap(size: int, first_indices: list[int], second_indices: list[int]) -> Permutation:
    partners = dict(zip(first_indices + second_indices, second_indices + first_indices, strict=True))
    return tuple(partners.get(index, index) for index in range(size))
