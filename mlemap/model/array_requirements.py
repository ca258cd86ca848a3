"""What a vector or matrix argument must satisfy: inequalities on its scalars, and a domain for each name in it."""

from collections.abc import Iterator

import sympy as sp

from mlemap.errors import ModelError
from mlemap.model.domains import Domain
from mlemap.model.formula_parser import PI_MESSAGE
from mlemap.model.vector_families import POSITIVE, ArgumentType, build_vector_entry
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.array_nodes import IndexedMatrix, ListMatrix, Softmax
from mlemap.symbolic.nodes import Row
from mlemap.symbolic.printing import text
from mlemap.symbolic.symbols import get_symbol_name

MAX_SYMBOLIC_MATRIX_SIZE = 4  # The leading minors of a larger matrix are too long to serve as constraints.
NAMED_ARRAY_TYPES = (sp.MatrixSymbol, Row, IndexedMatrix)


def get_array_name(array: sp.MatrixExpr) -> str:
    """Return the name of an instance of `NAMED_ARRAY_TYPES`."""
    return get_symbol_name(array if isinstance(array, sp.MatrixSymbol) else array.args[0])


def build_array_requirements(argument_type: ArgumentType, argument: sp.Expr, index: sp.Symbol) -> list[sp.Rel]:
    """Return the inequalities that make `argument` valid. Each holds for every value of `index`."""
    if argument_type.rank == 0:
        return argument_type.range.build_conditions(argument)
    if argument_type.domain is Domain.POSITIVE_DEFINITE:
        scalars = [part for part in _find_positive_parts(argument, index) if not part.is_Matrix]
        return [relation for scalar in scalars for relation in POSITIVE.build_conditions(scalar)]
    if isinstance(argument, Softmax):
        return []
    if isinstance(argument, ListMatrix):
        entries = [entry for (entry,) in argument.args]
    else:
        entries = [build_vector_entry(argument, index)]
    relations = [relation for entry in entries for relation in argument_type.range.build_conditions(entry)]
    if isinstance(argument, ListMatrix) and argument_type.domain is Domain.SIMPLEX:
        return relations[::2]  # The entries add up to one, so their lower bounds imply their upper bounds.
    return relations


def find_constrained_names(argument_type: ArgumentType, argument: sp.Expr, index: sp.Symbol) -> list[str]:
    """Return the names that must lie in the domain of `argument_type`. Raise `ModelError` if that is not enough."""
    if argument_type.domain is Domain.POSITIVE_DEFINITE:
        return [get_array_name(part) for part in _find_positive_parts(argument, index) if part.is_Matrix]
    if argument_type.domain is not Domain.SIMPLEX or isinstance(argument, Softmax):
        return []
    if isinstance(argument, NAMED_ARRAY_TYPES):
        return [get_array_name(argument)]
    if not isinstance(argument, ListMatrix):
        hint = f" Note that {PI_MESSAGE}." if argument.has(sp.pi) else ""
        entry = text(build_vector_entry(argument, index))
        raise ModelError(f"The probabilities must be a name, a list or softmax(…); got the entries {entry}.{hint}")
    validate_unit_sum([entry for (entry,) in argument.args], "probabilities")
    return []


def validate_unit_sum(terms: list[sp.Expr], description: str) -> None:
    """Raise `ModelError` unless `terms` provably add up to one."""
    total = sp.Add(*terms)
    if Assumptions().get_normal_form(total - 1) != 0 and sp.cancel(total.rewrite(sp.exp)) != 1:
        raise ModelError(
            f"The {description} must add up to one, but they add up to {text(total)}."
            " Write the last as one minus the others."
        )


def _find_positive_parts(matrix: sp.MatrixExpr, index: sp.Symbol) -> Iterator[sp.Expr]:
    """Yield scalars that must be positive, and named matrices that must be positive definite, for `matrix` to be."""
    if isinstance(matrix, NAMED_ARRAY_TYPES):
        yield matrix
    elif isinstance(matrix, sp.MatMul):
        coefficient, (factor,) = matrix.as_coeff_matrices()
        yield coefficient
        yield from _find_positive_parts(factor, index)
    elif isinstance(matrix, sp.MatAdd):
        for term in matrix.args:
            yield from _find_positive_parts(term, index)
    elif isinstance(matrix, sp.Inverse):
        yield from _find_positive_parts(matrix.arg, index)
    elif isinstance(matrix, sp.DiagMatrix):
        yield from (relation.lhs for relation in build_array_requirements(_DIAGONAL, matrix.args[0], index))
    elif isinstance(matrix, ListMatrix):
        yield from _compute_leading_minors(matrix)


_DIAGONAL = ArgumentType("diagonal", 1, range=POSITIVE)


def _compute_leading_minors(matrix: ListMatrix) -> list[sp.Expr]:
    """Return the minors of Sylvester's criterion. Raise `ModelError` unless `matrix` is symmetric."""
    explicit = sp.Matrix([list(row) for row in matrix.args])
    if explicit != explicit.T:
        raise ModelError(f"A covariance or scale matrix must be symmetric; got {text(matrix)}.")
    if explicit.free_symbols and explicit.rows > MAX_SYMBOLIC_MATRIX_SIZE:
        raise ModelError(
            f"A matrix with names in its entries may have {MAX_SYMBOLIC_MATRIX_SIZE} rows; got {explicit.rows}."
            " Use one name for the whole matrix."
        )
    return [sp.factor_terms(explicit[:size, :size].det()) for size in range(1, explicit.rows + 1)]
