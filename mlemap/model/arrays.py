"""Convert one entry of the data to finite floats, keeping the labels of its rows and columns."""

import datetime
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Complex, Real
from typing import TYPE_CHECKING

from mlemap.errors import DataError
from mlemap.model.frames import TEMPORAL_REMEDY, TEXT_REMEDY, FrameMetadata, Index, Labels, read_frame_metadata
from mlemap.model.labels import find_label_order

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]

_REAL_DTYPE_KINDS = "biuf"
_MISSING_VALUE_TYPE_NAMES = ("NoneType", "NAType")


class ShapeError(DataError):
    """An entry holds valid numbers, but in another shape than its name has in the model."""


@dataclass(frozen=True, eq=False)
class LabelledArray:
    """Finite floats. `values` may share memory with the caller's array, so a result that keeps it must copy it."""

    values: FloatArray
    index: Index | None = None
    column_labels: Labels | None = None
    stack_labels: tuple[Labels | None, ...] = ()  # Of each axis, if the array was stacked from labelled items.

    def unwrap(self) -> FloatArray | float:
        """Return the array, or a float if it has no dimensions."""
        return self.values if self.values.ndim else float(self.values)

    def get_labels(self, axis: int) -> Labels | None:
        """Return the labels along `axis`, or None if it has none."""
        if self.stack_labels:
            return self.stack_labels[axis]
        if axis == 0 and self.index is not None:
            return tuple(self.index.tolist())
        return self.column_labels if axis == self.values.ndim - 1 else None

    def align_axis(self, axis: int, name: str, expected: Labels | None, items: str) -> LabelledArray:
        """Return this array with `axis` in the order of `expected`, which are the labels of `items`."""
        order = find_label_order(name, self.get_labels(axis), expected, items)
        if order is None:
            return self
        values = self.values.take(order, axis=axis)
        if self.stack_labels:
            labels = (*self.stack_labels[:axis], expected, *self.stack_labels[axis + 1 :])
            return LabelledArray(values, stack_labels=labels)
        if axis == self.values.ndim - 1:
            return LabelledArray(values, self.index if axis else None, expected)
        return LabelledArray(values, None, self.column_labels)


def read_array(name: str, raw_value: object, dimensions: int, repeatable: bool = False) -> LabelledArray:
    """Return `raw_value` as an array with `dimensions` axes, or raise `DataError` naming `name`.

    If `repeatable` is true, a scalar may also be a constant column, which is how a data frame stores it.
    """
    array = _read_labelled_array(name, raw_value)
    values = array.values
    if dimensions == 0 and values.ndim == 1 and (values.size == 1 or (repeatable and (values == values[0]).all())):
        return LabelledArray(values[0, ...])
    if dimensions == 1 and values.shape[1:] == (1,):
        return LabelledArray(values[:, 0], array.index)
    if dimensions == 2 and values.ndim == 1:
        return replace(array, values=values[:, None])
    if values.ndim != dimensions:
        expected = (
            f"one number; for a column, write {name}[i] in the model",
            "a column of numbers",
            "a matrix",
            "a stack of matrices",
            "an array of four axes",
        )
        raise ShapeError(f"{name} has shape {values.shape}, but must be {expected[dimensions]}.")
    return array


def read_row(name: str, raw_value: object) -> LabelledArray:
    """Return one value for each column of a matrix, from a vector, a mapping by label, a row or a single number."""
    if isinstance(raw_value, Mapping):
        return LabelledArray(
            read_array(name, list(raw_value.values()), dimensions=1).values, column_labels=tuple(raw_value)
        )
    array = _read_labelled_array(name, raw_value)
    values = array.values
    if values.ndim == 0 or values.shape[:-1] == (1,):
        return LabelledArray(values.ravel(), column_labels=array.column_labels)
    if values.ndim == 1 or values.shape[1:] == (1,):
        return LabelledArray(values.ravel(), array.index)
    raise ShapeError(f"{name} has shape {values.shape}, but must be one row of numbers.")


