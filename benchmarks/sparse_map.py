"""The MAP under a Laplace prior against PyMC's `find_MAP`, with the building of the model counted on both sides.

Each side runs in a process of its own, and imports are left out. Its first fit also pays for what its libraries load
late. Before each later one, mlemap's and SymPy's caches are emptied. PyMC keeps its compiled code throughout.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from subprocess_cost import measure_process

PROCESS_COUNT, FIT_COUNT, TARGET_RATIO = 3, 4, 10
Fit = Callable[[np.ndarray, np.ndarray, float], np.ndarray]


def load_mlemap_fit() -> Fit:
    from mlemap import fit_map

    text = "y[i] ~ Normal(X[i] @ w, 1); w[j] ~ Laplace(0, b)"
    return lambda X, y, b: fit_map(text, {"X": X, "y": y, "b": b}).params["w"]


def load_pymc_fit() -> Fit:
    import pymc as pm

    def fit(X: np.ndarray, y: np.ndarray, b: float) -> np.ndarray:
        with pm.Model():
            pm.Normal("y", X @ pm.Laplace("w", 0, b, shape=X.shape[1]), 1, observed=y)
            return pm.find_MAP(progressbar=False)["w"]

    return fit


SIDES = {"mlemap": load_mlemap_fit, "pymc": load_pymc_fit}


def clear_caches() -> None:
    if "mlemap" in sys.modules:
        sys.modules["sympy"].core.cache.clear_cache()
    for module in [module for name, module in sys.modules.items() if name.startswith("mlemap.")]:
        for cached in [value for value in vars(module).values() if hasattr(value, "cache_clear")]:
            cached.cache_clear()


def time_fits(side: str, file: str) -> None:
    fit, data, times = SIDES[side](), np.load(file), []
    arguments = data["X"], data["y"], float(data["b"])
    for _ in range(FIT_COUNT):
        clear_caches()
        start = time.process_time()
        w = fit(*arguments)
        times.append(time.process_time() - start)
    print(json.dumps({"First fit": times[0], "Later fit": statistics.median(times[1:]), "w": list(w)}))


def load_diabetes_data() -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import load_diabetes

    X, y = load_diabetes(return_X_y=True)
    return X / X.std(axis=0), (y - y.mean()) / y.std()


def simulate_data(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(1)
    X = rng.normal(size=(rows, columns))
    return X, X[:, :5] @ rng.normal(size=5) + rng.normal(size=rows)


def compare_fits(name: str, X: np.ndarray, y: np.ndarray, file: Path) -> bool:
    """Print two rows, and say whether mlemap is right. scikit-learn, run to convergence, judges both answers."""
    from sklearn.linear_model import Lasso

    b = 10 / np.abs(y @ X).max()
    exact = Lasso(1 / (b * len(y)), fit_intercept=False, tol=1e-12, max_iter=100_000).fit(X, y).coef_
    np.savez(file, X=X, y=y, b=b)
    _, *rounds = (  # The first turn fills PyMC's cache on disk.
        [json.loads(measure_process(sys.executable, __file__, "--child", side, file).output) for side in SIDES]
        for _ in range(PROCESS_COUNT + 1)
    )
    answers = np.array([run["w"] for run in rounds[-1]])
    errors, zeros = np.abs(answers - exact).max(axis=1) / np.abs(exact).max(), (answers == 0).sum(axis=1)
    is_correct = errors[0] < 1e-6 and np.array_equal(answers[0] == 0, exact == 0)
    accuracy = f"{zeros[0]} and {zeros[1]} of {(exact == 0).sum()} | {errors[0]:.0e} and {errors[1]:.0e}"
    for when in ("First fit", "Later fit"):
        ours, peer = (statistics.median(run[when] for run in side) for side in zip(*rounds, strict=True))
        verdict = "DIFFERS" if not is_correct else "met" if peer >= TARGET_RATIO * ours else "MISSED"
        times = f"{ours * 1e3:.0f} | {peer * 1e3:.0f} | {peer / ours:.1f}× | {TARGET_RATIO}×"
        print(f"| {when}, {name}, {len(X):,} × {X.shape[1]} | {times} | {accuracy} | {verdict} |", flush=True)
    return is_correct


def main() -> bool:
    print("| Work | mlemap, ms | PyMC, ms | Ratio | Target | Exact zeros | Errors | |")
    print("|---|--:|--:|--:|--:|--:|--:|---|")
    cases = [("diabetes", *load_diabetes_data()), ("simulated", *simulate_data(10_000, 100))]
    with TemporaryDirectory() as temporary_directory:
        verdicts = [compare_fits(*case, Path(temporary_directory, "data.npz")) for case in cases]
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(time_fits(*sys.argv[2:]) if "--child" in sys.argv else main())
