"""Replace a typed list of concentrations with a name, so that a derivation holds for any number of categories."""

from collections.abc import Mapping
from dataclasses import replace

import sympy as sp

from mlemap.derive.statistics import generate_model_name
from mlemap.model import GreekAliasDict, Model, Statement
from mlemap.model.dimensions import Dimension
from mlemap.model.domains import Domain
from mlemap.model.vector_families import build_vector_entry
from mlemap.symbolic.array_nodes import Level, ListMatrix
from mlemap.symbolic.nodes import Row
from mlemap.symbolic.relations import build_positivity_condition
from mlemap.symbolic.symbols import create_index_symbol
from mlemap.symbolic.traversal import depends_on, map_arguments


def replace_concentration_lists(model: Model) -> tuple[Model, dict[sp.Expr, sp.Expr]]:
    """Return a copy of `model` with α and K for a prior such as Dirichlet([1, 2, 3]), and the values of those names."""
    literals: dict[sp.Expr, sp.Expr] = {}
    for name, prior in model.priors.items():
        concentrations = prior.factors[0].arguments[0]
        parameter_symbols = [parameter.symbol for parameter in model.parameters.values()]
        if prior.family.domain is not Domain.SIMPLEX or not isinstance(concentrations, ListMatrix):
            continue
        list_count = sum(statement.arguments.count(ListMatrix) for statement in model.statements)
        if list_count > 1 or depends_on(concentrations, parameter_symbols):
            continue
        size = create_index_symbol(generate_model_name(model, "K"))
        vector = sp.MatrixSymbol(generate_model_name(model, "alpha"), size, 1)
        index = model.parameters[name].dimensions[-1].index
        entry = build_vector_entry(vector, index)
        literals |= {size: concentrations.rows, entry: build_vector_entry(concentrations, index)}
        model = _resize_model(model, {concentrations: vector}, {concentrations.rows: size})
        model.assumptions = (*model.assumptions, build_positivity_condition(entry))
        model.symbols = GreekAliasDict(model.symbols | {vector.name: entry})
    return model, literals


def _resize_model(model: Model, vectors: Mapping[sp.Expr, sp.Expr], sizes: Mapping[sp.Expr, sp.Expr]) -> Model:
    """Return `model` with `vectors` replaced, and with `sizes` replaced wherever they are the length of an axis."""

    def resize_expression(expr: sp.Basic) -> sp.Basic:
        if expr in vectors:
            return vectors[expr]
        if isinstance(expr, sp.MatrixSymbol | sp.OneMatrix | Row | Level):
            name, *lengths = (None, *expr.args) if isinstance(expr, sp.OneMatrix) else expr.args
            leading = [] if name is None else [resize_expression(name)]
            return expr.func(*leading, *(sizes.get(length, length) for length in lengths))
        return expr if isinstance(expr, sp.IndexedBase) else map_arguments(resize_expression, expr)

    def resize_dimension(dimension: Dimension) -> Dimension:
        return replace(dimension, size=sizes.get(dimension.size, dimension.size))

    def resize_statement(statement: Statement) -> Statement:
        factors = [
            replace(factor, arguments=tuple(map(resize_expression, factor.arguments))) for factor in statement.factors
        ]
        return replace(
            statement,
            variable=resize_expression(statement.variable),
            factors=tuple(factors),
            dimensions=tuple(map(resize_dimension, statement.dimensions)),
            event_dimension=statement.event_dimension and resize_dimension(statement.event_dimension),
        )

    resized = model.replace_statements(list(map(resize_statement, model.statements)))
    resized.dimensions = tuple(map(resize_dimension, model.dimensions))
    resized.parameters = GreekAliasDict(
        {
            name: replace(parameter, dimensions=tuple(map(resize_dimension, parameter.dimensions)))
            for name, parameter in model.parameters.items()
        }
    )
    return resized
