"""Small triangular solves and Cholesky factors as steps. Each splits its matrix in two, and recurses."""

import numpy as np

from bmc_pymc.backend.tape import player
from bmc_pymc.backend.tape.recorder import ZERO, Recorder


def solve_lower(recorder: Recorder, lower: np.ndarray, columns: np.ndarray) -> np.ndarray:
    if not (half := len(lower) // 2):
        return recorder.elementwise(player.DIVIDE, columns, lower)
    top = solve_lower(recorder, lower[:half, :half], columns[:half])
    rest = recorder.elementwise(player.SUBTRACT, columns[half:], recorder.product(lower[half:, :half], top))
    return np.vstack([top, solve_lower(recorder, lower[half:, half:], rest)])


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
    side = solve_lower(recorder, top, matrix[half:, :half].T).T
    rest = recorder.elementwise(player.SUBTRACT, matrix[half:, half:], recorder.product(side, side.T))
    return np.block([[top, np.full(side.T.shape, ZERO)], [side, _factor(recorder, rest)]])
