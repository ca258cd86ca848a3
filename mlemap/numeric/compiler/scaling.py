"""Rewrite expressions so that the intermediate values of generated code stay within the range of a float."""

import sympy as sp

from mlemap.symbolic.powers import ExpensivePower

CONSTANT_DIGITS = 40  # Constants such as log Γ(10⁸) and log Γ(10⁸ + ½) cancel before they are rounded to floats.
MAX_SEPARATE_EXPONENT = 8
MAX_SEPARATE_COEFFICIENT = 10**8


def is_large_constant(expr: sp.Expr) -> bool:
    """Return whether `expr` is a number that SymPy might expand into an integer of any length."""
    return bool(expr.is_number and expr.has(sp.gamma, sp.loggamma, ExpensivePower))


def round_constant(constant: sp.Expr) -> sp.Expr:
    """Evaluate `constant` to `CONSTANT_DIGITS` significant digits."""
    return constant.evalf(CONSTANT_DIGITS)


def merge_high_powers(product: sp.Mul) -> sp.Expr:
    """Rewrite x⁶⁰ s⁻⁶⁰ as (x/s)⁶⁰. SymPy expands the second into the first, whose factors overflow and underflow."""
    powers = [factor for factor in product.args if _is_high_power(factor)]
    if not powers:
        return product
    degree = max(abs(power.exp) for power in powers)
    roots = {}
    for factor in product.args:
        if factor in powers and (factor.base.is_nonnegative or abs(factor.exp) == degree):
            roots[factor] = factor.base ** (factor.exp / degree)
        elif isinstance(factor, sp.exp):
            roots[factor] = sp.exp(factor.exp / degree)
        elif factor.is_number and not 1 / MAX_SEPARATE_COEFFICIENT < abs(factor) < MAX_SEPARATE_COEFFICIENT:
            roots[abs(factor)] = round_constant(abs(factor)) ** (1 / degree)
    if len(roots) < 2:
        return product
    return product / sp.Mul(*roots) * ExpensivePower(sp.Mul(*roots.values()), degree)


def _is_high_power(factor: sp.Expr) -> bool:
    if not factor.is_Pow or factor.is_number or not factor.exp.is_Rational:
        return False
    return bool(abs(factor.exp) > MAX_SEPARATE_EXPONENT and (factor.exp.is_Integer or factor.base.is_nonnegative))
