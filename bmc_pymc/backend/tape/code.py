"""A density's terms and gradient as tapes."""

from functools import cache

import numpy as np
from pytensor.gradient import NullTypeGradError

from bmc_pymc.backend.hoisting import BareGraph
from bmc_pymc.backend.jit import KERNEL_SIGNATURE, address_of
from bmc_pymc.backend.tape.layout import Layout
from bmc_pymc.backend.tape.player import play
from bmc_pymc.backend.tape.recorder import UntraceableError
from bmc_pymc.backend.tape.tracing import Tracer


class TapedCode:
    """See `Code`."""

    def __init__(self, layout: Layout) -> None:
        self.size, self.width, self.cost = layout.inputs, layout.outputs, layout.seconds
        self.lanes, self.bound = layout.lanes, layout.tape

    @property
    def address(self) -> int:
        return _player_address()

    def fill(self, points: np.ndarray, vector: np.ndarray, results: np.ndarray) -> None:
        results[:] = play(points.ravel(), vector).reshape(results.shape)


def taped_code(graph: BareGraph, *, gradient: bool) -> TapedCode | None:
    """Return None if the graph, or a gradient that is asked for, cannot be traced."""
    try:
        tracer = Tracer({graph.point: graph.point.type.shape}, {graph.data: graph.data.type.shape})
        cells = tracer.cells_of(graph.outputs)
        if gradient:
            tracer.recorder.is_gradient = True
            cells += tracer.cells_of([graph.gradient()])
        return TapedCode(Layout(tracer.recorder, cells))
    except (UntraceableError, NullTypeGradError, NotImplementedError):
        return None


@cache
def _player_address() -> int:
    play.compile(KERNEL_SIGNATURE.args)
    return address_of(play)
