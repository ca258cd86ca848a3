"""Convert the arguments of vector families to vectors and matrices, by deciding which of their names are arrays.

In a sum, every term is an array, and a scalar term of a vector is repeated in each entry. In a product, one factor is
the array and the others are scalars, as in `Sigma / kappa`.
"""

from dataclasses import replace

import sympy as sp

from mlemap.errors import ModelError
from mlemap.model.array_requirements import validate_unit_sum
from mlemap.model.dimensions import create_event_size
from mlemap.model.factors import Factor, Mixture
from mlemap.model.formula_parser import ArraySyntax, ReversedDot, TypedList, diag, softmax
from mlemap.model.statements import Statement
from mlemap.model.variables import find_quantity_names
from mlemap.model.vector_families import DIRICHLET, VectorFamily, build_array
from mlemap.symbolic.array_nodes import ListMatrix, Softmax
from mlemap.symbolic.matrix_nodes import Diagonal
from mlemap.symbolic.nodes import Dot, Row
from mlemap.symbolic.powers import split_power
from mlemap.symbolic.printing import text
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import find_subexpressions

IDENTITY_NAME = "I"
_QUANTITY_TYPES = (sp.Symbol, sp.Indexed)


def convert_array_arguments(statements: list[Statement]) -> list[Statement]:
    """Return `statements` with their vectors and matrices as matrix expressions, whose sizes are placeholders."""
    array_names = {statement.name for statement in statements if statement.family.event_rank}
    scalar_names = set()
    for statement in statements:
        if not isinstance(statement.family, VectorFamily):
            arguments = statement.arguments.replace(lambda part: isinstance(part, Dot), lambda _: sp.S.One)
            scalar_names.update(find_quantity_names(arguments))
    scalar_prior_names = {
        statement.name for statement in statements if not statement.family.event_rank and not statement.indices
    }
    return [
        _ArgumentConverter(statement.name, array_names, scalar_names, scalar_prior_names).convert_statement(statement)
        for statement in statements
    ]


