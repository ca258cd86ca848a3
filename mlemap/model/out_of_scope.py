"""Recognize a model that the notation leaves out on purpose, and say what to do instead."""

import re

LAG_MESSAGE = (
    "lags and recursions are out of scope. Pass the shifted series as a column of its own, such as x_previous[i],"
    " or use statsmodels.tsa; for a hidden Markov model, use hmmlearn"
)
INTEGER_PARAMETER_MESSAGE = "integer-valued parameters are out of scope"
R_FORMULA_MESSAGE = (
    "R formulas are out of scope. Write the distribution and its coefficients, as in y[i] ~ Normal(a + b * x[i], sigma)"
)
_MESSAGES = {
    r"_\{ *\w *[-+] *\d|\b(lag|ar\d?|arma|arima|garch|random_?walk) *\(": LAG_MESSAGE,
    r"censor|\b(cens|surv) *\(|\b(min|max) *\(.*~": (
        "censoring is out of scope. Use scipy.stats.CensoredData or lifelines. For exponential times t[i] with event"
        " indicators d[i], d[i] ~ Poisson(rate * t[i]) has the same estimate"
    ),
    r"\bhmm\b|markov": "hidden Markov models are out of scope. Use hmmlearn",
    r"\bgp\b|gaussian[ _]?process": "Gaussian processes are out of scope. Use sklearn.gaussian_process",
    r"\bode\w* *\(|solve_ivp|\bd\w*(\[\w\])? */ *dt\b": (
        "differential equations are out of scope. Write the solution as a formula, or use Stan or PyMC"
    ),
    r"\binteger\b|discrete_?uniform": (
        f"{INTEGER_PARAMETER_MESSAGE}. Give each candidate value in the data in turn, and compare the log-likelihoods"
    ),
    r"\bg?lm(er)? *\(|~.*\( *1 *\|": R_FORMULA_MESSAGE,
}


def describe_out_of_scope_feature(line: str) -> str | None:
    """Return the advice for `line`, which could not be parsed, or None if it names no such feature."""
    matches = (message for pattern, message in _MESSAGES.items() if re.search(pattern, line, re.IGNORECASE))
    return next(matches, None)
