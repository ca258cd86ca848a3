"""Each observed statement of a model, as a distribution that the checker can average over."""

from dataclasses import dataclass

import sympy as sp

from mlemap.derive.builders import remove_redundant_relations
from mlemap.derive.results import ExpressionFormatter
from mlemap.errors import NoClosedForm
from mlemap.model import Model, Statement
from mlemap.model.vector_families import build_vector_entry
from mlemap.proof.expectations.finite_moments import unroll_reductions
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.case_analysis import resolve_branches
from mlemap.symbolic.algebra.logarithms import expand_logarithm
from mlemap.symbolic.array_nodes import Level
from mlemap.symbolic.label_nodes import LabelIndicator
from mlemap.symbolic.nodes import Indicator, build_reduction
from mlemap.symbolic.random_nodes import Distributed, HasDensity, HasMass, Independent
from mlemap.symbolic.relations import build_equation, make_strict
from mlemap.symbolic.symbols import create_index_symbol, generate_unique_name
from mlemap.symbolic.traversal import depends_on, get_free_names
from mlemap.symbolic.unevaluated import build_unevaluated_product

type RowRange = tuple[sp.Symbol, int, sp.Expr]  # (index, first, last)


@dataclass(frozen=True)
class Observation:
    """The scalar variable of one row of `statement`.

    Multinomial counts come from independent categorical trials, and the variable is one such trial. A single vector of
    counts has a row for each trial. Several vectors keep their rows, each of which has `trial_count` trials.
    """

    statement: Statement
    distribution: Distributed
    log_density: sp.Expr
    row_range: RowRange | None  # None for a single observation.
    trial_count: sp.Expr = sp.S.One

    @property
    def variable(self) -> sp.Expr:
        return self.distribution.variable

    @property
    def varies_by_row(self) -> bool:
        """Whether the distribution of a row depends on covariates or on another observed variable."""
        return self.row_range is not None and depends_on(
            sp.Tuple(self.statement.arguments.xreplace({self.variable: 0}), self.trial_count), [self.row_range[0]]
        )

    @property
    def total_trial_count(self) -> sp.Expr:
        """The number of trials behind one vector of multinomial counts."""
        return self.row_range[2] if self.row_range and not self.statement.dimensions else self.trial_count

    def sum_over_rows(self, term: sp.Expr) -> sp.Expr:
        """Return the unevaluated total of `term` over all trials of all rows."""
        if self.row_range is None:
            return term
        if not self.varies_by_row:
            return build_unevaluated_product(self.row_range[2], term)
        return build_reduction(sp.Sum, build_unevaluated_product(self.trial_count, term), self.row_range)

    def convert_counts(self, expr: sp.Expr) -> sp.Expr:
        """Return `expr`, a function of categorical data, with each count of a category as a sum over the trials."""
        if self.row_range is None or self.trial_count != 1:
            raise NoClosedForm(f"The risk under {self.statement} is not derived. Write it as Categorical rows.")
        _, category_count = self.distribution.bounds
        indicators = [Indicator(build_equation(self.variable, outcome)) for outcome in range(1, category_count)]
        counts = [build_reduction(sp.Sum, indicator, self.row_range) for indicator in indicators]
        counts.append(self.row_range[2] - sp.Add(*counts))
        is_multinomial = self.statement.variable.is_Matrix
        replacements = {}
        for outcome, count in enumerate(counts, start=1):
            if is_multinomial:
                replacements[build_vector_entry(self.statement.variable, sp.Integer(outcome))] = count
            else:
                label_indicator = LabelIndicator(Level(self.variable, category_count), outcome)
                replacements[build_reduction(sp.Sum, label_indicator, self.row_range)] = count
        converted = expr.xreplace(replacements)
        if converted.has(Level) or (is_multinomial and depends_on(converted, [self.statement.entry])):
            raise NoClosedForm(f"The estimator is not a function of the counts of {self.statement} alone.")
        return converted


def build_interior_conditions(model: Model) -> list[sp.Rel]:
    """Return the conditions on the constants and on the true parameters, which lie inside their ranges."""
    conditions = list(model.assumptions)
    for parameter in model.parameters.values():
        conditions += parameter.range.build_conditions(parameter.symbol)
    conditions += [relation for statement in model.observations for relation in statement.requirements]
    observed_names = {statement.name for statement in model.observations}
    strict_conditions = [make_strict(relation) for relation in conditions if relation.free_symbols]
    return remove_redundant_relations(
        relation for relation in strict_conditions if get_free_names(relation).isdisjoint(observed_names)
    )


