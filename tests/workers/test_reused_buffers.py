"""Code that fills one buffer or object again and again gives the serial rows."""

import asyncio
import io
import threading
from collections import OrderedDict, deque, namedtuple
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from flowline import Operator, pipe
from tests.workers.support import awaited

Pair = namedtuple("Pair", ["samples", "label"])
COUNT = 60


@dataclass
class Record:
    samples: object


class Slotted:
    __slots__ = ("samples",)

    def __init__(self, samples):
        self.samples = samples


#: Each puts an array into something, and finds it there again.
HOLDERS = {
    "bare": (lambda a: a, lambda held: held),
    "view": (lambda a: a[:1], lambda held: held),
    "memoryview": (memoryview, lambda held: held),
    "named tuple": (lambda a: Pair(a, "x"), lambda held: held.samples),
    "deep": (lambda a: {"a": [OrderedDict(b=(deque([a]),))]}, lambda held: held["a"][0]["b"][0][0]),
    "long": (lambda a: [*range(99), a], lambda held: held[-1]),
    "dataclass": (Record, lambda held: held.samples),
    "namespace": (lambda a: SimpleNamespace(samples=a), lambda held: held.samples),
    "slots": (Slotted, lambda held: held.samples),
}


class Reader(Operator):
    thread_safe = True

    def __init__(self, find):
        self._find = find

    def __call__(self, held):
        return int(self._find(held)[0])


def filler(hold, ring=1):
    buffers = [np.zeros(2, int) for _ in range(ring)]
    held = [*map(hold, buffers)]

    def fill(n):
        buffers[n % ring][:] = n
        return held[n % ring]

    return fill


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("maker", ["source", "map", "flat_map", "lazy workers", "skipping"])
def test_before_default_threads(maker, holder):
    hold, find = HOLDERS[holder]
    fill, start, rows = filler(hold, ring=2), pipe.input("n"), [COUNT]
    options = {"lazy workers": {"workers": 2}, "skipping": {"on_error": "skip"}}.get(maker, {})
    if options and holder == "slots":
        pytest.skip("an object that is equal only to itself is not copied where it only passes by")
    if maker == "source":
        chain, rows = pipe.input("held"), map(fill, range(COUNT))
    elif maker == "map":
        chain, rows = start.map("n", "held", fill), range(COUNT)
    else:
        chain = start.flat_map("n", "held", lambda count: (fill(n) for n in range(count)), **options)
    assert list(chain.map("held", "m", Reader(find)).output("m").stream(rows)) == list(range(COUNT))


@pytest.mark.parametrize("holder", [name for name in HOLDERS if name != "slots"])
@pytest.mark.parametrize("maker", ["source", "map", "flat_map"])
@pytest.mark.parametrize("way", ["workers", "batches", "shared batches", "prefetch", "live"])
def test_before_threads_batches_and_reading_ahead(way, maker, holder):
    hold, find = HOLDERS[holder]
    buffer = np.zeros(2, int)

    def fill(n):
        buffer[:] = n
        return hold(buffer)  # A new holder, of which only a part is reused.

    def read(held):
        return int(find(held)[0])

    chain, rows = {
        "source": (pipe.input("held"), map(fill, range(COUNT))),
        "map": (pipe.input("n").map("n", "held", fill), range(COUNT)),
        "flat_map": (pipe.input("n").flat_map("n", "held", lambda count: map(fill, range(count))), [COUNT]),
    }[maker]
    if way == "prefetch":
        found = map(read, list(chain.output("held").stream(rows, prefetch=8)))
    elif "batches" in way:
        chain = chain.map("held", "m", lambda batch: [*map(read, batch)], batch_size=8, shared="shared" in way)
        found = chain.output("m").stream(rows)
    else:
        options = {"workers": 3} if way == "workers" else {}
        found = chain.map("held", "m", read, **options).output("m").stream(rows, live=way == "live")
    assert list(found) == list(range(COUNT))


class Predictor(Operator):
    """Writes each result into one tensor, as a model with a fixed output does."""

    def __init__(self):
        self.output = np.zeros((4, 2), int)

    def __call__(self, rows):
        self.output[: np.size(rows)] = np.reshape(rows, (-1, 1))
        return self.output[: len(rows)] if np.ndim(rows) else self.output[0]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "options",
    [{"shared": True}, {"shared": True, "vectorized": True}, {"max_wait": 60}, {"timeout": 60}],
    ids=" ".join,
)
def test_a_batch_may_reuse_its_output_while_earlier_results_wait(options, is_async):
    model = awaited(Predictor()) if is_async else Predictor()
    with pipe.input("n").map("n", "m", model, batch_size=4, **options).output("m") as p:
        assert [int(row[0]) for row in list(p.stream(range(COUNT)))] == list(range(COUNT))


@pytest.mark.parametrize("options", [{}, {"batch_size": 4}], ids=["rows", "batches"])
def test_so_may_an_operator_whose_workers_take_turns(options):
    p = pipe.input("n").map("n", "m", Predictor(), workers=2, **options).output("m")
    assert [int(row[0]) for row in list(p.stream(range(COUNT)))] == list(range(COUNT))


