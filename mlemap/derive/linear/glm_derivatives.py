"""The gradient and the Hessian of a generalized linear model, in matrix form.

A row's log-density depends on the coefficients only through its linear predictor η. By the chain rule the gradient is
Xᵀr and the Hessian is −XᵀSX, where rᵢ and −Sᵢᵢ are the first two derivatives of that log-density in η.
"""

from dataclasses import replace

import sympy as sp

from mlemap.derive.builders import create_empty_derivation
from mlemap.derive.linear.derivatives import (
    Derivatives,
    append_likelihood_steps,
    build_definiteness_conditions,
    build_derivatives,
    simplify_derivative,
)
from mlemap.derive.linear.design import Design, build_diagonal, build_vector
from mlemap.derive.linear.linear_predictor import LinearPredictor
from mlemap.derive.linear.prior_derivatives import PriorDerivatives, differentiate_prior
from mlemap.derive.problem import EstimationProblem
from mlemap.errors import NoClosedForm
from mlemap.model import Statement
from mlemap.symbolic.algebra.collection import drop_constant_terms
from mlemap.symbolic.algebra.differentiation import differentiate, find_kinks
from mlemap.symbolic.algebra.polynomials import solve_linear
from mlemap.symbolic.block_nodes import BlockDiagonal, Column, Stack
from mlemap.symbolic.matrix_nodes import Hessian
from mlemap.symbolic.nodes import Gradient, build_reduction
from mlemap.symbolic.relations import make_strict
from mlemap.symbolic.traversal import depends_on, find_subexpressions, get_free_names, map_arguments, substitute
from mlemap.symbolic.unevaluated import (
    UnevaluatedMul,
    UnevaluatedNeg,
    UnevaluatedTranspose,
)

_ETA, _LINK = sp.symbols("_eta _link", real=True)  # The linear predictor, and a function of it.


def derive_glm_derivatives(problem: EstimationProblem) -> Derivatives:
    """Derive the derivatives in the coefficients of the linear predictor. Raise `NoClosedForm` if there is none."""
    predictor, statement = _extract_linear_predictor(problem)
    design = Design(problem, predictor)
    weights = design.weights
    log_density = drop_constant_terms(sp.expand_log(statement.log_kernel), [_ETA])
    if find_kinks(log_density, _ETA) or depends_on(sp.Tuple(statement.support.lo, statement.support.hi), [_ETA]):
        raise NoClosedForm(f"The log-density of {problem.model.likelihood} is not smooth, so it has no Hessian.")
    priors = [differentiate_prior(design, coefficient) for coefficient in predictor.coefficients]

    row_values = {_ETA: design.row_product, **problem.model.responses}
    score, curvature = (substitute(formula, row_values) for formula in _differentiate_row(design, statement))
    scores = build_vector(score, design.row_limit)
    if not all(isinstance(column.args[0], sp.Indexed) for column in find_subexpressions(scores, Column)):
        score = _define_column(design, score, "r", "e", "g")
        scores = Column(score, design.row_limit)
    curvatures = design.define_matrix(build_diagonal(curvature, design.row_limit), (scores.rows,) * 2, "S", "R", "W")
    gradient = UnevaluatedMul(UnevaluatedTranspose(design.matrix), scores)
    hessian = UnevaluatedNeg(UnevaluatedMul(UnevaluatedTranspose(design.matrix), curvatures, design.matrix))

    row = design.row
    outer_products = build_reduction(
        sp.Sum, UnevaluatedMul(curvature, row, UnevaluatedTranspose(row)), design.row_limit
    )
    requirements = [make_strict(relation) for relation in statement.requirements if relation.has(_ETA)]
    given = [substitute(bound, row_values) for bound in requirements if not problem.assumptions.decide_condition(bound)]
    given += [relation for relation in problem.given if not _restricts_predictor(relation, design)]
    given += build_definiteness_conditions(problem.model)
    derivation = create_empty_derivation(wrt=weights, given=given, where=design.definitions)
    derivation, log_likelihood = append_likelihood_steps(
        design.append_stacking_step(derivation),
        design,
        substitute(statement.kernel, row_values),
        substitute(log_density, row_values),
    )
    derivation = (
        derivation.start(Gradient(log_likelihood, weights))
        .equals(build_reduction(sp.Sum, UnevaluatedMul(score, row), design.row_limit), "the chain rule")
        .equals(gradient, "write the sum as a product")
        .start(Hessian(log_likelihood, weights))
        .equals(UnevaluatedNeg(outer_products), "the chain rule, twice")
        .equals(hessian, "write the sum as a product")
    )
    for prior in priors:
        derivation = prior.append_steps(derivation)
    return build_derivatives(design, derivation, (gradient, hessian), _stack_prior_derivatives(design, priors))


