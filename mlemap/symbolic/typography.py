"""Rewrite the typography of word processors, PDF files and other keyboards in plain characters.

Superscripts and fractions are rewritten before Unicode normalization, which would turn `xⁿ` into the name `xn`.
"""

import re
import unicodedata

from mlemap.symbolic.symbols import normalize_subscripts

_PLAIN_CHARACTERS = str.maketrans(
    dict.fromkeys("−–—‐", "-")
    | dict.fromkeys("×·⋅∙∗", "*")
    | dict.fromkeys("÷∕", "/")
    | dict.fromkeys("\ufeff\u200b", "")
    | {"∼": "~", "≤": "<=", "⩽": "<=", "≥": ">=", "⩾": ">=", "∞": "oo", "ˆ": "^", "\r": "\n"}
)
_SUPERSCRIPTS = re.compile("[⁰¹²³⁴-⁹⁺⁻⁽⁾ᵃᵇᶜᵈᵉᶠᵍʰⁱʲᵏˡᵐⁿᵒᵖʳˢᵗᵘᵛʷˣʸᶻᴬᴮᴰᴱᴳᴴᴵᴶᴷᴸᴹᴺᴼᴾᴿᵁⱽᵂᵅᵝᵞᵟᶿᵠᵡ]+")
_SUPERSCRIPT_TRANSPOSE = "ᵀ"
_IMPLICIT_PRODUCT_IN_EXPONENT = re.compile(r"(?<=\w)(?=[^\W\d])")
_FRACTION = re.compile(r"(?P<whole>(?<![\w.])[0-9]+ ?)?(?P<fraction>[¼-¾⅐-⅞])(?P<factor>(?= *[\w(|]))?")
_BRACED_SUBSCRIPT = re.compile(r"(?<=\w)_\{ *(\w+) *\}")
_BRACED_EXPONENT = re.compile(r"\^\{([^{}]+)\}")
_PI_BEFORE_GREEK_LETTER = re.compile(r"(?<![^\W\d])π(?=[α-ω](?![^\W\d_]))")


def normalize_typography(source: str) -> str:
    """Return `source` in plain characters. Radical signs and Greek letters are left to the parser.

    >>> normalize_typography("½ σ⁻² × xᵢⁿ")
    '(1/2)* σ^(-2) * x_i^(n)'
    """
    source = source.replace(_SUPERSCRIPT_TRANSPOSE, "'")
    source = _SUPERSCRIPTS.sub(_format_exponent, source)
    source = _FRACTION.sub(_format_fraction, source)
    source = unicodedata.normalize("NFKC", normalize_subscripts(source)).translate(_PLAIN_CHARACTERS)
    source = _BRACED_SUBSCRIPT.sub(r"_\1", source)
    source = _BRACED_EXPONENT.sub(r"^(\1)", source)
    return _PI_BEFORE_GREEK_LETTER.sub("π ", source)


def _format_exponent(superscripts: re.Match[str]) -> str:
    exponent = unicodedata.normalize("NFKC", superscripts[0])
    return f"^({_IMPLICIT_PRODUCT_IN_EXPONENT.sub('*', exponent)})"


def _format_fraction(match: re.Match[str]) -> str:
    value = unicodedata.normalize("NFKC", match["fraction"]).replace("\N{FRACTION SLASH}", "/")
    if match["whole"]:
        value = f"{match['whole'].strip()} + {value}"
    if match["factor"] is None:
        return f"({value})"
    return f"({value})*"
