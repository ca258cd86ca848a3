"""Evaluate the statistics and hyperparameters of a Gaussian model on data, one level at a time. Imports NumPy."""

from collections.abc import Mapping, Sequence

import numpy as np
import sympy as sp

from mlemap.derive.multivariate.statistics import CollectedKernel
from mlemap.derive.results import NumericValue, NumericValues
from mlemap.errors import ModelError, NoEstimate
from mlemap.model.arrays import FloatArray
from mlemap.model.bound_values import BoundValues
from mlemap.symbolic.array_nodes import get_level_key
from mlemap.symbolic.label_nodes import LabelIndicator
from mlemap.symbolic.matrix_nodes import is_matrix_condition
from mlemap.symbolic.numpy_evaluator import evaluate_with_numpy
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import find_subexpressions, substitute
from mlemap.symbolic.unevaluated import evaluate_operations

# A correlation matrix with a smaller eigenvalue, for each of its rows, is singular to within rounding.
MIN_CORRELATION_EIGENVALUE = 1e-14
# Deviations below this fraction of the observations are the rounding error of their mean.
MIN_RELATIVE_DEVIATION = 1e-14
SYMMETRY_TOLERANCE = 1e-10  # Relative to the diagonal.


class KernelEvaluator:
    """Holds `values`, and the value of each symbol that `collected` defines."""

    def __init__(self, collected: CollectedKernel, values: NumericValues) -> None:
        self.collected = collected
        self.gaussian = gaussian = collected.gaussian
        self.values = dict(values)
        self.level_rows: list[FloatArray] = []  # The positions of the rows of each level.
        if gaussian.levels:
            codes = np.asarray(values[get_level_key(gaussian.label_name)])
            counts = np.bincount(codes, minlength=int(self.evaluate(gaussian.levels.size)))
            self.level_rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])
        for symbol, literal in gaussian.literals.items():
            self.values[symbol.name] = self.evaluate(literal)
        positions = np.arange(1, self.evaluate(gaussian.size) + 1)  # A multivariate gamma function runs over these.
        self.values |= {density.factor.event_index.name: positions for density in gaussian.densities}

    def define_symbols(self, definitions: Mapping[sp.Expr, sp.Expr]) -> None:
        """Evaluate `definitions` in order. The mean of an empty level is zero, and is only used with weight zero."""
        for symbol, definition in definitions.items():
            value = self.evaluate_array(definition, is_indexed=bool(self.gaussian.get_levels(symbol)))
            if symbol == self.collected.sample_mean and self.empty_levels:
                value[self.empty_levels] = 0
            self.values[get_symbol_name(symbol)] = value

    @property
    def empty_levels(self) -> list[int]:
        return [level for level, rows in enumerate(self.level_rows) if not len(rows)]

    def evaluate(self, expr: sp.Basic, level: int | None = None) -> NumericValue:
        """Return the value of `expr` at `level`. A vector has one axis."""
        if level is None:
            value = evaluate_with_numpy(expr, self.values)
        else:
            indicators = dict.fromkeys(find_subexpressions(expr, LabelIndicator), 1)
            value = evaluate_with_numpy(substitute(expr, indicators), self._select_level(expr, level))
        if not expr.is_Matrix:
            return np.reshape(value, ())[()]
        return np.reshape(value, -1 if expr.cols == 1 else np.shape(value)[-2:])

    def evaluate_array(self, expr: sp.Basic, is_indexed: bool) -> FloatArray:
        """Return the value of `expr`, with a leading axis for the levels if `is_indexed`."""
        if is_indexed:
            return np.array([self.evaluate(expr, level) for level in range(len(self.level_rows))])
        return np.array(self.evaluate(expr))

    def get_levels(self, expr: sp.Basic) -> Sequence[int | None]:
        """Return the levels at which `expr` has a value, or only None if it is the same for all."""
        return range(len(self.level_rows)) if self.gaussian.get_levels(expr) else [None]

    def is_satisfied(self, condition: sp.Rel, level: int | None) -> bool:
        """Return whether `condition`, an inequality or the definiteness of a scatter matrix, holds at `level`."""
        if is_matrix_condition(condition):
            return self._is_positive_definite_scatter(self.evaluate(condition.lhs.matrix, level), level)
        return bool(self.evaluate(condition, level))

    def is_definite(self, matrix: sp.MatrixExpr) -> bool:
        return all(is_positive_definite(self.evaluate(matrix, level)) for level in self.get_levels(matrix))

    def count_rows(self, level: int | None) -> int:
        if level is not None:
            return len(self.level_rows[level])
        return int(self.evaluate(self.collected.row_count))

    def _is_positive_definite_scatter(self, scatter: FloatArray, level: int | None) -> bool:
        """A constant column leaves a variance of rounding errors, which scaling to a correlation would magnify."""
        observations = np.atleast_2d(self.values[self.gaussian.likelihood.variable.name])
        if level is not None:
            observations = observations[self.level_rows[level]]
        min_variances = len(observations) * np.square(MIN_RELATIVE_DEVIATION * np.abs(observations).max(0, initial=0))
        return bool(np.all(np.diag(scatter) > min_variances)) and is_positive_definite(scatter)

    def _select_level(self, expr: sp.Basic, level: int) -> NumericValues:
        """Return the values with the arrays in `expr` restricted to `level`, and to its rows."""
        rows, levels = self.gaussian.rows, self.gaussian.levels
        assert rows is not None and levels is not None
        values = dict(self.values)
        selection_by_index: dict[sp.Symbol, int | FloatArray] = {levels.index: level}
        if expr.has(LabelIndicator):
            selection_by_index[rows.index] = self.level_rows[level]
            values[str(rows.size)] = len(self.level_rows[level])
        for entry in find_subexpressions(expr, sp.Indexed):
            name = get_symbol_name(entry)
            if entry.indices[0] in selection_by_index and name in self.values:
                values[name] = np.asarray(self.values[name])[selection_by_index[entry.indices[0]]]
        return values


