"""Any graph as a tape that is mapped over rows."""

from collections.abc import Sequence

import numpy as np
from pytensor.graph import Variable

from bmc_pymc.backend.jit import SECONDS_PER_PIECE
from bmc_pymc.backend.tape.layout import Layout
from bmc_pymc.backend.tape.player import play
from bmc_pymc.backend.tape.tracing import Shapes, Tracer


class TapedFunction:
    """It serves inputs of these shapes only. Those of the ``batched`` ones leave out the first axis."""

    def __init__(self, batched: Shapes, fixed: Shapes, outputs: Sequence[Variable]) -> None:
        tracer = Tracer(batched, fixed)
        cells = tracer.cells_of(outputs)
        self._layout = Layout(tracer.recorder, cells)
        self._outputs = [(each.shape, output.dtype) for each, output in zip(cells, outputs, strict=True)]
        self._ends = np.cumsum([each.size for each in cells])[:-1]

    def __call__(self, stacks: Sequence[np.ndarray], fixed: Sequence[np.ndarray]) -> list[np.ndarray]:
        size = len(stacks[0])
        points = np.hstack([stack.reshape(size, -1) for stack in stacks], dtype=float)
        tape = self._layout.tape(np.concatenate([np.empty(0), *map(np.ravel, fixed)]))
        pieces = np.array_split(points, min(int(size * self._layout.seconds / SECONDS_PER_PIECE) + 1, size))
        results = np.concatenate([play(piece.ravel(), tape) for piece in pieces])
        columns = np.split(results.reshape(size, -1), self._ends, axis=1)
        return [
            values.astype(dtype).reshape(size, *shape)
            for values, (shape, dtype) in zip(columns, self._outputs, strict=True)
        ]
