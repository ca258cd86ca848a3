"""Proof that two optimization problems have the same optimizer, for every choice of their undefined functions.

The optimizer is invariant under a strictly increasing transformation of the objective. Each objective is transformed
by logarithms, exponentials and powers, and the results are compared up to an increasing affine map.
"""

from collections.abc import Collection, Iterator, Sequence

import sympy as sp

from mlemap.proof.prover.matrix_identities import simplify_matrices
from mlemap.proof.prover.separable_objectives import find_simplex_interior
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.indicators import extract_indicators
from mlemap.symbolic.algebra.matrices import convert_to_index_notation
from mlemap.symbolic.algebra.polynomials import (
    collect_coefficients,
    combine_terms,
    expand_products,
    factorize_expression,
    multiply_powers,
    split_product,
)
from mlemap.symbolic.nodes import ArgMax, Indicator, Optimization
from mlemap.symbolic.relations import build_greater_than
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import depends_on, find_subexpressions
from mlemap.symbolic.unevaluated import build_unevaluated_log


def have_same_optimizer(left: Optimization, right: Optimization, assumptions: Assumptions) -> bool:
    """Return whether the feasible sets are equal, and one objective is an increasing function of the other."""
    variables = left.variables
    if list(map(get_symbol_name, variables)) != list(map(get_symbol_name, right.variables)):
        return False
    left_objective, left_constraints = convert_to_maximization(left, assumptions)
    right_objective, right_constraints = convert_to_maximization(right, assumptions)
    for premises, conclusions in ((left_constraints, right_constraints), (right_constraints, left_constraints)):
        new_conclusions = [relation for relation in conclusions if relation not in premises]
        if not all(assumptions.assume_relations(*premises).decide_condition(relation) for relation in new_conclusions):
            return False
    assumptions = assumptions.assume_relations(*left_constraints)
    interior = find_simplex_interior(sp.Tuple(left_objective, right_objective), assumptions)
    assumptions = assumptions.assume_relations(*interior)
    for objective, other_objective in ((left_objective, right_objective), (right_objective, left_objective)):
        if not _preserves_log_domain(objective, other_objective, variables, assumptions):
            return False
    if _is_increasing_affine_transform(left_objective, right_objective, variables, assumptions):
        return True  # The other transforms need the sign of each objective, which is slow to search for.
    right_transforms = list(generate_increasing_transforms(right_objective, variables, assumptions))
    return any(
        _is_increasing_affine_transform(left_transform, right_transform, variables, assumptions)
        for left_transform in generate_increasing_transforms(left_objective, variables, assumptions)
        for right_transform in right_transforms
    )


def has_block_optimizers(joint: Optimization, blocks: Sequence[Optimization], assumptions: Assumptions) -> bool:
    """Return whether `joint` optimizes the sum or the product of `blocks`, each of which has its own variables."""
    variables = [variable for block in blocks for variable in block.variables]
    if len(set(map(get_symbol_name, variables))) < len(variables):
        return False
    for block in blocks:
        others = [variable for variable in variables if variable not in block.variables]
        relations = [relation for relation in assumptions.relations if depends_on(relation, block.variables)]
        if depends_on(sp.Tuple(block.objective, *block.constraints, *relations), others):
            return False
    constraints = [constraint for block in blocks for constraint in block.constraints]
    objectives = [block.direction * block.objective for block in blocks]
    combinations = [sp.Add, sp.Mul] if all(map(assumptions.is_positive, objectives)) else [sp.Add]
    return any(
        have_same_optimizer(joint, ArgMax(combine(*objectives), variables, constraints), assumptions)
        for combine in combinations
    )


def convert_to_maximization(problem: Optimization, assumptions: Assumptions) -> tuple[sp.Expr, list[sp.Rel]]:
    """Return the objective, in index notation, and the constraints of an equivalent maximization.

    The indicator factors of a positive objective become constraints, because its maximum lies where they equal 1.
    """
    objective = convert_to_index_notation(simplify_matrices(problem.objective, assumptions))
    constraints = list(problem.constraints)
    if problem.direction > 0 and objective.has(Indicator):
        remainder, conditions = extract_indicators(objective)
        if assumptions.assume_relations(*constraints, *conditions).is_positive(remainder):
            objective = remainder
            constraints += conditions
    return problem.direction * objective, constraints


