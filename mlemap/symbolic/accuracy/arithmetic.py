"""Numbers with error bounds, in double or in multiple precision.

The method is running error analysis (Higham, Accuracy and Stability of Numerical Algorithms, section 3.3).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import mpmath
import sympy as sp

from mlemap.symbolic.functions import MPMATH_NAMES, load_numpy_functions
from mlemap.symbolic.precision import get_mpmath_context

if TYPE_CHECKING:
    from numpy.typing import NDArray

DOUBLE_ROUNDOFF = 2.0**-53
FUNCTION_ROUNDOFF_FACTOR = 4  # The error of a library function, in units of roundoff.
MAX_EXP_ARGUMENT = 10**400  # Beyond this, even the log of the result is outside the range of a float.

# An mpmath or NumPy scalar, or an array of them with one entry for each row.
type Number = mpmath.mpf | NDArray[Any]


class Ball(NamedTuple):
    """The exact result differs from `value` by at most `error`."""

    value: Number
    error: Number

    @property
    def has_known_sign(self) -> bool:
        import numpy as np

        return bool(np.all((self.error == 0) | (self.error < abs(self.value))))


def _is_scalar(number: Number) -> bool:
    return getattr(number, "ndim", 0) == 0


class Arithmetic(ABC):
    """Operations on balls. A subclass supplies the number type."""

    roundoff: Number

    @abstractmethod
    def convert_floats(self, floats: Number) -> Number:
        """Convert a float or an array of floats without rounding."""

    @abstractmethod
    def convert_constant(self, constant: sp.Expr) -> Number:
        """Round a SymPy atom, such as 1/3 or pi."""

    @abstractmethod
    def get_function(self, function: type) -> Callable[..., Number]:
        """Return the elementwise implementation of a SymPy function."""

    @abstractmethod
    def sum_values(self, values: Number) -> Number:
        """Sum an array with a single rounding."""

    def round_constant(self, constant: sp.Expr) -> Ball:
        """Return the ball of `constant`, whose error is zero if a float represents it exactly."""
        value = self.convert_constant(constant)
        is_dyadic = constant.is_Rational and constant.q.bit_count() == 1
        if constant.is_infinite or (is_dyadic and abs(constant.p) < 1 / DOUBLE_ROUNDOFF):
            return Ball(value, 0)
        return Ball(value, abs(value) * self.roundoff)

    def add(self, left: Ball, right: Ball) -> Ball:
        value = left.value + right.value
        # One of the two differences is computed exactly (Dekker, 1971), so they show whether the sum was rounded.
        is_exact = _is_scalar(value) and value - left.value == right.value and value - right.value == left.value
        return Ball(value, (0 if is_exact else abs(value) * self.roundoff) + (left.error + right.error))

    def multiply(self, left: Ball, right: Ball) -> Ball:
        value = left.value * right.value
        propagated_error = abs(left.value) * right.error + left.error * (abs(right.value) + right.error)
        is_exact = _is_scalar(value) and 1 in (abs(left.value), abs(right.value))
        return Ball(value, (0 if is_exact else abs(value) * self.roundoff) + propagated_error)

    def sum_rows(self, rows: Ball) -> Ball:
        value = self.sum_values(rows.value)
        return Ball(value, abs(value) * self.roundoff + rows.error.sum())

    def apply_function(self, function: type, arguments: Sequence[Ball]) -> Ball:
        """Apply `function`. The error of each argument is propagated by evaluating at both ends of its ball."""
        import numpy as np

        implementation = self.get_function(function)
        values = [argument.value for argument in arguments]
        result = implementation(*values)
        error = abs(result) * (FUNCTION_ROUNDOFF_FACTOR * self.roundoff)
        for index, argument in enumerate(arguments):
            if not np.any(argument.error):
                continue
            radius = 2 * argument.error  # An error of half a unit in the last place would round away.
            lower = implementation(*values[:index], argument.value - radius, *values[index + 1 :])
            upper = implementation(*values[:index], argument.value + radius, *values[index + 1 :])
            # The sum, unlike the maximum, keeps a NaN from either end.
            error = error + (abs(lower - result) + abs(upper - result)) / 2
        return Ball(result, error)


class DoublePrecisionArithmetic(Arithmetic):
    """The bounds hold only without overflow and underflow, so the caller must make NumPy raise on both."""

    roundoff = DOUBLE_ROUNDOFF

    def convert_floats(self, floats: Number) -> Number:
        import numpy as np

        return np.asarray(floats, dtype=float)[()]

    def convert_constant(self, constant: sp.Expr) -> Number:
        value = constant.p / constant.q if constant.is_Rational else float(constant)
        if value == 0 and constant != 0:
            raise FloatingPointError(f"The constant {constant} underflows.")
        return self.convert_floats(value)

    def get_function(self, function: type) -> Callable[..., Number]:
        return load_numpy_functions()[function]

    def sum_values(self, values: Number) -> Number:
        import numpy as np

        if not np.isfinite(values).all():
            raise FloatingPointError("A term of the sum is not finite.")
        return np.float64(math.fsum(values))


class MultiplePrecisionArithmetic(Arithmetic):
    """mpmath numbers of `digits` decimal digits, whose exponents neither overflow nor underflow."""

    def __init__(self, digits: int) -> None:
        self.context = get_mpmath_context(digits)
        self.roundoff = self.context.ldexp(1, -self.context.prec)

    def convert_floats(self, floats: Number) -> Number:
        import numpy as np

        return np.frompyfunc(self.context.mpf, 1, 1)(np.asarray(floats, dtype=float))

    def convert_constant(self, constant: sp.Expr) -> Number:
        if constant.is_Rational:
            return self.context.fdiv(constant.p, constant.q)
        if not constant.is_finite:
            return self.context.mpf(float(constant))
        return self.context.mpf(constant.evalf(self.context.dps + 1))

    def get_function(self, function: type) -> Callable[..., Number]:
        import numpy as np

        context = self.context
        implementation = getattr(context, MPMATH_NAMES.get(function, function.__name__))

        def evaluate_real(*arguments: Number) -> Number:
            if function is sp.exp and abs(arguments[0]) > MAX_EXP_ARGUMENT:
                return context.inf if arguments[0] > 0 else context.zero
            try:
                result = implementation(*arguments)
            except ZeroDivisionError, ValueError:  # mpmath raises these at a pole.
                return context.inf
            return context.nan if result.imag else context.mpf(result.real)

        return lambda *arguments: np.frompyfunc(evaluate_real, len(arguments), 1)(*arguments)

    def sum_values(self, values: Number) -> Number:
        total = self.context.zero
        for value in values:
            total = self.context.fadd(total, value, prec=2 * self.context.prec)
        return +total
