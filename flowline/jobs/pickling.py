"""Lets a node be pickled. Pickle stores a function as its name, and the name of `node(f)` already leads to `f`."""

from __future__ import annotations

import importlib
import itertools
import os
import pickle
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

#: Makes the node again. Its last argument holds the data sources, or is None to make a plain function.
Recipe = tuple[Callable[..., Any], tuple[Any, ...]]
_PREFIX = "__nodes__."
_arrival = threading.local()  # It keeps a node alive from when it is made until pickle has looked it up.


class _Register:
    """A module's `__nodes__`."""

    def __init__(self) -> None:
        self.nodes: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self.counts: dict[str, Iterator[int]] = defaultdict(itertools.count)

    def __getattr__(self, key: str) -> Any:
        if (found := vars(self).get("nodes", {}).get(key)) is None:
            raise AttributeError(key)
        return found


def _register_of(namespace: dict[str, Any]) -> _Register:
    register: _Register = namespace.get("__nodes__") or namespace.setdefault("__nodes__", _Register())
    return register


def name_by_line(face: Any, namespace: dict[str, Any], line: int) -> None:
    """For a node that any process wires as it imports the module."""
    register, stem = _register_of(namespace), f"{face.__name__.replace('.', '_')}_{line}"
    register.nodes[key := f"{stem}_{next(register.counts[stem])}"] = face
    face.__module__, face.__qualname__ = namespace.get("__name__"), _PREFIX + key


def name_by_recipe(face: Any, namespace: dict[str, Any], recipe: Recipe, key: str | None = None) -> None:
    """For a node that is wired inside a function, which another process may never call, or with other arguments."""
    key = key or f"{face.__name__.replace('.', '_')}_{os.urandom(8).hex()}"
    _register_of(namespace).nodes[key] = face
    name = _Name(_PREFIX + key)
    name.module, name.recipe = namespace.get("__name__"), recipe
    face.__module__, face.__qualname__ = name.module, name


class _Name(str):
    """A name that, as it is unpickled, makes the node that it names."""

    module: Any
    recipe: Recipe

    def __reduce__(self) -> tuple[Any, ...]:
        make, arguments = self.recipe
        try:
            pickle.dumps(arguments[-1], 5)
        except Exception:  # Such as a `Generic` with a lambda, which is no reason for the function not to travel.
            arguments = (*arguments[:-1], None)
        return _arrive, (str(self), self.module, (make, arguments))


def _arrive(name: str, module: str, recipe: Recipe) -> str:
    namespace, key = vars(importlib.import_module(module)), name.removeprefix(_PREFIX)
    if (face := _register_of(namespace).nodes.get(key)) is None:
        make, arguments = recipe
        name_by_recipe(face := make(*arguments), namespace, recipe, key)
    _arrival.face = face
    return name
