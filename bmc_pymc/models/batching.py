"""Evaluating PyTensor graphs over many points with NumPy, which needs no compilation."""

from collections.abc import Callable, Sequence

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import pregrad_inner_graphs
from pytensor.compile.mode import Mode
from pytensor.graph import Variable, ancestors, rewrite_graph, vectorize_graph
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.scan.op import Scan

_BATCH_ELEMENTS = 100_000
"""Batches are cut so that their widest array stays in the processor's cache."""
_PLAIN = Mode(linker="py", optimizer=RewriteDatabaseQuery(include=["fast_compile"], exclude=["cxx_only"]))
_VECTORISED = Mode(
    linker="py",
    optimizer=RewriteDatabaseQuery(include=["merge", "minimum_compile", "specialize"], exclude=["cxx_only"]),
)


def simplify(outputs: Sequence[Variable]) -> list[Variable]:
    """The rewrites that PyMC applies before it differentiates, with parameter checks turned into -inf."""
    steps = ["lower_xtensor", "canonicalize", "stabilize", "local_check_parameter_to_ninf_switch"]
    options = {"exclude": ["local_view_op"], "custom_rewrite": pregrad_inner_graphs}
    return list(rewrite_graph(list(outputs), include=steps, clone=True, **options))


def numpy_function(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> Callable[..., list[np.ndarray]]:
    return pytensor.function(list(inputs), list(outputs), mode=_PLAIN, on_unused_input="ignore")


class BatchedFunction:
    """A graph mapped over the first axis of its ``batched`` inputs; the ``fixed`` inputs follow them.

    The outputs must have been through `simplify`.
    """

    def __init__(
        self, batched: Sequence[Variable], fixed: Sequence[Variable], outputs: Sequence[Variable]
    ) -> None:
        graph = list(ancestors(outputs))
        widest = max(
            (np.prod([n or 100 for n in getattr(v.type, "shape", ())]) for v in graph if v.owner), default=1
        )
        self._rows = int(np.clip(_BATCH_ELEMENTS // widest, 32, 8192))
        self._ndims = [output.ndim for output in outputs]
        self._batched = len(batched)
        stacks = [pt.tensor(dtype=core.dtype, shape=(None, *core.type.shape)) for core in batched]
        mapped = vectorize_graph(outputs, dict(zip(batched, stacks, strict=True)))
        # A loop inside a graph would run in Python for each point, so only then is compiling worth its time.
        loops = any(variable.owner and isinstance(variable.owner.op, Scan) for variable in graph)
        self._function = pytensor.function(
            [*stacks, *fixed], mapped, mode="NUMBA" if loops else _VECTORISED, on_unused_input="ignore"
        )

    def __call__(self, *arguments: np.ndarray) -> list[np.ndarray]:
        stacks, fixed = arguments[: self._batched], arguments[self._batched :]
        pieces = []
        with np.errstate(all="ignore"):
            for start in range(0, len(stacks[0]), self._rows):
                cut = [stack[start : start + self._rows] for stack in stacks]
                results = zip(self._function(*cut, *fixed), self._ndims, strict=True)
                pieces.append([np.broadcast_to(r, (len(cut[0]), *r.shape[r.ndim - n :])) for r, n in results])
        return [np.concatenate(column) for column in zip(*pieces, strict=True)]
