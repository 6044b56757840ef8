"""Whole programs, each in a real subprocess, without a `__main__` guard."""

import os
import signal
import subprocess

import pytest

from flowline.observing.gil import has_gil
from tests.workers.support import eventually, finish, is_running, run_script, start_script

PIDS = """
    def work(n):
        if n > 1:
            time.sleep(1000)
        Path(f"worker {n}").touch()
        while len(list(Path().glob("worker *"))) < 2:
            time.sleep(0.01)
        return os.getpid()

    rows = pipe.input("n").map("n", "pid", work, executor="process", workers=2).output("pid").stream(range(99))
    print(next(rows), next(rows))
    next(rows)
"""


def test_functions_and_classes_of_the_script_work_in_processes(tmp_path):
    script = """
        import dataclasses
        print("once")
        @dataclasses.dataclass
        class Point:
            x: int
        class Refusal(Exception):
            pass
        def move(point):
            if point.x < 0:
                raise Refusal
            return Point(point.x + offset)
        offset = 10
        p = pipe.input("p").map("p", "q", lambda point: move(point), executor="process").output("q")
        print(list(p.stream(map(Point, range(50)))) == [Point(n + 10) for n in range(50)])
        try:
            p(Point(-1))
        except Refusal:
            print("caught")
    """
    assert run_script(tmp_path, script).split() == ["once", "True", "caught"]


@pytest.mark.parametrize(
    ("kind", "options", "how"),
    [
        ("", "executor='process'", ""),
        ("", "workers=2", ""),
        ("", "", "live=True, prefetch=2"),
        ("async ", "workers=3", ""),
    ],
)
def test_the_loop_body_raises_while_a_variable_holds_the_stream(tmp_path, kind, options, how):
    script = f"""
        import itertools
        {kind}def work(n):
            return n
        rows = pipe.input("n").map("n", "m", work, {options}).output("m").stream(itertools.count(), {how})
        for row in rows:
            raise KeyError("body")
    """
    process = start_script(tmp_path, script)
    _, errors = finish(process)
    assert process.returncode == 1
    assert errors.count("Traceback") == 1
    assert errors.endswith("KeyError: 'body'\n")


