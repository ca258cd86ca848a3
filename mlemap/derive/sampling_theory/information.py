"""The Fisher information of a model, with the Cramér–Rao bound and the Jeffreys prior."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import combinations_with_replacement

import sympy as sp

from mlemap.derive.literals import Literals, describe_literals, replace_model_literals
from mlemap.derive.results import RESULT_CACHE_SIZE, DerivedResult, ExpressionFormatter, require_verified_steps
from mlemap.derive.sampling_theory.information_bounds import build_block_matrix, derive_block_bounds, derive_bounds
from mlemap.derive.sampling_theory.information_entries import Coordinate, EntryDeriver, find_coordinates
from mlemap.derive.sampling_theory.observations import (
    Observation,
    build_interior_conditions,
    build_observation,
    build_random_facts,
    describe_introduced_names,
)
from mlemap.errors import ModelError, NoClosedForm
from mlemap.model import Model, coerce_model
from mlemap.model.copying import copy_result
from mlemap.proof import Derivation
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.array_nodes import ListMatrix
from mlemap.symbolic.expectations.facts import UnsupportedAverageError
from mlemap.symbolic.nodes import Indicator
from mlemap.symbolic.relations import build_equation
from mlemap.symbolic.symbols import generate_unique_name
from mlemap.symbolic.traversal import depends_on, find_subexpressions
from mlemap.timeout import RESULT_TIMEOUT_SECONDS, enforce_timeout


@dataclass(frozen=True, repr=False)
class Information(DerivedResult):
    """The Fisher information of all observations, as returned by `derive_information`.

    Attributes
    ----------
    model : Model
        The model, without its priors.
    parameters : tuple of str
        The names of the rows of `matrix`. A vector of weights has one name for its block of rows.
    matrix : sympy.Matrix or sympy.MatrixExpr
        The information. It is a matrix expression if the model has a vector of weights.
    cramer_rao_bound : sympy.Matrix or sympy.MatrixExpr or None
        The inverse of `matrix`: the least covariance that an unbiased estimator can have. None if it is singular.
    jeffreys_prior : sympy.Expr or None
        The square root of the determinant of `matrix`, up to a constant factor. None if it is singular.
    derivation : Derivation
        The verified steps from the densities to these results.
    """

    model: Model
    parameters: tuple[str, ...]
    matrix: sp.Basic
    cramer_rao_bound: sp.Basic | None
    jeffreys_prior: sp.Expr | None
    derivation: Derivation = field(compare=False)
    _observations: tuple[Observation, ...] = field(compare=False)
    _literals: Literals = field(compare=False)

    def format_summary(self, format_expression: ExpressionFormatter, /) -> str:
        symbols = [sp.Symbol(name) for name in self.parameters]
        names = ", ".join(map(format_expression, symbols))
        name = sp.Symbol(generate_unique_name("I", self.model.symbols))
        equation = format_expression(build_equation(name, self._convert_for_display(self.matrix)))
        summary = f"The Fisher information about {names} is {equation}."
        summary += describe_introduced_names(self.model, self._observations, format_expression)
        summary += describe_literals(self._literals, format_expression)
        if self.cramer_rao_bound is None:
            return f"{summary} It is singular: the data cannot tell all of the parameters apart."
        if isinstance(self.cramer_rao_bound, sp.Inverse) and self.cramer_rao_bound.has(
            sp.ImmutableMatrix, sp.BlockMatrix
        ):
            inverse = format_expression(sp.Inverse(sp.MatrixSymbol(name.name, 2, 2)))
            prior = format_expression(sp.sqrt(sp.Determinant(sp.MatrixSymbol(name.name, 2, 2))))
        else:
            inverse = format_expression(self._convert_for_display(self.cramer_rao_bound))
            prior = format_expression(self._convert_for_display(self.jeffreys_prior))
        spread = "variance" if self.matrix.shape == (1, 1) else "covariance"
        return (
            f"{summary} An unbiased estimator has a {spread} of at least {inverse}, the Cramér–Rao bound."
            f" The Jeffreys prior is proportional to {prior}."
        )

    def _convert_for_display(self, expr: sp.Basic) -> sp.Basic:
        """Return `expr` with the derivation's abbreviations, and with each explicit matrix as a list or a scalar."""
        if isinstance(expr, sp.BlockMatrix | sp.ImmutableMatrix):
            entries = expr.blocks if isinstance(expr, sp.BlockMatrix) else expr
            rows = [list(map(self._convert_for_display, row)) for row in entries.tolist()]
            return rows[0][0] if len(rows) == 1 else ListMatrix(*rows)
        if isinstance(expr, sp.ZeroMatrix):
            return sp.S.Zero
        return expr.xreplace({value: name for name, value in self.derivation.where.items()})


