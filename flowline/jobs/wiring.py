"""`node`: ties a function to the data sources that it reads and writes."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import FunctionType, ModuleType
from typing import Any, TypeVar, overload

from flowline.io import IO
from flowline.io.errors import brief
from flowline.jobs.annotations import check_annotations, item_takers
from flowline.jobs.pickling import name_by_line, name_by_recipe
from flowline.model.annotations import copy_function
from flowline.model.callables import default_name

F = TypeVar("F", bound=Callable[..., Any])
DataNodes = IO | Sequence[IO] | None
WIRING = "__flowline_node__"


@dataclass(eq=False, slots=True)
class Wiring:
    name: str
    face: Callable[..., Any]  # What `node` returned.
    func: Callable[..., Any]  # What does the work, in the form that pickles best.
    inputs: tuple[IO, ...]
    outputs: tuple[IO, ...]
    depends_on: tuple[IO, ...]
    skippable: bool
    takes: Mapping[int, str]  # As `item_takers` gives it.


@overload
def node(
    func: F,
    /,
    *,
    inputs: DataNodes = None,
    outputs: DataNodes = None,
    skippable: bool = False,
    name: str | None = None,
    depends_on: DataNodes = None,
) -> F: ...
@overload
def node(
    *,
    inputs: DataNodes = None,
    outputs: DataNodes = None,
    skippable: bool = False,
    name: str | None = None,
    depends_on: DataNodes = None,
) -> Callable[[F], F]: ...
def node(
    func: Any = None,
    /,
    *,
    inputs: DataNodes = None,
    outputs: DataNodes = None,
    skippable: bool = False,
    name: str | None = None,
    depends_on: DataNodes = None,
) -> Any:
    """Return a function that does what `func` does, and that `run` calls with the data of `inputs`.

    Its result is saved to `outputs`: as it is for one, and by position for several. A `skippable` node
    runs only if something has changed. `depends_on` are inputs that are neither loaded nor passed.

    >>> from flowline import run
    >>> from flowline.io import Text, Value
    >>> @node(inputs=Value("Ann"), outputs=Text("greeting.txt"))
    ... def greet(name):
    ...     return f"Hello, {name}!"
    >>> greet("Bob")
    'Hello, Bob!'
    >>> run(greet)[Text("greeting.txt")]
    'Hello, Ann!'
    """
    reads, writes = _data_nodes(inputs, "inputs"), _data_nodes(outputs, "outputs")
    watched = _data_nodes(depends_on, "depends_on")
    if name is not None and not (isinstance(name, str) and name):
        raise TypeError(f"A node's name is a str that is not empty, not {name!r}.")
    for output in writes:
        if not output.is_writable():
            raise TypeError(f"{output!r} is read-only, so it cannot be a node's output.")
    caller = sys._getframe(1)
    namespace, line, is_at_import = caller.f_globals, caller.f_lineno, caller.f_code.co_name == "<module>"

    def wire(func: Any) -> Any:
        if not callable(func):
            hint = " Data sources go in inputs= and outputs=." if isinstance(func, IO | list | tuple) else ""
            raise TypeError(f"node needs a function, not {brief(func)}.{hint}")
        title = name or default_name(func)
        if reads or writes:  # A bare node may be there only to be called. It is checked if it is run.
            check_annotations(func, reads, writes, f"Node {title!r}")
        face = _wired(*(arguments := (func, title, bool(skippable), (reads, writes, watched))))
        if isinstance(func, FunctionType) and not _is_importable(func):  # The node takes its place, and its name.
            getattr(face, WIRING).func = face
        elif is_at_import:
            name_by_line(face, namespace, line)
        else:
            name_by_recipe(face, namespace, (_wired, arguments))
        return face

    return wire if func is None else wire(func)


def _wired(func: Any, name: str, skippable: bool, data: tuple[tuple[IO, ...], ...] | None) -> Any:
    face = copy_function(func) if isinstance(func, FunctionType) else _wrap(func)
    vars(face).pop(WIRING, None)  # `func` may be a node itself.
    if data is not None:
        inputs, outputs, depends_on = data
        takes = item_takers(func, len(inputs))
        setattr(face, WIRING, Wiring(name, face, func, inputs, outputs, depends_on, skippable, takes))
    return face


def wirings_of(given: Iterable[Any]) -> list[Wiring]:
    """The nodes among functions, modules and lists of them, each once, in the order given."""
    found = []
    for func in dict.fromkeys(_functions(given)):
        wiring: Wiring = getattr(func, WIRING)
        if func is not wiring.face:  # A decorator above `@node` has copied the attribute, and must be called too.
            wiring = replace(wiring, face=func, func=func)
        found.append(wiring)
    return found


def _functions(given: Iterable[Any]) -> Iterator[Any]:
    for item in given:
        if hasattr(item, WIRING):
            yield item
        elif isinstance(item, list | tuple):
            yield from _functions(item)
        elif isinstance(item, ModuleType):
            if not (nodes := [v for v in vars(item).values() if callable(v) and WIRING in getattr(v, "__dict__", ())]):
                raise TypeError(f"The module {item.__name__} has no nodes.")
            yield from nodes
        else:
            hint = " Use what node(function, inputs=..., outputs=...) returns." if callable(item) else ""
            raise TypeError(f"A job is made of nodes and modules, but got {brief(item)}.{hint}")


def _data_nodes(given: Any, keyword: str) -> tuple[IO, ...]:
    found = () if given is None else tuple(given) if isinstance(given, list | tuple) else (given,)
    for item in found:
        if not isinstance(item, IO):
            raise TypeError(
                f"{keyword}= takes a data source or a list of them, but got {brief(item)}. "
                "A file needs its format, as in CSV(path), and a constant is Value(x)."
            )
    return found


def _wrap(func: Callable[..., Any]) -> Any:
    @functools.wraps(func, updated=())
    def call(*args: Any, **keywords: Any) -> Any:
        return func(*args, **keywords)

    call.__name__ = default_name(func)
    return call


def _is_importable(func: FunctionType) -> bool:
    found: Any = sys.modules.get(func.__module__)
    for part in func.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is func
