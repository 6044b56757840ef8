"""A job that is interrupted, or whose rows are incomplete, ends soon and keeps the old data."""

import signal
import time
from pathlib import Path

import pytest

from flowline import IncompleteError, node, pipe, run
from flowline.io import JSON, SQL, Value

JOB = """
import asyncio, time
signal.signal(signal.SIGINT, signal.default_int_handler)

def begin(): open("under-way", "w").close()
def slowly(n):
    begin()
    time.sleep(0.02)
    return n

def streams(): return pipe.input("n").map("n", "m", slowly, workers=2).output("m").stream(range(10_000))
def loops(): return [slowly(n) for n in range(10_000)]
def sleeps(): return begin(), time.sleep(600)
def catches():
    try: loops()
    except KeyboardInterrupt: return "half"
async def awaits():
    try: return begin(), await asyncio.sleep(600)
    finally: open("cleaned-up", "w").close()
async def blocks(): return sleeps()
"""


@pytest.mark.parametrize(
    ("func", "options"),
    [
        *((func, "workers=2") for func in ("streams", "loops", "sleeps", "catches", "awaits")),
        *((func, "") for func in ("awaits", "blocks")),
        ("sleeps", "executor='process'"),
    ],
)
def test_one_ctrl_c_ends_a_job(project, func, options):
    JSON("out.json").save("old")
    project.write(job=JOB)
    with project.start(f"from job import *; run(node({func}, outputs=JSON('out.json')), {options})") as process:
        try:
            while not Path("under-way").exists():
                assert process.poll() is None, process.communicate()[1]
                time.sleep(0.01)
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert errors.rstrip().splitlines()[-1].startswith(("KeyboardInterrupt", "In node")), errors
    assert process.returncode == -signal.SIGINT
    assert JSON("out.json").load() == "old"
    assert Path("cleaned-up").exists() == (func == "awaits")


def ask(number):
    if Path("outage").exists():
        raise ConnectionError("The service is down.")
    return 2 * number


asking = pipe.input("id").map("id", "answer", ask, on_error="skip").output("answer")


def as_list(ids):
    return list(asking.stream(ids))


def as_generator(ids):
    yield from asking.stream(ids)


def one_by_one(ids):
    return [answer for number in ids for answer in asking(number)]


@pytest.mark.parametrize(
    ("func", "executor"),
    [*((func, "thread") for func in (asking.stream, as_list, as_generator, one_by_one)), (as_list, "process")],
)
def test_an_outage_fails_the_node_and_keeps_the_good_table(func, executor):
    answers = SQL("answers.db", "answers", exposed_type="values")
    answers.save([{"answer": 7}])
    Path("outage").touch()
    task = node(func, inputs=Value([1, 2]), outputs=answers, skippable=True, name="ask")
    with pytest.raises(IncompleteError, match="every row"):
        run(task, executor=executor)
    assert answers.load() == [7]
    assert "no record" in run(task, dry_run=True).reasons["ask"]


def test_a_closed_stream_is_no_success():
    @node(outputs=(out := JSON("out.json")), skippable=True)
    def task():
        with asking.stream(range(9)) as rows:
            return rows

    out.save("old")
    for _ in range(2):
        with pytest.raises(IncompleteError):
            run(task)
    assert out.load() == "old"
