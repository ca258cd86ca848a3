"""The result of one local optimisation, and the tolerances with which results are compared."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from mlemap.model.arrays import FloatArray
from mlemap.numeric.fitting.array_types import BoolArray, IndexArray
from mlemap.numeric.fitting.linear_solvers import EMPTY_SOLVER, HessianSolver

VALUE_TOLERANCE = 1e-6  # A smaller difference between two results' values is no improvement.
ROUNDOFF_SAFETY_FACTOR = 10  # Multiplies an estimate of rounding error before it is compared with a value.


class TerminationStatus(Enum):
    """Why an optimisation ended, which also determines the meaning of `OptimizeResult.direction`."""

    MAXIMUM = auto()  # The Karush–Kuhn–Tucker conditions hold at an isolated local maximum.
    SINGULAR = auto()  # The objective does not decrease along the columns of `direction`.
    UNBOUNDED = auto()  # The objective tends to infinity along `direction`.
    PLATEAU = auto()  # The objective tends to a finite supremum along `direction`, or at a strict constraint.
    STALLED = auto()  # The iteration failed, which is no evidence about the objective.
    TIED = auto()  # `tied_theta` is a second maximiser with the same value.


# The statuses of a point that satisfies the first-order conditions.
STATIONARY_STATUSES = (TerminationStatus.MAXIMUM, TerminationStatus.SINGULAR)


class ResultFlag(Enum):
    """A qualification of a `TerminationStatus`."""

    LOCAL = auto()  # The maximum is not global, because the objective is unbounded elsewhere.
    MIDPOINT = auto()  # The point is the midpoint of a segment of maximisers.
    ZERO_CURVATURE = auto()  # The maximum is isolated although the Hessian is singular, as for −m⁴.
    ACTIVE_KINK = auto()  # The point lies on a non-separable kink.
    ACTIVE_CONSTRAINT = auto()  # The point lies on a constraint that couples parameters.
    ROUNDOFF_LIMITED = auto()  # Rounding error ended the iteration on a plateau, before the objective levelled off.
    UNVERIFIED = auto()  # The iteration ended on a plateau before the Newton decrement had vanished.
    SPURIOUS = auto()  # The point is a local maximum beside a singularity, with a collapsed mixture component.
    ASYMPTOTE = auto()  # The profile likelihood has confirmed the plateau.


@dataclass(frozen=True)
class OptimizeResult:
    """The last iterate `theta` of an optimisation, its objective `value`, and the reason for termination."""

    status: TerminationStatus
    theta: FloatArray
    value: float
    # See `TerminationStatus`. Empty if there is none.
    direction: FloatArray = field(default_factory=lambda: np.empty(0))
    # The second maximiser of a `TIED` result. Empty for any other status.
    tied_theta: FloatArray = field(default_factory=lambda: np.empty(0))
    # The coordinates outside the active set, and the factorisation of their negative Hessian.
    free_indices: IndexArray = field(default_factory=lambda: np.arange(0))
    solver: HessianSolver = EMPTY_SOLVER
    # The error in `value` caused by rounding `theta` to floating point.
    parameter_roundoff: float = 0.0
    # The coordinates that occur in an active coupled constraint; False if there is none.
    active_constraint_mask: BoolArray | bool = False
    flags: frozenset[ResultFlag] = frozenset()

    @property
    def is_maximum(self) -> bool:
        return self.status is TerminationStatus.MAXIMUM

    @property
    def is_singular(self) -> bool:
        return self.status is TerminationStatus.SINGULAR

    @property
    def is_unbounded(self) -> bool:
        return self.status is TerminationStatus.UNBOUNDED

    @property
    def is_conclusive(self) -> bool:
        """Whether the iteration ended because of a property of the objective, and not because it failed."""
        return self.status is not TerminationStatus.STALLED and ResultFlag.UNVERIFIED not in self.flags

    def with_flag(self, flag: ResultFlag) -> OptimizeResult:
        """Return a copy with `flag` added."""
        return replace(self, flags=self.flags | {flag})
