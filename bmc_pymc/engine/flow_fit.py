"""Fitting a flow to draws, by sparse regression of each coordinate on the earlier ones."""

from itertools import permutations

import numpy as np
from scipy.special import expit, exprel, ndtr, ndtri

from bmc_pymc.backend import native as layout
from bmc_pymc.backend.native import FEATURES, HINGES, KNOTS
from bmc_pymc.engine.cells import Cells
from bmc_pymc.engine.flow import Flow

_MAX_DRAWS = 6000
_CURVED_COORDINATES = 6
"""Only so many coordinates, the first, have hinges and products, so that the work stays quadratic in the
rest.
"""
_SHEARED_DIMENSIONS = 12
_BLUNTEST_WALL = 0.6
"""Deviations from the 0.5% to the 12.5% point, which in a normal distribution are 1.4."""
# What a term must add to twice the log likelihood. Curved terms pay more, as they extrapolate worse.
_LINEAR_PENALTY, _CURVED_PENALTY = 5.0, 14.0
_HINGE_QUANTILES = (0.1, 0.4, 0.75, 0.93)
_SECOND_DIFFERENCES = np.diff(np.eye(KNOTS), 2, axis=0)
_BENDING = np.array([2.0, 30.0, 1000.0])[:, None, None] * (_SECOND_DIFFERENCES.T @ _SECOND_DIFFERENCES)
"""The penalties on a spline's roughness that are tried."""


def can_fit(points: np.ndarray) -> bool:
    return bool(np.abs(points).max() < 1e100 and np.all(np.ptp(points, axis=0) > 0))


