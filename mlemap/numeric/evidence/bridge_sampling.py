"""Estimate the normalizing constant of a posterior from its draws by bridge sampling (Meng and Wong, 1996)."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from mlemap.numeric.evidence.quadrature import LogIntegral
from mlemap.numeric.sampling.runner import HMC_METHOD, SamplerRun

EM_ITERATION_COUNT = 2
REFINEMENT_DIMENSION_LIMIT = 10  # Below this dimension, the proposal for a run that needed HMC gets more components.
MAX_TOTAL_COST = 30_000_000  # In the units of `UnconstrainedPosterior.evaluation_cost`.
MIN_PROPOSAL_DRAW_COUNT = 4000
MAX_PROPOSAL_DRAW_COUNT = 200_000
BATCH_SIZE = 2000
BRACKET_MARGIN = 200
STANDARD_ERROR_MULTIPLE = 3


def integrate_by_bridge_sampling(run: SamplerRun, rng: np.random.Generator) -> LogIntegral:
    """Return the estimate from the optimal bridge function, with an error of three standard errors.

    The first half of each chain fits a normalized proposal. The estimate solves the bridge equation between the
    second half and new draws from that proposal.
    """
    posterior = run.posterior
    training_draws, held_out_draws = (half.reshape(-1, posterior.size) for half in np.split(run.u, 2, axis=1))
    effective_sample_size = min(run.diagnostics.ess_bulk.min() / 2, len(held_out_draws))
    proposal = run.approximation.fit_to_points(training_draws, effective_sample_size, EM_ITERATION_COUNT)
    if run.method == HMC_METHOD and posterior.size < REFINEMENT_DIMENSION_LIMIT:
        proposal = proposal.add_components(training_draws, effective_sample_size, rng)

    def compute_log_ratios(points: np.ndarray) -> np.ndarray:
        return posterior.evaluate(points) - proposal.evaluate_log_density(points)

    affordable_count = MAX_TOTAL_COST // posterior.evaluation_cost
    batch_count = int(np.clip(affordable_count, MIN_PROPOSAL_DRAW_COUNT, MAX_PROPOSAL_DRAW_COUNT)) // BATCH_SIZE
    posterior_log_ratios = compute_log_ratios(held_out_draws)
    proposal_log_ratios = np.concatenate(
        [compute_log_ratios(proposal.draw_points(BATCH_SIZE, rng)) for _ in range(batch_count)]
    )
    log_size_ratio = np.log(len(proposal_log_ratios) / effective_sample_size)

    def compute_bridge_terms(log_integral: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the terms for the posterior's draws and the proposal's, whose means are equal at the solution."""
        posterior_terms = expit(log_integral + log_size_ratio - posterior_log_ratios)
        proposal_terms = expit(proposal_log_ratios - log_integral - log_size_ratio) * np.exp(log_size_ratio)
        return posterior_terms, proposal_terms

    def compute_residual(log_integral: float) -> float:
        posterior_terms, proposal_terms = compute_bridge_terms(log_integral)
        return proposal_terms.mean() - posterior_terms.mean()

    bracket = posterior_log_ratios.min() - BRACKET_MARGIN, posterior_log_ratios.max() + BRACKET_MARGIN
    log_integral = brentq(compute_residual, *bracket)
    posterior_terms, proposal_terms = compute_bridge_terms(log_integral)
    chain_means = posterior_terms.reshape(len(run.u), -1).mean(axis=1)  # Unlike the draws, these are independent.
    variance = sum(terms.var(ddof=1) / terms.mean() ** 2 / len(terms) for terms in (chain_means, proposal_terms))
    return LogIntegral(log_integral, STANDARD_ERROR_MULTIPLE * float(np.sqrt(variance)))
