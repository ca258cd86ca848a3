"""Counterexamples to claims about unspecified densities, in which the integrated variable has two outcomes."""

from contextlib import suppress
from dataclasses import replace

import sympy as sp

from mlemap.proof.expectations.finite_moments import find_counterexample_with_function_values
from mlemap.proof.expectations.integrals import DensityTable
from mlemap.proof.steps import Claim, Counterexample
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.mpmath_evaluator import UntestableError
from mlemap.symbolic.nodes import Probability, sigmoid
from mlemap.symbolic.printing import text
from mlemap.symbolic.random_nodes import DensityOperator, get_outcomes
from mlemap.symbolic.traversal import depends_on, find_subexpressions, get_free_names, map_arguments, substitute

# Each table lists the probability of the first outcome, for successive densities.
_PROBABILITY_TABLES = ("1/2 1/4 2/3 1/5", "1/10 2/3 1/4 1/2", "3/4 1/10 1/2 9/10")
# The probability of an observed quantity, given each outcome.
_LIKELIHOODS = (sp.Rational(1, 5), sp.Rational(1, 2))


def find_density_counterexample(
    claim: Claim, densities: DensityTable, assumptions: Assumptions
) -> Counterexample | None:
    """Return probabilities of two outcomes, one pair for each density, for which `claim` is false."""
    if any(densities.find_densities(relation) and relation.lts != 0 for relation in assumptions.relations):
        return None
    for table in _PROBABILITY_TABLES:
        with suppress(UntestableError):
            model = _BinaryModel(claim, densities, list(map(sp.Rational, table.split())))
            if counterexample := model.find_counterexample(assumptions):
                return counterexample
    return None


