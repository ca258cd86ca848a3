"""Verdicts on steps with expectations, variances, covariances and KL divergences.

- `checker`: the extension of `Checker` that derivations use.
- `readings`: which symbols are random, where the facts do not say.
- `reduction`: the rewriting of a claim into one that the ordinary prover can judge.
- `integrals`: averages under unspecified densities, such as q(z).
- `inequalities`: instances of Jensen's inequality and of the Cauchy-Schwarz inequality.
- `finite_moments`, `finite_densities`: counterexamples on distributions with two or three outcomes.
"""
