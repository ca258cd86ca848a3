"""What the LaTeX and text printers share: dispatch, bracket placement, chained conditions and decimals."""

import re
from collections.abc import Callable, Iterable
from typing import ClassVar

import sympy as sp
from sympy.printing.printer import Printer

from mlemap.symbolic.nodes import REDUCTION_TYPES, Dot, Gradient, Node, Optimization
from mlemap.symbolic.printing.ordering import arrange_expression
from mlemap.symbolic.relations import build_less_than, is_inequality, is_strict
from mlemap.symbolic.traversal import get_all_names
from mlemap.symbolic.unevaluated import (
    UnevaluatedAdd,
    UnevaluatedDiv,
    UnevaluatedMul,
    UnevaluatedNeg,
    UnevaluatedPow,
    UnevaluatedTranspose,
)

MAX_DECIMAL_PLACES = 12

# The name that the normal form gives to a bound index.
_CANONICAL_INDEX_PATTERN = re.compile(r"_k(\d+)_(\d+)")
_GENERATED_INDEX_PATTERN = re.compile(r"_m\d+")
# Expressions that need brackets as the base of a power.
_NON_ATOMIC_TYPES = (
    UnevaluatedAdd,
    UnevaluatedMul,
    UnevaluatedDiv,
    UnevaluatedNeg,
    UnevaluatedPow,
    UnevaluatedTranspose,
    sp.exp,
    sp.log,
    Dot,
    *REDUCTION_TYPES,
    sp.Integral,
    sp.Limit,
    sp.Derivative,
    Gradient,
    Optimization,
)
# Prefix operators whose operand would appear to include the next factor.
_RIGHT_EXTENDING_TYPES = (sp.Sum, sp.Product, sp.Limit, sp.Derivative)


class BasePrinter(Printer):
    """A mixin that precedes SymPy's `LatexPrinter` or `StrPrinter` among the bases of a printer.

    A node from a higher layer prints itself by defining `printed(printer, is_latex)`.
    """

    is_latex: ClassVar[bool]

    @staticmethod
    def add_brackets(content: str) -> str:
        raise NotImplementedError

    def _print(self, expr: sp.Basic, **settings: object) -> str:
        expr = _rename_generated_index(_rename_canonical_index(arrange_expression(expr)))
        if hasattr(expr, "printed"):
            return expr.printed(self, self.is_latex)
        if isinstance(expr, Node | sp.Indexed):
            # SymPy would call the node's own `_latex` or `_sympystr`, and `Node` would call this printer again.
            methods = (getattr(self, f"_print_{cls.__name__}", None) for cls in type(expr).__mro__)
            print_method = next(filter(None, methods))
            return print_method(expr)
        return super()._print(expr, **settings)

    def format_operand(self, expr: sp.Basic, *bracketed_types: type) -> str:
        """Print `expr`, in brackets if its arranged form is one of `bracketed_types`."""
        formatted = self._print(expr)
        if isinstance(arrange_expression(expr), bracketed_types):
            return self.add_brackets(formatted)
        return formatted

    def format_factor(self, expr: sp.Basic) -> str:
        """Print `expr`, in brackets if it is a sum or a negation."""
        return self.format_operand(expr, UnevaluatedAdd, UnevaluatedNeg)

    def format_atom(self, expr: sp.Basic) -> str:
        """Print `expr`, in brackets unless an exponent or a postfix operator can follow it without them."""
        formatted = self._print(expr)
        if _is_atomic(arrange_expression(expr)):
            return formatted
        return self.add_brackets(formatted)

    def format_factors(self, product: UnevaluatedMul) -> list[str]:
        """Print each factor of `product`, with the brackets that its position needs."""
        *leading_factors, last_factor = product.args
        bracketed_types = (UnevaluatedAdd, UnevaluatedNeg, *_RIGHT_EXTENDING_TYPES)
        formatted = [self.format_operand(factor, *bracketed_types) for factor in leading_factors]
        return [*formatted, self.format_factor(last_factor)]

    def format_list(self, items: Iterable[sp.Basic]) -> str:
        return ", ".join(map(self._print, items))

    def format_conjuncts(self, conjunction: sp.And) -> list[str]:
        return format_conditions(sorted(conjunction.args, key=sp.default_sort_key), self._print)

    def _print_Rational(self, expr: sp.Rational) -> str:
        return format_decimal(expr) or super()._print_Rational(expr)

    def _print_UnevaluatedAdd(self, expr: UnevaluatedAdd) -> str:
        formatted, *other_terms = (self._print(term) for term in expr.args)
        for term in other_terms:
            if term[0] == "-":
                formatted += f" - {term[1:].lstrip()}"
            else:
                formatted += f" + {term}"
        return formatted

    def _print_UnevaluatedNeg(self, expr: UnevaluatedNeg) -> str:
        operand = self.format_operand(expr.args[0], UnevaluatedAdd)
        if operand[0] == "-":
            operand = self.add_brackets(operand)
        return f"-{operand}"


