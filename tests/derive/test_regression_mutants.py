"""Each kind of step in the derivations of regressions is refuted once it is made false."""

from dataclasses import replace

import pytest
import sympy as sp
from mutation import RecordingChecker, find_missed_mutants

from mlemap import derive_evidence, derive_map, derive_mle, derive_objective, derive_posterior, derive_predictive
from mlemap.symbolic.unevaluated import UnevaluatedMul

UNKNOWN_NOISE = "y[i] ~ Normal(X[i] @ w, var=v); w[j] ~ Normal(0, var=4*v); v ~ InverseGamma(a, b)"


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("derive", "model"),
    [
        (derive_mle, "y[i] ~ Normal(a + b*t[i] + c*t[i]^2, sigma*s[i])"),
        (derive_map, "y[i] ~ Normal(X[i] @ w, 1); w ~ MultiNormal(m, S)"),
        (derive_posterior, UNKNOWN_NOISE),
        (derive_evidence, UNKNOWN_NOISE),
        (derive_predictive, UNKNOWN_NOISE),
    ],
)
def test_random_mutants_are_refuted(derive, model):
    false_mutant_count, missed_mutants = find_missed_mutants(derive(model).derivation, set())
    assert false_mutant_count
    assert missed_mutants == []


def find_unrefuted_doublings(derivation, reasons):
    """Double each proved line whose reason starts with one of `reasons`, and return the reasons that survive."""
    checker = RecordingChecker(derivation)
    list(checker.judge_steps())
    refuted = {}
    for snapshot, step, starts_chain in checker.history:
        for reason in filter(step.reason.startswith, reasons):
            mutant = replace(step, right=UnevaluatedMul(sp.S(2), step.right), verdict="undecided", detail="")
            refuted[reason] = (
                refuted.get(reason, True) and snapshot.judge_step(mutant, starts_chain).verdict == "refuted"
            )
    return [reason for reason in reasons if not refuted.get(reason)]


def test_doubled_stacking_steps_are_refuted():
    model = "y[i] ~ Normal(a + b*t[i] + X[i] @ w, s[i]); b ~ Normal(1, 2); w[j] ~ Normal(0, 3)"
    reasons = ["stack the predictors", "stack the priors", "write the weighted sum", "a convex quadratic"]
    assert find_unrefuted_doublings(derive_map(model).derivation, reasons) == []


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("model", "own_reasons"),
    [
        ("y[i] ~ Bernoulli(sigmoid(a + X[i] @ w)); w[j] ~ Normal(0, 2)", []),
        ("y[i] ~ Categorical(softmax(b + X[i] @ W)); W[j, k] ~ Normal(0, 2)", ["one column for each class"]),
    ],
)
def test_doubled_derivatives_are_refuted(model, own_reasons):
    reasons = ["stack", "the rules of logarithms", "the chain rule", "write the sum", "differentiate", *own_reasons]
    assert find_unrefuted_doublings(derive_objective(model).derivatives.derivation, reasons) == []
