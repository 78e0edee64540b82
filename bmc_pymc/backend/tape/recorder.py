"""Writing down array arithmetic, step by step, without doing it.

An array is known only by the numbers of its cells. Slicing, joining or transposing it just rearranges those
numbers, and so takes no step at all.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from bmc_pymc.backend.tape import player
from bmc_pymc.backend.tape.ufunc_loops import float_loop

ZERO, ONE = -1, -2
"""Cell −1 − n holds fixed number n. The first two are 0 and 1, then come the data and the constants."""
_MAX_CELLS = 4_000_000
_MAX_STEPS = 5000
"""Past either of these, a compiled graph repays its compilation."""
_FEW_TERMS = 4
"""Longer sums are products with a row of ones."""
_MAX_PRODUCT_TERMS = 20_000
"""A product of two varying matrices is taken term by term, and past this is far slower than compiled code."""
_KEEPING_ZEROS: dict[int | np.ufunc, int] = {player.MULTIPLY: player.SCALE, player.DIVIDE: player.SHRINK}


class UntraceableError(Exception):
    """A graph needs more than a tape can do, and has to be compiled."""


@dataclass(frozen=True)
class Traced:
    """Marks an array of cell numbers, where it has to be told from an array of values."""

    cells: np.ndarray


def known(values: list[Any]) -> list[Any]:
    """Return values that a tape cannot leave open, such as the lengths of axes."""
    if any(isinstance(value, Traced) for value in values):
        raise UntraceableError("a shape or a check that varies")
    return values


@dataclass(frozen=True)
class Step:
    operation: int
    start: int
    """The number of its first cell. The others follow in order."""
    size: int
    operands: tuple[np.ndarray, ...]
    detail: Any
    """Which operands are repeated, or the cells of the matrix, or the sum that each term goes to."""
    ufunc: np.ufunc | None


class Recorder:
    """Each method takes and returns arrays of cell numbers."""

    def __init__(self, inputs: int, data_size: int) -> None:
        if not inputs:
            raise UntraceableError("nothing varies")
        _require_room(data_size)
        self.point, self.data = np.arange(inputs), ONE - 1 - np.arange(data_size)
        self.steps: list[Step] = []
        self.constants: list[np.ndarray] = []
        self.is_gradient = False
        """Whether the steps from now on belong to a gradient."""
        # A number is left out after each step, so that no run of cells spans two of them.
        self.cell_count, self._fixed_count = inputs + 1, 2 + data_size
        self._known: dict[object, np.ndarray] = {}

    def constant(self, values: Any) -> np.ndarray:
        _require_room(self._fixed_count + np.size(values))
        values = np.asarray(values, dtype=float)
        if (key := values.tobytes()) not in self._known:
            cells = -1 - self._fixed_count - np.arange(values.size)
            cells[values.ravel() == 0], cells[values.ravel() == 1] = ZERO, ONE
            self.constants.append(values.ravel())
            self._known[key], self._fixed_count = cells, self._fixed_count + values.size
        return self._known[key].reshape(values.shape)

    def elementwise(self, operation: int | np.ufunc, *operands: np.ndarray) -> np.ndarray:
        """Apply one of the player's operations, or a ufunc, with broadcasting."""
        shape = np.broadcast(*operands).shape
        compact = [without_repeats(operand) for operand in operands]
        core = np.broadcast(*compact).shape
        _require_room(math.prod(core))
        flat = [(each if each.shape == core else np.broadcast_to(each, core)).ravel() for each in compact]
        if self.is_gradient:
            operation = _KEEPING_ZEROS.get(operation, operation)
        result, open_ = _shortcuts(operation, flat)
        if open_ is None:
            result = self._computed(operation, flat)
        elif open_.any():
            result[open_] = self._computed(operation, [each[open_] for each in flat])
        return result.reshape(core) if core == shape else np.broadcast_to(result.reshape(core), shape)

    def product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return the matrix product over the last two axes."""
        if left.shape[-1] != right.shape[-2]:
            raise ValueError(f"Matrices of shapes {left.shape} and {right.shape} cannot be multiplied")
        if left.ndim == right.ndim == 2 and left.size and right.size:
            if left.max() < 0:
                return self._matmul(left, right)
            if right.max() < 0:
                return self._matmul(right.T, left.T).T
        if np.broadcast(left[..., None], right[..., None, :, :]).size > _MAX_PRODUCT_TERMS:
            raise UntraceableError("a large product")
        terms = self.elementwise(player.MULTIPLY, left[..., None], right[..., None, :, :])
        return self.total(np.moveaxis(terms, -2, 0))

    def total(self, terms: np.ndarray) -> np.ndarray:
        """Return the sum over the first axis."""
        rows = terms.reshape(len(terms), math.prod(terms.shape[1:]))
        if len(rows) > 1 and (rows == rows[0]).all():
            return self.elementwise(player.MULTIPLY, self.constant(len(rows)), terms[0, ...])
        rows = rows[(rows != ZERO).any(axis=1)]
        if len(rows) > _FEW_TERMS:
            return self._matmul(np.full((1, len(rows)), ONE), rows).reshape(terms.shape[1:])
        nothing = np.full(rows.shape[1], ZERO)
        return reduce(lambda a, b: self.elementwise(player.ADD, a, b), rows, nothing).reshape(terms.shape[1:])

    def running_total(self, terms: np.ndarray) -> np.ndarray:
        """Return the cumulative sums over the first axis, from those of neighbouring pairs."""
        if len(terms) < 2:
            return terms
        sums = np.array(terms)
        sums[1::2] = self.running_total(self.elementwise(player.ADD, terms[:-1:2], terms[1::2]))
        sums[2::2] = self.elementwise(player.ADD, sums[1:-1:2], terms[2::2])
        return sums

    def scattered(self, terms: np.ndarray, targets: np.ndarray, size: int) -> np.ndarray:
        """Return ``size`` sums, each of the terms that have it as their target."""
        if np.bincount(targets, minlength=1).max() > 1:
            return self._step(player.SCATTER, size, (terms,), targets)
        sums = np.full(size, ZERO)
        sums[targets] = terms
        return sums

    def taken(self, values: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the entries of a flat array at positions that vary."""
        runs = self._run_of(values), self._run_of(positions.ravel())
        return self._step(player.TAKE, positions.size, runs).reshape(positions.shape)

    def put(self, terms: np.ndarray, positions: np.ndarray, size: int) -> np.ndarray:
        """Return what `scattered` does, for positions that vary."""
        return self._step(player.PUT, size, (self._run_of(terms), self._run_of(positions)))

    def copy_of(self, cells: np.ndarray) -> np.ndarray:
        if not len(cells):
            raise UntraceableError("no outputs")
        return self._step(player.GATHER, len(cells), (cells,))

    def _run_of(self, cells: np.ndarray) -> np.ndarray:
        """Return the same values in consecutive cells. Fixed ones can be laid out in any order."""
        in_order = cells[0] >= 0 and (cells[1:] - cells[:-1] == 1).all()
        return cells if in_order or cells.max() < 0 else self.copy_of(cells)

    def _stretch_of(self, cell: np.ndarray, size: int) -> np.ndarray:
        """Return the operand that stands for ``size`` copies of one cell."""
        size = min(size, player.STRETCH)
        return cell.repeat(size) if cell[0] < 0 else self._step(player.REPEAT, size, (cell,))

    def _computed(self, operation: int | np.ufunc, operands: list[np.ndarray]) -> np.ndarray:
        if not (size := len(operands[0])):
            return operands[0]
        repeated = tuple(size > 1 and not (cells != cells[0]).any() for cells in operands)
        runs = tuple(
            self._stretch_of(cells[:1], size) if repeats else self._run_of(cells)
            for cells, repeats in zip(operands, repeated, strict=True)
        )
        if isinstance(operation, np.ufunc):
            return self._step(player.UFUNC, size, runs, repeated, operation)
        return self._step(operation, size, runs, repeated)

    def _matmul(self, matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
        shape, run = (len(matrix), rows.shape[1]), self._run_of(rows.ravel())
        return self._step(player.MATMUL, math.prod(shape), (run,), matrix, np.matmul).reshape(shape)

    def _step(
        self,
        operation: int,
        size: int,
        operands: tuple[np.ndarray, ...],
        detail: Any = None,
        ufunc: np.ufunc | None = None,
    ) -> np.ndarray:
        """Return the cells of a step's result. One that has been taken already is not taken again."""
        label = detail.tobytes() if isinstance(detail, np.ndarray) else detail
        key = (
            operation,
            size,
            label,
            ufunc,
            *(_outline(run) if operation <= player.UFUNC else run.tobytes() for run in operands),
        )
        if key not in self._known:
            _require_room(self.cell_count + size)
            if len(self.steps) > _MAX_STEPS:
                raise UntraceableError("too many steps")
            if ufunc is not None and (ufunc.nin > 2 or float_loop(ufunc) is None):
                raise UntraceableError(ufunc.__name__)
            self.steps.append(Step(operation, self.cell_count, size, operands, detail, ufunc))
            self._known[key] = np.arange(self.cell_count, self.cell_count + size)
            self.cell_count += size + 1
        return self._known[key]


def _require_room(cells: int) -> None:
    if cells > _MAX_CELLS:
        raise UntraceableError("too many numbers")


def _outline(run: np.ndarray) -> int | bytes:
    """Return what tells a run from the others of its length."""
    return int(run[0]) if run[0] >= 0 else run.tobytes()


def without_repeats(cells: np.ndarray) -> np.ndarray:
    """Return an array with each axis along which it was broadcast cut back to length 1."""
    if 0 not in cells.strides:
        return cells
    return cells[tuple(slice(None) if stride else slice(1) for stride in cells.strides)]


def _shortcuts(operation: int | np.ufunc, operands: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the results that a 0 or a 1 settles, and which are still open. None means that all are."""
    a, b = operands[0], operands[-1]
    rules: list[tuple[np.ndarray, Any]] = []
    match operation:
        case player.ADD:
            rules = [(a == ZERO, b), (b == ZERO, a)]
        case player.SUBTRACT:
            rules = [(b == ZERO, a)]
        case player.MULTIPLY:
            rules = [(a == ONE, b), (b == ONE, a)]
        case player.SCALE:
            rules = [(a == ONE, b), (b == ONE, a), ((a == ZERO) | (b == ZERO), ZERO)]
        case player.DIVIDE:
            rules = [(b == ONE, a)]
        case player.SHRINK:
            rules = [(b == ONE, a), (a == ZERO, ZERO)]
        case player.WHERE:
            rules = [(a == ZERO, b), ((a == ONE) | (operands[1] == b), operands[1])]
    result, open_ = a, None
    for applies, cells in rules:
        if applies.any():
            result, open_ = np.where(applies, cells, result), ~applies if open_ is None else open_ & ~applies
    return result, open_
