"""Parse the typed lines of a derivation: formulas with sums, argmax, p(D | w) and matrices, and relations of them."""

from collections.abc import Mapping
from functools import reduce

import sympy as sp

from mlemap.symbolic.array_nodes import IndexedMatrix, Level
from mlemap.symbolic.functions import ExpressionBuilder, Grammar, get_typed_functions
from mlemap.symbolic.label_nodes import (
    ArrayIntegral,
    Entries,
    GroupMember,
    LabelIndicator,
    SimplexIntegral,
    split_entries,
)
from mlemap.symbolic.matrix_nodes import ElementwiseVector, Hessian, Invertible, PositiveDefinite, Symmetric
from mlemap.symbolic.nodes import (
    ArgMax,
    ArgMin,
    ElementSet,
    Gradient,
    Indicator,
    Largest,
    Median,
    Norm,
    Probability,
    Row,
    Smallest,
    build_reduction,
)
from mlemap.symbolic.parser import COMPARISONS, END_OF_INPUT, EXPRESSION_FUNCTIONS, ExpressionParser
from mlemap.symbolic.symbols import create_index_symbol, transliterate_greek
from mlemap.symbolic.unevaluated import (
    UnevaluatedDeterminant,
    UnevaluatedDiagonal,
    UnevaluatedNeg,
    UnevaluatedPow,
    UnevaluatedTrace,
    UnevaluatedTranspose,
)

_DERIVATION_FUNCTIONS = get_typed_functions(Grammar.DERIVATION)
_SUM_AND_PRODUCT = {"sum": sp.Sum, "prod": sp.Product}
_AGGREGATES = {
    "median": Median,
    "largest": Largest,
    "smallest": Smallest,
    "all": ElementSet,
    "entries": Entries,
    "vector": ElementwiseVector,
}
_OPTIMIZATIONS = {"argmax": ArgMax, "argmin": ArgMin}
# Operators whose arguments are a plain list of expressions.
_OPERATORS: dict[str, ExpressionBuilder] = {
    "diff": lambda function, *variables: _build_derivative(function, *variables),
    "grad": lambda function, variable: Gradient(function, variable),
    "hessian": lambda function, vector: Hessian(function, vector),
    "tr": lambda matrix: UnevaluatedTrace(matrix),
    "trace": lambda matrix: UnevaluatedTrace(matrix),
    "det": lambda matrix: UnevaluatedDeterminant(matrix),
    "diag": lambda vector: UnevaluatedDiagonal(vector),
    "inv": lambda matrix: UnevaluatedPow(matrix, UnevaluatedNeg(sp.S.One)),
    "integral": lambda integrand, *limits: _build_integral(integrand, *limits),
    "simplex_integral": lambda integrand, region: _build_simplex_integral(integrand, region),
    "limit": lambda expr, variable, limit_point: sp.Limit(expr, variable, limit_point),
    "norm": lambda vector, order=2: Norm(vector, sp.S(order)),
    "tuple": sp.Tuple,
}
_MATRIX_PROPERTIES = {kind.typed_name: kind for kind in (Symmetric, PositiveDefinite, Invertible)}
_INFINITY_NAMES = ("oo", "inf", "infinity", "infty")


