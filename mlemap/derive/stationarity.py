"""The conditions that an interior optimum satisfies: score equations, and subgradient conditions for an L1 penalty."""

from contextlib import suppress

import sympy as sp

from mlemap.derive.linear.design import build_vector
from mlemap.derive.linear.linear_model import match_gaussian_prior
from mlemap.derive.linear.prior_derivatives import differentiate_vector_prior
from mlemap.derive.linear.softmax_derivatives import SoftmaxRegression
from mlemap.derive.problem import EstimationProblem
from mlemap.errors import NoClosedForm
from mlemap.model import Model, Parameter
from mlemap.symbolic.algebra.collection import build_simplified_sum, collect_terms
from mlemap.symbolic.algebra.differentiation import differentiate
from mlemap.symbolic.algebra.polynomials import combine_terms
from mlemap.symbolic.array_nodes import Level, ListEntry
from mlemap.symbolic.nodes import Dot, sigmoid
from mlemap.symbolic.relations import build_equation
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import find_subexpressions, substitute
from mlemap.symbolic.unevaluated import UnevaluatedMul, evaluate_operations


def build_stationarity_conditions(problem: EstimationProblem) -> tuple[sp.Rel, ...]:
    """Return each parameter's score equation or, for coefficients with an L1 penalty, the subgradient conditions.

    The equation of a vector of coefficients is in matrix form, as is the single one of a softmax regression. Any other
    model with labels or vector observations has none.
    """
    model = problem.model
    with suppress(NoClosedForm):
        if regression := SoftmaxRegression.from_problem(problem):
            return (build_equation(regression.build_gradient(), 0),)
    if not has_scalar_scores(model):
        return ()
    conditions: list[sp.Rel] = []
    for parameter in model.parameters.values():
        if parameter.index == model.j:
            conditions += _build_vector_conditions(problem, parameter)
        elif parameter.index:
            row_log_density = _sum_indexed_log_densities(problem, parameter.index)
            conditions.append(build_equation(_differentiate_log_density(row_log_density, parameter.symbol), 0))
        else:
            conditions.append(build_equation(_compute_scalar_score(problem, parameter.symbol), 0))
    return tuple(map(problem.restore_literals, conditions))


def has_scalar_scores(model: Model) -> bool:
    """Return whether `model` has no label, and its only arrays are columns and the two sides of a dot product."""
    log_kernels = sp.Tuple(*(statement.log_kernel for statement in model.statements))
    vector_names = {get_symbol_name(dot.args[1]) for dot in find_subexpressions(log_kernels, Dot)}
    if log_kernels.has(Level, ListEntry) or (vector_names and len(model.observations) > 1):
        return False
    vector_statements = [statement for statement in model.statements if statement.variable.is_Matrix]
    if not all(statement.name in vector_names and match_gaussian_prior(statement) for statement in vector_statements):
        return False
    indexed_parameters = [parameter for parameter in model.parameters.values() if parameter.dimensions]
    if model.is_basic:
        return True
    return all(parameter.name in vector_names for parameter in indexed_parameters)


def _build_vector_conditions(problem: EstimationProblem, vector: Parameter) -> list[sp.Rel]:
    """Return Xᵀr + ∇ log p(w) = 0, where r holds the rows' scores, or the subgradient conditions of an L1 penalty."""
    model = problem.model
    (dimension,) = vector.dimensions
    prior = model.priors.get(vector.name)
    if prior is not None and prior.variable.is_Matrix:
        gradient = differentiate_vector_prior(prior, prior.variable).gradient
    else:
        prior_gradient, l1_weight = _compute_prior_gradient_and_l1_weight(problem, vector)
        if l1_weight != 0:
            return build_subgradient_conditions(vector.symbol, *compute_gradient_and_l1_weight(problem, vector))
        gradient = build_vector(prior_gradient, sp.Tuple(dimension.index, 1, dimension.size))
    for matrix_row, row_score in _compute_row_scores(problem, vector).items():
        matrix = sp.MatrixSymbol(get_symbol_name(matrix_row), model.n, dimension.size)
        gradient += matrix.T * build_vector(row_score, sp.Tuple(model.i, 1, model.n))
    return [build_equation(gradient, 0)]


