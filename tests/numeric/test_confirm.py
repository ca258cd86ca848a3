"""The independent optimiser and quadrature, against known maximisers and integrals."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from mlemap.numeric.confirm import argmax, expectation, log_integral


def test_argmax_finds_smooth_nonsmooth_and_boundary_maxima():
    assert argmax(lambda p: stats.binom.logpmf(2, 10, p), bounds=(0, 1)) == pytest.approx(0.2, abs=1e-7)
    assert argmax(lambda m: stats.laplace.logpdf([1, 2, 7], m).sum(), 0) == pytest.approx(2, abs=1e-7)
    assert argmax(lambda p: stats.binom.logpmf(3, 3, p), bounds=(0, 1)) == 1
    assert argmax(lambda t: stats.uniform.logpdf([1, 3], 0, t).sum(), bounds=(0.1, 10)) == pytest.approx(3)
    assert argmax(lambda v: stats.norm.logpdf([1, 5], *v).sum(), [0, 1]) == pytest.approx([3, 2], abs=1e-6)


@settings(max_examples=8)
@given(st.integers(0, 2**32 - 1))
def test_argmax_reaches_the_edge_and_the_corner_of_a_support(seed):
    x = 2 + np.random.default_rng(seed).pareto(3, 12)
    shape = x.size / np.log(x / x.min()).sum()

    def evaluate_uniform(point):
        lower, width = point
        return -np.log(width) if lower <= x.min() and x.max() <= lower + width else -np.inf

    def evaluate_pareto(point):
        minimum, shape = point
        return np.sum(np.log(shape) + shape * np.log(minimum / x)) if minimum <= x.min() else -np.inf

    assert argmax(evaluate_uniform, [1.9, x.max()]) == pytest.approx([x.min(), np.ptp(x)])
    assert argmax(evaluate_pareto, [0.98 * x.min(), 0.98 * shape]) == pytest.approx([x.min(), shape])


def test_argmax_requires_start_or_bounds():
    with pytest.raises(TypeError, match="either"):
        argmax(abs)


def test_quadrature_finds_narrow_distant_and_singular_mass():
    assert log_integral(stats.norm(500, 0.01).logpdf, -np.inf, np.inf) == pytest.approx(0, abs=1e-8)
    assert log_integral(stats.cauchy.logpdf, -np.inf, np.inf) == pytest.approx(0, abs=1e-8)
    assert log_integral(stats.gamma(0.5).logpdf, 0, np.inf) == pytest.approx(0, abs=1e-7)

    def compute_log_kernel(p):
        return 437 * np.log(p) + 543 * np.log1p(-p)

    assert log_integral(compute_log_kernel, 0, 1) == pytest.approx(special.betaln(438, 544), abs=1e-8)
    assert expectation(lambda p: p, compute_log_kernel, 0, 1) == pytest.approx(438 / 982)


def test_argmax_finds_narrow_global_maximum_between_grid_points():
    def evaluate_bimodal(x):
        return max(-(x**2), 0.01 - 50 * (x - 5.04) ** 2)

    assert argmax(evaluate_bimodal, bounds=(-8, 8)) == pytest.approx(5.04)
