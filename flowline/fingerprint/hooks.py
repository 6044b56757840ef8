"""Turns what the interpreter does into notes for a recording.

Python's audit events tell of opened files, listed folders, executed modules and started programs. There is no event
for `os.stat` and its kin, which are behind `exists` and `getsize`, nor for reading `os.environ`, nor for importing a
loaded module by its name or looking for one. So those are wrapped, for as long as some recording is open. So is
`os.path.expanduser`, which is the last that Python sees of a path before Arrow or Polars opens it natively, and
`asyncio.run_coroutine_threadsafe`, through which fsspec makes each request to a remote store.
"""

from __future__ import annotations

import glob
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any, Protocol

from flowline.fingerprint.observing import Kind, origin_of, real_access, target_of

#: These only pass a request on, so the code that called them is the one that asked.
_RELAYS = frozenset(
    {"os", "genericpath", "posixpath", "ntpath", "pathlib", "glob", "shutil", "collections", "_collections_abc"}
    | {"tokenize", "pickle", "subprocess", "multiprocessing", "concurrent", "asyncio", "joblib", "configparser"}
    | {"linecache"}
)
#: What these read decides no result: they find, compile or show code, or keep logs and scratch files, or log in.
_HOUSEKEEPING = (
    *("importlib._bootstrap", "_frozen_importlib", "importlib.metadata", "importlib_metadata", "zipimport"),
    *("traceback", "warnings", "_py_warnings", "doctest"),
    *("inspect", "logging", "tempfile", "filelock", "coverage", "_pytest", "numba", "llvmlite"),
    *("botocore", "aiobotocore", "google.auth"),
    *("flowline.fingerprint.hooks", "flowline.fingerprint.named"),
)
_TRANSPORT = ("flowline.engine", "flowline.ray", "ray.", "cloudpickle")
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


class Notes(Protocol):
    """The part of a recording that the hooks write to."""

    def note(self, kind: Kind, name: str) -> None: ...
    def note_path(self, kind: Kind, path: str) -> None: ...
    def note_values(self, values: Iterable[Any]) -> None: ...


