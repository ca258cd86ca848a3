"""The negative Hessian of a log-density, in the factored form that the chain rule gives, or entry by entry."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlemap.errors import ModelError
from mlemap.numeric.compiler.linear_maps import VectorValuedMap

type ElementwiseFunction = Callable[[np.ndarray], np.ndarray]

MAX_DENSE_DIMENSION = 4000
DENSE_HESSIAN_THRESHOLD = 250  # Above this dimension, solvers avoid forming a dense matrix if they can.
MIN_PRIOR_CURVATURE = 1e-17
PRIOR_ROUNDOFF = 1e-8  # Relative to the magnitudes of the terms of a curvature.
MIN_DENSE_FRACTION = 0.3  # Of the entries of an assembled matrix.


class HessianProduct(NamedTuple):
    """leftᵀ·diag(weights)·right for two maps, plus its transpose if they differ. `weights` may be a NumPy scalar."""

    left: VectorValuedMap
    weights: np.ndarray
    right: VectorValuedMap

    def couples_vector(self, vector_slice: slice) -> bool:
        """Return whether both maps depend on the vector parameter at `vector_slice`."""
        return self.left.depends_on(vector_slice) and self.right.depends_on(vector_slice)


@dataclass
class NegativeHessian:
    """diag(diagonal) + border + borderᵀ + Σ products. `border` has one column for each scalar parameter."""

    diagonal: np.ndarray
    border: np.ndarray
    products: list[HessianProduct] = field(default_factory=list)
    # The indices and matrix of the most recent block. Solvers often request a submatrix of it next.
    _cached_block: tuple[np.ndarray, np.ndarray] = (np.arange(0), np.empty((0, 0)))

    @property
    def is_coupled(self) -> bool:
        """Whether the entries of the array parameters interact, so that many free ones are costly."""
        return bool(self.products)

    def drop_products(self, products: list[HessianProduct]) -> NegativeHessian:
        """Return a Hessian without the terms in `products`, which are compared by identity."""
        remaining = [product for product in self.products if all(product is not dropped for dropped in products)]
        return NegativeHessian(self.diagonal, self.border, remaining)

    def multiply(self, directions: np.ndarray) -> np.ndarray:
        """Return the product of the matrix and each column of `directions`."""
        scalar_count = self.border.shape[1]
        result = self.diagonal[:, None] * directions + self.border @ directions[:scalar_count]
        result[:scalar_count] += self.border.T @ directions
        for left, weights, right in self.products:
            left.accumulate_vjp(weights * right.compute_jvp(directions).T, result.T)
            if left is not right:
                right.accumulate_vjp(weights * left.compute_jvp(directions).T, result.T)
        return result

    def build_block(self, indices: np.ndarray) -> np.ndarray:
        """Return the dense principal submatrix at `indices`, which must be in increasing order."""
        validate_dense_dimension(indices.size)
        cached = self._get_cached_block(indices)
        if cached is not None:
            return cached
        if self.products:
            matrix = self._sum_products(lambda linear_map: linear_map.get_columns(indices))
        else:
            matrix = np.zeros((indices.size, indices.size))
        matrix.flat[:: indices.size + 1] += self.diagonal[indices]
        scalar_indices = indices[indices < self.border.shape[1]]
        border = self.border[indices[:, None], scalar_indices]
        matrix[:, : scalar_indices.size] += border
        matrix[: scalar_indices.size] += border.T
        self._cached_block = indices, matrix
        return matrix

    def multiply_block(self, step: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return the entries at `indices` of the product with `step`, which must be zero at all other indices."""
        if indices.size <= DENSE_HESSIAN_THRESHOLD:
            return self.build_block(indices) @ step[indices]
        return self.multiply(step[:, None])[indices, 0]

    def project(
        self, directions: np.ndarray, indices: np.ndarray, transform: ElementwiseFunction = np.positive
    ) -> np.ndarray:
        """Return directionsᵀ·build_block(indices)·directions.

        The directions are applied to the data first, which retains twice as many digits as the dense product.
        `transform` is applied to each factor. With `np.abs` no terms cancel, which measures the cancellation.
        """
        basis = np.zeros((self.diagonal.size, directions.shape[1]))
        basis[indices] = directions
        transformed = transform(basis)
        border_part = transformed.T @ transform(self.border) @ transformed[: self.border.shape[1]]
        result = (transformed.T * transform(self.diagonal)) @ transformed + border_part + border_part.T
        if not self.products:
            return result
        return result + self._sum_products(lambda linear_map: transform(linear_map.compute_jvp(basis)), transform)

    def _get_cached_block(self, indices: np.ndarray) -> np.ndarray | None:
        cached_indices, matrix = self._cached_block
        if not 0 < indices.size <= cached_indices.size:
            return None
        positions = np.searchsorted(cached_indices[:-1], indices)
        if not (cached_indices[positions] == indices).all():
            return None
        if cached_indices.size == indices.size:
            return matrix
        return matrix.take(positions, axis=0).take(positions, axis=1)

    def _sum_products(
        self, get_jacobian: Callable[[VectorValuedMap], np.ndarray], transform: ElementwiseFunction = np.positive
    ) -> np.ndarray:
        """Return Σ products, with `get_jacobian(map)` in place of each map. `products` must not be empty."""
        terms = []
        for left, weights, right in self.products:
            is_symmetric = left is right
            weights = transform(weights)
            left_jacobian = get_jacobian(left)
            right_jacobian = left_jacobian if is_symmetric else get_jacobian(right)
            if not np.ndim(weights):
                product = left_jacobian.T @ right_jacobian
                product *= weights
            elif is_symmetric and weights.min() >= 0:
                factor = left_jacobian * np.sqrt(weights)[:, None]
                product = factor.T @ factor  # BLAS computes a symmetric product in half the time.
            else:
                product = (left_jacobian.T * weights) @ right_jacobian
            terms.append(product if is_symmetric else product + product.T)
        return sum(terms[1:], terms[0])


