"""Random generators of the vector families. Each argument has the leading axes of the result."""

from collections.abc import Callable

import numpy as np
from scipy import special


def draw_categories(rng: np.random.Generator, log_weights: np.ndarray) -> np.ndarray:
    """Return positions along the last axis, in proportion to the weights, by the Gumbel-max method."""
    return np.argmax(log_weights + rng.gumbel(size=log_weights.shape), axis=-1)


def _draw_dirichlet(rng: np.random.Generator, alpha: np.ndarray) -> np.ndarray:
    # The logarithm of Gamma(α), as Gamma(α + 1)·U^(1/α), does not underflow for a small α.
    log_gammas = np.log(rng.gamma(alpha + 1)) - rng.standard_exponential(alpha.shape) / alpha
    return special.softmax(log_gammas, axis=-1)


def _draw_normal_vectors(rng: np.random.Generator, mu: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    return mu + np.matvec(np.linalg.cholesky(sigma), rng.standard_normal(mu.shape))


def _draw_wishart(rng: np.random.Generator, nu: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Use Bartlett's decomposition: a triangular factor with chi variates on its diagonal, and normal ones below."""
    diagonal = np.arange(scale.shape[-1])
    triangle = np.tril(rng.standard_normal(scale.shape), -1)
    triangle[..., diagonal, diagonal] = np.sqrt(rng.chisquare(nu[..., None] - diagonal))
    factor = np.linalg.cholesky(scale) @ triangle
    return factor @ factor.mT


# Categorical gives positions among the levels. Multinomial takes the numbers of trials as a further argument.
VECTOR_GENERATORS: dict[str, Callable[..., np.ndarray]] = {
    "Categorical": lambda rng, theta: draw_categories(rng, np.log(theta)),
    "Multinomial": lambda rng, theta, trials: rng.multinomial(trials, theta),
    "Dirichlet": _draw_dirichlet,
    "MultiNormal": _draw_normal_vectors,
    "Wishart": _draw_wishart,
    "InverseWishart": lambda rng, nu, scale: np.linalg.inv(_draw_wishart(rng, nu, np.linalg.inv(scale))),
}
