"""Transforms between unconstrained coordinates u and the parameters θ.

`IntervalTransform` is the log or logit transform of bounded parameters. `NonCenteredTransform` is the non-centered
parameterization of a hierarchical prior (Papaspiliopoulos, Roberts and Sköld, 2007), which removes its funnel.
All methods take a batch with one point in each row.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import sympy as sp
from scipy import sparse

from mlemap.model import Model, Statement
from mlemap.model.definitions import sort_by_dependency
from mlemap.model.dimensions import COLUMN_INDEX
from mlemap.model.domains import Domain
from mlemap.model.factors import Mixture
from mlemap.model.variables import find_argument_names, find_dot_products, find_quantities
from mlemap.numeric.compiler.analysis import MODEL_CACHE_SIZE
from mlemap.numeric.compiler.codegen import generate_numpy_function, stabilize_expression
from mlemap.numeric.compiler.derivatives import GeneratedFunction
from mlemap.numeric.compiler.log_density import LogDensity
from mlemap.symbolic.nodes import Dot
from mlemap.symbolic.numpy_array_evaluator import evaluate_array
from mlemap.symbolic.symbols import get_symbol_name

MAX_LOG_DISTANCE = 160.0  # The cube of a distance within exp(±160) is still within the range of a float.
MIN_RELATIVE_DISTANCE = 1e-14  # Closer to a bound than this, θ is indistinguishable from the bound.
BOUNDARY_COORDINATE = 5  # The magnitude of u that is assigned to a point exactly on a bound.


class IntervalTransform:
    """u is the log of the distance from one finite bound, or the logit of the position between two."""

    def __init__(self, lower_bounds: np.ndarray, upper_bounds: np.ndarray) -> None:
        has_lower_bound = lower_bounds > -np.inf
        self._origins = np.where(has_lower_bound, lower_bounds, upper_bounds)
        self._signs = np.where(has_lower_bound, 1.0, -1.0)
        self._upper_bounds = upper_bounds
        self._widths = upper_bounds - lower_bounds
        self._is_two_sided = np.isfinite(self._widths)
        resolutions = MIN_RELATIVE_DISTANCE * np.abs([self._origins, upper_bounds])
        min_distances = 2 ** np.ceil(np.log2(np.maximum(resolutions, np.exp(-MAX_LOG_DISTANCE))))
        limits = np.log(min_distances / np.where(self._is_two_sided, self._widths - min_distances, 1))
        self._min_coordinates = limits[0]
        self._max_coordinates = np.where(self._is_two_sided, -limits[1], MAX_LOG_DISTANCE)

    def clip_coordinates(self, u: np.ndarray) -> np.ndarray:
        """Clip `u` to the range in which θ is distinguishable from its bounds in floating point."""
        return np.minimum(np.maximum(u, self._min_coordinates), self._max_coordinates)

    def constrain(self, u: np.ndarray) -> np.ndarray:
        """Map `u` to θ."""
        u = self.clip_coordinates(u)
        theta = self._origins + self._signs * np.exp(u)
        if self._is_two_sided.any():
            distances = self._widths / (1 + np.exp(np.abs(u)))  # From the nearer bound.
            two_sided = np.where(u < 0, self._origins + distances, self._upper_bounds - distances)
            theta = np.where(self._is_two_sided, two_sided, theta)
        return theta

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """Map `theta` to u. A point on a bound is moved into the interior."""
        odds = self._signs * (theta - self._origins) / np.where(self._is_two_sided, self._upper_bounds - theta, 1)
        return np.nan_to_num(np.log(odds), posinf=BOUNDARY_COORDINATE, neginf=-BOUNDARY_COORDINATE)

    def compute_jacobian(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """Return dθ/du, and the derivative of its logarithm with respect to u.

        Both are computed from the rounded `theta`, so that they cancel a density that is infinite at a bound.
        """
        if not self._is_two_sided.any():
            return theta - self._origins, 1.0
        upper_fractions = np.where(self._is_two_sided, (self._upper_bounds - theta) / self._widths, 1.0)
        return (theta - self._origins) * upper_fractions, 2 * upper_fractions - 1


class _Operand(NamedTuple):
    """A quantity in a prior's location or scale, at each entry of the prior's variable.

    A parameter has `indices` in θ, and a `matrix` that maps them to the entries unless they broadcast. A datum has
    its `value`.
    """

    indices: slice | None = None
    matrix: np.ndarray | sparse.sparray | None = None
    value: np.ndarray | float = 0.0

    def evaluate(self, theta: np.ndarray) -> np.ndarray | float:
        if self.indices is None:
            return self.value
        return theta[:, self.indices] if self.matrix is None else theta[:, self.indices] @ self.matrix.T


def _bind_operand(quantity: sp.Expr, prior: Statement, objective: LogDensity) -> _Operand:
    name = _get_operand_name(quantity)
    values = objective.values | objective.values.sizes
    limits = [dimension.index_range for dimension in prior.dimensions]
    if name not in objective.parameter_slices:
        return _Operand(value=np.ravel(evaluate_array(quantity, values, limits)))
    indices = objective.parameter_slices[name]
    if isinstance(quantity, Dot):
        row, _, column_count = quantity.args
        matrix = evaluate_array(
            row.base[*row.indices, COLUMN_INDEX], values, [*limits, (COLUMN_INDEX, 1, column_count)]
        )
        return _Operand(indices, matrix.reshape(-1, matrix.shape[-1]))
    if not quantity.is_Indexed or quantity.indices == prior.indices:
        return _Operand(indices)
    positions = objective.layout.get_indices(name) - indices.start
    selected = np.ravel(evaluate_array(quantity, values | {name: positions}, limits)).astype(int)
    return _Operand(indices, sparse.eye_array(positions.size, format="csr")[selected])


def _get_operand_name(quantity: sp.Expr) -> str:
    return get_symbol_name(quantity.args[1] if isinstance(quantity, Dot) else quantity)


class LocationScale(NamedTuple):
    """A prior's location and scale. `derivatives` holds the derivative of both for each parent in turn."""

    location: np.ndarray
    scale: np.ndarray
    derivatives: list[np.ndarray]