def _extract_linear_predictor(problem: EstimationProblem) -> tuple[LinearPredictor, Statement]:
    """Return the linear predictor, without an offset, and the likelihood with `_ETA` in its place."""
    model = problem.model
    error = NoClosedForm(
        "The gradient in matrix form needs one observed variable whose distribution depends on the coefficients through"
        f" one linear predictor, such as X[i] @ w or a + b*t[i]; got {'; '.join(map(str, model.observations))}."
    )
    if len(model.observations) > 1 or not model.likelihood.index or model.likelihood.variable.is_Matrix:
        raise error
    likelihood = model.likelihood
    candidates = (LinearPredictor.from_expression(part, model) for part in _find_scalar_parts(likelihood.arguments))
    predictor = next((candidate for candidate in candidates if candidate and _has_covariate(candidate)), None)
    if predictor is None:
        raise error
    if all(coefficient.slope.could_extract_minus_sign() for coefficient in predictor.coefficients):
        predictor = _negate_slopes(predictor)  # SymPy stores 1/exp(η) as exp(−η).
    linear_part = sp.Add(*(coefficient.slope * coefficient.term for coefficient in predictor.coefficients))
    zeros = {coefficient.term: sp.S.Zero for coefficient in predictor.coefficients}

    def replace_predictor(expr: sp.Basic) -> sp.Basic:
        if isinstance(expr, sp.Expr) and not expr.is_Matrix and LinearPredictor.from_expression(expr, model):
            offset = expr.xreplace(zeros)
            multiple = sp.cancel((expr - offset) / linear_part)
            if not depends_on(multiple, problem.variables):
                return offset + multiple * _ETA
        return map_arguments(replace_predictor, expr)

    replacements = {argument: replace_predictor(argument) for argument in likelihood.arguments}
    statement = replace(likelihood, factors=tuple(part.substitute_symbols(replacements) for part in likelihood.factors))
    coefficients = [model.parameters[name].symbol for name in predictor.names]
    others = [parameter.symbol for name, parameter in model.parameters.items() if name not in predictor.names]
    prior_arguments = [prior.arguments for prior in model.priors.values()]
    are_dispersions = all(other.is_Symbol and other.is_positive for other in others)
    if depends_on(sp.Tuple(statement.arguments, *prior_arguments), coefficients) or not are_dispersions:
        raise error
    return replace(predictor, offset=sp.S.Zero), statement


def _restricts_predictor(relation: sp.Rel, design: Design) -> bool:
    """Return whether `relation` is about the linear predictor in the model's own terms, such as a + b·t[i] > 0."""
    return relation.has(design.row_limit[0]) and not get_free_names(relation).isdisjoint(design.predictor.names)


def _find_scalar_parts(expr: sp.Basic) -> list[sp.Expr]:
    """Return the scalar subexpressions of `expr`, outermost first."""
    return [part for part in find_subexpressions(expr, sp.Expr) if not part.is_Matrix]


def _has_covariate(predictor: LinearPredictor) -> bool:
    return not all(coefficient.is_intercept for coefficient in predictor.coefficients)


