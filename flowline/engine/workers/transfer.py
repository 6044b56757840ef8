"""Pickles what travels between processes, with the data of large arrays beside the pickle, in shared memory."""

from __future__ import annotations

import contextlib
import io
import mmap
import os
import pickle
import sys
import tempfile
import traceback
import weakref
from typing import Any

import cloudpickle

from flowline.engine.failures import Failed
from flowline.errors import WorkerError

#: Of each direction. Only the pages in use take memory, and what does not fit goes inside the pickle.
_AREA_BYTES = 256 << 20
_HEADER_BYTES = 4096
_LARGE_BYTES = 16 << 10

# Classes that cannot be imported travel by value, once. After that they go by key in both directions:
# unpickling one again would rebind its methods to copies of their globals.
_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()
_keys: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()


class SharedMemory:
    """Memory that two processes map. It has no name, so nothing of it outlives them, and /dev/shm is not used."""

    def __init__(self, descriptor: int) -> None:
        self._map = mmap.mmap(descriptor, _HEADER_BYTES + 2 * _AREA_BYTES)
        view = memoryview(self._map)
        #: Which row of its chunk the worker is at.
        self.progress = view[:8].cast("q")
        self.requests = view[_HEADER_BYTES : _HEADER_BYTES + _AREA_BYTES]
        self.replies = view[_HEADER_BYTES + _AREA_BYTES :]

    @staticmethod
    def new_descriptor() -> int:
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("flowline")
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        os.ftruncate(descriptor, _HEADER_BYTES + 2 * _AREA_BYTES)
        return descriptor

    def close(self) -> None:
        with contextlib.suppress(BufferError):  # A traceback holds a view; the memory goes with it.
            for view in (self.progress, self.requests, self.replies):
                view.release()
            self._map.close()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    known: set[str]
    new: dict[str, type]

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind.__name__ == "ndarray" and kind.__module__ == "numpy":
            if value.nbytes >= _LARGE_BYTES and not value.flags.forc:
                value = value.copy()  # NumPy hands out the buffer of contiguous arrays only.
            return value.__reduce_ex__(5)
        if isinstance(value, type):
            if _keys.get(value) in self.known:
                return _known_class, (_keys[value],)
            if value.__module__ == "__main__" or "<locals>" in value.__qualname__:
                key = _keys.setdefault(value, f"{os.getpid()}-{os.urandom(8).hex()}")
                self.new[key] = _classes[key] = value
        elif kind.__name__ in ("Random", "RandomState"):
            # `random.random` is a method of a hidden generator, of which each worker would get the same copy.
            for module, name in (("random", "_inst"), ("numpy.random.mtrand", "_rand")):
                if value is getattr(sys.modules.get(module), name, None):
                    return _module_attribute, (module, name)
        return super().reducer_override(value)


def _known_class(key: str) -> type:
    return _classes[key]


def _module_attribute(module: str, name: str) -> Any:
    __import__(module)
    return getattr(sys.modules[module], name)


class Codec:
    """One end of a conversation."""

    def __init__(self, outgoing: memoryview | None = None, incoming: memoryview | None = None) -> None:
        self._outgoing, self._incoming = outgoing, incoming
        self._known: dict[str, type] = {}  # The classes that both ends have.

    def forget(self) -> None:
        """A message did not arrive, so the other end may lack the classes in it."""
        self._known.clear()

    def dumps(self, value: object) -> bytes:
        area, spans, end = self._outgoing, [], 0

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            nonlocal end
            data = buffer.raw()
            if area is None or len(data) < _LARGE_BYTES or end + len(data) > len(area):
                return True
            area[end : end + len(data)] = data
            spans.append((end, len(data)))
            end += -(-len(data) // 64) * 64
            return False

        file = io.BytesIO()
        pickler = _Pickler(file, protocol=5, buffer_callback=stays_inside)
        pickler.known, pickler.new = set(self._known), {}
        pickler.dump(value)
        pickler.dump(dict(pickler.new))  # These refer back to the classes in the first pickle.
        self._known |= pickler.new
        return pickle.dumps(spans) + file.getbuffer()

    def loads(self, data: bytes) -> Any:
        file = io.BytesIO(data)
        buffers = [self._copy(start, length) for start, length in pickle.load(file)]
        unpickler = pickle.Unpickler(file, buffers=buffers)
        value = unpickler.load()
        for key, kind in unpickler.load().items():
            self._known[key] = _classes[key] = kind
            _keys[kind] = key
        return value

    def _copy(self, start: int, length: int) -> Any:
        """Out of the shared memory, so that no later message can overwrite what the user keeps."""
        assert self._incoming is not None
        return bytearray(self._incoming[start : start + length])


class WorkerTraceback(Exception):
    """The cause of an exception from a worker process: its traceback there, as text."""


class Travelling:
    """A `Failed` on its way out of a worker. It arrives as one, however badly its exception pickles."""

    def __init__(self, failed: Failed) -> None:
        self._failed = failed

    def __reduce__(self) -> tuple[Any, ...]:
        error = self._failed.error
        text = "".join(traceback.format_exception(error)).rstrip()
        return _arrive, (*_recipe(error), text, self._failed._replace(error=None))  # type: ignore[arg-type]


def _recipe(error: BaseException) -> tuple[Any, Any, Any]:
    """The exception itself if it survives pickling, or else its class, with what survives of its contents."""
    if (copy := _round_trip(error)) is not None and _same(copy, error):
        return error, None, None
    if _round_trip(type(error)) is None:
        return WorkerError(f"{type(error).__name__}: {error}"), None, None
    args = tuple(arg if arg is None or _round_trip(arg) is not None else repr(arg) for arg in error.args)
    state = {name: value for name, value in vars(error).items() if value is None or _round_trip(value) is not None}
    return type(error), args, state


def _same(copy: BaseException, error: BaseException) -> bool:
    try:
        return type(copy) is type(error) and str(copy) == str(error)
    except Exception:
        return False


def _round_trip(value: object) -> Any:
    codec = Codec()
    codec._known = dict(_classes)
    try:
        return codec.loads(codec.dumps(value))
    except Exception:
        return None


def _arrive(error: Any, args: Any, state: Any, text: str, failed: Failed) -> Failed:
    if args is not None:  # Its __init__ takes something other than its args, so go around it.
        error = error.__new__(error)
        BaseException.__setattr__(error, "args", args)
        vars(error).update(state)
    BaseException.__setattr__(error, "__cause__", WorkerTraceback(f"\n{text}"))
    return failed._replace(error=error)


def cannot_travel(what: str, direction: str, error: BaseException) -> WorkerError:
    refusal = WorkerError(f"{what} cannot be sent {direction} a worker process: {type(error).__name__}: {error}")
    refusal.__cause__ = error
    return refusal
