"""A passage under one parse and one choice of shapes, whose steps are judged on demand."""

from collections.abc import Sequence
from functools import cached_property

import sympy as sp

from mlemap.notes.latex.ambiguities import describe_ambiguity
from mlemap.notes.nodes import ParseErrorNode
from mlemap.notes.semantics.ambiguous_shapes import Conjectures
from mlemap.notes.semantics.resolution import Resolution
from mlemap.notes.semantics.step_classification import Side, StepBuilder
from mlemap.notes.statements import Statements
from mlemap.notes.verdicts.checker import NotesChecker
from mlemap.notes.verdicts.judgement import Judgement, generalize_shapes
from mlemap.proof import Step
from mlemap.timeout import STEP_TIMEOUT_SECONDS, enforce_timeout


class Interpretation:
    """The derivation that `statements` form on their own, and the source of each of its steps by offset.

    Steps must be requested in order. One that is skipped is not judged, unless its offset is in `defining_offsets`,
    which all interpretations of a passage share. See `Resolution` for the other parameters.
    """

    def __init__(
        self,
        statements: Statements,
        wrt: Sequence[sp.Expr],
        context_parameters: Sequence[sp.Expr],
        defining_offsets: set[int],
        rejected: Conjectures | None = None,
    ) -> None:
        self.statements = statements
        self._wrt = wrt
        self._context_parameters = context_parameters
        self._defining_offsets = defining_offsets
        self._is_general = rejected is not None

        def build_error_node(chain_index: int, side_index: int, cause: str) -> ParseErrorNode:
            return statements.build_error_node(statements.chains[chain_index].sides[side_index], cause)

        with enforce_timeout(STEP_TIMEOUT_SECONDS, "The chain"):
            self.resolution = Resolution(statements.display, wrt, context_parameters, rejected, build_error_node)
            chain_pairs = zip(statements.display.chains, self.resolution.chains, strict=True)
            sides = [list(map(Side, parsed, resolved, strict=True)) for parsed, resolved in chain_pairs]
            derivation = self.resolution.build_derivation([])
            builder = StepBuilder(statements.chains, sides, derivation.where, statements.build_error_node)
            self.derivation = derivation.with_lines(builder.lines)
            self._checker = NotesChecker(self.derivation)
        self.sources = {source.offset: source for source in builder.sources}
        ambiguity_notes = [describe_ambiguity(statements.alternate_parse)] if statements.alternate_parse else []
        self.notes = (*ambiguity_notes, *self.resolution.notes)
        self._steps: dict[int, Step] = {}
        self._remaining_offsets = iter(self.sources)
        self._remaining_steps = self._checker.judge_steps()

    def judge_step(self, offset: int) -> Judgement:
        """Judge the step whose relation is at `offset`."""
        judgement = self._advance_to(offset, is_skipped=False)
        if judgement.step.defines:
            self._defining_offsets.add(offset)
        if self._is_general or sp.Tuple(judgement.step.left, judgement.step.right).has(ParseErrorNode):
            return judgement

        def judge_general() -> Judgement | None:
            return self._general.judge_step(offset) if offset in self._general.sources else None

        return generalize_shapes(judgement, self.resolution.conjectures, judge_general)

    def skip_step(self, offset: int) -> Judgement:
        """Return the step whose relation is at `offset`, without judging it if that has not been done."""
        return self._advance_to(offset, is_skipped=True)

    @cached_property
    def _general(self) -> Interpretation:
        conjectures = self.resolution.conjectures
        return Interpretation(self.statements, self._wrt, self._context_parameters, self._defining_offsets, conjectures)

    def _advance_to(self, offset: int, is_skipped: bool) -> Judgement:
        while offset not in self._steps:
            next_offset = next(self._remaining_offsets)
            is_needed = not is_skipped if next_offset == offset else next_offset in self._defining_offsets
            self._checker.is_skipping = not is_needed
            self._steps[next_offset] = next(self._remaining_steps)
        return Judgement(self.derivation, tuple(self._steps.values()), self.notes)
