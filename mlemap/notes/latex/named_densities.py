"""Parse a density that is written with the name of its family, such as N(x | μ, σ²) or Dir(θ; α)."""

from collections.abc import Sequence

import sympy as sp
from sympy.core.symbol import Str

from mlemap.model.families import FAMILIES, AnyFamily
from mlemap.model.vector_families import CATEGORICAL, INVERSE_WISHART, WISHART
from mlemap.notes import conventions
from mlemap.notes.densities import Density, find_density_family, get_argument_ranks
from mlemap.notes.expressions import get_stem
from mlemap.notes.latex.arithmetic import ExpressionParser
from mlemap.notes.latex.quantities import has_conditioning_bar, parse_quantities
from mlemap.notes.latex.tokens import Kind, Style, Token
from mlemap.notes.nodes import UNSTATED, MatrixLiteral, VectorLiteral
from mlemap.symbolic.nodes import ElementSet
from mlemap.symbolic.traversal import get_free_names


def parse_named_density(parser: ExpressionParser, name: Token, bracket_texts: Sequence[str]) -> Density | None:
    """Parse the bracket after `name`, if that names a family. `bracket_texts` are the bracket's top-level tokens."""
    is_conditional = has_conditioning_bar(bracket_texts)
    family = _find_family(name, is_conditional, is_list="," in bracket_texts)
    if family is None:
        return None
    ranks = get_argument_ranks(family)
    outcomes, arguments = parse_quantities(parser)
    if not is_conditional:
        has_outcome = len(outcomes) == len(ranks) + 1 and not family.discrete and family.event_rank == 0
        outcomes, arguments = (outcomes[:1], outcomes[1:]) if has_outcome else ([UNSTATED], outcomes)
    if family.event_rank == 1 and outcomes != [UNSTATED]:
        outcomes = [_build_vector(outcomes)]
    if ranks[-1] == 1 and len(arguments) >= len(ranks):
        arguments = [*arguments[: len(ranks) - 1], _build_vector(arguments[len(ranks) - 1 :])]
    if len(outcomes) != 1 or len(arguments) != len(ranks):
        parser.raise_error(f"{name.text}(…) needs its variable, a bar and {len(ranks)} arguments")
    if family is CATEGORICAL and get_free_names(outcomes[0]) & parser.usage.subscripted_names and outcomes[0].is_Symbol:
        parser.raise_error("a categorical density is known for a label, but not for a one-hot vector")
    return Density(Str(family.name), *outcomes, *_order_arguments(family, arguments))


def _find_family(name: Token, is_conditional: bool, is_list: bool) -> AnyFamily | None:
    """A single letter names a family only if the bracket cannot be an ordinary function's or a factor."""
    is_calligraphic = name.style is Style.CALLIGRAPHIC
    if name.text in ("N", "Gamma") and not (is_conditional or is_list):
        return None
    if name.kind is Kind.WORD:
        is_function = name.text.lower() in ("gamma", "logistic") and not (is_conditional or is_list)
        return None if is_function else find_density_family(name.text)
    is_family = name.text in ("N", "Gamma") or (name.text == "U" and is_conditional)
    return find_density_family(name.text) if is_family or (is_calligraphic and name.text in ("U", "W")) else None


def _build_vector(items: list[sp.Expr]) -> sp.Expr:
    if len(items) > 1:
        return MatrixLiteral(*map(sp.Tuple, items))
    return VectorLiteral(*items[0].args) if isinstance(items[0], ElementSet) else items[0]


def _order_arguments(family: AnyFamily, arguments: list[sp.Expr]) -> list[sp.Expr]:
    """Return `arguments` in the order that `Density` takes. Authors differ, but their letters tell which is which."""
    letters = [set(map(get_stem, get_free_names(argument))) for argument in arguments]
    if family in (WISHART, INVERSE_WISHART) and not letters[0].isdisjoint(conventions.SCALE_MATRIX_LETTERS):
        return arguments[::-1]
    if (
        family is FAMILIES["Binomial"]
        and not letters[0].isdisjoint(conventions.SUCCESS_PROBABILITY_LETTERS)
        and letters[1].isdisjoint(conventions.SUCCESS_PROBABILITY_LETTERS)
    ):
        return arguments[::-1]
    return arguments
