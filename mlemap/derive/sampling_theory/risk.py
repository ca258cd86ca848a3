"""The bias, the variance and the mean squared error of a closed-form estimator."""

from dataclasses import dataclass, field
from functools import lru_cache

import sympy as sp

from mlemap.derive.builders import Definitions, remove_redundant_relations
from mlemap.derive.estimators import Estimator, derive_map
from mlemap.derive.results import RESULT_CACHE_SIZE, DerivedResult, ExpressionFormatter, require_verified_steps
from mlemap.derive.sampling_theory.formulas import factor_formula
from mlemap.derive.sampling_theory.linear_risk import append_linear_risk_steps
from mlemap.derive.sampling_theory.observations import (
    Observation,
    build_interior_conditions,
    build_observation,
    build_random_facts,
    describe_introduced_names,
)
from mlemap.derive.sampling_theory.risk_moments import ErrorMoments, MomentDeriver
from mlemap.errors import NoClosedForm
from mlemap.model import GreekAliasDict, Model, coerce_model
from mlemap.model.copying import copy_result
from mlemap.proof import Derivation, text
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.polynomials import collect_coefficients
from mlemap.symbolic.expectations.facts import UnsupportedAverageError, build_support_conditions
from mlemap.symbolic.nodes import Aggregate, Largest, Smallest
from mlemap.symbolic.printing.base import format_conditions
from mlemap.symbolic.random_nodes import IsConstant
from mlemap.symbolic.relations import build_greater_than
from mlemap.symbolic.symbols import generate_unique_name
from mlemap.symbolic.traversal import depends_on, find_subexpressions, get_free_names, map_arguments, substitute
from mlemap.timeout import RESULT_TIMEOUT_SECONDS, enforce_timeout


@dataclass(frozen=True, repr=False)
class Risk(DerivedResult):
    """The error of an estimator over repeated samples, as returned by `derive_risk`.

    Each formula is in terms of the sample size, the constants and the true parameters.

    Attributes
    ----------
    model : Model
        The model that generates the data, with the priors that define the estimator.
    estimator : Estimator
        The MAP, or the MLE if the model has no prior, with its own derivation.
    bias : dict of str to sympy.Expr
        For each parameter, the mean of its estimator minus its true value.
    variance : dict of str to sympy.Expr
        The variance of each estimator. For a vector of weights, it is the covariance matrix.
    mse : dict of str to sympy.Expr
        The mean squared error of each estimator. For a vector of weights, it is summed over the entries.
    conditions : tuple of sympy.Rel
        The conditions, beyond those of the model, under which the formulas hold and are finite.
    derivation : Derivation
        The verified steps from the estimator to these results.
    """

    model: Model
    estimator: Estimator
    bias: GreekAliasDict[sp.Expr]
    variance: GreekAliasDict[sp.Expr]
    mse: GreekAliasDict[sp.Expr]
    conditions: tuple[sp.Rel, ...]
    derivation: Derivation = field(compare=False)
    _observations: tuple[Observation, ...] = field(compare=False)

    def format_summary(self, format_expression: ExpressionFormatter, /) -> str:
        kind = "MAP" if self.model.priors else "MLE"
        sentences = []
        for name, bias in self.bias.items():
            is_unbiased = bias == 0 or isinstance(bias, sp.ZeroMatrix)
            bias_clause = "is unbiased, with" if is_unbiased else f"has bias {format_expression(bias)},"
            spread = "covariance" if bias.is_Matrix else "variance"
            sentences.append(
                f"The {kind} of {format_expression(sp.Symbol(name))} {bias_clause} {spread}"
                f" {format_expression(self.variance[name])} and mean squared error {format_expression(self.mse[name])}."
            )
        if self.conditions:
            sentences.append(f"This holds for {', '.join(map(format_expression, self.conditions))}.")
        return " ".join(sentences) + describe_introduced_names(self.model, self._observations, format_expression)


