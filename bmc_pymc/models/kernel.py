"""A program's density and gradient as machine code."""

import math
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import get_mode
from pytensor.graph import Constant, Variable, graph_replace
from pytensor.graph.traversal import toposort

from bmc_pymc.arrays.flow import Flow
from bmc_pymc.arrays.native import TERMS, evaluate_rows
from bmc_pymc.interleaving import can_give_way, give_way_until
from bmc_pymc.models.batching import numpy_function
from bmc_pymc.models.products import with_plain_products
from bmc_pymc.models.protocol import Program

_ROWS_WORTH_A_THREAD = 500
_NEEDLESS = ("dot_diag_to_elemwise", "selection_dot_to_indexing", "local_greedy_distributor")
"""These slow rewrites have had their turn in `simplify`."""


def _hoistable(outputs: Sequence[Variable], point: Variable) -> list[Variable]:
    """The arrays of data, and the functions of inputs, that the point's own part of the graph reads."""
    varying, from_inputs, hoisted = {point}, set[Variable](), {}
    for node in toposort(outputs):
        from_inputs.update(v for v in node.inputs if v.owner is None and not isinstance(v, Constant))
        if any(variable in varying for variable in node.inputs):
            varying.update(node.outputs)
            hoisted.update(dict.fromkeys(variable for variable in node.inputs if variable not in varying))
        elif any(variable in from_inputs for variable in node.inputs):
            from_inputs.update(node.outputs)
    hoisted.update(dict.fromkeys(output for output in outputs if output not in varying))

    def is_data(variable: Variable) -> bool:
        return (
            isinstance(variable, Constant)
            and getattr(variable.data, "size", 0) > 8
            and "float" in variable.dtype
        )

    return [variable for variable in hoisted if variable in from_inputs or is_data(variable)]


class Kernel:
    """All that does not depend on the point is worked out beforehand and passed as one vector.

    So the machine code holds no data, and PyTensor's disk cache serves any data of the same shape.
    """

    def __init__(self, program: Program, terms: list[Variable], data: Mapping[str, np.ndarray]) -> None:
        """``terms`` are the program's three, simplified."""
        terms = with_plain_products(terms)
        hoisted = _hoistable(terms, program.point)
        self._names = list(program.inputs)
        self._prepare = numpy_function(list(program.inputs.values()), [pt.as_tensor(v) for v in hoisted])
        shapes = [part.shape for part in self._prepare(*(data[name] for name in self._names))]
        ends = np.cumsum([0, *(math.prod(shape) for shape in shapes)]).tolist()
        packed = pt.tensor("data", shape=(ends[-1],))
        parts = {
            variable: variable.type.filter_variable(
                (packed[start:end].reshape(shape) if shape else packed[start]).astype(variable.dtype)
            )
            for variable, shape, start, end in zip(hoisted, shapes, ends, ends[1:], strict=False)
        }
        terms = [term.astype("float64") for term in graph_replace(terms, parts, strict=False)]
        gradient = pt.grad(pt.add(*terms), program.point, disconnected_inputs="ignore")
        output = pt.concatenate([pt.stack(terms), gradient])
        # With fast math, fresh and cached code round differently, and then a seed would not fix the draws.
        with warnings.catch_warnings(action="ignore"), pytensor.config.change_flags(numba__fastmath=False):
            function = pytensor.function(
                [program.point, packed],
                output,
                mode=get_mode("NUMBA").excluding(*_NEEDLESS),
                on_unused_input="ignore",
            )
            self._dispatcher = function.vm.jit_fn
            # The first call compiles, whether or not the density is defined at this point.
            with suppress(ArithmeticError, AssertionError, IndexError, ValueError):
                self._dispatcher(np.zeros(program.point.type.shape), self.bind(data).data)
        # Numba passes a tuple of arrays exactly as it passes the arrays, so the callers' signature fits.
        (built,) = self._dispatcher.overloads.values()
        self._address = built.library.get_pointer_to_function(built.fndesc.llvm_func_name)
        self._size = program.point.type.shape[0]

    def bind(self, data: Mapping[str, np.ndarray]) -> "BoundKernel":
        with np.errstate(all="ignore"):
            parts = self._prepare(*(data[name] for name in self._names))
        return BoundKernel(self, np.concatenate([np.empty(0), *(part.ravel() for part in parts)]))


@dataclass(frozen=True)
class BoundKernel:
    kernel: Kernel
    data: np.ndarray

    def __call__(self, points: np.ndarray, threads: int = 1) -> np.ndarray:
        """A row for each point: see `TERMS`."""
        points, results = np.array(points, order="C"), np.zeros((len(points), TERMS + points.shape[1]))

        def fill(some_points: np.ndarray, their_results: np.ndarray) -> None:
            evaluate_rows(self.kernel._address, some_points, self.data, their_results)

        threads = min(threads, len(points) // _ROWS_WORTH_A_THREAD)
        if threads < (1 if can_give_way() else 2):
            fill(points, results)
        else:
            with ThreadPoolExecutor(threads) as pool:
                pieces = zip(np.array_split(points, threads), np.array_split(results, threads), strict=True)
                futures = [pool.submit(fill, *piece) for piece in pieces]
                give_way_until(lambda: all(future.done() for future in futures))
            for future in futures:
                future.result()
        return results

    def header(self, flow: Flow) -> np.ndarray:
        """What the sampler's callback reads: addresses, so this object and the flow must outlive it."""
        data = self.data.ctypes.data, len(self.data)
        arrays = flow.table.ctypes.data, flow.terms.ctypes.data, len(flow.terms)
        return np.array([self.kernel._address, *data, *arrays, self.kernel._size], dtype=np.int64)
