"""Fits against scipy.stats and scikit-learn."""

import statistics
import sys
from collections.abc import Iterator

import numpy as np
from harness import Case, report_cases
from scipy import stats
from sklearn.linear_model import Lasso, LogisticRegression, Ridge

from mlemap import fit_map, fit_mle

# Each family: its model, a source of data, SciPy's fit with the same free parameters in the model's order, the target.
FAMILIES = {
    "Weibull": ("Weibull(k, s)", stats.weibull_min(1.7, 0, 3), lambda x: stats.weibull_min.fit(x, floc=0)[::2], 10),
    "Student-t": ("StudentT(nu, mu, s)", stats.t(4, 1, 2), stats.t.fit, 10),
    "Normal": ("Normal(mu, s)", stats.norm(1, 2), stats.norm.fit, 0.5),
    "Gamma": ("Gamma(a, 1 / s)", stats.gamma(2.5, 0, 2), lambda x: stats.gamma.fit(x, floc=0)[::2], 0.5),
    "Beta": ("Beta(a, b)", stats.beta(2, 5), lambda x: stats.beta.fit(x, floc=0, fscale=1)[:2], 0.5),
}


def build_family_case(name: str, row_count: int, target: float | None = None) -> Case:
    text, source, peer, usual_target = FAMILIES[name]
    x = source.rvs(row_count, random_state=0)
    order = text[text.index("(") + 1 : -1].replace("1 / ", "").split(", ")

    def ours() -> np.ndarray:
        params = fit_mle(f"x[i] ~ {text}", {"x": x}).params
        return np.array([params[each] for each in order])

    # SciPy's simplex search stops at about four digits.
    return Case(f"{name} MLE, {row_count:,} points", ours, lambda: peer(x), target or usual_target, 2e-4, x.nbytes)


def build_regression_case(
    kind: str, row_count: int, column_count: int, correlation: float = 0.0, penalty_fraction: float = 0.05
) -> Case:
    """Ten true coefficients and unit noise. The lasso's λ is `penalty_fraction` of the least λ that zeroes them all."""
    rng = np.random.default_rng(0)
    X = np.sqrt(1 - correlation) * rng.normal(size=(row_count, column_count))
    X += np.sqrt(correlation) * rng.normal(size=(row_count, 1))
    y = 3 + X[:, :10] @ rng.normal(size=10) + rng.normal(size=row_count)
    lam = np.abs((y - y.mean()) @ X).max() * penalty_fraction
    text, peer = {
        "Ridge": ("Normal(a + X[i] @ w, 1); w[j] ~ Normal(0, 1)", Ridge(1.0)),
        "Lasso": ("Normal(a + X[i] @ w, 1); w[j] ~ Laplace(0, b)", Lasso(lam / row_count, tol=1e-8, max_iter=100_000)),
        "Logistic ridge": (
            "Bernoulli(sigmoid(a + X[i] @ w)); w[j] ~ Normal(0, 1)",
            LogisticRegression(solver="newton-cholesky", tol=1e-8),
        ),
    }[kind]
    y = (y > 3).astype(float) if "Bernoulli" in text else y

    def ours() -> np.ndarray:
        params = fit_map(f"y[i] ~ {text}", {"X": X, "y": y, "b": 1 / lam}).params
        return np.append(params["w"], params["a"])

    name = f"{kind}, {row_count:,} × {column_count:,}" + (f", correlation {correlation}" if correlation else "")
    name += ", weak penalty" if penalty_fraction < 0.05 else ""
    return Case(name, ours, lambda: np.append(peer.fit(X, y).coef_, peer.intercept_), 1, 1e-6, X.nbytes)


def generate_cases() -> Iterator[Case]:
    yield from (build_family_case(name, 1_000_000) for name in FAMILIES)
    yield build_family_case("Weibull", 100, target=2)
    for kind in ("Ridge", "Lasso"):
        yield build_regression_case(kind, 10_000, 100)
        yield build_regression_case(kind, 200, 2_000)
        yield build_regression_case(kind, 1_000, 300, correlation=0.8)
    yield build_regression_case("Lasso", 10_000, 100, penalty_fraction=0.002)
    yield build_regression_case("Lasso", 10_000, 100, correlation=0.5, penalty_fraction=0.002)
    yield build_regression_case("Logistic ridge", 10_000, 100)


if __name__ == "__main__":
    results = report_cases(case for case in generate_cases() if " ".join(sys.argv[1:]).lower() in case.name.lower())
    ratios = [result.ratio for result in results if "1,000,000" in result.case.name]
    if len(ratios) == len(FAMILIES):
        print(f"\nGeometric mean over the five families: {statistics.geometric_mean(ratios):.1f}× (target 2×)")
    sys.exit(any(result.verdict == "DIFFERS" for result in results))
