"""Moments of statistics of an i.i.d. sample that are not polynomials in sums, derived from the density.

A power of a positive statistic S follows from its Laplace transform L(s) = E[exp(−s S)]: for an integer k and p > 0,

    E[S^(k − p)] = ∫ s^(p − 1) (−1)ᵏ L⁽ᵏ⁾(s) ds / Γ(p),  over s > 0.

If S = Σ h(xᵢ), then L = E[exp(−s h)]ⁿ. If S = Σ (gᵢ − ḡ)², then L = √(n s / π) ∫ E[exp(−s (g − m)²)]ⁿ dm, because
Σ (gᵢ − m)² = S + n (ḡ − m)². The maximum of the sample has the density n Fⁿ⁻¹ f, and the minimum n (1 − F)ⁿ⁻¹ f.
"""

from functools import lru_cache

import sympy as sp

from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.differentiation import differentiate
from mlemap.symbolic.algebra.integration import compute_definite_integral
from mlemap.symbolic.algebra.polynomials import collect_coefficients, factorize_expression, multiply_powers
from mlemap.symbolic.expectations.convergence import ConvergenceAssumptions
from mlemap.symbolic.expectations.distributions import MomentResult, integrate_against
from mlemap.symbolic.expectations.facts import build_support_conditions, get_quantity_names
from mlemap.symbolic.nodes import REDUCTION_TYPES, Largest, Smallest, build_reduction
from mlemap.symbolic.random_nodes import Distributed, HasDensity, HasMass
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import depends_on, find_subexpressions, substitute

_OBSERVATION = sp.Symbol("_observation", real=True)
_FREQUENCY = sp.Symbol("_s", positive=True)
_LOCATION = sp.Symbol("_location", real=True)


@lru_cache(maxsize=128)
def compute_statistic_moment(
    function: sp.Expr, distributions: tuple[Distributed, ...], relations: tuple[sp.Rel, ...]
) -> MomentResult:
    """Return the expectation of `function` of independent arrays, whose entries have `distributions`."""
    assumptions = ConvergenceAssumptions(relations)
    samples = []
    for distribution in distributions:
        entry = distribution.variable
        generic_distribution = substitute(distribution, {entry: _OBSERVATION})
        if len(entry.args) != 2 or depends_on(generic_distribution, entry.indices):
            return MomentResult(None)
        samples.append(_Sample(entry, generic_distribution, assumptions))
    value = None
    if function.has(Largest, Smallest):
        value = samples[0].expect_extreme(function) if len(samples) == 1 else None
    elif isinstance(function, sp.exp):
        value = samples[0].expect_exponential(function.args[0]) if len(samples) == 1 else None
    elif function.is_Pow and function.exp.is_Rational and not any(isinstance(fact, HasMass) for fact in distributions):
        value = _expect_power(function.base, function.exp, samples, assumptions)
    if value is None:
        return MomentResult(None, tuple(dict.fromkeys(assumptions.missing_conditions)))
    return MomentResult(assumptions.get_normal_form(value))


def _expect_power(
    base: sp.Expr, exponent: sp.Rational, samples: list[_Sample], assumptions: Assumptions
) -> sp.Expr | None:
    """Return E[`base`^`exponent`], where `base` is a sum of one statistic of each sample, all of one sign."""
    statistics = []
    remainder = base
    for sample in samples[:-1]:
        terms = sp.Add.make_args(sample.normalize_statistic(remainder))
        own_terms, other_terms = sp.sift(terms, sample.occurs_in, binary=True)
        statistics.append(sp.Add(*own_terms))
        remainder = sp.Add(*other_terms)
    statistics.append(samples[-1].normalize_statistic(remainder))
    if any(sum(sample.occurs_in(statistic) for sample in samples) != 1 for statistic in statistics):
        return None
    for sign in (1, -1) if exponent.is_Integer else (1,):
        transforms = [
            sample.compute_laplace_transform(sp.expand_mul(sign * statistic))
            for sample, statistic in zip(samples, statistics, strict=True)
        ]
        if None in transforms:
            continue
        transform = sp.powsimp(sp.Mul(*transforms), combine="exp")
        derivative_count = max(0, int(sp.floor(exponent)) + 1)
        for _ in range(derivative_count):
            transform = -differentiate(transform, _FREQUENCY)
        order = derivative_count - exponent
        value = compute_definite_integral(_FREQUENCY ** (order - 1) * transform, _FREQUENCY, 0, sp.oo, assumptions)
        return None if value is None else sign**exponent * value / sp.gamma(order)
    return None