class _BinaryModel:
    """All `Probability` nodes come from one joint distribution, so they obey the product rule and the sum rule."""

    def __init__(self, claim: Claim, densities: DensityTable, probabilities: list[sp.Rational]) -> None:
        self._claim = claim
        self._densities = densities
        self._unused_probabilities = probabilities
        self._probability_by_name: dict[str, sp.Rational] = {}
        self._functions: dict[sp.Expr, sp.Expr] = {}
        totals = find_subexpressions(claim.sides, DensityOperator, sp.Integral, sp.Sum)
        self._variables = {
            variable for total in filter(None, map(densities.read_total, totals)) for variable in total[1]
        }
        self._first, self._sizes = sp.S.One, {}
        for first, last in densities.summed_ranges:
            if not last.is_Symbol or len(densities.summed_ranges) > 1:
                raise UntestableError("the sum cannot be given two terms")
            self._first, self._sizes = first, {last: first + 1}
        self._joint_densities = find_subexpressions(claim.sides, Probability)
        outcomes = {outcome for density in self._joint_densities for outcome in density.outcomes}
        self._observed = outcomes - self._variables
        if len(self._observed) > 1 or len(outcomes & self._variables) > 1:
            raise UntestableError("the joint distribution has too many quantities")

    def find_counterexample(self, assumptions: Assumptions) -> Counterexample | None:
        claim = self._claim.map_sides(lambda side: substitute(self._evaluate_at_outcomes(side, {}), self._sizes))
        relations = [relation for relation in assumptions.relations if not self._densities.find_densities(relation)]
        constraints = [
            substitute(relation, dict.fromkeys(self._variables, self._first + outcome) | self._sizes)
            for relation in relations
            for outcome in range(2)
        ]
        finite_assumptions = Assumptions(constraints)
        if finite_assumptions.is_contradictory:
            return None
        counterexample = find_counterexample_with_function_values(claim, finite_assumptions)
        if counterexample is None:
            return None
        names = " and ".join(sorted(map(text, self._variables)))
        return replace(
            counterexample,
            values={size.name: value for size, value in self._sizes.items()} | counterexample.values,
            functions=self._functions | counterexample.functions,
            finding=f"if {names} can be {self._first} or {self._first + 1}, {counterexample.finding}",
        )

    def _evaluate_at_outcomes(self, expr: sp.Basic, outcomes: dict[sp.Expr, int]) -> sp.Basic:
        """Return `expr` where each enclosing variable has its outcome, 0 or 1, in `outcomes`."""
        if expr in outcomes:
            return self._first + outcomes[expr]
        if total := self._densities.read_total(expr):
            integrand, (variable, *other_variables) = total
            if other_variables or not variable.is_Symbol:
                raise UntestableError("only a total over one scalar is written out")
            return sp.Add(
                *(self._evaluate_at_outcomes(integrand, outcomes | {variable: outcome}) for outcome in range(2))
            )
        if isinstance(expr, sp.Integral | sp.Derivative) and set(expr.variables) & self._variables:
            raise UntestableError("the variable is continuous")
        if expr not in self._densities.find_densities(expr):
            return map_arguments(lambda argument: self._evaluate_at_outcomes(argument, outcomes), expr)
        if isinstance(expr, Probability):
            joint = self._compute_joint([*expr.outcomes, *expr.given], outcomes)
            return joint / self._compute_joint(list(expr.given), outcomes)
        (variable,) = get_outcomes(expr)
        if variable not in outcomes:
            raise UntestableError("a density is evaluated outside its total")
        masses = self._get_masses(expr.name, list(expr.args[1:]))
        self._functions |= {expr.func(self._first + offset, *expr.args[1:]): masses[offset] for offset in range(2)}
        return masses[outcomes[variable]]

    def _get_masses(self, name: str, parameters: list[sp.Expr]) -> tuple[sp.Expr, sp.Expr]:
        """Return the probabilities of the outcomes. They vary with the `parameters` that are variables of the claim."""
        if depends_on(sp.Tuple(*parameters), self._variables):
            raise UntestableError("a density depends on another integrated variable")
        varying = [parameter for parameter in parameters if depends_on(parameter, self._claim.variables)]
        if not all(parameter.is_Symbol for parameter in varying):
            raise UntestableError("a parameter of a density is not a scalar")
        if varying:
            return sigmoid(sp.Add(*varying)), sigmoid(-sp.Add(*varying))
        if name not in self._probability_by_name:
            if not self._unused_probabilities:
                raise UntestableError("there are too many densities")
            self._probability_by_name[name] = self._unused_probabilities.pop(0)
        return self._probability_by_name[name], 1 - self._probability_by_name[name]

    def _compute_joint(self, quantities: list[sp.Expr], outcomes: dict[sp.Expr, int]) -> sp.Expr:
        """Return the probability of those `quantities` that are ever an outcome."""
        outcome_names = get_free_names(sp.Tuple(*(other.outcomes for other in self._joint_densities)))
        parameter_sets = {
            frozenset(given for given in other.given if get_free_names(given).isdisjoint(outcome_names))
            for other in self._joint_densities
        }
        parameters = sorted(frozenset().union(*parameter_sets), key=str)
        if len(parameter_sets) > 1 and depends_on(sp.Tuple(*parameters), self._claim.variables):
            raise UntestableError("only some of the densities depend on the parameter")
        latent = [quantity for quantity in quantities if quantity in self._variables]
        if not set(latent) <= outcomes.keys() or len(latent) > 1:
            raise UntestableError("a density is evaluated outside its total")
        masses = self._get_masses("p", parameters)
        for variable in self._variables & {quantity for other in self._joint_densities for quantity in other.outcomes}:
            for offset in range(2):
                event = sp.Eq(variable, self._first + offset, evaluate=False)
                self._functions[Probability([event], parameters)] = masses[offset]
                for observed in self._observed:
                    self._functions[Probability([observed], [event, *parameters])] = _LIKELIHOODS[offset]
        is_observed = bool(self._observed & set(quantities))
        offsets = [outcomes[latent[0]]] if latent else range(2)
        return sp.Add(*(masses[offset] * (_LIKELIHOODS[offset] if is_observed else 1) for offset in offsets))
