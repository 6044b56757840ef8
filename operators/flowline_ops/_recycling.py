"""This module gives out large arrays, such as batches, in the memory of earlier ones that nobody uses any more.

The allocator hands a large block back to the system, which clears it before its next use. That takes longer than
normalising the batch that goes into it.
"""

from __future__ import annotations

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_FEWEST_BYTES = 4 << 20
_MOST_SPARES = 3
# Only the arrays in use keep the spare blocks of their size alive, so all are freed with the last of those arrays.
_spares_by_size: weakref.WeakValueDictionary[int, deque[NDArray[np.uint8]]] = weakref.WeakValueDictionary()


def recycled(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return what `np.empty` would."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _FEWEST_BYTES:
        return np.empty(shape, dtype)
    spares = _spares_by_size.setdefault(size, deque(maxlen=_MOST_SPARES))
    try:
        memory = spares.pop()
    except IndexError:
        memory = np.empty(size, np.uint8)
    # NumPy cannot see through a memoryview to the block, so every view of the result keeps `lent` alive.
    lent = np.frombuffer(memory.data, dtype)
    weakref.finalize(lent, spares.append, memory).atexit = False
    return lent.reshape(shape)