class _Sample:
    """An array with the general `entry`. Each of its entries has `distribution`, in the variable `_OBSERVATION`."""

    def __init__(self, entry: sp.Indexed, distribution: Distributed, assumptions: ConvergenceAssumptions) -> None:
        self._entry = entry
        self._distribution = distribution
        self._assumptions = assumptions
        support = build_support_conditions(distribution)
        entry_support = [substitute(condition, {_OBSERVATION: entry}) for condition in support]
        self._on_support = Assumptions([*assumptions.relations, *support, *entry_support])

    def expect_extreme(self, function: sp.Expr) -> sp.Expr | None:
        """Return the expectation of `function` of max xᵢ, or of min xᵢ."""
        extreme, *other_reductions = self._find_reductions(function)
        if other_reductions or isinstance(self._distribution, HasMass) or self._get_term(extreme) != _OBSERVATION:
            return None
        function = substitute(function, {extreme: _OBSERVATION})
        if not isinstance(extreme, Largest | Smallest) or depends_on(function, [self._entry]):
            return None
        lower, upper = self._distribution.bounds
        density = self._distribution.density
        tail_bounds = (lower, _LOCATION) if isinstance(extreme, Largest) else (_LOCATION, upper)
        support = [
            substitute(bound, {_OBSERVATION: _LOCATION}) for bound in build_support_conditions(self._distribution)
        ]
        inside = self._assumptions.assume_relations(*support)
        tail = compute_definite_integral(density, _OBSERVATION, *tail_bounds, inside)
        if tail is None:
            return None
        tail = substitute(
            multiply_powers(factorize_expression(inside.get_normal_form(tail))), {_LOCATION: _OBSERVATION}
        )
        count = _get_count(extreme)
        extreme_distribution = HasDensity(_OBSERVATION, count * tail ** (count - 1) * density, lower, upper)
        return integrate_against(function, extreme_distribution, self._assumptions)

    def expect_exponential(self, exponent: sp.Expr) -> sp.Expr | None:
        """Return E[exp(Σ h(xᵢ))] = E[exp h]ⁿ."""
        if not (summand := self._convert_to_single_sum(self._on_support.get_normal_form(exponent))):
            return None
        term, count = summand
        return self._compute_product_moment(sp.exp(term), count)

    def occurs_in(self, expr: sp.Expr) -> bool:
        return depends_on(expr, [self._entry])

    def normalize_statistic(self, statistic: sp.Expr) -> sp.Expr:
        return self._on_support.get_normal_form(statistic)

    def compute_laplace_transform(self, statistic: sp.Expr) -> sp.Expr | None:
        """Return E[exp(−s · `statistic`)], or None unless `statistic` is nonnegative."""
        if summand := self._convert_to_single_sum(statistic):
            term, count = summand
            if not self._on_support.is_nonnegative(term) and not self._on_support.is_nonnegative(
                sp.logcombine(term, force=True)
            ):
                return None
            return self._compute_product_moment(sp.exp(-_FREQUENCY * term), count)
        for total in self._find_reductions(statistic):
            term = self._get_term(total)
            if term is None or not isinstance(total, sp.Sum):
                return None
            count = _get_count(total)
            scale = -count * collect_coefficients(statistic, [self._entry]).get(total**2, sp.S.Zero)
            scatter = build_reduction(sp.Sum, total.function**2, *total.limits) - total**2 / count
            if self._assumptions.is_positive(scale) and self._on_support.is_zero(statistic - scale * scatter):
                rate = scale * _FREQUENCY
                integrand = self._compute_product_moment(sp.exp(-rate * (term - _LOCATION) ** 2), count)
                if integrand is None:
                    return None
                integral = compute_definite_integral(integrand, _LOCATION, -sp.oo, sp.oo, self._assumptions)
                return None if integral is None else self._combine_factors(sp.sqrt(count * rate / sp.pi) * integral)
        return None

    def _compute_product_moment(self, factor: sp.Expr, count: sp.Expr) -> sp.Expr | None:
        """Return the expectation of the product of the positive `factor` over `count` observations."""
        value = integrate_against(factor, self._distribution, self._assumptions)
        return None if value is None else self._combine_factors(value) ** count

    def _combine_factors(self, value: sp.Expr) -> sp.Expr:
        """Return the positive `value` as a product of powers and one exponential, each in lowest terms."""
        reduced = value.replace(lambda node: node.is_Add and not node.has(sp.log, sp.exp), sp.factor)
        return sp.powsimp(reduced, combine="exp").replace(sp.exp, _simplify_exponential)

    def _convert_to_single_sum(self, statistic: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
        """Return (h, n) such that the normal form `statistic` is the sum of h over n observations, or None."""
        coefficients = collect_coefficients(statistic, [self._entry])
        constant = coefficients.pop(sp.S.One, sp.S.Zero)
        if not all(isinstance(total, sp.Sum) for total in coefficients):
            return None
        terms = [self._get_term(total) for total in coefficients]
        if None in terms or len({total.limits[0][1:] for total in coefficients}) != 1:
            return None
        count = _get_count(next(iter(coefficients)))
        weighted_terms = (weight * term for weight, term in zip(coefficients.values(), terms, strict=True))
        return sp.Add(constant / count, *weighted_terms), count

    def _find_reductions(self, expr: sp.Expr) -> list[sp.Expr]:
        return [total for total in find_subexpressions(expr, *REDUCTION_TYPES) if depends_on(total, [self._entry])]

    def _get_term(self, reduction: sp.Expr) -> sp.Expr | None:
        """Return the term of `reduction` as a function of one observation, or None if it depends on the row."""
        index, *_ = reduction.limits[0]
        term = substitute(reduction.function, {self._entry.base[index]: _OBSERVATION})
        is_nonempty = _get_count(reduction).is_finite and self._assumptions.is_positive(_get_count(reduction))
        has_other_rows = index in term.free_symbols or get_symbol_name(self._entry) in get_quantity_names(term)
        return term if len(reduction.limits) == 1 and is_nonempty and not has_other_rows else None


def _get_count(reduction: sp.Expr) -> sp.Expr:
    _, first, last = reduction.limits[0]
    return last - first + 1


def _simplify_exponential(exponent: sp.Expr) -> sp.Expr:
    log_terms, other_terms = sp.sift(sp.Add.make_args(exponent), lambda term: term.has(sp.log), binary=True)
    return sp.exp(sp.Add(*log_terms)) * sp.exp(sp.factor(sp.Add(*other_terms)))
