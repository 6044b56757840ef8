"""Working arrays that each thread keeps between calls.

The allocator hands large freed blocks back to the system, and faulting them in again can take as long as the work.
"""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_MOST_KEPT_BYTES = 16 << 20
_kept = threading.local()


def scratch(purpose: str, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
    """Return an array with undefined contents, which is valid until this thread next asks for the same purpose."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = getattr(_kept, purpose, None)
    if memory is None or len(memory) < size:
        memory = np.empty(size, np.uint8)
        if size <= _MOST_KEPT_BYTES:
            setattr(_kept, purpose, memory)
    return np.ndarray(shape, dtype, memory)
