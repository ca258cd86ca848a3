"""Read the labels and column types of series and data frames, through Narwhals.

Narwhals is imported on first use, so deriving and checking do not need it.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import TYPE_CHECKING, Protocol, Self, cast

from mlemap.errors import DataError

if TYPE_CHECKING:
    from narwhals.dtypes import DType

TEMPORAL_REMEDY = "dates or durations; convert them to numbers in a unit of your choice, such as days since a start"
CATEGORICAL_REMEDY = "categories; encode them as 0/1 columns, or cast them to numbers if they are quantities"
TEXT_REMEDY = "text; convert it to numbers first"

type Labels = tuple[Hashable, ...]


class Index(Protocol):
    """The part of a pandas index that is used here."""

    def equals(self, other: Self) -> bool: ...

    def tolist(self) -> list[Hashable]: ...


@dataclass(frozen=True)
class FrameMetadata:
    """The labels and declared types of a series or frame. Other containers have the default values."""

    index: Index | None = None
    column_labels: Labels | None = None
    is_numeric: bool = False  # Every column is declared as real numbers or booleans.


def read_frame_metadata(name: str, value: object) -> FrameMetadata:
    """Return the metadata of `value`. Raises `DataError` if a column is declared temporal, categorical or text.

    The declared types must be read before conversion to NumPy, which turns some of them into plain numbers.
    """
    import numpy as np

    if isinstance(value, np.ndarray | list | tuple | Number):
        return FrameMetadata()

    import narwhals.stable.v2 as nw

    if getattr(getattr(value, "dtype", None), "name", None) == "category":  # Narwhals wraps no bare pandas array.
        raise DataError(f"{name} must hold real numbers, but holds {CATEGORICAL_REMEDY}.")
    column_labels = None
    if nw.dependencies.is_pandas_dataframe(value):  # Narwhals rejects the duplicate labels that pandas allows.
        column_labels = tuple(value.columns)
        if not value.columns.is_unique:
            value = value.set_axis(range(len(column_labels)), axis="columns")
    wrapped: object = nw.from_native(value, allow_series=True, pass_through=True)
    _reject_lazy_frame(name, wrapped)
    if isinstance(wrapped, nw.DataFrame):
        column_labels = column_labels or tuple(wrapped.columns)
        descriptions = [f"Column {label!r} of {name}" for label in column_labels]
        dtypes = wrapped.schema.dtypes()
    elif isinstance(wrapped, nw.Series):
        descriptions, dtypes = [name], [wrapped.dtype]
    else:
        return FrameMetadata()
    for description, dtype in zip(descriptions, dtypes, strict=True):
        if len(wrapped) and (remedy := _get_remedy(dtype)):
            raise DataError(f"{description} must hold real numbers, but holds {remedy}.")
    is_numeric = all(dtype.is_numeric() or dtype == nw.Boolean for dtype in dtypes)
    return FrameMetadata(cast(Index | None, nw.maybe_get_index(wrapped)), column_labels, is_numeric)


def read_category_metadata(name: str, value: object) -> tuple[Labels | None, Index | None]:
    """Return the categories that a column of labels declares, and its row index. Either may be None.

    A Polars `Categorical` declares none, because its categories are shared with every other such column.
    """
    import numpy as np

    if isinstance(value, np.ndarray | list | tuple | Number | str):
        return None, None

    import narwhals.stable.v2 as nw

    wrapped: object = nw.from_native(value, allow_series=True, pass_through=True)
    _reject_lazy_frame(name, wrapped)
    index = nw.maybe_get_index(wrapped) if isinstance(wrapped, nw.Series | nw.DataFrame) else None
    categories = getattr(getattr(value, "dtype", None), "categories", None)
    if categories is None or not hasattr(categories, "to_list"):
        return None, cast(Index | None, index)
    return tuple(categories.to_list()), cast(Index | None, index)


def get_column_names(data: object) -> Sequence[str] | None:
    """Return the column names of a data frame, or None if `data` is not one."""
    import narwhals.stable.v2 as nw

    wrapped: object = nw.from_native(data, pass_through=True)
    _reject_lazy_frame("The data", wrapped)
    return wrapped.columns if isinstance(wrapped, nw.DataFrame) else None


def _reject_lazy_frame(name: str, wrapped: object) -> None:
    import narwhals.stable.v2 as nw

    if isinstance(wrapped, nw.LazyFrame):
        raise DataError(f"{name} cannot be a lazy frame. Call .collect() on it first.")


def _get_remedy(dtype: DType) -> str | None:
    """Return what a column of this type holds and how to convert it, or None if it may hold numbers."""
    import narwhals.stable.v2 as nw

    if dtype.is_numeric():
        return None
    if isinstance(dtype, nw.Array | nw.List):
        return _get_remedy(cast("DType", dtype.inner))
    if isinstance(dtype, nw.Struct):
        return "structs; unnest them into a frame"
    if dtype.is_temporal():
        return TEMPORAL_REMEDY
    if isinstance(dtype, nw.Categorical | nw.Enum):
        return CATEGORICAL_REMEDY
    return TEXT_REMEDY if isinstance(dtype, nw.String | nw.Binary) else None
