"""Finds the user's code that hangs on an installed package's classes, as a registered pandas accessor does.

No name in a function leads to such code: `table.geo.centre()` mentions only attributes. So it is found by those.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from types import FunctionType
from typing import Any

from flowline.fingerprint.packages import versions


class Attached:
    """An index of the classes that exist when it is first asked. Several walks may share one."""

    def __init__(self) -> None:
        self._found: dict[str, list[Any]] = {}

    def under(self, names: Iterable[str]) -> list[Any]:
        """The user's functions and classes that installed classes have under these attribute names."""
        names = sorted(names)
        if new := set(names).difference(self._found):
            found: dict[str, dict[int, Any]] = {name: {} for name in new}
            for kind, members in self._classes:
                for name in members & new:
                    if _is_installed(kind):
                        found[name].update((id(code), code) for code in users_code_in(vars(kind).get(name)))
            self._found |= {name: sorted(code.values(), key=_full_name) for name, code in found.items()}
        return [code for name in names for code in self._found[name]]

    @cached_property
    def _classes(self) -> list[tuple[type, Any]]:
        found: dict[int, type] = {}
        unseen: list[type] = [object]
        while unseen:
            if id(kind := unseen.pop()) not in found:
                found[id(kind)] = kind
                unseen += type.__subclasses__(kind)
        return [(kind, vars(kind).keys()) for kind in found.values()]


def users_code_in(member: Any, depth: int = 2) -> Iterator[Any]:
    """Yield the member if it is the user's function or class, or else those that it wraps."""
    kind = type(member)
    if (kind is FunctionType or issubclass(kind, type)) and not _is_installed(member):
        yield member
    elif not issubclass(kind, type) and (callable(member) or hasattr(kind, "__get__")):
        if not _is_installed(kind):
            yield kind
        elif depth:
            for part in _held_by(member):
                yield from users_code_in(part, depth - 1)


def _held_by(wrapper: Any) -> list[Any]:
    if isinstance(wrapper, property):
        return [wrapper.fget, wrapper.fset]
    try:  # Not through `getattr`, which would wake a lazy proxy.
        return list(object.__getattribute__(wrapper, "__dict__").values())
    except AttributeError:
        return []


def _is_installed(code: Any) -> bool:
    """What a package has generated from a text, such as a dataclass's methods, has no module and is not the user's."""
    module = code.__globals__.get("__name__") if type(code) is FunctionType else vars(code).get("__module__")
    if not isinstance(module, str):
        return True
    is_generated = type(code) is FunctionType and code.__code__.co_filename == "<string>" and module != "__main__"
    return is_generated or versions(module) is not None


def _full_name(code: Any) -> tuple[str, str]:
    return str(code.__module__), code.__qualname__
