"""Two variables' density on a mesh, for drawing its contours."""

from collections.abc import Sequence

import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.ndimage import correlate1d

_CELLS = 128
_TAILS = (0, 0.005, 0.025, 0.975, 0.995, 1)
_POWERS = np.array([(0, 0), (1, 0), (0, 1)])
"""The powers of x and y in the three terms of a plane."""


def contour_map(
    points: np.ndarray, weights: np.ndarray, probs: Sequence[float]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return a mesh's x and y, an unnormalised density on it, and the levels that enclose ``probs``.

    The estimate uses a Gaussian kernel, with the linear boundary correction (Jones 1993) and one round of
    multiplicative bias correction (Jones, Linton & Nielsen 1995). The bounds are inferred from the draws.
    """
    weights = weights / weights.sum()
    # A round kernel would fatten a thin diagonal, so that is sheared flat first.
    covariance = np.cov(points.T, aweights=weights, ddof=0)
    squared = covariance[0, 1] ** 2 / covariance[0, 0] / covariance[1, 1]
    slope = covariance[0, 1] / covariance[0, 0] if 0.5 < squared < 1 - 1e-12 else 0.0
    sheared = points - np.outer(points[:, 0], [0, slope])
    axes = [_axis(values, weights, 1.5 * (weights @ weights) ** (1 / 7)) for values in sheared.T]
    counts, edges = np.histogramdd(sheared, _CELLS, [(low, high) for low, high, _ in axes], weights=weights)
    grids, steps = [(edge[1:] + edge[:-1]) / 2 for edge in edges], [edge[1] - edge[0] for edge in edges]
    xs, ys = np.meshgrid(*grids, indexing="ij")
    ys, bounds = ys + slope * xs, _bounds(_quantiles(points[:, 1], weights, _TAILS))
    room = np.minimum(ys - bounds[0], bounds[1] - ys) / (steps[1] + abs(slope) * steps[0])
    inside = (room + 0.5).clip(0, 1)
    widths = [max(axis[2] / step, 1) for axis, step in zip(axes, steps, strict=True)]
    pilot = _smooth(counts, inside, widths)
    ratios = np.divide(counts, pilot, out=np.zeros_like(pilot), where=pilot > 0)
    table = RegularGridInterpolator(grids, pilot * _smooth(ratios, inside, widths))

    def density(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        # Draws between a bound and the first cell's centre are as dense as that cell, not off the map.
        return table(np.stack([x, y - slope * x], axis=-1).clip(*np.transpose(grids)[[0, -1]]))

    # With levels from the density at the draws, each region holds its share whatever the smoothing.
    levels = _quantiles(density(*points.T), weights, [1 - prob for prob in probs])
    levels = levels.clip(1e-6 * table.values.max())
    # The mesh ends at the bounds, and frames the regions, not the far draws.
    extent = np.transpose([points.min(axis=0), points.max(axis=0)])
    shown = (table.values >= levels.min() / 2) & (inside > 0)
    ys = ys.clip(ys[shown].min() - steps[1], ys[shown].max() + steps[1]).clip(*extent[1])
    xs = xs.clip(xs[shown].min() - steps[0], xs[shown].max() + steps[0]).clip(*extent[0])
    return xs, ys, density(xs, ys), levels


def _axis(values: np.ndarray, weights: np.ndarray, factor: float) -> tuple[float, float, float]:
    """Return the ends of the grid along one axis, and the bandwidth."""
    probs = [*_TAILS, *np.linspace(0.001, 0.999, 21)]
    tails, marks = np.split(_quantiles(values, weights, probs), [len(_TAILS)])
    # The narrowest two fifths of the mass set the width, so that separate modes stay apart.
    width = factor * min((marks[8:] - marks[:-8]).min(), 2.5 * (marks[4:] - marks[:-4]).min())
    width = width or factor * np.ptp(values) / 4
    reach = 2 * (marks[-2] - marks[1])
    first, last = max(marks[0], marks[1] - reach), min(marks[-1], marks[-2] + reach)
    lower, upper = _bounds(tails)
    return max(lower, first - 3 * width), min(upper, last + 3 * width), width


def _quantiles(values: np.ndarray, weights: np.ndarray, probs: Sequence[float]) -> np.ndarray:
    return np.quantile(values, probs, weights=weights, method="inverted_cdf")


def _bounds(marks: np.ndarray) -> tuple[float, float]:
    """Return the extreme draws where they crowd against an edge, and infinity where they thin out.

    ``marks`` are the quantiles at `_TAILS`.
    """
    gaps = np.diff(marks)
    # The outer gap is a quarter of the next at an edge, and wider than it in a Gaussian tail.
    return marks[0] if gaps[0] < 0.7 * gaps[1] else -np.inf, marks[5] if gaps[4] < 0.7 * gaps[3] else np.inf


def _smooth(table: np.ndarray, inside: np.ndarray, widths: Sequence[float]) -> np.ndarray:
    """Return the height of a plane that is fitted about each cell to its neighbours that are ``inside``."""

    def moment(values: np.ndarray, powers: np.ndarray) -> np.ndarray:
        for axis, (width, power) in enumerate(zip(widths, powers, strict=True)):
            steps = np.arange(-int(4 * width) - 1, int(4 * width) + 2) / width
            values = correlate1d(values, np.exp(-0.5 * steps**2) * steps**power, axis, mode="constant")
        return values

    sums = np.stack([moment(table, powers) for powers in _POWERS], axis=-1)
    gram = np.stack([np.stack([moment(inside, a + b) for a in _POWERS], axis=-1) for b in _POWERS], axis=-1)
    gram += 1e-6 * np.eye(3)
    level, linear = sums[..., 0] / gram[..., 0, 0], np.linalg.solve(gram, sums[..., None])[..., 0, 0]
    # This form equals the linear fit to first order, and cannot be negative.
    ratio = np.divide(linear, level, out=np.ones_like(level), where=level > 0)
    return level * np.exp(np.minimum(ratio - 1, 1))
