"""Indicators under an integral, and vectors that solve a linear system."""

import pytest
import sympy as sp

from mlemap import Derivation


@pytest.mark.parametrize("value, expected_proved", [("1 / max(1, c)", True), ("1 / c", False), ("1", False)])
def test_indicator_restricts_integration_interval(value, expected_proved):
    derivation = Derivation("integral(indicator(c <= x) / x^2, x, 1, oo)", given="c > 0").equals(value)
    assert derivation.proved == expected_proved


@pytest.mark.parametrize("right_side, expected_proved", [("X' * y", True), ("2 * X' * y", False), ("m", False)])
def test_inverse_times_vector_satisfies_linear_system(right_side, expected_proved):
    n, p = sp.symbols("n p", integer=True, positive=True)
    shapes = {"X": (n, p), "y": (n, 1), "m": (p, 1), "A": (p, p)}
    symbols = [sp.Identity(p), *(sp.MatrixSymbol(name, *shape) for name, shape in shapes.items())]
    definitions = {"A": "X' * X + I", "m": "A^(-1) * X' * y"}
    derivation = Derivation("A * m", where=definitions, symbols=symbols).equals(right_side)
    assert derivation.proved == expected_proved
