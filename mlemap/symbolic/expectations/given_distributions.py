"""Moments of the variables whose distribution is given, and the record of those that may not exist."""

import sympy as sp

from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.differentiation import UnevaluatedDerivative
from mlemap.symbolic.expectations.distributions import MomentResult, build_moment_integral, compute_moment
from mlemap.symbolic.expectations.facts import (
    Names,
    RandomFacts,
    UnsupportedAverageError,
    find_random_entries,
    get_index_symbols,
)
from mlemap.symbolic.expectations.statistics import compute_statistic_moment
from mlemap.symbolic.nodes import REDUCTION_TYPES, Optimization
from mlemap.symbolic.random_nodes import Distributed, Expectation
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import depends_on, find_subexpressions, get_free_names, substitute

# These bind a variable that a change of the integration variable could capture.
_CALCULUS_TYPES = (UnevaluatedDerivative, sp.Integral, sp.Limit, Optimization)


class GivenDistributions:
    """Computes moments under the distributions in `facts`. `assumptions` include their supports.

    Attributes
    ----------
    unverified_moments
        The moments that were not shown to exist. An expansion that met one proves nothing. It contains the integral
        if there is one, which can still be evaluated numerically.
    missing_conditions
        Conditions under which those moments may exist.
    """

    def __init__(self, facts: RandomFacts, random_names: Names, assumptions: Assumptions) -> None:
        self._facts = facts
        self._random_names = random_names
        self._assumptions = assumptions
        self.unverified_moments: list[sp.Expr] = []
        self.missing_conditions: list[sp.Rel] = []

    def compute_moment(self, function: sp.Expr) -> sp.Expr | None:
        """Return the expectation of a function of one variable or of one statistic, or None for any other function.

        The expectation over a variable with a conditional distribution is a function of what it is conditioned on.
        """
        names = get_free_names(function) & self._random_names
        if not names <= self._facts.distributions.keys() or function.has(*_CALCULUS_TYPES):
            return None
        entries = find_random_entries(function, names)
        reductions = find_subexpressions(function, *REDUCTION_TYPES)
        bound_indices = {limit[0] for total in reductions for limit in total.limits}
        if bound_indices & get_index_symbols(sp.Tuple(*entries)):
            return self._compute_statistic_moment(function, names)
        for entry in entries:
            distribution = self._get_valid_distribution(entry)
            if set(entries) <= {entry, *find_random_entries(distribution, self._random_names)}:
                result = self._compute_shared_moment(function, distribution)
                if result.value is not None:
                    return result.value
                self.missing_conditions += result.missing_conditions
                self.unverified_moments.append(Expectation(function))
                return build_moment_integral(function, distribution)
        return None

    def _compute_statistic_moment(self, function: sp.Expr, names: Names) -> sp.Expr | None:
        is_polynomial = function.is_Pow and function.exp.is_Integer and function.exp > 0
        if (is_polynomial and isinstance(function.base, sp.Sum | sp.Add)) or not self._facts.are_independent(names):
            return None
        variables = [self._facts.distributions[name].variable for name in sorted(names)]
        distributions = tuple(map(self._get_valid_distribution, variables))
        result = compute_statistic_moment(function, distributions, self._get_parameter_relations(variables))
        self.missing_conditions += result.missing_conditions
        return result.value

    def verify_existence(self, monomial: sp.Expr) -> None:
        """Record `monomial` as unverified unless Hölder's inequality bounds it by moments that exist."""
        entries = find_random_entries(monomial, self._facts.distributions)
        if not entries:
            return
        powers = [factor.as_base_exp() for factor in sp.Mul.make_args(monomial)]
        if all((base.is_Symbol or base.is_Indexed) and order.is_Integer and order > 0 for base, order in powers):
            degree = sum(order for _, order in powers)
            moments = (
                self._compute_shared_moment(entry**degree, self._get_valid_distribution(entry)) for entry in entries
            )
            if all(moment.value is not None for moment in moments):
                return
        self.unverified_moments.append(Expectation(monomial))

    def _get_parameter_relations(self, variables: list[sp.Expr]) -> tuple[sp.Rel, ...]:
        return tuple(relation for relation in self._assumptions.relations if not depends_on(relation, variables))

    def _compute_shared_moment(self, function: sp.Expr, distribution: Distributed) -> MomentResult:
        """Call `compute_moment` in terms of the declared index, so that all rows share one cached result."""
        declared = self._facts.distributions[get_symbol_name(distribution.variable)]
        relations = self._get_parameter_relations([declared.variable])
        renaming = dict(zip(declared.variable.args[1:], distribution.variable.args[1:], strict=True))
        renamed_function = substitute(function, {distribution.variable: declared.variable})
        if substitute(renamed_function, renaming) != function:
            return compute_moment(function, distribution, relations)
        result = compute_moment(renamed_function, declared, relations)
        return result if result.value is None else MomentResult(substitute(result.value, renaming))

    def _get_valid_distribution(self, entry: sp.Expr) -> Distributed:
        """Return the distribution of `entry`. Raise `UnsupportedAverageError` unless it has total probability one."""
        distribution = self._facts.get_distribution(entry)
        total = self._compute_shared_moment(sp.S.One, distribution).value
        if total is None or not self._assumptions.is_zero(total - 1):
            name = get_symbol_name(entry)
            raise UnsupportedAverageError(f"the distribution of {name} was not shown to have total probability one")
        return distribution
