"""Skipping and saving, with each run in a process of its own."""

import json
import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from flowline.io import JSON, Text

JOB = """
def shout(text): return text.upper()

@node(inputs=Text("in.txt"), outputs=Text("mid.txt"), skippable=True)
def first(text): return shout(text.strip())

@node(inputs=Text("./mid.txt"), outputs=Text("out.txt", lines=True), skippable=True)
def second(text):
    yield from [text] * 5000
    if os.environ.get("FAIL") == "kill": os.kill(os.getpid(), signal.SIGKILL)
    if os.environ.get("FAIL") == "raise": raise OSError("disk full")
    if os.environ.get("FAIL") == "kind": yield 5
"""
RAN, SKIPPED = {"first": "ran", "second": "ran"}, {"first": "skipped", "second": "skipped"}


@pytest.fixture
def done(project):
    project.write(job=JOB)
    Text("in.txt").save("abc ")
    assert project.run() == RAN
    return project


def lines():
    return Text("out.txt", lines=True).load()


def test_an_edit_that_keeps_size_and_mtime_is_seen(done):
    assert done.run() == SKIPPED  # By now the digest is remembered.
    before = os.stat("in.txt")
    Path("in.txt").write_text("xyz ")
    os.utime("in.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert done.run() == RAN
    assert lines()[0] == "XYZ"


def test_a_touched_input_is_skipped_and_an_equal_output_spares_later_nodes(done):
    os.utime("in.txt", (time.time() + 9,) * 2)
    assert done.run() == SKIPPED
    Text("in.txt").save(" abc")
    assert done.run() == {"first": "ran", "second": "skipped"}


def test_a_changed_function_or_helper_runs(done):
    done.edit("upper()", "title()")
    assert done.run() == RAN
    assert done.reasons["first"] == "its code changed: job.shout"
    done.edit("5000", "4000")
    assert done.run() == {"first": "skipped", "second": "ran"}


def test_a_deleted_output_or_a_changed_option_runs(done):
    os.remove("out.txt")
    assert done.run()["second"] == "ran"
    assert "is missing" in done.reasons["second"]
    done.edit('Text("in.txt")', 'Text("in.txt", encoding="latin-1")')
    assert done.run()["first"] == "ran"


@pytest.mark.parametrize("failure", ["kill", "raise", "kind"])
def test_a_broken_save_leaves_the_old_file_and_the_next_run_repairs(done, failure):
    Text("in.txt").save("new")
    assert done.crash(FAIL=failure) == (-9 if failure == "kill" else 1)
    assert lines() == ["ABC"] * 5000
    assert done.run() == {"first": "skipped", "second": "ran"}
    assert lines() == ["NEW"] * 5000
    assert os.listdir(".flowline/locks") == []


def test_processes_that_run_one_job_at_once_do_its_work_once(project):
    project.write(job=JOB)
    Text("in.txt").save("abc")
    processes = [project.start() for _ in range(4)]
    outputs = [process.communicate() for process in processes]
    assert [process.returncode for process in processes] == [0] * 4, outputs
    assert sorted(json.loads(out)[0]["second"] for out, _ in outputs) == ["ran", "skipped", "skipped", "skipped"]
    assert lines() == ["ABC"] * 5000


def test_a_changed_table_runs(project):
    project.write(
        job="""
        table = SQL("a.db", table="t", exposed_type="values")
        task = node(sum, inputs=table, outputs=JSON("o.json"), skippable=True)
        """
    )
    with closing(sqlite3.connect("a.db")) as db:
        db.executescript("CREATE TABLE t (n INTEGER); INSERT INTO t VALUES (1)")
        assert [project.run()["sum"], project.run()["sum"]] == ["ran", "skipped"]
        db.executescript("UPDATE t SET n = 2")
    assert project.run() == {"sum": "ran"}
    assert JSON("o.json").load() == 2


def test_a_parameter_set_to_the_same_value_skips_and_an_overwritten_output_runs(project):
    project.write(
        job="""
        tags = Value({"a"}, name="tags")
        task = node(sorted, inputs=tags, outputs=JSON("shared.json"), skippable=True)
        def submit(name, value):
            (scenario := Scenario(name, task))[tags] = value
            print(scenario.submit().status["sorted"])
        """
    )
    low, high = "import job; job.submit('low', set('abcdef'))", "import job; job.submit('high', {'z'})"
    assert [project.python(code) for code in (low, low, high, low)] == ["ran", "skipped", "ran", "ran"]
    assert "'low' overwrote" in project.errors
    assert "scenario 'high' wrote" in project.errors
    assert JSON("shared.json").load() == list("abcdef")


def test_a_run_after_a_failure_in_the_same_process_uses_the_edited_input(project):
    project.write(job='task = node(lambda n: 8 // n, inputs=JSON("n.json"), outputs=JSON("o.json"), skippable=True)')
    code = """
from job import *
JSON("n.json").save(0)
try: run(task)
except ZeroDivisionError: JSON("n.json").save(2)
print(run(task)[JSON("o.json")])
"""
    assert project.python(code) == "4"


@pytest.mark.parametrize("middle", ["Value()", "Pickle('middle.p')"])
def test_each_reader_sees_whole_unchanged_data(project, middle):
    project.write(
        job=f"""
        middle = {middle}
        make = node(lambda: ([n] for n in range(3)), outputs=middle)
        spoil = node(lambda rows: rows[0].clear() or rows.pop(), inputs=middle, outputs=JSON("a.json"))
        read = node(lambda rows: rows, inputs=middle, outputs=JSON("b.json"))
        """
    )
    project.run()
    assert (JSON("a.json").load(), JSON("b.json").load()) == ([2], [[0], [1], [2]])


@pytest.mark.parametrize("result", ["{'a': 1, 'b': 2}", "(1, 2, 3)", "'ab'"])
def test_a_result_that_does_not_fit_two_outputs_saves_nothing(project, result):
    project.write(job=f'task = node(lambda: {result}, outputs=[JSON("a.json"), JSON("b.json")])')
    assert project.crash() == 1
    assert "with 2 outputs" in project.errors
    assert not list(Path().glob("*.json"))


def test_a_numpy_metric_saves_to_json(project):
    project.write(job='import numpy\ntask = node(lambda: {"n": numpy.int64(3)}, outputs=JSON("m.json"))')
    project.run()
    assert JSON("m.json").load() == {"n": 3}
