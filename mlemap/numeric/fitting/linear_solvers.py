"""Factorisations of the negative Hessian, which give the Newton step and the directions of degenerate curvature.

A well-conditioned positive definite matrix has a Cholesky factorisation. Any other has an eigendecomposition, with
each eigenvalue replaced by its absolute value (Nocedal and Wright, 2006, section 3.4). A large block that is diagonal
plus low rank is eliminated by the Woodbury identity (Woodbury, 1950) and a Schur complement.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from mlemap.model.arrays import FloatArray
from mlemap.numeric.compiler.hessian import HessianProduct, NegativeHessian
from mlemap.numeric.fitting.array_types import BoolArray, IndexArray

# Returns a scale for each coordinate, which is used where the Hessian's diagonal is zero.
type FallbackScales = Callable[[], FloatArray]
# Returns basisᵀ·H·basis for a basis, with an elementwise function applied to each factor of H first.
type HessianProjection = Callable[[FloatArray, np.ufunc], FloatArray]

MAX_CHOLESKY_CONDITION = 1e7
# The next three apply to the eigenvalues of the Hessian after it is scaled to a unit diagonal.
SMALL_EIGENVALUE_TOLERANCE = 1e-6
ZERO_EIGENVALUE_TOLERANCE = 1e-10
MIN_EIGENVALUE = 1e-13
CANCELLATION_THRESHOLD = 1e-4  # A zero eigenvalue is due to cancellation if its terms' magnitudes sum to more.
REFINED_ZERO_TOLERANCE = 1e-24  # The relative curvature of columns that are dependent to twelve digits.
REFINED_CONDITION_THRESHOLD = 1e6
CHOLESKY_JITTER = 1e-15  # Relative to the trace.
NULL_SPACE_STEP_FACTOR = 1e8
MIN_ROW_WEIGHT = 1e-300  # Added to each weight, so that its reciprocal is finite.


class HessianSolver:
    """Applies the inverse of the negative Hessian of some coordinates, with negative eigenvalues made positive."""

    # The reciprocal square root of the diagonal: each coordinate's conditional standard error.
    scales: FloatArray
    # inverse_root @ inverse_root.T is the inverse.
    inverse_root: FloatArray
    # Each column is a direction with zero curvature, very small curvature, or in which the objective is convex.
    null_basis: FloatArray
    ill_conditioned_basis: FloatArray
    negative_curvature_basis: FloatArray
    # An estimate of the reciprocal of the smallest eigenvalue, in units of `scales`.
    condition_number = MAX_CHOLESKY_CONDITION

    def solve(self, gradient: FloatArray) -> FloatArray:
        """Return the Newton step for `gradient`."""
        raise NotImplementedError

    def compute_variances(self) -> FloatArray:
        """Return the diagonal of the inverse."""
        return (self.inverse_root**2).sum(axis=1)

    def propagate_variances(self, jacobian: sparse.sparray) -> FloatArray:
        """Return the diagonal of jacobian · inverse · jacobianᵀ."""
        return ((jacobian @ self.inverse_root) ** 2).sum(axis=1)


class CholeskySolver(HessianSolver):
    """Holds the lower Cholesky factor of the matrix scaled to a unit diagonal."""

    def __init__(self, scales: FloatArray, cholesky_factor: FloatArray, condition_number: float) -> None:
        self.scales = scales
        self.condition_number = condition_number
        self.null_basis = self.ill_conditioned_basis = self.negative_curvature_basis = cholesky_factor[:, :0]
        self._cholesky_factor = cholesky_factor

    def solve(self, gradient: FloatArray) -> FloatArray:
        return self.scales * _solve_cholesky(self._cholesky_factor, self.scales * gradient)

    @cached_property
    def inverse_root(self) -> FloatArray:
        if not self.scales.size:  # LAPACK rejects an empty matrix.
            return np.empty((0, 0))
        inverse_factor, _ = lapack.dtrtri(self._cholesky_factor, lower=True)
        return self.scales[:, None] * inverse_factor.T


class SpectralSolver(HessianSolver):
    """Holds an eigendecomposition, for a matrix that may be singular or indefinite."""

    def __init__(
        self,
        scales: FloatArray,
        inverse_root: FloatArray,
        null_basis: FloatArray,
        ill_conditioned_basis: FloatArray,
        negative_curvature_basis: FloatArray,
    ) -> None:
        self.scales = scales
        self.inverse_root = inverse_root
        self.null_basis = null_basis
        self.ill_conditioned_basis = ill_conditioned_basis
        self.negative_curvature_basis = negative_curvature_basis

    def solve(self, gradient: FloatArray) -> FloatArray:
        range_step = self.inverse_root @ (gradient @ self.inverse_root)
        # The objective is linear in the null space, so the step is long: a bound or the line search will shorten it.
        null_step = NULL_SPACE_STEP_FACTOR * self.null_basis @ (gradient @ self.null_basis)
        return range_step + null_step


class WoodburySolver(HessianSolver):
    """Eliminates a block of coordinates whose Hessian is diagonal, plus at most one product with few rows.

    That covers per-row parameters and wide designs, in time linear in the size of the block. The other, retained
    coordinates have a dense Schur complement. There is no `inverse_root`, which would not fit in memory.
    """

    def __init__(
        self,
        hessian: NegativeHessian,
        indices: IndexArray,
        is_eliminated: BoolArray,
        coupling_products: list[HessianProduct],
        get_fallback_scales: FallbackScales,
    ) -> None:
        eliminated_indices = indices[is_eliminated]
        retained_indices = indices[~is_eliminated]
        inverse_diagonal = 1 / np.abs(hessian.diagonal[eliminated_indices])

        uncoupled_hessian = hessian.drop_products(coupling_products)
        retained_axes = np.zeros((hessian.diagonal.size, retained_indices.size))
        retained_axes[retained_indices, np.arange(retained_indices.size)] = 1
        cross_block = uncoupled_hessian.multiply(retained_axes)[eliminated_indices]

        design = np.zeros((1, eliminated_indices.size))
        retained_design = np.zeros((1, retained_indices.size))
        weights: FloatArray | float = 1.0
        if coupling_products:
            (product,) = coupling_products
            design = product.left.get_columns(eliminated_indices)
            retained_design = product.left.get_columns(retained_indices)
            weights = abs(product.weights) + MIN_ROW_WEIGHT
        design = design.copy()  # The variances are computed later, when the caller's matrix may have changed.
        capacitance_factor = _factorize_capacitance(design, weights, inverse_diagonal)

        schur_complement = uncoupled_hessian.build_block(retained_indices)
        if cross_block.any():
            retained_design = retained_design - design @ (cross_block * inverse_diagonal[:, None])
            schur_complement = schur_complement - (cross_block.T * inverse_diagonal) @ cross_block
        solved_design = _solve_cholesky(capacitance_factor, retained_design)
        schur_complement = schur_complement + retained_design.T @ solved_design
        schur_solver = factorize_dense(schur_complement, lambda: get_fallback_scales()[retained_indices])

        self._is_eliminated = is_eliminated
        self._inverse_diagonal = inverse_diagonal
        self._cross_block = cross_block
        self._design = design
        self._capacitance_factor = capacitance_factor
        self._solved_design = solved_design
        self._schur_solver = schur_solver
        self.scales = self._merge_blocks(np.sqrt(inverse_diagonal), schur_solver.scales)
        self.condition_number = schur_solver.condition_number
        self.null_basis = self._extend_directions(schur_solver.null_basis)
        self.ill_conditioned_basis = self._extend_directions(schur_solver.ill_conditioned_basis)
        self.negative_curvature_basis = self._extend_directions(schur_solver.negative_curvature_basis)

    def solve(self, gradient: FloatArray) -> FloatArray:
        diagonal_step = gradient[self._is_eliminated] * self._inverse_diagonal
        row_changes = self._design @ diagonal_step
        reduced_gradient = (
            gradient[~self._is_eliminated] - diagonal_step @ self._cross_block - row_changes @ self._solved_design
        )
        retained_step = self._schur_solver.solve(reduced_gradient)
        row_multipliers = _solve_cholesky(self._capacitance_factor, row_changes) + self._solved_design @ retained_step
        correction = self._cross_block @ retained_step + row_multipliers @ self._design
        return self._merge_blocks(diagonal_step - correction * self._inverse_diagonal, retained_step)

    def compute_variances(self) -> FloatArray:
        quadratic_forms = np.einsum("ij,ij->j", self._design, _solve_cholesky(self._capacitance_factor, self._design))
        block_variances = (1 - quadratic_forms * self._inverse_diagonal) * self._inverse_diagonal
        conditional_variances = self._merge_blocks(block_variances, np.zeros(self._schur_solver.scales.size))
        return conditional_variances + (self._extend_directions(self._schur_solver.inverse_root) ** 2).sum(axis=1)

    def _extend_directions(self, directions: FloatArray) -> FloatArray:
        """Extend each column of `directions`, in the retained coordinates, by the optimal eliminated coordinates."""
        if not directions.size:
            return np.zeros((self._is_eliminated.size, directions.shape[1]))
        gradient_changes = self._cross_block @ directions + self._design.T @ (self._solved_design @ directions)
        return self._merge_blocks(-gradient_changes * self._inverse_diagonal[:, None], directions)

    def _merge_blocks(self, eliminated: FloatArray, retained: FloatArray) -> FloatArray:
        merged = np.empty((self._is_eliminated.size, *eliminated.shape[1:]))
        merged[self._is_eliminated] = eliminated
        merged[~self._is_eliminated] = retained
        return merged


EMPTY_SOLVER = CholeskySolver(np.empty(0), np.empty((0, 0)), 1.0)  # The solver for no coordinates.


def factorize_reduced_hessian(reduced_hessian: FloatArray, scales: FloatArray, basis: FloatArray) -> HessianSolver:
    """Return a solver restricted to the span of `basis`, whose columns are about one standard error long."""
    eigenvalues, eigenvectors = np.linalg.eigh(reduced_hessian)
    is_null = np.abs(eigenvalues) < ZERO_EIGENVALUE_TOLERANCE
    directions = basis @ eigenvectors
    inverse_root = directions[:, ~is_null] / np.sqrt(np.abs(eigenvalues[~is_null]))
    return SpectralSolver(
        scales,
        inverse_root,
        null_basis=directions[:, is_null],
        ill_conditioned_basis=inverse_root[:, :0],
        negative_curvature_basis=inverse_root[:, eigenvalues[~is_null] < 0],
    )


def compute_scales(diagonal: FloatArray, get_fallback_scales: FallbackScales) -> FloatArray:
    """Return the scales that give a matrix with this `diagonal` a unit one."""
    scales = np.abs(diagonal) ** -0.5
    return scales if diagonal.all() else np.where(diagonal, scales, get_fallback_scales())


def factorize_dense(
    matrix: FloatArray, get_fallback_scales: FallbackScales, project: HessianProjection | None = None
) -> HessianSolver:
    """Return a solver for `matrix`, which is first scaled to a unit diagonal."""
    scales = compute_scales(matrix.diagonal(), get_fallback_scales)
    scaled_matrix = matrix * scales
    scaled_matrix *= scales[:, None]
    return factorize_scaled_matrix(scaled_matrix, scales, project)


def factorize_scaled_matrix(
    scaled_matrix: FloatArray, scales: FloatArray, project: HessianProjection | None = None
) -> HessianSolver:
    """Return a Cholesky solver if the matrix is positive definite and well conditioned, otherwise a spectral one."""
    cholesky_factor, error_code = lapack.dpotrf(scaled_matrix.T, lower=True)
    if not error_code:
        reciprocal_condition = lapack.dpocon(cholesky_factor, 1.0, "L")[0] if scales.size else 1
        if reciprocal_condition > 1 / MAX_CHOLESKY_CONDITION:
            return CholeskySolver(scales, cholesky_factor, max(1 / reciprocal_condition, 1))
    if not np.isfinite(scaled_matrix).all():
        raise FloatingPointError("The scaled Hessian has an entry that is not finite.")
    return _factorize_spectral(scaled_matrix, scales, project)


def _factorize_spectral(
    scaled_matrix: FloatArray, scales: FloatArray, project: HessianProjection | None
) -> SpectralSolver:
    """Return a solver from the eigendecomposition of `scaled_matrix`.

    `project` recomputes the small eigenvalues from the data, with twice as many correct digits.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(scaled_matrix)
    basis = scales[:, None] * eigenvectors
    is_null = np.abs(eigenvalues) < ZERO_EIGENVALUE_TOLERANCE
    if project and is_null.any():
        # A small eigenvalue is significant unless it results from the cancellation of large terms.
        is_null[is_null] = project(basis[:, is_null], np.abs).diagonal() > CANCELLATION_THRESHOLD
    null_basis = basis[:, is_null]
    eigenvalues = eigenvalues[~is_null]
    is_ill_conditioned = np.abs(eigenvalues) < SMALL_EIGENVALUE_TOLERANCE
    inverse_root = basis[:, ~is_null] / np.sqrt(np.maximum(np.abs(eigenvalues), MIN_EIGENVALUE))
    if project and is_ill_conditioned.any():
        eigenvalues, eigenvectors = np.linalg.eigh(project(inverse_root, np.positive))
        basis = inverse_root @ eigenvectors
        norms = np.linalg.norm(basis / scales[:, None], axis=0)
        is_null = np.abs(eigenvalues) < REFINED_ZERO_TOLERANCE * norms**2
        null_basis = np.hstack([null_basis, basis[:, is_null] / norms[is_null]])
        eigenvalues = eigenvalues[~is_null]
        inverse_root = basis[:, ~is_null] / np.sqrt(np.abs(eigenvalues))
        is_ill_conditioned = norms[~is_null] ** 2 > REFINED_CONDITION_THRESHOLD * np.abs(eigenvalues)
    return SpectralSolver(
        scales,
        inverse_root,
        null_basis,
        ill_conditioned_basis=inverse_root[:, is_ill_conditioned],
        negative_curvature_basis=inverse_root[:, eigenvalues < 0],
    )


