"""What importing the package loads. The layers themselves are checked by import-linter, in `make lint`."""

import subprocess
import sys

import pytest

import mlemap


def test_deriving_and_checking_need_no_numpy():
    program = r"""
import sys
sys.modules.update(numpy=None, scipy=None, matplotlib=None, narwhals=None)
import mlemap as mm
mm.penalty("Normal(0, tau)")
mm.prior_of("abs(w) + w^4")
mm.derive_mle("x[i] ~ Density(k * x^(k - 1), 0, 1)")
mm.derive_posterior("x[i] ~ Poisson(r); r ~ Gamma(a, b)")
mm.settings("sklearn.Ridge", prior="Normal(0, 1)", sigma=1)
assert mm.check(r"\arg\max_w t(w) - w^2 = \arg\max_w t(w) - 2 w^2").first_wrong == 1
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr == ""


@pytest.mark.parametrize("name", mlemap.__all__)
def test_every_public_name_loads_and_is_documented(name):
    assert getattr(mlemap, name).__doc__
