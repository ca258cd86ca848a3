"""The loss and the penalty whose minimizer is the MAP of a Gaussian model. The priors need not be conjugate."""

from typing import NamedTuple

import sympy as sp

from mlemap.derive.multivariate.estimator import append_objective_steps, build_estimate_symbols
from mlemap.derive.multivariate.gaussian_model import GaussianModel
from mlemap.derive.multivariate.notation import build_joint_parts, define_densities, reduce_over, write_log_kernel
from mlemap.proof import Derivation
from mlemap.symbolic.traversal import depends_on
from mlemap.symbolic.unevaluated import UnevaluatedDiv, UnevaluatedMul


class GaussianLosses(NamedTuple):
    """The terms of the objective as written. `derivation` ends at the maximizer of the log-posterior."""

    derivation: Derivation
    scaled_losses: dict[str, tuple[sp.Expr, sp.Expr]]  # Each loss, with its ratio to the negative log-likelihood.
    lam: sp.Expr
    shape: sp.Expr


def build_gaussian_losses(gaussian: GaussianModel) -> GaussianLosses:
    derivation = define_densities(gaussian, {}, includes_logs=True)
    derivation = append_objective_steps(derivation, gaussian, build_estimate_symbols(gaussian))
    return GaussianLosses(derivation, _build_scaled_losses(gaussian), *_split_penalty(gaussian))


def _build_scaled_losses(gaussian: GaussianModel) -> dict[str, tuple[sp.Expr, sp.Expr]]:
    (part,) = build_joint_parts(gaussian, [gaussian.likelihood])
    nll = write_log_kernel([part], sign=-1)
    losses = {"nll": (nll, sp.S.One)}
    rows = gaussian.rows
    if rows is None:
        return losses
    reciprocal_count = UnevaluatedDiv(sp.S.One, rows.size)
    losses["mean_nll"] = UnevaluatedMul(reciprocal_count, nll), 1 / rows.size
    ((scale, squared_distance),) = part.forms
    if gaussian.likelihood.kernel.precision.is_Identity and not depends_on(scale, [rows.index]):
        rss = reduce_over(sp.Sum, squared_distance, rows)
        losses["rss"] = rss, 2 / scale
        losses["mse"] = UnevaluatedMul(reciprocal_count, rss), 2 / (scale * rows.size)
    return losses


def _split_penalty(gaussian: GaussianModel) -> tuple[sp.Expr, sp.Expr]:
    """Factor the negative log-prior into λ and a shape. λ is 1 unless that is a single quadratic form."""
    parts = build_joint_parts(gaussian, gaussian.priors)
    if len(parts) == 1 and parts[0].weight == 0:
        ((scale, form),) = parts[0].forms
        if not gaussian.get_levels(scale):
            return scale / 2, reduce_over(sp.Sum, form, parts[0].dimension)
    return sp.S.One, write_log_kernel(parts, sign=-1)
