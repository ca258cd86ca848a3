import importlib
import subprocess
import sys

import pytest

from mlemap.errors import TooLarge
from mlemap.timeout import enforce_timeout


def consume_cpu_time():
    while True:
        pass


def test_timeout_interrupts_infinite_loop():
    with pytest.raises(TooLarge, match="too large"), enforce_timeout(0.01, "The loop"):
        consume_cpu_time()


def test_infinite_recursion_is_reported_as_nesting_error():
    def recurse_forever():
        recurse_forever()

    with pytest.raises(TooLarge, match="nests too deeply"), enforce_timeout(10, "The recursion"):
        recurse_forever()


def test_timeout_waits_for_import_to_finish(tmp_path, monkeypatch):
    module_source = "import time\nstart = time.process_time()\nwhile time.process_time() < start + 0.4: pass"
    (tmp_path / "slow_module.py").write_text(module_source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(TooLarge), enforce_timeout(0.01, "The import"):
        importlib.import_module("slow_module")
        consume_cpu_time()
    assert sys.modules.pop("slow_module")


@pytest.mark.exhaustive
def test_timeout_waits_for_sympy_integral_table():
    """SymPy builds its table of integrals once in each process, so this runs in a subprocess and delays each entry."""
    program = """
import time
import sympy as sp
from sympy.integrals import meijerint
from mlemap.errors import TooLarge
from mlemap.timeout import enforce_timeout

w = sp.Symbol("w", real=True)
integral = sp.Integral(w * sp.exp(-w**2) * sp.erfc(w), (w, 0, sp.oo))
original_mytype = meijerint._mytype
meijerint._mytype = lambda *arguments: time.sleep(0.02) or original_mytype(*arguments)
try:
    with enforce_timeout(0.001, "The integral"):
        meijerint._rewrite_single(sp.erfc(w), w)
except TooLarge:
    meijerint._mytype = original_mytype
assert integral.doit(meijerg=True).is_positive and not integral.doit(meijerg=True).has(sp.Integral)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr == ""
