"""A position in a sequence of tokens, with the operations that a recursive-descent parser needs."""

import re
from collections.abc import Callable, Sequence
from typing import NoReturn

from mlemap.notes.latex.tokens import (
    END,
    LAYOUT_SIGNS,
    SCRIPT_SIGNS,
    LatexParseError,
    Token,
    get_bracket_contents,
    get_token,
)

MAX_QUOTED_TOKEN_LENGTH = 30

type Scripts = dict[str, Token]  # The subscript under "_" and the superscript under "^".


def strip_markup(source: str) -> str:
    """Return `source` for use in a message: shortened, and without the characters that are markup in a page."""
    if len(source) == 1:
        return source
    return re.sub(r"[<>$&\[\]`*]", "", source)[:MAX_QUOTED_TOKEN_LENGTH]


class TokenCursor:
    def __init__(self) -> None:
        self.tokens: Sequence[Token] = ()
        self.position = 0
        self.depth = 0
        self.closers: list[str] = []  # What will close each open bracket, bar or integral.

    def parse_tokens[Result](self, tokens: Sequence[Token], parse: Callable[[], Result], offset: int = 0) -> Result:
        """Apply `parse` to `tokens`, all of which it must consume. `offset` locates the error if there are none."""
        saved_state = self.tokens, self.position, self.closers, self.depth
        self.tokens = [token for token in tokens if token.text not in LAYOUT_SIGNS]
        self.position = 0
        self.closers = []
        try:
            if not self.tokens:
                raise LatexParseError("an operand is missing", offset)
            result = parse()
            if self.peek() is not END:
                self.raise_error()
            return result
        finally:
            self.tokens, self.position, self.closers, self.depth = saved_state

    def parse_enclosed[Result](self, parse: Callable[[], Result], closer: str) -> Result:
        """Apply `parse`, and then consume `closer`."""
        self.closers.append(closer)
        result = parse()
        self.closers.pop()
        self.expect(closer)
        return result

    def peek(self, distance: int = 0) -> Token:
        return get_token(self.tokens, self.position + distance)

    def peek_bracket(self, distance: int = 0) -> Sequence[Token]:
        """Return the contents of the bracket that opens at `distance`, or no tokens if none does."""
        return get_bracket_contents(self.tokens, self.position + distance)

    def consume_token(self) -> Token:
        """Consume and return the next token."""
        token = self.peek()
        if token is END:
            self.raise_error()
        self.position += 1
        return token

    def accept(self, *texts: str) -> str:
        """Consume the next token if it is one of `texts`, and return its text or ""."""
        return self.consume_token().text if self.peek().text in texts else ""

    def expect(self, text: str) -> None:
        if self.accept(text):
            return
        if self.peek().text.startswith("\\") and self.peek().text[1:].isalpha():
            self.raise_error()
        self.raise_error(f"{text} is missing")

    def consume_scripts(self) -> Scripts:
        scripts: Scripts = {}
        while self.peek().text in SCRIPT_SIGNS and self.peek().text not in scripts:
            sign = self.consume_token().text
            scripts[sign] = self.consume_token()
        return scripts

    def consume_bracket(self) -> Sequence[Token]:
        """Consume the next bracket without parsing it, and return its contents."""
        contents = self.peek_bracket()
        self.position += len(contents) + 1
        self.consume_token()
        return contents

    def splice_tokens(self, count: int, replacement: Sequence[Token]) -> None:
        """Replace the next `count` tokens."""
        self.tokens = [*self.tokens[: self.position], *replacement, *self.tokens[self.position + count :]]

    def raise_error(self, cause: str = "") -> NoReturn:
        """Raise `LatexParseError` at the next token. The default `cause` names that token."""
        token = self.peek()
        if token is END:
            raise LatexParseError(cause or "the line ends too soon", self.tokens[-1].offset)
        raise LatexParseError(cause or f"{strip_markup(str(token))} is not known here", token.offset)
