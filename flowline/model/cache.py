"""The value of `cache=`. `flowline.cache` does the work, and is imported only when such a step runs."""

from __future__ import annotations

import numbers
import os
from dataclasses import KW_ONLY, dataclass
from typing import Any

from flowline.errors import SchemaError

DEFAULT_FOLDER = os.path.join(".flowline", "cache")


@dataclass(frozen=True)
class Cache:
    """Says where a step keeps its results, so that no row is computed twice. Any number of steps may share a folder.

    `max_bytes` limits the folder, by default to half of the room on its disk. `version` stands for the step's code and
    settings, which are then not looked at: change it whenever they would give other results.

    >>> from flowline import pipe
    >>> p = pipe.input("text").map("text", "n", len, cache=Cache("lengths", max_bytes=10**6)).output("n")
    >>> stream = p.stream(["one", "three", "one"])
    >>> list(stream), stream.stats()["len"]["cached"]
    ([3, 5, 3], 1)
    """

    path: str | os.PathLike[str] = DEFAULT_FOLDER
    _: KW_ONLY
    max_bytes: int | None = None
    version: str | int | None = None

    def __post_init__(self) -> None:
        path = os.fspath(self.path) if isinstance(self.path, os.PathLike) else self.path
        if not (isinstance(path, str) and path) or "://" in path:
            raise SchemaError("A cache needs the path of a local or mounted folder.")
        object.__setattr__(self, "path", os.path.abspath(os.path.expanduser(path)))
        most: Any = self.max_bytes
        if most is not None:
            if isinstance(most, bool) or not (isinstance(most, numbers.Real) and 1 <= float(most) < float("inf")):
                raise SchemaError(f"A cache needs max_bytes to be a positive number, not {most!r}.")
            object.__setattr__(self, "max_bytes", int(float(most)))
        if type(self.version) not in (str, int, type(None)):
            raise SchemaError(f"A cache needs version to be text or a whole number, not {self.version!r}.")


def parse_cache(given: Any, who: object) -> Cache | None:
    if isinstance(given, bool):
        return Cache() if given else None
    if not isinstance(given, Cache | str | os.PathLike):
        raise SchemaError(f"{who} needs cache to be True, a folder or a flowline.Cache, not {given!r}.")
    return given if isinstance(given, Cache) else Cache(given)
