"""Linear and affine maps from the flat parameter vector θ to the arguments of generated code.

Each map has `evaluate` and `accumulate_vjp` (the vector-Jacobian product of reverse-mode differentiation). Both take
one point, or a batch of points on the leading axis. Vector-valued maps also have `compute_jvp` (the Jacobian-vector
product) and `get_columns` (columns of the Jacobian).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

type ArrayOrScalar = np.ndarray | float
type VectorValuedMap = VectorMap | AffineMap
type LinearMap = ScalarMap | VectorValuedMap

MIN_GRAM_RECIPROCAL_CONDITION = 1e-5  # Above this, the Cholesky factor of a Gram matrix has eleven correct digits.
CENTERING_SAMPLE_SIZE = 16
MAX_UNCENTERED_RATIO = 4  # Data are centered if their distance from zero exceeds this multiple of their range.


@dataclass(frozen=True, eq=False)
class ScalarMap:
    """Selects a scalar parameter. `indices` is its one index in θ."""

    indices: int

    def evaluate(self, theta: np.ndarray) -> np.ndarray:
        if theta.ndim == 1:
            return theta[self.indices]
        return theta[:, self.indices, None]

    def accumulate_vjp(self, cotangent: ArrayOrScalar, gradient: np.ndarray) -> None:
        if gradient.ndim == 1:
            gradient[self.indices] += cotangent
        else:
            gradient[:, self.indices : self.indices + 1] += cotangent


@dataclass(frozen=True, eq=False)
class VectorMap:
    """Selects a vector parameter, which has one entry for each coefficient or each row."""

    indices: slice

    @property
    def ones(self) -> np.ndarray:
        """The all-ones column with one entry for each output, as in `AffineMap`."""
        return np.ones(self.indices.stop - self.indices.start)

    def evaluate(self, theta: np.ndarray) -> np.ndarray:
        return theta[..., self.indices]

    def accumulate_vjp(self, cotangent: ArrayOrScalar, gradient: np.ndarray) -> None:
        gradient[..., self.indices] += cotangent

    def depends_on(self, vector_slice: slice) -> bool:
        return self.indices == vector_slice

    def compute_jvp(self, directions: np.ndarray) -> np.ndarray:
        return directions[self.indices]

    def get_columns(self, indices: np.ndarray) -> np.ndarray:
        return np.equal.outer(np.arange(self.indices.start, self.indices.stop), indices).astype(float)


class AffineTerm(NamedTuple):
    """The term coefficient · (matrix @ θ[parameter_slice]). `matrix` is None for a scalar parameter."""

    parameter_slice: slice
    coefficient: ArrayOrScalar
    matrix: np.ndarray | None


@dataclass(eq=False)
class AffineMap:
    """A linear predictor or a residual: matrix @ θ[indices] + offset + ones·(constant_coefficients @ θ + shift).

    `constant_coefficients` holds the coefficients that are equal in every row. If the data lie far from zero, it also
    holds the column means, and `shift` holds the mean of the offset. The large part of the sum then has the same
    rounding error in every row, which an intercept absorbs. `ones` is the image of the all-ones column: it differs
    from 1 only after `compress_rows`.
    """

    indices: np.ndarray
    matrix: np.ndarray
    offset: np.ndarray
    ones: np.ndarray
    constant_coefficients: np.ndarray
    shift: float

    def __post_init__(self) -> None:
        self._cache: tuple[bytes, np.ndarray] = (b"", np.empty(0))
        # For each entry of θ, its column in `matrix`, or -1.
        self._column_by_index = np.full(self.constant_coefficients.size, -1)
        self._column_by_index[self.indices] = np.arange(self.indices.size)
        self._selector: slice | np.ndarray = self.indices
        if self.indices.size and (np.diff(self.indices) == 1).all():
            self._selector = slice(self.indices[0], self.indices[-1] + 1)  # A slice is faster than an index array.

    @classmethod
    def from_terms(
        cls, terms: list[AffineTerm], offset: ArrayOrScalar, row_count: int, parameter_count: int
    ) -> AffineMap:
        """Build the map θ → offset + Σ terms."""
        constant_coefficients = np.zeros(parameter_count)
        index_blocks = [np.arange(0)]
        matrix_blocks = []
        for parameter_slice, coefficient, matrix in terms:
            if matrix is None and not np.ndim(coefficient):
                constant_coefficients[parameter_slice] = coefficient
                continue
            if matrix is None or np.any(coefficient != 1):
                matrix = np.reshape(coefficient, (-1, 1)) * (1 if matrix is None else matrix)
            matrix, constant_coefficients[parameter_slice] = _center_columns(matrix)
            index_blocks.append(np.arange(parameter_count)[parameter_slice])
            matrix_blocks.append(matrix)
        if len(matrix_blocks) == 1:
            (design,) = matrix_blocks  # Avoid a copy of the data.
        else:
            design = np.hstack([np.empty((row_count, 0)), *matrix_blocks])
        centered_offset, shift = _center_columns(np.broadcast_to(offset, row_count))
        ones = np.broadcast_to(1.0, row_count)
        return cls(np.concatenate(index_blocks), design, centered_offset, ones, constant_coefficients, float(shift))

    def evaluate(self, theta: np.ndarray) -> np.ndarray:
        """Return the value in each row. The most recent result is cached, so callers must not modify it."""
        key = theta.tobytes() + bytes(theta.ndim)
        cached_key, cached_value = self._cache
        if key == cached_key:
            return cached_value
        intercept = theta @ self.constant_coefficients + self.shift
        weights = theta[..., self._selector]
        if np.count_nonzero(weights):
            value = weights @ self.matrix.T
            value += self.offset
        else:  # Most optimizations start at zero, where the matrix product is unnecessary.
            value = self.offset + np.zeros((*intercept.shape, 1))
        if np.count_nonzero(intercept):
            value += intercept[..., None] * self.ones
        self._cache = key, value
        return value

    def accumulate_vjp(self, cotangent: ArrayOrScalar, gradient: np.ndarray) -> None:
        """Add the product of `cotangent` and the Jacobian to `gradient`, in place."""
        scaled = cotangent * self.ones
        if np.shape(cotangent) != scaled.shape:
            cotangent = cotangent + 0 * scaled  # Broadcast to one entry for each row.
        gradient[..., self._selector] += np.matmul(cotangent, self.matrix)
        gradient += scaled.sum(axis=-1, keepdims=True) * self.constant_coefficients

    def select_rows(self, rows: slice) -> AffineMap:
        return replace(self, matrix=self.matrix[rows], offset=self.offset[rows], ones=self.ones[rows])

    def depends_on(self, vector_slice: slice) -> bool:
        return bool(self._column_by_index[vector_slice.start] >= 0)

    def compute_jvp(self, directions: np.ndarray) -> np.ndarray:
        """Return the directional derivative of each row along each column of `directions`."""
        intercept_part = self.ones[:, None] * (self.constant_coefficients @ directions)
        weight_directions = directions[self.indices]
        if not weight_directions.any():
            return intercept_part
        return intercept_part + self.matrix @ weight_directions

    def get_columns(self, indices: np.ndarray) -> np.ndarray:
        """Return the columns of the Jacobian at `indices`. The result may alias the data, so do not modify it."""
        constants = self.constant_coefficients[indices]
        matrix_columns = self._column_by_index[indices]
        positions = np.flatnonzero(matrix_columns >= 0)  # The columns of the result that `matrix` contributes to.
        block = self.matrix
        if not np.array_equal(matrix_columns[positions], np.arange(self.indices.size)):
            block = block[:, matrix_columns[positions]]
        if positions.size == indices.size and not constants.any():
            return block
        is_trailing_block = positions.size and positions[0] + positions.size == indices.size
        if is_trailing_block and not constants[positions].any():
            return np.hstack([self.ones[:, None] * constants[: positions[0]], block])
        columns = self.ones[:, None] * constants
        if is_trailing_block:
            columns[:, positions[0] :] += block
        else:
            columns[:, positions] += block
        return columns

    def compress_rows(self) -> AffineMap:
        """Return a map with the same sum of squares and about one row for each column, by QR factorization."""
        row_count, column_count = self.matrix.shape
        column_sums = np.ones(row_count) @ self.matrix if column_count else []
        means = np.append(column_sums, self.offset.sum()) / row_count
        constant_coefficients = self.constant_coefficients.copy()
        constant_coefficients[self.indices] += means[:-1]
        factor = np.vstack([self._compute_triangular_factor(means), np.zeros(column_count + 1)])
        return AffineMap(
            indices=self.indices,
            matrix=factor[:, :-1].copy(),
            offset=factor[:, -1].copy(),
            ones=np.append(np.zeros(column_count + 1), np.sqrt(row_count)),
            constant_coefficients=constant_coefficients,
            shift=self.shift + means[-1],
        )

    def _compute_triangular_factor(self, means: np.ndarray) -> np.ndarray:
        """Return R in the QR factorization of [matrix, offset] − means, by Cholesky if it is well conditioned."""
        gram = np.empty((means.size, means.size))
        gram[:-1, :-1] = self.matrix.T @ self.matrix
        gram[-1, -1] = self.offset @ self.offset
        gram[-1, :-1] = gram[:-1, -1] = self.offset @ self.matrix
        norms = np.sqrt(gram.diagonal())
        centered_gram = gram - len(self.ones) * means * means[:, None]
        factor, error_code = lapack.dpotrf(centered_gram / norms / norms[:, None])
        if not error_code and lapack.dpocon(factor, 1.0)[0] > MIN_GRAM_RECIPROCAL_CONDITION:
            return factor * norms
        return np.linalg.qr(np.column_stack([self.matrix, self.offset]) - means, mode="r")


def _center_columns(data: np.ndarray) -> tuple[np.ndarray, ArrayOrScalar]:
    """Return `data` minus its column means, and the means. To avoid a copy, data near zero are returned with 0."""
    sample = data[:: len(data) // CENTERING_SAMPLE_SIZE + 1]
    if (np.abs(sample[0]) <= MAX_UNCENTERED_RATIO * np.ptp(sample, axis=0)).all():
        return data, 0.0
    means = data.mean(axis=0)
    return data - means, means
