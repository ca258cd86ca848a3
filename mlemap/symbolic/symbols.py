"""Create symbols and normalize their names. A Greek letter has two spellings: σ and sigma are the same name."""

import re
import unicodedata
from collections.abc import Iterable

import sympy as sp

_SUBSCRIPT_PATTERN = re.compile("[₀-₎ₐ-ₜᵢ-ᵪⱼ]+")


def _build_greek_letter_names() -> dict[str, str]:
    """Return the Latin spelling of each Greek letter, as in {"σ": "sigma", "Σ": "Sigma"}."""
    lowercase_names = {}
    for code_point in range(ord("α"), ord("ω") + 1):
        letter = chr(code_point)
        unicode_name = unicodedata.name(letter).split()[-1].lower()
        lowercase_names[letter] = unicode_name.replace("lamda", "lambda")
    uppercase_names = {letter.upper(): name.title() for letter, name in lowercase_names.items()}
    return lowercase_names | uppercase_names


GREEK_LETTER_NAMES = _build_greek_letter_names()
# Both ς and σ spell "sigma". The later entry, σ, is kept.
_GREEK_LETTERS_BY_NAME = {name: letter for letter, name in GREEK_LETTER_NAMES.items()}
_TRANSLITERATION_TABLE = str.maketrans(GREEK_LETTER_NAMES)


def normalize_subscripts(text: str) -> str:
    """Return `text` with `xᵢ` as `x_i` and `xᵢ₋₁` as `x_{i−1}`. A subscript of digits alone needs no underscore."""

    def format_subscript(match: re.Match[str]) -> str:
        subscript = unicodedata.normalize("NFKC", match[0])
        if subscript.isdigit():
            return subscript
        if subscript.isalnum():
            return f"_{subscript}"
        return f"_{{{subscript}}}"

    return _SUBSCRIPT_PATTERN.sub(format_subscript, text)


def transliterate_greek(name: str) -> str:
    """Return `name` with its subscripts normalized and each Greek letter in its Latin spelling."""
    normalized = unicodedata.normalize("NFKC", normalize_subscripts(name))
    return normalized.translate(_TRANSLITERATION_TABLE)


def convert_to_greek(name: str) -> str:
    """Return the Greek letter that `name` spells, or `name` itself if it spells none."""
    return _GREEK_LETTERS_BY_NAME.get(name, name)


class GreekAliasDict[Value](dict[str, Value]):
    """A dictionary whose `[]` lookup accepts either spelling of a Greek letter in a key."""

    def __missing__(self, name: str) -> Value:
        for key, value in self.items():
            if transliterate_greek(key) == transliterate_greek(str(name)):
                return value
        raise KeyError(name)


def get_symbol_name(symbol: sp.Basic) -> str:
    """Return the name of a symbol, a matrix symbol or an undefined function, or the base name of an indexed entry."""
    if isinstance(symbol, sp.Indexed):
        return str(symbol.base.name)
    return str(symbol.name)


def generate_unique_name(name: str, reserved_names: Iterable[str]) -> str:
    """Return `name`, with `_0` appended until it differs from every one of `reserved_names` in either spelling.

    Derivations name their own symbols with this, so that none collides with a user's.

    >>> generate_unique_name("x_bar", ["x", "mu"]), generate_unique_name("mu_star", ["μ_star"])
    ('x_bar', 'mu_star_0')
    """
    reserved_spellings = set(map(transliterate_greek, reserved_names))
    while transliterate_greek(name) in reserved_spellings:
        name += "_0"
    return name


def create_index_symbol(name: str) -> sp.Symbol:
    """Return a positive integer symbol, for an index or a count."""
    return sp.Symbol(name, integer=True, positive=True)
