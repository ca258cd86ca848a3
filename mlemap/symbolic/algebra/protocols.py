"""The interface of `Assumptions`.

`Assumptions` is mutually recursive with the normal form and the sign rules. Those two modules annotate their
argument with this protocol, so that imports point one way.
"""

from typing import Protocol

import sympy as sp

from mlemap.symbolic.algebra.signs import Signs

type Monomial = tuple[sp.MatrixExpr, ...]  # A product of matrices. The empty product is the identity.
type MatrixPolynomial = dict[Monomial, sp.Expr]  # The nonzero coefficients, with the leading monomial first.


class AssumptionQueries(Protocol):
    """The methods of `Assumptions` that rewrite rules and sign rules call. See that class for their contracts."""

    relations: tuple[sp.Rel, ...]

    def assume_relations(self, *relations: sp.Basic) -> AssumptionQueries: ...

    def get_normal_form(self, expr: sp.Basic) -> sp.Basic: ...

    def get_matrix_form(self, matrix: sp.MatrixExpr) -> MatrixPolynomial: ...

    def get_signs(self, expr: sp.Expr) -> Signs: ...

    def get_known_sign(self, expr: sp.Expr) -> int: ...

    def is_positive(self, expr: sp.Expr) -> bool: ...

    def is_nonnegative(self, expr: sp.Expr) -> bool: ...

    def decide_condition(self, condition: sp.Basic) -> bool | None: ...
