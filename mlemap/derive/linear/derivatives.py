"""The result that holds a gradient and a Hessian, and the parts of its derivation that every family shares."""

from dataclasses import dataclass

import sympy as sp

from mlemap.derive.linear.design import Design
from mlemap.derive.results import DerivedResult, ExpressionFormatter, require_verified_steps
from mlemap.errors import NoClosedForm
from mlemap.model import Model
from mlemap.proof import Derivation, Probability
from mlemap.symbolic.matrix_nodes import PositiveDefinite
from mlemap.symbolic.nodes import build_reduction
from mlemap.symbolic.traversal import find_subexpressions, substitute
from mlemap.symbolic.unevaluated import (
    build_unevaluated_log,
    build_unevaluated_sum,
)


@dataclass(frozen=True, repr=False)
class Derivatives(DerivedResult):
    """The first two derivatives of the log-posterior, which is the log-likelihood if every prior is flat.

    Attributes
    ----------
    coefficients : sympy.MatrixExpr
        The variables, in the order of the rows of `gradient`.
    gradient, hessian : sympy.MatrixExpr
        The derivatives, in the model's own symbols. For a softmax, `hessian` is the block of the classes k and l.
    derivation : Derivation
        The verified steps from the densities.
    """

    coefficients: sp.MatrixExpr
    gradient: sp.MatrixExpr
    hessian: sp.MatrixExpr
    derivation: Derivation
    _summary_parts: tuple[str, sp.Expr, sp.Expr]  # The function's name, and its derivatives in the defined symbols.

    def format_summary(self, format_expression: ExpressionFormatter, /) -> str:
        function_name, gradient, hessian = self._summary_parts
        verb = "is" if self.coefficients.cols == 1 else "has the blocks"
        return (
            f"The gradient of the {function_name} is {format_expression(gradient)},"
            f" and its Hessian {verb} {format_expression(hessian)}."
        )


def build_derivatives(
    design: Design,
    derivation: Derivation,
    likelihood_terms: tuple[sp.Expr, sp.Expr],
    prior_terms: tuple[sp.Expr, sp.Expr],
) -> Derivatives:
    """Return the sums of the likelihood's and the prior's (gradient, Hessian), if `derivation` is verified."""
    gradient, hessian = map(add_prior_term, likelihood_terms, prior_terms, strict=True)
    if not require_verified_steps(derivation).proved:
        raise NoClosedForm("The derivatives agree with the density numerically, but could not be proved.")
    function_name = "log-likelihood" if gradient == likelihood_terms[0] else "log-posterior"
    coefficients, *formulas = map(design.expand_abbreviations, (design.weights, gradient, hessian))
    return Derivatives(coefficients, formulas[0], formulas[1], derivation, (function_name, gradient, hessian))


def build_definiteness_conditions(model: Model) -> list[sp.Rel]:
    """Return the condition that each matrix whose determinant a density contains is positive definite."""
    kernels = sp.Tuple(*(statement.kernel for statement in model.statements))
    return [PositiveDefinite.build_condition(part.arg) for part in find_subexpressions(kernels, sp.Determinant)]


def add_prior_term(likelihood_term: sp.Expr, prior_term: sp.MatrixExpr) -> sp.Expr:
    return likelihood_term if prior_term.is_ZeroMatrix else build_unevaluated_sum(likelihood_term, prior_term)


def append_likelihood_steps(
    derivation: Derivation, design: Design, density: sp.Expr, log_density: sp.Expr
) -> tuple[Derivation, sp.Symbol]:
    """Append the steps from a row's `density` to the log-likelihood ℓ, and return them with the symbol for ℓ."""
    model = design.problem.model
    probability = Probability(substitute(model.likelihood.variable, model.responses), design.weights)
    log_likelihood = sp.Symbol(design.generate_name("ell"), real=True)
    derivation = (
        derivation.start(probability)
        .equals(density, "the density of one observation")
        .start(log_likelihood)
        .equals(build_reduction(sp.Sum, build_unevaluated_log(probability), design.row_limit), "the log-likelihood")
        .up_to_constant(build_reduction(sp.Sum, log_density, design.row_limit), "the rules of logarithms")
    )
    return derivation, log_likelihood


def simplify_derivative(derivative: sp.Expr, mean: sp.Expr) -> sp.Expr:
    """Return `derivative`, factored if that is shorter, with `mean` subtracted in each difference, as in y − μ."""
    factors = []
    for factor in sp.Mul.make_args(min(sp.factor(derivative), derivative, key=sp.count_ops)):
        base, exponent = factor.as_base_exp()
        minuend = base.xreplace({mean: sp.S.Zero})
        is_reversed = base.is_Add and exponent.is_Integer and base.has(mean) and minuend.could_extract_minus_sign()
        factors += [(-1) ** exponent, (-base) ** exponent] if is_reversed else [factor]
    return sp.Mul(*factors)
