"""Expression nodes for matrix calculus, and for conditions such as "A is positive definite".

Each prints itself, through the `printed` hook of `mlemap.symbolic.printing`.
"""

from typing import ClassVar

import sympy as sp
from sympy.printing.printer import Printer

from mlemap.symbolic.array_nodes import ArrayNode
from mlemap.symbolic.nodes import Gradient, GradientVector, MatrixSum, Node


class Hessian(Gradient):
    """Hessian(expression, vector), unevaluated. `evaluate_operations` converts it to a `HessianMatrix`."""

    def printed(self, printer: Printer, is_latex: bool) -> str:
        function, vector = self.args
        if is_latex:
            return rf"\nabla^{{2}}_{{{printer._print(vector)}}} {printer.format_factor(function)}"
        return f"hessian({printer.format_list(self.args)})"


class HessianMatrix(GradientVector):
    """HessianMatrix(expression, vector): the matrix of second derivatives."""

    @property
    def shape(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[1].rows, self.args[1].rows


class MatrixDerivative(GradientVector):
    """MatrixDerivative(matrix, scalar): the matrix of the derivatives of the entries."""

    @property
    def shape(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[0].shape


class Diagonal(sp.DiagMatrix):
    """Diagonal(vector): a diagonal matrix. SymPy's own runs its slow assumption solver in every product."""

    def doit(self, **_hints: object) -> Diagonal:
        return self


class ElementwiseVector(ArrayNode):
    """ElementwiseVector(term, (index, 1, length)): the column vector whose entry at `index` is `term`."""

    free_symbols = MatrixSum.free_symbols

    @property
    def shape(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[1][2], sp.S.One

    def doit(self, **_hints: object) -> ElementwiseVector:
        return self

    def printed(self, printer: Printer, is_latex: bool) -> str:
        term, index, length = map(printer._print, (self.args[0], self.args[1][0], self.rows))
        if is_latex:
            return rf"\left[{term}\right]_{{{index}=1}}^{{{length}}}"
        return f"vector({term}, {index}, {length})"


class MatrixProperty(Node):
    """MatrixProperty(matrix) is 1 if the square matrix has the property, and otherwise 0.

    The condition that it holds is the relation `node > 0`, which is valid wherever an inequality is.
    """

    is_nonnegative = True
    typed_name: ClassVar[str]
    latex_template: ClassVar[str]

    @classmethod
    def build_condition(cls, matrix: sp.Expr) -> sp.Rel:
        """Return the condition that `matrix` has this property."""
        return sp.Gt(cls(matrix), 0, evaluate=False)

    @property
    def matrix(self) -> sp.MatrixExpr:
        return self.args[0]

    def printed(self, printer: Printer, is_latex: bool) -> str:
        matrix = printer._print(self.matrix)
        if is_latex:
            return self.latex_template.format(matrix=matrix, atom=printer.format_atom(self.matrix))
        return f"{self.typed_name}({matrix})"


class Symmetric(MatrixProperty):
    typed_name = "symmetric"
    latex_template = r"{matrix} = {atom}^{{\top}}"


class PositiveDefinite(MatrixProperty):
    """Symmetric, with positive eigenvalues."""

    typed_name = "positive_definite"
    latex_template = r"{matrix} \succ 0"


class PositiveSemidefinite(MatrixProperty):
    """Symmetric, with nonnegative eigenvalues."""

    typed_name = "positive_semidefinite"
    latex_template = r"{matrix} \succeq 0"


class Invertible(MatrixProperty):
    typed_name = "invertible"
    latex_template = r"\det {atom} \neq 0"


class InverseEntry(Node):
    """InverseEntry(A, row, column): an entry of A⁻¹."""

    is_real = True


class Cofactor(Node):
    """Cofactor(A, row, column): the derivative of det A in that entry. It is defined for a singular A too."""

    is_real = True


class SymmetricEntry(Node):
    """SymmetricEntry(entry): an `Indexed` or an `InverseEntry` of a symmetric matrix, in a normal form.

    The constructor sorts the row and the column, so that they stay in canonical order when indices are renamed.
    """

    is_real = True

    def __new__(cls, entry: sp.Expr) -> sp.Expr:
        if not isinstance(entry, sp.Indexed | InverseEntry):
            return entry
        indices = sorted(entry.args[-2:], key=sp.default_sort_key)
        return super().__new__(cls, entry.func(*entry.args[:-2], *indices))

    def printed(self, printer: Printer, is_latex: bool) -> str:
        return printer._print(self.args[0])


def is_matrix_condition(relation: sp.Basic) -> bool:
    """Return whether `relation` is a result of `MatrixProperty.build_condition`."""
    return isinstance(relation, sp.Gt) and isinstance(relation.lhs, MatrixProperty) and relation.rhs == 0
