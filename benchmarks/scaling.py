"""How time and peak memory grow at ten times the data."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from fits import FAMILIES, build_family_case, build_regression_case
from harness import measure_peak_bytes, time_interleaved

from mlemap import fit_mle, sample

MAX_GROWTH_FACTOR = 12  # "about tenfold"
Workload = Callable[[], object]


def build_workload(call: Callable[..., Any], text: str, row_count: int) -> Workload:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 5))
    y = X @ [1, -1, 0.5, 0, 2] + rng.logistic(size=row_count)
    data = {"X": X, "y": y, "z": (y > 0).astype(float), "k": rng.poisson(np.exp(X[:, 0] / 2)).astype(float)}
    return lambda: call(text, data)


def generate_cases() -> Iterator[tuple[str, int, Callable[[int], Workload]]]:
    """What is done, with {} for the size that grows; the smaller size; and the work at any size."""
    for name in FAMILIES:
        yield f"{name} MLE, {{}} points", 100_000, lambda size, name=name: build_family_case(name, size).ours
    for kind in ("Ridge", "Lasso"):
        yield f"{kind}, {{}} × 100", 10_000, lambda size, kind=kind: build_regression_case(kind, size, 100).ours
        yield (
            f"{kind}, 200 × {{}}",
            2_000,
            lambda size, kind=kind: build_regression_case(kind, 200, size, penalty_fraction=0.2).ours,
        )
    yield "Logistic ridge, {} × 100", 10_000, lambda size: build_regression_case("Logistic ridge", size, 100).ours
    yield "Poisson regression, {} × 5", 20_000, partial(build_workload, fit_mle, "k[i] ~ Poisson(exp(a + X[i] @ w))")
    yield "Median regression, {} × 5", 2_000, partial(build_workload, fit_mle, "y[i] ~ Laplace(a + X[i] @ w, b)")
    linear = "y[i] ~ Normal(X[i] @ w, s); w[j] ~ Laplace(0, 1); s ~ HalfNormal(5)"
    logistic = "z[i] ~ Bernoulli(sigmoid(X[i] @ w)); w[j] ~ Normal(0, 2.5)"
    yield "Sampling a lasso, {} × 5", 10_000, partial(build_workload, partial(sample, progress=False), linear)
    yield "Sampling a logistic, {} × 5", 1_000, partial(build_workload, partial(sample, progress=False), logistic)


def main(name_filter: str) -> None:
    print("| Work | Smaller, ms | Larger, ms | Time grows | Memory grows | |\n|---|--:|--:|--:|--:|---|")
    for name, size, work in (case for case in generate_cases() if name_filter in case[0].lower()):
        name, small, large = name.format(f"{size:,} → {10 * size:,}"), work(size), work(10 * size)
        small(), large()
        before, after = time_interleaved(small, large)
        memory = measure_peak_bytes(large) / measure_peak_bytes(small)
        verdict = "met" if max(after / before, memory) <= MAX_GROWTH_FACTOR else "MISSED"
        columns = f"{before * 1e3:.1f} | {after * 1e3:.1f} | {after / before:.1f}× | {memory:.1f}×"
        print(f"| {name} | {columns} | {verdict} |", flush=True)


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]).lower())
