"""The tokens of LaTeX, and operations on sequences of them."""

from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum, auto
from typing import NamedTuple

import sympy as sp

from mlemap.errors import ModelError


class Kind(StrEnum):
    NAME = auto()  # One Latin or Greek letter.
    DIGIT = auto()
    WORD = auto()  # Several letters that belong together, such as "log" or "RSS".
    REMARK = auto()  # Prose.
    GROUP = auto()  # The contents of braces.
    SIGN = auto()


class Style(StrEnum):
    PLAIN = auto()
    UPRIGHT = auto()
    BOLD = auto()
    CALLIGRAPHIC = auto()
    BLACKBOARD = auto()
    TEXT = auto()  # A word that is set apart from the formula, and may be prose.
    OPENING = auto()  # A delimiter after \left, for example.
    CLOSING = auto()


class Token(NamedTuple):
    """`text` is the canonical spelling, and `offset` the position in the source.

    A group, a matrix and a `cases` environment have `children`.
    """

    text: str
    offset: int
    kind: Kind = Kind.SIGN
    children: tuple[Token, ...] = ()
    style: Style = Style.PLAIN

    def __str__(self) -> str:
        return join_text(self.children) if self.kind is Kind.GROUP else self.text

    @property
    def contents(self) -> tuple[Token, ...]:
        """The children of a group, or else the token itself."""
        return self.children if self.kind is Kind.GROUP else (self,)


class LatexParseError(ModelError):
    """The tokens at `offset` in the source are not supported notation."""

    def __init__(self, cause: str, offset: int) -> None:
        super().__init__(cause)
        self.offset = offset


END = Token("", -1)  # The result of looking past the last token.
ROW_BREAK = "⏎"
WIDE_SPACE = "␣"
LAYOUT_SIGNS = (ROW_BREAK, WIDE_SPACE, "&")
CASES = r"\begin{cases}"
MATRIX = r"\begin{matrix}"
DETERMINANT = r"\begin{vmatrix}"

BRACKETS = {"(": ")", "[": "]", r"\{": r"\}"}
CLOSING_BRACKETS = frozenset(BRACKETS.values())
COMPARISONS = {"<": sp.Lt, "≤": sp.Le, ">": sp.Gt, "≥": sp.Ge}
RELATIONS = frozenset({*COMPARISONS, "=", "≔", "∝", "≈", "≠", "∼", "∈", "⇒", "≪", "≫"})
INFIX_SIGNS = frozenset({*RELATIONS, "+", "-", "·", "/", "→", "←"})
SCRIPT_SIGNS = ("_", "^")
REDUCTION_SIGNS = ("∑", "∏")
ACCENTS = (r"\hat", r"\bar", r"\tilde")
_OPERAND_SIGNS = frozenset({*BRACKETS, *ACCENTS, *"∑∏∫∂∇∞⟨", r"\frac", r"\binom", r"\sqrt", CASES, MATRIX, DETERMINANT})


def build_group(children: Iterable[Token], offset: int) -> Token:
    return Token("{}", offset, Kind.GROUP, tuple(children))


def starts_operand(token: Token) -> bool:
    """Return whether an operand can start with `token`. A vertical bar needs context, and is excluded."""
    return token.kind not in (Kind.SIGN, Kind.REMARK) or token.text in _OPERAND_SIGNS


def join_text(tokens: Iterable[Token]) -> str:
    return "".join(map(str, tokens))


def flatten_tokens(tokens: Iterable[Token]) -> Iterator[Token]:
    """Yield the leaves of `tokens`, in order."""
    for token in tokens:
        if token.children:
            yield from flatten_tokens(token.children)
        else:
            yield token


def generate_sequences(tokens: Sequence[Token]) -> Iterator[Sequence[Token]]:
    """Yield `tokens`, and the children of each token at any depth."""
    yield tokens
    for token in tokens:
        if token.children:
            yield from generate_sequences(token.children)


def enumerate_depths(tokens: Iterable[Token]) -> Iterator[tuple[int, Token]]:
    """Yield each token with the number of brackets that are open before it."""
    depth = 0
    for token in tokens:
        yield depth, token
        if token.text in BRACKETS:
            depth += 1
        elif token.text in CLOSING_BRACKETS:
            depth = max(depth - 1, 0)


def split_tokens(tokens: Iterable[Token], *separators: str) -> list[list[Token]]:
    """Split `tokens` at each of `separators` that is outside all brackets."""
    parts: list[list[Token]] = [[]]
    for depth, token in enumerate_depths(tokens):
        if depth == 0 and token.text in separators:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def get_top_level_texts(tokens: Iterable[Token]) -> list[str]:
    """Return the text of each token that is outside all brackets."""
    return [token.text for depth, token in enumerate_depths(tokens) if depth == 0]


def has_relation(tokens: Iterable[Token]) -> bool:
    return not RELATIONS.isdisjoint(get_top_level_texts(tokens))


def get_token(tokens: Sequence[Token], index: int) -> Token:
    return tokens[index] if 0 <= index < len(tokens) else END


def find_closing_index(tokens: Sequence[Token], start: int) -> int:
    """Return the index of the bracket that closes `tokens[start]`, or `len(tokens)` if there is none."""
    depth = 0
    for index in range(start, len(tokens)):
        depth += (tokens[index].text in BRACKETS) - (tokens[index].text in CLOSING_BRACKETS)
        if depth <= 0:
            return index
    return len(tokens)


def get_bracket_contents(tokens: Sequence[Token], start: int) -> Sequence[Token]:
    """Return the tokens within the bracket at `start`, or none if there is no bracket."""
    return tokens[start + 1 : find_closing_index(tokens, start)]


def skip_scripts(tokens: Sequence[Token], start: int) -> int:
    """Return the index of the first token from `start` on that is not part of a subscript or a superscript."""
    while get_token(tokens, start).text in SCRIPT_SIGNS:
        start += 2
    return start


def get_names(tokens: Iterable[Token]) -> set[str]:
    return {token.text for token in flatten_tokens(tokens) if token.kind is Kind.NAME}
