"""The table of supported mathematical functions, which the parsers, evaluators and code generators all read.

To support a new function, add one record to `FUNCTIONS`. If SymPy has no class for it, first define one in `nodes`,
with its derivative. A back end may replace an implementation to apply its own rule for 0·log 0, overflow or
cancellation. Implementations are given by name, so that importing this module loads neither NumPy nor SciPy.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, partial, reduce
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import sympy as sp

from mlemap.symbolic.nodes import sigmoid
from mlemap.symbolic.powers import ExpensivePower
from mlemap.symbolic.special_functions import Phi, log10
from mlemap.symbolic.unevaluated import UnevaluatedPow, build_unevaluated_log

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

type NumpyValue = NDArray[np.float64] | np.float64  # A ufunc returns a scalar for scalar arguments.
type NumpyFunction = Callable[..., NumpyValue]
type ExpressionBuilder = Callable[..., sp.Expr]


class Grammar(Enum):
    """The parsers that accept a function's typed names."""

    EXPRESSION = auto()  # Every parser, including that of the model notation. The function takes one argument.
    DERIVATION = auto()  # Only the parser of derivation lines.


@dataclass(frozen=True)
class FunctionDefinition:
    """The syntax and the implementations of one function. An implementation that does not exist is None.

    Attributes
    ----------
    sympy_class
        The class of the function's nodes.
    typed_names
        The names that call it in typed text. Empty if it only arises from LaTeX, SymPy input or a derivation step.
    grammar
        The parsers that accept `typed_names`.
    reserves_names
        Whether a typed name without parentheses is an error. If not, it is an ordinary symbol.
    latex_commands, latex_operators
        Its names in notes: LaTeX's own commands, and the names that need ``\\operatorname``. It takes one argument
        there, unless it `is_variadic`.
    constructor
        Builds the node for a typed call, if `sympy_class(*arguments, evaluate=False)` does not.
    rewrite
        Builds an equal expression in simpler functions from the arguments. The normal form applies it.
    mpmath
        The name of its method in an mpmath context.
    numpy
        Its elementwise implementation, as `module:attribute`.
    javascript
        The name of its implementation in a live figure: a member of `Math`, or a function that live.js supplies.
    is_variadic
        Whether it takes any number of arguments. Then `numpy` takes two, and is folded over them.
    """

    sympy_class: type[sp.Expr]
    typed_names: tuple[str, ...] = ()
    grammar: Grammar = Grammar.DERIVATION
    reserves_names: bool = True
    latex_commands: tuple[str, ...] = ()
    latex_operators: tuple[str, ...] = ()
    constructor: ExpressionBuilder | None = None
    rewrite: ExpressionBuilder | None = None
    mpmath: str | None = None
    numpy: str | None = None
    javascript: str | None = None
    is_variadic: bool = False

    def build_call(self, *arguments: sp.Expr) -> sp.Expr:
        """Return the unevaluated node for a call with `arguments`."""
        if self.constructor is not None:
            return self.constructor(*arguments)
        return self.sympy_class(*arguments, evaluate=False)


_build_gamma = partial(sp.gamma, evaluate=False)  # SymPy would expand Γ(10⁹) into an integer.

