"""Exact algebra under stated assumptions.

Sign inference:

- `assumptions`: `Assumptions`, a set of inequalities, and the sign queries that it answers.
- `signs`: sets of possible signs, and their arithmetic.
- `sign_rules`: the signs of each node type, from the signs of its arguments.
- `protocols`: the interface of `Assumptions`, for the modules that `assumptions` itself imports.
- `quantifiers`: instances of an assumption that holds for every index.
- `bounds`: the bounds that inequalities put on one variable.
- `definiteness`: whether a matrix is symmetric, positive definite or invertible.
- `case_analysis`: case splits on absolute values, maxima, minima and piecewise expressions.

Rewriting for equality tests:

- `normal_form`: the rewrite rules for each node type.
- `polynomials`: expansion, factorization and coefficient collection.
- `sums`: the canonical form of a sum over a symbolic range.
- `labels`: sums over the rows of a group, and over the levels of a label.
- `separation`: one term for each entry of an array.
- `index_ordering`: the candidate orders of the indices of a nested sum.
- `matrices`: conversion of matrix expressions to index notation.
- `matrix_polynomials`: the normal form of a matrix expression, in which inverses cancel.
- `determinants`: the rules for determinants, and for the entries of inverses and symmetric matrices.

Calculus:

- `differentiation`: derivatives of real functions, and their kinks.
- `matrix_calculus`: gradients and derivatives in matrix notation.
- `integration`: definite integrals, by matching gamma, beta and Gaussian kernels.
- `array_integration`: integrals over all entries of an array, and over a simplex.
- `indicators`: extraction of indicator factors from a product.

Rewriting for display:

- `collection`: grouping of terms by their dependence on the parameters.
- `logarithms`: expansion of the logarithm of a density.

A new node type registers one rule with the `singledispatch` function of each operation that its default does not
cover: `_normalize_node` in `normal_form`, `infer_structural_signs` in `sign_rules`, `_differentiate_node` in
`differentiation`, and `convert_to_index_notation` or `build_matrix_entry` in `matrices`.
"""
