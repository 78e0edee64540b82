"""A density's terms and gradient as tapes."""

from functools import cache, cached_property

import numpy as np
import pytensor.tensor as pt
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


class TapedDensity:
    """Each tape is made when it is first needed, and is None if the graph cannot be traced."""

    def __init__(self, graph: BareGraph) -> None:
        self._graph = graph
        self._tracer = Tracer({graph.point: graph.point.type.shape}, {graph.data: graph.data.type.shape})

    @cached_property
    def terms(self) -> TapedCode | None:
        return self._code(self._graph.outputs)

    @cached_property
    def with_gradient(self) -> TapedCode | None:
        if self.terms is None:
            return None
        try:
            slopes = pt.grad(pt.add(*self._graph.outputs), self._graph.point, disconnected_inputs="ignore")
        except (NullTypeGradError, NotImplementedError):
            return None
        self._tracer.recorder.is_gradient = True
        return self._code([*self._graph.outputs, slopes])

    def _code(self, outputs: list[pt.TensorVariable]) -> TapedCode | None:
        try:
            return TapedCode(Layout(self._tracer.recorder, self._tracer.cells_of(outputs)))
        except UntraceableError:
            return None


@cache
def _player_address() -> int:
    play.compile(KERNEL_SIGNATURE.args)
    return address_of(play)
