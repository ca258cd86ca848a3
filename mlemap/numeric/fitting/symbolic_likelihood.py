"""A model's likelihood, rewritten with one real symbol for each coordinate of θ and for each data column."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import sympy as sp

from mlemap.model import Model
from mlemap.model.arrays import FloatArray
from mlemap.model.statements import Factor
from mlemap.numeric.compiler.basic_log_density import BasicLogDensity
from mlemap.numeric.compiler.log_density import LogDensity
from mlemap.symbolic.nodes import Dot
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import map_arguments

type Layout = tuple[tuple[str, range], ...]  # Each parameter's name and its indices in θ.

MAX_COORDINATE_COUNT = 30  # The symbolic work grows with the square of this count.


@dataclass(frozen=True)
class DataSource:
    """Where a data symbol's value comes from: an entry of the data, or one column of a matrix entry."""

    name: str
    column_index: int | None = None


@dataclass(frozen=True, eq=False)
class SymbolicLikelihood:
    """The likelihood of one row. `factor` is the named family with its arguments, or None for any other density."""

    coordinates: tuple[sp.Symbol, ...]
    sources: dict[sp.Symbol, DataSource]
    columns: frozenset[sp.Symbol]
    observed: sp.Symbol
    log_density: sp.Expr
    factor: Factor | None

    def get_data(self, objective: LogDensity) -> list[FloatArray]:
        """Return the value of each symbol of `sources`: an array with one entry for each row, or a scalar array."""
        arrays = []
        for source in self.sources.values():
            array = np.asarray(objective.values[source.name], dtype=float)
            arrays.append(array if source.column_index is None else array[:, source.column_index])
        return arrays

    def get_indices(self, expr: sp.Basic) -> list[int]:
        """Return the indices in θ of the coordinates that `expr` contains."""
        symbols = expr.free_symbols
        return [index for index, symbol in enumerate(self.coordinates) if symbol in symbols]

    def has_column(self, expr: sp.Basic) -> bool:
        return not self.columns.isdisjoint(expr.free_symbols)


def get_symbolic_likelihood(objective: LogDensity) -> SymbolicLikelihood | None:
    """Return None for an array model, over `MAX_COORDINATE_COUNT` coordinates, per-row or known coefficients."""
    if not isinstance(objective, BasicLogDensity):
        return None
    model = objective.model
    has_row_parameter = any(parameter.index == model.i for parameter in model.parameters.values())
    has_known_vector = not objective.analysis.matrix_by_vector.keys() <= objective.parameter_slices.keys()
    if has_row_parameter or has_known_vector or objective.size > MAX_COORDINATE_COUNT:
        return None
    layout = tuple((name, range(indices.start, indices.stop)) for name, indices in objective.parameter_slices.items())
    return _rewrite_likelihood(model, layout)


def is_affine(expr: sp.Expr, symbols: set[sp.Symbol]) -> bool:
    """Return whether `expr`, as written, is an affine function of `symbols` jointly."""
    operands = [operand for operand in expr.args if not symbols.isdisjoint(operand.free_symbols)]
    if not operands:
        return True
    is_linear_operation = expr.is_Add or (expr.is_Mul and len(operands) == 1)
    return is_linear_operation and all(is_affine(operand, symbols) for operand in operands)


@lru_cache(maxsize=256)
def _rewrite_likelihood(model: Model, layout: Layout) -> SymbolicLikelihood:
    indices_by_name = dict(layout)
    coordinate_count = sum(len(indices) for indices in indices_by_name.values())
    coordinates = tuple(sp.Symbol(f"p{index}", real=True) for index in range(coordinate_count))
    data_symbols: dict[DataSource, sp.Symbol] = {}

    def get_data_symbol(source: DataSource) -> sp.Symbol:
        return data_symbols.setdefault(source, sp.Symbol(f"d{len(data_symbols)}", real=True))

    def rewrite(expr: sp.Expr) -> sp.Expr:
        if isinstance(expr, Dot):
            matrix_name, vector_name = get_symbol_name(expr.args[0]), get_symbol_name(expr.args[1])
            terms = [
                get_data_symbol(DataSource(matrix_name, column_index)) * coordinates[index]
                for column_index, index in enumerate(indices_by_name[vector_name])
            ]
            return sp.Add(*terms)
        if isinstance(expr, sp.Indexed | sp.Symbol):
            name = get_symbol_name(expr)
            if name in indices_by_name:
                return coordinates[indices_by_name[name].start]
            return get_data_symbol(DataSource(name))
        return map_arguments(rewrite, expr)

    likelihood = model.likelihood
    observed = rewrite(likelihood.variable)
    log_density = rewrite(likelihood.log_kernel)
    first_factor = likelihood.factors[0]
    factor = None
    if likelihood.is_standard_family:
        factor = replace(first_factor, arguments=tuple(map(rewrite, first_factor.arguments)))
    sources = {symbol: source for source, symbol in data_symbols.items()}
    column_names = {*model.columns, *model.matrices}
    columns = frozenset(symbol for symbol, source in sources.items() if source.name in column_names)
    return SymbolicLikelihood(coordinates, sources, columns, observed, log_density, factor)
