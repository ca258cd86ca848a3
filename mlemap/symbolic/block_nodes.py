"""Expression nodes for vectors and matrices that are assembled from blocks, as a design matrix is.

A scalar is a block with one row. Each node prints itself, through the `printed` hook of `mlemap.symbolic.printing`.
"""

import sympy as sp
from sympy.printing.printer import Printer

from mlemap.symbolic.array_nodes import ArrayNode
from mlemap.symbolic.matrix_nodes import ElementwiseVector


class OpaqueSymbol(sp.Symbol):
    """A scalar whose definition the checker expands only in a step that has it on one side alone."""


class BlockArray(ArrayNode):
    """An array whose arguments are its blocks."""

    @property
    def block_sizes(self) -> tuple[sp.Expr, ...]:
        return tuple(block.rows if block.is_Matrix else sp.S.One for block in self.args)

    def doit(self, **_hints: object) -> BlockArray:
        return self


class Stack(BlockArray):
    """Stack(*blocks): the column vector that concatenates scalars and column vectors."""

    @property
    def shape(self) -> tuple[sp.Expr, sp.Expr]:
        return sp.Add(*self.block_sizes), sp.S.One

    def printed(self, printer: Printer, is_latex: bool) -> str:
        blocks = map(printer._print, self.args)
        if is_latex:
            return r"\left(" + r",\ ".join(blocks) + r"\right)"
        return f"[{', '.join(blocks)}]"


class BlockDiagonal(BlockArray):
    """BlockDiagonal(*blocks): the matrix with these scalars and square matrices on its diagonal."""

    @property
    def shape(self) -> tuple[sp.Expr, sp.Expr]:
        size = sp.Add(*self.block_sizes)
        return size, size

    def printed(self, printer: Printer, is_latex: bool) -> str:
        blocks = printer.format_list(self.args)
        return rf"\operatorname{{diag}}\!\left({blocks}\right)" if is_latex else f"diag({blocks})"


class Column(ElementwiseVector):
    """Column(y[i], (i, 1, n)): an elementwise vector that prints as y, or as W[:, k] if its term is W[j, k]."""

    def printed(self, printer: Printer, is_latex: bool) -> str:
        term = self.args[0]
        if not isinstance(term, sp.Indexed):
            return super().printed(printer, is_latex)
        if len(term.indices) == 1:
            return printer._print(term.base)
        indices = (":" if index == self.args[1][0] else printer._print(index) for index in term.indices)
        base = printer._print(term.base)
        return f"{{{base}}}_{{{','.join(indices)}}}" if is_latex else f"{base}[{', '.join(indices)}]"


class RowMatrix(ElementwiseVector):
    """RowMatrix(vector, (index, 1, count)): the matrix whose row at `index` has the entries of `vector`.

    It prints as Y if its entries are Y[i, k].
    """

    @property
    def shape(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[1][2], self.args[0].rows

    def printed(self, printer: Printer, is_latex: bool) -> str:
        entry = self.args[0].args[0] if isinstance(self.args[0], Column) else None
        if isinstance(entry, sp.Indexed) and entry.indices == (self.args[1][0], self.args[0].args[1][0]):
            return printer._print(entry.base)
        row, index, count = map(printer._print, (self.args[0], self.args[1][0], self.rows))
        if is_latex:
            return rf"\operatorname{{rows}}_{{{index}=1}}^{{{count}}} {row}"
        return f"rows({row}, {index}, {count})"


class HessianBlock(ArrayNode):
    """HessianBlock(expression, u, v): the matrix of the second derivatives in an entry of u and an entry of v."""

    @property
    def shape(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[1].rows, self.args[2].rows

    def doit(self, **_hints: object) -> HessianBlock:
        return self

    def printed(self, printer: Printer, is_latex: bool) -> str:
        if not is_latex:
            return f"hessian({printer.format_list(self.args)})"
        row_variable, column_variable = map(printer._print, self.args[1:])
        return rf"\nabla_{{{row_variable}}} \nabla_{{{column_variable}}}^{{\top}} {printer.format_factor(self.args[0])}"


class Slice(ArrayNode):
    """Slice(vector, first, last): the entries of `vector` from `first` to `last`, counted from 1 and inclusive."""

    @property
    def shape(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[2] - self.args[1] + 1, sp.S.One

    def doit(self, **_hints: object) -> Slice:
        return self

    def printed(self, printer: Printer, is_latex: bool) -> str:
        vector = printer.format_atom(self.args[0])
        positions = ":".join(map(printer._print, dict.fromkeys(self.args[1:])))
        return f"{{{vector}}}_{{{positions}}}" if is_latex else f"{vector}[{positions}]"
