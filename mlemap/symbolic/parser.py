"""A recursive-descent parser for typed formulas, such as `exp(-w^2 / 2)`. The text is parsed, never evaluated.

The result consists of the nodes in `unevaluated`, which keep the order and grouping of the text. The grammar is:

    expression = signed(product), {("+" | "-"), product}
    product    = signed(power), {["*" | "/" | "@"], signed(power)}
    power      = atom, [("^" | "**"), signed(power)]
    atom       = "(" expression ")" | "|" expression "|" | radical | number | call | indexed name | name

A product may omit its operator only where `_has_implicit_factor` holds.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from typing import NoReturn

import sympy as sp

from mlemap.errors import ModelError, TooLarge
from mlemap.symbolic.functions import Grammar, get_typed_functions
from mlemap.symbolic.limits import MAX_CHARACTERS, MAX_DIGITS, MAX_NESTING
from mlemap.symbolic.symbols import convert_to_greek, create_index_symbol, transliterate_greek
from mlemap.symbolic.typography import normalize_typography
from mlemap.symbolic.unevaluated import (
    UnevaluatedAdd,
    UnevaluatedDiv,
    UnevaluatedMul,
    UnevaluatedNeg,
    UnevaluatedPow,
    multiply_factors,
)

EXPRESSION_FUNCTIONS = get_typed_functions(Grammar.EXPRESSION)
COMPARISONS = {"<": sp.Lt, "<=": sp.Le, ">": sp.Gt, ">=": sp.Ge}
POWER_OPERATORS = ("^", "**")
END_OF_INPUT = ""  # The token that follows the last one.

_PRODUCT_OPERATORS = ("*", "/", "@")
_CONSTANTS = {"pi": sp.pi} | dict.fromkeys(("oo", "inf", "Inf", "INF", "infty", "infinity", "Infinity"), sp.oo)
_RADICAL_INDICES = {"√": 2, "∛": 3, "∜": 4}
_MAX_RECURSION_DEPTH = 2 * MAX_NESTING  # Each level of parentheses calls `_parse_signed` twice.
_MAX_QUOTED_SOURCE_LENGTH = 70
_MAX_QUOTED_TOKEN_LENGTH = 30
_ELLIPSIS = "..."

_TOKEN = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[^\W\d_]\w*|\*\*|[<>]=|\S")
_NUMBER_START = re.compile(r"\.?[0-9]")
_GREEK_NAME = re.compile(r"pi|[α-ω]([0-9]+|_\w+)?")
# A function's name cannot name a symbol, unless it is also a Greek letter's, as gamma is.
_RESERVED_NAMES = frozenset(
    name
    for name, function in EXPRESSION_FUNCTIONS.items()
    if function.reserves_names and convert_to_greek(name) == name
)
# Tokens that have the form of a name, but are typed to mean a call (sqrt2, logπ) or a product (λw, kσ, β1x).
_CALL_WITHOUT_PARENTHESES = re.compile(r"(?P<function>sqrt|ln|log)(?P<argument>[0-9]+(pi|π)?|pi|π)")
_JUXTAPOSED_NAMES = re.compile(r"(?=.*[α-ω])(?P<left>[a-zA-Zα-ω][0-9]*)(?P<right>[a-zA-Zα-ω][0-9]*)")


def normalize_source(source: str) -> str:
    """Return `source` in plain characters. Raise `ModelError` unless it is a string of at most `MAX_CHARACTERS`."""
    if not isinstance(source, str):
        raise ModelError(f"Expected text, such as 'Normal(0, 1)', but got a {type(source).__name__}.")
    if len(source) > MAX_CHARACTERS:
        raise TooLarge(f"The text is too large to handle: {len(source):,} characters; the limit is {MAX_CHARACTERS:,}.")
    return normalize_typography(source)


class ExpressionParser:
    """Parses arithmetic, names and calls of `EXPRESSION_FUNCTIONS`. Subclasses add their own notation.

    `spellings` maps each transliterated name to its first spelling, so that `mu` and `μ` are one symbol.
    The parser adds to it, so the parsers of several lines can share one.
    """

    def __init__(self, source: str, spellings: dict[str, str] | None = None) -> None:
        self.source = " ".join(normalize_source(source).split())
        self.tokens: list[str] = _TOKEN.findall(self.source)
        self.spellings = {} if spellings is None else spellings
        self.position = 0
        self._depth = 0

    def peek(self, offset: int = 0) -> str:
        """Return the token at `offset` from the current position, without consuming it."""
        index = self.position + offset
        return self.tokens[index] if index < len(self.tokens) else END_OF_INPUT

    def accept(self, *choices: str) -> str:
        """Consume and return the next token if it is one of `choices`. Otherwise return an empty string."""
        token = self.peek()
        if token == END_OF_INPUT or token not in choices:
            return ""
        self.position += 1
        return token

    def expect(self, token: str) -> None:
        """Consume `token`, which may be `END_OF_INPUT`. Raise `ModelError` if the next token differs."""
        actual = self.peek()
        if actual == token:
            self.accept(token)
            return
        expected = "the end" if token == END_OF_INPUT else f"'{token}'"
        if actual[:1].isalnum() or actual == "(":
            expected += " or an operator such as *"
        self.raise_unexpected_token(expected)

    def raise_unexpected_token(self, expected: str) -> NoReturn:
        token = self.peek()
        actual = "the end" if token == END_OF_INPUT else repr(token[:_MAX_QUOTED_TOKEN_LENGTH])
        self.raise_parse_error(f"expected {expected}, but found {actual}")

    def raise_parse_error(self, cause: str) -> NoReturn:
        excerpt = self.source
        if len(excerpt) > _MAX_QUOTED_SOURCE_LENGTH:
            excerpt = excerpt[: _MAX_QUOTED_SOURCE_LENGTH - len(_ELLIPSIS)] + _ELLIPSIS
        raise ModelError(f"Cannot read {excerpt!r}: {cause}.")

    def parse_list[Item](self, parse_item: Callable[[], Item]) -> list[Item]:
        """Parse one or more items, separated by commas."""
        items = [parse_item()]
        while self.accept(","):
            items.append(parse_item())
        return items

    def parse_comparisons(self, left: sp.Expr) -> list[sp.Rel]:
        """Parse the rest of a chain such as `0 < p < 1`, whose first operand is `left`, into single comparisons."""
        comparisons = []
        while operator := self.accept(*COMPARISONS):
            right = self.parse_expression()
            comparisons.append(COMPARISONS[operator](left, right, evaluate=False))
            left = right
        return comparisons

    def parse_expression(self) -> sp.Expr:
        terms = [self._parse_signed(self._parse_product)]
        while self.peek() in ("+", "-"):
            terms.append(self._parse_signed(self._parse_product))
        return UnevaluatedAdd(*terms) if len(terms) > 1 else terms[0]

    def _parse_signed(self, parse_operand: Callable[[], sp.Expr]) -> sp.Expr:
        """Parse an operand with an optional sign. Every recursion passes through here, so this limits the depth."""
        self._depth += 1
        if self._depth > _MAX_RECURSION_DEPTH:
            raise TooLarge(f"The expression is too large to handle: it nests more than {MAX_NESTING} deep.")
        is_negated = self.accept("+", "-") == "-"
        operand = parse_operand()
        self._depth -= 1
        return UnevaluatedNeg(operand) if is_negated else operand

    def _parse_product(self) -> sp.Expr:
        factors = [self._parse_signed(self.parse_power)]
        initial_depth = self._depth
        while self.peek() in _PRODUCT_OPERATORS or self._has_implicit_factor():
            operator = self.accept(*_PRODUCT_OPERATORS)
            operand = self._parse_signed(self.parse_power)
            if operator == "/":
                self._reject_implicit_factor("denominator")
                factors = [UnevaluatedDiv(multiply_factors(factors), operand)]
                self._depth += 1  # Each division nests the preceding factors one level deeper.
            elif operator == "@":
                factors.append(self.build_dot_product(factors.pop(), operand))
            else:
                factors.append(operand)
        self._depth = initial_depth
        return multiply_factors(factors)

    def _has_implicit_factor(self) -> bool:
        """Return whether the next token multiplies the previous operand without a `*`, as in `σ√2`, `2π` or `πσ`."""
        if self.peek() in _RADICAL_INDICES:
            return True
        previous_token = self.peek(-1)
        is_coefficient = previous_token == "π" or _is_number(previous_token)
        return is_coefficient and _GREEK_NAME.fullmatch(self.peek()) is not None

    def _reject_implicit_factor(self, operand_role: str) -> None:
        """Raise `ModelError` for `1/2π`, `x^2π` and `√2π`, where the extent of the operand is ambiguous."""
        if self._has_implicit_factor():
            self.raise_parse_error(f"{self.peek()} may be inside or outside the {operand_role}; add parentheses or a *")

    def parse_power(self) -> sp.Expr:
        base = self.parse_atom()
        if not self.accept(*POWER_OPERATORS):
            return base
        exponent = self._parse_signed(self.parse_power)
        if self.peek(-1) != ")":
            self._reject_implicit_factor("exponent")
        if base == sp.Symbol("e", real=True) and self.is_exponential(exponent):
            return sp.exp(exponent, evaluate=False)
        return UnevaluatedPow(base, exponent)

    def is_exponential(self, exponent: sp.Expr) -> bool:
        """Return whether the base of `e^exponent` is Euler's number. In `e^2` it is a name, such as a residual."""
        return bool(exponent.free_symbols)

    def parse_atom(self) -> sp.Expr:
        if self.accept("("):
            inner = self.parse_expression()
            self.expect(")")
            return inner
        if self.accept("|"):
            inner = self.parse_expression()
            self.expect("|")
            return sp.Abs(inner, evaluate=False)
        if radical := self.accept(*_RADICAL_INDICES):
            return self._parse_radical(_RADICAL_INDICES[radical])
        if self.peek() == "sqrt" and (_is_name(self.peek(1)) or _is_number(self.peek(1))):
            self.expect("sqrt")
            return self._parse_radical(_RADICAL_INDICES["√"])
        if _is_number(self.peek()):
            return self._parse_number()
        if not _is_name(self.peek()):
            self.raise_unexpected_token("a number, a name or '('")
        return self._parse_named_atom()

    def _parse_radical(self, index: int) -> sp.Expr:
        """Parse the operand of a radical sign: a parenthesized expression, or else one power."""
        if self.peek() == "(":
            radicand = self.parse_atom()
        else:
            radicand = self._parse_signed(self.parse_power)
            if self.peek() not in _RADICAL_INDICES:
                self._reject_implicit_factor("root")
        return UnevaluatedPow(radicand, sp.Rational(1, index))

    def _parse_number(self) -> sp.Rational:
        token = self.accept(self.peek())
        mantissa, _, exponent_text = token.lower().partition("e")
        exponent = int(exponent_text or 0)
        if len(mantissa) + abs(exponent) > MAX_DIGITS:
            excerpt = token[:_MAX_QUOTED_TOKEN_LENGTH]
            raise TooLarge(f"A number is too large to handle: the limit is {MAX_DIGITS} digits; got {excerpt!r}.")
        return sp.Rational(Fraction(f"{mantissa}e{exponent}"))

    def _parse_named_atom(self) -> sp.Expr:
        """Parse a call, an indexed name, a constant or a symbol."""
        name = self.parse_identifier()
        if self.accept("("):
            call = self.parse_call(name)
            self.expect(")")
            return call
        if self.accept("["):
            indexed = self.parse_indexed(name)
            self.expect("]")
            return indexed
        self._reject_call_without_parentheses(name)
        constant = _CONSTANTS.get(transliterate_greek(name))
        return self.resolve_symbol(name) if constant is None else constant

    def _reject_call_without_parentheses(self, name: str) -> None:
        if match := _CALL_WITHOUT_PARENTHESES.fullmatch(name):
            function, argument = match["function"], match["argument"]
        elif name in _RESERVED_NAMES:
            function, argument = name, "…"
        else:
            return
        self.raise_parse_error(f"{function} is a function and needs parentheses; write {function}({argument})")

    def parse_identifier(self) -> str:
        """Parse a name, and return its first spelling."""
        token = self.peek()
        if not _is_name(token):
            self.raise_unexpected_token("a name")
        self.position += 1
        if match := _JUXTAPOSED_NAMES.fullmatch(token):
            left, right = match["left"], match["right"]
            self.raise_parse_error(f"{token} may be a product or one name; write {left} * {right} or {left}_{right}")
        return self.spellings.setdefault(transliterate_greek(token), token)

    def parse_call(self, name: str) -> sp.Expr:
        """Parse the text between the parentheses of `name(...)`, and return the call."""
        spelling = transliterate_greek(name)
        function = EXPRESSION_FUNCTIONS.get(spelling) or EXPRESSION_FUNCTIONS.get(spelling.lower())
        if function is None:
            function_names = ", ".join(EXPRESSION_FUNCTIONS)
            self.raise_parse_error(
                f"{name} is not one of the functions ({function_names}); for a product, write {name} * (…)"
            )
        return function.build_call(self.parse_expression())

    def parse_indexed(self, name: str) -> sp.Expr:
        """Parse the text between the brackets of `name[...]`, and return the entry."""
        indices = self.parse_list(self.parse_index)
        return sp.IndexedBase(name, real=True)[tuple(indices)]

    def parse_index(self) -> sp.Expr:
        if self.peek().isdigit():
            return self._parse_number()
        return create_index_symbol(self.parse_identifier())

    def resolve_symbol(self, name: str) -> sp.Expr:
        """Return the expression that a bare `name` denotes."""
        return sp.Symbol(name, real=True)

    def build_dot_product(self, left: sp.Expr, right: sp.Expr) -> sp.Expr:
        """Return the expression for `left @ right`."""
        return UnevaluatedMul(left, right)


def _is_name(token: str) -> bool:
    return token[:1].isalpha()


def _is_number(token: str) -> bool:
    return _NUMBER_START.match(token) is not None
