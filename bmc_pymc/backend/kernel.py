"""A density with its data, as machine code that threads and samplers call."""

from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from typing import Protocol

import numpy as np

from bmc_pymc.backend.batching import evaluating
from bmc_pymc.backend.hoisting import BareGraph
from bmc_pymc.backend.interleaving import run_in_threads
from bmc_pymc.backend.jit import SECONDS_PER_PIECE
from bmc_pymc.backend.machine_code import CompiledCode
from bmc_pymc.backend.tape.code import taped_code

_SECONDS_WORTH_A_THREAD = 1e-3


class Code(Protocol):
    """A function of a point and a vector. It gives the `TERMS`, and perhaps the gradient of their sum."""

    size: int
    width: int
    lanes: int
    """How many points it takes together."""
    cost: float
    """The nominal seconds for one point."""

    @property
    def address(self) -> int:
        """Where it can be called with `KERNEL_SIGNATURE`."""

    def bound(self, data: np.ndarray) -> np.ndarray:
        """Return the vector that stands for a model's data."""

    def fill(self, points: np.ndarray, vector: np.ndarray, results: np.ndarray) -> None:
        """Put each point's outputs in its row of ``results``, without holding the interpreter's lock."""


class Codes:
    """The code for one graph. It holds no data, so models that differ only in their numbers share it."""

    def __init__(self, graph: BareGraph) -> None:
        self._graph = graph
        self._taped: dict[bool, Code | None] = {}
        self._compiled: dict[bool, Code] = {}

    @evaluating()
    def taped(self, *, gradient: bool) -> Code | None:
        """Return the code that takes no compilation, if the graph allows it."""
        if gradient not in self._taped:
            self._taped[gradient] = taped_code(self._graph, gradient=gradient)
        return self._taped[gradient]

    def compiled(self, *, gradient: bool) -> Code:
        if gradient not in self._compiled:
            self._compiled[gradient] = CompiledCode(self._graph, gradient)
        return self._compiled[gradient]


codes_for = lru_cache(maxsize=32)(Codes)


@dataclass(frozen=True)
class Kernel:
    code: Code
    data: np.ndarray

    @cached_property
    def vector(self) -> np.ndarray:
        return self.code.bound(self.data)

    def __reduce__(self) -> tuple:
        """The vector may hold addresses, so a copy for another process has to make its own."""
        return Kernel, (self.code, self.data)

    def __call__(self, points: np.ndarray, threads: int = 1) -> np.ndarray:
        """Return a row for each point."""
        points = np.require(points, requirements=["C", "W"])
        results = np.zeros((len(points), self.code.width))
        seconds = len(points) * self.code.cost
        if seconds < _SECONDS_WORTH_A_THREAD or len(points) == 1:
            self.code.fill(points, self.vector, results)
            return results
        threads = min(threads, int(seconds / _SECONDS_WORTH_A_THREAD))
        rows = int(min(SECONDS_PER_PIECE / self.code.cost, len(points) / threads)) + 1
        # A tape rounds by a point's lane, and differently for a lone point. The cuts must change neither.
        rows += -rows % self.code.lanes
        starts = range(0, len(points) - (self.code.lanes > 1), rows)
        pieces = [slice(*ends) for ends in pairwise([*starts, len(points)])]
        for first in range(0, len(pieces), threads):
            some = pieces[first : first + threads]
            run_in_threads([partial(self.code.fill, points[at], self.vector, results[at]) for at in some])
        return results

    def header(self, table: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """Return the addresses that the sampler's callback reads.

        This object and the arrays must outlive the run.
        """
        vector = self.vector.ctypes.data, len(self.vector)
        arrays = table.ctypes.data, terms.ctypes.data, len(terms)
        return np.array([self.code.address, *vector, *arrays, self.code.size], dtype=np.int64)
