import threading
import time
from concurrent.futures import ThreadPoolExecutor

import mpmath
import pytest

from mlemap import check
from mlemap.timeout import enforce_timeout

CHAINS = [
    r"\Gamma(x)\Gamma(1 - x) = \frac{\pi}{\sin(\pi x)}",
    r"\int_0^\infty \frac{x}{e^x - 1} dx = \frac{\pi^2}{7}",
    r"\tanh 2x = \frac{2 \tanh x}{1 + (\tanh x)^2}",
    r"\log(a + b) = \log a + \log b",
]


def test_concurrent_checks_keep_verdicts_and_global_precision():
    expected_verdicts = [check(chain).verdicts for chain in CHAINS]
    with mpmath.workdps(7), ThreadPoolExecutor(4) as pool:
        assert [report.verdicts for report in pool.map(check, CHAINS * 2)] == expected_verdicts * 2
        assert mpmath.mp.dps == 7


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="The platform has no readable thread clock.")
def test_timeout_ignores_cpu_time_of_other_threads():
    def consume_cpu_time():
        while time.thread_time() < 0.5:
            pass

    other_thread = threading.Thread(target=consume_cpu_time)
    completed = False
    with enforce_timeout(0.1, "The wait"):
        other_thread.start()
        other_thread.join()
        completed = True
    assert completed
