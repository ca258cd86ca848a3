"""Write the likelihood and the prior of a `LinearModel` as Gaussian densities in one vector of coefficients."""

from dataclasses import dataclass, replace

import sympy as sp

from mlemap.derive.builders import build_difference, build_squared_norm
from mlemap.derive.linear.design import Design, build_diagonal, build_vector
from mlemap.derive.linear.linear_model import GaussianPrior, LinearModel, is_declared_normal
from mlemap.derive.linear.linear_predictor import Coefficient
from mlemap.derive.problem import EstimationProblem, describe_density
from mlemap.model.families import NORMAL
from mlemap.model.statements import Factor
from mlemap.proof import Derivation, Probability
from mlemap.symbolic.algebra.matrices import build_matrix_entry
from mlemap.symbolic.block_nodes import BlockDiagonal, Stack
from mlemap.symbolic.matrix_nodes import (
    PositiveDefinite,
    PositiveSemidefinite,
)
from mlemap.symbolic.nodes import build_reduction
from mlemap.symbolic.traversal import substitute
from mlemap.symbolic.unevaluated import (
    UnevaluatedDiv,
    UnevaluatedMul,
    UnevaluatedNeg,
    UnevaluatedPow,
    UnevaluatedTranspose,
    build_unevaluated_product,
    build_unevaluated_sum,
)


@dataclass(frozen=True)
class GaussianFactor:
    """A normal density of `size` entries, whose precision matrix is `matrix` / `variance`. None is the identity."""

    size: sp.Expr
    variance: sp.Expr
    matrix: sp.MatrixExpr | None = None
    root_determinant: sp.Expr = sp.S.One  # Of `matrix`.

    def build_square(self, deviation: sp.Expr, unit_variance: sp.Expr = sp.S.One) -> sp.Expr:
        """Return the squared Mahalanobis norm of `deviation`, times `unit_variance`."""
        if self.matrix is not None:
            square = UnevaluatedMul(UnevaluatedTranspose(deviation), self.matrix, deviation)
        else:
            square = (
                build_squared_norm(deviation) if deviation.has(sp.MatrixExpr) else UnevaluatedPow(deviation, sp.S(2))
            )
        numerator, denominator = (unit_variance / self.variance).as_numer_denom()
        if numerator == 1 and denominator != 1:
            return UnevaluatedDiv(square, denominator)
        return build_unevaluated_product(numerator / denominator, square)

    def build_normalizer(self, unit_variance: sp.Expr = sp.S.One) -> sp.Expr:
        """Return the constant factor of the density, in units in which `unit_variance` is 1."""
        power = UnevaluatedPow(2 * sp.pi * self.variance / unit_variance, -self.size / 2)
        numerator, denominator = self.root_determinant.as_numer_denom()
        normalizer = build_unevaluated_product(power, numerator)
        return normalizer if denominator == 1 else UnevaluatedDiv(normalizer, denominator)


