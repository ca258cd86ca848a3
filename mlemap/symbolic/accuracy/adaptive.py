"""Repeat an evaluation at higher precision until its error bound meets the tolerance (Ziv, 1991)."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import sympy as sp

from mlemap.symbolic.accuracy.arithmetic import Ball, Number
from mlemap.symbolic.accuracy.passes import DoublePrecisionPass, InsufficientPrecisionError, MultiplePrecisionPass

VALUE_TOLERANCE = 1e-11  # Relative.
LOG_TOLERANCE = 1e-9  # Relative, or absolute where the log is below 1 in magnitude.


class PassSettings(NamedTuple):
    digits: int
    allows_double_rows: bool  # Whether the pass may take statistics of the rows from the pass in double precision.


# The last pass resolves a difference between the squares of the largest and the smallest float.
PASS_SETTINGS = (
    PassSettings(digits=50, allows_double_rows=True),
    PassSettings(digits=50, allows_double_rows=False),
    PassSettings(digits=300, allows_double_rows=False),
    PassSettings(digits=1400, allows_double_rows=False),
)


class AdaptiveEvaluator:
    """Evaluates scalar formulas. `values` hold the data by name, and `definitions` hold named subformulas.

    >>> b, c = sp.symbols("b c")
    >>> AdaptiveEvaluator({"b": 1.0, "c": 1e-30}).evaluate(sp.sqrt(b**2 + 2 * c) - b)
    1e-30
    """

    def __init__(self, values: Mapping[str, Number], definitions: Mapping[sp.Symbol, sp.Expr] | None = None) -> None:
        formulas = {symbol.name: formula for symbol, formula in (definitions or {}).items()}
        self._double_pass = DoublePrecisionPass(values, formulas)
        self._multiple_passes: list[MultiplePrecisionPass] = []

    def evaluate(self, expr: sp.Expr) -> float:
        """Return the value of `expr` within `VALUE_TOLERANCE`, or NaN if it is not real."""

        def is_accurate(result: Ball) -> bool:
            return bool(result.error <= VALUE_TOLERANCE * abs(result.value))

        return float(self._evaluate_until_accurate(expr, is_accurate))

    def evaluate_log(self, expr: sp.Expr) -> float:
        """Return the log of `expr` within `LOG_TOLERANCE`, or NaN if `expr` is negative or not real."""

        def is_accurate(result: Ball) -> bool:
            return bool(result.error <= LOG_TOLERANCE * max(1, abs(result.value)))

        return float(self._evaluate_until_accurate(sp.log(expr, evaluate=False), is_accurate, tries_double=False))

    def evaluate_sign(self, expr: sp.Expr, ignores_data_rounding: bool = True) -> float:
        """Return -1, 0 or 1, or NaN if `expr` is not a finite real number.

        If `ignores_data_rounding` is set, a difference such as 0.1 + 0.9 - 1 is zero, whatever the binary digits.
        """
        value = self._evaluate_until_accurate(
            expr, lambda result: result.has_known_sign, tries_double=ignores_data_rounding
        )
        if not abs(value) < math.inf:
            return math.nan
        return float(value > 0) - float(value < 0)

    def is_finite(self, expr: sp.Expr) -> bool:
        """Return whether `expr` is a finite real number, even one beyond the range of a float."""
        return bool(abs(self._evaluate_until_accurate(expr, lambda _: True)) < math.inf)

    def _evaluate_until_accurate(
        self, expr: sp.Expr, is_accurate: Callable[[Ball], bool], tries_double: bool = True
    ) -> Number:
        """Return the value from the first pass whose result is accurate or not finite, or else from the last pass."""
        import numpy as np

        with suppress(ArithmeticError):
            if tries_double and is_accurate(result := self._double_pass.evaluate_checked(expr)):
                return result.value
        for multiple_pass in self._iterate_multiple_passes():
            with suppress(InsufficientPrecisionError), np.errstate(all="ignore"):
                result = multiple_pass.evaluate(expr)
                is_finite = abs(result.value) < math.inf
                if not is_finite or is_accurate(result) or multiple_pass.is_last:
                    return result.value
        return math.nan

    def _iterate_multiple_passes(self) -> Iterator[MultiplePrecisionPass]:
        """Yield the passes in order of cost. Each is created on first use, and keeps its results for later calls."""
        for index, (digits, allows_double_rows) in enumerate(PASS_SETTINGS):
            if index == len(self._multiple_passes):
                is_last = index == len(PASS_SETTINGS) - 1
                self._multiple_passes.append(
                    MultiplePrecisionPass(self._double_pass, digits, allows_double_rows, is_last)
                )
            yield self._multiple_passes[index]
