"""Counterexamples to claims about moments, on distributions with two or three outcomes.

Every size is fixed at 2 or 3, and each moment is computed by enumerating the joint outcomes. This shares no rule with
the symbolic expansion. The ordinary search then chooses the constants.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

import sympy as sp
from sympy.core.function import AppliedUndef

from mlemap.proof.counterexamples.candidate_functions import FunctionShape, substitute_candidate_functions
from mlemap.proof.counterexamples.search import find_counterexample
from mlemap.proof.expectations.reduction import Reduction
from mlemap.proof.steps import Claim, Counterexample
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.matrices import COLUMN_INDEX, ROW_INDEX, convert_to_index_notation
from mlemap.symbolic.expectations.facts import UnsupportedAverageError, find_random_entries, get_index_symbols
from mlemap.symbolic.mpmath_evaluator import UntestableError
from mlemap.symbolic.nodes import REDUCTION_TYPES, Largest, Smallest
from mlemap.symbolic.printing import text
from mlemap.symbolic.random_nodes import Expectation, Moment, Variance
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import find_subexpressions, map_arguments, substitute

MAX_JOINT_OUTCOMES = 100
MAX_FREE_INDEX_ASSIGNMENTS = 30
_OPERATION_BY_REDUCTION = {sp.Sum: sp.Add, sp.Product: sp.Mul, Largest: sp.Max, Smallest: sp.Min}


@dataclass(frozen=True)
class _Design:
    """The size of every array, and the outcomes of each random variable.

    A variable with a given mean or variance is mean + sd · `scores`. The others take consecutive runs of `values`.
    """

    size: int
    probabilities: str
    scores: str  # They have mean 0 and variance 1.
    values: str


_DESIGNS = (
    _Design(2, "1/2 1/2", "-1 1", "1 3 2 6 5 1 4 2"),
    _Design(2, "4/5 1/5", "-1/2 2", "-1 4 3 -2 0 5 2 -3"),
    _Design(3, "1/2 1/2", "1 -1", "1/2 3/4 1/4 1/10 1/5 4/5"),
    _Design(2, "1/8 3/4 1/8", "-2 0 2", "-4 1 2 5 -1 3 1 0 -6"),
    _Design(2, "1/2 1/2", "-1 1", "-3 -1 -1 -5 -2 -4"),
    _Design(2, "1/2 1/2", "-1 1", "-2 1 1 3 4 -1"),
    _Design(2, "9/10 1/10", "-1/3 3", "10 100 30 20 15 60"),
)


def _parse_numbers(numbers: str) -> list[sp.Rational]:
    return list(map(sp.Rational, numbers.split()))


def find_moment_counterexample(reduction: Reduction, assumptions: Assumptions) -> Counterexample | None:
    """Return a small distribution that satisfies the facts and `assumptions`, and on which the claim is false."""
    claim = reduction.original.map_sides(convert_to_index_notation)
    for design in _DESIGNS:
        with suppress(UntestableError, UnsupportedAverageError):
            if counterexample := _FiniteModel(design, claim, reduction, assumptions).find_counterexample():
                return counterexample
    return None


def find_counterexample_with_function_values(claim: Claim, assumptions: Assumptions) -> Counterexample | None:
    """Search for a counterexample that lists the value of each unspecified function at every outcome."""
    calls = find_subexpressions(claim.sides, AppliedUndef)
    expressions = sp.Tuple(*claim.sides, *calls)
    (left, right, *values), _ = substitute_candidate_functions(expressions, FunctionShape(0), assumptions.relations)
    counterexample = find_counterexample(replace(claim, left=left, right=right), assumptions)
    return counterexample and replace(counterexample, functions=dict(zip(calls, values, strict=True)))


def unroll_reductions(expr: sp.Basic) -> sp.Basic:
    """Write out each sum, product, maximum and minimum over a numeric range."""
    if not expr.has(*REDUCTION_TYPES):
        return expr
    if not isinstance(expr, REDUCTION_TYPES):
        return map_arguments(unroll_reductions, expr)
    *inner_limits, (index, first, last) = expr.limits
    operation = _OPERATION_BY_REDUCTION.get(type(expr))
    if operation is None or not (first.is_Integer and last.is_Integer and 0 <= last - first < MAX_JOINT_OUTCOMES):
        raise UntestableError("a range cannot be written out")
    body = expr.func(expr.function, *inner_limits) if inner_limits else expr.function
    return operation(*(unroll_reductions(substitute(body, {index: value})) for value in range(first, last + 1)))


class _FiniteModel:
    """A joint distribution of the random entries. Entries in one cell share an outcome, and cells are independent."""

    def __init__(self, design: _Design, claim: Claim, reduction: Reduction, assumptions: Assumptions) -> None:
        self._design = design
        self._probabilities = _parse_numbers(design.probabilities)
        self._reduction = reduction
        self._facts = reduction.reading.facts
        self._random_names = reduction.reading.random_names
        statements = [*assumptions.relations, *self._facts.select_statements(sp.Eq)]
        self._statements = list(map(convert_to_index_notation, statements))
        reductions = find_subexpressions(sp.Tuple(claim.sides, *self._statements), *REDUCTION_TYPES)
        bounds = sp.Tuple(*(limit[1:] for total in reductions for limit in total.limits))
        indices = {index for total in reductions for index, _, _ in total.limits}
        self._sizes = dict.fromkeys(sorted(bounds.free_symbols - indices, key=str), sp.Integer(design.size))
        free_indices = sorted(_get_free_indices(claim.sides) - self._sizes.keys(), key=str, reverse=True)
        if len(free_indices) > design.size:
            raise UntestableError("there are more free indices than rows")
        # Distinct indices get distinct values, since a text often means i ≠ j without saying so.
        self._indices = {index: sp.Integer(number) for number, index in enumerate(free_indices, start=1)}
        self._claim = claim.map_sides(lambda side: unroll_reductions(substitute(side, self._sizes | self._indices)))
        self._outcomes_by_variable: dict[sp.Expr, list[sp.Expr]] = {}

    def find_counterexample(self) -> Counterexample | None:
        entries = find_random_entries(self._claim.sides, self._random_names)
        claim = self._claim.map_sides(self._evaluate_moments)
        observed_entries = find_random_entries(claim.sides, self._random_names)
        if observed_entries and claim.relation != "equal":
            return None
        observed = {entry: self._get_outcomes(entry)[0] for entry in observed_entries}
        claim = claim.substitute_values(observed)
        assumptions = Assumptions(list(self._generate_constraints()))
        if assumptions.is_contradictory or claim.sides.has(sp.nan, sp.zoo, sp.I):
            return None
        counterexample = find_counterexample_with_function_values(claim, assumptions)
        if counterexample is None:
            return None
        assignments = self._sizes | self._indices | observed
        labels = {ROW_INDEX: "entry", COLUMN_INDEX: "column"}
        values = {labels.get(name, _format_entry(name)): value for name, value in assignments.items()}
        description = self._describe_distribution(entries, counterexample.values)
        finding = f"{description}, {counterexample.finding}"
        return replace(counterexample, values=values | counterexample.values, finding=finding)

    def _get_cell(self, entry: sp.Expr) -> Hashable:
        name = get_symbol_name(entry)
        parts = [next((part for part in partition if name in part), None) for partition in self._facts.partitions]
        has_independent_rows = entry.is_Indexed and self._facts.has_independent_rows(frozenset({name}))
        return *parts, entry.indices[0] if has_independent_rows else None

    def _get_outcomes(self, entry: sp.Expr) -> list[sp.Expr]:
        name = get_symbol_name(entry)
        is_scalar = entry.is_Symbol or (entry.is_Indexed and all(index.is_Integer for index in entry.indices))
        if name in self._facts.distributions or not is_scalar:
            raise UntestableError(f"{name} cannot be given a small distribution")
        if entry.is_Indexed and self._facts.has_identical_rows(frozenset({name})):
            entry = entry.base[1, *entry.indices[1:]]
        if entry not in self._outcomes_by_variable:
            self._outcomes_by_variable[entry] = self._choose_outcomes(entry)
        return self._outcomes_by_variable[entry]

    def _choose_outcomes(self, entry: sp.Expr) -> list[sp.Expr]:
        outcome_count = len(self._probabilities)
        start = len(self._outcomes_by_variable) * outcome_count
        pool = _parse_numbers(self._design.values)
        values = [pool[(start + offset) % len(pool)] for offset in range(outcome_count)]
        mean, variance = map(self._find_given_value, (Expectation(entry), Variance(entry)))
        if mean is None and variance is None:
            if not all(map(Assumptions().decide_condition, _get_symbol_conditions(entry, values))):
                raise UntestableError("the values do not have the sign or the type of the symbol")
            return values
        if entry.is_integer:
            raise UntestableError("an integer cannot be given these moments")
        spread = abs(values[0]) or 1 if variance is None else sp.sqrt(variance)
        center = values[0] if mean is None else mean
        return [center + spread * score for score in _parse_numbers(self._design.scores)]

    def _find_given_value(self, moment: sp.Expr) -> sp.Expr | None:
        value = self._reduction.assumptions.get_normal_form(self._reduction.moments.expand_moments(moment))
        return None if self._reduction.find_unknowns(value) else substitute(value, self._sizes)

    def _generate_outcomes(self, expr: sp.Basic) -> Iterator[tuple[sp.Rational, sp.Basic]]:
        """Yield the probability of each joint outcome of the random entries in `expr`, and `expr` at that outcome."""
        cell_by_entry = {entry: self._get_cell(entry) for entry in find_random_entries(expr, self._random_names)}
        cells = list(dict.fromkeys(cell_by_entry.values()))
        if len(self._probabilities) ** len(cells) > MAX_JOINT_OUTCOMES:
            raise UntestableError("there are too many joint outcomes")
        for choice in product(range(len(self._probabilities)), repeat=len(cells)):
            values = {
                entry: self._get_outcomes(entry)[choice[cells.index(cell)]] for entry, cell in cell_by_entry.items()
            }
            yield sp.Mul(*(self._probabilities[outcome] for outcome in choice)), substitute(expr, values)

    def _evaluate_moments(self, expr: sp.Basic) -> sp.Basic:
        if not expr.has(Moment):
            return expr
        if not isinstance(expr, Moment):
            return map_arguments(self._evaluate_moments, expr)
        operands = list(map(self._evaluate_moments, expr.args))
        if any(operand.has(sp.Derivative, sp.Integral) for operand in operands):
            raise UntestableError("calculus inside a moment is not evaluated")
        if isinstance(expr, Expectation):
            return sp.Add(*(probability * value for probability, value in self._generate_outcomes(operands[0])))
        first, second = (
            operand - self._evaluate_moments(Expectation(operand)) for operand in (operands[0], operands[-1])
        )
        return self._evaluate_moments(Expectation(first * second))

    def _generate_constraints(self) -> Iterator[sp.Rel]:
        """Yield what the constants must satisfy. Raise `UntestableError` if a given moment does not hold."""
        for statement in self._statements:
            statement = substitute(statement, self._sizes)
            if not find_random_entries(statement, self._random_names):
                yield statement
                continue
            indices = sorted(_get_free_indices(statement), key=str)
            if self._design.size ** len(indices) > MAX_FREE_INDEX_ASSIGNMENTS:
                raise UntestableError("a fact has too many indices")
            for values in product(range(1, self._design.size + 1), repeat=len(indices)):
                instance = unroll_reductions(substitute(statement, dict(zip(indices, values, strict=True))))
                for _, relation in self._generate_outcomes(self._evaluate_moments(instance)):
                    if not isinstance(relation, sp.Eq):
                        yield relation
                    elif not Assumptions().is_zero(relation.lhs - relation.rhs):
                        raise UntestableError("the distribution does not have a given moment")
        for entry, outcomes in list(self._outcomes_by_variable.items()):
            yield from _get_symbol_conditions(entry, outcomes)

    def _describe_distribution(self, entries: Sequence[sp.Expr], constants: Mapping[str, sp.Rational]) -> str:
        """Return a clause such as "if (X, Y) is (1, 2) or (3, 6), with probabilities 1/2 and 1/2"."""

        def format_value(value: sp.Expr) -> str:
            quantities = [*value.atoms(sp.Indexed), *value.atoms(sp.Symbol)]
            known = {name: constants[_format_entry(name)] for name in quantities if _format_entry(name) in constants}
            return text(substitute(value, known))

        entries_by_cell: dict[Hashable, list[sp.Expr]] = {}
        for entry in sorted(entries, key=str):
            entries_by_cell.setdefault(self._get_cell(entry), []).append(entry)
        clauses = []
        for cell in entries_by_cell.values():
            outcomes = zip(*map(self._get_outcomes, cell), strict=True)
            alternatives = " or ".join(_format_tuple(list(map(format_value, outcome))) for outcome in outcomes)
            clauses.append(f"{_format_tuple(list(map(text, cell)))} is {alternatives}")
        *probabilities, last_probability = map(str, self._probabilities)
        qualifier = "each independently " if len(clauses) > 1 else ""
        probability_text = f"{', '.join(probabilities)} and {last_probability}"
        return f"if {' and '.join(clauses)}, {qualifier}with probabilities {probability_text}"


def _get_free_indices(expr: sp.Basic) -> set[sp.Symbol]:
    return (get_index_symbols(expr) | {ROW_INDEX, COLUMN_INDEX}) & expr.free_symbols


def _get_symbol_conditions(entry: sp.Expr, values: Sequence[sp.Expr]) -> list[sp.Basic]:
    """Return the conditions under which `values` have the sign and the type that the symbol `entry` declares."""
    comparisons = {"positive": sp.Gt, "nonnegative": sp.Ge, "negative": sp.Lt, "nonpositive": sp.Le}
    conditions = [
        comparison(value, 0, evaluate=False)
        for name, comparison in comparisons.items()
        for value in values
        if getattr(entry, f"is_{name}")
    ]
    return conditions + [sp.S(bool(value.is_integer)) for value in values if entry.is_integer]


def _format_entry(entry: sp.Expr) -> str:
    return "_".join(map(str, entry.args)) if entry.is_Indexed else entry.name


def _format_tuple(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"({', '.join(items)})"
