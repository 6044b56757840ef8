"""A data source made of the user's own functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from flowline.io.base import IO, data_node
from flowline.io.value import Value


@data_node
class Generic(IO):
    """Calls `read()` to load and `write(data)` to save. `version()` returns a value that changes with the data.

    >>> shelf = []
    >>> node = Generic(read=shelf.copy, write=shelf.extend)
    >>> node.save([1, 2])
    >>> node.load()
    [1, 2]
    """

    read: Callable[[], Any] | None = None
    write: Callable[[Any], object] | None = None
    version: Callable[[], object] | None = None

    def __post_init__(self) -> None:
        given = [function for function in (self.read, self.write, self.version) if function is not None]
        if not all(map(callable, given)) or (self.read is None and self.write is None):
            raise TypeError("Generic needs a function as read=, write= or both.")

    @property
    def place(self) -> str:
        function = self.write or self.read
        # A method is a new object each time it is looked up; its owner is not.
        owner = getattr(function, "__self__", function)
        return f"generic:{getattr(function, '__qualname__', type(function).__name__)}@{id(owner):x}"

    def load(self) -> Any:
        if self.read is None:
            raise TypeError(f"{self!r} cannot be read. Give it read=.")
        return self.read()

    def save(self, data: Any) -> None:
        if self.write is None:
            raise TypeError(f"{self!r} is read-only. Give it write=.")
        self.write(data)

    def is_writable(self) -> bool:
        return self.write is not None

    def fingerprint(self) -> str | None:
        version = self.version() if self.version else None
        if version is None:
            return None
        # The text of an array, a table or an object leaves out much of it.
        return str(version) if isinstance(version, str | int) else Value(version).fingerprint()

    def __repr__(self) -> str:
        # The repr of a partial or a method shows its arguments or owner, which may hold a password.
        names = {"read": self.read, "write": self.write}
        shown = (f"{key}={getattr(value, '__name__', type(value).__name__)}" for key, value in names.items() if value)
        return f"Generic({', '.join(shown)})"
