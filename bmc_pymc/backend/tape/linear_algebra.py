"""Small triangular solves and Cholesky factors as steps. Each splits its matrix in two, and recurses."""

import numpy as np
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular

from bmc_pymc.backend.tape import player
from bmc_pymc.backend.tape.recorder import ONE, ZERO, Recorder


def solve_triangular(
    recorder: Recorder, op: SolveTriangular, matrix: np.ndarray, b: np.ndarray
) -> np.ndarray:
    if matrix.shape != (len(b), len(b)):
        raise ValueError(f"A matrix of shape {matrix.shape} cannot be solved for one of shape {b.shape}")
    if op.unit_diagonal:
        matrix = np.where(np.eye(len(matrix)), ONE, matrix)
    # An upper triangle is a lower one with the order of its rows and columns reversed.
    order = slice(None, None, 1 if op.lower else -1)
    solution = _solve_lower(recorder, matrix[order, order], b.reshape(len(b), -1)[order])
    return solution[order].reshape(b.shape)


def _solve_lower(recorder: Recorder, lower: np.ndarray, columns: np.ndarray) -> np.ndarray:
    if not (half := len(lower) // 2):
        return recorder.elementwise(player.DIVIDE, columns, lower)
    top = _solve_lower(recorder, lower[:half, :half], columns[:half])
    rest = recorder.elementwise(player.SUBTRACT, columns[half:], recorder.product(lower[half:, :half], top))
    return np.vstack([top, _solve_lower(recorder, lower[half:, half:], rest)])


def cholesky(recorder: Recorder, matrix: np.ndarray) -> np.ndarray:
    """Return the lower factor. As in PyTensor, all of it is NaN unless the matrix is positive definite."""
    factor = _factor(recorder, matrix)
    # A pivot that fails spoils all the later ones.
    exists = recorder.elementwise(player.LESS, np.array(ZERO), factor[-1, -1])
    return recorder.elementwise(player.WHERE, exists, factor, recorder.constant(np.nan))


def _factor(recorder: Recorder, matrix: np.ndarray) -> np.ndarray:
    if not (half := len(matrix) // 2):
        return recorder.elementwise(player.SQRT, matrix)
    top = _factor(recorder, matrix[:half, :half])
    side = _solve_lower(recorder, top, matrix[half:, :half].T).T
    rest = recorder.elementwise(player.SUBTRACT, matrix[half:, half:], recorder.product(side, side.T))
    return np.block([[top, np.full(side.T.shape, ZERO)], [side, _factor(recorder, rest)]])
