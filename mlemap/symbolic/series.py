"""Sum an infinite series, provided that it converges absolutely.

Extrapolation assigns a value to many divergent series, such as -1 to 1 + 2 + 4 + ..., so convergence is tested first,
by Cauchy's condensation test: k * |term(k)| must decrease geometrically along a geometric sequence of indices k.
"""

from collections.abc import Callable
from itertools import pairwise

import mpmath

from mlemap.symbolic.divergence import DivergenceError

_TAIL_OFFSETS = (400, 3_000, 30_000, 900_000)
_MAX_CONDENSED_RATIO = 0.5
_WINDOW_LENGTH = 4  # Consecutive terms examined at each offset, since some terms may be zero.
_NEGLIGIBLE_RATIO = 1e-25
_MAX_TAIL_RATIO = 0.5  # Of the first sampled tail term to the largest leading term.
_EXTRAPOLATION_DIGITS = 20


def sum_series(context: mpmath.MPContext, term: Callable[[mpmath.mpf], mpmath.mpf], first_index: int) -> mpmath.mpf:
    """Return the sum of `term(k)` over k >= `first_index`. Raise `ArithmeticError` if it has no reliable value."""

    def evaluate_term(offset: int) -> mpmath.mpf:
        return term(context.mpf(first_index + offset))

    tail_sizes = [max(abs(evaluate_term(offset + k)) for k in range(_WINDOW_LENGTH)) for offset in _TAIL_OFFSETS]
    condensed_terms = [offset * size for offset, size in zip(_TAIL_OFFSETS, tail_sizes, strict=True)]
    if condensed_terms[-1] > _MAX_CONDENSED_RATIO * condensed_terms[-2]:
        is_nondecreasing = all(0 < size <= next_size for size, next_size in pairwise(tail_sizes))
        raise DivergenceError("series", is_certain=is_nondecreasing)

    leading_terms = [evaluate_term(offset) for offset in range(_TAIL_OFFSETS[0])]
    largest_term = max(map(abs, leading_terms))
    if max(condensed_terms) <= _NEGLIGIBLE_RATIO * largest_term:
        return context.fsum(leading_terms)
    if any(size < next_size for size, next_size in pairwise([_MAX_TAIL_RATIO * largest_term, *tail_sizes])):
        raise OverflowError("the largest terms of the series lie beyond those that are summed")
    with context.workdps(_EXTRAPOLATION_DIGITS):
        try:  # The tolerance of `nsum` is absolute, so the terms are normalized.
            total = context.nsum(lambda k: term(k) / largest_term, [first_index, context.inf], strict=True)
        except context.NoConvergence:
            raise OverflowError("the extrapolation of the series did not converge") from None
    return total * largest_term
