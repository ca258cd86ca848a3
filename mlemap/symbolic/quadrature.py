"""Tanh-sinh quadrature (Takahasi and Mori, 1974) of an integrand whose location, scale and sign are arbitrary.

`kernel_quadrature` applies the same rule, through `apply_tanh_sinh`, to nonnegative kernels in log space.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import mpmath

from mlemap.symbolic.divergence import DivergenceError

_QUADRATURE_DIGITS = 20
_RELATIVE_TOLERANCE = 1e-13
_MAX_UNSCALED_EXPONENT = 2  # A magnitude within this many powers of ten of 1 needs no rescaling.
_MIN_EXPONENT_STEP = 2
_EXPONENT_STEP_COUNT = 3  # The split offsets reach the most extreme scale in about this many steps from 1.
_ENDPOINT_EXPONENTS = (20, 30, 40)
_MIN_DIVERGENT_RATIO = 0.99

type RealFunction = Callable[[mpmath.mpf], mpmath.mpf]


class QuadratureResult(NamedTuple):
    value: mpmath.mpf
    error: mpmath.mpf  # An estimate of the absolute error.


def apply_tanh_sinh(
    context: mpmath.MPContext, integrand: RealFunction, lower: mpmath.mpf, upper: mpmath.mpf
) -> QuadratureResult:
    """Integrate over one interval, inside which `integrand` is smooth, at the working precision of `context`."""
    return QuadratureResult(*context.quad(integrand, [lower, upper], error=True))


def integrate_numerically(
    context: mpmath.MPContext,
    integrand: RealFunction,
    limits: Sequence[mpmath.mpf],
    breakpoints: Sequence[mpmath.mpf],
    scales: Sequence[mpmath.mpf],
) -> mpmath.mpf:
    """Return the integral between `limits`. Raise `ArithmeticError` if the quadrature does not converge.

    The range is split at `breakpoints`, the possible kinks and modes, and at distances from them that span `scales`.
    Each interval must converge separately, so divergent intervals cannot cancel.
    """
    lower, upper = sorted(limits)
    offsets = [0, *_compute_split_offsets(context, scales)]
    split_points = {location + sign * offset for location in breakpoints for offset in offsets for sign in (1, -1)}
    interior_points = sorted(point for point in split_points if lower < point < upper)
    intervals = list(pairwise([lower, *interior_points, upper]))
    # This test is far cheaper than a quadrature that fails.
    for start, stop in intervals:
        if _diverges_at(context, integrand, start, stop) or _diverges_at(context, integrand, stop, start):
            raise DivergenceError("integral", is_certain=True)
    if any(context.isinf(end) and _grows_until_overflow(context, integrand, context.sign(end)) for end in limits):
        raise DivergenceError("integral", is_certain=False)

    def integrate_intervals(unit: mpmath.mpf) -> tuple[mpmath.mpf, mpmath.mpf, mpmath.mpf]:
        """Return the sums of the intervals' integrals, of their absolute values and of their errors."""
        with context.workdps(_QUADRATURE_DIGITS):
            results = [apply_tanh_sinh(context, lambda x: integrand(x) / unit, *interval) for interval in intervals]
        values, errors = zip(*results, strict=True)
        return unit * sum(values), unit * sum(map(abs, values)), unit * sum(errors)

    total, magnitude, error = integrate_intervals(context.one)
    # The tolerance of `quad` is absolute, so an integral far from 1 is repeated in units of its magnitude.
    if magnitude and abs(context.log10(magnitude)) > _MAX_UNSCALED_EXPONENT:
        total, magnitude, error = integrate_intervals(magnitude)
    if error <= _RELATIVE_TOLERANCE * magnitude:
        return total if limits[0] <= limits[1] else -total
    raise OverflowError("the quadrature did not converge")


def _diverges_at(
    context: mpmath.MPContext, integrand: RealFunction, endpoint: mpmath.mpf, other_endpoint: mpmath.mpf
) -> bool:
    """Apply the comparison test: whether `integrand` keeps its sign, and is at least 1/distance, towards `endpoint`."""
    if context.isinf(endpoint):
        origin = 0
        direction = context.sign(endpoint)
        distances = [context.mpf(10) ** exponent for exponent in _ENDPOINT_EXPONENTS]
    else:
        origin = endpoint
        direction = context.sign(other_endpoint - endpoint)
        distances = [context.mpf(10) ** -exponent for exponent in _ENDPOINT_EXPONENTS]
    with suppress(ArithmeticError, ValueError):
        return _is_nondecreasing([distance * integrand(origin + direction * distance) for distance in distances])
    return False


def _grows_until_overflow(context: mpmath.MPContext, integrand: RealFunction, direction: mpmath.mpf) -> bool:
    """Return whether `integrand` overflows towards infinity, and passes the comparison test just before it does."""
    masses = []
    with suppress(ArithmeticError, ValueError):
        try:
            for exponent in range(min(_ENDPOINT_EXPONENTS)):
                distance = context.mpf(10) ** exponent
                masses.append(distance * integrand(direction * distance))
        except OverflowError:
            return len(masses) > 1 and _is_nondecreasing(masses[-len(_ENDPOINT_EXPONENTS) :])
    return False


def _is_nondecreasing(masses: Sequence[mpmath.mpf]) -> bool:
    """Return whether `masses` keep their sign, and their absolute values do not fall appreciably."""
    return all(next_mass / mass >= _MIN_DIVERGENT_RATIO for mass, next_mass in pairwise(masses))


def _compute_split_offsets(context: mpmath.MPContext, scales: Sequence[mpmath.mpf]) -> list[mpmath.mpf]:
    """Return powers of ten that span the most extreme of `scales` and its reciprocal, or none if all are near 1."""
    exponents = [abs(int(context.nint(context.log10(abs(scale))))) for scale in scales if scale]
    max_exponent = max(exponents, default=0)
    if max_exponent <= _MAX_UNSCALED_EXPONENT:
        return []
    step = max(_MIN_EXPONENT_STEP, max_exponent // _EXPONENT_STEP_COUNT)
    return [context.mpf(10) ** exponent for exponent in range(-max_exponent, max_exponent + 1, step)]
