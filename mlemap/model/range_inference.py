"""Infer each variable's range from the constraints on it, and give its symbol the matching SymPy assumptions."""

from collections import defaultdict
from dataclasses import dataclass, replace

import sympy as sp

from mlemap.errors import ModelError
from mlemap.model.array_requirements import NAMED_ARRAY_TYPES
from mlemap.model.factors import Factor
from mlemap.model.families import Family
from mlemap.model.mass_validation import infer_mass_signs
from mlemap.model.normalization import infer_density_signs
from mlemap.model.statements import Statement
from mlemap.model.variables import find_array_uses, find_quantities, substitute_in_statement
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.polynomials import collect_coefficients, expand_products
from mlemap.symbolic.array_nodes import ListMatrix
from mlemap.symbolic.intervals import Range
from mlemap.symbolic.printing import text
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import depends_on, find_subexpressions, substitute


@dataclass(frozen=True)
class RangeInferenceResult:
    """The statements in typed symbols, the typed entry and the range of each name, and all constraints."""

    statements: list[Statement]
    symbols: dict[str, sp.Expr]
    ranges: dict[str, Range]
    assumptions: tuple[sp.Rel, ...]


def infer_ranges(
    statements: list[Statement], stated_constraints: list[sp.Rel], quantities: dict[str, sp.Expr]
) -> RangeInferenceResult:
    """Infer ranges from `stated_constraints`, the families' requirements and the priors' supports.

    `quantities` gives each name's generic entry. Raises `ModelError` if the constraints are infeasible.
    """
    priors = [statement for statement in statements if not statement.observed]
    supports = [relation for prior in priors for relation in prior.support_constraints]
    requirements = [relation for statement in statements for relation in statement.requirements]
    constraints = stated_constraints + requirements
    constraints = _infer_symmetric_parameter_signs(statements, constraints) + constraints
    solvable = stated_constraints + _find_list_requirements(statements)
    solved_bounds, unsolved_constraints = _solve_nonlinear_constraints(solvable, constraints + supports)
    constraints += solved_bounds
    density_signs = []
    for statement in statements:
        density_signs += _infer_custom_density_signs(statement, constraints + supports)
    constraints += density_signs
    ranges = _compute_ranges(constraints + supports)

    substitutions = _create_typed_symbols(statements, ranges, quantities)
    statements = [substitute_in_statement(statement, substitutions) for statement in statements]
    symbols = {name: substitute(quantity, substitutions) for name, quantity in quantities.items()}
    joint_constraints = [relation for relation in constraints if len(find_quantities(relation)) > 1]
    general_constraints = [substitute(relation, substitutions) for relation in joint_constraints + unsolved_constraints]
    bounds = [relation for name, symbol in symbols.items() for relation in ranges[name].build_conditions(symbol)]
    assumptions = tuple(dict.fromkeys(bounds + general_constraints))
    _validate_feasibility(statements, ranges)
    # Non-empty ranges are consistent, unless a discrete variable's range contains no integer.
    may_conflict = general_constraints or any(statement.discrete for statement in statements)
    if may_conflict and Assumptions(assumptions).is_contradictory:
        raise ModelError(f"The model's conditions conflict: {', '.join(map(text, assumptions))}.")

    variables = [symbols[statement.name] for statement in statements]
    for statement in statements:
        if not statement.observed:
            ranges[statement.name] &= _drop_dependent_bounds(statement.support, variables)
    statements = [replace(statement, range=ranges[statement.name], assumptions=assumptions) for statement in statements]
    return RangeInferenceResult(statements, symbols, {name: ranges[name] for name in symbols}, assumptions)


def _find_list_requirements(statements: list[Statement]) -> list[sp.Rel]:
    """Return the polynomial requirements of written-out vectors and matrices, such as 1 − r² > 0."""
    requirements = [
        relation
        for statement in statements
        if statement.arguments.has(ListMatrix)
        for relation in statement.requirements
    ]
    return [relation for relation in requirements if relation.lhs.is_polynomial() and not relation.has(sp.Indexed)]


def _drop_dependent_bounds(support: Range, variables: list[sp.Expr]) -> Range:
    """Return `support` with each bound that depends on `variables` replaced by an infinite one."""
    lower = -sp.oo if depends_on(support.lo, variables) else support.lo
    upper = sp.oo if depends_on(support.hi, variables) else support.hi
    return replace(support, lo=lower, hi=upper)


