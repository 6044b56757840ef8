"""Reads signatures and annotations alike on every Python.

Python 3.14 evaluates an annotation only when somebody asks for it, so it may name what is imported for type checkers
alone. `inspect.signature` and `__annotations__` then raise NameError. These functions give a `ForwardRef` in its place.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, ForwardRef, TypeVar

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    signature = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)

    def annotations_of(owner: FunctionType | type) -> dict[str, Any]:
        return get_annotations(owner, format=Format.FORWARDREF)

else:
    signature = inspect.signature
    annotations_of = inspect.get_annotations


def is_alias(value: object) -> bool:
    """Whether it comes from `type Name = ...`, of Python 3.12 and later."""
    return type(value).__name__ == "TypeAliasType"


def value_of_alias(alias: Any) -> Any:
    try:
        return alias.__value__
    except Exception:
        return ForwardRef(alias.__name__)


def copy_function(func: FunctionType) -> FunctionType:
    """A function that behaves as `func` does, whose attributes can be changed without changing those of `func`."""
    copy = FunctionType(func.__code__, func.__globals__, func.__name__, func.__defaults__, func.__closure__)
    copy.__kwdefaults__ = func.__kwdefaults__
    for attribute in functools.WRAPPER_ASSIGNMENTS:
        setattr(copy, attribute, getattr(func, attribute))
    vars(copy).update(vars(func))
    return copy


def reduce_with_annotations(value: Any, reduce: Callable[[Any], Any]) -> Any:
    """Call `reduce`, which is cloudpickle's `reducer_override`, whether or not the annotations can be evaluated."""
    if type(value).__module__ == "annotationlib" and hasattr(value, "__forward_arg__"):
        return type(value), (value.__forward_arg__,)  # A ForwardRef would take all the globals of its module along.
    if is_alias(value) and getattr(value, "__module__", None) in ("__main__", None):  # Pickle would send only its name.
        kind: Any = type(value)
        return functools.partial(kind, type_params=value.__type_params__), (value.__name__, value_of_alias(value))
    try:
        if isinstance(value, TypeVar):  # The bound in `def f[T: Bound]` is deferred too.
            _ = value.__bound__, value.__constraints__
        return reduce(value)
    except Exception:
        if isinstance(value, TypeVar):
            return TypeVar, (value.__name__,)
        if type(value) is not FunctionType:
            raise
    copy = copy_function(value)
    copy.__annotations__ = annotations_of(value)
    return reduce(copy)
