"""Constructors of nodes that fold constants, and that move a sum over the rows onto the data where that is exact."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
import sympy as sp

from mlemap.numeric.compiler.arrays.axes import Alignment, Axes, Axis, broadcast_to_axes, get_shape, join_axes
from mlemap.numeric.compiler.arrays.contraction import Contraction
from mlemap.numeric.compiler.arrays.nodes import (
    FUNCTION_CACHE_SIZE,
    Constant,
    Elementwise,
    LinearCombination,
    Node,
    Point,
    Product,
    ScalarFunction,
)

type WeightedNode = tuple[float, Node]


def create_number(value: float) -> Constant:
    return Constant(np.array([value], dtype=float))


def create_range(axis: Axis) -> Constant:
    """Return the 0-based index along `axis`."""
    return Constant(np.arange(axis.size)[None], (axis,))


def create_index(position: int) -> Constant:
    """Return a single 0-based index."""
    return Constant(np.array([position]))


def is_full_index(index: Constant) -> bool:
    """Return whether `index` is the position along one axis."""
    return len(index.axes) == 1 and np.array_equal(index.value[0], np.arange(index.axes[0].size))


def fold_constants(node: Node) -> Node:
    """Return `node`, or its value if its inputs are constants."""
    values = [source.value for source in node.inputs if isinstance(source, Constant)]
    if len(values) < len(node.inputs):
        return node
    return Constant(node.evaluate(values, Point(np.empty((1, 0)))), node.axes)


def select_entries(array: np.ndarray, indices: Sequence[Constant]) -> Constant:
    """Return array[*indices]. If the indices run over distinct axes in full, the result is a view."""
    axes = join_axes(*(index.axes for index in indices))
    index_axes = tuple(axis for index in indices for axis in index.axes)
    if len(index_axes) == len(axes) and get_shape(index_axes) == array.shape and all(map(is_full_index, indices)):
        return Constant(Alignment(index_axes, axes)(array[None]), axes)
    return Constant(array[*(Alignment(index.axes, axes)(index.value) for index in indices)], axes)


def compare_indices(first: Constant, second: Constant, comparison: np.ufunc = np.equal) -> Constant:
    """Return 1 where `comparison` holds, and 0 elsewhere."""
    axes = join_axes(first.axes, second.axes)
    aligned = (Alignment(operand.axes, axes)(operand.value) for operand in (first, second))
    return Constant(broadcast_to_axes(comparison(*aligned).astype(float), axes), axes)


def choose_item(index: Constant, items: Sequence[Node]) -> Node:
    """Return the item at `index`, entry by entry."""
    if not index.axes:
        return items[index.value[0]]
    masks = (compare_indices(index, create_index(position)) for position in range(len(items)))
    return add_nodes(*(multiply_nodes([mask, item]) for mask, item in zip(masks, items, strict=True)))


def combine_linearly(terms: Iterable[WeightedNode]) -> Node:
    """Return Σ coefficient · node."""
    coefficients: dict[Node, float] = {}
    for coefficient, node in terms:
        for inner_coefficient, inner_node in get_terms(node):
            coefficients[inner_node] = coefficients.get(inner_node, 0.0) + coefficient * inner_coefficient
    constants = [node for node in coefficients if isinstance(node, Constant)]
    if len(constants) > 1 or (constants and coefficients[constants[0]] != 1):
        constant = fold_constants(LinearCombination(constants, [coefficients.pop(node) for node in constants]))
        coefficients[constant] = 1.0
    # Parameters with few entries are added first, and the data last.
    nodes = sorted(coefficients, key=lambda node: (isinstance(node, Constant), len(node.axes)))
    if not nodes:
        return create_number(0)
    if len(nodes) == 1 and coefficients[nodes[0]] == 1:
        return nodes[0]
    return LinearCombination(nodes, [coefficients[node] for node in nodes])


def add_nodes(*nodes: Node) -> Node:
    return combine_linearly((1.0, node) for node in nodes)


def get_terms(node: Node) -> list[WeightedNode]:
    """Return the terms of a linear combination, or any other node as one term."""
    if isinstance(node, LinearCombination):
        return list(zip(node.coefficients, node.inputs, strict=True))
    return [(1.0, node)]


def multiply_nodes(factors: Sequence[Node], summed: Axes = ()) -> Node:
    """Return the product of `factors`, summed over the axes `summed`."""
    coefficient = 1.0
    operands = []
    pending = list(factors)
    while pending:
        node = pending.pop(0)
        if isinstance(node, Constant) and not node.axes and np.isfinite(node.value) and node.value != 0:
            coefficient *= float(node.value[0])
        elif isinstance(node, LinearCombination) and len(node.inputs) == 1:
            coefficient *= node.coefficients[0]
            pending.append(node.inputs[0])
        elif isinstance(node, Product) and not node.summed:
            pending += node.inputs
        else:
            operands.append(node)
    operands = operands or [create_number(1)]
    product = operands[0] if len(operands) == 1 and not summed else fold_constants(Product(operands, summed))
    return combine_linearly([(coefficient, product)])


def sum_over_axes(node: Node, axes: Axes) -> Node:
    """Return the sum of `node` over all its entries, where `axes` includes those of `node` or their parents.

    The data that multiply a term are summed in advance, which gives sufficient statistics such as counts by label.
    """
    return combine_linearly(_generate_totals(1.0, node, [], axes))


def _generate_totals(coefficient: float, node: Node, weights: list[Constant], domain: Axes) -> Iterator[WeightedNode]:
    """Yield the terms of coefficient · Σ Π weights · node, where the sum is over `domain`."""
    if isinstance(node, LinearCombination):
        for inner_coefficient, term in get_terms(node):
            yield from _generate_totals(coefficient * inner_coefficient, term, weights, domain)
        return
    factors: Sequence[Node] = [node]
    if isinstance(node, Product) and set(node.summed).isdisjoint(domain):
        factors = node.inputs
        domain = (*domain, *node.summed)
    weights = weights + [factor for factor in factors if isinstance(factor, Constant)]
    variables = [factor for factor in factors if not isinstance(factor, Constant)]
    if len(variables) == 1 and variables[0] is not node:
        yield from _generate_totals(coefficient, variables[0], weights, domain)
        return
    axes = join_axes(*(variable.axes for variable in variables))
    if weights or set(axes) != set(domain):
        weights = weights or [create_number(1)]
        weight_axes = join_axes(*(weight.axes for weight in weights), [axis for axis in axes if axis.parent])
        kept_axes = tuple(axis for axis in axes if axis in weight_axes or axis.parent or _has_label(weight_axes, axis))
        other_axes = tuple(axis for axis in domain if axis in kept_axes or axis not in axes)
        contraction = Contraction([weight.axes for weight in weights], other_axes, kept_axes)
        variables.append(Constant(contraction([weight.value for weight in weights]), kept_axes))
    yield coefficient, multiply_nodes(variables, axes)


def _has_label(axes: Axes, parent: Axis) -> bool:
    return any(axis.parent is parent for axis in axes)


def apply_function(expr: sp.Expr, operands: Sequence[Node | None]) -> Node:
    """Return the function at the root of `expr`, with each argument replaced by its operand unless that is None."""
    numbers = tuple(
        argument if operand is None else None for argument, operand in zip(expr.args, operands, strict=True)
    )
    inputs = [operand for operand in operands if operand is not None]
    return fold_constants(Elementwise(_create_function(expr.func, numbers), inputs))


def apply_unary(function: Callable[..., sp.Expr], operand: Node, *numbers: float) -> Node:
    """Return function(operand, *numbers)."""
    return fold_constants(Elementwise(_create_function(function, (None, *map(sp.S, numbers))), [operand]))


@lru_cache(maxsize=FUNCTION_CACHE_SIZE)
def _create_function(function: Callable[..., sp.Expr], numbers: tuple[sp.Expr | None, ...]) -> ScalarFunction:
    symbols = {position: sp.Symbol(f"s{position}", real=True) for position in range(len(numbers))}
    arguments = [symbols[position] if number is None else number for position, number in enumerate(numbers)]
    variables = tuple(symbols[position] for position, number in enumerate(numbers) if number is None)
    return ScalarFunction(function(*arguments), variables)
