"""Detect a scale argument that a textbook would read as a variance, as in `Normal(0, tau^2)`."""

import re
from collections.abc import Collection

import sympy as sp

from mlemap.model.families import AnyFamily
from mlemap.symbolic.symbols import get_symbol_name, transliterate_greek
from mlemap.symbolic.unevaluated import (
    UnevaluatedAdd,
    UnevaluatedDiv,
    UnevaluatedMul,
    UnevaluatedNeg,
    UnevaluatedPow,
    evaluate_operations,
)

# Families whose last argument is written as σ by some authors and as σ² by others.
FAMILIES_WITH_VARIANCE_KEYWORD = ("Normal", "LogNormal", "HalfNormal")
_FAMILIES_WITH_AMBIGUOUS_SCALE = (*FAMILIES_WITH_VARIANCE_KEYWORD, "StudentT", "Rayleigh")
_VARIANCE_NAME = re.compile(r"(\w+_)?(var|variance)[0-9]*(_\w+)?|(sigma|tau|s)[0-9]*_?(sq|sqr|squared)", re.IGNORECASE)
_NAME_WITH_EXPONENT = re.compile(r"(?P<stem>sigma|tau|s)2(_\w+)?")


def is_ambiguous_scale(family: AnyFamily, position: int, value: sp.Expr, model_names: Collection[str] = ()) -> bool:
    """Return whether `value`, as the positional argument of `family` at `position`, may denote a variance.

    That holds if one of its terms is written `name^-1`, or is a multiple of a square or of a name such as `sigma2`.
    `model_names` are the transliterated names in the same text: beside `sigma1` or `sigma`, the 2 is a subscript.
    """
    if family.name not in _FAMILIES_WITH_AMBIGUOUS_SCALE or position != len(family.arguments) - 1:
        return False
    return _has_variance_term(value, model_names) and evaluate_operations(value) != 1


def _has_variance_term(value: sp.Expr, model_names: Collection[str]) -> bool:
    if isinstance(value, UnevaluatedAdd | UnevaluatedNeg | sp.Add):
        return any(_has_variance_term(term, model_names) for term in value.args)
    if isinstance(value, UnevaluatedPow) and value.args[0].is_Symbol and evaluate_operations(value.args[1]) == -1:
        return True  # An inverse precision, as in N(0, α⁻¹).
    exponents = _collect_exponents(value)
    coefficients = [base for base, exponent in exponents.items() if exponent == 1 and base.is_Symbol]
    for base, exponent in exponents.items():
        if exponent == 2 and base.has(sp.Indexed) and coefficients:
            continue  # In b * x[i]^2 the square is a predictor.
        if exponent == 2 or (exponent == -2 and base.free_symbols):
            return True
        if exponent == 1 and _is_variance_name(base, model_names):
            return True
        is_scaled_sum = exponent == 1 and isinstance(base, UnevaluatedAdd | sp.Add) and not coefficients
        if is_scaled_sum and _has_variance_term(base, model_names):
            return True
    return False


def _collect_exponents(product: sp.Expr) -> dict[sp.Expr, sp.Expr]:
    """Return the exponent of each factor of `product`, without evaluating powers of numbers."""
    if isinstance(product, UnevaluatedPow | sp.Pow):
        base, exponent = product.args
        return {base: evaluate_operations(exponent)}
    if not isinstance(product, UnevaluatedMul | UnevaluatedDiv | sp.Mul):
        return {product: sp.S.One}
    exponents: dict[sp.Expr, sp.Expr] = {}
    for position, factor in enumerate(product.args):
        sign = -1 if isinstance(product, UnevaluatedDiv) and position == 1 else 1
        for base, exponent in _collect_exponents(factor).items():
            exponents[base] = exponents.get(base, sp.S.Zero) + sign * exponent
    return exponents


def _is_variance_name(value: sp.Expr, model_names: Collection[str]) -> bool:
    if not isinstance(value, sp.Symbol | sp.Indexed):
        return False
    name = transliterate_greek(get_symbol_name(value))
    if match := _NAME_WITH_EXPONENT.fullmatch(name):
        return f"{match['stem']}1" not in model_names and match["stem"] not in model_names
    return _VARIANCE_NAME.fullmatch(name) is not None