def build_observation(model: Model, statement: Statement, assumptions: Assumptions) -> Observation:
    """Return the distribution of one row of `statement`. Raise `NoClosedForm` unless it has a scalar form."""
    if len(statement.dimensions) > 1:
        raise NoClosedForm(f"{statement} has more than one index; write it with one row for each observation.")
    if len(statement.components) > len(statement.factors):
        raise NoClosedForm(f"{statement} is a mixture, whose expectations have no closed form.")
    if statement.has_categories and statement.discrete:
        return _build_trial(model, statement, assumptions)
    if statement.variable.is_Matrix:
        raise NoClosedForm(f"{statement} has vector observations, whose moments are not derived.")
    distribution_type = HasMass if statement.discrete else HasDensity
    distribution = distribution_type(statement.variable, statement.kernel, statement.support.lo, statement.support.hi)
    log_density = expand_logarithm(statement.kernel, statement.sign_assumptions, statement.kernel.free_symbols)
    return Observation(statement, distribution, log_density, _get_row_range(statement))


def _get_row_range(statement: Statement) -> RowRange | None:
    return next(((dimension.index, 1, dimension.size) for dimension in statement.dimensions), None)


def _build_trial(model: Model, statement: Statement, assumptions: Assumptions) -> Observation:
    """Return one categorical trial, with outcomes from 1 to K and the mass ∏ pₖ^[x = k]."""
    (vector,) = statement.arguments
    if not vector.rows.is_Integer:
        raise NoClosedForm(
            f"The probabilities of {statement} are tied by their sum, and their number is not stated."
            " Write them as a list in free parameters, such as [a, b, 1 - a - b]."
        )
    if any(depends_on(other.arguments, [statement.entry]) for other in model.observations):
        raise NoClosedForm(f"Another statement depends on the categories of {statement}, whose values are not known.")

    def generate_name(stem: str) -> str:
        return generate_unique_name(stem if len(model.observations) == 1 else f"{stem}_{statement.name}", model.symbols)

    variable, row_range, trial_count = statement.variable, _get_row_range(statement), sp.S.One
    if variable.is_Matrix:
        if row_range is None:
            row_range = model.i, 1, create_index_symbol(generate_name("n"))
        else:
            trial_count = sp.IndexedBase(generate_name("m"), positive=True)[row_range[0]]
        variable = sp.IndexedBase(generate_name("z"), real=True)[row_range[0]]
    mass, log_mass = sp.S.One, sp.S.Zero
    for outcome in range(1, vector.rows + 1):
        probability = unroll_reductions(build_vector_entry(vector, sp.Integer(outcome)))
        indicator = Indicator(build_equation(variable, outcome))
        mass *= sp.Pow(probability, indicator, evaluate=False)
        log_mass += indicator * expand_logarithm(probability, assumptions, probability.free_symbols)
    distribution = HasMass(variable, resolve_branches(mass, assumptions), sp.S.One, vector.rows)
    return Observation(statement, distribution, log_mass, row_range, trial_count)


def build_random_facts(observations: list[Observation]) -> list[sp.Basic]:
    """Return the distributions, and the independence of the variables unless one is conditioned on another."""
    facts: list[sp.Basic] = [observation.distribution for observation in observations]
    variables = [observation.variable for observation in observations]
    is_conditional = any(
        depends_on(observation.distribution, set(variables) - {observation.variable}) for observation in observations
    )
    return facts if len(observations) == 1 or is_conditional else [*facts, Independent(*variables)]


def describe_introduced_names(
    model: Model, observations: tuple[Observation, ...], format_expression: ExpressionFormatter
) -> str:
    """Return the sentences that define a transformed response, and the trials of multinomial counts."""
    sentences = [f" Here {format_expression(build_equation(*pair))}." for pair in model.responses.items()]
    sentences += [
        f" The counts {format_expression(observation.statement.variable)} come from"
        f" {format_expression(observation.total_trial_count)} trials like {format_expression(observation.variable)}."
        for observation in observations
        if observation.statement.variable.is_Matrix
    ]
    return "".join(sentences)
