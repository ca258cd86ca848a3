"""Splitting a power into base and exponent, and substitution that leaves expensive powers unevaluated.

SymPy's exact arithmetic would compute every digit of 7^100000000.
"""

import math
from collections.abc import Mapping

import sympy as sp
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.printer import Printer

from mlemap.symbolic.traversal import replace_arguments
from mlemap.symbolic.unevaluated import UnevaluatedPow

MAX_EXACT_EXPONENT = 500
MAX_EXACT_ROOT_DEGREE = 1000
MAX_EXACT_DIGITS = 40
MAX_TRIVIAL_EXPONENT = 2  # Up to this exponent, a power is evaluated even if it exceeds `MAX_EXACT_DIGITS`.
GUARD_DIGITS = 5


class ExpensivePower(sp.Function):
    """`ExpensivePower(base, exponent)` is a power for which `is_expensive_power` holds. `float` evaluates it."""

    precedence = PRECEDENCE["Pow"]

    @staticmethod
    def _imp_(base: float, exponent: float) -> float:
        """The implementation that `lambdify` uses."""
        return base ** float(exponent)

    @classmethod
    def eval(cls, base: sp.Expr, exponent: sp.Expr) -> sp.Expr | None:
        if base in (0, 1) or base.is_Float or base.is_infinite:
            return base**exponent
        return None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        base, exponent = self.args
        if argindex == 1:
            return exponent * ExpensivePower(base, exponent - 1)
        return self * sp.log(base)

    def _eval_is_positive(self) -> bool | None:
        return self.args[0].is_positive or None

    def _eval_is_nonnegative(self) -> bool | None:
        return (self.args[0].is_nonnegative and self.args[1].is_positive) or None

    def _eval_evalf(self, precision: int) -> sp.Expr | None:
        base, exponent = self.args
        if not self.is_number:
            return None
        # The power multiplies the relative error of the base by the exponent.
        digits = math.ceil(precision * math.log10(2) + math.log10(1 + abs(exponent))) + GUARD_DIGITS
        return (base.evalf(digits) ** exponent.evalf(digits))._eval_evalf(precision)

    def _latex(self, printer: Printer, exp: str | None = None) -> str:
        formatted_power = printer._print(UnevaluatedPow(*self.args))
        if exp is None:
            return formatted_power
        return rf"\left({formatted_power}\right)^{{{exp}}}"

    def _sympystr(self, printer: Printer) -> str:
        return printer._print(UnevaluatedPow(*self.args))


def split_power(factor: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """Return (base, exponent) of a `Pow`, or else (`factor`, 1). Unlike `as_base_exp`, it keeps exp(z) and 1/2."""
    return factor.args if factor.is_Pow else (factor, sp.S.One)


def get_base_and_exponent(factor: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """Return `factor.as_base_exp()`, extended to `ExpensivePower`."""
    return factor.args if isinstance(factor, ExpensivePower) else factor.as_base_exp()


def is_expensive_power(base: sp.Expr, exponent: sp.Expr) -> bool:
    """Return whether exact arithmetic on base^exponent is slow or gives too many digits to display."""
    if not exponent.is_Rational:
        return False
    if abs(exponent) > MAX_EXACT_EXPONENT or exponent.q > MAX_EXACT_ROOT_DEGREE:
        return True
    coefficient = base.as_coeff_Mul(rational=True)[0]
    coefficient_digits = math.log10(max(abs(coefficient.p), coefficient.q))
    has_too_many_digits = coefficient_digits * abs(exponent) > MAX_EXACT_DIGITS
    return bool(has_too_many_digits and abs(exponent) > MAX_TRIVIAL_EXPONENT)


def substitute_literals(expr: sp.Basic, values: Mapping[sp.Expr, sp.Expr]) -> sp.Basic:
    """Replace the keys of `values` in `expr`. A power that this makes expensive stays unevaluated."""
    if expr in values:
        return values[expr]
    if isinstance(expr, sp.IndexedBase):
        return expr
    arguments = [substitute_literals(argument, values) for argument in expr.args]
    if expr.is_Pow and not expr.exp.is_Rational and is_expensive_power(*arguments):
        return ExpensivePower(*arguments)
    if isinstance(expr, sp.exp) and arguments[0] != expr.exp:
        return _build_exponential(arguments[0])
    return replace_arguments(expr, arguments)


def _build_exponential(exponent: sp.Expr) -> sp.Expr:
    """Return exp(`exponent`). SymPy would turn each of its terms k * log(b) into b^k."""
    powers = []
    other_terms = []
    for term in sp.Add.make_args(exponent):
        coefficient, factor = term.as_coeff_Mul()
        if isinstance(factor, sp.log) and is_expensive_power(factor.args[0], coefficient):
            powers.append(ExpensivePower(factor.args[0], coefficient))
        else:
            other_terms.append(term)
    return sp.Mul(*powers, sp.exp(sp.Add(*other_terms)))
