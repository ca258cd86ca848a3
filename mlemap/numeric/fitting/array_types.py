"""Aliases for the optimiser's masks and index arrays."""

import numpy as np
from numpy.typing import NDArray

type BoolArray = NDArray[np.bool_]
type IndexArray = NDArray[np.intp]
