"""markdown-it with the extensions of MyST and MkDocs, and with rules that keep formulas whole."""

import re
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, lheading
from markdown_it.rules_inline import StateInline
from mdit_py_plugins.admon import admon_plugin
from mdit_py_plugins.colon_fence import colon_fence_plugin
from mdit_py_plugins.front_matter import front_matter_plugin
from mdit_py_plugins.myst_blocks import myst_block_plugin
from mdit_py_plugins.myst_role import myst_role_plugin

from mlemap.notes.extraction.delimiters import OPENER, FormulaScanner

MAX_NESTING = 60  # markdown-it drops what lies deeper. A list takes two levels.

_CODE_SPAN_OR_OPENER = re.compile(rf"(?<!`)(`{{1,3}})[^`\n]{{1,500}}\1|<!--[^<>\n]*-->|{OPENER.pattern}")
_DISPLAY_OPENER = re.compile(r"\$\$|\\\[|\\begin")


@cache
def get_parser() -> MarkdownIt:
    """Return a parser that leaves inline content unparsed, so that its source can be found first."""
    parser = MarkdownIt("commonmark", {"maxNesting": MAX_NESTING}).enable("table")
    for plugin in (front_matter_plugin, colon_fence_plugin, admon_plugin, myst_block_plugin, myst_role_plugin):
        parser.use(plugin)
    parser.disable(["inline", "text_join", "reference", "lheading"])
    parser.block.ruler.before("paragraph", "math_paragraph", _parse_paragraph)
    parser.inline.ruler.before("escape", "formula", _parse_formula)
    return parser


def _get_scanner(state: StateBlock | StateInline) -> FormulaScanner:
    scanners = state.env.setdefault("scanners", {})
    if state.src not in scanners:
        scanners[state.src] = FormulaScanner(state.src)
    return scanners[state.src]


def _parse_paragraph(state: StateBlock, start_line: int, end_line: int, silent: bool) -> bool:
    """Parse a paragraph or an underlined heading. No line inside a formula, such as "- b" or "=", starts a block."""
    terminators = state.md.block.ruler.getRules("paragraph")
    parent_type = state.parentType
    state.parentType = "paragraph"
    line = _find_line_after_formulas(state, start_line)
    while line < state.lineMax and not state.isEmpty(line):
        is_indented = state.sCount[line] - state.blkIndent > 3
        if line == start_line + 1 and _is_underline(state, line) and lheading(state, start_line, line + 1, silent):
            state.parentType = parent_type
            return True
        is_continuation = is_indented or state.sCount[line] < 0
        if not is_continuation and any(terminates(state, line, state.lineMax, True) for terminates in terminators):
            break
        line = _find_line_after_formulas(state, line)
    state.parentType = parent_type
    state.line = line
    state.push("paragraph_open", "p", 1).map = [start_line, line]
    inline = state.push("inline", "", 0)
    inline.content = state.getLines(start_line, line, state.blkIndent, False).strip()
    inline.map = [start_line, line]
    state.push("paragraph_close", "p", -1)
    return True


def _is_underline(state: StateBlock, line: int) -> bool:
    """Dashes under a display are a rule, and a single "=" is a relation that was pasted from a rendered page."""
    if _DISPLAY_OPENER.search(state.src, state.bMarks[line - 1], state.eMarks[line - 1]):
        return False
    return state.src.startswith(("==", "--"), state.bMarks[line] + state.tShift[line])


def _find_line_after_formulas(state: StateBlock, line: int) -> int:
    """Return the first line after `line` that does not begin inside a formula."""
    scanner = _get_scanner(state)
    offset = state.bMarks[line] + state.tShift[line]
    while match := _CODE_SPAN_OR_OPENER.search(state.src, offset, state.eMarks[line]):
        formula = scanner.match_formula(match.start())
        offset = match.end()
        # A lone dollar sign may be a price, so it does not join the items of a list.
        if formula and (
            formula.is_display or formula.resume <= state.eMarks[line] or r"\begin" in state.src[offset : formula.end]
        ):
            offset = formula.resume
        while offset > state.eMarks[line] and line + 1 < state.lineMax:
            line += 1
    return line + 1


def _parse_formula(state: StateInline, silent: bool) -> bool:
    """Push a "formula" token, whose `meta` has the `Formula` and the offset of its opener, or "unclosed_display"."""
    opener = OPENER.match(state.src, state.pos)
    if opener is None:
        return False
    scanner = _get_scanner(state)
    formula = scanner.match_formula(state.pos)
    if formula and formula.resume <= state.posMax:
        token_type, resume = "formula", formula.resume
    elif scanner.is_unclosed_display(state.pos):
        token_type, resume = "unclosed_display", opener.end()
    else:
        return False
    if not silent:
        state.push(token_type, "", 0).meta = {"formula": formula, "offset": state.pos}
    state.pos = resume
    return True
