"""A density that no tape can hold, compiled by PyTensor and Numba."""

import warnings

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import get_mode

from bmc_pymc.backend.cost import nominal_seconds
from bmc_pymc.backend.hoisting import BareGraph
from bmc_pymc.backend.jit import KERNEL_SIGNATURE, TERMS, address_of
from bmc_pymc.backend.native import evaluate_rows
from bmc_pymc.errors import BMCError

_NEEDLESS = ("dot_diag_to_elemwise", "selection_dot_to_indexing", "local_greedy_distributor")
"""These slow rewrites have had their turn in `simplify`."""


class CompiledCode:
    """A `Code` that is PyTensor's compiled function of a point and the data, called by its address."""

    lanes = 1

    def __init__(self, graph: BareGraph, gradient: bool) -> None:
        self.size = graph.point.type.shape[0]
        self.width = TERMS + gradient * self.size
        self.cost = 1e-7 + (1 + gradient) * nominal_seconds(graph.outputs)
        output = pt.stack(graph.outputs)
        if gradient:
            output = pt.concatenate([output, graph.gradient()])
        mode = get_mode("NUMBA").excluding(*_NEEDLESS)
        # With fast math, fresh and cached code round differently, and then a seed would not fix the draws.
        with warnings.catch_warnings(action="ignore"), pytensor.config.change_flags(numba__fastmath=False):
            function = pytensor.function(
                [graph.point, graph.data], output, mode=mode, on_unused_input="ignore"
            )
            # The code reads any large constant at its address, and only the dispatcher keeps it alive.
            dispatcher = self._dispatcher = function.vm.jit_fn
            self._call = dispatcher.compile(dispatcher.fold_argument_types(KERNEL_SIGNATURE.args, {})[1])
        # Numba passes a tuple of arrays exactly as it passes the arrays, so the callers' signature fits.
        self.address = address_of(dispatcher)
        self._checked = False

    def bound(self, data: np.ndarray) -> np.ndarray:
        self._check(data)
        return data

    def fill(self, points: np.ndarray, vector: np.ndarray, results: np.ndarray) -> None:
        evaluate_rows(self.address, points, vector, results)

    def _check(self, data: np.ndarray) -> None:
        """Refuse unless a call by the address gives what an ordinary call does.

        Numba does not promise the convention that the address relies on, so each piece of code is tried once.
        """
        if self._checked:
            return
        point, by_address = np.linspace(-0.3, 0.4, self.size), np.zeros((1, self.width))
        evaluate_rows(self.address, point[None].copy(), data, by_address)
        try:
            (ordinary,) = self._call((point, data))
        except Exception:
            # The model raises at this point, and the loop must then have caught the same exception.
            ordinary = np.r_[np.nan, np.zeros(self.width - 1)]
        if not np.array_equal(by_address[0], ordinary, equal_nan=True):
            raise BMCError(
                f"Compiled code gives other numbers when it is called by its address, under Numba "
                f"{numba.__version__}. Install a version of Numba that bmc_pymc's requirements allow."
            )
        self._checked = True