class _ArgumentConverter:
    """The converter for one statement.

    `array_names` have a vector family's statement, `scalar_names` occur in a scalar family's arguments, and
    `scalar_prior_names` have an unindexed scalar prior, which may also be that of each entry of a vector.
    """

    def __init__(self, name: str, array_names: set[str], scalar_names: set[str], scalar_prior_names: set[str]) -> None:
        self._size = create_event_size(name)
        self._array_names = array_names
        self._scalar_names = scalar_names - array_names
        self._scalar_prior_names = scalar_prior_names

    def convert_statement(self, statement: Statement) -> Statement:
        variable = build_array(statement.variable, statement.family.event_rank, self._size)
        return replace(statement, variable=variable, factors=tuple(map(self._convert_factor, statement.factors)))

    def _convert_factor(self, factor: Factor) -> Factor:
        if isinstance(factor, Mixture):
            weights = [_convert_scalar(weight) for weight in factor.weights]
            validate_unit_sum(weights, "weights of a mixture")
            return Mixture.from_components(weights, list(map(self._convert_factor, factor.components)))
        if not isinstance(factor.family, VectorFamily):
            return replace(factor, arguments=tuple(map(_convert_scalar, factor.arguments)))
        if factor.family is DIRICHLET:  # One concentration with a prior of its own gives the symmetric prior.
            self._scalar_names |= self._scalar_prior_names
        pairs = zip(factor.arguments, factor.family.argument_types, strict=True)
        return replace(
            factor, arguments=tuple(self._convert_to_rank(value, declared.rank) for value, declared in pairs)
        )

    def _convert_to_rank(self, expr: sp.Expr, rank: int) -> sp.Expr:
        if rank == 0:
            return _convert_scalar(expr)
        if isinstance(expr, ArraySyntax):
            return self._convert_array_syntax(expr, rank)
        if expr.is_Add and self._may_be_array(expr, rank):
            return sp.MatAdd(*(self._convert_to_rank(term, rank) for term in expr.args))
        factors = sp.Mul.make_args(expr)
        array_factor = self._select_array_factor(expr, rank)
        if array_factor is None:
            return self._broadcast_scalar(expr, rank)
        if len(factors) > 1:
            coefficient = _convert_scalar(sp.Mul(*(factor for factor in factors if factor != array_factor)))
            return sp.MatMul(coefficient, self._convert_to_rank(array_factor, rank))
        if expr.is_Pow:
            return _invert_matrix(self._convert_to_rank(expr.base, rank))
        if isinstance(expr, Dot):
            return self._convert_dot(expr)
        if rank == 2 and self._is_identity(expr):
            return sp.Identity(self._size)
        return build_array(expr, rank, self._size)

    def _broadcast_scalar(self, scalar: sp.Expr, rank: int) -> sp.MatrixExpr:
        if rank == 2:
            raise ModelError(f"Expected a matrix, but {text(scalar)} is a scalar. Multiply it by the identity, I.")
        if scalar == 0:
            return sp.ZeroMatrix(self._size, 1)
        ones = sp.OneMatrix(self._size, 1)
        return ones if scalar == 1 else sp.MatMul(_convert_scalar(scalar), ones)

    def _convert_array_syntax(self, expr: ArraySyntax, rank: int) -> sp.MatrixExpr:
        if isinstance(expr, softmax) and rank == 1:
            return Softmax(self._convert_to_rank(expr.args[0], rank))
        if isinstance(expr, diag) and rank == 2:
            return Diagonal(self._convert_to_rank(expr.args[0], 1))
        if isinstance(expr, TypedList) and rank == 1:
            return ListMatrix(*([_convert_scalar(item)] for item in expr.args))
        rows = expr.args if isinstance(expr, TypedList) else ()
        if not rows or not all(isinstance(row, TypedList) and len(row.args) == len(rows) for row in rows):
            raise ModelError(f"Expected a {'vector' if rank == 1 else 'square matrix'}; got {text(expr)}.")
        return ListMatrix(*(map(_convert_scalar, row.args) for row in rows))

    def _convert_dot(self, dot: Dot) -> sp.MatrixExpr:
        row, base, column_count = dot.args
        if isinstance(dot, ReversedDot):
            return sp.MatMul(sp.MatrixSymbol(base.name, self._size, column_count), Row(row, column_count))
        return sp.MatMul(sp.MatrixSymbol(base.name, column_count, self._size).T, Row(row, column_count))

    def _select_array_factor(self, product: sp.Expr, rank: int) -> sp.Expr | None:
        """Return the factor of `product` that is the array, or None if all are scalars."""
        candidates = [factor for factor in sp.Mul.make_args(product) if self._may_be_array(factor, rank)]
        preferences = (
            lambda factor: self._must_be_array(factor, rank),
            lambda factor: self._scalar_prior_names.isdisjoint(find_quantity_names(factor)),
            lambda factor: rank == 2 and any(name[0].isupper() for name in find_quantity_names(factor)),
            lambda factor: not factor.is_Pow,
            lambda factor: not (factor.is_Indexed and all(index.is_Symbol for index in factor.indices)),
        )
        for is_preferred in preferences:
            candidates = list(filter(is_preferred, candidates)) or candidates
        if len(candidates) > 1:
            raise ModelError(
                f"Only one factor of {text(product)} can be a {'vector' if rank == 1 else 'matrix'}, and it is unclear"
                " which. Give the others a scalar prior or a value, as in 'c = 2'."
            )
        return candidates[0] if candidates else None

    def _may_be_array(self, factor: sp.Expr, rank: int) -> bool:
        base, exponent = split_power(factor)
        if exponent != 1:
            return rank == 2 and exponent == -1 and self._may_be_array(base, rank)
        if base.is_Add or base.is_Mul:
            return any(self._may_be_array(operand, rank) for operand in base.args)
        if isinstance(base, _QUANTITY_TYPES):
            name = get_symbol_name(base)
            return name not in self._scalar_names and not (rank == 2 and name in self._scalar_prior_names)
        return isinstance(base, ArraySyntax) or (isinstance(base, Dot) and rank == 1)

    def _must_be_array(self, factor: sp.Expr, rank: int) -> bool:
        if factor.has(ArraySyntax, Dot) or not self._array_names.isdisjoint(find_quantity_names(factor)):
            return True
        return rank == 2 and any(map(self._is_identity, factor.free_symbols))

    def _is_identity(self, expr: sp.Expr) -> bool:
        return isinstance(expr, sp.Symbol) and expr.name == IDENTITY_NAME and IDENTITY_NAME not in self._array_names


def _convert_scalar(expr: sp.Expr) -> sp.Expr:
    for array in find_subexpressions(expr, ArraySyntax):
        raise ModelError(
            f"{text(array)} is a vector or a matrix, but stands where a number is needed."
            " Only Categorical, Multinomial, Dirichlet, MultiNormal and the Wishart families take arrays."
        )
    return expr.replace(lambda part: isinstance(part, ReversedDot), lambda dot: Dot(*dot.args))


def _invert_matrix(matrix: sp.MatrixExpr) -> sp.MatrixExpr:
    return matrix if matrix.is_Identity else sp.Inverse(matrix)
