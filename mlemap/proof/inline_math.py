"""Convert inline LaTeX to plain text. Only notation is accepted, so this also decides what is safe to typeset."""

import re
from collections import deque
from functools import cache

from mlemap.symbolic.functions import LATEX_COMMANDS
from mlemap.symbolic.symbols import GREEK_LETTER_NAMES

MAX_NESTING_DEPTH = 50

_TOKEN = re.compile(r"\\[a-zA-Z]+\*?|\\.|.", re.DOTALL)
# These start a comment, a macro parameter, an alignment cell or Markdown code.
_FORBIDDEN_TOKENS = {"%", "#", "&", "`", "\\", "}"}
_FONTS = {"mathrm", "mathcal", "mathbf", "mathbb", "mathit", "mathsf", "mathtt", "mathscr", "mathfrak", "boldsymbol"}
_TEXT_COMMANDS = {"text", "textrm", "textbf", "textit", "emph", "operatorname", "operatorname*"}
_ACCENTS = {"hat", "bar", "tilde", "vec", "dot", "widehat", "widetilde", "overline"}
_FRACTIONS = {"frac", "dfrac", "tfrac"}
_WORDS = {
    *GREEK_LETTER_NAMES.values(),
    *LATEX_COMMANDS,
    *("arg", "det", "lim", "sup", "inf", "sum", "prod", "ell", "Pr"),
}
_SYMBOLS = {
    **dict.fromkeys(("!", "displaystyle", "textstyle", "limits", "big", "Big", "bigl", "bigr"), ""),
    **dict.fromkeys((",", ";", ":", " ", "quad", "qquad"), " "),
    **dict.fromkeys(("mid", "vert", "lvert", "rvert"), "|"),
    **dict.fromkeys(("|", "Vert", "lVert", "rVert"), "‖"),
    **dict.fromkeys(("dots", "ldots", "cdots"), "..."),
    **{character: character for character in "{}%#&_$"},
    **{"le": "<=", "leq": "<=", "ge": ">=", "geq": ">=", "cdot": "*", "sim": "~", "top": "T", "infty": "oo"},
    **{"lt": "<", "gt": ">", "ne": "≠", "implies": "⇒", "iff": "⇔", "gets": "←", "bot": "⊥", "prime": "'"},
}


class UnsupportedLatexError(ValueError):
    """The LaTeX is malformed, or has a command that is not mathematical notation."""


def convert_to_text(source: str) -> str:
    r"""Return `source` as plain text, with the brackets that a single line needs.

    >>> convert_to_text(r"\operatorname{Gamma}\!\left(\frac{a + 1}{2}, \hat{\sigma}^{-2}\right)")
    'Gamma((a + 1)/2, sigma_hat^(-2))'

    Raises `UnsupportedLatexError` unless `source` is balanced and all of its commands are known.
    """
    tokens = deque(_TOKEN.findall(source))
    return " ".join(_convert_sequence(tokens, None, 0).split())


def _convert_sequence(tokens: deque[str], terminator: str | None, depth: int) -> str:
    """Consume `tokens` through `terminator`, or to the end if it is None."""
    converted = ""
    previous_was_command = False
    while tokens:
        if tokens[0] == terminator:
            tokens.popleft()
            return converted
        is_command = tokens[0].startswith("\\")
        item = _convert_item(tokens, depth)
        if (is_command or previous_was_command) and converted[-1:].isalnum() and item[:1].isalpha():
            converted += " "
        converted += item
        previous_was_command = is_command
    if terminator is not None:
        raise UnsupportedLatexError(f"Expected {terminator}, got the end of the formula.")
    return converted


def _convert_item(tokens: deque[str], depth: int) -> str:
    """Consume one character, group or command, with its arguments."""
    if depth > MAX_NESTING_DEPTH:
        raise UnsupportedLatexError(f"The nesting depth exceeds {MAX_NESTING_DEPTH}.")
    token = tokens.popleft()
    if token in _FORBIDDEN_TOKENS or (token == "^" and tokens and tokens[0] == "^"):  # TeX reads ^^5c as a backslash.
        raise UnsupportedLatexError(f"Unexpected {token}.")
    if token == "{":
        return _convert_sequence(tokens, "}", depth + 1)
    if token in ("^", "_"):
        return token + _parenthesize_operand(_convert_argument(tokens, depth))
    if token.startswith("\\"):
        return _convert_command(token[1:], tokens, depth)
    return token


def _convert_argument(tokens: deque[str], depth: int) -> str:
    while tokens and tokens[0].isspace():
        tokens.popleft()
    if not tokens:
        raise UnsupportedLatexError("Expected an argument, got the end of the formula.")
    return _convert_item(tokens, depth + 1)


def _convert_command(name: str, tokens: deque[str], depth: int) -> str:
    if name in _FONTS or name in _TEXT_COMMANDS:
        return _convert_argument(tokens, depth)
    if name in _ACCENTS:
        return f"{_parenthesize_operand(_convert_argument(tokens, depth))}_{name}"
    if name in _FRACTIONS:
        numerator = _convert_argument(tokens, depth)
        denominator = _convert_argument(tokens, depth)
        quotient = f"{_parenthesize_operand(numerator)}/{_parenthesize_operand(denominator)}"
        following = next((token for token in tokens if not token.isspace()), ",")
        return quotient if following in (*",+-=<>)]}", r"\right") else f"({quotient})"
    if name == "binom":
        return f"binomial({_convert_argument(tokens, depth)}, {_convert_argument(tokens, depth)})"
    if name == "sqrt":
        if tokens and tokens[0] == "[":
            tokens.popleft()
            degree = _convert_sequence(tokens, "]", depth + 1)
            return f"root({_convert_argument(tokens, depth)}, {degree})"
        return f"sqrt({_convert_argument(tokens, depth)})"
    if name == "left":
        opening = _convert_argument(tokens, depth)
        content = _convert_sequence(tokens, r"\right", depth + 1).strip()
        closing = _convert_argument(tokens, depth)
        return opening.strip(".") + content + closing.strip(".")
    if name in _WORDS:
        return name
    return _SYMBOLS[name] if name in _SYMBOLS else _get_unicode_symbol(name)


def _parenthesize_operand(operand: str) -> str:
    operand = operand.strip()
    return operand if re.fullmatch(r"[\w.]+|\*|\([^()]*\)", operand) else f"({operand})"


@cache
def _load_unicode_symbols() -> dict[str, str]:
    """Return the commands that stand for one non-ASCII character, such as `\\approx`."""
    from pylatexenc.latex2text import get_default_latex_context_db  # Slow to load, and seldom needed.

    replacements = {spec.macroname: spec.simplify_repl for spec in get_default_latex_context_db().iter_macro_specs()}
    return {
        name: symbol
        for name, symbol in replacements.items()
        if isinstance(symbol, str) and len(symbol) == 1 and not symbol.isascii()
    }


def _get_unicode_symbol(name: str) -> str:
    symbols = _load_unicode_symbols()
    if name not in symbols:
        raise UnsupportedLatexError(f"Unknown command \\{name}.")
    return symbols[name]
