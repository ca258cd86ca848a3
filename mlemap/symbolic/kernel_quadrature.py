"""Integrate a nonnegative kernel whose mass may be of any width and at any distance from its bounds.

Each half of each interval is integrated in the log of the distance from its endpoint, where a power-law singularity
or tail decays exponentially. Modes are located by a grid scan and a golden-section search (Kiefer, 1953), and the
tanh-sinh rule (Takahasi and Mori, 1974) is applied on subintervals that widen away from each mode.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import mpmath
import sympy as sp
from sympy.printing.pycode import MpmathPrinter

from mlemap.errors import ModelError
from mlemap.symbolic.functions import MPMATH_NAMES
from mlemap.symbolic.golden_section import refine_maximum
from mlemap.symbolic.nodes import NormalizingConstant, sigmoid
from mlemap.symbolic.precision import get_mpmath_context
from mlemap.symbolic.printing import text
from mlemap.symbolic.quadrature import QuadratureResult, RealFunction, apply_tanh_sinh
from mlemap.symbolic.traversal import substitute

MIN_DIGITS = 15
GUARD_DIGITS = 25  # For a mode that is narrow relative to its distance from the endpoint, and for large exponents.
RELATIVE_TOLERANCE = 1e-8
MAX_EXP_ARGUMENT = 10**100
SCAN_STEP = 0.5
SCAN_POINT_COUNT = 160  # On each side of a distance of 1.
GOLDEN_SECTION_STEP_COUNT = 90
NEGLIGIBLE_LOG_RATIO = 80
MIN_LOG_RATIO = -2 * NEGLIGIBLE_LOG_RATIO  # The log-integrand, relative to its maximum, is clipped at this value.
MIN_INTERVAL_WIDTH = 1e-18
MAX_INTERVAL_WIDTH = 1e15
INTERVAL_GROWTH_FACTOR = 4
MIN_RESOLVED_LOG_RATIO = 0.1  # An interval over which the log-integrand changes less is merged with the next.


class NumericNormalizingConstant(NormalizingConstant):
    """A `NormalizingConstant` that `float` and `evalf` evaluate by quadrature."""

    def _eval_evalf(self, precision: int) -> sp.Expr | None:
        if self.free_symbols:
            return None
        integral, *breakpoints = self.args
        ((variable, lower, upper),) = integral.limits
        digits = max(MIN_DIGITS, mpmath.libmp.prec_to_dps(precision))
        value = integrate_kernel(integral.function, variable, (lower, *breakpoints, upper), digits)
        return sp.Float(value._mpf_, precision=precision)


def compile_kernel(kernel: sp.Expr, variable: sp.Symbol, context: mpmath.MPContext) -> RealFunction:
    """Return `kernel` as a function of `variable` that computes in `context`."""

    def evaluate_exp(exponent: mpmath.mpf) -> mpmath.mpf:
        """Clip the exponent, since mpmath would compute every digit of the exponent of exp(exp(10²⁰))."""
        if exponent.imag:
            return context.exp(exponent)
        return context.exp(max(-MAX_EXP_ARGUMENT, min(exponent.real, MAX_EXP_ARGUMENT)))

    # The printer emits mpmath's name for a function that it knows, and the class name for any other.
    namespace = {name: getattr(context, name) for name in dir(context) if not name.startswith("_")}
    namespace |= {sympy_class.__name__: getattr(context, name) for sympy_class, name in MPMATH_NAMES.items()}
    namespace["exp"] = evaluate_exp
    printer = MpmathPrinter({"fully_qualified_modules": False, "allow_unknown_functions": True})
    if kernel.has(sigmoid, sp.cosh):  # These must use the clipped exponential too.
        kernel = kernel.rewrite([sigmoid, sp.cosh], sp.exp)
    function = sp.lambdify(variable, kernel, [namespace], printer, use_imps=False, dummify=True)
    return lambda point: context.convert(function(context.convert(point)))


@lru_cache(maxsize=64)
def integrate_kernel(
    kernel: sp.Expr, variable: sp.Symbol, breakpoints: tuple[sp.Expr, ...], digits: int = MIN_DIGITS
) -> mpmath.mpf:
    """Integrate `kernel` from the first of `breakpoints` to the last. It must be smooth between them.

    Raise `ModelError` if the estimated error exceeds `RELATIVE_TOLERANCE`.
    """
    context = get_mpmath_context(digits + GUARD_DIGITS)
    constant_factor, variable_factor = kernel.as_independent(variable, as_Add=False)
    distance = sp.Dummy(positive=True)
    total = context.zero
    error = context.zero
    for lower, upper in pairwise(breakpoints):
        half_width = (upper - lower) / 2
        max_position = context.inf if half_width.is_infinite else context.log(half_width.evalf(context.dps))
        for endpoint, direction in ((lower, 1), (upper, -1)):
            if not endpoint.is_finite:
                continue
            shifted_kernel = substitute(variable_factor, {variable: endpoint + direction * distance})
            integrator = _LogDistanceIntegrator(compile_kernel(shifted_kernel, distance, context), max_position, digits)
            result = integrator.integrate()
            total += result.value
            error += result.error
    if not error < RELATIVE_TOLERANCE * total:
        raise ModelError(
            f"The integral of {text(kernel)} could not be found to a relative error of {RELATIVE_TOLERANCE:g}."
            " Rescale it, or use a family."
        )
    return total * compile_kernel(constant_factor, variable, context)(0)


class _LogDistanceIntegrator:
    """Integrates `kernel` over the distances from 0 to exp(`max_position`). A position is the log of a distance."""

    def __init__(self, kernel: RealFunction, max_position: mpmath.mpf, digits: int) -> None:
        self._kernel = kernel
        self._max_position = max_position
        self._context = get_mpmath_context(digits + GUARD_DIGITS)
        self._quadrature_context = get_mpmath_context(digits)

    def integrate(self) -> QuadratureResult:
        modes = list(self._find_modes())
        log_values = [self._evaluate_log_integrand(mode) for mode in modes]
        log_scale = max(log_values, default=-math.inf)
        if log_scale == -math.inf:
            return QuadratureResult(self._context.zero, self._context.zero)

        log_threshold = log_scale - NEGLIGIBLE_LOG_RATIO
        split_points = set()
        for mode, log_value in zip(modes, log_values, strict=True):
            if log_value > log_threshold:
                split_points.add(mode)
                split_points.update(self._generate_split_points(mode, -1, log_threshold))
                split_points.update(self._generate_split_points(mode, 1, log_threshold))
        if not all(map(self._context.isfinite, split_points)):
            return QuadratureResult(self._context.zero, self._context.inf)

        results = [self._integrate_interval(start, stop, log_scale) for start, stop in pairwise(sorted(split_points))]
        scale = self._context.exp(log_scale)
        return QuadratureResult(
            value=scale * sum(result.value for result in results),
            error=scale * sum(result.error for result in results),
        )

    def _evaluate_log_integrand(self, position: mpmath.mpf) -> mpmath.mpf:
        try:
            kernel_value = self._kernel(self._context.exp(position))
        except ZeroDivisionError:  # The distance was absorbed in a sum, which put the point on a pole.
            return -self._context.inf
        return self._context.log(abs(kernel_value)) + position

    def _find_modes(self) -> Iterator[mpmath.mpf]:
        """Yield the position of each local maximum of the log-integrand that a grid scan detects."""
        center = min(self._max_position, self._context.zero)
        grid = (center + SCAN_STEP * index for index in range(-SCAN_POINT_COUNT, SCAN_POINT_COUNT + 1))
        positions = sorted({min(position, self._max_position) for position in grid})
        log_values = [self._evaluate_log_integrand(position) for position in positions]
        for index, log_value in enumerate(log_values):
            previous_index = max(index - 1, 0)
            next_index = min(index + 1, len(log_values) - 1)
            exceeds_previous = index == 0 or log_value > log_values[previous_index]
            if exceeds_previous and log_value >= log_values[next_index]:
                bracket = positions[previous_index], positions[index], positions[next_index]
                _, mode = refine_maximum(self._evaluate_log_integrand, *bracket, GOLDEN_SECTION_STEP_COUNT)
                yield mode

    def _generate_split_points(
        self, mode: mpmath.mpf, direction: int, log_threshold: mpmath.mpf
    ) -> Iterator[mpmath.mpf]:
        """Yield positions at geometrically growing distances from `mode`.

        The last is where the log-integrand falls below `log_threshold` or the range ends, or else infinity.
        """
        mode_log_value = self._evaluate_log_integrand(mode)
        width = MIN_INTERVAL_WIDTH
        while width < MAX_INTERVAL_WIDTH:
            position = min(mode + direction * width, self._max_position)
            log_value = self._evaluate_log_integrand(position)
            if log_value < log_threshold or (direction > 0 and position == self._max_position):
                yield position
                return
            if width > SCAN_STEP or abs(mode_log_value - log_value) > MIN_RESOLVED_LOG_RATIO:
                yield position
            width *= INTERVAL_GROWTH_FACTOR
        yield direction * self._context.inf

    def _integrate_interval(self, start: mpmath.mpf, stop: mpmath.mpf, log_scale: mpmath.mpf) -> QuadratureResult:
        """Return the integral from `start` to `stop`, in units of exp(`log_scale`)."""
        width = stop - start

        def evaluate_integrand(fraction: mpmath.mpf) -> mpmath.mpf:
            log_ratio = self._evaluate_log_integrand(start + width * fraction) - log_scale
            return self._quadrature_context.exp(max(log_ratio, MIN_LOG_RATIO))

        result = apply_tanh_sinh(self._quadrature_context, evaluate_integrand, 0, 1)
        return QuadratureResult(width * result.value, width * result.error)
