"""Write a linear predictor as one row of a design matrix times one vector of coefficients."""

import operator
from collections.abc import Iterable
from functools import reduce

import sympy as sp

from mlemap.derive.builders import Definitions
from mlemap.derive.linear.linear_predictor import Coefficient, LinearPredictor
from mlemap.derive.problem import EstimationProblem
from mlemap.proof import Derivation
from mlemap.symbolic.algebra.collection import collect_terms
from mlemap.symbolic.algebra.separation import substitute_entries
from mlemap.symbolic.block_nodes import Column, RowMatrix, Slice, Stack
from mlemap.symbolic.matrix_nodes import Diagonal
from mlemap.symbolic.nodes import Dot, Row, Scalar
from mlemap.symbolic.symbols import create_index_symbol, generate_unique_name, get_symbol_name
from mlemap.symbolic.traversal import depends_on, substitute
from mlemap.symbolic.unevaluated import (
    UnevaluatedMul,
    UnevaluatedTranspose,
    build_unevaluated_product,
    build_unevaluated_sum,
    evaluate_operations,
)


class Design:
    """The design `matrix` and the vector of `weights` of a linear predictor, and the names of a derivation about them.

    A lone `X[i] @ w` keeps its own symbols. Any other predictor is stacked, and `definitions` then has its blocks.
    With a `class_limit`, (k, 1, K), each class has its own predictor, and `weights` has one column for each class.
    """

    def __init__(
        self, problem: EstimationProblem, predictor: LinearPredictor, class_limit: sp.Tuple | None = None
    ) -> None:
        self.problem = problem
        self.predictor = predictor
        self.row_limit = sp.Tuple(problem.model.i, 1, problem.model.n)
        self.class_limit = class_limit
        self.class_count = sp.S.One if class_limit is None else class_limit[2]
        self.definitions: Definitions = {}
        self._generated_names: set[str] = set()
        first, *others = predictor.coefficients
        # The checker writes out a sum of fixed length, so such a vector is stacked too, which makes its size a symbol.
        self.is_stacked = bool(others) or first.size.is_Integer or first.slope != 1
        if self.is_stacked:
            self._define_stacks()
        else:
            self.matrix = sp.MatrixSymbol(first.matrix_name, problem.model.n, first.size)
            self.weights = sp.MatrixSymbol(first.name, first.size, self.class_count)

    @property
    def row(self) -> Row:
        """Row i of `matrix`, as a column."""
        return Row(sp.IndexedBase(self.matrix.name, real=True)[self.row_limit[0]], self.matrix.cols)

    @property
    def row_product(self) -> sp.Expr:
        """The linear predictor of row i, for class k if there are classes, without its offset."""
        if self.class_limit is not None:
            return UnevaluatedMul(UnevaluatedTranspose(self.row), self.select_class(self.weights, self.class_limit[0]))
        return Dot(self.row.args[0], sp.IndexedBase(self.weights.name, real=True), self.weights.rows)

    def select_class(self, weights: sp.MatrixSymbol, class_index: sp.Symbol) -> Column:
        """Return the column of `weights` for one class."""
        index = self.problem.model.j
        return Column(sp.IndexedBase(weights.name, real=True)[index, class_index], sp.Tuple(index, 1, weights.rows))

    def build_block(self, coefficient: Coefficient, class_index: sp.Symbol | None = None) -> sp.Expr:
        """Return the parameter itself as a scalar or a column vector; if there are classes, its part for one class."""
        if self.class_limit is None:
            return (
                sp.MatrixSymbol(coefficient.name, coefficient.size, 1) if coefficient.matrix_name else coefficient.term
            )
        class_index = self.class_limit[0] if class_index is None else class_index
        if coefficient.matrix_name:
            return self.select_class(sp.MatrixSymbol(coefficient.name, coefficient.size, self.class_count), class_index)
        return coefficient.term.base[class_index]

    @property
    def size_definitions(self) -> Definitions:
        """The definition of the number of stacked coefficients, if they are stacked."""
        size = self.weights.rows
        return {size: self.definitions[size]} if self.is_stacked else {}

    def generate_name(self, *preferred_names: str) -> str:
        """Return the first of `preferred_names` that is unused, or else the first one with a suffix."""
        names = [
            generate_unique_name(self.problem.generate_name(name), self._generated_names) for name in preferred_names
        ]
        name = next((name for name in names if name in preferred_names), names[0])
        self._generated_names.add(name)
        return name

    def define_matrix(self, definition: sp.Expr, shape: tuple[sp.Expr, ...], *preferred_names: str) -> sp.MatrixSymbol:
        """Return a new matrix symbol, and record its `definition`."""
        symbol = sp.MatrixSymbol(self.generate_name(*preferred_names), *shape)
        self.definitions[symbol] = definition
        return symbol

    def expand_abbreviations(self, expr: sp.Basic) -> sp.Basic:
        """Return `expr` as an evaluated expression in the model's own symbols and literals."""
        for name, definition in reversed(self.definitions.items()):
            expr = substitute_entries(expr, name, substitute(definition, {self.row_product: self._model_terms}))
        return self.problem.restore_literals(evaluate_operations(expr))

    def append_stacking_step(self, derivation: Derivation) -> Derivation:
        """Append the step that equates the model's own terms with `row_product`, if they differ."""
        if not self.is_stacked:
            return derivation
        reason = "stack the predictors into a row, and the coefficients into a vector"
        return derivation.start(self._model_terms).equals(self.row_product, reason)

    def split_vector(self, vector: sp.MatrixExpr) -> dict[str, sp.Expr]:
        """Return the part of `vector`, which is laid out as `weights` is, that belongs to each coefficient."""
        if not self.is_stacked:
            return {self.weights.name: vector}
        parts = {}
        offset = sp.S.Zero
        for coefficient in self.predictor.coefficients:
            part = Slice(vector, offset + 1, offset + coefficient.size)
            parts[coefficient.name] = part if coefficient.matrix_name else Scalar(part)
            offset += coefficient.size
        return parts

    @property
    def _model_terms(self) -> sp.Expr:
        """`row_product` in the model's own symbols."""
        return build_unevaluated_sum(*map(self._build_contribution, self.predictor.coefficients))

    def _define_stacks(self) -> None:
        coefficients = self.predictor.coefficients
        blocks = Stack(*map(self.build_block, coefficients))
        size = create_index_symbol(self.generate_name("d", "M", "K"))
        self.definitions[size] = blocks.rows
        rows = RowMatrix(build_design_row(coefficients), self.row_limit)
        self.matrix = self.define_matrix(rows, (self.row_limit[2], size), "X", "Z", "H")
        if self.class_limit is None:
            self.weights = self.define_matrix(blocks, (size, 1), "theta", "beta", "gamma")
        else:
            columns = sp.Transpose(RowMatrix(blocks, self.class_limit))
            self.weights = self.define_matrix(columns, (size, self.class_count), "Theta", "B")

    def _build_contribution(self, coefficient: Coefficient) -> sp.Expr:
        """Return the coefficient's term with a scalar coefficient first, as in b·t[i]."""
        term = coefficient.term
        if coefficient.matrix_name and self.class_limit is not None:
            term = UnevaluatedMul(
                UnevaluatedTranspose(Row(term.args[0], coefficient.size)), self.build_block(coefficient)
            )
        if coefficient.matrix_name or coefficient.slope.is_number or coefficient.slope.could_extract_minus_sign():
            return coefficient.slope * term
        return build_unevaluated_product(term, coefficient.slope)


