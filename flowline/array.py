"""The type of a column of NumPy arrays."""

from __future__ import annotations

from typing import Any


class Array:
    """Describes a NumPy array. `None` stands for any dtype, any shape or any length of one axis.

    >>> Array("float32", (3, None, None))
    Array('float32', (3, None, None))
    """

    def __init__(self, dtype: Any = None, shape: tuple[int | None, ...] | None = None) -> None:
        self.dtype = dtype
        self.shape = shape

    def __repr__(self) -> str:
        return f"Array({self.dtype!r}, {self.shape!r})"
