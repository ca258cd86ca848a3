"""Print an expression as LaTeX or as plain text.

Unevaluated operations print in the order in which they were written, and SymPy's own in conventional order.

- `ordering`: converts SymPy's sums, products and powers to unevaluated operations in conventional order.
- `base`: dispatch and bracket placement, which both printers share.
- `latex_printer`, `text_printer`: one `_print_<class name>` method for each type of node.
- `random_printing`: the methods of both printers for expectations, divergences and facts about random symbols.

Importing this package also makes `str(node)` and `sympy.latex(node)` use these printers.
"""

import sympy as sp

from mlemap.symbolic.nodes import register_formatters
from mlemap.symbolic.printing.latex_printer import LatexFormulaPrinter
from mlemap.symbolic.printing.text_printer import TextFormulaPrinter


def latex(expr: sp.Basic | float) -> str:
    r"""Format an expression as LaTeX.

    Parameters
    ----------
    expr
        A SymPy expression or relation, such as a line of a derivation.

    Returns
    -------
    str
        The LaTeX source, without math delimiters.

    Examples
    --------
    >>> w, sigma = sp.symbols("w sigma")
    >>> print(latex(w**2 / (2 * sigma**2)))
    \frac{w^{2}}{2 \sigma^{2}}
    """
    return str(LatexFormulaPrinter().doprint(expr))


def text(expr: sp.Basic | float) -> str:
    """Format an expression as plain text.

    Parameters
    ----------
    expr
        A SymPy expression or relation, such as a line of a derivation.

    Returns
    -------
    str
        The expression in the syntax of typed lines.

    Examples
    --------
    >>> w, sigma = sp.symbols("w sigma")
    >>> text(w**2 / (2 * sigma**2))
    'w^2/(2*sigma^2)'
    """
    return str(TextFormulaPrinter().doprint(expr))


register_formatters(latex=latex, text=text)
