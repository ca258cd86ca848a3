"""Sums of products of arrays over named axes: Einstein summation, extended to label axes and to 0·∞ = 0."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import isnan
from string import ascii_letters

import numpy as np

from mlemap.numeric.compiler.arrays.axes import (
    Alignment,
    Axes,
    Axis,
    broadcast_to_axes,
    count_entries,
    get_shape,
    join_axes,
)
from mlemap.numeric.compiler.arrays.einsum import contract_in_pairs

type Plan = Callable[[Sequence[np.ndarray]], np.ndarray]

MAX_DIRECT_ENTRY_COUNT = 3000  # Up to this many terms, one loop is faster than a sequence of matrix products.
CHUNK_LENGTH = 2048  # An intermediate array that is larger than the operands is built for this many rows at a time.
MIN_ENTRIES_PER_LEVEL = 5000  # Above this, a loop over the levels is faster than a gather to the rows.
FINITE_INFINITY = 1e300  # Stands for ∞ where a product has an exact zero.
INFINITY_THRESHOLD = 1e250


class Contraction:
    """The sum of the product of arrays on `operand_axes`, over the points of `domain` that map to each of `output`.

    A label axis takes its value from its parent if that is in `domain`, and otherwise runs over the levels.
    """

    def __init__(self, operand_axes: Sequence[Axes], domain: Axes, output: Axes) -> None:
        self._plan = _build_plan(list(operand_axes), domain, output)

    def __call__(self, operands: Sequence[np.ndarray]) -> np.ndarray:
        result = self._plan(operands)
        if len(operands) > 1 and isnan(result.sum()):
            result = self._plan([np.clip(operand, -FINITE_INFINITY, FINITE_INFINITY) for operand in operands])
            result = np.where(np.abs(result) > INFINITY_THRESHOLD, result * np.inf, result)
        return result


def _build_plan(operand_axes: list[Axes], domain: Axes, output: Axes) -> Plan:
    labels = [axis for axes in (output, *operand_axes) for axis in axes if axis.parent in domain]
    if not labels:
        return _plan_einsum(operand_axes, domain, output)
    label = labels[0]
    other_labels = [axis for axis in labels if axis.parent is label.parent and axis is not label]
    if other_labels:
        return _plan_gather(operand_axes, domain, output, other_labels[0])
    has_rows = any(label.parent in axes for axes in (*operand_axes, output))
    if has_rows and _is_loop_faster(operand_axes, output, label):
        return _plan_loop(operand_axes, domain, output, label)
    if label.parent in output:
        return _plan_gather(operand_axes, domain, output, label)
    return _plan_level_sums(operand_axes, domain, output, label)


def _replace_axis(axes: Axes, old: Axis | None, new: Axis | None) -> Axes:
    replaced = (new if axis is old else axis for axis in axes)
    return tuple(axis for axis in replaced if axis is not None)


def _plan_gather(operand_axes: list[Axes], domain: Axes, output: Axes, label: Axis) -> Plan:
    """Expand each operand on `label` to one entry for each row."""
    row_axes = [_replace_axis(axes, label, label.parent) for axes in operand_axes]
    alignments = list(map(Alignment, operand_axes, row_axes, strict=True))
    plan = _build_plan(row_axes, domain, output)
    return lambda operands: plan([align(operand) for align, operand in zip(alignments, operands, strict=True)])


def _split_row_operands(operand_axes: list[Axes], output: Axes, rows: Axis | None) -> tuple[list[int], Axes, Axes]:
    """Return the positions of the operands on `rows`, their axes, and those of them that the rest of the sum needs."""
    positions = [position for position, axes in enumerate(operand_axes) if rows in axes]
    row_axes = tuple(dict.fromkeys(axis for position in positions for axis in operand_axes[position]))
    other_axes = {axis for axes in (*operand_axes, output) if rows not in axes for axis in axes}
    other_axes |= {axis.parent for axis in other_axes if axis.parent not in (None, rows)}
    return positions, row_axes, tuple(axis for axis in row_axes if axis in other_axes)


def _is_loop_faster(operand_axes: list[Axes], output: Axes, label: Axis) -> bool:
    """Return whether a pass over the rows would build an array larger than the operands, with few levels."""
    if label.parent in output:
        row_width = max(count_entries(axes) for axes in operand_axes if label in axes) // label.size
    else:
        row_width = count_entries(_split_row_operands(operand_axes, output, label.parent)[2])
    entry_count = row_width * label.codes.size
    largest_size = max(count_entries(axes) for axes in (*operand_axes, output) if label.parent in axes)
    return entry_count > max(largest_size, MIN_ENTRIES_PER_LEVEL * label.size)


def _plan_level_sums(operand_axes: list[Axes], domain: Axes, output: Axes, label: Axis) -> Plan:
    """Sum the operands on the rows within each level, and contract the result with the other operands."""
    rows = label.parent
    assert rows is not None
    positions, row_axes, kept_axes = _split_row_operands(operand_axes, output, rows)
    other_positions = [position for position in range(len(operand_axes)) if position not in positions]
    row_domain = join_axes(axis.parent if axis.parent in domain else axis for axis in row_axes)
    if any(axis.parent in domain for axis in row_axes):  # The labels of another axis must be resolved first.
        other_label = next(axis for axis in row_axes if axis.parent in domain)
        return _plan_gather(operand_axes, domain, output, other_label)
    level_domain = (label, *(axis for axis in domain if axis in kept_axes or axis not in (*row_domain, rows)))
    level_axes = [(*kept_axes, label), *(operand_axes[position] for position in other_positions)]
    level_plan = _build_plan(level_axes, level_domain, output)
    if not positions:
        return lambda operands: level_plan([label.level_counts[None], *operands])
    row_plan = _build_plan([operand_axes[position] for position in positions], row_domain, (*kept_axes, rows))

    def contract_operands(operands: Sequence[np.ndarray]) -> np.ndarray:
        totals = label.sum_by_level(row_plan([operands[position] for position in positions]))
        return level_plan([totals, *(operands[position] for position in other_positions)])

    return contract_operands


def _plan_loop(operand_axes: list[Axes], domain: Axes, output: Axes, label: Axis) -> Plan:
    """Contract the rows of each level separately."""
    steps = []
    for level in np.flatnonzero(label.level_counts):
        rows = np.flatnonzero(label.codes == level)
        level_rows = Axis(rows.size)
        selections = {label: level, label.parent: rows}
        indices = [(slice(None), *(selections.get(axis, slice(None)) for axis in axes)) for axes in operand_axes]
        output_index = (slice(None), *(selections.get(axis, slice(None)) for axis in output))
        level_domain, level_output, *level_axes = (
            _replace_axis(_replace_axis(axes, label, None), label.parent, level_rows)
            for axes in (domain, output, *operand_axes)
        )
        steps.append((indices, output_index, _build_plan(level_axes, level_domain, level_output)))

    def contract_operands(operands: Sequence[np.ndarray]) -> np.ndarray:
        result = np.zeros((max(map(len, operands)), *get_shape(output)))
        for indices, output_index, plan in steps:
            result[output_index] += plan([operand[index] for operand, index in zip(operands, indices, strict=True)])
        return result

    return contract_operands


def _plan_einsum(operand_axes: list[Axes], domain: Axes, output: Axes) -> Plan:
    """Contract operands that have no label axis with a parent in `domain`."""
    used_axes = tuple(dict.fromkeys(axis for axes in operand_axes for axis in axes))
    multiplicity = count_entries(axis for axis in domain if axis not in used_axes and axis not in output)
    kept_axes = tuple(axis for axis in output if axis in used_axes)
    if len(kept_axes) == len(used_axes):
        alignments = [Alignment(axes, kept_axes) for axes in operand_axes]

        def contract_operands(operands: Sequence[np.ndarray]) -> np.ndarray:
            aligned = (align(operand) for align, operand in zip(alignments, operands, strict=True))
            return reduce(_multiply_arrays, aligned)
    else:
        contract_operands = _Einsum(operand_axes, used_axes, kept_axes)
    if multiplicity == 1 and kept_axes == output:
        return contract_operands
    align_output = Alignment(kept_axes, output)
    return lambda operands: broadcast_to_axes(align_output(multiplicity * contract_operands(operands)), output)


def _multiply_arrays(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the product. If `first` is the single number 1, as the adjoint of a term often is, make no copy."""
    return second if first.size == 1 and first.item() == 1 else first * second