class Hooks:
    """Entered once for each open recording. `current` gives the recording of the calling thread."""

    def __init__(self, current: Callable[[], Notes | None]) -> None:
        self._current, self._lock = current, threading.RLock()
        self._users, self._is_listening = 0, False
        self._wrapped: list[tuple[Any, str, Any, Any]] = []
        if hasattr(os, "register_at_fork"):  # Another thread may hold the lock at that moment.
            os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.RLock()))

    def __enter__(self) -> None:
        import asyncio  # Only now, since it takes 30 ms and most jobs record nothing.

        with self._lock:
            if not self._is_listening:  # An audit hook can never be removed.
                sys.addaudithook(self._listener())
                self._is_listening = True
            if not self._wrapped:
                for name in ("stat", "lstat", "access"):
                    self._wrap(os, name, _on_stat)
                self._wrap(os, "readlink", _on_readlink)
                self._wrap(os.path, "expanduser", _on_expand)
                self._wrap(asyncio, "run_coroutine_threadsafe", _on_request)
                self._wrap(type(os.environ), "__getitem__", _on_variable)
                self._wrap(type(os.environ), "__iter__", _on_variable)
                self._wrap(vars(importlib)["_bootstrap"], "_gcd_import", _on_import_by_name)
                for owner in (vars(importlib)["_bootstrap"], importlib.util):
                    self._wrap(owner, "_find_spec", _on_find_module)
                self._wrap(os, "open", lambda *_: None)  # Only for `dir_fd=`, which its audit event leaves out.
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            while self._wrapped and not self._users:
                owner, name, original, wrapper = self._wrapped.pop()
                if getattr(owner, name) is wrapper:
                    setattr(owner, name, original)
                for functions in _capabilities():
                    functions.discard(wrapper)

    def _listener(self) -> Callable[[str, tuple[Any, ...]], None]:
        current, handlers = self._current, _HANDLERS

        def listen(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers and (notes := current()) is not None:
                _tell(handlers[event], notes, arguments)

        return listen

    def _wrap(self, owner: Any, name: str, handler: Callable[..., None]) -> None:
        original, current = getattr(owner, name), self._current

        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            if (notes := current()) is not None:
                if keywords.get("dir_fd") is None:
                    _tell(handler, notes, arguments)
                elif not _is_library(sys._getframe(1)):
                    _tell(_on_folder_descriptor, notes, (keywords["dir_fd"], *arguments))
            return original(*arguments, **keywords)

        wrapper.__module__, wrapper.__qualname__ = owner.__name__, name  # So that pickle finds it by that name.
        for functions in _capabilities():
            if original in functions:
                functions.add(wrapper)
        self._wrapped.append((owner, name, original, wrapper))
        setattr(owner, name, wrapper)


def _capabilities() -> tuple[set[Any], ...]:
    """shutil asks these what `os.stat` can do."""
    return os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids


def _tell(handler: Callable[..., None], notes: Notes, arguments: tuple[Any, ...]) -> None:
    # Bad arguments are for the real call to refuse, in its own words.
    with suppress(OSError, TypeError, ValueError):
        handler(notes, sys._getframe(2), *arguments)


def _asker(frame: FrameType) -> FrameType:
    while frame.f_back and _module(frame).partition(".")[0] in _RELAYS:
        frame = frame.f_back
    return frame


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_library(frame: FrameType) -> bool:
    file, top = frame.f_code.co_filename, _module(frame).partition(".")[0]
    return top in ("flowline", "flowline_ops") or "-packages" in file or file.startswith((_STANDARD_LIBRARY, "<frozen"))


def is_asked_by(functions: Collection[Callable[..., Any]]) -> bool:
    """Whether one of these functions is running on this thread, with only libraries between it and here."""
    frame: FrameType | None = sys._getframe(1)
    while frame and (_is_library(frame) or frame.f_code.co_filename == "<string>"):  # As SQLAlchemy generates.
        if any(frame.f_code is function.__code__ for function in functions):
            return True
        if _module(frame) == "__main__":
            break
        frame = frame.f_back
    return False


def _matters(frame: FrameType, *also_not: str) -> bool:
    frame = _asker(frame)
    return not (_module(frame).startswith((*_HOUSEKEEPING, *also_not)) and _is_library(frame))


def _on_open(notes: Notes, frame: FrameType, path: Any, mode: str | None, flags: int) -> None:
    if isinstance(path, int):
        if _module(frame).startswith("multiprocessing.popen_"):  # The only sign that it has spawned a process.
            _on_fork(notes, frame)
        return
    path = os.fsdecode(path)
    if flags & (os.O_WRONLY | os.O_RDWR):
        notes.note_path("written", path)
    if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        return
    is_package_data = frame.f_code.co_name == "get_data" and not path.endswith((".py", ".pyc"))
    if is_package_data or _matters(frame):
        notes.note_path("file", path)


def _on_stat(notes: Notes, frame: FrameType, path: Any, *_: Any) -> None:
    # flowline.storage reports what it reads, and looks at other files only to write or to list.
    if not isinstance(path, int) and _matters(frame, "flowline.storage"):
        # A library's look at a path may well be the prelude to writing it natively.
        notes.note_path("named" if _is_library(_asker(frame)) else "file", path := os.fsdecode(path))
        if frame.f_code.co_name in ("stat", "lstat") and frame.f_back:  # A `Path`'s method passes the question on.
            frame = frame.f_back
        if frame.f_code.co_name in ("getmtime", "getctime") or not _is_library(frame):
            notes.note_path("status", path)


def _on_folder_descriptor(notes: Notes, frame: FrameType, folder: int, path: Any, *_: Any) -> None:
    if (name := target_of(f"/proc/self/fd/{folder}")) is None:  # Only Linux tells.
        notes.note("declarable", "opened a file with dir_fd=")
    else:
        notes.note_path("file", os.path.join(name, os.fsdecode(path)))


def _on_readlink(notes: Notes, frame: FrameType, path: Any, *_: Any) -> None:
    if _matters(frame, "flowline.storage"):
        notes.note_path("link", os.fsdecode(path))


def _on_scan(notes: Notes, frame: FrameType, path: Any) -> None:
    _on_list(notes, frame, path)
    if not (isinstance(path, int) or _is_library(frame)):  # Each entry has a `stat` that cannot be wrapped.
        for name in os.listdir(path := os.fsdecode(path or ".")):
            notes.note_path("status", os.path.join(path, name))


def _on_expand(notes: Notes, frame: FrameType, path: Any) -> None:
    if not _matters(frame, "flowline.storage"):
        return
    if "://" in (path := os.fsdecode(path)):
        if not path.startswith(("file:", "memory:")):
            _on_request(notes, frame)
        return
    notes.note_values([path])
    if _module(_asker(frame)).startswith(("pyarrow.", "polars.")):  # They also take a folder or a glob as one table.
        for found in glob.glob(path, recursive=True):
            notes.note_path("named", found)
            for folder, _, names in os.walk(found):
                notes.note_values([os.path.join(folder, name) for name in names])
                notes.note_path("folder", folder)
        if glob.escape(path) != path:
            notes.note("listing", os.path.abspath(path))


def _on_list(notes: Notes, frame: FrameType, path: Any) -> None:
    # flowline.storage reports its pattern instead, so that files which do not match do not count.
    if not isinstance(path, int) and _matters(frame, "flowline.storage"):
        notes.note_path("folder", os.fsdecode(path or "."))


def _on_change(notes: Notes, frame: FrameType, path: Any, *rest: Any) -> None:
    if rest[-1] in (None, -1):  # Otherwise the path is relative to some open folder.
        notes.note_path("written", os.fsdecode(path))


def _on_mkdir(notes: Notes, frame: FrameType, path: Any, *rest: Any) -> None:
    if not real_access(path, os.F_OK):
        _on_change(notes, frame, path, *rest)


def _on_rename(notes: Notes, frame: FrameType, old: Any, new: Any, old_folder: int, new_folder: int) -> None:
    _on_change(notes, frame, old, old_folder)
    _on_change(notes, frame, new, new_folder)


def _on_sqlite(notes: Notes, frame: FrameType, database: Any) -> None:
    """SQLite opens its files natively, and nothing tells a query from an update."""
    path = os.fsdecode(database)
    if path.startswith("file:"):
        from urllib.parse import urlsplit
        from urllib.request import url2pathname

        path = url2pathname(urlsplit(path).path)
    if path not in ("", ":memory:"):
        for file in (path, f"{path}-wal"):
            notes.note_path("file", file)
            notes.note_path("written", file)


def _on_storage_open(notes: Notes, frame: FrameType, location: str) -> None:
    if "://" in location:
        notes.note("url", location)
    else:
        notes.note_path("file", location)


def _on_request(notes: Notes, frame: FrameType | None, *_: Any) -> None:
    """The settings with which a library read a remote file are unknown, so that file cannot be checked later."""
    reader = None
    while frame and _is_library(frame):
        if _module(frame).startswith("flowline.storage"):  # It reports the URL, and can check it.
            return
        if (package := _module(frame).partition(".")[0]) in ("fsspec", "pandas", "pyarrow", "polars"):
            reader = package
        frame = frame.f_back
    if reader:
        notes.note("declarable", f"used a remote store through {reader}")


def _on_variable(notes: Notes, frame: FrameType, environment: Any, name: Any = "") -> None:
    # flowline copies the environment for its workers, which then report what they read of it.
    is_copy = frame.f_code.co_name in ("copy", "__iter__") or _module(frame).startswith("flowline.engine.workers")
    # Every HTTP client has urllib go through all of it, in search of a proxy.
    unconcerned = ("flowline.", "urllib.request") if is_copy else ("urllib.request",)
    if _matters(frame, *unconcerned) and not _is_importing_a_library(frame):
        notes.note("variable", os.fsdecode(name))


def _is_importing_a_library(frame: FrameType | None) -> bool:
    """What a package does once, on import, belongs to the process and not to the call that happened to be first."""
    while frame and _is_library(frame):
        if frame.f_code.co_name == "exec_module":
            return True
        frame = frame.f_back
    return False


def _on_exec(notes: Notes, frame: FrameType, code: Any) -> None:
    if isinstance(code, CodeType) and code.co_name == "<module>" and not code.co_filename.startswith("<"):
        notes.note_path("module", code.co_filename)


def _on_import(notes: Notes, frame: FrameType, name: str, extension_file: str | None, *_: Any) -> None:
    if extension_file:
        notes.note_path("module", extension_file)


def _on_import_by_name(notes: Notes, frame: FrameType, name: str, package: Any = None, level: int = 0) -> None:
    if not level and name in sys.modules:  # Any other is about to be executed.
        _on_find_class(notes, frame.f_back or frame, name, "")


def _on_find_module(notes: Notes, frame: FrameType, name: str, folders: Iterable[str] | None = None, *_: Any) -> None:
    """A module that the user's code does not find may appear later: in one of these folders, or by being installed."""
    while frame.f_back and (_module(frame).startswith(("importlib", "_frozen_importlib", "pkgutil", __name__))):
        frame = frame.f_back
    if _is_library(frame) or (folders is None and origin_of(name)):
        return
    if folders is None:
        notes.note("absent module", name)
    for folder in sys.path if folders is None else folders:
        stem = os.path.join(folder, name.rpartition(".")[2])
        for path in (stem, f"{stem}.py"):
            if not real_access(path, os.F_OK):
                notes.note_path("file", path)


def _on_find_class(notes: Notes, frame: FrameType, module: str, name: str) -> None:
    if _matters(frame, *_TRANSPORT):
        notes.note("object", f"{'__main__' if module == '__mp_main__' else module}:{name}")


def _on_fork(notes: Notes, frame: FrameType, program: str = "a process") -> None:
    if not _is_library(_asker(frame)):
        notes.note("declarable", f"started {program}")


def _on_popen(notes: Notes, frame: FrameType, program: Any, command: Any, *_: Any) -> None:
    if _module(_asker(frame)).startswith("flowline.engine."):  # Its workers report their own reads.
        return
    words = [*map(os.fsdecode, [command] if isinstance(command, str | bytes | os.PathLike) else command)]
    notes.note_values([*words, *(part.strip("'\"") for word in words for part in word.replace("=", " ").split())])
    _on_fork(notes, frame, os.path.basename(os.fsdecode(program)) if program else "a process")


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "os.listdir": _on_list,
    "os.scandir": _on_scan,
    "os.mkdir": _on_mkdir,
    "os.remove": _on_change,
    "os.rmdir": _on_change,
    "os.rename": _on_rename,
    "sqlite3.connect": _on_sqlite,
    "urllib.Request": _on_request,
    "flowline.open": _on_storage_open,
    "flowline.list": lambda notes, frame, location: notes.note("listing", location),
    "os.putenv": lambda notes, frame, name, value: notes.note("assigned", os.fsdecode(name)),
    "os.unsetenv": lambda notes, frame, name: notes.note("assigned", os.fsdecode(name)),
    "exec": _on_exec,
    "import": _on_import,
    "pickle.find_class": _on_find_class,
    "os.fork": _on_fork,
    "os.system": lambda notes, frame, command: _on_popen(notes, frame, None, command),
    "os.posix_spawn": _on_popen,
    "subprocess.Popen": _on_popen,
    "_winapi.CreateProcess": _on_popen,
}
