"""Sums with labels, optima over arrays and under a linear constraint, and integrals over arrays.

Each true step is proved, and each slightly altered one is refuted.
"""

import pytest
from mutation import find_missed_mutants

from mlemap import Derivation, ModelError
from mlemap.proof import text
from mlemap.proof.prover.dispatch import prove_claim
from mlemap.proof.steps import Step

LABELS = "g: K, h: L, c: K, b: 3"
DEFINITIONS = (
    "N[k] = sum(indicator(g[i] = k), i, n); S[k] = sum(indicator(g[i] = k)*x[i], i, n); x_bar[k] = S[k]/N[k];"
    " M[k, l] = sum(indicator(g[i] = k)*indicator(h[i] = l), i, n); B[k] = sum(indicator(b[i] = k), i, n)"
)
SIMPLEX = "theta, sum(theta[k], k, K) = 1"
SQUARES = "sum((x[i] - x_bar[g[i]])^2, i, n)"
NORMAL_GROUPS = "argmax(sum(-log(s) - (x[i] - mu[g[i]])^2/(2*s^2), i, n), mu, s)"

# The left side, the assumptions, a true right side, and a false one.
EQUALITIES = [
    ("sum(log(t[g[i]]), i, n)", "t[k] > 0", "sum(N[k]*log(t[k]), k, K)", "sum(log(t[k]), k, K)"),
    ("sum(N[k], k, K)", "", "n", "K"),
    ("sum(S[k], k, K)", "", "sum(x[i], i, n)", "K*sum(x[i], i, n)"),
    ("sum(indicator(c = k)*a[k], k, K)", "", "a[c]", "a[1]"),
    ("sum(a[g[i]]*x[i], i, n)", "", "sum(a[k]*S[k], k, K)", "sum(a[k]*N[k]*S[k], k, K)"),
    ("sum(a[g[i], h[i]], i, n)", "", "sum(sum(M[k, l]*a[k, l], l, L), k, K)", "sum(sum(N[k]*a[k, l], l, L), k, K)"),
    ("sum(M[k, l], l, L)", "", "N[k]", "n"),
    ("B[1] + B[2] + B[3]", "", "n", "3"),
    ("sum(a[b[i]], i, n)", "", "B[1]*a[1] + B[2]*a[2] + B[3]*a[3]", "B[1]*a[1] + B[2]*a[2] + B[2]*a[3]"),
    (
        "sum(sum(X[i, j]*a[g[i], j], j, p), i, n)",
        "",
        "sum(sum(a[k, j]*sum(indicator(g[i] = k)*X[i, j], i, n), k, K), j, p)",
        "sum(sum(a[k, j]*sum(X[i, j], i, n), k, K), j, p)",
    ),
    (
        SQUARES,
        "N[k] > 0",
        "sum(x[i]^2, i, n) - sum(N[k]*x_bar[k]^2, k, K)",
        "sum(x[i]^2, i, n) - sum(x_bar[k]^2, k, K)",
    ),
    ("sum(N[k]/(N[k] + a), k, K)", "a > 0", "K - sum(a/(N[k] + a), k, K)", "n - sum(a/(N[k] + a), k, K)"),
    ("diff(sum(log(t[g[i]]), i, n), t[k])", "t[k] > 0", "N[k]/t[k]", "n/t[k]"),
    (
        "prod(gamma(a[k] + indicator(c = k)), k, K)",
        "a[k] > 0",
        "a[c]*prod(gamma(a[k]), k, K)",
        "(a[c] + 1)*prod(gamma(a[k]), k, K)",
    ),
    ("sum(t[k] + 1, k, K)", "sum(t[k], k, K) = 1", "K + 1", "K"),
    ("sum(diff(sum(x[i], i, n), x[j]), j, 2, n)", "", "n - 1", "n"),
    ("diff(sum(x[i]^2, i, n), x[1])", "", "2*x[1]", "2*x[2]"),
    (
        "simplex_integral(prod(t[k]^(a[k] - 1), k, K)*prod(t[g[i]], i, n), entries(t[k], k, K))",
        "a[k] > 0",
        "prod(gamma(a[k] + N[k]), k, K)/gamma(n + sum(a[k], k, K))",
        "prod(gamma(a[k] + N[k]), k, K)/gamma(n + sum(a[k], k, K) - 1)",
    ),
    (
        "integral(prod(exp(-r[k]), k, K)*prod(r[g[i]], i, n), entries(r[k], k, K), 0, oo)",
        "",
        "prod(gamma(N[k] + 1), k, K)",
        "gamma(n + 1)",
    ),
]
OPTIMA = [
    (
        f"argmax(sum(log(theta[g[i]]), i, n), {SIMPLEX})",
        "theta[k] >= 0",
        "entries(N[k]/n, k, K)",
        "entries((N[k] + 1)/(n + K), k, K)",
    ),
    (
        f"argmax(sum((N[k] + 1)*log(theta[k]), k, K), {SIMPLEX})",
        "0 <= theta[k] <= 1",
        "entries((N[k] + 1)/(n + K), k, K)",
        "entries((N[k] + 1)/(n + 1), k, K)",
    ),
    (
        f"argmax(prod(theta[g[i]], i, n), {SIMPLEX})",
        "theta[k] >= 0",
        f"argmax(sum(N[k]*log(theta[k]), k, K), {SIMPLEX})",
        f"argmax(sum((N[k] + 1)*log(theta[k]), k, K), {SIMPLEX})",
    ),
    (
        "argmax(sum(w[k]*log(t[k]), k, K), t)",
        "w[k] > 0, t[k] > 0, sum(t[k], k, K) = 1",
        "entries(w[k]/sum(w[l], l, K), k, K)",
        "entries(1/K, k, K)",
    ),
    (
        "argmax(sum(w[k]*log(t[k]), k, K), t, sum(q[k]*t[k], k, K) = m)",
        "w[k] > 0, t[k] > 0, q[k] > 0, m > 0",
        "entries(m*w[k]/(q[k]*sum(w[l], l, K)), k, K)",
        "entries(m*w[k]/sum(q[l]*w[l], l, K), k, K)",
    ),
    (
        "argmin(sum(v[k]*w[k]^2, k, K), w, sum(w[k], k, K) = 1)",
        "v[k] > 0",
        "entries(1/(v[k]*sum(1/v[l], l, K)), k, K)",
        "entries(v[k]/sum(v[l], l, K), k, K)",
    ),
    (
        "argmin(sum((a[k] - y[k])^2, k, K), a, sum(a[k], k, K) = 0)",
        "",
        "entries(y[k] - sum(y[l], l, K)/K, k, K)",
        "entries(y[k], k, K)",
    ),
    (
        "argmax(-sum(t[k]*log(t[k]), k, K), t, sum(t[k], k, K) = 1)",
        "t[k] > 0",
        "entries(1/K, k, K)",
        "entries(1/2, k, K)",
    ),
    (
        "argmax(sum(log(t[g[i], h[i]]), i, n), t, sum(t[k, l], l, L) = 1)",
        "t[k, l] >= 0, N[k] > 0",
        "entries(entries(M[k, l]/N[k], l, L), k, K)",
        "entries(entries(M[k, l]/n, l, L), k, K)",
    ),
    ("argmin(sum((x[i] - mu[g[i]])^2, i, n), mu)", "N[k] > 0", "entries(x_bar[k], k, K)", "entries(S[k]/n, k, K)"),
    (
        NORMAL_GROUPS,
        f"s > 0, N[k] > 0, {SQUARES} > 0",
        f"tuple(entries(x_bar[k], k, K), sqrt({SQUARES}/n))",
        f"tuple(entries(x_bar[k], k, K), sqrt({SQUARES}/(n + 1)))",
    ),
    (
        "argmin(sum((y[j] - z[j])^2/2 + abs(z[j]), j, p), z)",
        "",
        "entries(sign(y[j])*max(abs(y[j]) - 1, 0), j, p)",
        "entries(y[j] - 1, j, p)",
    ),
    (
        "argmax(2*log(u) + w*log(v) + log(1 - u - v), u, v)",
        "u > 0, v > 0, u + v < 1, w > 0",
        "tuple(2/(w + 3), w/(w + 3))",
        "tuple(2/(w + 4), w/(w + 4))",
    ),
]
# False for some values that the assumptions allow, although each is close to a rule.
NEAR_MISSES = [
    ("sum(1/N[g[i]], i, n)", "", "K"),
    ("sum(N[k], k, 2, K)", "", "n"),
    ("sum(N[k], k, L)", "", "n"),
    ("sum(indicator(c = k)*a[k], k, 2, K)", "", "a[c]"),
    ("sum(N[k]^2, k, K)", "", "n^2"),
    ("sum(diff(sum(x[i], i, m), x[j]), j, n)", "", "n"),
    ("prod(diff(sum(x[i], i, m), x[j]), j, n)", "", "1"),
    ("diff(sum(x[i], i, 2, n), x[1])", "", "1"),
    ("diff(sum(x[i], i, 2, n), x[j])", "", "1"),
    ("abs(a[k])", "a[g[i]] > 0", "a[k]"),
    ("abs(x[i])*abs(x[j])", "", "x[i]*x[j]"),
    ("abs(x[i])*abs(sum(x[j], j, n))", "", "x[i]*sum(x[j], j, n)"),
    (f"argmax(sum(log(theta[g[i]]), i, n), {SIMPLEX})", "theta[k] > 0", "entries(N[k]/n, k, K)"),
    (f"argmax(sum(log(theta[g[i]]), i, n), {SIMPLEX})", "", "entries(N[k]/n, k, K)"),
    (f"argmax(sum(log(theta[g[i]]), i, n), {SIMPLEX})", "0 <= theta[k] <= 1/2", "entries(N[k]/n, k, K)"),
    (f"argmin(sum(log(theta[g[i]]), i, n), {SIMPLEX})", "theta[k] >= 0", "entries(N[k]/n, k, K)"),
    (f"argmax(sum(w[k]*log(theta[k]), k, K), {SIMPLEX})", "theta[k] >= 0", "entries(w[k]/sum(w[l], l, K), k, K)"),
    ("argmax(sum(w[k]^2, k, K), w, sum(w[k], k, K) = 1)", "w[k] >= 0", "entries(1/K, k, K)"),
    ("argmin(sum(w[k]^2, k, K), w, sum(w[k], k, K) = 1)", "", "entries(2/K, k, K)"),
    ("argmin(sum(w[k]^2, k, K), w, sum(w[k]^2, k, K) = 1)", "", "entries(1/K, k, K)"),
    ("argmin(sum((w[k] - y[k])^2, k, K) + sum(w[k], k, K)^2, w)", "", "entries(y[k], k, K)"),
    ("argmin(sum((w[k] - y[k])^2, k, K) + w[1], w)", "", "entries(y[k], k, K)"),
    ("argmin(sum((w[k] - y[k])^2, k, K), w)", "w[k] >= 0", "entries(y[k], k, K)"),
    ("argmin(sum((w[k] - y[k])^2, k, K), w)", "", "entries(y[k], k, L)"),
    ("argmin(sum((x[i] - mu[g[i]])^2, i, n), mu)", "", "entries(x_bar[k], k, K)"),
    ("argmax(log(u) + log(v) + log(1 - u - v), u, v)", "0 < u < 1/4, v > 0, u + v < 1", "tuple(1/3, 1/3)"),
    ("argmin(log(u) + log(v) + log(1 - u - v), u, v)", "u > 0, v > 0, u + v < 1", "tuple(1/3, 1/3)"),
    ("argmax(log(u) + log(v) - log(u + v - 1), u, v)", "u > 0, v > 0, u + v > 1", "tuple(1, 1)"),
    ("argmax(f(u) + e(u, v), u, v)", "", "tuple(argmax(f(u), u), argmax(e(u, v), v))"),
    ("argmax(f(u)*e(v), u, v)", "", "tuple(argmax(f(u), u), argmax(e(v), v))"),
    ("argmax(f(u) + e(v), u, v)", "u < v", "tuple(argmax(f(u), u), argmax(e(v), v))"),
    (
        "simplex_integral(prod(t[k]^(a[k] - 1), k, K), entries(t[k], k, K))",
        "",
        "prod(gamma(a[k]), k, K)/gamma(sum(a[k], k, K))",
    ),
]


