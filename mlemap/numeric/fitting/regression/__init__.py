"""Starting points for nonlinear regression, from a global search on a weighted least-squares surrogate.

`predictor` finds the likelihood's nonlinear predictor, and `response` gives each row a target and a weight for it.
`iterated_local_search` draws parameter values from `proposals`, and minimises the weighted sum of squares with
`variable_projection`. `initialization` converts the minima to feasible points. These are only starting points: Newton's
method on the exact objective finds and checks every estimate.
"""
