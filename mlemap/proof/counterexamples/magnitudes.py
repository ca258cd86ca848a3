"""The orders of magnitude at which a step is tested, taken from the step's own constants."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import sympy as sp

MAX_DECIMAL_EXPONENT = 40
# Unscaled points cover every constant whose decimal exponent is smaller than this in absolute value.
EXTREME_DECIMAL_EXPONENT = 2
_MAX_DISTINCT_EXPONENTS = 3
_ESTIMATE_DIGITS = 3


@dataclass(frozen=True)
class Magnitudes:
    """`exponents` holds the absolute decimal exponents of a step's constants, in increasing order."""

    exponents: tuple[int, ...]

    @classmethod
    def from_expression(cls, expr: sp.Basic) -> Magnitudes:
        exponents = {min(abs(round(math.log10(value))), MAX_DECIMAL_EXPONENT) for value in _find_constants(expr)}
        return cls(tuple(sorted({0, *exponents})))

    @property
    def max_exponent(self) -> int:
        return self.exponents[-1]

    @property
    def is_extreme(self) -> bool:
        return self.max_exponent >= EXTREME_DECIMAL_EXPONENT

    def get_scales(self) -> list[Fraction]:
        """Return powers of ten that span the constants, their reciprocals and their squares, nearest to 1 first."""
        exponents = {*self.exponents[-_MAX_DISTINCT_EXPONENTS:], self.max_exponent + 1, 2 * self.max_exponent}
        return [Fraction(10) ** (sign * exponent) for exponent in sorted(exponents - {0}) for sign in (1, -1)]


def _find_constants(expr: sp.Basic) -> Iterator[float]:
    """Yield the absolute value of each finite, nonzero numeric subexpression."""
    for subexpression in dict.fromkeys(sp.preorder_traversal(expr)):
        is_elementary = isinstance(subexpression, sp.Expr) and not subexpression.has(
            sp.Sum, sp.Product, sp.Integral, sp.Limit
        )
        if is_elementary and not subexpression.is_Matrix and subexpression.is_number:
            value = subexpression.evalf(_ESTIMATE_DIGITS)
            if value.is_Float and value != 0:
                magnitude = abs(float(value))
                yield min(max(magnitude, 10.0**-MAX_DECIMAL_EXPONENT), 10.0**MAX_DECIMAL_EXPONENT)
