"""Split a model into blocks that share no parameter, and join the derivations of the blocks."""

from collections.abc import Iterable, Sequence

import sympy as sp

from mlemap.derive.builders import create_empty_derivation
from mlemap.model import GreekAliasDict, Model, Statement
from mlemap.model.variables import find_argument_names
from mlemap.proof import Derivation
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import get_free_names


def split_into_blocks(model: Model) -> list[Model]:
    """Return one model for each set of statements that parameters connect, in the order of the observations.

    An observed statement without a parameter is a block of its own. Each block equals `model`, so it is no cache key.
    """
    parameter_names = set(model.parameters)
    links = [_find_names(statement) & parameter_names for statement in model.statements]
    links += [set(get_free_names(relation) & parameter_names) for relation in model.assumptions]
    components: list[set[str]] = []
    for link in filter(None, links):
        connected = [component for component in components if component & link]
        components = [*(component for component in components if component not in connected), link.union(*connected)]

    statements_by_block: dict[int | str, list[Statement]] = {}
    for statement in model.statements:
        names = _find_names(statement)
        key = next((index for index, component in enumerate(components) if component & names), statement.name)
        statements_by_block.setdefault(key, []).append(statement)
    blocks = list(statements_by_block.values())
    if len(blocks) == 1 or not all(statements[0].observed for statements in blocks):
        return [model]
    return [_restrict_model(model, statements) for statements in blocks]


def reserve_names(block: Model, symbols: Iterable[sp.Expr]) -> Model:
    """Return `block` with `symbols` of earlier blocks among its own, so that no new symbol reuses their names."""
    reserved = {get_symbol_name(symbol): symbol for symbol in symbols if hasattr(symbol, "name")}
    if not reserved:
        return block
    block = block.replace_statements(block.statements)
    block.symbols = GreekAliasDict(reserved | block.symbols)
    return block


def concatenate_derivations(derivations: Sequence[Derivation]) -> Derivation:
    """Return the lines of `derivations` in order, under all of their assumptions and definitions."""
    return create_empty_derivation(
        wrt=list(dict.fromkeys(variable for derivation in derivations for variable in derivation.wrt)),
        given=list(dict.fromkeys(relation for derivation in derivations for relation in derivation.given)),
        where={symbol: value for derivation in derivations for symbol, value in derivation.where.items()},
    ).with_lines(line for derivation in derivations for line in derivation.lines)


def _find_names(statement: Statement) -> set[str]:
    return {statement.name, *find_argument_names(statement)}


def _restrict_model(model: Model, statements: list[Statement]) -> Model:
    """Return `model` with `statements`, and with only the parameters and the assumptions that concern them."""
    names = set().union(*map(_find_names, statements))
    other_names = model.variables.keys() - names
    other_parameters = other_names & model.parameters.keys()
    block = model.replace_statements(statements)
    block.parameters = GreekAliasDict({name: item for name, item in model.parameters.items() if name in names})
    block.matrices = GreekAliasDict({name: item for name, item in model.matrices.items() if name in names})
    block.columns = GreekAliasDict({name: item for name, item in model.columns.items() if name in names})

    def concerns_block(relation: sp.Rel) -> bool:
        return bool(get_free_names(relation) & names) and not get_free_names(relation) & other_parameters

    block.assumptions = tuple(filter(concerns_block, model.assumptions))
    if rows := statements[0].dimensions:
        block.i, block.n = rows[0].index, rows[0].size
    return block
