"""Find the predictor of a nonlinear regression, and the parameters that enter it linearly."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import sympy as sp

from mlemap.model.arrays import FloatArray
from mlemap.numeric.compiler.codegen import generate_numpy_function, stabilize_expression
from mlemap.numeric.compiler.derivatives import guard_all_products
from mlemap.numeric.fitting.symbolic_likelihood import SymbolicLikelihood, is_affine

type BatchFunction = Callable[[FloatArray, Sequence[FloatArray]], list[FloatArray]]

PREDICTOR_SYMBOL = sp.Symbol("eta", real=True)
NON_MONOTONE_FUNCTIONS = (sp.Abs, sp.cosh, sp.sin, sp.cos)


@dataclass(frozen=True, eq=False)
class Predictor:
    """A function `expr` of θ and the data columns, and a row's `log_density` with `PREDICTOR_SYMBOL` in its place."""

    likelihood: SymbolicLikelihood
    expr: sp.Expr
    log_density: sp.Expr
    constraints: tuple[sp.Expr, ...]  # The density is defined only where none of these is negative.

    @cached_property
    def indices(self) -> list[int]:
        """The indices in θ of the predictor's parameters: the linear ones, then the nonlinear ones."""
        return self.linear_indices + self.nonlinear_indices

    @cached_property
    def linear_indices(self) -> list[int]:
        return _find_linear_indices(self.likelihood, self.expr)

    @cached_property
    def nonlinear_indices(self) -> list[int]:
        return [index for index in self.likelihood.get_indices(self.expr) if index not in self.linear_indices]

    @cached_property
    def compute_value(self) -> BatchFunction:
        return self.compile_expressions([self.expr])

    @cached_property
    def compute_basis(self) -> BatchFunction:
        """Gives the predictor where the linear parameters are zero, then the coefficient of each of them."""
        symbols = [self.likelihood.coordinates[index] for index in self.linear_indices]
        offset = self.expr.xreplace(dict.fromkeys(symbols, sp.S.Zero))
        return self.compile_expressions([offset, *map(self.expr.diff, symbols)])

    @cached_property
    def compute_jacobian(self) -> BatchFunction:
        """Gives the derivative by each of `indices`."""
        expr = stabilize_expression(self.expr)
        return self.compile_expressions([expr.diff(self.likelihood.coordinates[index]) for index in self.indices])

    def compute_log_density(self, values: FloatArray, theta: FloatArray, data: Sequence[FloatArray]) -> FloatArray:
        """Return each row's log-density where the predictor takes `values`, with −∞ where it is undefined."""
        log_density, *constraints = self._log_density_function(values, *theta, *data)
        for constraint in constraints:
            log_density = np.where(constraint >= 0, log_density, -np.inf)
        return np.fmax(log_density + np.zeros_like(values), -np.inf)

    def compile_expressions(self, expressions: list[sp.Expr]) -> BatchFunction:
        """Return a function of (points, data), whose outputs broadcast to one entry for each point and data row."""
        function = generate_numpy_function(self._arguments, [stabilize_expression(expr) for expr in expressions])
        return lambda points, data: function(*points.T[:, :, None], *data)

    @property
    def _arguments(self) -> list[sp.Symbol]:
        return [*self.likelihood.coordinates, *self.likelihood.sources]

    @cached_property
    def _log_density_function(self) -> Callable[..., list[FloatArray]]:
        return generate_numpy_function(
            [PREDICTOR_SYMBOL, *self._arguments],
            [guard_all_products(stabilize_expression(self.log_density)), *map(stabilize_expression, self.constraints)],
        )


@lru_cache(maxsize=256)
def find_predictors(likelihood: SymbolicLikelihood) -> tuple[Predictor, ...]:
    """Return the predictors of the likelihood's first nonlinear argument that varies by row, outermost first.

    The argument itself is one. If no parameter enters it linearly, and it is a monotone link function of an
    expression that some do enter linearly, as in exp(a + A·g(x, c)), then that expression is another.
    """
    for expr in _find_arguments(likelihood):
        outer = _create_predictor(likelihood, expr)
        if not outer.nonlinear_indices:
            continue
        inner_expr: sp.Expr | None = expr
        while inner_expr is not None and not _find_linear_indices(likelihood, inner_expr):
            inner_expr = _remove_link(likelihood, inner_expr)
        if inner_expr is None or inner_expr == expr:
            return (outer,)
        return (outer, _create_predictor(likelihood, inner_expr))
    return ()


