"""Choose the factorisation of a negative Hessian from its size and its structure."""

import numpy as np
from scipy import sparse

from mlemap.numeric.compiler.hessian import DENSE_HESSIAN_THRESHOLD, AssembledHessian, HessianProduct, NegativeHessian
from mlemap.numeric.fitting.array_types import IndexArray
from mlemap.numeric.fitting.block_solver import BlockSolver
from mlemap.numeric.fitting.linear_solvers import FallbackScales, HessianSolver, WoodburySolver, factorize_dense


def factorize_hessian(
    hessian: NegativeHessian,
    indices: IndexArray,
    get_fallback_scales: FallbackScales,
    vector_slices: list[slice],
    allow_approximation: bool = False,
) -> HessianSolver:
    """Return a solver for the coordinates `indices`, which eliminates some of `vector_slices` if that is cheaper.

    With `allow_approximation`, negative weights may be replaced by their absolute values to permit the elimination.
    That is adequate far from a maximum.
    """
    if isinstance(hessian, AssembledHessian):
        if indices.size > DENSE_HESSIAN_THRESHOLD and vector_slices and sparse.issparse(hessian.off_diagonal):
            return BlockSolver(hessian, indices, get_fallback_scales, vector_slices)
    elif indices.size > DENSE_HESSIAN_THRESHOLD:
        diagonal = hessian.diagonal[indices]
        has_usable_diagonal = diagonal != 0 if allow_approximation else diagonal > 0
        for vector_slice in vector_slices:
            is_eliminated = (vector_slice.start <= indices) & (indices < vector_slice.stop) & has_usable_diagonal
            products = [product for product in hessian.products if product.couples_vector(vector_slice)]
            if _can_eliminate(int(is_eliminated.sum()), products, allow_approximation):
                return WoodburySolver(hessian, indices, is_eliminated, products, get_fallback_scales)
    return factorize_dense(
        hessian.build_block(indices),
        lambda: get_fallback_scales()[indices],
        lambda basis, transform: hessian.project(basis, indices, transform),
    )


def _can_eliminate(block_size: int, coupling_products: list[HessianProduct], allow_approximation: bool) -> bool:
    """Return whether a block is large, and is diagonal plus at most one semidefinite product of lower rank."""
    if block_size <= DENSE_HESSIAN_THRESHOLD or len(coupling_products) > 1:
        return False
    if not coupling_products:
        return True
    (product,) = coupling_products
    is_semidefinite = product.left is product.right and (allow_approximation or bool(np.all(product.weights >= 0)))
    return is_semidefinite and block_size > len(product.left.ones)