def format_conditions(relations: Iterable[sp.Rel], formatter: Callable[[sp.Basic], str]) -> list[str]:
    """Print each of `relations` with `formatter`, chaining a pair such as p > 0 and p < 1 into 0 < p < 1."""
    remaining = list(relations)
    formatted = []
    while remaining:
        first = remaining.pop(0)
        for second in remaining:
            chain = _format_chain(first, second, formatter) or _format_chain(second, first, formatter)
            if chain:
                formatted.append(chain)
                remaining.remove(second)
                break
        else:
            formatted.append(formatter(first))
    return formatted


def format_decimal(number: sp.Rational) -> str | None:
    """Return "0.37" for 37/100, which was probably typed as a decimal.

    Returns None for a number that is printed as a fraction: one whose denominator has no factor of 5, such as 1/4,
    or that needs more than `MAX_DECIMAL_PLACES`.
    """
    if number.q % 5 != 0:
        return None
    for decimal_places in range(1, MAX_DECIMAL_PLACES + 1):
        scale = 10**decimal_places
        if scale % number.q == 0:
            integer_part, fractional_part = divmod(number.p * scale // number.q, scale)
            return f"{integer_part}.{fractional_part:0{decimal_places}d}"
    return None


def _format_chain(lower: sp.Rel, upper: sp.Rel, formatter: Callable[[sp.Basic], str]) -> str | None:
    """Return "a < x < b" if `lower` and `upper` bound the same non-constant x from below and above, otherwise None."""
    if not (is_inequality(lower) and is_inequality(upper)):
        return None
    if lower.gts != upper.lts or lower.gts.is_number:
        return None
    lower_text = formatter(build_less_than(lower.lts, lower.gts, is_strict(lower)))
    upper_text = formatter(build_less_than(upper.lts, upper.gts, is_strict(upper)))
    shared_length = len(formatter(upper.lts))
    return lower_text + upper_text[shared_length:]


def _is_atomic(expr: sp.Basic) -> bool:
    if isinstance(expr, sp.Rational):
        return expr.is_Integer
    return not isinstance(expr, _NON_ATOMIC_TYPES)


def _rename_generated_index(expr: sp.Basic) -> sp.Basic:
    """Give a sum whose index the conversion to index notation generated a letter that the sum does not use.

    A size such as K counts classes, so its index prefers k. Any other `expr` is returned unchanged.
    """
    if not isinstance(expr, sp.Sum) or not _GENERATED_INDEX_PATTERN.fullmatch(expr.limits[0][0].name):
        return expr
    index, _, size = expr.limits[0]
    used_names = get_all_names(expr)
    letters = (letter for letter in ("klmh" if str(size).isupper() else "jlmh") if letter not in used_names)
    letter = next(letters, None)
    return expr if letter is None else expr.xreplace({index: sp.Symbol(letter, **index.assumptions0)})


def _rename_canonical_index(expr: sp.Basic) -> sp.Basic:
    """Return k for the symbol `_k0_0`, and k_12 for `_k1_2`. Any other `expr` is returned unchanged."""
    if not isinstance(expr, sp.Symbol):
        return expr
    match = _CANONICAL_INDEX_PATTERN.fullmatch(expr.name)
    if match is None:
        return expr
    return sp.Symbol("k" if expr.name == "_k0_0" else f"k_{match[1]}{match[2]}")
