"""Derivations for observations that are Gaussian vectors, with an unknown mean, covariance or precision, or both.

- `kernels`: reads a log-density as a log-determinant plus a quadratic form or a trace, and matches it to a family.
- `entries`: converts between a diagonal covariance and normal statements about the entries.
- `gaussian_model`: the densities of a model in that form, with its unknowns, sizes and assumptions.
- `statistics`: collects the sufficient statistics, and completes the square.
- `notation`: writes kernels and normalizing constants as the lines of a derivation.
- `estimator`, `objective`: the MLE or MAP, and the penalized loss.
- `posterior`, `predictive`: the posterior and the evidence, and the density of a new observation.
- `evaluation`: evaluates the results on data.
"""
