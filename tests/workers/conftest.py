import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from tests.workers.support import awaited, nothing_leaks, step


@pytest.fixture(autouse=True)
def _every_test_leaves_nothing_behind():
    if sys.platform != "linux":
        pytest.skip("leaks are counted in /proc")
    with nothing_leaks():
        yield


@pytest.fixture(scope="package")
def process_pool():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(abs, range(8)))
        yield pool


@pytest.fixture(params=["serial", "threads", "async", "async workers", "processes", "thread pool", "process pool"])
def on_each_back_end(request, process_pool):
    """Builds a one-step pipeline on one of the back ends."""
    built = []
    with ThreadPoolExecutor(2) as thread_pool:
        where = {
            "threads": {"workers": 3},
            "async workers": {"workers": 3},
            "processes": {"executor": "process", "workers": 2},
            "thread pool": {"executor": thread_pool},
            "process pool": {"executor": process_pool},
        }.get(request.param, {})

        def build(func, verb="map", **options):
            built.append(step(awaited(func) if "async" in request.param else func, verb, **where, **options))
            return built[-1]

        yield build
        for p in built:
            p.close()
