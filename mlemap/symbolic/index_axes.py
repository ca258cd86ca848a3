"""The layout of values for expressions with several indices: each index has one array axis, of length 1 if unused.

A sum over the rows of a group is computed for all groups at once with `numpy.bincount`, so no array has both an axis
of rows and an axis of levels. NumPy is imported on first use.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import sympy as sp

from mlemap.symbolic.algebra.separation import substitute_free_level
from mlemap.symbolic.array_nodes import Level, get_level_key
from mlemap.symbolic.label_nodes import GroupMember, LabelIndicator, get_row_index
from mlemap.symbolic.nodes import Largest, Median, Smallest
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import substitute

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


class GroupedTerm(NamedTuple):
    """The terms of a reduction: `term`, in the rows where each of `levels` has the corresponding position."""

    term: sp.Expr
    levels: tuple[Level, ...]
    positions: tuple[sp.Expr, ...]


class IndexAxes:
    """Assigns an axis to each index on first use, counting from the last, so that broadcasting aligns them.

    `values` hold the arrays, the sizes and the labels' codes, by name.
    """

    def __init__(self, values: Mapping[str, ArrayLike]) -> None:
        self.values = values
        self._axis_by_name: dict[str, int] = {}

    def get_axis(self, index: sp.Symbol) -> int:
        return self._axis_by_name.setdefault(index.name, -1 - len(self._axis_by_name))

    def reshape_to_axis(self, vector: NDArray, index: sp.Symbol) -> NDArray:
        return vector.reshape(-1, *[1] * (-1 - self.get_axis(index)))

    def select_entries(self, array: NDArray, indices: Sequence[sp.Expr]) -> NDArray:
        """Return the entries of `array` at `indices`. A scalar stands for each of its entries."""
        import numpy as np

        array = np.asarray(array)
        if array.ndim == 0:
            return array[()]
        return array[tuple(map(self.get_offsets, indices, array.shape, strict=True))]

    def get_offsets(self, position: sp.Expr, length: int) -> NDArray | int:
        """Return the zero-based offsets that `position`, an index, a label or an integer, takes on an axis."""
        import numpy as np

        if isinstance(position, Level):
            codes = self.values[get_level_key(get_symbol_name(position.label))]
            return self.select_entries(codes, getattr(position.label, "indices", ()))
        if position.is_Symbol:
            return self.reshape_to_axis(np.arange(length), position)
        return int(position) - 1

    def get_size(self, size: sp.Expr) -> int:
        return int(substitute(size, {symbol: int(self.values[symbol.name]) for symbol in size.free_symbols}))

    def get_level_offsets(self, level: Level, position: sp.Expr) -> NDArray | int:
        return self.get_offsets(position, self.get_size(level.level_count))

    def evaluate_indicator(self, indicator: LabelIndicator) -> NDArray:
        level = indicator.level
        return 1.0 * (self.get_level_offsets(level, level) == self.get_level_offsets(level, indicator.position))

    def select_items(self, index: sp.Expr, items: Sequence[NDArray]) -> NDArray:
        """Return the item of a list that `index` selects."""
        import numpy as np

        offsets = self.get_offsets(index, len(items))
        return np.select([np.equal(offsets, offset) for offset in range(len(items))], list(map(np.asarray, items)))

    def assign_cells(self, terms: NDArray, limit: Sequence[sp.Expr], grouped: GroupedTerm) -> Cells:
        """Return the cell of the result that each of `terms` is reduced into, over the index of `limit`."""
        import numpy as np

        codes = [self.get_level_offsets(level, level) for level in grouped.levels]
        shape = np.broadcast_shapes(np.shape(terms), self._get_shape(limit), *map(np.shape, codes))
        kept_shape = list(shape)
        kept_shape[self.get_axis(limit[0])] = 1
        kept_cells = np.arange(math.prod(kept_shape)).reshape(kept_shape)
        term_cells, result_cells, cell_count = kept_cells, kept_cells, kept_cells.size
        for level, position, level_codes in zip(grouped.levels, grouped.positions, codes, strict=True):
            term_cells = term_cells + cell_count * level_codes
            result_cells = result_cells + cell_count * self.get_level_offsets(level, position)
            cell_count *= self.get_size(level.level_count)
        return Cells(np.broadcast_to(term_cells, shape).ravel(), shape, result_cells, cell_count)

    def arrange_result(self, result: NDArray, limits: Sequence[Sequence[sp.Expr]]) -> NDArray:
        """Return `result` with one full axis for each of `limits`, in their order. It must have no other free index."""
        import numpy as np

        shape = np.broadcast_shapes(np.shape(result), *map(self._get_shape, limits))
        axes = [self.get_axis(index) for index, _, _ in limits]
        arranged = np.moveaxis(np.broadcast_to(result, shape), axes, range(len(axes)))
        return np.array(arranged.reshape(arranged.shape[: len(axes)]))[()]

    def _get_shape(self, limit: Sequence[sp.Expr]) -> tuple[int, ...]:
        index, first, last = limit
        return self.get_size(last - first + 1), *[1] * (-1 - self.get_axis(index))


@dataclass(frozen=True)
class Cells:
    """A reduction as a table of `cell_count` cells: the cell of each term, and that of each entry of the result."""

    term_cells: NDArray  # Flat.
    term_shape: tuple[int, ...]
    result_cells: NDArray
    cell_count: int

    def flatten_terms(self, terms: NDArray) -> NDArray:
        import numpy as np

        return np.broadcast_to(terms, self.term_shape).ravel()

    def add_terms(self, flat_terms: NDArray) -> NDArray:
        """Return the total of each cell. The terms are floats, or objects such as mpmath numbers."""
        import numpy as np

        if flat_terms.dtype != object:
            return np.bincount(self.term_cells, flat_terms, self.cell_count)
        totals = np.zeros(self.cell_count, dtype=object)
        np.add.at(totals, self.term_cells, flat_terms)
        return totals

    def select_order_statistics(self, flat_terms: NDArray, aggregate_type: type) -> NDArray:
        """Return the maximum, minimum or median of each cell. That of an empty one is −∞, ∞ or NaN respectively."""
        import numpy as np

        empty_values: dict[type, float] = {Largest: -np.inf, Smallest: np.inf, Median: np.nan}
        empty_value = empty_values[aggregate_type]
        sorted_terms = np.append(flat_terms[np.lexsort((flat_terms, self.term_cells))], empty_value)
        counts = np.bincount(self.term_cells, minlength=self.cell_count)
        starts = np.cumsum(counts) - counts

        def select_rank(ranks: NDArray | int) -> NDArray:
            return sorted_terms[np.where(counts > 0, starts + ranks, -1)]

        if aggregate_type is Median:
            return select_rank((counts - 1) // 2) / 2 + select_rank(counts // 2) / 2
        return select_rank(counts - 1 if aggregate_type is Largest else 0)


@lru_cache(maxsize=512)
def split_group_conditions(term: sp.Expr, row_index: sp.Symbol) -> GroupedTerm:
    """Remove from the product `term` each indicator that restricts `row_index` to a group."""
    if isinstance(term, GroupMember):
        term = sp.Mul(*term.args)
    levels: list[Level] = []
    positions = []
    factors = []
    for factor in sp.Mul.make_args(term):
        is_indicator = isinstance(factor, LabelIndicator) and factor.level not in levels
        if is_indicator and get_row_index(factor.level) == row_index and row_index not in factor.position.free_symbols:
            levels.append(factor.level)
            positions.append(factor.position)
        else:
            factors.append(factor)
    term = sp.Mul(*factors)
    for level, position in zip(levels, positions, strict=True):
        if isinstance(position, Level):
            term = substitute_free_level(term, position, level)
        elif position.is_Symbol:
            term = substitute(term, {position: level})
    return GroupedTerm(term, tuple(levels), tuple(positions))
