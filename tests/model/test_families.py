import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy_families import SCIPY_FAMILIES, compute_scipy_log_density

from mlemap.model import coerce_model
from mlemap.model.families import FAMILIES
from mlemap.symbolic.numpy_evaluator import evaluate_with_numpy


def test_scipy_covers_every_family():
    assert set(SCIPY_FAMILIES) == set(FAMILIES)


@pytest.mark.parametrize("family", FAMILIES)
@given(multiplier=st.floats(0.5, 2), seed=st.integers(0, 99))
def test_density_and_support_match_scipy(family, multiplier, seed):
    arguments = [value if isinstance(value, int) else value * multiplier for value in SCIPY_FAMILIES[family][1]]
    names = ["a", "b", "c"][: len(arguments)]
    likelihood = coerce_model(f"x[i] ~ {family}({', '.join(names)})").likelihood
    distribution = SCIPY_FAMILIES[family][0](*arguments)
    values = dict(zip(names, arguments, strict=True), x=distribution.rvs(5, random_state=seed))
    expected = compute_scipy_log_density(family, arguments, values["x"])
    np.testing.assert_allclose(evaluate_with_numpy(likelihood.log_kernel, values), expected, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(evaluate_with_numpy(likelihood.density, values), np.exp(expected), rtol=1e-9)
    bounds = [evaluate_with_numpy(bound, values) for bound in (likelihood.support.lo, likelihood.support.hi)]
    np.testing.assert_allclose(bounds, distribution.support())
