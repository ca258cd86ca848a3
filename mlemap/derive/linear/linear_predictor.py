"""Decompose an expression that is linear in a model's parameters into an offset and one term for each of them."""

from dataclasses import dataclass

import sympy as sp

from mlemap.model import Model, Parameter
from mlemap.symbolic.algebra.differentiation import differentiate
from mlemap.symbolic.array_nodes import Level
from mlemap.symbolic.nodes import Dot, Indicator
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import depends_on, find_subexpressions


@dataclass(frozen=True)
class Coefficient:
    """A parameter that contributes `slope` times `term`. The term is a scalar itself, or a vector's dot product."""

    name: str
    slope: sp.Expr
    term: sp.Expr

    @property
    def matrix_name(self) -> str | None:
        """The name of the matrix that multiplies a vector, or None for a scalar."""
        return get_symbol_name(self.term.args[0]) if isinstance(self.term, Dot) else None

    @property
    def size(self) -> sp.Expr:
        return self.term.args[2] if self.matrix_name else sp.S.One

    @property
    def is_intercept(self) -> bool:
        return self.matrix_name is None and not self.slope.has(sp.Indexed)


@dataclass(frozen=True)
class LinearPredictor:
    """`offset` plus the contribution of each of `coefficients`."""

    offset: sp.Expr
    coefficients: tuple[Coefficient, ...]

    @classmethod
    def from_expression(cls, expr: sp.Expr, model: Model) -> LinearPredictor | None:
        """Return the decomposition of `expr`, or None unless it has parameters and is linear in them."""
        if expr.has(Level):
            return None
        parameters = [parameter for parameter in model.parameters.values() if depends_on(expr, [parameter.symbol])]
        coefficients = []
        for parameter in parameters:
            coefficient = _match_coefficient(expr, parameter, parameters)
            if coefficient is None:
                return None
            coefficients.append(coefficient)
        offset = expr.xreplace({coefficient.term: sp.S.Zero for coefficient in coefficients})
        if not coefficients or depends_on(offset, [parameter.symbol for parameter in parameters]):
            return None
        return cls.from_coefficients(offset, coefficients)

    @classmethod
    def from_coefficients(cls, offset: sp.Expr, coefficients: list[Coefficient]) -> LinearPredictor:
        """Return the predictor with its coefficients in the usual order: an intercept, other scalars, then vectors."""
        ordered = sorted(coefficients, key=lambda term: (not term.is_intercept, term.matrix_name is not None))
        return cls(offset, tuple(ordered))

    @property
    def names(self) -> list[str]:
        return [coefficient.name for coefficient in self.coefficients]

    @property
    def needs_matrix_form(self) -> bool:
        """Whether a term is a dot product or a comparison, for which the scalar solvers have no formulas."""
        return any(coefficient.matrix_name or coefficient.slope.has(Indicator) for coefficient in self.coefficients)


def _match_coefficient(expr: sp.Expr, parameter: Parameter, parameters: list[Parameter]) -> Coefficient | None:
    """Return None unless `parameter` is a scalar, or a vector in one dot product, whose slope has no parameter."""
    terms = [parameter.symbol]
    if isinstance(parameter.symbol, sp.Indexed):
        terms = [dot for dot in find_subexpressions(expr, Dot) if get_symbol_name(dot.args[1]) == parameter.name]
    if len(terms) != 1:
        return None
    placeholder = sp.Dummy(real=True)
    slope = differentiate(expr.xreplace({terms[0]: placeholder}), placeholder)
    if depends_on(slope, [placeholder, *(other.symbol for other in parameters)]):
        return None
    return Coefficient(parameter.name, slope, terms[0])
