"""For each family, a `scipy.stats` constructor that takes the notation's arguments, and typical values for them."""

from scipy import stats

SCIPY_FAMILIES = {
    "Normal": (stats.norm, (0.7, 1.3)),
    "HalfNormal": (lambda scale: stats.halfnorm(scale=scale), (1.3,)),
    "Laplace": (stats.laplace, (0.7, 1.3)),
    "Cauchy": (stats.cauchy, (0.7, 1.3)),
    "HalfCauchy": (lambda scale: stats.halfcauchy(scale=scale), (1.3,)),
    "StudentT": (stats.t, (3.5, 0.7, 1.3)),
    "Logistic": (stats.logistic, (0.7, 1.3)),
    "Uniform": (lambda lo, hi: stats.uniform(lo, hi - lo), (0.7, 2.5)),
    "Exponential": (lambda rate: stats.expon(scale=1 / rate), (1.3,)),
    "Gamma": (lambda shape, rate: stats.gamma(shape, scale=1 / rate), (2.5, 1.3)),
    "InverseGamma": (lambda shape, scale: stats.invgamma(shape, scale=scale), (2.5, 1.3)),
    "Beta": (stats.beta, (2.5, 1.3)),
    "LogNormal": (lambda mu, sd: stats.lognorm(sd, scale=2.718281828459045**mu), (0.7, 1.3)),
    "Weibull": (lambda shape, scale: stats.weibull_min(shape, scale=scale), (2.5, 1.3)),
    "Rayleigh": (lambda scale: stats.rayleigh(scale=scale), (1.3,)),
    "Pareto": (lambda minimum, shape: stats.pareto(shape, scale=minimum), (0.7, 2.5)),
    "Bernoulli": (stats.bernoulli, (0.3,)),
    "Binomial": (stats.binom, (9, 0.3)),
    "Poisson": (stats.poisson, (2.5,)),
    "Geometric": (stats.geom, (0.3,)),
}


def compute_scipy_log_density(family, arguments, x):
    distribution = SCIPY_FAMILIES[family][0](*arguments)
    return distribution.logpmf(x) if hasattr(distribution, "logpmf") else distribution.logpdf(x)
