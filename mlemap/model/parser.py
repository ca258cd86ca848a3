"""A recursive-descent parser for the lines of the model notation.

Each line is a statement (`x[i] ~ Normal(mu, 1)`), a definition (`m[i] = a + b * t[i]`), a declaration (`sigma known`,
`y observed`) or a constraint (`0 < p < 1`).
"""

import re
from dataclasses import dataclass, field, replace

import sympy as sp

from mlemap.errors import ModelError
from mlemap.model.definitions import Definition, expand_definitions, substitute_definitions
from mlemap.model.distribution_parser import DistributionParser
from mlemap.model.factors import Factor
from mlemap.model.formula_parser import PI_MESSAGE
from mlemap.model.out_of_scope import describe_out_of_scope_feature
from mlemap.model.statements import Statement
from mlemap.model.subscripts import check_observation_name, convert_subscripts
from mlemap.model.variables import find_array_uses, substitute_in_statement
from mlemap.symbolic.parser import normalize_source
from mlemap.symbolic.symbols import generate_unique_name, get_symbol_name, transliterate_greek
from mlemap.symbolic.traversal import find_subexpressions
from mlemap.symbolic.unevaluated import evaluate_operations

_COMPARISON_OPERATORS = frozenset({"<", "<=", ">", ">="})
_COMMENT = re.compile(r"#[^\n]*")
_LINE_SEPARATOR = re.compile(r"[;\n]")
_NAME = re.compile(r"(?<![\w.])[^\W\d_]\w*")
_POWER_OF_E = re.compile(r"(?<!\w)e *(\^|\*\*|\[)")
_DEFINITION_START = re.compile(r"\w+ ?(\[[^][]*\] ?)?=(?!=)")


@dataclass
class ParsedModel:
    """The lines of a model by kind, each in source order.

    `responses` gives the formula behind the variable that stands for a transformed left side, such as log(y[i]).
    """

    statements: list[Statement] = field(default_factory=list)
    known_names: list[str] = field(default_factory=list)
    observed_names: list[str] = field(default_factory=list)
    constraints: list[sp.Rel] = field(default_factory=list)
    responses: dict[str, sp.Expr] = field(default_factory=dict)
    definitions: list[Definition] = field(default_factory=list)


def parse_model(source: str, default_variable_name: str | None = None) -> ParsedModel:
    """Parse `source`, with each defined name replaced by its formula, or raise `ModelError`.

    If `default_variable_name` is given, the first statement may omit `name ~`.
    """
    uncommented = _COMMENT.sub("", normalize_source(source))
    lines = [line for line in _LINE_SEPARATOR.split(uncommented) if line.strip()]
    if default_variable_name is None:
        check_observation_name(lines)
    lines = convert_subscripts(lines)
    model_names = {transliterate_greek(name) for line in lines for name in _NAME.findall(_POWER_OF_E.sub(" ", line))}
    parsed = ParsedModel()
    spellings: dict[str, str] = {}
    for line in lines:
        parser = _LineParser(line, spellings, model_names)
        try:
            parser.parse_line_into(parsed, default_variable_name)
        except ModelError:
            if advice := describe_out_of_scope_feature(line):
                parser.raise_parse_error(advice)
            raise
    if not parsed.statements:
        raise ModelError("The text contains no statement; expected at least one, such as 'x[i] ~ Normal(mu, 1)'.")
    if parsed.definitions:
        _apply_definitions(parsed)
    parsed.statements = [_bind_custom_variable(statement) for statement in parsed.statements]
    return parsed


def _apply_definitions(parsed: ParsedModel) -> None:
    formulas = sp.Tuple(*(statement.arguments for statement in parsed.statements), *parsed.responses.values())
    reserved_names = [*(statement.name for statement in parsed.statements), *parsed.known_names]
    definitions = expand_definitions(parsed.definitions, formulas, reserved_names)
    for position, statement in enumerate(parsed.statements):
        factors = [
            replace(factor, arguments=substitute_definitions(sp.Tuple(*factor.arguments), definitions).args)
            for factor in statement.factors
        ]
        parsed.statements[position] = replace(statement, factors=tuple(factors))
    parsed.constraints = [substitute_definitions(relation, definitions) for relation in parsed.constraints]
    parsed.responses = {
        name: substitute_definitions(formula, definitions) for name, formula in parsed.responses.items()
    }


def _bind_custom_variable(statement: Statement) -> Statement:
    """Read the x of `x[i] ~ Density(exp(-x), 0, oo)` as x[i], and allow the variable only in such a formula."""
    name = statement.name
    statement = substitute_in_statement(statement, {sp.Symbol(name, real=True): statement.variable})
    formulas = [factor.arguments[0] for factor in statement.components if factor.family.is_custom]
    other_arguments = sp.Tuple(*(argument for argument in statement.arguments if argument not in formulas))
    if any(use.name == name for use in find_array_uses(other_arguments)):
        raise ModelError(f"{name} occurs in the arguments of its own distribution, {statement}.")
    for factor in statement.components:
        if not factor.family.is_custom:
            continue
        formula, lower, upper = factor.arguments
        if formula.free_symbols and not formula.has(statement.variable) and upper - lower == sp.oo:
            raise ModelError(f"The {factor.family.name} must be a function of {name}, the name on the left of ~.")
    return statement


