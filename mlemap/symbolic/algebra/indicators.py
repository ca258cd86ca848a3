"""Extraction of the indicator factors of a product, as conditions."""

from collections.abc import Sequence

import sympy as sp

from mlemap.symbolic.algebra.quantifiers import find_quantified_indices
from mlemap.symbolic.array_nodes import Level
from mlemap.symbolic.label_nodes import GroupMember, LabelIndicator
from mlemap.symbolic.nodes import Indicator, Largest, Smallest, build_reduction
from mlemap.symbolic.relations import build_less_than, is_strict
from mlemap.symbolic.symbols import create_index_symbol, generate_unique_name
from mlemap.symbolic.traversal import find_subexpressions, get_all_names, substitute


def extract_indicators(expr: sp.Expr) -> tuple[sp.Expr, list[sp.Rel]]:
    """Return the product `expr` without its indicator factors, and the conditions of those factors.

    A condition inside a `Product` is quantified over its index: xᵢ ≤ θ for each i becomes max xᵢ ≤ θ.
    """
    remainder = sp.S.One
    conditions: list[sp.Rel] = []
    for factor in sp.Mul.make_args(expr):
        if isinstance(factor, Indicator):
            conditions += factor.args
        elif isinstance(factor, sp.Product) and len(factor.limits) == 1:
            (limit,) = factor.limits
            body, body_conditions = extract_indicators(factor.function)
            if body != 1:
                remainder *= build_reduction(sp.Product, body, limit)
            conditions += [_quantify_over_index(condition, limit) for condition in body_conditions]
        else:
            remainder *= factor
    return remainder, conditions


def _quantify_over_index(relation: sp.Rel, limit: Sequence[sp.Expr]) -> sp.Rel:
    """Return an inequality that holds if and only if `relation` holds for each value of the index in `limit`.

    A bound for each group or each column gives an inequality with a free index, which holds for all of its values.
    """
    index = limit[0]
    lesser = relation.lts
    greater = relation.gts
    if index in lesser.free_symbols and index in greater.free_symbols:
        if (group_relation := _quantify_within_groups(relation, limit)) is not None:
            return group_relation
        is_column_bound = any(side.is_Indexed and side.indices[-1] == index for side in relation.args)
        if is_column_bound and len(find_quantified_indices(relation)) > 1:
            return relation
        lesser = Largest(lesser - greater, limit)
        greater = sp.S.Zero
    elif index in lesser.free_symbols:
        lesser = Largest(lesser, limit)
    elif index in greater.free_symbols:
        greater = Smallest(greater, limit)
    return build_less_than(lesser, greater, is_strict(relation))


def _quantify_within_groups(relation: sp.Rel, limit: Sequence[sp.Expr]) -> sp.Rel | None:
    """Rewrite xᵢ ≤ θ(gᵢ) for each i as max {xᵢ : gᵢ = k} ≤ θₖ, and likewise a lower bound. Otherwise return None."""
    levels = find_subexpressions(relation, Level)
    if len(levels) != 1 or relation.has(sp.Sum):
        return None
    position = create_index_symbol(generate_unique_name("k", get_all_names(relation)))
    indicator = LabelIndicator(levels[0], position)
    lesser, greater = (substitute(side, {levels[0]: position}) for side in (relation.lts, relation.gts))
    if limit[0] not in greater.free_symbols:
        return build_less_than(Largest(GroupMember(lesser, indicator), limit), greater, is_strict(relation))
    if limit[0] not in lesser.free_symbols:
        return build_less_than(lesser, Smallest(GroupMember(greater, indicator), limit), is_strict(relation))
    return None
