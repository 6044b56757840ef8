"""Pickles what travels between processes, with the data of large arrays beside the pickle, in shared memory."""

from __future__ import annotations

import io
import marshal
import os
import pickle
import sys
import traceback
import weakref
from collections.abc import Sequence
from types import CodeType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from flowline.engine.workers.shared_memory import LARGE_BYTES, SharedMemory, Span
from flowline.errors import WorkerError
from flowline.model.failures import Failed

# Classes that cannot be imported travel by value, once. After that they go by key in both directions:
# unpickling one again would rebind its methods to copies of their globals.
_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()
_keys: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    known: set[str]
    new: dict[str, type]

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind.__name__ == "ndarray" and kind.__module__ == "numpy":
            if value.nbytes >= LARGE_BYTES and not value.flags.forc:
                value = value.copy()  # NumPy hands out the buffer of contiguous arrays only.
            return value.__reduce_ex__(5)
        if kind is CodeType:  # cloudpickle would drop its file's name, which tracebacks need.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, type):
            if _keys.get(value) in self.known:
                return _known_class, (_keys[value],)
            if value.__module__ == "__main__" or "<locals>" in value.__qualname__:
                key = _keys.setdefault(value, f"{os.getpid()}-{os.urandom(8).hex()}")
                self.new[key] = _classes[key] = value
        elif kind.__name__ in ("Random", "RandomState") and (reduced := as_global_generator(value)):
            return reduced
        elif kind.__name__ in ("ObjectRef", "ActorHandle") and (ray := sys.modules.get("ray")):
            return pickle.loads, (ray.cloudpickle.dumps(value),)  # Only Ray's pickler says who owns it.
        return super().reducer_override(value)


def as_global_generator(value: object) -> tuple[Any, ...] | None:
    """`random.random` is a method of a hidden generator, of which each worker must not get the same copy."""
    for module, name in (("random", "_inst"), ("numpy.random.mtrand", "_rand")):
        if module in sys.modules and value is getattr(sys.modules[module], name):
            return _module_attribute, (module, name)
    return None


def _known_class(key: str) -> type:
    return _classes[key]


def _module_attribute(module: str, name: str) -> Any:
    __import__(module)
    return getattr(sys.modules[module], name)


class Codec:
    """One end of a conversation."""

    def __init__(self, memory: SharedMemory | None = None) -> None:
        self._memory = memory
        self._known: dict[str, type] = {}  # The classes that both ends have.

    def forget(self) -> None:
        """A message did not arrive, so the other end may lack the classes in it."""
        self._known.clear()

    def dumps(self, value: object, room: Sequence[Span] = ()) -> bytes:
        """Large buffers go into the spans `room` of the shared memory, as far as they fit."""
        spans, left = [], list(room)

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            data = buffer.raw()
            if self._memory and len(data) >= LARGE_BYTES and (span := self._memory.write(data, left)):
                spans.append(span)
                return False
            return True

        file = io.BytesIO()
        pickler = _Pickler(file, protocol=5, buffer_callback=stays_inside)
        pickler.known, pickler.new = set(self._known), {}
        pickler.dump(value)
        pickler.dump(dict(pickler.new))  # These refer back to the classes in the first pickle.
        self._known |= pickler.new
        return pickle.dumps(spans) + file.getbuffer()

    def loads(self, data: bytes) -> Any:
        file = io.BytesIO(data)
        spans = pickle.load(file)
        unpickler = pickle.Unpickler(file, buffers=self._memory.read(spans) if self._memory else ())
        value = unpickler.load()
        for key, kind in unpickler.load().items():
            self._known[key] = _classes[key] = kind
            _keys[kind] = key
        return value


class WorkerTraceback(Exception):
    """The cause of an exception from a worker process: its traceback there, as text."""


class Travelling:
    """A `Failed` on its way out of a worker. It arrives as one, however badly its exception pickles."""

    def __init__(self, failed: Failed) -> None:
        self.failed = failed

    def __reduce__(self) -> tuple[Any, ...]:
        error = self.failed.error
        text = "".join(traceback.format_exception(error)).rstrip()
        return _arrive, (*_recipe(error), text, self.failed._replace(error=None))  # type: ignore[arg-type]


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
        try:
            error = error.__new__(error)
        except Exception:
            error = WorkerError(f"{error.__name__}: {', '.join(map(str, args))}")
        else:
            BaseException.__setattr__(error, "args", args)
            vars(error).update(state)
    BaseException.__setattr__(error, "__cause__", WorkerTraceback(f"\n{text}"))
    return failed._replace(error=error)


def cannot_travel(what: str, direction: str, error: BaseException) -> WorkerError:
    refusal = WorkerError(f"{what} cannot be sent {direction} a worker process: {type(error).__name__}: {error}")
    refusal.__cause__ = error
    return refusal