def read_stack(name: str, items: Iterable[object], labels: Labels | None, dimensions: int) -> LabelledArray:
    """Return an array with `dimensions` axes from `items`, which lie along its first axis and have `labels`.

    Labelled items are put in the order of the first of them.
    """
    import numpy as np

    item_name = f"An entry of {name}"
    is_vector = dimensions == 2
    arrays = [read_row(item_name, item) if is_vector else read_array(item_name, item, dimensions - 1) for item in items]
    if len({array.values.shape for array in arrays}) != 1:
        raise ShapeError(f"{name} must have entries of one shape; got {[array.values.shape for array in arrays]}.")
    stack_labels = [labels]
    for axis in range(dimensions - 1):
        axis_labels = next(filter(None, (array.get_labels(axis) for array in arrays)), None)
        arrays = [array.align_axis(axis, item_name, axis_labels, f"first entry of {name}") for array in arrays]
        stack_labels.append(axis_labels)
    return LabelledArray(np.stack([array.values for array in arrays]), stack_labels=tuple(stack_labels))


def read_grid(name: str, raw_value: Iterable[float]) -> FloatArray:
    """Return a copy of the values of the constant `name` for `fit_path`."""
    try:
        array_like = raw_value if hasattr(raw_value, "__array__") else list(raw_value)
        return read_array(name, array_like, dimensions=1).values.copy()
    except (TypeError, DataError) as error:
        cause = f" {error}" if isinstance(error, DataError) else ""
        raise DataError(f"A path needs a list of numbers for {name}, such as [0.1, 1, 10].{cause}") from None


def _read_labelled_array(name: str, raw_value: object) -> LabelledArray:
    import numpy as np

    metadata = read_frame_metadata(name, raw_value)
    if isinstance(raw_value, list | tuple) and raw_value and hasattr(raw_value[0], "to_list"):
        return _stack_series(name, raw_value)
    values = _convert_to_floats(name, raw_value, metadata)
    if values.size == 0:
        raise DataError(f"{name} is empty.")
    # Fast path: a finite sum of squares implies that every entry is finite.
    flattened = values.ravel(order="K")
    if not np.isfinite(np.vdot(flattened, flattened)) and not np.isfinite(values).all():
        row = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0][0]
        location = f" in row {row} (from 0)" if values.ndim else ""
        raise DataError(f"{name} has a missing or infinite value{location}. Remove or fill it.")
    return LabelledArray(values, metadata.index, metadata.column_labels)


def _stack_series(name: str, rows: list[object] | tuple[object, ...]) -> LabelledArray:
    """Return a matrix from a list of series, one for each row, whose indexes are its column labels."""
    import numpy as np

    arrays = [read_array(name, row, dimensions=1) for row in rows]
    labels = None if arrays[0].index is None else tuple(arrays[0].index.tolist())
    aligned = [array.align_axis(0, f"A row of {name}", labels, f"columns of {name}").values for array in arrays]
    if len({row.size for row in aligned}) > 1:
        raise DataError(f"{name} must have rows of equal length.")
    return LabelledArray(np.stack(aligned), column_labels=labels)


def _convert_to_floats(name: str, raw_value: object, metadata: FrameMetadata) -> FloatArray:
    """Check the element types first, since NumPy casts dates, durations and numeric strings to floats."""
    import numpy as np

    try:
        if isinstance(raw_value, np.ma.MaskedArray) and np.ma.is_masked(raw_value):
            raise TypeError
        if metadata.is_numeric:
            return np.asarray(raw_value, dtype=float)
        array = np.asarray(raw_value)
        if array.size and array.dtype.kind not in _REAL_DTYPE_KINDS:
            element_types = dict.fromkeys(map(type, array.flat)) if array.dtype == object else [array.dtype.type]
            for element_type in element_types:
                _check_element_type(name, element_type)
        return array.astype(float, copy=False)
    except TypeError, ValueError, OverflowError:
        raise DataError(f"{name} must hold real numbers only, with none missing and in rows of equal length.") from None


def _check_element_type(name: str, element_type: type) -> None:
    """Raise `DataError` for a type that is not a number, and `TypeError` for complex and structured types."""
    import numpy as np

    if issubclass(element_type, datetime.date | datetime.time | datetime.timedelta | np.datetime64 | np.timedelta64):
        raise DataError(f"{name} must hold real numbers, but holds {TEMPORAL_REMEDY}.")
    if issubclass(element_type, str | bytes):
        raise DataError(f"{name} must hold real numbers, but holds {TEXT_REMEDY}.")
    is_missing = element_type.__name__ in _MISSING_VALUE_TYPE_NAMES
    if not is_missing and not hasattr(element_type, "__float__"):
        raise DataError(f"{name} must hold real numbers, but holds a value of type {element_type.__name__}.")
    is_complex = issubclass(element_type, Complex) and not issubclass(element_type, Real)
    if is_complex or issubclass(element_type, np.void):
        raise TypeError(element_type)
