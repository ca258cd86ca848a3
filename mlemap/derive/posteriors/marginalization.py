"""Integrate parameters out of a joint density by variable elimination.

The factors that contain a variable are matched to the kernel of a family, whose normalizing constant gives the
integral. If the last variable matches no family, its kernel is integrated symbolically.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import permutations

import sympy as sp

from mlemap.derive.builders import Definitions, expand_definitions
from mlemap.derive.family_matching import match_family
from mlemap.model import Range
from mlemap.model.dimensions import ROW_INDEX
from mlemap.model.families import Family
from mlemap.model.statements import Factor
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.collection import collect_terms, simplify_fraction
from mlemap.symbolic.algebra.integration import compute_definite_integral
from mlemap.symbolic.algebra.logarithms import expand_logarithm
from mlemap.symbolic.algebra.polynomials import CoefficientMap, combine_terms
from mlemap.symbolic.nodes import REDUCTION_TYPES, build_reduction
from mlemap.symbolic.relations import build_positivity_condition
from mlemap.symbolic.symbols import generate_unique_name, get_symbol_name
from mlemap.symbolic.traversal import depends_on, find_subexpressions, substitute

type Supports = dict[sp.Expr, Range]

POSTERIOR_SUFFIX = "n"  # As in aₙ and bₙ.
PREDICTIVE_SUFFIX = "star"
MAX_INLINE_OPERATION_COUNT = 3  # A longer family argument gets a symbol. In a posterior, every compound one does.

_ARGUMENT_NAME_PREFIXES = {"mu": "m", "minimum": "m", "sd": "v", "shape": "a", "rate": "b", "scale": "b"}
_POSITIVE_VARIABLE_POWERS = (1, 2, -1)  # The powers of a positive variable whose family is sought, in this order.


@dataclass(frozen=True)
class ConditionalDensity:
    """The density of `variable`, given the variables that are eliminated after it."""

    variable: sp.Expr  # A scalar, or the generic entry of an array.
    support: Range
    kernel: sp.Expr
    density: sp.Expr
    family: Factor | None  # The distribution of `variable` ** `power`, if it has a family.
    power: int
    log_outer_factor: sp.Expr  # The log of the factors that do not contain `variable`.
    log_integral: sp.Expr  # The log of the integral of `kernel`.

    @property
    def log_marginal(self) -> sp.Expr:
        """The log of the joint density after `variable` is integrated out."""
        return self.log_outer_factor + self.log_integral


@dataclass
class Marginalizer:
    """The state of one elimination order. Family arguments get symbols that end in `suffix`, not in `taken_names`."""

    assumptions: Assumptions
    taken_names: set[str]
    suffix: str
    definitions: Definitions = field(default_factory=dict)
    conditions: list[sp.Rel] = field(default_factory=list)  # Needed for a finite integral, beyond `assumptions`.
    conditionals: list[ConditionalDensity] = field(default_factory=list)  # In the order of elimination.
    positive_symbols: list[sp.Expr] = field(default_factory=list)  # The arguments that must be positive.

    @staticmethod
    def eliminate_variables(
        log_joint: sp.Expr, supports: Supports, assumptions: Assumptions, taken_names: set[str], suffix: str
    ) -> Marginalizer | None:
        """Integrate exp(`log_joint`) over scalars with `supports`. See `search_orders`."""
        return Marginalizer(assumptions, taken_names, suffix).search_orders(log_joint, supports)

    def search_orders(self, log_joint: sp.Expr, supports: Supports) -> Marginalizer | None:
        """Return the state after the first order of elimination that gives a closed form, or None."""
        for order in permutations(supports):
            marginalizer = replace(self, definitions={}, conditions=[], conditionals=[], positive_symbols=[])
            if marginalizer._eliminate_in_order(log_joint, order, supports):
                return marginalizer
        return None

    @property
    def integral(self) -> sp.Expr:
        """The integral of the joint density over all variables."""
        return self.exponentiate_terms(self.conditionals[-1].log_marginal)

    def exponentiate_terms(self, log_expr: sp.Expr, variables: Collection[sp.Expr] = ()) -> sp.Expr:
        return exponentiate_log_terms(log_expr, variables)

    def build_integral(self, integrand: sp.Expr, supports: Supports) -> sp.Expr:
        """Return the unevaluated integral over `supports`, or `integrand` if there are none."""
        if not supports:
            return integrand
        return sp.Integral(integrand, *((variable, support.lo, support.hi) for variable, support in supports.items()))

    def get_supports(self, start_index: int = 0) -> Supports:
        """Return the supports of the variables from `start_index` onwards, in the order of elimination."""
        return {conditional.variable: conditional.support for conditional in self.conditionals[start_index:]}

    def _eliminate_in_order(self, log_joint: sp.Expr, order: tuple[sp.Symbol, ...], supports: Supports) -> bool:
        for index, variable in enumerate(order):
            conditional = self._eliminate_variable(log_joint, variable, supports[variable], order[index + 1 :])
            if conditional is None:
                return False
            self.conditionals.append(conditional)
            log_joint = conditional.log_marginal
        return True

    def _eliminate_variable(
        self, log_joint: sp.Expr, variable: sp.Symbol, support: Range, later_variables: tuple[sp.Symbol, ...]
    ) -> ConditionalDensity | None:
        coefficients = collect_terms(log_joint, [variable], expand_powers=True)
        log_outer_factor = coefficients.pop(sp.S.One, sp.S.Zero)
        lacks_sufficient_statistics = any(term.has(*REDUCTION_TYPES) for term in coefficients)
        if lacks_sufficient_statistics or depends_on(sp.Tuple(support.lo, support.hi), later_variables):
            return None
        kernel = self.exponentiate_terms(combine_terms(coefficients), [variable])

        if match := self._match_transformed_family(coefficients, variable, support):
            family, power = match
            family = self._abbreviate_arguments(family, variable, later_variables)
            density = family.build_density(variable**power) * abs(power) * variable ** (power - 1)
            support_assumptions = self.assumptions.assume_relations(*support.interior.build_conditions(variable))
            log_density = expand_logarithm(density, support_assumptions, [variable, *later_variables])
            log_integral = -collect_terms(log_density, [variable], expand_powers=True).get(sp.S.One, sp.S.Zero)
            return ConditionalDensity(
                variable, family.support, kernel, density, family, power, log_outer_factor, log_integral
            )

        if later_variables:
            return None
        log_integral = self._compute_log_integral(kernel, variable, support)
        if log_integral is None:
            return None
        density = kernel / exponentiate_log_terms(log_integral)
        return ConditionalDensity(variable, support, kernel, density, None, 1, log_outer_factor, log_integral)

    def _compute_log_integral(self, kernel: sp.Expr, variable: sp.Symbol, support: Range) -> sp.Expr | None:
        """Return the log of the integral of `kernel` over `support`, or None if it has no usable closed form."""
        width = support.hi - support.lo
        if not width.has(sp.oo):
            self._require_positive(width)
        outer_relations = [relation for relation in self.assumptions.relations if not relation.has(variable)]
        assumptions = Assumptions([*outer_relations, *self.conditions])
        integral = compute_definite_integral(kernel, variable, support.lo, support.hi, assumptions)
        if integral is None or integral.has(sp.erfc):  # Far in a tail, a difference of error functions cancels.
            return None
        reductions = find_subexpressions(integral, *REDUCTION_TYPES)
        integral = integral.xreplace({reduction.limits[0][0]: ROW_INDEX for reduction in reductions})
        return expand_logarithm(integral, assumptions, integral.free_symbols)

    def _match_transformed_family(
        self, coefficients: CoefficientMap, variable: sp.Symbol, support: Range
    ) -> tuple[Factor, int] | None:
        """Return the family of `variable`, or else of its square or reciprocal, together with that power.

        The coefficients are replaced with placeholders during the match, so that they keep their form.
        """
        masked_values = (*coefficients.values(), support.lo, support.hi)
        placeholders = {value: _create_signed_placeholder(value, self.assumptions) for value in masked_values}
        placeholder_values = _invert_placeholders(placeholders)
        log_kernel = combine_terms({term: placeholders[coefficient] for term, coefficient in coefficients.items()})
        masked_support = Range(placeholders[support.lo], placeholders[support.hi])
        powers = _POSITIVE_VARIABLE_POWERS if masked_support == Range(sp.S.Zero) else (1,)
        for power in powers:
            new_kernel, new_variable = _change_variable(log_kernel, variable, power)
            family = match_family(
                new_kernel, new_variable, masked_support, Assumptions(), allow_unproved_requirements=True
            )
            if family:
                return family.substitute_symbols(placeholder_values), power
        return None

    def _abbreviate_arguments(
        self, factor: Factor, variable: sp.Symbol, later_variables: tuple[sp.Symbol, ...]
    ) -> Factor:
        """Return `factor` with a symbol for the part of each argument that is independent of `later_variables`.

        For a standard deviation or another square root, the symbol stands for the square.
        """
        assert isinstance(factor.family, Family)
        positive_parameters = {relation.gts for relation in factor.family.requirements if relation.lts == 0}
        arguments = []
        for parameter, argument in zip(factor.family.arguments, factor.arguments, strict=True):
            must_be_positive = parameter in positive_parameters
            has_square_root = any(sp.denom(power.exp) == 2 for power in argument.atoms(sp.Pow))
            is_squared = parameter.name == "sd" or has_square_root
            value = argument**2 if is_squared else argument
            if parameter.name in ("mu", "sd"):
                value = simplify_fraction(value)
            dependent_factor = sp.S.One
            if later_variables:
                value, dependent_factor = value.as_independent(*later_variables, as_Add=False)
            if self._needs_symbol(value):
                prefix = "v" if is_squared else _ARGUMENT_NAME_PREFIXES.get(parameter.name, parameter.name)
                value = self._define_symbol(self._generate_name(prefix, variable), value, must_be_positive)
            if must_be_positive:
                self._require_positive(value)
            value *= dependent_factor
            arguments.append(sp.sqrt(value) if is_squared else value)
        return replace(factor, arguments=tuple(arguments))

    def _needs_symbol(self, value: sp.Expr) -> bool:
        if value.is_Atom or value.is_Indexed:
            return False
        return self.suffix == POSTERIOR_SUFFIX or sp.count_ops(value) > MAX_INLINE_OPERATION_COUNT

    def _generate_name(self, prefix: str, variable: sp.Expr) -> str:
        """Return a name such as a_n. If that is taken, as by another block, the name of `variable` sets it apart."""
        used_names = {*self.taken_names, *map(get_symbol_name, self.definitions)}
        name = f"{prefix}_{self.suffix}"
        return generate_unique_name(f"{name}_{get_symbol_name(variable)}" if name in used_names else name, used_names)

    def _define_symbol(self, name: str, definition: sp.Expr, is_positive: bool) -> sp.Expr:
        symbol = sp.Symbol(name, real=True, positive=is_positive or None)
        self.definitions[symbol] = definition
        return symbol

    def _require_positive(self, expr: sp.Expr) -> None:
        """Add `expr` > 0 to `conditions`, unless `assumptions` imply it."""
        self.positive_symbols.append(expr)
        normal_form = self.assumptions.get_normal_form(expand_definitions(expr, self.definitions))
        if not self.assumptions.is_positive(normal_form):
            self.conditions.append(build_positivity_condition(expr))


def exponentiate_log_terms(log_expr: sp.Expr, variables: Collection[sp.Symbol] = ()) -> sp.Expr:
    """Return exp(`log_expr`), with each multiple of a log as a power, and each sum of logs as a product.

    If `variables` are given, only the logs that depend on them are converted, and sums are not.
    """
    exponents: dict[sp.Expr, sp.Expr] = {}
    remainder = sp.S.Zero
    for term in sp.Add.make_args(log_expr):
        log_factor = _find_log_factor(term, variables)
        if log_factor is None:
            remainder += term
            continue
        if isinstance(log_factor, sp.Sum):
            base = build_reduction(sp.Product, exponentiate_log_terms(log_factor.function), *log_factor.limits)
        else:
            base = log_factor.args[0]
        exponents[base] = exponents.get(base, sp.S.Zero) + term / log_factor
    powers = [base**exponent for base, exponent in exponents.items()]
    return sp.Mul(*powers, sp.exp(remainder, evaluate=remainder == 0))


def _find_log_factor(term: sp.Expr, variables: Collection[sp.Symbol]) -> sp.Expr | None:
    """Return the factor of `term` that `exponentiate_log_terms` converts: a log, or else a sum of logs."""
    factors = sp.Mul.make_args(term)
    logs = [factor for factor in factors if isinstance(factor, sp.log)]
    if variables:
        return next((log for log in logs if depends_on(log, variables)), None)
    sums_of_logs = [factor for factor in factors if isinstance(factor, sp.Sum) and _has_log_factor(factor.function)]
    return next(iter(logs + sums_of_logs), None)


def _has_log_factor(term: sp.Expr) -> bool:
    return any(isinstance(factor, sp.log) for factor in sp.Mul.make_args(term))


def _change_variable(log_kernel: sp.Expr, variable: sp.Symbol, power: int) -> tuple[sp.Expr, sp.Symbol]:
    """Return the log-kernel of `variable` ** `power`, including the Jacobian, and the symbol that it is written in."""
    if power == 1:
        return log_kernel, variable
    new_variable = sp.Symbol("_power", positive=True)
    log_jacobian = (1 - power) * sp.log(variable)
    return substitute(log_kernel + log_jacobian, {variable: new_variable ** sp.Rational(1, power)}), new_variable


def _create_signed_placeholder(value: sp.Expr, assumptions: Assumptions) -> sp.Expr:
    """Return a dummy symbol, or its negative, with the sign that `value` has when nonzero. A number is unchanged."""
    if value.is_number:
        return value
    signs = assumptions.get_signs(value) - {0}
    if len(signs) != 1:
        return sp.Dummy(real=True)
    (sign,) = signs
    return sign * sp.Dummy(positive=True)


def _invert_placeholders(placeholders: dict[sp.Expr, sp.Expr]) -> dict[sp.Symbol, sp.Expr]:
    """Return the value of each dummy symbol in `placeholders`, which come from `_create_signed_placeholder`."""
    pairs = [(value, placeholder) for value, placeholder in placeholders.items() if placeholder != value]
    signed = {abs(placeholder): value * sp.sign(placeholder) for value, placeholder in pairs if placeholder.is_nonzero}
    unsigned = {placeholder: value for value, placeholder in pairs if not placeholder.is_nonzero}
    return signed | unsigned
