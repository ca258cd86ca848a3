"""Join the solvers of blocks that share no parameter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import sympy as sp

from mlemap.derive.blocks import concatenate_derivations, reserve_names
from mlemap.derive.builders import create_empty_derivation
from mlemap.derive.estimators.solver import Solver
from mlemap.derive.literals import replace_model_literals
from mlemap.derive.problem import EstimationProblem
from mlemap.derive.results import NumericValue
from mlemap.model import Model
from mlemap.model.bound_values import BoundValues
from mlemap.proof import ArgMax, Derivation
from mlemap.symbolic.unevaluated import build_unevaluated_product


@dataclass(frozen=True)
class BlockSolvers:
    """One solver for each block of a model, and their joint derivation."""

    solvers: tuple[Solver, ...]
    derivation: Derivation

    @classmethod
    def solve_blocks(
        cls, blocks: Sequence[Model], solve_problem: Callable[[EstimationProblem], Solver | None]
    ) -> BlockSolvers | None:
        """Return None unless `solve_problem` finds a solver for each of `blocks`."""
        solvers: list[Solver] = []
        derivations: list[Derivation] = []
        for block in blocks:
            literals = [symbol for solver in solvers for symbol in solver.problem.literals]
            defined_symbols = [symbol for derivation in derivations for symbol in derivation.where]
            block = reserve_names(block, [*literals, *defined_symbols])
            solver = solve_problem(EstimationProblem(*replace_model_literals(block)))
            if solver is None:
                return None
            solvers.append(solver)
            derivations.append(solver.build_derivation())
        if len(solvers) == 1:
            return cls(tuple(solvers), derivations[0])
        factorization = _derive_factorization([solver.problem for solver in solvers])
        return cls(tuple(solvers), concatenate_derivations([factorization, *derivations]))

    @property
    def maximizer_formulas(self) -> dict[str, sp.Expr]:
        """Each parameter's estimate by name, in terms of the model's own symbols and literals."""
        return {
            name: solver.expand_abbreviations(formula)
            for solver in self.solvers
            for name, formula in solver.maximizer_formulas.items()
        }

    @property
    def conditions(self) -> list[sp.Rel]:
        conditions = (solver.expand_abbreviations(item) for solver in self.solvers for item in solver.conditions)
        return list(dict.fromkeys(conditions))

    def compute_estimates(self, values: BoundValues) -> dict[str, NumericValue]:
        return {name: value for solver in self.solvers for name, value in solver.compute_estimates(values).items()}


def _derive_factorization(problems: Sequence[EstimationProblem]) -> Derivation:
    """Return the step that splits the joint maximization into one for each of `problems`."""
    variables = [variable for problem in problems for variable in problem.variables]
    blocks = [problem.build_definition() for problem in problems]
    joint_probability = build_unevaluated_product(*(block.objective for block in blocks))
    joint = ArgMax(joint_probability, variables, [constraint for block in blocks for constraint in block.constraints])
    return (
        create_empty_derivation(wrt=[], given=[], where=None)
        .start(joint, "the estimate of all parameters")
        .equals(sp.Tuple(*blocks), "these factors share no parameter, so each is maximised alone")
    )
