"""Decide which statements of a parsed model are observed, and check that the statements are consistent."""

from collections.abc import Collection
from dataclasses import replace

import sympy as sp

from mlemap.errors import ModelError
from mlemap.model.definitions import sort_by_dependency
from mlemap.model.factors import Mixture
from mlemap.model.out_of_scope import INTEGER_PARAMETER_MESSAGE
from mlemap.model.parser import ParsedModel
from mlemap.model.statements import Statement
from mlemap.model.suggestions import find_closest_name
from mlemap.model.variables import find_argument_names, find_array_uses, find_quantity_names
from mlemap.model.vector_families import CATEGORICAL

MIN_NAME_SIMILARITY = 0.4  # Low, because variable names are short: nu and mu have a similarity of 0.5.


def mark_observations(parsed: ParsedModel, data_names: Collection[str]) -> list[Statement]:
    """Return the statements with `observed` set, the observed ones first. `data_names` have values in the data.

    Raises `ModelError` if a name is unused, has two statements, or cannot have the role that the text gives it.
    """
    used_names = dict.fromkeys(name for statement in parsed.statements for name in find_argument_names(statement))
    declared_names = {*parsed.observed_names, *parsed.responses, *data_names}
    statements = []
    for position, statement in enumerate(parsed.statements):
        is_unused = statement.name not in used_names
        is_observed = (
            statement.name in declared_names
            or (statement.discrete and bool(statement.indices))
            or (is_unused and (position == 0 or bool(statement.indices)) and _may_be_likelihood(statement, parsed))
        )
        statements.append(replace(statement, observed=is_observed))
    _validate_names(parsed, statements)
    for statement in statements:
        _validate_statement(statement, parsed.known_names)
    sort_by_dependency({statement.name: find_argument_names(statement) for statement in statements})
    _reject_continuous_labels(statements)
    return sorted(statements, key=lambda statement: not statement.observed)


def _may_be_likelihood(statement: Statement, parsed: ParsedModel) -> bool:
    """Return whether `statement` stands alone or has an unknown. Otherwise it is a prior on a misspelt name."""
    return len(parsed.statements) == 1 or bool(find_argument_names(statement))


def _validate_names(parsed: ParsedModel, statements: list[Statement]) -> None:
    statement_names = [statement.name for statement in statements]
    for name in statement_names:
        if statement_names.count(name) > 1:
            raise ModelError(f"{name} has two statements. To combine priors, multiply them: A(…) * B(…).")
    for name in parsed.observed_names:
        if name not in statement_names:
            raise ModelError(f"{name} is declared observed, but has no statement such as '{name} ~ Family(…)'.")
    response_uses = find_array_uses(sp.Tuple(*parsed.responses.values()))
    for use in response_uses:
        if use.name in statement_names:
            raise ModelError(f"{use.name} is in a formula on the left of ~, so it is data and can have no statement.")
    uses = [*find_array_uses(sp.Tuple(*(statement.arguments for statement in statements))), *response_uses]
    observed_names = [statement.name for statement in statements if statement.observed]
    argument_names = [name for statement in statements for name in find_argument_names(statement)]
    used_names = dict.fromkeys([*observed_names, *argument_names, *(use.name for use in response_uses)])
    constrained_names = [name for relation in parsed.constraints for name in find_quantity_names(relation)]
    for name in [*statement_names, *parsed.known_names, *constrained_names]:
        if name not in used_names:
            raise _build_unused_name_error(name, used_names, has_statement=name in statement_names)
    indices = [index for statement in statements for index in statement.indices]
    for index in [*indices, *(index for use in uses for index in use.indices if index.is_Symbol)]:
        if index.name in used_names:
            raise ModelError(f"{index} is both an index and a name. Use another letter for one of them.")


def _build_unused_name_error(name: str, used_names: Collection[str], has_statement: bool) -> ModelError:
    closest_name = find_closest_name(name, used_names, MIN_NAME_SIMILARITY)
    hint = f"Did you mean {closest_name}?" if closest_name else f"It uses {', '.join(used_names) or 'no name'}."
    if has_statement:
        hint += f" If {name} is data, add '{name} observed'."
    return ModelError(f"The model does not use {name}, so it can have no prior, value or range. {hint}")


def _validate_statement(statement: Statement, known_names: list[str]) -> None:
    name = statement.name
    if statement.observed and len(statement.factors) > 1:
        raise ModelError(f"{name} is observed, so it needs one family or a mixture, not a product; got {statement}.")
    if not statement.observed and name in known_names:
        raise ModelError(f"{name} has a prior, so it cannot also be known. If it is data, add '{name} observed'.")
    if not statement.observed and statement.discrete:
        raise ModelError(
            f"{name} has a discrete prior, but parameters must be continuous: {INTEGER_PARAMETER_MESSAGE}."
            f" If {name} is data, add '{name} observed'. Otherwise sum it out, as a mixture does."
        )
    for factor in statement.factors:
        if isinstance(factor, Mixture):
            _validate_mixture_support(factor)


def _validate_mixture_support(mixture: Mixture) -> None:
    supports = {component.support for component in mixture.components}
    if len(supports) > 1 and any(sp.Tuple(support.lo, support.hi).free_symbols for support in supports):
        raise ModelError(f"The components of {mixture} have different supports, so their bounds must be numbers.")


def _reject_continuous_labels(statements: list[Statement]) -> None:
    """Raise `ModelError` if a continuous variable is used as a label."""
    uses = find_array_uses(sp.Tuple(*(statement.arguments for statement in statements)))
    label_names = {use.name for use in uses if use.is_label}
    for statement in statements:
        if statement.name in label_names and (not statement.discrete or statement.family.event_rank):
            raise ModelError(f"{statement.name} is used as a label, so it needs a family such as {CATEGORICAL.name}.")
