"""Every public result and error is unchanged by `pickle` and `copy`, in this process and in a new one."""

import copy
import os
import pickle
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import sympy as sp

import mlemap as mm
from mlemap.model.families import NORMAL
from mlemap.notes.latex.tokens import LatexParseError
from mlemap.symbolic.nodes import ArgMax

RIDGE_MODEL = "y[i] ~ Normal(X[i] @ w, 1); w[j] ~ Normal(0, 2)"
LASSO_MODEL = "y[i] ~ Normal(X[i] @ w, 1); w[j] ~ Laplace(0, b)"
POISSON_MODEL = "x[i] ~ Poisson(r); r ~ Gamma(20, 3)"
CUSTOM_PRIOR_MODEL = "x[i] ~ Normal(m, 1); m ~ Density(exp(-m^4))"
REGRESSION_DATA = {"X": [[1.0, 0.5], [0.2, 2.0], [-1.0, 0.3]], "y": [1.0, 3.0, -0.5]}
SCALAR_DATA = {"x": [1, 2, 4]}


def catch_error(function, *arguments):
    with pytest.raises(mm.MlemapError) as error_info:
        function(*arguments)
    return error_info.value


# Each case creates a result. Its entry in USAGE_CALLS, if any, must return the same value for the restored result.
CASES = {
    "model": lambda: mm.Model(CUSTOM_PRIOR_MODEL),
    "unevaluated": lambda: (
        mm.Derivation("log(exp(w)) + max(1, 2) + gamma(30) + abs(-s)", given="s > 0", where={"u": "log(1)"})
        .equals("w + 2 + factorial(29) + s", "simplify")
        .start("sum(cases(1 if w > 0, 0 otherwise), i, n) = 0")
    ),
    "refuted": lambda: mm.Derivation("argmax(t(w) - abs(w), w)").equals("argmax(t(w) - abs(w) / 2, w)"),
    "step": lambda: mm.Derivation("log(exp(w)) = 1 + 1", wrt="w").implies("w = 3").steps[0],
    "report": lambda: mm.check(r"\log \frac{1}{2} e^{-|w|} = -\log 2 - |w| = -\log 2 + |w| = \unknown{w}"),
    "matrix_report": lambda: mm.check(r"\nabla_w \|y - Xw\|^2 = -2 X^T (y - Xw)"),
    "penalty": lambda: mm.penalty("StudentT(3, 0, 1)"),
    "prior": lambda: mm.prior_of("3*w^2"),
    "unnamed_prior": lambda: mm.prior_of("abs(w) + w^4"),
    "settings": lambda: mm.settings("Lasso", "Laplace(0, b)", n="n", sigma=2),
    "implied_prior": lambda: mm.implied_prior("Ridge", alpha=2, sigma=1),
    "mle": lambda: mm.derive_mle("x[i] ~ Normal(mu, sigma)"),
    "bounded_mle": lambda: mm.derive_mle("x[i] ~ Uniform(0, theta)"),
    "soft_threshold": lambda: mm.derive_map("x[i] ~ Normal(w, 1); w ~ Laplace(0, 2)"),
    "ridge": lambda: mm.derive_map(RIDGE_MODEL),
    "objective": lambda: mm.derive_objective(LASSO_MODEL),
    "posterior": lambda: mm.derive_posterior(POISSON_MODEL),
    "gaussian_posterior": lambda: mm.derive_posterior(RIDGE_MODEL),
    "evidence": lambda: mm.derive_evidence(POISSON_MODEL),
    "predictive": lambda: mm.derive_predictive(POISSON_MODEL),
    "fit_mle": lambda: mm.fit_mle("x[i] ~ Normal(mu, sigma)", SCALAR_DATA),
    "fit_map": lambda: mm.fit_map(LASSO_MODEL, REGRESSION_DATA | {"b": 1}),
    "fit_path": lambda: mm.fit_path(LASSO_MODEL, REGRESSION_DATA, "b", [0.1, 1]),
    "laplace": lambda: mm.laplace_approximation(CUSTOM_PRIOR_MODEL, SCALAR_DATA),
    "sample": lambda: mm.sample(POISSON_MODEL, SCALAR_DATA),
    "model_error": lambda: catch_error(mm.Model, "x ~ Nromal(0, 1)"),
    "data_error": lambda: catch_error(mm.fit_map, POISSON_MODEL, {}),
    "no_estimate": lambda: catch_error(mm.fit_mle, "x[i] ~ Normal(mu, sigma)", {"x": [1, 1]}),
    "no_closed_form": lambda: catch_error(mm.derive_mle, "x[i] ~ Gamma(a, 1)"),
    "not_converged": lambda: mm.NotConverged("R-hat is 2.", "modes", create_result("sample")),
    "unreadable": lambda: LatexParseError("a brace is not closed", 3),
}
USAGE_CALLS = {
    "model": lambda model: mm.fit_map(model, SCALAR_DATA).params,
    "unevaluated": lambda derivation: derivation.implies("0 = 0").verdicts,
    "report": lambda report: (report.first_wrong, report.correction, report.lines),
    "prior": lambda prior: mm.settings("Ridge", prior, sigma=1).kwargs,
    "implied_prior": lambda prior: (mm.penalty(prior).lam, prior.factors[0].family is NORMAL),
    "mle": lambda estimator: (estimator.at(SCALAR_DATA), estimator.conditions),
    "bounded_mle": lambda estimator: estimator.at(SCALAR_DATA),
    "soft_threshold": lambda estimator: estimator.at(SCALAR_DATA),
    "ridge": lambda estimator: estimator.at(REGRESSION_DATA),
    "posterior": lambda density: (density.log_at(SCALAR_DATA | {"r": 3}), density.formula),
    "gaussian_posterior": lambda density: density.log_at(REGRESSION_DATA | {"w": [1, 1]}),
    "predictive": lambda density: density.log_at(SCALAR_DATA | {"x_new": 3}),
    "fit_mle": lambda fit: (fit.stderr, fit.params["μ"]),
    "laplace": lambda approximation: approximation.log_evidence,
    "sample": lambda posterior: posterior.predict().mean(),
    "no_closed_form": lambda error: (error.equations, error.__notes__),
    "not_converged": lambda error: (error.cause, error.sample),
    "unreadable": lambda error: error.offset,
}
DUPLICATORS = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda result: pickle.loads(pickle.dumps(result)),
}


