"""The one compiled loop that plays every tape.

Memory is a row of cells, and a cell holds one number for each of the points that are played together. Places
from 0 up are in the working memory, and negative ones count back from the end of the tape's fixed numbers.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from bmc_pymc.backend.jit import compiled, floats_at, inlined, integers_at, pasted

LANES = 32
"""This many points are played together. More gain nothing, because they overflow the processor's cache."""
STRETCH = 512
"""An elementwise step takes this many numbers at a time, so a repeated operand needs only as many copies."""

# The columns of a step. Unless its operation says otherwise, each operand is a run of `SIZE` cells.
OPERATION, SIZE, RESULT, FIRST, SECOND, THIRD, DETAIL, LOOP, LOOP_DATA, STEP_COLUMNS = range(10)

# These operations are elementwise. Bit n of `DETAIL` says that operand n is one cell, repeated.
ADD, SUBTRACT, MULTIPLY, DIVIDE, LESS, LESS_EQUAL, EQUAL, WHERE, SQRT = range(9)
SCALE, SHRINK = 9, 10
"""A product and a quotient that keep a zero even against NaN, so that a branch not taken has no gradient."""
UFUNC = 11
"""A loop of NumPy or SciPy, with `THIRD` operands."""

REPEAT = 12
"""Copies of one cell, enough for one stretch."""
GATHER = 13
"""Copies of the cells whose places are listed from entry `FIRST` of the lists."""
SCATTER = 14
"""Sums. The lists hold `SECOND` pairs from entry `FIRST`: a cell's place, and the sum that it goes to."""
TAKE, PUT = 15, 16
"""The same two for positions that vary, which are the run at `SECOND`. The run at `FIRST` has `THIRD` cells.
A position of NaN takes NaN, and puts nothing."""
MATMUL = 17
"""The matrix at entry `FIRST` of the matrices, with `DETAIL` rows and `THIRD` columns, times the rows
at `SECOND`. The matrix is stored along its longer side, which is quickest, and serves its transpose too.
"""

# A tape begins with these whole numbers. The last five say where in the tape something is.
INPUTS, OUTPUTS, OUTPUT_PLACE, CELLS, IS_WIDE, STEPS, LISTS, MATRICES, FIXED_END, WIDE_FIXED_END = range(10)
HEADER = 10


