"""Monte Carlo error and tail diagnostics."""

import numpy as np
from arviz_stats.base import array_stats
from scipy import fft

RELIABLE_PARETO_K = 0.7
"""Above this tail index, an importance sampling estimate cannot be trusted (Vehtari et al. 2024)."""


def autocorrelation_time(series: np.ndarray, chains: int) -> float:
    """Return how many draws are worth one independent draw. ``series`` holds the chains end to end.

    This is the initial monotone sequence of Geyer (1992) over split chains (Vehtari et al. 2021). ArviZ's
    ``ess(method="mean")`` gives the same, but loops over the lags in Python, and an average needs thousands.
    """
    spread = series.std()
    length = len(series) // chains
    if not spread > 0 or length < 8:
        return 1.0
    table, half = series[: chains * length].reshape(chains, length), length // 2
    halves = np.concatenate([table[:, :half], table[:, -half:]], dtype=float) / spread
    means = halves.mean(axis=1, keepdims=True)
    padded = fft.next_fast_len(2 * half, real=True)
    spectra = fft.rfft(halves - means, padded)
    covariance = fft.irfft((spectra * spectra.conj()).real.sum(axis=0), padded)[:half] / halves.size
    variance = covariance[0] + means.var(ddof=1)
    if not variance > 0:
        return 1.0
    correlation = 1 - (covariance[0] * half / (half - 1) - covariance) / variance
    correlation[0] = 1
    # Sums of neighbouring lags are positive and falling, until noise takes over.
    pairs = correlation[0 : half - 2 : 2] + correlation[1 : half - 1 : 2]
    end = int(np.append(pairs[:-1] <= 0, True).argmax())
    last = correlation[2 * end] if pairs[end] >= 0 else max(correlation[2 * end], 0)
    time = 2 * np.minimum.accumulate(pairs[:end]).sum() + last - 1
    return float(max(time, 1 / np.log10(halves.size)) * table.size / halves.size)


def mixing(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rank-normalised split R-hat and the bulk effective size (Vehtari et al. 2021).

    The draws have the shape (chain, draw, coordinate), and each result has one value for each coordinate.
    """
    if len(chains) == 1:
        chains = chains[0, : chains.shape[1] // 2 * 2].reshape(2, -1, chains.shape[2])
    with np.errstate(all="ignore"):
        r_hat = array_stats.rhat(chains, chain_axis=0, draw_axis=1)
        return np.nan_to_num(r_hat, nan=np.inf), array_stats.ess(chains, chain_axis=0, draw_axis=1)


def log_mean(log_values: np.ndarray) -> float:
    """Return ln of the mean of some values that are given by their logarithms."""
    top = log_values.max()
    return float(top + np.log(np.exp(log_values - top).mean())) if np.isfinite(top) else float(top)


def log_add(first: np.ndarray | float, second: np.ndarray | float) -> np.ndarray:
    """Return what np.logaddexp does, from functions for which NumPy can use vector instructions."""
    with np.errstate(invalid="ignore"):
        gap = np.fmin(-np.abs(np.subtract(first, second)), 0)
    return np.maximum(first, second) + np.log1p(np.exp(gap))


def resample(weights: np.ndarray, size: int, rng: np.random.Generator | None = None) -> np.ndarray:
    """Return ``size`` indices in rising order, by systematic resampling (Kitagawa 1996).

    The weights need not sum to 1. Without a generator the result is deterministic.
    """
    cumulative, start = np.cumsum(weights), 0.5 if rng is None else rng.random()
    points = (np.arange(size) + start) / size * cumulative[-1]
    return np.searchsorted(cumulative, points).clip(max=len(weights) - 1)


def normalised_weights(log_weights: np.ndarray) -> np.ndarray:
    """Return weights that sum to 1, from their logarithms."""
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def weights_ess(log_weights: np.ndarray) -> float:
    """Return the effective size of an importance sample (Kish 1965)."""
    if not np.isfinite(log_weights.max()):
        return 0.0
    return float(1 / np.square(normalised_weights(log_weights)).sum())


def pareto_k(log_weights: np.ndarray) -> float:
    """Return the tail index of importance weights (Vehtari et al. 2024).

    The weights have no variance if it is above 0.5, and no mean if it is above 1.
    """
    if np.isfinite(log_weights).sum() < 25:
        return np.inf
    size = len(log_weights)
    tail = int(min(size / 5, 3 * np.sqrt(size)))
    top = np.sort(np.partition(log_weights, size - tail)[-tail:])
    # Weights that pile up at their maximum are bounded, and the fit is undefined for them.
    if top[-1] - top[3 * tail // 4] < 1e-6 or (top[tail // 2] - top[0] < 1e-9 and top[-1] - top[0] < 1):
        return -np.inf
    with np.errstate(all="ignore"):
        weights = np.exp(log_weights - top[-1])
        index = float(array_stats.pareto_khat(weights[None], r_eff=1, tail="right"))
    return np.inf if np.isnan(index) else index