class DerivationParser(ExpressionParser):
    """`symbols` maps the names that denote something other than a real symbol, such as a matrix, to their values."""

    def __init__(self, source: str, symbols: Mapping[str, sp.Basic]) -> None:
        super().__init__(source, {transliterate_greek(name): name for name in symbols})
        self.symbols = symbols

    def parse_line(self) -> sp.Basic:
        """Parse the whole text as an expression, an equation or a chain of inequalities."""
        line = self.parse_expression()
        if self.accept("="):
            line = sp.Eq(line, self.parse_expression(), evaluate=False)
        elif self.peek() in COMPARISONS:
            line = sp.And(*self.parse_comparisons(line))
        self.expect(END_OF_INPUT)
        return line

    def parse_definitions(self) -> list[tuple[sp.Expr, sp.Expr]]:
        """Parse the whole text as `name = value`, or several such separated by commas or semicolons."""
        definitions: list[tuple[sp.Expr, sp.Expr]] = []
        while not definitions or self.accept(",", ";"):
            name = self.parse_expression()
            self.expect("=")
            definitions.append((name, self.parse_expression()))
        self.expect(END_OF_INPUT)
        return definitions

    def parse_declarations(self) -> dict[str, sp.Expr]:
        """Parse matrices and column vectors with their sizes, as in `X[n, p], w[p]`.

        `I[p]` is an identity, and `S[K, p, p]` is K matrices S[k]. `g: K` is a label with K levels.
        """
        declarations = {}
        while self.peek() != END_OF_INPUT:
            name = self.parse_identifier()
            if self.accept(":"):
                declarations[name] = Level(sp.Symbol(name, real=True), self.parse_index())
                self.accept(",", ";")
                continue
            sizes = self.parse_list(self.parse_index) if self.accept("[") else []
            if len(sizes) not in (1, 2, 3):
                self.raise_parse_error(
                    f"expected the sizes of {name}, as in {name}[n, p] for a matrix or {name}[n] for a vector"
                )
            self.expect("]")
            self.accept(",", ";")
            row_count = sizes[0]
            column_count = sizes[1] if len(sizes) == 2 else sp.S.One
            if name == "I":
                declarations[name] = sp.Identity(row_count)
            elif len(sizes) == 3:
                declarations[name] = sp.IndexedBase(name, shape=tuple(sizes), real=True)
            else:
                declarations[name] = sp.MatrixSymbol(name, row_count, column_count)
        return declarations

    def parse_conditions(self) -> list[sp.Rel]:
        """Parse chains of inequalities, separated by commas, into single comparisons."""
        chains = self.parse_list(self._parse_inequality_chain)
        return [comparison for chain in chains for comparison in chain]

    def _parse_matrix_condition(self) -> sp.Rel | None:
        """Parse a condition such as `symmetric(A)`, if one comes next."""
        if self.peek() not in _MATRIX_PROPERTIES or self.peek(1) != "(":
            return None
        matrix_property = _MATRIX_PROPERTIES[self.accept(*_MATRIX_PROPERTIES)]
        self.expect("(")
        matrix = self.parse_expression()
        self.expect(")")
        return matrix_property.build_condition(matrix)

    def _parse_inequality_chain(self) -> list[sp.Rel]:
        if (condition := self._parse_matrix_condition()) is not None:
            return [condition]
        comparisons = self._parse_constraint(self.parse_expression())
        if not comparisons:
            self.raise_unexpected_token("<, <=, > or >=")
        return comparisons

    def _parse_constraint(self, left: sp.Expr) -> list[sp.Rel]:
        """Parse the rest of a chain of inequalities, or of an equation whose left side is a sum or a label."""
        if left.has(sp.Sum, Level) and self.accept("="):
            return [sp.Eq(left, self.parse_expression(), evaluate=False)]
        return self.parse_comparisons(left)

    def _parse_indicator(self) -> sp.Expr:
        conditions = self.parse_conditions()
        if len(conditions) == 1 and isinstance(conditions[0], sp.Eq) and isinstance(conditions[0].lhs, Level):
            level, position = conditions[0].args
            if not (position.is_Atom or isinstance(position, Level)):
                self.raise_parse_error("a label can be compared with an index, an integer or another label")
            return LabelIndicator(level, create_index_symbol(position.name) if position.is_Symbol else position)
        return Indicator(*conditions)

    def parse_index(self) -> sp.Expr:
        name = self.spellings.get(transliterate_greek(self.peek()), self.peek())
        if isinstance(self.symbols.get(name), Level):
            return super().parse_atom()
        if self.peek(1) == "[":
            self.raise_parse_error(f'{name} is used as a label, so declare its levels, as in symbols="{name}: K"')
        return super().parse_index()

    def parse_atom(self) -> sp.Expr:
        atom = super().parse_atom()
        return UnevaluatedTranspose(atom) if self.accept("'") else atom

    def parse_indexed(self, name: str) -> sp.Expr:
        """Parse an entry. One index selects a row of a declared matrix, as a column, or one of several matrices."""
        entry = super().parse_indexed(name)
        if isinstance(label := self.symbols.get(name), Level):
            return Level(entry, label.level_count)
        shape = list(getattr(self.symbols.get(name), "shape", None) or ())
        if len(entry.indices) > 1 or len(shape) < 2 or 1 in shape:
            return entry
        return Row(entry, shape[1]) if len(shape) == 2 else IndexedMatrix(entry, *shape[1:])

    def resolve_symbol(self, name: str) -> sp.Expr:
        if name in self.symbols:
            return self.symbols[name]
        return super().resolve_symbol(name)

    def parse_call(self, name: str) -> sp.Expr:
        if name in EXPRESSION_FUNCTIONS or name == "Φ":
            return super().parse_call(name)
        if name == "p":
            return self._parse_probability()
        if name in _SUM_AND_PRODUCT or name in _AGGREGATES:
            return self._parse_reduction(name)
        if name in _OPTIMIZATIONS:
            return self._parse_optimization(name)
        if name == "indicator":
            return self._parse_indicator()
        if name == "cases":
            return sp.Piecewise(*self.parse_list(self._parse_case), evaluate=False)
        arguments = self.parse_list(self.parse_expression)
        try:
            return _build_call(name, arguments)
        except TypeError, ValueError:
            self.raise_parse_error(f"{name} cannot take these arguments")

    def _parse_probability(self) -> Probability:
        outcomes = self.parse_list(self.parse_expression)
        given = self.parse_list(self.parse_expression) if self.accept("|") else []
        return Probability(outcomes, given)

    def _parse_reduction(self, name: str) -> sp.Expr:
        """Parse the arguments of `sum(x[i], i, n)`, which runs from 1 to n, or of `sum(x[i], i, 0, n)`."""
        term = self.parse_expression()
        if name in ("median", "largest", "smallest") and self.accept("if"):
            term = GroupMember(term, self._parse_group_condition())
        self.expect(",")
        index, *bounds = self.parse_list(self._parse_limit)
        if len(bounds) not in (1, 2) or not index.is_Symbol:
            self.raise_parse_error(f"write {name}(term, i, n)")
        if len(bounds) == 1:
            limit = (create_index_symbol(index.name), 1, bounds[0])
        else:
            limit = (sp.Symbol(index.name, integer=True), bounds[0], bounds[1])
        if name == "vector" and limit[1] != 1:
            self.raise_parse_error("write vector(term, i, n)")
        if name in _AGGREGATES:
            return _AGGREGATES[name](term, sp.Tuple(*limit))
        return build_reduction(_SUM_AND_PRODUCT[name], term, limit)

    def _parse_group_condition(self) -> sp.Expr:
        """Parse the `g[i] = k` of `largest(x[i] if g[i] = k, i, n)`."""
        level = self.parse_index()
        self.expect("=")
        indicator = LabelIndicator(level, self.parse_index())
        if not isinstance(indicator, LabelIndicator):
            self.raise_parse_error("write a label and its level after if, as in g[i] = k")
        return indicator

    def _parse_limit(self) -> sp.Expr:
        """Parse the index or a bound of a reduction: a name, an integer or infinity."""
        sign = -1 if self.accept("-") else 1
        magnitude = sp.oo if self.accept(*_INFINITY_NAMES) else self.parse_index()
        return sign * magnitude

    def _parse_optimization(self, name: str) -> sp.Expr:
        """Parse the arguments of `argmax(f, w)`, `argmax(f, mu, sigma)` or `argmax(f, theta, theta >= 1)`."""
        objective = self.parse_expression()
        variables = []
        constraints = []
        while self.accept(","):
            if (condition := self._parse_matrix_condition()) is not None:
                constraints.append(condition)
                continue
            operand = self.parse_expression()
            if comparisons := self._parse_constraint(operand):
                constraints.extend(comparisons)
            else:
                variables.append(operand)
        if not variables:
            self.raise_parse_error(f"write {name}(objective, variable)")
        return _OPTIMIZATIONS[name](objective, variables, constraints)

    def _parse_case(self) -> tuple[sp.Expr, sp.Basic]:
        """Parse `value if condition` or `value otherwise`."""
        value = self.parse_expression()
        if self.accept("otherwise"):
            return value, sp.true
        self.expect("if")
        return value, sp.And(*self._parse_inequality_chain())


