"""Steps that would wait for each other for ever raise an error that names them."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from itertools import pairwise

import pytest

from flowline import Operator
from tests.workers.support import PATIENCE, run_script, step

KINDS = ["workers=1", "workers=2", "operator", "timeout", "async", "shared"]


def limited(kind, name, call):
    """A pipeline that makes few calls at once, and their number. `call(row)` gives a pipeline to call next, or None."""

    def plain(row):
        return other(None)[0] if (other := call(row)) else "leaf"

    async def awaiting(row):
        return (await other.acall(None))[0] if (other := await asyncio.to_thread(call, row)) else "leaf"

    func, options = {
        "workers=1": (plain, {"workers": 1}),
        "workers=2": (plain, {"workers": 2}),
        "operator": (type(name, (Operator,), {"__call__": lambda self, row: plain(row)})(), {}),
        "timeout": (plain, {"workers": 1, "timeout": 2 * PATIENCE}),
        "async": (awaiting, {"workers": 2}),
        "shared": (lambda rows: [*map(plain, rows)], {"batch_size": 1, "shared": True}),
    }[kind]
    return step(func, name=name, **options), options.get("workers", 1)


def outcomes_of_a_ring(kinds):
    """Each pipeline is filled with calls, all of which then call the next."""
    names = ["first", "second", "third"][: len(kinds)]

    def call(number):
        return None if number is None or everyone.wait(PATIENCE) < 0 else ring[(number + 1) % len(ring)][0]

    ring = [limited(kind, name, call) for kind, name in zip(kinds, names, strict=True)]
    everyone = threading.Barrier(sum(count for _, count in ring))
    with ThreadPoolExecutor(everyone.parties) as callers:
        futures = [callers.submit(p, number) for number, (p, count) in enumerate(ring) for _ in range(count)]
        try:
            return names, [future.exception(PATIENCE) or future.result()[0] for future in futures]
        finally:
            for p, _ in ring:
                p.close()


@pytest.mark.parametrize(
    "kinds", [*([kind] * 2 for kind in KINDS), *pairwise(KINDS), KINDS[:3], KINDS[3:]], ids=" ".join
)
def test_one_call_in_a_cycle_raises_and_the_others_go_on(kinds):
    names, outcomes = outcomes_of_a_ring(kinds)
    errors = [outcome for outcome in outcomes if outcome != "leaf"]
    assert 0 < len(errors) < len(outcomes)
    for error in errors:
        assert type(error) is RuntimeError
        assert all(word in str(error) for word in ["Deadlock", *names])


def test_shared_steps_that_call_each_other_raise_with_a_single_caller():
    ping = step(lambda rows: [row and pong(row)[0] for row in rows], batch_size=4, shared=True, name="ping")
    pong = step(lambda rows: [ping(row - 1)[0] for row in rows], batch_size=4, shared=True, name="pong")
    with ping, pong:
        with pytest.raises(RuntimeError, match=r"Deadlock: map 'p.ng' .* waits for map 'p.ng'"):
            ping(1)
        assert list(ping(0)) == [0]


def test_a_shared_step_that_calls_itself_from_a_thread_of_its_own_raises():
    def model(rows):
        with ThreadPoolExecutor(1) as pool:
            # A free-threaded Python would hand the thread our context, and the call would then make its own batch.
            return [row and pool.submit(Context().run, p, 0).result() for row in rows]

    with step(model, batch_size=4, shared=True) as p, pytest.raises(RuntimeError, match="Deadlock"):
        p(1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_wait_that_is_no_cycle_is_no_error(kind):
    """The two call each other, but one of the second's calls is merely slow, and makes room when it ends."""

    def call(row):
        if row is not None:
            everyone.wait(PATIENCE)
            time.sleep(0.35 * (row == "slow"))
        return {"first": first, "second": second}.get(row)

    (first, count), (second, _) = limited(kind, "first", call), limited("workers=2", "second", call)
    everyone = threading.Barrier(count + 2)
    with first, second, ThreadPoolExecutor(everyone.parties) as callers:
        calls = [*[(first, "second")] * count, (second, "first"), (second, "slow")]
        assert [future.result()[0] for future in [callers.submit(*each) for each in calls]] == ["leaf"] * len(calls)


@pytest.mark.parametrize("collects", [True, False])
def test_looking_for_a_deadlock_survives_garbage_collection_and_leaves_it_as_it_was(tmp_path, collects):
    script = f"""
        import gc
        from flowline.engine.workers.waits_for import waits_for_this_thread

        for _ in range(20):  # Reading each one's stack makes an object, and so can start a collection.
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        gc.callbacks.append(lambda *_: threading.local())  # Freeing one takes the interpreter's lock on its threads.
        gc.set_threshold(1)
        gc.{"enable" if collects else "disable"}()
        print(waits_for_this_thread(0), gc.isenabled())
        gc.callbacks.clear()
    """
    assert run_script(tmp_path, script) == f"False {collects}"


@pytest.mark.parametrize("look", ["waits_for_this_thread(thread.ident)", "forget_locals(caught[0])"])
def test_the_frames_of_a_thread_that_moves_on_are_not_read_after_they_are_gone(tmp_path, look):
    script = f"""
        import gc
        from flowline.engine.workers.waits_for import waits_for_this_thread
        from flowline.model.failures import forget_locals

        def nested(depth):
            if depth:
                return nested(depth - 1)
            try:
                raise ValueError
            except ValueError as error:
                caught[0] = error
            arrived.set()
            leave.wait()

        def run():
            while True:
                nested(400)  # So deep that the memory of its frames is freed as they return.
                left.set()
                again.wait()
                again.clear()

        def let_it_leave(*_):
            if is_looking and threading.current_thread() is threading.main_thread():
                leave.set()
                left.wait()

        arrived, leave, left, again = (threading.Event() for _ in range(4))
        caught, is_looking, thread = [None], False, threading.Thread(target=run, daemon=True)
        thread.start()
        gc.callbacks.append(let_it_leave)
        for allocations in range(1, 60):  # A collection comes at another point each time.
            arrived.wait()
            time.sleep(0.001)
            gc.collect(0)
            gc.set_threshold(allocations)
            is_looking = True
            {look}
            let_it_leave()
            is_looking = False
            for event in (arrived, leave, left):
                event.clear()
            again.set()
        print("survived")
    """
    assert run_script(tmp_path, script) == "survived"
