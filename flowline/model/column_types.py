"""What a column's type says: about one value, and about another type."""

from __future__ import annotations

import abc
import numbers
import sys
import types
import typing
from typing import Annotated, Any, Literal, get_args, get_origin

from flowline.model.annotations import is_alias, value_of_alias
from flowline.model.array import Array

_NUMBERS: dict[object, type] = {int: numbers.Integral, float: numbers.Real, complex: numbers.Complex}


def is_type(kind: object) -> bool:
    """Whether `kind` can stand in a schema."""
    if kind is None or isinstance(kind, type | Array) or get_origin(kind) is not None:
        return True
    return type(kind).__module__ in ("typing", "typing_extensions")


def alternatives(kind: Any) -> tuple[type | Array, ...]:
    """The classes and `Array`s that a type allows, with `object` for whatever cannot be told at run time."""
    origin = get_origin(kind)
    if is_alias(origin or kind):  # As NumPy's NDArray is.
        return alternatives(value_of_alias(origin or kind))
    if origin is Annotated:
        return tuple(a for a in kind.__metadata__ if isinstance(a, Array)) or alternatives(kind.__origin__)
    if origin in (typing.Union, types.UnionType):
        return tuple(option for member in get_args(kind) for option in alternatives(member))
    if origin is Literal:
        return tuple(type(value) for value in get_args(kind))
    if isinstance(kind, typing.NewType):
        return alternatives(kind.__supertype__)
    if typing.is_typeddict(kind):
        return (dict,)
    kind = origin or (types.NoneType if kind is None else kind)
    if isinstance(kind, Array) or kind is Array:
        return (Array() if kind is Array else kind,)
    if not isinstance(kind, type) or kind.__module__ == "typing":  # Any, and IO, of which no real file is an instance.
        return (object,)
    only_static = getattr(kind, "_is_protocol", False) and not getattr(kind, "_is_runtime_protocol", False)
    return (object if only_static else kind,)


def fits(value: object, options: tuple[type | Array, ...]) -> bool:
    """Whether `value` is one of the `alternatives` of a type. An int is a float, and NumPy's scalars count."""
    for option in options:
        if isinstance(option, Array):
            if option.describes(value):
                return True
        elif isinstance(value, _NUMBERS.get(option, option)) or (option is bool and _is_numpy(type(value), "bool_")):
            return True
    return False


def clashes(given: Any, wanted: Any) -> bool:
    """Whether no value of type `given` can be a `wanted`. In doubt, it does not clash.

    >>> clashes(str, int), clashes(int, float), clashes(str | None, str), clashes(Any, str)
    (True, False, False, False)
    """
    return all(_disjoint(a, b) for a in alternatives(given) for b in alternatives(wanted))


def _disjoint(a: type | Array, b: type | Array) -> bool:
    if isinstance(a, Array) and isinstance(b, Array):
        return not a.allows(b.dtype, b.shape)
    one, other = (sys.modules["numpy"].ndarray if isinstance(kind, Array) else kind for kind in (a, b))
    if isinstance(one, abc.ABCMeta) or isinstance(other, abc.ABCMeta):
        return False
    if all(issubclass(kind, numbers.Number) or _is_numpy(kind, "generic") for kind in (one, other)):
        return False
    if issubclass(one, other) or issubclass(other, one) or {one, other} <= {bytes, bytearray, memoryview}:
        return False
    # Two of the user's own classes may well have a common subclass.
    return any(kind.__module__ in ("builtins", "numpy") for kind in (one, other))


def _is_numpy(kind: type, name: str) -> bool:
    return "numpy" in sys.modules and issubclass(kind, getattr(sys.modules["numpy"], name))


def type_name(kind: Any) -> str:
    """A type as a person would write it."""
    if isinstance(kind, type):
        return kind.__name__
    return repr(kind).replace("typing.", "").replace("collections.abc.", "")
