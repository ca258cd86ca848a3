"""Results about repeated sampling from a model at fixed, true parameters: Fisher information, and risk.

- `information`, `risk`: the public functions and their results.
- `observations`: each observed statement as a distribution that the checker can average over.
- `information_entries`, `information_bounds`: the steps to the matrix, and on to its inverse and determinant.
- `risk_moments`, `linear_risk`: the steps to the mean and variance of a scalar estimator, and of a vector.
- `formulas`: puts results into the form in which a textbook prints them.
"""

from mlemap.derive.sampling_theory.information import Information, derive_information
from mlemap.derive.sampling_theory.risk import Risk, derive_risk

__all__ = ["Information", "Risk", "derive_information", "derive_risk"]
