"""Build and inspect relations. All stay unevaluated, because SymPy would reduce one such as σ > 0 to `True`."""

from collections.abc import Iterable

import sympy as sp


def is_inequality(relation: object) -> bool:
    return isinstance(relation, sp.Gt | sp.Ge | sp.Lt | sp.Le)


def is_strict(relation: sp.Rel) -> bool:
    return isinstance(relation, sp.Gt | sp.Lt)


def build_equation(left: sp.Expr | str, right: sp.Expr | float) -> sp.Eq:
    """Return `left = right`. A string on the left is the name of a symbol."""
    if isinstance(left, str):
        left = sp.Symbol(left)
    return sp.Eq(left, right, evaluate=False)


def build_greater_than(left: sp.Expr | float, right: sp.Expr | float, strict: bool = True) -> sp.Rel:
    """Return `left > right`, or `left ≥ right` if `strict` is false."""
    relation_type = sp.Gt if strict else sp.Ge
    return relation_type(left, right, evaluate=False)


def build_less_than(left: sp.Expr | float, right: sp.Expr | float, strict: bool = True) -> sp.Rel:
    """Return `left < right`, or `left ≤ right` if `strict` is false."""
    relation_type = sp.Lt if strict else sp.Le
    return relation_type(left, right, evaluate=False)


def build_positivity_condition(expr: sp.Expr) -> sp.Rel:
    """Return `expr > 0`."""
    return build_greater_than(expr, 0)


def build_open_interval_conditions(variable: sp.Expr, lower: sp.Expr, upper: sp.Expr) -> list[sp.Rel]:
    """Return `variable > lower` and `variable < upper`, omitting a condition whose bound is infinite."""
    conditions = []
    if not lower.is_infinite:
        conditions.append(build_greater_than(variable, lower))
    if not upper.is_infinite:
        conditions.append(build_less_than(variable, upper))
    return conditions


def make_strict(inequality: sp.Rel) -> sp.Rel:
    """Return `inequality` without its boundary. One between integers is unchanged, since a count attains its bound."""
    if (inequality.lhs - inequality.rhs).is_integer:
        return inequality
    return build_greater_than(inequality.gts, inequality.lts)


def get_symbol_sign_conditions(expressions: Iterable[sp.Basic]) -> list[sp.Rel]:
    """Return the sign assumptions of the symbols among `expressions`, such as σ > 0 for `positive=True`."""
    symbols = [expr for expr in expressions if expr.is_Symbol]
    lower_bounds = [
        build_greater_than(symbol, 0, strict=symbol.is_positive) for symbol in symbols if symbol.is_nonnegative
    ]
    upper_bounds = [
        build_less_than(symbol, 0, strict=symbol.is_negative) for symbol in symbols if symbol.is_nonpositive
    ]
    return lower_bounds + upper_bounds
