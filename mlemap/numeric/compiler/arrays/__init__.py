"""The back end for models with labels, several dimensions or vector families: a computation graph over named axes.

- `axes` has the axes, including those that a label selects from, and `contraction` sums products over them,
  by the matrix products of `einsum`.
- `nodes` has the operations with their local derivatives, and `operations` combines and simplifies them.
- `translation` converts a model's scalar expressions to nodes, and `matrices` its matrix expressions.
- `graph` evaluates nodes and differentiates them: the gradient in reverse mode, and the Hessian by Jacobian paths.
- `structure` finds concavity, bounds and location parameters.
- `analysis` builds a model's graph with its kinks and constraints.
- `log_density` is the log-density on given data, and `evaluation` evaluates any other expression of the model.
"""
