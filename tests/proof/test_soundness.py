"""On random steps, the checker and the reference evaluator never contradict each other.

Each property counts its outcomes, so that it fails if too few inputs reach its assertion.
"""

from collections import Counter

import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from mutants import generate_mutants
from reference_evaluator import EvaluationError, has_finite_sides, is_false

from mlemap.proof import Derivation, evaluate_operations, text
from mlemap.proof.steps import Claim

ASSUMPTIONS = "s > 0, 0 < q < 1"
UNARY_TEMPLATES = [
    "exp({})",
    "log({})",
    "abs({})",
    "sqrt({})",
    "({})^2",
    "-({})",
    "1/({})",
    "max({}, 0)",
    "sum(({}) * x[i], i, n)",
]
BINARY_TEMPLATES = ["({}) + ({})", "({}) - ({})", "({}) * ({})", "({}) / ({})"]
formulas = st.recursive(
    st.sampled_from(["w", "w", "m", "s", "q", "1", "2", "n"]),
    lambda operands: (
        st.builds(str.format, st.sampled_from(UNARY_TEMPLATES), operands)
        | st.builds(str.format, st.sampled_from(BINARY_TEMPLATES), operands, operands)
    ),
    max_leaves=5,
)


def is_real_and_finite(expr):
    """Return whether `expr` may have a finite real value."""
    return expr.is_finite is not False and expr.is_real is not False and not expr.has(sp.nan, sp.zoo, sp.I)


def assert_sound_verdict(derivation):
    """Return the verdict of the only step, after asserting that the reference evaluator cannot falsify a proof."""
    (step,) = derivation.steps
    if step.verdict == "proved":
        claim, assumptions = derivation.checker().build_claim(step)
        assert not is_false(claim, assumptions.relations), derivation
    return step.verdict


def compare_normal_form(derivation):
    """Assert that the first line equals its normal form. Return "compared", or "skipped" if it has no value."""
    claim, assumptions = derivation.checker().build_claim(derivation.steps[0])
    if claim.left.is_finite is False or claim.left.is_real is False or claim.left.has(sp.nan):
        return "skipped"
    equality = Claim(claim.left, "equal", assumptions.get_normal_form(claim.left))
    try:
        assert not is_false(equality, assumptions.relations), equality
        return "compared" if has_finite_sides(equality, assumptions.relations) else "skipped"
    except EvaluationError:  # For example, the log of a negative number contains the imaginary unit.
        return "skipped"


def test_normal_form_preserves_value_and_proved_sign_is_correct():
    example_count = 150
    outcome_counts = Counter()

    @settings(max_examples=example_count)
    @given(formulas)
    def check_formula(formula):
        start = Derivation(f"0 + {formula}", given=ASSUMPTIONS)
        outcome_counts[compare_normal_form(start.equals("0"))] += 1
        outcome_counts["at least", assert_sound_verdict(start.at_least("0"))] += 1
        outcome_counts["at most", assert_sound_verdict(start.at_most("0"))] += 1

    check_formula()
    assert outcome_counts["compared"] >= example_count / 2, outcome_counts
    assert outcome_counts["at least", "proved"] >= example_count / 10, outcome_counts
    assert outcome_counts["at most", "proved"] > 0, outcome_counts


def test_no_false_optimum_is_proved():
    example_count = 60
    verdict_counts = Counter()

    @settings(max_examples=example_count)
    @given(formulas, st.sampled_from(["0", "m", "s", "1", "m/s"]))
    def check_optimum(formula, location):
        start = Derivation(f"argmax({formula} - (w - m)^2, w)", given=ASSUMPTIONS)
        for line in (location, *generate_mutants(start.result).values()):
            verdict_counts[assert_sound_verdict(start.equals(line))] += 1

    check_optimum()
    assert verdict_counts["proved"] >= example_count / 10, verdict_counts
    assert verdict_counts["refuted"] >= example_count / 10, verdict_counts


def test_printed_text_parses_to_same_value():
    example_count = 100
    outcome_counts = Counter()

    @settings(max_examples=example_count)
    @given(formulas)
    def check_round_trip(formula):
        value = evaluate_operations(Derivation(formula).result)
        # Euler's number is printed as E, which the parser reads as an ordinary symbol.
        if not is_real_and_finite(value) or sp.E in value.atoms():
            outcome_counts["skipped"] += 1
            return
        derivation = Derivation(value).equals(text(value))
        assert derivation.verdicts in (["proved"], ["agrees"]), derivation
        outcome_counts["compared"] += 1

    check_round_trip()
    assert outcome_counts["compared"] >= example_count / 2, outcome_counts
