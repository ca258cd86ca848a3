"""The nodes of the computation graph. Each computes an array from those of its inputs, and states its derivatives.

A derivative is stated once, as a `Link` or a `Curvature`: a product of arrays that the graph contracts over axes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, reduce
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np
import sympy as sp

from mlemap.numeric.compiler.arrays.axes import (
    Alignment,
    Axes,
    Axis,
    broadcast_to_axes,
    join_axes,
    remove_axes,
)
from mlemap.numeric.compiler.arrays.contraction import Contraction
from mlemap.numeric.compiler.codegen import generate_numpy_function

FUNCTION_CACHE_SIZE = 1024


class Point(NamedTuple):
    """A batch of θ, the smoothing parameters, and parameters that are known to be equal throughout the batch.

    If θ is in single precision, so is the evaluation.
    """

    theta: np.ndarray
    smoothing: tuple[float, ...] = ()
    fixed_names: frozenset[str] = frozenset()


class Factor(NamedTuple):
    """An array on `axes`: the value of `node` or, given a `key`, its `compute_partial(key)`."""

    node: Node
    axes: Axes
    key: tuple[int, ...] | None = None


class Port(NamedTuple):
    """An input of a node, with `axes` in place of its own."""

    node: Node
    axes: Axes


@dataclass(frozen=True)
class Link:
    """d(node) = coefficient · Σ Π factors · d(port), where the sum is over `summed`."""

    port: Port
    factors: tuple[Factor, ...] = ()
    summed: Axes = ()
    coefficient: float = 1.0


@dataclass(frozen=True)
class Curvature:
    """A term coefficient · Σ Π factors · d(left) · d(right) of the second-order Taylor expansion of a node."""

    left: Port
    right: Port
    factors: tuple[Factor, ...] = ()
    summed: Axes = ()
    coefficient: float = 1.0


class Node:
    """An array on `axes`. `names` holds the parameters that it depends on."""

    def __init__(self, axes: Axes, inputs: Sequence[Node] = ()) -> None:
        self.axes = axes
        self.inputs = tuple(inputs)
        self.names: frozenset[str] = frozenset().union(*(node.names for node in inputs))

    @property
    def port(self) -> Port:
        return Port(self, self.axes)

    def evaluate(self, inputs: Sequence[np.ndarray], point: Point) -> np.ndarray:
        raise NotImplementedError

    def compute_partial(self, key: tuple[int, ...], inputs: Sequence[np.ndarray], value: np.ndarray) -> np.ndarray:
        """Return the array of a `Factor` with this `key`."""
        raise NotImplementedError

    def generate_links(self) -> Iterator[Link]:
        return iter(())

    def generate_curvatures(self) -> Iterator[Curvature]:
        return iter(())

    @cached_property
    def _alignments(self) -> list[Alignment]:
        return [Alignment(node.axes, self.axes) for node in self.inputs]

    def _align_inputs(self, inputs: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        return (align(array) for align, array in zip(self._alignments, inputs, strict=True))


class Constant(Node):
    """Data, or an array of 0-based indices."""

    def __init__(self, value: np.ndarray, axes: Axes = ()) -> None:
        super().__init__(axes)
        self.value = value

    def evaluate(self, inputs: Sequence[np.ndarray], point: Point) -> np.ndarray:
        return self._single_precision_value if point.theta.dtype == np.float32 else self.value

    @cached_property
    def _single_precision_value(self) -> np.ndarray:
        return self.value.astype(np.float32)


class Selection(Node):
    """The entries of θ at `indices`, which belong to the parameter `name`."""

    def __init__(self, name: str, indices: Constant) -> None:
        super().__init__(indices.axes)
        self.name = name
        self.names = frozenset([name])
        self.indices = indices.value[0]

    def evaluate(self, inputs: Sequence[np.ndarray], point: Point) -> np.ndarray:
        theta = point.theta[:1] if self.name in point.fixed_names else point.theta
        return theta.take(self.indices, axis=1)


class SmoothingParameter(Node):
    """The width of a kink or the weight of the log-barrier, at `position` in `Point.smoothing`."""

    def __init__(self, position: int) -> None:
        super().__init__(())
        self._position = position

    def evaluate(self, inputs: Sequence[np.ndarray], point: Point) -> np.ndarray:
        return np.array([point.smoothing[self._position]])


class LinearCombination(Node):
    """Σ coefficient · input."""

    def __init__(self, inputs: Sequence[Node], coefficients: Sequence[float]) -> None:
        super().__init__(join_axes(*(node.axes for node in inputs)), inputs)
        self.coefficients = tuple(coefficients)

    def evaluate(self, inputs: Sequence[np.ndarray], point: Point) -> np.ndarray:
        terms = zip(self.coefficients, self._align_inputs(inputs), strict=True)
        coefficient, total = next(terms)
        if coefficient != 1:
            total = coefficient * total
        for coefficient, term in terms:
            if abs(coefficient) != 1:
                term = abs(coefficient) * term
            total = total + term if coefficient > 0 else total - term
        return total

    def generate_links(self) -> Iterator[Link]:
        for node, coefficient in zip(self.inputs, self.coefficients, strict=True):
            yield Link(node.port, coefficient=coefficient)


class LogSumExp(Node):
    """log Σ exp(input) over `axis`. Its partial is the softmax of the input."""

    def __init__(self, exponents: Node, axis: Axis) -> None:
        super().__init__(remove_axes(exponents.axes, (axis,)), [exponents])
        self._axis = axis
        self._position = exponents.axes.index(axis) + 1

    @property
    def softmax(self) -> Factor:
        return Factor(self, self.inputs[0].axes, ())

    def evaluate(self, inputs: Sequence[np.ndarray], point: Point) -> np.ndarray:
        (exponents,) = inputs
        shift = exponents.max(axis=self._position, keepdims=True)
        exponentials = exponents - shift
        np.exp(exponentials, out=exponentials)
        return shift.squeeze(self._position) + np.log(exponentials.sum(axis=self._position))

    def compute_partial(self, key: tuple[int, ...], inputs: Sequence[np.ndarray], value: np.ndarray) -> np.ndarray:
        differences = inputs[0] - np.expand_dims(value, self._position)
        return np.exp(differences, out=differences)

    def generate_links(self) -> Iterator[Link]:
        (exponents,) = self.inputs
        yield Link(exponents.port, (self.softmax,), (self._axis,))

    def generate_curvatures(self) -> Iterator[Curvature]:
        (exponents,) = self.inputs
        yield Curvature(exponents.port, exponents.port, (self.softmax,), (self._axis,), 0.5)
        yield Curvature(self.port, self.port, coefficient=-0.5)


class Product(Node):
    """The product of the inputs, summed over the axes `summed`."""

    def __init__(self, inputs: Sequence[Node], summed: Axes = ()) -> None:
        domain = join_axes(*(node.axes for node in inputs), summed)
        super().__init__(remove_axes(domain, summed), inputs)
        self.summed = summed
        self._contraction = Contraction([node.axes for node in inputs], domain, self.axes)

    def evaluate(self, inputs: Sequence[np.ndarray], point: Point) -> np.ndarray:
        return self._contraction(inputs)

    def generate_links(self) -> Iterator[Link]:
        for position, node in enumerate(self.inputs):
            yield Link(node.port, self._get_cofactors(position), self.summed)

    def generate_curvatures(self) -> Iterator[Curvature]:
        for left, right in combinations(range(len(self.inputs)), 2):
            cofactors = self._get_cofactors(left, right)
            yield Curvature(self.inputs[left].port, self.inputs[right].port, cofactors, self.summed)

    def _get_cofactors(self, *omitted: int) -> tuple[Factor, ...]:
        return tuple(Factor(node, node.axes) for position, node in enumerate(self.inputs) if position not in omitted)


@dataclass(frozen=True)
class ScalarFunction:
    """A formula in generated symbols. A derivative is identified by the positions of its variables in `arguments`."""

    formula: sp.Expr
    arguments: tuple[sp.Symbol, ...]
    _derivatives: dict[tuple[int, ...], sp.Expr] = field(default_factory=dict, compare=False)

    def differentiate(self, key: tuple[int, ...]) -> sp.Expr:
        if key not in self._derivatives:
            self._derivatives[key] = reduce(sp.diff, (self.arguments[position] for position in key), self.formula)
        return self._derivatives[key]


@lru_cache(maxsize=FUNCTION_CACHE_SIZE)
def _compile_derivative(function: ScalarFunction, key: tuple[int, ...]) -> Callable[..., list[np.ndarray]]:
    """Return code for a derivative, whose last argument is the value of `function`."""
    value = sp.Symbol("value", real=True)
    derivative = function.differentiate(key).xreplace({function.formula: value}) if key else function.formula
    return generate_numpy_function([*function.arguments, value], [derivative])


class Elementwise(Node):
    """A scalar function of the inputs."""

    def __init__(self, function: ScalarFunction, inputs: Sequence[Node]) -> None:
        super().__init__(join_axes(*(node.axes for node in inputs)), inputs)
        self.function = function
        self._variable_positions = [position for position, node in enumerate(inputs) if node.names]
        self._code = _compile_derivative(function, ())

    def evaluate(self, inputs: Sequence[np.ndarray], point: Point) -> np.ndarray:
        return self._code(*self._align_inputs(inputs), None)[0]

    def compute_partial(self, key: tuple[int, ...], inputs: Sequence[np.ndarray], value: np.ndarray) -> np.ndarray:
        (partial,) = _compile_derivative(self.function, key)(*self._align_inputs(inputs), value)
        return broadcast_to_axes(partial, self.axes)

    def generate_links(self) -> Iterator[Link]:
        for position in self._variable_positions:
            factors, coefficient = self._describe_partial((position,))
            yield Link(self.inputs[position].port, factors, coefficient=coefficient)

    def generate_curvatures(self) -> Iterator[Curvature]:
        for left, right in combinations_with_replacement(self._variable_positions, 2):
            factors, coefficient = self._describe_partial((left, right))
            if left == right:
                coefficient /= 2
            yield Curvature(self.inputs[left].port, self.inputs[right].port, factors, coefficient=coefficient)

    def _describe_partial(self, key: tuple[int, ...]) -> tuple[tuple[Factor, ...], float]:
        """Return the factors and the coefficient of a derivative. A multiple of an input needs no new array."""
        coefficient, remainder = self.function.differentiate(key).as_coeff_Mul()
        if remainder.is_number:
            return (), float(coefficient * remainder)
        if remainder in self.function.arguments:
            node = self.inputs[self.function.arguments.index(remainder)]
            return (Factor(node, node.axes),), float(coefficient)
        return (Factor(self, self.axes, key),), 1.0


class _MatrixFunction(Node):
    """A function of the square matrix that its input has on the axes `row` and `column`."""

    def __init__(self, matrix: Node, row: Axis, column: Axis, result_axes: Axes) -> None:
        self._stack_axes = remove_axes(matrix.axes, (row, column))
        super().__init__((*self._stack_axes, *result_axes), [matrix])
        self._matrix_axes = (*self._stack_axes, row, column)
        self._align_matrix = Alignment(matrix.axes, self._matrix_axes)

    def _get_matrices(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return broadcast_to_axes(self._align_matrix(inputs[0]), self._matrix_axes)

    def compute_partial(self, key: tuple[int, ...], inputs: Sequence[np.ndarray], value: np.ndarray) -> np.ndarray:
        return _apply_to_matrices(np.linalg.inv, self._get_matrices(inputs))

    def _create_differential(self) -> tuple[Port, Axis, Axis]:
        """Return the input on new row and column axes, and those axes."""
        *_, row, column = self._matrix_axes
        renamed = {row: Axis(row.size), column: Axis(column.size)}
        (matrix,) = self.inputs
        return Port(matrix, tuple(renamed.get(axis, axis) for axis in matrix.axes)), renamed[row], renamed[column]

    def _get_inverse(self, row: Axis, column: Axis) -> Factor:
        return Factor(self, (*self._stack_axes, row, column), ())


class Inverse(_MatrixFunction):
    """The inverse of a matrix, on the same axes. It is NaN for a singular matrix."""

    def __init__(self, matrix: Node, row: Axis, column: Axis) -> None:
        super().__init__(matrix, row, column, (row, column))

    def evaluate(self, inputs: Sequence[np.ndarray], point: Point) -> np.ndarray:
        return _apply_to_matrices(np.linalg.inv, self._get_matrices(inputs))

    def _get_inverse(self, row: Axis, column: Axis) -> Factor:
        return Factor(self, (*self._stack_axes, row, column))

    def generate_links(self) -> Iterator[Link]:
        *_, row, column = self.axes
        port, inner_row, inner_column = self._create_differential()
        factors = (self._get_inverse(row, inner_row), self._get_inverse(inner_column, column))
        yield Link(port, factors, (inner_row, inner_column), -1.0)

    def generate_curvatures(self) -> Iterator[Curvature]:
        *_, row, column = self.axes
        left, left_row, left_column = self._create_differential()
        right, right_row, right_column = self._create_differential()
        pairs = [(row, left_row), (left_column, right_row), (right_column, column)]
        factors = tuple(self._get_inverse(*pair) for pair in pairs)
        yield Curvature(left, right, factors, (left_row, left_column, right_row, right_column))


class LogDeterminant(_MatrixFunction):
    """The log-determinant of a symmetric matrix. It is NaN unless the matrix is positive definite."""

    def __init__(self, matrix: Node, row: Axis, column: Axis) -> None:
        super().__init__(matrix, row, column, ())

    def evaluate(self, inputs: Sequence[np.ndarray], point: Point) -> np.ndarray:
        factors = _apply_to_matrices(np.linalg.cholesky, self._get_matrices(inputs))
        return 2 * np.log(np.diagonal(factors, axis1=-2, axis2=-1)).sum(axis=-1)

    def generate_links(self) -> Iterator[Link]:
        port, row, column = self._create_differential()
        yield Link(port, (self._get_inverse(column, row),), (row, column))

    def generate_curvatures(self) -> Iterator[Curvature]:
        left, left_row, left_column = self._create_differential()
        right, right_row, right_column = self._create_differential()
        factors = (self._get_inverse(left_column, right_row), self._get_inverse(right_column, left_row))
        yield Curvature(left, right, factors, (left_row, left_column, right_row, right_column), -0.5)


def _apply_to_matrices(function: Callable[[np.ndarray], np.ndarray], matrices: np.ndarray) -> np.ndarray:
    """Apply a factorisation to a stack of matrices, with NaN for each one on which it fails."""
    with suppress(np.linalg.LinAlgError):
        return function(matrices)
    results = np.full(matrices.shape, np.nan)
    for index in np.ndindex(matrices.shape[:-2]):
        with suppress(np.linalg.LinAlgError):
            results[index] = function(matrices[index])
    return results
