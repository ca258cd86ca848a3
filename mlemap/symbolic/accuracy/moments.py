"""Exact sums of polynomials in the data, by integer arithmetic on the mantissas."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

import sympy as sp

from mlemap.symbolic.accuracy.arithmetic import Number
from mlemap.symbolic.algebra.polynomials import collect_coefficients, expand_products
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import find_subexpressions

MAX_COLUMN_DEGREE = 8
MANTISSA_BITS = 53

type Monomial = tuple[tuple[str, int], ...]  # Each column's name and exponent.


@lru_cache(maxsize=512)
def expand_in_columns(summand: sp.Expr) -> dict[Monomial, sp.Expr] | None:
    """Return the coefficient of each monomial, or None unless `summand` is a low-degree polynomial in the columns."""
    terms = {}
    coefficients = collect_coefficients(expand_products(summand), find_subexpressions(summand, sp.Indexed))
    for product, coefficient in coefficients.items():
        powers = [factor.as_base_exp() for factor in sp.Mul.make_args(product) if factor != 1]
        for base, exponent in powers:
            if not (base.is_Indexed and exponent.is_Integer and 0 < exponent <= MAX_COLUMN_DEGREE):
                return None
        monomial = tuple((get_symbol_name(base), int(exponent)) for base, exponent in powers)
        terms[monomial] = coefficient
    return terms


def sum_monomial(monomial: Monomial, values: Mapping[str, Number], row_count: int) -> tuple[int, int]:
    """Return the integers (mantissa, exponent) for which the sum over the rows is mantissa * 2**exponent."""
    import numpy as np

    if not monomial:
        return row_count, 0
    powers = [(np.broadcast_to(np.asarray(values[name], dtype=float), row_count), degree) for name, degree in monomial]
    mantissas, exponent = multiply_exactly(powers)
    return mantissas.sum(), exponent


def multiply_exactly(powers: Iterable[tuple[Number, int]]) -> tuple[Number, int]:
    """Return the product of the (array, degree) pairs as an array of integers, and its common power of two."""
    import numpy as np

    mantissas: Number = 1
    exponents: Number = 0
    for array, degree in powers:
        fractions, array_exponents = np.frexp(array)
        # An object array holds Python integers, which cannot overflow.
        array_mantissas = np.ldexp(fractions, MANTISSA_BITS).astype(np.int64).astype(object)
        mantissas = mantissas * array_mantissas**degree
        exponents = exponents + (array_exponents - MANTISSA_BITS) * degree
    min_exponent = int(exponents.min())
    return mantissas << (exponents - min_exponent).astype(object), min_exponent
