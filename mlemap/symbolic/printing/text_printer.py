"""Print expressions as plain text, in the syntax that the derivation parser reads."""

import sympy as sp
from sympy.printing.str import StrPrinter

from mlemap.symbolic.nodes import Aggregate, Dot, ElementSet, Gradient, Node, Optimization, Probability
from mlemap.symbolic.printing.base import BasePrinter
from mlemap.symbolic.printing.ordering import canonicalize_sign
from mlemap.symbolic.printing.random_printing import RandomTextMixin
from mlemap.symbolic.unevaluated import (
    UnevaluatedAdd,
    UnevaluatedDiv,
    UnevaluatedMul,
    UnevaluatedNeg,
    UnevaluatedPow,
    UnevaluatedTranspose,
)

# Every other function is written as its class name in lower case.
_FUNCTION_NAMES = {sp.Product: "prod", sp.Determinant: "det", Gradient: "grad", ElementSet: "all"}


class TextFormulaPrinter(RandomTextMixin, BasePrinter, StrPrinter):
    is_latex = False

    @staticmethod
    def add_brackets(content: str) -> str:
        return f"({content})"

    def _print_Node(self, expr: Node | sp.Max | sp.Min) -> str:
        return f"{_get_function_name(expr)}({self.format_list(expr.args)})"

    _print_Determinant = _print_Max = _print_Min = _print_Node

    def _print_Dummy(self, expr: sp.Dummy | sp.IndexedBase) -> str:
        return str(expr.name)

    _print_IndexedBase = _print_Dummy

    def _print_Indexed(self, expr: sp.Indexed) -> str:
        return f"{expr.base.name}[{self.format_list(expr.indices)}]"

    def _print_UnevaluatedMul(self, expr: UnevaluatedMul) -> str:
        return "*".join(self.format_factors(expr))

    def _print_UnevaluatedDiv(self, expr: UnevaluatedDiv) -> str:
        numerator, denominator = expr.args
        numerator_text = self.format_operand(numerator, UnevaluatedAdd)
        bracketed_types = (UnevaluatedAdd, UnevaluatedMul, UnevaluatedDiv, UnevaluatedNeg)
        denominator_text = self.format_operand(denominator, *bracketed_types)
        if isinstance(denominator, sp.Rational) and "/" in denominator_text:
            denominator_text = self.add_brackets(denominator_text)
        return f"{numerator_text}/{denominator_text}"

    def _print_UnevaluatedPow(self, expr: UnevaluatedPow) -> str:
        base, exponent = expr.args
        if exponent == sp.S.Half:
            return f"sqrt({self._print(base)})"
        return f"{self.format_atom(base)}^{self.format_atom(exponent)}"

    def _print_UnevaluatedTranspose(self, expr: UnevaluatedTranspose) -> str:
        return self.format_atom(expr.args[0]) + "'"

    def _print_Abs(self, expr: sp.Abs) -> str:
        return f"|{self._print(canonicalize_sign(expr.args[0]))}|"

    def _print_Sum(self, expr: sp.Sum | sp.Product | Aggregate) -> str:
        index_ranges = ", ".join(map(self._format_index_range, expr.limits))
        return f"{_get_function_name(expr)}({self._print(expr.function)}, {index_ranges})"

    _print_Product = _print_Aggregate = _print_Sum

    def _format_index_range(self, index_range: sp.Tuple) -> str:
        """Print `index, first, last`, omitting `first` if it is 1."""
        index, first, last = index_range
        return self.format_list([index, last] if first == 1 else index_range)

    def _print_Integral(self, expr: sp.Integral) -> str:
        limits = ", ".join(map(self.format_list, expr.limits))
        return f"integral({self._print(expr.function)}, {limits})"

    def _print_Limit(self, expr: sp.Limit) -> str:
        function, variable, limit_point, _direction = expr.args
        return f"limit({self.format_list([function, variable, limit_point])})"

    def _print_Derivative(self, expr: sp.Derivative) -> str:
        return f"diff({self.format_list([expr.expr, *expr.variables])})"

    def _print_Optimization(self, expr: Optimization) -> str:
        arguments = self.format_list([expr.objective, *expr.variables, *expr.constraints])
        return f"{_get_function_name(expr)}({arguments})"

    def _print_Probability(self, expr: Probability) -> str:
        outcomes = self.format_list(expr.outcomes)
        if expr.given:
            return f"p({outcomes} | {self.format_list(expr.given)})"
        return f"p({outcomes})"

    def _print_Piecewise(self, expr: sp.Piecewise) -> str:
        cases = []
        for value, condition in expr.args:
            condition_text = "otherwise" if condition == sp.true else f"if {self._print(condition)}"
            cases.append(f"{self._print(value)} {condition_text}")
        return f"cases({', '.join(cases)})"

    def _print_Relational(self, expr: sp.Rel) -> str:
        operator = expr.rel_op.replace("==", "=")
        return f"{self._print(expr.lhs)} {operator} {self._print(expr.rhs)}"

    def _print_And(self, expr: sp.And) -> str:
        return ", ".join(self.format_conjuncts(expr))

    def _print_Dot(self, expr: Dot) -> str:
        row, vector, _ = expr.args
        return f"{self._print(row)} @ {self._print(vector)}"


def _get_function_name(expr: sp.Basic) -> str:
    return _FUNCTION_NAMES.get(type(expr), type(expr).__name__.lower())