FUNCTIONS = (
    FunctionDefinition(
        sp.exp,
        typed_names=("exp",),
        grammar=Grammar.EXPRESSION,
        latex_commands=("exp",),
        mpmath="exp",
        numpy="numpy:exp",
        javascript="Math.exp",
    ),
    FunctionDefinition(
        sp.log,
        typed_names=("log", "ln"),
        grammar=Grammar.EXPRESSION,
        latex_commands=("log", "ln"),
        mpmath="log",
        numpy="numpy:log",
        javascript="Math.log",
    ),
    # Only a line as it was written contains this node, which evaluates to a quotient of logs.
    FunctionDefinition(
        log10,
        typed_names=("log10",),
        grammar=Grammar.EXPRESSION,
        reserves_names=False,
    ),
    # SymPy represents a square root as a power. Its JavaScript printer treats powers as operators.
    FunctionDefinition(
        sp.Pow,
        typed_names=("sqrt",),
        grammar=Grammar.EXPRESSION,
        constructor=lambda radicand: UnevaluatedPow(radicand, sp.S.Half),
        mpmath="power",
        numpy="numpy:power",
    ),
    FunctionDefinition(ExpensivePower, mpmath="power", numpy="numpy:power"),
    FunctionDefinition(
        sp.Abs,
        typed_names=("abs",),
        grammar=Grammar.EXPRESSION,
        mpmath="fabs",
        numpy="numpy:abs",
        javascript="Math.abs",
    ),
    FunctionDefinition(
        sp.sign,
        typed_names=("sign",),
        latex_operators=("sign", "sgn"),
        mpmath="sign",
        numpy="numpy:sign",
        javascript="Math.sign",
    ),
    FunctionDefinition(
        sp.Max,
        typed_names=("max",),
        latex_commands=("max",),
        numpy="numpy:maximum",
        javascript="Math.max",
        is_variadic=True,
    ),
    FunctionDefinition(
        sp.Min,
        typed_names=("min",),
        latex_commands=("min",),
        numpy="numpy:minimum",
        javascript="Math.min",
        is_variadic=True,
    ),
    FunctionDefinition(
        sp.sin,
        typed_names=("sin",),
        grammar=Grammar.EXPRESSION,
        reserves_names=False,
        latex_commands=("sin",),
        mpmath="sin",
        numpy="numpy:sin",
        javascript="Math.sin",
    ),
    FunctionDefinition(
        sp.cos,
        typed_names=("cos",),
        grammar=Grammar.EXPRESSION,
        reserves_names=False,
        latex_commands=("cos",),
        mpmath="cos",
        numpy="numpy:cos",
        javascript="Math.cos",
    ),
    FunctionDefinition(sp.tan, latex_commands=("tan",), mpmath="tan", numpy="numpy:tan", javascript="Math.tan"),
    FunctionDefinition(
        sp.atan,
        typed_names=("atan", "arctan"),
        grammar=Grammar.EXPRESSION,
        reserves_names=False,
        latex_commands=("arctan",),
        mpmath="atan",
        numpy="numpy:arctan",
        javascript="Math.atan",
    ),
    FunctionDefinition(
        sp.cosh,
        typed_names=("cosh",),
        grammar=Grammar.EXPRESSION,
        latex_commands=("cosh",),
        rewrite=lambda z: (sp.exp(z) + sp.exp(-z)) / 2,
        mpmath="cosh",
        numpy="numpy:cosh",
        javascript="Math.cosh",
    ),
    FunctionDefinition(
        sp.sinh,
        latex_commands=("sinh",),
        rewrite=lambda z: (sp.exp(z) - sp.exp(-z)) / 2,
        mpmath="sinh",
        numpy="numpy:sinh",
        javascript="Math.sinh",
    ),
    FunctionDefinition(
        sp.tanh,
        typed_names=("tanh",),
        grammar=Grammar.EXPRESSION,
        reserves_names=False,
        latex_commands=("tanh",),
        rewrite=lambda z: 1 - 2 / (1 + sp.exp(2 * z)),
        mpmath="tanh",
        numpy="numpy:tanh",
        javascript="Math.tanh",
    ),
    FunctionDefinition(
        sigmoid,
        typed_names=("sigmoid",),
        grammar=Grammar.EXPRESSION,
        latex_operators=("sigmoid",),
        rewrite=lambda z: 1 / (1 + sp.exp(-z)),
        mpmath="sigmoid",
        numpy="scipy.special:expit",
    ),
    # Live figures rewrite gamma, factorial, binomial and beta in loggamma, so they need no JavaScript of their own.
    FunctionDefinition(
        sp.gamma,
        typed_names=("gamma",),
        grammar=Grammar.EXPRESSION,
        mpmath="gamma",
        numpy="scipy.special:gamma",
    ),
    FunctionDefinition(
        sp.loggamma,
        rewrite=lambda a: build_unevaluated_log(_build_gamma(a)),
        mpmath="loggamma",
        numpy="scipy.special:gammaln",
        javascript="loggamma",
    ),
    FunctionDefinition(sp.polygamma, typed_names=("polygamma",), mpmath="psi", numpy=f"{__name__}:evaluate_polygamma"),
    FunctionDefinition(
        sp.factorial,
        typed_names=("factorial",),
        rewrite=lambda k: _build_gamma(k + 1),
        mpmath="factorial",
        numpy="scipy.special:factorial",
    ),
    FunctionDefinition(
        sp.binomial,
        typed_names=("binomial",),
        rewrite=lambda n, k: _build_gamma(n + 1) / (_build_gamma(k + 1) * _build_gamma(n - k + 1)),
        mpmath="binomial",
        numpy="scipy.special:binom",
    ),
    FunctionDefinition(
        sp.beta,
        typed_names=("beta",),
        rewrite=lambda a, b: _build_gamma(a) * _build_gamma(b) / _build_gamma(a + b),
        mpmath="beta",
        numpy="scipy.special:beta",
    ),
    FunctionDefinition(
        sp.erf,
        typed_names=("erf",),
        grammar=Grammar.EXPRESSION,
        reserves_names=False,
        latex_operators=("erf",),
        rewrite=lambda z: 1 - sp.erfc(z, evaluate=False),
        mpmath="erf",
        numpy="scipy.special:erf",
        javascript="erf",
    ),
    FunctionDefinition(
        sp.erfc,
        typed_names=("erfc",),
        latex_operators=("erfc",),
        mpmath="erfc",
        numpy="scipy.special:erfc",
        javascript="erfc",
    ),
    FunctionDefinition(
        Phi,
        typed_names=("Phi",),
        grammar=Grammar.EXPRESSION,
        reserves_names=False,
        rewrite=lambda z: sp.erfc(-z / sp.sqrt(2)) / 2,
        mpmath="ncdf",
        numpy="scipy.special:ndtr",
        javascript="Phi",
    ),
)

