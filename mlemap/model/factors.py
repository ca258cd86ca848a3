"""A family with its arguments, and a mixture of such factors."""

import copyreg
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice
from typing import Self

import sympy as sp

from mlemap.model.array_requirements import build_array_requirements
from mlemap.model.families import ALL_FAMILIES, DENSITY_VARIABLE, NORMAL, AnyFamily, Family
from mlemap.model.scales import is_ambiguous_scale
from mlemap.model.vector_families import (
    DEFAULT_EVENT_INDEX,
    DIRICHLET,
    MULTI_NORMAL,
    VectorFamily,
    build_vector_entry,
    expand_log_density,
)
from mlemap.pickling import ExactPickling
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.logarithms import build_log_with_loggamma, expand_logarithm
from mlemap.symbolic.intervals import Range
from mlemap.symbolic.nodes import Indicator, Row
from mlemap.symbolic.powers import substitute_literals
from mlemap.symbolic.printing import latex, text
from mlemap.symbolic.relations import make_strict
from mlemap.symbolic.traversal import find_subexpressions, substitute
from mlemap.symbolic.unevaluated import UnevaluatedPow


def _restore_family(name: str, is_alternative: bool) -> AnyFamily | None:
    family = ALL_FAMILIES[name]
    return family.alternative if is_alternative else family


def _reduce_family(family: AnyFamily) -> tuple:
    """Families are compared by identity, so a pickle or copy refers to the original by name."""
    return _restore_family, (family.name, family is not ALL_FAMILIES[family.name])


copyreg.pickle(Family, _reduce_family)
copyreg.pickle(VectorFamily, _reduce_family)


@dataclass(frozen=True)
class Factor(ExactPickling):
    """A family with its arguments. Those of `Density` and `Mass` are the user's expression and its two bounds.

    `event_index` runs over the entries of a vector family's arguments.
    """

    family: AnyFamily
    arguments: tuple[sp.Expr, ...]
    event_index: sp.Symbol = DEFAULT_EVENT_INDEX

    def substitute_arguments(self, template: sp.Basic, variable: sp.Expr = DENSITY_VARIABLE) -> sp.Basic:
        """Return `template`, a formula of a scalar family, in terms of `variable` and this factor's arguments."""
        values = {DENSITY_VARIABLE: variable} | dict(zip(self.family.arguments, self.arguments, strict=True))
        return substitute_literals(template, values)

    def substitute_symbols(self, substitutions: dict[sp.Expr, sp.Expr]) -> Self:
        """Return this factor with `substitutions` applied to its arguments."""
        return replace(self, arguments=tuple(substitute(argument, substitutions) for argument in self.arguments))

    @property
    def components(self) -> tuple[Factor, ...]:
        """The factors of a single family that this one consists of."""
        return (self,)

    def replace_components(self, components: list[Factor]) -> Factor:
        (component,) = components
        return component

    @property
    def event_size(self) -> sp.Expr | None:
        """The size of a vector family's vectors and matrices, or None for a scalar family."""
        return next((argument.rows for argument in self.arguments if argument.is_Matrix), None)

    @property
    def support(self) -> Range:
        """The range of the variable, or of each of its entries."""
        family_support = self.family.support
        lower = self.substitute_arguments(family_support.lo)
        upper = self.substitute_arguments(family_support.hi)
        return Range(
            lower,
            upper,
            lo_closed=family_support.lo_closed and not lower.is_infinite,
            hi_closed=family_support.hi_closed and not upper.is_infinite,
        )

    @property
    def requirements(self) -> tuple[sp.Rel, ...]:
        """The family's inequalities on these arguments, except those with an infinite bound."""
        if isinstance(self.family, VectorFamily):
            pairs = zip(self.family.argument_types, self.arguments, strict=True)
            return tuple(relation for pair in pairs for relation in build_array_requirements(*pair, self.event_index))
        relations = (self.substitute_arguments(relation) for relation in self.family.requirements)
        return tuple(relation for relation in relations if not relation.has(sp.oo, -sp.oo))

    @property
    def size_requirements(self) -> tuple[sp.Rel, ...]:
        """The inequalities that involve `event_size`: ν > p − 1 for degrees of freedom ν."""
        if self.event_size is None:
            return ()
        scalars = [argument for argument in self.arguments if not argument.is_Matrix]
        return tuple(sp.Gt(scalar, self.event_size - 1, evaluate=False) for scalar in scalars)

    def build_density(self, variable: sp.Expr) -> sp.Expr:
        if isinstance(self.family, VectorFamily):
            return self.family.build_density(variable, self.arguments, self.event_index)
        return self.substitute_arguments(self.family.density, variable)

    def build_log_density(self, variable: sp.Expr) -> sp.Expr:
        """Return the log-density inside the support."""
        if isinstance(self.family, VectorFamily):
            return expand_log_density(self.build_density(variable), has_nonnegative_bases=self.family is DIRICHLET)
        return self.substitute_arguments(_compute_log_density(self.family), variable)

    def __str__(self) -> str:
        arguments = [text(_restore_notation(argument)) for argument in self.arguments]
        if self.family.requires_keywords:
            arguments = [f"{name}={value}" for name, value in zip(self.family.arguments, arguments, strict=True)]
        elif is_ambiguous_scale(self.family, len(arguments) - 1, self.arguments[-1]):
            arguments[-1] = f"{self.family.arguments[-1]}={arguments[-1]}"
        return f"{self.family.name}({', '.join(arguments)})"

    def latex(self) -> str:
        """Return the factor in LaTeX. A normal distribution is printed with its variance, as N(μ, σ²)."""
        arguments = [latex(_drop_broadcasting(argument)) for argument in self.arguments]
        if self.family is NORMAL:
            sd = self.arguments[1]
            arguments[1] = latex(UnevaluatedPow(sd, sp.S(2)) if sd.is_Rational and sd != 1 else sd**2)
        if self.family in (NORMAL, MULTI_NORMAL):
            return rf"\mathcal{{N}}({', '.join(arguments)})"
        if self.family.requires_keywords:
            names = map(latex, self.family.arguments)
            arguments = [f"{name} = {value}" for name, value in zip(names, arguments, strict=True)]
        return rf"\operatorname{{{self.family.name}}}\!\left({', '.join(arguments)}\right)"


