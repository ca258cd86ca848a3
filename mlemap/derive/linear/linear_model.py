"""Identify a model as a linear regression with normal noise and normal or flat priors on the coefficients."""

from dataclasses import dataclass, replace

import sympy as sp

from mlemap.derive.family_matching import match_family
from mlemap.derive.linear.linear_predictor import LinearPredictor
from mlemap.model import Model, Parameter, Range, Statement
from mlemap.model.families import NORMAL
from mlemap.model.vector_families import MULTI_NORMAL
from mlemap.symbolic.array_nodes import Level
from mlemap.symbolic.nodes import Dot
from mlemap.symbolic.traversal import depends_on, find_subexpressions, mask_subexpressions


@dataclass(frozen=True)
class GaussianPrior:
    """A normal prior on a coefficient. Its covariance is `sd`² times `shape`, or times the identity if that is None.

    `mean` is a column vector, or one entry. An entry, like `sd`, may depend on the coefficient's index.
    """

    mean: sp.Expr
    sd: sp.Expr
    shape: sp.MatrixExpr | None = None


@dataclass(frozen=True)
class LinearModel:
    """A normal likelihood whose mean is `predictor`, and whose standard deviation is `common_sd` times `row_sd`."""

    model: Model
    observation: sp.Expr  # The observed variable, or its logarithm if that is what is normal.
    predictor: LinearPredictor
    common_sd: sp.Expr
    row_sd: sp.Expr  # 1 unless the noise differs between the rows.
    priors: dict[str, GaussianPrior]  # By name, for the coefficients whose prior is not flat.

    @classmethod
    def from_model(cls, model: Model, allows_logarithm: bool = False) -> LinearModel | None:
        """Return the linear structure of `model`, or None if it has none.

        With `allows_logarithm`, a log-normal variable counts too. Its density then lacks the Jacobian, 1/y.
        """
        if len(model.observations) != 1 or model.limits:
            return None
        observation = model.likelihood.variable
        normal_arguments = _match_normal_density(model.likelihood)
        if normal_arguments is None and allows_logarithm:
            normal_arguments = _match_normal_logarithm(model.likelihood)
            observation = normal_arguments and sp.log(observation)
        if normal_arguments is None:
            return None
        mean, noise_sd = normal_arguments
        predictor = LinearPredictor.from_expression(mean, model)
        if predictor is None or noise_sd.has(Level):
            return None
        priors = {}
        for name in predictor.names:
            statement = model.priors.get(name)
            if model.parameters[name].range != Range():
                return None
            if statement is None or not depends_on(statement.log_kernel, [statement.variable]):
                continue
            if (prior := match_gaussian_prior(statement)) is None:
                return None
            priors[name] = prior
        common_sd, row_sd = noise_sd.as_independent(model.i, as_Add=False)
        linear_model = cls(model, observation, predictor, common_sd, row_sd, priors)
        return linear_model if linear_model._is_scale_conjugate() else None

    @property
    def scale(self) -> Parameter | None:
        """The parameter that determines `common_sd`, or None if the noise is known."""
        return next(iter(self._find_other_parameters()), None)

    def remove_scale(self) -> LinearModel:
        """Return the model with an unknown `common_sd` set to 1. That changes no estimate of a coefficient."""
        if self.scale is None:
            return self
        priors = {name: replace(prior, sd=prior.sd / self.common_sd) for name, prior in self.priors.items()}
        return replace(self, common_sd=sp.S.One, priors=priors)

    def _find_other_parameters(self) -> list[Parameter]:
        return [parameter for name, parameter in self.model.parameters.items() if name not in self.predictor.names]

    def _is_scale_conjugate(self) -> bool:
        """Return whether the only other parameter, if any, is a scalar that scales the noise and every prior alike."""
        others = self._find_other_parameters()
        if len(others) > 1 or any(other.index or not self.common_sd.has(other.symbol) for other in others):
            return False
        unscaled = self.remove_scale()
        constants = [unscaled.common_sd, unscaled.row_sd]
        for prior in unscaled.priors.values():
            constants += [prior.mean, prior.sd, prior.shape or sp.S.One]
        scale_priors = [self.model.priors[other.name].arguments for other in others if not other.flat]
        coefficients = [self.model.parameters[name].symbol for name in self.predictor.names]
        return not (
            depends_on(sp.Tuple(*constants), [other.symbol for other in others])
            or depends_on(sp.Tuple(self.common_sd, *constants, *scale_priors), coefficients)
        )


