"""The gradient matrix and the blocks of the Hessian of softmax regression.

Each class k has a logit z[i, k] that is linear in its own column of the weights. By the chain rule the gradient is XᵀR
and the block of the classes k and l is −XᵀSX, where R and −S hold the derivatives of a row's log-density in its logits.
"""

from dataclasses import replace

import sympy as sp

from mlemap.derive.builders import create_empty_derivation
from mlemap.derive.linear.derivatives import (
    Derivatives,
    add_prior_term,
    append_likelihood_steps,
    build_derivatives,
    simplify_derivative,
)
from mlemap.derive.linear.design import Design, build_diagonal, build_matrix
from mlemap.derive.linear.linear_predictor import Coefficient, LinearPredictor
from mlemap.derive.linear.prior_derivatives import PriorDerivatives, differentiate_prior
from mlemap.derive.problem import EstimationProblem
from mlemap.model import Model
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.collection import drop_constant_terms
from mlemap.symbolic.algebra.differentiation import differentiate
from mlemap.symbolic.algebra.matrices import build_matrix_entry
from mlemap.symbolic.array_nodes import Level, Softmax
from mlemap.symbolic.block_nodes import BlockDiagonal, HessianBlock, RowMatrix, Stack
from mlemap.symbolic.label_nodes import LabelIndicator
from mlemap.symbolic.nodes import Dot, Gradient, Row, build_reduction
from mlemap.symbolic.symbols import create_index_symbol
from mlemap.symbolic.traversal import depends_on, find_subexpressions, mask_subexpressions
from mlemap.symbolic.unevaluated import UnevaluatedMul, UnevaluatedNeg, UnevaluatedTranspose


def derive_softmax_derivatives(problem: EstimationProblem) -> Derivatives | None:
    """Derive the derivatives, or return None unless the likelihood's argument is a softmax of linear logits."""
    regression = SoftmaxRegression.from_problem(problem)
    return None if regression is None else regression.derive_derivatives()


