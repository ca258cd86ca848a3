"""The log-density of a statement, with each mixture as a log-sum-exp of its components' log-densities."""

from functools import reduce
from itertools import chain
from operator import mul

import sympy as sp

from mlemap.model import Model, Statement
from mlemap.model.factors import Factor, Mixture
from mlemap.numeric.compiler.codegen import LogMixture, guard_zero_weights
from mlemap.symbolic.nodes import Indicator
from mlemap.symbolic.traversal import get_free_names


def find_mixtures(model: Model) -> list[Mixture]:
    """Return the mixtures in the likelihood and the priors."""
    return [factor for statement in model.statements for factor in statement.factors if isinstance(factor, Mixture)]


def find_component_parameters(model: Model) -> set[str]:
    """Return the parameters in the components of any mixture, as opposed to its weights."""
    arguments = [item.arguments for mixture in find_mixtures(model) for item in mixture.components]
    return model.parameters.keys() & get_free_names(sp.Tuple(*chain.from_iterable(arguments)))


def find_weight_parameters(model: Model) -> set[str]:
    """Return the parameters in the weights of any mixture."""
    weights = [weight for mixture in find_mixtures(model) for weight in mixture.weights]
    return model.parameters.keys() & get_free_names(sp.Tuple(*weights))


def build_log_density(model: Model, statement: Statement) -> sp.Expr:
    """Return the log-density of one entry of `statement`, up to a term that depends on no parameter."""
    log_density = statement.log_kernel if statement.observed else model.log_prior(statement.name)
    for factor in statement.factors:
        if isinstance(factor, Mixture):
            arguments = []
            for weight, component in zip(factor.weights, factor.components, strict=True):
                arguments += [weight, build_component(model, statement, factor, component)]
            log_density += LogMixture(*arguments) - factor.build_log_density(statement.variable)
    return log_density


def build_component(model: Model, statement: Statement, mixture: Mixture, component: Factor) -> sp.Expr:
    """Return the log-density of `component`, which is −∞ on the rest of the support of `mixture`."""
    variable = statement.variable
    terms = sp.Add.make_args(component.build_log_density(variable))
    log_density = sp.Add(*(_guard_term(model, term) for term in terms))
    if component.support == mixture.support:
        return log_density
    lower = component.support.lo
    upper = component.support.hi
    is_inside = reduce(mul, map(Indicator, component.support.build_conditions(variable)), sp.S.One)
    # Outside its support, the formula may be undefined. It is evaluated at a point inside instead.
    if lower.is_infinite or upper.is_infinite:
        inner_point = upper - 1 if lower.is_infinite else lower + 1
    else:
        inner_point = lower if component.family.discrete else (lower + upper) / 2
    substitute = variable * is_inside + inner_point * (1 - is_inside)
    return log_density.xreplace({variable: substitute}) + sp.log(is_inside)


def _guard_term(model: Model, term: sp.Expr) -> sp.Expr:
    """Return `term` with 0·log 0 defined as 0, as a Poisson component with a rate of zero needs."""
    if term.has(sp.zoo):
        return sp.log(Indicator(sp.Eq(term.xreplace({sp.zoo: sp.S.One}), 0)))
    if not model.is_basic:  # Every product in a computation graph is guarded.
        return term
    return guard_zero_weights(term, lambda factor: get_free_names(factor).isdisjoint(model.parameters))
