"""Read and validate the `start` argument of a fit."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mlemap.errors import DataError
from mlemap.model import Model
from mlemap.model.arrays import FloatArray
from mlemap.model.bound_values import BoundValues, read_point
from mlemap.model.data_validation import is_in_domain
from mlemap.model.domains import Domain
from mlemap.numeric.compiler.log_density import LogDensity
from mlemap.numeric.fitting.array_types import BoolArray
from mlemap.numeric.fitting.permutations import get_orderings
from mlemap.numeric.formatting import format_name_list
from mlemap.symbolic.symbols import transliterate_greek

type StartMapping = Mapping[str, ArrayLike]


@dataclass(frozen=True)
class StartValues:
    """A partial value of θ: `values` is NaN in each coordinate that was not given."""

    values: FloatArray

    @property
    def is_given(self) -> BoolArray:
        return ~np.isnan(self.values)

    def fill_from(self, theta: FloatArray) -> FloatArray:
        """Return the given values, with the other coordinates taken from `theta`."""
        return np.where(self.is_given, self.values, theta)


def read_start_values(
    objective: LogDensity, model: Model, data: BoundValues, start: StartMapping | None
) -> StartValues | None:
    """Return None if `start` is None or empty. Raises `DataError` for a name or value that the model does not allow."""
    if start is None:
        return None
    if not isinstance(start, Mapping):
        raise DataError(f"start must map parameter names to values, as in {{'m': 1.5}}; got a {type(start).__name__}.")
    names = {transliterate_greek(name): name for name in objective.parameter_slices}
    values = np.full(objective.size, np.nan)
    for key, value in start.items():
        name = names.get(transliterate_greek(str(key)))
        if name is None:
            raise DataError(
                f"start gives a value for {key!r}, but the parameters to estimate are "
                f"{format_name_list(objective.parameter_slices)}."
            )
        label = f"start[{name!r}]"
        entries = np.asarray(read_point(model, data, name, value, label))
        values[objective.parameter_slices[name]] = _convert_value(objective, name, entries)
    _validate_orderings(objective, values)
    # A slack is NaN if it depends on a value that is not given.
    slacks = objective.evaluate_constraint_residuals(values)[objective.analysis.kink_count :]
    if any(np.any(slack < 0) for slack in slacks):
        raise DataError("The values in start break a condition that the model or the data place on them jointly.")
    return StartValues(values) if start else None


def _convert_value(objective: LogDensity, name: str, entries: FloatArray) -> FloatArray:
    """Return the coordinates of a value for the parameter `name`. Raises `DataError` if it is not admissible."""
    indices = objective.parameter_slices[name]
    label = f"start[{name!r}]"
    domain = objective.model.parameters[name].domain
    if domain is not Domain.INTERVAL and not is_in_domain(domain, entries):
        raise DataError(f"{label} must be {domain.value}; got {np.array2string(entries, threshold=20)}.")
    values = objective.layout.parameterizations[name].unconstrain(entries)
    lower = objective.lower_bounds[indices]
    upper = objective.upper_bounds[indices]
    is_too_low = np.where(objective.is_lower_open[indices], values <= lower, values < lower)
    is_too_high = np.where(objective.is_upper_open[indices], values >= upper, values > upper)
    for index in np.flatnonzero(is_too_low | is_too_high):
        raise DataError(
            f"{label} = {values[index]:g} is outside the range that the model and data allow, "
            f"which is between {lower[index]:g} and {upper[index]:g}."
        )
    return values


def _validate_orderings(objective: LogDensity, values: FloatArray) -> None:
    names = {indices.start: name for name, indices in objective.parameter_slices.items()}
    for ordering in get_orderings(objective):
        lower = ordering.lower_index
        upper = ordering.upper_index
        if values[lower] > values[upper]:
            raise DataError(
                f"start gives {names[lower]} = {values[lower]:g} and {names[upper]} = {values[upper]:g}, "
                f"but the model requires that {names[lower]} not exceed {names[upper]}."
            )
