"""kill -9 in the middle of each kind of save."""

import os
import pickle
import signal
import subprocess
import sys

import pytest

from flowline.io import CSV, JSON, SQL, YAML, Bytes, Excel, JSONLines, NumPy, Parquet, Pickle, Text
from tests.io.support import execute

pytestmark = pytest.mark.heavy
OLD, NEW = [{"n": 0, "text": "old"}], [{"n": n, "text": "new " * 20} for n in range(40_000)]

# The child stops itself for good at the given call, and says so; the test then kills it.
CHILD = """
import importlib, pickle, sys, threading
node, method, arguments, target, calls = pickle.load(sys.stdin.buffer)
module, _, path = target.partition(":")
*owners, name = path.split(".")
owner = importlib.import_module(module)
for step in owners:
    owner = getattr(owner, step)
original, left = getattr(owner, name), iter(range(calls - 1))

def stalling(*args, **kwargs):
    if next(left, None) is None:
        print("stalled", flush=True)
        threading.Event().wait()
    return original(*args, **kwargs)

setattr(owner, name, stalling)
getattr(node, method)(*arguments)
"""


def kill_at(target, node, method, *arguments, calls=1):
    with subprocess.Popen([sys.executable, "-c", CHILD], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        try:
            pickle.dump((node, method, arguments, target, calls), child.stdin)
            child.stdin.close()
            assert child.stdout.readline() == b"stalled\n"
        finally:
            child.kill()
    assert child.returncode == -signal.SIGKILL


FILES = {
    "bytes": (Bytes, b"old", b"new" * 100_000),
    "text": (Text, "old", "new" * 100_000),
    "lines": (lambda path: Text(path, lines=True), ["old"], ["new"] * 100_000),
    "numpy": (NumPy, [0], list(range(100_000))),
    "gzip": (lambda path: JSONLines(path + ".gz"), OLD, NEW),
    **{kind.__name__: (kind, OLD, NEW[:3000]) for kind in (Pickle, JSON, YAML, JSONLines, CSV, Excel, Parquet)},
}
APPENDING = ["lines", "gzip", "JSONLines", "CSV", "Excel", "Parquet"]


@pytest.mark.parametrize(("kind", "method"), [(k, "save") for k in FILES] + [(k, "append") for k in APPENDING])
def test_a_file_is_whole_and_the_next_save_works(kind, method):
    make, old, new = FILES[kind]
    (node := make("data")).save(old)
    before = node.path.read_bytes()
    kill_at("os:fsync", node, method, new)
    assert node.path.read_bytes() == before
    getattr(node, method)(new)
    assert len(node.load()) == len(new) + len(old) * (method == "append")


def test_a_parquet_folder_shows_no_part_of_a_new_part():
    Parquet("data/a.parquet").save(OLD)
    kill_at("os:fsync", Parquet("data"), "append", NEW)
    assert (len(os.listdir("data")), list(Parquet("data").rows())) == (2, OLD)


@pytest.mark.parametrize(("method", "extra"), [("save", ()), ("append", ()), ("upsert", ("n",))])
@pytest.mark.parametrize("moment", ["among the rows", "before the commit"])
def test_a_table_keeps_its_old_rows_and_index(db, method, extra, moment):
    (node := SQL(db, table="t")).save(OLD)
    execute(db, "CREATE INDEX by_n ON t (n)")
    rows = [row | {"more": 1} for row in NEW] if method == "save" else NEW
    if moment == "among the rows":
        kill_at("flowline.io.sql.writing:_Change._parameters", node, method, rows, *extra, calls=15)
    else:
        kill_at("sqlalchemy:Connection.commit", node, method, rows, *extra)
    assert list(node.rows()) == OLD
    getattr(node, method)(rows, *extra)
    assert len(node.load()) == len(rows) + (method == "append")
    execute(db, "DROP INDEX by_n")


@pytest.mark.parametrize(("method", "extra"), [("save", ()), ("append", ()), ("upsert", ("n",))])
def test_a_collection_keeps_its_old_documents(mongo, method, extra):
    mongo.save(OLD)
    kill_at("pymongo.collection:Collection.insert_many", mongo, method, NEW, *extra, calls=2 + (method == "upsert"))
    assert mongo.load() == OLD
    getattr(mongo, method)(NEW, *extra)
    assert len(mongo.load()) == len(NEW) + (method == "append")


def test_a_merge_that_the_server_has_begun_is_finished_without_its_client(mongo, collection):
    def merging():
        running = collection.database.client.admin.aggregate([{"$currentOp": {}}])
        return any(mongo.database in operation.get("ns", "") for operation in running)

    mongo.save(OLD)
    code = "import pickle, sys; node, rows = pickle.load(sys.stdin.buffer); node.append(rows)"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as child:
        pickle.dump((mongo, NEW * 3), child.stdin)
        child.stdin.close()
        while collection.estimated_document_count() == len(OLD):
            assert child.poll() is None
        child.kill()
    assert child.returncode == -signal.SIGKILL
    while merging():
        pass
    assert collection.count_documents({}) == len(OLD) + 3 * len(NEW)
