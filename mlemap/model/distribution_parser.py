"""Parse the right side of `~`: a family with its arguments, a product of such factors, or a mixture."""

from collections.abc import Callable
from typing import NamedTuple

import sympy as sp

from mlemap.model.factors import Factor, Mixture
from mlemap.model.families import ALL_FAMILIES, AnyFamily, build_unknown_family_error, find_family
from mlemap.model.formula_parser import PI_MESSAGE, FormulaParser
from mlemap.model.out_of_scope import R_FORMULA_MESSAGE
from mlemap.model.scales import FAMILIES_WITH_VARIANCE_KEYWORD, is_ambiguous_scale
from mlemap.symbolic.parser import END_OF_INPUT, EXPRESSION_FUNCTIONS
from mlemap.symbolic.printing import text
from mlemap.symbolic.unevaluated import evaluate_operations

# The family arguments that a keyword may set, each with the function that converts its value. None is the identity.
type _Conversions = dict[str, Callable[[sp.Expr], sp.Expr] | None]

_KEYWORD_ALIASES: dict[str, _Conversions] = {
    "var": {"sd": sp.sqrt},
    "variance": {"sd": sp.sqrt},
    "precision": {"sd": lambda precision: 1 / sp.sqrt(precision), "Sigma": lambda precision: 1 / precision},
    "sigma": {"sd": None, "scale": None},
    "scale": {"sd": None, "rate": lambda scale: 1 / scale, "S": None},
    "mean": {"mu": None},
    "loc": {"mu": None},
    "cov": {"Sigma": None},
    "covariance": {"Sigma": None},
    "p": {"theta": None},
}
# The scale of a HalfNormal is the standard deviation of the underlying normal distribution.
_HALF_NORMAL_KEYWORD_ALIASES: dict[str, _Conversions] = {
    **_KEYWORD_ALIASES,
    "sd": {"scale": None},
    "var": {"scale": sp.sqrt},
    "variance": {"scale": sp.sqrt},
}


class _Argument(NamedTuple):
    keyword: str | None
    value: sp.Expr


class _Term(NamedTuple):
    weights: list[sp.Expr]
    factors: list[Factor]


