"""The dimensions of a model's arrays, and the placeholders for their sizes before they are named."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain, count
from string import ascii_lowercase

import sympy as sp

from mlemap.symbolic.symbols import create_index_symbol

ROW_INDEX = create_index_symbol("i")
COLUMN_INDEX = create_index_symbol("j")
_SPARE_INDEX_NAMES = "lmqrs" + ascii_lowercase


class DimensionKind(Enum):
    ROWS = auto()  # The first axis of an observed variable.
    LEVELS = auto()  # Groups or categories.
    COLUMNS = auto()  # Any other axis, such as the features or the coefficients.


SIZE_NAMES: dict[DimensionKind, tuple[str, ...]] = {
    DimensionKind.ROWS: ("n", "N", "m", "M"),
    DimensionKind.LEVELS: ("K", "J", "L", "M"),
    DimensionKind.COLUMNS: ("p", "d", "P"),
}


@dataclass(frozen=True)
class Dimension:
    """A length that several axes share. `labels` names the columns of labels that select from it."""

    index: sp.Symbol
    size: sp.Expr
    kind: DimensionKind
    labels: tuple[str, ...] = ()

    @property
    def index_range(self) -> tuple[sp.Symbol, int, sp.Expr]:
        """The limits of a sum over this dimension."""
        return self.index, 1, self.size


def create_size_symbol(used_names: Collection[str], *preferred_names: str) -> sp.Symbol:
    """Return a positive integer symbol with the first of `preferred_names` that is not in `used_names`."""
    names = chain(preferred_names, (f"{preferred_names[0]}_{number}" for number in count(2)))
    return create_index_symbol(next(name for name in names if name not in used_names))


def get_level_dimension(dimensions: Iterable[Dimension], label_name: str) -> Dimension:
    """Return the member of `dimensions` whose levels the label variable `label_name` selects."""
    return next(dimension for dimension in dimensions if label_name in dimension.labels)


def create_index(used_names: Collection[str], *preferred_names: str) -> sp.Symbol:
    """Return an index with the first of `preferred_names`, or else another letter, that is not in `used_names`."""
    return create_size_symbol(used_names, *preferred_names, *_SPARE_INDEX_NAMES)


# Brackets keep a placeholder distinct from every name in a model.


def create_level_count(label_name: str) -> sp.Symbol:
    """Return the placeholder for the number of levels of a column of labels."""
    return create_index_symbol(f"[levels] {label_name}")


def create_column_count(matrix_name: str) -> sp.Symbol:
    """Return the placeholder for the number of columns of a matrix in `X[i] @ w`."""
    return create_index_symbol(f"[columns] {matrix_name}")


def create_event_size(statement_name: str) -> sp.Symbol:
    """Return the placeholder for the size of the vectors and matrices in a statement."""
    return create_index_symbol(f"[entries] {statement_name}")