@cache
def create_result(name):
    return CASES[name]()


def describe_result(name, result):
    """Return every displayed form of `result`, its stored and recomputed verdicts, and the output of its usage call."""
    description = [type(result).__name__, repr(result), str(result)]
    description += [getattr(result, method)() for method in ("latex", "_repr_markdown_") if hasattr(result, method)]
    derivation = getattr(result, "derivation", result)
    if isinstance(derivation, mm.Derivation):
        description += [derivation.verdicts, derivation.with_lines(derivation.lines).verdicts]
    if name in USAGE_CALLS:
        description.append(repr(USAGE_CALLS[name](result)))
    return description


@cache
def describe_original(name):
    return describe_result(name, create_result(name))


@pytest.mark.sweep(stride=4)
@pytest.mark.parametrize("duplicator", DUPLICATORS)
@pytest.mark.parametrize("name", CASES)
def test_duplicate_matches_original(name, duplicator):
    result = create_result(name)
    duplicate = DUPLICATORS[duplicator](result)
    assert duplicate is not result
    assert describe_result(name, duplicate) == describe_original(name)


@pytest.mark.exhaustive
def test_results_load_in_a_process_with_another_hash_seed():
    program = f"""
import pickle, runpy, sys
results = pickle.load(sys.stdin.buffer)
describe_result = runpy.run_path({__file__!r})["describe_result"]
pickle.dump({{name: describe_result(name, result) for name, result in results.items()}}, sys.stdout.buffer)
"""
    results = {name: create_result(name) for name in CASES}
    process = subprocess.run(
        [sys.executable, "-c", program],
        input=pickle.dumps(results),
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONHASHSEED": "random"},
        check=True,
    )
    assert pickle.loads(process.stdout) == {name: describe_original(name) for name in CASES}


@pytest.mark.parametrize("is_in_error", [False, True])
def test_node_prints_in_a_process_that_imported_no_printer(is_in_error):
    w = sp.Symbol("w")
    node = ArgMax(-(w**2), w)
    value = mm.NoClosedForm("No formula.", (node,)) if is_in_error else node
    program = "import pickle, sys; value = pickle.load(sys.stdin.buffer); print(*getattr(value, 'equations', [value]))"
    output = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(value))
    assert output.decode().strip() == "argmax(-w^2, w)"


@pytest.mark.parametrize("name", ["unevaluated", "ridge", "matrix_report"])
def test_restored_expressions_equal_the_originals(name):
    result = create_result(name)
    derivation = getattr(result, "derivation", result)
    restored = DUPLICATORS["pickle"](derivation)
    assert restored.steps == derivation.steps
    assert hash(restored.lines) == hash(derivation.lines)


def test_deepcopy_accepts_a_local_function_class():
    class activation(sp.Function):
        pass

    derivation = mm.Derivation(activation(sp.Symbol("w")))
    assert copy.deepcopy(derivation).result == derivation.result


def test_deepcopy_shares_no_array():
    posterior = create_result("sample")
    assert not np.shares_memory(copy.deepcopy(posterior).draws["r"], posterior.draws["r"])
