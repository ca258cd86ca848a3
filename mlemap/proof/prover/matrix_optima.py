"""Sufficient conditions for a vector, or a positive-definite matrix, to be a global optimizer.

A quadratic with the gradient −P(v − m), for a positive-definite P, has its only maximum at m. For a > 0 and a
positive-definite V, the function −a log det S − a tr(S⁻¹V) has its only maximum over the positive-definite matrices at
S = V: it is a constant plus a Σ (log λ − λ), summed over the eigenvalues λ of S⁻¹V, and each term is greatest at λ = 1.
"""

from collections.abc import Mapping

import sympy as sp

from mlemap.proof.prover.equivalent_objectives import generate_increasing_transforms, is_constant_in
from mlemap.proof.prover.matrix_identities import is_zero_matrix, simplify_matrices
from mlemap.proof.prover.optimality import prove_optimum
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.bounds import get_domain_conditions
from mlemap.symbolic.algebra.definiteness import is_positive_definite
from mlemap.symbolic.algebra.matrix_calculus import UnsupportedDerivativeError, compute_gradient
from mlemap.symbolic.algebra.matrix_polynomials import build_matrix, normalize_matrix
from mlemap.symbolic.algebra.polynomials import collect_coefficients, split_product
from mlemap.symbolic.array_nodes import IndexedMatrix
from mlemap.symbolic.nodes import ArgMax, Optimization, Row
from mlemap.symbolic.traversal import depends_on, substitute

# The names of the lemmas, as they appear in `Step.detail`.
_QUADRATIC_LEMMA = "a concave quadratic"
_LOG_DETERMINANT_LEMMA = "a log-determinant and a trace"


def prove_matrix_optimum(problem: Optimization, value: sp.Basic, assumptions: Assumptions) -> str | None:
    """Return the names of the lemmas that prove `value` to be the optimizer of `problem`, or None.

    The vectors and matrices are maximized out one at a time, each for all values of the remaining variables.
    """
    variables = list(problem.variables)
    coordinates = list(value) if isinstance(value, sp.Tuple) else [value]
    if len(variables) != len(coordinates) or any(depends_on(coordinate, variables) for coordinate in coordinates):
        return None
    if not any(variable.is_Matrix for variable in variables):
        return None
    candidate = dict(zip(variables, coordinates, strict=True))
    domain = [*problem.constraints, *get_domain_conditions(variables, assumptions.relations)]
    outer_assumptions = assumptions.exclude_variables(variables)
    objective = problem.direction * problem.objective
    for transform in generate_increasing_transforms(objective, variables, outer_assumptions.assume_relations(*domain)):
        if lemmas := _prove_joint_maximum(transform, candidate, domain, outer_assumptions):
            return "; ".join(sorted(set(lemmas)))
    return None


def find_negative_hessian(
    objective: sp.Expr, vector: sp.MatrixExpr, assumptions: Assumptions
) -> tuple[sp.MatrixExpr, sp.MatrixExpr] | None:
    """Return (P, b) if the gradient of `objective` is b − P · `vector`, with P and b free of `vector`."""
    try:
        gradient = compute_gradient(objective, vector, assumptions)
    except UnsupportedDerivativeError:
        return None
    terms = assumptions.get_matrix_form(gradient).items()
    slope = {monomial[:-1]: -coefficient for monomial, coefficient in terms if monomial[-1:] == (vector,)}
    intercept = {monomial: coefficient for monomial, coefficient in terms if monomial[-1:] != (vector,)}
    parts = build_matrix(slope, (vector.rows, vector.rows)), build_matrix(intercept, vector.shape)
    return None if depends_on(sp.Tuple(*parts), [vector]) else parts


