"""Names that may be matrices are never commuted silently."""

from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlemap import check

OPERATIONS = {
    "": lambda matrix: matrix,
    "^{-1}": np.linalg.inv,
    "^T": np.transpose,
    "^2": lambda matrix: matrix @ matrix,
}
operations = st.sampled_from(["", "", *OPERATIONS])


@st.composite
def draw_identities(draw):
    """Return a function of a product, and the product of that function of its factors, in any order."""
    letters = draw(st.sampled_from(["AB", "ABC", "KL", "MN", "PQ", "UVW"]))
    factors = draw(st.lists(st.tuples(st.sampled_from(letters), operations), min_size=2, max_size=3))
    outer, reordered = draw(operations), draw(st.permutations(factors))
    rng = np.random.default_rng(0)
    matrices = {letter: rng.normal(size=(3, 3)) for letter in letters}

    def evaluate_factor(letter, inner):
        return OPERATIONS[inner](matrices[letter])

    left = OPERATIONS[outer](reduce(np.matmul, [evaluate_factor(*factor) for factor in factors]))
    right = reduce(np.matmul, [OPERATIONS[outer](evaluate_factor(*factor)) for factor in reordered])
    left_latex = " ".join(letter + inner for letter, inner in factors)
    right_latex = " ".join(f"({letter}{inner}){outer}" for letter, inner in reordered)
    return f"({left_latex}){outer} = {right_latex}", np.allclose(left, right)


@settings(max_examples=80)
@given(draw_identities())
def test_verdict_never_contradicts_random_matrices(identity):
    latex, is_true = identity
    (verdict,) = check(latex).verdicts
    assert verdict in (("proved", "agrees", "undecided") if is_true else ("refuted", "undecided"))


def test_step_that_needs_scalars_names_them():
    (step,) = check(r"(PQ)^{-1} = P^{-1} Q^{-1}").steps
    assert (step.verdict, step.detail) == ("undecided", "it holds if P, Q are scalars, but not for all matrices")


@pytest.mark.parametrize(
    ("latex", "expected_note"),
    [(r"\|c w\|^2 = c^2 w^T w", "$c$ is a scalar"), (r"\frac{A B}{A B^2} = \frac{1}{B}", "$A$, $B$ are scalars")],
)
def test_inferred_scalars_are_listed(latex, expected_note):
    report = check(latex)
    assert report.verdicts == ["proved"]
    assert expected_note in report.notes
