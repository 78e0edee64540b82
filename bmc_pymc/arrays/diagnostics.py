"""Monte Carlo error and tail diagnostics."""

import numpy as np
from arviz_stats.base import array_stats

RELIABLE_PARETO_K = 0.7


def autocorrelation_time(series: np.ndarray, chains: int) -> float:
    """How many draws are worth one independent draw; ``series`` is the chains, end to end."""
    spread = series.std()
    length = len(series) // chains
    if not spread > 0 or length < 8:
        return 1.0
    table = series[: chains * length].reshape(chains, length) / spread
    return float(table.size / array_stats.ess(table, method="mean"))


def normalised_weights(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def weights_ess(log_weights: np.ndarray) -> float:
    """Kish's effective size of an importance sample."""
    if not np.isfinite(log_weights.max()):
        return 0.0
    return float(1 / np.square(normalised_weights(log_weights)).sum())


def pareto_k(log_weights: np.ndarray) -> float:
    """Tail index of importance weights (Vehtari et al. 2024): no variance above 0.5, no mean above 1."""
    if np.isfinite(log_weights).sum() < 25:
        return np.inf
    size = len(log_weights)
    tail = int(min(size / 5, 3 * np.sqrt(size)))
    top = np.sort(np.partition(log_weights, size - tail)[-tail:])
    # Weights that pile up at their maximum are bounded, and the fit is undefined for them.
    if top[-1] - top[3 * tail // 4] < 1e-6 or (top[tail // 2] - top[0] < 1e-9 and top[-1] - top[0] < 1):
        return -np.inf
    with np.errstate(all="ignore"):
        index = float(array_stats.pareto_khat(log_weights[None], r_eff=1, tail="right", log_weights=True))
    return np.inf if np.isnan(index) else index
