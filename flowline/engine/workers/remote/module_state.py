"""Finds the attributes of imported modules that some code can reach, and makes those of another process match them.

Code reaches what it names. So starting from the functions, classes and modules that pickling a value meets, this
follows each name in their code to the attribute of that name, pickles that, and goes on with what that meets.

In the user's own modules, that covers every global and class attribute, and the code of each function. In installed
packages, whose files do not change and whose private state is their own, it covers public numbers, text and flags.

What cannot be pickled, such as a lock or a connection, stays the worker's own if the worker makes one too: by importing
the module, or by running the code that assigns it. Of a dict or object that holds one, the other parts are sent.
"""

from __future__ import annotations

import dis
import functools
import gc
import inspect
import mmap
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from enum import EnumType
from importlib import import_module
from itertools import accumulate
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, Literal, NamedTuple

from flowline.engine.runtime.snapshot import IMMUTABLE
from flowline.engine.workers.remote.pickling import Codec, Reducer, as_global_generator

#: Code that uses one of these can reach any attribute of the modules that it has.
_BY_ANY_NAME = frozenset(["getattr", "vars", "globals", "__dict__", "eval"])
_MISSING = object()
#: How far to look into a value that cannot be pickled, for parts that can.
_DEEPEST = 4
Origin = Literal["user", "installed", "other"]
#: A module, and the names that lead from it to a value.
Address = tuple[str, tuple[str, ...]]


class Setting(NamedTuple):
    """This is the value of one attribute, which `path` leads to from `module`."""

    module: str
    path: tuple[str, ...]
    kind: str
    data: bytes | None  # None if it cannot be pickled.


def pickled_with_settings(value: object, codec: Codec, initializer: object = None) -> tuple[bytes, tuple[Setting, ...]]:
    """What an executor's `initializer` assigns, or finds empty and so may fill, is left to it."""
    search, initial = _Search(), _Search()
    data = codec.dumps(value, reducer=search.reduce)
    settings = search.finish()
    left = [own for setting in settings if setting.data is None for own in search.assigned_with(setting)]
    if initializer:
        _pickled(initializer, initial.reduce)
        empty = [*map(_pickled, (None, {}, []))]
        left += [found[:2] for found in initial.finish() if found.data in empty or initial.assigned_with(found)]
    for module, path in set(left):
        settings = [kept for kept in settings if (kept.module, kept.path[: len(path)]) != (module, path)]
    return data, tuple(settings)


