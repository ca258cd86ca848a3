"""The sets in which a variable takes its values. `mlemap.numeric` maps each continuous one to the real line."""

from enum import Enum


class Domain(Enum):
    """The value of each member describes it in error messages."""

    INTERVAL = "real numbers"
    INTEGERS = "integers"
    SIMPLEX = "probabilities that add up to one"  # Along the last axis.
    POSITIVE_DEFINITE = "a symmetric, positive definite matrix"  # In the last two axes.