def build_vector(entry: sp.Expr, limit: sp.Tuple) -> sp.MatrixExpr:
    """Return the vector that has `entry` at each index of `limit`, written with named vectors where possible."""
    index, _, size = limit
    common_factor, entry = sp.factor_terms(entry).as_independent(index, as_Add=False)
    if common_factor.could_extract_minus_sign() and entry.is_Add:
        common_factor, entry = -common_factor, -entry
    coefficients = collect_terms(entry, [index])
    if sum(term != 1 and not isinstance(term, sp.Indexed | Dot) for term in coefficients) > 1:
        return Column(common_factor * entry, limit)
    terms = []
    for term, coefficient in coefficients.items():
        if term == 1:
            terms.append(coefficient * sp.OneMatrix(size, 1))
        elif isinstance(term, Dot):
            row, vector, column_count = term.args
            matrix = sp.MatrixSymbol(get_symbol_name(row), size, column_count)
            terms.append(coefficient * matrix * sp.MatrixSymbol(get_symbol_name(vector), column_count, 1))
        else:
            terms.append(coefficient * Column(term, limit))
    return common_factor * reduce(operator.add, terms, sp.ZeroMatrix(size, 1))


def build_matrix(entry: sp.Expr, row_limit: sp.Tuple, column_limit: sp.Tuple) -> sp.MatrixExpr:
    """Return the matrix that has `entry` at each pair of indices, as a combination of named matrices if it is one."""
    indices = (row_limit[0], column_limit[0])
    coefficients = collect_terms(entry, indices)
    if not all(isinstance(term, sp.Indexed) and term.indices == indices for term in coefficients):
        coefficients = {entry: sp.S.One}
    terms = (multiple * RowMatrix(Column(term, column_limit), row_limit) for term, multiple in coefficients.items())
    return reduce(operator.add, terms, sp.ZeroMatrix(row_limit[2], column_limit[2]))


def build_diagonal(entry: sp.Expr, limit: sp.Tuple) -> sp.MatrixExpr:
    """Return the diagonal matrix that has `entry` at each index of `limit`."""
    index, _, size = limit
    return Diagonal(Column(entry, limit)) if depends_on(entry, [index]) else entry * sp.Identity(size)


def build_design_row(coefficients: Iterable[Coefficient]) -> Stack:
    """Return row i of the design matrix of `coefficients`, as a column."""
    blocks = [
        coefficient.slope * Row(coefficient.term.args[0], coefficient.size)
        if coefficient.matrix_name
        else coefficient.slope
        for coefficient in coefficients
    ]
    return Stack(*blocks)
