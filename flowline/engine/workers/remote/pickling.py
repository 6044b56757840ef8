"""Pickles what travels between processes, with the data of large arrays beside the pickle, in shared memory."""

from __future__ import annotations

import copyreg
import io
import marshal
import os
import pickle
import sys
import traceback
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from types import CodeType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from flowline.engine.runtime.snapshot import IMMUTABLE
from flowline.engine.workers.remote.shared_memory import LARGE_BYTES, SharedMemory, Span
from flowline.errors import WorkerError
from flowline.model.annotations import reduce_with_annotations
from flowline.model.failures import Failed

# Classes that cannot be imported travel by value, once. After that they go by key in both directions:
# unpickling one again would rebind its methods to copies of their globals.
_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()
_keys: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_MEMOIZED = type(lru_cache(len))
#: Is shown each object that is not plain data, and may return what its `__reduce__` should have.
Reducer = Callable[[Any], tuple[Any, ...] | None]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles one value after another, each by itself."""

    def __init__(self, codec: Codec, room: Sequence[Span], reducer: Reducer | None) -> None:
        self._codec, self._room, self._reducer = codec, list(room), reducer
        self._file = io.BytesIO()
        self._spans: list[Span] = []
        self._new: dict[str, type] = {}
        # The callback must not refer to this object, or each message would wait for the garbage collector.
        super().__init__(self._file, 5, partial(_stays_inside, codec.memory, self._room, self._spans))

    def seal(self, value: object) -> Any:
        if type(value) in IMMUTABLE:
            return value
        try:
            self.dump(value)
            if self._new:
                self.dump(dict(self._new))  # These refer back to the classes in the first pickle.
                self._codec.note_known(self._new)
            return self._file.getvalue(), self._spans.copy(), bool(self._new)
        finally:
            self._file.seek(0)
            for state in (self._spans, self._new, self.globals_ref):
                state.clear()
            self._file.truncate()
            self.clear_memo()

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind.__name__ == "ndarray" and kind.__module__ == "numpy":
            if value.nbytes >= LARGE_BYTES and not value.flags.forc:
                value = value.copy()  # NumPy hands out the buffer of contiguous arrays only.
            return value.__reduce_ex__(5)
        if kind is CodeType:  # cloudpickle would drop its file's name.
            return _code_from, _parts_of_code(value)
        if kind is Failed:
            return PicklableFailure(value).__reduce__()
        if self._reducer and (reduced := self._reducer(value)):
            return reduced
        if isinstance(value, type):
            if self._codec.knows(key := _keys.get(value)):
                return _known_class, (key,)
            if value.__module__ == "__main__" or "<locals>" in value.__qualname__:
                key = _keys.setdefault(value, f"{os.getpid()}-{os.urandom(8).hex()}")
                self._new[key] = _classes[key] = value
                copyreg._slotnames(value)  # type: ignore[attr-defined]  # Or a later pickle of it would differ by this.
        elif kind is _MEMOIZED and (value.__module__ == "__main__" or "<locals>" in value.__qualname__):
            return _memoized, (value.__wrapped__, value.cache_parameters())  # Pickle would send only its name.
        elif kind.__name__ in ("Random", "RandomState") and (reduced := as_global_generator(value)):
            return reduced
        elif kind.__name__ in ("ObjectRef", "ActorHandle") and (ray := sys.modules.get("ray")):
            return pickle.loads, (ray.cloudpickle.dumps(value),)  # Only Ray's pickler says who owns it.
        return reduce_with_annotations(value, super().reducer_override)


def _parts_of_code(code: CodeType) -> tuple[bytes, dict[int, Any]]:
    """Version 2 of marshal gives the same bytes every time, but lacks the constant slices of Python 3.14."""
    apart = {at: constant for at, constant in enumerate(code.co_consts) if _may_hold_a_slice(constant)}
    kept = tuple(None if at in apart else constant for at, constant in enumerate(code.co_consts))
    return marshal.dumps(code.replace(co_consts=kept), 2), apart


def _may_hold_a_slice(constant: object) -> bool:
    return any(map(_may_hold_a_slice, constant)) if type(constant) is tuple else type(constant) in (slice, CodeType)


def _code_from(data: bytes, apart: dict[int, Any]) -> CodeType:
    code: CodeType = marshal.loads(data)
    return code.replace(co_consts=tuple(apart.get(at, constant) for at, constant in enumerate(code.co_consts)))


def _stays_inside(
    memory: SharedMemory | None, room: list[Span], spans: list[Span], buffer: pickle.PickleBuffer
) -> bool:
    data = buffer.raw()
    if memory and len(data) >= LARGE_BYTES and (span := memory.write(data, room)):
        spans.append(span)
        return False
    return True


def as_global_generator(value: object) -> tuple[Any, ...] | None:
    """`random.random` is a method of a hidden generator, of which each worker must not get the same copy."""
    for module, name in (("random", "_inst"), ("numpy.random.mtrand", "_rand")):
        if module in sys.modules and value is getattr(sys.modules[module], name):
            return _module_attribute, (module, name)
    return None


def classes_by_key(keys: Iterable[str]) -> dict[str, type]:
    return {key: kind for key in keys if (kind := _classes.get(key))}


def _memoized(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _known_class(key: str) -> type:
    return _classes[key]


def _module_attribute(module: str, name: str) -> Any:
    __import__(module)
    return getattr(sys.modules[module], name)


class Codec:
    """A codec is one end of a conversation. It remembers which classes the other end has.

    >>> Codec().loads(Codec().dumps(lambda n: n + 1))(2)
    3
    """

    def __init__(self, memory: SharedMemory | None = None) -> None:
        self.memory = memory
        self._known: dict[str, type] = {}

    def knows(self, key: str | None) -> bool:
        return key in self._known

    def known_keys(self) -> tuple[str, ...]:
        return tuple(self._known)

    def note_known(self, classes: Mapping[str, type]) -> None:
        self._known.update(classes)

    def forget(self) -> None:
        """A message did not arrive, so the other end may lack the classes in it."""
        self._known.clear()

    def sealer(self, room: Sequence[Span] = (), reducer: Reducer | None = None) -> Callable[[Any], Any]:
        """A function that pickles a value that is not immutable, and gives a tuple for `unseal`.

        Large buffers go into the spans `room` of the shared memory, as far as they fit.
        """
        return _Pickler(self, room, reducer).seal

    def unseal(self, sealed: Any) -> Any:
        if type(sealed) is not tuple:
            return sealed
        data, spans, has_classes = sealed
        buffers = self.memory.read(spans) if spans and self.memory else ()
        if not has_classes:
            return pickle.loads(data, buffers=buffers)
        unpickler = pickle.Unpickler(io.BytesIO(data), buffers=buffers)
        value = unpickler.load()
        for key, kind in unpickler.load().items():
            self._known[key] = _classes[key] = kind
            _keys[kind] = key
        return value

    def dumps(self, value: object, room: Sequence[Span] = (), reducer: Reducer | None = None) -> bytes:
        return pickle.dumps(self.sealer(room, reducer)(value), protocol=5)

    def loads(self, data: bytes) -> Any:
        return self.unseal(pickle.loads(data))


class WorkerTraceback(Exception):
    """This is the cause of an exception from a worker process: its traceback there, as text."""


class PicklableFailure:
    """Wraps a `Failed` on its way out of a worker. It arrives as one, however badly its exception pickles."""

    def __init__(self, failed: Failed) -> None:
        self.failed = failed

    def __reduce__(self) -> tuple[Any, ...]:
        error = self.failed.error
        text = "".join(traceback.format_exception(error)).rstrip()
        return _arrive, (*_recipe(error), text, self.failed[1:])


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
    codec.note_known(_classes)
    try:
        return codec.loads(codec.dumps(value))
    except Exception:
        return None


def _arrive(error: Any, args: Any, state: Any, text: str, facts: tuple[Any, ...]) -> Failed:
    if args is not None:  # Its __init__ takes something other than its args, so go around it.
        try:
            error = error.__new__(error)
        except Exception:
            error = WorkerError(f"{error.__name__}: {', '.join(map(str, args))}")
        else:
            BaseException.__setattr__(error, "args", args)
            vars(error).update(state)
    BaseException.__setattr__(error, "__cause__", WorkerTraceback(f"\n{text}"))
    return Failed(error, *facts)


def cannot_send(what: str, direction: str, error: BaseException) -> WorkerError:
    refusal = WorkerError(f"{what} cannot be sent {direction} a worker process: {type(error).__name__}: {error}")
    refusal.__cause__ = error
    return refusal
