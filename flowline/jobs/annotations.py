"""Holds a node's annotations against its data. What provably cannot fit is refused; in doubt, it fits."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from flowline.errors import SchemaError
from flowline.io import IO, Bytes, Rows, Text
from flowline.io.exposed import Exposed
from flowline.io.records import is_frame
from flowline.model.array import Array
from flowline.model.callables import column_types, item_type, signature_types
from flowline.model.column_types import alternatives, clashes, type_name

# Classes go by their package and name, so that wiring a node imports no table library.
_EXPOSED = {
    "pandas": "pandas.DataFrame",
    "polars": "polars.DataFrame",
    "arrow": "pyarrow.Table",
    "numpy": "numpy.ndarray",
    "records": "builtins.list",
    "values": "builtins.list",
}
_ROWS = "flowline.Rows"
#: A loop over one of these gives its columns, or their names.
_FRAMES = (_EXPOSED["pandas"], _EXPOSED["polars"], _EXPOSED["arrow"])


def check_annotations(func: Callable[..., Any], inputs: Sequence[IO], outputs: Sequence[IO], who: str) -> None:
    parameters, result = signature_types(func, len(inputs), who)
    for wanted, data in zip(parameters, inputs, strict=True):
        if wanted is not Any and (loaded := _loaded(data)) and not _takes(wanted, *loaded):
            gives = loaded[0].removeprefix("builtins.") + ("" if loaded[1] is Any else f"[{type_name(loaded[1])}]")
            raise SchemaError(f"{who} takes {type_name(wanted)}, but {data!r} loads {gives}. {_fix(wanted, data)}")
    if len(outputs) > 1 and _cannot_be(result, len(outputs)):
        raise SchemaError(
            f"{who} has {len(outputs)} outputs, but returns {type_name(result)}. Return a tuple with a value for each."
        )
    for given, data in zip(column_types(result, len(outputs)), outputs, strict=True):
        if fix := _unsavable(given, data):
            raise SchemaError(f"{who} returns {type_name(given)}, which {data!r} cannot save. {fix}")


def item_takers(func: Callable[..., Any], count: int) -> dict[int, str]:
    """By position, "tuple" for a parameter such as `tuple[str, ...]`, and "items" for one such as `Iterable[str]`."""
    wanted = signature_types(func, count, "A node")[0] if count else ()
    return {
        at: "tuple" if set(alternatives(kind)) <= {tuple, NoneType} else "items"
        for at, kind in enumerate(wanted)
        if _items_of(kind) is not Any
    }


def fitted(value: Any, takes: str, data: IO) -> Any:
    """The argument for one of `item_takers`. Only now is the type known of what a `Pickle` or a `Value` holds."""
    if is_frame(value):
        fix = 'Pass exposed_type="values" or "records" to it' if isinstance(data, Exposed) else "Give it one column"
        raise SchemaError(
            f"The node's annotation asks for items, but {data!r} loads a {type(value).__name__}, "
            f"and a loop over that gives its columns. {fix}, or change the annotation."
        )
    return tuple(value) if takes == "tuple" and type(value) is list else value


def _items_of(wanted: Any) -> Any:
    """The type of the items, if it is that of an iterable with such a type, optional or not."""
    if get_origin(wanted) in (Union, UnionType):
        options = [option for option in get_args(wanted) if option is not NoneType]
        wanted = options[0] if len(options) == 1 else Any
    return Any if (items := item_type(wanted)) is object else items


def _loaded(data: IO) -> tuple[str, Any] | None:
    """The class that a data source loads, and the type of its items."""
    if type(data).__module__.partition(".")[0] != "flowline":
        return None
    if isinstance(data, Rows):
        return _ROWS, Any
    if isinstance(data, Exposed):
        is_named = data.exposed_type == "records" and not getattr(data, "_unnamed", True)
        return _EXPOSED[data.exposed_type], dict if is_named else Any
    if isinstance(data, Text):
        return ("builtins.list", str) if data.lines else ("builtins.str", Any)
    return ("builtins.bytes", Any) if isinstance(data, Bytes) else None


def _names(kind: type | Array) -> list[str]:
    if isinstance(kind, Array):
        return ["numpy.ndarray"]
    return [f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in kind.__mro__]


def _takes(wanted: Any, loaded: str, items: Any) -> bool:
    def allows(option: type | Array) -> bool:
        if option is object or loaded in _names(option):
            return True
        if option in (Sequence, MutableSequence):
            return loaded.startswith("builtins.")
        if option is tuple:
            return loaded == "builtins.list" and _items_of(wanted) is not Any
        return isinstance(option, ABCMeta) and option not in (Mapping, MutableMapping)

    if loaded in _FRAMES and _items_of(wanted) is not Any:
        return False
    return any(map(allows, alternatives(wanted))) and not clashes(items, _items_of(wanted))


def _fix(wanted: Any, data: IO) -> str:
    if isinstance(data, Rows):
        return "Annotate it as Iterable, or leave out .rows()."
    names = {name for option in alternatives(wanted) for name in _names(option)}
    wants_list = bool(names & {"builtins.list", "collections.Sequence"}) or _items_of(wanted) is not Any
    option = None
    if isinstance(data, Exposed):
        option = next((f'exposed_type="{key}"' for key, name in _EXPOSED.items() if name in names), None)
        if wants_list:
            option = f'exposed_type="{"values" if clashes(dict, _items_of(wanted)) else "records"}"'
    elif isinstance(data, Text) and ("builtins.str" in names if data.lines else wants_list):
        option = f"lines={not data.lines}"
    return f"Pass {option} to the data source, or change the annotation." if option else "Change the annotation."


def _cannot_be(result: Any, count: int) -> bool:
    if get_origin(result) is tuple and (args := get_args(result)) and ... not in args:
        return len(args) != count and not any("*" in str(arg) or "Unpack" in str(arg) for arg in args)
    return all(option in (dict, set, str, bytes, int, float, bool, type(None)) for option in alternatives(result))


def _unsavable(given: Any, data: IO) -> str | None:
    """How to mend it, if the data source can save no value of this type."""
    if type(data) is Text and not data.lines and clashes(given, str):
        return "Return a str, or pass lines=True for a list of lines."
    if type(data) is Text and data.lines and alternatives(given) == (str,):
        return "Return a list of lines, or leave out lines=True."
    if type(data) is Bytes and clashes(given, bytes):
        return "Return bytes, or use Text, JSON or Pickle."
    is_scalar = all(option in (str, bytes, int, float, bool, type(None)) for option in alternatives(given))
    if is_scalar and isinstance(data, Exposed) and _loaded(data):
        return "Return rows, such as a list or a table, or use JSON for a single value."
    return None
