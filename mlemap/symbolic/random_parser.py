"""Parse typed lines with expectations, such as `E[X^2]`, and facts about random symbols, such as `iid(x[i])`."""

import sympy as sp

from mlemap.symbolic.derivation_parser import DerivationParser
from mlemap.symbolic.random_nodes import (
    AVERAGE_TYPES,
    IID,
    Covariance,
    DensityExpectation,
    Expectation,
    HasDensity,
    HasMass,
    Independent,
    IsConstant,
    IsDensity,
    IsRandom,
    KLDivergence,
    Variance,
    get_outcomes,
)

_FACTS = {"random": IsRandom, "constant": IsConstant, "independent": Independent, "iid": IID, "density": IsDensity}
_DISTRIBUTIONS = {"density": HasDensity, "mass": HasMass}
_CONVENTIONAL_INDICES = ("i", "j")


class RandomParser(DerivationParser):
    """Adds `E[X]`, `E[f(z), z ~ q(z)]`, `Var[X]`, `Cov[X, Y]` and `KL(q(z) || p(z))` to the lines of a derivation."""

    def parse_indexed(self, name: str) -> sp.Expr:
        if name not in ("E", "Var", "Cov", "KL") or name in self.symbols or self._has_index_list():
            return super().parse_indexed(name)
        return self._parse_average(name)

    def parse_call(self, name: str) -> sp.Expr:
        if name in ("Var", "Cov", "KL"):  # E(w) remains an unspecified function, such as an error function.
            return self._parse_average(name)
        return super().parse_call(name)

    def _has_index_list(self) -> bool:
        """Return whether the brackets start with a number, i, j or the index of a sum, as those of an array do."""
        token = self.peek()
        if self.peek(1) not in (",", "]"):
            return False
        is_bound = any(self.tokens[start : start + 3] == [",", token, ","] for start in range(len(self.tokens)))
        return token.isdigit() or token in _CONVENTIONAL_INDICES or is_bound

    def _parse_average(self, name: str) -> sp.Expr:
        first = self.parse_expression()
        try:
            if name == "KL":
                if not self.accept(","):
                    self.expect("|")
                    self.expect("|")
                second = self.parse_expression()
                return KLDivergence(first, second, self.parse_list(self.parse_expression) if self.accept(",") else None)
            if name == "Var" or not self.accept(","):
                return Expectation(first) if name == "E" else Variance(first)
            if name == "Cov":
                return Covariance(first, self.parse_expression())
            variables = self.parse_list(self.parse_expression)
            self.expect("~")
            return DensityExpectation(first, self.parse_expression(), variables)
        except ValueError as error:
            if type(error) is not ValueError:
                raise
            self.raise_parse_error(str(error))

    def parse_assumptions(self) -> list[sp.Basic]:
        """Parse inequalities and facts about random symbols, separated by commas or semicolons."""
        assumptions = self._parse_assumption()
        while self.accept(",", ";"):
            assumptions += self._parse_assumption()
        return assumptions

    def _parse_assumption(self) -> list[sp.Basic]:
        fact_type = _FACTS.get(self.peek().lower())
        start = self.position
        if fact_type is not None and self.peek(1) == "(":
            self.position += 2
            arguments = self.parse_list(self.parse_expression)
            self.expect(")")
            if self.peek() in (",", ";", ""):
                self._validate_fact_arguments(fact_type, arguments)
                return [fact_type(*arguments)]
            self.position = start
        if "~" in self.tokens[start:] or "=" in self.tokens[start:]:
            left = self.parse_expression()
            if self.accept("~"):
                return [self._parse_distribution(left)]
            if left.has(*AVERAGE_TYPES) and self.accept("="):
                return [sp.Eq(left, self.parse_expression(), evaluate=False)]
            self.position = start
        return list(self._parse_inequality_chain())

    def _validate_fact_arguments(self, fact_type: type, arguments: list[sp.Expr]) -> None:
        if fact_type is IsDensity:
            if not all(map(get_outcomes, arguments)):
                self.raise_parse_error("a density must name its variable, as in density(q(z))")
        elif not all(isinstance(argument, sp.Symbol | sp.Indexed | sp.MatrixExpr | sp.Tuple) for argument in arguments):
            self.raise_parse_error("a fact about random symbols takes names, such as X or x[i], and no formula")

    def _parse_distribution(self, variable: sp.Expr) -> sp.Basic:
        distribution_type = _DISTRIBUTIONS.get(self.parse_identifier().lower())
        arguments = self.parse_list(self.parse_expression) if self.accept("(") else []
        if distribution_type is None or len(arguments) != 3 or not isinstance(variable, sp.Symbol | sp.Indexed):
            self.raise_parse_error("write a distribution as X ~ Density(formula, lo, hi) or X ~ Mass(formula, lo, hi)")
        self.expect(")")
        return distribution_type(variable, *arguments)
