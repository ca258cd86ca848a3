"""Run mlemap and a peer on the same input, compare their answers, and report CPU time and peak memory."""

import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

SECONDS_PER_SIDE = 1.0  # of CPU time spent on each side of a case, in at least one run
ROUND_COUNT = 9


@dataclass(frozen=True)
class Case:
    """`ours` and `peer` each return their answer as an array. The peer's time over ours should reach `target`."""

    name: str
    ours: Callable[[], np.ndarray]
    peer: Callable[[], np.ndarray]
    target: float
    tolerance: float = 1e-6
    data_bytes: int = 0


@dataclass(frozen=True)
class Result:
    case: Case
    ours: float
    peer: float
    difference: float
    peak_bytes: int

    @property
    def ratio(self) -> float:
        return self.peer / self.ours

    @property
    def verdict(self) -> str:
        if not self.difference <= self.case.tolerance:
            return "DIFFERS"
        return "met" if self.ratio >= self.case.target else "MISSED"


def measure_cpu_seconds(workload: Callable[[], object]) -> float:
    """The median CPU time of `work` in one turn. The turn's first run counts only if it is slow."""
    times: list[float] = []
    while sum(times) < SECONDS_PER_SIDE / ROUND_COUNT:
        start = time.process_time()
        workload()
        times.append(time.process_time() - start)
    return statistics.median(times[1:] or times)


def time_interleaved(*workloads: Callable[[], object]) -> list[float]:
    """The CPU time of each, after it has been run once. They take turns, so that a change in load falls on all."""
    rounds: list[list[float]] = []
    while len(rounds) < ROUND_COUNT and sum(map(sum, rounds)) < 3 * SECONDS_PER_SIDE:
        rounds.append([measure_cpu_seconds(workload) for workload in workloads])
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def measure_peak_bytes(workload: Callable[[], object]) -> int:
    tracemalloc.start()
    workload()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure_case(case: Case) -> Result:
    with threadpool_limits(1):
        answer, expected = case.ours(), np.asarray(case.peer())
        difference = np.abs(answer - expected).max() / np.abs(expected).max()
        return Result(case, *time_interleaved(case.ours, case.peer), float(difference), measure_peak_bytes(case.ours))


def report_cases(cases: Iterable[Case]) -> list[Result]:
    """Measure each case, printing a row of a Markdown table as it finishes."""
    print("| Work | mlemap, ms | Peer, ms | Ratio | Target | Answers differ by | Peak memory | |")
    print("|---|--:|--:|--:|--:|--:|--:|---|")
    results = []
    for case in cases:
        results.append(result := measure_case(case))
        memory = f"{result.peak_bytes / 1e6:.1f} MB"
        if case.data_bytes:
            memory += f" ({result.peak_bytes / case.data_bytes:.1f}× data)"
        times = f"{result.ours * 1e3:.1f} | {result.peer * 1e3:.1f} | {result.ratio:.2f}× | {case.target:g}×"
        print(f"| {case.name} | {times} | {result.difference:.0e} | {memory} | {result.verdict} |", flush=True)
    return results
