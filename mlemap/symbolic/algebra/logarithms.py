"""Expansion of the logarithm of a density by the product and power rules. The factors themselves are not rewritten."""

from collections.abc import Collection

import sympy as sp

from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.nodes import NormalizingConstant
from mlemap.symbolic.powers import ExpensivePower, get_base_and_exponent
from mlemap.symbolic.traversal import depends_on


def expand_logarithm(expr: sp.Expr, assumptions: Assumptions, variables: Collection[sp.Expr]) -> sp.Expr:
    """Return log(`expr`) as a sum.

    The positive factors that are independent of `variables` share one logarithm, as in log(2πτ²)/2. The factors of
    unknown sign share another.
    """
    factors = sp.Mul.make_args(expr)
    constant_factors = [
        factor for factor in factors if not depends_on(factor, variables) and assumptions.is_positive(factor)
    ]
    terms = [build_constant_log(sp.Mul(*constant_factors))]
    unknown_sign_factors = []
    for factor in factors:
        if factor in constant_factors:
            continue
        base, exponent = get_base_and_exponent(factor)
        if isinstance(factor, sp.exp):
            terms.append(exponent)
        elif isinstance(factor, sp.Pow | ExpensivePower) and assumptions.is_nonnegative(base):
            terms.append(exponent * expand_logarithm(base, assumptions, variables))
        elif factor.is_Pow and exponent.is_even:
            terms.append(exponent * sp.log(sp.Abs(base)))
        elif (fraction := _combine_into_monomial_fraction(factor)) is not None:
            terms.append(expand_logarithm(fraction, assumptions, variables))
        elif assumptions.is_nonnegative(factor):
            terms.append(sp.log(factor))
        else:
            unknown_sign_factors.append(factor)
    return sp.Add(*terms, sp.log(sp.Mul(*unknown_sign_factors)))


def build_constant_log(value: sp.Expr) -> sp.Expr:
    """Return log(`value`) in conventional form: −log(2b) for log(1/(2b)), and −log(2π)/2 for log(√2/(2√π))."""
    powers = [factor.as_base_exp() for factor in sp.Mul.make_args(value)]
    if any(_needs_separate_log(base, exponent) for base, exponent in powers):
        grouped_factors = [
            base**exponent
            for base, exponent in powers
            if exponent.is_Rational and not base.has(sp.gamma, sp.E, NormalizingConstant)
        ]
        separate_terms = [exponent * sp.log(base) for base, exponent in powers if base**exponent not in grouped_factors]
        return sp.Add(build_constant_log(sp.Mul(*grouped_factors)), *separate_terms)
    has_square_root = any(exponent.q == 2 for _, exponent in powers)
    if has_square_root:
        return build_constant_log(value**2) / 2
    numerator, denominator = sp.fraction(value)
    if numerator.is_Rational and denominator != 1:
        return -sp.log(denominator / numerator)
    return sp.log(value)


def build_log_with_loggamma(value: sp.Expr) -> sp.Expr:
    """Return log(`value`) with `loggamma` for each gamma factor, because log Γ stays finite where Γ overflows."""
    if value.has(sp.factorial, sp.binomial):
        value = value.rewrite(sp.gamma)
    terms = []
    for factor in sp.Mul.make_args(value):
        base, exponent = factor.as_base_exp()
        log_base = sp.loggamma(*base.args, evaluate=False) if isinstance(base, sp.gamma) else sp.log(base)
        terms.append(exponent * log_base)
    return sp.Add(*terms)


def _combine_into_monomial_fraction(factor: sp.Expr) -> sp.Expr | None:
    """Rewrite a sum as one term divided by a sum, as 1 − t/(1 + t) = 1/(1 + t). Return None if it has no such form."""
    if not factor.is_Add:
        return None
    fraction = sp.together(factor)
    if sp.denom(fraction).is_Add and not sp.numer(fraction).is_Add:
        return fraction
    return None


def _needs_separate_log(base: sp.Expr, exponent: sp.Expr) -> bool:
    return base == sp.E or isinstance(base, sp.gamma | NormalizingConstant) or not exponent.is_Rational
