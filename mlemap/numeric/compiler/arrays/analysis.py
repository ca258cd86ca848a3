"""Build the computation graph of a model on given data, with its bounds, kinks and constraints."""

from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

import numpy as np
import sympy as sp

from mlemap.model import Model, Statement
from mlemap.model.bound_values import BoundValues
from mlemap.numeric.compiler.arrays.axes import Axis
from mlemap.numeric.compiler.arrays.graph import Evaluation, Graph, sort_nodes
from mlemap.numeric.compiler.arrays.nodes import (
    Constant,
    LinearCombination,
    Node,
    Point,
    Product,
    Selection,
    SmoothingParameter,
)
from mlemap.numeric.compiler.arrays.operations import (
    add_nodes,
    apply_function,
    apply_unary,
    combine_linearly,
    create_number,
    create_range,
    get_terms,
    multiply_nodes,
    sum_over_axes,
)
from mlemap.numeric.compiler.arrays.structure import (
    Convexity,
    Location,
    find_convexity,
    find_locations,
    generate_nonlinear_parts,
    is_affine,
    is_affine_square,
    is_function,
    match_log_of_coordinates,
    match_univariate_affine,
    sum_log_adjoints,
)
from mlemap.numeric.compiler.arrays.translation import Translator, stabilize_scalars
from mlemap.numeric.compiler.codegen import Kink
from mlemap.numeric.compiler.constraints import find_constraints, split_absolute_values
from mlemap.numeric.compiler.hessian import AssembledHessian
from mlemap.numeric.compiler.log_density import Bound, LocationSource
from mlemap.numeric.compiler.mixtures import build_log_density, find_mixtures
from mlemap.numeric.parameterizations import CholeskyFactor, Parameterization, ParameterLayout, Simplex
from mlemap.symbolic.array_nodes import ListMatrix
from mlemap.symbolic.traversal import get_free_names

_SMOOTHED_KINK = Kink(*sp.symbols("x width"))


class SeparableKink(NamedTuple):
    """`node` is |θ[leaf.indices] − locations|."""

    node: Node
    leaf: Selection
    locations: np.ndarray


