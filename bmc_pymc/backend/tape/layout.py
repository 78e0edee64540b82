"""From recorded steps to the one vector that the player reads."""

from collections import defaultdict

import numpy as np

from bmc_pymc.backend.tape import player
from bmc_pymc.backend.tape.recorder import Recorder, Step
from bmc_pymc.backend.tape.ufunc_loops import float_loop

_SECONDS_PER_NUMBER, _SECONDS_PER_STEP = 2e-10, 8e-9
_WIDE_BYTES = 3e6
"""A tape that would need more memory than this has steps so long that it is quicker one point at a time."""


class Layout:
    """The places of all the cells. A step's result takes over the memory of one that is no longer needed."""

    def __init__(self, recorder: Recorder, results: list[np.ndarray]) -> None:
        outputs = recorder.copy_of(np.concatenate([cells.ravel() for cells in results]))
        self.inputs, self.outputs = len(recorder.point), len(outputs)
        self._data_size, self._constants = len(recorder.data), np.concatenate([[], *recorder.constants])
        self._fixed, self._matrices, self._lists = _Shelf(), _Shelf(), _Shelf()
        steps, last_reads = _needed(recorder.steps, outputs)
        places, cells = _allotted(recorder, steps, last_reads)
        self._steps = np.array([self._row(step, places) for step in steps], dtype=np.int64)
        self._ufuncs = {number: step.ufunc for number, step in enumerate(steps) if step.ufunc}

        self.lanes = player.LANES if 8 * player.LANES * (cells + self._fixed.size) < _WIDE_BYTES else 1
        numbers = sum(step.size for step in steps) + self._matrices.size / 4
        self.seconds = _SECONDS_PER_NUMBER * numbers + _SECONDS_PER_STEP * len(steps) / self.lanes
        """The nominal time for one point."""
        self._header = [self.inputs, self.outputs, places[outputs[0]], cells, self.lanes > 1]

    def tape(self, data: np.ndarray) -> np.ndarray:
        """Return the tape for these data. It holds the addresses of loops, so no other process can use it."""
        assert len(data) == self._data_size
        numbers = np.concatenate([[0.0, 1.0], data, self._constants])
        fixed, matrices = numbers[-1 - self._fixed.whole[::-1]], numbers[-1 - self._matrices.whole]
        steps, loops = self._steps.copy(), np.array([float_loop(ufunc) for ufunc in self._ufuncs.values()])
        steps[list(self._ufuncs), player.LOOP :] = loops.reshape(-1, 2)
        parts = [steps.ravel().view(float), self._lists.whole.view(float), matrices, fixed]
        parts.append(np.repeat(fixed, self.lanes if self.lanes > 1 else 0))
        ends = player.HEADER + np.cumsum([0, *map(len, parts)])
        header = np.array([*self._header, *ends[:3], *ends[-2:]], dtype=np.int64)
        return _aligned([header.view(float), *parts])

    def _row(self, step: Step, places: np.ndarray) -> list[int]:
        detail = 0
        if step.operation == player.GATHER:
            operands = [self._lists.add(self._places_of(step.operands[0], places))]
        elif step.operation == player.SCATTER:
            pairs = np.column_stack([self._places_of(step.operands[0], places), step.detail])
            operands = [self._lists.add(pairs.ravel()), len(pairs)]
        elif step.operation == player.MATMUL:
            detail, columns = step.detail.shape
            start = self._matrices.add(step.detail.ravel("F" if detail > columns else "C"))
            operands = [start, self._place_of_run(step.operands[0], places), columns]
        else:
            operands = [self._place_of_run(run, places) for run in step.operands]
            detail = sum(repeats << bit for bit, repeats in enumerate(step.detail or ()))
            if step.operation == player.UFUNC:
                operands = [operands[0], operands[-1], len(operands)]
            elif step.operation in (player.TAKE, player.PUT):
                operands.append(len(step.operands[0]))
        return [step.operation, step.size, places[step.start], *[*operands, 0, 0][:3], detail, 0, 0]

    def _place_of_run(self, cells: np.ndarray, places: np.ndarray) -> int:
        """Fixed runs are shelved backwards, since their places count back from the end."""
        return places[cells[0]] if cells[0] >= 0 else -self._fixed.add(cells[::-1]) - len(cells)

    def _places_of(self, cells: np.ndarray, places: np.ndarray) -> np.ndarray:
        found, fixed = places[cells.clip(0)], cells < 0
        if fixed.any():
            distinct, which = np.unique(cells[fixed], return_inverse=True)
            found[fixed] = self._place_of_run(distinct, places) + which
        return found


class _Shelf:
    """Arrays of whole numbers laid end to end, each of them once."""

    def __init__(self) -> None:
        self.size, self._starts = 0, dict[bytes, int]()

    def add(self, numbers: np.ndarray) -> int:
        """Return where these numbers start."""
        if (key := numbers.astype(np.int64, copy=False).tobytes()) not in self._starts:
            self._starts[key], self.size = self.size, self.size + len(numbers)
        return self._starts[key]

    @property
    def whole(self) -> np.ndarray:
        return np.frombuffer(b"".join(self._starts), dtype=np.int64)


def _needed(steps: list[Step], outputs: np.ndarray) -> tuple[list[Step], list[list[Step]]]:
    """Return the steps that lead to the outputs and, for each, those that it is the last to read."""
    starts = np.array([step.start for step in steps])

    def makers(cells: np.ndarray) -> set[int]:
        return set(np.unique(np.searchsorted(starts, cells, side="right") - 1).tolist()) - {-1}

    read, needed, last_reads = makers(outputs), [], []
    for number, step in reversed(list(enumerate(steps))):
        if number in read:
            scattered = step.operation in (player.GATHER, player.SCATTER)
            new = (
                makers(step.operands[0] if scattered else np.array([run[0] for run in step.operands])) - read
            )
            read |= new
            needed.append(step)
            last_reads.append([steps[each] for each in sorted(new)])
    return needed[::-1], last_reads[::-1]


def _allotted(recorder: Recorder, steps: list[Step], last_reads: list[list[Step]]) -> tuple[np.ndarray, int]:
    """Return each cell's place in the working memory, and the size of that memory."""
    places, size, spare = (
        np.arange(recorder.cell_count),
        len(recorder.point),
        defaultdict[int, list[int]](list),
    )
    for step, finished in zip(steps, last_reads, strict=True):
        place = spare[step.size].pop() if spare[step.size] else size
        size = max(size, place + step.size)
        places[step.start : step.start + step.size] = np.arange(place, place + step.size)
        for earlier in finished:
            spare[earlier.size].append(places[earlier.start])
    return places, size


def _aligned(parts: list[np.ndarray]) -> np.ndarray:
    """Return the parts joined so that they end with a line of the cache, as every wide cell then does."""
    size = sum(map(len, parts))
    room = np.empty(size + 8)
    start = -(room.ctypes.data // 8 + size) % 8
    return np.concatenate(parts, out=room[start : start + size])
