"""Draw the variable of a statement, given the values of its arguments.

Named families use NumPy's generators. Any other density uses inverse transform sampling: on an adaptive grid, or for a
mass function on the integers.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from mlemap.errors import DataError, ModelError
from mlemap.model import Statement
from mlemap.model.families import AnyFamily
from mlemap.numeric.compiler.scaling import merge_high_powers
from mlemap.symbolic.numpy_evaluator import evaluate_with_numpy

type Values = dict[str, Any]  # A float or an array for each name.

# Inverse transform sampling.
GRID_CELL_COUNT = 400
GRID_HALF_RANGE = 4.5  # The initial grid spans distances of exp(±sinh(4.5)), or about 1e±20.
MAX_GRID_REFINEMENTS = 12
TOTAL_MASS_TOLERANCE = 2e-3
MAX_CELL_MASS = 0.03
MIN_CELL_WEIGHT = 5 / GRID_CELL_COUNT  # Keeps grid points in regions where no mass has been found yet.
MASS_REGULARIZER = 1e-300
MAX_COUNT = 20_000  # The largest value of a mass function, above its lower bound, that can be drawn.

GRID_LEVELS = np.linspace(0, 1, GRID_CELL_COUNT + 1)[:, None]

# NumPy's generator for each family. Each argument is an array with the shape of the result.
GENERATORS: dict[str, Callable[..., np.ndarray]] = {
    "Normal": lambda rng, mu, sd: rng.normal(mu, sd),
    "HalfNormal": lambda rng, scale: np.abs(rng.normal(0, scale)),
    "Laplace": lambda rng, mu, scale: rng.laplace(mu, scale),
    "Cauchy": lambda rng, mu, scale: mu + scale * rng.standard_cauchy(mu.shape),
    "HalfCauchy": lambda rng, scale: scale * np.abs(rng.standard_cauchy(scale.shape)),
    "StudentT": lambda rng, nu, mu, scale: mu + scale * rng.standard_t(nu),
    "Logistic": lambda rng, mu, scale: rng.logistic(mu, scale),
    "Uniform": lambda rng, lower, upper: rng.uniform(lower, upper),
    "Exponential": lambda rng, rate: rng.exponential(1 / rate),
    "Gamma": lambda rng, shape, rate: rng.gamma(shape, 1 / rate),
    "InverseGamma": lambda rng, shape, scale: scale / rng.gamma(shape),
    "Beta": lambda rng, a, b: rng.beta(a, b),
    "LogNormal": lambda rng, mu, sd: rng.lognormal(mu, sd),
    "Weibull": lambda rng, shape, scale: scale * rng.weibull(shape),
    "Rayleigh": lambda rng, scale: rng.rayleigh(scale),
    "Pareto": lambda rng, minimum, shape: minimum * (1 + rng.pareto(shape)),
    "Bernoulli": lambda rng, p: rng.binomial(1, p),
    "Binomial": lambda rng, n, p: rng.binomial(n.astype(int), p),
    "Poisson": lambda rng, rate: rng.poisson(rate),
    "Geometric": lambda rng, p: rng.geometric(p),
    "NegativeBinomial(r=)": lambda rng, r, p: rng.negative_binomial(r, p),
    "NegativeBinomial(mean=)": lambda rng, mean, dispersion: rng.poisson(rng.gamma(dispersion, mean / dispersion)),
}


def get_generator_key(family: AnyFamily) -> str:
    """Return the name of `family`, with its first keyword if that selects the parameterization."""
    return f"{family.name}({family.arguments[0]}=)" if family.requires_keywords else family.name


def draw_variates(statement: Statement, values: Values, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Draw a scalar variable in `shape`, which is (row, draw). `values` broadcast to it, and hold a typical variate."""
    factor = statement.factors[0]
    support = statement.support
    is_untruncated = statement.observed or (support.lo, support.hi) == (factor.support.lo, factor.support.hi)
    generator = GENERATORS.get(get_generator_key(factor.family))
    try:
        if generator is None and statement.discrete:
            return _draw_by_cumulative_mass(statement, values, shape, rng)
        if generator is None or not (statement.is_standard_family and is_untruncated):
            return _draw_by_inverse_transform(statement, values, shape, rng)
        arguments = [np.broadcast_to(evaluate_with_numpy(argument, values), shape) for argument in factor.arguments]
        if all(np.all(evaluate_with_numpy(requirement, values)) for requirement in statement.requirements):
            return generator(rng, *arguments)
    except ValueError:  # NumPy rejected an argument.
        pass
    raise DataError(f"For some of these rows and draws, the arguments of {statement} are out of range.")


