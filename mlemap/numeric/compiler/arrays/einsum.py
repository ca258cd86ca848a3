"""Einstein summation as a cached sequence of matrix products.

`numpy.einsum` with `optimize` plans on every call, and copies an operand that has a dimension of length 1.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod

import numpy as np

type PairProduct = Callable[[np.ndarray, np.ndarray], np.ndarray]

MAX_OPTIMAL_OPERAND_COUNT = 5  # The search for the best order of more operands takes too long.
PLAN_CACHE_SIZE = 4096


def contract_in_pairs(inputs: tuple[str, ...], output: str, operands: Sequence[np.ndarray]) -> np.ndarray:
    """Return the einsum of two or more `operands`, whose subscripts are `inputs`. Lengths of 1 broadcast."""
    steps, shape = _plan_steps(inputs, output, tuple(operand.shape for operand in operands))
    arrays = [operand.squeeze() for operand in operands]
    for left, right, multiply_operands in steps:
        right_array = arrays.pop(right)
        arrays.append(multiply_operands(arrays.pop(left), right_array))
    return arrays[0].reshape(shape)


@lru_cache(maxsize=PLAN_CACHE_SIZE)
def _plan_steps(
    inputs: tuple[str, ...], output: str, shapes: tuple[tuple[int, ...], ...]
) -> tuple[list[tuple[int, int, PairProduct]], tuple[int, ...]]:
    """Return the positions and the product of each pair of operands in turn, and the shape of the result."""
    terms = [
        {letter: length for letter, length in zip(letters, shape, strict=True) if length > 1}
        for letters, shape in zip(inputs, shapes, strict=True)
    ]
    lengths = {letter: length for term in terms for letter, length in term.items()}
    subscripts = ["".join(term) for term in terms]
    result = "".join(letter for letter in output if letter in lengths)
    method = "optimal" if len(inputs) <= MAX_OPTIMAL_OPERAND_COUNT else "greedy"
    placeholders = (np.broadcast_to(0.0, tuple(term.values())) for term in terms)
    _, *path = np.einsum_path(f"{','.join(subscripts)}->{result}", *placeholders, optimize=(method, np.iinfo(int).max))[
        0
    ]
    if any(len(pair) != 2 for pair in path):  # Nothing is summed, so the order does not matter.
        path = [(0, 1)] * (len(inputs) - 1)
    steps = []
    for left, right in map(sorted, path):
        right_letters = subscripts.pop(right)
        left_letters = subscripts.pop(left)
        needed = "".join(subscripts) + result
        kept_letters = [letter for letter in dict.fromkeys(left_letters + right_letters) if letter in needed]
        subscripts.append("".join(sorted(kept_letters, key=lengths.__getitem__)) if subscripts else result)
        steps.append((left, right, _plan_product(left_letters, right_letters, subscripts[-1], lengths)))
    return steps, tuple(lengths.get(letter, 1) for letter in output)


def _plan_product(left: str, right: str, result: str, lengths: dict[str, int]) -> PairProduct:
    stacked = [letter for letter in left if letter in right and letter in result]
    summed = [letter for letter in left if letter in right and letter not in result]
    rows = [letter for letter in left if letter not in right]
    columns = [letter for letter in right if letter not in left]
    if not summed or not set(rows + columns).issubset(result) or (stacked and not rows and not columns):
        subscripts = f"{left},{right}->{result}"
        return lambda first, second: np.einsum(subscripts, first, second)
    if rows and columns and result.index(columns[0]) < result.index(rows[0]):  # Give the result the C order.
        swapped = _plan_product(right, left, result, lengths)
        return lambda first, second: swapped(second, first)

    def get_grouped_shape(*groups: list[str]) -> list[int]:
        return [lengths[letter] for letter in stacked] + [prod(map(lengths.__getitem__, group)) for group in groups]

    left_order = [left.index(letter) for letter in stacked + rows + summed]
    right_order = [right.index(letter) for letter in stacked + summed + columns]
    left_shape = get_grouped_shape(rows, summed)
    right_shape = get_grouped_shape(summed, columns)
    product_letters = stacked + rows + columns
    product_shape = [lengths[letter] for letter in product_letters]
    result_order = [product_letters.index(letter) for letter in result]

    def multiply_operands(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        product = first.transpose(left_order).reshape(left_shape) @ second.transpose(right_order).reshape(right_shape)
        return product.reshape(product_shape).transpose(result_order)

    return multiply_operands
