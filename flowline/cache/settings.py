"""Notices that a setting has been changed during a run, quickly enough to be asked for each row.

A fingerprint is too slow for that. This keeps a list of the places from which the step's code reads, without those
that it may write itself, and compares what they hold by identity. Of an array, a set or a large container, it
compares a *sign* that is quick to take: some items, or the length. Those are compared whole once, as the run ends.

>>> config = {"size": 3}
>>> settings = Settings([lambda text: text[: config["size"]]], operator=None, made_by_setup=())
>>> before = settings.are_unchanged()
>>> config["size"] = 4
>>> before, settings.are_unchanged()
(True, False)
"""

from __future__ import annotations

import dis
import sys
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from operator import call, is_
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from flowline.fingerprint.packages import versions

Getter = Callable[[], Any]

_ABSENT = object()
#: Past so many places, it looks into no further container, since each costs every row some time.
_MOST_PLACES = 128
_CHANGE_A_DICT = frozenset({"[]=", "|=", "update", "setdefault", "pop", "popitem", "clear", "__setitem__"})
_CHANGE_A_LIST = frozenset(
    {"[]=", "+=", "append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "heappush", "insort"}
)
_CHANGE_A_SET = frozenset({"add", "update", "discard", "remove", "pop", "clear", "|=", "&=", "-=", "^="})
_CHANGE: dict[type, frozenset[str]] = {dict: _CHANGE_A_DICT, list: _CHANGE_A_LIST, set: _CHANGE_A_SET}
_MOST_ARRAYS = 256
_LARGEST_WHOLE_ARRAY, _SAMPLES = 4096, 127


class _Names(NamedTuple):
    """What some code mentions."""

    globals: frozenset[str]
    used: frozenset[str]  # Attributes, globals and operators, with "[]=" for an assignment to an item.
    assigned: frozenset[str]  # Attributes, and variables that outlast a call.


class Settings:
    """Those of the user's `functions` and of `operator`, and the `arrays` and tensors that they reach, as of now."""

    def __init__(
        self,
        functions: Sequence[FunctionType],
        operator: object,
        made_by_setup: Collection[str],
        arrays: Sequence[Any] = (),
    ) -> None:
        names = [_names(function.__code__) for function in functions]
        self._used = frozenset().union(*(each.used for each in names))
        members = (member for kind in type(operator).__mro__ for member in vars(kind).values())
        methods = [_names(member.__code__) for member in members if type(member) is FunctionType]  # A library's too.
        self._assigned = assigned = frozenset().union(*(each.assigned for each in (*names, *methods)))
        #: Whether the code assigns a variable that outlasts a call, or may add to a dict that does.
        self.has_own_state = any(each.assigned for each in names)
        self._signs = [*filter(None, map(_sign_of, arrays[:: len(arrays) // _MOST_ARRAYS + 1]))]
        self._digests = [(array, _digest_of(array)) for array in arrays]
        self._containers: list[tuple[Any, list[Any]]] = []
        roots: list[Getter] = []
        for function, own in zip(functions, names, strict=True):
            roots += [partial(function.__globals__.get, name) for name in own.globals - assigned]
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            roots += [partial(_contents, cell) for name, cell in cells if name not in assigned]
        attributes = getattr(operator, "__dict__", {})
        getters = {name: partial(attributes.get, name) for name in attributes.keys() - assigned}
        # A library may keep its books inside its own operator, or inside what `setup` has made.
        roots += [getter for name, getter in getters.items() if functions and name not in made_by_setup]
        self._getters: list[Getter] = [*roots, *(getter for getter in getters.values() if getter not in roots)]
        unseen, seen = deque(roots), {id(operator)}
        while unseen:
            if id(value := unseen.popleft()()) not in seen:
                seen.add(id(value))
                if len(self._getters) + len(parts := self._parts(value)) <= _MOST_PLACES:
                    self._getters += parts
                    unseen += parts
        self._values, self._first_signs = [*map(call, self._getters)], [*map(call, self._signs)]

    def _parts(self, value: Any) -> list[Getter]:
        kind = type(value)
        if isinstance(value, dict) and not self._used.isdisjoint(_CHANGE_A_DICT):
            self.has_own_state = True
        if kind in _CHANGE:
            if not self._used.isdisjoint(_CHANGE[kind]):
                return []
            self._containers.append((value, _members(value)))
            if kind is set or len(value) > _MOST_PLACES:
                self._signs.append(value.__len__)
                return []
            keys = list(value if kind is dict else range(len(value)))
            return [value.__len__, *(partial(_item, value, key) for key in keys)]
        module = value.__name__ if kind is ModuleType else (value if kind is type else kind).__module__
        is_namespace = kind.__name__ in ("SimpleNamespace", "Namespace")
        if not (is_namespace or (isinstance(module, str) and versions(module) is None)):
            return []
        attributes = getattr(value, "__dict__", {})
        return [partial(attributes.get, name) for name in self._used.intersection(attributes) - self._assigned]

    def are_unchanged(self) -> bool:
        if self._signs and [*map(call, self._signs)] != self._first_signs:
            return False
        return not self._getters or all(map(is_, map(call, self._getters), self._values))

    def are_wholly_unchanged(self) -> bool:
        """Compare every item, which is too slow to do for each row."""
        if not all(_digest_of(array) == digest for array, digest in self._digests):
            return False
        compared = ((_members(container), then) for container, then in self._containers)
        return all(len(now) == len(then) and all(map(is_, now, then)) for now, then in compared)


class Weights:
    """The parameters of the torch modules among `values`, held weakly so that a `teardown` frees them."""

    def __init__(self, values: Iterable[Any]) -> None:
        module = getattr(sys.modules.get("torch.nn"), "Module", ())
        tensors = [tensor for value in values if isinstance(value, module) for tensor in value.parameters()]
        self._versions = [(weakref.ref(tensor), sign()) for tensor in tensors if (sign := _sign_of(tensor))]

    def have_changed(self) -> bool:
        return any((tensor := held()) is not None and tensor._version != then for held, then in self._versions)

    def some(self) -> list[Any]:
        """Few enough to check for each row. Training changes the last layers, if no others."""
        return [tensor for held, _ in self._versions[-8:] if (tensor := held()) is not None]


def _sign_of(array: Any) -> Getter | None:
    if not isinstance(array, np.ndarray):
        try:
            _ = array._version  # Torch counts the changes to a tensor.
        except (RuntimeError, ValueError):  # But not to one that was made for inference.
            return None
        return lambda: array._version
    plain = np.asarray(array)
    if plain.size <= _LARGEST_WHOLE_ARRAY:
        return plain.tobytes
    places = np.linspace(0, plain.size - 1, _SAMPLES).astype(np.intp)
    return lambda: plain.flat[places].tobytes()


def _digest_of(array: Any) -> int | None:
    try:
        return xxh3_64_intdigest(np.asarray(array if isinstance(array, np.ndarray) else array.detach()).ravel("K").data)
    except (TypeError, ValueError, RuntimeError):  # Such as a tensor on a GPU, which only its version stands for.
        return None


def _members(container: Any) -> list[Any]:
    return [*container, *container.values()] if type(container) is dict else list(container)


def _item(container: Any, key: Any) -> Any:
    try:
        return container[key]
    except LookupError:
        return _ABSENT


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


@lru_cache(4096)
def _names(code: CodeType) -> _Names:
    steps = list(_instructions(code))

    def operands(*operations: str) -> frozenset[str]:
        return frozenset(step.argval for step in steps if step.opname in operations)

    used = operands("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD")
    if code.co_name in ("__init__", "__post_init__"):  # It assigns the settings of a new object, and of no other.
        return _Names(operands("LOAD_GLOBAL"), used, operands("STORE_GLOBAL", "STORE_DEREF"))
    used |= {step.argrepr for step in steps if step.opname == "BINARY_OP"}
    used |= {"[]=" for step in steps if step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE")}
    return _Names(operands("LOAD_GLOBAL"), used, operands("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
