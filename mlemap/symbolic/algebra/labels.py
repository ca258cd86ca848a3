"""Rewrite rules for sums with labels, which bring them to sums over levels of sums over the rows of a group.

    Σᵢ f(gᵢ) hᵢ = Σₖ f(k) Σᵢ [gᵢ = k] hᵢ        Σₖ [gᵢ = k] f(k) = f(gᵢ)        Σₖ Σᵢ [gᵢ = k] hᵢ = Σᵢ hᵢ

A sum over the rows of a group is an atom of the normal form, so that a group's count cancels against its mean.
"""

from collections.abc import Collection, Iterator

import sympy as sp

from mlemap.symbolic.algebra.matrices import create_fresh_index
from mlemap.symbolic.algebra.polynomials import expand_products, split_into_powers
from mlemap.symbolic.algebra.protocols import AssumptionQueries
from mlemap.symbolic.algebra.quantifiers import find_quantified_indices, generate_instances
from mlemap.symbolic.algebra.sums import flatten_nested_sums
from mlemap.symbolic.array_nodes import Level
from mlemap.symbolic.label_nodes import (
    LabelIndicator,
    Limit,
    build_nested_reduction,
    get_row_index,
    is_group_sum,
    split_indicators,
)
from mlemap.symbolic.nodes import build_reduction
from mlemap.symbolic.traversal import find_subexpressions, substitute

MAX_LABEL_CASES = 30


def rewrite_labeled_sum(term: sp.Expr, limit: Limit, assumptions: AssumptionQueries) -> sp.Expr | None:
    """Apply one rule to the sum of `term`, a product in normal form, over `limit`. Return None if none applies."""
    levels = [level for level in find_subexpressions(term, Level) if get_row_index(level) == limit[0]]
    if not levels:
        return _sum_over_levels(term, limit)
    summand, index_ranges = flatten_nested_sums(term, limit)
    if len(index_ranges) > 1:  # The sum over the rows goes innermost.
        return build_reduction(sp.Sum, summand, *((index, *ends) for index, ends in index_ranges.items()))
    partitions = (_partition_rows(term, level, limit, assumptions) for level in levels if _is_free(level, term))
    return next((partition for partition in partitions if partition is not None), None)


def eliminate_last_level(indicator: LabelIndicator) -> sp.Expr:
    """Write [g = K] as 1 − [g = 1] − … − [g = K − 1] for a numeric K, so that the counts add up to the row count."""
    level_count = indicator.level.level_count
    position = indicator.position
    if not (position.is_Integer and level_count.is_Integer):
        return indicator
    if position == level_count:
        return 1 - sp.Add(*(LabelIndicator(indicator.level, other) for other in range(1, position)))
    return indicator if 1 <= position < level_count else sp.S.Zero


def enumerate_label_cases(expr: sp.Basic) -> list[dict[Level, sp.Integer]]:
    """Return a substitution for each level of a label in `expr` that has no index and a few levels, if there is one."""
    for level in find_subexpressions(expr, Level):
        is_single = level.label.is_Symbol and level.level_count.is_Integer and level.level_count <= MAX_LABEL_CASES
        if is_single and level.label in expr.free_symbols:
            return [{level: sp.Integer(position)} for position in range(1, level.level_count + 1)]
    return []


def reduce_summand_fraction(term: sp.Expr, index: sp.Symbol, assumptions: AssumptionQueries) -> sp.Expr | None:
    """Apply one step of partial fraction decomposition to `term`, such as Nₖ/(Nₖ + a) = 1 − a/(Nₖ + a), or return None.

    Fractions under different sums are never put over a common denominator, so each needs a canonical form.
    """
    powers = dict(split_into_powers(term))
    for denominator, exponent in powers.items():
        if not (denominator.is_Add and exponent.is_Integer and exponent < 0 and index in denominator.free_symbols):
            continue
        pivot = _find_pivot(denominator, index)
        if pivot is None:
            continue
        pivot_terms = [operand for operand in denominator.args if operand.has(pivot)]
        leading_term = pivot_terms[0]
        degree = dict(split_into_powers(leading_term)).get(pivot)
        term_degree = powers.get(pivot, sp.S.Zero)
        if len(pivot_terms) > 1 or degree is None or not (degree.is_Integer and term_degree.is_Integer):
            continue
        cofactor = leading_term / pivot**degree
        remainder = denominator - leading_term
        if degree < 0 or cofactor.has(pivot):
            continue
        if degree <= term_degree and assumptions.get_known_sign(cofactor):
            return expand_products(term / leading_term * denominator - term / leading_term * remainder)
        if term_degree < 0 and not remainder.is_Add and assumptions.get_known_sign(remainder):
            return expand_products(term / remainder * denominator - term / remainder * leading_term)
        offset = denominator - leading_term
        if term_degree < 0 < degree and index not in offset.free_symbols and assumptions.get_known_sign(offset):
            # Partial fractions: a/(Nₖ (Nₖ + a)) = 1/Nₖ − 1/(Nₖ + a).
            return expand_products(term * denominator / offset - term * leading_term / offset)
    return None


