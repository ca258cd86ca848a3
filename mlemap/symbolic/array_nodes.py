"""Expression nodes for labels, and for the vectors and matrices that a model's arguments are made of.

Each prints itself, through the `printed` hook of `mlemap.symbolic.printing`.
"""

from collections.abc import Iterable

import sympy as sp
from sympy.printing.printer import Printer

from mlemap.symbolic.nodes import Node


class Level(Node):
    """Level(g[i], K): the position, from 1 to K, of the label g[i] among its levels. It prints as the label."""

    is_integer = True
    is_positive = True

    @property
    def label(self) -> sp.Expr:
        return self.args[0]

    @property
    def level_count(self) -> sp.Expr:
        return self.args[1]

    def printed(self, printer: Printer, is_latex: bool) -> str:
        return printer._print(self.label)


def get_level_key(name: str) -> str:
    """Return the key under which data hold the codes of the labels `name`: each `Level`, minus one."""
    return f"{name}[level]"


class ListEntry(Node):
    """ListEntry(k, a, b, …): item k of a list, counted from 1. An integer k selects the item at once."""

    is_real = True

    def __new__(cls, index: sp.Expr | int, *items: sp.Expr) -> sp.Expr:
        index = sp.S(index)
        if index.is_Integer and 1 <= index <= len(items):
            return items[index - 1]
        return super().__new__(cls, index, *items)

    @property
    def index(self) -> sp.Expr:
        return self.args[0]

    @property
    def items(self) -> tuple[sp.Expr, ...]:
        return self.args[1:]

    def printed(self, printer: Printer, is_latex: bool) -> str:
        items = _format_list(map(printer._print, self.items), is_latex)
        index = printer._print(self.index)
        return f"{items}_{{{index}}}" if is_latex else f"{items}[{index}]"


class ArrayNode(sp.MatrixExpr):
    """A vector or matrix that SymPy treats as opaque. Its entries come from `build_matrix_entry`."""

    _latex = Node._latex
    _sympystr = Node._sympystr


class IndexedMatrix(ArrayNode):
    """IndexedMatrix(Sigma[k], rows, columns): the k-th of several matrices."""

    @property
    def shape(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[1], self.args[2]

    @property
    def name(self) -> str:
        return str(self.args[0].base.name)

    def printed(self, printer: Printer, is_latex: bool) -> str:
        return printer._print(self.args[0])


class ListMatrix(ArrayNode):
    """ListMatrix(*rows): a matrix written out, with a `Tuple` for each row. A list is a single column."""

    def __new__(cls, *rows: Iterable[sp.Expr]) -> ListMatrix:
        return super().__new__(cls, *(sp.Tuple(*row) for row in rows))

    @property
    def shape(self) -> tuple[sp.Expr, sp.Expr]:
        return sp.Integer(len(self.args)), sp.Integer(len(self.args[0]))

    def printed(self, printer: Printer, is_latex: bool) -> str:
        rows = [[printer._print(entry) for entry in row] for row in self.args]
        if self.cols == 1:
            return _format_list((entry for (entry,) in rows), is_latex)
        if is_latex:
            return r"\begin{pmatrix} " + r" \\ ".join(" & ".join(row) for row in rows) + r" \end{pmatrix}"
        return _format_list((_format_list(row, is_latex) for row in rows), is_latex)


class Softmax(ArrayNode):
    """Softmax(z): the vector with the entries exp(z[k]) / Σ exp(z[l])."""

    @property
    def shape(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[0].shape

    def printed(self, printer: Printer, is_latex: bool) -> str:
        vector = printer._print(self.args[0])
        return rf"\operatorname{{softmax}}({vector})" if is_latex else f"softmax({vector})"


def _format_list(items: Iterable[str], is_latex: bool) -> str:
    if is_latex:
        return r"\left(" + r",\ ".join(items) + r"\right)"
    return f"[{', '.join(items)}]"
