"""Find the quantities that a point must draw from a special range: labels, their positions, and probability vectors."""

from collections.abc import Sequence

import sympy as sp

from mlemap.symbolic.array_nodes import Level
from mlemap.symbolic.label_nodes import LabelIndicator, get_row_index
from mlemap.symbolic.mpmath_evaluator import get_label_coordinate_name
from mlemap.symbolic.nodes import REDUCTION_TYPES
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import find_subexpressions


def find_level_counts(expr: sp.Basic) -> dict[str, sp.Expr]:
    """Return the number of levels of each label in `expr`, by the name of its coordinates."""
    return {get_label_coordinate_name(level): level.level_count for level in find_subexpressions(expr, Level)}


def find_row_count_names(expr: sp.Basic) -> set[str]:
    """Return the name of the number of rows of each label in `expr`."""
    return {
        str(last)
        for reduction in find_subexpressions(expr, *REDUCTION_TYPES)
        for index, _, last in reduction.limits
        if index in map(get_row_index, reduction.atoms(Level))
    }


def find_position_counts(expr: sp.Basic) -> dict[str, sp.Expr]:
    """Return the number of levels for each index k of an indicator [g = k] in `expr`."""
    indicators = find_subexpressions(expr, LabelIndicator)
    return {part.position.name: part.level.level_count for part in indicators if part.position.is_Symbol}


def split_unit_sums(relations: Sequence[sp.Rel]) -> tuple[dict[str, sp.Expr], list[sp.Rel]]:
    """Return the length of each array that sums to one along its last axis, by name, and the other `relations`.

    Rejection sampling cannot meet an equation, which `relations` hold as two opposite inequalities.
    """
    sizes = {}
    other_relations = []
    for relation in relations:
        total = relation.lhs
        is_equation = all(kind(total, 1, evaluate=False) in relations for kind in (sp.Ge, sp.Le)) and relation.rhs == 1
        if is_equation and isinstance(total, sp.Sum) and total.function.is_Indexed:
            index, first, size = total.limits[0]
            if len(total.limits) == 1 and (index, first) == (total.function.indices[-1], 1) and size.is_Atom:
                sizes[get_symbol_name(total.function)] = size
                continue
        other_relations.append(relation)
    return sizes, other_relations
