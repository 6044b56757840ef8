"""Reads a step's function: what it can be called with, the types that it states, and how it is to be called."""

from __future__ import annotations

import collections.abc
import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any, get_args, get_origin

from flowline.errors import SchemaError
from flowline.model.annotations import signature
from flowline.model.preview import counted

_ITERABLES = (
    list, set, frozenset, collections.deque, collections.abc.Iterable, collections.abc.Iterator,
    collections.abc.Generator, collections.abc.Sequence, collections.abc.Collection, collections.abc.AsyncIterable,
    collections.abc.AsyncIterator, collections.abc.AsyncGenerator,
)  # fmt: skip


def _without_partials(func: Any) -> Any:
    while isinstance(func, functools.partial):
        func = func.func
    return func


def _is_decorated(func: Any) -> bool:
    """Whether a wrapper may change what goes into and comes out of the function whose signature it shows."""
    func = _without_partials(func)
    return any(hasattr(f, "__wrapped__") for f in (func, body(func))) and not hasattr(func, "cache_info")


def body(func: Any) -> Any:
    """The function that runs when `func` is called."""
    func = _without_partials(func)
    return func if inspect.isroutine(func) or isinstance(func, type) else type(func).__call__


def default_name(func: Any) -> str:
    func = _without_partials(func)
    name = getattr(func, "__name__", None)
    return name if isinstance(name, str) else type(func).__name__


def is_async(func: Any) -> bool:
    """Whether `func` is declared with `async def`. Any other function's coroutine is noticed when it is returned."""
    tests = (inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    return any(test(candidate) for candidate in (func, body(func)) for test in tests)


def signature_types(func: Callable[..., Any], count: int, who: str) -> tuple[list[Any], Any]:
    """The annotations of the `count` parameters that `func` will be given, and of its result."""
    try:
        declared = signature(func)
    except (TypeError, ValueError):
        return [Any] * count, Any
    try:
        bound = declared.bind(*range(count))
    except TypeError as error:
        # A decorator may supply or drop arguments, whatever the function inside it takes.
        if _is_decorated(func) and _takes(func, count):
            return [Any] * count, Any
        bare = inspect.Signature([each.replace(annotation=each.empty) for each in declared.parameters.values()])
        raise SchemaError(
            f"{who} passes {counted(count, 'argument')}, which {default_name(func)}{bare} cannot take: {error}."
        ) from None
    if _is_decorated(func):
        return [Any] * count, Any
    names = getattr(body(inspect.unwrap(_without_partials(func))), "__globals__", {})
    parameters = []
    for name, given in bound.arguments.items():
        kind = _resolve(declared.parameters[name].annotation, names)
        parameters += [kind] * (len(given) if isinstance(given, tuple) else 1)
    # A class's signature is that of its __init__.
    return parameters, Any if isinstance(body(func), type) else _resolve(declared.return_annotation, names)


def _takes(func: Callable[..., Any], count: int) -> bool:
    try:
        signature(func, follow_wrapped=False).bind(*range(count))
    except TypeError:
        return False
    except ValueError:
        pass
    return True


def _resolve(annotation: Any, names: dict[str, Any]) -> Any:
    if annotation is inspect.Parameter.empty:
        return Any
    try:
        holder = type("Holder", (), {"__annotations__": {"value": annotation}})
        kind = typing.get_type_hints(holder, names, {}, include_extras=True)["value"]
    except Exception:
        return Any  # Such as a name that is imported only for type checkers.
    return Any if isinstance(kind, typing.TypeVar) else kind


def item_type(kind: Any) -> Any:
    """The type of the items of an iterable type."""
    origin, args = get_origin(kind), get_args(kind)
    if args and (origin in _ITERABLES or (origin is tuple and args[1:] == (...,))):
        return Any if isinstance(args[0], typing.TypeVar) else args[0]
    return Any


def column_types(kind: Any, count: int) -> list[Any]:
    """The types of the `count` output columns of a row of type `kind`."""
    args = get_args(kind)
    if count == 1:
        return [kind]
    if get_origin(kind) is tuple and len(args) == count and ... not in args:
        return list(args)
    return [item_type(kind)] * count


def listed(func: Callable[..., Any], *args: Any, **keywords: Any) -> list[Any]:
    """Calls a generator function for `map`."""
    return list(func(*args, **keywords))


def with_iterators(func: Callable[..., Any], *lists: list[Any], **keywords: Any) -> Any:
    """Calls the function of a `reduce`, which gets iterators even where its rows had to wait in lists."""
    return func(*map(iter, lists), **keywords)