def _prove_joint_maximum(
    objective: sp.Expr, candidate: Mapping[sp.Expr, sp.Expr], domain: list[sp.Rel], assumptions: Assumptions
) -> list[str]:
    """Return the lemmas that prove `candidate` to maximize `objective`, or an empty list."""
    if not any(variable.is_Matrix for variable in candidate):
        problem = ArgMax(objective, list(candidate), domain)
        lemma_names = prove_optimum(problem, sp.Tuple(*candidate.values()), assumptions)
        return lemma_names.split("; ") if lemma_names else []
    for variable, value in candidate.items():
        if not (variable.is_Matrix and value.is_Matrix and variable.shape == value.shape):
            continue
        other_values = {other: other_value for other, other_value in candidate.items() if other != variable}
        own_domain = [relation for relation in domain if depends_on(relation, [variable])]
        other_domain = [relation for relation in domain if relation not in own_domain]
        outer_assumptions = assumptions.assume_relations(*other_domain)
        if not all(outer_assumptions.decide_condition(substitute(bound, {variable: value})) for bound in own_domain):
            continue
        own_objective = _extract_level_terms(objective, variable)
        if variable.cols == 1 and _is_quadratic_maximizer(own_objective, variable, value, outer_assumptions):
            lemma = _QUADRATIC_LEMMA
        elif _is_log_determinant_maximizer(own_objective, variable, value, own_domain, outer_assumptions):
            lemma = _LOG_DETERMINANT_LEMMA
        else:
            continue
        if not other_values:
            return [lemma]
        profile_objective = substitute(objective, {variable: value})
        if lemmas := _prove_joint_maximum(profile_objective, other_values, other_domain, assumptions):
            return [lemma, *lemmas]
    return []


def _extract_level_terms(objective: sp.Expr, variable: sp.MatrixExpr) -> sp.Expr:
    """Return g(μₖ) if `variable` is μₖ, and `objective` is a constant plus Σₖ g(μₖ). Otherwise return `objective`.

    Such a sum is greatest where each term is. A term with another entry of μ fails the lemmas that follow.
    """
    indices = list(variable.args[0].indices) if isinstance(variable, Row | IndexedMatrix) else []
    if len(indices) != 1 or not indices[0].is_Symbol or depends_on(objective, indices):
        return objective
    terms = [split_product(term, [variable]) for term in sp.Add.make_args(objective) if depends_on(term, [variable])]
    if not all(isinstance(summation, sp.Sum) and summation.variables == indices for _, summation in terms):
        return objective
    if len({summation.limits for _, summation in terms}) != 1:
        return objective
    return sp.Add(*(coefficient * summation.function for coefficient, summation in terms))


def _is_quadratic_maximizer(
    objective: sp.Expr, vector: sp.MatrixExpr, value: sp.MatrixExpr, assumptions: Assumptions
) -> bool:
    parts = find_negative_hessian(objective, vector, assumptions)
    if parts is None:
        return False
    precision, intercept = parts
    if not is_positive_definite(precision, assumptions):
        return False
    residual = sp.MatAdd(intercept, sp.MatMul(-1, precision, value))
    return is_zero_matrix(residual, assumptions) or assumptions.is_zero(normalize_matrix(residual, assumptions))


def _is_log_determinant_maximizer(
    objective: sp.Expr, matrix: sp.MatrixExpr, value: sp.MatrixExpr, domain: list[sp.Rel], assumptions: Assumptions
) -> bool:
    """Match −a log det S − a tr(S⁻¹V) in a covariance S, or a log det S − a tr(SV⁻¹) in a precision S."""
    if not matrix.is_square or not is_positive_definite(value, assumptions):
        return False
    assumptions = assumptions.assume_relations(*domain)
    if not is_positive_definite(matrix, assumptions):
        return False
    log_determinant = sp.log(sp.Determinant(matrix))
    objective = assumptions.get_normal_form(simplify_matrices(objective, assumptions))
    weight = collect_coefficients(objective, [matrix]).get(log_determinant, sp.S.Zero)
    sign = assumptions.get_known_sign(weight)
    if not sign:
        return False
    quotient = sp.MatMul(matrix, sp.Inverse(value)) if sign > 0 else sp.MatMul(sp.Inverse(matrix), value)
    pattern = weight * log_determinant - sign * weight * simplify_matrices(sp.Trace(quotient), assumptions)
    return is_constant_in(objective - pattern, [matrix], assumptions)
