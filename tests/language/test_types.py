"""Declared types, annotations and `Array`."""

import functools
import io
import os
import pickle
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Annotated, Any, Literal, NewType, Protocol, TypedDict, TypeVar

import numpy as np
import numpy.typing as npt
import pytest

from flowline import EMPTY, Array, SchemaError, pipe
from tests.language.support import same, siblings

anything = pipe.input("a")
T = TypeVar("T")


class Reader(Protocol):
    def read(self): ...


class Record(TypedDict):
    id: int


def annotated(takes=Any, gives=Any):
    def func(value):
        return value

    func.__annotations__ = {"value": takes, "return": gives}
    return func


def test_a_type_is_declared_else_annotated_else_any():
    text = annotated(gives=str)
    p = pipe.input("a", b=int).map("a", {"c": bytes}, text).map("a", "d", text).map("a", "e", same)
    assert p.output("c").input_schema == {"a": Any, "b": int}
    assert p.output("b", "c", "d", "e").output_schema == {"b": int, "c": bytes, "d": str, "e": Any}


@pytest.mark.parametrize(
    ("verb", "gives", "expected"),
    [
        ("map", tuple[int, str], [int, str]),
        ("map", tuple[int, str], [tuple[int, str]]),
        ("map", list[int], [int, int]),
        ("map", "np.ndarray", [np.ndarray]),
        ("map", "OnlyForTypeCheckers", [Any]),
        ("map", T, [Any]),
        ("flat_map", Iterator[str], [str]),
        ("flat_map", list[tuple[int, str]], [int, str]),
        ("flat_map", str, [Any]),
        ("reduce", float, [float]),
    ],
)
def test_annotations_give_each_output_column_its_type(verb, gives, expected):
    names = ["x", "y"][: len(expected)]
    p = getattr(anything, verb)("a", names, annotated(gives=gives)).output(*names)
    assert list(p.output_schema.values()) == expected


def test_a_mapped_generator_function_gives_a_list_of_its_items():
    def words(text) -> Iterator[str]:
        yield from text.split()

    assert anything.map("a", "b", words).output("b").output_schema == {"b": list[str]}


def test_a_cached_function_keeps_its_annotations():
    p = anything.map("a", "b", functools.cache(annotated(gives="np.ndarray"))).output("b")
    assert p.output_schema == {"b": np.ndarray}


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (str, np.ndarray),
        (str, int),
        (Path, str),
        (str | None, int),
        (str, Array()),
        (Array("uint8"), Array("float32")),
        (Array(shape=(3, None)), Array(shape=(4, None))),
        (Array(shape=(3,)), Annotated[np.ndarray, Array(shape=(3, 3))]),
    ],
)
def test_an_input_that_cannot_fit_is_refused_when_built(given, wanted):
    with pytest.raises(SchemaError, match="column 'a' holds"):
        pipe.input(a=given).map("a", "b", annotated(wanted))


def test_a_windows_annotation_describes_a_list_of_the_column():
    assert pipe.input(a=int).window("a", "b", 1, 1, annotated(list[int])).output("b")(1).get() == [[1]]
    with pytest.raises(SchemaError, match="column 'a' holds str"):
        pipe.input(a=str).window("a", "b", 1, 1, annotated(list[int]))


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (Any, int),
        (int, float),
        (np.float32, float),
        (bytearray, bytes),
        (object, str),
        (str | None, str),
        (str, Sequence[str]),
        (np.ndarray, Iterable[float]),
        (list[float], npt.ArrayLike),
        (Path, str | os.PathLike),
        (io.BytesIO, IO[bytes]),
        (io.BytesIO, Reader),
        (dict, Record),
        (str, Literal["a"]),
        (int, NewType("Id", int)),
        (str, T),
        (np.ndarray, Array("uint8")),
        (np.ndarray, Array),
        (Array("uint8", (None, 3)), Array(shape=(5, None))),
        (Array("float32"), npt.NDArray[np.float32]),
    ],
)
def test_anything_doubtful_passes_and_annotations_are_not_checked(given, wanted):
    p = anything.map("a", "b", annotated(gives=given)).map("b", "c", annotated(wanted)).output("c")
    assert p(...).get() == [...]


