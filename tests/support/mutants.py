"""Mutation operators for a line of a derivation: negate, double or drop a subexpression, or transpose a matrix."""

import random

import sympy as sp
from sympy.functions.elementary.piecewise import ExprCondPair

from mlemap.proof import text
from mlemap.symbolic.array_nodes import Level, ListEntry
from mlemap.symbolic.label_nodes import ArrayIntegral, Entries, GroupMember, LabelIndicator
from mlemap.symbolic.nodes import REDUCTION_TYPES, UNDEFINED_FUNCTION_TYPES, Dot, Gradient, Norm, Optimization
from mlemap.symbolic.random_nodes import DensityExpectation, KLDivergence
from mlemap.symbolic.traversal import replace_arguments
from mlemap.symbolic.unevaluated import (
    UnevaluatedAdd,
    UnevaluatedDeterminant,
    UnevaluatedMul,
    UnevaluatedNeg,
    UnevaluatedTrace,
    UnevaluatedTranspose,
)

LEAF_TYPES = (
    LabelIndicator,
    Level,
    ListEntry,
    KLDivergence,
    sp.Symbol,
    sp.Indexed,
    sp.MatrixExpr,
    Dot,
    *UNDEFINED_FUNCTION_TYPES,
)
# The other arguments of these nodes are limits, variables or conditions, which are not mutated.
SINGLE_OPERAND_TYPES = (
    *REDUCTION_TYPES,
    Optimization,
    Norm,
    Gradient,
    sp.Integral,
    sp.Derivative,
    sp.Limit,
    ExprCondPair,
    DensityExpectation,
    ArrayIntegral,
    GroupMember,
)
# SymPy's own nodes reject an operand that is unevaluated.
UNEVALUATED_TYPE_BY_TYPE = {sp.Trace: UnevaluatedTrace, sp.Determinant: UnevaluatedDeterminant}
OPERATOR_BY_KIND = {"sign": UnevaluatedNeg, "double": lambda expr: UnevaluatedMul(sp.S(2), expr)}


def generate_mutants(line):
    """Return one mutant of each applicable kind, by kind. The text of `line` seeds the choice of subexpression."""
    rng = random.Random(text(line))
    paths = [path for path in _generate_paths(line) if _get_subexpression(line, path) != 0]
    if not paths:
        return {}
    parent_by_path = {path: _get_subexpression(line, path[:-1]) for path in paths if path}
    term_paths = [path for path, parent in parent_by_path.items() if isinstance(parent, UnevaluatedAdd | sp.Add)]
    scalar_factor_paths = [
        path
        for path, parent in parent_by_path.items()
        if isinstance(parent, UnevaluatedMul | sp.Mul) and not parent.has(sp.MatrixExpr)
    ]

    mutant_by_kind = {}
    for kind, operator in OPERATOR_BY_KIND.items():
        path = rng.choice(term_paths or paths)
        mutant_by_kind[kind] = _replace_subexpression(line, path, operator(_get_subexpression(line, path)))
    if droppable_paths := term_paths or scalar_factor_paths:
        mutant_by_kind["drop"] = _drop_operand(line, rng.choice(droppable_paths))
    if square_paths := [path for path in paths if _is_square_matrix(_get_subexpression(line, path))]:
        path = rng.choice(square_paths)
        transposed_matrix = UnevaluatedTranspose(_get_subexpression(line, path))
        mutant_by_kind["transpose"] = _replace_subexpression(line, path, transposed_matrix)
    return mutant_by_kind


def _is_square_matrix(expr):
    return expr.is_Matrix and expr.is_square and not expr.is_Identity


def _generate_paths(expr, path=()):
    """Yield the path of each mutable subexpression, as a tuple of argument indices."""
    is_value = isinstance(expr, sp.Expr) and not isinstance(expr, Optimization | sp.IndexedBase | Entries | GroupMember)
    if is_value and expr.is_finite is not False:
        yield path
    if isinstance(expr, LEAF_TYPES):
        return
    operands = expr.args[:1] if isinstance(expr, SINGLE_OPERAND_TYPES) else expr.args
    for index, operand in enumerate(operands):
        is_inverse_exponent = index == 1 and operand == -1 and expr.args[0].has(sp.MatrixExpr)
        if not is_inverse_exponent:
            yield from _generate_paths(operand, (*path, index))


def _get_subexpression(expr, path):
    for index in path:
        expr = expr.args[index]
    return expr


def _replace_subexpression(expr, path, replacement):
    if not path:
        return replacement
    index, *remaining_path = path
    arguments = list(expr.args)
    arguments[index] = _replace_subexpression(arguments[index], remaining_path, replacement)
    if type(expr) in UNEVALUATED_TYPE_BY_TYPE:
        return UNEVALUATED_TYPE_BY_TYPE[type(expr)](*arguments)
    return replace_arguments(expr, arguments)


def _drop_operand(expr, path):
    *parent_path, index = path
    parent = _get_subexpression(expr, parent_path)
    operands = list(parent.args)
    del operands[index]
    replacement = operands[0] if len(operands) == 1 else parent.func(*operands)
    return _replace_subexpression(expr, parent_path, replacement)
