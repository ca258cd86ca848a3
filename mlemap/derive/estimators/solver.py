"""The interface of a solver, which finds the estimates of one block of parameters."""

from collections.abc import Mapping, Sequence
from typing import Protocol, Self

import sympy as sp

from mlemap.derive.problem import EstimationProblem
from mlemap.derive.results import NumericValue
from mlemap.model.bound_values import BoundValues
from mlemap.proof import Derivation


class Solver(Protocol):
    """A solver may also have `summary_formulas`, which replace `maximizer_formulas` in the summary."""

    @property
    def problem(self) -> EstimationProblem: ...

    @classmethod
    def solve_problem(cls, problem: EstimationProblem) -> Self | None:
        """Return a solver with a formula for every parameter, or None."""

    @property
    def conditions(self) -> Sequence[sp.Rel]:
        """The conditions on the data under which the formulas hold."""

    @property
    def maximizer_formulas(self) -> Mapping[str, sp.Expr]:
        """Each parameter's estimate by name. That of an array is a matrix expression, or its generic entry."""

    def expand_abbreviations(self, expr: sp.Basic) -> sp.Basic:
        """Return `expr` in terms of the model's own symbols and literals."""

    def build_derivation(self) -> Derivation:
        """Return the steps from the densities to the estimates."""

    def compute_estimates(self, values: BoundValues) -> Mapping[str, NumericValue]:
        """Return the estimates for `values`, which include the sizes."""
