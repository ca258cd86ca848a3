"""Chains as people write them, right and wrong, each with its expected verdicts."""

from pathlib import Path

import pytest

from mlemap import check

VERDICT_CODES = {"proved": "p", "agrees": "g", "refuted": "r", "assumed": "a", "undecided": "u"}
CHAINS = {
    f"{file_name}:{number}": row.split(" ; ", 2)
    for file_name in ("chains.txt", "notation.txt")
    for number, row in enumerate(Path(__file__).with_name(file_name).read_text(encoding="utf-8").splitlines(), 1)
    if row[0] != "#"
}


@pytest.mark.parametrize(("expected_codes", "wrt", "latex"), CHAINS.values(), ids=CHAINS)
def test_verdicts(expected_codes, wrt, latex):
    report = check(latex.replace("¶", "\n"), None if wrt == "-" else wrt)
    assert "".join(VERDICT_CODES[verdict] for verdict in report.verdicts) == expected_codes.strip("-"), (
        report.derivation
    )
    assert report.first_wrong == (expected_codes.index("r") + 1 if "r" in expected_codes else None)
    assert not report.steps or report.derivation.latex()
