"""The checker's verdict on one step, with what is needed to examine that step again."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from mlemap.errors import TooLarge
from mlemap.notes.semantics.ambiguous_shapes import Conjectures
from mlemap.notes.verdicts.checker import NotesChecker
from mlemap.pickling import ExactPickling
from mlemap.proof import Derivation, Step

PASSING_VERDICTS = ("proved", "agrees")


@dataclass(frozen=True)
class Judgement(ExactPickling):
    """The last of `steps` is the subject. The others precede it in `derivation`, and may define names.

    `notes` say what was assumed.
    """

    derivation: Derivation
    steps: tuple[Step, ...]
    notes: tuple[str, ...] = ()

    @property
    def step(self) -> Step:
        return self.steps[-1]

    @property
    def is_passing(self) -> bool:
        return self.step.verdict in PASSING_VERDICTS

    @property
    def is_refuted(self) -> bool:
        return self.step.verdict == "refuted"

    @property
    def is_definition(self) -> bool:
        return (self.step.verdict, self.step.detail) == ("assumed", "definition")

    @property
    def is_settled(self) -> bool:
        """Whether the step holds, or is a rule of probability."""
        return self.is_passing or (self.step.verdict == "assumed" and not self.is_definition)

    def replace_step(self, step: Step) -> Judgement:
        return replace(self, steps=(*self.steps[:-1], step))

    def mark_undecided(self, detail: str) -> Judgement:
        return self.replace_step(replace(self.step, verdict="undecided", detail=detail, counterexample=None))

    def mark_assumed(self, premise: str) -> Judgement:
        defines = self.step.defines if self.is_definition else None
        step = replace(self.step, verdict="assumed", detail=premise, counterexample=None, defines=defines)
        return self.replace_step(step)

    def restore_checker(self) -> NotesChecker:
        """Return a checker that has the definitions made before the step."""
        checker = NotesChecker(self.derivation)
        replayed_steps = (*self.steps[:-1], replace(self.step, defines=None))
        list(islice(checker.judge_steps(replayed_steps), len(replayed_steps)))
        return checker


def generalize_shapes(
    judgement: Judgement, conjectures: Conjectures, judge_general: Callable[[], Judgement | None]
) -> Judgement:
    """Pass a step only as far as it passes without `conjectures`, which is the reading that `judge_general` judges."""
    if not conjectures or judgement.step.verdict == "assumed":
        return judgement
    general = None
    with suppress(TooLarge):
        general = judge_general()
    if general and general.is_passing:
        return judgement if judgement.is_passing and general.step.verdict == "proved" else general
    if not judgement.is_passing:
        return judgement
    suffix = ", but not for all matrices" if general and general.is_refuted else ""
    return judgement.mark_undecided(f"it holds if {conjectures}{suffix}")
