"""Helpers that build the lines, assumptions and definitions of a derivation."""

from collections.abc import Iterable, Mapping

import sympy as sp

from mlemap.proof import Derivation
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.separation import substitute_entries
from mlemap.symbolic.nodes import Norm
from mlemap.symbolic.traversal import depends_on
from mlemap.symbolic.unevaluated import UnevaluatedAdd, UnevaluatedNeg, UnevaluatedPow

type Definitions = dict[sp.Expr, sp.Expr]  # Each symbol with the expression that it abbreviates.


def create_empty_derivation(
    *, wrt: sp.Expr | list[sp.Expr], given: list[sp.Rel], where: Definitions | None
) -> Derivation:
    """Return a derivation that has variables, assumptions and definitions, but no lines."""
    return Derivation(0, wrt=wrt, given=given, where=where).with_lines([])


def build_difference(minuend: sp.Expr, *subtrahends: sp.Expr) -> sp.Expr:
    """Return `minuend` minus each of `subtrahends`, unevaluated."""
    return UnevaluatedAdd(minuend, *map(UnevaluatedNeg, subtrahends))


def build_squared_norm(vector: sp.Expr) -> sp.Expr:
    """Return the squared Euclidean norm of `vector`, unevaluated."""
    return UnevaluatedPow(Norm(vector, sp.S(2)), sp.S(2))


def is_non_strict(inequality: sp.Rel) -> bool:
    """Return whether the operator of `inequality` is `<=` or `>=`."""
    return "=" in inequality.rel_op


def remove_redundant_relations(relations: Iterable[sp.Rel]) -> list[sp.Rel]:
    """Return `relations`, simplest first, without duplicates and without those that simpler ones imply.

    The first sign condition on each symbol is kept even if the symbol's own assumptions imply it, so that it is shown.
    """
    kept: list[sp.Rel] = []
    assumptions = Assumptions()
    unique_relations = dict.fromkeys(relations)
    for relation in sorted(unique_relations, key=lambda relation: (sp.count_ops(relation), is_non_strict(relation))):
        if _is_first_sign_condition(relation, kept) or not assumptions.decide_condition(relation):
            kept.append(relation)
            assumptions = assumptions.assume_relations(relation)
    return kept


def _is_first_sign_condition(relation: sp.Rel, previous_relations: list[sp.Rel]) -> bool:
    """Return whether `relation` bounds a symbol below by zero, and none of `previous_relations` does."""
    if not isinstance(relation.gts, sp.Symbol | sp.Indexed) or relation.lts != 0:
        return False
    return not any(previous.gts == relation.gts and previous.lts == 0 for previous in previous_relations)


def select_used_definitions(definitions: Definitions, expr: sp.Basic) -> Definitions:
    """Return the `definitions` whose symbols occur in `expr`, or in another that does."""
    used: Definitions = {}
    for symbol, definition in reversed(definitions.items()):
        if depends_on(sp.Tuple(expr, *used.values()), [symbol]):
            used = {symbol: definition} | used
    return used


def expand_definitions(expr: sp.Basic, definitions: Mapping[sp.Expr, sp.Expr]) -> sp.Basic:
    """Substitute `definitions` into `expr`. Each definition may refer to the symbols defined before it."""
    for symbol, definition in reversed(list(definitions.items())):
        expr = substitute_entries(expr, symbol, definition)
    return expr