class GraphAnalysis:
    """A model's log-density as nodes. It implements `Structure`.

    The simplices among `normalized_names` are divided by their sums wherever they are used.

    Attributes
    ----------
    likelihood, prior, graph
        The two parts of the log-density, and their sum without its `constant` term.
    bounds, joint_constraints, separable_kinks, kink_arguments
        The bounds on single coordinates, the residuals of the other constraints, and the two kinds of kink.
    """

    def __init__(
        self, model: Model, values: BoundValues, layout: ParameterLayout, normalized_names: Collection[str] = ()
    ) -> None:
        self._model = model
        self._layout = layout
        self._normalized_names = normalized_names
        self._translator = Translator(layout, values, normalized_names, self._build_kink)
        self.separable_kinks: list[SeparableKink] = []
        self.kink_arguments: list[Node] = []
        self.bounds: list[Bound] = []
        self.joint_constraints: list[Node] = []
        self.is_strict_constraint: list[bool] = []
        self.likelihood = add_nodes(*map(self._translate_statement, model.observations))
        self.prior = add_nodes(*map(self._translate_statement, model.priors.values()))
        self.has_nonsmooth_likelihood = any(is_function(node, Kink) for node in sort_nodes([self.likelihood]))
        self._bound_domains()
        self._classify_constraints()
        self.kink_count = len(self.kink_arguments)
        self._set_root(add_nodes(self.likelihood, self.prior))

    def find_inhomogeneous_simplices(self) -> set[str]:
        """Return the simplices that enter other than by a weighted sum of their logarithms, as in a Dirichlet kernel.

        The others need no division by their sum, which would couple all their entries in the Hessian.
        """
        parts = [part for part in generate_nonlinear_parts(self.graph.root) if not match_log_of_coordinates(part)]
        names = {name for node in (*parts, *self.joint_constraints) for name in node.names}
        return names.intersection(self._layout.select_names(Simplex))

    def constrain_simplex_sums(self, row_count: int) -> None:
        """Add the term in the sum of each simplex that `Simplex` describes, and record its precision in the layout."""
        terms = [(1.0, self.graph.root), (self.constant, create_number(1))]
        for name in self._layout.select_names(Simplex):
            indices = self._layout.get_indices(name)
            leading_indices = [create_range(Axis(length)) for length in indices.shape[:-1]]
            axes = tuple(index.axes[0] for index in leading_indices)
            # Without the division, the log-density already has the term degree · log(sum).
            degrees = np.zeros(indices.shape[:-1])
            if name not in self._normalized_names:
                degrees = self._log_coefficients[indices].sum(axis=-1)
            precisions = np.where(degrees > 0, degrees, max(row_count / degrees.size, 1.0))
            self._layout.parameterizations[name] = Simplex(indices.shape, precisions)
            total = self._translator.sum_last_axis(name, leading_indices)
            deficit = combine_linearly([(1, create_number(1)), (-1, total)])
            parts = [(precisions, deficit), (precisions - degrees, apply_unary(sp.log, total))]
            for weights, node in parts:
                if weights.any():
                    terms.append((1.0, multiply_nodes([Constant(np.asarray(weights)[None], axes), node], axes)))
        self._set_root(combine_linearly(terms))

    def compute_prior_hessian(self, theta: np.ndarray) -> AssembledHessian:
        """Return the negative Hessian of the log-priors at one point."""
        graph = self._prior_graph
        evaluation = graph.evaluate(Point(theta[None], self.exact_smoothing))
        entries = graph.generate_hessian_entries(evaluation, graph.compute_adjoints(evaluation))
        return AssembledHessian.from_entries(entries, self._layout.size)

    @cached_property
    def _prior_graph(self) -> Graph:
        return Graph(self.prior)

    def compute_min_curvatures(self) -> np.ndarray | None:
        """Return a positive diagonal that the negative Hessian exceeds everywhere, if the prior provides one."""
        if not (self.is_smooth and self._is_concave_in(self.likelihood, self.likelihood.names)):
            return None
        if not all(
            isinstance(part, Selection) or is_affine_square(part) for part in generate_nonlinear_parts(self.prior)
        ):
            return None
        hessian = self.compute_prior_hessian(np.zeros(self._layout.size))
        curvatures = hessian.diagonal - abs(hessian.off_diagonal).sum(axis=1)  # By Gershgorin's theorem.
        return curvatures if (curvatures > 0).all() else None

    @cached_property
    def barrier_graph(self) -> Graph:
        """`graph` plus the log-barrier of the joint constraints."""
        logs = [multiply_nodes([apply_unary(sp.log, node)], node.axes) for node in self.joint_constraints]
        barrier = multiply_nodes([SmoothingParameter(self.kink_count), add_nodes(*logs)])
        return Graph(add_nodes(self.graph.root, barrier))

    @property
    def exact_smoothing(self) -> tuple[float, ...]:
        """The smoothing parameters that leave the log-density unchanged."""
        return (0.0,) * (self.kink_count + 1)

    @cached_property
    def locations(self) -> dict[LocationSource, list[Location]]:
        names = self._layout.select_names(Parameterization)
        return {
            LocationSource.LIKELIHOOD: find_locations(self.likelihood, names, needs_data=True),
            LocationSource.PRIOR: find_locations(self.prior, names, needs_data=False),
        }

    @cached_property
    def has_linear_constraints(self) -> bool:
        return all(map(is_affine, (*self.kink_arguments, *self.joint_constraints)))

    @property
    def is_smooth(self) -> bool:
        return not (self.kink_count or self.separable_kinks or self.joint_constraints)

    @cached_property
    def is_quadratic(self) -> bool:
        separable_nodes = [kink.node for kink in self.separable_kinks]
        return not self.joint_constraints and all(
            isinstance(part, Selection) or part in separable_nodes or is_affine_square(part)
            for part in generate_nonlinear_parts(self.graph.root)
        )

    @cached_property
    def is_concave(self) -> bool:
        return self.has_linear_constraints and self._is_concave_in(self.graph.root, self._layout.slices)

    @cached_property
    def is_unimodal(self) -> bool:
        return self.is_concave or (self.has_linear_constraints and all(map(self._has_one_mode, self._split_root())))

    @cached_property
    def nonlinear_names(self) -> set[str]:
        location_names = {location.leaf.name for location in self.locations[LocationSource.LIKELIHOOD]}
        names = self.likelihood.names - location_names
        return {name for name in names if not self._is_concave_in(self.likelihood, [name])}

    def _translate_statement(self, statement: Statement) -> Node:
        scope = self._translator.create_scope(statement.dimensions)
        node = self._translator.translate_expression(build_log_density(self._model, statement), scope)
        return sum_over_axes(node, tuple(index.axes[0] for index in scope.values()))

    def _set_root(self, root: Node) -> None:
        terms = get_terms(root)
        self.constant = sum(weight * float(node.value[0]) for weight, node in terms if isinstance(node, Constant))
        variable_terms = [term for term in terms if term[1].names] or [(1.0, create_number(0))]
        coefficients, nodes = zip(*variable_terms, strict=True)
        self.graph = Graph(LinearCombination(nodes, coefficients))

    @cached_property
    def _log_coefficients(self) -> np.ndarray:
        evaluation = self.graph.evaluate(Point(np.ones((1, self._layout.size)), self.exact_smoothing))
        return sum_log_adjoints(self.graph.compute_adjoints(evaluation), self._layout.size)

    # Kinks and constraints

    def _build_kink(self, argument: Node) -> Node:
        """Return |argument| as a separable kink if possible, or else as a kink with a smoothing width."""
        affine = match_univariate_affine(argument, self._layout.size)
        # Only the first location found for a parameter is treated as separable.
        is_first = affine and all(kink.leaf.name != affine.leaf.name for kink in self.separable_kinks)
        if affine and is_first and affine.slope.all() and np.unique(affine.indices).size == affine.indices.size:
            leaf = Selection(affine.leaf.name, Constant(affine.indices, argument.axes))
            locations = -affine.intercept / affine.slope + 0.0
            distance = apply_unary(Kink, combine_linearly([(1, leaf), (-1, Constant(locations, leaf.axes))]), 0)
            self.separable_kinks.append(SeparableKink(distance, leaf, locations[0]))
            return multiply_nodes([Constant(np.abs(affine.slope), leaf.axes), distance])
        self.kink_arguments.append(argument)
        return apply_function(_SMOOTHED_KINK, [argument, SmoothingParameter(len(self.kink_arguments) - 1)])

    def _bound_domains(self) -> None:
        for name, parameterization in self._layout.parameterizations.items():
            if isinstance(parameterization, Simplex):
                self.bounds.append(Bound(self._layout.get_indices(name), 1.0, 0.0, is_strict=False))
            elif isinstance(parameterization, CholeskyFactor):
                indices = self._layout.slices[name].start + parameterization.diagonal_indices
                self.bounds.append(Bound(indices, 1.0, 0.0, is_strict=True))

    def _classify_constraints(self) -> None:
        """Record each constraint as a bound or a joint constraint, unless a domain implies it."""
        scope = self._translator.create_scope(self._model.dimensions)
        simplex_names = self._layout.select_names(Simplex)
        for constraint in find_constraints(self._model):
            if get_free_names(constraint.residual).isdisjoint(self._layout.slices):
                continue
            self.has_nonsmooth_likelihood |= constraint.bounds_observation
            for residual in split_absolute_values(constraint.residual, self._has_parameter):
                is_probability = any(
                    isinstance(part, sp.Indexed) and part.base.name in simplex_names
                    for part in (residual, 1 - residual)
                )
                if is_probability:
                    continue
                node = self._translator.translate_expression(residual, scope)
                affine = match_univariate_affine(node, self._layout.size)
                if affine and affine.leaf.name not in simplex_names:
                    self.bounds.append(Bound(affine.indices, affine.slope, affine.intercept, constraint.is_strict))
                elif not stabilize_scalars(residual)[0].is_nonnegative:
                    self.joint_constraints.append(node)
                    self.is_strict_constraint.append(constraint.is_strict)

    def _has_parameter(self, expr: sp.Expr) -> bool:
        return not get_free_names(expr).isdisjoint(self._layout.slices)

    # Unimodality

    @cached_property
    def _signs(self) -> dict[Node, np.ndarray]:
        """The extreme values of each factor of a product, where each scale is 1 and each matrix is the identity."""
        theta = np.ones(self._layout.size)
        for name in self._layout.select_names(CholeskyFactor):
            parameterization = self._layout.parameterizations[name]
            identity = np.broadcast_to(np.eye(parameterization.shape[-1]), parameterization.shape)
            theta[self._layout.slices[name]] = parameterization.unconstrain(identity)
        products = (node for node in self.graph.nodes if isinstance(node, Product))
        pairs = (pair for product in products for pair in permutations(product.inputs, 2))
        factors = [factor for factor, cofactor in pairs if cofactor.names]
        values = Evaluation(sort_nodes(factors), Point(theta[None], self.exact_smoothing)).values
        return {factor: np.array([values[factor].min(), values[factor].max()]) for factor in factors}

    def _is_concave_in(self, node: Node, names: Collection[str]) -> bool:
        return Convexity.CONCAVE in find_convexity(node, names, self._signs)

    def _split_root(self) -> Iterator[LinearCombination]:
        """Yield sums of the terms of the log-density that have no parameter in common."""
        remaining = get_terms(self.graph.root)
        while remaining:
            names = remaining[0][1].names
            for _ in remaining:
                names = names.union(*(node.names for _, node in remaining if node.names & names))
            coefficients, nodes = zip(*(term for term in remaining if term[1].names <= names), strict=True)
            remaining = [term for term in remaining if not term[1].names <= names]
            yield LinearCombination(nodes, coefficients)

    def _has_one_mode(self, part: LinearCombination) -> bool:
        """Return whether `part` is concave, or is a location-scale likelihood in which no two scales share a location.

        Such a likelihood is concave in the reciprocal of the scale, and the locations divided by the scale.
        """
        if self._is_concave_in(part, part.names):
            return True
        scale_names = {name for name in part.names if self._is_scale(name)}
        if len(scale_names) != 1 or part.names & self.prior.names or not self._has_named_families():
            return False
        nodes = sort_nodes(part.inputs)
        if any(
            isinstance(node, LinearCombination) and len(node.inputs) > 1 and node.names & scale_names for node in nodes
        ):
            return False
        leaves = [node for node in nodes if isinstance(node, Selection)]
        is_matrix = not scale_names.isdisjoint(self._layout.select_names(CholeskyFactor))
        scale_leaves = [leaf for leaf in leaves if leaf.name in scale_names]
        scale_axes = {axis for leaf in scale_leaves for axis in leaf.axes if axis.parent or not is_matrix}
        has_private_locations = all(scale_axes.issubset(leaf.axes) for leaf in leaves)
        return has_private_locations and self._is_concave_in(part, part.names - scale_names)

    def _is_scale(self, name: str) -> bool:
        parameter = self._model.parameters[name]
        is_positive = parameter.range.lo == 0 and not parameter.range.lo_closed
        return is_positive or name in self._layout.select_names(CholeskyFactor)

    def _has_named_families(self) -> bool:
        """Return whether no observed statement has a custom density, a mixture or a list that restricts a vector."""
        factors = [factor for statement in self._model.observations for factor in statement.factors]
        has_list = any(statement.arguments.has(ListMatrix) for statement in self._model.observations)
        return not (has_list or find_mixtures(self._model) or any(factor.family.is_custom for factor in factors))
