"""Decide which symbols of a claim are random, where the facts do not say.

A constant is a special random variable, so a claim that holds with more random symbols also holds with fewer. A proof
therefore uses the largest set of random symbols, and a refutation must succeed for each of the smallest sets.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import sympy as sp

from mlemap.proof.expectations.reduction import Reading
from mlemap.symbolic.expectations.facts import (
    Names,
    RandomFacts,
    UnsupportedAverageError,
    find_random_entries,
    get_quantity_names,
)
from mlemap.symbolic.nodes import REDUCTION_TYPES, Optimization
from mlemap.symbolic.random_nodes import IID, DensityOperator, Independent, IsRandom, MatrixMoment, Moment
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import find_subexpressions, get_all_names, get_free_names

MAX_UNDECLARED_NAMES = 8


class Roles:
    """The roles of the names inside the moments of `sides`.

    Attributes
    ----------
    inferred_constants
        The undeclared names that also stand outside every moment, where only a constant can stand.
    undeclared
        The other names that no fact mentions. If a fact lists the random symbols of a closed world, there are none.
    """

    def __init__(self, sides: sp.Basic, facts: RandomFacts, is_closed_world: bool) -> None:
        self._facts = facts
        moments = find_subexpressions(sides, Moment, MatrixMoment)
        self._operands = [operand for moment in moments for operand in moment.args]
        names = get_quantity_names(sp.Tuple(*moments)) - facts.random_names - facts.constant_names
        names -= _find_structural_names(sides)
        if is_closed_world and facts.select_statements(IsRandom):
            names = frozenset()
        self.inferred_constants = names & _find_outer_names(sides)
        self.undeclared = names - self.inferred_constants

    def get_widest_reading(self) -> Reading:
        return Reading(self._facts.random_names | self.undeclared, self._facts)

    def is_vacuous(self, random_names: Names) -> bool:
        """Return whether a guess leaves some operand of a moment with nothing random in it."""
        guessed_names = self.inferred_constants | self.undeclared
        operand_names = map(get_free_names, self._operands)
        return any(names & guessed_names and not names & random_names for names in operand_names)

    def generate_narrowest_readings(self) -> Iterator[Reading]:
        """Yield each minimal set of random names that leaves no moment vacuous."""
        candidates = self.undeclared
        if self.is_vacuous(self._facts.random_names | candidates):
            candidates |= self.inferred_constants
        if len(candidates) > MAX_UNDECLARED_NAMES:
            raise UnsupportedAverageError("it does not say which of its symbols are random")
        minimal_sets: list[Names] = []
        for size in range(len(candidates) + 1):
            for choice in combinations(sorted(candidates), size):
                names = self._facts.random_names | set(choice)
                if not self.is_vacuous(names) and not any(smaller <= names for smaller in minimal_sets):
                    minimal_sets.append(names)
                    yield Reading(names, self._facts)


def generate_stronger_readings(reading: Reading, sides: sp.Basic) -> Iterator[tuple[Reading, list[sp.Basic]]]:
    """Yield `reading` with more and more of the facts that a text may leave unsaid, and those added facts."""
    entries = {get_symbol_name(entry): entry for entry in find_random_entries(sides, reading.random_names)}
    general_entries = [_generalize_entry(entries[name]) for name in sorted(entries)]
    arrays = [entry for entry in general_entries if entry.is_Indexed]
    independence = [Independent(*general_entries)] if len(general_entries) > 1 else []
    independent_rows = [Independent(array) for array in arrays]
    identical_rows = [IID(array) for array in arrays]
    previous_choices: list[Sequence[sp.Basic]] = []
    for added in (independence, independent_rows, identical_rows, [*independence, *identical_rows]):
        if added and added not in previous_choices:
            previous_choices.append(added)
            yield Reading(reading.random_names, reading.facts.add_statements(added)), list(added)


def _generalize_entry(entry: sp.Expr) -> sp.Expr:
    """Return x[i] for an entry such as x[1]."""
    if not entry.is_Indexed:
        return entry
    return entry.base[sp.symbols(tuple("ijkl"[: entry.rank]), integer=True, positive=True)]


def _find_structural_names(sides: sp.Basic) -> Names:
    """Return the names of sizes, indices and of the variables of derivatives and optimizations."""
    parts = [limit for total in find_subexpressions(sides, *REDUCTION_TYPES) for limit in total.limits]
    parts += [size for matrix in find_subexpressions(sides, sp.MatrixExpr) for size in matrix.shape]
    parts += [
        variable for node in find_subexpressions(sides, Optimization, sp.Derivative) for variable in node.variables
    ]
    return frozenset(get_all_names(sp.Tuple(*parts)))


def _find_outer_names(expr: sp.Basic) -> Names:
    """Return the names that occur outside every average and are not integrated over."""
    if isinstance(expr, Moment | MatrixMoment | DensityOperator):
        return frozenset()
    if not expr.has(Moment, MatrixMoment, DensityOperator, sp.Integral):
        return get_free_names(expr)
    names = frozenset().union(*map(_find_outer_names, expr.args))
    return names - get_all_names(sp.Tuple(*expr.variables)) if isinstance(expr, sp.Integral) else names