class _LineParser(DistributionParser):
    def parse_line_into(self, parsed: ParsedModel, default_variable_name: str | None) -> None:
        """Append the line's statement, definition, declared names or constraints to `parsed`."""
        declared_names = {"known": parsed.known_names, "observed": parsed.observed_names}
        keyword = self.tokens[-1].lower()
        if "~" in self.tokens:
            variable = self._parse_left_side(parsed)
            parsed.statements.append(Statement(variable, tuple(self.parse_distribution())))
        elif keyword in declared_names:
            declared_names[keyword] += self.parse_list(self._parse_declared_name)
            self.accept(self.tokens[-1])
        elif _DEFINITION_START.match(self.source):
            parsed.definitions.append(self._parse_definition())
        elif not _COMPARISON_OPERATORS.isdisjoint(self.tokens):
            chains = self.parse_list(self._parse_comparison_chain)
            parsed.constraints += [evaluate_operations(relation) for chain in chains for relation in chain]
        elif default_variable_name and not parsed.statements:
            factors = self.parse_distribution()
            parsed.statements.append(Statement(self._infer_variable(factors, default_variable_name), tuple(factors)))
        else:
            self.raise_parse_error(
                "write 'name ~ Family(…)', 'name = formula', 'name known' or a range such as 'name > 0'"
            )
        self.expect("")

    def _parse_left_side(self, parsed: ParsedModel) -> sp.Expr:
        """Parse `name ~`, and return the variable. A formula of columns gets a name in `parsed.responses`."""
        unevaluated = self.parse_expression()
        left_side = self.evaluate_formula(unevaluated)
        if not self.accept("~"):
            self.raise_parse_error(
                f"expected one name on the left of ~, such as x[i] for a column, but found {self.peek()!r}"
            )
        if _is_variable(left_side):
            return left_side
        if left_side == sp.pi:
            self.raise_parse_error(PI_MESSAGE)
        if isinstance(left_side, sp.Indexed):
            self.raise_parse_error("the indices on the left of ~ must be letters, as in a[k]")
        if left_side.is_Pow and not left_side.has(sp.Indexed):
            self.raise_parse_error(
                "the left of ~ cannot be a power; write x[i] for a column, or var=v and v ~ … for a variance"
            )
        columns = [column for column in find_subexpressions(unevaluated, sp.Indexed) if left_side.has(column)]
        if not columns or not all(map(_is_variable, columns)) or len({column.indices for column in columns}) > 1:
            self.raise_parse_error(
                "expected a name or a formula of columns on the left of ~; for a prior on log(s), write s = exp(u)"
            )
        column_name = get_symbol_name(columns[0])
        is_single_call = left_side.args == (columns[0],)
        preferred_name = f"{left_side.func.__name__}_{column_name}" if is_single_call else f"{column_name}_tilde"
        name = generate_unique_name(preferred_name, [*self.model_names, *parsed.responses])
        parsed.responses[name] = left_side
        return sp.IndexedBase(name, real=True)[columns[0].indices]

    def _parse_definition(self) -> Definition:
        variable = self.parse_atom()
        if not _is_variable(variable):
            self.raise_parse_error("only a name can be defined")
        self.expect("=")
        return Definition(variable, self.evaluate_formula(self.parse_expression()))

    def _parse_declared_name(self) -> str:
        quantity = self.parse_atom()
        if not isinstance(quantity, sp.Symbol | sp.Indexed):
            self.raise_parse_error(f"only a name can be declared {self.tokens[-1].lower()}")
        return get_symbol_name(quantity)

    def _parse_comparison_chain(self) -> list[sp.Rel]:
        relations = self.parse_comparisons(self.parse_expression())
        if not relations:
            self.raise_unexpected_token("< or >")
        return relations

    def _infer_variable(self, factors: list[Factor], default_name: str) -> sp.Expr:
        """Return the symbol in the `Density` formulas if there is exactly one, and otherwise the default."""
        components = [component for factor in factors for component in factor.components]
        formulas = sp.Tuple(*(factor.arguments[0] for factor in components if factor.family.is_custom))
        if len(formulas.free_symbols) == 1:
            return formulas.free_symbols.pop()
        return self.resolve_symbol(default_name)


def _is_variable(expr: sp.Expr) -> bool:
    """Return whether `expr` is a name, with only letters as indices."""
    return isinstance(expr, sp.Symbol) or (expr.is_Indexed and all(type(index) is sp.Symbol for index in expr.indices))
