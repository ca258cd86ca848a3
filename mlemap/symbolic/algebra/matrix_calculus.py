"""Derivatives in matrix notation, so that the inverses in a result can cancel before it is written in entries.

A gradient is accumulated in reverse mode, and treats the entries of its variable as independent: no rule here consults
an assumption of symmetry. Each function raises `UnsupportedDerivativeError` at a node that it has no rule for.
"""

import sympy as sp

from mlemap.symbolic.algebra.definiteness import is_invertible
from mlemap.symbolic.algebra.differentiation import UnevaluatedDerivative, differentiate
from mlemap.symbolic.algebra.matrices import convert_to_index_notation, create_fresh_index
from mlemap.symbolic.algebra.matrix_polynomials import build_product
from mlemap.symbolic.algebra.protocols import AssumptionQueries
from mlemap.symbolic.nodes import MatrixSum, Norm, Scalar, build_reduction
from mlemap.symbolic.traversal import depends_on, substitute


class UnsupportedDerivativeError(Exception):
    """An expression has no derivative rule in matrix notation."""


def compute_gradient(function: sp.Expr, variable: sp.Expr, assumptions: AssumptionQueries) -> sp.MatrixExpr:
    """Return the gradient of the scalar `function`, in the shape of `variable`: 1 × 1 for a scalar."""
    return _GradientBuilder(variable, assumptions).differentiate_scalar(function)


def differentiate_matrix(matrix: sp.MatrixExpr, variable: sp.Symbol) -> sp.MatrixExpr:
    """Return the derivative of `matrix` in the scalar `variable`."""
    if not depends_on(matrix, [variable]):
        return sp.ZeroMatrix(*matrix.shape)
    if isinstance(matrix, sp.MatAdd):
        return sp.MatAdd(*(differentiate_matrix(term, variable) for term in matrix.args))
    if isinstance(matrix, sp.Transpose):
        return sp.Transpose(differentiate_matrix(matrix.arg, variable))
    if isinstance(matrix, sp.Inverse):
        return sp.MatMul(-1, matrix, differentiate_matrix(matrix.arg, variable), matrix)
    coefficient, factors = _split_product(matrix)
    terms = [sp.MatMul(differentiate(convert_to_index_notation(coefficient), variable), *factors)]
    for position, factor in enumerate(factors):
        derivative = differentiate_matrix(factor, variable)
        terms.append(sp.MatMul(coefficient, *factors[:position], derivative, *factors[position + 1 :]))
    return sp.MatAdd(*terms)


def _split_product(matrix: sp.MatrixExpr) -> tuple[sp.Expr, list[sp.MatrixExpr]]:
    """Return the coefficient and the factors of a product or an integer power."""
    if isinstance(matrix, sp.MatMul):
        return matrix.as_coeff_matrices()
    if isinstance(matrix, sp.MatPow) and matrix.exp.is_Integer and matrix.exp != 0:
        return sp.S.One, [matrix.base if matrix.exp > 0 else sp.Inverse(matrix.base)] * abs(int(matrix.exp))
    raise UnsupportedDerivativeError


def _rename_index(term: sp.Expr, limit: sp.Tuple) -> tuple[sp.Expr, sp.Tuple]:
    """Return `term` and `limit` with a fresh index, which cannot capture an index of the variable or the adjoint."""
    index = create_fresh_index()
    return substitute(term, {limit[0]: index}), sp.Tuple(index, *limit[1:])


