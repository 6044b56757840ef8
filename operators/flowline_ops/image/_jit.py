"""This module has Numba compile the loops over pixels, which are called kernels, when they are first needed.

A kernel is a plain Python function. Its annotations say which arrays it takes, so it is compiled once, and Numba keeps
the machine code on disk. Importing Numba takes a third of a second, which a program that needs no kernel never spends.

Numba turns a loop into vector instructions when it counts from 0 over contiguous rows. It tests any other index for
being negative, unless that is unsigned, which is why some are wrapped in `np.uint64`.

A kernel checks no index, so its callers must give it arrays of the right shapes. To have every index checked, set
`NUMBA_BOUNDSCHECK=1`, and point `NUMBA_CACHE_DIR` at an empty folder.
"""

from __future__ import annotations

import inspect
import os
import threading
import types
from collections.abc import Callable
from typing import Annotated, Any, Generic, ParamSpec, TypeAlias, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

# The arrays that a kernel takes are C-contiguous. Each alias gives the type, the number of axes, and the access.
#: An image as (height, width × channels).
Rows: TypeAlias = Annotated[NDArray[np.uint8], "uint8", 2, "read"]
OutRows: TypeAlias = Annotated[NDArray[np.uint8], "uint8", 2, "write"]
Bytes: TypeAlias = Annotated[NDArray[np.uint8], "uint8", 1, "read"]
OutBytes: TypeAlias = Annotated[NDArray[np.uint8], "uint8", 1, "write"]
Floats: TypeAlias = Annotated[NDArray[np.float64], "float64", 1, "read"]

_P = ParamSpec("_P")
_R = TypeVar("_R")

# "contract" lets a product and a sum be one instruction. NumPy's error model leaves out the test before a division.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}
_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):  # A child must not inherit Numba's own lock while another thread holds it.
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )


class kernel(Generic[_P, _R]):
    """Decorates a function that is to run as machine code, outside the GIL. It may call other kernels."""

    def __init__(self, function: Callable[_P, _R]) -> None:
        self._function = function
        self._compiled: Callable[_P, _R] | None = None

    def __call__(self, *arguments: _P.args, **keywords: _P.kwargs) -> _R:
        return (self._compiled or self.compiled())(*arguments, **keywords)

    def compiled(self) -> Callable[_P, _R]:
        with _compiling:
            if self._compiled is None:
                self._compiled = _compile(self._function)
            return self._compiled


def _compile(function: Callable[..., Any]) -> Any:
    import numba

    def numba_type(annotation: Any) -> Any:
        if annotation in (int, float, bool, np.float32, np.uint64):
            return numba.typeof(annotation(0))  # type: ignore[no-untyped-call]
        _, name, axes, access = get_args(annotation)
        return numba.types.Array(getattr(numba, name), axes, "C", readonly=access == "read")

    parameters = inspect.signature(function, eval_str=True).parameters.values()
    signature = tuple(numba_type(parameter.annotation) for parameter in parameters)
    # Numba must see the kernels that this one calls as its own kind. Its cache notices edits only in this one's file.
    names = function.__globals__
    called = {
        name: names[name].compiled() for name in function.__code__.co_names if isinstance(names.get(name), kernel)
    }
    function = types.FunctionType(function.__code__, names | called)
    try:
        return numba.njit(signature, nogil=True, cache=True, **_OPTIONS)(function)
    except Exception:  # The cache has no folder that it may write to, or the disk is full, or an entry is damaged.
        return numba.njit(signature, nogil=True, **_OPTIONS)(function)


@kernel
def clipped_byte(level: np.float32) -> np.uint8:
    """Clip a float to 0..255 and drop its fraction. Integers of 32 bits fill a vector twice as well as Python's."""
    return np.uint8(min(max(np.int32(level), np.int32(0)), np.int32(255)))
