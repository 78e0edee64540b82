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
KNOT_VALUE = LOG_SLOPE + KNOTS
CURVATURE = KNOT_VALUE + KNOTS
COLUMNS = CURVATURE + KNOTS + 1


@inlined
def _set_features(
    row: np.ndarray, value: float, start: int, features: np.ndarray, slopes: np.ndarray
) -> None:
    features[start] = value
    slopes[start] = 1.0
    for k in range(HINGES):
        width = row[HINGE_WIDTH + k]
        slopes[start + 1 + k] = 0.0
        if width != 0:
            excess = (value - row[HINGE_PLACE + k]) / width
            decay = math.exp(-abs(excess))
            features[start + 1 + k] = abs(width) * (max(excess, 0.0) + math.log1p(decay))
            slopes[start + 1 + k] = math.copysign((1.0 if excess > 0 else decay) / (1 + decay), width)


@inlined
def _sigmoid(value: float) -> float:
    return 1 / (1 + math.exp(-value))


@inlined
def _sum_terms(terms: np.ndarray, start: float, end: float, features: np.ndarray) -> float:
    total = 0.0
    for t in range(int(start), int(end)):
        total += terms[t, 2] * features[int(terms[t, 0])] * features[int(terms[t, 1])]
    return total


@inlined
def _shape(row: np.ndarray, z: float) -> tuple[float, float, float]:
    """Return the spline's value, the log of its slope, and the derivative of that piecewise linear log."""
    step = row[KNOT_STEP]
    if step == 0:
        return z, 0.0, 0.0
    position = z / step + KNOTS // 2
    piece = int(min(position + 1, KNOTS)) if position >= 0 else 0
    knot = max(piece - 1, 0)
    offset = (position - knot) * step
    rate = row[CURVATURE + piece]
    rise = math.expm1(rate * offset) / rate if rate != 0 else offset
    log_slope = row[LOG_SLOPE + knot]
    return row[KNOT_VALUE + knot] + math.exp(log_slope) * rise, log_slope + rate * offset, rate


