"""PyTensor's scalar operations as steps. Whole numbers and truth values are held as floats."""

from functools import partial, reduce

import numpy as np
from pytensor import scalar
from pytensor.tensor.math import MulWithoutZeros
from scipy import special

from bmc_pymc.backend.tape import player
from bmc_pymc.backend.tape.recorder import ONE, ZERO, Recorder, UntraceableError, without_repeats

_PLAYED = {
    scalar.Add: player.ADD,
    scalar.Sub: player.SUBTRACT,
    scalar.Mul: player.MULTIPLY,
    scalar.TrueDiv: player.DIVIDE,
    scalar.LT: player.LESS,
    scalar.LE: player.LESS_EQUAL,
    scalar.EQ: player.EQUAL,
    scalar.Switch: player.WHERE,
    scalar.Sqrt: player.SQRT,
}
_SPECIAL = {
    f"scipy.special.{name}": getattr(special, name)
    for family in ("erf erfc erfcx", "gamma gammaln psi gammainc gammaincc", "i0 i1 i0e i1e ive kve")
    for name in family.split()
}
"""These of SciPy's functions never raise an exception, which a tape could not pass on."""
_MAX_POWER = 16


def scalar_steps(
    recorder: Recorder, op: scalar.ScalarOp, inputs: list[np.ndarray], dtypes: list[str], dtype: str
) -> np.ndarray:
    """Return the cells of an operation's result, which has this ``dtype``. ``dtypes`` are the inputs'."""
    zero, one, x = np.array(ZERO), np.array(ONE), inputs[0]
    call, number = recorder.elementwise, recorder.constant
    add, subtract = partial(call, player.ADD), partial(call, player.SUBTRACT)
    multiply, divide = partial(call, player.MULTIPLY), partial(call, player.DIVIDE)
    less, equal, where = partial(call, player.LESS), partial(call, player.EQUAL), partial(call, player.WHERE)
    negative = partial(multiply, number(-1))
    are_truths = set(dtypes) == {"bool"}
    match op:
        case scalar.Second():
            return np.broadcast_arrays(*inputs)[1]
        case scalar.Cast() if dtype == "bool":
            return equal(equal(x, zero), zero)
        case scalar.Cast() if "int" in dtype and "float" in dtypes[0]:
            return call(np.trunc, x)
        case scalar.Cast() | scalar.Identity():
            return x
        case scalar.AND() if are_truths:
            return reduce(multiply, inputs)
        case scalar.OR() | scalar.Add() if are_truths and dtype == "bool":
            return less(zero, reduce(add, inputs))
        case scalar.Invert() if are_truths:
            return equal(x, zero)
        case scalar.Add() | scalar.Mul():
            # Taking the smallest operands first keeps the long steps few.
            return reduce(
                partial(call, _PLAYED[type(op)]), sorted(inputs, key=lambda c: without_repeats(c).size)
            )
        case _ if type(op) in _PLAYED:
            return call(_PLAYED[type(op)], *inputs)
        case scalar.GT():
            return less(*inputs[::-1])
        case scalar.GE():
            return call(player.LESS_EQUAL, *inputs[::-1])
        case scalar.NEQ():
            return equal(equal(*inputs), zero)
        case scalar.IsNan():
            return equal(equal(x, x), zero)
        case scalar.IsInf():
            return equal(call(np.absolute, x), number(np.inf))
        case scalar.Neg():
            return negative(x)
        case scalar.Sqr():
            return multiply(x, x)
        case scalar.Clip():
            return where(less(x, inputs[1]), inputs[1], where(less(inputs[2], x), inputs[2], x))
        case MulWithoutZeros():
            return where(x, where(inputs[1], multiply(*inputs), x), inputs[1])
        case scalar.RoundHalfToEven():
            return call(np.rint, x)
        # The rest are made of functions that NumPy has vector instructions for.
        case scalar.Sin() | scalar.Cos():
            tangent = call(np.tan, multiply(number(0.5), x))
            square = multiply(tangent, tangent)
            top = add(tangent, tangent) if isinstance(op, scalar.Sin) else subtract(one, square)
            return divide(top, add(one, square))
        case scalar.Sigmoid():
            return divide(one, add(one, call(np.exp, negative(x))))
        case scalar.Softplus():
            tail = call(np.log1p, call(np.exp, negative(call(np.absolute, x))))
            return add(call(np.maximum, x, zero), tail)
        case scalar.Log1mexp():
            far, near = negative(call(np.exp, x)), negative(call(np.expm1, x))
            return where(less(x, number(-np.log(2))), call(np.log1p, far), call(np.log, near))
    ufunc = _ufunc_of(op)
    return call(ufunc, x) if ufunc.nin == 1 else reduce(partial(call, ufunc), inputs)


def constant_power(recorder: Recorder, base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """Return a power by repeated squaring if it can be, since NumPy's is slow, most of all below 0."""
    whole = np.abs(exponent).astype(int) if (np.abs(exponent) <= _MAX_POWER).all() else None
    if whole is None or (whole != np.abs(exponent)).any():
        return recorder.elementwise(np.power, base, recorder.constant(exponent))
    result = np.full(np.broadcast(base, exponent).shape, ONE)
    for bit in range(int(whole.max(initial=0)).bit_length()):
        result = recorder.elementwise(player.MULTIPLY, result, np.where(whole >> bit & 1, base, ONE))
        base = recorder.elementwise(player.MULTIPLY, base, base)
    return recorder.elementwise(
        player.DIVIDE, *(np.where(side, result, ONE) for side in (exponent > 0, exponent < 0))
    )


def _ufunc_of(op: scalar.ScalarOp) -> np.ufunc:
    name = (getattr(op, "nfunc_spec", None) or ("",))[0]
    found = _SPECIAL.get(name) or vars(np).get(name)
    if not isinstance(found, np.ufunc):
        raise UntraceableError(str(op))
    return found
