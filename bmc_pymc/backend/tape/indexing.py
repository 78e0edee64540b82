"""Reading and updating parts of an array. Only indices that vary take steps of their own."""

import math
from typing import Any

import numpy as np
from pytensor.graph import Op
from pytensor.tensor.subtensor import unflatten_index_variables

from bmc_pymc.backend.tape import player
from bmc_pymc.backend.tape.recorder import ZERO, Recorder, Traced, UntraceableError, known


def picked(recorder: Recorder, op: Op, x: np.ndarray, inputs: list[Any]) -> np.ndarray:
    indices = _indices(op, inputs)
    if not any(isinstance(index, Traced) for index in indices):
        return x[indices]
    return recorder.taken(x.ravel(), _varying_positions(recorder, x.shape, indices))


def updated(recorder: Recorder, op: Op, x: np.ndarray, y: np.ndarray, inputs: list[Any]) -> np.ndarray:
    """Return ``x`` with a part of it set to ``y``, or with ``y`` added to that part."""
    indices, overwrites = (
        _indices(op, inputs),
        op.set_instead_of_inc or getattr(op, "ignore_duplicates", False),
    )
    if not overwrites and any(isinstance(index, Traced) for index in indices):
        positions = _varying_positions(recorder, x.shape, indices)
        changes = recorder.put(np.broadcast_to(y, positions.shape).ravel(), positions.ravel(), x.size)
        return recorder.elementwise(player.ADD, x, changes.reshape(x.shape))
    positions = np.arange(x.size).reshape(x.shape)[tuple(known(list(indices)))]
    terms, positions = np.broadcast_to(y, positions.shape).ravel(), positions.ravel()
    if overwrites:
        changes = x.flatten() if op.set_instead_of_inc else np.full(x.size, ZERO)
        changes[positions] = terms
    else:
        changes = recorder.scattered(terms, positions, x.size)
    changes = changes.reshape(x.shape)
    return changes if op.set_instead_of_inc else recorder.elementwise(player.ADD, x, changes)


def _indices(op: Op, inputs: list[Any]) -> tuple:
    indices = unflatten_index_variables(inputs, op.idx_list)
    known(
        [
            end
            for index in indices
            if isinstance(index, slice)
            for end in (index.start, index.stop, index.step)
        ]
    )
    return indices


def _varying_positions(recorder: Recorder, shape: tuple[int, ...], indices: tuple) -> np.ndarray:
    """Return the cells of the flat positions that these whole numbers select. They are NaN out of bounds."""
    step, number = recorder.elementwise, recorder.constant
    first = [np.zeros(each.cells.shape, int) if isinstance(each, Traced) else each for each in indices]
    if not math.prod(shape) or not (starts := np.arange(math.prod(shape)).reshape(shape)[*first]).size:
        raise UntraceableError("an empty selection")
    positions = number(starts)
    for axis, index in enumerate(indices):
        if isinstance(index, Traced):
            length, cells = number(shape[axis]), index.cells.ravel()
            cells = step(
                player.WHERE, step(player.LESS, cells, number(0)), step(player.ADD, cells, length), cells
            )
            inside = step(
                player.MULTIPLY, step(player.LESS_EQUAL, number(0), cells), step(player.LESS, cells, length)
            )
            offsets = step(player.MULTIPLY, cells, number(math.prod(shape[axis + 1 :])))
            offsets = step(player.WHERE, inside, offsets, number(np.nan))
            # NumPy's own indexing shows where in the result each of the index's entries acts.
            along = np.expand_dims(offsets, tuple(each for each in range(len(shape)) if each != axis))
            spread = np.broadcast_to(along, (*shape[:axis], len(offsets), *shape[axis + 1 :]))
            entries = np.arange(len(offsets)).reshape(index.cells.shape)
            positions = step(
                player.ADD, positions, np.asarray(spread[*first[:axis], entries, *first[axis + 1 :]])
            )
    return positions