def evaluate_statistics(
    collected: CollectedKernel,
    values: BoundValues,
    conditions: Sequence[sp.Rel],
    error_type: type[NoEstimate | ModelError],
) -> KernelEvaluator:
    """Evaluate the definitions of `collected` on data. Raise `error_type` for an empty level or a false condition."""
    gaussian = collected.gaussian
    evaluator = KernelEvaluator(collected, values)
    consequence = "there is no estimate" if error_type is NoEstimate else "these data give no proper posterior"

    def describe_level(level: int | None) -> str:
        if level is None or gaussian.levels is None:
            return ""
        return f" with {gaussian.label_name} = {values.levels[str(gaussian.levels.size)][level]!r}"

    flat_variables = [
        variable
        for variable in gaussian.variables
        if gaussian.get_levels(variable) and not gaussian.get_prior(variable)
    ]
    if flat_variables and evaluator.empty_levels:
        raise error_type(
            f"The group{describe_level(evaluator.empty_levels[0])} is empty, so {consequence} for its"
            f" {flat_variables[0].name}. Drop that level, or give {flat_variables[0].name} a prior."
        )
    evaluator.define_symbols(collected.evaluated_definitions)
    for condition in map(evaluate_operations, conditions):
        for level in evaluator.get_levels(condition):
            if evaluator.is_satisfied(condition, level):
                continue
            row_count = evaluator.count_rows(level)
            rows = f"{row_count} row{'' if row_count == 1 else 's'}{describe_level(level)}"
            size = int(evaluator.evaluate(gaussian.size))
            cause = f"{size} dimensions need more than {rows}"
            if is_matrix_condition(condition):
                cause = f"The sample covariance is singular: the {rows} must vary in all {size} directions"
            name = get_symbol_name(gaussian.matrix)
            raise error_type(
                f"{cause}, so {consequence} for {name}. Use more rows, drop a constant or collinear"
                f" column, or give {name} a stronger prior."
            )
    return evaluator


def is_positive_definite(matrix: FloatArray) -> bool:
    """Return whether `matrix` is symmetric and positive definite beyond rounding, whatever the units of its axes."""
    variances = np.diag(matrix)
    if not (np.all(np.isfinite(matrix)) and np.all(variances > 0)):
        return False
    deviations = np.sqrt(variances)
    correlation = matrix / deviations / deviations[:, np.newaxis]
    if np.abs(correlation - correlation.T).max() > SYMMETRY_TOLERANCE:
        return False
    return bool(np.linalg.eigvalsh(correlation)[0] > MIN_CORRELATION_EIGENVALUE * len(matrix))
