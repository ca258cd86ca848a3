"""Integrate arrays out of a joint density, by matching the kernel of their generic entry to a family."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property

import sympy as sp

from mlemap.derive.builders import expand_definitions
from mlemap.derive.posteriors.marginalization import (
    ConditionalDensity,
    Marginalizer,
    Supports,
    exponentiate_log_terms,
)
from mlemap.derive.statistics import GroupStatistics
from mlemap.model import Model, Range
from mlemap.model.domains import Domain
from mlemap.model.factors import Factor
from mlemap.model.vector_families import (
    DEFAULT_EVENT_INDEX,
    VECTOR_FAMILIES,
    VectorFamily,
    build_last_axis_vector,
    build_vector_entry,
)
from mlemap.symbolic.algebra.collection import collect_terms
from mlemap.symbolic.algebra.polynomials import CoefficientMap, combine_terms, solve_linear
from mlemap.symbolic.algebra.separation import SeparatedTerms, separate_entries
from mlemap.symbolic.label_nodes import ArrayIntegral, Limit, SimplexIntegral, build_entries, build_nested_reduction
from mlemap.symbolic.nodes import build_reduction
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import substitute


@dataclass(kw_only=True)
class ArrayMarginalizer(Marginalizer):
    """Each variable is an entry of a parameter of `model`. `limits` give the indices that it is integrated over."""

    model: Model
    limits: Mapping[sp.Expr, list[Limit]]

    @cached_property
    def _statistics(self) -> GroupStatistics:
        return GroupStatistics(self.model, self.definitions)

    def exponentiate_terms(self, log_expr: sp.Expr, variables: Collection[sp.Expr] = ()) -> sp.Expr:
        return exponentiate_sums(self._statistics.abbreviate_group_sums(log_expr), variables)

    def build_integral(self, integrand: sp.Expr, supports: Supports) -> sp.Expr:
        for variable, support in supports.items():
            region = build_entries(variable, self.limits[variable])
            if self._is_simplex(variable):
                integrand = SimplexIntegral(integrand, region)
            elif variable.is_Indexed:
                integrand = ArrayIntegral(integrand, region, support.lo, support.hi)
            else:
                integrand = super().build_integral(integrand, {variable: support})
        return integrand

    def _eliminate_variable(
        self, log_joint: sp.Expr, variable: sp.Expr, support: Range, later_variables: tuple[sp.Expr, ...]
    ) -> ConditionalDensity | None:
        if not variable.is_Indexed:
            return super()._eliminate_variable(log_joint, variable, support, later_variables)
        limits = self.limits[variable]
        terms = separate_entries(log_joint, variable, limits)
        if terms is None:
            return None
        if self._is_simplex(variable):
            return None if later_variables else self._eliminate_probabilities(terms, variable, support)
        scalar = sp.Symbol(get_symbol_name(variable), **variable.assumptions0)
        log_factor = substitute(terms.entry_terms, {variable: scalar})
        conditional = super()._eliminate_variable(log_factor, scalar, support, later_variables)
        if conditional is None or conditional.family is None:
            return None
        return replace(
            conditional,
            variable=variable,
            kernel=build_nested_reduction(sp.Product, substitute(conditional.kernel, {scalar: variable}), limits),
            density=build_nested_reduction(sp.Product, substitute(conditional.density, {scalar: variable}), limits),
            log_outer_factor=terms.remainder + _sum_over_entries(conditional.log_outer_factor, limits),
            log_integral=_sum_over_entries(conditional.log_integral, limits),
        )

    def _eliminate_probabilities(
        self, terms: SeparatedTerms, entry: sp.Indexed, support: Range
    ) -> ConditionalDensity | None:
        """Match the terms in one probability to those of a family on the simplex."""
        limits = self.limits[entry]
        *group_limits, (index, _, size) = limits
        coefficients = collect_terms(terms.entry_terms, [entry])
        log_outer_factor = terms.remainder + _sum_over_entries(coefficients.pop(sp.S.One, sp.S.Zero), limits)
        match = _match_simplex_family(coefficients, entry)
        if match is None:
            return None
        family, value = match
        # One index for each axis, even if the value does not depend on it, so that the symbol can stand for a vector.
        name = self._generate_name(family.argument_types[0].name, entry)
        argument = sp.IndexedBase(name, real=True)[tuple(limit[0] for limit in limits)]
        self.definitions[argument] = self._statistics.abbreviate_group_sums(value)
        self._require_positive(argument)

        factor = Factor(family, (build_last_axis_vector(argument, size),), index)
        vector = build_last_axis_vector(entry, size)
        log_normalizer = write_logs_of_gamma(collect_terms(factor.build_log_density(vector), [entry])[sp.S.One])
        return ConditionalDensity(
            entry,
            support,
            build_nested_reduction(sp.Product, self.exponentiate_terms(combine_terms(coefficients), [entry]), limits),
            build_nested_reduction(sp.Product, factor.build_density(vector), group_limits),
            factor,
            1,
            log_outer_factor,
            _sum_over_entries(-log_normalizer, group_limits),
        )

    def _abbreviate_arguments(
        self, factor: Factor, variable: sp.Symbol, later_variables: tuple[sp.Expr, ...]
    ) -> Factor:
        factor = super()._abbreviate_arguments(factor, variable, later_variables)
        return replace(factor, arguments=tuple(map(self._statistics.abbreviate_group_sums, factor.arguments)))

    def _define_symbol(self, name: str, definition: sp.Expr, is_positive: bool) -> sp.Expr:
        return self._statistics.define_symbol(name, self._statistics.abbreviate_group_sums(definition), is_positive)

    def _require_positive(self, expr: sp.Expr) -> None:
        """Also require each count in a denominator of `expr` to be positive, since a group may be empty."""
        for factor in sp.Mul.make_args(sp.denom(self.definitions.get(expr, expr))):
            if not self.assumptions.get_known_sign(expand_definitions(factor, self.definitions)):
                super()._require_positive(factor)
        super()._require_positive(expr)

    def _is_simplex(self, variable: sp.Expr) -> bool:
        return self.model.parameters[get_symbol_name(variable)].domain is Domain.SIMPLEX


def write_logs_of_gamma(expr: sp.Expr) -> sp.Expr:
    """Return `expr` with each `loggamma` as a logarithm, which `exponentiate_sums` turns into a factor."""
    return expr.replace(sp.loggamma, lambda argument: sp.log(sp.gamma(argument, evaluate=False), evaluate=False))


def exponentiate_sums(log_expr: sp.Expr, variables: Collection[sp.Expr] = ()) -> sp.Expr:
    """Do what `exponentiate_log_terms` does, with one product for all sums of logs over the same range."""
    terms = sp.Add.make_args(log_expr)
    summations = list(map(_find_summation, terms))
    log_limits = [summation.limits[0] for summation in summations if summation is not None and summation.has(sp.log)]
    summands = dict.fromkeys(log_limits, sp.S.Zero)
    remainder = sp.S.Zero
    for term, summation in zip(terms, summations, strict=True):
        if summation is not None and summation.limits[0] in summands:
            coefficient = term / summation
            summands[summation.limits[0]] += sp.Add(
                *(coefficient * part for part in sp.Add.make_args(summation.function))
            )
        else:
            remainder += term
    products = []
    for (index, first, last), summand in summands.items():
        if index in summand.free_symbols:
            products.append(build_reduction(sp.Product, exponentiate_sums(summand, variables), (index, first, last)))
        else:
            products.append(exponentiate_sums(summand, variables) ** (last - first + 1))
    return sp.Mul(exponentiate_log_terms(remainder, variables), *products)


def _find_summation(term: sp.Expr) -> sp.Sum | None:
    """Return the sum of which `term` is a multiple, if the coefficient can move inside it and is not a log."""
    sums, others = sp.sift(sp.Mul.make_args(term), lambda factor: isinstance(factor, sp.Sum), binary=True)
    if len(sums) != 1 or len(sums[0].limits) != 1 or sp.Mul(*others).has(sp.log, *sums[0].variables):
        return None
    return sums[0]


def _sum_over_entries(term: sp.Expr, limits: list[Limit]) -> sp.Expr:
    return term if term == 0 else build_nested_reduction(sp.Sum, term, limits)


def _match_simplex_family(coefficients: CoefficientMap, entry: sp.Indexed) -> tuple[VectorFamily, sp.Expr] | None:
    """Return the family on the simplex whose log-density has these terms in `entry`, and its argument's entry."""
    for family in VECTOR_FAMILIES.values():
        if family.domain is not Domain.SIMPLEX:
            continue
        family_entry, argument_entry, family_coefficients = _collect_entry_terms(family)
        if len(family_coefficients) != 1:
            continue
        ((family_term, family_coefficient),) = family_coefficients.items()
        term = substitute(family_term, {family_entry: entry})
        coefficient = sp.Dummy(real=True)
        value = solve_linear(family_coefficient - coefficient, argument_entry)
        if set(coefficients) <= {term} and value is not None:
            return family, substitute(value, {coefficient: coefficients.get(term, sp.S.Zero)})
    return None


@cache
def _collect_entry_terms(family: VectorFamily) -> tuple[sp.Indexed, sp.Indexed, CoefficientMap]:
    """Return an entry of the variable of `family`, one of its argument, and the log-density's terms in the first."""
    index = DEFAULT_EVENT_INDEX
    entry, argument_entry = (build_vector_entry(vector, index) for vector in (family.variable, family.arguments[0]))
    log_density = Factor(family, family.arguments).build_log_density(family.variable)
    terms = separate_entries(log_density, entry, [(index, sp.S.One, family.size)])
    return entry, argument_entry, {} if terms is None else collect_terms(terms.entry_terms, [entry])