@dataclass(frozen=True)
class Mixture(Factor):
    """A weighted sum of densities.

    `arguments` holds the weights, then the arguments of each of `component_families`. `family` is the first of these,
    and stands for all of them in its domain and event rank only.
    """

    component_families: tuple[AnyFamily, ...] = ()

    @classmethod
    def from_components(cls, weights: list[sp.Expr], components: list[Factor]) -> Self:
        arguments = (*weights, *(argument for component in components for argument in component.arguments))
        families = tuple(component.family for component in components)
        return cls(families[0], arguments, components[0].event_index, families)

    @property
    def weights(self) -> tuple[sp.Expr, ...]:
        return self.arguments[: len(self.component_families)]

    @cached_property
    def components(self) -> tuple[Factor, ...]:
        arguments = iter(self.arguments[len(self.component_families) :])
        return tuple(
            Factor(family, tuple(islice(arguments, len(family.arguments))), self.event_index)
            for family in self.component_families
        )

    def replace_components(self, components: list[Factor]) -> Factor:
        return self.from_components(list(self.weights), components)

    @property
    def support(self) -> Range:
        """The smallest interval that contains the support of every component."""
        supports = [component.support for component in self.components]
        lower = sp.Min(*(support.lo for support in supports))
        upper = sp.Max(*(support.hi for support in supports))
        return Range(
            lower,
            upper,
            lo_closed=any(support.lo_closed for support in supports if support.lo == lower),
            hi_closed=any(support.hi_closed for support in supports if support.hi == upper),
        )

    @property
    def requirements(self) -> tuple[sp.Rel, ...]:
        weight_bounds = [sp.Ge(weight, 0, evaluate=False) for weight in self.weights if not weight.is_number]
        return (*weight_bounds, *(relation for component in self.components for relation in component.requirements))

    @property
    def size_requirements(self) -> tuple[sp.Rel, ...]:
        return tuple(relation for component in self.components for relation in component.size_requirements)

    def build_density(self, variable: sp.Expr) -> sp.Expr:
        """Return the weighted sum. A component with a narrower support is a `Piecewise` that is zero outside it."""
        terms = []
        for weight, component in zip(self.weights, self.components, strict=True):
            density = component.build_density(variable)
            if component.support != self.support:
                is_inside = sp.And(*component.support.build_conditions(variable))
                density = sp.Piecewise((density, is_inside), (0, True))
            terms.append(weight * density)
        return sp.Add(*terms)

    def build_log_density(self, variable: sp.Expr) -> sp.Expr:
        return sp.log(self.build_density(variable))

    def __str__(self) -> str:
        weights = (f"({text(weight)})" if weight.is_Add else text(weight) for weight in self.weights)
        return " + ".join(f"{weight} * {component}" for weight, component in zip(weights, self.components, strict=True))

    def latex(self) -> str:
        weights = (f"({latex(weight)})" if weight.is_Add else latex(weight) for weight in self.weights)
        pairs = zip(weights, self.components, strict=True)
        return " + ".join(rf"{weight}\, {component.latex()}" for weight, component in pairs)


def _drop_broadcasting(argument: sp.Expr) -> sp.Expr:
    """Return the scalar that `argument` repeats in each entry, if it is such a vector."""
    if argument.is_Matrix and argument.cols == 1:
        _, matrices = argument.as_coeff_matrices() if argument.is_MatMul else (1, [argument])
        if all(isinstance(matrix, sp.OneMatrix | sp.ZeroMatrix) for matrix in matrices):
            return build_vector_entry(argument, DEFAULT_EVENT_INDEX)
    return argument


def _restore_notation(argument: sp.Expr) -> sp.Expr:
    """Return `argument` as the model notation writes it, with `X[i] @ W` for Wᵀxᵢ and `(t[i] > 0)` for an indicator."""
    spellings = {}
    for product in find_subexpressions(argument, sp.MatMul):
        match product.args:
            case (sp.Transpose(arg=matrix), Row() as row):
                spellings[product] = sp.MatrixSymbol(f"{text(row)} @ {matrix.name}", *product.shape)
            case (sp.MatrixSymbol() as matrix, Row() as row):
                spellings[product] = sp.MatrixSymbol(f"{matrix.name} @ {text(row)}", *product.shape)
    for indicator in find_subexpressions(argument, Indicator):
        comparisons = " * ".join(f"({text(part.lhs)} {part.rel_op} {text(part.rhs)})" for part in indicator.args)
        spellings[indicator] = sp.Symbol(comparisons)
    return _drop_broadcasting(argument).xreplace(spellings)


@cache
def _compute_log_density(family: Family) -> sp.Expr:
    """Return the expanded log-density of `family`, which is valid in the interior of its support."""
    constraints = [*family.requirements, *family.support.build_conditions(DENSITY_VARIABLE)]
    assumptions = Assumptions(map(make_strict, constraints))
    log_density = expand_logarithm(family.density, assumptions, [DENSITY_VARIABLE, *family.arguments])
    return log_density.replace(sp.log, build_log_with_loggamma)
