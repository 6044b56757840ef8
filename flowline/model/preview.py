"""Short views of values, for messages."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Iterator
from typing import Any


class _Preview(reprlib.Repr):
    """Shows arrays by their shape, and never reads an iterator."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother = 2, 160, 160

    def repr_bytes(self, value: bytes, level: int) -> str:
        return repr(value) if len(value) <= 32 else f"{value[:16]!r}... ({len(value):,} bytes)"

    def repr_instance(self, value: Any, level: int) -> str:
        if getattr(value, "shape", ()) and hasattr(value, "dtype"):
            return f"<{type(value).__name__} {value.dtype} {tuple(value.shape)}>"
        if isinstance(value, Iterator) and not hasattr(value, "name"):  # A file's repr shows its name.
            return "<iterator>"
        return super().repr_instance(value, level)


def preview(value: object) -> str:
    """A repr of bounded length that never raises, since it is made while another error is reported."""
    try:
        return _Preview().repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def preview_row(names: Iterable[str], values: Iterable[object]) -> str:
    return ", ".join(f"{name}={preview(value)}" for name, value in zip(names, values, strict=False))


def counted(count: int, noun: str) -> str:
    """A number with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
