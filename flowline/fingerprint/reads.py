"""Records what a call reads besides its arguments: files, folders, environment variables and modules.

>>> import contextlib, os
>>> with recording() as reads, contextlib.suppress(FileNotFoundError):
...     _ = os.getenv("REGION"), open("settings.toml")
>>> [os.path.basename(path) for path in reads.of("file")], list(reads.of("variable"))
(['settings.toml'], ['REGION'])
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from flowline.fingerprint.hooks import Hooks, is_asked_by
from flowline.fingerprint.named import paths_among
from flowline.fingerprint.observing import OBSERVERS, Kind, absolute


class Reads:
    """What was read, each thing with its state at the first reading. Threads may share one, and it can be pickled."""

    def __init__(self, seen: Mapping[tuple[Kind, str], Any] = {}) -> None:
        self._seen = dict(seen)
        self._exempt: tuple[Collection[str], Collection[Callable[..., Any]]] = (), ()

    def exempt(self, files: Collection[str], loaders: Collection[Callable[..., Any]]) -> None:
        """Leave out these URLs and real paths where they are opened for one of `loaders`, and not by the user."""
        self._exempt = files, loaders

    def _is_exempt(self, path: str) -> bool:
        files, loaders = self._exempt
        if not (files and is_asked_by(loaders)):
            return False
        return path in files or os.path.realpath(path).removesuffix("-wal") in files

    def note(self, kind: Kind, name: str) -> None:
        if (kind, name) not in self._seen:
            observe, token = OBSERVERS.get(kind), _current.set(None)  # The look itself is no read.
            try:
                if not (kind in ("file", "named", "url") and self._is_exempt(name)):
                    self.noted((kind, name), self._seen.setdefault((kind, name), observe(name) if observe else None))
            finally:
                _current.reset(token)

    def noted(self, read: tuple[Kind, str], state: Any) -> None:
        """Tells a subclass of each read as it is added."""

    def adopts_this_thread(self) -> bool:
        """Whether it takes the reads of the calling thread, which has no recording of its own."""
        return True

    def note_path(self, kind: Kind, path: str) -> None:
        if (whole := absolute(path)) is not path:
            self.note("relative", "")
        self.note(kind, whole)

    def note_values(self, values: Iterable[Any]) -> None:
        """Note the files that these values name, also inside containers and tables, since native code opens unseen."""
        for path in paths_among(values):
            self.note_path("named", path)
            if self._seen.get(("named", whole := absolute(path))) == "folder":
                self.note("named folder", whole)

    def merge(self, other: Reads) -> None:
        for key, state in other._seen.copy().items():
            # If the two saw different things, then neither state holds.
            if self._seen.setdefault(key, state) != state and key[0] != "assigned":
                self._seen[key] = "conflict"
            self.noted(key, self._seen[key])

    def items(self) -> Iterable[tuple[tuple[Kind, str], Any]]:
        return self._seen.copy().items()

    def discard(self, kind: Kind) -> None:
        for name in self.of(kind):
            del self._seen[kind, name]

    def of(self, kind: Kind) -> dict[str, Any]:
        """The state of each thing of one kind, by its name."""
        return {name: state for (found, name), state in self._seen.copy().items() if found == kind}

    def __bool__(self) -> bool:
        return bool(self._seen)


class _ForAll(Reads):
    """Stands for every open recording, since nothing tells for which of them a thread started by hand works."""

    def note(self, kind: Kind, name: str) -> None:
        for reads in _open.copy():
            if reads.adopts_this_thread():
                reads.note(kind, name)

    def note_values(self, values: Iterable[Any]) -> None:
        paths = list(paths_among(values))
        for reads in _open.copy():
            if reads.adopts_this_thread():
                reads.note_values(paths)

    def merge(self, other: Reads) -> None:
        for reads in _open.copy():
            if reads.adopts_this_thread():
                reads.merge(other)


_FOR_ALL = _ForAll()
_open: set[Reads] = set()
_current: ContextVar[Reads | None] = ContextVar("reads", default=_FOR_ALL)


def current() -> Reads | None:
    """The recording that this thread's reads belong to, if any. Test it with `is None`, since an empty one is false."""
    if not _open:
        return None
    reads = _current.get()
    if reads is None or reads in _open:
        return reads
    return None if threading.current_thread() is threading.main_thread() else _FOR_ALL


def is_recording() -> bool:
    """Whether this code runs inside a recording, as opposed to on a thread that open recordings merely adopt."""
    return _current.get() in _open


@contextmanager
def recording(into: Reads | None = None) -> Iterator[Reads]:
    """Record what the block reads, and the threads that it starts. An enclosing recording gets all of it too."""
    outer, reads = _current.get(), Reads() if into is None else into
    token = _current.set(reads)
    try:
        _open.add(reads)
        with _hooks:
            yield reads
    finally:
        _open.discard(reads)
        _current.reset(token)
        if outer is not None and outer in _open:
            outer.merge(reads)


def listening() -> AbstractContextManager[None]:
    """Within this, starting a recording is cheap, since the hooks stay in place between one and the next."""
    return _hooks


@contextmanager
def unrecorded() -> Iterator[None]:
    """Keep the block's reads out of every recording. It is for bookkeeping, which no result comes from."""
    token = _current.set(None)
    try:
        yield
    finally:
        _current.reset(token)


_hooks = Hooks(current)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)