class _Search:
    """Follows names until they lead to nothing new."""

    def __init__(self) -> None:
        self._met: dict[int, object] = {}
        self._waiting: list[object] = []
        self._names: set[str] = set()  # In all code so far. Any of them may be an attribute of a module or class.
        self._owners: dict[Address, Any] = {}  # The modules and classes that code has in hand.
        self._settings: dict[Address, Setting | None] = {}
        self._functions: list[FunctionType] = []  # The user's.
        self._is_any_name_used = False

    def reduce(self, value: Any) -> tuple[Any, ...] | None:
        if isinstance(value, type | FunctionType | ModuleType) or hasattr(type(value), "cache_info"):
            self.meet(value)
        return _as_sentinel(value)

    def meet(self, code: object) -> None:
        if id(code) not in self._met:
            self._met[id(code)] = code
            self._waiting.append(code)

    def finish(self) -> list[Setting]:
        while self._waiting:
            while self._waiting:
                self._visit(self._waiting.pop())
            for (module, path), owner in list(self._owners.items()):
                for name in self._reachable(owner):
                    self._add(module, (*path, name), vars(owner)[name])
        return sorted(filter(None, self._settings.values()))

    def assigned_with(self, setting: Setting) -> list[Address]:
        """If the code itself assigns `setting`, as it does a connection at its first use: all that it assigns there."""
        module, (*owner, name) = setting[:2]
        found = []
        for function in self._functions:
            if owner and function.__name__ not in ("__init__", "__post_init__"):
                names = _assigned_in(function.__code__, "STORE_ATTR")
            elif not owner and function.__globals__.get("__name__") == module:
                names = _assigned_in(function.__code__, "STORE_GLOBAL")
            else:
                continue
            if name in names:
                found += [(module, (*owner, other)) for other in names]
        return found

    def _visit(self, code: Any) -> None:
        if isinstance(code, ModuleType):
            if _origin(code.__name__) != "other":
                self._owners[code.__name__, ()] = code
        elif isinstance(code, FunctionType):
            self._visit_function(code)
        if (path := _path_of(code)) and _origin(code.__module__) == "user":
            if isinstance(code, type):
                self._owners[code.__module__, path] = code
                for base in code.__bases__:
                    self.meet(base)
            else:
                self._add_code(code.__module__, path, code)

    def _visit_function(self, function: FunctionType) -> None:
        module = function.__globals__.get("__name__", "")
        origin, is_importable = _origin(module), module in sys.modules and module != "__main__"
        # A decorator may keep further code to itself, as `singledispatch` does.
        for held in _held_by(function) if "__wrapped__" in vars(function) else ():
            if isinstance(held, FunctionType) and _is_the_users(held):
                self.meet(held)
        if origin == "other" and is_importable:
            return
        names = set(_names_in(function.__code__))
        if origin != "installed":
            self._functions.append(function)
            self._names |= names
            self._is_any_name_used |= not names.isdisjoint(_BY_ANY_NAME)
            # It may import a module itself, by its full name or from any of the packages around it.
            packages = accumulate(module.split("."), lambda package, name: f"{package}.{name}")
            for name in [*names, *(f"{package}.{name}" for package in packages for name in names)]:
                if name in sys.modules and _origin(name) == "user":
                    self.meet(sys.modules[name])
        if origin != "other":
            if origin == "user" and "globals" in names:
                self.meet(sys.modules[module])
            for name in sorted(names & function.__globals__.keys()):
                if origin == "user" or type(function.__globals__[name]) in IMMUTABLE:
                    self._add(module, (name,), function.__globals__[name])

    def _reachable(self, owner: Any) -> list[str]:
        attributes = list(vars(owner))
        if isinstance(owner, ModuleType) and _origin(owner.__name__) == "installed":
            return [name for name in attributes if name in self._names or name.isupper()]
        if isinstance(owner, ModuleType):
            return attributes if self._is_any_name_used else [name for name in attributes if name in self._names]
        # Python calls special methods without their being named, and a library's base class `setup` or `forward`.
        is_open = self._is_any_name_used or any(_origin(base.__module__) != "user" for base in owner.__mro__[:-1])
        return [
            name
            for name, value in vars(owner).items()
            if name in self._names or name.startswith("__") or (is_open and hasattr(type(value), "__get__"))
        ]

    def _add(self, module: str, path: tuple[str, ...], value: Any) -> None:
        if (module, path) in self._settings:
            return
        self._settings[module, path] = None
        if _origin(module) == "installed":
            if isinstance(value, ModuleType):
                self.meet(value)
            elif type(value) in IMMUTABLE and not path[-1].startswith("_"):
                self._add_value(module, path, value)
        elif len(path) > 1:
            if path[-1] != "__annotate_func__":  # Python 3.14 generates it, and it holds the whole class.
                self._add_class_attribute(module, path, value)
        elif not path[0].startswith("__"):
            self._add_value(module, path, value)

    def _add_class_attribute(self, module: str, path: tuple[str, ...], value: Any) -> None:
        for name in ("__func__", "fget", "func"):  # Static and class methods, properties, and cached ones.
            if hasattr(type(value), "__get__") and isinstance(function := getattr(value, name, None), FunctionType):
                return self._add_code(module, (*path, name), function)
        if (isinstance(value, FunctionType) or hasattr(type(value), "cache_info")) and _path_of(value) == path:
            return self.meet(value)
        is_data = isinstance(value, FunctionType) or not hasattr(type(value), "__get__")
        is_generated = path[-1].startswith("__") and not (isinstance(value, FunctionType) and _is_the_users(value))
        if is_data and not (is_generated or isinstance(self._owners[module, path[:-1]], EnumType)):
            self._add_value(module, path, value)
        return None

    def _add_code(self, module: str, path: tuple[str, ...], function: Any) -> None:
        """The code of `function` and of what it wraps, as this process has it, whatever the file says by now."""
        if isinstance(function, FunctionType) and _is_the_users(function):
            self.meet(function)
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                self._add_value(module, (*path, name), getattr(function, name))
        if wrapped := getattr(function, "__dict__", {}).get("__wrapped__"):
            self._add_code(module, (*path, "__wrapped__"), wrapped)

    def _add_value(self, module: str, path: tuple[str, ...], value: Any, around: tuple[int, ...] = ()) -> None:
        data = _pickled(value, self.reduce)
        self._settings[module, path] = Setting(module, path, type(value).__name__, data)
        if data is None and id(value) not in around and len(around) < _DEEPEST:
            self.reduce(type(value))
            for name, part in list(_parts_of(value).items()):
                if type(name) is str:
                    self._add_value(module, (*path, name), part, (*around, id(value)))


