"""Markup that could make a document reader quadratic."""

# Each is repeated to make a document. Most open something that is never closed.
REPEATED_UNITS = [
    "Let $x$ be so.\n\n$$a = b$$\n\n.. math:: a\n\n",
    *["$$a$$ ", "$1 ", "\\[\n", "\\begin{align}\n", "\\begin{e}$x$", "{", "\\def\\a{", "\\def\\a#1.{}\\a ", "\\url{"],
    *["> ", "- a\n", "<!-- ", "`` ` ", "```{note}\n", ".. note:: ", "\\iffalse ", "\\text{$", " ", "\n", "x", "\\frac"],
    *["\\def\\a#1{#1#1}$\\a\\a$ ", "\\section{", "\\ensuremath{", "\\label[", "% x\n", "[", "|a|\n|-|\n", ":math:`a` "],
]
