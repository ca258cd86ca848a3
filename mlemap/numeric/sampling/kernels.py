"""Markov transition kernels, vectorized over chains with one chain in each row.

They are independence Metropolis–Hastings (Hastings, 1970) and Hamiltonian Monte Carlo (Duane et al., 1987).
"""

from typing import NamedTuple

import numpy as np

from mlemap.numeric.sampling.student_t_mixture import StudentTMixture
from mlemap.numeric.unconstrained import UnconstrainedPosterior

DIVERGENCE_THRESHOLD = 1000.0  # An energy error above this means that the integrator is unstable.
STEP_SIZE_JITTER_RANGE = (0.4, 1.4)  # Random step sizes prevent periodic trajectories.
MAX_BLOCK_ENTRY_COUNT = 100_000  # Bounds the memory that a block of proposals needs.


class ChainState(NamedTuple):
    """The position of each chain, with the log-density and its gradient there."""

    position: np.ndarray
    log_density: np.ndarray
    gradient: np.ndarray

    @classmethod
    def from_position(cls, posterior: UnconstrainedPosterior, position: np.ndarray) -> ChainState:
        return cls(position, *posterior.evaluate_with_gradient(position))

    def accept_proposals(self, proposal: ChainState, is_accepted: np.ndarray) -> ChainState:
        return ChainState(
            np.where(is_accepted[:, None], proposal.position, self.position),
            np.where(is_accepted, proposal.log_density, self.log_density),
            np.where(is_accepted[:, None], proposal.gradient, self.gradient),
        )


class HMCTransition(NamedTuple):
    """The result of one HMC step. `acceptance_probability` is NaN for a trajectory that violated a constraint."""

    state: ChainState
    acceptance_probability: np.ndarray
    is_divergent: np.ndarray


def run_independence_metropolis(
    posterior: UnconstrainedPosterior,
    proposal: StudentTMixture,
    positions: np.ndarray,
    step_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Take `step_count` steps from each row of `positions`, and return an array (chain, step, coordinate).

    The proposals are independent of the chains' states, so they are all evaluated in one batch.
    """
    chain_count = len(positions)
    points = np.vstack([positions, proposal.draw_points(chain_count * step_count, rng)])
    log_weights = (posterior.evaluate(points) - proposal.evaluate_log_density(points)).reshape(-1, chain_count)
    # A standard exponential variate is minus the logarithm of a uniform one.
    thresholds = log_weights + rng.standard_exponential(log_weights.shape)
    is_accepted = np.ones(log_weights.shape, dtype=bool)
    current_log_weights = log_weights[0].copy()
    for step in range(1, step_count + 1):
        accepted = np.greater(thresholds[step], current_log_weights, out=is_accepted[step])
        np.copyto(current_log_weights, log_weights[step], where=accepted)
    last_accepted = np.maximum.accumulate(is_accepted * np.arange(len(points)).reshape(-1, chain_count))
    return points[np.maximum(last_accepted[1:], np.arange(chain_count)).T]


def run_thinned_metropolis(
    posterior: UnconstrainedPosterior,
    proposal: StudentTMixture,
    positions: np.ndarray,
    draw_count: int,
    thinning: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return `draw_count` draws for each chain, `thinning` independence Metropolis steps apart."""
    block_size = max(1, MAX_BLOCK_ENTRY_COUNT // (positions.size * thinning))
    blocks = []
    for start in range(0, draw_count, block_size):
        step_count = thinning * min(block_size, draw_count - start)
        steps = run_independence_metropolis(posterior, proposal, positions, step_count, rng)
        blocks.append(steps[:, thinning - 1 :: thinning].copy())
        positions = blocks[-1][:, -1]
    return np.concatenate(blocks, axis=1)


def run_hmc_step(
    posterior: UnconstrainedPosterior,
    state: ChainState,
    scale_matrix: np.ndarray,
    step_size: float,
    leapfrog_step_count: int,
    rng: np.random.Generator,
) -> HMCTransition:
    """Take one step of Hamiltonian Monte Carlo with the inverse mass matrix scale_matrix·scale_matrixᵀ."""
    chain_count = len(state.position)
    step_sizes = step_size * rng.uniform(*STEP_SIZE_JITTER_RANGE, (chain_count, 1))
    momentum = rng.standard_normal(state.position.shape)
    initial_energy = _compute_energy(state, momentum)
    proposal = state
    is_infeasible = np.zeros(chain_count, dtype=bool)
    for step in range(leapfrog_step_count):
        momentum += (step_sizes if step else step_sizes / 2) * (proposal.gradient @ scale_matrix)
        proposal = ChainState.from_position(posterior, proposal.position + (step_sizes * momentum) @ scale_matrix.T)
        if posterior.has_joint_constraints:
            is_infeasible |= proposal.log_density == -np.inf
    momentum += step_sizes / 2 * (proposal.gradient @ scale_matrix)
    energy_error = np.fmin(_compute_energy(proposal, momentum) - initial_energy, np.inf)  # NaN becomes ∞.
    acceptance_probability = np.where(is_infeasible, np.nan, np.exp(-np.maximum(energy_error, 0)))
    is_accepted = rng.random(chain_count) < acceptance_probability
    is_divergent = (energy_error > DIVERGENCE_THRESHOLD) & ~is_infeasible
    return HMCTransition(state.accept_proposals(proposal, is_accepted), acceptance_probability, is_divergent)


def _compute_energy(state: ChainState, momentum: np.ndarray) -> np.ndarray:
    return (momentum**2).sum(axis=1) / 2 - state.log_density
