"""How long the command takes from start to answer, against importing SymPy and doing nothing with it."""

import statistics
import subprocess
import sys

from subprocess_cost import IMPORT_SYMPY_COMMAND, measure_process

RUN_COUNT = 3
MAX_IMPORT_RATIO = 2.0  # `mlemap penalty` should take less than this many imports of SymPy
COMMANDS = [
    ("--help",),
    ("penalty", "Laplace(0, b)"),
    ("penalty", "Normal(0, tau)"),
    ("penalty", "StudentT(nu, 0, s)"),
    ("penalty", "Gamma(a, b)"),
    ("penalty", "Laplace(0, b) * Normal(0, tau)"),
    ("prior", "3*abs(w)"),
    ("derive", "x[i] ~ Poisson(r); r ~ Gamma(a, b)"),
    ("settings", "sklearn.Lasso", "--prior", "Laplace(0, 0.5)", "-n", "100", "--sigma", "2"),
]


def main() -> None:
    print("| Command | CPU ms | `import sympy`, ms | Ratio | |\n|---|--:|--:|--:|---|")
    for command in COMMANDS:
        # Taken in turns, so that a busy moment slows both sides.
        sides = (sys.executable, "-m", "mlemap", *command), IMPORT_SYMPY_COMMAND
        pairs = [[measure_process(*side).seconds for side in sides] for _ in range(RUN_COUNT)]
        ours, baseline = map(statistics.median, zip(*pairs, strict=True))
        verdict = "" if command[0] != "penalty" else "met" if ours < MAX_IMPORT_RATIO * baseline else "MISSED"
        times = f"{ours * 1e3:.0f} | {baseline * 1e3:.0f} | {ours / baseline:.2f}"
        print(f"| `mlemap {subprocess.list2cmdline(command)}` | {times} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
