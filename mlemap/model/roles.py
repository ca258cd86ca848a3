"""Decide which of the names without a statement are parameters with a flat prior, and which are data."""

import sympy as sp

from mlemap.errors import ModelError
from mlemap.model.out_of_scope import INTEGER_PARAMETER_MESSAGE
from mlemap.model.statements import Statement
from mlemap.model.structure import ModelStructure
from mlemap.model.variables import find_argument_names, find_array_uses, find_quantity_names
from mlemap.symbolic.nodes import Indicator
from mlemap.symbolic.traversal import find_subexpressions


def find_flat_parameter_names(structure: ModelStructure) -> set[str]:
    """Return the names in the arguments of observed statements that have no statement and are not data.

    Raises `ModelError` if a name that must be a constant has a prior.
    """
    statements = structure.statements
    observations = [statement for statement in statements if statement.observed]
    constant_reasons = {name: reason for statement in statements for name, reason in _find_constants(statement).items()}
    for prior in statements[len(observations) :]:
        if prior.name in constant_reasons:
            raise ModelError(f"{prior.name} cannot have a prior: {constant_reasons[prior.name]}.")
    names = {name for observation in observations for name in find_argument_names(observation)}
    names -= {statement.name for statement in statements} | set(constant_reasons)
    names -= {name for name, variable in structure.variables.items() if variable.is_label}
    names -= set(find_quantity_names(sp.Tuple(*structure.responses.values())))
    return names.difference(*map(_find_per_observation_names, observations))


def _find_per_observation_names(observation: Statement) -> set[str]:
    """Return the names that have a value for each observation, and each matrix in `X[i] @ w`."""
    if not observation.indices:
        return set()
    return {
        use.name
        for use in find_array_uses(observation.arguments)
        if set(observation.indices) <= set(use.indices) or (use.sizes and use.indices == observation.indices[:1])
    }


def _find_constants(statement: Statement) -> dict[str, str]:
    """Return the names that cannot be estimated, each with the reason."""
    comparisons = sp.Tuple(*find_subexpressions(statement.arguments, Indicator))
    reasons = dict.fromkeys(find_quantity_names(comparisons), "a comparison takes data and constants only")
    if statement.discrete:
        bounds = sp.Tuple(statement.support.lo, statement.support.hi)
        reasons |= dict.fromkeys(find_quantity_names(bounds), f"it bounds a count, and {INTEGER_PARAMETER_MESSAGE}")
    degrees_of_freedom = [relation.lhs for factor in statement.factors for relation in factor.size_requirements]
    names = find_quantity_names(sp.Tuple(*degrees_of_freedom))
    return reasons | dict.fromkeys(names, "the degrees of freedom of a Wishart family must be a constant")
