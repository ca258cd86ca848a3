"""Textbook derivations and refusals, each in a fresh process from start to answer, against importing SymPy."""

import statistics
import sys

from subprocess_cost import IMPORT_SYMPY_COMMAND, measure_process

MAX_IMPORT_MULTIPLE = 10
DIRICHLET = "x[i] ~ Categorical(theta); theta ~ Dirichlet(alpha)"
GAUSSIAN = "x[i] ~ MultiNormal(mu, Sigma)"
UNKNOWN_NOISE = "y[i] ~ Normal(X[i] @ w, var=v); w[j] ~ Normal(0, var=c * v); v ~ InverseGamma(a, b)"
CASES = {
    "Categories": [
        ("mle", "x[i] ~ Categorical(theta)"),
        ("mle", "x ~ Multinomial([t^2, 2*t*(1 - t), (1 - t)^2])"),
        *((kind, DIRICHLET) for kind in ("map", "posterior", "evidence", "predictive")),
    ],
    "Groups and samples": [
        ("mle", "y[i] ~ Normal(mu[g[i]], sigma)"),
        ("mle", "x[i] ~ Normal(a, sigma); y[k] ~ Normal(b, sigma)"),
        ("map", "X[i, j] ~ Bernoulli(theta[y[i], j]); y[i] ~ Categorical(phi); theta[k, j] ~ Beta(a, b)"),
    ],
    "Gaussian vectors": [
        ("mle", GAUSSIAN),
        ("mle", "x[i] ~ MultiNormal(mu[y[i]], Sigma); y[i] ~ Categorical(phi)"),
        ("map", f"{GAUSSIAN}; Sigma ~ InverseWishart(nu, S); mu known"),
        ("posterior", f"{GAUSSIAN}; mu ~ MultiNormal(m, S); Sigma known"),
        ("posterior", f"{GAUSSIAN}; mu ~ MultiNormal(m, Sigma / kappa); Sigma ~ InverseWishart(nu, S)"),
    ],
    "Regression": [
        ("mle", "y[i] ~ Normal(X[i] @ w, s[i])"),
        ("mle", "y[i] ~ Normal(a + b*t[i] + c*t[i]^2, sigma)"),
        ("posterior", UNKNOWN_NOISE),
        ("predictive", UNKNOWN_NOISE),
    ],
    "Information and risk": [
        ("information", "x[i] ~ Normal(mu, var=v)"),
        ("information", "x[i] ~ Gamma(a, b)"),
        ("risk", "x[i] ~ Normal(mu, var=v)"),
        ("risk", "x[i] ~ Bernoulli(p); p ~ Beta(a, b)"),
    ],
    "Refusals": [
        ("mle", "y[i] ~ Bernoulli(sigmoid(X[i] @ w))"),
        ("mle", "y[i] ~ Categorical(softmax(X[i] @ W))"),
        ("mle", "x[i] ~ p * Normal(a, 1) + (1 - p) * Normal(b, 1)"),
        ("information", "x[i] ~ Uniform(0, theta)"),
    ],
}
SCRIPT = """
import sys, mlemap
try:
    is_proved = getattr(mlemap, "derive_" + sys.argv[1])(sys.argv[2]).derivation.proved
    print("proved" if is_proved else "not proved")
except mlemap.MlemapError:
    print("refused")
"""


def main() -> None:
    print("| Work | Cases | Median ÷ import | Slowest ÷ import | Target | |\n|---|--:|--:|--:|--:|---|")
    for name, cases in CASES.items():
        ratios = []
        for kind, model in cases:
            cost = measure_process(sys.executable, "-c", SCRIPT, kind, model)
            expected = "refused" if name == "Refusals" else "proved"
            if cost.output.strip() != expected:
                sys.exit(f"derive_{kind}({model!r}) was {cost.output.strip()}; expected it to be {expected}.")
            ratios.append(cost.seconds / measure_process(*IMPORT_SYMPY_COMMAND).seconds)
        verdict = "met" if max(ratios) < MAX_IMPORT_MULTIPLE else "MISSED"
        figures = f"{statistics.median(ratios):.1f} | {max(ratios):.1f} | < {MAX_IMPORT_MULTIPLE}"
        print(f"| {name} | {len(cases)} | {figures} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
