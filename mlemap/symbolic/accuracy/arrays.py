"""Evaluation to a set accuracy of formulas with several indices, labels and nested sums."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

import sympy as sp

from mlemap.symbolic.accuracy.adaptive import PASS_SETTINGS
from mlemap.symbolic.accuracy.arithmetic import DOUBLE_ROUNDOFF, Ball, Number
from mlemap.symbolic.accuracy.moments import MAX_COLUMN_DEGREE, multiply_exactly
from mlemap.symbolic.accuracy.passes import (
    MAX_TERM_ERROR,
    DoublePrecisionPass,
    EvaluationPass,
    InsufficientPrecisionError,
    MultiplePrecisionPass,
    is_linear_in_data,
    replace_by_zero,
)
from mlemap.symbolic.algebra.matrices import convert_to_index_notation, create_fresh_index
from mlemap.symbolic.algebra.polynomials import expand_products
from mlemap.symbolic.algebra.separation import substitute_free_level
from mlemap.symbolic.array_nodes import Level, ListEntry
from mlemap.symbolic.index_axes import Cells, IndexAxes, split_group_conditions
from mlemap.symbolic.label_nodes import LabelIndicator, Limit, build_nested_reduction, get_row_index
from mlemap.symbolic.nodes import REDUCTION_TYPES, Indicator, build_reduction
from mlemap.symbolic.numpy_evaluator import DATA_ROUNDING_TOLERANCE, load_numpy_operations
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import find_subexpressions

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Relative. One inaccurate entry repeats the evaluation of all, so this is looser than the tolerance of a scalar.
ENTRY_TOLERANCE = 1e-9
_ENTRYWISE_TYPES = (sp.Indexed, LabelIndicator, Indicator, ListEntry, sp.Piecewise, sp.Max, sp.Min)


class AdaptiveArrayEvaluator:
    """Evaluates formulas with free indices. `values` are as for `evaluate_array`.

    Each method returns an array with one axis for each of `limits`, which give the ranges of the free indices.
    """

    def __init__(self, values: Mapping[str, Number]) -> None:
        self._double_pass = _DoubleArrayPass(values)
        self._multiple_passes: list[_MultipleArrayPass] = []

    def evaluate(self, expr: sp.Expr, limits: Sequence[Limit] = (), absolute_tolerance: float = 0) -> NDArray:
        """Return `expr` within `ENTRY_TOLERANCE` or `absolute_tolerance`. An entry that is not real is NaN."""
        import numpy as np

        def is_accurate(result: Ball) -> NDArray:
            return result.error <= ENTRY_TOLERANCE * abs(result.value) + absolute_tolerance

        return np.asarray(self._evaluate_until_accurate(expr, limits, is_accurate), dtype=float)

    def evaluate_signs(self, expr: sp.Expr, limits: Sequence[Limit] = ()) -> NDArray:
        """Return -1, 0 or 1 for each entry, or NaN if it is not a finite real number."""
        import numpy as np

        def has_known_sign(result: Ball) -> NDArray:
            return (result.error == 0) | (result.error < abs(result.value))

        value = self._evaluate_until_accurate(expr, limits, has_known_sign)
        with np.errstate(invalid="ignore"):
            return np.where(_is_finite(value), 1.0 * (value > 0) - 1.0 * (value < 0), np.nan)

    def _evaluate_until_accurate(
        self, expr: sp.Expr, limits: Sequence[Limit], is_accurate: Callable[[Ball], NDArray]
    ) -> Number:
        import numpy as np

        expr = convert_to_index_notation(expr)
        axes = self._double_pass.axes
        with suppress(ArithmeticError):
            if np.all(is_accurate(result := self._double_pass.evaluate_checked(expr))):
                return axes.arrange_result(result.value, limits)
        for multiple_pass in self._iterate_multiple_passes():
            with suppress(InsufficientPrecisionError), np.errstate(all="ignore"):
                result = multiple_pass.evaluate(expr)
                if multiple_pass.is_last or np.all(is_accurate(result) | ~_is_finite(result.value)):
                    return axes.arrange_result(result.value, limits)
        return axes.arrange_result(np.nan, limits)

    def _iterate_multiple_passes(self) -> Iterator[_MultipleArrayPass]:
        for index, (digits, allows_double_rows) in enumerate(PASS_SETTINGS):
            if index == len(self._multiple_passes):
                is_last = index == len(PASS_SETTINGS) - 1
                self._multiple_passes.append(_MultipleArrayPass(self._double_pass, digits, allows_double_rows, is_last))
            yield self._multiple_passes[index]


class _ArrayPass(EvaluationPass):
    """The rules that differ when each index has its own axis, and when branches are chosen entry by entry."""

    axes: IndexAxes

    def evaluate(self, expr: sp.Expr) -> Ball:
        if isinstance(expr, _ENTRYWISE_TYPES) and expr not in self._results:
            self._results[expr] = self._evaluate_entrywise(expr)
        return super().evaluate(expr)

    def _evaluate_entrywise(self, expr: sp.Expr) -> Ball:
        import numpy as np

        if isinstance(expr, sp.Indexed):
            return self._convert_exact(self.axes.select_entries(self.values[get_symbol_name(expr)], expr.indices))
        if isinstance(expr, LabelIndicator):
            return self._convert_exact(self.axes.evaluate_indicator(expr))
        if isinstance(expr, Indicator):
            return self._convert_exact(self._evaluate_conditions(sp.And(*expr.args)))
        if isinstance(expr, ListEntry):
            items = zip(*map(self.evaluate, expr.items), strict=True)
            return Ball(*(self.axes.select_items(expr.index, parts) for parts in items))
        if isinstance(expr, sp.Piecewise):
            conditions = [self._evaluate_conditions(condition) for _, condition in expr.args]
            branches = zip(*(self.evaluate(branch) for branch, _ in expr.args), strict=True)
            return Ball(*(np.select(conditions, list(map(np.asarray, parts))) for parts in branches))
        return self._select_extremum(expr)

    def _convert_exact(self, floats: Number) -> Ball:
        return Ball(self.arithmetic.convert_floats(floats), 0)

    def _evaluate_conditions(self, condition: sp.Basic) -> NDArray:
        import numpy as np

        if condition in (sp.true, sp.false):
            return np.asarray(bool(condition))
        operation = load_numpy_operations()[type(condition)]
        if isinstance(condition, sp.And | sp.Or):
            return operation(*map(self._evaluate_conditions, condition.args))
        difference = self.evaluate(condition.lhs - condition.rhs)
        if not difference.has_known_sign:
            raise InsufficientPrecisionError
        return np.asarray(operation(difference.value, 0), dtype=bool)

    def _select_extremum(self, expr: sp.Max | sp.Min) -> Ball:
        import numpy as np

        best, *others = self._evaluate_arguments(expr)
        for other in others:
            is_kept = (best.value >= other.value) == isinstance(expr, sp.Max)
            is_separated = abs(best.value - other.value) > best.error + other.error
            error = np.where(is_separated, np.where(is_kept, best.error, other.error), best.error + other.error)
            best = Ball(np.where(is_kept, best.value, other.value), error)
        return best

    def _reduce_groups(self, reduction: sp.Expr) -> Ball:
        import numpy as np

        (limit,) = reduction.limits
        grouped = split_group_conditions(reduction.function, limit[0])
        known_results = set(self._results)
        term = self.evaluate(grouped.term)
        for part in self._results.keys() - known_results:  # Free the arrays that have one entry for each row.
            if not isinstance(part, REDUCTION_TYPES) or limit[0] in part.free_symbols:
                del self._results[part]
        cells = self.axes.assign_cells(term.value, limit, grouped)
        values = cells.flatten_terms(term.value)
        error = cells.add_terms(cells.flatten_terms(term.error)) if np.any(term.error) else 0
        if isinstance(reduction, sp.Sum):
            total = self._add_cells(cells, values)
        else:
            statistic = cells.select_order_statistics(values, type(reduction))
            total = Ball(statistic, np.where(_is_finite(statistic), abs(statistic) * self.arithmetic.roundoff, 0))
        return Ball(total.value[cells.result_cells], (total.error + error)[cells.result_cells])

    def _add_cells(self, cells: Cells, terms: NDArray) -> Ball:
        """Return the total of each cell, with the bound on the rounding error of recursive summation."""
        magnitudes = cells.add_terms(abs(terms))
        return Ball(cells.add_terms(terms), magnitudes * (len(terms) * self.arithmetic.roundoff))


class _DoubleArrayPass(_ArrayPass, DoublePrecisionPass):
    def __init__(self, values: Mapping[str, Number]) -> None:
        super().__init__(values, {})
        self.axes = IndexAxes(values)

    def _reduce_rows(self, expr: sp.Expr) -> Ball:
        return self._reduce_groups(expr)

    def _add_cells(self, cells: Cells, terms: NDArray) -> Ball:
        """Split each term into a high part, whose sum is exact, and a small remainder (Rump, Ogita and Oishi, 2008)."""
        import numpy as np

        _, exponents = np.frexp(cells.add_terms(abs(terms)))
        offsets = np.ldexp(2.0, exponents)[cells.term_cells]
        high_parts = (terms + offsets) - offsets
        remainders = terms - high_parts
        total = cells.add_terms(high_parts) + cells.add_terms(remainders)
        return Ball(total, (abs(total) + len(terms) * cells.add_terms(abs(remainders))) * DOUBLE_ROUNDOFF)

    def _add_terms(self, expr: sp.Add, terms: list[Ball]) -> Ball:
        """A linear combination of the data is zero in each entry where the rounding of the data explains it."""
        import numpy as np

        total = EvaluationPass._add_terms(self, expr, terms)
        if not _is_linear_in_group_data(expr):
            return total
        magnitude = sum(abs(term.value) for term in terms)
        threshold = DATA_ROUNDING_TOLERANCE * magnitude
        is_zero = (abs(total.value) <= threshold) & (total.error <= MAX_TERM_ERROR * magnitude)
        if not np.any(is_zero):
            return total
        for term in terms:  # In 1 + 1e-20 − 1, the small term is a datum and not rounding.
            is_zero = is_zero & ((term.value == 0) | (abs(term.value) > threshold))
        return replace_by_zero(total, is_zero, 0.0)


class _MultipleArrayPass(_ArrayPass, MultiplePrecisionPass):
    def __init__(self, double_pass: _DoubleArrayPass, digits: int, allows_double_rows: bool, is_last: bool) -> None:
        super().__init__(double_pass, digits, allows_double_rows, is_last)
        self.axes = double_pass.axes

    def _reduce_rows(self, expr: sp.Expr) -> Ball:
        with suppress(ArithmeticError):
            if self.allows_double_rows or not isinstance(expr, sp.Sum):
                return Ball(*map(self.arithmetic.convert_floats, self.double_pass.evaluate_checked(expr)))
        if isinstance(expr, sp.Sum):
            if (moment := self._sum_monomial(expr)) is not None:
                return moment
            if (expansion := _expand_in_moments(expr)) is not None:
                total = self.evaluate(expansion)
                if _is_finite(total.value).all():  # Otherwise the mean of an empty group may have spoilt it.
                    return self._resolve_sign(total)
        return self._resolve_sign(self._reduce_groups(expr))

    def _sum_monomial(self, summation: sp.Sum) -> Ball | None:
        """Return a sum of products of data with a single rounding, or None for any other sum."""
        import numpy as np

        (limit,) = summation.limits
        grouped = split_group_conditions(summation.function, limit[0])
        powers = [factor.as_base_exp() for factor in sp.Mul.make_args(grouped.term) if factor != 1]
        if not all(
            base.is_Indexed and degree.is_Integer and 0 < degree <= MAX_COLUMN_DEGREE for base, degree in powers
        ):
            return None
        arrays = [(np.atleast_1d(self.double_pass.evaluate(base).value), int(degree)) for base, degree in powers]
        mantissas, exponent = multiply_exactly(arrays or [(np.ones(1), 1)])
        cells = self.axes.assign_cells(mantissas, limit, grouped)
        convert = np.frompyfunc(lambda mantissa: self.arithmetic.context.mpf((mantissa, exponent)), 1, 1)
        total = convert(cells.add_terms(cells.flatten_terms(mantissas)))[cells.result_cells]
        return Ball(total, abs(total) * self.arithmetic.roundoff)


@lru_cache(maxsize=512)
def _expand_in_moments(summation: sp.Sum) -> sp.Expr | None:
    """Rewrite a sum such as Σᵢ (xᵢ − x̄(gᵢ))² as sums over the levels of sums of products of data, or return None.

    The result may be undefined where a group is empty.
    """
    ((row_index, *ends),) = summation.limits
    grouped = split_group_conditions(summation.function, row_index)
    levels = [
        level for level in find_subexpressions(grouped.term, Level) if level.free_symbols <= grouped.term.free_symbols
    ]
    levels = list(dict.fromkeys([*grouped.levels, *(level for level in levels if get_row_index(level) == row_index)]))
    positions = [*grouped.positions, *(create_fresh_index() for _ in levels[len(grouped.levels) :])]
    term = grouped.term
    for level, position in zip(levels, positions, strict=True):
        term = substitute_free_level(term, level, position)
    if term.has(sp.KroneckerDelta):
        return None
    indicators = sp.Mul(*map(LabelIndicator, levels, positions, strict=True))
    terms = []
    for operand in sp.Add.make_args(expand_products(term)):
        coefficient, monomial = operand.as_independent(row_index, as_Add=False)
        if not all(factor == 1 or factor.as_base_exp()[0].is_Indexed for factor in sp.Mul.make_args(monomial)):
            return None
        terms.append(coefficient * build_reduction(sp.Sum, indicators * monomial, (row_index, *ends)))
    level_limits = [(position, 1, level.level_count) for level, position in zip(levels, positions, strict=True)]
    expansion = build_nested_reduction(sp.Sum, sp.Add(*terms), level_limits[len(grouped.levels) :])
    return None if len(terms) == 1 else expansion


def _is_finite(value: Number) -> NDArray:
    import numpy as np

    return np.asarray(abs(value) < np.inf, dtype=bool)


@lru_cache(maxsize=512)
def _is_linear_in_group_data(total: sp.Add) -> bool:
    """Return `is_linear_in_data`, with a name in place of each list and of each statistic of one column in a group."""
    names = {part: sp.Dummy() for part in total.atoms(ListEntry)}
    for reduction in total.atoms(*REDUCTION_TYPES):
        term = split_group_conditions(reduction.function, reduction.limits[0][0]).term
        if term.is_Atom or term.is_Indexed:
            names[reduction] = sp.Dummy()
    return is_linear_in_data(sp.Add(total.xreplace(names), sp.Dummy()))
