"""The steps from the Fisher information to its inverse, the Cramér–Rao bound, and to the Jeffreys prior."""

from dataclasses import dataclass, field

import sympy as sp

from mlemap.derive.sampling_theory.formulas import factor_formula
from mlemap.proof import latex
from mlemap.proof.steps import Line
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.matrix_nodes import PositiveDefinite
from mlemap.symbolic.relations import build_positivity_condition
from mlemap.symbolic.traversal import depends_on, find_subexpressions
from mlemap.symbolic.unevaluated import (
    UnevaluatedDeterminant,
    UnevaluatedDiv,
    UnevaluatedPow,
    build_unevaluated_product,
)

MAX_INVERTED_SIZE = 3  # A larger block of coupled parameters keeps its inverse and its determinant unevaluated.


@dataclass
class Bounds:
    """The inverse and the Jeffreys prior, which are None for a singular matrix, and the lines that derive them."""

    inverse: sp.Basic | None = None
    jeffreys_prior: sp.Expr | None = None
    lines: list[Line] = field(default_factory=list)
    conditions: list[sp.Rel] = field(default_factory=list)


def derive_bounds(symbols: sp.Matrix, values: sp.Matrix, parameters: list[sp.Expr], assumptions: Assumptions) -> Bounds:
    """Invert the matrix of scalar `values`, whose entries the derivation calls `symbols`, block by block."""
    blocks = [sorted(block) for block in values.connected_components()]
    if not all(_has_short_inverse(values.extract(block, block), parameters) for block in blocks):
        matrix = sp.ImmutableMatrix(values)
        return Bounds(sp.Inverse(matrix), sp.sqrt(sp.Determinant(matrix)))
    value_by_symbol = dict(zip(symbols, values, strict=True))
    bounds = Bounds()
    inverse = sp.zeros(values.rows)
    written_determinants, determinant = [], sp.S.One
    for block in blocks:
        named_block = symbols.extract(block, block)
        named_determinant = named_block.det(method="laplace")
        block_determinant = factor_formula(named_determinant.xreplace(value_by_symbol), assumptions)
        if assumptions.is_zero(block_determinant):
            return Bounds(lines=[Line(named_determinant), Line(sp.S.Zero, "equal", "the determinant")])
        written_determinants.append(named_determinant)
        determinant *= block_determinant
        cofactors = named_block.adjugate(method="laplace") if len(block) > 1 else sp.ones(1)
        for row, position in enumerate(block):
            for column, other_position in enumerate(block[row:], start=row):
                entry = factor_formula(
                    cofactors[row, column].xreplace(value_by_symbol) / block_determinant, assumptions
                )
                inverse[position, other_position] = inverse[other_position, position] = entry
                names = dict.fromkeys((parameters[position], parameters[other_position]))
                reason = f"the entry of $I^{{-1}}$ for {_format_names(list(names))}"
                bounds.lines += [
                    Line(UnevaluatedDiv(cofactors[row, column], named_determinant)),
                    Line(entry, "equal", reason),
                ]
    bounds.inverse = sp.ImmutableMatrix(inverse)
    _append_jeffreys_lines(bounds, written_determinants, determinant, parameters, assumptions)
    return bounds


def _has_short_inverse(block: sp.Matrix, parameters: list[sp.Expr]) -> bool:
    """Return whether `block` is small, and couples no parameters through sums over the rows that depend on them."""
    has_varying_sums = any(depends_on(total, parameters) for total in block.atoms(sp.Sum))
    return block.rows == 1 or (block.rows <= MAX_INVERTED_SIZE and not has_varying_sums)


def derive_block_bounds(
    symbols: list[list[sp.Expr]], blocks: list[list[sp.Expr]], parameters: list[sp.Expr], assumptions: Assumptions
) -> Bounds:
    """Invert a matrix of `blocks`, in which one parameter is a vector. Only a block-diagonal one is simplified."""
    size = len(blocks)
    off_diagonal = [blocks[row][column] for row in range(size) for column in range(size) if row != column]
    if not all(block == 0 or (block.is_Matrix and block.is_ZeroMatrix) for block in off_diagonal):
        matrix = build_block_matrix(blocks)
        return Bounds(sp.Inverse(matrix), sp.sqrt(sp.Determinant(matrix)))
    bounds = Bounds()
    inverse = [list(row) for row in blocks]
    written_determinants, determinant = [], sp.S.One
    for position, parameter in enumerate(parameters):
        symbol, block = symbols[position][position], blocks[position][position]
        if block.is_Matrix:
            coefficient, product = block.as_coeff_mmul()
            inverse[position][position] = sp.MatMul(1 / coefficient, sp.Inverse(product)).doit(
                deep=False, inv_expand=False
            )
            bounds.conditions.append(PositiveDefinite.build_condition(product))
            written_determinants.append(UnevaluatedDeterminant(symbol))
            determinant *= coefficient**block.rows * sp.Determinant(product)
        else:
            inverse[position][position] = 1 / block
            written_determinants.append(symbol)
            determinant *= block
        reason = f"the block of $I^{{-1}}$ for {_format_names([parameter])}"
        bounds.lines += [
            Line(UnevaluatedPow(symbol, sp.S.NegativeOne)),
            Line(inverse[position][position], "equal", reason),
        ]
    bounds.inverse = build_block_matrix(inverse)
    _append_jeffreys_lines(bounds, written_determinants, determinant, parameters, assumptions)
    return bounds


def build_block_matrix(blocks: list[list[sp.Expr]]) -> sp.MatrixExpr:
    """Return the matrix made of `blocks`, of which a scalar is 1 × 1."""
    if len(blocks) == 1:
        return blocks[0][0]
    return sp.BlockMatrix(
        [[block if block.is_Matrix else sp.ImmutableMatrix([[block]]) for block in row] for row in blocks]
    )


def _append_jeffreys_lines(
    bounds: Bounds,
    written_determinants: list[sp.Expr],
    determinant: sp.Expr,
    parameters: list[sp.Expr],
    assumptions: Assumptions,
) -> None:
    """Take the root of `determinant`, without the factors that are free of `parameters`."""
    root = sp.S.One
    unsigned_factors = {True: sp.S.One, False: sp.S.One}  # By whether they depend on the parameters.
    for factor in sp.Mul.make_args(determinant):
        base, exponent = factor.as_base_exp()
        is_dependent = depends_on(factor, parameters)
        if not assumptions.is_positive(base) and not find_subexpressions(base, sp.Determinant):
            unsigned_factors[is_dependent] *= factor
        elif is_dependent:
            root *= base ** (exponent / 2)
    if unsigned_factors[False].could_extract_minus_sign():  # The determinant is positive, so the signs cancel.
        unsigned_factors = {is_dependent: -factor for is_dependent, factor in unsigned_factors.items()}
    bounds.conditions += [build_positivity_condition(factor) for factor in unsigned_factors.values() if factor != 1]
    bounds.jeffreys_prior = sp.powsimp(root, combine="exp") * sp.sqrt(unsigned_factors[True])
    bounds.lines += [
        Line(UnevaluatedPow(build_unevaluated_product(*written_determinants), sp.S.Half)),
        Line(bounds.jeffreys_prior, "proportional", r"the Jeffreys prior, $\sqrt{\det I}$"),
    ]


def _format_names(parameters: list[sp.Expr]) -> str:
    return " and ".join(f"${latex(parameter)}$" for parameter in parameters)
