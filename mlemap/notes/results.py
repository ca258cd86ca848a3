"""The records that the pipeline returns for each formula of a document."""

from dataclasses import dataclass, field
from functools import cached_property

import sympy as sp

from mlemap.notes.document import Block
from mlemap.notes.source_map import Location
from mlemap.notes.verdicts.corrections import find_correction
from mlemap.notes.verdicts.judgement import Judgement
from mlemap.pickling import ExactPickling
from mlemap.proof import Derivation, Step


@dataclass(frozen=True)
class CheckedStep(ExactPickling):
    """The verdict on one relation, whose sign is at `location` in `document.blocks[block_index]`."""

    step: Step
    location: Location
    block_index: int
    judgement: Judgement = field(repr=False)

    @cached_property
    def correction(self) -> sp.Basic | None:
        """The right side of a refuted step with one sign, factor or term changed so that it is proved, or None."""
        return find_correction(self.judgement) if self.step.verdict == "refuted" else None


@dataclass(frozen=True)
class DisplayResult(ExactPickling):
    """The verdicts on one block of maths, and on the displays that continue it.

    Attributes
    ----------
    block : Block
    block_index : int
        The index of `block` in the document.
    steps : tuple of CheckedStep
        Empty if the block claims nothing, or was refused.
    notes : tuple of str
        What was assumed, as Markdown.
    derivation : Derivation or None
        The lines as they were read.
    error : str
        Why the whole block was refused, if it was.
    is_internal_error : bool
        Whether `error` describes an unexpected exception.
    """

    block: Block
    block_index: int
    steps: tuple[CheckedStep, ...] = ()
    notes: tuple[str, ...] = ()
    derivation: Derivation | None = None
    error: str = ""
    is_internal_error: bool = False
