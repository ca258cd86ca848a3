"""The implementations in each record of the function table agree with SymPy."""

import numpy as np
import pytest
import sympy as sp
from scipy import optimize, stats

from mlemap import Derivation, Model, fit_mle
from mlemap.numeric.compiler.codegen import generate_numpy_function, stabilize_expression
from mlemap.symbolic.accuracy import AdaptiveEvaluator
from mlemap.symbolic.derivation_parser import DerivationParser
from mlemap.symbolic.functions import FUNCTIONS, REWRITES
from mlemap.symbolic.mpmath_evaluator import compile_expression
from mlemap.symbolic.numpy_evaluator import evaluate_with_numpy
from mlemap.symbolic.powers import ExpensivePower
from mlemap.symbolic.special_functions import Phi
from mlemap.symbolic.unevaluated import evaluate_operations

x, y = sp.symbols("x y", real=True)
VALUES = {"x": 1.75, "y": 0.5}
ARGUMENTS = dict.fromkeys((sp.Pow, sp.Max, sp.Min, sp.binomial, sp.beta), (x, y)) | {
    sp.polygamma: (2, x),
    ExpensivePower: (x, sp.Rational(3, 2)),
}

parametrize_functions = pytest.mark.parametrize("function", FUNCTIONS, ids=lambda record: record.sympy_class.__name__)


def build_example(sympy_class):
    return sympy_class(*ARGUMENTS.get(sympy_class, (x,)))


def evaluate_with_sympy(expr):
    return float(expr.subs({x: VALUES["x"], y: VALUES["y"]}).evalf())


@parametrize_functions
def test_evaluators_agree_with_sympy(function):
    expr = build_example(function.sympy_class)
    expected = pytest.approx(evaluate_with_sympy(expr), rel=1e-12)
    assert evaluate_with_numpy(expr, VALUES) == expected
    assert AdaptiveEvaluator(VALUES).evaluate(expr) == expected
    if function.sympy_class is not ExpensivePower:
        assert float(compile_expression(expr)(dict(VALUES))) == expected
        assert float(compile_expression(expr, precise=False)(dict(VALUES))) == expected


@pytest.mark.parametrize("sympy_class", REWRITES)
def test_rewrite_preserves_value(sympy_class):
    expr = build_example(sympy_class)
    rewritten = REWRITES[sympy_class](*expr.args)
    assert evaluate_with_sympy(rewritten) == pytest.approx(evaluate_with_sympy(expr), rel=1e-12)


@parametrize_functions
def test_typed_names_parse_to_sympy_class(function):
    for name in function.typed_names:
        arguments = (x,) if name == "sqrt" else ARGUMENTS.get(function.sympy_class, (x,))
        expected = sp.sqrt(x) if name == "sqrt" else function.sympy_class(*arguments)
        call = DerivationParser(f"{name}({', '.join(map(str, arguments))})", {}).parse_line()
        assert evaluate_operations(call) == expected


@pytest.mark.parametrize("order", range(5))
def test_polygamma_of_any_order(order):
    expr = sp.polygamma(order, x)
    expected = pytest.approx(evaluate_with_sympy(expr), rel=1e-12)
    assert evaluate_with_numpy(expr, VALUES) == expected
    assert AdaptiveEvaluator(VALUES).evaluate(expr) == expected
    assert float(compile_expression(expr)(dict(VALUES))) == expected
    assert generate_numpy_function([x], [expr])(VALUES["x"])[0] == expected


@pytest.mark.parametrize("point", [-60, -3, 0.5, 9])
@pytest.mark.parametrize("probability", [Phi(x), 1 - Phi(x)])
def test_log_phi_and_its_derivatives_are_accurate_in_the_tails(probability, point):
    stable = stabilize_expression(sp.log(probability))
    actual = generate_numpy_function([x], [stable.diff(x, order) for order in range(3)])(np.float64(point))
    exact = sp.log(Phi(x) if probability == Phi(x) else Phi(-x))
    expected = [float(exact.diff(x, order).subs(x, point).evalf(40)) for order in range(3)]
    assert actual == pytest.approx(expected, rel=1e-10, abs=1e-300)


@pytest.mark.parametrize("name", ["sin", "cos", "atan", "erf", "Phi", "tanh"])
def test_function_name_without_call_is_a_parameter(name):
    assert fit_mle(Model(f"x[i] ~ Normal({name}, 1)"), {"x": [1.0, 3.0]}).params[name] == pytest.approx(2)


def test_probit_fit_matches_scipy():
    t = np.linspace(-2, 2, 30)
    outcomes = (np.sin(7 * t) + t > 0.3).astype(float)
    signs = 2 * outcomes - 1
    expected = optimize.minimize(lambda w: -stats.norm.logcdf(signs * (w[0] + w[1] * t)).sum(), [0, 0]).x
    params = fit_mle(Model("y[i] ~ Bernoulli(Phi(a + b*t[i]))"), {"y": outcomes, "t": t}).params
    assert [params["a"], params["b"]] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("left", "right", "verdict"),
    [
        ("Phi(z) + Φ(-z)", "1", "proved"),
        ("diff(Phi(z), z)", "exp(-z^2/2)/sqrt(2*pi)", "proved"),
        ("diff(Phi(z), z)", "exp(-z^2)/sqrt(2*pi)", "refuted"),
        ("diff(sin(z) + atan(z), z)", "cos(z) + 1/(1 + z^2)", "proved"),
        ("log10(1000)", "3", "proved"),
        ("|1 - Phi(z)| + |1 + cos(z)|", "2 - Phi(z) + cos(z)", "proved"),
        ("|1/2 - Phi(z)|", "1/2 - Phi(z)", "refuted"),
        ("|1/2 + sin(z)|", "1/2 + sin(z)", "refuted"),
    ],
)
def test_checker_knows_functions(left, right, verdict):
    assert Derivation(left).equals(right).verdicts == [verdict]
