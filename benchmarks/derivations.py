"""A derivation with its checks, against importing SymPy. Each runs in a fresh process, so every cache is cold."""

import statistics
import sys

from subprocess_cost import IMPORT_SYMPY_COMMAND, measure_process

RUN_COUNT = 3
CASES = {
    "penalty": [
        "Normal(0, 1)",
        "Normal(m, tau)",
        "Laplace(0, b)",
        "Cauchy(0, s)",
        "StudentT(nu, 0, s)",
        "Logistic(0, s)",
        "Gamma(a, b)",
        "Beta(a, b)",
        "LogNormal(0, s)",
        "Laplace(0, b) * Normal(0, tau)",
        "v ~ Density(exp(-v**4 / c))",
        "v ~ Density(1 / cosh(v))",
    ],
    "derive_mle": [
        "x[i] ~ Normal(mu, sigma)",
        "x[i] ~ Bernoulli(p)",
        "x[i] ~ Poisson(r * t[i])",
        "x[i] ~ Laplace(mu, b)",
        "x[i] ~ Uniform(0, theta)",
        "x[i] ~ Pareto(m, a)",
        "x[i] ~ Density(k * x**(k - 1), 0, 1)",
        "y[i] ~ Normal(a + b * x[i], sigma)",
    ],
    "derive_map": [
        "x[i] ~ Normal(mu, sigma); mu ~ Normal(m, tau); sigma known",
        "x[i] ~ Normal(mu, 1); mu ~ Laplace(0, b)",
        "k ~ Binomial(n, p); p ~ Beta(a, b)",
        "x[i] ~ Poisson(r); r ~ Gamma(a, b)",
        "x[i] ~ Exponential(r); r ~ HalfNormal(s)",
        "x[i] ~ Normal(0, var=v); v ~ InverseGamma(a, b)",
    ],
}
# The clock starts once the package is loaded, and takes in whatever SymPy loads later.
SCRIPT = """
import sys, time, mlemap
derive = getattr(mlemap, sys.argv[1])
start = time.process_time()
proved = derive(sys.argv[2]).derivation.proved
print(time.process_time() - start)
sys.exit(None if proved else "A step was not proved.")
"""


def main() -> None:
    imports, times = [], {}
    for function, texts in CASES.items():
        for text in texts:
            imports.append(measure_process(*IMPORT_SYMPY_COMMAND).seconds)
            runs = [
                float(measure_process(sys.executable, "-c", SCRIPT, function, text).output) for _ in range(RUN_COUNT)
            ]
            times[function, text] = statistics.median(runs)
    baseline = statistics.median(imports)
    print("| Work | Cases | Median, ms | Slowest, ms | `import sympy`, ms | Median ÷ import | Target | |")
    print("|---|--:|--:|--:|--:|--:|--:|---|")
    groups = {f"`{function}`": [times[function, text] for text in texts] for function, texts in CASES.items()}
    for name, group in (groups | {"All": list(times.values())}).items():
        median = statistics.median(group)
        figures = f"{median * 1e3:.0f} | {max(group) * 1e3:.0f} | {baseline * 1e3:.0f} | {median / baseline:.2f}"
        verdict = f"< 1 | {'met' if median < baseline else 'MISSED'}" if name == "All" else " | "
        print(f"| {name} | {len(group)} | {figures} | {verdict} |")


if __name__ == "__main__":
    main()