def _sum_indexed_log_densities(problem: EstimationProblem, index: sp.Expr) -> sp.Expr:
    """Return the joint log-density of the statements over `index`, for one value of `index`."""
    statements = [statement for statement in problem.model.statements if statement.index == index]
    return sp.Add(*map(problem.expand_log_density, statements))


def _differentiate_log_density(log_density: sp.Expr, variable: sp.Expr) -> sp.Expr:
    """Differentiate `log_density`, treating each dot product as an independent quantity. `variable` may be one."""
    placeholders = {
        dot: sp.IndexedBase(f"_dot{number}", real=True)[dot.args[0].indices]
        for number, dot in enumerate(find_subexpressions(log_density, Dot))
    }
    derivative = differentiate(substitute(log_density, placeholders), placeholders.get(variable, variable))
    replacements = dict.fromkeys(find_subexpressions(derivative, sp.KroneckerDelta), 0)
    replacements |= {placeholder: dot for dot, placeholder in placeholders.items()}
    derivative = substitute(derivative, replacements)
    if derivative.has(sigmoid):
        return sp.factor(derivative)
    return sp.Add(*map(sp.factor_terms, sp.Add.make_args(derivative)))


def _compute_scalar_score(problem: EstimationProblem, variable: sp.Symbol) -> sp.Expr:
    """Return the derivative of the joint log-density with respect to the scalar `variable`."""
    terms = []
    for statement in problem.model.statements:
        derivative = _differentiate_log_density(problem.expand_log_density(statement), variable)
        term = problem.reduce_over_index(sp.Sum, statement, derivative)
        if isinstance(term, sp.Sum):
            term = build_simplified_sum(term.function, *term.limits)
        terms.append(term)
    return sp.Add(*terms)


def _compute_row_scores(problem: EstimationProblem, vector: Parameter) -> dict[sp.Indexed, sp.Expr]:
    """Return the derivative of a row's log-likelihood in each product X[i] @ w of `vector`, by its row X[i]."""
    row_log_likelihood = problem.expand_log_density(problem.model.likelihood)
    return {
        dot.args[0]: _differentiate_log_density(row_log_likelihood, dot)
        for dot in find_subexpressions(row_log_likelihood, Dot)
        if dot.args[1] == vector.symbol.base
    }


def _compute_prior_gradient_and_l1_weight(problem: EstimationProblem, vector: Parameter) -> tuple[sp.Expr, sp.Expr]:
    """Return the derivative in wⱼ of the log-prior without its term −λ|wⱼ|, and that λ."""
    coefficient = vector.symbol
    prior_terms = collect_terms(_sum_indexed_log_densities(problem, problem.model.j), [coefficient])
    l1_weight = -prior_terms.pop(sp.Abs(coefficient), sp.S.Zero)
    return differentiate(combine_terms(prior_terms), coefficient), l1_weight


def compute_gradient_and_l1_weight(problem: EstimationProblem, vector: Parameter) -> tuple[sp.Expr, sp.Expr]:
    """Return the derivative in wⱼ of the joint log-density without its term −λ|wⱼ|, and that λ."""
    model = problem.model
    likelihood_terms = [
        build_simplified_sum(matrix_row.base[model.i, model.j] * row_score, (model.i, 1, model.n))
        for matrix_row, row_score in _compute_row_scores(problem, vector).items()
    ]
    prior_gradient, l1_weight = _compute_prior_gradient_and_l1_weight(problem, vector)
    return sp.Add(*likelihood_terms) + prior_gradient, l1_weight


def build_subgradient_conditions(coefficient: sp.Expr, gradient: sp.Expr, l1_weight: sp.Expr) -> list[sp.Rel]:
    """Return |g| ≤ λ and w·g = λ|w| for the `gradient` g of the smooth part, or g = 0 if `l1_weight` is zero."""
    if l1_weight == 0:
        return [build_equation(gradient, 0)]
    gradient_bound = sp.Le(sp.Abs(gradient, evaluate=False), l1_weight, evaluate=False)
    product = evaluate_operations(UnevaluatedMul(coefficient, gradient))
    complementary_slackness = build_equation(product, l1_weight * sp.Abs(coefficient))
    return [gradient_bound, complementary_slackness]
