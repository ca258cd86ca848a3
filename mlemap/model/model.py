"""The `Model` class: the observed statements, the priors, and the role of each variable."""

from collections.abc import Iterable
from copy import copy
from functools import lru_cache

import sympy as sp

from mlemap.errors import ModelError
from mlemap.model.copying import CopiedOnRead
from mlemap.model.dimensions import (
    COLUMN_INDEX,
    ROW_INDEX,
    SIZE_NAMES,
    Dimension,
    DimensionKind,
    create_index,
    create_size_symbol,
)
from mlemap.model.parser import parse_model
from mlemap.model.roles import find_flat_parameter_names
from mlemap.model.statements import Statement
from mlemap.model.structure import ModelStructure, build_structure
from mlemap.model.variables import Parameter, Variable, find_argument_quantities, find_dot_products
from mlemap.model.vector_families import VectorFamily
from mlemap.pickling import ExactPickling
from mlemap.symbolic.printing import latex, text
from mlemap.symbolic.symbols import GreekAliasDict, get_symbol_name
from mlemap.symbolic.traversal import depends_on
from mlemap.timeout import RESULT_TIMEOUT_SECONDS, enforce_timeout

MODEL_CACHE_SIZE = 256


class Model(ExactPickling):
    """A statistical model, parsed from the model notation.

    Parameters
    ----------
    text : str
        Statements in any order, separated by semicolons or newlines.
    known : iterable of str, optional
        Names to treat as constants, in addition to those that `text` declares known.
    priors : bool, default True
        If false, keep only the observed statements.
    observed : iterable of str, optional
        Names to treat as observed, in addition to those that `text` declares or implies.

    Raises
    ------
    ModelError
        If `text` cannot be parsed, is inconsistent, or exceeds a size limit.

    Notes
    -----
    `observations` holds the observed statements. `priors`, `parameters`, `constants` and `symbols` are dicts keyed by
    name. `i` and `n` are the index and the number of the first observed variable's rows, and `j` is the index of
    coefficients.

    Examples
    --------
    >>> model = Model("x[i] ~ Normal(mu, sigma); mu ~ Laplace(0, b)")
    >>> list(model.parameters), list(model.constants), str(model.parameters["sigma"].range)
    (['mu', 'sigma'], ['b'], '(0, ∞)')
    """

    variables = CopiedOnRead[Variable]()
    responses = CopiedOnRead[sp.Expr]()
    priors = CopiedOnRead[Statement]()
    symbols = CopiedOnRead[sp.Expr]()
    parameters = CopiedOnRead[Parameter]()
    matrices = CopiedOnRead[sp.Indexed]()
    columns = CopiedOnRead[sp.Indexed]()
    constants = CopiedOnRead[sp.Expr]()

    def __init__(self, text: str, known: Iterable[str] = (), priors: bool = True, observed: Iterable[str] = ()) -> None:
        self.text = text
        self._known_names = frozenset(known)
        self._includes_priors = priors
        self._observed_names = frozenset(observed)
        with enforce_timeout(RESULT_TIMEOUT_SECONDS, "The model"):
            parsed = parse_model(text)
            structure = build_structure(parsed, self._observed_names, keep_priors=priors)
        self._set_statements(structure.statements)
        self.variables = GreekAliasDict(structure.variables)
        self.responses = GreekAliasDict(structure.responses)
        self.assumptions = structure.assumptions
        self._assign_indices()
        self._assign_roles(structure, {*parsed.known_names, *self._known_names})

    def _set_statements(self, statements: list[Statement]) -> None:
        self.observations = tuple(statement for statement in statements if statement.observed)
        self.priors = GreekAliasDict({statement.name: statement for statement in statements if not statement.observed})

    def _assign_indices(self) -> None:
        axes = [dimension for variable in self.variables.values() for dimension in variable.dimensions]
        axes += [statement.event_dimension for statement in self.statements if statement.event_dimension]
        self.dimensions: tuple[Dimension, ...] = tuple(dict.fromkeys(axes))
        used_names = {*self.variables, *(str(part) for axis in axes for part in (axis.index, axis.size))}
        rows = next((dimension for dimension in axes if dimension.kind is DimensionKind.ROWS), None)
        self.i = rows.index if rows else create_index(used_names, ROW_INDEX.name)
        self.n = rows.size if rows else create_size_symbol(used_names, *SIZE_NAMES[DimensionKind.ROWS])
        self.j = create_index(used_names) if self.i == COLUMN_INDEX else COLUMN_INDEX

    def _assign_roles(self, structure: ModelStructure, known_names: set[str]) -> None:
        """Partition the variables into `parameters`, `matrices`, `columns` and `constants`."""
        flat_names = find_flat_parameter_names(structure) - known_names
        dot_products = [dot for statement in self.statements for dot in find_dot_products(statement)]
        dot_rows = {get_symbol_name(dot.args[0]): dot.args[0] for dot in dot_products}
        symbols: GreekAliasDict[sp.Expr] = GreekAliasDict()
        parameters: GreekAliasDict[Parameter] = GreekAliasDict()
        matrices: GreekAliasDict[sp.Indexed] = GreekAliasDict()
        columns: GreekAliasDict[sp.Indexed] = GreekAliasDict()
        constants: GreekAliasDict[sp.Expr] = GreekAliasDict()
        for name, variable in structure.variables.items():
            symbols[name] = symbol = variable.symbol
            dimensions = variable.dimensions
            if name in flat_names or name in self.priors:
                is_flat = name in flat_names
                parameters[name] = Parameter(name, symbol, structure.ranges[name], is_flat, dimensions, variable.domain)
            elif not dimensions or dimensions[0].kind is not DimensionKind.ROWS:
                constants[name] = symbol
            elif len(dimensions) == 1:
                columns[name] = symbol
            else:
                symbols[name] = matrices[name] = dot_rows.get(name, symbol)
        self.symbols = symbols
        self.parameters = parameters
        self.matrices = matrices
        self.columns = columns
        self.constants = constants

    @property
    def likelihood(self) -> Statement:
        """The observed statement. Raises `ModelError` if there are several."""
        if len(self.observations) > 1:
            names = ", ".join(observation.name for observation in self.observations)
            raise ModelError(f"Expected a model with one observed variable; got {names}.")
        return self.observations[0]

    @property
    def statements(self) -> list[Statement]:
        """The observed statements, followed by the priors."""
        return [*self.observations, *self.priors.values()]

    def replace_statements(self, statements: list[Statement]) -> Model:
        # The copy equals this model, so it is for use within one derivation and must not be a cache key.
        model = copy(self)
        model._set_statements(statements)
        return model

    @property
    def is_basic(self) -> bool:
        # One observed scalar or column, and parameters that are scalars, or one for each row or each coefficient.
        if len(self.observations) > 1 or len(self.likelihood.dimensions) > 1:
            return False
        has_vector_family = any(isinstance(statement.family, VectorFamily) for statement in self.statements)
        has_labels = any(dimension.labels for dimension in self.dimensions)
        has_matrix_parameter = any(len(parameter.dimensions) > 1 for parameter in self.parameters.values())
        return not (has_vector_family or has_labels or has_matrix_parameter)

    @property
    def flat(self) -> list[sp.Expr]:
        """The symbols of the parameters that have no prior."""
        return [parameter.symbol for parameter in self.parameters.values() if parameter.flat]

    @property
    def limits(self) -> list[sp.Rel]:
        """The stated constraints on parameters that no range can express, such as a < b. Each truncates the prior."""
        implied_differences = {
            relation.gts - relation.lts
            for statement in self.statements
            for relation in (*statement.requirements, *statement.support_constraints)
        }
        parameter_symbols = [parameter.symbol for parameter in self.parameters.values()]
        return [
            relation
            for relation in self.assumptions
            if depends_on(relation, parameter_symbols)
            and not (relation.lhs in parameter_symbols and relation.rhs.is_number)
            and relation.gts - relation.lts not in implied_differences
        ]

    def knowing(self, names: Iterable[str]) -> Model:
        """Return the model with some of its flat-prior parameters treated as constants.

        Parameters
        ----------
        names : iterable of str
            The parameters to treat as known. A name that is not a flat-prior parameter is ignored.

        Returns
        -------
        Model
        """
        flat_names = {name for name in names if name in self.parameters and self.parameters[name].flat}
        known_names = self._known_names | flat_names
        if known_names == self._known_names:
            return self
        return _get_cached_model(self.text, known_names, self._includes_priors, self._observed_names)

    def with_observed(self, names: Iterable[str]) -> Model:
        """Return the model in which the statements about `names` are observed, and not priors.

        Parameters
        ----------
        names : iterable of str
            Names on the left of `~`.

        Returns
        -------
        Model
        """
        observed_names = self._observed_names | set(names)
        if observed_names == self._observed_names:
            return self
        return _get_cached_model(self.text, self._known_names, self._includes_priors, observed_names)

    def without_priors(self) -> Model:
        """Return the model that maximum likelihood uses, which has the observed statements only.

        Returns
        -------
        Model

        Raises
        ------
        ModelError
            If a prior is on a latent variable with one value for each row.
        """
        return _get_cached_model(self.text, self._known_names, False, self._observed_names) if self.priors else self

    def with_priors(self) -> Model:
        """Return the model as written, undoing `without_priors`."""
        return (
            _get_cached_model(self.text, self._known_names, True, self._observed_names) if self.ignores_priors else self
        )

    @property
    def ignores_priors(self) -> bool:
        return not self._includes_priors

    def log_prior(self, name: str) -> sp.Expr:
        """Return the log-density of a prior, up to a term that depends on no parameter.

        Parameters
        ----------
        name : str
            The name of a parameter that has a prior.

        Returns
        -------
        sympy.Expr

        Raises
        ------
        ModelError
            If the normalising constant depends on another parameter and has no closed form.
        """
        prior = self.priors[name]
        other_parameters = [parameter.symbol for parameter in self.parameters.values() if parameter.name != prior.name]
        is_hierarchical = depends_on(sp.Tuple(*find_argument_quantities(prior)), other_parameters)
        if not is_hierarchical or prior.normalizing_constant == sp.oo:
            return prior.log_kernel
        if prior.normalizing_constant.has(sp.Integral):
            raise ModelError(
                f"The normalising constant of {prior} depends on a parameter and has no formula."
                " Make its arguments constants."
            )
        return prior.log_kernel - sp.expand_log(sp.log(prior.normalizing_constant))

    @property
    def notes(self) -> list[tuple[str, list[sp.Expr]]]:
        """The roles that the statements leave implicit, such as "flat prior" and "known", each with its symbols."""
        observed_names = [observation.name for observation in self.observations]
        known_symbols = [symbol for name, symbol in self.constants.items() if name not in observed_names]
        observed_symbols = [self.symbols[name] for name in observed_names] if len(observed_names) > 1 else []
        roles = [("observed", observed_symbols), ("flat prior", self.flat), ("known", known_symbols)]
        return [(role, symbols) for role, symbols in roles if symbols]

    def __repr__(self) -> str:
        lines = [str(statement) for statement in self.statements]
        lines += [f"# {text(variable)} = {text(formula)}" for variable, formula in self.responses.items()]
        lines += [f"# {role}: {', '.join(map(get_symbol_name, symbols))}" for role, symbols in self.notes]
        return "\n".join(lines)

    def _repr_markdown_(self) -> str:
        rows = [statement.latex() for statement in self.statements]
        rows += [f"{latex(variable)} &= {latex(formula)}" for variable, formula in self.responses.items()]
        rows += [rf"{', '.join(map(latex, symbols))} &\quad \text{{{role}}}" for role, symbols in self.notes]
        return "$$\n\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}\n$$"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> tuple[str, frozenset[str], bool, frozenset[str]]:
        return self.text, self._known_names, self._includes_priors, self._observed_names


_get_cached_model = lru_cache(maxsize=MODEL_CACHE_SIZE)(Model)


def coerce_model(model: Model | str) -> Model:
    """Return `model`, parsing it if it is text. Raises `ModelError` for any other type."""
    if isinstance(model, Model):
        return model
    if isinstance(model, str):
        return _get_cached_model(model)
    return Model(model)  # Bypass the cache, which would raise TypeError for an unhashable argument.
