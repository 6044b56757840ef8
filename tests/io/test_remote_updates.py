"""Appending to a file at a URL loses no row of another writer."""

from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

from flowline.io import CSV, DataError, JSONLines


@pytest.mark.parametrize("kind", [JSONLines, CSV])
def test_threads_that_append_to_one_url_take_turns(kind, tmp_path):
    log = kind(f"memory://{tmp_path.name}/log", exposed_type="records")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(log.append, [{"n": n} for n in range(100)]))
    assert sorted(row["n"] for row in log.load()) == list(range(100))


@pytest.mark.parametrize("existed", [True, False])
def test_an_append_that_would_undo_another_process_is_refused(existed, tmp_path, monkeypatch):
    system, folder = fsspec.filesystem("memory"), f"/{tmp_path.name}"
    log, upload = JSONLines(f"memory:/{folder}/log"), system.put_file
    if existed:
        log.save([1])

    def overtaken(local, draft):
        upload(local, draft)
        system.pipe_file(f"{folder}/log", b"1\n2\n")

    monkeypatch.setattr(type(system), "put_file", staticmethod(overtaken))
    with pytest.raises(DataError, match="Another writer"):
        log.append([3])
    assert log.load() == [1, 2]
    assert system.ls(folder, detail=False) == [f"{folder}/log"]
