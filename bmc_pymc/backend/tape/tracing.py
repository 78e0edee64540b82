"""A graph as steps. What does not depend on the point or the data is worked out on the way."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor import scalar
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.graph import Apply, Op, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorType, basic, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.type_other import NoneTypeT

from bmc_pymc.backend.direct import is_dense, performed, walked
from bmc_pymc.backend.tape.elementwise import constant_power, scalar_steps
from bmc_pymc.backend.tape.indexing import picked, updated
from bmc_pymc.backend.tape.linear_algebra import cholesky, solve_triangular
from bmc_pymc.backend.tape.recorder import Recorder, Traced, UntraceableError, known

type Shapes = dict[Variable, tuple[int, ...]]

_MAX_BATCH = 200
_UNCHANGED = basic.ScalarFromTensor | basic.TensorFromScalar | ViewOp | DeepCopyOp | CheckAndRaise
_REARRANGING = DimShuffle | Reshape | SpecifyShape | basic.Split | basic.ExtractDiag
_PICKING = subtensor.Subtensor | subtensor.AdvancedSubtensor
_UPDATING = subtensor.IncSubtensor | subtensor.AdvancedIncSubtensor


class Tracer:
    def __init__(self, varying: Shapes, fixed: Shapes) -> None:
        """The ``varying`` inputs make up the point, end to end, and the ``fixed`` ones the data."""
        self.recorder = Recorder(*(sum(map(math.prod, shapes.values())) for shapes in (varying, fixed)))
        self._values: dict[Variable, Any] = {}
        for shapes, cells in (varying, self.recorder.point), (fixed, self.recorder.data):
            parts = np.split(cells, np.cumsum([math.prod(shape) for shape in shapes.values()], dtype=int))
            self._values |= {
                v: Traced(part.reshape(shapes[v])) for v, part in zip(shapes, parts, strict=False)
            }

    def cells_of(self, outputs: Sequence[Variable]) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            return [self._cells(value) for value in walked(outputs, self._values, self._apply)]

    def _cells(self, value: Any) -> np.ndarray:
        return value.cells if isinstance(value, Traced) else self.recorder.constant(value)

    def _apply(self, node: Apply, inputs: list[Any]) -> list[Any]:
        if not any(isinstance(value, Traced) for value in inputs):
            return performed(node, inputs)
        if not all(map(_is_real_array, (*node.inputs, *node.outputs))):
            raise UntraceableError("something other than real arrays")
        if isinstance(node.op, _PICKING | _UPDATING) and _mixes_mask_and_varying_index(node, inputs):
            raise UntraceableError("a mask with an index that varies")
        if isinstance(node.op, Shape | Shape_i):
            return performed(node, [inputs[0].cells])
        if isinstance(node.op, _REARRANGING):
            results = performed(node, [self._cells(inputs[0]), *known(inputs[1:])])
        elif isinstance(node.op, Blockwise):
            results = self._batched(node, inputs)
        elif isinstance(node.op, Elemwise | scalar.ScalarOp):
            results = [self._elementwise(node, inputs)]
        else:
            results = [self._result(node.op, inputs, node)]
        return [Traced(np.asarray(cells)) for cells in results]

    def _elementwise(self, node: Apply, inputs: list[Any]) -> np.ndarray:
        op = getattr(node.op, "scalar_op", node.op)
        cells = [self._cells(value) for value in inputs]
        if isinstance(node.op, Elemwise):
            # PyTensor refuses a broadcast that the types do not declare, as its gradient would be wrong.
            node.op._check_runtime_broadcast(node, cells)
        if isinstance(op, scalar.Pow) and not isinstance(inputs[1], Traced):
            return constant_power(self.recorder, cells[0], np.asarray(inputs[1], dtype=float))
        return scalar_steps(self.recorder, op, cells, [v.dtype for v in node.inputs], node.outputs[0].dtype)

    def _result(self, op: Op, inputs: list[Any], node: Apply) -> np.ndarray:
        recorder, x = self.recorder, self._cells(inputs[0])
        match op:
            case CheckAndRaise() if not all(known(inputs[1:])):
                raise UntraceableError("a check that fails")
            case _ if isinstance(op, _UNCHANGED):
                return x
            case _ if isinstance(op, _PICKING):
                return picked(recorder, op, x, inputs[1:])
            case _ if isinstance(op, _UPDATING):
                return updated(recorder, op, x, self._cells(inputs[1]), inputs[2:])
            case basic.Alloc():
                return np.broadcast_to(x, tuple(map(int, known(inputs[1:]))))
            case basic.MakeVector():
                return np.array([self._cells(value) for value in inputs])
            case basic.Join():
                return np.concatenate([self._cells(value) for value in inputs], axis=op.axis)
            case CAReduce():
                return self._reduced(op, x, node)
            case CumOp(mode="add"):
                return np.moveaxis(recorder.running_total(np.moveaxis(x, op.axis, 0)), 0, op.axis)
            case Dot():
                return recorder.product(x, self._cells(inputs[1]))
            case Cholesky(lower=True):
                return cholesky(recorder, x)
            case SolveTriangular():
                return solve_triangular(recorder, op, x, self._cells(inputs[1]))
        raise UntraceableError(str(op))

    def _reduced(self, op: CAReduce, x: np.ndarray, node: Apply) -> np.ndarray:
        axes = list(range(x.ndim) if op.axis is None else op.axis)
        terms = np.moveaxis(x, axes, range(len(axes)))
        terms = terms.reshape(math.prod(terms.shape[: len(axes)]), *terms.shape[len(axes) :])
        if isinstance(op, Sum):
            return self.recorder.total(terms)
        if not len(terms):
            raise UntraceableError("an empty reduction")
        dtype = node.outputs[0].dtype
        if dtype == "bool" and node.inputs[0].dtype != dtype:
            terms = scalar_steps(self.recorder, scalar.convert_to_bool, [terms], ["float64"], dtype)
        while half := len(terms) // 2:
            pairs = [terms[:half], terms[half : 2 * half]]
            terms = np.concatenate(
                [scalar_steps(self.recorder, op.scalar_op, pairs, [dtype] * 2, dtype), terms[2 * half :]]
            )
        return terms[0]

    def _batched(self, node: Apply, inputs: list[Any]) -> list[np.ndarray]:
        """Trace a Blockwise node's core for each place in its batch."""
        op, depth = node.op.core_op, node.op.batch_ndim(node)
        arrays = [value.cells if isinstance(value, Traced) else np.asarray(value) for value in inputs]
        if isinstance(op, Dot):
            return [self.recorder.product(*map(self._cells, inputs))]
        if isinstance(op, SolveTriangular) and op.b_ndim == 1 and set(arrays[0].shape[:depth]) == {1}:
            # With one matrix for them all, the vectors are the columns of a single solve.
            matrix, vectors = map(self._cells, inputs)
            columns = vectors.reshape(-1, vectors.shape[-1]).T
            return [
                solve_triangular(self.recorder, op, matrix[(0,) * depth], columns).T.reshape(vectors.shape)
            ]
        batch = np.broadcast_shapes(*(array.shape[:depth] for array in arrays))
        if not 0 < math.prod(batch) <= _MAX_BATCH:
            raise UntraceableError("a large batch")
        leaves = [TensorType(variable.dtype, variable.type.shape[depth:])() for variable in node.inputs]
        core, results = op.make_node(*leaves), []
        for place in np.ndindex(batch):
            parts = (np.broadcast_to(array, batch + array.shape[depth:])[*place, ...] for array in arrays)
            given = [Traced(p) if isinstance(v, Traced) else p for v, p in zip(inputs, parts, strict=True)]
            found = walked(core.outputs, dict(zip(leaves, given, strict=True)), self._apply)
            results.append(list(map(self._cells, found)))
        return [np.reshape(each, batch + each[0].shape) for each in zip(*results, strict=True)]


def _is_real_array(variable: Variable) -> bool:
    """None counts too, since it stands for a length that a SpecifyShape leaves open."""
    is_array = is_dense(variable) or isinstance(variable.type, scalar.ScalarType)
    return "complex" not in variable.dtype if is_array else isinstance(variable.type, NoneTypeT)


def _mixes_mask_and_varying_index(node: Apply, inputs: list[Any]) -> bool:
    first = 2 if isinstance(node.op, _UPDATING) else 1
    varies = any(isinstance(value, Traced) for value in inputs[first:])
    return varies and any(variable.dtype == "bool" for variable in node.inputs[first:])
