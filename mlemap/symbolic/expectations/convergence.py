"""Sign queries for the integrals behind a moment."""

from collections.abc import Iterable

import sympy as sp

from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.signs import Signs
from mlemap.symbolic.relations import build_greater_than
from mlemap.symbolic.traversal import substitute

# The arguments of a moment-generating function. Each is as near to zero as convergence requires.
TILTS = sp.symbols("_tilt1:4", real=True)
ZERO_TILTS = dict.fromkeys(TILTS, sp.S.Zero)


class ConvergenceAssumptions(Assumptions):
    """Assumptions that hold for all sufficiently small `TILTS`.

    `missing_conditions` collects the unproved lower bounds that were asked for, such as n > 2. If an integral could
    not be evaluated, they are the candidates for its condition of convergence.
    """

    def __init__(self, relations: Iterable[sp.Basic] = (), parent: Assumptions | None = None) -> None:
        self.missing_conditions: list[sp.Rel] = getattr(parent, "missing_conditions", [])
        super().__init__(relations, parent)

    def assume_relations(self, *relations: sp.Basic) -> Assumptions:
        return ConvergenceAssumptions(relations, self) if relations else self

    def get_signs(self, expr: sp.Expr) -> Signs:
        """Give a polynomial in `TILTS` its sign at zero, which by continuity it has in a neighborhood."""
        if expr.has(*TILTS) and _has_only_parameters(expr) and expr.is_polynomial(*TILTS):
            sign = self.get_known_sign(substitute(expr, ZERO_TILTS))
            if sign:
                return frozenset({sign})
        return super().get_signs(expr)

    def is_positive(self, expr: sp.Expr) -> bool:
        if super().is_positive(expr):
            return True
        if _has_only_parameters(expr) and not expr.is_number and 1 in self.get_signs(expr):
            _, primitive = sp.expand_mul(substitute(expr, ZERO_TILTS)).as_content_primitive()
            offset, quantity = primitive.as_coeff_Add()
            if offset < 0 and super().is_positive(quantity):
                self.missing_conditions.append(build_greater_than(quantity, -offset))
        return False


def _has_only_parameters(expr: sp.Expr) -> bool:
    """Return whether `expr` is free of integration variables, whose names start with an underscore."""
    symbols = expr.free_symbols - set(TILTS)
    return not any(symbol.is_Symbol and symbol.name.startswith("_") and not symbol.is_integer for symbol in symbols)
