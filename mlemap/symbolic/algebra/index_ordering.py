"""The orders of the indices of a nested sum among which its canonical form lies, found by color refinement.

Each index is colored by how the factors use it and the colors of the other indices, until no color splits. The colors
do not depend on the names of the indices, so only indices of one color need to be permuted.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import chain, groupby, permutations, product

import sympy as sp

from mlemap.errors import TooLarge
from mlemap.symbolic.matrix_nodes import SymmetricEntry
from mlemap.symbolic.traversal import depends_on, get_structural_key

MAX_INDEX_ORDERS = 720
_OWN_COLOR = "*"


def generate_index_orders(
    body: sp.Expr, index_ranges: Mapping[sp.Symbol, tuple[sp.Expr, ...]]
) -> Iterator[tuple[sp.Symbol, ...]]:
    """Yield each order of the indices of `index_ranges` that sorts them by their color in `body`."""
    factors = sp.Mul.make_args(body)
    colors = {index: get_structural_key(sp.Tuple(*ends)) for index, ends in index_ranges.items()}
    while len(set(colors.values())) < len(colors):
        signatures = {
            index: (
                color,
                *sorted(
                    _build_colored_key(factor, colors | {index: _OWN_COLOR})
                    for factor in factors
                    if depends_on(factor, [index])
                ),
            )
            for index, color in colors.items()
        }
        ranks = sorted(set(signatures.values()))
        if len(ranks) == len(set(colors.values())):
            break
        colors = {index: f"#{ranks.index(signature)}" for index, signature in signatures.items()}
    classes = [list(indices) for _, indices in groupby(sorted(colors, key=colors.__getitem__), key=colors.__getitem__)]
    if math.prod(math.factorial(len(indices)) for indices in classes) > MAX_INDEX_ORDERS:
        raise TooLarge(f"The expression is too large to handle: a nested sum has over {MAX_INDEX_ORDERS} index orders.")
    for orders in product(*map(permutations, classes)):
        yield tuple(chain.from_iterable(orders))


def _build_colored_key(expr: sp.Basic, colors: Mapping[sp.Symbol, str]) -> str:
    """Return the structural key of `expr` with each index replaced by its color, and commuting operands sorted."""
    if expr in colors:
        return colors[expr]
    if not depends_on(expr, colors):
        return get_structural_key(expr)
    is_symmetric_entry = isinstance(expr, SymmetricEntry)
    keys = [_build_colored_key(argument, colors) for argument in (expr.args[0] if is_symmetric_entry else expr).args]
    if is_symmetric_entry:
        keys[-2:] = sorted(keys[-2:])
    elif isinstance(expr, sp.Add | sp.Mul | sp.KroneckerDelta | sp.Max | sp.Min) and not expr.is_Matrix:
        keys.sort()
    return f"{type(expr).__name__}({','.join(keys)})"
