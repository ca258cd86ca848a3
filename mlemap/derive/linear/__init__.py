"""What the derivations of models with a linear predictor share.

Structure:

    linear_predictor       splits an expression into an offset and one term for each coefficient
    design                 stacks those terms into a design matrix and a vector of coefficients
    linear_model           identifies a regression with normal noise and normal priors
    matrix_form            writes its densities in matrix form

Derivatives of the log-posterior:

    derivatives            the result, and the steps that every family shares
    glm_derivatives        a scalar linear predictor
    softmax_derivatives    one linear predictor for each class
    prior_derivatives      the prior's terms

Evaluation on data, which imports NumPy:

    least_squares          QR factorization
    precise_least_squares  high precision, for ill-conditioned named predictors
"""