@intrinsic
def _call_loop(typing_context: Any, loop: Any, arrays: Any, sizes: Any, strides: Any, data: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = context.get_value_type(types.voidptr)
        function = builder.inttoptr(arguments[0], ir.FunctionType(ir.VoidType(), [pointer] * 4).as_pointer())
        builder.call(function, [builder.inttoptr(address, pointer) for address in arguments[1:]])

    return types.void(*[types.int64] * 5), generate


@inlined
def _address(place: int, memory: int, fixed_end: int, lanes: int) -> int:
    return (memory if place >= 0 else fixed_end) + 8 * lanes * place


@inlined
def _arithmetic(operation: int, count: int, out: Any, a: Any, b: Any, c: Any) -> None:
    if operation == SCALE:
        for i in range(count):
            out[i] = 0.0 if (a[i] == 0) | (b[i] == 0) else a[i] * b[i]
    elif operation == ADD:
        for i in range(count):
            out[i] = a[i] + b[i]
    elif operation == MULTIPLY:
        for i in range(count):
            out[i] = a[i] * b[i]
    elif operation == SUBTRACT:
        for i in range(count):
            out[i] = a[i] - b[i]
    elif operation in (DIVIDE, SHRINK):
        for i in range(count):
            quotient = a[i] / b[i]
            out[i] = 0.0 if (operation == SHRINK) & (a[i] == 0) else quotient
    elif operation == SQRT:
        for i in range(count):
            out[i] = np.sqrt(a[i])
    elif operation == WHERE:
        for i in range(count):
            chosen, other = b[i], c[i]
            out[i] = chosen if a[i] != 0 else other
    else:
        for i in range(count):
            out[i] = ((a[i] < b[i]) & (operation != EQUAL)) | ((a[i] == b[i]) & (operation != LESS))


@inlined
def _rearrange(step: Any, lists: Any, memory: int, fixed_end: int, lanes: int) -> None:
    out, size, first = floats_at(memory + 8 * lanes * step[RESULT]), step[SIZE], step[FIRST]
    if step[OPERATION] == REPEAT:
        cell = floats_at(_address(first, memory, fixed_end, lanes))
        for i in range(min(size, STRETCH // lanes)):
            for lane in range(lanes):
                out[i * lanes + lane] = cell[lane]
    elif step[OPERATION] == GATHER:
        for i in range(size):
            cell = floats_at(_address(lists[first + i], memory, fixed_end, lanes))
            for lane in range(lanes):
                out[i * lanes + lane] = cell[lane]
    else:
        for i in range(size * lanes):
            out[i] = 0.0
        for pair in range(step[SECOND]):
            cell = floats_at(_address(lists[first + 2 * pair], memory, fixed_end, lanes))
            start = lists[first + 2 * pair + 1] * lanes
            for lane in range(lanes):
                out[start + lane] += cell[lane]


@inlined
def _take_or_put(step: Any, memory: int, fixed_end: int, lanes: int) -> None:
    out, size = floats_at(memory + 8 * lanes * step[RESULT]), step[SIZE]
    values = floats_at(_address(step[FIRST], memory, fixed_end, lanes))
    positions = floats_at(_address(step[SECOND], memory, fixed_end, lanes))
    for i in range(size * lanes):
        out[i] = np.nan if step[OPERATION] == TAKE else 0.0
    for i in range(size if step[OPERATION] == TAKE else step[THIRD]):
        for lane in range(lanes):
            position = positions[i * lanes + lane]
            if step[OPERATION] == TAKE and 0 <= position < step[THIRD]:
                out[i * lanes + lane] = values[np.int64(position) * lanes + lane]
            elif step[OPERATION] == PUT and 0 <= position < size:
                out[np.int64(position) * lanes + lane] += values[i * lanes + lane]


@pasted
def _elementwise(step: Any, memory: int, fixed_end: int, lanes: int, call: int) -> None:
    arguments, count, out = integers_at(call), step[SIZE] * lanes, memory + 8 * lanes * step[RESULT]
    a, b = _address(step[FIRST], memory, fixed_end, lanes), _address(step[SECOND], memory, fixed_end, lanes)
    c = _address(step[THIRD], memory, fixed_end, lanes)
    while count > 0:
        length = min(count, STRETCH)
        if step[OPERATION] == UFUNC:
            arguments[0], arguments[1] = a, b
            arguments[step[THIRD]] = out
            arguments[4], arguments[8], arguments[9], arguments[10] = length, 8, 8, 8
            _call_loop(step[LOOP], call, call + 32, call + 64, step[LOOP_DATA])
        else:
            _arithmetic(step[OPERATION], length, floats_at(out), floats_at(a), floats_at(b), floats_at(c))
        count, out = count - STRETCH, out + 8 * STRETCH
        a += 0 if step[DETAIL] & 1 else 8 * STRETCH
        b += 0 if step[DETAIL] & 2 else 8 * STRETCH
        c += 0 if step[DETAIL] & 4 else 8 * STRETCH


@inlined
def _matmul(step: Any, matrices: int, memory: int, fixed_end: int, lanes: int, call: int) -> None:
    arguments, rows, inner = integers_at(call), step[DETAIL], step[THIRD]
    columns = step[SIZE] * lanes // rows
    arguments[0], arguments[1] = matrices + 8 * step[FIRST], _address(step[SECOND], memory, fixed_end, lanes)
    arguments[2] = memory + 8 * lanes * step[RESULT]
    arguments[4], arguments[5], arguments[6], arguments[7] = 1, rows, inner, columns
    arguments[11], arguments[12] = (8, 8 * rows) if rows > inner else (8 * inner, 8)
    arguments[13], arguments[14], arguments[15], arguments[16] = 8 * columns, 8, 8 * columns, 8
    _call_loop(step[LOOP], call, call + 32, call + 64, step[LOOP_DATA])


@pasted
def _play_steps(tape: int, memory: int, lanes: int, call: int) -> None:
    """``call`` is the address of room for the arguments of NumPy's loops: 4 arrays, 4 sizes and 9 strides."""
    header = integers_at(tape)
    lists, fixed_end = integers_at(tape + 8 * header[LISTS]), tape + 8 * header[FIXED_END + (lanes > 1)]
    for start in range(header[STEPS], header[LISTS], STEP_COLUMNS):
        step = integers_at(tape + 8 * start)
        if step[OPERATION] <= UFUNC:
            _elementwise(step, memory, fixed_end, lanes, call)
        elif step[OPERATION] == MATMUL:
            _matmul(step, tape + 8 * header[MATRICES], memory, fixed_end, lanes, call)
        elif step[OPERATION] >= TAKE:
            _take_or_put(step, memory, fixed_end, lanes)
        elif lanes == 1:
            # With a constant number of lanes, the compiler unrolls the loops over them.
            _rearrange(step, lists, memory, fixed_end, np.int64(1))
        else:
            _rearrange(step, lists, memory, fixed_end, np.int64(LANES))


@compiled
def play(points: np.ndarray, tape: np.ndarray) -> np.ndarray:
    """Return the outputs of each point in turn. The points lie end to end too, as a kernel's do."""
    start = np.int64(tape.ctypes.data)
    header = integers_at(start)
    inputs, outputs = header[INPUTS], header[OUTPUTS]
    size = len(points) // inputs
    lanes = LANES if header[IS_WIDE] and size > 1 else 1
    # The results come first, so that the whole is kept alive for as long as they are.
    block = np.empty(size * outputs + header[CELLS] * lanes + 32)
    call = np.int64(block.ctypes.data) + 8 * size * outputs
    # A vector that straddles two lines of the cache takes twice as long to load.
    memory = (call + 8 * 24) // 64 * 64
    cells, results = floats_at(memory), floats_at(memory + 8 * lanes * header[OUTPUT_PLACE])
    for first in range(0, size, lanes):
        for lane in range(lanes):
            for i in range(inputs):
                cells[i * lanes + lane] = points[min(first + lane, size - 1) * inputs + i]
        _play_steps(start, memory, lanes, call)
        for lane in range(min(lanes, size - first)):
            for i in range(outputs):
                block[(first + lane) * outputs + i] = results[i * lanes + lane]
    return block[: size * outputs]
