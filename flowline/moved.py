"""Opens the pickles and scenarios of an earlier version, whose classes have since moved or changed."""

from __future__ import annotations

import gc
import pickle
import pkgutil
from contextlib import suppress
from dataclasses import fields, is_dataclass
from types import FunctionType, ModuleType
from typing import Any, BinaryIO

_OF_PIPELINES = [
    f"flowline.{name}" for name in ["runner", "inner_pipeline", "callables", "engine.step", "engine.randomness"]
]
#: Where to look for the members of a module that is gone, or of the modules under it. A public name outlasts moves.
_HOMES = {
    "flowline.io": ("flowline.io", "flowline.storage"),
    "flowline.array": ("flowline",),
    "flowline.pipeline": ("flowline",),
    "flowline.results": ("flowline",),
    "flowline.engine.failures": ("flowline",),
    **dict.fromkeys(_OF_PIPELINES, ("flowline.jobs.released_pipelines",)),
    **{f"flowline_ops.{kind}": (f"flowline_ops.{kind}",) for kind in ("image", "audio", "video")},
}


def find(module: str, qualname: str) -> Any:
    """Return what `module:qualname` named when it was stored.

    >>> find("flowline.io.json", "JSON").__name__
    'JSON'
    """
    return pkgutil.resolve_name(f"{_home_of(module, qualname)}:{qualname}")


def load(file: BinaryIO) -> Any:
    """As `pickle.load`."""
    unpickler = _Unpickler(file)
    unpickler.operators = set()
    value = unpickler.load()
    if unpickler.operators:
        for operator in reversed(_instances(value, unpickler.operators)):
            _renew(operator)
    return value


class _Unpickler(pickle.Unpickler):
    operators: set[type]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(_home_of(module, name), name)
        if module.startswith("flowline_ops.") and isinstance(found, type) and is_dataclass(found):
            self.operators.add(found)
        return found


def _instances(value: Any, kinds: set[type]) -> list[Any]:
    """The objects of these classes inside a value, each before those that it holds."""
    seen, found = {id(value)}, [value]
    for each in found:
        for part in () if isinstance(each, type | ModuleType | FunctionType) else gc.get_referents(each):
            if gc.is_tracked(part) and id(part) not in seen:
                seen.add(id(part))
                found.append(part)
    return [each for each in found if type(each) in kinds and hasattr(each, "__dict__")]


def _renew(operator: Any) -> None:
    """An operator works out its other attributes from its options, and an earlier version's may be other ones."""
    state = vars(operator)
    options = {option.name: state[option.name] for option in fields(operator) if option.init and option.name in state}
    with suppress(TypeError, ValueError):  # It may no longer take what it has made of its own options.
        if not (new := vars(type(operator)(**options))).keys() <= state.keys():
            state.update(new)


def _home_of(module: str, qualname: str) -> str:
    others = [home for old, homes in _HOMES.items() if f"{module}.".startswith(f"{old}.") for home in homes]
    for home in (module, *others) if others else ():
        try:
            pkgutil.resolve_name(f"{home}:{qualname}")
        except (ImportError, AttributeError):
            continue
        return home
    return module
