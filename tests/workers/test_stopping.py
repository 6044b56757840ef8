"""Every way of stopping ends every thread, which a fixture checks, and closes the user's generators."""

import asyncio
import itertools
import queue
import threading

import pytest

from flowline import IncompleteError, pipe
from tests.workers.support import PATIENCE, awaited, eventually, step


def to_the_end(rows):
    assert len(list(rows)) > 100


def by_break(rows):
    with rows:
        for _ in rows:
            break


def by_close(rows):
    next(rows)
    rows.close()
    with pytest.raises(IncompleteError):
        list(rows)


def by_dropping(rows):
    next(rows)


@pytest.mark.parametrize("how", [{}, {"live": True}, {"prefetch": 4}], ids=str)
@pytest.mark.parametrize("options", [{}, {"workers": 3}, {"timeout": PATIENCE}, {"workers": 2, "timeout": 9}], ids=str)
@pytest.mark.parametrize("way", [to_the_end, by_break, by_close, by_dropping, KeyError, KeyboardInterrupt])
def test_stopping_closes_the_generators(way, options, how):
    opened, closed = [], []

    def generate(count):
        generator = numbers(count)
        opened.append(generator)  # So that only closing it can end it.
        return generator

    def numbers(count):
        try:
            yield from range(count)
        finally:
            closed.append(count)

    def check(n):
        if isinstance(way, type):
            raise way
        return n

    p = pipe.input("n").flat_map("n", "m", generate, **options).map("m", "m", check, **options).output("m")
    count = 20 if way is to_the_end else 10**9
    if isinstance(way, type):
        with pytest.raises(way):
            list(p.stream(generate(count), **how))
    else:
        way(p.stream(generate(count), **how))
    assert eventually(lambda: count in closed and not any(g.gi_suspended or g.gi_running for g in opened))


@pytest.mark.parametrize("how", [{"live": True}, {"prefetch": 2, "live": True}], ids=str)
def test_another_thread_can_close_a_stream_that_waits_for_its_source(how):
    items, found = queue.SimpleQueue(), queue.SimpleQueue()
    rows = step(abs, workers=2).stream(iter(items.get, None), **how)

    def read():
        try:
            for row in rows:
                found.put(row)
        except IncompleteError as error:
            found.put(error)

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    items.put(1)
    assert found.get(timeout=PATIENCE) == 1
    assert eventually(lambda: rows._generator.gi_running)
    rows.close()
    reader.join(PATIENCE)
    assert isinstance(found.get_nowait(), IncompleteError)
    items.put(None)


@pytest.mark.parametrize("options", [{"workers": 2}, {"timeout": PATIENCE}, {"executor": "process"}], ids=str)
@pytest.mark.parametrize("wrap", [lambda func: func, awaited])
def test_closing_the_pipeline_fails_its_open_streams_and_skips_nothing(wrap, options):
    p = step(wrap(abs), on_error="skip", **options)
    rows = p.stream(itertools.count())
    next(rows)
    p.close()
    with pytest.raises(RuntimeError, match="closed"):
        list(rows)
    assert rows.failures == []
    with p:
        assert list(p(-1)) == [1]


def test_closing_cuts_a_backoff_short():
    failed = threading.Event()

    def fail_on_later_rows(ns):
        if ns != [0]:
            failed.set()
            raise KeyError
        return ns

    with step(fail_on_later_rows, batch_size=1, retries=1, backoff=1000).stream(range(9), prefetch=2) as rows:
        assert next(rows) == 0
        assert failed.wait(PATIENCE)


def test_an_error_upstream_does_not_cut_short_the_children_of_earlier_rows():
    def source():
        yield from (400, 500)
        raise KeyError

    chain = pipe.input("n").flat_map("n", "a", range, workers=2).flat_map("n", "b", range, workers=2)
    found = []
    with pytest.raises(KeyError):
        found += chain.output("a", "b").stream(source())
    assert found == [(i, i) for count in (400, 500) for i in range(count)]


@pytest.mark.parametrize("options", [{}, {"live": True}, {"prefetch": 2}, {"progress": True}], ids=str)
def test_closing_a_stream_that_never_started_closes_its_source(options):
    source = (n for n in range(5))
    pipe.input("n").output("n").stream(source, **options).close()
    assert list(source) == []


def test_closing_an_async_stream_that_never_started_closes_its_source():
    async def numbers():
        yield 1

    async def main():
        p, plain, awaited = pipe.input("n").output("n"), (n for n in range(5)), numbers()
        await p.astream(plain).aclose()
        await p.astream(awaited).aclose()
        return [*plain, *[n async for n in awaited]]

    assert asyncio.run(main()) == []
