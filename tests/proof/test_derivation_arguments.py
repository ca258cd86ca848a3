import pytest

from mlemap import Derivation, ModelError


@pytest.mark.parametrize("where", ["k = 1/b, c = 2*k", "k = 1/b; c = 2*k", ["k = 1/b", "c = 2*k"]])
def test_where_accepts_text(where):
    start = Derivation("c*b", where=where, given="b > 0")
    assert start.equals("2").verdicts == ["proved"]
    assert start.equals("1").verdicts == ["refuted"]


@pytest.mark.parametrize("symbols", ["A[p, p], x[p]", ["A[p, p]", "x[p]"]])
def test_symbols_accepts_text(symbols):
    assert Derivation("grad(x'*A*x, x)", symbols=symbols).equals("2*A*x").verdicts == ["refuted"]
    assert Derivation("grad(x'*A*x, x)", symbols=symbols, where="A = A'").equals("2*A*x").verdicts == ["proved"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"symbols": "X"}, r"X\[n, p\] for a matrix"),
        ({"symbols": 3}, "symbols must be"),
        ({"where": "k"}, "expected '='"),
        ({"where": 3}, "where must be"),
    ],
)
def test_invalid_argument_is_named(arguments, expected_message):
    with pytest.raises(ModelError, match=expected_message):
        Derivation("x", **arguments)


@pytest.mark.parametrize(
    ("definition", "true_value", "captured_value"),
    [("f(w) = integral(w*u, u, 0, 1)", "u/2", "1/3"), ("f(w) = sum(w*u, u, 2)", "3*u", "5")],
)
def test_definition_does_not_capture_its_argument(definition, true_value, captured_value):
    start = Derivation("f(u)", where=definition)
    assert start.equals(true_value).verdicts == ["proved"]
    assert start.equals(captured_value).verdicts == ["refuted"]
