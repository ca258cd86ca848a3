"""Convert the inline markup of the package's NumPy-style docstrings to reStructuredText."""

import re

from sphinx.application import Sphinx

BEFORE_NAPOLEON = 400  # Sphinx calls handlers in order of priority, and the default is 500.


def escape_markup(app: Sphinx, what: str, name: str, documented: object, options: object, lines: list[str]) -> None:
    """Single or double backticks mark code. Outside code and examples, a bar, a star or a backslash is mathematics."""
    in_example = False
    for index, line in enumerate(lines):
        in_example = line.startswith(">>>") or (in_example and bool(line))
        if not in_example:
            lines[index] = re.sub(r"(?P<markup>``.+?``|:\w+:`[^`]+`)|`[^`]+`|[|*\\]", _escape_match, line)


def _escape_match(match: re.Match[str]) -> str:
    if match["markup"]:
        return match[0]
    return f"`{match[0]}`" if match[0].startswith("`") else f"\\{match[0]}"


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("autodoc-process-docstring", escape_markup, priority=BEFORE_NAPOLEON)
    return {"parallel_read_safe": True}