def _draw_by_cumulative_mass(
    statement: Statement, values: Values, shape: tuple[int, int], rng: np.random.Generator
) -> np.ndarray:
    """Add the masses from the lower bound on, until they exceed a uniform variate."""
    lower_bounds = np.broadcast_to(evaluate_with_numpy(statement.support.lo, values), shape).ravel()
    flat_values = {name: np.broadcast_to(value, shape).ravel() for name, value in values.items()}
    remainders = rng.random(lower_bounds.size)
    variates = np.empty(lower_bounds.size, dtype=int)
    pending = np.arange(lower_bounds.size)
    for offset in range(MAX_COUNT):
        variates[pending] = lower_bounds[pending] + offset
        point = {name: value[pending] for name, value in flat_values.items()} | {statement.name: variates[pending]}
        remainders[pending] -= np.exp(evaluate_with_numpy(statement.log_kernel, point))
        pending = pending[~(remainders[pending] < 0)]
        if not pending.size:
            return variates.reshape(shape)
    raise ModelError(f"No draws could be made from {statement}: its mass extends beyond {MAX_COUNT:,} values.")


def _draw_by_inverse_transform(
    statement: Statement, values: Values, shape: tuple[int, int], rng: np.random.Generator
) -> np.ndarray:
    """Invert the distribution function on a grid, which is refined until it captures a total mass of 1."""
    row_count, draw_count = shape
    density = statement.density.replace(lambda part: part.is_Mul, merge_high_powers)
    center = np.median(values[statement.name])
    lower_bounds = np.broadcast_to(evaluate_with_numpy(statement.support.lo, values), shape)
    upper_bounds = np.broadcast_to(evaluate_with_numpy(statement.support.hi, values), shape)
    variates = np.empty(shape)
    for row in range(row_count):
        row_values = {name: np.broadcast_to(value, shape)[row : row + 1] for name, value in values.items()}
        grid = _build_initial_grid(lower_bounds[row], upper_bounds[row], center)
        for _ in range(MAX_GRID_REFINEMENTS):
            midpoints = (grid[1:] + grid[:-1]) / 2
            densities = evaluate_with_numpy(density, row_values | {statement.name: midpoints})
            masses = np.nan_to_num(densities * np.diff(grid, axis=0), posinf=0)
            if np.abs(masses.sum(axis=0) - 1).max() < TOTAL_MASS_TOLERANCE and masses.max() < MAX_CELL_MASS:
                break
            grid = _refine_grid(grid, masses)
        else:
            raise ModelError(
                f"No draws could be made from {statement}: its mass could not be located in "
                f"{MAX_GRID_REFINEMENTS} refinements of the grid."
            )
        variates[row] = _interpolate_quantiles(grid, masses, rng.random((1, draw_count)))[0]
    return variates


def _build_initial_grid(lower: np.ndarray, upper: np.ndarray, center: float) -> np.ndarray:
    """Return a double-exponential grid between `lower` and `upper` in each column, or around `center` if unbounded."""
    distances = np.exp(np.sinh(2 * GRID_HALF_RANGE * GRID_LEVELS - GRID_HALF_RANGE))
    grid = np.where(upper < np.inf, upper - distances[::-1], center + distances - distances[::-1])
    grid = np.where(lower > -np.inf, lower + distances, grid)
    return np.where(np.isfinite(upper - lower), lower + (upper - lower) * distances / (1 + distances), grid)


def _refine_grid(grid: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Move the grid points toward the cells that have mass, and toward their neighbors."""
    weights = np.pad(masses / (masses.sum(axis=0) + MASS_REGULARIZER), ((1, 1), (0, 0))) ** 0.5
    return _interpolate_quantiles(grid, weights[2:] + weights[1:-1] + weights[:-2] + MIN_CELL_WEIGHT, GRID_LEVELS)


def _interpolate_quantiles(grid: np.ndarray, masses: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return the quantiles at `levels` of the histogram in each column of `grid` and `masses`."""
    cumulative = np.cumsum(np.pad(masses, ((1, 0), (0, 0))), axis=0)
    offsets = 2 * np.arange(grid.shape[1])  # Disjoint ranges let one call interpolate all the columns.
    return np.interp((levels + offsets).T, (cumulative / cumulative[-1] + offsets).T.ravel(), grid.T.ravel()).T