def test_a_decorator_may_change_what_a_function_takes():
    def parsing(func):
        return functools.wraps(func)(lambda text: func(int(text)))

    dispatching = functools.singledispatch(annotated(int))
    dispatching.register(str, int)
    for func in (parsing(annotated(int)), functools.partial(parsing(annotated(int))), dispatching):
        assert pipe.input(a=str).map("a", "b", func).output("b")("5").get() == [5]


DECLARING = {
    "input": lambda typed: pipe.input(typed),
    "map's input": lambda typed: anything.map(typed, "b", same),
    "map's output": lambda typed: anything.map("a", typed, same),
    "flat_map's output": lambda typed: anything.flat_map("a", typed, lambda a: [a]),
    "filter's input": lambda typed: anything.filter(typed, "a", "a", bool),
    "filter's output": lambda typed: anything.filter("a", typed, "a", bool),
    "filter's columns": lambda typed: anything.filter("a", "a", typed, bool),
    "window's input": lambda typed: anything.window(typed, "b", 9, 9, list),
    "window's output": lambda typed: anything.window("a", typed, 1, 1, max),
    "reduce's input": lambda typed: anything.reduce(typed, "b", list),
}


@pytest.mark.parametrize("place", DECLARING)
def test_a_declared_type_is_checked_on_every_row(place):
    p = DECLARING[place]({"a": int}).output("a")
    assert list(p.stream([1, 2])) == [1, 2]
    with pytest.raises(SchemaError, match="'a' as int, but got str: 'three'") as caught:
        list(p.stream([1, 2, "three"]))
    assert "input row 2" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (int, np.int64(1), 1.0),
        (float, 1, "1"),
        (float, np.float32(1), None),
        (bool, np.True_, 1),
        (str | None, None, b""),
        (list[int], [1], (1,)),
        (Record, {"id": 1}, []),
        (Array, np.zeros(1), [0]),
        (Array("float32"), np.zeros(1, "float32"), np.zeros(1)),
        (Array("float32") | None, None, np.zeros(1)),
        (None | Array("float32"), np.zeros(1, "float32"), 0),
        (Array(shape=(3, None)), np.zeros((3, 0)), np.zeros(3)),
        (Array(shape=()), np.array(1), np.zeros(1)),
        (Array(str), np.array(["text"]), np.array([b"text"])),
        (Array("datetime64"), np.zeros(1, "datetime64[s]"), np.zeros(1, "timedelta64[s]")),
    ],
)
def test_what_fits_a_declared_type(kind, good, bad):
    p = pipe.input(a=kind).output("a")
    assert p(good)[0] is good
    with pytest.raises(SchemaError, match="declares column 'a'"):
        p(bad)


def test_empty_fits_any_declared_type():
    p = siblings.map({"x": int, "y": int}, "z", lambda x, y: y is EMPTY, on_empty="pass").output("z", {"y": int})
    assert p([1], []).get() == [True, EMPTY]


def test_an_array_type_is_a_value():
    kind = Array("float32", (3, None))
    assert {kind, Array(np.float32, [np.int64(3), None]), pickle.loads(pickle.dumps(kind))} == {kind}
    assert repr(kind) == "Array('float32', (3, None))"


@pytest.mark.parametrize("args", [("floot",), ((3, None),), ("uint8", 3), ("uint8", (-1, 3)), ("uint8", ("n",))])
def test_a_malformed_array_type_is_refused(args):
    with pytest.raises(SchemaError, match="Array"):
        Array(*args)


def test_a_type_alias_is_checked_as_what_it_stands_for():
    from typing_extensions import TypeAliasType

    p = pipe.input(n=TypeAliasType("Number", int | float)).output("n")
    assert list(p(1.5)) == [1.5]
    with pytest.raises(SchemaError, match="but got str"):
        p("1")
