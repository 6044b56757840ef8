"""Finds flowline's classes under the names that an earlier version has stored in pickles and scenarios."""

from __future__ import annotations

import pickle
import pkgutil
from typing import Any

#: Where to look for the members of a module that is gone, or of the modules under it. A public name outlasts moves.
_HOMES = {
    "flowline.io": ("flowline.io", "flowline.storage"),
    "flowline.array": ("flowline",),
    "flowline.pipeline": ("flowline",),
    "flowline.results": ("flowline",),
    "flowline.engine.failures": ("flowline",),
    "flowline.engine.step": ("flowline.model.step",),
    "flowline.runner": ("flowline.running.runner",),
    **{f"flowline_ops.{kind}": (f"flowline_ops.{kind}",) for kind in ("image", "audio", "video")},
}


def find(module: str, qualname: str) -> Any:
    """Return what `module:qualname` named when it was stored.

    >>> find("flowline.io.json", "JSON").__name__
    'JSON'
    """
    return pkgutil.resolve_name(f"{_home_of(module, qualname)}:{qualname}")


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_home_of(module, name), name)


def _home_of(module: str, qualname: str) -> str:
    others = [home for old, homes in _HOMES.items() if f"{module}.".startswith(f"{old}.") for home in homes]
    for home in (module, *others) if others else ():
        try:
            pkgutil.resolve_name(f"{home}:{qualname}")
        except (ImportError, AttributeError):
            continue
        return home
    return module
