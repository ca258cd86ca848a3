"""Estimate the typeset width of a LaTeX formula, for line breaking."""

import re

# Each pattern, and plain text of about the same width.
_REPLACEMENTS = [
    (r"\\operatorname\*\{arg\\,(max|min)\}", "argmaxx"),
    (r"\\(sum|prod)_\{[^{}]*\}\^\{[^{}]*\}", "SSS"),
    (r"\\(left|right|displaystyle|operatorname|mathrm|text|hat|bar|begin\{\w+\}|end\{\w+\})|\\[,!]", ""),
    (r"\\(log|exp|max|min|lim)", r"\1"),
    (r"\\(?!frac)[a-zA-Z]+", "x"),
]
_INNERMOST_FRACTION = re.compile(r"\\frac\{([^{}]*)\}\{([^{}]*)\}")
_INNERMOST_GROUP = re.compile(r"(?<!frac)(?<!\})\{([^{}]*)\}")
_OPERATOR_PADDING = 1.3  # In characters, around each +, - and =.
_SCRIPT_WIDTH_REDUCTION = 0.3  # In characters, for each subscript and superscript.


def estimate_width(formula: str) -> int:
    """Return the width of the widest row of `formula`, in characters."""
    for pattern, replacement in _REPLACEMENTS:
        formula = re.sub(pattern, replacement, formula)
    while True:
        formula, replacement_count = _INNERMOST_FRACTION.subn(_flatten_fraction, formula)
        if not replacement_count:
            formula, replacement_count = _INNERMOST_GROUP.subn(r"\1", formula)
        if not replacement_count:
            break
    rows = formula.replace(r"\frac", "").split(r"\\")
    return max(map(_estimate_row_width, rows))


def _flatten_fraction(match: re.Match[str]) -> str:
    """Return the wider of the numerator and the denominator, with one character of padding."""
    return max(match.groups(), key=_estimate_row_width) + "x"


def _estimate_row_width(row: str) -> int:
    character_count = len(re.sub(r"[\s{}^_]", "", row))
    operator_count = len(re.findall("[-+=]", row))
    script_count = len(re.findall("[_^]", row))
    return round(character_count + _OPERATOR_PADDING * operator_count - _SCRIPT_WIDTH_REDUCTION * script_count)
