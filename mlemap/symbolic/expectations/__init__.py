"""The algebra of expectations. A distribution arrives as a density and a support, never as the name of a family.

- `facts`: which symbols are random, independent or identically distributed.
- `expansion`: linearity and independence, which reduce every average to irreducible moments.
- `matrix_moments`: linearity for random vectors, without index notation.
- `unknowns`: the opaque functions that stand for those moments.
- `given_distributions`: selects the method for a moment under a given distribution.
- `distributions`, `series`: moments of one variable, by integrating its density or summing its mass function.
- `statistics`: moments of a power of a sum, and of the extremes of a sample.
- `convergence`: the sign queries that decide whether those integrals converge.
"""
