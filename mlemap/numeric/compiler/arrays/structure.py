"""Find the structure of a computation graph: concavity, affine functions of one coordinate, and locations.

Concavity follows the composition rules of disciplined convex programming (Grant, Boyd and Ye, 2006), with the signs of
the coefficients read from the data.
"""

from collections.abc import Collection, Iterator, Mapping
from enum import Flag, auto
from typing import NamedTuple

import numpy as np
import sympy as sp
from sympy.codegen.cfunctions import log1p

from mlemap.numeric.compiler.arrays.axes import Alignment, count_entries, expand_array, remove_axes
from mlemap.numeric.compiler.arrays.contraction import Contraction
from mlemap.numeric.compiler.arrays.graph import Adjoints, Evaluation, find_jacobian_paths, sort_nodes
from mlemap.numeric.compiler.arrays.nodes import (
    Constant,
    Elementwise,
    LinearCombination,
    LogSumExp,
    Node,
    Point,
    Product,
    Selection,
)
from mlemap.numeric.compiler.codegen import Kink, LogExpit, LogMixture, LogPhi


class Convexity(Flag):
    UNKNOWN = 0
    CONVEX = auto()
    CONCAVE = auto()
    AFFINE = CONVEX | CONCAVE

    def multiply_by_signs(self, signs: np.ndarray | float) -> Convexity:
        """Return the convexity after multiplication by `signs`."""
        if self in (Convexity.UNKNOWN, Convexity.AFFINE) or np.all(signs >= 0):
            return self
        return ~self if np.all(signs <= 0) else Convexity.UNKNOWN


# For each function: what its variable arguments must be, and what it then is.
_COMPOSITION_RULES = {
    sp.exp: (Convexity.CONVEX, Convexity.CONVEX),
    Kink: (Convexity.AFFINE, Convexity.CONVEX),
    sp.log: (Convexity.CONCAVE, Convexity.CONCAVE),
    log1p: (Convexity.CONCAVE, Convexity.CONCAVE),
    LogExpit: (Convexity.CONCAVE, Convexity.CONCAVE),
    LogPhi: (Convexity.CONCAVE, Convexity.CONCAVE),
}


def find_convexity(node: Node, names: Collection[str], signs: Mapping[Node, np.ndarray]) -> Convexity:
    """Return the convexity of `node` in the parameters `names`. `signs` has values of the factors of its products."""
    variables = [source for source in node.inputs if not source.names.isdisjoint(names)]
    if not variables:
        return Convexity.AFFINE
    inner = [find_convexity(source, names, signs) for source in variables]
    if isinstance(node, LinearCombination):
        result = Convexity.AFFINE
        for source, convexity in zip(variables, inner, strict=True):
            result &= convexity.multiply_by_signs(node.coefficients[node.inputs.index(source)])
        return result
    if isinstance(node, Product) and len(variables) == 1:
        (result,) = inner
        for source in node.inputs:
            result = result if source in variables else result.multiply_by_signs(signs[source])
        return result
    required, result = _get_composition_rule(node, variables)
    return result if all(required in convexity for convexity in inner) else Convexity.UNKNOWN


def _get_composition_rule(node: Node, variables: list[Node]) -> tuple[Convexity, Convexity]:
    if isinstance(node, LogSumExp):
        return Convexity.CONVEX, Convexity.CONVEX
    if is_square(node):
        return Convexity.AFFINE, Convexity.CONVEX
    if is_function(node, LogMixture) and set(variables).isdisjoint(node.inputs[1::2]):  # Only the weights vary.
        return Convexity.CONCAVE, Convexity.CONCAVE
    function = node.function.formula.func if isinstance(node, Elementwise) else None
    return _COMPOSITION_RULES.get(function, (Convexity.UNKNOWN, Convexity.UNKNOWN))


def is_function(node: Node, *functions: type[sp.Expr]) -> bool:
    """Return whether `node` applies one of `functions` elementwise."""
    return isinstance(node, Elementwise) and isinstance(node.function.formula, functions)


def is_square(node: Node) -> bool:
    return isinstance(node, Elementwise) and node.function.formula == node.function.arguments[0] ** 2


