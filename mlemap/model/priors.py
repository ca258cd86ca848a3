"""Build a prior outside any model, from text, a SymPy expression or a `sympy.stats` random variable."""

from collections.abc import Iterable
from typing import cast

import sympy as sp

from mlemap.errors import ModelError
from mlemap.model.array_arguments import convert_array_arguments
from mlemap.model.families import DENSITY, Family
from mlemap.model.parser import parse_model
from mlemap.model.range_inference import infer_ranges
from mlemap.model.statements import Factor, Statement
from mlemap.model.variables import find_argument_quantities, find_quantity_names, substitute_in_statement
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import substitute

DEFAULT_VARIABLE_NAME = "w"


def coerce_prior(prior: object) -> Statement:
    """Return `prior` as a statement about a scalar variable, which is w unless it is named.

    `prior` is text such as `"Laplace(0, b)"` or `"v ~ Density(…); k > 0"`, a `sympy.stats` random variable, a
    `Statement`, or a result with a `statement` attribute, such as that of `prior_of`.
    """
    prior = getattr(prior, "statement", prior)
    if isinstance(prior, Statement):
        return prior
    if hasattr(prior, "pspace"):
        return _convert_random_variable(prior)
    parsed = parse_model(cast(str, prior), DEFAULT_VARIABLE_NAME)  # The parser rejects any other type.
    if len(parsed.statements) > 1:
        raise ModelError(f"Expected one prior, such as 'Laplace(0, b)'; got {len(parsed.statements)} statements.")
    (statement,) = convert_array_arguments(parsed.statements)
    if not isinstance(statement.family, Family) or parsed.responses:
        raise ModelError(f"Expected the prior of one number; got {statement}. derive_objective takes any model.")
    quantities = [statement.variable, *find_argument_quantities(statement)]
    used_names = set(map(get_symbol_name, quantities))
    for relation in parsed.constraints:
        for name in find_quantity_names(relation):
            if name not in used_names:
                raise ModelError(f"The prior does not use {name}, so it can have no range.")
    # Drop the indices: `w[j] ~ …` is the prior of any one coefficient.
    scalars = {quantity: sp.Symbol(get_symbol_name(quantity), real=True) for quantity in quantities}
    return _infer_prior_range(statement, parsed.constraints, scalars)


def build_density_prior(
    kernel: sp.Expr, variable: sp.Symbol, lo: sp.Expr = -sp.oo, hi: sp.Expr = sp.oo, stated: Iterable[sp.Rel] = ()
) -> Statement:
    """Return the prior proportional to `kernel` on (`lo`, `hi`), subject to the `stated` constraints.

    Floats become rationals, and each positive symbol contributes a positivity constraint.
    """
    rationals = {number: sp.Rational(str(number)) for number in sp.Tuple(kernel, lo, hi).atoms(sp.Float)}
    arguments = tuple(sp.S(argument).xreplace(rationals) for argument in (kernel, lo, hi))
    statement = Statement(variable, (Factor(DENSITY, arguments),))
    quantities = find_argument_quantities(statement)
    signs = [sp.Gt(quantity, 0, evaluate=False) for quantity in quantities if quantity.is_positive]
    real_symbols = {quantity: sp.Symbol(quantity.name, real=True) for quantity in (variable, *quantities)}
    return _infer_prior_range(statement, [*signs, *stated], real_symbols)


def _infer_prior_range(prior: Statement, constraints: list[sp.Rel], substitutions: dict[sp.Expr, sp.Expr]) -> Statement:
    """Apply `substitutions` to `prior` and `constraints`, and return the prior with its range and assumptions."""
    prior = substitute_in_statement(prior, substitutions)
    constraints = [substitute(relation, substitutions) for relation in constraints]
    quantities = {get_symbol_name(symbol): symbol for symbol in (prior.variable, *find_argument_quantities(prior))}
    return infer_ranges([prior], constraints, quantities).statements[0]


def _convert_random_variable(random_variable: sp.Expr) -> Statement:
    distribution = getattr(random_variable.pspace, "distribution", None)
    is_continuous = getattr(random_variable.pspace, "is_Continuous", False)
    if not is_continuous or distribution is None or not isinstance(distribution.set, sp.Interval):
        raise ModelError(f"The prior must be a single continuous variable of sympy.stats; got {random_variable}.")
    variable = sp.Symbol(random_variable.symbol.name, real=True)
    density = distribution.pdf(variable)
    # SymPy writes some densities as a Piecewise that is zero outside the support.
    while isinstance(density, sp.Piecewise) and [value for value, _ in density.args[1:]] == [0]:
        density = density.args[0].expr
    density = density.replace(sp.beta, lambda a, b: sp.gamma(a) * sp.gamma(b) / sp.gamma(a + b))
    return build_density_prior(density, variable, distribution.set.start, distribution.set.end)
