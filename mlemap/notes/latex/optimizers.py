"""Parse argmax and argmin, and max, min and median of a list, of the data or over a parameter."""

import re

import sympy as sp

from mlemap.notes.latex.arithmetic import ExpressionParser
from mlemap.notes.latex.calculus import require_variable
from mlemap.notes.latex.conditions import parse_condition
from mlemap.notes.latex.cursor import strip_markup
from mlemap.notes.latex.identifiers import parse_name
from mlemap.notes.latex.ranges import parse_simple_range
from mlemap.notes.latex.reductions import infer_index
from mlemap.notes.latex.tokens import BRACKETS, COMPARISONS, Token, get_names, get_top_level_texts, join_text
from mlemap.notes.nodes import UNSTATED, Maximum, Minimum
from mlemap.symbolic.functions import LATEX_FUNCTIONS
from mlemap.symbolic.nodes import ArgMax, ArgMin, ElementSet, Largest, Median, Smallest

AGGREGATE_TYPES = {"max": Largest, "min": Smallest, "median": Median}
OPTIMIZATION_TYPES = {"argmax": ArgMax, "argmin": ArgMin, "max": Maximum, "min": Minimum}

_POSITIVE_SPACE = re.compile(r"R[_^](\++|>0)")
_WHOLE_SPACE = re.compile(r"Theta|R(\^\w([-+·]\w)?)?")

type Domain = tuple[list[sp.Expr], list[sp.Rel]]  # The variables, and their bounds.


def parse_extremum(parser: ExpressionParser) -> sp.Expr:
    word = parser.consume_token().text
    subscript = parser.consume_scripts().get("_")
    if word in ("max", "min") and not subscript and "," in get_top_level_texts(parser.peek_bracket()):
        items = parser.parse_bracketed(parser.parse_items)
        if len(items) == 1:
            return AGGREGATE_TYPES[word](*items[0].args)
        if any(isinstance(item, ElementSet) for item in items):
            parser.raise_error("the list is not known")
        return LATEX_FUNCTIONS[word].build_call(*items)
    if word in AGGREGATE_TYPES and (not subscript or get_names([subscript]) & {"i", "j"}):
        return _parse_aggregate(parser, word, subscript)
    if word not in OPTIMIZATION_TYPES:
        parser.raise_error(f"{word} is known only over the data")
    variables: list[sp.Expr] = [UNSTATED]
    constraints: list[sp.Rel] = []
    if subscript:
        variables, constraints = parser.parse_tokens(
            subscript.contents, lambda: _parse_domain(parser), subscript.offset
        )
    variables = [require_variable(parser, variable) for variable in variables]
    parser.accept(":")
    return OPTIMIZATION_TYPES[word](parser.parse_expression(), variables, constraints)


def _parse_aggregate(parser: ExpressionParser, word: str, subscript: Token | None) -> sp.Expr:
    items = parser.parse_bracketed(parser.parse_items) if parser.peek().text in BRACKETS else [parser.parse_term()]
    if len(items) > 1:
        parser.raise_error("the list is not known")
    term = items[0]
    if isinstance(term, ElementSet):
        return AGGREGATE_TYPES[word](*term.args)
    if not term.has(sp.Indexed):
        parser.raise_error(f"{word} needs a subscript")
    limit = parse_simple_range(parser, {"_": subscript}) if subscript else (infer_index(parser, term), 1, UNSTATED)
    return AGGREGATE_TYPES[word](term, limit)


def _parse_domain(parser: ExpressionParser) -> Domain:
    """Parse the subscript of an argmax."""
    texts = [token.text for token in parser.tokens]
    if "∈" in texts[:-1] and texts[texts.index("∈") + 1] not in ("(", "["):
        return _parse_space_members(parser, texts.index("∈"))
    if {*COMPARISONS, "∈"}.isdisjoint(texts):
        return (parser.parse_bracketed(parser.parse_items) if texts[0] == "(" else parser.parse_items()), []
    variables: list[sp.Expr] = []
    constraints: list[sp.Rel] = []
    while not variables or parser.accept(","):
        if parser.peek(1).text in (",", ""):
            variables.append(parse_name(parser))
            continue
        for condition in parse_condition(parser) or parser.raise_error("an interval without finite ends is not known"):
            variables.append(next((side for side in condition.args if not side.is_number), condition))
            constraints.append(condition)
    return list(dict.fromkeys(variables)), constraints


def _parse_space_members(parser: ExpressionParser, sign_index: int) -> Domain:
    """Parse "w ∈ ℝᵖ" or "σ ∈ ℝ₊"."""
    space = join_text(parser.tokens[sign_index + 1 :])
    is_positive = bool(_POSITIVE_SPACE.fullmatch(space))
    if not is_positive and not _WHOLE_SPACE.fullmatch(space):
        parser.raise_error(f"the set {strip_markup(space)} is not known")
    variables = parser.parse_tokens(parser.tokens[:sign_index], parser.parse_items, parser.peek().offset)
    parser.position = len(parser.tokens)
    return variables, [sp.Gt(variable, 0, evaluate=False) for variable in variables if is_positive]
