"""How long a graph takes to evaluate, judged from the graph alone so that every run judges alike."""

import math
from collections.abc import Sequence

from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan

_PER_NODE, _PER_ELEMENT = 4e-9, 5e-10
_UNKNOWN_LENGTH = 100
_PER_PYTHON_CALL = 2e-4


def nominal_seconds(outputs: Sequence[Variable]) -> float:
    """Return the time that compiled code takes, to a factor of about three. A tape can be far quicker."""
    return sum(map(_seconds_of, toposort(outputs)))


def _seconds_of(node: Apply) -> float:
    op = getattr(node.op, "core_op", node.op)
    if isinstance(op, Scan):
        return _UNKNOWN_LENGTH * nominal_seconds(op.inner_outputs)
    if (
        not type(op).__module__.startswith(("pytensor.", "pymc.", "bmc_pymc."))
        or "FromFunction" in type(op).__name__
    ):
        return _PER_PYTHON_CALL
    shapes = [getattr(variable.type, "shape", ()) for variable in (*node.inputs, *node.outputs)]
    elements = max(math.prod(_UNKNOWN_LENGTH if n is None else n for n in shape) for shape in shapes)
    # A factorisation of an n by n matrix takes about n³ / 10 times as long as one element does.
    factorises = ".linalg" in type(op).__module__
    return _PER_NODE + _PER_ELEMENT * (elements + factorises * elements**1.5 / 10)
