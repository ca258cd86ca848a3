"""Separation of an expression into one term for each entry of an array: F(θ) = Σₖ fₖ(θₖ) + constant."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sympy as sp

from mlemap.symbolic.array_nodes import Level
from mlemap.symbolic.label_nodes import LabelIndicator, Limit, build_nested_reduction
from mlemap.symbolic.nodes import REDUCTION_TYPES
from mlemap.symbolic.symbols import generate_unique_name, get_symbol_name
from mlemap.symbolic.traversal import (
    depends_on,
    find_subexpressions,
    get_all_names,
    get_free_names,
    map_arguments,
    substitute,
)


class SeparatedTerms(NamedTuple):
    """An expression equals the sum of `entry_terms` over the entries, plus `remainder`."""

    entry_terms: sp.Expr
    remainder: sp.Expr


class _Summand(NamedTuple):
    term: sp.Expr
    limits: list[Limit]  # The outermost comes first.


def separate_entries(expr: sp.Expr, entry: sp.Indexed, limits: Sequence[Limit]) -> SeparatedTerms | None:
    """Write `expr` as a sum over `limits` of terms in `entry` alone, plus terms without its array, or return None.

    Each index of `entry` is either one of `limits`, or fixed: `expr` then uses no other value on that axis.
    """
    level_indices = [index for index, _, _ in limits]
    if depends_on(expr, level_indices):
        return None
    entry_terms = []
    remainder = []
    for summand in _flatten_sums(expr, entry):
        if not depends_on(summand.term, [entry]):
            remainder.append(build_nested_reduction(sp.Sum, *summand))
        elif (entry_term := _select_entry(summand, entry, limits)) is not None:
            entry_terms.append(entry_term)
        else:
            return None
    return SeparatedTerms(sp.Add(*entry_terms), sp.Add(*remainder))


def find_entries(expr: sp.Basic, array: sp.Basic) -> list[sp.Indexed]:
    """Return the distinct entries in `expr` of the array that has the name of `array`."""
    name = get_symbol_name(array)
    return [entry for entry in find_subexpressions(expr, sp.Indexed) if get_symbol_name(entry) == name]


def substitute_entries(expr: sp.Basic, entry: sp.Expr, value: sp.Expr) -> sp.Basic:
    """Replace each entry of an array in `expr`, given the `value` of its generic `entry`, which may be a scalar."""
    if not isinstance(entry, sp.Indexed):
        return substitute(expr, {entry: value})
    if isinstance(expr, sp.IndexedBase) or not depends_on(expr, [entry]):
        return expr
    if isinstance(expr, sp.Indexed) and get_symbol_name(expr) == get_symbol_name(entry):
        renaming = {old: new for old, new in zip(entry.indices, expr.indices, strict=True) if old != new}
        return substitute(value, renaming)
    return map_arguments(lambda argument: substitute_entries(argument, entry, value), expr)


def substitute_free_level(expr: sp.Expr, level: Level, position: sp.Expr) -> sp.Expr:
    """Replace `level` by `position`, except inside the sums that bind one of its indices."""
    indices = level.label.indices if isinstance(level.label, sp.Indexed) else ()
    placeholders = {index: sp.Dummy(**index.assumptions0) for index in indices if index.is_Symbol}
    replaced = substitute(substitute(expr, placeholders), {substitute(level, placeholders): position})
    return substitute(replaced, {placeholder: index for index, placeholder in placeholders.items()})


def _flatten_sums(expr: sp.Expr, entry: sp.Indexed) -> Iterator[_Summand]:
    """Yield summands that add up to `expr`. Only the sums that contain the array of `entry` are opened."""
    dependent_factors = [factor for factor in sp.Mul.make_args(expr) if depends_on(factor, [entry])]
    if len(dependent_factors) != 1 or not isinstance(dependent_factors[0], sp.Add | sp.Sum):
        yield _Summand(expr, [])
        return
    (factor,) = dependent_factors
    coefficient = sp.Mul(*(other for other in sp.Mul.make_args(expr) if other != factor))
    if factor.is_Add:
        for operand in factor.args:
            yield from _flatten_sums(coefficient * operand, entry)
        return
    *inner_limits, limit = factor.limits
    body = build_nested_reduction(sp.Sum, factor.function, reversed(inner_limits))
    index, first, last = limit
    if depends_on(coefficient, [index]):
        index = _create_unused_index(index, expr)
        body = substitute(body, {limit[0]: index})
    for term, limits in _flatten_sums(coefficient * body, entry):
        yield _Summand(term, [(index, first, last), *limits])


def _select_entry(summand: _Summand, entry: sp.Indexed, entry_limits: Sequence[Limit]) -> sp.Expr | None:
    """Return the part of `summand` that contains `entry`, or None if a term couples different entries."""
    term, limits = summand
    bound_indices = [index for index, _, _ in limits]
    has_dependent_ranges = any(depends_on(sp.Tuple(*ends), bound_indices) for _, *ends in limits)
    occurrences = find_entries(term, entry)
    if has_dependent_ranges or len(set(bound_indices)) < len(limits) or len(occurrences) != 1:
        return None
    (occurrence,) = occurrences
    if len(occurrence.indices) != len(entry.indices) or is_bound_within(occurrence, term):
        return None
    if depends_on(term.xreplace({occurrence: sp.Dummy()}), [entry]):  # The whole array is an argument.
        return None

    ends_by_index = {index: tuple(ends) for index, *ends in entry_limits}
    renaming = {}
    selections = []
    for actual, generic in zip(occurrence.indices, entry.indices, strict=True):
        ends = ends_by_index.get(generic)
        if ends is None:
            if actual != generic or depends_on(actual, bound_indices):
                return None
        elif (actual, *ends) in limits and actual not in renaming:
            renaming[actual] = generic
        elif _is_position_within(actual, *ends):
            selections.append((actual, generic))
        else:
            return None

    limits = [limit for limit in limits if limit[0] not in renaming]
    for index, _, _ in limits:
        if index in ends_by_index:
            renaming[index] = _create_unused_index(index, sp.Tuple(term, entry))
    term = substitute(term, renaming)
    for actual, generic in selections:
        position = substitute(actual, renaming)
        if isinstance(position, Level):
            term = substitute_free_level(term, position, generic)
        term *= LabelIndicator(position, generic)
    (occurrence,) = find_entries(term, entry)
    renamed_limits = [(renaming.get(index, index), first, last) for index, first, last in limits]
    return build_nested_reduction(sp.Sum, substitute(term, {occurrence: entry}), renamed_limits)


def _is_position_within(position: sp.Expr, first: sp.Expr, last: sp.Expr) -> bool:
    """Return whether `position` is a label with these levels, or an integer between these numbers."""
    if isinstance(position, Level):
        return (first, last) == (1, position.level_count)
    return bool(position.is_Integer and first.is_Integer and last.is_Integer and first <= position <= last)


def is_bound_within(occurrence: sp.Indexed, term: sp.Expr) -> bool:
    """Return whether a reduction in `term` binds an index of `occurrence`, and so contains several entries."""
    names = get_free_names(occurrence)
    return any(
        reduction.has(occurrence) and any(index.name in names for index, _, _ in reduction.limits)
        for reduction in find_subexpressions(term, *REDUCTION_TYPES)
    )


def _create_unused_index(index: sp.Symbol, expr: sp.Basic) -> sp.Symbol:
    return sp.Symbol(generate_unique_name(index.name, {index.name, *get_all_names(expr)}), **index.assumptions0)
