import itertools
import multiprocessing
import os
import signal
import threading
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

from flowline import Operator, WorkerError, pipe, worker_index
from tests.workers.support import PATIENCE, eventually, is_running, step


def in_processes(func, verb="map", workers=2, **options):
    return step(func, verb, executor="process", workers=workers, **options)


class Device(Operator):
    def __init__(self, folder):
        self.folder = folder

    def setup(self):
        self.index = worker_index()
        (self.folder / f"up {self.index}").touch(exist_ok=False)

    def teardown(self):
        (self.folder / f"down {self.index}").touch(exist_ok=False)

    def __call__(self, _):
        eventually(lambda: len(list(self.folder.iterdir())) == 2)
        return self.index, os.getpid(), os.environ.get("OMP_NUM_THREADS")


def test_workers_know_their_index_share_the_cores_and_are_kept_until_close(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with in_processes(Device(tmp_path)) as p:
        workers = set(p.stream(range(8)))
        assert set(p.stream(range(8))) <= workers
    assert sorted(index for index, _, _ in workers) == [0, 1]
    assert sum(int(threads) for _, _, threads in workers) <= max(os.cpu_count(), 2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["down 0", "down 1", "up 0", "up 1"]
    assert not any(is_running(pid) for _, pid, _ in workers)


def test_a_failed_setup_is_never_skipped(tmp_path):
    with in_processes(Device(tmp_path / "missing"), on_error="skip") as p, pytest.raises(FileNotFoundError):
        p(0)


def test_arrays_that_the_user_keeps_are_never_overwritten():
    def make(row):
        n, given = row
        return {"x": [np.full((300, 500), n, np.float32)], "strided": given[::2], "n": n}

    with in_processes(make) as p:
        rows = p.stream((n, np.full(40_000, n)) for n in range(600))  # More than is ever lent.
        kept = [row if row["n"] % 10 else {**row, "x": [row["x"][0][5:]]} for row in rows]
        assert sum(1 for _ in p.stream((-1, np.zeros(9)) for _ in range(100))) == 100
    for n, row in enumerate(kept):
        assert row["x"][0].min() == row["x"][0].max() == row["strided"].min() == row["strided"].max() == n
        assert row["x"][0].flags.writeable


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_neither_spoils_arrays_nor_the_workers():
    with in_processes(lambda n: np.full(100_000, n)) as p:
        rows = p.stream(range(1, 400))
        first = next(rows)
        for n, row in enumerate(rows, 2):
            assert row.min() == n
            if n % 50 == 0:
                if not (pid := os.fork()):
                    first[:] = 0
                    os._exit(0)
                os.waitpid(pid, 0)
    assert first.min() == 1


class Picky(Exception):
    def __init__(self, code, lock):
        super().__init__(f"code {code}")
        self.code, self.lock = code, lock


class Unbuildable:
    def __reduce__(self):
        return int, ("cannot be rebuilt",)


def misbehave(kind):
    if kind == "picky":
        raise Picky(7, threading.Lock())
    if kind == "group":
        raise ExceptionGroup("both", [Picky(7, threading.Lock())])
    return threading.Lock() if kind == "lock" else Unbuildable() if kind == "unbuildable" else kind


@pytest.mark.parametrize("executor", ["process", "pool"])
def test_what_cannot_travel_fails_its_own_row_alone(executor, process_pool):
    where = {"executor": process_pool if executor == "pool" else executor, "workers": 1}
    bad = ["lock", "unbuildable", threading.Lock(), Unbuildable(), "group", "picky"]
    with step(misbehave, on_error="skip", **where) as p:
        rows = p.stream([item for value in bad for item in (*range(200), value)])
        assert list(rows) == list(range(200)) * len(bad)
    errors = [failure.exception for failure in rows.failures]
    assert list(map(type, errors)) == [WorkerError] * 5 + [Picky]
    assert (errors[-1].code, str(errors[-1])) == (7, "code 7")
    assert all("in misbehave" in "".join(traceback.format_exception(error)) for error in errors[-2:])

    lock = threading.Lock()
    with step(lambda _: lock, on_error="skip", **where) as p, pytest.raises(WorkerError, match="cannot be sent to"):
        p(0)


def die_once_at(folder, positions):
    def call(n):
        if n in positions and not (folder / str(n)).exists():
            (folder / str(n)).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return [n]

    return call


@pytest.mark.parametrize("verb", ["map", "flat_map"])
def test_a_dead_worker_is_named_after_the_rows_before_it(tmp_path, verb):
    found = []
    with in_processes(die_once_at(tmp_path, [300]), verb, name="decode") as p:
        with pytest.raises(WorkerError, match=r"'decode'.* SIGKILL"):
            found += p.stream(range(1000))
        assert np.ravel(found).tolist() == list(range(300))
        assert len(list(p.stream(range(1000)))) == 1000


@pytest.mark.parametrize("verb", ["map", "flat_map"])
def test_with_retries_a_dead_workers_rows_are_redone_once_each(tmp_path, verb):
    with in_processes(die_once_at(tmp_path, [0, 400, 401, 999]), verb, retries=1, backoff=0) as p:
        assert np.ravel(list(p.stream(range(1000)))).tolist() == list(range(1000))


def test_a_timeout_kills_the_stuck_process(tmp_path):
    def call(n):
        if n == 1:
            (tmp_path / str(os.getpid())).touch()
            time.sleep(1000)
        return n

    with in_processes(call, workers=1, timeout=0.4, on_error="skip") as p:
        rows = p.stream(range(3))
        assert list(rows) == [0, 2]
        assert type(rows.failures[0].exception) is TimeoutError
        assert [is_running(path.name) for path in tmp_path.iterdir()] == [False]


def test_parents_of_any_size_keep_their_children():
    counts = [3000 if n % 211 == 0 else n % 3 for n in range(3000)]
    with in_processes(range, "flat_map") as p:
        assert list(p.stream(counts)) == [i for count in counts for i in range(count)]


def test_two_endless_streams_of_one_pipeline_both_go_on():
    with in_processes(lambda n: itertools.repeat(n), "flat_map", workers=1) as p:
        first, second = p.stream([1]), p.stream([2])
        assert list(itertools.islice(zip(first, second, strict=True), 3000)) == [(1, 2)] * 3000


def test_many_threads_share_the_same_processes():
    with in_processes(lambda _: [os.getpid()], "flat_map") as p, ThreadPoolExecutor(16) as threads:
        assert len({pid for result in threads.map(p, range(100)) for pid in result}) <= 2


def test_an_executor_is_left_open_and_its_processes_tear_operators_down(tmp_path):
    (tmp_path / "other").touch()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with step(Device(tmp_path), executor=pool) as p:
            p(0)
        assert pool.submit(abs, -1).result(PATIENCE) == 1
    assert (tmp_path / "down 0").exists()


def test_a_broken_executor_fails_the_run():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool, pytest.raises(WorkerError):
        list(step(os._exit, executor=pool, on_error="skip").stream(range(9)))


@pytest.mark.parametrize("shape", ["array", "view", "in a tuple", "in a kept dict", "list"])
@pytest.mark.parametrize("verb", ["map", "flat_map"])
def test_a_function_may_fill_one_buffer_again_and_again(shape, verb):
    buffer, items = np.zeros(3), [0]
    record = {"x": buffer}

    def fill(n):
        buffer[:], items[0] = n, n
        return {"array": buffer, "view": buffer[:2], "in a tuple": (buffer, n), "in a kept dict": record}.get(
            shape, items
        )

    func = fill if verb == "map" else lambda n: map(fill, [n, n + 200])
    with getattr(pipe.input("n"), verb)("n", "x", func, executor="process", workers=1).output("x") as p:
        rows = [row["x"] if shape == "in a kept dict" else row for row in p.stream(range(200))]
    assert sorted(int(np.ravel(row[0])[0]) for row in rows) == list(range(200 if verb == "map" else 400))


def test_a_function_with_constant_slices_reaches_a_process():
    def ends(n):
        table = np.arange(12).reshape(3, 4) + n
        return [(lambda row: row[-1:])(row).item() for row in table[1:, ::2]]

    with step(ends, executor="process", workers=1) as p:
        assert list(p.stream([0, 1])) == [[6, 10], [7, 11]]