def _solve_nonlinear_constraints(
    stated_constraints: list[sp.Rel], all_constraints: list[sp.Rel]
) -> tuple[list[sp.Rel], list[sp.Rel]]:
    """Solve univariate constraints such as |a| < 1, within the range that `all_constraints` imply.

    Returns the equivalent bounds, and the constraints whose solution set is not an interval.
    """
    bounds: list[sp.Rel] = []
    unsolved_constraints = []
    for relation in stated_constraints:
        quantities = find_quantities(relation)
        if len(quantities) != 1:
            continue
        quantity = quantities[0]
        if _solve_power_inequality(relation.gts - relation.lts, quantity, False, Range()) != Range():
            continue  # `_compute_ranges` solves this constraint.
        name = get_symbol_name(quantity)
        x = sp.Dummy(real=True)
        known_range = _compute_ranges(all_constraints)[name]
        domain = sp.Interval(known_range.lo, known_range.hi, not known_range.lo_closed, not known_range.hi_closed)
        solution = sp.solveset(substitute(relation, {quantity: x}), x, domain)
        if solution is sp.S.EmptySet:
            raise ModelError(f"The range of {name} is empty: {text(relation)} has no solution in {known_range}.")
        if isinstance(solution, sp.Interval):
            solved_range = Range(solution.start, solution.end, not solution.left_open, not solution.right_open)
            bounds += solved_range.build_conditions(quantity)
        else:
            unsolved_constraints.append(relation)
    return bounds, unsolved_constraints


def _infer_symmetric_parameter_signs(statements: list[Statement], constraints: list[sp.Rel]) -> list[sp.Rel]:
    """Return s > 0 or s >= 0 for each constrained symbol in which the model is even, such as the s of `var=s^2`."""
    arguments = sp.Tuple(*(statement.arguments for statement in statements))
    symbols = {quantity for relation in constraints for quantity in find_quantities(relation) if quantity.is_Symbol}
    symbols -= {statement.variable for statement in statements}
    signs = []
    for symbol in sorted(symbols, key=get_symbol_name):
        relations = [relation for relation in constraints if relation.has(symbol)]
        is_bounded_directly = any(symbol in relation.args for relation in relations)
        if not is_bounded_directly and substitute(arguments, {symbol: -symbol}) == arguments:
            may_be_zero = all("=" in relation.rel_op for relation in relations)
            relation_type = sp.Ge if may_be_zero else sp.Gt
            signs.append(relation_type(symbol, 0, evaluate=False))
    return signs


def _infer_custom_density_signs(statement: Statement, constraints: list[sp.Rel]) -> list[sp.Rel]:
    """Return the sign constraints that the `Density` or `Mass` factors of `statement` need, if it has any."""
    if not statement.has_custom_density:
        return []
    variable_constraints = [relation for relation in constraints if relation.has(statement.variable)]
    other_constraints = [relation for relation in constraints if not relation.has(statement.variable)]
    variable_range = _compute_ranges(variable_constraints)[statement.name]
    _validate_family_requirements(statement)
    support = statement.support & variable_range
    if statement.discrete:
        return infer_mass_signs(statement.kernel, statement.variable, support, other_constraints)
    return infer_density_signs(statement.kernel, statement.variable, support, other_constraints, statement.observed)


def _compute_ranges(relations: list[sp.Rel]) -> defaultdict[str, Range]:
    """Return the numeric bounds that `relations` give each name.

    If a product such as `rate * t[i]` must be positive, each of its factors is assumed to be.
    """
    ranges: defaultdict[str, Range] = defaultdict(Range)
    for relation in relations:
        # Each entry is an expression that must be positive, and whether it may also be zero.
        stack = [(relation.gts - relation.lts, "=" in relation.rel_op)]
        while stack:
            expr, is_closed = stack.pop()
            quantities = find_quantities(expr)
            if expr.is_Mul and expr.as_coeff_Mul()[0] > 0:
                stack += [(factor, is_closed) for factor in expr.args]
            elif expr.is_Pow and expr.exp.is_number and not expr.exp.is_even:
                stack.append((expr.base, is_closed and expr.exp > 0))
            elif len(quantities) == 1:
                name = get_symbol_name(quantities[0])
                ranges[name] &= _solve_power_inequality(expr, quantities[0], bool(is_closed), ranges[name])
    return ranges


