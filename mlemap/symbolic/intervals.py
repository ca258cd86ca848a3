"""Real intervals with symbolic endpoints, each open or closed."""

from dataclasses import dataclass
from typing import NamedTuple

import sympy as sp

from mlemap.symbolic.printing import text


@dataclass(frozen=True)
class Range:
    """The interval of values that a parameter or an observation can take. `a & b` is the intersection.

    Parameters
    ----------
    lo, hi : sympy.Expr
        The lower and upper endpoints. The default is the real line.
    lo_closed, hi_closed : bool
        Whether each endpoint belongs to the interval.
    """

    lo: sp.Expr = -sp.oo
    hi: sp.Expr = sp.oo
    lo_closed: bool = False
    hi_closed: bool = False

    def __and__(self, other: Range) -> Range:
        lower = _select_endpoint(sp.Max, _Endpoint(self.lo, self.lo_closed), _Endpoint(other.lo, other.lo_closed))
        upper = _select_endpoint(sp.Min, _Endpoint(self.hi, self.hi_closed), _Endpoint(other.hi, other.hi_closed))
        return Range(lower.location, upper.location, lower.is_closed, upper.is_closed)

    def __str__(self) -> str:
        left_bracket = "[" if self.lo_closed else "("
        right_bracket = "]" if self.hi_closed else ")"
        return f"{left_bracket}{_format_endpoint(self.lo)}, {_format_endpoint(self.hi)}{right_bracket}"

    @property
    def interior(self) -> Range:
        """The open interval with the same endpoints."""
        return Range(self.lo, self.hi)

    def build_conditions(self, quantity: sp.Expr) -> list[sp.Rel]:
        """Return the inequalities that put `quantity` in the interval, one for each finite endpoint."""
        conditions = []
        if not self.lo.is_infinite:
            relation_type = sp.Ge if self.lo_closed else sp.Gt
            conditions.append(relation_type(quantity, self.lo, evaluate=False))
        if not self.hi.is_infinite:
            relation_type = sp.Le if self.hi_closed else sp.Lt
            conditions.append(relation_type(quantity, self.hi, evaluate=False))
        return conditions


class _Endpoint(NamedTuple):
    location: sp.Expr
    is_closed: bool


def _select_endpoint(extremum_type: type[sp.Max | sp.Min], *endpoints: _Endpoint) -> _Endpoint:
    """Return the endpoint of an intersection: the `Max` of the lower `endpoints`, or the `Min` of the upper ones."""
    finite_locations = [endpoint.location for endpoint in endpoints if not endpoint.location.is_infinite]
    location = extremum_type(*finite_locations) if finite_locations else endpoints[0].location
    active_endpoints = [endpoint for endpoint in endpoints if endpoint.location == location]
    if active_endpoints:
        return _Endpoint(location, all(endpoint.is_closed for endpoint in active_endpoints))
    # The order of the endpoints is unknown, so `location` is an unevaluated `Max` or `Min`.
    return _Endpoint(location, any(endpoint.is_closed for endpoint in endpoints))


def _format_endpoint(location: sp.Expr) -> str:
    if location.is_infinite:
        return text(location).replace("oo", "∞")
    return text(location)
