"""Taking the numbers out of a graph, so that its machine code serves other data and other priors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.graph import Apply, Constant, Variable, graph_replace
from pytensor.graph.traversal import toposort

from bmc_pymc.backend.batching import numpy_function
from bmc_pymc.backend.direct import is_dense
from bmc_pymc.backend.program import Program

_FEW = 8
_STRUCTURAL = (0, 0.5, 1, 2, np.inf)
"""Sizes of the constants that belong to formulas, and that rewrites look for."""


@dataclass(frozen=True)
class BareGraph:
    """Two are equal if they do the same operations on arrays of the same shapes."""

    point: Variable = field(compare=False)
    data: Variable = field(compare=False)
    outputs: list[Variable] = field(compare=False)
    structure: tuple

    def gradient(self) -> Variable:
        return pt.grad(pt.add(*self.outputs), self.point, disconnected_inputs="ignore")


class Hoisted:
    """All that does not depend on the point is worked out beforehand, and read from one vector."""

    def __init__(self, program: Program, outputs: Sequence[Variable], *, scalars: bool) -> None:
        """Without ``scalars``, small constants stay inside the graph, which makes it quicker to run."""
        self._point, self._outputs, self._names = program.point, outputs, list(program.inputs)
        self._variables = _hoistable(outputs, program.point, scalars)
        self._prepare = numpy_function(list(program.inputs.values()), [*map(pt.as_tensor, self._variables)])
        self._graphs: dict[tuple, BareGraph] = {}

    def split(self, data: Mapping[str, np.ndarray]) -> tuple[BareGraph, np.ndarray]:
        """Return the graph and its vector. Data that select other numbers of rows get another graph."""
        with np.errstate(all="ignore"):
            parts = self._prepare(*(data[name] for name in self._names))
        if (shapes := tuple(part.shape for part in parts)) not in self._graphs:
            self._graphs[shapes] = self._graph_for(shapes)
        return self._graphs[shapes], np.concatenate([np.empty(0), *(p.ravel(_order(p.shape)) for p in parts)])

    def _graph_for(self, shapes: tuple[tuple[int, ...], ...]) -> BareGraph:
        ends = np.cumsum([0, *(math.prod(shape) for shape in shapes)]).tolist()
        packed = pt.tensor("data", shape=(ends[-1],))
        parts = {
            variable: variable.type.filter_variable(
                _unpacked(packed, start, end, shape).astype(variable.dtype)
            )
            for variable, shape, start, end in zip(self._variables, shapes, ends, ends[1:], strict=False)
        }
        bare = [output.astype("float64") for output in graph_replace(self._outputs, parts, strict=False)]
        return BareGraph(self._point, packed, bare, _structure([self._point, packed], bare))


def _order(shape: tuple[int, ...]) -> Literal["C", "F"]:
    """Products with a tall matrix, such as a regression's design, are quickest if it is stored by columns."""
    return "F" if len(shape) == 2 and shape[0] > shape[1] else "C"


def _unpacked(packed: pt.TensorVariable, start: int, end: int, shape: tuple[int, ...]) -> pt.TensorVariable:
    if _order(shape) == "F":
        return packed[start:end].reshape(shape[::-1]).T
    return packed[start:end].reshape(shape) if shape else packed[start]


def _hoistable(outputs: Sequence[Variable], point: Variable, scalars: bool) -> list[Variable]:
    """Return the data, and the functions of inputs, that the point's own part of the graph reads."""
    varying, from_inputs, hoisted = {point}, set[Variable](), {}
    for node in toposort(outputs):
        from_inputs.update(v for v in node.inputs if v.owner is None and not isinstance(v, Constant))
        if any(variable in varying for variable in node.inputs):
            varying.update(node.outputs)
            hoisted.update(dict.fromkeys(v for v in _operands(node) if v not in varying))
        elif any(variable in from_inputs for variable in node.inputs):
            from_inputs.update(node.outputs)
    hoisted.update(dict.fromkeys(output for output in outputs if output not in varying))

    def is_data(variable: Variable) -> bool:
        if not (isinstance(variable, Constant) and is_dense(variable) and "float" in variable.dtype):
            return False
        return variable.data.size > _FEW or (scalars and not np.isin(abs(variable.data), _STRUCTURAL).all())

    return [variable for variable in hoisted if variable in from_inputs or is_data(variable)]


def _operands(node: Apply) -> list[Variable]:
    """Return a node's inputs, except for a constant exponent, which lets a power become a few products."""
    is_power = isinstance(getattr(node.op, "scalar_op", None), scalar.Pow)
    fixed = is_power and isinstance(node.inputs[1], Constant) and node.inputs[1].data.size <= _FEW
    return node.inputs[:1] if fixed else node.inputs


def _structure(inputs: list[Variable], outputs: list[Variable]) -> tuple:
    places = {variable: place for place, variable in enumerate(inputs)}

    def label(variable: Variable) -> object:
        return variable.signature() if isinstance(variable, Constant) else places[variable]

    steps = []
    for node in toposort(outputs):
        steps.append((node.op, *map(label, node.inputs)))
        for output in node.outputs:
            places[output] = len(places)
    return *steps, *map(label, outputs), *(variable.type for variable in places)
