"""The errors that mlemap raises. Each message names the cause and, where there is one, the remedy."""

from typing import TYPE_CHECKING, Any

from mlemap.pickling import ExactPickling

if TYPE_CHECKING:
    import sympy as sp

type Equations = tuple[sp.Eq, ...]  # An alias is evaluated lazily, so `mlemap --help` does not load SymPy.


class MlemapError(ExactPickling, Exception):
    """The base class of every error that mlemap raises."""


class ModelError(MlemapError):
    """A model, prior or formula cannot be parsed, or is invalid."""


class TooLarge(ModelError):
    """An expression exceeds a size limit or a timeout."""


class DataError(MlemapError):
    """The data are missing, malformed or impossible under the model."""


class NoClosedForm(MlemapError):
    """No closed form was found.

    Parameters
    ----------
    message : str
        The cause.
    equations : tuple of sympy.Eq
        For an estimator, the score equations that it solves. Stored as the attribute ``equations``.
    """

    def __init__(self, message: str, equations: Equations = ()) -> None:
        super().__init__(message)
        self.equations = equations
        if equations:  # A note appears in a traceback, but not in the message that the command line prints.
            self.add_note("The equations are in .equations.")


class NoEstimate(MlemapError):
    """The objective has no maximum for these data, or its maximizer is not identifiable from them."""


class NotConverged(MlemapError):
    """A sampler's draws failed their diagnostics, or a fit found neither a maximum nor evidence that there is none.

    Parameters
    ----------
    message : str
        The failure and its remedy.
    cause : str
        A one-word code for the likely cause, which is ``"search"`` for a fit. Stored as the attribute ``cause``.
    sample : Sample or None
        The draws, if there are any. Stored as the attribute ``sample``.
    """

    # `sample` is `Any` because its class is defined in a higher layer.
    def __init__(self, message: str, cause: str = "", sample: Any = None) -> None:
        super().__init__(message)
        self.cause = cause
        self.sample = sample
