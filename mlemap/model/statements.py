"""One statement of a model, `x ~ Family(…) * …`, and the density that it gives its variable."""

from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import and_

import sympy as sp

from mlemap.errors import ModelError
from mlemap.model.dimensions import Dimension
from mlemap.model.domains import Domain
from mlemap.model.factors import Factor, Mixture
from mlemap.model.families import AnyFamily
from mlemap.model.normalization import compute_normalizing_constant
from mlemap.model.vector_families import VectorFamily, build_vector_entry
from mlemap.pickling import ExactPickling
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.logarithms import build_log_with_loggamma, expand_logarithm
from mlemap.symbolic.array_nodes import IndexedMatrix
from mlemap.symbolic.intervals import Range
from mlemap.symbolic.nodes import Row
from mlemap.symbolic.printing import latex, text
from mlemap.symbolic.relations import make_strict
from mlemap.symbolic.symbols import get_symbol_name


@dataclass(frozen=True)
class Statement(ExactPickling):
    """A variable whose density is proportional to the product of `factors`.

    `variable` is a scalar, or for a vector family a vector or matrix. `range` is the range of its entries under the
    rest of the model, and `assumptions` are the model's constraints. The statement holds independently for each
    combination of the indices of `dimensions`. `event_dimension` is that of a vector family's vectors and matrices.
    """

    variable: sp.Expr
    factors: tuple[Factor, ...]
    range: Range = field(default_factory=Range)
    assumptions: tuple[sp.Rel, ...] = ()
    observed: bool = False
    dimensions: tuple[Dimension, ...] = ()
    event_dimension: Dimension | None = None

    @property
    def _quantity(self) -> sp.Expr:
        """The variable as it is typed: a name, with any indices."""
        return self.variable.args[0] if isinstance(self.variable, Row | IndexedMatrix) else self.variable

    @property
    def name(self) -> str:
        return get_symbol_name(self._quantity)

    @property
    def indices(self) -> tuple[sp.Symbol, ...]:
        return tuple(self._quantity.indices) if isinstance(self._quantity, sp.Indexed) else ()

    @property
    def index(self) -> sp.Symbol | None:
        return self.indices[0] if self.indices else None

    @property
    def family(self) -> AnyFamily:
        """The first family in the statement. The others have the same domain and event rank."""
        return self.factors[0].family

    @property
    def components(self) -> list[Factor]:
        """The factors, with each mixture replaced by its components."""
        return [component for factor in self.factors for component in factor.components]

    @property
    def arguments(self) -> sp.Tuple:
        return sp.Tuple(*(argument for factor in self.factors for argument in factor.arguments))

    @property
    def discrete(self) -> bool:
        return any(factor.family.discrete for factor in self.factors)

    @property
    def has_categories(self) -> bool:
        """Whether the entries of the statement's vectors belong to categories."""
        return isinstance(self.family, VectorFamily) and self.family.domain in (Domain.INTEGERS, Domain.SIMPLEX)

    @property
    def has_custom_density(self) -> bool:
        return any(component.family.is_custom for component in self.components)

    @property
    def is_standard_family(self) -> bool:
        """Whether the density is that of one named family: not a product, a mixture, a `Density` or a `Mass`."""
        return len(self.components) == 1 and not self.has_custom_density

    @property
    def entry(self) -> sp.Expr:
        """The scalar that `support` bounds: the variable, or a vector's generic entry."""
        if self.family.event_rank == 1:
            return build_vector_entry(self.variable, self.factors[0].event_index)
        return self.variable

    @cached_property
    def support(self) -> Range:
        return reduce(and_, (factor.support for factor in self.factors), self.range)

    @cached_property
    def requirements(self) -> tuple[sp.Rel, ...]:
        return tuple(relation for factor in self.factors for relation in factor.requirements)

    @property
    def support_constraints(self) -> list[sp.Rel]:
        """The inequalities that restrict the variable to each factor's support."""
        return [relation for factor in self.factors for relation in factor.support.build_conditions(self.entry)]

    @cached_property
    def sign_assumptions(self) -> Assumptions:
        """The model's constraints, made strict, and the support. A continuous variable's support is made open."""
        support = self.support if self.discrete else self.support.interior
        strict_constraints = map(make_strict, (*self.assumptions, *self.requirements))
        return Assumptions([*strict_constraints, *support.build_conditions(self.entry)])

    @cached_property
    def kernel(self) -> sp.Expr:
        """The product of the factors' densities. For a prior, it need not integrate to 1."""
        return sp.Mul(*(factor.build_density(self.variable) for factor in self.factors))

    @cached_property
    def log_kernel(self) -> sp.Expr:
        return sp.Add(*map(self._build_log_factor, self.factors))

    def _build_log_factor(self, factor: Factor) -> sp.Expr:
        if isinstance(factor, Mixture) or not factor.family.is_custom:
            return factor.build_log_density(self.variable)
        formula = factor.arguments[0]
        log_formula = expand_logarithm(formula, self.sign_assumptions, formula.free_symbols)
        return log_formula.replace(sp.log, build_log_with_loggamma) if self.discrete else log_formula

    @cached_property
    def normalizing_constant(self) -> sp.Expr:
        """The integral of `kernel`: a closed form, a `NumericNormalizingConstant`, or `oo` for an improper prior."""
        first_factor = self.factors[0]
        is_single_family = len(self.factors) == 1 and not self.has_custom_density
        is_truncated = (first_factor.support.lo, first_factor.support.hi) != (self.support.lo, self.support.hi)
        if self.observed or (is_single_family and not is_truncated):
            return sp.S.One
        if self.discrete or self.variable.is_Matrix:
            raise ModelError(
                f"{self} multiplies or truncates a discrete or vector family, which cannot be normalised here."
            )
        return compute_normalizing_constant(self.kernel, self.variable, self.support, self.sign_assumptions)

    @property
    def density(self) -> sp.Expr:
        """The normalised density."""
        if self.normalizing_constant == sp.oo:
            raise ModelError(
                f"{self} is improper: its integral is infinite, so no constant normalises it."
                " It can still be used for a MAP estimate."
            )
        return self.kernel / self.normalizing_constant

    def __str__(self) -> str:
        return f"{text(self.variable)} ~ {' * '.join(map(str, self.factors))}"

    def latex(self) -> str:
        return rf"{latex(self.variable)} &\sim " + r" \cdot ".join(factor.latex() for factor in self.factors)
