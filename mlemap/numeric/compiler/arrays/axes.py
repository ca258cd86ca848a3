"""Named axes, and the alignment of arrays that are indexed by them.

Every array has a leading batch dimension, which may have length 1, and then one dimension for each of its axes.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from math import prod

import numpy as np
from scipy import sparse

type Axes = tuple[Axis, ...]

_SERIAL_NUMBERS = count()


@dataclass(frozen=True, eq=False)
class Axis:
    """An index with `size` values, compared by identity.

    A *label axis* has a `parent`, and `codes` gives its value at each value of the parent. An array on a label axis
    has one entry for each level, and is gathered to the rows only when it meets an array on the parent.
    """

    size: int
    parent: Axis | None = None
    codes: np.ndarray = field(default_factory=lambda: np.arange(0), repr=False)
    serial_number: int = field(default_factory=lambda: next(_SERIAL_NUMBERS))

    @cached_property
    def level_counts(self) -> np.ndarray:
        """The number of rows at each level of a label axis."""
        return np.bincount(self.codes, minlength=self.size).astype(float)

    @cached_property
    def _membership(self) -> sparse.csc_array:
        row_count = self.codes.size
        return sparse.csc_array((np.ones(row_count), self.codes, np.arange(row_count + 1)), (self.size, row_count))

    def sum_by_level(self, array: np.ndarray) -> np.ndarray:
        """Sum the last dimension of `array`, which runs over the parent, within each level."""
        rows = array.reshape(-1, self.codes.size)
        totals = np.bincount(self.codes, rows[0], self.size) if len(rows) == 1 else (self._membership @ rows.T).T
        return totals.reshape(*array.shape[:-1], self.size)


def join_axes(*groups: Iterable[Axis]) -> Axes:
    """Return the axes of a function of arrays on each of `groups`, with the longest last.

    A label axis gives way to its parent if the parent, or another of its labels, is present.
    """
    axes = dict.fromkeys(axis for group in groups for axis in group)
    roots = [axis.parent or axis for axis in axes]
    joined = {root if roots.count(root) > 1 else axis for axis, root in zip(axes, roots, strict=True)}
    return tuple(sorted(joined, key=lambda axis: (axis.size, axis.serial_number)))


def remove_axes(axes: Axes, removed: Axes) -> Axes:
    """Return `axes` without `removed` and their label axes."""
    return tuple(axis for axis in axes if axis not in removed and axis.parent not in removed)


def get_shape(axes: Axes) -> tuple[int, ...]:
    return tuple(axis.size for axis in axes)


def count_entries(axes: Iterable[Axis]) -> int:
    return prod(axis.size for axis in axes)


class Renaming:
    """A substitution of axes. A label axis of a replaced parent is replaced by the same label of the new parent."""

    def __init__(self, replacements: Mapping[Axis, Axis]) -> None:
        self._replacements = dict(replacements)

    @classmethod
    def create_fresh(cls, axes: Axes) -> Renaming:
        """Return the substitution of a new axis for each of `axes`."""
        return cls({axis: Axis(axis.size) for axis in axes})

    def rename_axes(self, axes: Axes) -> Axes:
        for axis in axes:
            if axis not in self._replacements and axis.parent is not None and axis.parent in self._replacements:
                self._replacements[axis] = Axis(axis.size, self._replacements[axis.parent], axis.codes)
        return tuple(self._replacements.get(axis, axis) for axis in axes)


class Alignment:
    """Converts an array on the axes `source` to one that broadcasts against arrays on `target`."""

    def __init__(self, source: Axes, target: Axes) -> None:
        self._gathers = [(position, axis.codes) for position, axis in enumerate(source, 1) if axis not in target]
        gathered = [axis if axis in target else axis.parent for axis in source]
        self._order = (0, *(gathered.index(axis) + 1 for axis in target if axis in gathered))
        self._expansion = (slice(None), *(slice(None) if axis in gathered else None for axis in target))
        self._is_identity = source == target

    def __call__(self, array: np.ndarray) -> np.ndarray:
        if self._is_identity:
            return array
        for position, codes in self._gathers:
            array = array.take(codes, axis=position)
        return array.transpose(self._order)[self._expansion]


def broadcast_to_axes(array: np.ndarray, axes: Axes) -> np.ndarray:
    """Return a view of an aligned `array` with the full length in each of `axes`."""
    shape = (len(array), *get_shape(axes))
    return array if array.shape == shape else np.broadcast_to(array, shape)


def expand_array(array: np.ndarray, source: Axes, target: Axes) -> np.ndarray:
    """Return `array`, which is on the axes `source`, with one entry for each point of `target`."""
    return broadcast_to_axes(Alignment(source, target)(array), target)