def fit_flow(
    points: np.ndarray,
    effective_size: float,
    bounded: np.ndarray | None = None,
    discrete: np.ndarray | None = None,
) -> Flow:
    """Fit the best of a few orders of the coordinates, which must all vary. ``bounded`` marks the logits."""
    points = points[:: -(-len(points) // _MAX_DRAWS)]
    effective_size = min(effective_size, len(points))
    ndim = points.shape[1]
    orders = [tuple(_by_influence((points - points.mean(axis=0)) / points.std(axis=0)))]
    cells = Cells.fitted(points, discrete) if discrete is not None and discrete.any() else None
    few = cells is None and ndim <= _SHEARED_DIMENSIONS
    if few and bounded is not None and (wall := _sharpest_wall(points, bounded)):
        return _fit_sheared(points, *wall, orders[0], effective_size)
    orders.append(tuple(range(ndim)))
    if ndim <= 3:
        orders.append(tuple(reversed(range(ndim))))
    first = [] if cells is None else cells.columns.tolist()
    orders = list(dict.fromkeys(tuple(dict.fromkeys([*first, *order])) for order in orders))
    flows = [_fit_in_order(points, np.array(order), effective_size, cells) for order in orders]
    return max(flows, key=lambda flow: flow.log_density(points).mean() - len(flow.terms) / effective_size)


def fit_marginals(points: np.ndarray, discrete: np.ndarray, effective_size: float = np.inf) -> Flow:
    """Fit each coordinate alone and by its quantiles, as suits a few hundred draws with any tails."""
    order, count = np.argsort(~discrete, kind="stable"), int(discrete.sum())
    low, centre, high = np.quantile(points[:, order], [0.16, 0.5, 0.84], axis=0)
    table = np.zeros((len(order), layout.COLUMNS))
    table[:, layout.TARGET], table[:, layout.SPREAD] = order, 1.0
    table[count:, layout.CENTRE] = centre[count:]
    table[count:, layout.SPREAD] = np.where(high > low, (high - low) / 2, 1.0)[count:]
    for row, column in zip(table[count:], order[count:], strict=True):
        _fit_shape(
            row,
            (points[:, column] - row[layout.CENTRE]) / row[layout.SPREAD],
            min(effective_size, len(points)),
        )
    return Flow(table, np.zeros((0, 3)), Cells.fitted(points, discrete) if count else None)


def _by_influence(standard: np.ndarray) -> np.ndarray:
    """Return the coordinates in an order that puts first those that are skewed or set the others' scales."""
    return np.argsort(-np.square(standard.T @ np.abs(standard)).sum(axis=1))


def _sharpest_wall(points: np.ndarray, bounded: np.ndarray) -> tuple[int, int, float] | None:
    """Return the two bounded variables and the slope along which the draws end most abruptly, if any."""
    shares = expit(points[:: -(-len(points) // 2000)]).T
    spreads = shares.std(axis=1)
    if bounded.sum() < 2 or not spreads.all():
        return None
    # The target's bounds become walls, so it must keep clear of them.
    low, high = np.quantile(shares, [0.003, 0.997], axis=1)
    clearance = np.minimum(low, 1 - high) / spreads
    standard = (shares - shares.mean(axis=1, keepdims=True)) / spreads[:, None]
    # Sums in which either variable has next to no part only show the other's own bound.
    angles = np.concatenate([np.linspace(0.15, 1.42, 30), -np.linspace(0.15, 1.42, 30)])
    c, s = np.cos(angles), np.sin(angles)
    second, third = (
        standard @ standard.T / shares.shape[1],
        np.square(standard) @ standard.T / shares.shape[1],
    )
    sharpest, wall = _BLUNTEST_WALL, None
    for i, j in permutations(np.flatnonzero(bounded).tolist(), 2):
        if clearance[i] < max(clearance[j], 0.3):
            continue
        spread = np.sqrt(1 + 2 * c * s * second[i, j] + 1e-12)
        skew = (
            c**3 * third[i, i] + 3 * c * s * (c * third[i, j] + s * third[j, i]) + s**3 * third[j, j]
        ) / spread**3
        skewed = np.flatnonzero(np.abs(skew) > 0.4)
        sums = (np.outer(c, standard[i]) + np.outer(s, standard[j]))[skewed] * (np.sign(skew) / spread)[
            skewed, None
        ]
        sums.sort(axis=1)
        widths = sums[:, sums.shape[1] // 8] - sums[:, sums.shape[1] // 200]
        if (
            len(skewed)
            and widths.min() < sharpest
            and (best := skewed[np.argmin(widths)]) % 30 not in (0, 29)
        ):
            sharpest, wall = widths.min(), (i, j, float(np.tan(angles[best]) * spreads[i] / spreads[j]))
    return wall


def _fit_sheared(
    points: np.ndarray, target: int, source: int, shear: float, order: tuple[int, ...], effective_size: float
) -> Flow:
    sheared = points.copy()
    sheared[:, target] = expit(points[:, target]) + shear * expit(points[:, source])
    flow = _fit_in_order(sheared, np.array(list(dict.fromkeys([target, source, *order]))), effective_size)
    flow.table[0, [layout.SHEAR, layout.SHEAR_SOURCE]] = shear, source
    return flow


def _fit_in_order(
    points: np.ndarray, order: np.ndarray, effective_size: float, cells: Cells | None = None
) -> Flow:
    """Fit a flow that makes the coordinates in this order, in which the discrete ones must come first."""
    ndim, count = len(order), 0 if cells is None else len(cells.columns)
    curved = range(count, min(ndim - 1, count + _CURVED_COORDINATES))
    table = np.zeros((ndim, layout.COLUMNS))
    table[:, layout.TARGET], table[:, layout.SPREAD] = order, 1.0
    table[count:, layout.CENTRE] = points.mean(axis=0)[order[count:]]
    table[count:, layout.SPREAD] = points.std(axis=0)[order[count:]]
    standard = (points[:, order] - table[:, layout.CENTRE]) / table[:, layout.SPREAD]
    standard[:, :count] = np.round(standard[:, :count])
    for i in curved:
        _place_hinges(table[i], standard[:, i])
    features = Flow(table, np.zeros((0, 3))).features(points, curved.stop)
    pairs, design, available = _candidates(features, standard, curved)
    penalties = np.where((pairs[:, 0] == 0) & (pairs[:, 1] % FEATURES == 1), _LINEAR_PENALTY, _CURVED_PENALTY)
    centred = design - design.mean(axis=1, keepdims=True)
    gram = centred @ centred.T

    terms: list[tuple[float, float, float]] = [] if count < ndim else [(0, 0, 0.0)]
    for i in range(count, ndim):
        known = available[i]
        single = np.where(pairs[:known, 0] == 0, _CURVED_PENALTY, np.inf)
        values = np.ascontiguousarray(standard[:, i])
        in_mean = _select(centred[:known], gram, values, penalties[:known] / effective_size)
        residual = values - _regress(design[in_mean], values) @ design[in_mean]
        in_scale = _select(centred[:known], gram, np.sqrt(np.abs(residual)), single / effective_size, most=4)
        mean, log_scale = _fit_location_and_scale(design[in_mean], design[in_scale], values)
        _fit_shape(
            table[i],
            (values - mean @ design[in_mean]) * np.exp(-log_scale @ design[in_scale]),
            effective_size,
        )
        table[i, layout.FIRST_TERM : layout.END_TERM + 1] = len(terms) + np.cumsum(
            [0, len(mean), len(log_scale)]
        )
        chosen = zip(pairs[in_mean + in_scale], [*mean, *log_scale], strict=True)
        terms += [(pair[0], pair[1], coefficient) for pair, coefficient in chosen]
    # The hinges are half the cost of the map, and most go unused.
    used = np.isin(1 + np.arange(ndim * FEATURES), np.array(terms)[:, :2]).reshape(ndim, FEATURES)
    table[:, layout.HINGE_WIDTH : layout.HINGE_WIDTH + HINGES] *= used[:, 1:]
    return Flow(table, np.array(terms, dtype=float), cells)


def _place_hinges(row: np.ndarray, values: np.ndarray) -> None:
    """Put a coordinate's hinges at the end of its shorter tail.

    Over the draws they are then exponentials of several rates, which is how a variable depends on its
    logarithm and how a wall usually rises.
    """
    side = 1.0 if np.mean(values * values * values) < 0 else -1.0
    *marks, end = np.quantile(side * values, [*_HINGE_QUANTILES, 0.999])
    row[layout.HINGE_PLACE : layout.HINGE_PLACE + HINGES] = side * end
    row[layout.HINGE_WIDTH : layout.HINGE_WIDTH + HINGES] = side * np.maximum(
        (end - np.array(marks)) / 3, 0.02
    )


def _candidates(
    features: np.ndarray, standard: np.ndarray, curved: range
) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """Return the pairs of features, their products as rows, and how many of them each coordinate may use."""
    features = np.ascontiguousarray(features.T)
    pairs, rows, available = [(0, 0)], [features[0]], [1]
    for i in range(standard.shape[1] - 1):
        own, first = 1 + i * FEATURES, 1 + curved.start * FEATURES
        if i in curved:
            new = [(0, own + k) for k in range(FEATURES)] + [(own, own)]
            new += [(earlier, own) for earlier in range(first, own)]
            new += [(earlier, own + k) for earlier in range(first, own, FEATURES) for k in range(1, FEATURES)]
            pairs += new
            rows += [features[one] * features[other] for one, other in new]
        else:
            pairs.append((0, own))
            rows.append(standard[:, i])
        available.append(len(pairs))
    return np.array(pairs), np.array(rows), available


def _select(
    centred: np.ndarray, gram: np.ndarray, values: np.ndarray, penalties: np.ndarray, most: int = 300
) -> list[int]:
    """Choose rows by forward selection, while one lowers the log residual variance by its penalty."""
    count = len(centred)
    cross, left = centred @ values, values.var() * len(values)
    norms = np.diag(gram)[:count].copy()
    floor = 1e-9 * norms + 1e-300
    basis = np.empty((min(most, count), count))
    chosen = [0]
    for step in range(len(basis)):
        explained = np.where(norms > floor, cross**2 / np.maximum(norms, floor), 0.0)
        gains = -np.log1p(-np.minimum(explained / left, 1 - 1e-9)) - penalties
        best = int(np.argmax(gains))
        if not gains[best] > 0 or explained[best] >= left:
            break
        basis[step] = (gram[best, :count] - basis[:step, best] @ basis[:step]) / np.sqrt(norms[best])
        cross -= basis[step] * cross[best] / np.sqrt(norms[best])
        norms -= basis[step] ** 2
        left -= explained[best]
        chosen.append(best)
    return chosen


def _regress(rows: np.ndarray, values: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    weighted = rows * weights
    normal = weighted @ rows.T
    return np.linalg.solve(normal + 1e-12 * np.diag(np.diag(normal) + 1e-200), weighted @ values)


def _fit_location_and_scale(
    mean_rows: np.ndarray, scale_rows: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the mean and the log scale by Fisher scoring.

    The scale is fitted to absolute residuals, which heavy tails disturb less than squared ones.
    """
    mean = _regress(mean_rows, values)
    size = np.abs(values - mean @ mean_rows) + 1e-12
    log_scale = _regress(scale_rows, np.log(size) + 0.4)
    for _ in range(3 if len(scale_rows) > 1 else 0):
        scale = np.exp(log_scale @ scale_rows)
        mean = _regress(mean_rows, values, 1 / scale**2)
        size = np.abs(values - mean @ mean_rows) + 1e-12
        log_scale += _regress(scale_rows, np.minimum(size / scale, 10) - 1)
    log_scale[0] += np.log(np.mean(np.square(size * np.exp(-log_scale @ scale_rows)))) / 2
    return mean, log_scale


def _fit_shape(row: np.ndarray, residuals: np.ndarray, effective_size: float) -> None:
    """Take the spline's slopes from the spacing of quantiles, and smooth them as much as AIC prefers.

    Residuals that pass for normal get no spline.
    """
    reach = min(3.0, -ndtri(min(4 / effective_size, 0.1)))
    edges, step = np.linspace(-reach, reach, KNOTS + 1, retstep=True)
    ordered, ranks = np.sort(residuals), np.linspace(0, 1, len(residuals))
    counts = np.diff(ndtr(edges)) * effective_size
    measured = np.log(np.maximum(np.diff(np.interp(ndtr(edges), ranks, ordered)) / step, 1e-6))
    # The log of a spacing that holds few draws is too low on average.
    measured += 0.5 * effective_size / len(residuals) / (counts + 0.2)
    smoothers = np.linalg.solve(np.diag(counts) + _BENDING, np.diag(counts))
    scores = np.square(smoothers @ measured - measured) @ counts + 2 * np.trace(smoothers, axis1=1, axis2=2)
    if counts @ measured**2 < scores.min() + 6:
        return
    log_slopes = smoothers[scores.argmin()] @ measured
    rates = np.diff(log_slopes) / step
    values = np.concatenate([[0], np.cumsum(np.exp(log_slopes[:-1]) * step * exprel(rates * step))])
    midpoints = np.interp(ndtr(edges[1:] - step / 2), ranks, ordered)
    values += np.average(midpoints - values, weights=counts * np.exp(-2 * log_slopes))
    row[layout.KNOT_STEP] = step
    row[layout.LOG_SLOPE : layout.LOG_SLOPE + KNOTS] = log_slopes
    row[layout.SLOPE : layout.SLOPE + KNOTS] = np.exp(log_slopes)
    row[layout.KNOT_VALUE : layout.KNOT_VALUE + KNOTS] = values
    # Past the ends the slope never falls, so that the spline covers the whole line.
    row[layout.CURVATURE :] = [np.clip(rates[0], -2, 0), *rates, np.clip(rates[-1], 0, 2)]