def generate_nonlinear_parts(node: Node) -> Iterator[Node]:
    """Yield the nodes of which `node` is an affine function with known coefficients. None of them is one itself."""
    variables = [source for source in node.inputs if source.names]
    if isinstance(node, LinearCombination) or (isinstance(node, Product) and len(variables) == 1):
        for variable in variables:
            yield from generate_nonlinear_parts(variable)
    elif node.names:
        yield node


def is_affine(node: Node) -> bool:
    return all(isinstance(part, Selection) for part in generate_nonlinear_parts(node))


def is_affine_square(node: Node) -> bool:
    return is_square(node) and is_affine(node.inputs[0])


def match_log_of_coordinates(node: Node) -> Selection | None:
    """Return the entries of θ whose logarithm `node` is, if it is one."""
    return node.inputs[0] if is_function(node, sp.log) and isinstance(node.inputs[0], Selection) else None


def sum_log_adjoints(adjoints: Adjoints, size: int) -> np.ndarray:
    """Return the coefficient of the logarithm of each of the `size` coordinates, from the adjoints at one point."""
    coefficients = np.zeros(size)
    for node, adjoint in adjoints.items():
        if leaf := match_log_of_coordinates(node):
            np.add.at(coefficients, leaf.indices, adjoint[0])
    return coefficients


class UnivariateAffine(NamedTuple):
    """slope · θ[indices] + intercept, entry by entry. The arrays broadcast against each other."""

    leaf: Selection
    indices: np.ndarray
    slope: np.ndarray
    intercept: np.ndarray


def match_univariate_affine(node: Node, size: int) -> UnivariateAffine | None:
    """Return the coefficients of `node` if each entry is affine in one of the `size` coordinates of θ."""
    paths = find_jacobian_paths(node.port) if is_affine(node) else []
    if len(paths) != 1 or paths[0].summed:
        return None
    (path,) = paths
    evaluation = Evaluation(sort_nodes([node]), Point(np.zeros((1, size))))
    contraction = Contraction([(), *(factor.axes for factor in path.factors)], node.axes, node.axes)
    slope = contraction([np.array([path.coefficient]), *evaluation.get_factors(path.factors)])
    indices = expand_array(path.leaf.indices[None], path.leaf_axes, node.axes)
    return UnivariateAffine(path.leaf, indices, slope, evaluation.values[node])


class Location(NamedTuple):
    """A `difference` such as x − μ, in which `leaf` is a term."""

    difference: LinearCombination
    leaf: Selection

    def estimate_candidates(self, evaluation: Evaluation, parameter_slice: slice) -> np.ndarray:
        """Return values of the parameter at which the difference vanishes, with one candidate in each row.

        If a label selects the entries, there is one candidate: the mean within each level.
        """
        axes = self.difference.axes
        leaf = self.leaf
        coefficient = self.difference.coefficients[self.difference.inputs.index(leaf)]
        roots = Alignment(leaf.axes, axes)(evaluation.values[leaf]) - evaluation.values[self.difference] / coefficient
        current = evaluation.point.theta[0, parameter_slice]
        positions = leaf.indices - parameter_slice.start
        if all(axis in axes for axis in leaf.axes) and np.unique(positions).size == positions.size:
            other_axes = remove_axes(axes, leaf.axes)
            candidates = np.tile(current, (count_entries(other_axes), 1))
            ordered_roots = Alignment(axes, (*other_axes, *leaf.axes))(roots)
            candidates[:, positions.ravel()] = ordered_roots.reshape(len(candidates), -1)
            return candidates
        flat_positions = expand_array(positions[None], leaf.axes, axes).ravel()
        counts = np.bincount(flat_positions, minlength=current.size)
        return np.where(counts, np.bincount(flat_positions, roots.ravel(), current.size) / counts, current)[None]


def find_locations(root: Node, names: Collection[str], needs_data: bool) -> list[Location]:
    """Return the differences below `root` that have a term among the parameters `names`, the longest arrays first."""
    locations = []
    for node in sort_nodes([root]):
        has_data = any(isinstance(term, Constant) and term.axes for term in node.inputs)
        if isinstance(node, LinearCombination) and node is not root and len(node.inputs) > 1 and has_data >= needs_data:
            leaves = [term for term in node.inputs if isinstance(term, Selection) and term.name in names]
            locations += [Location(node, leaf) for leaf in leaves]
    return sorted(locations, key=lambda location: not location.leaf.axes)
