"""The caches of `Assumptions` never change the result of a sign query."""

from itertools import permutations

import pytest
import sympy as sp

from mlemap.symbolic.algebra.assumptions import Assumptions

a, b, c = sp.symbols("a b c", real=True)


@pytest.mark.parametrize(
    "relations",
    [
        [a * b > a, a + b > b],
        [b >= c, a <= 0, a * c > 0, b < 0],
        [a * b > c, b * c > a, c >= 0, a > 0],
    ],
    ids=str,
)
def test_signs_are_independent_of_query_order(relations):
    queries = [a, b, c, a + b * c]
    expected_signs = {query: Assumptions(relations).get_signs(query) for query in queries}
    for ordered_queries in permutations(queries):
        assumptions = Assumptions(relations)
        assert {query: assumptions.get_signs(query) for query in ordered_queries} == expected_signs


def test_interrupted_search_caches_no_provisional_result(monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    assumptions = Assumptions([a > 1])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Assumptions, "_prove_nonnegative", raise_interrupt)
        assumptions.get_signs(a)
    assert assumptions.is_positive(a)
