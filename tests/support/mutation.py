"""Mutation testing of the checker: mutate each step of a derivation, and compare with the reference evaluator."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import replace

from mutants import generate_mutants
from reference_averages import is_false_on_average
from reference_evaluator import EvaluationError, is_false

from mlemap import MlemapError
from mlemap.proof import text
from mlemap.proof.expectations.checker import ExpectationChecker
from mlemap.symbolic.random_nodes import AVERAGE_TYPES


class RecordingChecker(ExpectationChecker):
    """Records in `history` each judged step, with a snapshot of the checker from before that step."""

    def __init__(self, derivation):
        super().__init__(derivation.lines, derivation.wrt, derivation.given, derivation.where, is_closed_world=True)
        self.history = []

    def judge_step(self, step, starts_chain):
        snapshot = self.create_snapshot()
        judged_step = super().judge_step(step, starts_chain)
        self.history.append((snapshot, judged_step, starts_chain))
        return judged_step

    def create_snapshot(self):
        snapshot = object.__new__(ExpectationChecker)
        vars(snapshot).update(vars(self), used_names=set(self.used_names), definitions=deepcopy(self.definitions))
        return snapshot


def find_missed_mutants(derivation, tested_steps):
    """Return the number of false mutants, and a description of each mutant that the checker failed to reject.

    Steps in the set `tested_steps` are skipped, and the others are added to it.
    """
    checker = RecordingChecker(derivation)
    list(checker.judge_steps())
    false_mutant_count = 0
    missed_mutants = []
    for snapshot, step, starts_chain in checker.history:
        key = (text(step.left), step.relation, text(step.right))
        if key in tested_steps or step.verdict not in ("proved", "assumed"):
            continue
        tested_steps.add(key)
        for kind, line in generate_mutants(step.right).items():
            mutant = replace(step, right=line, verdict="undecided", detail="", defines=None)
            description = f"{kind}: {text(step.left)} | {text(line)}"
            if step.verdict == "assumed":
                # A premise cannot be tested numerically, but none of its mutants may pass.
                if snapshot.judge_step(mutant, starts_chain).verdict in ("proved", "agrees"):
                    missed_mutants.append(f"{description} passes as a theorem")
            elif _is_false_step(snapshot, mutant):
                false_mutant_count += 1
                judged_mutant = snapshot.judge_step(mutant, starts_chain)
                if judged_mutant.counterexample is None:
                    missed_mutants.append(f"{description} is {judged_mutant.verdict}: {judged_mutant.detail}")
    return false_mutant_count, missed_mutants


def _is_false_step(checker, step):
    with suppress(EvaluationError, MlemapError):  # A mutant with incompatible matrix shapes raises MlemapError.
        claim, assumptions = checker.build_claim(step)
        if claim.sides.has(*AVERAGE_TYPES):
            return is_false_on_average(claim, checker.get_facts().statements, assumptions.relations)
        return is_false(claim, assumptions.relations)
    return False
