"""Causes of a missing estimate that the model or the data show directly, each with its own message."""

import numpy as np
import sympy as sp

from mlemap.errors import NoEstimate
from mlemap.model.arrays import FloatArray
from mlemap.model.domains import Domain
from mlemap.model.variables import find_argument_names
from mlemap.numeric.compiler.arrays.log_density import ArrayLogDensity
from mlemap.numeric.compiler.basic_log_density import BasicLogDensity
from mlemap.numeric.compiler.log_density import LogDensity
from mlemap.numeric.compiler.mixtures import find_mixtures
from mlemap.numeric.fitting.block_updates import Scatter, compute_scatter, get_cholesky_factor
from mlemap.numeric.fitting.optimize_result import OptimizeResult, TerminationStatus
from mlemap.numeric.formatting import format_name_list
from mlemap.numeric.parameterizations import CholeskyFactor, Parameterization
from mlemap.symbolic.array_nodes import Softmax, get_level_key
from mlemap.symbolic.printing import text
from mlemap.symbolic.traversal import find_subexpressions, get_free_names

WHITENING_FACTOR = 1e60  # Residuals are multiplied by this, so that no other term affects their scatter matrix.
LOCATION_PERTURBATION = 1e-14  # A variance that doubles under this relative change of the means is rounding error.
MIN_EIGENVALUE = 1e-13  # Of a correlation matrix that is not singular.
MAX_SHAPE_RATIO = 1000  # Of a shape parameter to the largest count. Beyond it, the counts are almost Poisson.
SHIFT_ROUNDOFF_MULTIPLE = 1000
SOFTMAX_ADVICE = (
    "Use fit_map with a Normal prior on each of its parameters, or fix the score of the first class at zero with a "
    "list, as in softmax([0, X[i] @ w2, X[i] @ w3])."
)


def validate_identifiability(objective: LogDensity) -> None:
    """Raise `NoEstimate` for a flat direction that the optimiser would be slow to detect, or could not explain."""
    if isinstance(objective, BasicLogDensity):
        _validate_row_count(objective)
    else:
        _validate_levels(objective)
        _validate_softmax(objective)


def validate_matrices(objective: LogDensity, initial: FloatArray) -> None:
    """Raise `NoEstimate` if a matrix with no prior has a singular conditional maximum at the point `initial`."""
    if not isinstance(objective, ArrayLogDensity) or find_mixtures(objective.model):
        return
    for name in objective.layout.select_names(CholeskyFactor):
        if name not in objective.analysis.prior.names and _has_singular_scatter(objective, initial, name):
            raise NoEstimate(describe_singular_matrix(objective, name))


def describe_singular_matrix(objective: LogDensity, name: str) -> str:
    """Return the message for a positive definite parameter whose estimate would be singular."""
    *stack_shape, _, order = objective.layout.parameterizations[name].shape
    return (
        f"The sample covariance is singular{' in some group' if stack_shape else ''}, so the likelihood grows without "
        f"limit and {name} has no estimate. That happens when a column is constant or a linear combination of others, "
        f"or when there are too few rows for {order} columns. Drop such columns, or use fit_map with an InverseWishart "
        "prior on a covariance, or a Wishart prior on a precision."
    )


def describe_underdispersion(objective: LogDensity, result: OptimizeResult) -> str | None:
    """Return a message if a shape parameter of counts, which is added to them in a gamma function, has diverged."""
    for statement in objective.model.observations:
        if not (statement.discrete and statement.is_standard_family and statement.support.hi.is_infinite):
            continue
        all_names = map(get_free_names, find_subexpressions(statement.log_kernel, sp.loggamma))
        shape_names = set().union(*(names for names in all_names if statement.name in names))
        if not shape_names:
            continue
        threshold = MAX_SHAPE_RATIO * np.max(objective.values[statement.name], initial=1)
        is_diverging = result.theta > threshold
        if result.status is TerminationStatus.PLATEAU:
            is_diverging |= result.direction == np.abs(result.direction).max()
        is_diverging &= objective.build_mask(shape_names & objective.parameter_slices.keys())
        if is_diverging.any():
            labels = np.array(objective.layout.label_coordinates())[is_diverging]
            return (
                f"The counts in {statement.name} are underdispersed: they vary no more than Poisson counts would. "
                f"There is no maximum, only a limit as {format_name_list(labels)} → ∞. Fit a Poisson model, or use "
                "fit_map with a prior that rules the limit out."
            )
    return None


