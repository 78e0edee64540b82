"""Any graph as a tape that is mapped over rows."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from pytensor.graph import Variable

from bmc_pymc.backend.jit import SECONDS_PER_PIECE
from bmc_pymc.backend.tape.layout import Layout
from bmc_pymc.backend.tape.player import play
from bmc_pymc.backend.tape.tracing import Shapes, Tracer

_NUMBERS_IN_CACHE = 50_000


class TapedFunction:
    """It serves inputs of these shapes only. Those of the ``batched`` ones leave out the first axis."""

    def __init__(self, batched: Shapes, fixed: Shapes, outputs: Sequence[Variable]) -> None:
        tracer = Tracer(batched, fixed)
        cells = tracer.cells_of(outputs)
        self._layout = Layout(tracer.recorder, cells)
        self._outputs = [(each.shape, output.dtype) for each, output in zip(cells, outputs, strict=True)]
        ends = np.cumsum([each.size for each in cells]).tolist()
        self._columns = [slice(*pair) for pair in pairwise([0, *ends])]
        layout = self._layout
        rows = min(_NUMBERS_IN_CACHE / (layout.inputs + layout.outputs), SECONDS_PER_PIECE / layout.seconds)
        self._rows = layout.lanes * math.ceil(rows / layout.lanes)

    def __call__(self, stacks: Sequence[np.ndarray], fixed: Sequence[np.ndarray]) -> list[np.ndarray]:
        size, tape = len(stacks[0]), self._layout.tape(np.concatenate([[], *map(np.ravel, fixed)]))
        results = [np.empty((size, *shape), dtype) for shape, dtype in self._outputs]
        for start in range(0, size, self._rows):
            rows, count = slice(start, start + self._rows), min(self._rows, size - start)
            points = np.hstack([stack[rows].reshape(count, -1) for stack in stacks], dtype=float)
            played = play(points.ravel(), tape).reshape(count, -1)
            for result, columns in zip(results, self._columns, strict=True):
                result[rows] = played[:, columns].reshape(count, *result.shape[1:])
        return results