def generate_group_axioms(bases: Collection[sp.Expr]) -> Iterator[sp.Expr]:
    """Yield nonnegative expressions in the group sums among `bases`, which are in normal form.

    These are the count of the last of a numeric number of levels, and Nₖ Σuᵢ² − (Σuᵢ)² for sums over group k.
    """
    for base in filter(is_group_sum, bases):
        (limit,) = base.limits
        indicators = [factor for factor in sp.Mul.make_args(base.function) if isinstance(factor, LabelIndicator)]
        count = build_reduction(sp.Sum, sp.Mul(*indicators), limit)
        sum_of_squares = build_reduction(sp.Sum, base.function**2, limit)
        if base != count and sum_of_squares in bases:
            yield count * sum_of_squares - base**2
        level = indicators[0].level
        if base.function == indicators[0] and level.level_count.is_Integer and indicators[0].position.is_Integer:
            other_levels = range(1, level.level_count)
            counts = [build_reduction(sp.Sum, LabelIndicator(level, position), limit) for position in other_levels]
            yield limit[2] - limit[1] + 1 - sp.Add(*counts)


def generate_group_totals(assumption: sp.Expr, bases: Collection[sp.Expr]) -> Iterator[sp.Expr]:
    """Yield `assumption`, such as 1 − xᵢ ≥ 0, summed over each group whose total of x is among `bases`."""
    if not assumption.is_Add or assumption.has(sp.Sum) or not find_quantified_indices(assumption):
        return
    for base in filter(is_group_sum, bases):
        indicators, term = split_indicators(base.function)
        if term.is_Indexed:
            instances = (instance for instance in generate_instances(assumption, term) if -term in instance.args)
            yield from (build_reduction(sp.Sum, indicators * instance, *base.limits) for instance in instances)


def _find_pivot(denominator: sp.Add, index: sp.Symbol) -> sp.Expr | None:
    """Return the greatest base that depends on `index`, if it is an entry of an array or a sum over a group."""
    bases = {base for term in denominator.args for base, _ in split_into_powers(term) if index in base.free_symbols}
    if not all(base.is_Indexed or is_group_sum(base) for base in bases):
        return None
    return max(bases, key=lambda base: (is_group_sum(base), sp.default_sort_key(base)))


def _is_free(part: sp.Expr, expr: sp.Expr) -> bool:
    """Return whether no sum in the normal form `expr` binds an index of `part`."""
    return all(symbol in expr.free_symbols for symbol in part.free_symbols if symbol.is_Symbol)


def _partition_rows(term: sp.Expr, level: Level, limit: Limit, assumptions: AssumptionQueries) -> sp.Expr | None:
    """Replace `level` in `term` by the position that an indicator gives it, or else sum over its positions."""
    row_index = limit[0]
    for factor in sp.Mul.make_args(term):
        if not isinstance(factor, LabelIndicator) or level not in factor.args:
            continue
        (position,) = set(factor.args) - {level}
        if row_index not in position.free_symbols:
            level_limits = []
            term = term / factor
            if not term.has(level):
                return None
            break
    else:
        position = create_fresh_index()
        level_limits = [(position, sp.S.One, level.level_count)]
    group_term = substitute(term, {level: position})
    if _may_divide_by_empty_group(group_term, position, assumptions):
        return None
    return build_nested_reduction(sp.Sum, LabelIndicator(level, position) * group_term, [*level_limits, limit])


def _may_divide_by_empty_group(term: sp.Expr, position: sp.Expr, assumptions: AssumptionQueries) -> bool:
    """Return whether a count could cancel where it is zero: Σᵢ 1/N(gᵢ) counts only the groups that have rows."""
    return any(
        not power.exp.is_positive
        and any(indicator.has(position) for indicator in power.base.atoms(LabelIndicator))
        and 0 in assumptions.get_signs(power.base)
        for power in find_subexpressions(term, sp.Pow)
    )


def _sum_over_levels(term: sp.Expr, limit: Limit) -> sp.Expr | None:
    """Evaluate a sum over all levels k of a label, where `term` contains the indicator [g = k]."""
    index, first, last = limit
    for indicator in find_subexpressions(term, LabelIndicator):
        level = indicator.level
        if (indicator.position, first, last) != (index, 1, level.level_count) or index in level.free_symbols:
            continue
        if _is_free(level, term):
            unmatched, matched = (substitute(term, {indicator: value}) for value in (0, 1))
            if not sp.Tuple(unmatched, matched).has(sp.zoo, sp.nan):
                return build_reduction(sp.Sum, unmatched, limit) + substitute(matched - unmatched, {index: level})
        elif _is_only_linear_use(term, indicator):
            return substitute(term, {indicator: 1})
    return None


def _is_only_linear_use(expr: sp.Expr, indicator: LabelIndicator) -> bool:
    """Return whether `expr` is a nested sum of multiples of `indicator`, and has its position nowhere else."""
    if isinstance(expr, sp.Sum):
        has_fixed_limits = not sp.Tuple(*expr.limits).has(indicator.position)
        return has_fixed_limits and _is_only_linear_use(expr.function, indicator)
    if expr.is_Mul:
        factors = [factor for factor in expr.args if indicator.position in factor.free_symbols]
        return len(factors) == 1 and _is_only_linear_use(factors[0], indicator)
    return bool(expr == indicator)