def _solve_power_inequality(expr: sp.Expr, quantity: sp.Expr, is_closed: bool, known_range: Range) -> Range:
    """Solve `expr > 0`, or `expr >= 0` if `is_closed`, for `quantity`.

    Returns the real line unless `expr` is a + b·quantityᵏ, with k = 1 or a non-negative `known_range`.
    """
    coefficients = collect_coefficients(expand_products(expr), [quantity])
    constant = coefficients.pop(sp.S.One, sp.S.Zero)
    if len(coefficients) != 1:
        return Range()
    ((power, coefficient),) = coefficients.items()
    base, exponent = power.as_base_exp()
    power_bound = -constant / coefficient
    if base != quantity:
        return Range()
    if exponent != 1 and not (exponent.is_number and known_range.lo >= 0 and power_bound > 0):
        return Range()
    bound = power_bound ** (1 / exponent)
    if coefficient * exponent > 0:
        return Range(lo=bound, lo_closed=is_closed)
    return Range(hi=bound, hi_closed=is_closed)


def _find_integer_names(statements: list[Statement]) -> set[str]:
    """Return the names of discrete variables and of their bounds, such as a Binomial's number of trials."""
    names = set()
    for statement in statements:
        if not statement.discrete:
            continue
        names.add(statement.name)
        for bound in (statement.support.lo, statement.support.hi):
            if bound.is_number and bound.is_finite and not bound.is_integer:
                raise ModelError(f"A bound of the counts in {statement} must be an integer; got {text(bound)}.")
            if isinstance(bound, sp.Symbol | sp.Indexed):
                names.add(get_symbol_name(bound))
    return names


def _create_typed_symbols(
    statements: list[Statement], ranges: dict[str, Range], quantities: dict[str, sp.Expr]
) -> dict[sp.Expr, sp.Expr]:
    """Map each symbol, and the base of each indexed quantity, to one with sign and integer assumptions.

    A name that is used in a matrix expression stays real, as the entries of a matrix symbol are.
    """
    integer_names = _find_integer_names(statements)
    expressions = sp.Tuple(*(part for statement in statements for part in (statement.variable, statement.arguments)))
    arrays = sp.Tuple(*find_subexpressions(expressions, *NAMED_ARRAY_TYPES))
    array_names = {use.name for use in find_array_uses(arrays) if use.sizes}
    untyped = {name: getattr(entry, "base", entry) for name, entry in quantities.items() if name not in array_names}
    substitutions = {
        symbol: _create_typed_symbol(symbol, ranges[name], name in integer_names) for name, symbol in untyped.items()
    }
    for statement in statements:
        # A positive lower bound of the support, such as Pareto's minimum, makes the data positive.
        if statement.observed and statement.name in untyped:
            support = substitute_in_statement(statement, substitutions).support
            symbol = untyped[statement.name]
            substitutions[symbol] = _create_typed_symbol(symbol, support, statement.name in integer_names)
    return substitutions


def _create_typed_symbol(symbol: sp.Symbol | sp.IndexedBase, bounds: Range, is_integer: bool) -> sp.Expr:
    assumptions = {"integer": True} if is_integer else {}
    if bounds.lo.is_extended_nonnegative:
        may_be_zero = bounds.lo_closed and not bounds.lo.is_positive
        assumptions["nonnegative" if may_be_zero else "positive"] = True
    elif not is_integer:
        assumptions["real"] = True
    return type(symbol)(symbol.name, **assumptions)


def _validate_feasibility(statements: list[Statement], ranges: dict[str, Range]) -> None:
    """Raise `ModelError` if a family's requirement is false, or if a support or a range is empty."""
    for statement in statements:
        _validate_family_requirements(statement)
        support_length = statement.support.hi - statement.support.lo
        if support_length.is_extended_positive is False and not statement.discrete:
            raise ModelError(f"The factors of {statement} have no values in common.")
    for name, bounds in ranges.items():
        if bounds.lo >= bounds.hi:
            raise ModelError(
                f"The range of {name} is empty: its stated bounds, its prior and the families' requirements conflict."
            )


def _validate_family_requirements(statement: Statement) -> None:
    for factor in statement.factors:
        for requirement, relation in _pair_requirements(factor):
            if not relation.has(sp.oo, -sp.oo) and Assumptions().decide_condition(relation) is False:
                raise ModelError(f"{factor} is impossible: it needs {text(requirement)}.")


def _pair_requirements(factor: Factor) -> list[tuple[sp.Rel, sp.Rel]]:
    """Return each requirement as the family states it, if it does, and in terms of the arguments."""
    pairs = [
        (requirement, component.substitute_arguments(requirement))
        for component in factor.components
        if isinstance(component.family, Family)
        for requirement in component.family.requirements
    ]
    return pairs + [(relation, relation) for relation in (*factor.requirements, *factor.size_requirements)]
