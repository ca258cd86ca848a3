"""The families whose variable or arguments are vectors or matrices. Each density is defined once.

To add a family, write its density and add one `VectorFamily` to `VECTOR_FAMILIES`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

import sympy as sp

from mlemap.model.domains import Domain
from mlemap.symbolic.algebra.matrices import build_matrix_entry
from mlemap.symbolic.array_nodes import IndexedMatrix, Level
from mlemap.symbolic.intervals import Range
from mlemap.symbolic.nodes import Row, Scalar, build_reduction
from mlemap.symbolic.symbols import create_index_symbol
from mlemap.symbolic.traversal import is_small_gamma_argument

DEFAULT_EVENT_INDEX = create_index_symbol("k")
POSITIVE = Range(sp.S.Zero)
UNIT_INTERVAL = Range(sp.S.Zero, sp.S.One, lo_closed=True, hi_closed=True)


class ArgumentType(NamedTuple):
    """An argument of a family: a scalar, vector or matrix by its `rank`, with each entry in `range`."""

    name: str
    rank: int
    domain: Domain = Domain.INTERVAL
    range: Range = Range()


@dataclass(frozen=True)
class VectorFamily:
    """A parametric family in which every vector and matrix has the same size.

    Attributes
    ----------
    name : str
        The name in the model notation.
    argument_types : tuple of ArgumentType
        The arguments in order. A scalar one counts degrees of freedom, and must exceed the size minus one.
    domain, event_rank, support
        The variable's domain, its number of axes, and the range of each of its entries.
    density_builder : callable
        Returns the density, from the variable, the index to use for sums over the entries, and the arguments.
    """

    name: str
    argument_types: tuple[ArgumentType, ...]
    domain: Domain
    event_rank: int
    density_builder: Callable[..., sp.Expr]
    support: Range = field(default_factory=Range)

    size: ClassVar[sp.Symbol] = create_index_symbol("K")
    is_custom: ClassVar[bool] = False
    location_scale: ClassVar[None] = None
    alternative: ClassVar[None] = None
    requires_keywords: ClassVar[bool] = False

    @property
    def discrete(self) -> bool:
        return self.domain is Domain.INTEGERS

    @cached_property
    def variable(self) -> sp.Expr:
        return build_array(sp.Symbol("x", real=True), self.event_rank, self.size)

    @cached_property
    def arguments(self) -> tuple[sp.Expr, ...]:
        return tuple(
            build_array(sp.Symbol(argument.name, real=True), argument.rank, self.size)
            for argument in self.argument_types
        )

    @cached_property
    def density(self) -> sp.Expr:
        """The density in terms of `variable`, `arguments` and `size`."""
        return self.build_density(self.variable, self.arguments, DEFAULT_EVENT_INDEX)

    def build_density(self, variable: sp.Expr, arguments: Sequence[sp.Expr], index: sp.Symbol) -> sp.Expr:
        return self.density_builder(variable, index, *arguments)


def build_array(quantity: sp.Symbol | sp.Indexed, rank: int, size: sp.Expr) -> sp.Expr:
    """Return `quantity` as a scalar, a column vector or a square matrix, for a `rank` of 0, 1 or 2."""
    if rank == 0:
        return quantity
    if isinstance(quantity, sp.Symbol):
        return sp.MatrixSymbol(quantity.name, size, size if rank == 2 else 1)
    return IndexedMatrix(quantity, size, size) if rank == 2 else Row(quantity, size)


def build_last_axis_vector(entry: sp.Indexed, size: sp.Expr) -> sp.MatrixExpr:
    """Return the vector along the last axis of `entry`: m for m[j], and m[k] for m[k, j]."""
    leading_indices = entry.indices[:-1]
    return build_array(entry.base[leading_indices] if leading_indices else sp.Symbol(entry.base.name), 1, size)


def build_vector_entry(vector: sp.MatrixExpr, index: sp.Expr) -> sp.Expr:
    return build_matrix_entry(vector, index, sp.S.One)


def expand_log_density(density: sp.Expr, has_nonnegative_bases: bool = False) -> sp.Expr:
    """Return the logarithm of `density`, a product of non-negative factors, as a sum.

    An even exponent stays inside its logarithm unless `has_nonnegative_bases`.
    """
    return sp.Add(*(_expand_log_factor(factor, has_nonnegative_bases) for factor in sp.Mul.make_args(density)))


def _expand_log_factor(factor: sp.Expr, has_nonnegative_bases: bool) -> sp.Expr:
    if isinstance(factor, sp.exp):
        return factor.exp
    if isinstance(factor, sp.Product):
        return build_reduction(sp.Sum, expand_log_density(factor.function, has_nonnegative_bases), *factor.limits)
    if isinstance(factor, sp.factorial):
        return sp.loggamma(factor.args[0] + 1, evaluate=False)
    if isinstance(factor, sp.gamma):
        return sp.loggamma(factor.args[0], evaluate=False)
    if not factor.is_Pow or (factor.exp.is_even and not has_nonnegative_bases):
        return sp.log(factor)
    # Any other product may have negative factors.
    is_expandable = not factor.base.is_Mul or any(isinstance(part, sp.exp) for part in factor.base.args)
    return factor.exp * (expand_log_density(factor.base) if is_expandable else sp.log(factor.base))


def _reduce_entries(reduction_type: type, term: sp.Expr, index: sp.Symbol, size: sp.Expr) -> sp.Expr:
    """Return the `Sum` or `Product` of `term` over `index`, written out if `size` is a number."""
    operation = sp.Add if reduction_type is sp.Sum else sp.Mul
    if size.is_Integer:
        return operation(*(term.xreplace({index: sp.Integer(position)}) for position in range(1, size + 1)))
    if not term.has(index):
        return term * size if reduction_type is sp.Sum else term**size
    return build_reduction(reduction_type, term, (index, 1, size))


def _invert_matrix(matrix: sp.MatrixExpr) -> sp.MatrixExpr:
    return matrix.arg if isinstance(matrix, sp.Inverse) else sp.Inverse(matrix)


def _build_categorical_density(x: sp.Expr, _index: sp.Symbol, theta: sp.MatrixExpr) -> sp.Expr:
    return build_vector_entry(theta, Level(x, theta.rows))


def _build_multinomial_density(x: sp.MatrixExpr, k: sp.Symbol, theta: sp.MatrixExpr) -> sp.Expr:
    count = build_vector_entry(x, k)
    total = _reduce_entries(sp.Sum, count, k, x.rows)
    coefficient = sp.factorial(total) / _reduce_entries(sp.Product, sp.factorial(count), k, x.rows)
    return coefficient * _reduce_entries(sp.Product, build_vector_entry(theta, k) ** count, k, x.rows)


def _build_dirichlet_density(x: sp.MatrixExpr, k: sp.Symbol, alpha: sp.MatrixExpr) -> sp.Expr:
    concentration = build_vector_entry(alpha, k)
    total = _reduce_entries(sp.Sum, concentration, k, x.rows)
    gamma_product = _reduce_entries(sp.Product, _build_gamma(concentration), k, x.rows)
    kernel = _reduce_entries(sp.Product, build_vector_entry(x, k) ** (concentration - 1), k, x.rows)
    return _build_gamma(total) / gamma_product * kernel


def _build_gamma(argument: sp.Expr) -> sp.Expr:
    return sp.gamma(argument, evaluate=is_small_gamma_argument(argument))


def _build_normal_density(x: sp.MatrixExpr, _index: sp.Symbol, mu: sp.MatrixExpr, sigma: sp.MatrixExpr) -> sp.Expr:
    residual = x if mu.is_ZeroMatrix else sp.MatAdd(x, -mu)
    squared_distance = Scalar(sp.MatMul(sp.Transpose(residual), _invert_matrix(sigma), residual))
    return (2 * sp.pi) ** (-x.rows / 2) / sp.sqrt(sp.Determinant(sigma)) * sp.exp(-squared_distance / 2)


def _build_wishart_normalizer(nu: sp.Expr, j: sp.Symbol, size: sp.Expr) -> sp.Expr:
    """Return 2^(νp/2) times the multivariate gamma function of ν/2."""
    gamma_product = _reduce_entries(sp.Product, sp.gamma((nu + 1 - j) / 2), j, size)
    return 2 ** (nu * size / 2) * sp.pi ** (size * (size - 1) / 4) * gamma_product


def _build_wishart_density(x: sp.MatrixExpr, j: sp.Symbol, nu: sp.Expr, scale: sp.MatrixExpr) -> sp.Expr:
    kernel = sp.Determinant(x) ** ((nu - x.rows - 1) / 2) * sp.exp(-sp.Trace(sp.MatMul(_invert_matrix(scale), x)) / 2)
    return kernel * sp.Determinant(scale) ** (-nu / 2) / _build_wishart_normalizer(nu, j, x.rows)


def _build_inverse_wishart_density(x: sp.MatrixExpr, j: sp.Symbol, nu: sp.Expr, scale: sp.MatrixExpr) -> sp.Expr:
    kernel = sp.Determinant(x) ** (-(nu + x.rows + 1) / 2) * sp.exp(-sp.Trace(sp.MatMul(scale, _invert_matrix(x))) / 2)
    return kernel * sp.Determinant(scale) ** (nu / 2) / _build_wishart_normalizer(nu, j, x.rows)


_PROBABILITIES = (ArgumentType("theta", 1, Domain.SIMPLEX, UNIT_INTERVAL),)
_CONCENTRATIONS = (ArgumentType("alpha", 1, range=POSITIVE),)
_MEAN_AND_COVARIANCE = (ArgumentType("mu", 1), ArgumentType("Sigma", 2, Domain.POSITIVE_DEFINITE))
_WISHART_ARGUMENTS = (ArgumentType("nu", 0, range=POSITIVE), ArgumentType("S", 2, Domain.POSITIVE_DEFINITE))
_COUNTS = Range(sp.S.Zero, lo_closed=True)

CATEGORICAL = VectorFamily("Categorical", _PROBABILITIES, Domain.INTEGERS, 0, _build_categorical_density)
MULTINOMIAL = VectorFamily("Multinomial", _PROBABILITIES, Domain.INTEGERS, 1, _build_multinomial_density, _COUNTS)
DIRICHLET = VectorFamily("Dirichlet", _CONCENTRATIONS, Domain.SIMPLEX, 1, _build_dirichlet_density, UNIT_INTERVAL)
MULTI_NORMAL = VectorFamily("MultiNormal", _MEAN_AND_COVARIANCE, Domain.INTERVAL, 1, _build_normal_density)
WISHART = VectorFamily("Wishart", _WISHART_ARGUMENTS, Domain.POSITIVE_DEFINITE, 2, _build_wishart_density)
INVERSE_WISHART = VectorFamily(
    "InverseWishart", _WISHART_ARGUMENTS, Domain.POSITIVE_DEFINITE, 2, _build_inverse_wishart_density
)
VECTOR_FAMILIES = {
    family.name: family for family in (CATEGORICAL, MULTINOMIAL, DIRICHLET, MULTI_NORMAL, WISHART, INVERSE_WISHART)
}
