"""Symbolic differentiation of a sum of terms, and generation of code for its value, gradient and Hessian.

Subexpressions that depend only on the data are hoisted into a separate function, which runs once for each data set.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property, reduce
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import sympy as sp

from mlemap.numeric.compiler.codegen import (
    Kink,
    LogExpit,
    SoftplusTail,
    Total,
    TotalSoftplusTail,
    WeightedTotal,
    generate_numpy_function,
    guard_zero_weights,
    split_log_sigmoids,
)
from mlemap.symbolic.traversal import find_subexpressions

# Each output is an array or a NumPy scalar, depending on the shapes of the arguments.
type GeneratedFunction = Callable[..., list[Any]]

KINK_REGULARIZER = sp.Float(1e-100)  # Keeps the derivative of √|w| finite at w = 0.
LOG_REGULARIZER = KINK_REGULARIZER**3  # Keeps the derivative of x^b with respect to b finite at x = 0.


class Term(NamedTuple):
    """A summand of a log-density. `length` is the length of the index that it is summed over, or None."""

    expr: sp.Expr
    length: sp.Symbol | None


def split_independent(
    expr: sp.Expr, symbols: Collection[sp.Symbol], operation: type[sp.Expr] = sp.Mul
) -> tuple[sp.Expr, sp.Expr]:
    """Split the arguments of `operation` into those free of `symbols` and the rest. Faster than `as_independent`."""
    arguments = operation.make_args(expr)
    independent, dependent = sp.sift(arguments, lambda part: part.free_symbols.isdisjoint(symbols), binary=True)
    return operation(*independent), operation(*dependent)


@sp.cacheit
def differentiate_term(term: sp.Expr, variable: sp.Symbol) -> sp.Expr:
    """Return the derivative of `term`, without applying the product rule to its constant factors as SymPy does."""
    constant, dependent = split_independent(term, [variable])
    if dependent == 1:
        return sp.S.Zero
    return constant * dependent.diff(variable)


def separate_indexed_factors(
    expr: sp.Expr, indexed_symbols: set[sp.Symbol], is_atomic: Callable[[sp.Expr], bool]
) -> Iterator[tuple[sp.Expr, sp.Expr]]:
    """Write `expr` as a sum of products, and yield each as (factor free of `indexed_symbols`, indexed factor).

    A product is distributed over a sum if the sum is not atomic and its cofactor is.
    """
    for term in sp.Add.make_args(expr):
        factor, indexed = split_independent(term, indexed_symbols)
        sums = [part for part in sp.Mul.make_args(indexed) if part.is_Add and not is_atomic(part)]
        if len(sums) == 1 and is_atomic(indexed / sums[0]):
            expanded = sp.Add(*(indexed / sums[0] * summand for summand in sums[0].args))
            for inner_factor, inner_indexed in separate_indexed_factors(expanded, indexed_symbols, is_atomic):
                yield factor * inner_factor, inner_indexed
        else:
            yield factor, indexed


def guard_all_products(expr: sp.Expr) -> sp.Expr:
    """Return `expr`, whose factors are all treated as data, with 0·log 0 defined as 0 in every product."""
    return expr.replace(lambda part: part.is_Mul, lambda product: guard_zero_weights(product, lambda factor: True))


class CompiledExpressions:
    """Generated code for `outputs`, without derivatives.

    `linear_maps` lists the symbols in `outputs` that stand for maps of θ, and `inputs` those that stand for data.
    """

    def __init__(self, outputs: Iterable[sp.Expr], map_symbols: Iterable[sp.Symbol] = ()) -> None:
        self.outputs = [sp.S(output) for output in outputs]
        symbols = find_subexpressions(sp.Tuple(*self.outputs), sp.Symbol)
        self.linear_maps = [symbol for symbol in map_symbols if symbol in symbols]
        self.inputs = [symbol for symbol in symbols if symbol not in self.linear_maps]

    @cached_property
    def evaluate(self) -> GeneratedFunction:
        """The function from the values of `linear_maps`, then of `inputs`, to the list of outputs."""
        if not self.outputs:
            return list
        return generate_numpy_function([*self.linear_maps, *self.inputs], self.outputs)


class CompiledSum:
    """Generated code for Σ `terms` and its derivatives with respect to the symbols in `linear_maps`.

    Each generated function takes the values of `linear_maps`, then the smoothing parameters, then the hoisted values.
    The first output of `precomputation` is the sum of the constant terms, which the other functions omit. Its
    remaining outputs are the hoisted values. `kink_locations` gives the location of each parameter's separable kink.
    """

    def __init__(
        self,
        terms: list[Term],
        map_symbols: list[sp.Symbol],
        indexed_symbols: set[sp.Symbol],
        smoothing_symbols: list[sp.Symbol],
        kink_locations: dict[sp.Symbol, sp.Expr],
    ) -> None:
        self._variables = {*map_symbols, *smoothing_symbols}
        self._indexed_symbols = set(indexed_symbols)
        self._kink_locations = kink_locations
        self._hoisted_symbols: dict[sp.Expr, sp.Symbol] = {}
        constant = sp.Add(*(guard_all_products(expr) for expr, _ in terms if self._is_data_only(expr)))
        self._terms = self._hoist_terms(terms)
        self._value_terms = self._hoist_terms(_merge_softplus_tails(terms))
        self._hoisted_lengths = {length: self._hoist_data(length) for _, length in self._terms if length is not None}
        self.linear_maps = [symbol for symbol in map_symbols if any(expr.has(symbol) for expr, _ in self._terms)]
        self.precomputation = CompiledExpressions([constant, *map(guard_all_products, self._hoisted_symbols)])
        self._arguments = [*self.linear_maps, *smoothing_symbols, *self._hoisted_symbols.values()]

    @cached_property
    def evaluate_terms(self) -> GeneratedFunction:
        """The function that returns each term separately. Their magnitudes bound the rounding error of the sum."""
        return generate_numpy_function(self._arguments, self._value_expressions)

    @cached_property
    def evaluate_with_gradient(self) -> GeneratedFunction:
        """The function that returns the value, then the derivative with respect to each of `linear_maps`."""
        value = sp.Add(*self._value_expressions)
        return generate_numpy_function(self._arguments, [value, *map(self._differentiate, self.linear_maps)])

    @cached_property
    def evaluate_derivatives(self) -> GeneratedFunction:
        """The function that returns the first derivatives, then `kink_slopes`, then `second_derivatives`."""
        first_derivatives = [self._differentiate(symbol) for symbol in self.linear_maps]
        outputs = [*first_derivatives, *self.kink_slopes.values(), *self.second_derivatives.values()]
        return generate_numpy_function(self._arguments, outputs)

    @cached_property
    def second_derivatives(self) -> dict[tuple[int, int], sp.Expr]:
        """The negated nonzero second derivatives, by pairs of positions in `linear_maps` (upper triangle only)."""
        derivatives = {}
        for row, column in combinations_with_replacement(range(len(self.linear_maps)), 2):
            derivative = -self._differentiate(self.linear_maps[row], self.linear_maps[column])
            if derivative != 0:
                derivatives[row, column] = derivative
        return derivatives

    @cached_property
    def kink_slopes(self) -> dict[int, sp.Expr]:
        """The derivative with respect to each separable |parameter − location|, by position in `linear_maps`."""
        slopes = {}
        magnitude = sp.Symbol("size", positive=True)
        for position, symbol in enumerate(self.linear_maps):
            if symbol not in self._kink_locations:
                continue
            kink = Kink(self._hoist_data(symbol - self._kink_locations[symbol]), 0)
            terms = []
            for expr, length in self._terms:
                slope = differentiate_term(expr.xreplace({kink: magnitude}), magnitude)
                terms.append(Term(slope.xreplace({magnitude: kink}), length))
            slopes[position] = self._sum_derivatives(terms, is_elementwise=symbol in self._indexed_symbols)
        return slopes

    @cached_property
    def _value_expressions(self) -> list[sp.Expr]:
        values = (self._rewrite_powers(self._sum_over_index(expr, length)) for expr, length in self._value_terms)
        return [value.replace(Total, self._specialize_total) for value in values]

    def _specialize_total(self, summand: sp.Expr) -> sp.Expr:
        """Return Total(summand), as a fused reduction if one applies."""
        if isinstance(summand, SoftplusTail):
            return TotalSoftplusTail(*summand.args)
        weights, dependent = split_independent(summand, self._variables)
        if weights.is_Symbol and dependent != 1:
            return WeightedTotal(weights, dependent)
        return Total(summand)

    def _rewrite_powers(self, expr: sp.Expr) -> sp.Expr:
        """Rewrite bᵏ as exp(k·log b) if both depend on θ. That is faster, and the derivatives reuse the logarithm."""
        replacements = {
            power: sp.exp(power.exp * sp.log(power.base), evaluate=False)
            for power in expr.atoms(sp.Pow)
            if not self._is_data_only(power.base) and not self._is_data_only(power.exp)
        }
        return expr.xreplace(replacements)

    def _differentiate(self, *variables: sp.Symbol) -> sp.Expr:
        terms = [Term(reduce(differentiate_term, variables, expr), length) for expr, length in self._terms]
        is_elementwise = not self._indexed_symbols.isdisjoint(variables)
        return self._rewrite_powers(self._sum_derivatives(terms, is_elementwise))

    def _sum_derivatives(self, terms: list[Term], is_elementwise: bool) -> sp.Expr:
        """Add `terms` and regularize their singularities. Unless `is_elementwise`, also sum each over its index."""
        total = sp.Add(*(self._sum_over_index(expr, None if is_elementwise else length) for expr, length in terms))
        logs = {log: sp.log(log.args[0] + LOG_REGULARIZER) for log in total.atoms(sp.log) if self._is_data_only(log)}
        kinks = {kink: kink + KINK_REGULARIZER for kink in total.atoms(Kink)}
        powers = {power: power.xreplace(kinks) for power in total.atoms(sp.Pow) if power.has(Kink)}
        return total.xreplace(logs | powers)

    def _sum_over_index(self, expr: sp.Expr, length: sp.Symbol | None) -> sp.Expr:
        """Sum `expr` over an index of the given `length`, if any, with 0·log 0 defined as 0."""
        if length is not None:
            totals = []
            for factor, indexed in separate_indexed_factors(expr, self._indexed_symbols, lambda part: True):
                if indexed == 1:
                    totals.append(factor * self._hoisted_lengths[length])
                else:
                    totals.append(factor * Total(guard_zero_weights(indexed, self._is_data_only)))
            expr = sp.Add(*totals)
        return sp.Add(*(guard_zero_weights(term, self._is_data_only) for term in sp.Add.make_args(expr)))

    def _is_data_only(self, expr: sp.Expr) -> bool:
        return self._variables.isdisjoint(expr.free_symbols)

    def _hoist_terms(self, terms: list[Term]) -> list[Term]:
        """Return the terms that depend on θ, with their data-only subexpressions hoisted."""
        return [Term(self._hoist_data(expr), length) for expr, length in terms if not self._is_data_only(expr)]

    def _hoist_data(self, expr: sp.Expr) -> sp.Expr:
        """Replace each maximal data-only subexpression of `expr` with a symbol."""
        if expr.is_number or expr in self._variables:
            return expr
        if self._is_data_only(expr):
            if expr not in self._hoisted_symbols:
                symbol = sp.Symbol(f"c{len(self._hoisted_symbols)}", real=True)
                self._hoisted_symbols[expr] = symbol
                if not expr.has(Total) and self._indexed_symbols & expr.free_symbols:
                    self._indexed_symbols.add(symbol)
            return self._hoisted_symbols[expr]
        if expr.is_Add or expr.is_Mul:
            data_only, dependent = split_independent(expr, self._variables, expr.func)
            coefficient, data_only = data_only.as_coeff_Mul()
            hoisted = coefficient * self._hoist_data(data_only)
            return expr.func(hoisted, *map(self._hoist_data, expr.func.make_args(dependent)))
        return expr.func(*map(self._hoist_data, expr.args))


def _merge_softplus_tails(terms: list[Term]) -> list[Term]:
    """Merge terms that share a `SoftplusTail`. In y·log σ(u) + (1 − y)·log σ(−u), the tail's weights add up to 1."""
    merged = []
    tail_weights: dict[Term, sp.Expr] = {}
    for expr, length in terms:
        argument_symbols = set().union(*(log_sigmoid.free_symbols for log_sigmoid in expr.atoms(LogExpit)))
        weight, dependent = split_independent(expr, argument_symbols)
        if not isinstance(dependent, LogExpit):
            merged.append(Term(expr, length))
            continue
        decomposed = split_log_sigmoids(dependent)
        (tail,) = decomposed.atoms(SoftplusTail)
        merged.append(Term(weight * decomposed.replace(SoftplusTail, lambda argument: 0), length))
        tail_term = Term(tail, length)
        tail_weights[tail_term] = tail_weights.get(tail_term, 0) + weight
    return merged + [Term(-weight * tail, length) for (tail, length), weight in tail_weights.items()]
