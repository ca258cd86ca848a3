"""Names for the counts and the totals of groups, such as Nₖ and Sₖ."""

from collections.abc import Iterable

import sympy as sp

from mlemap.derive.builders import Definitions
from mlemap.model import Model
from mlemap.model.bound_values import BoundValues
from mlemap.model.dimensions import Dimension, get_level_dimension
from mlemap.symbolic.array_nodes import Level, get_level_key
from mlemap.symbolic.label_nodes import LabelIndicator, is_group_sum, split_indicators
from mlemap.symbolic.nodes import build_reduction
from mlemap.symbolic.symbols import generate_unique_name, get_symbol_name
from mlemap.symbolic.traversal import find_subexpressions, get_free_names, substitute


class GroupStatistics:
    """The symbols that abbreviate the sums over the groups of one model, with their `definitions`."""

    def __init__(self, model: Model, definitions: Definitions | None = None) -> None:
        self.model = model
        self.definitions = {} if definitions is None else definitions

    def abbreviate_group_sums(self, expr: sp.Expr, uses_means: bool = False) -> sp.Expr:
        """Replace each count in `expr` by Nₖ, and each total of one column by Sₖ, or by Nₖ·x̄ₖ if `uses_means`."""
        replacements = {}
        for summation in filter(is_group_sum, find_subexpressions(expr, sp.Sum)):
            indicators, term = split_indicators(summation.function)
            if term == 1 and _is_simple_indicator(indicators):
                replacements[summation] = self._abbreviate_count(indicators)
            elif term == 1:
                replacements[summation] = self.define_symbol("M", summation)
            elif term.is_Indexed and uses_means and self._is_data(term) and _is_simple_indicator(indicators):
                count = self._abbreviate_count(indicators)
                replacements[summation] = count * self.define_symbol(f"{get_symbol_name(term)}_bar", summation / count)
            elif term.is_Indexed and self._is_observed(term):
                replacements[summation] = self.define_symbol("S", summation)
        return substitute(expr, replacements)

    def define_symbol(self, preferred_name: str, definition: sp.Expr, is_positive: bool = False) -> sp.Expr:
        """Return the symbol for `definition`, with one index for each that is free in it."""
        for symbol, value in self.definitions.items():
            if value == definition and get_symbol_name(symbol).startswith(preferred_name):
                return symbol
        name = generate_model_name(self.model, preferred_name, map(get_symbol_name, self.definitions))
        indices = tuple(dimension.index for dimension in find_free_dimensions(self.model, definition))
        symbol_type = sp.IndexedBase if indices else sp.Symbol
        symbol = symbol_type(name, real=True, **({"positive": True} if is_positive else {}))
        symbol = symbol[indices] if indices else symbol
        self.definitions[symbol] = definition
        return symbol

    def _abbreviate_count(self, indicator: LabelIndicator) -> sp.Expr:
        dimension = get_selected_dimension(self.model, indicator.level)
        count, definition = define_count(self.model, indicator.level, dimension.index)
        self.definitions[count] = definition
        return count.base[indicator.position]

    def _is_data(self, entry: sp.Indexed) -> bool:
        return get_symbol_name(entry) in self.model.variables.keys() - self.model.parameters.keys()

    def _is_observed(self, entry: sp.Indexed) -> bool:
        return any(observation.name == get_symbol_name(entry) for observation in self.model.observations)


def define_count(model: Model, level: Level, index: sp.Symbol) -> tuple[sp.Indexed, sp.Expr]:
    """Return N[index] and its definition, the number of rows at that level of a column of labels.

    The name depends on the label alone, so that all blocks of a model share it.
    """
    variables = model.variables
    label_name = get_symbol_name(level.label)
    label_count = sum(variable.is_label and len(variable.dimensions) == 1 for variable in variables.values())
    used_names = {*variables, *_get_dimension_names(model)}
    stem = "C" if "N" in used_names else "N"
    name = generate_unique_name(stem if label_count == 1 else f"{stem}_{label_name}", used_names)
    (rows,) = variables[label_name].dimensions
    definition = build_reduction(sp.Sum, LabelIndicator(level, index), rows.index_range)
    return sp.IndexedBase(name, real=True)[index], definition


def generate_model_name(model: Model, preferred_name: str, other_names: Iterable[str] = ()) -> str:
    """Return `preferred_name`, with a suffix if `model` uses it for a quantity, an index or a size."""
    return generate_unique_name(preferred_name, {*model.symbols, *_get_dimension_names(model), *other_names})


def get_selected_dimension(model: Model, level: Level) -> Dimension:
    return get_level_dimension(model.dimensions, get_symbol_name(level.label))


def find_free_dimensions(model: Model, expr: sp.Basic) -> list[Dimension]:
    """Return the dimensions whose indices are free in `expr`, in the order of the axes of the parameters."""
    parameters = sorted(model.parameters.values(), key=lambda parameter: -len(parameter.dimensions))
    dimensions = [*(dimension for parameter in parameters for dimension in parameter.dimensions), *model.dimensions]
    return [dimension for dimension in dict.fromkeys(dimensions) if dimension.index.name in get_free_names(expr)]


def describe_empty_level(
    model: Model, values: BoundValues, dimension: Dimension, offset: int | None = None
) -> str | None:
    """Return a sentence that names a level of `dimension` without rows, or None. `offset` selects one level to test."""
    import numpy as np

    names = [name for name in dimension.labels if name in model.variables]
    if not names:
        return None
    levels = values.get_axis_labels(dimension) or ()
    counts = sum(np.bincount(np.ravel(values[get_level_key(name)]), minlength=len(levels)) for name in names)
    empty_offsets = [int(empty) for empty in np.flatnonzero(counts == 0) if offset in (None, empty)]
    if not empty_offsets:
        return None
    return f"The level {levels[empty_offsets[0]]!r} of {' and '.join(names)} has no rows."


def _get_dimension_names(model: Model) -> set[str]:
    return {str(part) for dimension in model.dimensions for part in (dimension.index, dimension.size)}


def _is_simple_indicator(expr: sp.Expr) -> bool:
    """Return whether `expr` is one indicator of a column of labels."""
    return isinstance(expr, LabelIndicator) and len(getattr(expr.level.label, "indices", ())) == 1