@pytest.mark.parametrize(
    ("work", "options", "error"),
    [
        ("time.sleep(1000)", "workers=2, timeout=0.2", "TimeoutError"),
        ("time.sleep(1000)", "executor='process', timeout=0.2", "TimeoutError"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", "executor='process'", "SIGSEGV"),
    ],
)
def test_a_stuck_or_killed_worker_gives_an_error_and_an_exit(tmp_path, work, options, error):
    script = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        list(pipe.input("n").map("n", "m", lambda n: {work}, {options}).output("m").stream(range(9)))
    """
    process = start_script(tmp_path, script)
    assert error in finish(process)[1]
    assert process.returncode == 1


def test_ctrl_c_gives_one_keyboard_interrupt_and_ends_the_workers(tmp_path):
    script = "\n    signal.signal(signal.SIGINT, signal.default_int_handler)" + PIDS
    process = start_script(tmp_path, script, start_new_session=True)
    pids = process.stdout.readline().split()
    os.killpg(process.pid, signal.SIGINT)
    _, errors = finish(process)
    assert (errors.count("Traceback"), errors.splitlines()[-1]) == (1, "KeyboardInterrupt")
    assert len(set(pids)) == 2
    assert eventually(lambda: not any(map(is_running, pids)))


def test_workers_do_not_outlive_a_parent_that_is_killed(tmp_path):
    process = start_script(tmp_path, PIDS)
    pids = process.stdout.readline().split()
    process.kill()
    finish(process)
    assert len(set(pids)) == 2
    assert eventually(lambda: not any(map(is_running, pids)))


@pytest.mark.heavy
def test_processes_can_use_pytorch_after_the_parent_has(tmp_path):
    pytest.importorskip("torch")
    script = """
        import torch
        def work(n):
            return float((torch.ones(500, 500) @ torch.ones(500, 500))[0, 0]), torch.full((99_999,), n)
        work(0)
        p = pipe.input("n").map("n", ("x", "t"), work, executor="process", workers=2).output("x", "t")
        print([(x, int(t[-1])) for x, t in p.stream(range(9))] == [(500, n) for n in range(9)])
    """
    assert run_script(tmp_path, script, 100) == "True"


def test_large_arrays_cross_though_dev_shm_is_tiny(tmp_path):
    confined = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=64k tmpfs /dev/shm"
    if subprocess.run(["env", *confined, mount], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    script = """
        import numpy as np
        p = pipe.input("n").map("n", "x", lambda n: np.full(500_000, n), executor="process").output("x")
        print(sum(int(x[-1]) for x in p.stream(range(50))), os.listdir("/dev/shm"))
    """
    process = start_script(tmp_path, script, before=[*confined, mount + ' && exec "$@"', "sh"])
    assert finish(process) == ("1225 []\n", "")


@pytest.mark.parametrize("options", ["workers=4", "executor='process'"])
def test_read_ahead_stops_at_a_bound_while_the_reader_pauses(tmp_path, options):
    script = f"""
        p = pipe.input("n").map("n", "x", lambda n: b"x" * ((n > 5000) << 20), {options}).output("x")
        for n, row in enumerate(p.stream(range(10**6))):
            if n == 5002:
                time.sleep(0.5)
                break
        print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    """
    # Without a bound it would be gigabytes. The free-threaded build's allocator is slower to reuse what was freed.
    assert int(run_script(tmp_path, script)) < (200_000 if has_gil() else 300_000)


@pytest.mark.parametrize(
    ("kind", "options", "calls"),
    [
        ("", "workers=2", 1000),
        pytest.param("", "workers=2", 10_000, marks=pytest.mark.heavy),
        pytest.param("", "executor='process'", 10_000, marks=pytest.mark.heavy),
        pytest.param("", "timeout=9", 10_000, marks=pytest.mark.heavy),
        pytest.param("async ", "workers=2", 10_000, marks=pytest.mark.heavy),
    ],
)
def test_many_calls_keep_memory_threads_and_files_flat(tmp_path, kind, options, calls):
    script = f"""
        import gc
        {kind}def work(n):
            return n
        p = pipe.input("ns").flat_map("ns", "n", iter).map("n", "m", work, {options}).output("m")
        def held(calls):
            assert all(list(p([1, 2])) == [1, 2] for _ in range(calls))
            gc.collect()
            return sys.getallocatedblocks(), threading.active_count(), len(os.listdir("/proc/self/fd"))
        before, after = held(500), held({calls})
        print(after[0] - before[0] < {calls // 2}, after[1:] == before[1:])
    """
    assert run_script(tmp_path, script, 100) == "True True"


def test_one_live_row_arrives_though_the_source_is_silent_for_ever(tmp_path):
    script = """
        def source():
            yield -1
            time.sleep(1000)
        rows = pipe.input("n").map("n", "m", abs, workers=2).output("m").stream(source(), live=True)
        print(next(rows))
    """
    assert run_script(tmp_path, script) == "1"


def test_a_sqlite_cursor_feeds_a_step_with_workers(tmp_path):
    script = """
        import sqlite3
        database = sqlite3.connect(":memory:")
        cursor = database.execute("with t(n) as (values (1) union select n + 1 from t limit 999) select n, 2 from t")
        print(sum(pipe.input("a", "b").map(("a", "b"), "c", pow, workers=3).output("c").stream(cursor)))
        database.close()
    """
    assert run_script(tmp_path, script) == str(sum(n**2 for n in range(1, 1000)))


def test_slow_rows_after_thousands_of_instant_ones_still_run_64_at_a_time(tmp_path):
    script = """
        together = threading.Barrier(64)
        p = pipe.input("n").map("n", "m", lambda n: n >= 5000 and together.wait(15), workers=64).output("m")
        print(sum(p.stream(range(5000 + 640))))
    """
    assert run_script(tmp_path, script) == str(10 * sum(range(64)))


def test_a_memoized_function_of_the_script_loads_once_in_a_worker(tmp_path):
    script = """
        import functools
        @functools.cache
        def table():
            return os.urandom(8).hex()
        @functools.lru_cache(maxsize=None)
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
        p = pipe.input("n").map("n", ("f", "t"), lambda n: (fibonacci(n), table()), executor="process", workers=1)
        p = p.output("f", "t")
        [(small, first)], [(large, second)] = p(10), p(80)
        print(small, large, first == second)
    """
    assert run_script(tmp_path, script) == "55 23416728348467685 True"
