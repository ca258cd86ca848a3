"""Mask the long numbers in an equation, which would make SymPy expand a polynomial of very high degree."""

import sympy as sp

from mlemap.symbolic.traversal import find_subexpressions

MAX_SOLVER_LITERAL_HEIGHT = 100  # The largest numerator or denominator that SymPy's solver sees.


def mask_long_numbers(equation: sp.Expr) -> tuple[sp.Expr, dict[sp.Symbol, sp.Rational]]:
    """Return `equation` with a positive symbol for the magnitude of each long number, and each symbol's value.

    SymPy solves exp(100000000 w) = c as a polynomial in exp(w), and w^(999/2) = c by listing 999 roots.
    """
    numbers = [number for number in find_subexpressions(equation, sp.Rational) if _is_long(number)]
    symbols = {abs(number): sp.Dummy(positive=True) for number in numbers}
    masked = equation.xreplace({number: sp.sign(number) * symbols[abs(number)] for number in numbers})
    return masked, {symbol: magnitude for magnitude, symbol in symbols.items()}


def _is_long(number: sp.Rational) -> bool:
    return max(abs(number.p), number.q) > MAX_SOLVER_LITERAL_HEIGHT
