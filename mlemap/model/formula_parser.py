"""Parse the formulas of the model notation: arithmetic with indices, labels, lists, comparisons and `@`.

Whether a name is a scalar, a vector or a matrix is not known yet, so the nodes here are all scalars to SymPy.
`array_arguments` converts them.
"""

from string import ascii_lowercase

import sympy as sp

from mlemap.errors import TooLarge
from mlemap.model.dimensions import COLUMN_INDEX, ROW_INDEX, create_column_count, create_level_count
from mlemap.model.out_of_scope import LAG_MESSAGE
from mlemap.symbolic.array_nodes import Level
from mlemap.symbolic.limits import MAX_NESTING
from mlemap.symbolic.nodes import Dot, Indicator, Node
from mlemap.symbolic.parser import ExpressionParser
from mlemap.symbolic.printing import text
from mlemap.symbolic.symbols import create_index_symbol, get_symbol_name
from mlemap.symbolic.unevaluated import UnevaluatedAdd, UnevaluatedDiv, UnevaluatedMul

MAX_INDEX_COUNT = 2
MAX_LIST_LENGTH = 100
PI_MESSAGE = "pi is the number 3.14…, so a probability needs another name, such as phi"
_INDEX_LETTERS = frozenset(ascii_lowercase + "IJ")


class ArraySyntax(Node):
    """A typed form whose value is a vector or a matrix."""


class TypedList(ArraySyntax):
    """[a, b, …], whose items are scalars or the rows of a matrix."""

    def printed(self, printer: sp.StrPrinter, is_latex: bool) -> str:
        return f"[{', '.join(map(printer._print, self.args))}]"


class softmax(ArraySyntax):
    """softmax(vector)."""


class diag(ArraySyntax):
    """diag(vector)."""


class ReversedDot(Dot):
    """`W @ X[i]`, with the arguments of `X[i] @ W`. The two differ only if W is a matrix."""


_ARRAY_FUNCTIONS = {"softmax": softmax, "diag": diag}


class FormulaParser(ExpressionParser):
    """`model_names` are the transliterated names in all lines. They include `e` unless it is only a base of powers."""

    def __init__(self, source: str, spellings: dict[str, str], model_names: set[str]) -> None:
        super().__init__(source, spellings)
        self.model_names = model_names
        self._label_depth = 0

    def parse_atom(self) -> sp.Expr:
        if self.accept("["):
            return self._parse_list_items()
        if not self.accept("("):
            return super().parse_atom()
        inner = self.parse_expression()
        comparisons = self._parse_equality(inner) or self.parse_comparisons(inner)
        self.expect(")")
        return Indicator(*comparisons) if comparisons else inner

    def _parse_list_items(self) -> sp.Expr:
        items = self.parse_list(self.parse_expression)
        self.expect("]")
        if not 1 < len(items) <= MAX_LIST_LENGTH:
            self.raise_parse_error(f"a list needs from 2 to {MAX_LIST_LENGTH} entries; got {len(items)}")
        return TypedList(*items)

    def _parse_equality(self, left: sp.Expr) -> list[sp.Rel]:
        if self.peek() not in ("=", "!") or self.peek(1) != "=":
            return []
        relation_type = sp.Eq if self.accept("=", "!") == "=" else sp.Ne
        self.expect("=")
        if self.peek() in ("'", '"'):
            self.raise_parse_error("a comparison takes numbers; to give each text label a value, write a[g[i]]")
        return [relation_type(left, self.parse_expression(), evaluate=False)]

    def parse_call(self, name: str) -> sp.Expr:
        if function := _ARRAY_FUNCTIONS.get(name.lower()):
            return function(self.parse_expression())
        if name.lower() == "factorial":
            return sp.factorial(self.parse_expression(), evaluate=False)
        if name.lower() == "binomial":
            total = self.parse_expression()
            self.expect(",")
            return self._build_binomial(total, self.parse_expression())
        return super().parse_call(name)

    def _build_binomial(self, total: sp.Expr, count: sp.Expr) -> sp.Expr:
        """Return the binomial coefficient. Of two numbers it is written in factorials, whose size is limited."""
        if total.free_symbols or count.free_symbols:
            return sp.binomial(total, count, evaluate=False)
        factorials = [sp.factorial(part, evaluate=False) for part in (total, count, UnevaluatedAdd(total, -count))]
        return UnevaluatedDiv(factorials[0], UnevaluatedMul(*factorials[1:]))

    def is_exponential(self, exponent: sp.Expr) -> bool:
        if "e" in self.model_names:
            return False
        if not super().is_exponential(exponent):
            self.raise_parse_error(
                f"e may be Euler's number or a name; write exp({text(exponent)}), or use another name"
            )
        return True

    def resolve_symbol(self, name: str) -> sp.Expr:
        if name in (ROW_INDEX.name, COLUMN_INDEX.name):
            self.raise_parse_error(f"{name} is an index, and is allowed only in brackets, as in x[{name}]")
        return super().resolve_symbol(name)

    def parse_indexed(self, name: str) -> sp.Expr:
        indices = self.parse_list(self.parse_index)
        if len(indices) > MAX_INDEX_COUNT:
            self.raise_parse_error(f"a name may have {MAX_INDEX_COUNT} indices, but {name} has {len(indices)}")
        if self.peek() == "]" and self.peek(1) == "[":
            self.raise_parse_error(f"two indices share one pair of brackets, as in {name}[i, j]")
        return sp.IndexedBase(name, real=True)[*indices]

    def parse_index(self) -> sp.Expr:
        """Parse a letter, or a label such as `g[i]`."""
        if self.peek(1) == "[" and self.peek()[:1].isalpha():
            return self._parse_label()
        if self.peek() not in _INDEX_LETTERS:
            self.raise_unexpected_token("a lower-case letter as an index, or a column of labels such as g[i]")
        letter = self.accept(self.peek()).lower()
        if self.peek() in ("+", "-"):
            self.raise_parse_error(LAG_MESSAGE)
        return create_index_symbol(letter)

    def _parse_label(self) -> sp.Expr:
        self._label_depth += 1
        if self._label_depth > MAX_NESTING:
            raise TooLarge(f"The expression is too large to handle: it nests more than {MAX_NESTING} deep.")
        label = self.parse_atom()
        self._label_depth -= 1
        return Level(label, create_level_count(get_symbol_name(label)))

    def build_dot_product(self, left: sp.Expr, right: sp.Expr) -> sp.Expr:
        is_reversed = not isinstance(left, sp.Indexed)
        row, vector = (right, left) if is_reversed else (left, right)
        is_row = isinstance(row, sp.Indexed) and len(row.indices) == 1 and row.indices[0].is_Symbol
        if not (is_row and isinstance(vector, sp.Symbol)):
            self.raise_parse_error("the operands of @ must be a matrix row and a name, as in X[i] @ w")
        dot_type = ReversedDot if is_reversed else Dot
        return dot_type(row, sp.IndexedBase(vector.name, real=True), create_column_count(get_symbol_name(row)))
