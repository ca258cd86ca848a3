"""Independent numerical checks: derivative-free optimisation and adaptive quadrature of a caller's function.

This module imports nothing from the package. Given a `scipy.stats` log-density, it shares no formula with the code
whose result it checks. It uses grid refinement, the simplex method (Nelder and Mead, 1965), compass search and
SciPy's `quad`.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import integrate, optimize

type ScalarFunction = Callable[[float], float]

_GRID_SIZE = 129
_MAX_CANDIDATE_COUNT = 5  # The number of the grid's local minima that are refined.
_BISECTION_COUNT = 46
_MAX_RESTART_COUNT = 20
_SIMPLEX_SIZE_TOLERANCE = 1e-10
_MAX_EVALUATIONS_PER_DIMENSION = 2000
_MIN_ADAPTIVE_DIMENSION = 3
_INITIAL_RELATIVE_STEP = 0.05
_COMPASS_ITERATION_COUNT = 60
_LOSS_RELATIVE_TOLERANCE = 1e-13  # A smaller decrease may be rounding error.
_RELATIVE_BREAKPOINT_OFFSETS = 10.0 ** np.arange(-6, 3)
_QUADRATURE_ABSOLUTE_TOLERANCE = 1e-14
_QUADRATURE_RELATIVE_TOLERANCE = 1e-10
_MAX_SUBINTERVAL_COUNT = 200


def argmax(
    f: Callable[[Any], float], start: ArrayLike | None = None, *, bounds: Sequence[float] | None = None
) -> float | NDArray[np.float64]:
    """Return the maximiser of `f`, to about 1e-7.

    Parameters
    ----------
    f : callable
        The function to maximise. Its argument has the shape of `start`, or is a number. NaN is treated as −∞.
    start : float or array_like, optional
        The initial point of a local search.
    bounds : pair of float, optional
        The finite ends of an interval, for a global search over one number.

    Returns
    -------
    float or numpy.ndarray
        The maximiser, with the same shape as the argument of `f`.

    Raises
    ------
    TypeError
        Unless exactly one of `start` and `bounds` is given.

    Examples
    --------
    >>> from scipy import stats
    >>> round(argmax(lambda p: stats.binom.logpmf(2, 10, p), bounds=(0, 1)), 6)
    0.2
    >>> argmax(lambda v: stats.norm.logpdf([1, 5], v[0], v[1]).sum(), [0, 1]).round(5)
    array([3., 2.])
    """
    if (start is None) == (bounds is None):
        raise TypeError(f"argmax expects either start or bounds=(lo, hi); got start={start!r} and bounds={bounds!r}.")

    def compute_loss(point: float | NDArray[np.float64]) -> float:
        with np.errstate(all="ignore"):
            loss = -float(f(point))
        return np.inf if np.isnan(loss) else loss

    if bounds is not None:
        return _minimize_on_interval(compute_loss, *bounds)
    initial_point = np.array(start, dtype=float)
    if initial_point.ndim == 0:
        return float(_minimize_nelder_mead(lambda point: compute_loss(point[0]), initial_point[None])[0])
    return _minimize_nelder_mead(compute_loss, initial_point)


def log_integral(log_f: ScalarFunction, lo: float, hi: float, *, near: float | None = None) -> float:
    """Return the logarithm of the integral of ``exp(log_f(x))``.

    Parameters
    ----------
    log_f : callable
        The logarithm of the integrand.
    lo, hi : float
        The limits of integration. Either may be infinite.
    near : float, optional
        An approximate maximiser of `log_f`. Give it if the mode is narrow and a limit is infinite.

    Returns
    -------
    float
        The logarithm of the integral.

    Examples
    --------
    >>> round(float(np.exp(log_integral(lambda x: -abs(x), -np.inf, np.inf))), 9)
    2.0
    """
    breakpoints, log_scale = _find_breakpoints(log_f, lo, hi, near)
    scaled_integral = _integrate_piecewise(lambda x: np.exp(log_f(x) - log_scale), breakpoints)
    return log_scale + float(np.log(scaled_integral))


def expectation(g: ScalarFunction, log_f: ScalarFunction, lo: float, hi: float, *, near: float | None = None) -> float:
    """Return the mean of ``g(x)`` under the density proportional to ``exp(log_f(x))``.

    Parameters
    ----------
    g : callable
        The function to average.
    log_f : callable
        The log-density, up to an additive constant.
    lo, hi : float
        The ends of the support. Either may be infinite.
    near : float, optional
        An approximate maximiser of `log_f`. Give it if the mode is narrow and an end is infinite.

    Returns
    -------
    float
        The expected value.

    Examples
    --------
    >>> round(expectation(lambda x: x, lambda x: -4 * x, 0, np.inf), 9)
    0.25
    """
    breakpoints, log_scale = _find_breakpoints(log_f, lo, hi, near)
    normalizing_constant = _integrate_piecewise(lambda x: np.exp(log_f(x) - log_scale), breakpoints)
    weighted_integral = _integrate_piecewise(lambda x: g(x) * np.exp(log_f(x) - log_scale), breakpoints)
    return weighted_integral / normalizing_constant


def _minimize_on_interval(compute_loss: ScalarFunction, lower: float, upper: float) -> float:
    """Refine the lowest local minima of a grid by bisection, which also converges to ends, kinks and jumps."""
    compute_loss = cache(compute_loss)
    grid = list(np.linspace(lower, upper, _GRID_SIZE))

    def get_bracket(points: Sequence[float], point: float) -> Sequence[float]:
        index = points.index(point)
        return points[max(index - 1, 0) : index + 2]

    def refine_minimum(point: float) -> float:
        bracket = get_bracket(grid, point)
        for _ in range(_BISECTION_COUNT):
            midpoints = [(left + right) / 2 for left, right in pairwise(bracket)]
            refined_grid = sorted({*bracket, *midpoints})
            point = min(refined_grid, key=compute_loss)
            bracket = get_bracket(refined_grid, point)
        return point

    local_minima = [point for point in grid if point == min(get_bracket(grid, point), key=compute_loss)]
    candidates = sorted(local_minima, key=compute_loss)[:_MAX_CANDIDATE_COUNT]
    return float(min(map(refine_minimum, candidates), key=compute_loss))


def _minimize_nelder_mead(
    compute_loss: Callable[[NDArray[np.float64]], float], point: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Run Nelder–Mead from `point`, and restart it until the loss stops decreasing: its simplex can degenerate.

    Against the edge of a support it can do so on every restart, so a search along each coordinate follows each run.
    """
    options = {
        "xatol": _SIMPLEX_SIZE_TOLERANCE,
        "fatol": np.inf,
        "maxfev": _MAX_EVALUATIONS_PER_DIMENSION * point.size,
        "adaptive": point.size >= _MIN_ADAPTIVE_DIMENSION,
    }
    for _ in range(_MAX_RESTART_COUNT):
        with np.errstate(invalid="ignore"):
            result = optimize.minimize(compute_loss, point, method="Nelder-Mead", options=options)
        best_point = min(point, result.x, key=compute_loss)
        polished_point = _search_coordinates(compute_loss, best_point)
        loss = compute_loss(best_point)
        if compute_loss(polished_point) < loss - _LOSS_RELATIVE_TOLERANCE * abs(loss):
            best_point = polished_point
        if best_point is point:
            break
        point = best_point
    return point


