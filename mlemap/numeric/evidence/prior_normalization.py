"""The normalizing constants of a model's priors, which the evidence needs and the compiled log-density omits."""

import math
from functools import cache

import numpy as np
import sympy as sp

from mlemap.errors import ModelError
from mlemap.model import Model, Range, Statement
from mlemap.model.bound_values import BoundValues
from mlemap.model.domains import Domain
from mlemap.model.normalization import compute_normalizing_constant, create_numeric_normalizing_constant
from mlemap.model.variables import find_quantities
from mlemap.numeric.compiler.log_density import LogDensity
from mlemap.symbolic.accuracy import AdaptiveEvaluator
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.numpy_array_evaluator import evaluate_array
from mlemap.symbolic.numpy_evaluator import evaluate_with_numpy
from mlemap.symbolic.powers import substitute_literals
from mlemap.symbolic.printing import text
from mlemap.symbolic.symbols import get_symbol_name


def compute_log_joint_offset(objective: LogDensity) -> float:
    """Return log p(D | θ) + log p(θ) minus the value of `objective`. Raise `ModelError` if a prior is improper."""
    model = objective.model
    _validate_no_joint_limits(model)
    offset = objective.constant
    for name, parameter in model.parameters.items():
        shape = objective.values.get_shape(parameter)
        if name not in model.priors and parameter.domain is Domain.SIMPLEX:
            shape, category_count = shape[:-1], shape[-1]
            log_constant = -math.lgamma(category_count)  # The volume of the simplex.
        elif name not in model.priors:  # A flat prior is proper if the model gives the parameter a finite range.
            log_constant = np.log(evaluate_with_numpy(parameter.range.hi - parameter.range.lo, objective.values))
        elif model.log_prior(name) == model.priors[name].log_kernel:
            log_constant = _compute_log_normalizing_constant(model.priors[name], objective.values)
        else:  # The log-density already includes this prior's normalizing constant.
            continue
        if not np.isfinite(log_constant).all():
            subject = f"The prior {model.priors[name]}" if name in model.priors else f"The flat prior on {name}"
            raise ModelError(
                f"{subject} is improper: it has no finite normalizing constant, so the evidence is not defined. "
                f"Give {name} a proper prior."
            )
        offset -= np.broadcast_to(log_constant, shape).sum()
    return float(offset)


def _compute_log_normalizing_constant(prior: Statement, values: BoundValues) -> np.ndarray | float:
    """Return the log-integral of the kernel of `prior`: one number, or one for each entry if its arguments vary."""
    if prior.normalizing_constant in (1, sp.oo):
        return np.log(float(prior.normalizing_constant))
    constants = [quantity for quantity in find_quantities(prior.arguments) if get_symbol_name(quantity) in values]
    constant_names = list(map(get_symbol_name, constants))
    variable = sp.Symbol(prior.name, real=True)

    @cache
    def compute_entry(*numbers: float) -> float:
        if not prior.normalizing_constant.has(sp.Integral):
            evaluator = AdaptiveEvaluator(values | dict(zip(constant_names, numbers, strict=True)))
            log_constant = evaluator.evaluate_log(prior.normalizing_constant)
            if np.isfinite(log_constant):  # A difference of two error functions can cancel at every precision.
                return log_constant
        substitutions = {prior.variable: variable} | dict(zip(constants, map(sp.Rational, numbers), strict=True))
        kernel = substitute_literals(prior.kernel, substitutions)
        lower = substitute_literals(prior.support.lo, substitutions)
        upper = substitute_literals(prior.support.hi, substitutions)
        support = Range(lower, upper)
        if constants and compute_normalizing_constant(kernel, variable, support, Assumptions()) == sp.oo:
            return np.inf
        return float(sp.log(create_numeric_normalizing_constant(kernel, variable, support, Assumptions()).evalf()))

    if not constants:
        return compute_entry()
    limits = [dimension.index_range for dimension in prior.dimensions]
    return np.vectorize(compute_entry)(*(evaluate_array(item, values | values.sizes, limits) for item in constants))


def _validate_no_joint_limits(model: Model) -> None:
    """Raise `ModelError` for a limit such as a < b, which truncates the prior by an unknown amount."""
    for limit in model.limits:
        raise ModelError(
            f"The limit {text(limit)} truncates the prior, so the normalizing constant that the evidence needs is "
            "unknown. Put the limit in a prior instead, as in b ~ Normal(0, 1) * Density(1, a, oo)."
        )
