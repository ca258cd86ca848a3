"""Expression nodes for groups of rows, and for arrays that are defined or integrated entry by entry."""

from collections.abc import Iterable

import sympy as sp
from sympy.printing.printer import Printer

from mlemap.symbolic.array_nodes import Level
from mlemap.symbolic.nodes import Binder, ElementSet, Node, build_reduction
from mlemap.symbolic.symbols import get_symbol_name

type Limit = tuple[sp.Symbol, sp.Expr, sp.Expr]  # (index, first, last), with both ends included.


class LabelIndicator(Node):
    """LabelIndicator(Level(g[i], K), k): 1 if the label g[i] is at level k, otherwise 0."""

    is_integer = True
    is_nonnegative = True

    def __new__(cls, level: sp.Expr, position: sp.Expr | int) -> sp.Expr:
        position = sp.S(position)
        if level == position:
            return sp.S.One
        if isinstance(level, Level):
            return super().__new__(cls, level, position)
        if isinstance(position, Level):
            return super().__new__(cls, position, level)
        return sp.KroneckerDelta(level, position)

    @property
    def level(self) -> Level:
        return self.args[0]

    @property
    def position(self) -> sp.Expr:
        return self.args[1]

    def _eval_power(self, exponent: sp.Expr) -> sp.Expr | None:
        return self if exponent.is_positive else None

    def printed(self, printer: Printer, is_latex: bool) -> str:
        condition = " = ".join(map(printer._print, self.args))
        return rf"\mathbf{{1}}[{condition}]" if is_latex else f"indicator({condition})"


class GroupMember(Node):
    """GroupMember(term, indicator): the term of a maximum, minimum or median over the rows where `indicator` is 1."""

    is_real = True

    def printed(self, printer: Printer, is_latex: bool) -> str:
        term, indicator = self.args
        condition = " = ".join(map(printer._print, indicator.args))
        if is_latex:
            return rf"\{{{printer._print(term)} : {condition}\}}"
        return f"{printer._print(term)} if {condition}"


class Entries(ElementSet):
    """Entries(term, (k, 1, K)): the array whose entry k is `term`. In nested ones, the outermost is the first axis."""

    def printed(self, printer: Printer, is_latex: bool) -> str:
        if not is_latex:
            return printer._print_Aggregate(self)
        term, limits = split_entries(self)
        indices = ",".join(printer._print(index) for index, _, _ in limits)
        return rf"\left({printer._print(term)}\right)_{{{indices}}}"


class ArrayIntegral(Binder):
    """ArrayIntegral(integrand, region, lower, upper): the integral over each entry of `region`, between the same ends.

    `region` is `Entries` of an array's entry, or a single entry.
    """

    is_real = True

    @property
    def integrand(self) -> sp.Expr:
        return self.args[0]

    @property
    def region(self) -> sp.Expr:
        return self.args[1]

    @property
    def bound_variables(self) -> tuple[sp.Expr, ...]:
        entry, _ = split_entries(self.region)
        return (entry.base,)

    @property
    def free_symbols(self) -> set[sp.Basic]:
        (array,) = self.bound_variables
        return {symbol for symbol in sp.Tuple(*self.args).free_symbols if get_symbol_name(symbol) != array.name}

    def printed(self, printer: Printer, is_latex: bool) -> str:
        if not is_latex:
            return f"integral({printer.format_list(self.args)})"
        operator = rf"\int_{{{printer._print(self.args[2])}}}^{{{printer._print(self.args[3])}}}"
        if isinstance(self.region, Entries):
            operator = rf"{operator}\!\cdots{operator}"
        return f"{operator} {self._format_differential_form(printer)}"

    def _format_differential_form(self, printer: Printer) -> str:
        """Print the integrand, and the differential of the array with the indices that are not integrated over."""
        entry, limits = split_entries(self.region)
        integrated_indices = [index for index, _, _ in limits]
        fixed_indices = tuple(index for index in entry.indices if index not in integrated_indices)
        variable = entry.base[fixed_indices] if fixed_indices else entry.base
        return rf"{printer.format_factor(self.integrand)}\, d{printer._print(variable)}"


class SimplexIntegral(ArrayIntegral):
    """SimplexIntegral(integrand, region): the integral over positive entries that sum to one along the last axis."""

    def printed(self, printer: Printer, is_latex: bool) -> str:
        if is_latex:
            return rf"\int_{{\text{{simplex}}}} {self._format_differential_form(printer)}"
        return f"simplex_integral({printer.format_list(self.args)})"


def build_entries(term: sp.Expr, limits: Iterable[Limit]) -> sp.Expr:
    """Return the array with one axis for each of `limits` and the entries `term`, or `term` if there are no limits."""
    for limit in reversed(list(limits)):
        term = Entries(term, limit)
    return term


def split_entries(array: sp.Expr) -> tuple[sp.Expr, list[Limit]]:
    """Return the arguments from which `build_entries` builds `array`."""
    limits = []
    while isinstance(array, Entries):
        limits.append(tuple(array.limits[0]))
        array = array.function
    return array, limits


def build_nested_reduction(reduction_type: type, term: sp.Expr, limits: Iterable[Limit]) -> sp.Expr:
    """Return one `Sum` or `Product` of `term` for each of `limits`. The first is the outermost."""
    for limit in reversed(list(limits)):
        term = build_reduction(reduction_type, term, limit)
    return term


def split_indicators(term: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """Return the product of the factors of `term` that are label indicators, and the product of the others."""
    indicators, others = sp.sift(sp.Mul.make_args(term), lambda factor: isinstance(factor, LabelIndicator), binary=True)
    return sp.Mul(*indicators), sp.Mul(*others)


def get_row_index(level: Level) -> sp.Expr | None:
    """Return i for the label g[i] or X[i, j], and None for a single label."""
    return level.label.indices[0] if isinstance(level.label, sp.Indexed) else None


def is_group_sum(expr: sp.Basic) -> bool:
    """Return whether `expr` is a sum over the rows of one group, Σᵢ [gᵢ = k] hᵢ."""
    if not isinstance(expr, sp.Sum) or len(expr.limits) != 1:
        return False
    index = expr.limits[0][0]
    return any(
        isinstance(factor, LabelIndicator) and index in (get_row_index(level) for level in factor.atoms(Level))
        for factor in sp.Mul.make_args(expr.function)
    )
