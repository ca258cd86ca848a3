"""Instantiation of an assumption that holds for every value of its free indices, such as x[i] > 0."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import lru_cache
from itertools import product

import sympy as sp

from mlemap.symbolic.label_nodes import LabelIndicator
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import find_subexpressions, get_free_names, substitute

_FIXED_INDEX_PREFIX = "_fixed_"


def create_fixed_index(index: sp.Symbol) -> sp.Symbol:
    """Return an index that stands for one arbitrary value of `index`. An assumption about it holds for no other."""
    return sp.Symbol(f"{_FIXED_INDEX_PREFIX}{index.name}", **index.assumptions0)


def find_quantified_indices(expr: sp.Basic) -> list[sp.Symbol]:
    """Return the indices that are free in `expr`, and not fixed."""
    return [
        index
        for index in find_free_index_slots(expr)
        if index.is_Symbol and not index.name.startswith(_FIXED_INDEX_PREFIX)
    ]


def create_index_fixing(expr: sp.Basic) -> dict[sp.Symbol, sp.Symbol]:
    """Return a fixed index for each free one in `expr`, so that a case such as x[i] ≥ 0 says nothing about x[j]."""
    return {index: create_fixed_index(index) for index in find_quantified_indices(expr)}


def generate_instances(assumption: sp.Expr, expr: sp.Expr) -> Iterator[sp.Expr]:
    """Yield `assumption` with its indices replaced by those that `expr` uses on the same axes of the same arrays."""
    indices = find_quantified_indices(assumption)
    if not indices:
        yield assumption
        return
    assumption_slots = find_free_index_slots(assumption)
    candidates = [
        [other for other, slots in find_free_index_slots(expr).items() if slots & assumption_slots[index]]
        for index in indices
    ]
    if not any(candidates):
        return
    for values in product(*(others or [index] for index, others in zip(indices, candidates, strict=True))):
        yield substitute(assumption, {old: new for old, new in zip(indices, values, strict=True) if old != new})


@lru_cache(maxsize=4096)
def find_free_index_slots(expr: sp.Basic) -> dict[sp.Expr, set[Hashable]]:
    """Return the slots of each index that no sum binds. A slot is an axis of an array, or the levels of a label."""
    slots: dict[sp.Expr, set[Hashable]] = defaultdict(set)
    for node in find_subexpressions(expr, sp.Indexed, LabelIndicator):
        if isinstance(node, LabelIndicator):
            slots[node.position].add(get_symbol_name(node.level.label))
            continue
        for axis, index in enumerate(node.indices):
            slots[index].add((get_symbol_name(node), axis))
    if not slots:
        return {}
    free_names = get_free_names(expr)
    return {index: index_slots for index, index_slots in slots.items() if get_free_names(index) <= free_names}
