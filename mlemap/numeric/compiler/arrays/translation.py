"""Translate the scalar expressions of a model, on given data, to nodes."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np
import sympy as sp

from mlemap.model.bound_values import BoundValues
from mlemap.model.dimensions import Dimension
from mlemap.numeric.compiler.arrays.axes import Axis
from mlemap.numeric.compiler.arrays.matrices import MatrixTranslator
from mlemap.numeric.compiler.arrays.nodes import Constant, LogSumExp, Node, Selection
from mlemap.numeric.compiler.arrays.operations import (
    add_nodes,
    apply_function,
    apply_unary,
    choose_item,
    combine_linearly,
    create_index,
    create_number,
    create_range,
    fold_constants,
    multiply_nodes,
    select_entries,
)
from mlemap.numeric.compiler.codegen import stabilize_expression
from mlemap.numeric.parameterizations import CholeskyFactor, ParameterLayout
from mlemap.symbolic.array_nodes import Level, ListEntry, get_level_key
from mlemap.symbolic.nodes import Dot, Scalar
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import map_arguments

type Scope = Mapping[sp.Symbol, Constant]  # The 0-based value of each index.

EXPRESSION_CACHE_SIZE = 4096
_OPAQUE_TYPES = (sp.Indexed, sp.Sum, sp.Determinant, sp.Trace, Dot, Scalar, Level, ListEntry)


@lru_cache(maxsize=EXPRESSION_CACHE_SIZE)
def stabilize_scalars(expr: sp.Expr) -> tuple[sp.Expr, dict[sp.Symbol, sp.Expr]]:
    """Return a numerically stable form of `expr`, and the entry, sum or matrix function that each placeholder hides."""
    placeholders: dict[sp.Expr, sp.Symbol] = {}

    def mask_opaque_parts(part: sp.Basic) -> sp.Basic:
        if not isinstance(part, _OPAQUE_TYPES):
            return map_arguments(mask_opaque_parts, part)
        signs = {}
        if isinstance(part, sp.Indexed):
            signs = {sign: True for sign in ("positive", "nonnegative") if getattr(part, f"is_{sign}")}
        return placeholders.setdefault(part, sp.Dummy(real=True, **signs))

    return stabilize_expression(mask_opaque_parts(expr)), {
        placeholder: part for part, placeholder in placeholders.items()
    }


class Translator:
    """Builds nodes, and shares those of equal expressions.

    The simplices among `normalized_names` are divided by their sums; the others are used as stored. `build_kink`
    returns the absolute value of a node that depends on θ.
    """

    def __init__(
        self,
        layout: ParameterLayout,
        values: BoundValues,
        normalized_names: Collection[str] = (),
        build_kink: Callable[[Node], Node] = lambda node: apply_unary(sp.Abs, node),
    ) -> None:
        self._layout = layout
        self._values = values
        self._normalized_names = normalized_names
        self._build_kink = build_kink
        self._dimension_indices: dict[Dimension, Constant] = {}
        self._label_indices: dict[tuple[str, Axis], Constant] = {}
        self._hidden_parts: dict[sp.Symbol, sp.Expr] = {}
        self._nodes: dict[tuple[sp.Expr, frozenset[tuple[sp.Symbol, Constant]]], Node] = {}

    def create_scope(self, dimensions: Iterable[Dimension]) -> dict[sp.Symbol, Constant]:
        """Return the scope in which the index of each of `dimensions` runs over that dimension's axis."""
        scope = {}
        for dimension in dimensions:
            if dimension not in self._dimension_indices:
                self._dimension_indices[dimension] = self.create_full_index(dimension.size)
            scope[dimension.index] = self._dimension_indices[dimension]
        return scope

    def create_full_index(self, size: sp.Expr) -> Constant:
        """Return the index along a new axis of this `size`."""
        return create_range(Axis(self.get_size(size)))

    def get_size(self, size: sp.Expr) -> int:
        return int(size) if size.is_Integer else self._values.sizes[size.name]

    def translate_expression(self, expr: sp.Expr, scope: Scope) -> Node:
        """Return the node for a scalar expression of the model."""
        stable_expr, hidden_parts = stabilize_scalars(expr)
        self._hidden_parts |= hidden_parts
        return self._translate_stable(stable_expr, scope)

    def select_variable(self, name: str, indices: Sequence[Constant]) -> Node:
        """Return the entries of a parameter or a datum."""
        if name not in self._layout.slices:
            return select_entries(np.asarray(self._values[name], dtype=float), indices)
        entries = self.select_coordinates(name, indices)
        if name not in self._normalized_names:
            return entries
        return multiply_nodes([entries, apply_unary(sp.Pow, self.sum_last_axis(name, indices[:-1]), -1)])

    def select_coordinates(self, name: str, indices: Sequence[Constant]) -> Selection:
        """Return the coordinates of θ that correspond to entries of a parameter."""
        return Selection(name, select_entries(self._layout.get_indices(name), indices))

    def sum_last_axis(self, name: str, leading_indices: Sequence[Constant]) -> Node:
        """Return the sum of the coordinates of a parameter along its last axis."""
        index = create_range(Axis(self.get_shape(name)[-1]))
        return multiply_nodes([self.select_coordinates(name, [*leading_indices, index])], index.axes)

    def get_shape(self, name: str) -> tuple[int, ...]:
        if name in self._layout.slices:
            return self._layout.parameterizations[name].shape
        return np.shape(self._values[name])

    def has_cholesky_factor(self, name: str) -> bool:
        """Return whether `name` is stored as a Cholesky factor, or is a known matrix that has one."""
        if name in self._layout.slices:
            return isinstance(self._layout.parameterizations[name], CholeskyFactor)
        value = np.asarray(self._values[name])
        is_symmetric = value.ndim > 1 and np.array_equal(value, value.mT)
        return is_symmetric and bool(np.linalg.eigvalsh(value).min() > 0)

    def select_cholesky_factor(self, name: str, indices: Sequence[Constant]) -> Node:
        """Return entries of the Cholesky factor of a matrix. Those above the diagonal are arbitrary."""
        if name in self._layout.slices:
            return self.select_coordinates(name, indices)
        return select_entries(np.linalg.cholesky(self._values[name]), indices)

    def translate_indices(self, quantity: sp.Expr, scope: Scope) -> list[Constant]:
        """Return the indices of a name, which may have none."""
        indices = quantity.indices if isinstance(quantity, sp.Indexed) else ()
        return [self._translate_index(index, scope) for index in indices]

    def _translate_index(self, index: sp.Expr, scope: Scope) -> Constant:
        if index.is_Integer:
            return create_index(int(index) - 1)
        if not isinstance(index, Level):
            return scope[index]
        name = get_symbol_name(index.label)
        codes = select_entries(
            np.asarray(self._values[get_level_key(name)]), self.translate_indices(index.label, scope)
        )
        if len(codes.axes) != 1 or codes.axes[0].parent is not None:
            return codes
        (rows,) = codes.axes
        if (name, rows) not in self._label_indices:
            label_axis = Axis(self.get_size(index.level_count), rows, codes.value[0])
            self._label_indices[name, rows] = create_range(label_axis)
        return self._label_indices[name, rows]

    def _translate_stable(self, expr: sp.Expr, scope: Scope) -> Node:
        expr = self._hidden_parts.get(expr, expr)
        key = (expr, frozenset(scope.items()))
        if key not in self._nodes:
            self._nodes[key] = self._build_node(expr, scope)
        return self._nodes[key]

    def _build_node(self, expr: sp.Expr, scope: Scope) -> Node:
        if isinstance(expr, _OPAQUE_TYPES) or expr.is_Symbol:
            return self._build_atom(expr, scope)
        if expr.is_number:
            return create_number(float(expr))
        if isinstance(expr, sp.log) and (node := self._build_logarithm(expr.args[0], scope)):
            return node
        if expr.is_Add:
            return add_nodes(*(self._translate_stable(term, scope) for term in expr.args))
        if expr.is_Mul:
            return multiply_nodes([self._translate_stable(factor, scope) for factor in expr.args])
        operands = [None if argument.is_number else self._translate_stable(argument, scope) for argument in expr.args]
        match expr, operands:
            case sp.Abs(), [Node() as argument] if argument.names:
                return self._build_kink(argument)
            case sp.Pow(), [Node() as base, Node() as exponent] if exponent.names:
                return apply_unary(sp.exp, multiply_nodes([exponent, apply_unary(sp.log, base)]))
        return apply_function(expr, operands)

    def _build_atom(self, expr: sp.Expr, scope: Scope) -> Node:
        matrices = MatrixTranslator(self, scope)
        match expr:
            case sp.Sum():
                inner_scope, axes = self._bind_indices(expr, scope)
                return multiply_nodes([self.translate_expression(expr.function, inner_scope)], axes)
            case ListEntry():
                items = [self.translate_expression(item, scope) for item in expr.items]
                return choose_item(self._translate_index(expr.index, scope), items)
            case Dot(args=(row, vector, size)):
                index = self.create_full_index(size)
                factors = [
                    self.select_variable(get_symbol_name(part), [*self.translate_indices(part, scope), index])
                    for part in (row, vector)
                ]
                return multiply_nodes(factors, index.axes)
            case Scalar(args=(matrix,)) | sp.Trace(args=(matrix,)):
                return matrices.build_trace(matrix)
            case sp.Determinant(args=(matrix,)):
                return apply_unary(sp.exp, matrices.build_log_determinant(matrix))
        if isinstance(expr, Level) or expr in scope:
            index = self._translate_index(expr, scope)
            return Constant(index.value + 1.0, index.axes)
        name = get_symbol_name(expr)
        if name in self._layout.slices or name in self._values:
            return self.select_variable(name, self.translate_indices(expr, scope))
        return create_number(self.get_size(expr))

    def _build_logarithm(self, argument: sp.Expr, scope: Scope) -> Node | None:
        """Return log(`argument`) if it has a form that avoids overflow."""
        match self._hidden_parts.get(argument):
            case sp.Indexed() as entry if (name := get_symbol_name(entry)) in self._normalized_names:
                indices = self.translate_indices(entry, scope)
                parts = [(1, self.select_coordinates(name, indices)), (-1, self.sum_last_axis(name, indices[:-1]))]
                return combine_linearly((sign, apply_unary(sp.log, node)) for sign, node in parts)
            case sp.Determinant(args=(matrix,)):
                return MatrixTranslator(self, scope).build_log_determinant(matrix)
            case sp.Sum(function=sp.exp(args=(exponent,)), limits=(_,)) as total:
                inner_scope, (axis,) = self._bind_indices(total, scope)
                exponents = self.translate_expression(exponent, inner_scope)
                return fold_constants(LogSumExp(exponents, axis)) if axis in exponents.axes else None
        return None

    def _bind_indices(self, total: sp.Sum, scope: Scope) -> tuple[Scope, tuple[Axis, ...]]:
        """Return the scope of the term of `total`, and the new axes in it. Each index runs from 1."""
        indices = {index: self.create_full_index(size) for index, _, size in total.limits}
        return {**scope, **indices}, tuple(index.axes[0] for index in indices.values())