@dataclass(frozen=True)
class NonCenteredTransform:
    """The variable of `prior` as location + scale·u. `function` takes the values of `quantities`, as `operands`."""

    prior: Statement
    quantities: list[sp.Expr]
    function: GeneratedFunction
    operands: tuple[_Operand, ...] = ()

    @property
    def name(self) -> str:
        return self.prior.name

    def bind_operands(self, objective: LogDensity) -> NonCenteredTransform:
        """Return the transform for the data of `objective`."""
        return replace(self, operands=tuple(_bind_operand(item, self.prior, objective) for item in self.quantities))

    def compute_location_scale(self, theta: np.ndarray) -> LocationScale:
        location, scale, *derivatives = self.function(*(operand.evaluate(theta) for operand in self.operands))
        return LocationScale(location, scale, derivatives)

    def backpropagate(
        self, objective: LogDensity, location_scale: LocationScale, u: np.ndarray, gradient: np.ndarray
    ) -> None:
        """Apply the chain rule from θ to u to `gradient` in place, and add the gradient of the log-Jacobian."""
        indices = objective.parameter_slices[self.name]
        _, scale, derivatives = location_scale
        parents = [operand for operand in self.operands if operand.indices is not None]
        for parent, location_derivative, scale_derivative in zip(
            parents, derivatives[::2], derivatives[1::2], strict=True
        ):
            theta_derivative = location_derivative + scale_derivative * u[:, indices]
            cotangent = gradient[:, indices] * theta_derivative + scale_derivative / scale
            if parent.matrix is not None:
                cotangent = cotangent @ parent.matrix
            parent_gradient = gradient[:, parent.indices]
            if parent_gradient.shape != cotangent.shape:
                cotangent = cotangent.sum(axis=1, keepdims=True)
            parent_gradient += cotangent
        gradient[:, indices] *= scale


@lru_cache(maxsize=MODEL_CACHE_SIZE)
def find_non_centered_transforms(model: Model) -> list[NonCenteredTransform]:
    """Return a transform for each prior with a location and a parameter-dependent scale, parents first."""
    priors = model.priors
    parameters = model.parameters
    transforms = []
    for name in sort_by_dependency({name: find_argument_names(prior) for name, prior in priors.items()}):
        factor = priors[name].factors[0] if name in priors else None
        if factor is None or factor.family.location_scale is None or isinstance(factor, Mixture):
            continue
        arguments = dict(zip(map(str, factor.family.arguments), factor.arguments, strict=True))
        location, scale = (arguments[role] for role in factor.family.location_scale)
        parents = [parameters[parent] for parent in find_argument_names(priors[name]) if parent in parameters]
        is_stored_as_written = all(parent.domain is Domain.INTERVAL for parent in parents)
        if is_stored_as_written and any(get_symbol_name(part) in parameters for part in find_quantities(scale)):
            transforms.append(_compile_transform(model, priors[name], location, scale))
    return transforms


def _compile_transform(model: Model, prior: Statement, location: sp.Expr, scale: sp.Expr) -> NonCenteredTransform:
    dot_products = find_dot_products(prior)
    # Mask the dot products with a constant, so that their operands are not listed separately.
    masked = sp.Tuple(location, scale).xreplace(dict.fromkeys(dot_products, sp.pi))
    quantities = [*dot_products, *find_quantities(masked)]
    symbols = {quantity: sp.Symbol(f"s{index}", real=True) for index, quantity in enumerate(quantities)}
    parents = [quantity for quantity in quantities if _get_operand_name(quantity) in model.parameters]
    outputs = [stabilize_expression(expr.xreplace(symbols)) for expr in (location, scale)]
    derivatives = [output.diff(symbols[parent]) for parent in parents for output in outputs]
    return NonCenteredTransform(
        prior, quantities, generate_numpy_function(list(symbols.values()), outputs + derivatives)
    )