def apply_settings(settings: Iterable[Setting], codec: Codec) -> None:
    """Assign what differs. What does not is left alone, so that it stays the very object that other code refers to."""
    cached, has_changed = [], False
    for module, path, kind, data in settings:
        try:
            owner: Any = import_module(module)
        except ImportError:
            continue  # If the task needs it, unpickling or calling that will say so.
        for name in path[:-1]:
            if hasattr(type(owner := _part(owner, name)), "cache_info"):
                cached.append(owner)
        if owner is _MISSING:
            continue  # It is an entry that was left to the worker, below.
        own = _part(owner, path[-1])
        if data is None:
            # A dict that lacks the entry is a cache of such things, which the worker fills for itself.
            if type(own).__name__ != kind and not (own is _MISSING and isinstance(owner, dict)):
                raise TypeError(f"{module}.{'.'.join(path)} has been set to a {kind}, which cannot be pickled.")
        elif own is _MISSING or _pickled(own) != data:
            has_changed = True
            if isinstance(owner, type | FunctionType | ModuleType):
                setattr(owner, path[-1], codec.loads(data))
            else:
                _parts_of(owner)[path[-1]] = codec.loads(data)
    for function in cached if has_changed else ():
        function.cache_clear()


def _part(owner: Any, name: str) -> Any:
    if isinstance(owner, type | ModuleType):
        return vars(owner).get(name, _MISSING)
    return owner.get(name, _MISSING) if isinstance(owner, dict) else getattr(owner, name, _MISSING)


def _parts_of(value: Any) -> dict[Any, Any]:
    """The entries of a dict, or the attributes of an object of the user's. A library's object is all its own."""
    if isinstance(value, dict):
        return value
    is_open = type(value) is SimpleNamespace or _origin(type(value).__module__) == "user"
    return getattr(value, "__dict__", {}) if is_open and not isinstance(value, type) else {}


def _as_sentinel(value: object) -> tuple[Any, ...] | None:
    """A bare `object()` is nothing but its identity, so it travels as the name of the global that it is."""
    for module in sorted(sys.modules) if type(value) is object else ():
        for name, found in list(vars(sys.modules[module]).items()) if _origin(module) == "user" else ():
            if found is value:
                return _sentinel, (module, name)
    return None


def _sentinel(module: str, name: str) -> object:
    found = vars(import_module(module)).get(name)
    return found if type(found) is object else vars(sys.modules[module]).setdefault(f"<{name}>", object())


def _as_mapped_file(value: Any) -> tuple[Any, ...] | None:
    """A memory map travels as the name of its file, which may be far larger than memory."""
    if type(value).__name__ != "memmap" or not isinstance(value.base, mmap.mmap):
        return None
    if value.mode == "c" or not os.path.exists(value.filename or ""):
        return None
    mode, order = "r" if value.mode == "r" else "r+", "C" if value.flags.c_contiguous else "F"
    return type(value), (value.filename, value.dtype, mode, value.offset, value.shape, order)


def _as_new_generator(value: object) -> tuple[Any, ...] | None:
    """A random generator travels without its state, or all workers would draw the same numbers."""
    kind = type(value)
    if kind.__name__ == "Generator" and kind.__module__.startswith("numpy.random"):
        return sys.modules["numpy.random"].default_rng, ()
    if (kind.__module__, kind.__name__) in (("random", "Random"), ("numpy.random.mtrand", "RandomState")):
        return as_global_generator(value) or (kind, ())
    return None


def _pickled(value: object, reducer: Reducer = _as_sentinel) -> bytes | None:
    try:
        return Codec().dumps(
            value, reducer=lambda part: reducer(part) or _as_mapped_file(part) or _as_new_generator(part)
        )
    except Exception:
        return None


def _held_by(function: FunctionType) -> Iterator[Any]:
    yield from gc.get_referents(*function.__closure__ or ())
    if isinstance(registry := vars(function).get("registry"), Mapping):
        yield from registry.values()


@functools.lru_cache(4096)
def _assigned_in(code: CodeType, operation: str) -> frozenset[str]:
    return frozenset(found.argval for found in dis.get_instructions(code) if found.opname == operation)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _path_of(code: Any) -> tuple[str, ...] | None:
    """The names that lead to a function or class from its module, if any do."""
    path = tuple(getattr(code, "__qualname__", "").split("."))
    found: Any = sys.modules.get(getattr(code, "__module__", None) or "")
    for name in path:
        found = inspect.getattr_static(found, name, None)
    return path if found is code else None


def _is_the_users(function: FunctionType) -> bool:
    """Whether it was written in one of the user's modules, and not generated, as a dataclass's methods are."""
    return _origin(function.__globals__.get("__name__", "")) == "user" and function.__code__.co_filename[:1] != "<"


def _origin(module: str) -> Origin:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return _origin_of_file(module.partition(".")[0], file) if isinstance(file, str) else "other"


@functools.cache
def _origin_of_file(package: str, file: str) -> Origin:
    if package in ("__main__", "flowline", "flowline_ops") or not file.endswith(".py"):
        return "other"
    if {"site-packages", "dist-packages"} & set(file.split(os.sep)):
        return "installed"
    return "other" if file.startswith(os.path.dirname(os.__file__)) else "user"
