"""Appending to a file at a URL loses no row of another writer."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from flowline.io import CSV, JSONLines


@pytest.mark.parametrize("kind", [JSONLines, CSV])
def test_threads_that_append_to_one_url_take_turns(kind, tmp_path):
    log = kind(f"memory://{tmp_path.name}/log", exposed_type="records")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(log.append, [{"n": n} for n in range(100)]))
    assert sorted(row["n"] for row in log.load()) == list(range(100))
