"""Replace a model's long literal exponents with symbols, so that a derivation's cost does not depend on their size."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import sympy as sp

from mlemap.derive.builders import expand_definitions
from mlemap.derive.list_literals import replace_concentration_lists
from mlemap.derive.results import ExpressionFormatter
from mlemap.model import Model, Statement
from mlemap.model.factors import Factor, Mixture
from mlemap.model.families import Family
from mlemap.symbolic.array_nodes import ListEntry, ListMatrix
from mlemap.symbolic.powers import ExpensivePower, substitute_literals
from mlemap.symbolic.relations import build_equation
from mlemap.symbolic.symbols import generate_unique_name

type Literals = dict[sp.Expr, sp.Expr]  # Each symbol with the number that it replaces, or an entry with a list's.
type LiteralFilter = Callable[[Factor, sp.Rational], bool]


def has_expensive_power(factor: Factor, _literal: sp.Rational) -> bool:
    """Return whether the literals of `factor` put a power in its density that exact arithmetic should not expand."""
    return factor.build_density(sp.Dummy(positive=True)).has(ExpensivePower)


def replace_statement_literals(
    statement: Statement, taken_names: Iterable[str], should_replace: LiteralFilter = has_expensive_power
) -> tuple[Statement, Literals]:
    """Return `statement` with a symbol for each literal argument that is in an exponent and that the filter selects."""
    literals: Literals = {}
    factors = []
    for factor in statement.factors:
        if not isinstance(factor.family, Family) or isinstance(factor, Mixture):
            factors.append(factor)
            continue
        exponents = sp.Tuple(*(power.exp for power in factor.family.density.atoms(sp.Pow)))
        arguments = []
        for parameter, argument in zip(factor.family.arguments, factor.arguments, strict=True):
            if exponents.has(parameter) and argument.is_Rational and should_replace(factor, argument):
                name = generate_unique_name(f"{parameter.name[0]}_0", {*taken_names, *map(str, literals)})
                symbol = sp.Symbol(name, positive=True, integer=factor.family.discrete or None)
                literals[symbol] = argument
                arguments.append(symbol)
            else:
                arguments.append(argument)
        factors.append(replace(factor, arguments=tuple(arguments)))
    if not literals:
        return statement, literals
    return replace(statement, factors=tuple(factors)), literals


def replace_model_literals(model: Model, should_replace: LiteralFilter = has_expensive_power) -> tuple[Model, Literals]:
    """Apply `replace_statement_literals` to a copy of `model`. The copy is for deriving only: it equals `model`."""
    literals: Literals = {}
    statements = []
    for statement in model.statements:
        taken_names = {*model.symbols, *map(str, literals)}
        replaced, statement_literals = replace_statement_literals(statement, taken_names, should_replace)
        statements.append(replaced)
        literals |= statement_literals
    model, list_literals = replace_concentration_lists(model.replace_statements(statements))
    return model, literals | list_literals


def restore_literals(expr: sp.Basic, literals: Literals) -> sp.Basic:
    """Return `expr` with each symbol of `literals` replaced by its value, without expanding a long power."""
    lists = {entry: value for entry, value in literals.items() if entry.is_Indexed}
    return substitute_literals(expand_definitions(expr, lists), literals)


def build_literal_bounds(literals: Literals) -> list[sp.Rel]:
    """Return on which side of 1 each symbol lies, which decides whether a density vanishes or diverges at a bound."""
    bounds = []
    for symbol, number in literals.items():
        if not number.is_number:
            continue
        if number > 1:
            bounds.append(sp.Gt(symbol, 1))
        elif number < 1:
            bounds.append(sp.Lt(symbol, 1))
    return bounds


def describe_literals(literals: Literals, format_expression: ExpressionFormatter) -> str:
    """Return a sentence that gives each symbol's number, or an empty string if there are no `literals`."""
    if not literals:
        return ""
    equations = []
    for symbol, value in literals.items():
        if isinstance(value, ListEntry):
            symbol, value = sp.Symbol(symbol.base.name), ListMatrix(*([item] for item in value.items))
        equations.append(format_expression(build_equation(symbol, value)))
    return f" Here {', '.join(equations)}."
