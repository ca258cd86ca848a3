"""The part of the reference evaluator that covers labels, and arrays that are optimized or listed entry by entry.

Each axis of levels, and each axis of such an array, has `AXIS_LENGTH` entries.
"""

import numpy as np
import sympy as sp

from mlemap.symbolic.array_nodes import Level
from mlemap.symbolic.label_nodes import Entries, LabelIndicator

AXIS_LENGTH = 2


def get_label_key(level):
    """Return the key of a label's levels in a point. A 0/1 label has its numeric values under its own name."""
    label = level.label
    return f"{(label.base if label.is_Indexed else label).name} levels"


def get_rank_key(name):
    return f"{name} rank"


def find_axis_size_names(expr):
    sizes = [level.level_count for level in expr.atoms(Level)] + [array.limits[0][2] for array in expr.atoms(Entries)]
    sizes += [equation.lhs.limits[0][2] for equation in expr.atoms(sp.Eq) if is_unit_sum(equation)]
    return set(map(str, sizes))


def find_axis_index_names(expr):
    """Return the indices that run over levels, or along the second axis of an array that is not a data matrix."""
    positions = {indicator.position for indicator in expr.atoms(LabelIndicator)}
    positions |= {entry.indices[1] for entry in expr.atoms(sp.Indexed) if len(entry.indices) > 1}
    return {position.name for position in positions if position.is_Symbol}


def draw_labels(expr, shape, rng):
    """Return the levels of each label in `expr`, and the number of axes of each array."""
    point = {get_rank_key(entry.base.name): len(entry.indices) for entry in expr.atoms(sp.Indexed)}
    for level in sorted(expr.atoms(Level), key=str):
        count = int(level.level_count) if level.level_count.is_Integer else AXIS_LENGTH
        point[get_label_key(level)] = rng.integers(1, count + 1, shape)
    return point


def is_unit_sum(relation):
    is_sum = isinstance(relation, sp.Eq) and isinstance(relation.lhs, sp.Sum)
    return is_sum and relation.lhs.function.is_Indexed and relation.rhs == 1


def complete_probabilities(array, rank):
    """Return `array` with the second entry of each probability vector set to one minus the first."""
    completed = np.array(array)
    if rank == 1:
        completed[1::AXIS_LENGTH] = 1 - completed[::AXIS_LENGTH]
    else:
        completed[:, 1] = 1 - completed[:, 0]
    return completed
