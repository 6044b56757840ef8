"""Takes an object apart into what decides its behaviour: mostly as pickle would, but the same in every process."""

from __future__ import annotations

import copyreg
import logging
import os
import pickle
import sys
import threading
import types
import weakref
from collections.abc import Iterable
from dataclasses import replace
from enum import Enum
from typing import Any, ForwardRef

from more_itertools import padded

from flowline.model.operator import Operator
from flowline.model.schema import Declared
from flowline.model.step import FunctionStep, Step
from flowline.storage import URL

#: They hold nothing that a result comes from.
_INERT = (logging.Logger, type(threading.Lock()), type(threading.RLock()))
_DESCRIPTORS = (types.GetSetDescriptorType, types.MemberDescriptorType)
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_ORDERED = (str, int, bytes)


def parts_of(value: Any) -> Iterable[Any]:
    kind = type(value)
    if kind is getattr(sys.modules.get("numpy"), "ndarray", None) and value.dtype.kind in "biufc" and value.size:
        # A list may hold a great many, and their pickles have many parts.
        whole = value if value.flags.c_contiguous else value.copy()
        return f"array {value.dtype.str} {value.shape}", pickle.PickleBuffer(whole)
    if isinstance(value, _INERT) or _is_ambient(value):
        return ("ambient",)
    if isinstance(value, set | frozenset):
        return kind, getattr(value, "__dict__", None), tuple(sorted(value, key=_rank))
    if isinstance(value, types.MethodType):
        return "method", value.__func__, value.__self__
    if isinstance(value, staticmethod | classmethod):
        return kind, value.__func__
    if isinstance(value, property):
        return kind, value.fget, value.fset, value.fdel
    if isinstance(value, _DESCRIPTORS):
        return "slot", value.__name__
    if isinstance(value, types.MappingProxyType):
        return "view", dict(value)
    if kind in _VIEWS:
        return kind, list(value)
    if isinstance(value, threading.local):
        return kind, vars(value)
    if isinstance(value, weakref.ref):
        return "weak", value()
    if isinstance(value, Enum):
        return kind, {name: part for name, part in vars(value).items() if name != "_inverted_"}
    if isinstance(value, ForwardRef):  # Since Python 3.14, it holds all the globals of its module.
        return "forward", value.__forward_arg__, getattr(value, "__extra_names__", None)
    if isinstance(value, URL):
        return "url", str(value)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):  # Its pickle holds its address.
        raw = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        return kind, str(value.dtype), tuple(value.shape), value.requires_grad, raw
    return _of_pipeline(value) or _reduced(value)


def _is_ambient(value: Any) -> bool:
    """The process's surroundings count no more under a name of their own than through their module."""
    generators = (("random", "_inst"), ("numpy.random.mtrand", "_rand"))
    hidden = [getattr(sys.modules.get(module), name, None) for module, name in generators]
    return any(value is other for other in (os.environ, sys.stdout, sys.stderr, *hidden))


def _rank(item: Any) -> tuple[str, Any]:
    return type(item).__qualname__, item if type(item) in _ORDERED else repr(item)


def _of_pipeline(value: Any) -> tuple[Any, ...] | None:
    """The lines that built a pipeline do not count, and neither does where its steps run."""
    if isinstance(value, Step):
        fields = vars(value) | {"site": None}
        if isinstance(value, FunctionStep):
            fields["options"] = replace(value.options, workers=1, has_workers_given=False, executor=None, resources=())
        return "step", value.verb, fields
    if isinstance(value, Declared):
        return "declared", value.column, value.kind
    if isinstance(value, Operator) and type(value).__module__.startswith("flowline."):
        return type(value), vars(value) | {"_who": None}  # An inner pipeline names its step's line in messages.
    return None


def _reduced(value: Any) -> tuple[Any, ...]:
    kind = type(value)
    reduce = copyreg.dispatch_table.get(kind)
    reduced: Any = reduce(value) if reduce else value.__reduce_ex__(5)
    if isinstance(reduced, str):  # It goes by its name, as a builtin or a function behind `lru_cache` does.
        if reduced.endswith("(vectorized)"):
            raise TypeError("numpy.frompyfunc hides the function that it calls.")
        is_own = kind.__module__ not in ("builtins", "functools", "numpy", "typing")
        state = getattr(value, "__dict__", None) if is_own else None
        return kind, getattr(value, "__module__", None), reduced, getattr(value, "__wrapped__", None), state
    make, arguments, state, items, pairs, set_state = padded(reduced, None, 6)
    return kind, make, arguments, state, tuple(items or ()), tuple(pairs or ()), set_state
