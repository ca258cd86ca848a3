"""The steps from the log-density to each entry of the Fisher information.

An entry is minus the expected second derivative. Where the log-density has a kink in a parameter, as that of a Laplace
distribution has, it is the expected product of the scores instead, since the second derivative misses the kink.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import product

import sympy as sp

from mlemap.derive.sampling_theory.formulas import collect_special_functions, factor_formula, simplify_formula
from mlemap.derive.sampling_theory.observations import Observation
from mlemap.errors import NoClosedForm
from mlemap.model import Model
from mlemap.model.families import Family
from mlemap.model.variables import find_dot_products
from mlemap.proof import Derivation, Probability, text
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.differentiation import UnevaluatedDerivative, differentiate
from mlemap.symbolic.expectations.expansion import MomentExpander
from mlemap.symbolic.expectations.facts import RandomFacts
from mlemap.symbolic.matrix_nodes import Diagonal, ElementwiseVector, Hessian
from mlemap.symbolic.nodes import Dot, Gradient, Row, build_reduction
from mlemap.symbolic.random_nodes import Expectation
from mlemap.symbolic.relations import make_strict
from mlemap.symbolic.symbols import generate_unique_name, get_symbol_name
from mlemap.symbolic.traversal import depends_on, find_subexpressions, substitute
from mlemap.symbolic.unevaluated import (
    UnevaluatedNeg,
    UnevaluatedPow,
    UnevaluatedTranspose,
    build_unevaluated_log,
    build_unevaluated_product,
    build_unevaluated_sum,
)


@dataclass(frozen=True)
class Coordinate:
    """A scalar parameter, or a vector w that the log-density depends on only through `dot`, X[i] @ w.

    `scalar` is the parameter itself, or a symbol that stands for `dot`.
    """

    name: str
    scalar: sp.Symbol
    dot: Dot | None = None

    @property
    def variable(self) -> sp.Expr:
        return self.scalar if self.dot is None else sp.MatrixSymbol(self.name, self.dot.args[2], 1)


def find_coordinates(model: Model) -> list[Coordinate]:
    """Return a coordinate for each parameter. Raise `NoClosedForm` for an array other than one vector of weights."""
    coordinates = []
    for name, parameter in model.parameters.items():
        if not parameter.dimensions:
            coordinates.append(Coordinate(name, parameter.symbol))
            continue
        dots = [
            dot for statement in model.observations for dot in find_dot_products(statement) if dot.args[1].name == name
        ]
        arguments = sp.Tuple(*(statement.arguments for statement in model.observations))
        has_other_use = depends_on(arguments.xreplace(dict.fromkeys(dots, sp.Dummy())), [parameter.symbol])
        if len(dots) != 1 or has_other_use or any(coordinate.dot for coordinate in coordinates):
            raise NoClosedForm(
                f"The information about the array {name} is not derived. Give each of its entries a name;"
                " only one vector w, in one product X[i] @ w, can have any length."
            )
        coordinates.append(Coordinate(name, sp.Dummy(name, real=True), dots[0]))
    return coordinates


class EntryDeriver:
    """Derives the entries for `observations`, under `assumptions` on the parameters."""

    def __init__(
        self, model: Model, observations: list[Observation], coordinates: list[Coordinate], assumptions: Assumptions
    ) -> None:
        self._model = model
        self._observations = observations
        self._coordinates = coordinates
        self._assumptions = assumptions
        self._scalar_by_dot = {coordinate.dot: coordinate.scalar for coordinate in coordinates if coordinate.dot}
        self._dot_by_scalar = {scalar: dot for dot, scalar in self._scalar_by_dot.items()}
        kinks = find_subexpressions(sp.Tuple(*(item.log_density for item in observations)), sp.Abs, sp.Max, sp.Min)
        parameters = [coordinate.variable for coordinate in coordinates]
        self.uses_scores = any(depends_on(kink, parameters) for kink in kinks)
        self.definitions: dict[sp.Expr, sp.Expr] = {}

    def append_density_steps(self, derivation: Derivation) -> Derivation:
        for observation in self._observations:
            probability = self._build_probability(observation)
            derivation = (
                derivation.start(probability)
                .equals(observation.distribution.density, "the density of one observation")
                .start(build_unevaluated_log(probability))
                .equals(observation.log_density, "the rules of logarithms")
            )
        return derivation

    def append_entry_steps(
        self, derivation: Derivation, symbol: sp.Expr, first: Coordinate, second: Coordinate
    ) -> tuple[Derivation, sp.Expr]:
        """Return `derivation` with the steps that compute `symbol`, and its value. A vector must come `first`."""
        observations = [
            observation
            for observation in self._observations
            if all(depends_on(observation.log_density, [coordinate.variable]) for coordinate in (first, second))
        ]
        if not observations:
            return derivation, sp.ZeroMatrix(*symbol.shape) if symbol.is_Matrix else sp.S.Zero
        definitions, expectations, row_totals, totals = [], [], [], []
        for observation in observations:
            log_density = observation.log_density.xreplace(self._scalar_by_dot)
            integrand = simplify_formula(
                self._build_integrand(log_density, first.scalar, second.scalar), self._assumptions
            )
            if integrand.has(UnevaluatedDerivative):
                raise NoClosedForm(f"The log-density of {observation.statement} could not be differentiated.")
            row_value = self._compute_row_value(observation, first, second).xreplace(self._dot_by_scalar)
            definitions.append(observation.sum_over_rows(Expectation(self._build_operator(observation, first, second))))
            expectation = Expectation(integrand.xreplace(self._dot_by_scalar))
            expectations.append(observation.sum_over_rows(_multiply_by_rows(expectation, first, second)))
            row_totals.append(observation.sum_over_rows(_multiply_by_rows(row_value, first, second)))
            totals.append(self._compute_total(observation, row_value, first, second))
        value = reduce(lambda left, right: left + right, totals)
        if len(totals) > 1 and not value.is_Matrix:
            value = simplify_formula(value, self._assumptions)
        if not self.uses_scores:
            definitions, expectations = (list(map(UnevaluatedNeg, terms)) for terms in (definitions, expectations))
        meaning = "the expected product of the scores" if self.uses_scores else "minus the expected second derivative"
        derivation = (
            derivation.start(symbol)
            .equals(build_unevaluated_sum(*definitions), meaning)
            .equals(build_unevaluated_sum(*expectations), "differentiate")
        )
        reason = "average over the density"
        if first.dot and not value.is_ZeroMatrix:
            derivation = derivation.equals(build_unevaluated_sum(*row_totals), reason)
            reason = "in matrix form"
        displayed_value = sp.S.Zero if value.is_Matrix and value.is_ZeroMatrix else value
        abbreviations = {definition: name for name, definition in self.definitions.items()}
        return derivation.equals(displayed_value.xreplace(abbreviations), reason), value

    def _build_probability(self, observation: Observation) -> Probability:
        given = [
            coordinate.dot.args[1] if coordinate.dot else coordinate.scalar
            for coordinate in self._coordinates
            if depends_on(observation.log_density, [coordinate.variable])
        ]
        other_variables = [other.variable for other in self._observations if other is not observation]
        parents = [variable for variable in other_variables if depends_on(observation.log_density, [variable])]
        return Probability(observation.variable, [*parents, *given])

    def _build_operator(self, observation: Observation, first: Coordinate, second: Coordinate) -> sp.Expr:
        """Return the unevaluated second derivative, or product of scores, of log p."""
        log_density = build_unevaluated_log(self._build_probability(observation))

        def build_derivative(function: sp.Expr, coordinate: Coordinate) -> sp.Expr:
            return (Gradient if coordinate.dot else sp.Derivative)(function, coordinate.variable)

        if not self.uses_scores:
            if second.dot:
                return Hessian(log_density, second.variable)
            return build_derivative(build_derivative(log_density, first), second)
        first_score, second_score = (build_derivative(log_density, coordinate) for coordinate in (first, second))
        if second.dot:
            return build_unevaluated_product(first_score, UnevaluatedTranspose(second_score))
        return (
            UnevaluatedPow(first_score, sp.S(2))
            if first == second
            else build_unevaluated_product(first_score, second_score)
        )

    def _build_integrand(self, log_density: sp.Expr, first: sp.Expr, second: sp.Expr) -> sp.Expr:
        if self.uses_scores:
            return differentiate(log_density, first) * differentiate(log_density, second)
        return differentiate(differentiate(log_density, first), second)

    def _compute_row_value(self, observation: Observation, first: Coordinate, second: Coordinate) -> sp.Expr:
        """Return the information of one row.

        For a named family this is its information about its own arguments, carried to the parameters by the chain rule.
        That keeps a link function such as sigmoid(η) in one piece.
        """
        statement = observation.statement
        distributions = tuple(other.distribution.xreplace(self._scalar_by_dot) for other in self._observations)
        if not (statement.is_standard_family and isinstance(statement.family, Family)):
            log_density = observation.log_density.xreplace(self._scalar_by_dot)
            integrand = self._build_integrand(log_density, first.scalar, second.scalar)
            relations = [relation.xreplace(self._scalar_by_dot) for relation in self._assumptions.relations]
            value = self._derive_expectation(
                integrand, distributions, Assumptions(relations), observation, first, second
            )
            return factor_formula(value if self.uses_scores else -value, self._assumptions)

        (factor,) = statement.factors
        arguments = [argument.xreplace(self._scalar_by_dot) for argument in factor.arguments]
        slopes = [[differentiate(argument, item.scalar) for argument in arguments] for item in (first, second)]
        placeholders = [
            argument
            if argument.is_Atom and arguments.count(argument) == 1
            else sp.Symbol(f"argument {position}", real=True)
            for position, argument in enumerate(arguments)
        ]
        template = type(factor)(factor.family, tuple(placeholders))
        variable = observation.variable
        distribution = observation.distribution.func(
            variable, template.build_density(variable), template.support.lo, template.support.hi
        )
        assumptions = Assumptions(map(make_strict, template.requirements))
        total = sp.S.Zero
        for row, column in product(range(len(arguments)), repeat=2):
            if slopes[0][row] != 0 and slopes[1][column] != 0:
                pair = placeholders[min(row, column)], placeholders[max(row, column)]
                integrand = self._build_integrand(template.build_log_density(variable), *pair)
                value = self._derive_expectation(integrand, (distribution,), assumptions, observation, first, second)
                value = substitute(factor_formula(value, assumptions), dict(zip(placeholders, arguments, strict=True)))
                total += value * slopes[0][row] * slopes[1][column]
        if depends_on(total, [other.variable for other in distributions]):
            total = self._derive_expectation(total, distributions, self._assumptions, observation, first, second)
        return collect_special_functions(total if self.uses_scores else -total, self._assumptions)

    def _derive_expectation(
        self,
        integrand: sp.Expr,
        distributions: tuple[sp.Basic, ...],
        assumptions: Assumptions,
        observation: Observation,
        *coordinates: Coordinate,
    ) -> sp.Expr:
        facts = RandomFacts(distributions)
        expander = MomentExpander(facts, facts.random_names, assumptions)
        value = expander.expand_moments(Expectation(integrand))
        if expander.distributions.unverified_moments or expander.unknowns.find_unknowns(value):
            names = " and ".join(dict.fromkeys(coordinate.name for coordinate in coordinates))
            message = f"The information about {names} in {observation.statement} is an expectation with no closed form"
            conditions = expander.distributions.missing_conditions
            hint = f"; it may be infinite unless {text(conditions[0])}" if conditions else ""
            raise NoClosedForm(f"{message}{hint}. fit_mle gives standard errors from the observed information.")
        return expander.assumptions.get_normal_form(value)

    def _compute_total(
        self, observation: Observation, row_value: sp.Expr, first: Coordinate, second: Coordinate
    ) -> sp.Expr:
        """Return the sum of `row_value` over the rows, with constants outside, in matrix form for a vector."""
        row_value *= observation.trial_count
        if observation.row_range is None:
            return row_value
        index, _, row_count = observation.row_range
        weight, constant = (
            sp.Mul(*part)
            for part in sp.sift(sp.Mul.make_args(row_value), lambda factor: depends_on(factor, [index]), binary=True)
        )
        if first.dot is None:
            return constant * (row_count if weight == 1 else build_reduction(sp.Sum, weight, observation.row_range))
        row, _, column_count = first.dot.args
        design = sp.MatrixSymbol(get_symbol_name(row), row_count, column_count)
        if row_value == 0:
            return sp.ZeroMatrix(column_count, column_count if second.dot else 1)
        if weight == 1:
            return constant * design.T * (design if second.dot else sp.OneMatrix(row_count, 1))
        weights = ElementwiseVector(weight, sp.Tuple(*observation.row_range))
        if not second.dot:
            return constant * design.T * weights
        name = generate_unique_name("W", self._model.symbols)
        self.definitions[sp.MatrixSymbol(name, row_count, row_count)] = Diagonal(weights)
        return constant * design.T * Diagonal(weights) * design


def _multiply_by_rows(scalar: sp.Expr, first: Coordinate, second: Coordinate) -> sp.Expr:
    """Return `scalar` times the derivatives of X[i] @ w that the chain rule brings in."""
    if first.dot is None:
        return scalar
    row = Row(first.dot.args[0], first.dot.args[2])
    return build_unevaluated_product(scalar, row, UnevaluatedTranspose(row) if second.dot else 1)
