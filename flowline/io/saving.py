"""Keeps the rows of an incomplete run out of every data source, the user's own included."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, TypeVar

from flowline.io.errors import located
from flowline.io.records import stop
from flowline.model.annotations import signature
from flowline.model.run_group import end_saved_rows, saving

Method = TypeVar("Method", bound=Callable[..., Any])


def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `save` or `append`, to check the data, name the place in errors and end a pipeline's run however it ends.

    A data source commits once its rows have ended, and that is where the rows of an incomplete run raise.
    """
    parameters = list(signature(method).parameters)[1:2]

    @wraps(method)
    def guard(node: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if not arguments and parameters and parameters[0] in keywords:
            arguments = (keywords.pop(parameters[0]),)
        if not arguments:
            return method(node, **keywords)
        data, *others = arguments
        try:
            with located(node.place), saving(data):
                node._check_saving()
                return method(node, checked_at_end(data), *others, **keywords)
        finally:
            stop(data)

    return guards_itself(guard)


def guards_itself(method: Method) -> Method:
    """Mark a method that `IO` need not wrap."""
    vars(method)["is_guarded"] = True
    return method


def checked_at_end(data: Any) -> Any:
    """A stream checks itself. A generator or a `map` may hide one, and has no other methods that `save` could miss."""
    if not (isinstance(data, Iterator) and type(data).__module__ in ("builtins", "itertools")):
        return data

    def rows() -> Iterator[Any]:
        row = no_row = object()
        for row in data:  # `yield from` would close the caller's generator along with this one.
            yield row
        end_saved_rows(has_rows=row is not no_row)

    return rows()
