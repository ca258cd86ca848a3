"""A solver for a large sparse Hessian that is block diagonal except in a few coordinates, as a model with groups has.

The blocks are the connected components of the sparsity graph. They are factorised in batches and eliminated, which
leaves a dense Schur complement in the other coordinates. Time and memory are linear in the number of groups.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mlemap.model.arrays import FloatArray
from mlemap.numeric.compiler.hessian import AssembledHessian, validate_dense_dimension
from mlemap.numeric.fitting.array_types import BoolArray, IndexArray
from mlemap.numeric.fitting.linear_solvers import (
    MIN_EIGENVALUE,
    NULL_SPACE_STEP_FACTOR,
    ZERO_EIGENVALUE_TOLERANCE,
    FallbackScales,
    HessianSolver,
    compute_scales,
    factorize_scaled_matrix,
)

MAX_BLOCK_SIZE = 250
MAX_BASIS_SIZE = 20  # The number of degenerate directions within blocks that are reported.


class BlockSolver(HessianSolver):
    """Eliminates the coordinates of as many of `vector_slices` as leave the blocks small, the longest first."""

    def __init__(
        self,
        hessian: AssembledHessian,
        indices: IndexArray,
        get_fallback_scales: FallbackScales,
        vector_slices: list[slice],
    ) -> None:
        diagonal = hessian.diagonal[indices]
        self.scales = compute_scales(diagonal, lambda: get_fallback_scales()[indices])
        scaling = sparse.diags_array(self.scales)
        matrix = (
            scaling @ (hessian.off_diagonal[indices][:, indices] + sparse.diags_array(diagonal)) @ scaling
        ).tocsr()
        if not np.isfinite(matrix.data).all():
            raise FloatingPointError("The scaled Hessian has an entry that is not finite.")
        is_eliminated = _select_eliminated(matrix, indices, vector_slices)
        self._retained = np.flatnonzero(~is_eliminated)
        validate_dense_dimension(self._retained.size)

        eigenvalues, eigenvectors = _decompose_blocks(matrix, np.flatnonzero(is_eliminated))
        is_null = np.abs(eigenvalues) < ZERO_EIGENVALUE_TOLERANCE
        embedding = sparse.eye_array(hessian.diagonal.size, format="csc")[:, indices] @ scaling
        is_null[is_null] = ~hessian.has_prior_curvature(embedding @ eigenvectors[:, is_null])
        eigenvalues = np.where(np.abs(eigenvalues) < MIN_EIGENVALUE, MIN_EIGENVALUE, eigenvalues)
        root = eigenvectors[:, ~is_null] @ sparse.diags_array(np.abs(eigenvalues[~is_null]) ** -0.5)
        retained_columns = matrix[:, self._retained]
        self._coupling = root.T @ retained_columns
        self._block_root = scaling @ root
        self._block_null_basis = scaling @ eigenvectors[:, is_null]
        schur_complement = (retained_columns[self._retained] - self._coupling.T @ self._coupling).toarray()
        self._schur_solver = schur_solver = factorize_scaled_matrix(
            schur_complement,
            np.ones(self._retained.size),
            lambda basis, transform: hessian.project(self._extend_directions(basis), indices, transform),
        )

        self.condition_number = max(schur_solver.condition_number, 1 / np.abs(eigenvalues[~is_null]).min(initial=1))
        block_null_basis = self._block_null_basis[:, :MAX_BASIS_SIZE].toarray()
        block_negative_basis = self._block_root[:, np.flatnonzero(eigenvalues[~is_null] < 0)[:MAX_BASIS_SIZE]].toarray()
        self.null_basis = np.hstack([self._extend_directions(schur_solver.null_basis), block_null_basis])
        self.ill_conditioned_basis = self._extend_directions(schur_solver.ill_conditioned_basis)
        schur_negative_basis = self._extend_directions(schur_solver.negative_curvature_basis)
        self.negative_curvature_basis = np.hstack([block_negative_basis, schur_negative_basis])

    def solve(self, gradient: FloatArray) -> FloatArray:
        whitened_gradient = self._block_root.T @ gradient
        reduced_gradient = (self.scales * gradient)[self._retained] - self._coupling.T @ whitened_gradient
        retained_step = self._extend_directions(self._schur_solver.solve(reduced_gradient)[:, None])[:, 0]
        null_step = NULL_SPACE_STEP_FACTOR * (self._block_null_basis @ (self._block_null_basis.T @ gradient))
        return self._block_root @ whitened_gradient + retained_step + null_step

    def compute_variances(self) -> FloatArray:
        return self.propagate_variances(sparse.eye_array(self.scales.size))

    def propagate_variances(self, jacobian: sparse.sparray) -> FloatArray:
        return ((jacobian @ self._block_root) ** 2).sum(axis=1) + ((jacobian @ self._retained_root) ** 2).sum(axis=1)

    @cached_property
    def _retained_root(self) -> FloatArray:
        return self._extend_directions(self._schur_solver.inverse_root)

    def _extend_directions(self, directions: FloatArray) -> FloatArray:
        """Extend each column of `directions`, in the scaled retained coordinates, by the optimal eliminated ones."""
        extended = -(self._block_root @ (self._coupling @ directions))
        extended[self._retained] = self.scales[self._retained, None] * directions
        return extended


def _select_eliminated(matrix: sparse.csr_array, indices: IndexArray, vector_slices: list[slice]) -> BoolArray:
    is_eliminated = np.zeros(indices.size, dtype=bool)
    for vector_slice in sorted(vector_slices, key=lambda item: item.start - item.stop):
        trial = is_eliminated | ((vector_slice.start <= indices) & (indices < vector_slice.stop))
        _, block_indices = connected_components(matrix[trial][:, trial], directed=False)
        if np.bincount(block_indices).max(initial=0) <= MAX_BLOCK_SIZE:
            is_eliminated = trial
    return is_eliminated


def _decompose_blocks(matrix: sparse.csr_array, positions: IndexArray) -> tuple[FloatArray, sparse.csc_array]:
    """Return the eigenvalues of the submatrix at `positions`, and its eigenvectors with a row for each of `matrix`."""
    eigenvalues = [np.empty(0)]
    eigenvectors = [sparse.csc_array((matrix.shape[0], 0))]
    for members in _generate_block_batches(matrix, positions):
        rows, columns = np.broadcast_arrays(members[:, None, :], members[:, :, None])
        block_eigenvalues, block_eigenvectors = np.linalg.eigh(
            matrix[rows.ravel(), columns.ravel()].reshape(rows.shape)
        )
        column_starts = np.arange(0, rows.size + 1, members.shape[1])
        entries = (block_eigenvectors.mT.ravel(), rows.ravel(), column_starts)
        eigenvalues.append(block_eigenvalues.ravel())
        eigenvectors.append(sparse.csc_array(entries, (matrix.shape[0], members.size)))
    return np.concatenate(eigenvalues), sparse.hstack(eigenvectors, "csc")


def _generate_block_batches(matrix: sparse.csr_array, positions: IndexArray) -> Iterator[IndexArray]:
    """For each size of block, yield an array with the positions of one such block in each row."""
    _, block_indices = connected_components(matrix[positions][:, positions], directed=False)
    order = np.argsort(block_indices, kind="stable")
    block_sizes = np.bincount(block_indices)[block_indices[order]]
    for block_size in np.unique(block_sizes):
        yield positions[order[block_sizes == block_size]].reshape(-1, block_size)