class DistributionParser(FormulaParser):
    def parse_distribution(self) -> list[Factor]:
        """Parse the rest of the line, and return the factors whose product is the density."""
        self._require_family()
        terms = [self._parse_term()]
        while self.accept("+"):
            terms.append(self._parse_term())
        if len(terms) == 1 and not terms[0].weights:
            self._require_same_domain(terms[0].factors)
            return terms[0].factors
        if len(terms) == 1 or any(not term.weights or len(term.factors) != 1 for term in terms):
            self.raise_parse_error(
                "each term of a mixture needs a weight and one family, as in p * A(…) + (1 - p) * B(…);"
                " a shift or a scale goes inside the parentheses"
            )
        components = [term.factors[0] for term in terms]
        self._require_same_domain(components)
        weights = [self.evaluate_formula(sp.Mul(*term.weights, evaluate=False)) for term in terms]
        if sp.pi in weights:
            self.raise_parse_error(PI_MESSAGE)
        if any(weight.is_negative for weight in weights):
            self.raise_parse_error("the weights of a mixture must not be negative")
        return [Mixture.from_components(weights, components)]

    def evaluate_formula(self, unevaluated: sp.Expr) -> sp.Expr:
        value = evaluate_operations(unevaluated)
        if not is_real_formula(value):
            self.raise_parse_error("an argument is not a real number")
        return value

    def _require_family(self) -> None:
        """Raise `ModelError` if the rest of the line has no call that could be a family's."""
        tokens = self.tokens[self.position :]
        if any(self._peek_family_name(offset) for offset in range(len(tokens))):
            return
        name = "".join(tokens[: self._count_name_tokens(0)])
        if not name:
            self.raise_unexpected_token("a family, such as Normal(0, 1)")
        if find_family(name, ALL_FAMILIES):
            self.raise_parse_error(f"{name} needs its arguments in parentheses")
        if "~" in self.tokens and "[" not in self.tokens:
            self.raise_parse_error(f"there is no family on the right of ~, and {R_FORMULA_MESSAGE}")
        if "~" in self.tokens:
            self.raise_parse_error(
                "there is no family on the right of ~; put the formula in one, as in Normal(…, sigma)"
            )
        raise build_unknown_family_error(name)

    def _count_name_tokens(self, offset: int) -> int:
        """Return how many tokens from `offset` on could form a name such as `Student-t` or `Half Normal`."""
        end = offset
        while self.peek(end)[:1].isalpha() or (end > offset and self.peek(end) in ("-", "'")):
            end += 1
        return end - offset

    def _peek_family_name(self, offset: int = 0) -> str:
        """Return the name at `offset` if parentheses follow it and it is not a function's, or else an empty string."""
        length = self._count_name_tokens(offset)
        if self.peek(offset + length) != "(":
            return ""
        name = "".join(self.peek(offset + position).strip("-'").replace("_", "") for position in range(length))
        is_function = name.lower() in EXPRESSION_FUNCTIONS and not find_family(name, ALL_FAMILIES)
        return "" if is_function else name

    def _parse_term(self) -> _Term:
        """Parse a product of weights and families."""
        term = _Term([], [])
        operator = "*"
        while operator != END_OF_INPUT:
            if operator == "*" and self._peek_family_name():
                term.factors.append(self._parse_factor())
            else:
                term.weights.append(self.parse_power() ** (1 if operator == "*" else -1))
            operator = self.accept("*", "/")
        return term

    def _require_same_domain(self, factors: list[Factor]) -> None:
        first = factors[0].family
        for family in (factor.family for factor in factors):
            if (family.domain, family.event_rank, type(family)) != (first.domain, first.event_rank, type(first)):
                self.raise_parse_error(f"{first.name} and {family.name} describe different kinds of variable")

    def _parse_factor(self) -> Factor:
        name = self._peek_family_name()
        family = find_family(name, ALL_FAMILIES)
        if family is None:
            raise build_unknown_family_error(name)
        self.position += self._count_name_tokens(0)
        self.expect("(")
        unevaluated = self.parse_list(self._parse_argument) if self.peek() != ")" else []
        self.expect(")")
        arguments = [_Argument(keyword, self.evaluate_formula(value)) for keyword, value in unevaluated]
        self._reject_ambiguous_scale(family, unevaluated)
        if name.lower() == "n":
            self._reject_ambiguous_normal_shorthand(arguments)
        if family.requires_keywords:
            family = self._select_parameterization(family, arguments)
        return Factor(family, self._bind_arguments(family, arguments))

    def _select_parameterization(self, family: AnyFamily, arguments: list[_Argument]) -> AnyFamily:
        """Return `family` or its alternative, whichever has exactly the keywords of `arguments`."""
        keywords = {argument.keyword for argument in arguments}
        candidates = {
            tuple(argument.name for argument in candidate.arguments): candidate
            for candidate in filter(None, (family, family.alternative))
        }
        matches = [candidate for names, candidate in candidates.items() if set(names) == keywords]
        if not matches:
            signatures = " or ".join(f"({'=…, '.join(names)}=…)" for names in candidates)
            self.raise_parse_error(f"conventions differ, so {family.name} needs keywords: {signatures}")
        return matches[0]

    def _parse_argument(self) -> _Argument:
        keyword = None
        if self.peek(1) == "=":
            keyword = self.accept(self.peek()).lower()
            self.expect("=")
        return _Argument(keyword, self.parse_expression())

    def _reject_ambiguous_scale(self, family: AnyFamily, arguments: list[_Argument]) -> None:
        """Raise `ModelError` if a scale without a keyword may be a variance."""
        for position, (keyword, value) in enumerate(arguments):
            if keyword is not None or not is_ambiguous_scale(family, position, value, self.model_names):
                continue
            scale = text(value)
            if family.name in FAMILIES_WITH_VARIANCE_KEYWORD:
                self.raise_parse_error(
                    f"{scale} may be a variance or a standard deviation; write var={scale} or sd={scale}"
                )
            self.raise_parse_error(
                f"{scale} may be the squared scale or the scale; write scale=sqrt({scale}) or scale={scale}"
            )

    def _reject_ambiguous_normal_shorthand(self, arguments: list[_Argument]) -> None:
        """Raise `ModelError` for `N(m, s)` unless s is 1, because authors differ on whether s is the variance."""
        match arguments:
            case [first, second] if second.keyword is None and second.value != 1:
                mean = text(first.value)
                scale = text(second.value)
                self.raise_parse_error(
                    f"N({mean}, {scale}) may give a variance or an sd;"
                    f" write Normal({mean}, var={scale}) or Normal({mean}, sd={scale})"
                )

    def _bind_arguments(self, family: AnyFamily, arguments: list[_Argument]) -> tuple[sp.Expr, ...]:
        """Return the values of the positional and keyword `arguments`, in the order of the family's signature."""
        names = [argument.name for argument in family.arguments]
        signature = f"{family.name}({', '.join(names)})"
        values: dict[str, sp.Expr] = {}
        for position, (keyword, value) in enumerate(arguments):
            conversions = _get_conversions(family, position, keyword)
            name = next((name for name in conversions if name in names and name not in values), None)
            if name is None or (keyword == "scale" and family.discrete):
                description = f"{keyword}=" if keyword else f"at position {position + 1}"
                self.raise_parse_error(f"{signature} got an unexpected or repeated argument {description}")
            convert = conversions[name]
            if convert is not None and value.is_positive is False:
                self.raise_parse_error(f"{keyword} must be positive; got {text(value)}")
            is_infinite_bound = family.is_custom and name != "expr" and value.is_infinite
            if value.has(sp.oo, -sp.oo) and not is_infinite_bound:
                self.raise_parse_error(f"the {name} of {family.name} must be finite; got {text(value)}")
            values[name] = value if convert is None else convert(value)
        if family.is_custom:
            values = {"lo": sp.S.Zero if family.discrete else -sp.oo, "hi": sp.oo} | values
        if missing := [name for name in names if name not in values]:
            self.raise_parse_error(f"{signature} is missing {' and '.join(missing)}")
        if family.is_custom and (values["lo"] == sp.oo or values["hi"] == -sp.oo):
            self.raise_parse_error(f"lo must be less than hi; got lo={text(values['lo'])}, hi={text(values['hi'])}")
        return tuple(values[name] for name in names)


def is_real_formula(value: sp.Expr) -> bool:
    """Return whether every number in `value` is real or infinite."""
    numbers = [node for node in sp.preorder_traversal(value) if isinstance(node, sp.Expr) and node.is_number]
    return not value.has(sp.nan, sp.zoo) and all(number.is_extended_real is not False for number in numbers)


def _get_conversions(family: AnyFamily, position: int, keyword: str | None) -> _Conversions:
    """Return the arguments of `family` that a value at `position`, or with `keyword`, may set."""
    names = [argument.name for argument in family.arguments]
    if keyword is None:
        return dict.fromkeys(names[position : position + 1])
    for name in names:
        if name.lower() == keyword:
            return {name: None}
    aliases = _HALF_NORMAL_KEYWORD_ALIASES if family.name == "HalfNormal" else _KEYWORD_ALIASES
    return aliases.get(keyword, {})
