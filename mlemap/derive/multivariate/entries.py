"""Convert between a Gaussian vector with a diagonal covariance and the normal statement about each of its entries."""

from dataclasses import replace

import sympy as sp

from mlemap.derive.blocks import concatenate_derivations
from mlemap.derive.builders import create_empty_derivation
from mlemap.derive.linear.linear_model import match_gaussian_prior
from mlemap.derive.multivariate.kernels import split_scale
from mlemap.model import Model, Statement
from mlemap.model.dimensions import Dimension
from mlemap.model.factors import Factor
from mlemap.model.families import NORMAL
from mlemap.model.vector_families import MULTI_NORMAL, build_last_axis_vector, build_vector_entry
from mlemap.proof import Derivation
from mlemap.symbolic.algebra.matrices import build_matrix_entry
from mlemap.symbolic.nodes import build_reduction
from mlemap.symbolic.traversal import depends_on, substitute


def split_diagonal_gaussians(model: Model) -> tuple[Model, Derivation] | None:
    """Return `model` with a statement about entries for each Gaussian vector, and the steps that justify those.

    Return None unless there is such a vector, and each has a diagonal covariance.
    """
    statements = []
    derivations = []
    for statement in model.statements:
        if statement.family is not MULTI_NORMAL:
            statements.append(statement)
            continue
        entry_statement = _build_entry_statement(statement, model)
        if entry_statement is None:
            return None
        statements.append(entry_statement)
        product = build_reduction(sp.Product, entry_statement.kernel, entry_statement.dimensions[-1].index_range)
        derivations.append(
            create_empty_derivation(wrt=[], given=[], where=None)
            .start(statement.kernel, "the density of a vector")
            .equals(product, "under a diagonal covariance, its entries are independent")
        )
    return (model.replace_statements(statements), concatenate_derivations(derivations)) if derivations else None


def join_prior_entries(prior: Statement, axis: Dimension | None) -> Statement:
    """Return a normal `prior` with one scale for all entries along `axis` as a Gaussian vector, or else `prior`."""
    if axis is None or prior.observed or prior.variable.is_Matrix or prior.dimensions[-1:] != (axis,):
        return prior
    gaussian_prior = match_gaussian_prior(prior)
    if gaussian_prior is None or depends_on(gaussian_prior.sd, [axis.index]):
        return prior
    if depends_on(gaussian_prior.mean, [axis.index]):
        center = _build_vector(gaussian_prior.mean, axis)
    else:
        center = gaussian_prior.mean * sp.OneMatrix(axis.size, 1)
    vector = _build_vector(prior.variable, axis)
    if center is None or vector is None:
        return prior
    factor = Factor(MULTI_NORMAL, (center, gaussian_prior.sd**2 * sp.Identity(axis.size)), axis.index)
    return replace(prior, variable=vector, factors=(factor,), dimensions=prior.dimensions[:-1], event_dimension=axis)


def _build_entry_statement(statement: Statement, model: Model) -> Statement | None:
    axis = statement.event_dimension
    if axis is None or not statement.is_standard_family:
        return None
    mean, covariance = statement.arguments
    scale, base = split_scale(covariance)
    diagonal = base.arg if isinstance(base, sp.Inverse) else base
    if not isinstance(diagonal, sp.Identity | sp.DiagMatrix):
        return None
    variance = scale * build_matrix_entry(diagonal, axis.index, axis.index) ** (1 if diagonal is base else -1)
    entry, center = (build_vector_entry(vector, axis.index) for vector in (statement.variable, mean))
    # The model's own symbols carry the signs that it has inferred.
    bases = {symbol.base.name: symbol.base for symbol in model.symbols.values() if symbol.is_Indexed}
    entries = sp.Tuple(entry, center, variance)
    signed_entries = {
        part: bases[part.base.name][part.indices] for part in entries.atoms(sp.Indexed) if part.base.name in bases
    }
    entry, center, variance = substitute(entries, signed_entries)
    return replace(
        statement,
        variable=entry,
        factors=(Factor(NORMAL, (center, sp.sqrt(variance))),),
        dimensions=(*statement.dimensions, axis),
        event_dimension=None,
    )


def _build_vector(entry: sp.Expr, axis: Dimension) -> sp.MatrixExpr | None:
    """Return the vector m for the entry m[j], and m[k] for m[k, j], where j is the index of `axis`."""
    if not entry.is_Indexed or entry.indices[-1] != axis.index:
        return None
    return build_last_axis_vector(entry, axis.size)