def _factorize_capacitance(design: FloatArray, weights: FloatArray | float, inverse_diagonal: FloatArray) -> FloatArray:
    """Return the lower Cholesky factor of diag(1/weights) + design·diag(inverse_diagonal)·designᵀ."""
    scaled_design = design
    if inverse_diagonal.min() != inverse_diagonal.max():
        scaled_design = design * np.sqrt(inverse_diagonal / inverse_diagonal[0])
    capacitance = scaled_design @ scaled_design.T
    capacitance *= inverse_diagonal[0]
    capacitance.flat[:: len(capacitance) + 1] += 1 / weights
    return _compute_cholesky_factor(capacitance)


def _compute_cholesky_factor(matrix: FloatArray) -> FloatArray:
    """Return the lower Cholesky factor of a matrix that is positive definite up to rounding error."""
    cholesky_factor, error_code = lapack.dpotrf(matrix.T, lower=True, clean=False)
    if error_code:
        jitter = CHOLESKY_JITTER * matrix.trace() * np.eye(len(matrix))
        cholesky_factor, error_code = lapack.dpotrf(matrix + jitter, lower=True)
    if error_code:
        raise FloatingPointError(f"The Cholesky factorisation failed with LAPACK code {error_code}.")
    return cholesky_factor


def _solve_cholesky(cholesky_factor: FloatArray, right_side: FloatArray) -> FloatArray:
    if not right_side.size:
        return right_side
    return lapack.dpotrs(cholesky_factor, right_side, lower=True)[0]