class HessianEntries(NamedTuple):
    """Terms to add to a matrix at `rows` and `columns`. The arrays have one shape, and positions may repeat."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class AssembledHessian(NegativeHessian):
    """diag(diagonal) + `off_diagonal`, which is a sparse matrix if it is large and has few nonzero entries.

    `compute_prior_part` returns the part that is due to the priors. It is needed only if the whole is nearly singular.
    """

    compute_prior_part: Callable[[], AssembledHessian] | None = None

    def __init__(self, diagonal: np.ndarray, off_diagonal: np.ndarray | sparse.csr_array) -> None:
        super().__init__(diagonal, np.empty((diagonal.size, 0)))
        self.off_diagonal = off_diagonal

    @classmethod
    def from_entries(cls, terms: Iterable[HessianEntries], size: int) -> AssembledHessian:
        """Return A + Aᵀ, where A is the sum of `terms`."""
        half = np.zeros((size, size)) if size <= DENSE_HESSIAN_THRESHOLD else sparse.csr_array((size, size))
        for rows, columns, values in terms:
            if sparse.issparse(half) and size <= MAX_DENSE_DIMENSION and _is_dense(rows, columns, size):
                half = half.toarray()
            if sparse.issparse(half):
                half += sparse.csr_array((values.ravel(), (rows.ravel(), columns.ravel())), (size, size))
            else:
                np.add.at(half.reshape(-1), (rows * size + columns).ravel(), values.ravel())
        diagonal = 2 * half.diagonal()
        if sparse.issparse(half):
            upper = sparse.triu(half + half.T, k=1, format="csr")
            return cls(diagonal, upper + upper.T)
        np.fill_diagonal(half, 0)
        return cls(diagonal, half + half.T)

    @property
    def is_coupled(self) -> bool:
        return not sparse.issparse(self.off_diagonal)

    def multiply(self, directions: np.ndarray) -> np.ndarray:
        return self.diagonal[:, None] * directions + self.off_diagonal @ directions

    def build_block(self, indices: np.ndarray) -> np.ndarray:
        validate_dense_dimension(indices.size)
        block = self.off_diagonal[indices][:, indices]
        matrix = block.toarray() if sparse.issparse(block) else block
        np.fill_diagonal(matrix, self.diagonal[indices])
        return matrix

    def project(
        self, directions: np.ndarray, indices: np.ndarray, transform: ElementwiseFunction = np.positive
    ) -> np.ndarray:
        basis = np.zeros((self.diagonal.size, directions.shape[1]))
        basis[indices] = directions
        if transform is np.positive:
            return basis.T @ self.multiply(basis)
        # A curvature that a prior provides is not rounding error, however much of the likelihood's cancels.
        magnitudes = np.abs(basis) * ~self.has_prior_curvature(basis)
        return magnitudes.T @ (np.abs(self.diagonal)[:, None] * magnitudes + abs(self.off_diagonal) @ magnitudes)

    def has_prior_curvature(self, directions: np.ndarray | sparse.sparray) -> np.ndarray:
        """Return whether the priors are concave along each column, which is about one standard error long."""
        if self.compute_prior_part is None or not directions.shape[1]:
            return np.zeros(directions.shape[1], dtype=bool)
        prior = self.compute_prior_part()
        matrix = sparse.csr_array(prior.off_diagonal) + sparse.diags_array(prior.diagonal)
        curvatures = (directions * (matrix @ directions)).sum(axis=0)
        roundoff_bounds = PRIOR_ROUNDOFF * (abs(directions) * (abs(matrix) @ abs(directions))).sum(axis=0)
        return curvatures > MIN_PRIOR_CURVATURE + roundoff_bounds


def _is_dense(rows: np.ndarray, columns: np.ndarray, size: int) -> bool:
    """Return whether the distinct positions among `rows` and `columns` fill much of a square matrix of this `size`."""
    min_count = MIN_DENSE_FRACTION * size**2
    if rows.size < min_count:
        return False
    is_filled = np.zeros((size, size), dtype=bool)
    is_filled[rows, columns] = True
    return np.count_nonzero(is_filled) >= min_count


def validate_dense_dimension(size: int) -> None:
    """Raise `ModelError` if a dense matrix with `size` rows would take too long to factorise."""
    if size > MAX_DENSE_DIMENSION:
        raise ModelError(f"The fit needs a dense Hessian of {size:,} parameters; the limit is {MAX_DENSE_DIMENSION:,}.")
