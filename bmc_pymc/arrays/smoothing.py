"""Densities on a grid, for drawing. For a number with an error, see `bmc_pymc.arrays.kde`."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import correlate1d


def density_on_grid(
    points: np.ndarray, weights: np.ndarray, *, lower: np.ndarray, upper: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each axis's grid and the density on it, for ``points`` (n, d) that vary along every axis.

    A Gaussian kernel, with the linear boundary correction at finite bounds (Jones 1993) and one round of
    multiplicative bias correction (Jones, Linton & Nielsen 1995). The density integrates to the weights' sum,
    less any far tail that the grid leaves out.
    """
    d = points.shape[1]
    size = weights.sum() ** 2 / (weights @ weights)
    axes = [
        _axis(x, weights, (0.8 + 0.35 * d) * size ** (-1 / (d + 5)), *ends)
        for x, *ends in zip(points.T, lower, upper, strict=True)
    ]
    cells = 512 if d == 1 else 128
    counts, edges = np.histogramdd(points, cells, [(low, high) for low, high, _ in axes], weights=weights)
    widths = [max(width / (high - low) * cells, 0.7) for low, high, width in axes]
    pilot = _smooth(counts, widths)
    masses = pilot * _smooth(np.divide(counts, pilot, out=np.zeros_like(pilot), where=pilot > 0), widths)
    volume = np.prod([edge[1] - edge[0] for edge in edges])
    return [(edge[1:] + edge[:-1]) / 2 for edge in edges], masses * counts.sum() / masses.sum() / volume


def _axis(
    values: np.ndarray, weights: np.ndarray, factor: float, lower: float, upper: float
) -> tuple[float, float, float]:
    """The ends of the grid and the bandwidth."""
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order]) / weights.sum()
    marks = values[order[np.searchsorted(cumulative, np.linspace(0.001, 0.999, 21))]]
    # The narrowest two fifths of the mass set the width, so that separate modes stay apart.
    width = factor * min((marks[8:] - marks[:-8]).min(), 2.5 * (marks[4:] - marks[:-4]).min())
    width = width or factor * np.ptp(values) / 4
    reach = 2 * (marks[-2] - marks[1])
    first, last = max(marks[0], marks[1] - reach), min(marks[-1], marks[-2] + reach)
    return max(lower, first - 3 * width), min(upper, last + 3 * width), width


def _smooth(table: np.ndarray, widths: Sequence[float]) -> np.ndarray:
    for axis, width in enumerate(widths):
        steps = np.arange(-int(4 * width) - 1, int(4 * width) + 2)
        kernels = [np.exp(-0.5 * (steps / width) ** 2) * steps**power for power in range(3)]
        table = table.swapaxes(axis, -1)
        k0, k1, k2 = (correlate1d(np.ones(table.shape[-1]), kernel, mode="constant") for kernel in kernels)
        s0, s1 = (correlate1d(table, kernel, mode="constant") for kernel in kernels[:2])
        level, linear = s0 / k0, (k2 * s0 - k1 * s1) / (k0 * k2 - k1**2)
        # This form equals the linear fit to first order, and cannot be negative.
        ratio = np.divide(linear, level, out=np.ones_like(level), where=level > 0)
        table = (level * np.exp(np.minimum(ratio - 1, 1))).swapaxes(axis, -1)
    return table
