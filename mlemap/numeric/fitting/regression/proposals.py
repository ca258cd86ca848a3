"""Random parameter values in the data's own units.

Dimensional analysis of the predictor gives each parameter's magnitude: the terms of a sum have equal magnitudes, and
the argument of a function such as exp is of order one. A location, such as c in x − c, is drawn at a row of the data.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import sympy as sp

from mlemap.model.arrays import FloatArray
from mlemap.numeric.fitting.array_types import BoolArray, IndexArray
from mlemap.numeric.fitting.initialization import move_within_bounds
from mlemap.numeric.fitting.regression.predictor import BatchFunction, Predictor
from mlemap.numeric.fitting.regression.response import WorkingResponse
from mlemap.symbolic.powers import ExpensivePower
from mlemap.symbolic.traversal import find_subexpressions

WEAK_EQUATION_WEIGHT = 0.01
RANK_TOLERANCE = np.sqrt(np.finfo(float).eps)
SPREAD_PROBABILITY = 0.7  # Of drawing a column's magnitude from its differences, rather than from its values.
LOG_MAGNITUDE_SDS = (0.5, 1.0, 3.0)  # Each draw takes one of these.
LOCATION_PROBABILITY = 0.75
SHARED_ROW_PROBABILITY = 0.5  # Of drawing a location at the same row as the others, as for a peak in two dimensions.
EXTRAPOLATION_PROBABILITY = 0.15


@dataclass(frozen=True)
class Dimensions:
    """What the form of a predictor says about its parameters.

    `exponents` maps the log-magnitudes of the data symbols and of the response, followed by 1, to those of θ.
    Each of `locations` pairs an index in θ with a function that solves for that parameter: in x − m, it gives m = x.
    """

    exponents: FloatArray
    locations: list[tuple[int, BatchFunction]]


class ProposalDistribution:
    """Draws points between the bounds `lower` and `upper`, from a seeded generator."""

    def __init__(self, predictor: Predictor, response: WorkingResponse, lower: FloatArray, upper: FloatArray) -> None:
        self._dimensions = _analyze_dimensions(predictor)
        self._response = response
        self._lower = lower
        self._upper = upper
        # Axes: data column (the response is last); differences or values; lower or upper end.
        self._log_ranges = np.array([_get_log_ranges(array) for array in (*response.data, response.targets)])
        # The smallest differences in all the rows are smaller than those in the subsample.
        self._log_ranges[:, 0, 0] += np.log(response.targets.size / response.total_row_count)
        self._generator = np.random.default_rng(0)

    def draw_points(self, parent: FloatArray, is_redrawn: BoolArray, row_probabilities: FloatArray) -> FloatArray:
        """Return a copy of `parent` for each row of the mask `is_redrawn`, with those coordinates drawn anew."""
        generator = self._generator
        count = len(is_redrawn)
        signs = generator.choice([-1, 1], is_redrawn.shape)
        values = move_within_bounds(signs * self._draw_magnitudes(count), self._lower, self._upper, generator)
        points = np.where(is_redrawn, values, parent)
        shared_rows = generator.choice(row_probabilities.size, count, p=row_probabilities)
        for index, compute_root in self._dimensions.locations:
            own_rows = generator.choice(row_probabilities.size, count, p=row_probabilities)
            rows = np.where(generator.random(count) < SHARED_ROW_PROBABILITY, shared_rows, own_rows)
            locations = self._draw_locations(compute_root, points, rows)
            is_allowed = (locations > self._lower[index]) & (locations < self._upper[index])
            is_chosen = is_redrawn[:, index] & is_allowed & (generator.random(count) < LOCATION_PROBABILITY)
            points[is_chosen, index] = locations[is_chosen]
        return points

    def _draw_magnitudes(self, count: int) -> FloatArray:
        generator = self._generator
        exponents = self._dimensions.exponents
        shape = (count, len(exponents), len(self._log_ranges))
        uses_spread = generator.random((*shape, 1)) < SPREAD_PROBABILITY
        ranges = np.where(uses_spread, self._log_ranges[:, 0], self._log_ranges[:, 1])
        data_logs = ranges[..., 0] + generator.random(shape) * (ranges[..., 1] - ranges[..., 0])
        logs = (data_logs * exponents[:, :-1]).sum(axis=2) + exponents[:, -1]
        return np.exp(generator.normal(logs, generator.choice(LOG_MAGNITUDE_SDS, (count, 1))))

    def _draw_locations(self, compute_root: BatchFunction, points: FloatArray, rows: IndexArray) -> FloatArray:
        """Return roots near `rows`: as a rule within the spacing of the data, and sometimes beyond their range."""
        generator = self._generator
        row_count = self._response.targets.size
        row_pairs = np.column_stack([rows, generator.integers(row_count, size=rows.size)])
        data = [array[row_pairs] if array.ndim else array for array in self._response.data]
        roots, other_roots = compute_root(points, data)[0].T
        sds = np.where(generator.random(rows.size) < EXTRAPOLATION_PROBABILITY, 1, 1 / self._response.total_row_count)
        return roots + generator.normal(0, sds) * (other_roots - roots)


def _get_log_ranges(values: FloatArray) -> FloatArray:
    """Return the logs of the least and greatest magnitudes: first of the differences in `values`, then of `values`."""
    distinct = np.unique(values)
    magnitudes = np.abs(distinct[distinct != 0])
    if not magnitudes.size:
        return np.zeros((2, 2))
    value_range = [magnitudes.min(), magnitudes.max()]
    if distinct.size == 1:
        return np.log([value_range, value_range])
    return np.log([[np.median(np.diff(distinct)), np.ptp(distinct)], value_range])


@lru_cache(maxsize=256)
def _analyze_dimensions(predictor: Predictor) -> Dimensions:
    likelihood = predictor.likelihood
    symbols = [*likelihood.coordinates, *likelihood.sources]
    # A log-magnitude is a vector of coefficients: one for each symbol, one for the response, and a constant.
    *symbol_vectors, response_vector, constant_vector = np.eye(len(symbols) + 2)
    equations: list[FloatArray] = []

    def get_log_magnitude(expr: sp.Expr) -> FloatArray:
        if expr.is_number:
            return constant_vector * float(sp.log(abs(expr) or 1))
        if expr.is_Symbol:
            return symbol_vectors[symbols.index(expr)]
        operands = np.array([get_log_magnitude(operand) for operand in expr.args])
        if expr.is_Mul or isinstance(expr, sp.Abs):
            return operands.sum(axis=0)
        if expr.is_Add:
            equations.extend(np.diff(operands, axis=0))
            logs = [term.as_coeff_Mul()[1] for term in expr.args]
            log_arguments = [get_log_magnitude(log.args[0]) for log in logs if isinstance(log, sp.log)]
            equations.extend(np.diff(log_arguments or operands, axis=0))
            return operands.mean(axis=0)
        if isinstance(expr, sp.Pow | ExpensivePower) and expr.args[1].is_number:
            return operands[0] * float(expr.args[1])
        if expr.is_Pow:
            equations.append(operands[1])
            return operands[0]
        equations.extend(operands * (WEAK_EQUATION_WEIGHT if isinstance(expr, sp.log) else 1))
        return 0 * constant_vector

    equations.append(WEAK_EQUATION_WEIGHT * (get_log_magnitude(predictor.expr) - response_vector))
    unknown, known = np.hsplit(np.array(equations), [len(likelihood.coordinates)])
    exponents = -np.linalg.pinv(unknown, rcond=RANK_TOLERANCE) @ known
    return Dimensions(exponents, _find_locations(predictor))


def _find_locations(predictor: Predictor) -> list[tuple[int, BatchFunction]]:
    likelihood = predictor.likelihood
    roots: dict[int, sp.Expr] = {}
    for addition in find_subexpressions(predictor.expr, sp.Add):
        indices = likelihood.get_indices(addition)
        if not likelihood.has_column(addition) or not set(indices).isdisjoint(predictor.linear_indices):
            continue
        for index in indices:
            symbol = likelihood.coordinates[index]
            slope = addition.diff(symbol)
            if not slope.has(symbol) and not likelihood.has_column(slope):
                roots.setdefault(index, -addition.xreplace({symbol: sp.S.Zero}) / slope)
    return [(index, predictor.compile_expressions([root])) for index, root in roots.items()]
