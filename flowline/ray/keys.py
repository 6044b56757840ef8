"""A hash of a window's key that is the same on every machine, which Python's own is not."""

from __future__ import annotations

import numbers
from datetime import UTC, date, datetime, timedelta
from enum import Enum
from pathlib import PurePath
from uuid import UUID
from zlib import crc32

import numpy as np


def stable_hash(key: object) -> int:
    """Equal for keys that are equal. Keys of any other kind all get 0, and so are grouped by one task.

    >>> stable_hash(("a", 1)) == stable_hash(("a", 1.0)) != stable_hash(("b", 1))
    True
    """
    if isinstance(key, np.datetime64 | np.timedelta64):
        key = key.astype(f"{key.dtype.char}8[us]").item()
    if isinstance(key, str):
        return crc32(key.encode(errors="surrogatepass"))
    if isinstance(key, bytes):
        return crc32(key)
    if isinstance(key, tuple):
        return hash(tuple(map(stable_hash, key)))
    if isinstance(key, frozenset):
        return sum(map(stable_hash, key))
    if isinstance(key, numbers.Number | np.bool_ | timedelta | UUID | date) and key != key:
        return 0
    if isinstance(key, date):
        return (key.astimezone(UTC) if isinstance(key, datetime) and key.tzinfo else key).toordinal()
    if isinstance(key, numbers.Number | np.bool_ | timedelta | UUID):
        return hash((key,))  # In a tuple, so that multiples of a number spread too.
    if isinstance(key, Enum | PurePath):
        return stable_hash(key.name.lower() if key.name else None)
    return 0