def derive_risk(model: Model | str) -> Risk:
    """Derive the bias, the variance and the mean squared error of the closed-form MAP, or of the MLE.

    The data are drawn from the model at fixed, true parameters. A prior only defines the estimator.

    Parameters
    ----------
    model : Model or str
        The model. If it has no prior, the estimator is the MLE.

    Returns
    -------
    Risk
        The formulas, with their conditions and derivation.

    Raises
    ------
    ModelError
        If `model` is invalid or has no parameter.
    NoClosedForm
        If the estimator has no closed form, or one of its moments is infinite or has none.

    Examples
    --------
    >>> derive_risk("x[i] ~ Normal(mu, var=v)").bias
    {'mu': 0, 'v': -v/n}
    """
    return copy_result(_derive_risk(coerce_model(model)))


@lru_cache(maxsize=RESULT_CACHE_SIZE)
def _derive_risk(model: Model) -> Risk:
    model_conditions = build_interior_conditions(model)
    assumptions = Assumptions(model_conditions)
    observations = [build_observation(model, statement, assumptions) for statement in model.observations]
    estimator = derive_map(model)
    try:
        with enforce_timeout(RESULT_TIMEOUT_SECONDS, "The model"):
            return _build_risk(estimator, observations, model_conditions)
    except UnsupportedAverageError as error:
        raise NoClosedForm(f"No closed form was found for the risk: {error}.") from None


def _build_risk(estimator: Estimator, observations: list[Observation], model_conditions: list[sp.Rel]) -> Risk:
    model = estimator.model
    _validate_formulas(estimator)
    response_by_formula = {formula: response for response, formula in model.responses.items()}
    formulas = {name: formula.xreplace(response_by_formula) for name, formula in estimator.formulas.items()}
    for observation in observations:
        if observation.statement.has_categories:
            formulas = {
                name: factor_formula(observation.convert_counts(formula), Assumptions())
                for name, formula in formulas.items()
            }
    support = [bound for observation in observations for bound in build_support_conditions(observation.distribution)]
    support += [bound for statement in model.observations for bound in statement.support_constraints]
    assumptions = Assumptions([*model_conditions, *support])
    conditions = [
        item
        for condition in estimator.conditions
        for item in _require_for_all_samples(condition.xreplace(response_by_formula), observations, assumptions)
    ]
    facts = build_random_facts(observations)
    described_names = get_free_names(sp.Tuple(*facts))
    used_names = get_free_names(sp.Tuple(*formulas.values()))
    if hyperparameters := [symbol for name, symbol in model.constants.items() if name in used_names - described_names]:
        facts.append(IsConstant(*hyperparameters))
    deriver = MomentDeriver(observations, facts, [*model_conditions, *conditions])
    derivation = Derivation(0).with_lines([])
    definitions: Definitions = {}
    moments: dict[str, ErrorMoments] = {}
    for name, formula in formulas.items():
        estimate_name = generate_unique_name(f"{name}_hat", model.symbols)
        if formula.is_Matrix:
            estimate = sp.MatrixSymbol(estimate_name, *formula.shape)
            derivation, moments[name] = append_linear_risk_steps(
                derivation, deriver, observations, name, estimate, formula, model.symbols
            )
        else:
            estimate = sp.Symbol(estimate_name, real=True)
            derivation, moments[name] = deriver.append_risk_steps(derivation, model.symbols[name], estimate, formula)
            definitions[estimate] = _abbreviate_means(formula, estimator.derivation.where, definitions)

    given = remove_redundant_relations(deriver.conditions)
    derivation = Derivation(0, given=[*facts, *given], where=definitions).with_lines(derivation.lines)
    bias, variance, mse = (
        GreekAliasDict(zip(moments, part, strict=True)) for part in zip(*moments.values(), strict=True)
    )
    extra_conditions = tuple(relation for relation in given if relation not in model_conditions)
    require_verified_steps(derivation)
    return Risk(model, estimator, bias, variance, mse, extra_conditions, derivation, tuple(observations))


