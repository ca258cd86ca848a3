"""Collect a Gaussian model's kernels: first the rows into sufficient statistics, then those with the priors.

The result is det(M)^w exp(−½ tr(PB)) exp(−½ κ (μ − m)ᵀQ(μ − m)), times a factor that is free of the unknowns. P is the
unknown matrix M or its inverse, and Q is P unless M is known.
"""

from collections.abc import Iterator
from dataclasses import replace

import sympy as sp

from mlemap.derive.builders import Definitions, expand_definitions
from mlemap.derive.multivariate.gaussian_model import Density, GaussianModel
from mlemap.derive.multivariate.kernels import find_center, invert_matrix
from mlemap.derive.multivariate.notation import (
    Form,
    KernelPart,
    build_joint_parts,
    reduce_over,
    write_difference,
    write_outer_product,
    write_product,
    write_quadratic_form,
    write_trace,
)
from mlemap.model.dimensions import Dimension
from mlemap.proof import latex
from mlemap.symbolic.algebra.assumptions import Assumptions
from mlemap.symbolic.algebra.polynomials import split_product
from mlemap.symbolic.label_nodes import LabelIndicator
from mlemap.symbolic.relations import build_positivity_condition
from mlemap.symbolic.symbols import get_symbol_name
from mlemap.symbolic.traversal import depends_on
from mlemap.symbolic.unevaluated import (
    UnevaluatedDiv,
    UnevaluatedMul,
    UnevaluatedPow,
    build_unevaluated_product,
    build_unevaluated_sum,
    evaluate_operations,
)


