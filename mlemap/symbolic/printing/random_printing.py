"""Print expectations, divergences and facts about random symbols, as mixins of the LaTeX and the text printer."""

import sympy as sp

from mlemap.symbolic.printing.base import BasePrinter
from mlemap.symbolic.random_nodes import (
    IID,
    DensityExpectation,
    Distributed,
    Expectation,
    HasMass,
    Independent,
    IsConstant,
    IsDensity,
    IsRandom,
    KLDivergence,
    MatrixExpectation,
    RandomFact,
    get_outcomes,
)

_TYPED_FACT_NAMES = {IsRandom: "random", IsConstant: "constant", Independent: "independent", IID: "iid"}
_TALL_COMMANDS = (r"\frac", r"\sum", r"\prod", r"\int", r"\left")


def _describe_moment(moment: sp.Expr) -> tuple[str, list[sp.Expr]]:
    """Return the name of the operator, and the operands to print."""
    if isinstance(moment, Expectation | MatrixExpectation):
        return "E", list(moment.args)
    if moment.is_Matrix:
        return "Cov", list(dict.fromkeys(moment.args))
    return "Var" if len(moment.args) == 1 else "Cov", list(moment.args)


def _enclose_in_brackets(content: str, opening: str = "[", closing: str = "]") -> str:
    if any(command in content for command in _TALL_COMMANDS):
        return rf"\!\left{opening}{content}\right{closing}"
    return f"{opening}{content}{closing}"


class RandomTextMixin(BasePrinter):
    def _print_Moment(self, expr: sp.Expr) -> str:
        name, operands = _describe_moment(expr)
        return f"{name}[{self.format_list(operands)}]"

    _print_MatrixMoment = _print_Moment

    def _print_DensityExpectation(self, expr: DensityExpectation) -> str:
        return f"E[{self._print(expr.args[0])}, {self.format_list(expr.bound_variables)} ~ {self._print(expr.density)}]"

    def _print_KLDivergence(self, expr: KLDivergence) -> str:
        has_default_variables = get_outcomes(expr.density) == expr.bound_variables
        variables = "" if has_default_variables else f", {self.format_list(expr.bound_variables)}"
        return f"KL({self._print(expr.args[0])} || {self._print(expr.args[1])}{variables})"

    def _print_RandomFact(self, expr: RandomFact) -> str:
        return f"{_TYPED_FACT_NAMES.get(type(expr), 'density')}({self.format_list(expr.args)})"

    def _print_Distributed(self, expr: Distributed) -> str:
        name = "Mass" if isinstance(expr, HasMass) else "Density"
        return f"{self._print(expr.variable)} ~ {name}({self.format_list(expr.args[1:])})"


class RandomLatexMixin(BasePrinter):
    def _print_Moment(self, expr: sp.Expr) -> str:
        name, operands = _describe_moment(expr)
        operator = r"\mathbb{E}" if name == "E" else rf"\operatorname{{{name}}}"
        return operator + _enclose_in_brackets(self.format_list(operands))

    # SymPy's printer has methods for classes of the same names.
    _print_MatrixMoment = _print_Expectation = _print_Variance = _print_Covariance = _print_Moment

    def _print_DensityExpectation(self, expr: DensityExpectation) -> str:
        subscript = self._print(expr.density)
        if get_outcomes(expr.density) != expr.bound_variables:
            subscript = rf"{self.format_list(expr.bound_variables)} \sim {subscript}"
        return rf"\mathbb{{E}}_{{{subscript}}}" + _enclose_in_brackets(self._print(expr.args[0]))

    def _print_KLDivergence(self, expr: KLDivergence) -> str:
        content = rf"{self._print(expr.args[0])} \,\Vert\, {self._print(expr.args[1])}"
        return r"\operatorname{KL}" + _enclose_in_brackets(content, "(", ")")

    def _print_RandomFact(self, expr: RandomFact) -> str:
        density_text = "a density" if len(expr.args) == 1 else "densities"
        description = (_TYPED_FACT_NAMES | {IID: "i.i.d.", IsDensity: density_text})[type(expr)]
        return rf"{self.format_list(expr.args)} \text{{ {description}}}"

    def _print_Distributed(self, expr: Distributed) -> str:
        lower, upper = expr.bounds
        variable = self._print(expr.variable)
        if isinstance(expr, HasMass):
            values = [self._print(lower), self._print(lower + 1)] if lower.is_finite else [r"\ldots"]
            if upper != lower + 1:
                values += [r"\ldots"] if upper.is_infinite else [r"\ldots", self._print(upper)]
            support = rf"\{{{', '.join(values)}\}}"
        else:
            support = rf"({self._print(lower)}, {self._print(upper)})"
        qualifier = r"\text{, independently}" if expr.variable.is_Indexed else ""
        return rf"p({variable}) = {self._print(expr.density)} \text{{ on }} {support}{qualifier}"