class _GradientBuilder:
    def __init__(self, variable: sp.Expr, assumptions: AssumptionQueries) -> None:
        self.variable = variable
        self.assumptions = assumptions
        self.zero = sp.ZeroMatrix(*variable.shape) if variable.is_Matrix else sp.ZeroMatrix(1, 1)

    def differentiate_scalar(self, function: sp.Expr) -> sp.MatrixExpr:
        if not self._is_dependent(function):
            return self.zero
        if function == self.variable:
            return sp.Identity(1)
        if isinstance(function, Scalar | sp.Trace):
            return self._propagate_adjoint(function.args[0], sp.Identity(function.args[0].rows))
        if isinstance(function, sp.log) and isinstance(function.args[0], sp.Determinant):
            matrix = function.args[0].arg
            return self._propagate_adjoint(matrix, sp.Transpose(sp.Inverse(matrix)))
        if isinstance(function, sp.Determinant) and is_invertible(function.arg, self.assumptions):
            return sp.MatMul(function, self.differentiate_scalar(sp.log(function, evaluate=False)))
        if isinstance(function, Norm) and function.args[1] == 2 and function.args[0].is_Matrix:
            vector = function.args[0]
            return sp.MatMul(1 / function, self._propagate_adjoint(vector, vector))
        if isinstance(function, sp.Sum):
            *inner_limits, limit = function.limits
            term = build_reduction(sp.Sum, function.function, *inner_limits) if inner_limits else function.function
            term, limit = _rename_index(term, limit)
            return MatrixSum(self.differentiate_scalar(term), limit)
        if function.is_Add or function.is_Mul or function.is_Pow or function.is_Function:
            return self._apply_chain_rule(function)
        raise UnsupportedDerivativeError

    def _is_dependent(self, expr: sp.Basic) -> bool:
        return depends_on(expr, [self.variable])

    def _apply_chain_rule(self, function: sp.Expr) -> sp.MatrixExpr:
        placeholders = {
            argument: sp.Symbol(create_fresh_index().name, real=True)
            for argument in function.args
            if self._is_dependent(argument)
        }
        if not all(isinstance(argument, sp.Expr) and not argument.is_Matrix for argument in placeholders):
            raise UnsupportedDerivativeError
        outer_function = function.func(*(placeholders.get(argument, argument) for argument in function.args))
        arguments = {placeholder: argument for argument, placeholder in placeholders.items()}
        terms = []
        for placeholder, argument in arguments.items():
            partial_derivative = differentiate(outer_function, placeholder)
            if partial_derivative.has(UnevaluatedDerivative):
                raise UnsupportedDerivativeError
            terms.append(sp.MatMul(substitute(partial_derivative, arguments), self.differentiate_scalar(argument)))
        return sp.MatAdd(*terms)

    def _propagate_adjoint(self, matrix: sp.MatrixExpr, adjoint: sp.MatrixExpr) -> sp.MatrixExpr:
        """Return the gradient of tr(`adjoint`ᵀ `matrix`), with `adjoint` held constant."""
        if not self._is_dependent(matrix):
            return self.zero
        if matrix == self.variable:
            return adjoint
        if isinstance(matrix, sp.MatAdd):
            return sp.MatAdd(*(self._propagate_adjoint(term, adjoint) for term in matrix.args))
        if isinstance(matrix, sp.Transpose):
            return self._propagate_adjoint(matrix.arg, sp.Transpose(adjoint))
        if isinstance(matrix, sp.Inverse):
            transposed_inverse = sp.Transpose(matrix)
            return self._propagate_adjoint(matrix.arg, sp.MatMul(-1, transposed_inverse, adjoint, transposed_inverse))
        if isinstance(matrix, MatrixSum):
            term, limit = _rename_index(*matrix.args)
            return MatrixSum(self._propagate_adjoint(term, adjoint), limit)
        coefficient, factors = _split_product(matrix)
        terms = []
        if self._is_dependent(coefficient):
            inner_product = sp.Trace(sp.MatMul(sp.Transpose(adjoint), *factors))
            terms.append(sp.MatMul(inner_product, self.differentiate_scalar(coefficient)))
        for position, factor in enumerate(factors):
            left = sp.Transpose(build_product(tuple(factors[:position]), size=factor.rows))
            right = sp.Transpose(build_product(tuple(factors[position + 1 :]), size=factor.cols))
            terms.append(self._propagate_adjoint(factor, sp.MatMul(coefficient, left, adjoint, right)))
        return sp.MatAdd(*terms)