def _negate_slopes(predictor: LinearPredictor) -> LinearPredictor:
    coefficients = tuple(replace(coefficient, slope=-coefficient.slope) for coefficient in predictor.coefficients)
    return replace(predictor, coefficients=coefficients)


def _differentiate_row(design: Design, statement: Statement) -> tuple[sp.Expr, sp.Expr]:
    """Return the first and minus the second derivative of a row's log-density in `_ETA`, in terms of its mean μ.

    If the derivative of μ is not a function of μ alone, as for the probit, it gets a name too.
    """
    mean_function = _find_mean_function(statement)
    if mean_function is None:
        score = differentiate(statement.log_kernel, _ETA)
        return simplify_derivative(score, _ETA), simplify_derivative(-differentiate(score, _ETA), _ETA)
    mean = _define_column(design, mean_function, "mu", "m", "nu")
    (factor,) = statement.factors
    log_density = factor.substitute_symbols({mean_function: mean, 1 / mean_function: 1 / mean}).build_log_density(
        statement.variable
    )
    first_in_mean = differentiate(log_density, mean)
    mean_slope = differentiate(mean_function, _ETA)
    slope = _express_in_mean(mean_slope, mean_function, mean)
    if slope is not None:
        score = simplify_derivative(first_in_mean * slope, mean)
        return score, simplify_derivative(-differentiate(score, mean) * slope, mean)

    slope = _define_column(design, mean_slope, "phi", "g", "h")
    log_slope_derivative = sp.cancel(differentiate(mean_slope, _ETA) / mean_slope)
    score = _define_column(design, slope * simplify_derivative(first_in_mean, mean), "r", "e", "u")
    return score, slope**2 * -differentiate(first_in_mean, mean) - log_slope_derivative * score


def _find_mean_function(statement: Statement) -> sp.Expr | None:
    """Return the family's one argument that is a nonlinear function of η, or exp(η) for a rate such as k/exp(η)."""
    arguments = [argument for argument in statement.arguments if argument.has(_ETA)]
    is_one_family = len(statement.factors) == 1 and len(statement.factors[0].components) == 1
    if not is_one_family or statement.factors[0].family.is_custom or len(arguments) > 1:
        return None
    (argument,) = arguments
    _, function = argument.as_independent(_ETA, as_Add=False)
    if isinstance(function, sp.exp) and differentiate(function.exp, _ETA) == -1:
        return 1 / function
    return argument if differentiate(argument, _ETA).has(_ETA) else None


def _express_in_mean(expr: sp.Expr, mean_function: sp.Expr, mean: sp.Indexed) -> sp.Expr | None:
    """Return `expr` with `mean` in place of η, by solving `mean_function` for its outermost function, or else None."""
    link = next((part for part in find_subexpressions(mean_function, sp.Function) if part.has(_ETA)), _ETA)
    equation, _ = sp.fraction(sp.together(mean_function.xreplace({link: _LINK}) - mean))
    link_value = solve_linear(equation, _LINK)
    result = None if link_value is None else expr.xreplace({link: link_value})
    return None if result is None or result.has(_ETA) else result


def _define_column(design: Design, entry: sp.Expr, *preferred_names: str) -> sp.Indexed:
    """Return the entry in row i of a new vector, and record its definition."""
    symbol = sp.IndexedBase(design.generate_name(*preferred_names), real=True)[design.row_limit[0]]
    design.definitions[symbol] = substitute(entry, {_ETA: design.row_product})
    return symbol


def _stack_prior_derivatives(design: Design, priors: list[PriorDerivatives]) -> tuple[sp.Expr, sp.Expr]:
    size = design.weights.rows
    if all(prior.log_prior == 0 for prior in priors):
        return sp.ZeroMatrix(size, 1), sp.ZeroMatrix(size, size)
    if not design.is_stacked:
        return priors[0].gradient, priors[0].hessian
    return Stack(*(prior.gradient for prior in priors)), BlockDiagonal(*(prior.hessian for prior in priors))
