"""A model whose observations are Gaussian vectors: its unknown mean and matrix, and each density as a `LogKernel`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import sympy as sp

from mlemap.derive.builders import Definitions, remove_redundant_relations
from mlemap.derive.multivariate.entries import join_prior_entries
from mlemap.derive.multivariate.kernels import LogKernel, find_center, read_log_kernel
from mlemap.derive.statistics import define_count
from mlemap.model import Model, Range, Statement
from mlemap.model.array_requirements import NAMED_ARRAY_TYPES
from mlemap.model.dimensions import SIZE_NAMES, Dimension, DimensionKind, create_size_symbol
from mlemap.model.domains import Domain
from mlemap.model.factors import Factor
from mlemap.model.vector_families import VectorFamily, build_array
from mlemap.symbolic.array_nodes import IndexedMatrix, Level, ListMatrix
from mlemap.symbolic.matrix_nodes import PositiveDefinite
from mlemap.symbolic.nodes import Probability, Row
from mlemap.symbolic.symbols import generate_unique_name, get_symbol_name, transliterate_greek
from mlemap.symbolic.traversal import depends_on, find_subexpressions, get_free_names, map_arguments, substitute
from mlemap.symbolic.unevaluated import evaluate_operations

_SIZED_TYPES = (sp.MatrixSymbol, Row, IndexedMatrix, sp.Identity, sp.ZeroMatrix, sp.OneMatrix)


@dataclass(frozen=True)
class Density:
    """The density of `variable`, for each index of `dimension`. A label is replaced by the index of its level."""

    variable: sp.MatrixExpr
    factor: Factor
    kernel: LogKernel
    probability: Probability
    dimension: Dimension | None = None


@dataclass(frozen=True)
class GaussianModel:
    """The likelihood and the priors of a `mean` and of a covariance or precision `matrix`. A known one is None.

    If the likelihood has a `label`, each unknown is shared, or is indexed by `levels`. `literals` gives the list or the
    size behind each name that replaces one, so that the cost of a derivation is independent of the dimension.
    """

    likelihood: Density
    priors: tuple[Density, ...]
    variables: tuple[sp.MatrixExpr, ...]
    mean: sp.MatrixExpr | None
    matrix: sp.MatrixExpr | None
    label: Level | None
    levels: Dimension | None
    count_definition: tuple[sp.Expr, sp.Expr] | None  # The name for the number of rows of a level, and its value.
    literals: Definitions
    used_names: frozenset[str]
    model_conditions: tuple[sp.Rel, ...]

    @classmethod
    def from_model(cls, model: Model) -> GaussianModel | None:
        """Return `model` in this form, or None if it has another form."""
        if len(model.observations) > 1 or not _has_continuous_array_family(model.likelihood):
            return None
        statements = [join_prior_entries(statement, model.likelihood.event_dimension) for statement in model.statements]
        if not all(map(_has_continuous_array_family, statements)):
            return None
        labels = find_subexpressions(model.likelihood.arguments, Level)
        if len(labels) > 1 or model.limits or model.responses:
            return None
        levels = next((axis for axis in model.dimensions if labels and axis.size == labels[0].level_count), None)
        if labels and not (labels[0].label.is_Indexed and labels[0].label.indices == model.likelihood.indices):
            return None
        generalizer = _Generalizer(model, {labels[0]: levels.index} if levels else {})
        arrays = generalizer.generalize_arrays(model.likelihood.arguments)
        array_by_name = {array.name: array for array in find_subexpressions(arrays, *NAMED_ARRAY_TYPES)}
        if generalizer.model_size == 1 or not model.parameters.keys() <= array_by_name.keys():
            return None
        variables = tuple(array_by_name[name] for name in model.parameters)
        matrices, means = sp.sift(variables, lambda variable: variable.cols != 1, binary=True)
        if len(matrices) > 1 or len(means) > 1 or any(model.parameters[mean.name].range != Range() for mean in means):
            return None
        mean, matrix = (next(iter(group), None) for group in (means, matrices))
        densities = [generalizer.read_statement(statement, matrix, variables) for statement in statements]
        if None in densities:
            return None
        likelihood, *priors = filter(None, densities)
        if labels:
            parents = [labels[0].label, *map(get_whole_array, variables)]
            likelihood = replace(likelihood, probability=Probability(likelihood.variable, parents))
        names = get_free_names(sp.Tuple(*(density.factor.arguments for density in (likelihood, *priors))))
        conditions = [relation for relation in model.assumptions if get_free_names(relation) & names]
        gaussian = cls(
            likelihood,
            tuple(priors),
            variables,
            mean,
            matrix,
            labels[0] if labels else None,
            levels,
            define_count(model, labels[0], levels.index) if levels else None,
            generalizer.literals,
            frozenset(generalizer.used_names),
            tuple(conditions),
        )
        return gaussian if gaussian._has_supported_structure() else None

    @property
    def size(self) -> sp.Expr:
        return self.likelihood.variable.rows

    @property
    def rows(self) -> Dimension | None:
        return self.likelihood.dimension

    @property
    def densities(self) -> tuple[Density, ...]:
        return self.likelihood, *self.priors

    @cached_property
    def given(self) -> list[sp.Rel]:
        """The conditions under which each density is defined, with the range of the unknown matrix."""
        inequalities = list(self.model_conditions)
        matrices = []
        for factor in (density.factor for density in self.densities):
            inequalities += [*factor.requirements, *factor.size_requirements]
            arrays = find_subexpressions(sp.Tuple(*factor.arguments), sp.MatrixSymbol, IndexedMatrix)
            matrices += [array for array in arrays if array.cols != 1]
        inequalities = remove_redundant_relations(relation for relation in inequalities if relation.free_symbols)
        return [*map(PositiveDefinite.build_condition, dict.fromkeys(matrices)), *inequalities]

    @property
    def label_name(self) -> str:
        """The name of the column of labels, or an empty string."""
        return "" if self.label is None else get_symbol_name(self.label.label)

    def get_prior(self, variable: sp.MatrixExpr | None) -> Density | None:
        return next((prior for prior in self.priors if prior.variable == variable), None)

    def get_levels(self, expr: sp.Basic | None) -> Dimension | None:
        """Return `levels` if `expr` differs between them, and otherwise None."""
        if self.levels is None or expr is None or not depends_on(expr, [self.levels.index]):
            return None
        return self.levels

    def restore_label(self, expr: sp.Basic) -> sp.Basic:
        """Return `expr`, which is written for one level, at the level of one row."""
        return expr if self.levels is None else substitute(expr, {self.levels.index: self.label})

    def restore_literals(self, expr: sp.Basic) -> sp.Basic:
        """Return the value of `expr`, which is as written, with each name of `literals` replaced."""
        return substitute(evaluate_operations(expr), self.literals)

    def create_symbol(
        self, preferred_names: Iterable[str], rank: int, levels: Dimension | None, other_names: Iterable[str] = ()
    ) -> sp.Expr:
        """Return a scalar, vector or matrix with the first free one of `preferred_names`, and the index of `levels`."""
        used_spellings = set(map(transliterate_greek, (*self.used_names, *other_names)))
        first_name, *_ = names = list(preferred_names)
        free_names = (name for name in names if transliterate_greek(name) not in used_spellings)
        name = next(free_names, generate_unique_name(first_name, used_spellings))
        quantity = sp.IndexedBase(name, real=True)[levels.index] if levels else sp.Symbol(name, real=True)
        return build_array(quantity, rank, self.size)

    def _has_supported_structure(self) -> bool:
        """Return whether the mean is only a center, and each unknown has one value, or one for each level."""
        residual = self.likelihood.kernel.residual
        if residual is None:
            return False
        generic_indices = [(self.levels.index,)] if self.levels else []
        for variable in self.variables:
            if not isinstance(variable, sp.MatrixSymbol) and variable.args[0].indices not in generic_indices:
                return False
        if not all(prior.variable in self.variables for prior in self.priors):
            return False
        if self.mean is None:
            return not depends_on(residual, self.variables)
        if self.levels and not self.get_levels(self.mean):
            return False
        mean_densities = [density for density in (self.likelihood, self.get_prior(self.mean)) if density]
        centers = [find_center(density.kernel.residual, self.mean) for density in mean_densities]
        return depends_on(residual, [self.mean]) and all(
            center is not None and not depends_on(center, self.variables) for center in centers
        )


def read_density(
    variable: sp.MatrixExpr,
    factor: Factor,
    matrix: sp.MatrixExpr | None,
    variables: tuple[sp.MatrixExpr, ...],
    dimension: Dimension | None = None,
    evidence: Iterable[sp.Expr] = (),
) -> Density | None:
    """Return the density that `factor` gives `variable`, conditional on `evidence`, or None if it has another form."""
    kernel = read_log_kernel(factor.build_log_density(variable), matrix, variables)
    if kernel is None:
        return None
    parents = [other for other in variables if depends_on(sp.Tuple(*factor.arguments), [other])]
    return Density(variable, factor, kernel, Probability(variable, [*parents, *evidence]), dimension)


def get_whole_array(variable: sp.MatrixExpr) -> sp.Expr:
    """Return μ for μₖ, and any other `variable` unchanged."""
    return variable if isinstance(variable, sp.MatrixSymbol) else variable.args[0].base


def _has_continuous_array_family(statement: Statement) -> bool:
    family = statement.family
    is_array_family = isinstance(family, VectorFamily) and family.domain in (Domain.INTERVAL, Domain.POSITIVE_DEFINITE)
    return is_array_family and statement.is_standard_family and len(statement.dimensions) <= 1


class _Generalizer:
    """Replaces a label by the index of its level, each list by a name, and a numeric size by a symbol."""

    def __init__(self, model: Model, label_indices: dict[Level, sp.Symbol]) -> None:
        self.label_indices = label_indices
        self.used_names = {*model.symbols, *(str(part) for axis in model.dimensions for part in axis.index_range)}
        self.literals: Definitions = {}
        self.size = self.model_size = model.likelihood.variable.rows
        if self.size.is_Integer:
            self.size = create_size_symbol(self.used_names, *SIZE_NAMES[DimensionKind.COLUMNS])
            self.literals[self.size] = self.model_size
            self.used_names.add(self.size.name)

    def generalize_arrays(self, expr: sp.Basic) -> sp.Basic:
        if isinstance(expr, ListMatrix):
            return self._name_list(expr)
        if isinstance(expr, _SIZED_TYPES) and self.literals:
            expr = expr.func(*(self.size if argument == self.model_size else argument for argument in expr.args))
        if isinstance(expr, sp.IndexedBase):
            return expr
        return self.label_indices.get(expr) or map_arguments(self.generalize_arrays, expr)

    def read_statement(
        self, statement: Statement, matrix: sp.MatrixExpr | None, variables: tuple[sp.MatrixExpr, ...]
    ) -> Density | None:
        (factor,) = statement.factors
        if any(depends_on(items, variables) for items in find_subexpressions(statement.arguments, ListMatrix)):
            return None
        factor = replace(factor, arguments=tuple(map(self.generalize_arrays, factor.arguments)))
        dimension = next(iter(statement.dimensions), None)
        return read_density(self.generalize_arrays(statement.variable), factor, matrix, variables, dimension)

    def _name_list(self, items: ListMatrix) -> sp.MatrixSymbol:
        for symbol, value in self.literals.items():
            if value == items:
                return symbol
        preferred_names = ("m_0", "m_1") if items.cols == 1 else ("C_0", "C_1", "C_2")
        name = create_size_symbol(self.used_names, *preferred_names).name
        self.used_names.add(name)
        symbol = sp.MatrixSymbol(name, self.size, 1 if items.cols == 1 else self.size)
        self.literals[symbol] = items
        return symbol
