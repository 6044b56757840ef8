"""Finds the attributes of imported modules that some code can reach, and makes those of another process match them.

Code reaches what it names. So starting from the functions, classes and modules that pickling a value meets, this
follows each name in their code to the attribute of that name, pickles that, and goes on with what that meets.

In the user's own modules, that covers every global and class attribute, and the code of each function. In installed
packages, whose files do not change and whose private state is their own, it covers public numbers, text and flags.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Iterable, Iterator
from enum import EnumType
from importlib import import_module
from types import CodeType, FunctionType, ModuleType
from typing import Any, Literal, NamedTuple

from flowline.engine.runtime.snapshot import IMMUTABLE
from flowline.engine.workers.remote.pickling import Codec

#: Code that uses one of these can reach any attribute of the modules that it has.
_BY_ANY_NAME = frozenset(["getattr", "vars", "globals", "__dict__", "eval"])
_MISSING = object()
Origin = Literal["user", "installed", "other"]


class Setting(NamedTuple):
    """This is the value of one attribute, which `path` leads to from `module`."""

    module: str
    path: tuple[str, ...]
    kind: str
    data: bytes | None  # None if it cannot be pickled.


def pickled_with_settings(value: object, codec: Codec) -> tuple[bytes, tuple[Setting, ...]]:
    search = _Search()
    data = codec.dumps(value, on_code=search.meet)
    return data, search.finish()


class _Search:
    """Follows names until they lead to nothing new."""

    def __init__(self) -> None:
        self._met: dict[int, object] = {}
        self._waiting: list[object] = []
        self._names: set[str] = set()  # In all code so far. Any of them may be an attribute of a module or class.
        self._owners: dict[tuple[str, tuple[str, ...]], Any] = {}  # The modules and classes that code has in hand.
        self._settings: dict[tuple[str, tuple[str, ...]], Setting | None] = {}
        self._is_any_name_used = False

    def meet(self, code: object) -> None:
        if id(code) not in self._met:
            self._met[id(code)] = code
            self._waiting.append(code)

    def finish(self) -> tuple[Setting, ...]:
        while self._waiting:
            while self._waiting:
                self._visit(self._waiting.pop())
            for (module, path), owner in list(self._owners.items()):
                for name in self._reachable(owner):
                    self._add(module, (*path, name), vars(owner)[name])
        return tuple(sorted(filter(None, self._settings.values())))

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
        if origin == "other" and is_importable:
            return
        names = set(_names_in(function.__code__))
        if origin != "installed":
            self._names |= names
            self._is_any_name_used |= not names.isdisjoint(_BY_ANY_NAME)
            for name in names:  # It may import a module itself.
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
        if isinstance(owner, type):  # Python calls special methods without their being named.
            return [name for name in attributes if name in self._names or name.startswith("__")]
        if _origin(owner.__name__) == "installed":
            return [name for name in attributes if name in self._names or name.isupper()]
        return attributes if self._is_any_name_used else [name for name in attributes if name in self._names]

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
            self._add_class_attribute(module, path, value)
        elif not path[0].startswith("__"):
            self._add_value(module, path, value)

    def _add_class_attribute(self, module: str, path: tuple[str, ...], value: Any) -> None:
        for name in ("__func__", "fget", "func"):  # Static and class methods, properties, and cached ones.
            if hasattr(type(value), "__get__") and isinstance(function := getattr(value, name, None), FunctionType):
                return self._add_code(module, (*path, name), function)
        if isinstance(value, FunctionType) and _path_of(value) == path:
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

    def _add_value(self, module: str, path: tuple[str, ...], value: Any) -> None:
        self._settings[module, path] = Setting(module, path, type(value).__name__, _pickled(value, self.meet))


def apply_settings(settings: Iterable[Setting], codec: Codec) -> None:
    """Assign what differs. What does not is left alone, so that it stays the very object that other code refers to."""
    for module, path, kind, data in settings:
        try:
            owner: Any = import_module(module)
        except ImportError:
            continue  # If the task needs it, unpickling or calling that will say so.
        for name in path[:-1]:
            owner = vars(owner)[name] if isinstance(owner, type) else getattr(owner, name)
        own = getattr(owner, path[-1]) if isinstance(owner, FunctionType) else vars(owner).get(path[-1], _MISSING)
        if data is None:
            # A lock or a connection that importing the module has made is rightly the worker's own.
            if type(own).__name__ != kind:
                raise TypeError(f"{module}.{'.'.join(path)} has been set to a {kind}, which cannot be pickled.")
        elif own is _MISSING or _pickled(own) != data:
            setattr(owner, path[-1], codec.loads(data))


def _pickled(value: object, on_code: Any = None) -> bytes | None:
    try:
        return Codec().dumps(value, on_code=on_code)
    except Exception:
        return None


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
