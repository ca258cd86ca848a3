"""Evaluate an expression with several indices, labels or nested sums on data, in double precision."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import sympy as sp

from mlemap.symbolic.algebra.matrices import convert_to_index_notation
from mlemap.symbolic.array_nodes import ListEntry
from mlemap.symbolic.functions import NumpyValue
from mlemap.symbolic.index_axes import IndexAxes, split_group_conditions
from mlemap.symbolic.label_nodes import LabelIndicator, Limit, build_nested_reduction
from mlemap.symbolic.nodes import REDUCTION_TYPES
from mlemap.symbolic.numpy_evaluator import NumpyEvaluator
from mlemap.symbolic.symbols import get_symbol_name

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_INDEXED_TYPES = (sp.Indexed, LabelIndicator, ListEntry, *REDUCTION_TYPES)


def evaluate_array(expr: sp.Basic, values: Mapping[str, ArrayLike], limits: Sequence[Limit] = ()) -> NumpyValue:
    """Return the value of `expr`, with one axis for each of `limits`, which give the ranges of its free indices.

    `values` map the name of each symbol, array and size to its value, and `get_level_key` of each label to its codes.
    """
    import numpy as np

    evaluator = _ArrayEvaluator(values)
    with np.errstate(all="ignore"):
        return evaluator.axes.arrange_result(evaluator.evaluate(convert_to_index_notation(expr)), limits)


class _ArrayEvaluator(NumpyEvaluator):
    def __init__(self, values: Mapping[str, ArrayLike]) -> None:
        super().__init__(values)
        self.axes = IndexAxes(values)

    def evaluate(self, expr: sp.Basic) -> NumpyValue:
        if isinstance(expr, _INDEXED_TYPES) and expr not in self._results:
            self._results[expr] = self._evaluate_indexed_node(expr)
        return super().evaluate(expr)

    def _evaluate_indexed_node(self, expr: sp.Basic) -> NumpyValue:
        import numpy as np

        if isinstance(expr, sp.Indexed):
            return self.axes.select_entries(np.asarray(self._values[get_symbol_name(expr)], dtype=float), expr.indices)
        if isinstance(expr, LabelIndicator):
            return self.axes.evaluate_indicator(expr)
        if isinstance(expr, ListEntry):
            return self.axes.select_items(expr.index, [self.evaluate(item) for item in expr.items])
        return self._reduce_terms(expr)

    def _reduce_terms(self, reduction: sp.Expr) -> NumpyValue:
        import numpy as np

        *inner_limits, limit = reduction.limits
        term = build_nested_reduction(type(reduction), reduction.function, reversed(inner_limits))
        if isinstance(reduction, sp.Product):
            terms = self.evaluate(term)
            cells = self.axes.assign_cells(terms, limit, split_group_conditions(sp.S.One, limit[0]))
            return np.prod(np.broadcast_to(terms, cells.term_shape), self.axes.get_axis(limit[0]), keepdims=True)
        grouped = split_group_conditions(term, limit[0])
        terms = self.evaluate(grouped.term)
        cells = self.axes.assign_cells(terms, limit, grouped)
        if isinstance(reduction, sp.Sum):
            return cells.add_terms(cells.flatten_terms(terms))[cells.result_cells]
        return cells.select_order_statistics(cells.flatten_terms(terms), type(reduction))[cells.result_cells]
