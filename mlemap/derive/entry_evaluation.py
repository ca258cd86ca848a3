"""Evaluate the formulas of a model with arrays on data, and name the entries at which they fail."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import sympy as sp

from mlemap.derive.builders import Definitions, expand_definitions, is_non_strict
from mlemap.derive.statistics import describe_empty_level, find_free_dimensions
from mlemap.model import Model
from mlemap.model.bound_values import BoundValues
from mlemap.model.dimensions import Dimension
from mlemap.symbolic.accuracy.arithmetic import Number
from mlemap.symbolic.accuracy.arrays import AdaptiveArrayEvaluator
from mlemap.symbolic.symbols import get_symbol_name

if TYPE_CHECKING:
    from numpy.typing import NDArray

type Position = tuple[int, ...]  # The zero-based offsets of one entry.


class EntryEvaluator:
    """Evaluates formulas in the letters of the dimensions of `model`. `overrides` replace data and `definitions`."""

    def __init__(
        self, model: Model, values: BoundValues, definitions: Definitions, overrides: Mapping[str, Number] | None = None
    ) -> None:
        self.model = model
        self.values = values
        numbers = {symbol.name: float(value) for symbol, value in definitions.items() if value.is_Rational}
        numbers |= overrides or {}
        self._definitions = {
            symbol: value for symbol, value in definitions.items() if get_symbol_name(symbol) not in numbers
        }
        self._literal_sizes = {symbol: value for symbol, value in definitions.items() if value.is_Integer}
        self._evaluator = AdaptiveArrayEvaluator({**values, **values.sizes, **numbers})

    def evaluate(self, expr: sp.Expr, dimensions: Sequence[Dimension] = (), absolute_tolerance: float = 0) -> NDArray:
        """Return `expr`, with one axis for each of `dimensions`."""
        limits = [dimension.index_range for dimension in dimensions]
        return self._evaluator.evaluate(expand_definitions(expr, self._definitions), limits, absolute_tolerance)

    def evaluate_signs(self, expr: sp.Expr, dimensions: Sequence[Dimension] = ()) -> NDArray:
        limits = [dimension.index_range for dimension in dimensions]
        return self._evaluator.evaluate_signs(expand_definitions(expr, self._definitions), limits)

    def find_violation(self, relation: sp.Rel) -> tuple[list[Dimension], Position] | None:
        """Return the dimensions of `relation` and the first position at which it fails, or None if it holds."""
        import numpy as np

        dimensions = find_free_dimensions(self.model, relation)
        signs = self.evaluate_signs(relation.gts - relation.lts, dimensions)
        is_satisfied = signs >= 0 if is_non_strict(relation) else signs > 0
        return None if np.all(is_satisfied) else (dimensions, find_first_position(~is_satisfied))

    def format_position(self, dimensions: Sequence[Dimension], position: Position) -> str:
        """Return the labels or the offsets of `position`, as in "['b', 2]", or an empty string for a scalar."""
        labels = [self.values.get_axis_labels(dimension) for dimension in map(self._restore_size, dimensions)]
        items = [repr(axis[offset] if axis else offset) for axis, offset in zip(labels, position, strict=True)]
        return f"[{', '.join(items)}]" if items else ""

    def describe_empty_group(self, dimensions: Sequence[Dimension], position: Position) -> str | None:
        """Return a sentence that names a level of `position` without rows, or None."""
        pairs = zip(map(self._restore_size, dimensions), position, strict=True)
        return next(filter(None, (describe_empty_level(self.model, self.values, *pair) for pair in pairs)), None)

    def _restore_size(self, dimension: Dimension) -> Dimension:
        """Return `dimension` as the data know it, with the length of a typed list as a number."""
        return replace(dimension, size=self._literal_sizes.get(dimension.size, dimension.size))


def find_first_position(mask: NDArray) -> Position:
    import numpy as np

    return tuple(map(int, np.unravel_index(np.argmax(mask), np.shape(mask))))
