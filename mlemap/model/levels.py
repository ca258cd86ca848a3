"""Read columns of labels, and encode them as positions among their levels."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING

from mlemap.errors import DataError
from mlemap.model.frames import Index, Labels, read_category_metadata
from mlemap.model.labels import format_labels

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

type CodeArray = NDArray[np.intp]

BINARY_LEVELS = (0, 1)


@dataclass(frozen=True, eq=False)
class LabelArray:
    """Labels, as `positions` in their `distinct` values. `categories` are the levels that the column declares."""

    distinct: Labels
    positions: CodeArray
    categories: Labels | None
    index: Index | None

    def encode_labels(self, name: str, levels: Labels, source: str | None = None) -> CodeArray:
        """Return the position of each label in `levels`, from 0. Raises `DataError` if one is not among them.

        `source` names the column that the levels come from, if that is not `name`.
        """
        import numpy as np

        codes = {level: code for code, level in enumerate(levels)}
        if unknown := [label for label in self.distinct if label not in codes]:
            raise DataError(
                f"{name} has the label {unknown[0]!r}, which is not one of the levels {format_labels(levels)}."
                f" {describe_level_declaration(source or name)}"
            )
        return np.array([codes[label] for label in self.distinct], dtype=np.intp)[self.positions]


def describe_level_declaration(name: str) -> str:
    return f"To include a level that has no rows, pass the data as pandas.Categorical({name}, categories=[…])."


def read_labels(name: str, raw_value: object, axis_count: int) -> LabelArray:
    """Return the labels in `raw_value`, which must be integers or strings, in an array with `axis_count` axes."""
    import numpy as np

    categories, index = read_category_metadata(name, raw_value)
    # NumPy would convert a list of numbers and strings to strings.
    array = np.asarray(raw_value, dtype=object if isinstance(raw_value, list | tuple) else None)
    if axis_count == 1 and array.shape[1:] == (1,):
        array = array[:, 0]
    elif axis_count == 0 and array.size == 1:
        array = array.reshape(())
    if array.ndim != axis_count or not array.size:
        expected = ("one label", "a column of labels", "a matrix of labels")[axis_count]
        raise DataError(f"{name} has shape {array.shape}, but must be {expected}.")
    try:
        if np.ma.is_masked(raw_value):
            raise TypeError
        distinct, positions = _find_distinct(array)
    except TypeError:
        raise DataError(f"{name} must hold labels of one type, integers or strings, with none missing.") from None
    is_declared = categories is not None
    return LabelArray(
        tuple(_convert_label(name, label, is_declared) for label in distinct), positions, categories, index
    )


def _find_distinct(array: np.ndarray) -> tuple[list, CodeArray]:
    """Return the sorted distinct items of `array`, and the position of each item among them."""
    import numpy as np

    if array.dtype != object:
        distinct = np.unique(array)
        return list(distinct), np.searchsorted(distinct, array)
    items = sorted(set(array.flat))  # Hashing is much faster than NumPy's sort of Python objects.
    codes = {item: code for code, item in enumerate(items)}
    return items, np.fromiter(map(codes.__getitem__, array.flat), np.intp, array.size).reshape(array.shape)


def _convert_label(name: str, label: object, is_declared: bool) -> object:
    """Return `label` as a Python string, Boolean or integer. A declared category may have any type."""
    import numpy as np

    if isinstance(label, np.str_ | np.bool_ | np.number) and not isinstance(label, np.timedelta64):
        label = label.item()
    if label is None or label != label:
        raise DataError(f"{name} has a missing label. Remove or fill it.")
    if is_declared or isinstance(label, str | bool):
        return label
    if isinstance(label, Real) and float(label).is_integer():
        return int(float(label)) if isinstance(label, float) else label
    raise DataError(
        f"{name} must hold labels, which are integers or strings; got {label!r}. Convert it to a categorical column."
    )


def find_levels(columns: Mapping[str, LabelArray]) -> Labels:
    """Return the levels that `columns` share: their declared categories, or else their sorted distinct labels."""
    declared = {column.categories for column in columns.values() if column.categories is not None}
    names = " and ".join(columns)
    if len(declared) > 1:
        raise DataError(f"{names} select from the same array, so they must have the same categories, in one order.")
    if declared:
        return declared.pop()
    try:
        return tuple(sorted({label for column in columns.values() for label in column.distinct}))  # type: ignore[type-var]
    except TypeError:
        raise DataError(f"{names} select from the same array, so their labels must have one type.") from None