def find_softmax_names(objective: LogDensity) -> set[str]:
    """Return the parameters that occur in a softmax and in no prior."""
    arguments = sp.Tuple(*(statement.arguments for statement in objective.model.observations))
    names = get_free_names(sp.Tuple(*find_subexpressions(arguments, Softmax)))
    return {
        name for name, indices in objective.parameter_slices.items() if not objective.has_prior[indices].any()
    } & names


def _has_singular_scatter(objective: ArrayLogDensity, theta: FloatArray, name: str) -> bool:
    """Return whether the residuals of a matrix are collinear, or are only rounding error in some column."""
    parameterization = get_cholesky_factor(objective, name)

    def measure_scatter(point: FloatArray) -> Scatter:
        return compute_scatter(objective, name, point, *objective.compute_log_coefficients(point))

    is_precision = measure_scatter(theta).is_precision
    identity = np.broadcast_to(np.eye(parameterization.shape[-1]), parameterization.shape)
    theta = theta.copy()
    theta[objective.parameter_slices[name]] = parameterization.flatten_factors(
        identity * np.where(is_precision, WHITENING_FACTOR, 1 / WHITENING_FACTOR)
    )
    scatters = measure_scatter(theta).matrices
    perturbed_scatters = measure_scatter(theta * (1 + LOCATION_PERTURBATION)).matrices
    if not np.isfinite(scatters).all():
        return False
    variances = np.diagonal(scatters, axis1=-2, axis2=-1)
    if not (variances > np.maximum(np.diagonal(perturbed_scatters, axis1=-2, axis2=-1) / 2, 1 / 2)).all():
        return True
    scales = np.sqrt(variances)
    return bool(np.linalg.eigvalsh(scatters / scales[..., None] / scales[..., None, :]).min() < MIN_EIGENVALUE)


def _validate_row_count(objective: BasicLogDensity) -> None:
    for name, matrix_name in objective.analysis.matrix_by_vector.items():
        indices = objective.parameter_slices[name]
        column_count = indices.stop - indices.start
        is_unpenalized = name not in objective.model.priors
        if is_unpenalized and column_count > objective.row_count and np.isinf(objective.lower_bounds[indices]).all():
            raise NoEstimate(
                f"The data cannot determine {name}: {matrix_name} has {column_count} columns and only "
                f"{objective.row_count} rows. Use fewer columns, or fit_map with a prior such as "
                f"{name}[j] ~ Normal(0, 1)."
            )


def _validate_levels(objective: LogDensity) -> None:
    """Raise `NoEstimate` if a parameter with no prior has an entry for a level that no row has."""
    model = objective.model
    values = objective.values
    softmax_names = find_softmax_names(objective)
    prior_names = {name for prior in model.priors.values() for name in (prior.name, *find_argument_names(prior))}
    for name, parameter in model.parameters.items():
        # A category with no rows has a probability of zero.
        dimensions = parameter.dimensions[:-1] if parameter.domain is Domain.SIMPLEX else parameter.dimensions
        for dimension in dimensions:
            if name in prior_names or not dimension.labels:
                continue
            levels = values.levels[str(dimension.size)]
            codes = np.concatenate([np.ravel(values[get_level_key(label)]) for label in dimension.labels])
            if empty_levels := [repr(levels[code]) for code in np.setdiff1d(np.arange(len(levels)), codes)]:
                noun = "class" if name in softmax_names else "group"
                raise NoEstimate(
                    f"The data cannot determine {name} for an empty {noun}: no row has {dimension.labels[0]} equal to "
                    f"{format_name_list(empty_levels)}. Remove unused levels, or use fit_map with a prior on {name}."
                )


def _validate_softmax(objective: LogDensity) -> None:
    """Raise `NoEstimate` if adding a constant to a parameter of a softmax leaves the objective unchanged."""
    is_unbounded = np.isinf(objective.lower_bounds) & np.isinf(objective.upper_bounds)
    origin = np.where(is_unbounded, 0, np.clip(1.0, objective.lower_bounds, objective.upper_bounds))
    origin = origin + is_unbounded * np.random.default_rng(0).normal(size=objective.size)
    for name in sorted(find_softmax_names(objective).intersection(objective.layout.select_names(Parameterization))):
        shifted = origin.copy()
        shifted[objective.parameter_slices[name]] += 1
        (value, shifted_value), roundoff_bounds = objective.evaluate_with_roundoff(np.array([origin, shifted]))
        if abs(value - shifted_value) < SHIFT_ROUNDOFF_MULTIPLE * roundoff_bounds.max():
            raise NoEstimate(
                f"The softmax does not identify {text(objective.model.parameters[name].symbol)}: adding one number to "
                f"the scores of all the classes leaves their probabilities unchanged. {SOFTMAX_ADVICE}"
            )
