"""Evaluating PyTensor graphs over many points without compiling them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytensor.xtensor  # In PyTensor 3.3, this import fails if it comes after a query for "lower_xtensor".
from pymc.pytensorf import pregrad_inner_graphs
from pytensor import scalar
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph import (
    Apply,
    FunctionGraph,
    Variable,
    ancestors,
    node_rewriter,
    rewrite_graph,
    vectorize_graph,
)
from pytensor.graph.rewriting.basic import EquilibriumGraphRewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.sharedvar import TensorSharedVariable

from bmc_pymc.backend.precision import without_rounding
from bmc_pymc.backend.tape.function import TapedFunction
from bmc_pymc.backend.tape.recorder import UntraceableError
from bmc_pymc.errors import BMCError

_BATCH_ELEMENTS = 100_000
"""Batches are cut so that their widest array stays in the processor's cache."""
_PLAIN = Mode(linker="py", optimizer=RewriteDatabaseQuery(include=["fast_compile"], exclude=["cxx_only"]))
_VECTORISED = Mode(
    linker="py",
    optimizer=RewriteDatabaseQuery(
        include=["merge", "minimum_compile", "specialize"],
        # Nested squaring makes a Composite, which this linker evaluates one element at a time.
        exclude=["cxx_only", "symbolic_op_recognition", "local_pow_to_nested_squaring"],
    ),
)


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _log1mexp(x: np.ndarray) -> np.ndarray:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


class _Softplus(scalar.Softplus):
    nfunc_spec = (f"{__name__}._softplus", 1, 1)
    output_types_preference = staticmethod(scalar.upgrade_to_float)  # PyTensor 3.3 needs this.


class _Log1mexp(scalar.Log1mexp):
    nfunc_spec = (f"{__name__}._log1mexp", 1, 1)
    output_types_preference = staticmethod(scalar.upgrade_to_float)


@node_rewriter([OpFromGraph, Elemwise])
def _into_array_operations(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Rewrite the nodes that the Python linker would compile, or would evaluate one element at a time."""
    if isinstance(node.op, OpFromGraph):
        return inline_ofg_node(node)
    match None if getattr(node.op, "nfunc_spec", None) else node.op.scalar_op:
        case scalar.Softplus():
            return [Elemwise(_Softplus())(*node.inputs)]
        case scalar.Log1mexp():
            return [Elemwise(_Log1mexp())(*node.inputs)]
        case scalar.Clip():
            return [pt.minimum(pt.maximum(*node.inputs[:2]), node.inputs[2]).astype(node.outputs[0].dtype)]
    return None


def for_numpy(outputs: Sequence[Variable]) -> list[Variable]:
    rewriter = EquilibriumGraphRewriter([_into_array_operations], max_use_ratio=100)
    return list(rewrite_graph(list(outputs), include=(), custom_rewrite=rewriter, clone=True))


@contextmanager
def evaluating() -> Iterator[None]:
    """Turn a failure of the user's graph into a refusal that says where to look."""
    try:
        yield
    except (ValueError, AssertionError, IndexError, NotImplementedError) as error:
        cause = str(error).partition("\n")[0]
        raise BMCError(
            f"The model's logp cannot be evaluated ({cause}). If pm.set_data changed a shape for "
            "predictions, put the data back; otherwise see model.debug()."
        ) from error


@evaluating()
def simplify(outputs: Sequence[Variable]) -> list[Variable]:
    """Apply the rewrites that PyMC makes before it differentiates, and turn parameter checks into -inf."""
    outputs = without_rounding(outputs)
    steps = ["lower_xtensor", "canonicalize", "stabilize", "local_check_parameter_to_ninf_switch"]
    options = {"exclude": ["local_view_op"], "custom_rewrite": pregrad_inner_graphs}
    return list(rewrite_graph(list(outputs), include=steps, clone=True, **options))


def numpy_function(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> Callable[..., list[np.ndarray]]:
    return pytensor.function(list(inputs), list(outputs), mode=_PLAIN, on_unused_input="ignore")


class BatchedFunction:
    """A graph mapped over the first axis of its ``batched`` inputs; the ``fixed`` inputs follow them.

    The outputs must have been through `simplify`. They are played from a tape, or else evaluated by NumPy.
    """

    def __init__(
        self, batched: Sequence[Variable], fixed: Sequence[Variable], outputs: Sequence[Variable]
    ) -> None:
        self._batched, self._fixed, self._outputs = list(batched), list(fixed), list(outputs)
        self._shared = [v for v in ancestors(outputs) if isinstance(v, TensorSharedVariable)]
        self._tapes: dict[tuple, TapedFunction | None] = {}

    @evaluating()
    def __call__(self, *arguments: np.ndarray) -> list[np.ndarray]:
        arrays, count = [np.asarray(argument) for argument in arguments], len(self._batched)
        stacks, fixed = arrays[:count], arrays[count:]
        data = [*fixed, *(variable.get_value(borrow=True) for variable in self._shared)]
        shapes = tuple(stack.shape[1:] for stack in stacks), tuple(array.shape for array in data)
        if shapes not in self._tapes:
            self._tapes[shapes] = self._traced(*shapes)
        with np.errstate(all="ignore"):
            tape = self._tapes[shapes]
            return self._vectorised(stacks, fixed) if tape is None else tape(stacks, data)

    def _traced(self, batched: tuple, data: tuple) -> TapedFunction | None:
        fixed = dict(zip([*self._fixed, *self._shared], data, strict=True))
        try:
            return TapedFunction(dict(zip(self._batched, batched, strict=True)), fixed, self._outputs)
        except UntraceableError:
            return None

    @cached_property
    def _vectorised(self) -> "_Vectorised":
        return _Vectorised(self._batched, self._fixed, self._outputs)


class _Vectorised:
    def __init__(self, batched: list[Variable], fixed: list[Variable], outputs: list[Variable]) -> None:
        graph = list(ancestors(outputs))
        widest = max(
            (np.prod([n or 100 for n in getattr(v.type, "shape", ())]) for v in graph if v.owner), default=1
        )
        self._rows = int(np.clip(_BATCH_ELEMENTS // widest, 32, 8192))
        self._ndims = [output.ndim for output in outputs]
        stacks = [pt.tensor(dtype=core.dtype, shape=(None, *core.type.shape)) for core in batched]
        # A loop inside a graph would run in Python for each point, so only then is compiling worth its time.
        loops = any(variable.owner and isinstance(variable.owner.op, Scan) for variable in graph)
        mapped = vectorize_graph(
            outputs if loops else for_numpy(outputs), dict(zip(batched, stacks, strict=True))
        )
        self._function = pytensor.function(
            [*stacks, *fixed], mapped, mode="NUMBA" if loops else _VECTORISED, on_unused_input="ignore"
        )

    def __call__(self, stacks: Sequence[np.ndarray], fixed: Sequence[np.ndarray]) -> list[np.ndarray]:
        pieces = []
        for start in range(0, len(stacks[0]), self._rows):
            cut = [stack[start : start + self._rows] for stack in stacks]
            results = zip(self._function(*cut, *fixed), self._ndims, strict=True)
            pieces.append([np.broadcast_to(r, (len(cut[0]), *r.shape[r.ndim - n :])) for r, n in results])
        return [np.concatenate(column) for column in zip(*pieces, strict=True)]