def _validate_formulas(estimator: Estimator) -> None:
    """Raise `NoClosedForm` for the kinds of estimator whose moments are not derived."""
    has_weights = any(formula.is_Matrix for formula in estimator.formulas.values())
    for name, formula in estimator.formulas.items():
        if formula.has(sp.Piecewise, sp.Max, sp.Min):
            raise NoClosedForm(f"The estimator of {name} has cases, {text(formula)}, and its risk has no closed form.")
        if estimator.model.parameters[name].dimensions and not formula.is_Matrix:
            raise NoClosedForm(f"The risk of the array {name} is not derived. Give each of its entries a name.")
        if formula.has(sp.MatrixExpr) and not has_weights:
            raise NoClosedForm(
                f"The estimator of {name} comes from a stacked design matrix. Write the predictors as X[i] @ w."
            )
        if has_weights and not formula.is_Matrix:
            raise NoClosedForm(
                f"Beside a vector of weights, the risk of {name} is not derived."
                f" Declare {name} known; an intercept can be a column of ones."
            )


def _require_for_all_samples(
    condition: sp.Rel, observations: list[Observation], assumptions: Assumptions
) -> list[sp.Rel]:
    """Return what the constants must satisfy for the estimator's `condition` to hold for every sample.

    At equality the formula is still the estimate, by continuity. Raise `NoClosedForm` if some samples violate it.
    """
    variables = [observation.statement.entry for observation in observations]
    if not depends_on(condition, variables):
        return [condition]
    margin = condition.gts - condition.lts
    is_range = any(margin == upper - Smallest(*upper.args) for upper in find_subexpressions(margin, Largest))
    if is_range or assumptions.is_nonnegative(margin):
        # A spread is zero unless some sample has two observations.
        sizes = [observation.row_range[2] for observation in observations if observation.row_range]
        is_spread = is_range or assumptions.is_zero(substitute(margin, dict.fromkeys(sizes, 1)))
        return [build_greater_than(sp.Add(*sizes), len(sizes))] if is_spread else []
    least_margin = sp.S.Zero
    for statistic, coefficient in collect_coefficients(assumptions.get_normal_form(margin), variables).items():
        least_margin += coefficient * _find_extreme(statistic, assumptions.get_known_sign(coefficient), observations)
    if not least_margin.has(sp.nan, sp.zoo, sp.oo, -sp.oo):
        offset, quantity = assumptions.get_normal_form(least_margin).as_coeff_Add()
        requirement = build_greater_than(quantity, -offset, strict=False)
        truth_value = assumptions.decide_condition(requirement)
        if truth_value is not False:
            return [] if truth_value else [requirement]
    raise NoClosedForm(
        f"The estimator has its formula only if {', '.join(format_conditions([condition], text))}, which was not shown"
        " for every sample, so its risk has no closed form."
    )


def _find_extreme(statistic: sp.Expr, sign: int, observations: list[Observation]) -> sp.Expr:
    """Return the least value of `statistic` if `sign` is 1, the greatest if it is −1, or NaN if that is not known."""
    if statistic == 1:
        return statistic
    is_reduction = isinstance(statistic, sp.Sum | Aggregate)
    term = statistic.function if is_reduction else statistic
    for observation in observations:
        variable = observation.variable
        argument = (
            substitute(variable, dict.fromkeys(variable.args[1:], statistic.limits[0][0])) if is_reduction else variable
        )
        if sign and term in (argument, sp.log(argument)):
            bound = observation.distribution.bounds[0 if sign > 0 else 1]
            extreme = substitute(term, {argument: bound})
            return extreme * statistic.limits[0][2] if isinstance(statistic, sp.Sum) else extreme
    return sp.nan


def _abbreviate_means(formula: sp.Expr, abbreviations: Definitions, definitions: Definitions) -> sp.Expr:
    """Write x̄ for each mean inside another sum, and add it to `definitions`. `abbreviations` are the estimator's."""
    if not isinstance(formula, sp.Sum):
        if not formula.has(sp.Sum):
            return formula
        return map_arguments(lambda argument: _abbreviate_means(argument, abbreviations, definitions), formula)
    replacements = {}
    for symbol, value in abbreviations.items():
        for total in find_subexpressions(value, sp.Sum):
            if (
                value == total / total.limits[0][2]
                and formula.function.has(total)
                and not total.function.has(*abbreviations)
            ):
                definitions[symbol] = value
                replacements[total] = total.limits[0][2] * symbol
    return map_arguments(lambda argument: argument.xreplace(replacements), formula)
