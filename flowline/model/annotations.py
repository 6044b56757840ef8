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
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    signature = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)

    def annotations_of(owner: FunctionType | type) -> dict[str, Any]:
        return get_annotations(owner, format=Format.FORWARDREF)

else:
    signature = inspect.signature
    annotations_of = inspect.get_annotations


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
    try:
        return reduce(value)
    except Exception:
        if type(value) is not FunctionType:
            raise
    copy = copy_function(value)
    copy.__annotations__ = annotations_of(value)
    return reduce(copy)