def _search_coordinates(
    compute_loss: Callable[[NDArray[np.float64]], float], point: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return `point` after a compass search along each coordinate in turn, with a step that is halved on failure."""
    loss = compute_loss(point)
    for axis in np.eye(point.size):
        step = _INITIAL_RELATIVE_STEP * (abs(point @ axis) or 1.0)
        for _ in range(_COMPASS_ITERATION_COUNT):
            trials = (point + step * axis, point - step * axis)
            trial_losses = [compute_loss(trial) for trial in trials]
            if min(trial_losses) < loss:
                point, loss = trials[np.argmin(trial_losses)], min(trial_losses)
            else:
                step /= 2
    return point


def _find_breakpoints(
    log_f: ScalarFunction, lower: float, upper: float, initial_point: float | None
) -> tuple[list[float], float]:
    """Return breakpoints for quadrature, and the largest value of `log_f` at the interior ones.

    They are spaced geometrically on both sides of the mode, so that quadrature cannot miss a narrow one.
    """
    if initial_point is None and np.isfinite([lower, upper]).all():
        mode = float(argmax(log_f, bounds=(lower, upper)))
    else:
        if initial_point is None:
            initial_point = float(np.clip(0.0, lower + 1, upper - 1))
        mode = float(argmax(lambda x: log_f(x) if lower < x < upper else -np.inf, initial_point))
    offsets = max(abs(mode), 1.0) * _RELATIVE_BREAKPOINT_OFFSETS
    interior_points = [x for x in sorted({*(mode - offsets), *(mode + offsets)}) if lower < x < upper]
    with np.errstate(all="ignore"):
        log_scale = float(max(log_f(x) for x in interior_points))
    return [lower, *interior_points, upper], log_scale


def _integrate_piecewise(integrand: ScalarFunction, breakpoints: list[float]) -> float:
    integrals = []
    with np.errstate(all="ignore"):
        for lower, upper in pairwise(breakpoints):
            integral, _ = integrate.quad(
                integrand,
                lower,
                upper,
                epsabs=_QUADRATURE_ABSOLUTE_TOLERANCE,
                epsrel=_QUADRATURE_RELATIVE_TOLERANCE,
                limit=_MAX_SUBINTERVAL_COUNT,
            )
            integrals.append(integral)
    return float(sum(integrals))