@inlined
def _unshape(row: np.ndarray, value: float) -> float:
    if row[KNOT_STEP] == 0:
        return value
    piece = 0
    while piece < KNOTS and row[KNOT_VALUE + piece] <= value:
        piece += 1
    knot = max(piece - 1, 0)
    rise = (value - row[KNOT_VALUE + knot]) * math.exp(-row[LOG_SLOPE + knot])
    rate = row[CURVATURE + piece]
    return (knot - KNOTS // 2) * row[KNOT_STEP] + (math.log1p(rate * rise) / rate if rate != 0 else rise)


@inlined
def transport(
    table: np.ndarray, terms: np.ndarray, z: np.ndarray, x: np.ndarray, inverse: bool, work: np.ndarray
) -> float:
    """Fill ``x`` from ``z``, or ``z`` from ``x``, and return ln |dx/dz|.

    ``work`` has 4 rows of ``1 + FEATURES * ndim``, and keeps what `pull_back` needs.
    """
    features, slopes, partials, adjoint = work[0], work[1], work[2], work[3]
    features[0] = 1.0
    log_determinant, spreads = 0.0, 1.0
    shear, sheared, source = table[0, SHEAR], int(table[0, TARGET]), int(table[0, SHEAR_SOURCE])
    if shear != 0 and inverse:
        partials[0] = _sigmoid(x[sheared])
        x[sheared] = partials[0] + shear * _sigmoid(x[source])
    for i in range(len(table)):
        row = table[i]
        target, start = int(row[TARGET]), 1 + i * FEATURES
        mean = _sum_terms(terms, row[FIRST_TERM], row[FIRST_SCALE_TERM], features)
        log_scale = _sum_terms(terms, row[FIRST_SCALE_TERM], row[END_TERM], features)
        # Most rows of a large flow have no spline and no varying scale, and skip these slow functions.
        scale = math.exp(log_scale) if log_scale != 0 else 1.0
        value = 0.0
        if inverse:
            value = (x[target] - row[CENTRE]) / row[SPREAD]
            z[i] = _unshape(row, (value - mean) / scale)
        residual, log_slope, rate = _shape(row, z[i])
        if not inverse:
            value = mean + scale * residual
            x[target] = row[CENTRE] + row[SPREAD] * value
        log_determinant += log_scale + log_slope
        spreads *= row[SPREAD]
        if not 1e-100 < spreads < 1e100:
            log_determinant += math.log(spreads)
            spreads = 1.0
        if row[IS_READ]:
            _set_features(row, value, start, features, slopes)
            for k in range(start, start + FEATURES):
                adjoint[k] = 0.0
        partials[start] = scale * math.exp(log_slope) if log_slope != 0 else scale
        partials[start + 1] = scale * residual
        partials[start + 2] = rate
    if shear != 0:
        slopes[0] = _sigmoid(x[source])
        if not inverse:
            partials[0] = x[sheared] - shear * slopes[0]
        x[sheared] = np.log(partials[0] / (1 - partials[0]))
        log_determinant -= np.log(partials[0] * (1 - partials[0]))
    return log_determinant + math.log(spreads)


@inlined
def pull_back(
    table: np.ndarray, terms: np.ndarray, x_gradient: np.ndarray, z_gradient: np.ndarray, work: np.ndarray
) -> None:
    """Turn the gradient of ln p(x) into that of ln p(x(z)) + ln |dx/dz|.

    `transport` must have filled ``work``.
    """
    features, slopes, partials, adjoint = work[0], work[1], work[2], work[3]
    if table[0, SHEAR] != 0:
        share, sheared = partials[0], int(table[0, TARGET])
        x_gradient[sheared] = (x_gradient[sheared] + 2 * share - 1) / (share * (1 - share))
        x_gradient[int(table[0, SHEAR_SOURCE])] -= (
            x_gradient[sheared] * table[0, SHEAR] * slopes[0] * (1 - slopes[0])
        )
    for i in range(len(table) - 1, -1, -1):
        row = table[i]
        start = 1 + i * FEATURES
        pull = x_gradient[int(row[TARGET])] * row[SPREAD]
        if row[IS_READ]:
            for k in range(start, start + FEATURES):
                pull += adjoint[k] * slopes[k]
        z_gradient[i] = pull * partials[start] + partials[start + 2]
        for t in range(int(row[FIRST_TERM]), int(row[END_TERM])):
            weight = terms[t, 2] * (pull if t < row[FIRST_SCALE_TERM] else pull * partials[start + 1] + 1)
            first, second = int(terms[t, 0]), int(terms[t, 1])
            # Most terms are linear, and would queue up to add to the constant's entry, which is never read.
            if first:
                adjoint[first] += weight * features[second]
            adjoint[second] += weight * features[first]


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
) -> None:
    for n in range(len(z)):
        log_determinants[n] = transport(table, terms, z[n], x[n], inverse, work)
        for k in range(features.shape[1]):
            features[n, k] = work[0, k]


@compiled
def pull_back_rows(
    table: np.ndarray, terms: np.ndarray, z: np.ndarray, x_gradients: np.ndarray, z_gradients: np.ndarray
) -> None:
    work, x = np.zeros((4, 1 + FEATURES * len(table))), np.empty(len(table))
    for n in range(len(z)):
        transport(table, terms, z[n], x, False, work)
        pull_back(table, terms, x_gradients[n], z_gradients[n], work)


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
    gradient = numba.carray(gradient_pointer, size)
    work = np.empty((4, 1 + FEATURES * size))
    point = np.zeros(whole)
    value = transport(table, terms, numba.carray(z_pointer, size), point, False, work)
    try:
        result = _call(header[0], point, data)
    except Exception:
        return 1
    value += result[0] + result[1] + result[2]
    value_pointer[0] = value
    if not math.isfinite(value):
        return 4
    pull_back(table, terms, result[TERMS:], gradient, work)
    # Refusing a point whose gradient alone is undefined would cut its region out of the draws. Any force that
    # depends only on the position leaves NUTS exact, and the flow's own is nearly right.
    for k in range(size):
        if not math.isfinite(gradient[k]):
            gradient[k] = -z_pointer[k]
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
