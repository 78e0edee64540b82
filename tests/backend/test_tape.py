"""Tapes against PyTensor's own evaluation of the same graphs."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import graph_replace

from bmc_pymc.backend.batching import BatchedFunction, numpy_function
from bmc_pymc.backend.hoisting import BareGraph
from bmc_pymc.backend.kernel import Codes, Kernel
from bmc_pymc.backend.tape.function import TapedFunction
from bmc_pymc.backend.tape.player import LANES
from bmc_pymc.backend.tape.recorder import UntraceableError

X, DATA = pt.tensor("x", shape=(6,)), pt.tensor("data", shape=(12,))
MATRIX, SQUARE = DATA.reshape((2, 6)), X[:, None] * X + 6 * np.eye(6)
PLACES = (5.9 * pt.tanh(X)).astype("int64")
GROUPS = np.array([0, 3, 3, 1, 0, 5, 3, 3, 2, 0, 1, 1])

SMOOTH = {
    "broadcasting": (X[:, None] - DATA) * X[0] / (2 + X[::-1, None] ** 2),
    "constants of 0 and 1": X * np.array([0, 1, 2, 0, 1, -1.0]) + np.array([0, 0, 1, 1, 2, 0.0]) - 0 / X,
    "whole powers": X ** np.array([0, 1, 2, -3, 7, 16]) + X[0] ** -2,
    "other powers": abs(X) ** np.array([0.5, 17, -0.2, 1, 2, 3]) + abs(X) ** X,
    "circular functions": pt.sin(40 * X) + pt.cos(DATA[:6] * X) + pt.arctan2(X, X[0]) + pt.tanh(X),
    "logistic functions": pt.stack([pt.sigmoid(30 * X), pt.softplus(300 * X), pt.log1mexp(-(X**4))]),
    "special functions": pt.gammaln(1 + X**2) + pt.erfcx(X) + pt.erf(X) + pt.i0(X),
    "branches": pt.switch((X > 0) & ~(X >= 1) | (X < -1), X**3, pt.clip(X, -0.5, DATA[0] ** 2)),
    "extremes": pt.maximum(X, DATA[:6]) + (MATRIX * X).max(axis=0) + X[:5].min(),
    "sums": (MATRIX * X).sum(axis=1).sum() + SQUARE.sum(axis=0) + X[:3].sum() + X[:0].sum(),
    "running sums": pt.cumsum(MATRIX * X, axis=1) + pt.cumsum(MATRIX / X, axis=0),
    "a product of all": X.prod(),
    "matrix products": (MATRIX @ X) @ MATRIX + SQUARE @ X + X @ X + (MATRIX @ SQUARE @ MATRIX.T).sum(),
    "stacked products": pt.matmul(SQUARE.reshape((3, 2, 6)), (X * MATRIX).T),
    "groups": X[GROUPS] * DATA + X[GROUPS[::-1]] ** 2,
    "a mask": (X * X)[np.array([True, False, True, True, False, True])],
    "two indices": SQUARE[[0, 2, 2], [1, 5, 5]] + SQUARE[1:4, ::-2].T[0],
    "increments": pt.inc_subtensor(X[GROUPS], DATA * X[0]) * X[1:3].inc(X[0]) * X[[4, 0]].set(X[:2] ** 2),
    "indices that vary": (X * X)[PLACES] + SQUARE[PLACES[0], PLACES] + DATA[PLACES[1]] * X[PLACES[2]],
    "rows that vary": SQUARE[PLACES[:4].reshape((2, 2)), 1:4] * SQUARE[[0, 2, 2], PLACES[:3]]
    + SQUARE[:3, PLACES[0]],
    "increments that vary": pt.inc_subtensor(SQUARE[1:, PLACES], X),
    "joins": pt.concatenate([X[2:], DATA[:2], [1.5, X[0] * X[1]], pt.full((3,), X[4]), pt.diag(SQUARE)]),
    "pieces": pt.mul(*pt.split(X, [3, 3], n_splits=2)),
    "a Cholesky factor": pt.linalg.cholesky(SQUARE),
    "a lower solve": pt.linalg.solve_triangular(SQUARE, MATRIX.T * X[0], lower=True),
    "an upper solve": pt.linalg.solve_triangular(SQUARE, X, lower=False),
    "solves of many vectors": pt.linalg.solve_triangular(SQUARE, MATRIX * X, lower=True, b_ndim=1),
    "a stack of factors": pt.linalg.cholesky(pt.stack([SQUARE, SQUARE + np.eye(6)])),
    "a function with an inner graph": pt.special.log_softmax(MATRIX * X, axis=1) + pt.logsumexp(X),
}
ROUGH = {
    "whole numbers": (5 * X).astype("int64") // 2 + (7 * X).astype("int32") % 3 + pt.round(3 * X),
    "truth values": pt.stack(
        [pt.eq(pt.sign(X), 1), pt.neq(pt.floor(X), 0), X.astype(bool), (X > 0) + (X > 1)]
    ),
    "counts": pt.stack([(X > 0).sum(), (X > -1).all(), (X > 1).any(), pt.floor(X).all(), pt.floor(X).any()]),
    "undefined values": pt.stack([pt.isnan(pt.log(X)), pt.isinf(1 / pt.floor(X)), pt.log(X) > 0]),
    "a running sum that meets an undefined value": pt.cumsum(pt.log(pt.concatenate([X + 1, DATA[:5] ** 2]))),
    "zero times an undefined value": np.array([0, 1, 0, 1, 0, 1.0]) * pt.log(X),
    "a matrix that may be indefinite": pt.linalg.cholesky(SQUARE - 6.5 * np.eye(6) * (X[0] > 0)),
}
UNTRACEABLE = {
    "the place of a maximum": X[X.argmax()],
    "a sort": pt.sort(X),
    "a determinant": pt.linalg.det(SQUARE),
    "bits": (9 * X).astype("int64") & 5,
}


def inputs(seed, rows=LANES + 3):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, 6)), rng.normal(size=12)


def expected(graph, points, data):
    function = numpy_function([X, DATA], [graph])
    with np.errstate(all="ignore"):
        return np.array([function(point, data)[0] for point in points])


def taped(graph):
    return TapedFunction({X: (6,)}, {DATA: (12,)}, [graph])


def kernel_of(graph, data):
    code = Codes(BareGraph(X, DATA, [graph, pt.zeros(()), X[0]], ())).taped(gradient=True)
    return Kernel(code, data)


@pytest.mark.parametrize("name", [*SMOOTH, *ROUGH])
def test_values_are_those_of_pytensor_for_any_data_and_number_of_points(name):
    graph = (SMOOTH | ROUGH)[name]
    function = taped(graph)
    for seed, rows in enumerate([1, 2, LANES + 1]):
        points, data = inputs(seed, rows)
        [found], wanted = function([points], [data]), expected(graph, points, data)
        assert found.dtype == wanted.dtype
        np.testing.assert_allclose(found.astype(float), wanted.astype(float), rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize("name", SMOOTH)
def test_gradients_are_those_of_pytensor(name):
    total, (points, data) = pt.arctan(SMOOTH[name]).sum(), inputs(3, 5)
    wanted = expected(pt.grad(total + X[0], X), points, data)
    np.testing.assert_allclose(kernel_of(total, data)(points)[:, 3:], wanted, rtol=1e-8, atol=1e-11)


@pytest.mark.parametrize("seed", range(20))
def test_random_compositions_survive_the_reuse_of_memory(seed):
    rng, vectors = np.random.default_rng(seed), [X, DATA[:6]]
    for name in rng.choice(list(SMOOTH), 6):
        first, second = (vectors[n] for n in rng.integers(len(vectors), size=2))
        flat = graph_replace(SMOOTH[name], {X: pt.specify_shape(pt.tanh(first) + X, 6)}).ravel()
        vectors.append(pt.arctan(flat[rng.integers(1000, size=6) % flat.shape[0]]) - second / 2)
    graph, (points, data) = pt.concatenate(vectors[-3:]), inputs(seed, 3)
    np.testing.assert_allclose(taped(graph)([points], [data])[0], expected(graph, points, data), atol=1e-7)


@pytest.mark.parametrize("name", UNTRACEABLE)
def test_a_graph_that_cannot_be_traced_is_still_evaluated(name):
    graph, (points, data) = UNTRACEABLE[name], inputs(4)
    with pytest.raises(UntraceableError):
        taped(graph)
    [found] = BatchedFunction([X], [DATA], [graph])(points, data)
    np.testing.assert_allclose(found, expected(graph, points, data))


@pytest.mark.parametrize("graph", [X[X > 0].sum(), X[: PLACES[0]].sum(), X[PLACES].set(X)])
def test_a_varying_mask_slice_or_assignment_is_not_traced(graph):
    with pytest.raises(UntraceableError):
        taped(graph)


def test_an_index_out_of_bounds_gives_nan_and_not_a_neighbour():
    points = np.tile(np.array([[0.0], [5], [6], [-6], [-7], [1e30], [np.nan]]), 6)
    [found] = taped(MATRIX[0, X[0].astype("int64")])([points], [np.arange(12.0)])
    np.testing.assert_array_equal(found, [0, 5, np.nan, 0, np.nan, np.nan, np.nan])


def test_shared_data_are_read_at_each_call():
    shared, (points, _) = pytensor.shared(np.ones(6)), inputs(7)
    function = BatchedFunction([X], [], [X[:1] * shared])
    for values in np.ones(6), np.arange(6.0), np.arange(3.0):
        shared.set_value(values)
        np.testing.assert_array_equal(function(points)[0], points[:, :1] * values)


def test_a_kernel_that_is_sent_to_another_process_works_there():
    points, data = inputs(8)
    kernel = kernel_of(SMOOTH["special functions"].sum(), data)
    here = kernel(points)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_allclose(pool.submit(kernel, points).result(), here, rtol=1e-12)


@pytest.mark.parametrize("rows", [511, 513, 40_000])
def test_long_steps_with_repeated_operands(rows):
    rng = np.random.default_rng(rows)
    design, y, (points, data) = rng.normal(size=(rows, 5)), rng.normal(size=rows), inputs(9, 3)
    total = pt.switch(X[0] > 0, pt.maximum(y - design @ X[1:], X[0]) ** 2 / X[0], X[1] - y).sum()
    wanted = np.c_[expected(total, points, data), expected(pt.grad(total + X[0], X), points, data)]
    np.testing.assert_allclose(kernel_of(total, data)(points)[:, [0, *range(3, 9)]], wanted, rtol=1e-9)


def test_a_branch_that_is_not_taken_leaves_the_gradient_finite():
    points, data = inputs(5)
    gradients = kernel_of(pt.switch(X > 0, pt.sqrt(X), X).sum(), data)(points)[:, 3:]
    wanted = np.where(points > 0, 0.5 / np.sqrt(np.abs(points)), 1) + np.eye(6)[0]
    np.testing.assert_allclose(gradients, wanted)


@pytest.mark.parametrize("rows", [200 * LANES + 1, 401 * LANES + 1, 20_011])
def test_the_number_of_threads_does_not_change_a_single_bit(rows):
    points, data = inputs(6, rows)
    kernel = kernel_of(pt.add(*(SMOOTH[name].sum() for name in ("matrix products", "a lower solve"))), data)
    for threads in 2, 3, 200:
        np.testing.assert_array_equal(kernel(points, threads), kernel(points))