def _build_integral(integrand: sp.Expr, region: sp.Expr, *ends: sp.Expr) -> sp.Expr:
    if not isinstance(region, Entries):
        return sp.Integral(integrand, (region, *ends))
    lower, upper = ends
    return ArrayIntegral(integrand, _validate_region(region), lower, upper)


def _build_simplex_integral(integrand: sp.Expr, region: sp.Expr) -> sp.Expr:
    return SimplexIntegral(integrand, _validate_region(region))


def _validate_region(region: sp.Expr) -> sp.Expr:
    """Return `region`. Raise `ValueError` unless it lists an array's entries, with each index once and in order."""
    entry, limits = split_entries(region)
    indices = [index for index, _, _ in limits]
    if not (indices and entry.is_Indexed and [index for index in entry.indices if index in indices] == indices):
        raise ValueError(f"Expected the entries of an array; got region={region}.")
    return region


def _build_derivative(function: sp.Expr, *variables: sp.Expr) -> sp.Expr:
    """Return `diff(function, *variables)`. A derivative in a vector or a matrix is a gradient."""
    if any(variable.is_Matrix for variable in variables):
        return reduce(Gradient, variables, function)
    return sp.Derivative(function, *variables)


def _build_call(name: str, arguments: list[sp.Expr]) -> sp.Expr:
    """Return `name(*arguments)`. An unknown name denotes an undefined real function."""
    if name in _DERIVATION_FUNCTIONS:
        return _DERIVATION_FUNCTIONS[name].build_call(*arguments)
    if name in _OPERATORS:
        return _OPERATORS[name](*arguments)
    return sp.Function(name, real=True)(*arguments)
