"""The scalar families. Each density is defined once, as a function of x, and everything else is derived from it.

To add a family, add one `Family` to `FAMILIES`.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import sympy as sp

from mlemap.errors import ModelError
from mlemap.model.domains import Domain
from mlemap.model.suggestions import find_closest_name
from mlemap.model.vector_families import VECTOR_FAMILIES, VectorFamily
from mlemap.symbolic.derivation_parser import DerivationParser
from mlemap.symbolic.intervals import Range
from mlemap.symbolic.unevaluated import evaluate_operations

DENSITY_VARIABLE = sp.Symbol("x", real=True)
MAX_QUOTED_NAME_LENGTH = 40

type AnyFamily = Family | VectorFamily


@dataclass(frozen=True)
class Family:
    """A parametric family of distributions of a scalar x.

    Attributes
    ----------
    name : str
        The name in the model notation.
    signature : str
        The arguments in order, each with its constraint, as in "mu, sd > 0".
    support_text : str
        An interval, as in "[0, oo)". A bound is closed if the density can be finite there.
    density_text : str
        The density, or the probability mass function, in terms of x and the arguments.
    discrete : bool
        Whether x is an integer.
    location_scale : tuple of str, optional
        The arguments m and s for which (x − m)/s has a distribution that depends on neither.
    requires_keywords : bool
        Whether the arguments must be named, because conventions differ.
    alternative : Family, optional
        The same family with other arguments, which the keywords select.
    """

    name: str
    signature: str
    support_text: str
    density_text: str
    discrete: bool = False
    location_scale: tuple[str, str] | None = None
    requires_keywords: bool = False
    alternative: Family | None = None

    event_rank: ClassVar[int] = 0

    @property
    def domain(self) -> Domain:
        return Domain.INTEGERS if self.discrete else Domain.INTERVAL

    @property
    def is_custom(self) -> bool:
        """Whether the first argument is the density itself, and the others are its bounds."""
        return self.density_text == "expr"

    @cached_property
    def arguments(self) -> tuple[sp.Symbol, ...]:
        names = (re.findall(r"[A-Za-z]\w*", declaration)[0] for declaration in self.signature.split(","))
        return tuple(sp.Symbol(name, real=True) for name in names)

    @cached_property
    def requirements(self) -> tuple[sp.Rel, ...]:
        """The constraints on the arguments."""
        relations = []
        for declaration in self.signature.split(","):
            if re.search("[<>]", declaration):
                relations += DerivationParser(declaration, {}).parse_conditions()
        return tuple(map(evaluate_operations, relations))

    @cached_property
    def support(self) -> Range:
        lower, upper = map(_parse_formula, self.support_text[1:-1].split(","))
        return Range(lower, upper, lo_closed=self.support_text[0] == "[", hi_closed=self.support_text[-1] == "]")

    @cached_property
    def density(self) -> sp.Expr:
        return _parse_formula(self.density_text)


def _parse_formula(source: str) -> sp.Expr:
    return evaluate_operations(DerivationParser(source, {}).parse_line())


_REAL = "(-oo, oo)"
_NONNEGATIVE = "[0, oo)"
_POSITIVE = "(0, oo)"
_MU_SCALE = ("mu", "scale")
FAMILIES = {
    family.name: family
    for family in (
        Family(
            "Normal",
            "mu, sd > 0",
            _REAL,
            "exp(-(x - mu)^2 / (2 * sd^2)) / (sqrt(2 * pi) * sd)",
            location_scale=("mu", "sd"),
        ),
        Family("HalfNormal", "scale > 0", _NONNEGATIVE, "sqrt(2 / pi) / scale * exp(-x^2 / (2 * scale^2))"),
        Family("Laplace", "mu, scale > 0", _REAL, "exp(-abs(x - mu) / scale) / (2 * scale)", location_scale=_MU_SCALE),
        Family(
            "Cauchy", "mu, scale > 0", _REAL, "1 / (pi * scale) / (1 + (x - mu)^2 / scale^2)", location_scale=_MU_SCALE
        ),
        Family("HalfCauchy", "scale > 0", _NONNEGATIVE, "2 / (pi * scale) / (1 + x^2 / scale^2)"),
        Family(
            "StudentT",
            "nu > 0, mu, scale > 0",
            _REAL,
            "gamma((nu + 1) / 2) / (gamma(nu / 2) * sqrt(pi * nu) * scale)"
            " * (1 + (x - mu)^2 / (nu * scale^2))^(-(nu + 1) / 2)",
            location_scale=_MU_SCALE,
        ),
        Family(
            "Logistic",
            "mu, scale > 0",
            _REAL,
            "sigmoid((x - mu) / scale) * sigmoid((mu - x) / scale) / scale",
            location_scale=_MU_SCALE,
        ),
        Family("Uniform", "lo, hi > lo", "[lo, hi]", "1 / (hi - lo)"),
        Family("Exponential", "rate > 0", _NONNEGATIVE, "rate * exp(-rate * x)"),
        Family(
            "Gamma", "shape > 0, rate > 0", _NONNEGATIVE, "rate^shape / gamma(shape) * x^(shape - 1) * exp(-rate * x)"
        ),
        Family(
            "InverseGamma",
            "shape > 0, scale > 0",
            _POSITIVE,
            "scale^shape / gamma(shape) * x^(-shape - 1) * exp(-scale / x)",
        ),
        Family("Beta", "a > 0, b > 0", "[0, 1]", "gamma(a + b) / (gamma(a) * gamma(b)) * x^(a - 1) * (1 - x)^(b - 1)"),
        Family("LogNormal", "mu, sd > 0", _POSITIVE, "exp(-(log(x) - mu)^2 / (2 * sd^2)) / (sqrt(2 * pi) * sd * x)"),
        Family(
            "Weibull",
            "shape > 0, scale > 0",
            _NONNEGATIVE,
            "shape / scale * (x / scale)^(shape - 1) * exp(-(x / scale)^shape)",
        ),
        Family("Rayleigh", "scale > 0", _NONNEGATIVE, "x / scale^2 * exp(-x^2 / (2 * scale^2))"),
        Family("Pareto", "minimum > 0, shape > 0", "[minimum, oo)", "shape * minimum^shape * x^(-shape - 1)"),
        Family("Bernoulli", "0 <= p <= 1", "[0, 1]", "p^x * (1 - p)^(1 - x)", discrete=True),
        Family("Binomial", "n >= 0, 0 <= p <= 1", "[0, n]", "binomial(n, x) * p^x * (1 - p)^(n - x)", discrete=True),
        Family("Poisson", "rate >= 0", _NONNEGATIVE, "rate^x * exp(-rate) / factorial(x)", discrete=True),
        Family("Geometric", "0 < p <= 1", "[1, oo)", "p * (1 - p)^(x - 1)", discrete=True),
    )
}
NORMAL = FAMILIES["Normal"]
DENSITY = Family("Density", "expr, lo, hi > lo", "[lo, hi]", "expr")
MASS = Family("Mass", "expr, lo, hi >= lo", "[lo, hi]", "expr", discrete=True)


def _build_negative_binomial(signature: str, r: str, p: str, alternative: Family | None = None) -> Family:
    """Return the family of the number of failures before success number `r`, each with probability `p`."""
    density = f"gamma(x + {r}) / (gamma({r}) * factorial(x)) * {p}^{r} * (1 - {p})^x"
    return Family(
        "NegativeBinomial",
        signature,
        _NONNEGATIVE,
        density,
        discrete=True,
        requires_keywords=True,
        alternative=alternative,
    )


NEGATIVE_BINOMIAL = _build_negative_binomial(
    "r > 0, 0 < p <= 1",
    "r",
    "p",
    _build_negative_binomial("mean >= 0, dispersion > 0", "dispersion", "(dispersion / (dispersion + mean))"),
)
ALL_FAMILIES: dict[str, AnyFamily] = {
    **FAMILIES,
    **VECTOR_FAMILIES,
    **{family.name: family for family in (NEGATIVE_BINOMIAL, DENSITY, MASS)},
}
_FAMILY_ALIASES = {
    "N": "Normal",
    "Gaussian": "Normal",
    "La": "Laplace",
    "InvGamma": "InverseGamma",
    "NegBinomial": "NegativeBinomial",
    "Cat": "Categorical",
    "Dir": "Dirichlet",
    "InvWishart": "InverseWishart",
    **dict.fromkeys(("MultivariateNormal", "MvNormal", "MVN"), "MultiNormal"),
}


def find_family[FamilyType](name: str, families: Mapping[str, FamilyType]) -> FamilyType | None:
    """Return the member of `families` with this name or alias, ignoring case."""
    return _index_by_spelling(families).get(name.lower())


def build_unknown_family_error(name: str) -> ModelError:
    families = _index_by_spelling(ALL_FAMILIES)
    if closest_name := find_closest_name(name, families):
        hint = f"Did you mean {families[closest_name].name}?"
    else:
        hint = f"Use one of {', '.join(ALL_FAMILIES)}."
    return ModelError(f"Unknown family {name[:MAX_QUOTED_NAME_LENGTH]!r}. {hint}")


def _index_by_spelling[FamilyType](families: Mapping[str, FamilyType]) -> dict[str, FamilyType]:
    aliased = {alias: families[name] for alias, name in _FAMILY_ALIASES.items() if name in families}
    return {spelling.lower(): family for spelling, family in {**families, **aliased}.items()}
