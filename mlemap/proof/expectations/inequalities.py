"""True inequalities between the averages in a claim, which the prover may then assume.

Jensen's inequality, E[φ(u)] ≥ φ(E[u]), is instantiated only after φ is shown to be convex on an interval that holds u.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, combinations_with_replacement

import sympy as sp

from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.differentiation import differentiate
from mlemap.symbolic.algebra.signs import NONNEGATIVE, POSITIVE
from mlemap.symbolic.expectations.facts import Names, find_random_entries
from mlemap.symbolic.nodes import sigmoid
from mlemap.symbolic.random_nodes import Covariance, DensityExpectation, Expectation, Variance
from mlemap.symbolic.relations import build_greater_than
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import depends_on, get_free_names, substitute
from mlemap.symbolic.unevaluated import build_unevaluated_log

_REAL_ARGUMENT = sp.Symbol("_argument", real=True)
_POSITIVE_ARGUMENT = sp.Symbol("_argument", positive=True)


def generate_inequalities(
    averages: Sequence[sp.Expr], densities: Sequence[sp.Expr], random_names: Names, assumptions: Assumptions
) -> Iterator[sp.Rel]:
    """Yield inequalities about `averages`, each a `Moment` or a `DensityExpectation`. `densities` are positive."""
    operands = [average.args[0] for average in averages]
    assumptions = assumptions.assume_relations(*(build_greater_than(density, 0) for density in densities))
    expectations = [average.args[0] for average in averages if isinstance(average, Expectation)]
    differences = [first - second for first, second in combinations(expectations, 2)]
    differences += [
        bound.gts - bound.lts for bound in assumptions.relations if find_random_entries(bound, random_names)
    ]
    for difference in differences:  # Expectation is monotone.
        yield from _generate_sign_bounds(Expectation(difference), assumptions)
    for average in averages:
        if isinstance(average, Expectation):
            yield from _generate_jensen_bounds(Expectation, average.args[0], operands, random_names, assumptions)
        elif isinstance(average, DensityExpectation):
            yield from _generate_density_bounds(average, operands, densities, assumptions)
        else:
            for first, second in combinations_with_replacement(average.args, 2):
                if first == second:
                    yield build_greater_than(Variance(first), 0, strict=False)
                else:
                    product = Variance(first) * Variance(second)
                    yield build_greater_than(product, Covariance(first, second) ** 2, strict=False)


def _generate_sign_bounds(average: sp.Expr, assumptions: Assumptions) -> Iterator[sp.Rel]:
    for direction in (1, -1):
        signs = assumptions.get_signs(direction * average.args[0])
        if signs <= NONNEGATIVE:
            yield build_greater_than(direction * average, 0, strict=signs == POSITIVE)


def _generate_density_bounds(
    average: DensityExpectation, operands: list[sp.Expr], densities: Sequence[sp.Expr], assumptions: Assumptions
) -> Iterator[sp.Rel]:
    """Yield Jensen's inequality for the operand, and for log(p / q) with each other density p: Gibbs' inequality."""

    def build_average(operand: sp.Expr) -> sp.Expr:
        return DensityExpectation(operand, average.density, average.bound_variables)

    names = frozenset(map(get_symbol_name, average.bound_variables))
    yield from _generate_jensen_bounds(build_average, average.args[0], operands, names, assumptions)
    for density in densities:
        if density != average.density and depends_on(density, average.bound_variables):
            ratio = density / average.density
            log_of_average = build_unevaluated_log(build_average(ratio))
            yield build_greater_than(log_of_average, build_average(build_unevaluated_log(ratio)), strict=False)


def _generate_jensen_bounds(
    build_average: Callable[[sp.Expr], sp.Expr],
    operand: sp.Expr,
    other_operands: list[sp.Expr],
    random_names: Names,
    assumptions: Assumptions,
) -> Iterator[sp.Rel]:
    """Yield the sign of the average of `operand`, and Jensen's inequality for each way to write it as φ(u)."""
    average = build_average(operand)
    yield from _generate_sign_bounds(average, assumptions)
    for inner in dict.fromkeys([*other_operands, *_generate_arithmetic_operands(operand)]):
        if inner == operand or not find_random_entries(inner, random_names):
            continue
        inner_signs = assumptions.get_signs(inner)
        argument = _POSITIVE_ARGUMENT if inner_signs <= NONNEGATIVE else _REAL_ARGUMENT
        function = operand.subs(inner.args[0] if isinstance(inner, sp.Abs) else inner, argument)
        if get_free_names(function) & random_names:
            function = substitute(operand, {inner: argument})
        if get_free_names(function) & random_names or not function.has(argument):
            continue
        if not assumptions.is_zero(substitute(function, {argument: inner}) - operand):
            continue
        if curvature := _find_curvature(function, argument, 0 in inner_signs, assumptions):
            gap = average - substitute(function, {argument: build_average(inner)})
            yield build_greater_than(curvature * gap, 0, strict=False)


def _generate_arithmetic_operands(expr: sp.Expr) -> Iterator[sp.Expr]:
    """Yield the subexpressions of `expr`, without entering a sum over an index or an array entry."""
    if expr.is_Add or expr.is_Mul or expr.is_Pow or expr.is_Function or isinstance(expr, sp.Max | sp.Min):
        for argument in expr.args:
            if isinstance(argument, sp.Expr) and not argument.is_Matrix:
                yield argument
                yield from _generate_arithmetic_operands(argument)


def _find_curvature(function: sp.Expr, argument: sp.Symbol, may_be_zero: bool, assumptions: Assumptions) -> int:
    """Return 1 if `function` is convex on the range of `argument`, -1 if it is concave, and 0 if neither is shown."""
    if isinstance(function, sp.Abs | sp.Max | sp.Min):
        slopes = [differentiate(operand, argument) for operand in function.args]
        if any(slope.has(argument) for slope in slopes) or not all(
            part.is_polynomial(argument) for part in function.args
        ):
            return 0
        return -1 if isinstance(function, sp.Min) else 1
    if not _is_smooth(function, argument, may_be_zero, assumptions):
        return 0
    second_derivative = differentiate(differentiate(function, argument), argument)
    if assumptions.is_zero(second_derivative):
        return 0
    return next((sign for sign in (1, -1) if assumptions.is_nonnegative(sign * second_derivative)), 0)


def _is_smooth(function: sp.Expr, argument: sp.Symbol, may_be_zero: bool, assumptions: Assumptions) -> bool:
    """Return whether `function` is twice differentiable inside the range of `argument`, and continuous on all of it."""
    if not function.has(argument) or function == argument:
        return True
    if not all(_is_smooth(operand, argument, may_be_zero, assumptions) for operand in function.args):
        return False
    if function.is_Add or function.is_Mul or isinstance(function, sp.exp | sp.cosh | sigmoid):
        return True
    if function.is_Pow and function.exp.is_Integer and function.exp > 0:
        return True
    if not (function.is_Pow or isinstance(function, sp.log)) or not assumptions.is_positive(function.args[0]):
        return False
    is_root = function.is_Pow and not function.exp.has(argument) and assumptions.is_positive(function.exp)
    return not may_be_zero or is_root or assumptions.is_positive(substitute(function.args[0], {argument: 0}))
