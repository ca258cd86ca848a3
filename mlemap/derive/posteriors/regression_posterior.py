"""The symbols of the posterior of a linear regression, which its derivations share.

With the coefficients integrated out, an unknown noise scale is left with a kernel that is matched to a family.
"""

import sympy as sp

from mlemap.derive.builders import Definitions, build_difference
from mlemap.derive.linear.linear_model import LinearModel
from mlemap.derive.linear.matrix_form import MatrixForm, build_gaussian_kernel
from mlemap.derive.posteriors.density import DensityFormula
from mlemap.derive.posteriors.marginalization import POSTERIOR_SUFFIX, Marginalizer
from mlemap.derive.posteriors.regression_density import RegressionDensityFormula
from mlemap.derive.problem import EstimationProblem
from mlemap.model.statements import Factor
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.block_nodes import OpaqueSymbol
from mlemap.symbolic.relations import build_greater_than, build_positivity_condition
from mlemap.symbolic.unevaluated import (
    UnevaluatedDiv,
    UnevaluatedMul,
    UnevaluatedPow,
    UnevaluatedTranspose,
    build_unevaluated_sum,
    evaluate_operations,
)


class RegressionPosterior:
    """Given the noise, the posterior of the coefficients of a `LinearModel` is N(m, vA⁻¹).

    Here v is the noise variance if that is unknown. Otherwise it is 1, and A includes the noise.
    """

    def __init__(self, linear_model: LinearModel) -> None:
        self.problem = EstimationProblem(linear_model.model)
        self.form = MatrixForm(self.problem, linear_model)
        self.design = self.form.design
        self.weights = self.form.weights
        self.scale_conditions = [] if self.form.scale is None else [self.form.scale]
        self.marginalizer: Marginalizer | None = None
        self._define_posterior()

    def create_formula(
        self, probability: sp.Expr, expression: sp.Expr, definitions: Definitions, families: dict[sp.Expr, Factor]
    ) -> RegressionDensityFormula:
        """Return the formula that `expression` gives for `probability`, under the conditions of the posterior."""
        model = self.problem.model
        if not model.likelihood.index:
            definitions = {model.n: sp.S.One} | definitions
        scale_definitions = self.marginalizer.definitions if self.marginalizer else {}
        scale_conditions = self.marginalizer.conditions if self.marginalizer else []
        return RegressionDensityFormula(
            probability,
            evaluate_operations(expression),
            definitions,
            conditions=[build_positivity_condition(sp.Determinant(self.precision)), *scale_conditions],
            families=families,
            linear_model=self.form.linear_model,
            minimum_residual=self.minimum_residual,
            scalar_formula=DensityFormula(
                probability, sp.S.One, self.design.size_definitions | scale_definitions, scale_conditions
            ),
        )

    def _define_posterior(self) -> None:
        """Define the posterior's precision A, its information vector Am, its mean m, its density, and the minimum Q."""
        form = self.form
        design = self.design
        identity = sp.Identity(self.weights.rows)
        weighted_transpose = (
            design.matrix.T if form.likelihood.matrix is None else design.matrix.T * form.likelihood.matrix
        )
        weighted_transpose *= form.unit_variance / form.likelihood.variance
        precision = weighted_transpose * design.matrix
        self.information_vector = weighted_transpose * form.response
        if form.prior:
            prior_precision = (form.prior.matrix or identity) * (form.unit_variance / form.prior.variance)
            precision += prior_precision
            if form.prior_mean is not None:
                self.information_vector += prior_precision * form.prior_mean
        self.precision = design.define_matrix(precision, identity.shape, "A")
        mean = self.precision**-1 * self.information_vector
        self.posterior_mean = design.define_matrix(mean, self.weights.shape, "m_n")

        self.deviation = build_difference(self.weights, self.posterior_mean)
        self.quadratic_form = UnevaluatedMul(UnevaluatedTranspose(self.deviation), self.precision, self.deviation)
        normalizer = self._build_posterior_normalizer(form.unit_variance)
        self.posterior_density = UnevaluatedMul(normalizer, self._build_kernel(self.quadratic_form))
        self.minimum_residual = OpaqueSymbol(design.generate_name("Q"), real=True)
        self.minimum_definition = {
            self.minimum_residual: evaluate_operations(build_unevaluated_sum(*self._build_squares(self.posterior_mean)))
        }

    def _eliminate_scale(self) -> bool:
        """Normalize the marginal posterior of the scale, and return whether it has a closed form."""
        form = self.form
        model = self.problem.model
        log_kernel = form.build_log_scale_factor(self.weights.rows) - self.minimum_residual / (2 * form.unit_variance)
        form.given.append(build_greater_than(self.minimum_residual, 0, strict=False))
        assumptions = Assumptions([*self.problem.given, form.given[-1]])
        supports = {form.scale: model.parameters[form.scale.name].range.interior}
        taken_names = {*model.symbols, *map(str, self.design.definitions)}
        self.marginalizer = Marginalizer.eliminate_variables(
            log_kernel, supports, assumptions, taken_names, POSTERIOR_SUFFIX
        )
        return self.marginalizer is not None

    def _build_posterior_normalizer(self, variance: sp.Expr) -> sp.Expr:
        power = UnevaluatedPow(2 * sp.pi * variance, self.weights.rows / 2)
        return UnevaluatedDiv(sp.sqrt(sp.Determinant(self.precision)), power)

    def _build_squares(self, weights: sp.MatrixSymbol) -> list[sp.Expr]:
        return self.form.build_squares(self.form.build_residuals(weights), weights, self.form.unit_variance)

    def _build_kernel(self, *squares: sp.Expr) -> sp.Expr:
        return build_gaussian_kernel(*squares, unit_variance=self.form.unit_variance)
