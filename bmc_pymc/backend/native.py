"""The loops that Numba compiles: the flow's map, and the calls of a density by its address.

They are the same for every model, so they are compiled once and cached, whereas nutpie's own wrappers are
compiled anew for each model in each process. They share a file because Numba's cache does not notice a change
in another one.
"""

import math
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bmc_pymc.backend.jit import CACHE, KERNEL_SIGNATURE, TERMS, compiled, floats_at, inlined

HINGES = 4
FEATURES = 1 + HINGES
"""For each coordinate: itself, then its soft hinges. Feature 0 of the whole list is the constant 1."""
KNOTS = 21

# The columns of `Flow.table`, which has a row for each coordinate, in the order in which they are made.
TARGET, CENTRE, SPREAD, FIRST_TERM, FIRST_SCALE_TERM, END_TERM, KNOT_STEP = range(7)
IS_READ = 7
"""1 if some term reads this coordinate's features. In a large flow, few are worth working out."""
SHEAR, SHEAR_SOURCE = 8, 9
"""First row only. If set, it makes sigmoid(target) + shear * sigmoid(source) in place of its target.

That is a straight line between two bounded variables, which their logit transforms would bend.
"""
HINGE_PLACE = 10
HINGE_WIDTH = HINGE_PLACE + HINGES
"""0 for a hinge that no term reads."""
LOG_SLOPE = HINGE_WIDTH + HINGES
SLOPE = LOG_SLOPE + KNOTS
KNOT_VALUE = SLOPE + KNOTS
CURVATURE = KNOT_VALUE + KNOTS
COLUMNS = CURVATURE + KNOTS + 1

# The planes of a workspace, each with a row for every feature and a column for every point.
_VALUES, _SLOPES, _PARTIALS, _ADJOINTS = range(4)


@inlined
def _set_features(row: np.ndarray, start: int, work: np.ndarray, lanes: int) -> None:
    """Work out a coordinate's hinges and their slopes, once its own value is in place."""
    for k in range(FEATURES):
        width = row[HINGE_WIDTH + k - 1] if k else 0.0
        for lane in range(lanes):
            work[_SLOPES, start + k, lane] = k == 0
            work[_ADJOINTS, start + k, lane] = 0.0
        for lane in range(lanes if width != 0 else 0):
            excess = (work[_VALUES, start, lane] - row[HINGE_PLACE + k - 1]) / width
            decay = math.exp(-abs(excess))
            work[_VALUES, start + k, lane] = abs(width) * (max(excess, 0.0) + math.log(1 + decay))
            work[_SLOPES, start + k, lane] = math.copysign(
                (1.0 if excess > 0 else decay) / (1 + decay), width
            )


@inlined
def _sigmoid(value: float) -> float:
    return 1 / (1 + math.exp(-value))


@inlined
def _sum_terms(terms: np.ndarray, start: float, end: float, work: np.ndarray, place: int, lanes: int) -> None:
    """Put the sum of some terms in this place among the partial results."""
    features, sums, total = work[_VALUES], work[_PARTIALS, place], 0.0
    for lane in range(lanes):
        sums[lane] = 0.0
    for t in range(int(start), int(end)):
        first, second, weight = (
            features[np.uint64(terms[t, 0])],
            features[np.uint64(terms[t, 1])],
            terms[t, 2],
        )
        # A lone sum is far quicker in a register.
        total += weight * first[0] * second[0]
        for lane in range(lanes if lanes > 1 else 0):
            sums[lane] += weight * first[lane] * second[lane]
    sums[0] = total


@inlined
def _shape(row: np.ndarray, z: float) -> tuple[float, float, float, float]:
    """Return the spline's value and slope, the log of that slope, and the derivative of that linear log."""
    step = row[KNOT_STEP]
    if step == 0:
        return z, 1.0, 0.0, 0.0
    position = z / step + KNOTS // 2
    piece = int(min(position + 1, KNOTS)) if position >= 0 else 0
    knot = max(piece - 1, 0)
    offset = (position - knot) * step
    rate, slope = row[CURVATURE + piece], row[SLOPE + knot]
    growth = math.expm1(rate * offset)
    rise = growth / rate if rate != 0 else offset
    return (
        row[KNOT_VALUE + knot] + slope * rise,
        slope * (1 + growth),
        row[LOG_SLOPE + knot] + rate * offset,
        rate,
    )