class _Einsum:
    """A call of `numpy.einsum`, by matrix products if it is large, and in chunks if they would use much memory."""

    def __init__(self, operand_axes: list[Axes], used_axes: Axes, output: Axes) -> None:
        letters = dict(zip(used_axes, ascii_letters[1:], strict=False))
        *inputs, result = ("a" + "".join(letters[axis] for axis in axes) for axes in (*operand_axes, output))
        self._inputs = tuple(inputs)
        self._output = result
        self._subscripts = f"{','.join(inputs)}->{result}"
        self._operand_axes = operand_axes
        self._entry_count = count_entries(used_axes) if len(operand_axes) > 1 else 0
        self._chunked_axis = None
        longest = max((axis for axis in used_axes if axis not in output), key=lambda axis: axis.size)
        exceeds_operands = self._entry_count > max(map(count_entries, operand_axes))
        if longest.size > CHUNK_LENGTH and exceeds_operands and sum(longest in axes for axes in operand_axes) > 2:
            self._chunked_axis = longest

    def __call__(self, operands: Sequence[np.ndarray]) -> np.ndarray:
        if self._entry_count * max(map(len, operands)) <= MAX_DIRECT_ENTRY_COUNT:
            return np.einsum(self._subscripts, *operands)
        if self._chunked_axis is None:
            return self._multiply_in_pairs(operands)
        starts = range(0, self._chunked_axis.size, CHUNK_LENGTH)
        return reduce(np.add, (self._multiply_in_pairs(self._select_chunk(operands, start)) for start in starts))

    def _select_chunk(self, operands: Sequence[np.ndarray], start: int) -> list[np.ndarray]:
        chunk = slice(start, start + CHUNK_LENGTH)
        return [
            operand[:, *(chunk if axis is self._chunked_axis else slice(None) for axis in axes)]
            for operand, axes in zip(operands, self._operand_axes, strict=True)
        ]

    def _multiply_in_pairs(self, operands: Sequence[np.ndarray]) -> np.ndarray:
        return contract_in_pairs(self._inputs, self._output, operands)
