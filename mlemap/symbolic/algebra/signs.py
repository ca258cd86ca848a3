"""Sets of possible signs, and their arithmetic.

This is the sign domain of abstract interpretation (Cousot and Cousot, 1977).
"""

from functools import cache, lru_cache

import sympy as sp

# The members of {-1, 0, 1} that have not been ruled out.
type Signs = frozenset[int]

ALL_SIGNS: Signs = frozenset({-1, 0, 1})
POSITIVE: Signs = frozenset({1})
NEGATIVE: Signs = frozenset({-1})
NONNEGATIVE: Signs = frozenset({0, 1})


@cache
def add_signs(first: Signs, second: Signs) -> Signs:
    """Return the possible signs of a sum whose terms have the signs `first` and `second`."""
    if any(left * right < 0 for left in first for right in second):
        return ALL_SIGNS
    return frozenset(left or right for left in first for right in second)


@cache
def multiply_signs(first: Signs, second: Signs) -> Signs:
    """Return the possible signs of a product whose factors have the signs `first` and `second`."""
    return frozenset(left * right for left in first for right in second)


@lru_cache(maxsize=1024)
def exponentiate_signs(base_signs: Signs, exponent: sp.Expr) -> Signs:
    """Return the possible signs of a power, at the points where it is finite and real."""
    if exponent.is_negative:
        base_signs = base_signs - {0}
    if base_signs and exponent.is_Integer:
        return base_signs if exponent % 2 else frozenset(map(abs, base_signs))
    if base_signs and base_signs <= NONNEGATIVE:
        return base_signs
    return NONNEGATIVE if exponent == sp.S.Half else ALL_SIGNS