class CollectedKernel:
    """The joint kernel of `gaussian`, in terms of the symbols in `definitions`. Use `collect_kernel` to build one.

    `suffix` ends the names of the posterior's hyperparameters. If `is_update`, the priors are a posterior that one
    observation updates: scalars then get no name, and the mean moves by a gain.
    """

    def __init__(self, gaussian: GaussianModel, suffix: str, is_update: bool) -> None:
        self.gaussian = gaussian
        self.suffix = suffix
        self.is_update = is_update
        self.definitions: Definitions = {}  # As written, each in terms of the earlier ones.
        self.precision = gaussian.likelihood.kernel.precision
        self.count = self.row_weight_sum = sp.S.One  # Of the rows of one level.
        self.sample_mean: sp.MatrixExpr | None = None
        self.sample_scatter: sp.Expr | None = None
        self.sample_weight = sp.S.One  # Of the sample mean: its precision is this times `precision`.
        self.mean_center: sp.MatrixExpr | None = None  # m
        self.mean_scale = sp.S.One  # κ
        self.mean_precision = self.precision  # Q
        self.scatter: sp.Expr | None = None  # B
        self.determinant_weight = sp.S.Zero  # w
        self.rank_one_update = sp.S.Zero, sp.S.Zero  # (c, r), where c r rᵀ is the last term of B.
        self._scatter_terms: list[sp.Expr] = []  # Of one level.
        self._constant_forms: list[Form] = []  # Of one level.

        self._collect_rows()
        if gaussian.mean is not None:
            self._complete_square()
        if gaussian.matrix is not None:
            self._collect_matrix_terms()

    @property
    def is_covariance(self) -> bool:
        return isinstance(self.precision, sp.Inverse)

    @property
    def evaluated_definitions(self) -> Definitions:
        return {symbol: evaluate_operations(value) for symbol, value in self.definitions.items()}

    @property
    def defined_names(self) -> list[str]:
        return list(map(get_symbol_name, self.definitions))

    def expand_abbreviations(self, expr: sp.Basic) -> sp.Basic:
        """Return `expr` in terms of the data and the model's own constants."""
        return self.gaussian.restore_literals(expand_definitions(evaluate_operations(expr), self.evaluated_definitions))

    def generate_steps(self, includes_constants: bool) -> Iterator[tuple[list[KernelPart], str]]:
        """Yield the joint kernel in sufficient statistics, and then collected, each with the reason for that step."""
        gaussian = self.gaussian
        has_trace = self.sample_scatter is not None and (includes_constants or gaussian.matrix is not None)
        reasons = ["group the rows by label"] if gaussian.levels else []
        if self.sample_mean is not None and gaussian.rows:
            reasons.append(f"expand about ${latex(self.sample_mean)}$, where the cross terms add up to zero")
        if has_trace:
            reasons.append("a scalar is its own trace, and a trace is cyclic")
        if reasons:
            yield self._build_sample_parts(has_trace), "; ".join(reasons)
        reasons = [f"complete the square in ${latex(gaussian.mean)}$"] if gaussian.get_prior(gaussian.mean) else []
        if gaussian.matrix is not None:
            reasons.append(f"collect the terms in ${latex(gaussian.matrix)}$")
        if reasons:
            constant_parts = [self.build_constant_part()] if includes_constants else []
            yield [*self._build_collected_parts(), *constant_parts], "; ".join(reasons)

    @property
    def count_conditions(self) -> list[sp.Rel]:
        """The condition that no level is empty, without which it has no sample mean."""
        return [build_positivity_condition(self.row_weight_sum)] if self.gaussian.levels else []

    def select_unproved_conditions(self, conditions: list[sp.Rel]) -> list[sp.Rel]:
        """Return those of `conditions` that do not follow from the model."""
        definitions = self.evaluated_definitions
        given = [*self.gaussian.given, *self.count_conditions]
        assumptions = Assumptions(expand_definitions(relation, definitions) for relation in given)
        return [
            condition
            for condition in conditions
            if not assumptions.decide_condition(expand_definitions(evaluate_operations(condition), definitions))
        ]

    def define_symbol(self, preferred_names: list[str], value: sp.Expr, rank: int, levels: Dimension | None) -> sp.Expr:
        """Return a new symbol that abbreviates `value`."""
        if self.is_update and rank == 0:
            return evaluate_operations(value)
        symbol = self.gaussian.create_symbol(preferred_names, rank, levels, self.defined_names)
        self.definitions[symbol] = value
        return symbol

    def _build_sample_parts(self, has_trace: bool) -> list[KernelPart]:
        """Return the joint kernel with the likelihood in terms of its sufficient statistics."""
        gaussian = self.gaussian
        forms = [self._build_sample_trace()] if has_trace else []
        if self.sample_mean is not None:
            deviation = write_difference(gaussian.mean, self.sample_mean)
            forms.append(Form(self.sample_weight, write_quadratic_form(deviation, self.precision)))
        weight = gaussian.likelihood.kernel.determinant_weight
        if gaussian.get_levels(gaussian.matrix):
            parts = [self._build_part(forms, gaussian.levels, weight * self.count)]
        else:
            parts = [self._build_part([], None, weight * self.row_count), self._build_part(forms, gaussian.levels)]
        return parts + build_joint_parts(gaussian, gaussian.priors)

    def build_matrix_part(self) -> KernelPart:
        """Return the factors of the collected kernel that are free of the mean, for one level of the matrix."""
        forms = [Form(sp.S.One, write_trace(self.precision, self.scatter))] if self.scatter is not None else []
        return self._build_part(forms, None, self.determinant_weight)

    def _build_collected_parts(self) -> list[KernelPart]:
        """Return the factors of the collected kernel that depend on an unknown."""
        gaussian = self.gaussian
        mean_forms = []
        if self.mean_center is not None:
            deviation = write_difference(gaussian.mean, self.mean_center)
            mean_forms.append(Form(self.mean_scale, write_quadratic_form(deviation, self.mean_precision)))
        matrix_part = self.build_matrix_part()
        if gaussian.get_levels(gaussian.matrix):
            return [replace(matrix_part, forms=(*matrix_part.forms, *mean_forms), dimension=gaussian.levels)]
        return [matrix_part, self._build_part(mean_forms, gaussian.levels)]

    def build_constant_part(self) -> KernelPart:
        """Return the factor of the collected kernel that is free of the unknowns."""
        forms = self._constant_forms
        if self.gaussian.matrix is None and self.sample_scatter is not None:
            forms = [self._build_sample_trace(), *forms]
        return self._build_part(forms, self.gaussian.levels)

    @property
    def row_count(self) -> sp.Expr:
        return self.gaussian.rows.size if self.gaussian.rows else sp.S.One

    def _build_part(self, forms: list[Form], dimension: Dimension | None, weight: sp.Expr = sp.S.Zero) -> KernelPart:
        return KernelPart(tuple(forms), dimension, self.gaussian.matrix, weight, self.is_covariance)

    def _build_sample_trace(self) -> Form:
        return Form(self._common_scale, write_trace(self.precision, self.sample_scatter))

    def _collect_rows(self) -> None:
        """Define the count, the mean and the scatter of the rows of one level. A row's own scale is its weight."""
        gaussian = self.gaussian
        kernel, rows, levels = gaussian.likelihood.kernel, gaussian.rows, gaussian.levels
        self._common_scale, row_weight = split_product(kernel.scale, [rows.index] if rows else [])
        self.count = self.row_weight_sum = self.row_count
        selectors = [] if row_weight == 1 else [row_weight]
        if levels and gaussian.count_definition:
            indicator = LabelIndicator(gaussian.label, levels.index)
            selectors.insert(0, indicator)
            self.count, count_definition = gaussian.count_definition
            self.row_weight_sum = self.count
            self.definitions[self.count] = count_definition
        if row_weight != 1:
            weight_sum = reduce_over(sp.Sum, build_unevaluated_product(*selectors), rows)
            self.row_weight_sum = self.define_symbol(["W", "V"], weight_sum, 0, levels)
        self.sample_weight = self._common_scale * self.row_weight_sum

        residual = kernel.residual
        if gaussian.mean is not None:
            self.sample_mean = center = find_center(residual, gaussian.mean)
            if rows is None:
                return
            total = reduce_over(sp.Sum, build_unevaluated_product(*selectors, center), rows)
            average = UnevaluatedMul(UnevaluatedDiv(sp.S.One, self.row_weight_sum), total)
            name = gaussian.likelihood.variable.name if center == gaussian.likelihood.variable else "r"
            self.sample_mean = self.define_symbol([f"{name}_bar"], average, 1, levels)
            residual = write_difference(center, self.sample_mean)
        self.rank_one_update = self._common_scale, residual
        scatter = reduce_over(sp.Sum, write_outer_product(residual, build_unevaluated_product(*selectors)), rows)
        self.sample_scatter = self.define_symbol(["S", "S_x", "C"], scatter, 2, levels) if rows else scatter
        self._scatter_terms.append(_scale_matrix(self._common_scale, self.sample_scatter))

    def _complete_square(self) -> None:
        """Combine the two quadratic forms in the mean, of the sample and of the prior, into one."""
        prior = self.gaussian.get_prior(self.gaussian.mean)
        if prior is None:
            self.mean_center, self.mean_scale = self.sample_mean, self.sample_weight
        elif prior.kernel.precision == self.precision:
            self._add_proportional_prior(prior)
        else:
            self._add_independent_prior(prior)

    def _add_proportional_prior(self, prior: Density) -> None:
        prior_center, prior_scale = find_center(prior.kernel.residual, prior.variable), prior.kernel.scale
        total_scale = build_unevaluated_sum(prior_scale, self.sample_weight)
        self.mean_scale = self._define_hyperparameter(["kappa", "lambda"], total_scale, 0)
        weighted_sum = build_unevaluated_sum(
            _scale_matrix(prior_scale, prior_center), _scale_matrix(self.sample_weight, self.sample_mean)
        )
        self.mean_center = self._define_hyperparameter(["m", "mu"], UnevaluatedDiv(weighted_sum, self.mean_scale), 1)
        shift = write_difference(self.sample_mean, prior_center)
        shift_scale = prior_scale * self.sample_weight / self.mean_scale
        if self.gaussian.matrix is None:
            self._constant_forms.append(Form(shift_scale, write_quadratic_form(shift, self.precision)))
        else:
            self.rank_one_update = shift_scale, shift
            self._scatter_terms.append(write_outer_product(shift, shift_scale))

    def _add_independent_prior(self, prior: Density) -> None:
        prior_center = find_center(prior.kernel.residual, prior.variable)
        prior_precision = _scale_matrix(prior.kernel.scale, prior.kernel.precision)
        sample_precision = _scale_matrix(self.sample_weight, self.precision)
        total_precision = build_unevaluated_sum(prior_precision, sample_precision)
        covariance = self._define_hyperparameter(["V", "C"], UnevaluatedPow(total_precision, sp.S.NegativeOne), 2)
        self.mean_precision = invert_matrix(covariance)
        if self.is_update:
            prior_covariance, sample_covariance = (
                invert_matrix(evaluate_operations(precision)) for precision in (prior_precision, sample_precision)
            )
            shift = write_difference(self.sample_mean, prior_center)
            shift_precision = invert_matrix(sample_covariance + prior_covariance)
            center = build_unevaluated_sum(prior_center, UnevaluatedMul(prior_covariance, shift_precision, shift))
            self.mean_center = self._define_hyperparameter(["m", "mu"], center, 1)
            self._constant_forms.append(Form(sp.S.One, write_quadratic_form(shift, shift_precision)))
            return
        pairs: list[tuple[sp.Expr, sp.Expr, sp.Expr]] = [
            (prior.kernel.scale, prior.kernel.precision, prior_center),
            (self.sample_weight, self.precision, self.sample_mean),
        ]
        information = build_unevaluated_sum(
            *(write_product(scale, precision, center) for scale, precision, center in pairs if not center.is_ZeroMatrix)
        )
        self.mean_center = self._define_hyperparameter(["m", "mu"], UnevaluatedMul(covariance, information), 1)
        for scale, precision, center in pairs:
            deviation = write_difference(self.mean_center, center)
            self._constant_forms.append(Form(scale, write_quadratic_form(deviation, precision)))

    def _collect_matrix_terms(self) -> None:
        """Add up the weights of log det M, and the matrices that multiply its precision in a trace."""
        gaussian = self.gaussian
        matrix_levels = gaussian.get_levels(gaussian.matrix)
        summed_levels = None if matrix_levels else gaussian.levels
        count = self.count if matrix_levels else self.row_count
        weight = gaussian.likelihood.kernel.determinant_weight * count
        terms = self._scatter_terms
        if summed_levels:
            terms = [reduce_over(sp.Sum, build_unevaluated_sum(*terms), summed_levels)]
        for prior in gaussian.priors:
            copy_count = summed_levels.size if summed_levels and prior.dimension else 1
            weight += copy_count * prior.kernel.determinant_weight
            if prior.kernel.scatter is not None:
                terms = [_scale_matrix(prior.kernel.scale, prior.kernel.scatter), *terms]
        self.determinant_weight = sp.expand(weight)
        self.scatter = build_unevaluated_sum(*terms)
        if terms and self.scatter not in self.definitions:
            names = [f"{stem}_{self.suffix}" for stem in ("S", "C")] if gaussian.priors else ["S_W", "S_total"]
            self.scatter = self.define_symbol(names, self.scatter, 2, matrix_levels)

    def _define_hyperparameter(self, stems: list[str], value: sp.Expr, rank: int) -> sp.Expr:
        return self.define_symbol([f"{stem}_{self.suffix}" for stem in stems], value, rank, self.gaussian.levels)


def collect_kernel(gaussian: GaussianModel, suffix: str = "n", is_update: bool = False) -> CollectedKernel | None:
    """Return the collected kernel of `gaussian`, or None if its densities do not combine into one.

    They do if the rows of a level share one precision, and an unknown matrix enters every density in the same way.
    """
    precision = gaussian.likelihood.kernel.precision
    if gaussian.rows and depends_on(precision, [gaussian.rows.index]):
        return None
    if gaussian.matrix is not None:
        if any(prior.kernel.precision != precision for prior in gaussian.priors):
            return None
        if gaussian.rows is None and gaussian.mean is not None and not gaussian.priors:
            return None
    return CollectedKernel(gaussian, suffix, is_update)


def _scale_matrix(scale: sp.Expr, matrix: sp.Expr) -> sp.Expr:
    if matrix.is_Matrix and matrix.is_ZeroMatrix:
        return sp.S.Zero
    return matrix if scale == 1 else UnevaluatedMul(scale, matrix)
