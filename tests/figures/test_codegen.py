import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from mlemap.figures.codegen import CompiledExpressions
from mlemap.symbolic.special_functions import Phi

a, b = sp.symbols("lambda \\theta", positive=True)
COMPILED_BETA = CompiledExpressions([sp.beta(a, b)], [a, b])


@given(st.floats(0.01, 400), st.floats(0.01, 400))
def test_ratio_of_gammas_does_not_overflow(x, y):
    assert COMPILED_BETA(x, y)[0] == pytest.approx(special.beta(x, y), rel=1e-9, abs=0)


def test_constants_broadcast_and_poles_become_nan():
    np.testing.assert_array_equal(CompiledExpressions([2, 1 / a], [a])([0, 4]), [[2, 2], [np.nan, 0.25]])


def test_floats_are_rounded_in_javascript():
    assert CompiledExpressions([(0.1 + 0.2 + 1e-13) * a], [a]).javascript == "(v0) => [0.3*v0]"


def test_unbound_symbol_is_named_in_error():
    with pytest.raises(ValueError, match="got none for lambda"):
        CompiledExpressions([a + b], [b])


def test_string_expression_is_rejected():
    with pytest.raises(sp.SympifyError):
        CompiledExpressions(["1 + 1"], [a])


def test_normal_distribution_function_compiles_for_both_back_ends():
    compiled = CompiledExpressions([Phi(a), sp.erf(a)], [a])
    assert compiled.javascript == "(v0) => [Phi(v0), erf(v0)]"
    assert compiled(0.5) == pytest.approx([special.ndtr(0.5), special.erf(0.5)])
