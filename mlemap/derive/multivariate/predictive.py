"""The density of a new Gaussian observation: the evidence of that one observation, with the posterior as its prior."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

import sympy as sp

from mlemap.derive.multivariate.gaussian_model import Density, GaussianModel, read_density
from mlemap.derive.multivariate.kernels import find_center, invert_matrix, match_vector_family
from mlemap.derive.multivariate.notation import write_constant, write_density, write_quadratic_form
from mlemap.derive.multivariate.posterior import GaussianPosterior
from mlemap.derive.multivariate.statistics import collect_kernel
from mlemap.model.factors import Factor
from mlemap.model.vector_families import build_array
from mlemap.proof import Derivation, Probability
from mlemap.symbolic.array_nodes import IndexedMatrix
from mlemap.symbolic.nodes import Row
from mlemap.symbolic.symbols import create_index_symbol, get_symbol_name
from mlemap.symbolic.traversal import find_subexpressions, map_arguments, substitute
from mlemap.symbolic.unevaluated import UnevaluatedAdd, build_unevaluated_product, evaluate_operations


class Predictive(NamedTuple):
    """The density of `observation`, which is the last line of `derivation`. `factor` is its family, if it has one."""

    derivation: Derivation
    observation: sp.MatrixExpr
    probability: Probability
    log_density: sp.Expr
    factor: Factor | None


def derive_predictive_density(
    posterior: GaussianPosterior, new_names: dict[str, str], new_labels: list[sp.Expr]
) -> Predictive | None:
    """Return the predictive density given `new_labels`. `new_names` has the new name of each column or constant."""
    gaussian = _build_update_model(posterior, new_names)
    collected = None if gaussian is None else collect_kernel(gaussian, "star", is_update=True)
    if gaussian is None or collected is None:
        return None
    observation = gaussian.likelihood.variable
    update = GaussianPosterior.from_kernel(collected, observation, *posterior.observed)
    if update is None:
        return None
    probability = Probability(observation, [*new_labels, *posterior.observed])
    derivation = update.build_evidence_derivation(probability, prior_reason="the posterior, before the new observation")
    if gaussian.matrix is None:
        return _recognize_gaussian(derivation, gaussian, probability)
    return _simplify_normalizers(derivation, update, probability)


def get_new_level(gaussian: GaussianModel, new_names: dict[str, str]) -> dict[sp.Symbol, sp.Symbol]:
    """Map the index of the levels, if there is one, to the label of the new observation."""
    if gaussian.levels is None:
        return {}
    return {gaussian.levels.index: create_index_symbol(new_names[gaussian.label_name])}


def _build_update_model(posterior: GaussianPosterior, new_names: dict[str, str]) -> GaussianModel | None:
    """Return the model of one new observation at one level. Its priors have the hyperparameters as plain names."""
    gaussian = posterior.collected.gaussian
    likelihood = gaussian.likelihood
    new_level = get_new_level(gaussian, new_names)

    def rename_quantities(expr: sp.Basic) -> sp.Basic:
        is_array = isinstance(expr, sp.MatrixSymbol | Row | IndexedMatrix)
        if (is_array or isinstance(expr, sp.Symbol | sp.Indexed)) and get_symbol_name(expr) in new_names:
            symbol = sp.Symbol(new_names[get_symbol_name(expr)], real=True, positive=expr.is_positive or None)
            return build_array(symbol, 1 + (expr.cols != 1), expr.rows) if is_array else symbol
        return new_level.get(expr) or map_arguments(rename_quantities, expr)

    variables = tuple(map(rename_quantities, gaussian.variables))
    mean, matrix = (
        None if unknown is None else rename_quantities(unknown) for unknown in (gaussian.mean, gaussian.matrix)
    )

    def restate_density(density: Density, observed: Iterable[sp.Expr]) -> Density | None:
        arguments = substitute(sp.Tuple(*density.factor.arguments), new_level)
        if density is likelihood:
            arguments = rename_quantities(arguments)
        factor = replace(density.factor, arguments=tuple(arguments))
        return read_density(rename_quantities(density.variable), factor, matrix, variables, evidence=observed)

    observation = restate_density(likelihood, ())
    priors = [restate_density(density, posterior.observed) for density in posterior.densities]
    if observation is None or None in priors:
        return None
    return replace(
        gaussian,
        likelihood=observation,
        priors=tuple(filter(None, priors)),
        variables=variables,
        mean=mean,
        matrix=matrix,
        label=None,
        levels=None,
        count_definition=None,
        used_names=gaussian.used_names | {*posterior.collected.defined_names, *new_names.values()},
        model_conditions=(),
    )


def _recognize_gaussian(derivation: Derivation, gaussian: GaussianModel, probability: Probability) -> Predictive | None:
    """Append the family whose center and covariance are the sums of those of the noise and of the mean."""
    (prior,) = gaussian.priors
    observation = gaussian.likelihood.variable
    offset = observation - find_center(gaussian.likelihood.kernel.residual, gaussian.mean)
    center = find_center(prior.kernel.residual, gaussian.mean) + offset
    noise, spread = (invert_matrix(density.kernel.scale * density.kernel.precision) for density in gaussian.densities)
    factor = match_vector_family(observation, center, invert_matrix(noise + spread))
    density = None if factor is None else read_density(observation, factor, None, (observation,))
    if factor is None or density is None:
        return None
    derivation = derivation.equals(write_density(gaussian, density), "combine the determinants: the covariances add")
    return Predictive(derivation, observation, probability, factor.build_log_density(observation), factor)


def _simplify_normalizers(derivation: Derivation, update: GaussianPosterior, probability: Probability) -> Predictive:
    """Append the matrix determinant lemma for the updated scatter, and the cancellation of the gamma functions."""
    collected = update.collected
    log_density, _ = update.log_constants
    (prior_scatter,) = (prior.kernel.scatter for prior in collected.gaussian.priors if prior.kernel.residual is None)
    scale, residual = collected.rank_one_update
    form = build_unevaluated_product(scale, write_quadratic_form(residual, invert_matrix(prior_scatter)))
    ratio = sp.Dummy(positive=True)
    log_determinant = sp.log(sp.Determinant(prior_scatter)) + sp.log(ratio)
    log_density = substitute(log_density, {sp.log(sp.Determinant(collected.scatter)): log_determinant})
    written_ratio = UnevaluatedAdd(sp.S.One, form)
    derivation = derivation.equals(
        write_constant(log_density, last_base=(ratio, written_ratio)), "the matrix determinant lemma"
    )
    log_density = _telescope_sums(log_density)
    derivation = derivation.equals(
        write_constant(log_density, last_base=(ratio, written_ratio)),
        "all but two gamma functions cancel: this is a multivariate Student's t density",
    )
    log_density = substitute(log_density, {ratio: evaluate_operations(written_ratio)})
    return Predictive(derivation, collected.gaussian.likelihood.variable, probability, log_density, None)


def _telescope_sums(expr: sp.Expr) -> sp.Expr:
    """Rewrite Σ f(j − 1) as Σ f(j) plus its two end terms, where `expr` has both sums."""
    for summation, shifted in permutations(find_subexpressions(expr, sp.Sum), 2):
        ((index, first, last),) = summation.limits
        if sp.expand(substitute(summation.function, {index: index - 1})) == sp.expand(shifted.function):
            new_term, dropped_term = (substitute(summation.function, {index: end}) for end in (first - 1, last))
            return substitute(expr, {shifted: summation + new_term - dropped_term})
    return expr