def build_step(left, given, right):
    return Derivation(left, given=given or (), where=DEFINITIONS, symbols=LABELS).equals(right)


@pytest.mark.parametrize(("left", "given", "right", "_"), EQUALITIES + OPTIMA)
def test_true_step_is_proved(left, given, right, _):
    assert build_step(left, given, right).verdicts == ["proved"]


@pytest.mark.parametrize(
    ("left", "given", "_", "right"),
    EQUALITIES + OPTIMA[:2] + [pytest.param(*case, marks=pytest.mark.exhaustive) for case in OPTIMA[2:]],
)
def test_altered_step_is_refuted(left, given, _, right):
    assert build_step(left, given, right).verdicts == ["refuted"]


@pytest.mark.parametrize(("left", "given", "right"), NEAR_MISSES)
def test_step_that_breaks_a_condition_is_not_proved(left, given, right):
    derivation = build_step(left, given, right)
    step = Step(derivation.lines[0].expr, "equal", derivation.result, "", "undecided")
    assert prove_claim(*derivation.checker().build_claim(step)) is None


@pytest.mark.exhaustive
@pytest.mark.parametrize(("left", "given", "right", "_"), EQUALITIES + OPTIMA)
def test_every_false_mutant_is_refuted(left, given, right, _):
    _, missed_mutants = find_missed_mutants(build_step(left, given, right), set())
    assert missed_mutants == []


def test_blocks_without_a_shared_variable_are_optimized_separately():
    step = build_step("argmax(p(D | u)*p(E | v), u, v)", "", "tuple(argmax(p(D | u), u), argmax(p(E | v), v))")
    assert step.verdicts == ["proved"]


def test_counterexample_lists_each_label_within_its_levels():
    counterexample = build_step("sum(N[k], k, K)", "", "K").steps[0].counterexample
    labels = [value for name, value in counterexample.values.items() if name.startswith("g_")]
    assert len(labels) == counterexample.values["n"]
    assert all(1 <= label <= counterexample.values["K"] for label in labels)


@pytest.mark.parametrize("line", [*(case[0] for case in EQUALITIES + OPTIMA), "largest(x[i] if g[i] = k, i, n)"])
def test_printed_line_is_parsed_as_the_same_line(line):
    expr = Derivation(line, symbols=LABELS).result
    assert Derivation(text(expr), symbols=LABELS).result == expr


def test_undeclared_label_is_rejected_with_the_declaration():
    with pytest.raises(ModelError, match='symbols="g: K"'):
        Derivation("sum(a[g[i]], i, n)")
