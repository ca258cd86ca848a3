"""Write Gaussian kernels and their normalizing constants as the lines of a derivation, in a textbook's order."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import sympy as sp

from mlemap.derive.builders import Definitions, build_difference, create_empty_derivation, expand_definitions
from mlemap.derive.multivariate.gaussian_model import Density, GaussianModel
from mlemap.model.dimensions import Dimension
from mlemap.proof import Derivation, latex
from mlemap.symbolic.nodes import build_reduction
from mlemap.symbolic.relations import build_equation
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import depends_on, get_free_names
from mlemap.symbolic.unevaluated import (
    UnevaluatedDeterminant,
    UnevaluatedDiv,
    UnevaluatedMul,
    UnevaluatedNeg,
    UnevaluatedPow,
    UnevaluatedTrace,
    UnevaluatedTranspose,
    build_unevaluated_log,
    build_unevaluated_product,
    build_unevaluated_sum,
)

_TWO = sp.S(2)


class Form(NamedTuple):
    """The term −½ `scale` · `body` of a log-density."""

    scale: sp.Expr
    body: sp.Expr


@dataclass(frozen=True)
class KernelPart:
    """The factor det(`matrix`)^`weight` · exp(Σ `forms`), for each index of `dimension`.

    `is_covariance` says that `weight` is written with a leading minus sign.
    """

    forms: tuple[Form, ...] = ()
    dimension: Dimension | None = None
    matrix: sp.MatrixExpr | None = None
    weight: sp.Expr = sp.S.Zero
    is_covariance: bool = True


def write_difference(vector: sp.Expr, center: sp.Expr) -> sp.Expr:
    return vector if center.is_Matrix and center.is_ZeroMatrix else build_difference(vector, center)


def write_product(*factors: sp.Expr) -> sp.Expr:
    """Return the product of `factors`, without the identity matrices."""
    return build_unevaluated_product(*(factor for factor in factors if not isinstance(factor, sp.Identity)))


def write_quadratic_form(residual: sp.Expr, precision: sp.MatrixExpr) -> sp.Expr:
    return write_product(UnevaluatedTranspose(residual), precision, residual)


def write_outer_product(residual: sp.Expr, scale: sp.Expr = sp.S.One) -> sp.Expr:
    """The product is nested, so that SymPy does not distribute a numeric `scale` over one factor only."""
    product = UnevaluatedMul(residual, UnevaluatedTranspose(residual))
    return product if scale == 1 else UnevaluatedMul(scale, product)


def write_trace(precision: sp.MatrixExpr, scatter: sp.Expr) -> sp.Expr:
    return UnevaluatedTrace(precision if isinstance(scatter, sp.Identity) else write_product(precision, scatter))


def reduce_over(reduction_type: type, term: sp.Expr, dimension: Dimension | None) -> sp.Expr:
    """Return the `Sum` or `Product` of `term` over `dimension`, or `term` if that is None."""
    return term if dimension is None else build_reduction(reduction_type, term, dimension.index_range)


def build_kernel_part(gaussian: GaussianModel, density: Density) -> KernelPart:
    """Return the kernel of `density`, for one index of its dimension. The likelihood is at the level of its row."""
    kernel = density.kernel
    if kernel.residual is None:
        form = Form(kernel.scale, write_trace(kernel.precision, kernel.scatter))
    else:
        form = Form(kernel.scale, write_quadratic_form(kernel.residual, kernel.precision))
    matrix = gaussian.matrix
    if density is gaussian.likelihood:
        form = Form(*map(gaussian.restore_label, form))
        matrix = None if matrix is None else gaussian.restore_label(matrix)
    return KernelPart((form,), None, matrix, kernel.determinant_weight, isinstance(kernel.precision, sp.Inverse))


def build_joint_parts(gaussian: GaussianModel, densities: Iterable[Density]) -> list[KernelPart]:
    """Return the kernel of each of `densities`, over its whole dimension."""
    return [replace(build_kernel_part(gaussian, density), dimension=density.dimension) for density in densities]


def write_log_kernel(parts: Iterable[KernelPart], sign: int = 1) -> sp.Expr:
    """Return `sign` times the logarithm of the product of `parts`."""
    terms = []
    for part in _hoist_determinants(parts):
        if part.dimension and part.weight != 0:
            summand = write_log_kernel([replace(part, dimension=None)], sign)
            terms.append(reduce_over(sp.Sum, summand, part.dimension))
            continue
        if part.weight != 0:
            log_determinant = build_unevaluated_log(UnevaluatedDeterminant(part.matrix))
            is_negative = part.is_covariance == (sign > 0)
            terms.append(_write_half(2 * part.weight * (-1 if part.is_covariance else 1), log_determinant, is_negative))
        for scale, body in part.forms:
            if part.dimension and depends_on(scale, [part.dimension.index]):
                scale, body = sp.S.One, build_unevaluated_product(scale, body)
            terms.append(_write_half(scale, reduce_over(sp.Sum, body, part.dimension), is_negative=sign > 0))
    return build_unevaluated_sum(*terms)


def write_kernel(parts: Iterable[KernelPart]) -> sp.Expr:
    """Return the product of `parts`."""
    factors = []
    exponent_parts = []
    indexed_factors = []
    for part in _hoist_determinants(parts):
        if part.dimension and part.weight != 0:
            factor = write_kernel([replace(part, dimension=None)])
            indexed_factors.append(reduce_over(sp.Product, factor, part.dimension))
            continue
        if part.weight != 0:
            magnitude = UnevaluatedDiv(2 * part.weight * (-1 if part.is_covariance else 1), _TWO)
            exponent = UnevaluatedNeg(magnitude) if part.is_covariance else magnitude
            factors.append(UnevaluatedPow(UnevaluatedDeterminant(part.matrix), exponent))
        if part.forms:
            exponent_parts.append(replace(part, weight=sp.S.Zero))
    if exponent_parts:
        factors.append(sp.exp(write_log_kernel(exponent_parts), evaluate=False))
    return build_unevaluated_product(*factors, *indexed_factors)


def collect_powers(log_constant: sp.Expr, definitions: Definitions) -> dict[sp.Expr, sp.Expr]:
    """Return the exponent of each base of exp(`log_constant`). `definitions` are expanded in the powers of 2 and π."""
    exponents: dict[sp.Expr, sp.Expr] = defaultdict(lambda: sp.S.Zero)
    for term in sp.Add.make_args(sp.expand_mul(log_constant, deep=False)):
        for part in sp.Add.make_args(sp.expand_mul(sp.expand_log(term, deep=True) if term.has(sp.pi) else term)):
            exponent, logarithm = part.as_independent(sp.log, sp.loggamma, as_Add=False)
            if exponent != 0:
                exponents[_exponentiate_terms(logarithm)] += exponent
    for base in exponents:
        if base.is_number:
            exponents[base] = expand_definitions(exponents[base], definitions)
        exponents[base] = sp.factor_terms(sp.expand(exponents[base]))
    if exponents[_TWO] == exponents[sp.pi]:
        exponents[2 * sp.pi] = exponents.pop(_TWO)
        del exponents[sp.pi]
    return {base: exponent for base, exponent in exponents.items() if exponent != 0}


def write_constant(
    log_constant: sp.Expr, definitions: Definitions | None = None, last_base: tuple[sp.Expr, sp.Expr] | None = None
) -> sp.Expr:
    """Return exp(`log_constant`) as powers of numbers, followed by a fraction for each other kind of base.

    `last_base` is a placeholder among the bases, and the expression that is written for it at the end.
    """
    powers = collect_powers(log_constant, definitions or {})
    last_factors = [] if last_base is None else [UnevaluatedPow(last_base[1], powers.pop(last_base[0]))]
    factors = [UnevaluatedPow(base, exponent) for base, exponent in powers.items() if _is_number_without_gamma(base)]
    groups = sp.sift([base for base in powers if not _is_number_without_gamma(base)], _get_base_rank)
    for rank in sorted(groups):
        below, above = sp.sift(groups[rank], lambda base: powers[base].could_extract_minus_sign(), binary=True)
        if not above:
            factors += [_write_power(base, powers[base]) for base in below]
            continue
        if rank == 0 and len(above) == len(below) == 1 and powers[above[0]] == -powers[below[0]]:
            factors.append(_write_power(UnevaluatedDiv(*above, *below), powers[above[0]]))
            continue
        numerator = build_unevaluated_product(*(_write_power(base, powers[base]) for base in above))
        denominator = build_unevaluated_product(*(_write_power(base, -powers[base]) for base in below))
        factors.append(UnevaluatedDiv(numerator, denominator) if below else numerator)
    return build_unevaluated_product(*factors, *last_factors)


def write_density(gaussian: GaussianModel, density: Density) -> sp.Expr:
    """Return `density` with its normalizing constant, for one index of its dimension."""
    constant = density.kernel.constant
    if density is gaussian.likelihood:
        constant = gaussian.restore_label(constant)
    return build_unevaluated_product(write_constant(constant), write_kernel([build_kernel_part(gaussian, density)]))


def write_joint_probability(gaussian: GaussianModel) -> sp.Expr:
    """Return the priors times the likelihood, which comes last so that it needs no parentheses."""
    return build_unevaluated_product(
        *(
            reduce_over(sp.Product, density.probability, density.dimension)
            for density in (*gaussian.priors, gaussian.likelihood)
        )
    )


def define_densities(
    gaussian: GaussianModel,
    definitions: Definitions,
    conditions: Sequence[sp.Rel] = (),
    *,
    prior_reason: str = "the prior",
    includes_logs: bool = False,
) -> Derivation:
    """Return a derivation with the assumptions of `gaussian`, and the steps that define each of its densities."""
    given = [*gaussian.given, *conditions]
    derivation = create_empty_derivation(wrt=list(gaussian.variables), given=given, where=definitions)
    for density in gaussian.densities:
        reason = "the density of one observation" if density is gaussian.likelihood else prior_reason
        literals = [
            f"${latex(build_equation(symbol, value))}$"
            for symbol, value in gaussian.literals.items()
            if sp.Tuple(*density.factor.arguments).has(symbol) and (symbol.is_Matrix or density is gaussian.likelihood)
        ]
        probability = density.probability
        derivation = derivation.start(probability).equals(
            write_density(gaussian, density), f"{reason}, with {', '.join(literals)}" if literals else reason
        )
        if includes_logs:
            log_kernel = write_log_kernel([build_kernel_part(gaussian, density)])
            derivation = derivation.start(build_unevaluated_log(probability))
            derivation = derivation.up_to_constant(log_kernel, "the rules of logarithms")
    return derivation


def drop_unused_definitions(derivation: Derivation) -> Derivation:
    """Return `derivation` without the definitions that no line, assumption or kept definition refers to."""
    used_names = get_free_names(sp.Tuple(*(line.expr for line in derivation.lines), *derivation.given))
    trimmed = derivation.with_lines(derivation.lines)
    for symbol, value in reversed(derivation.where.items()):
        if get_symbol_name(symbol) in used_names:
            used_names |= get_free_names(value)
        else:
            del trimmed.where[symbol]
    return trimmed


def _hoist_determinants(parts: Iterable[KernelPart]) -> Iterable[KernelPart]:
    """Move each determinant out of a product over an index that it is free of."""
    for part in parts:
        if part.dimension and part.weight != 0 and not depends_on(part.matrix, [part.dimension.index]):
            yield replace(part, forms=(), dimension=None, weight=part.weight * part.dimension.size)
            yield replace(part, weight=sp.S.Zero)
        else:
            yield part


def _write_half(scale: sp.Expr, body: sp.Expr, is_negative: bool) -> sp.Expr:
    coefficient = UnevaluatedDiv(scale, _TWO) if scale.is_Add else scale / 2
    term = body if coefficient == 1 else UnevaluatedMul(coefficient, body)  # Nested, as in `write_outer_product`.
    return UnevaluatedNeg(term) if is_negative else term


def _exponentiate_terms(logarithm: sp.Expr) -> sp.Expr:
    if isinstance(logarithm, sp.Sum):
        return build_reduction(sp.Product, _exponentiate_terms(logarithm.function), *logarithm.limits)
    (argument,) = logarithm.args
    return sp.gamma(argument, evaluate=False) if isinstance(logarithm, sp.loggamma) else argument


def _is_number_without_gamma(base: sp.Expr) -> bool:
    return base.is_number and not base.has(sp.gamma)


def _get_base_rank(base: sp.Expr) -> int:
    """Scalars precede determinants, and gamma functions come last."""
    if base.has(sp.gamma):
        return 2
    return int(base.has(sp.Determinant))


def _write_power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    if isinstance(base, sp.Determinant):
        base = UnevaluatedDeterminant(base.arg)
    if exponent == -1:
        return UnevaluatedDiv(sp.S.One, base)
    return (
        base
        if exponent == 1
        else UnevaluatedPow(base, UnevaluatedDiv(sp.S.One, _TWO) if exponent * 2 == 1 else exponent)
    )