@inlined
def _unshape(row: np.ndarray, value: float) -> tuple[float, float]:
    """Return the point at which the spline has this value, and the log of its slope there."""
    if row[KNOT_STEP] == 0:
        return value, 0.0
    piece = 0
    for knot in range(KNOTS):
        piece += row[KNOT_VALUE + knot] <= value
    knot = max(piece - 1, 0)
    rise, rate = (value - row[KNOT_VALUE + knot]) / row[SLOPE + knot], row[CURVATURE + piece]
    offset = math.log1p(rate * rise) / rate if rate != 0 else rise
    return (knot - KNOTS // 2) * row[KNOT_STEP] + offset, row[LOG_SLOPE + knot] + rate * offset


@inlined
def _transport(
    table: np.ndarray,
    terms: np.ndarray,
    z: np.ndarray,
    x: np.ndarray,
    inverse: bool,
    work: np.ndarray,
    log_determinants: np.ndarray,
    lanes: int,
) -> None:
    """Fill the first rows of ``x`` from ``z``, or of ``z`` from ``x``, and ln |dx/dz| for each.

    ``work`` is from `workspace`, and keeps what `_pull_back` needs.
    """
    partials, log_spread, spreads = work[_PARTIALS], 0.0, 1.0
    shear, sheared, source = table[0, SHEAR], int(table[0, TARGET]), int(table[0, SHEAR_SOURCE])
    for lane in range(lanes):
        work[_VALUES, 0, lane], log_determinants[lane] = 1.0, 0.0
    for i in range(len(table)):
        row = table[i]
        target, start = int(row[TARGET]), 1 + i * FEATURES
        _sum_terms(terms, row[FIRST_TERM], row[FIRST_SCALE_TERM], work, start, lanes)
        _sum_terms(terms, row[FIRST_SCALE_TERM], row[END_TERM], work, start + 1, lanes)
        log_scale, scale = 0.0, 1.0
        for lane in range(lanes):
            mean, value = partials[start, lane], x[lane, target]
            # Most rows have a scale that is the same for all the points, and skip this slow function.
            if partials[start + 1, lane] != log_scale:
                log_scale = partials[start + 1, lane]
                scale = math.exp(log_scale)
            if inverse:
                if i == 0 and shear != 0:
                    value = _sigmoid(value) + shear * _sigmoid(x[lane, source])
                value = (value - row[CENTRE]) / row[SPREAD]
                z[lane, i], log_slope = _unshape(row, (value - mean) / scale)
            else:
                residual, slope, log_slope, rate = _shape(row, z[lane, i])
                value = mean + scale * residual
                x[lane, target] = row[CENTRE] + row[SPREAD] * value
                partials[start, lane], partials[start + 1, lane] = scale * slope, scale * residual
                partials[start + 2, lane] = rate
            work[_VALUES, start, lane] = value
            log_determinants[lane] += log_scale + log_slope
        if row[IS_READ]:
            _set_features(row, start, work, lanes)
        spreads *= row[SPREAD]
        if not 1e-100 < spreads < 1e100:
            log_spread, spreads = log_spread + math.log(spreads), 1.0
    log_spread += math.log(spreads)
    for lane in range(lanes):
        log_determinants[lane] += log_spread
        if shear != 0:
            work[_SLOPES, 0, lane] = _sigmoid(x[lane, source])
            share = (
                _sigmoid(x[lane, sheared]) if inverse else x[lane, sheared] - shear * work[_SLOPES, 0, lane]
            )
            if not inverse:
                x[lane, sheared] = np.log(share / (1 - share))
            partials[0, lane] = share
            log_determinants[lane] -= np.log(share * (1 - share))


@inlined
def _pull_back(
    table: np.ndarray,
    terms: np.ndarray,
    x_gradients: np.ndarray,
    z_gradients: np.ndarray,
    work: np.ndarray,
    lanes: int,
) -> None:
    """Turn the gradients of ln p(x) into those of ln p(x(z)) + ln |dx/dz|, after a forward `_transport`."""
    features, slopes, partials, adjoints = work[_VALUES], work[_SLOPES], work[_PARTIALS], work[_ADJOINTS]
    shear, sheared, source = table[0, SHEAR], int(table[0, TARGET]), int(table[0, SHEAR_SOURCE])
    for lane in range(lanes if shear != 0 else 0):
        share = partials[0, lane]
        x_gradients[lane, sheared] = (x_gradients[lane, sheared] + 2 * share - 1) / (share * (1 - share))
        x_gradients[lane, source] -= (
            x_gradients[lane, sheared] * shear * slopes[0, lane] * (1 - slopes[0, lane])
        )
    for i in range(len(table) - 1, -1, -1):
        row = table[i]
        start = 1 + i * FEATURES
        for lane in range(lanes):
            pull = x_gradients[lane, int(row[TARGET])] * row[SPREAD]
            for k in range(start, start + FEATURES if row[IS_READ] else start):
                pull += adjoints[k, lane] * slopes[k, lane]
            z_gradients[lane, i] = pull * partials[start, lane] + partials[start + 2, lane]
            # These two become the derivatives by the mean and by the log scale.
            partials[start, lane], partials[start + 1, lane] = pull, pull * partials[start + 1, lane] + 1
        for t in range(int(row[FIRST_TERM]), int(row[END_TERM])):
            pulls, weight = partials[start + (t >= row[FIRST_SCALE_TERM])], terms[t, 2]
            first, second = np.uint64(terms[t, 0]), np.uint64(terms[t, 1])
            # Most terms are linear, and would queue up to add to the constant's entry, which is never read.
            for lane in range(lanes if first else 0):
                adjoints[first, lane] += weight * pulls[lane] * features[second, lane]
            for lane in range(lanes):
                adjoints[second, lane] += weight * pulls[lane] * features[first, lane]


def workspace(ndim: int) -> np.ndarray:
    """Return room for several points at once, so that vector instructions can sum the terms."""
    return np.zeros((4, 1 + FEATURES * ndim, min(max(4000 // ndim, 8), 32)))


@compiled
def transport_rows(
    table: np.ndarray,
    terms: np.ndarray,
    z: np.ndarray,
    x: np.ndarray,
    inverse: bool,
    work: np.ndarray,
    log_determinants: np.ndarray,
    features: np.ndarray,
    x_gradients: np.ndarray,
    z_gradients: np.ndarray,
) -> None:
    """Transport all the rows, give as many features as there is room for, and pull back any gradients."""
    for n in range(0, len(z), work.shape[2]):
        lanes = min(work.shape[2], len(z) - n)
        _transport(table, terms, z[n:], x[n:], inverse, work, log_determinants[n:], lanes)
        for lane in range(lanes):
            for k in range(features.shape[1]):
                features[n + lane, k] = work[_VALUES, k, lane]
        if len(x_gradients):
            _pull_back(table, terms, x_gradients[n:], z_gradients[n:], work, lanes)


@intrinsic
def _call(typing_context: Any, address: Any, point: Any, data: Any) -> Any:
    vector = KERNEL_SIGNATURE.return_type

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convention = context.call_conv
        function_type = convention.get_function_type(vector, KERNEL_SIGNATURE.args)
        function = builder.inttoptr(arguments[0], function_type.as_pointer())
        status, result = convention.call_function(
            builder, function, vector, KERNEL_SIGNATURE.args, arguments[1:]
        )
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return vector(types.int64, vector, vector), generate


@compiled
def evaluate_rows(address: int, points: np.ndarray, data: np.ndarray, results: np.ndarray) -> None:
    # Views of bare memory have no reference count, for which the threads would otherwise contend.
    shared = numba.carray(floats_at(np.int64(data.ctypes.data)), len(data))
    for n in range(len(points)):
        try:
            result = _call(address, points[n], shared)
            for k in range(results.shape[1]):
                results[n, k] = result[k]
        except Exception:
            results[n, 0] = np.nan


def _flowed_density(
    ndim: Any, z_pointer: Any, gradient_pointer: Any, value_pointer: Any, header_pointer: Any
) -> int:
    """Give nutpie the log density and its gradient. A positive status makes the step a divergence."""
    header = numba.carray(header_pointer, 7, np.int64)
    size, whole = np.int64(ndim), header[6]
    data = numba.carray(floats_at(header[1]), header[2])
    table = numba.carray(floats_at(header[3]), (size, COLUMNS))
    terms = numba.carray(floats_at(header[4]), (header[5], 3))
    work, point, one = np.empty((4, 1 + FEATURES * size, 1)), np.zeros((1, whole)), np.int64(1)
    _transport(
        table,
        terms,
        numba.carray(z_pointer, (1, size)),
        point,
        np.bool_(False),
        work,
        numba.carray(value_pointer, 1),
        one,
    )
    try:
        result = _call(header[0], point[0], data)
    except Exception:
        return 1
    value_pointer[0] += result[0] + result[1] + result[2]
    if not math.isfinite(value_pointer[0]):
        return 4
    for k in range(whole):
        point[0, k] = result[TERMS + k]
    _pull_back(table, terms, point, numba.carray(gradient_pointer, (1, size)), work, one)
    # Refusing a point whose gradient alone is undefined would cut its region out of the draws. Any force that
    # depends only on the position leaves NUTS exact, and the flow's own is nearly right.
    for k in range(size):
        if not math.isfinite(gradient_pointer[k]):
            gradient_pointer[k] = -z_pointer[k]
    return 0


def _keep_draw(ndim: Any, size: Any, z_pointer: Any, out_pointer: Any, header_pointer: Any) -> int:
    for k in range(ndim):
        out_pointer[k] = z_pointer[k]
    return 0


@cache
def sampler_callbacks() -> tuple[Any, Any]:
    floats = types.CPointer(types.float64)
    density = types.int64(types.uint64, floats, floats, floats, types.voidptr)
    keep = types.int64(types.uint64, types.uint64, floats, floats, types.voidptr)
    return numba.cfunc(density, cache=CACHE)(_flowed_density), numba.cfunc(keep, cache=CACHE)(_keep_draw)
