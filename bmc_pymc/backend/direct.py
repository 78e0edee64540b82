"""Evaluating a graph once, node by node. Building a PyTensor function would take far longer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorType


def is_dense(variable: Variable) -> bool:
    """Return whether this is an ordinary array. The types of sparse matrices inherit from that one."""
    return type(variable.type) is TensorType


def performed(node: Apply, inputs: list[Any]) -> list[Any]:
    """Return a node's outputs, by its Op's implementation in Python."""
    overwritten = {place for places in node.op.destroy_map.values() for place in places}
    given = [np.copy(value) if place in overwritten else value for place, value in enumerate(inputs)]
    storage = {v: [value] for v, value in zip(node.inputs, given, strict=True)}
    storage |= {variable: [None] for variable in node.outputs}
    known = {variable: [variable not in node.outputs] for variable in storage}
    node.op.make_thunk(node, storage, known, no_recycling=[], impl="py")()
    return [storage[variable][0] for variable in node.outputs]


def walked(
    outputs: Sequence[Variable], values: dict[Variable, Any], apply: Callable[[Apply, list[Any]], list[Any]]
) -> list[Any]:
    """Return the outputs, given some variables' ``values``. Those of all the others are added to them."""

    def value_of(variable: Variable) -> Any:
        if variable in values:
            return values[variable]
        return variable.data if isinstance(variable, Constant) else variable.get_value(borrow=True)

    for node in toposort(outputs, blockers=list(values)):
        inputs = [value_of(variable) for variable in node.inputs]
        if isinstance(node.op, OpFromGraph):
            results = walked(
                node.op.inner_outputs, dict(zip(node.op.inner_inputs, inputs, strict=True)), apply
            )
        else:
            results = apply(node, inputs)
        values.update(zip(node.outputs, results, strict=True))
    return [value_of(output) for output in outputs]


def evaluated_once(
    outputs: Sequence[Variable], given: Mapping[Variable, np.ndarray] | None = None
) -> list[np.ndarray]:
    """Return graphs whose only inputs are shared or ``given``."""
    values = {variable: np.asarray(value, dtype=variable.dtype) for variable, value in (given or {}).items()}
    with np.errstate(all="ignore"):
        return [np.asarray(value) for value in walked(outputs, values, performed)]
