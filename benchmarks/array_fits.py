"""Fits of models with labels: softmax regression against scikit-learn, and the memory that many groups need."""

import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
from harness import Case, measure_peak_bytes, report_cases, time_interleaved
from sklearn.linear_model import LogisticRegression

from mlemap import fit_map

GROUP_COUNT = 10_000
ROWS_PER_GROUP = 100
MAX_MEMORY_RATIO = 8  # "a small multiple of the data"
GROUP_MODELS = {
    "Group means": ("y[i] ~ Normal(a[g[i]], s)", "yg"),
    "A line for each group": ("y[i] ~ Normal(a[g[i]] + b[g[i]] * t[i], s)", "ygt"),
    "Random intercepts": ("y[i] ~ Normal(mu + a[g[i]], s); a[k] ~ Normal(0, tau); tau ~ HalfNormal(2)", "yg"),
    "Logistic random intercepts": ("z[i] ~ Bernoulli(sigmoid(a[g[i]] + b * t[i])); a[k] ~ Normal(0, 1)", "zgt"),
}


def build_softmax_case(row_count: int, column_count: int, class_count: int, correlation: float) -> Case:
    """Equally correlated standard normal columns, against L-BFGS, which is the fastest solver of the peer here."""
    rng = np.random.default_rng(0)
    X = np.sqrt(1 - correlation) * rng.normal(size=(row_count, column_count))
    X += np.sqrt(correlation) * rng.normal(size=(row_count, 1))
    scores = X @ rng.normal(0, 0.3, (column_count, class_count))
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    text = "y[i] ~ Categorical(softmax(X[i] @ W)); W[j, k] ~ Normal(0, 1)"
    peer = LogisticRegression(fit_intercept=False, tol=1e-8, max_iter=1000)
    name = f"Softmax, {row_count:,} × {column_count}, {class_count} classes"
    name += f", correlation {correlation}" if correlation else ""

    def ours() -> np.ndarray:
        return fit_map(text, {"X": X, "y": y}).params["W"]

    # On correlated columns, the peer stops at five or six digits.
    return Case(name, ours, lambda: peer.fit(X, y).coef_.T, 2, 1e-5 if correlation else 1e-6, X.nbytes)


def generate_softmax_cases() -> Iterator[Case]:
    for correlation in (0.0, 0.5):
        yield build_softmax_case(20_000, 50, 10, correlation)


def report_groups(name_filter: str) -> None:
    rng = np.random.default_rng(0)
    g = rng.permutation(np.repeat(np.arange(GROUP_COUNT), ROWS_PER_GROUP))
    t = rng.normal(size=g.size)
    y = rng.normal(size=GROUP_COUNT)[g] + t + rng.logistic(size=g.size)
    columns = {"g": g, "t": t, "y": y, "z": (y > 0).astype(float)}
    print(f"\n| {GROUP_COUNT:,} groups of {ROWS_PER_GROUP} rows | ms | Peak memory | |\n|---|--:|--:|---|")
    for name, (text, column_names) in GROUP_MODELS.items():
        if name_filter not in f"groups {name}".lower():
            continue
        data = {column_name: columns[column_name] for column_name in column_names}
        workload = partial(fit_map, text, data)
        peak_bytes = measure_peak_bytes(workload)
        (seconds,) = time_interleaved(workload)
        ratio = peak_bytes / sum(column.nbytes for column in data.values())
        verdict = "met" if ratio <= MAX_MEMORY_RATIO else "MISSED"
        memory = f"{peak_bytes / 1e6:.0f} MB ({ratio:.1f}× data)"
        print(f"| {name} | {seconds * 1e3:.0f} | {memory} | {verdict} |", flush=True)


if __name__ == "__main__":
    words = " ".join(sys.argv[1:]).lower()
    results = report_cases(case for case in generate_softmax_cases() if words in case.name.lower())
    report_groups(words)
    sys.exit(any(result.verdict == "DIFFERS" for result in results))
