"""Read a log-density in a vector or a matrix as a log-determinant plus a quadratic form or a trace.

The same reading of a family's own density tells which arguments give it a required kernel, so no result here depends
on the name of a family.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import sympy as sp

from mlemap.model.domains import Domain
from mlemap.model.factors import Factor
from mlemap.model.vector_families import VECTOR_FAMILIES, build_array
from mlemap.symbolic.algebra.polynomials import solve_linear
from mlemap.symbolic.nodes import Scalar
from mlemap.symbolic.traversal import depends_on


@dataclass(frozen=True)
class LogKernel:
    """The log-density `constant` + `determinant_weight` · log det M − ½ `scale` · q, where M is the unknown matrix.

    q is rᵀPr for the `residual` r and the `precision` P, or else tr(PB) for the `scatter` B.
    """

    constant: sp.Expr
    determinant_weight: sp.Expr
    scale: sp.Expr
    precision: sp.MatrixExpr
    residual: sp.MatrixExpr | None = None
    scatter: sp.MatrixExpr | None = None


def read_log_kernel(
    log_density: sp.Expr, matrix: sp.MatrixExpr | None, variables: Sequence[sp.Expr]
) -> LogKernel | None:
    """Return `log_density` as a `LogKernel` in the unknown `matrix`, or None if `variables` enter it otherwise."""
    constants = []
    determinant_weight = sp.S.Zero
    kernels = []
    for term in sp.Add.make_args(log_density):
        coefficient, function = term.as_independent(sp.Determinant, sp.Trace, Scalar, as_Add=False)
        if isinstance(function, Scalar | sp.Trace):
            kernels.append(_read_form(-2 * coefficient, function, matrix))
            continue
        determinant, exponent = function.args[0].as_base_exp() if isinstance(function, sp.log) else (None, None)
        if not isinstance(determinant, sp.Determinant):
            constants.append(term)
            continue
        coefficient *= exponent
        scale, base = split_scale(determinant.arg)
        log_numerator, log_denominator = (sp.expand_log(sp.log(part)) for part in scale.as_numer_denom())
        constants.append(coefficient * base.rows * (log_numerator - log_denominator))
        if isinstance(base, sp.Inverse):
            coefficient, base = -coefficient, base.arg
        if base == matrix:
            determinant_weight += coefficient
        elif not base.is_Identity:
            constants.append(coefficient * sp.log(sp.Determinant(base)))
    if len(kernels) != 1 or kernels[0] is None:
        return None
    kernel = replace(kernels[0], constant=sp.Add(*constants), determinant_weight=determinant_weight)
    fixed_parts = [kernel.constant, kernel.determinant_weight, kernel.scale]
    if kernel.scatter is not None:
        fixed_parts.append(kernel.scatter)
    if matrix not in (kernel.precision, invert_matrix(kernel.precision)):
        fixed_parts.append(kernel.precision)
    return None if depends_on(sp.Tuple(*fixed_parts), variables) else kernel


def split_scale(matrix: sp.MatrixExpr) -> tuple[sp.Expr, sp.MatrixExpr]:
    """Return the scalar factor of `matrix` and the rest, with the inverse of a multiple or of an inverse simplified."""
    scale, product = matrix.doit().as_coeff_mmul()
    return scale, product.args[0] if len(product.args) == 1 else product


def invert_matrix(matrix: sp.MatrixExpr) -> sp.MatrixExpr:
    return sp.Inverse(matrix).doit()


def find_center(residual: sp.MatrixExpr, vector: sp.MatrixExpr) -> sp.MatrixExpr | None:
    """Return c if `residual` is `vector` − c or c − `vector`, and otherwise None."""
    candidates = (sp.MatAdd(vector, sp.MatMul(sign, residual)).doit() for sign in (1, -1))
    return next((center for center in candidates if not depends_on(center, [vector])), None)


def match_vector_family(vector: sp.MatrixExpr, center: sp.MatrixExpr, precision: sp.MatrixExpr) -> Factor | None:
    """Return the family whose kernel in `vector` is exp(−½ (v − `center`)ᵀ `precision` (v − `center`))."""
    for template in _build_templates(Domain.INTERVAL, vector):
        kernel = read_log_kernel(template.build_log_density(vector), None, [vector])
        if kernel is not None and kernel.residual is not None and kernel.scale == 1:
            arguments = {find_center(kernel.residual, vector): center, **_solve_for_matrix(kernel.precision, precision)}
            return replace(template, arguments=tuple(arguments[argument] for argument in template.arguments))
    return None


def match_matrix_family(matrix: sp.MatrixExpr, target: LogKernel) -> Factor | None:
    """Return the family whose kernel in the positive-definite `matrix` is that of `target`, which has a trace."""
    for template in _build_templates(Domain.POSITIVE_DEFINITE, matrix):
        kernel = read_log_kernel(template.build_log_density(matrix), matrix, [matrix])
        if kernel is None or (kernel.precision, kernel.scale) != (target.precision, target.scale):
            continue
        arguments = _solve_for_matrix(kernel.scatter, target.scatter)
        for scalar in (argument for argument in template.arguments if not argument.is_Matrix):
            arguments[scalar] = sp.expand(solve_linear(kernel.determinant_weight - target.determinant_weight, scalar))
        return replace(template, arguments=tuple(arguments[argument] for argument in template.arguments))
    return None


def _read_form(scale: sp.Expr, form: Scalar | sp.Trace, matrix: sp.MatrixExpr | None) -> LogKernel | None:
    match form:
        case Scalar(args=(sp.MatMul(args=(sp.Transpose(arg=transposed), precision, residual)),)) if (
            transposed == residual
        ):
            factor, precision = split_scale(precision)
            return LogKernel(sp.S.Zero, sp.S.Zero, scale * factor, precision, residual=residual)
        case sp.Trace(args=(sp.MatMul(args=(first, second)),)) if matrix is not None:
            precision, scatter = (first, second) if depends_on(first, [matrix]) else (second, first)
            return LogKernel(sp.S.Zero, sp.S.Zero, scale, precision, scatter=scatter.doit())
    return None


def _build_templates(domain: Domain, variable: sp.MatrixExpr) -> list[Factor]:
    """Return each family on `domain`, with a placeholder for each argument."""
    return [
        Factor(
            family,
            tuple(
                build_array(sp.Symbol(f"[{argument.name}]", real=True), argument.rank, variable.rows)
                for argument in family.argument_types
            ),
        )
        for family in VECTOR_FAMILIES.values()
        if family.domain is domain
    ]


def _solve_for_matrix(pattern: sp.MatrixExpr, value: sp.MatrixExpr) -> dict[sp.Expr | None, sp.Expr]:
    """Solve `pattern` = `value`, where `pattern` is a placeholder or its inverse."""
    return {pattern.arg: invert_matrix(value)} if isinstance(pattern, sp.Inverse) else {pattern: value}
