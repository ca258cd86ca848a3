"""Typeset a user's LaTeX as MathML, which browsers show without a script or a download."""

import re
from collections import defaultdict
from collections.abc import Iterable
from html import escape, unescape
from typing import NamedTuple
from xml.etree.ElementTree import Element, tostring

from latex2mathml.converter import convert_to_element

from mlemap.notes.extraction.delimiters import DISPLAY_ENVIRONMENTS
from mlemap.notes.source_map import Location, MappedText

MAX_CHARACTERS = 10_000

# Anything else, such as href, style or a colour, would let the notes link, restyle the page or imitate a verdict.
_ALLOWED_ATTRIBUTES = {"class", "display", "displaystyle", "scriptlevel", "mathvariant", "columnalign", "width"}
_ALLOWED_ATTRIBUTES |= {"stretchy", "fence", "form", "accent", "minsize", "maxsize", "linethickness", "movablelimits"}
_SIGN_NAMES = r"propto|[lg]eq?(?:slant)?|approx|equiv|triangleq|implies|iff|to|(?:[Ll]ong)?(?:[Ll]eft)?[Rr]ightarrow"
_SIGN = re.compile(rf":=|[=<>≤≥∝≈⇒]|\\(?:{_SIGN_NAMES})(?![A-Za-z])")
_LAYOUT = rf"\\(begin|end)\s*\{{(?:{'|'.join(sorted(DISPLAY_ENVIRONMENTS))})\*?\}}(?:\{{\d+\}})?"
# What latex2mathml lacks, and what replaces it.
_REPLACEMENTS = [
    (r"\\label\s*\{[^{}]*\}|\\(?:nonumber|notag|ensuremath|qedhere|nolimits|mathop)(?![A-Za-z])", ""),
    (r"\\(?:eq)?ref\s*\{[^{}]*\}", r"\\text{(ref)}"),
    (r"\\tag\*?\s*\{([^{}]*)\}", r"\\qquad\\text{(\1)}"),
    (r"\\(?:short)?intertext(?![A-Za-z])", r"\\text"),
    (r"\\operatorname\*", r"\\operatorname"),
    (r"(?<=\{)arg(?:\\[,; ]|\s)*(?=max|min)", "arg"),
    (r"\\sim(?![A-Za-z])", r"\\;∼\\;"),
    (r"\\arg(max|min)?(?![A-Za-z])", r"\\operatorname{arg\1}"),
    (r"(?<!\\)\\\n", r"\\ "),
]
_EQNARRAY_SIGN = re.compile(r"&([^&\n]{1,50})&")  # The middle column, as in &=&.
_FUNCTION_NAME = re.compile(r"log|ln|exp|det|sin|cos|tanh?|max|min|arg\w*")


class SignMark(NamedTuple):
    """The relation at `location` is drawn in the colour of `verdict`, with `number` above it."""

    location: Location
    verdict: str
    number: int


def convert_to_mathml(content: MappedText, is_display: bool, marks: Iterable[SignMark] = ()) -> str:
    """Return `content` as a ``math`` element, or as escaped code if it cannot be converted."""
    latex = content.text
    fallback = f"<code>{escape(latex.strip())}</code>"
    if len(latex) > MAX_CHARACTERS or re.search(r"\\(?:class|def|\w*newcommand)(?![A-Za-z])", latex):
        return fallback
    marked = _normalize_latex(_mark_signs(content, marks))
    try:
        math = convert_to_element(marked, display="block" if is_display else "inline")
        for element in math.iter():
            _sanitize_element(element)
        return tostring(math, encoding="unicode", short_empty_elements=False)
    except Exception:  # latex2mathml's errors have no base class of their own.
        return fallback


def _mark_signs(content: MappedText, marks: Iterable[SignMark]) -> str:
    marks_by_location: dict[Location, list[SignMark]] = defaultdict(list)  # A macro may produce several signs.
    for mark in marks:
        marks_by_location[mark.location].append(mark)

    def mark_sign(sign: re.Match[str]) -> str:
        remaining_marks = marks_by_location[content.get_location(sign.start())]
        if not remaining_marks:
            return sign[0]
        mark = remaining_marks.pop(0)
        return rf"\class{{{mark.verdict}}}{{\overset{{{mark.number}}}{{{sign[0]}}}}}"

    return _SIGN.sub(mark_sign, content.text)


def _normalize_latex(latex: str) -> str:
    """Rewrite each layout as ``split``, which latex2mathml sets as a table without equation numbers."""
    for pattern, replacement in _REPLACEMENTS:
        latex = re.sub(pattern, replacement, latex)
    if "eqnarray" in latex:
        latex = _EQNARRAY_SIGN.sub(r"&\1 ", latex)
    if re.search(rf"\\left\s*\\?[{{(\[]\s*{_LAYOUT}", latex):  # Rows behind a brace stay a table of their own.
        return re.sub(_LAYOUT, r"\\\1{split}", latex)
    latex = re.sub(_LAYOUT, " ", latex).strip().removesuffix("\\\\")
    return rf"\begin{{split}}{latex}\end{{split}}" if "\\\\" in latex or "&" in latex else latex


def _sanitize_element(element: Element) -> None:
    """latex2mathml leaves character references in its text, and relies on a serializer that escapes nothing."""
    element.attrib = {name: value for name, value in element.attrib.items() if name in _ALLOWED_ATTRIBUTES}
    if element.text:
        element.text = unescape(element.text)
        if _FUNCTION_NAME.fullmatch(element.text):
            element.set("class", "function")