class SoftmaxRegression:
    """The symbols of a softmax regression, and the derivatives of one row's log-density in its logits."""

    @classmethod
    def from_problem(cls, problem: EstimationProblem) -> SoftmaxRegression | None:
        model = problem.model
        if len(model.observations) > 1 or not isinstance(model.likelihood.arguments[0], Softmax):
            return None
        predictor = _match_logits(model.likelihood.arguments[0].args[0], model)
        return None if predictor is None else cls(problem, predictor)

    def __init__(self, problem: EstimationProblem, predictor: LinearPredictor) -> None:
        model = problem.model
        class_dimension = model.parameters[predictor.names[0]].dimensions[-1]
        self.class_index = class_dimension.index
        self.design = design = Design(problem, predictor, sp.Tuple(self.class_index, 1, class_dimension.size))
        self.other_class, self._summed_class = (
            create_index_symbol(design.generate_name(*names)) for names in (("l", "h"), ("m", "c"))
        )
        self.logits = sp.IndexedBase(design.generate_name("z", "eta"), real=True)
        design.definitions[self._select_entry(self.logits)] = design.row_product
        self.probabilities = Softmax(Row(self.logits[model.i], class_dimension.size))
        self.means = sp.IndexedBase(design.generate_name("mu", "P"), real=True)
        mean_definition = build_matrix_entry(self.probabilities, self.class_index, sp.S.One)
        design.definitions[self._select_entry(self.means)] = self._rename_summed_classes(mean_definition)

        factor = replace(model.likelihood.factors[0], arguments=(self.probabilities,))
        self.density = self._rename_summed_classes(factor.build_density(model.likelihood.variable))
        log_density = self._rename_summed_classes(factor.build_log_density(model.likelihood.variable))
        self.log_density = drop_constant_terms(log_density, [self.logits])
        first = Assumptions().get_normal_form(differentiate(self.log_density, self._select_entry(self.logits)))
        second = differentiate(first, self.logits[model.i, self.other_class])
        self.score = self._name_indicators(self._express_in_means(first))
        self.curvature = self._express_in_means(-Assumptions().get_normal_form(second))

    def derive_derivatives(self) -> Derivatives:
        """Return the derivatives of the log-posterior. Raise `NoClosedForm` if a prior has a kink."""
        design = self.design
        matrix, weights = design.matrix, design.weights
        priors = self._differentiate_priors()
        gradient = self._build_likelihood_gradient()
        curvatures = design.define_matrix(
            build_diagonal(self.curvature, design.row_limit), (matrix.rows,) * 2, "S", "R"
        )
        hessian = UnevaluatedNeg(UnevaluatedMul(UnevaluatedTranspose(matrix), curvatures, matrix))

        derivation = create_empty_derivation(wrt=weights, given=design.problem.given, where=design.definitions)
        derivation = design.append_stacking_step(derivation)
        derivation, log_likelihood = append_likelihood_steps(derivation, design, self.density, self.log_density)
        column, other_column = (design.select_class(weights, index) for index in (self.class_index, self.other_class))
        outer_product = UnevaluatedMul(self.curvature, design.row, UnevaluatedTranspose(design.row))
        derivation = (
            derivation.start(Gradient(log_likelihood, column))
            .equals(build_reduction(sp.Sum, UnevaluatedMul(self.score, design.row), design.row_limit), "the chain rule")
            .start(Gradient(log_likelihood, weights))
            .equals(gradient, "one column for each class")
            .start(HessianBlock(log_likelihood, column, other_column))
            .equals(UnevaluatedNeg(build_reduction(sp.Sum, outer_product, design.row_limit)), "the chain rule, twice")
            .equals(hessian, "write the sum as a product")
        )
        for prior in priors:
            derivation = prior.append_steps(derivation)
        return build_derivatives(design, derivation, (gradient, hessian), self._stack_prior_derivatives(priors))

    def build_gradient(self) -> sp.MatrixExpr:
        """Return the gradient of the log-posterior without deriving it. Raise `NoClosedForm` if a prior has a kink."""
        prior_gradient, _ = self._stack_prior_derivatives(self._differentiate_priors())
        return self.design.expand_abbreviations(add_prior_term(self._build_likelihood_gradient(), prior_gradient))

    def _differentiate_priors(self) -> list[PriorDerivatives]:
        coefficients = self.design.predictor.coefficients
        return [differentiate_prior(self.design, coefficient, self.other_class) for coefficient in coefficients]

    def _build_likelihood_gradient(self) -> sp.Expr:
        scores = build_matrix(self.score, self.design.row_limit, self.design.class_limit)
        return UnevaluatedMul(UnevaluatedTranspose(self.design.matrix), scores)

    def _select_entry(self, array: sp.IndexedBase) -> sp.Indexed:
        return array[self.design.row_limit[0], self.class_index]

    def _rename_summed_classes(self, expr: sp.Expr) -> sp.Expr:
        """Return `expr` with a readable index in each innermost sum."""
        sums = [total for total in find_subexpressions(expr, sp.Sum) if not total.function.has(sp.Sum)]
        renamed_sums = {
            total: total.xreplace({total.limits[0][0]: self._summed_class})
            for total in sums
            if total.limits[0][0] != self.class_index
        }
        return expr.xreplace(renamed_sums)

    def _express_in_means(self, derivative: sp.Expr) -> sp.Expr:
        """Return `derivative`, which is in normal form, with each softmax replaced by its mean μ."""
        row_index = self.design.row_limit[0]
        replacements = {}
        for index in (self.class_index, self.other_class):
            exponential = sp.exp(self.logits[row_index, index])
            normalizer = Assumptions().get_normal_form(exponential / build_matrix_entry(self.probabilities, index, 1))
            replacements[exponential] = self.means[row_index, index] * normalizer
        in_means = derivative.subs(replacements)
        masked, originals = mask_subexpressions(in_means, find_subexpressions(in_means, sp.Sum, sp.KroneckerDelta))
        simplified = simplify_derivative(masked, self.means[row_index, self.other_class])
        return self._rename_summed_classes(simplified.xreplace(originals))

    def _name_indicators(self, score: sp.Expr) -> sp.Expr:
        """Return `score` with the indicator of each row's class as an entry of the one-hot matrix Y."""
        for indicator in find_subexpressions(score, LabelIndicator, sp.KroneckerDelta):
            if indicator.has(Level):
                entry = self._select_entry(sp.IndexedBase(self.design.generate_name("Y", "T"), real=True))
                self.design.definitions[entry] = LabelIndicator(*indicator.args)
                score = score.xreplace({indicator: entry})
        return score

    def _stack_prior_derivatives(self, priors: list[PriorDerivatives]) -> tuple[sp.Expr, sp.Expr]:
        design = self.design
        size = design.weights.rows
        if all(prior.log_prior == 0 for prior in priors):
            return sp.ZeroMatrix(*design.weights.shape), sp.ZeroMatrix(size, size)
        if design.is_stacked:
            columns = RowMatrix(Stack(*(prior.gradient for prior in priors)), design.class_limit)
            return sp.Transpose(columns), BlockDiagonal(*(prior.hessian for prior in priors))
        index = design.problem.model.j
        entry = build_matrix_entry(priors[0].gradient, index, sp.S.One)
        return build_matrix(entry, sp.Tuple(index, 1, size), design.class_limit), priors[0].hessian


def _match_logits(logits: sp.MatrixExpr, model: Model) -> LinearPredictor | None:
    """Return one class's linear predictor if each parameter occurs in one term of `logits`, as b or as X[i] @ W."""
    parameters = [parameter.symbol for parameter in model.parameters.values()]
    coefficients = []
    for term in logits.args if isinstance(logits, sp.MatAdd) else [logits]:
        slope, factors = term.as_coeff_matrices() if isinstance(term, sp.MatMul) else (sp.S.One, [term])
        match factors:
            case [sp.MatrixSymbol(name=name)] if name in model.parameters:
                coefficients.append(Coefficient(name, slope, model.parameters[name].symbol))
            case [sp.Transpose(arg=sp.MatrixSymbol(name=name)), Row() as row] if name in model.parameters:
                dot_product = Dot(row.args[0], sp.IndexedBase(name, real=True), row.rows)
                coefficients.append(Coefficient(name, slope, dot_product))
            case _:
                return None
        if depends_on(slope, parameters):
            return None
    predictor = LinearPredictor.from_coefficients(sp.S.Zero, coefficients)
    prior_arguments = sp.Tuple(*(prior.arguments for prior in model.priors.values()))
    is_hierarchical = depends_on(prior_arguments, [model.parameters[name].symbol for name in predictor.names])
    return None if is_hierarchical or len(set(predictor.names)) < len(coefficients) else predictor
