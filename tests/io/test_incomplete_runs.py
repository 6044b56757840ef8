"""No node, the user's own included, keeps the rows of a run that did not give them all."""

from contextlib import suppress
from itertools import chain, islice

import pytest

from flowline import IncompleteError, pipe
from flowline.io import (
    CSV,
    IO,
    JSON,
    SQL,
    YAML,
    Excel,
    Generic,
    JSONLines,
    NumPy,
    Parquet,
    Pickle,
    Text,
    Value,
    data_node,
)
from flowline.model.run_group import RunGroup


class Shelf(IO):
    place = "shelf"

    def __init__(self):
        vars(self)["held"] = []

    def load(self):
        return list(self.held)

    def save(self, items):
        self.held[:] = list(items)

    def append(self, items):
        self.held.extend(list(items))


def generic():
    shelf = []
    return Generic(read=shelf.copy, write=lambda rows: shelf.__setitem__(slice(None), list(rows)))


NODES = {
    "Text": lambda: Text("t", lines=True),
    "SQL": lambda: SQL("t.db", table="t", exposed_type="values"),
    "URL": lambda: JSONLines(f"memory://{id(object())}.jsonl"),
    "Generic": generic,
    **{kind.__name__: kind for kind in (Shelf, Value)},
    **{kind.__name__: lambda kind=kind: kind("t") for kind in (JSON, JSONLines, YAML, NumPy, Pickle)},
    **{kind.__name__: lambda kind=kind: kind("t", exposed_type="values") for kind in (CSV, Excel, Parquet)},
}
APPENDING = "Text", "SQL", "URL", "Shelf", "JSONLines", "CSV", "Excel", "Parquet"
words = pipe.input("n").map("n", "word", {1: "one", 2: "two"}.__getitem__, on_error="skip").output("word")


def every_row_fails():
    return words.stream([8, 9])


def hidden_in_a_generator():
    return (word for word in every_row_fails())


def closed():
    stream = words.stream([1, 2])
    next(iter(stream))
    stream.close()
    return stream


def failed():
    stream = words.stream(1 // n for n in (1, 0))
    with suppress(ZeroDivisionError):
        list(stream)
    return stream


@pytest.mark.parametrize("rows", [every_row_fails, hidden_in_a_generator, closed, failed])
@pytest.mark.parametrize(("kind", "method"), [(k, "save") for k in NODES] + [(k, "append") for k in APPENDING])
def test_the_old_data_stays(kind, method, rows):
    (node := NODES[kind]()).save(words.stream([1, 9, 2]))
    before = list(node.load())
    with pytest.raises(IncompleteError):
        getattr(node, method)(rows())
    assert (len(before), list(node.load())) == (2, before)


def test_a_stream_inside_a_document_counts_too():
    JSON("t").save({"words": ["old"]})
    with pytest.raises(IncompleteError):
        JSON("t").save({"words": every_row_fails()})
    assert JSON("t").load() == {"words": ["old"]}


@pytest.mark.parametrize("kind", ["JSON", "CSV", "Value"])
def test_work_that_was_cancelled_commits_nothing(kind):
    def cancelling():
        yield "new"
        work.cancel()

    (node := NODES[kind]()).save(["old"])
    with RunGroup() as work, pytest.raises(IncompleteError):
        node.save(cancelling())
    assert node.load() == ["old"]


def test_a_users_method_keeps_its_arguments_its_result_and_the_type_of_its_data():
    class Keeps:
        def save(self, frame=None, *, mode="w"):
            """Returns what it got."""
            return frame, mode

    @data_node
    class Mine(Keeps, IO):
        place, load = "mine", list

    with open(__file__) as file:
        assert Mine().save(file) == Mine().save(frame=file) == (file, "w")
    assert (Mine().save(mode="a"), Mine.save.__doc__, Mine().is_writable()) == ((None, "a"), Keeps.save.__doc__, True)


def test_a_stream_over_one_that_is_used_up_replaces_nothing():
    p, saved = pipe.input("n").output("n"), JSONLines("numbers.jsonl")
    first = p.stream([1, 2])
    saved.save(p.stream(first))
    with pytest.raises(IncompleteError, match="read to its end already"):
        saved.save(p.stream(p.stream(first)))
    assert saved.load() == [{"n": 1}, {"n": 2}]


def passing_on(rows):
    yield from rows


class Counting:
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return passing_on(self.rows)


AROUND = {
    "a generator": passing_on,
    "an expression": lambda rows: (row for row in rows),
    "a map": lambda rows: map(abs, rows),
    "an object": Counting,
    "a pipeline over a generator": lambda rows: pipe.input("n").output("n").stream(passing_on(rows), prefetch=2),
}


@pytest.mark.parametrize("around", AROUND)
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_a_used_up_stream_replaces_nothing_whatever_is_around_it(around, name):
    saved = {"a.csv": CSV, "a.jsonl": JSONLines, "a.parquet": Parquet}[name](name, exposed_type="records")
    stream = pipe.input("n").output("n").stream([1, 2])
    made_early = AROUND[around](stream)
    saved.save(stream)
    for rows in made_early, AROUND[around](stream):
        with pytest.raises(IncompleteError, match="read to its end already"):
            saved.save(rows)
    assert saved.load() == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize("saved", [lambda: JSONLines("a.jsonl"), Value])
def test_a_used_up_generator_replaces_nothing(saved):
    saved, rows = saved(), passing_on([1, 2])
    saved.save(rows)
    with pytest.raises(IncompleteError, match="read to its end already"):
        saved.save(rows)
    assert saved.load() == [1, 2]
    saved.save(passing_on([]))
    assert saved.load() == []


@pytest.mark.parametrize("saved", [lambda: JSONLines("a.jsonl"), Value])
def test_a_look_at_the_first_rows_may_reach_the_end_of_a_stream(saved):
    saved, stream = saved(), pipe.input("n").output("n").stream([1, 2])
    saved.save(chain(list(islice(stream, 5)), stream))
    assert saved.load() == [1, 2]
    empty = pipe.input("n").output("n").stream([])
    saved.save(chain(empty, empty))
    assert saved.load() == []
