"""The addresses of NumPy's and SciPy's own inner loops, so that a tape needs no mathematics of its own."""

import ctypes
from functools import cache

import numpy as np


class _UFunc(ctypes.Structure):
    """The first fields of ``PyUFuncObject``, which is a public structure of NumPy's C API."""

    _fields_ = (
        ("object_header", ctypes.c_byte * object.__basicsize__),
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        ("functions", ctypes.POINTER(ctypes.c_ssize_t)),
        ("data", ctypes.POINTER(ctypes.c_ssize_t)),
        ("ntypes", ctypes.c_int),
    )


@cache
def float_loop(ufunc: np.ufunc) -> tuple[int, int] | None:
    """Return the addresses of the loop on float64 and of its last argument, or None if there is none."""
    fields, signature = _UFunc.from_address(id(ufunc)), "d" * ufunc.nin + "->d"
    if signature not in ufunc.types or (fields.nargs, fields.ntypes) != (ufunc.nargs, ufunc.ntypes):
        return None
    place = ufunc.types.index(signature)
    loop = fields.functions[place] if fields.functions else 0
    return (loop, fields.data[place] if fields.data else 0) if loop else None
