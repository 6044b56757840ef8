"""Copies a value that must wait while the code that made it goes on, and perhaps fills the same buffer again."""

from __future__ import annotations

import copy
import copyreg
import sys
from collections import deque
from collections.abc import Iterator
from types import MappingProxyType, SimpleNamespace
from typing import Any

IMMUTABLE = frozenset([int, float, bool, complex, str, bytes, range, type(None)])


def snapshot(value: Any, is_argument: bool = False) -> Any:
    """A copy of the data in `value`, at any depth. What cannot be copied, such as a lock or a connection, is shared.

    An object that can be a key is copied only if it `is_argument` of a function that will read it later.
    Where it just passes by, a copy would no longer be the key or the handle that it was.

    >>> row = {"samples": bytearray(2), "lock": __import__("threading").Lock()}
    >>> kept = snapshot(row)
    >>> row["samples"][0] = 7
    >>> kept["samples"], kept["lock"] is row["lock"]
    (bytearray(b'\\x00\\x00'), True)
    """
    return value if type(value) in IMMUTABLE else _Copier(is_argument).copy(value)


def _count_references() -> int:
    value = object()
    return sys.getrefcount(value)


#: What `sys.getrefcount` gives for a local variable that has the only reference to its value.
SOLE_REFERENCE = _count_references()
#: The same for an item or an attribute: its holder's reference, and the argument.
_SOLE_HOLDER = 2


def holds_shared(value: Any, depth: int = 4) -> bool:
    """Whether any part of `value` may be reachable in another way than through it. If not, nobody can fill it again.

    >>> buffer = bytearray(2)
    >>> holds_shared({"samples": [bytearray(2)]}), holds_shared({"samples": [buffer]})
    (False, True)
    """
    kind, numpy = type(value), sys.modules.get("numpy")
    if kind in IMMUTABLE or kind is bytearray:
        return False
    if kind is list or kind is tuple or kind is dict:
        items = value.values() if kind is dict else value
        if IMMUTABLE.issuperset(map(type, items)):
            return False
        counts = [*map(sys.getrefcount, items)]
        return not depth or any(
            type(item) not in IMMUTABLE and (count > _SOLE_HOLDER or holds_shared(item, depth - 1))
            for item, count in zip(items, counts, strict=True)
        )
    if numpy and kind is numpy.ndarray and not value.dtype.hasobject:
        if value.base is None or type(value.base) is bytes:
            return not (value.flags.owndata or value.base is not None)
        return sys.getrefcount(value.base) > _SOLE_HOLDER or holds_shared(value.base, depth)
    return True


class _Copier:
    """Copies one value. A part that occurs twice in it, or holds itself, is copied once."""

    def __init__(self, copies_objects: bool) -> None:
        self._copies_objects = copies_objects
        self._copies: dict[int, Any] = {}

    def copy(self, value: Any) -> Any:
        if type(value) in IMMUTABLE:
            return value
        if id(value) not in self._copies:
            try:
                if isinstance(value, tuple):
                    self._copies[id(value)] = self._tuple(value)
                elif isinstance(value, dict | list | deque):
                    self._fill(self._copies.setdefault(id(value), copy.copy(value)))
                elif isinstance(value, SimpleNamespace) or hasattr(type(value), "__dataclass_fields__"):
                    self._fill_record(self._copies.setdefault(id(value), copy.copy(value)))
                else:
                    self._copies[id(value)] = self._leaf(value)
            except Exception:
                self._copies[id(value)] = value
        return self._copies[id(value)]

    def _tuple(self, value: tuple[Any, ...]) -> tuple[Any, ...]:
        items = [*map(self.copy, value)]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return tuple.__new__(type(value), items)

    def _fill(self, container: Any) -> None:
        is_dict = isinstance(container, dict)
        if not IMMUTABLE.issuperset(map(type, container.values() if is_dict else container)):
            for key, item in list(container.items() if is_dict else enumerate(container)):
                container[key] = self.copy(item)

    def _fill_record(self, record: Any) -> None:
        """Field by field, so that a lock in one of them does not keep the others from being copied."""
        for name in list(vars(record)) if hasattr(record, "__dict__") else ():
            vars(record)[name] = self.copy(vars(record)[name])
        for name in copyreg._slotnames(type(record)):  # type: ignore[attr-defined]
            if hasattr(record, name):
                object.__setattr__(record, name, self.copy(getattr(record, name)))

    def _leaf(self, value: Any) -> Any:
        kind: Any = type(value)
        numpy = sys.modules.get("numpy")
        if numpy and isinstance(value, numpy.ndarray | numpy.void):  # A record is a view of its array.
            # A memory map stands for its file, which may be far larger than memory.
            return value if isinstance(value, numpy.memmap) else copy.deepcopy(value)
        if hasattr(kind, "clone") and hasattr(kind, "detach"):  # A deep copy of a tensor has all of its storage.
            return value.clone()
        if numpy and hasattr(kind, "get_total_buffer_size"):  # And one of an Arrow slice has all it was cut from.
            return value.take(numpy.arange(len(value)))
        if hasattr(kind, "getbands"):  # A Pillow image that is still in its file is left there.
            return value if getattr(value, "tile", None) and not getattr(value, "is_animated", False) else value.copy()
        if kind is memoryview:
            return memoryview(bytearray(value)).cast(value.format, value.shape)
        if kind is MappingProxyType:
            return kind({key: self.copy(item) for key, item in value.items()})
        if hasattr(kind, "getbuffer") or kind.__hash__ is None:
            return copy.deepcopy(value)
        has_state = kind.__hash__ is object.__hash__ or kind.__dictoffset__
        if has_state and self._copies_objects and not isinstance(value, Iterator):
            return value if kind is object else copy.deepcopy(value)
        return value  # What is hashed by its value, and has no attributes to assign, cannot change.
