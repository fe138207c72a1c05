"""How kernels are compiled: serial, without the GIL, on first use, and cached on disk.

Numba's cache misses an edit to a callee in another file. After one, delete the callers' `*.nbi` files.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_ALWAYS = {"nogil": True, "cache": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# Enough to vectorise sums. The other fastmath flags would discard NaN and infinity.
_REORDER = {"reassoc", "contract", "nsz"}


def inner(function: Function) -> Function:
    """With strict IEEE arithmetic. It allocates nothing, so that its arrays need no reference counts."""
    return numba.njit(**_ALWAYS, _nrt=False)(function)


def summing_inner(function: Function) -> Function:
    """As `inner`, with sums reordered into vector lanes."""
    return numba.njit(**_ALWAYS, _nrt=False, fastmath=_REORDER)(function)


def inlined(function: Function) -> Function:
    """As `inner`, for a routine so short that passing its arrays would cost more than its work."""
    return numba.njit(**_ALWAYS, _nrt=False, forceinline=True)(function)