class MatrixForm:
    """The densities of `linear_model` in terms of `design`, which also holds the definitions of their symbols.

    `intercept` is a scalar with a flat prior that stays outside the design matrix, or None.
    """

    def __init__(
        self, problem: EstimationProblem, linear_model: LinearModel, intercept: sp.Symbol | None = None
    ) -> None:
        self.problem = problem
        self.linear_model = linear_model
        self.intercept = intercept
        predictor = linear_model.predictor
        coefficients = tuple(coefficient for coefficient in predictor.coefficients if coefficient.term != intercept)
        self.design = Design(problem, replace(predictor, coefficients=coefficients))
        self.weights = self.design.weights
        self.scale: sp.Symbol = linear_model.scale and linear_model.scale.symbol  # None if the noise is known.
        self.unit_variance = sp.S.One if self.scale is None else linear_model.common_sd**2
        self.variables = [variable for variable in (intercept, self.weights, self.scale) if variable is not None]
        self.given = list(problem.given)
        self.data_symbol = sp.Symbol(self.design.generate_name("D"))
        self._define_likelihood()
        self.prior: GaussianFactor | None = None
        self.prior_mean: sp.MatrixExpr | None = None  # None if it is zero.
        if linear_model.priors and self.design.is_stacked:
            self._define_stacked_prior()
        elif linear_model.priors:
            self.prior, self.prior_mean = self._build_prior_block(coefficients[0])

    @property
    def joint_probability(self) -> sp.Expr:
        """The likelihood times each prior that is not flat, as p(…) symbols."""
        probabilities = [self.likelihood_probability]
        if self.prior:
            probabilities.append(self.prior_probability)
        if self.scale is not None and self.scale.name in self.problem.model.priors:
            probabilities.append(Probability(self.scale))
        return build_unevaluated_product(*probabilities)

    @property
    def likelihood_probability(self) -> Probability:
        return Probability(self.data_symbol, self.variables)

    @property
    def prior_probability(self) -> Probability:
        return Probability(self.weights, [] if self.scale is None else self.scale)

    def build_residuals(self, weights: sp.Expr, intercept: sp.Expr | None = None) -> sp.Expr:
        """Return the responses minus their fitted values. `intercept` is given if the form has one."""
        intercept_terms = [] if intercept is None else [UnevaluatedMul(intercept, sp.OneMatrix(*self.response.shape))]
        return build_difference(self.response, *intercept_terms, UnevaluatedMul(self.design.matrix, weights))

    def build_squares(self, residuals: sp.Expr, weights: sp.Expr, unit_variance: sp.Expr) -> list[sp.Expr]:
        """Return −2 · `unit_variance` times the exponents of the likelihood and, unless it is flat, of the prior."""
        squares = [self.likelihood.build_square(residuals, unit_variance)]
        if self.prior:
            squares.append(self.prior.build_square(_subtract_mean(weights, self.prior_mean), unit_variance))
        return squares

    def build_log_scale_factor(self, extra_size: sp.Expr = sp.S.Zero) -> sp.Expr:
        """Return the terms in `scale` of the log joint density that are outside the exponents.

        Each of `extra_size` integrated coefficients cancels one normalizing constant.
        """
        size = self.likelihood.size + (self.prior.size if self.prior else 0) - extra_size
        log_variance = sp.expand_log(sp.log(self.unit_variance))
        statement = self.problem.model.priors.get(self.scale.name)
        log_prior = sp.S.Zero if statement is None else self.problem.expand_log_density(statement)
        return log_prior - size / 2 * log_variance

    def append_density_steps(self, derivation: Derivation) -> Derivation:
        """Append the steps that stack the model, and write each density as a constant times an exponential."""
        derivation = self._append_prior_stacking_step(self.design.append_stacking_step(derivation))
        residuals = self.build_residuals(self.weights, self.intercept)
        likelihood_square, *prior_squares = self.build_squares(residuals, self.weights, sp.S.One)
        reason = "independent observations"
        if isinstance(self.linear_model.observation, sp.log):
            reason += ", as a density of their logs, which are normal"
        product = build_reduction(sp.Product, self._build_row_density(), self.design.row_limit)
        derivation = (
            derivation.start(self.likelihood_probability)
            .equals(product, reason)
            .equals(_build_density(self.likelihood, likelihood_square), _describe_square(self.likelihood))
        )
        if self.prior:
            derivation = self._append_prior_steps(derivation, self.prior, *prior_squares)
        if self.scale is not None and (statement := self.problem.model.priors.get(self.scale.name)):
            reason = describe_density(statement, statement.normalizing_constant == 1)
            derivation = derivation.start(Probability(self.scale)).equals(self.problem.get_density(statement), reason)
        return derivation

    def _build_row_density(self) -> sp.Expr:
        linear_model = self.linear_model
        mean = self.design.row_product + linear_model.predictor.offset + (self.intercept or 0)
        return Factor(NORMAL, (mean, linear_model.common_sd * linear_model.row_sd)).build_density(self._observation)

    def _append_prior_steps(self, derivation: Derivation, prior: GaussianFactor, square: sp.Expr) -> Derivation:
        derivation = derivation.start(self.prior_probability)
        statement = self.problem.model.priors.get(self.weights.name)
        if statement and is_declared_normal(statement):
            product = build_reduction(sp.Product, statement.kernel, (statement.index, 1, prior.size))
            derivation = derivation.equals(product, "independent weights")
            return derivation.equals(_build_density(prior, square), _describe_square(prior))
        reason = "the prior" if prior.size == self.weights.rows else "the prior, up to a constant factor"
        return derivation.equals(_build_density(prior, square), reason)

    def _append_prior_stacking_step(self, derivation: Derivation) -> Derivation:
        if not self.prior or not self.design.is_stacked:
            return derivation
        squares = []
        for coefficient in self.design.predictor.coefficients:
            if coefficient.name in self.linear_model.priors:
                factor, mean = self._build_prior_block(coefficient)
                deviation = _subtract_mean(self.design.build_block(coefficient), mean)
                squares.append(factor.build_square(deviation, self.unit_variance))
        stacked_square = self.prior.build_square(_subtract_mean(self.weights, self.prior_mean), self.unit_variance)
        return derivation.start(build_unevaluated_sum(*squares)).equals(stacked_square, "stack the priors' exponents")

    def _define_likelihood(self) -> None:
        """Define the responses less any offset, and the weights of the rows."""
        design = self.design
        linear_model = self.linear_model
        model = linear_model.model
        self._observation = substitute(linear_model.observation, model.responses)
        response = self._observation - linear_model.predictor.offset
        self.response = sp.MatrixSymbol(model.likelihood.name, model.n, 1)
        if response != build_matrix_entry(self.response, model.i, sp.S.One):
            definition = build_vector(response, design.row_limit)
            self.response = design.define_matrix(definition, self.response.shape, "z", "u", "r")
        self.likelihood = GaussianFactor(model.n, linear_model.common_sd**2)
        if linear_model.row_sd != 1:
            row_weights = build_diagonal(linear_model.row_sd**-2, design.row_limit)
            self.likelihood = replace(
                self.likelihood,
                matrix=design.define_matrix(row_weights, row_weights.shape, "W", "Omega"),
                root_determinant=1 / build_reduction(sp.Product, linear_model.row_sd, design.row_limit),
            )

    def _build_prior_block(self, coefficient: Coefficient) -> tuple[GaussianFactor, sp.Expr | None]:
        """Return the prior of one coefficient, and its mean, which is None if it is zero."""
        prior: GaussianPrior = self.linear_model.priors[coefficient.name]
        size = coefficient.size
        mean = None if prior.mean == 0 else prior.mean
        if not coefficient.matrix_name:
            return GaussianFactor(size, prior.sd**2), mean
        index = self.problem.model.parameters[coefficient.name].index
        limit = sp.Tuple(index, 1, size)
        if mean is not None and not mean.is_Matrix:
            mean = build_vector(mean, limit)
        if prior.shape is not None:
            self.given.append(
                PositiveDefinite.build_condition(
                    prior.shape**-1 if isinstance(prior.shape, sp.Inverse) else prior.shape
                )
            )
            root_determinant = 1 / sp.sqrt(sp.Determinant(prior.shape))
            if isinstance(prior.shape, sp.Inverse):
                root_determinant = sp.sqrt(sp.Determinant(prior.shape.arg))
            return GaussianFactor(size, prior.sd**2, prior.shape**-1, root_determinant), mean
        common_sd, entry_sd = prior.sd.as_independent(index, as_Add=False)
        if entry_sd == 1:
            return GaussianFactor(size, common_sd**2), mean
        precision = build_diagonal(entry_sd**-2, limit)
        return GaussianFactor(size, common_sd**2, precision, 1 / build_reduction(sp.Product, entry_sd, limit)), mean

    def _define_stacked_prior(self) -> None:
        """Define the stacked prior mean and, unless every prior has one variance, the block-diagonal precision."""
        design = self.design
        means, precisions, factors = [], [], []
        proper_size = self.weights.rows
        for coefficient in design.predictor.coefficients:
            size = coefficient.size
            factor, mean = None, None
            if coefficient.name in self.linear_model.priors:
                factor, mean = self._build_prior_block(coefficient)
                factors.append(factor)
            else:
                proper_size -= size
            zero = sp.ZeroMatrix(size, 1) if coefficient.matrix_name else sp.S.Zero
            means.append(zero if mean is None else mean)
            precisions.append(_build_precision_block(coefficient, factor, self.unit_variance))
        if any(prior.mean != 0 for prior in self.linear_model.priors.values()):
            self.prior_mean = design.define_matrix(Stack(*means), self.weights.shape, "m_0")

        is_proper = proper_size == self.weights.rows
        if not (proper_size - self.weights.rows).is_number:  # The sum of the proper sizes is then the shorter form.
            proper_size = sp.Add(*(factor.size for factor in factors))
        if is_proper and {(factor.variance, factor.matrix) for factor in factors} == {(factors[0].variance, None)}:
            self.prior = GaussianFactor(proper_size, factors[0].variance)
            return
        precision = design.define_matrix(BlockDiagonal(*precisions), (self.weights.rows,) * 2, "Lambda")
        root_determinant = sp.sqrt(sp.Determinant(precision)) if is_proper else sp.S.One
        self.prior = GaussianFactor(proper_size, self.unit_variance, precision, root_determinant)
        self.given.append((PositiveDefinite if is_proper else PositiveSemidefinite).build_condition(precision))


