"""The equations that an interior estimate satisfies, which are reported where there is no closed form."""

import sympy as sp

from mlemap.derive.problem import EstimationProblem
from mlemap.derive.stationarity import build_stationarity_conditions
from mlemap.model.domains import Domain
from mlemap.symbolic.algebra.collection import drop_constant_terms
from mlemap.symbolic.algebra.differentiation import UnevaluatedDerivative, differentiate
from mlemap.symbolic.algebra.separation import separate_entries
from mlemap.symbolic.relations import build_equation
from mlemap.symbolic.traversal import substitute


def build_score_equations(problem: EstimationProblem) -> tuple[sp.Rel, ...]:
    """Return one equation for each parameter, or none if the objective couples the entries of an array."""
    if conditions := build_stationarity_conditions(problem):
        return conditions
    parameters = problem.model.parameters.values()
    if any(parameter.domain is not Domain.INTERVAL for parameter in parameters):
        return ()
    if problem.objective.has(sp.MatrixExpr):
        return ()
    equations = []
    for parameter in parameters:
        entry = parameter.symbol
        objective = problem.objective
        if parameter.dimensions:
            terms = separate_entries(objective, entry, problem.get_limits(entry))
            if terms is None:
                return ()
            objective = terms.entry_terms
        scalar = sp.Dummy(real=True)
        score = differentiate(drop_constant_terms(substitute(objective, {entry: scalar}), [scalar]), scalar)
        if score.has(UnevaluatedDerivative):
            return ()
        equations.append(problem.restore_literals(build_equation(substitute(score, {scalar: entry}), 0)))
    return tuple(equations)
