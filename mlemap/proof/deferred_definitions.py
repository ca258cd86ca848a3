"""The definitions that the checker expands only in the steps that need them.

A step that holds for an arbitrary design matrix holds for the stacked one, so its cost is independent of the number of
predictors. Only derived results have such definitions: no typed or LaTeX line can build their nodes.
"""

from collections.abc import Mapping, Sequence

import sympy as sp

from mlemap.errors import ModelError
from mlemap.symbolic.algebra.matrices import build_matrix_entry, convert_to_index_notation
from mlemap.symbolic.block_nodes import BlockArray, BlockDiagonal, Column, OpaqueSymbol, RowMatrix
from mlemap.symbolic.nodes import build_reduction
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import depends_on, get_free_names, map_arguments, substitute

type BlockByIndex = dict[sp.Symbol, int]  # The number of the block that each summation index ranges over.


class DeferredDefinitions:
    """The opaque scalars, the stacked arrays and their sizes among the `definitions` of a derivation in `variables`."""

    def __init__(self, definitions: Mapping[sp.Basic, sp.Basic], variables: Sequence[sp.Basic]) -> None:
        self._variables = variables
        self._scalars: dict[sp.Basic, sp.Basic] = {}
        self._arrays: dict[str, sp.MatrixExpr] = {}
        self._block_names: set[str] = set()  # Of the blocks of the stacked variables.
        self._block_sizes: dict[sp.Expr, tuple[sp.Expr, ...]] = {}  # By the symbol for their total.
        for name, value in definitions.items():
            if (array := _get_block_array(name, value)) is not None:
                size = name.cols if isinstance(value, RowMatrix) else name.rows
                if self._block_sizes.setdefault(size, array.block_sizes) != array.block_sizes:
                    raise ModelError(f"The blocks of {name} differ in size from those of another array of size {size}.")

    def add_definition(self, name: sp.Basic, value: sp.Basic) -> bool:
        """Store `name = value` if it is of a deferred kind, and return whether it is."""
        if depends_on(value, self._variables):  # As an opaque name, it would pass for a constant.
            return False
        if isinstance(name, OpaqueSymbol):
            self._scalars[name] = value
        elif (array := _get_block_array(name, value)) is not None:
            self._arrays[name.name] = value
            if name in self._variables:
                self._block_names |= set(map(_get_block_name, array.args))
        else:
            return name in self._block_sizes and value == sp.Add(*self._block_sizes[name])
        return True

    def expand_sides(self, left: sp.Basic, right: sp.Basic) -> sp.Tuple:
        """Expand each scalar that only one side has, and the arrays if they meet a stacked variable's block."""
        sides = sp.Tuple(left, right)
        scalars = {name: value for name, value in self._scalars.items() if left.has(name) != right.has(name)}
        expanded = substitute(sides, scalars) if scalars else sides
        names = get_free_names(sides) if self._arrays else frozenset()
        if names.isdisjoint(self._block_names) or names.isdisjoint(self._arrays):
            return expanded
        return self._split_sums(convert_to_index_notation(expanded), {})

    def _split_sums(self, expr: sp.Basic, block_by_index: BlockByIndex) -> sp.Basic:
        """Return `expr`, which is in index notation, with each sum over a stacked axis split into its blocks."""
        if isinstance(expr, sp.Indexed) and get_symbol_name(expr) in self._arrays:
            return self._build_block_entry(expr, block_by_index)
        if expr in block_by_index:
            raise ModelError("An array that has no blocks is combined with a stacked one.")
        is_single_sum = isinstance(expr, sp.Sum) and len(expr.limits) == 1 and expr.limits[0][1] == 1
        if not is_single_sum or expr.limits[0][2] not in self._block_sizes:
            return map_arguments(lambda argument: self._split_sums(argument, block_by_index), expr)
        ((index, _, total_size),) = expr.limits
        terms = []
        for number, size in enumerate(self._block_sizes[total_size]):
            term = self._split_sums(expr.function, block_by_index | {index: number})
            terms.append(term if size == 1 or term == 0 else build_reduction(sp.Sum, term, (index, 1, size)))
        return sp.Add(*terms)

    def _build_block_entry(self, entry: sp.Indexed, block_by_index: BlockByIndex) -> sp.Expr:
        array = self._arrays[get_symbol_name(entry)]
        indices = list(entry.indices)
        if isinstance(array, sp.Transpose):
            array, indices = array.arg, indices[::-1]
        if isinstance(array, RowMatrix):
            array = substitute(array.args[0], {array.args[1][0]: indices.pop(0)})
        if not all(index in block_by_index for index in indices):
            raise ModelError(f"{entry.base} is stacked, so it can be compared with its blocks only inside a product.")
        number, *other_numbers = {block_by_index[index] for index in indices}
        if isinstance(array, BlockDiagonal) and other_numbers:
            return sp.S.Zero
        block = array.args[number]
        return build_matrix_entry(block, indices[0], indices[-1]) if block.is_Matrix else block


def _get_block_name(block: sp.Expr) -> str:
    return get_symbol_name(block.args[0] if isinstance(block, Column) else block)


def _get_block_array(name: sp.Basic, value: sp.Basic) -> BlockArray | None:
    """Return the blocks of `value`, or of each of its rows or columns, if it defines the matrix `name` by blocks."""
    is_transposed = isinstance(value, sp.Transpose) and isinstance(value.arg, RowMatrix)
    rows = value.arg if is_transposed else value
    array = rows.args[0] if isinstance(rows, RowMatrix) else rows
    return array if isinstance(name, sp.MatrixSymbol) and isinstance(array, BlockArray) else None
