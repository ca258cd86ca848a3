"""Draws from any sampler as one array (chain, draw, entry), and how far two such arrays differ."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from arviz_stats.base import array_stats


def stack_draws(names: Iterable[str], draws: Any) -> np.ndarray:
    return np.concatenate([np.atleast_3d(np.asarray(draws[name], dtype=float)) for name in names], axis=2)


def compute_min_ess(draws: np.ndarray) -> float:
    """The least bulk ESS of any entry."""
    return float(array_stats.ess(draws, chain_axis=0, draw_axis=1).min())


def compute_max_standardized_difference(draws: np.ndarray, others: np.ndarray) -> float:
    """The largest difference in any entry's mean or sd, in sds."""
    differences = [summary(draws, axis=(0, 1)) - summary(others, axis=(0, 1)) for summary in (np.mean, np.std)]
    return float(np.max(np.abs(differences) / others.std(axis=(0, 1))))
