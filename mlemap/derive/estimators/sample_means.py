"""Put formulas in conventional form: sums of data as sample means, and the data on the left of an inequality."""

from collections.abc import Iterable

import sympy as sp

from mlemap.derive.builders import Definitions, expand_definitions
from mlemap.derive.problem import EstimationProblem
from mlemap.derive.statistics import GroupStatistics
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.collection import simplify_fraction
from mlemap.symbolic.array_nodes import Level
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import find_subexpressions, substitute


class SampleMeans:
    """The symbols such as x̄ that abbreviate the means and the counts of one problem, with their `definitions`."""

    def __init__(self, problem: EstimationProblem) -> None:
        self.problem = problem
        self.statistics = GroupStatistics(problem.model)

    @property
    def definitions(self) -> Definitions:
        """Group statistics may refer to earlier ones. Plain means refer to the data alone, and come newest first."""
        definitions = self.statistics.definitions
        return {symbol: definitions[symbol] for symbol in reversed(definitions) if symbol.is_Symbol} | definitions

    def abbreviate_sums(self, expr: sp.Expr) -> sp.Expr:
        """Replace each Σxᵢ in `expr` with n·x̄, and record the definition of x̄. Sums of discrete data are kept."""
        expr = self.abbreviate_groups(expr)
        replacements = {}
        for summation in find_subexpressions(expr, sp.Sum):
            column = summation.function
            if self._is_continuous_column(column, summation.limits[0][0]):
                _, _, row_count = summation.limits[0]
                mean = self.statistics.define_symbol(f"{get_symbol_name(column)}_bar", summation / row_count)
                replacements[summation] = row_count * mean
        return substitute(expr, replacements)

    def abbreviate_groups(self, expr: sp.Expr) -> sp.Expr:
        """Replace the counts and the totals of groups. With a prior, a group may be empty, and so has no mean."""
        model = self.problem.model
        has_array_prior = any(model.parameters[name].dimensions for name in model.priors)
        uses_means = not has_array_prior and not any(observation.discrete for observation in model.observations)
        return self.statistics.abbreviate_group_sums(expr, uses_means)

    def _is_continuous_column(self, term: sp.Expr, index: sp.Symbol) -> bool:
        """Return whether `term` is an entry of the data along `index`, the rows of a continuous observation."""
        model = self.problem.model
        if not term.is_Indexed or get_symbol_name(term) not in model.variables or term.has(Level):
            return False
        return any(observation.index == index and not observation.discrete for observation in model.observations)

    def expand_means(self, expr: sp.Basic) -> sp.Basic:
        """Replace each symbol of `definitions` in `expr` with its definition."""
        return expand_definitions(expr, self.definitions)

    def extend_assumptions(self, assumptions: Assumptions, relations: Iterable[sp.Rel]) -> Assumptions:
        """Return `assumptions` with `relations` added. The prover needs their means expanded."""
        return assumptions.assume_relations(*map(self.expand_means, relations))

    def build_positivity_inequality(self, expr: sp.Expr, assumptions: Assumptions) -> sp.Rel:
        """Return a simplified form of `expr` > 0, with the data on the left-hand side."""
        reduced = self._remove_factors_of_known_sign(expr, assumptions)
        terms = sp.Add.make_args(reduced)
        data_terms = [term for term in terms if term.has(sp.Indexed, *self.definitions)]
        if len(data_terms) == 1:
            left_side = data_terms[0]
        else:
            added_terms = [term for term in terms if not term.is_number and not term.could_extract_minus_sign()]
            left_side = sp.Add(*(added_terms or terms))
        if left_side.could_extract_minus_sign() and not left_side.is_Add:
            return sp.Lt(-left_side, reduced - left_side, evaluate=False)
        return sp.Gt(left_side, left_side - reduced, evaluate=False)

    def _remove_factors_of_known_sign(self, expr: sp.Expr, assumptions: Assumptions) -> sp.Expr:
        """Return a simpler expression with the sign of `expr`. Reciprocals and square roots become their bases."""
        if not expr.is_Add or _has_sum_in_denominator(expr):
            expr = simplify_fraction(expr)
        elif all(term.has(sp.Sum) for term in expr.args):  # Drop a common coefficient, as in ½Σxᵢ² + ½Σyₖ².
            _, expr = expr.primitive()
        reduced = sp.S.One
        for factor in sp.Mul.make_args(expr):
            base, exponent = factor.as_base_exp()
            signs = assumptions.get_signs(self.expand_means(factor))
            if len(signs) == 1:
                (sign,) = signs
                reduced *= sign
            elif exponent in (-1, sp.S.Half):
                reduced *= base
            else:
                reduced *= factor
        return reduced


def _has_sum_in_denominator(expr: sp.Expr) -> bool:
    return any(sp.denom(term).has(sp.Add, sp.Sum) for term in sp.Add.make_args(expr))
