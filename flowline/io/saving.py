"""Keeps the rows of an incomplete run out of every data source, the user's own included."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, TypeVar

from flowline.io.errors import located
from flowline.io.records import stop
from flowline.model.annotations import signature
from flowline.model.run_group import RunGroup, saving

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
            with located(node.place), saving(data), RunGroup(adopts=False) as runs:
                node._check_saving()
                return method(node, _checked_at_end(data, runs), *others, **keywords)
        finally:
            stop(data)

    return guards_itself(guard)


def guards_itself(method: Method) -> Method:
    """Mark a method that `IO` need not wrap."""
    vars(method)["is_guarded"] = True
    return method


def _checked_at_end(data: Any, runs: RunGroup) -> Any:
    """A stream checks itself. A generator or a `map` may hide one, and has no other methods that `save` could miss."""
    if not (isinstance(data, Iterator) and type(data).__module__ in ("builtins", "itertools")):
        return data

    def rows() -> Iterator[Any]:
        for row in data:  # noqa: UP028 (`yield from` would close the caller's generator along with this one.)
            yield row
        runs.raise_if_incomplete()

    return rows()