def _find_arguments(likelihood: SymbolicLikelihood) -> Iterator[sp.Expr]:
    """Yield the expressions in parameters and columns through which the density depends on the row."""
    if likelihood.factor is None:
        arguments = sorted(_find_operands(likelihood), key=sp.count_ops, reverse=True)
    else:
        all_arguments = likelihood.factor.arguments
        arguments = [_remove_shared_parameters(likelihood, argument, all_arguments) for argument in all_arguments]
    for argument in arguments:
        is_row_dependent = likelihood.has_column(argument) and not argument.has(likelihood.observed)
        if is_row_dependent and likelihood.get_indices(argument):
            yield argument


def _find_operands(likelihood: SymbolicLikelihood) -> Iterator[sp.Expr]:
    """Yield what each term of a custom log-density adds to the observed variable, or multiplies it by."""
    for term in sp.Add.make_args(likelihood.log_density):
        for node in sp.preorder_traversal(term):
            if (node.is_Add or node.is_Mul) and node.has(likelihood.observed):
                yield node.as_independent(likelihood.observed, as_Add=node.is_Add)[0]


def _remove_shared_parameters(
    likelihood: SymbolicLikelihood, argument: sp.Expr, all_arguments: tuple[sp.Expr, ...]
) -> sp.Expr:
    """Drop an operand that is a dispersion parameter: k in Gamma(k, k/f), or h in Uniform(f − h, f + h)."""
    if not (argument.is_Add or argument.is_Mul):
        return argument
    others = [other for other in all_arguments if other != argument]
    kept = []
    for operand in argument.args:
        is_shared = operand.free_symbols and any(other.has(*operand.free_symbols) for other in others)
        is_common_term = argument.is_Add and any(other.has(argument) or operand in other.args for other in others)
        if likelihood.has_column(operand) or not is_shared or is_common_term:
            kept.append(operand)
    return argument.func(*kept)


def _remove_link(likelihood: SymbolicLikelihood, expr: sp.Expr) -> sp.Expr | None:
    """Return u if `expr` is a monotone function of u that has no parameters of its own."""
    operands = [operand for operand in expr.args if likelihood.get_indices(operand)]
    is_even_power = expr.is_Pow and expr.exp.is_even
    if len(operands) != 1 or is_even_power or isinstance(expr, NON_MONOTONE_FUNCTIONS):
        return None
    return operands[0] if likelihood.has_column(operands[0]) else None


def _create_predictor(likelihood: SymbolicLikelihood, expr: sp.Expr) -> Predictor:
    if likelihood.factor is None:
        return Predictor(likelihood, expr, likelihood.log_density.subs(expr, PREDICTOR_SYMBOL), ())
    arguments = tuple(argument.subs(expr, PREDICTOR_SYMBOL) for argument in likelihood.factor.arguments)
    factor = replace(likelihood.factor, arguments=arguments)
    relations = [relation for relation in factor.requirements if relation.has(PREDICTOR_SYMBOL)]
    constraints = tuple(relation.gts - relation.lts for relation in relations)
    return Predictor(likelihood, expr, factor.build_log_density(likelihood.observed), constraints)


def _find_linear_indices(likelihood: SymbolicLikelihood, expr: sp.Expr) -> list[int]:
    """Return a maximal set of coordinates in which `expr` is jointly affine, preferring the outermost."""
    nodes = [expr]
    for node in nodes:  # The list grows, so this is a breadth-first traversal.
        nodes.extend(node.args)
    linear_symbols: set[sp.Symbol] = set()
    for symbol in dict.fromkeys(node for node in nodes if node in likelihood.coordinates):
        if is_affine(expr, linear_symbols | {symbol}):
            linear_symbols.add(symbol)
    return likelihood.get_indices(sp.Tuple(*linear_symbols))
