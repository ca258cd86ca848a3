"""Evaluate any expression of a model on data and on a batch of parameter values."""

from collections.abc import Mapping, Sequence

import numpy as np
import sympy as sp

from mlemap.model import Model
from mlemap.model.bound_values import BoundValues
from mlemap.model.dimensions import Dimension
from mlemap.numeric.compiler.arrays.axes import expand_array
from mlemap.numeric.compiler.arrays.graph import Evaluation, sort_nodes
from mlemap.numeric.compiler.arrays.matrices import MatrixTranslator
from mlemap.numeric.compiler.arrays.nodes import Point
from mlemap.numeric.compiler.arrays.translation import Translator
from mlemap.numeric.parameterizations import Parameterization, ParameterLayout


@np.errstate(all="ignore")
def evaluate_entries(
    model: Model, values: BoundValues, expr: sp.Expr, dimensions: Sequence[Dimension], params: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Evaluate a scalar, vector or matrix `expr` at each value of the indices of `dimensions`.

    Each array of `params` has a leading batch axis. The result is read-only, and has the shape
    (batch, *sizes of `dimensions`, *shape of `expr`), in which a column vector has one axis.
    """
    arrays = {name: np.asarray(params[name], dtype=float) for name in model.parameters if name in params}
    layout = ParameterLayout({name: Parameterization(array.shape[1:]) for name, array in arrays.items()})
    batch_size = max(map(len, arrays.values()), default=1)
    theta = np.empty((batch_size, layout.size))
    for name, array in arrays.items():
        theta[:, layout.slices[name]] = array.reshape(len(array), -1)

    translator = Translator(layout, values)
    scope = translator.create_scope(dimensions)
    indices = list(scope.values())
    if expr.is_Matrix:
        entry_indices = [translator.create_full_index(size) for size in expr.shape[: 1 if expr.cols == 1 else 2]]
        node = MatrixTranslator(translator, scope).build_entry(expr, *entry_indices)
        indices += entry_indices
    else:
        node = translator.translate_expression(expr, scope)
    value = Evaluation(sort_nodes([node]), Point(theta)).values[node]
    entries = expand_array(value, node.axes, tuple(index.axes[0] for index in indices))
    return np.broadcast_to(entries, (batch_size, *entries.shape[1:]))
