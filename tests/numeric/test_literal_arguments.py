"""Every family with literal arguments from 1e-6 to 1e8, against log-densities in 60 digits."""

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from mpmath_families import get_log_density, mp
from scipy import special, stats
from scipy_families import SCIPY_FAMILIES

from mlemap import fit_map, fit_mle, laplace_approximation, log_evidence, sample
from mlemap.model.families import FAMILIES

QUANTILES = np.array([0.08, 0.3, 0.45, 0.7, 0.95])
LOG_DENSITY_TOLERANCE = 1e-5
MAX_DATA_MAGNITUDE = 1e30
CONTINUOUS_FAMILIES = [name for name, family in FAMILIES.items() if not family.discrete]

EXPONENTS = st.integers(-6, 7)
LITERALS = st.one_of(
    st.sampled_from(["0.000001", "100000000"]),
    st.builds("{:.2f}e{}".format, st.floats(1, 9.99), EXPONENTS),
    st.builds("{}/{}".format, st.integers(1, 10**8), st.sampled_from([1, 3, 997, 999_983])),
)
ARGUMENT_LISTS = st.lists(LITERALS, min_size=3, max_size=3, unique=True)


def constrain_arguments(family, literals):
    """Return as many of `literals` as `family` takes, adjusted to meet its requirements."""
    arguments = literals[: len(FAMILIES[family].arguments)]
    if family == "Uniform":
        assume(mp.mpf(arguments[0]) != mp.mpf(arguments[1]))
        return sorted(arguments, key=mp.mpf)
    if family in ("Bernoulli", "Binomial", "Geometric"):
        trial_count = [str(int(mp.ceil(mp.mpf(arguments[0]))))] if family == "Binomial" else []
        odds = mp.mpf(arguments[-1])
        return [*trial_count, mp.nstr(odds / (1 + odds), 12)]
    return arguments


def create_data(family, arguments):
    """Return the family's quantiles, or arbitrary points of its support where floats cannot hold those."""
    distribution = SCIPY_FAMILIES[family][0]
    with np.errstate(all="ignore"):
        try:
            frozen = distribution(*(float(mp.mpf(argument)) for argument in arguments))
        except OverflowError:
            return QUANTILES
        data = frozen.ppf(QUANTILES)
    if FAMILIES[family].discrete:
        return data
    lower, upper = frozen.support()
    is_usable = (
        (lower < data) & (data < upper) & (abs(data) > 1 / MAX_DATA_MAGNITUDE) & (abs(data) < MAX_DATA_MAGNITUDE)
    )
    return data if is_usable.all() else max(lower, 0) + QUANTILES


def assert_is_maximum(log_density, estimate):
    estimate = mp.mpf(estimate)
    steps = [sign * (abs(estimate) or 1) * mp.mpf(10) ** power for power in range(-13, 3) for sign in (-1, 1)]
    max_log_density = max(log_density(estimate + step) for step in steps)
    assert mp.isfinite(log_density(estimate))
    assert max_log_density - log_density(estimate) < LOG_DENSITY_TOLERANCE


@pytest.mark.sweep(stride=4)
@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=4)
@given(literals=ARGUMENT_LISTS)
@example(literals=["100000000", "0.000001", "7/3"])
@example(literals=["0.000001", "100000000", "250.5"])
def test_mle_of_last_argument_maximizes_every_likelihood(family, literals):
    arguments = constrain_arguments(family, literals)
    data = create_data(family, arguments)
    fit = fit_mle(f"x[i] ~ {family}({', '.join([*arguments[:-1], 'w'])})", {"x": data})

    def get_log_likelihood(value):
        is_allowed = value >= 0 and (value <= 1 or not FAMILIES[family].signature.endswith("<= 1"))
        return sum(get_log_density(family, [*arguments[:-1], value], x) for x in data) if is_allowed else -mp.inf

    assert_is_maximum(get_log_likelihood, fit.params["w"])
    assert fit.log_likelihood == pytest.approx(float(get_log_likelihood(fit.params["w"])), rel=1e-9, abs=1e-4)


