"""Shifting the index of a sum or a product by one, so that two of them cancel but for their end terms."""

from itertools import permutations

import sympy as sp

from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.traversal import find_subexpressions, substitute


def shift_reduction_index(expr: sp.Basic, assumptions: Assumptions) -> sp.Basic | None:
    """Rewrite one ∏ f(j − 1) as f(a − 1)/f(b) ∏ f(j), if `expr` also has that product over j = a, …, b.

    Sums are treated alike. Only terms with a gamma function are tried. Return None if there is no such pair.
    """
    reductions = [
        reduction
        for reduction in find_subexpressions(expr, sp.Sum, sp.Product)
        if len(reduction.limits) == 1 and reduction.function.has(sp.gamma, sp.loggamma)
    ]
    for reduction, shifted in permutations(reductions, 2):
        if type(reduction) is not type(shifted) or reduction.limits != shifted.limits:
            continue
        ((index, first, last),) = reduction.limits
        term = reduction.function
        mismatch = substitute(term, {index: index - 1}) - shifted.function
        if not ((last - first).is_nonnegative and assumptions.is_zero(mismatch)):
            continue
        new_term, dropped_term = (substitute(term, {index: position}) for position in (first - 1, last))
        if isinstance(reduction, sp.Sum):
            return substitute(expr, {shifted: reduction + new_term - dropped_term})
        if assumptions.is_positive(dropped_term):
            return substitute(expr, {shifted: reduction * new_term / dropped_term})
    return None
