"""The type of a column of NumPy arrays."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, Union

from flowline.errors import SchemaError


class Array:
    """Describes a NumPy array. `None` stands for any dtype, any shape or any length of one axis.

    >>> import numpy as np
    >>> images = Array("float32", (3, None, None))
    >>> images.describes(np.zeros((3, 8, 8), "float32")), images.describes(np.zeros((8, 8), "float32"))
    (True, False)
    """

    __slots__ = ("dtype", "shape")

    def __init__(self, dtype: Any = None, shape: Sequence[int | None] | None = None) -> None:
        import numpy as np  # Not at the top: it takes longer to import than all of flowline.

        try:
            self.dtype = None if dtype is None else np.dtype(dtype)
            self.shape = None if shape is None else tuple(shape)
        except TypeError as error:
            raise SchemaError(f"Array takes a dtype and a shape, as in Array('uint8', (None, 3)): {error}") from None
        if not all(n is None or (isinstance(n, int | np.integer) and n >= 0) for n in self.shape or ()):
            raise SchemaError(f"An Array's shape holds lengths, or None for any length, not {shape!r}.")
        self.shape = self.shape and tuple(None if n is None else int(n) for n in self.shape)

    def describes(self, value: object) -> bool:
        """Whether `value` is such an array."""
        return isinstance(value, sys.modules["numpy"].ndarray) and self.allows(value.dtype, value.shape)

    def allows(self, dtype: Any, shape: Sequence[int | None] | None) -> bool:
        """Whether an array of this dtype and shape may fit. `None` is unknown, and so may."""
        if self.dtype is not None and dtype is not None and self.dtype != dtype:
            # "U" stands for text of any length, and "datetime64" for any unit.
            is_open = any(d.itemsize == 0 or d.name in ("datetime64", "timedelta64") for d in (self.dtype, dtype))
            if not (is_open and self.dtype.kind == dtype.kind):
                return False
        if self.shape is None or shape is None or self.shape == shape:
            return True
        if len(self.shape) != len(shape):
            return False
        for wanted, length in zip(self.shape, shape, strict=True):
            if wanted != length and wanted is not None and length is not None:
                return False
        return True

    def __or__(self, other: Any) -> Any:
        return Union[self, other]  # noqa: UP007

    def __ror__(self, other: Any) -> Any:
        return Union[other, self]  # noqa: UP007

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Array) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Array, (self.dtype, self.shape)

    def __repr__(self) -> str:
        return f"Array({None if self.dtype is None else str(self.dtype)!r}, {self.shape!r})"