@pytest.mark.sweep(stride=4)
@pytest.mark.parametrize("family", CONTINUOUS_FAMILIES)
@settings(max_examples=3)
@given(literals=ARGUMENT_LISTS)
@example(literals=["100000000", "300", "0.000001"])
def test_map_maximizes_log_joint_for_every_prior(family, literals):
    arguments = constrain_arguments(family, literals)
    prior = f"w ~ {family}({', '.join(arguments)})"
    if family == "Beta":
        likelihood_text, data, likelihood = "Binomial(9, w)", 4, lambda value: ("Binomial", [9, value])
    elif FAMILIES[family].support.lo.is_infinite:
        likelihood_text, data, likelihood = "Normal(w, 2)", 3, lambda value: ("Normal", [value, 2])
    else:
        likelihood_text, data, likelihood = "Poisson(w)", 3, lambda value: ("Poisson", [value])
    fit = fit_map(f"x ~ {likelihood_text}; {prior}", {"x": data})

    def get_log_joint(value):
        is_allowed = FAMILIES[family].support.lo.is_infinite or (value > 0 and (value < 1 or family != "Beta"))
        if not is_allowed:
            return -mp.inf
        return get_log_density(*likelihood(value), data) + get_log_density(family, arguments, value)

    assert_is_maximum(get_log_joint, fit.params["w"])


@pytest.mark.parametrize("likelihood", ["Weibull(80, s)", "Density(80 / s * (x / s)^79 * exp(-(x / s)^80), 0, oo)"])
@pytest.mark.parametrize("unit", [1e-6, 1e7])
def test_high_power_of_ratio_does_not_overflow(likelihood, unit):
    data = np.array([0.97, 1.0, 1.02])
    expected = unit * np.mean(data**80) ** (1 / 80)
    assert fit_mle(f"x[i] ~ {likelihood}", {"x": unit * data}).params["s"] == pytest.approx(expected, rel=1e-9, abs=0)


def test_predictions_from_a_density_with_a_high_power_do_not_overflow():
    model = "x[i] ~ Density(80 / s * (x / s)^79 * exp(-(x / s)^80), 0, oo); s ~ Uniform(0, 1e8)"
    posterior = sample(model, {"x": [0.97e7, 1e7, 1.02e7]}, effective=200)
    assert posterior.predict().mean() == pytest.approx(posterior.mean["s"] * special.gamma(1 + 1 / 80), rel=3e-3)


def test_sampling_prediction_and_evidence_accept_large_literals():
    model, data = "k ~ Binomial(50000000, p); p ~ Beta(700, 2100.5)", {"k": 12_400_000}
    expected = stats.beta(700 + data["k"], 2100.5 + 50_000_000 - data["k"])
    posterior = sample(model, data)
    assert posterior.mean["p"] == pytest.approx(expected.mean(), abs=0.1 * expected.std())
    assert posterior.predict().mean() == pytest.approx(50_000_000 * expected.mean(), rel=1e-4)
    expected_evidence = pytest.approx(stats.betabinom.logpmf(data["k"], 50_000_000, 700, 2100.5), abs=1e-5)
    assert log_evidence(model, data).value == expected_evidence
    assert log_evidence(model, data, exact=False).value == expected_evidence
    assert laplace_approximation(model, data).log_evidence == expected_evidence


@pytest.mark.sweep(stride=3)
@pytest.mark.parametrize(
    ("prior", "expected_mean"),
    [
        ("Gamma(1e8, 4e8)", 0.25),
        ("LogNormal(-2, 0.000001)", np.exp(-2)),
        ("Beta(3000, 1000) * Beta(2001, 4001)", 0.5),
        ("Gamma(0.001, 1)", 0.001 * special.gammainc(1.001, 1) / special.gammainc(0.001, 1)),
        ("Normal(-60, 1)", stats.truncnorm(60, 61, loc=-60).mean()),
    ],
)
def test_narrow_truncated_prior_is_normalized(prior, expected_mean):
    evidence = log_evidence(f"x ~ Bernoulli(p); p ~ {prior}", {"x": 1})
    assert evidence.value == pytest.approx(np.log(expected_mean), abs=1e-4)


def test_beta_hierarchy_with_mean_and_concentration_matches_closed_form():
    trials, successes = np.array([20, 30, 25, 40]), np.array([8, 14, 9, 21])
    model = "y[i] ~ Binomial(t[i], p[i]); p[i] ~ Beta(c * m, c * (1 - m)); m ~ Beta(2, 2); c ~ Gamma(20, 1)"
    estimate = fit_map(model, {"t": trials, "y": successes}).params
    mean, concentration = estimate["m"], estimate["c"]
    assert estimate["p"] == pytest.approx((successes + concentration * mean - 1) / (trials + concentration - 2))