@pytest.mark.parametrize("holder", [name for name in HOLDERS if name != "slots"])
def test_no_caller_of_a_shared_step_gets_a_later_callers_result(holder):
    hold, find = HOLDERS[holder]
    buffers = [np.zeros(2, int) for _ in range(4)]
    results = [*map(hold, buffers)]

    def model(rows):
        for buffer, row in zip(buffers, rows, strict=True):
            buffer[:] = row
        return results

    async def main():
        return await asyncio.gather(*map(p.acall, range(COUNT)))

    with pipe.input("n").map("n", "m", model, batch_size=4, shared=True, max_wait=60).output("m") as p:
        assert [int(find(result[0])[0]) for result in asyncio.run(main())] == list(range(COUNT))


def test_the_new_array_of_a_shared_batch_is_not_copied():
    def model(rows):
        vectors = np.zeros((len(rows), 2))
        addresses.append(vectors.ctypes.data)
        return vectors

    addresses = []
    with pipe.input("n").map("n", "m", model, batch_size=4, shared=True).output("m") as p:
        assert [p(0)[0].ctypes.data] == addresses


def test_an_async_source_may_reuse_its_buffer():
    async def source():
        for held in map(filler(lambda a: a), range(COUNT)):
            yield held

    async def main():
        return [n async for n in pipe.input("a").map("a", "n", lambda a: int(a[0])).output("n").astream(source())]

    assert asyncio.run(main()) == list(range(COUNT))


def test_a_new_array_and_an_object_for_given_workers_are_not_copied():
    def make(_):
        array = np.zeros(4)
        addresses.append(array.ctypes.data)
        return {"view": array[:2]}

    addresses, client = [], Slotted([])
    chain = pipe.input("n").map("n", "row", make).map("n", "client", lambda _: client)
    p = chain.map("client", "is_same", lambda given: given is client, workers=2).output("row", "is_same")
    rows = list(p.stream(range(9), prefetch=2))
    assert [(row["view"].ctypes.data, is_same) for row, is_same in rows] == [(address, True) for address in addresses]


@dataclass(frozen=True, slots=True)
class Guarded:
    samples: object
    lock: object


class Keyed:
    def __init__(self, samples):
        self.samples = samples

    def __hash__(self):
        return 1


@pytest.mark.parametrize(
    ("hold", "find"),
    [
        (lambda a: Guarded(a, threading.Lock()), lambda held: held.samples),
        (lambda a: SimpleNamespace(samples=a, lock=threading.Lock()), lambda held: held.samples),
        (lambda a: MappingProxyType({"samples": a}), lambda held: held["samples"]),
        (lambda a: a.view([("n", int)])[0], lambda held: held),
        (Keyed, lambda held: held.samples),
    ],
    ids=["dataclass with a lock", "namespace with a lock", "read-only mapping", "record of an array", "hashable"],
)
def test_holders_that_look_fixed_or_cannot_be_copied_whole(hold, find):
    p = pipe.input("held").map("held", "m", Reader(find)).output("m")
    assert list(p.stream(map(filler(hold), range(COUNT)))) == list(range(COUNT))


def test_into_and_out_of_processes(process_pool):
    def fill_all(n):
        buffer[:] = n
        return [hold(buffer) for name, (hold, _) in HOLDERS.items() if name != "memoryview"]

    def read_all(held):
        finders = [find for name, (_, find) in HOLDERS.items() if name != "memoryview"]
        return {int(find(each)[0]) for find, each in zip(finders, held, strict=True)}

    buffer, expected = np.zeros(2, int), [{n} for n in range(400)]
    for executor in ("process", process_pool):
        for there, here in (({"executor": executor, "workers": 1}, {}), ({}, {"executor": executor, "workers": 1})):
            chain = pipe.input("n").map("n", "held", fill_all, **there).map("held", "m", read_all, **here)
            with chain.output("m") as p:
                assert list(p.stream(range(400))) == expected


def test_columns_that_only_pass_by_are_right_too():
    def frames(count):
        picture, file, notes = Image.new("L", (2, 2)), io.BytesIO(), {}
        for n in range(count):
            picture.putpixel((0, 0), n)
            file.seek(0), file.write(bytes([n]))
            notes["n"] = n
            yield [n], picture, file, notes

    chain = pipe.input("count").flat_map("count", ("n", "picture", "file", "notes"), frames)
    rows = chain.map("n", "m", Reader(list)).output("m", "picture", "file", "notes")(COUNT)
    assert [{m, picture.getpixel((0, 0)), *file.getvalue(), notes["n"]} for m, picture, file, notes in rows] == [
        {n} for n in range(COUNT)
    ]


def test_handles_keys_and_the_rows_of_a_list_stay_the_same_objects():
    lock, key, record = threading.Lock(), Slotted(0), {}
    p = pipe.input("n", "other").map("n", "m", Reader(list)).output("other")
    for rows in ([([0], other) for other in (lock, key, record)], (([0], other) for other in (lock, key))):
        assert all(got is given for got, given in zip(p.stream(rows), (lock, key, record), strict=False))