def is_declared_normal(statement: Statement) -> bool:
    """Return whether `statement` is written with the `Normal` family alone."""
    return [getattr(factor, "family", None) for factor in statement.factors] == [NORMAL]


def match_gaussian_prior(statement: Statement) -> GaussianPrior | None:
    """Return the prior that `statement` gives, with any scalar factor of a covariance matrix moved into `sd`."""
    if not statement.variable.is_Matrix:
        arguments = _match_normal_density(statement)
        return None if arguments is None else GaussianPrior(*arguments)
    if [getattr(factor, "family", None) for factor in statement.factors] != [MULTI_NORMAL]:
        return None
    mean, covariance = statement.arguments
    is_precision = isinstance(covariance, sp.Inverse)
    multiple, shape = _split_scalar_factor(covariance.arg if is_precision else covariance)
    mean_multiple, mean_shape = _split_scalar_factor(mean)
    if mean.is_ZeroMatrix:
        mean = sp.S.Zero
    elif isinstance(mean_shape, sp.OneMatrix):
        mean = mean_multiple
    sd = sp.sqrt(1 / multiple if is_precision else multiple)
    if shape.is_Identity:
        return GaussianPrior(mean, sd)
    return GaussianPrior(mean, sd, sp.Inverse(shape) if is_precision else shape)


def _split_scalar_factor(matrix: sp.MatrixExpr) -> tuple[sp.Expr, sp.MatrixExpr]:
    if not isinstance(matrix, sp.MatMul):
        return sp.S.One, matrix
    multiple, factors = matrix.as_coeff_matrices()
    return multiple, factors[0] if len(factors) == 1 else sp.MatMul(*factors)


def _match_normal_logarithm(statement: Statement) -> tuple[sp.Expr, ...] | None:
    """Return the mean and standard deviation of the logarithm of the variable, if its density is normal."""
    if statement.variable.is_Matrix or statement.discrete or statement.support.interior != Range(sp.S.Zero):
        return None
    logarithm = sp.Dummy(real=True)
    log_kernel = statement.log_kernel.xreplace({sp.log(statement.variable): logarithm}) + logarithm
    if depends_on(log_kernel, [statement.variable]):
        return None
    arguments = [argument for argument in statement.arguments if argument.free_symbols]
    log_kernel, originals = mask_subexpressions(log_kernel, arguments, statement.sign_assumptions.is_positive)
    factor = match_family(log_kernel, logarithm, Range(), statement.sign_assumptions, families=[NORMAL])
    return None if factor is None else factor.substitute_symbols(originals).arguments


def _match_normal_density(statement: Statement) -> tuple[sp.Expr, ...] | None:
    """Return the mean and standard deviation if the density of `statement` is normal, however it is written."""
    if statement.variable.is_Matrix or statement.discrete or statement.support != Range():
        return None
    if is_declared_normal(statement):
        return statement.factors[0].arguments
    if len(statement.factors) == 1 and not getattr(statement.factors[0].family, "is_custom", False):
        return None
    dot_products = find_subexpressions(statement.arguments, Dot)
    log_kernel, originals = mask_subexpressions(statement.log_kernel, [statement.variable, *dot_products])
    variable = next(iter(originals))
    factor = match_family(log_kernel, variable, Range(), statement.sign_assumptions, families=[NORMAL])
    return None if factor is None else factor.substitute_symbols(originals).arguments
