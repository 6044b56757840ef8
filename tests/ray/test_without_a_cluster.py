"""What holds before Ray is reached, and what the Ray back end shares with processes."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

import flowline.ray
from flowline import STREAM, SchemaError, pipe
from flowline.io import SQL, Text
from flowline.jobs.machines import is_local_server
from tests.workers.support import step

numbers = pipe.input("n")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"resources": {"GPU": 1}}, 'needs executor="ray"'),
        ({"executor": "ray", "resources": ["GPU"]}, "a dict such as"),
        ({"executor": "ray", "resources": {"num_gpus": 1}}, "Ray calls it 'GPU'"),
        ({"executor": "ray", "resources": {"GPU": 1.5}}, "whole ones"),
        ({"executor": "ray", "resources": {"GPU": -1}}, "positive number"),
    ],
)
def test_bad_resources_are_refused_when_the_step_is_built(options, complaint):
    with pytest.raises(SchemaError, match=complaint):
        step(abs, **options)


def test_explain_shows_actors_and_starts_no_cluster():
    assert (
        "as many Ray actors as fit the cluster, 0.5 GPU each"
        in step(abs, executor="ray", resources={"GPU": 0.5}).explain()
    )
    assert "3 Ray actors" in step(abs, executor="ray", workers=3).explain()


@pytest.mark.parametrize(
    ("chain", "way"),
    [
        (numbers.window("n", "out", 2, 2, sum), "batch_size="),
        (numbers.time_window("n", "out", "n", 1, 1, sum), "key="),
        (numbers.window_all("n", "out", sum), "aggregate"),
        (numbers.reduce("n", "total", sum).map("n", "out", abs), "aggregate"),
        (numbers.flat_map("n", "m", range).window("m", "out", 2, 2, sum, per=STREAM), 'executor="ray"'),
        (numbers.shuffle("n", "out", 10), "random_shuffle"),
        (numbers.map("n", "out", abs, rate=5), "Use stream"),
        (numbers.map("n", "out", step(abs, rate=5)), "Use stream"),
        (numbers.map("n", "k", abs).window_all("n", "w", sum, key="k").map("n", "out", abs), "a pipeline of its own"),
    ],
)
def test_apply_refuses_a_step_that_needs_the_whole_stream_and_says_what_to_do(chain, way):
    with pytest.raises(SchemaError, match=way):
        flowline.ray.apply(chain.output("out"), None)


def test_read_refuses_a_node_without_rows():
    with pytest.raises(TypeError, match="holds rows"):
        flowline.ray.read(Text("notes.txt"))


@pytest.mark.parametrize(
    ("url", "is_local"),
    [
        ("postgresql://localhost/shop", True),
        ("postgresql://me:secret@127.0.0.1:5432/shop", True),
        ("postgresql:///shop", True),
        ("postgresql://localhost.example/shop", False),
        ("postgresql://db.example:5432/shop", False),
    ],
)
def test_a_database_on_this_machine_is_not_left_to_another_one(url, is_local):
    assert is_local_server(SQL(url, table="stock")) == is_local


@pytest.mark.parametrize("options", [{}, {"retries": 1}, {"executor": "pool"}], ids=str)
def test_rows_that_an_inner_pipeline_skips_in_another_process_are_reported_by_the_outer_run(options):
    inner = pipe.input("all").flat_map("all", "n", iter).map("n", "x", lambda n: 6 // n, on_error="skip").output("x")
    documents = [[0, 2] if number % 7 == 3 else [3] for number in range(300)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        options = {**options, "executor": pool if "executor" in options else "process", "workers": 1}
        with step(inner, "flat_map", **options) as p:
            rows = p.stream(documents)
            assert list(rows) == [6 // document[-1] for document in documents]
            assert [len(result.failures) for result in p.batch([[1], [0, 0]])] == [0, 2]
    failures = [(f.row, f.step, f.values, type(f.exception)) for f in rows.failures]
    assert failures == [(number, "x", {"n": [0, 2]}, ZeroDivisionError) for number in range(3, 300, 7)]
    assert rows.stats()["x"]["failed"] == len(failures)


def test_late_rows_of_an_inner_pipeline_in_a_process_are_counted_by_the_outer_run():
    stamps = pipe.input("all").flat_map("all", "ms", iter)
    inner = stamps.time_window("ms", "w", "ms", 1, 1, len, on_late="skip", name="second").output("w")
    with step(inner, "flat_map", executor="process", workers=1) as p:
        assert [result.stats().get("second", {}).get("late") for result in p.batch([[1], [5000, 1, 2]])] == [None, 2]


def test_worker_processes_get_the_flags_of_the_interpreter_and_ignore_a_default_timeout_of_sockets():
    script = (
        "import socket, sys, flowline; socket.setdefaulttimeout(5);"
        "chain = flowline.pipe.input('n').map('n', 'x', lambda n: sys.flags.optimize, executor='process', workers=1);"
        "p = chain.output('x'); print(*p(0), *p(0))"
    )
    done = subprocess.run([sys.executable, "-O", "-c", script], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("1 1\n", "")