def derive_information(model: Model | str) -> Information:
    """Derive the Fisher information of all observations, the Cramér–Rao bound and the Jeffreys prior.

    Parameters
    ----------
    model : Model or str
        The model. Its priors are ignored, and its covariates are held fixed.

    Returns
    -------
    Information
        The matrix, the results that follow from it, and their derivation.

    Raises
    ------
    ModelError
        If `model` is invalid or has no parameter, or if the support of an observation depends on a parameter.
    NoClosedForm
        If an expectation has no closed form.

    Examples
    --------
    >>> derive_information("x[i] ~ Poisson(r)").matrix
    Matrix([[n/r]])
    """
    return copy_result(_derive_information(coerce_model(model).without_priors()))


@lru_cache(maxsize=RESULT_CACHE_SIZE)
def _derive_information(model: Model) -> Information:
    _validate_regularity(model)
    try:
        with enforce_timeout(RESULT_TIMEOUT_SECONDS, "The model"):
            return _build_information(model)
    except UnsupportedAverageError as error:
        raise NoClosedForm(f"No closed form was found for the information: {error}.") from None


def _validate_regularity(model: Model) -> None:
    if not model.parameters:
        raise ModelError("The model has no parameter: every name in it is data or known.")
    for statement in model.observations:
        conditions = find_subexpressions(statement.kernel, Indicator, sp.Piecewise)
        edges = [statement.support.lo, statement.support.hi]
        edges += [edge for part in conditions for edge in part.atoms(sp.Rel) if depends_on(edge, [statement.entry])]
        for name, parameter in model.parameters.items():
            if depends_on(sp.Tuple(*edges), [parameter.symbol]):
                raise ModelError(
                    f"The support of {statement} depends on {name}, so the Fisher information and the Cramér–Rao bound"
                    f" do not apply. Declare {name} known, or use derive_risk for the variance of its estimator."
                )


def _build_information(original_model: Model) -> Information:
    model, literals = replace_model_literals(original_model)
    conditions = build_interior_conditions(model)
    assumptions = Assumptions(conditions)
    observations = [build_observation(model, statement, assumptions) for statement in model.observations]
    coordinates = find_coordinates(model)
    deriver = EntryDeriver(model, observations, coordinates, assumptions)
    derivation = deriver.append_density_steps(Derivation(0).with_lines([]))
    size = len(coordinates)
    symbols = [[sp.S.Zero] * size for _ in range(size)]
    values = [[sp.S.Zero] * size for _ in range(size)]
    for pair in combinations_with_replacement(range(size), 2):
        row, column = sorted(pair, key=lambda position: coordinates[position].dot is None)
        symbol = _create_entry_symbol(model, coordinates[row], coordinates[column])
        derivation, value = deriver.append_entry_steps(derivation, symbol, coordinates[row], coordinates[column])
        symbols[row][column] = symbols[column][row] = symbol if value != 0 else value
        values[column][row] = (
            sp.Transpose(value) if value.is_Matrix and not value.is_ZeroMatrix else getattr(value, "T", value)
        )
        values[row][column] = value

    variables = [coordinate.variable for coordinate in coordinates]
    if any(coordinate.dot for coordinate in coordinates):
        matrix = build_block_matrix(values)
        bounds = derive_block_bounds(symbols, values, variables, assumptions)
    else:
        matrix = sp.ImmutableMatrix(values)
        bounds = derive_bounds(sp.Matrix(symbols), sp.Matrix(values), variables, assumptions)
    abbreviations = {value: name for name, value in deriver.definitions.items()}
    bound_lines = [replace(line, expr=line.expr.xreplace(abbreviations)) for line in bounds.lines]
    given = [
        *build_random_facts(observations),
        *conditions,
        *(bound.xreplace(abbreviations) for bound in bounds.conditions),
    ]
    context = Derivation(0, wrt=variables, given=given, where=deriver.definitions)
    derivation = require_verified_steps(context.with_lines([*derivation.lines, *bound_lines]))
    names = tuple(model.parameters)
    matrix, inverse, prior = (
        None if result is None else result.xreplace(literals)
        for result in (matrix, bounds.inverse, bounds.jeffreys_prior)
    )
    return Information(original_model, names, matrix, inverse, prior, derivation, tuple(observations), literals)


def _create_entry_symbol(model: Model, first: Coordinate, second: Coordinate) -> sp.Expr:
    preferred_name = "I" if len(model.parameters) == 1 else f"I_{first.name}_{second.name}"
    name = generate_unique_name(preferred_name, model.symbols)
    if first.dot is None:
        return sp.Symbol(name, real=True)
    return sp.MatrixSymbol(name, first.variable.rows, second.variable.rows if second.dot else 1)