def build_gaussian_kernel(*squares: sp.Expr, unit_variance: sp.Expr = sp.S.One) -> sp.Expr:
    """Return exp(−Σ `squares` / (2 · `unit_variance`)), unevaluated."""
    exponent = UnevaluatedMul(1 / (2 * unit_variance), build_unevaluated_sum(*squares))
    return sp.exp(UnevaluatedNeg(exponent), evaluate=False)


def _build_precision_block(coefficient: Coefficient, prior: GaussianFactor | None, unit_variance: sp.Expr) -> sp.Expr:
    """Return `unit_variance` times the precision of `prior`. That of a flat prior, None, is zero."""
    multiple = sp.S.Zero if prior is None else unit_variance / prior.variance
    if not coefficient.matrix_name:
        return multiple
    if prior is None or prior.matrix is None:
        return multiple * sp.Identity(coefficient.size)
    return multiple * prior.matrix


def _subtract_mean(value: sp.Expr, mean: sp.Expr | None) -> sp.Expr:
    return value if mean is None else build_difference(value, mean)


def _build_density(factor: GaussianFactor, square: sp.Expr) -> sp.Expr:
    return build_unevaluated_product(factor.build_normalizer(), build_gaussian_kernel(square))


def _describe_square(factor: GaussianFactor) -> str:
    if factor.matrix is None:
        return "write the sum of squares as a norm"
    return "write the weighted sum of squares as a quadratic form"
