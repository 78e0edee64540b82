"""How this package's loops are compiled by Numba, and how they reach memory by its address.

Numba's cache notices changes only in a loop's own file, so a change here needs that cache cleared.
"""

from typing import Any

import numba
from numba import types
from numba.extending import intrinsic


def _can_cache() -> bool:
    """Return whether Numba finds a folder that it can write this package's machine code to."""
    try:
        numba.njit(cache=True)(_can_cache)
    except RuntimeError:
        return False
    return True


CACHE = _can_cache()
compiled = numba.njit(cache=CACHE, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
# These allocate nothing, and counting references to the arrays that they are given would triple their time.
# Only compiled code may call them.
inlined = numba.njit(
    error_model="numpy", _nrt=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True
)
# These have one caller. Pasting in their source saves compiling their code once more by itself.
pasted = numba.njit(inline="always", error_model="numpy")

SECONDS_PER_PIECE = 0.2
"""Ctrl-C cannot stop machine code, so a long evaluation returns to Python this often."""
TERMS = 3
"""A kernel returns the log prior, Jacobian and likelihood, then the gradient of their sum."""
KERNEL_SIGNATURE = types.float64[::1](types.float64[::1], types.float64[::1])


def address_of(dispatcher: Any) -> int:
    """Return where the machine code of a function with one signature starts."""
    (built,) = dispatcher.overloads.values()
    return built.library.get_pointer_to_function(built.fndesc.llvm_func_name)


def _pointer_to(kind: types.Type) -> Any:
    pointer = types.CPointer(kind)
    return pointer(types.int64), lambda context, builder, _, arguments: builder.inttoptr(
        arguments[0], context.get_value_type(pointer)
    )


@intrinsic
def floats_at(typing_context: Any, address: Any) -> Any:
    return _pointer_to(types.float64)


@intrinsic
def integers_at(typing_context: Any, address: Any) -> Any:
    return _pointer_to(types.int64)