def generate_increasing_transforms(
    objective: sp.Expr, variables: Collection[sp.Expr], assumptions: Assumptions
) -> Iterator[sp.Expr]:
    """Yield `objective` and increasing functions of it: the inverses of its outer functions, and its logarithm."""
    yield objective
    sign, inner = _strip_affine_transform(objective, variables, assumptions)
    if not sign:
        return
    if isinstance(inner, sp.log | sp.exp):
        yield from generate_increasing_transforms(sign * inner.args[0], variables, assumptions)
    elif inner.is_Pow and not depends_on(inner.exp, variables) and assumptions.get_known_sign(inner.exp):
        base = sp.Abs(inner.base) if inner.exp.is_even else inner.base
        exponent_sign = assumptions.get_known_sign(inner.exp)
        if assumptions.is_positive(base) or (exponent_sign > 0 and assumptions.is_nonnegative(base)):
            yield from generate_increasing_transforms(exponent_sign * sign * base, variables, assumptions)
    if not isinstance(inner, sp.exp) and assumptions.is_positive(inner):
        yield sign * build_unevaluated_log(inner)


def is_constant_in(expr: sp.Expr, variables: Collection[sp.Expr], assumptions: Assumptions) -> bool:
    """Return whether `expr` is provably independent of `variables`."""
    coefficients = collect_coefficients(assumptions.get_normal_form(expr), variables)
    coefficients.pop(sp.S.One, None)
    if all(map(assumptions.is_zero, coefficients.values())):
        return True
    # Fractions may still add up to a constant, as x/(1 + x) + 1/(1 + x) does.
    dependent_terms = expand_products(combine_terms(coefficients))
    if not any(exponent.is_negative for monomial in coefficients for _, exponent in factorize_expression(monomial)):
        return False
    return not any(depends_on(base, variables) for base, _ in factorize_expression(dependent_terms))


def _strip_affine_transform(
    objective: sp.Expr, variables: Collection[sp.Expr], assumptions: Assumptions
) -> tuple[int, sp.Expr]:
    """Write `objective` as offset + scale · inner. Return (sign of scale, inner), with 0 for an unknown sign."""
    dependent_terms = sp.Add(*(term for term in sp.Add.make_args(objective) if depends_on(term, variables)))
    if dependent_terms.is_Add:
        if assumptions.is_positive(-objective):
            return -1, -objective
        return 1, objective
    scale, inner = split_product(dependent_terms, variables)
    return assumptions.get_known_sign(scale), inner


def _preserves_log_domain(
    objective: sp.Expr, other_objective: sp.Expr, variables: Collection[sp.Expr], assumptions: Assumptions
) -> bool:
    """Return whether the arguments of the logarithms in `objective` are nonnegative where `other_objective` is defined.

    Otherwise log u restricts the domain to u > 0, which may exclude the optimum of `other_objective`.
    """
    log_arguments = [
        logarithm.args[0] for logarithm in find_subexpressions(objective, sp.log) if depends_on(logarithm, variables)
    ]
    if all(map(assumptions.is_nonnegative, log_arguments)):
        return True
    other_domain = [
        build_greater_than(logarithm.args[0], 0) for logarithm in find_subexpressions(other_objective, sp.log)
    ]
    return all(map(assumptions.assume_relations(*other_domain).is_nonnegative, log_arguments))


def _is_increasing_affine_transform(
    source: sp.Expr, target: sp.Expr, variables: Collection[sp.Expr], assumptions: Assumptions
) -> bool:
    """Return whether `target` = scale · `source` + offset, with scale > 0."""
    source_coefficients = collect_coefficients(assumptions.get_normal_form(source), variables)
    target_coefficients = collect_coefficients(assumptions.get_normal_form(target), variables)
    shared_monomials = [
        monomial
        for monomial, coefficient in source_coefficients.items()
        if monomial != 1 and monomial in target_coefficients and not assumptions.is_zero(coefficient)
    ]
    if not shared_monomials:
        return set(source_coefficients) | set(target_coefficients) <= {1}
    simplest_monomial = min(shared_monomials, key=lambda monomial: sp.count_ops(source_coefficients[monomial]))
    numerator = target_coefficients[simplest_monomial]
    denominator = source_coefficients[simplest_monomial]
    scale = multiply_powers(factorize_expression(numerator)) / multiply_powers(factorize_expression(denominator))
    if not assumptions.is_positive(scale):
        return False
    return is_constant_in(target - numerator / denominator * source, variables, assumptions)
