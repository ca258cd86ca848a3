"""Turn a parsed model into statements in typed symbols, and a record of each variable."""

from collections.abc import Collection
from dataclasses import dataclass

import sympy as sp

from mlemap.errors import ModelError
from mlemap.model.array_arguments import convert_array_arguments
from mlemap.model.array_requirements import find_constrained_names
from mlemap.model.dimension_inference import resolve_dimensions
from mlemap.model.dimensions import Dimension, DimensionKind, create_index
from mlemap.model.domains import Domain
from mlemap.model.parser import ParsedModel
from mlemap.model.range_inference import infer_ranges
from mlemap.model.statements import Statement
from mlemap.model.validation import mark_observations
from mlemap.model.variables import Variable, find_array_uses, find_quantities, find_quantity_names
from mlemap.model.vector_families import CATEGORICAL, VectorFamily
from mlemap.symbolic.intervals import Range
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import substitute


@dataclass(frozen=True)
class ModelStructure:
    """The observed statements followed by the priors, and what is known of each name.

    `responses` maps the variable that stands for a transformed left side to its formula.
    """

    statements: list[Statement]
    variables: dict[str, Variable]
    ranges: dict[str, Range]
    assumptions: tuple[sp.Rel, ...]
    responses: dict[sp.Expr, sp.Expr]


def build_structure(parsed: ParsedModel, data_names: Collection[str], keep_priors: bool) -> ModelStructure:
    """Resolve roles, shapes and ranges. `data_names` are observed if they have a statement."""
    resolved = resolve_dimensions(convert_array_arguments(mark_observations(parsed, data_names)))
    statements = resolved.statements
    axes = _add_response_axes(resolved.axes, parsed.responses)
    entries = {name: _build_generic_entry(name, dimensions, axes) for name, dimensions in axes.items()}
    constraints = [_use_generic_entries(relation, entries) for relation in parsed.constraints]
    if not keep_priors:
        statements, constraints = _drop_priors(statements, constraints)
    responses = {name: _use_generic_entries(formula, entries) for name, formula in parsed.responses.items()}

    parts = [part for statement in statements for part in (statement.variable, statement.arguments)]
    uses = find_array_uses(sp.Tuple(*parts, *responses.values()))
    entries = {use.name: entries[use.name] for use in uses}
    constraints = [relation for relation in constraints if entries.keys() >= set(find_quantity_names(relation))]
    domains = _infer_domains(statements)
    inferred = infer_ranges(statements, constraints, entries)

    category_names = {statement.name for statement in statements if statement.family is CATEGORICAL}
    label_names = category_names | {use.name for use in uses if use.is_label}
    numeric_parts = [statement.variable for statement in statements if statement.name not in category_names]
    numeric_parts += [statement.arguments for statement in statements]
    numeric_uses = find_array_uses(sp.Tuple(*numeric_parts, *responses.values(), *constraints))
    numeric_names = {use.name for use in numeric_uses if not use.is_label}
    variables = {}
    for name, symbol in inferred.symbols.items():
        domain = domains.get(name, Domain.INTEGERS if symbol.is_integer else Domain.INTERVAL)
        variables[name] = Variable(name, symbol, axes[name], domain, name in label_names, name in numeric_names)
    typed_responses = {
        inferred.symbols[name]: _use_generic_entries(formula, inferred.symbols) for name, formula in responses.items()
    }
    return ModelStructure(inferred.statements, variables, inferred.ranges, inferred.assumptions, typed_responses)


def _add_response_axes(
    axes: dict[str, tuple[Dimension, ...]], responses: dict[str, sp.Expr]
) -> dict[str, tuple[Dimension, ...]]:
    """Return `axes` with those of the names in each transformed left side."""
    axes = dict(axes)
    for response_name, formula in responses.items():
        for use in find_array_uses(formula):
            dimensions = axes[response_name] if use.indices else ()
            if axes.setdefault(use.name, dimensions) != dimensions:
                raise ModelError(f"{use.name} has different indices on the left and the right of ~. Use one form.")
    return axes


def _build_generic_entry(
    name: str, dimensions: tuple[Dimension, ...], axes: dict[str, tuple[Dimension, ...]]
) -> sp.Expr:
    """Return `name` with the letter of each of `dimensions`, and a spare letter where one repeats."""
    if not dimensions:
        return sp.Symbol(name, real=True)
    used_names = {*axes, *(str(part) for each in axes.values() for axis in each for part in (axis.index, axis.size))}
    indices: list[sp.Symbol] = []
    for dimension in dimensions:
        indices.append(create_index(used_names, "l") if dimension.index in indices else dimension.index)
    return sp.IndexedBase(name, real=True)[*indices]


def _use_generic_entries(expr: sp.Basic, entries: dict[str, sp.Expr]) -> sp.Basic:
    """Return `expr` with each name as its generic entry, so that `w > 0` and `w[k] > 0` both bound every w[j]."""
    return substitute(expr, {quantity: entries[get_symbol_name(quantity)] for quantity in find_quantities(expr)})


def _drop_priors(statements: list[Statement], constraints: list[sp.Rel]) -> tuple[list[Statement], list[sp.Rel]]:
    """Return the observed statements, and the constraints.

    The priors' supports become constraints if a likelihood is a `Density`, which may be valid only within them.
    """
    observations = [statement for statement in statements if statement.observed]
    priors = [statement for statement in statements if not statement.observed]
    for prior in priors:
        if any(dimension.kind is DimensionKind.ROWS for dimension in prior.dimensions):
            raise ModelError(
                f"{prior.variable} has one value for each row, so the likelihood alone cannot estimate it."
                f" Use MAP or sample, or add '{prior.name} observed' if it is data."
            )
    if any(observation.has_custom_density for observation in observations):
        constraints = constraints + [
            relation for prior in priors for relation in prior.support.build_conditions(prior.entry)
        ]
    return observations, constraints


def _infer_domains(statements: list[Statement]) -> dict[str, Domain]:
    """Return the domain of each array that a vector family restricts. Raises `ModelError` if two conflict."""
    pairs: list[tuple[str, Domain]] = []
    for statement in statements:
        if isinstance(statement.family, VectorFamily) and statement.family.domain is not Domain.INTERVAL:
            pairs.append((statement.name, statement.family.domain))
        for factor in statement.components:
            if not isinstance(factor.family, VectorFamily):
                continue
            for argument_type, argument in zip(factor.family.argument_types, factor.arguments, strict=True):
                names = find_constrained_names(argument_type, argument, factor.event_index)
                pairs += [(name, argument_type.domain) for name in names]
    domains = dict(pairs)
    pairs += [(statement.name, statement.family.domain) for statement in statements if statement.name in domains]
    for name, domain in pairs:
        if domain is not domains[name]:
            raise ModelError(
                f"{name} must be {domains[name].value}, but the model also makes it {domain.value}."
                " Probabilities take a Dirichlet prior, a covariance an InverseWishart, and a scalar variance v is"
                " written v * I."
            )
    return domains