# Views of the table.
REWRITES: Mapping[type, ExpressionBuilder] = {
    function.sympy_class: function.rewrite for function in FUNCTIONS if function.rewrite is not None
}
MPMATH_NAMES: Mapping[type, str] = {
    function.sympy_class: function.mpmath for function in FUNCTIONS if function.mpmath is not None
}
JAVASCRIPT_NAMES: Mapping[type, str] = {
    function.sympy_class: function.javascript for function in FUNCTIONS if function.javascript is not None
}

LATEX_COMMANDS = frozenset(command for function in FUNCTIONS for command in function.latex_commands)
LATEX_FUNCTIONS: Mapping[str, FunctionDefinition] = {
    name: function for function in FUNCTIONS for name in (*function.latex_commands, *function.latex_operators)
}


def get_typed_functions(grammar: Grammar) -> dict[str, FunctionDefinition]:
    """Return the functions whose `grammar` field is `grammar`, by typed name."""
    return {name: function for function in FUNCTIONS if function.grammar is grammar for name in function.typed_names}


@cache
def load_numpy_functions() -> Mapping[type, NumpyFunction]:
    """Import NumPy and SciPy, and return the implementation of each function by SymPy class."""
    implementations = {}
    for function in FUNCTIONS:
        if function.numpy is None:
            continue
        implementation = resolve_name(function.numpy)
        if function.is_variadic:
            implementation = fold_arguments(implementation)
        implementations[function.sympy_class] = implementation
    return implementations


def fold_arguments(binary_function: NumpyFunction) -> NumpyFunction:
    """Return a variadic function that applies `binary_function` to its arguments from left to right."""
    return lambda *arguments: reduce(binary_function, arguments)


def evaluate_polygamma(order: float, x: NumpyValue) -> NumpyValue:
    """Return the derivative of the digamma function of this `order`. SciPy's `polygamma` is several times slower."""
    from scipy import special

    if order == 0:
        return special.psi(x)
    return (-1) ** (order + 1) * math.factorial(int(order)) * special.zeta(order + 1, x)
