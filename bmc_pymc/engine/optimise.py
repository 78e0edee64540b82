"""Climbing to the peaks of a log density, from many starts at once."""

import math
from collections.abc import Callable

import numpy as np

from bmc_pymc.backend.jit import compiled, inlined

type ValueAndGradient = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_MEMORY = 8
_SHORTEST_STEP = 1e-8


def climb(
    function: ValueAndGradient,
    starts: np.ndarray,
    *,
    scale: np.ndarray,
    iterations: int,
    tolerance: float,
    trail: list[tuple[np.ndarray, np.ndarray]] | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run L-BFGS from each row of ``starts``. Return the points reached, their values, and which are peaks.

    The points and values of each step are added to any ``trail``.
    SciPy's takes one start at a time, and a batch costs the function little more than one point does.
    """
    points = starts.copy()
    values, gradients = function(points)
    gradients = np.multiply(gradients, scale, order="C")
    steps, changes = np.zeros((2, len(points), _MEMORY, points.shape[1]))
    directions, promised, lengths = np.zeros(points.shape), np.zeros(len(points)), np.ones(len(points))
    taken, converged = np.zeros(len(points), dtype=np.int64), np.zeros(len(points), dtype=bool)
    moved = np.flatnonzero(np.isfinite(values) & np.isfinite(gradients).all(axis=1))
    retrying = moved[:0]
    # No climb waits for another's line search, so each call of the function serves them all.
    while True:
        _aim(moved, taken, gradients, steps, changes, directions, promised)
        moved = moved[taken[moved] < iterations]
        converged[moved] = ~(promised[moved] > tolerance)
        if not len(rows := np.concatenate([retrying, moved[promised[moved] > tolerance]])):
            return points, values, converged
        step = lengths[rows, None] * directions[rows]
        trials = points[rows] + step * scale
        trial_values, trial_gradients = function(trials)
        better = trial_values > values[rows] + 1e-4 * lengths[rows] * promised[rows]
        better &= np.isfinite(trial_gradients).all(axis=1)
        lengths[rows] = np.where(better, 1.0, lengths[rows] / 4)
        moved, retrying = rows[better], rows[~better & (lengths[rows] >= _SHORTEST_STEP)]
        slots, reached = taken[moved] % _MEMORY, trial_gradients[better] * scale
        steps[moved, slots], changes[moved, slots] = step[better], gradients[moved] - reached
        points[moved], values[moved], gradients[moved] = trials[better], trial_values[better], reached
        taken[moved] += 1
        if trail is not None:
            trail.append((points[moved], values[moved]))


@inlined
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@inlined
def _add(target: np.ndarray, factor: float, vector: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] += factor * vector[i]


@compiled
def _aim(
    rows: np.ndarray,
    taken: np.ndarray,
    gradients: np.ndarray,
    steps: np.ndarray,
    changes: np.ndarray,
    directions: np.ndarray,
    promised: np.ndarray,
) -> None:
    """Set these rows' directions by the two-loop recursion (Nocedal 1980), and the slopes along them.

    Steps along which the function was convex are skipped.
    """
    weights = np.empty((2, _MEMORY))
    for row in rows:
        direction, gradient = directions[row], gradients[row]
        size = 1 / (math.sqrt(_dot(gradient, gradient)) + 1e-300)
        for i in range(len(direction)):
            direction[i] = gradient[i]
        for age in range(_MEMORY):
            slot = (taken[row] - 1 - age) % _MEMORY
            curvature = _dot(steps[row, slot], changes[row, slot])
            weights[0, age] = 1 / curvature if curvature > 1e-300 else 0.0
            weights[1, age] = weights[0, age] * _dot(steps[row, slot], direction)
            _add(direction, -weights[1, age], changes[row, slot])
            if age == 0 and curvature > 1e-300:
                size = curvature / _dot(changes[row, slot], changes[row, slot])
        for i in range(len(direction)):
            direction[i] *= size
        for age in range(_MEMORY - 1, -1, -1):
            slot = (taken[row] - 1 - age) % _MEMORY
            _add(
                direction,
                weights[1, age] - weights[0, age] * _dot(changes[row, slot], direction),
                steps[row, slot],
            )
        promised[row] = _dot(direction, gradient)


def laplace_covariance(function: ValueAndGradient, peak: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return the inverse of minus the Hessian. Along a level axis the width is ``scale``, and a ridge is
    long.

    The differences are taken over a small part of the peak's own width, which the first passes find.
    """
    ndim = len(peak)
    steps = 1e-3 * scale
    with np.errstate(all="ignore"):
        for _ in range(5):
            gradients = function(peak + np.vstack([np.diag(steps), -np.diag(steps)]))[1]
            precision = np.nan_to_num(
                (gradients[ndim:] - gradients[:ndim]) / (2 * steps[:, None]), posinf=0, neginf=0
            )
            widths = np.where(np.diag(precision) != 0, np.abs(np.diag(precision)) ** -0.5, scale)
            if np.all((steps < 0.1 * widths) & (steps > 1e-5 * widths)):
                break
            steps = 1e-2 * widths
        correlation = np.nan_to_num((precision + precision.T) / 2 * np.outer(widths, widths)).clip(-1, 1)
    np.fill_diagonal(correlation, 1.0)
    curvatures, axes = np.linalg.eigh(correlation)
    return axes / np.abs(curvatures).clip(1e-10) @ axes.T * np.outer(widths, widths)
