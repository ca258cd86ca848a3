"""How the time to extract a document grows with its length, on repetitions that could make a reader quadratic."""

import sys
import time
from contextlib import suppress
from itertools import product
from pathlib import Path

from mlemap import MlemapError
from mlemap.notes.extraction import parse_document

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from repeated_markup import REPEATED_UNITS

FORMATS = ("markdown", "tex", "rst", "text")
SHORT_LENGTH = 4000
LENGTH_RATIO = 10
MAX_TIME_RATIO = 25
MIN_MEASURABLE_SECONDS = 0.01


def measure_seconds(text: str, document_format: str) -> float:
    start = time.process_time()
    with suppress(MlemapError):
        parse_document(text, document_format)
    return time.process_time() - start


def measure_time_ratio(unit: str, document_format: str) -> float:
    text = unit * (SHORT_LENGTH // len(unit))
    measure_seconds(unit, document_format)  # Imports the reader.
    short_seconds = max(measure_seconds(text, document_format), MIN_MEASURABLE_SECONDS)
    return measure_seconds(text * LENGTH_RATIO, document_format) / short_seconds


if __name__ == "__main__":
    name_filter = " ".join(sys.argv[1:])
    cases = [case for case in product(REPEATED_UNITS, FORMATS) if name_filter in case[1]]
    ratio, case = max((measure_time_ratio(*case), case) for case in cases)
    verdict = "met" if ratio < MAX_TIME_RATIO else "MISSED"
    print(f"For {LENGTH_RATIO} times the text, the time grows at most {ratio:.1f}-fold, for {case!r}: {verdict}.")
