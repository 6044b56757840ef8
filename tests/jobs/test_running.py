import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from flowline import node, pipe, run, storage
from flowline.io import CSV, JSON, SQL, Bytes, Excel, Files, Generic, Parquet, Text, Value
from flowline.jobs import JobError

ROWS = [{"n": 1}, {"n": 2}]


def copy(source, target, name="copy", **options):
    return node(lambda data: data, inputs=source, outputs=target, name=name, **options)


@pytest.mark.parametrize(
    ("wire", "message"),
    [
        (lambda: [copy(Value(1), JSON("a"), "x"), copy(Value(1), Text("./a"), "y")], "Both 'x' and 'y' write"),
        (lambda: [copy(Value(1), Excel("a.xlsx")), copy(Value(1), Excel("a.xlsx", "Sheet1"))], "name each sheet"),
        (lambda: [copy(JSON("a"), JSON("b"), "x"), copy(JSON("b"), JSON("a"), "y")], "cycle: .*'x' writes .*b"),
        (lambda: [copy(JSON("a"), JSON("a"))], "cycle"),
        (lambda: [copy(JSON("absent"), Value())], "Node 'copy' reads .*absent"),
        (lambda: [copy(Value(name="empty"), Value())], "empty.*no data in"),
        (lambda: [copy(Files("absent/*.jpg").rows(), Value())], "no data in"),
        (lambda: [SQL("a.db", "t").save(ROWS) or copy(SQL("a.db", "other"), Value())], "no data in"),
        (lambda: [Excel("a.xlsx", "t").save(ROWS) or copy(Excel("a.xlsx", "other"), Value())], "no data in"),
    ],
)
def test_a_bad_graph_is_refused_before_anything_runs(wire, message):
    with pytest.raises(JobError, match=message):
        run(copy(Value(1), JSON("first.json"), "first"), wire())
    assert not os.path.exists("first.json")


@pytest.mark.parametrize(
    "places",
    [
        lambda: (Excel("a.xlsx", "Sheet1"), Excel("a.xlsx"), 2),
        lambda: (SQL("a.db", "t"), SQL("a.db", query="SELECT * FROM t"), 2),
        lambda: (CSV("parts/a.csv"), Files("parts/*.csv"), 1),
        lambda: (Parquet("parts/a.parquet"), Parquet("parts"), 2),
    ],
)
def test_a_reader_waits_for_the_writer_of_its_data_under_another_place(places):
    written, read, count = places()
    assert run(node(len, inputs=read, outputs=(out := Value())), copy(Value(ROWS), written))[out] == count


def test_queries_and_tables_of_one_database_make_no_false_cycle():
    SQL("a.db", "raw").save(ROWS)
    first = copy(SQL("a.db", query="SELECT * FROM raw"), SQL("a.db", "clean"), "first")
    second = copy(SQL("a.db", query="SELECT * FROM clean"), SQL("a.db", "final"), "second")
    assert list(run(second, first).status) == ["first", "second"]


def test_a_node_sees_the_same_data_alone_with_its_producer_and_after_a_skip():
    make = node(lambda: (1, 2), outputs=JSON("a.json"), skippable=True)
    show = node(repr, inputs=JSON("a.json"), outputs=(out := Value()))
    results = [run(make, show), run(show), run(make, show)]
    assert [result[out] for result in results] == ["[1, 2]"] * 3
    assert dict(results[2]) == {JSON("a.json"): [1, 2], out: "[1, 2]"}
    assert JSON("other.json") not in results[2]


def test_io_swaps_every_data_node_of_a_place():
    records = CSV("real.csv", exposed_type="records")
    write, read = copy(Value(ROWS), CSV("real.csv")), node(list, inputs=records.rows(), outputs=(out := JSON("o")))
    for stand_in in (Value(), CSV("test.csv")):
        assert run(write, read, io={CSV("real.csv"): stand_in, out: Value()})[out] == ROWS
    assert os.listdir() == ["test.csv"]
    with pytest.raises(JobError, match="no node"):
        run(write, io={CSV("typo.csv"): Value()})


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"workers": 2, "executor": "process"}])
def test_a_failure_keeps_its_type_and_finished_nodes_stay_finished(options):
    good = copy(Value(0), JSON("a.json"), "good", skippable=True)
    bad = node(lambda n: 1 / n, inputs=JSON("a.json"), outputs=JSON("b.json"), name="bad")
    with pytest.raises(ZeroDivisionError) as caught:
        run(good, bad, copy(JSON("b.json"), JSON("c.json")), **options)
    assert caught.value.__notes__[-1] == "In node 'bad'"
    assert run(good).status == {"good": "skipped"}


def test_independent_nodes_run_at_once():
    barrier, outs = threading.Barrier(3, timeout=30), [Value() for _ in range(3)]
    nodes = [node(lambda: barrier.wait(), outputs=out) for out in outs]
    last = node(lambda *numbers: sorted(numbers), inputs=outs, outputs=(total := Value()))
    assert run(last, nodes, workers=3)[total] == [0, 1, 2]
    with ThreadPoolExecutor(3) as executor:
        assert run(last, nodes, workers=3, executor=executor)[total] == [0, 1, 2]


def test_processes_take_and_give_data_that_lives_in_memory():
    shelf, pid = [], Value()
    task = node(lambda n: (os.getpid(), [n], n), inputs=Value(4), outputs=[pid, Generic(write=shelf.extend), JSON("a")])
    result = run(task, executor="process")
    assert result[pid] != os.getpid()
    assert (shelf, result[JSON("a")]) == ([4], 4)


def test_a_dry_run_says_what_would_run_and_changes_nothing():
    a, b, c = JSON("a"), JSON("b"), JSON("c")
    nodes = [copy(a, b, "first", skippable=True), copy(b, c, "second", skippable=True)]
    a.save(1)
    assert set(run(nodes, dry_run=True).status.values()) == {"would run"}
    assert os.listdir() == ["a"]
    run(nodes)
    assert set(run(nodes, dry_run=True).status.values()) == {"skipped"}
    a.save(2)
    reasons = run(nodes, dry_run=True).reasons
    assert reasons == {"first": f"the input {a!r} changed", "second": f"unless 'first' leaves {b!r} as it is"}
    assert c.load() == 1
    run(nodes)
    assert set(run(nodes, force=True).reasons.values()) == {"force=True"}


@pytest.mark.parametrize("executor", ["thread", "process"])
@pytest.mark.parametrize("is_returned", [True, False])
def test_a_node_that_dropped_rows_is_partial_and_runs_again(is_returned, executor):
    p = pipe.input("n").map("n", "m", lambda n: 4 // n, on_error="skip").output("m")
    func = p.stream if is_returned else lambda rows: [{"m": m} for m in p.stream(rows)]
    task = node(func, inputs=(rows := Value([1, 0])), outputs=JSON("a"), skippable=True, name="task")
    for _ in range(2):
        result = run(task, executor=executor)
        assert result.status == {"task": "partial"}
        assert [(f.row, type(f.exception)) for f in result.failures["task"]] == [(1, ZeroDivisionError)]
    rows.save([1, 2])
    assert [run(task).status["task"] for _ in range(2)] == ["ran", "skipped"]


def test_a_pipeline_over_files_reruns_when_one_is_added_or_edited():
    p = pipe.input("path").map("path", "text", lambda path: Path(path).read_text()).output("text")
    out = Parquet("texts.parquet", exposed_type="values")
    task = node(p.stream, inputs=Files("in/*.txt").rows(), outputs=out, skippable=True, name="read")
    for name, text, expected in [("a", "1", ["1"]), ("b", "2", ["1", "2"]), ("a", "3", ["3", "2"])]:
        Text(f"in/{name}.txt").save(text)
        assert run(task)[out] == expected
        assert run(task).status == {"read": "skipped"}


def test_an_unchanged_large_file_is_hashed_once(monkeypatch):
    hashed, digest = [], storage.digest
    monkeypatch.setattr(storage, "digest", lambda path: hashed.append(path.name) or digest(path))
    Bytes("big").save(bytes(17 << 20))
    task = node(len, inputs=Bytes("big"), outputs=JSON("a"), skippable=True)
    assert [run(task).status["len"] for _ in range(3)] == ["ran", "skipped", "skipped"]
    assert hashed.count("big") == 1


def test_an_input_that_changes_during_the_run_leaves_no_record():
    JSON("in").save(1)
    task = node(lambda n: Path("in").write_text("2"), inputs=JSON("in"), outputs=JSON("a"), skippable=True, name="task")
    run(task)
    JSON("in").save(1)
    assert run(task).status == {"task": "ran"}


def test_a_node_may_run_a_job():
    inner = copy(Value(1), JSON("a"), skippable=True)
    assert run(node(lambda: run(inner)[JSON("a")] + 1, outputs=JSON("a"), skippable=True))[JSON("a")] == 2


def test_a_generic_node_with_a_version_is_skippable_though_it_holds_a_connection():
    with closing(sqlite3.connect(":memory:")) as db:
        source = Generic(read=lambda: db.execute("SELECT 1").fetchone(), version=lambda: db.total_changes)
        task = copy(source, JSON("a"), skippable=True)
        assert [run(task).status["copy"] for _ in range(2)] == ["ran", "skipped"]
        db.executescript("CREATE TABLE t (n); INSERT INTO t VALUES (1)")
        assert run(task).status == {"copy": "ran"}


def test_a_script_passes_its_own_classes_between_worker_processes(project):
    project.write(
        script="""
        class Model:
            def predict(self): return 7
        train = node(lambda: Model(), outputs=Pickle("m.p"), skippable=True)
        use = node(lambda model: model.predict(), inputs=Pickle("m.p"), outputs=JSON("o"), skippable=True)
        if __name__ == "__main__":
            print(run(train, use, executor="process")[JSON("o")], *run(train, use).status.values())
        """
    )
    assert project.python("import runpy; runpy.run_path('script.py', run_name='__main__')") == "7 skipped skipped"


def test_another_executor_runs_independent_nodes_at_once():
    both = threading.Barrier(2, timeout=20)
    tasks = [node(lambda: both.wait(), outputs=Value(), name=name) for name in "ab"]
    with ThreadPoolExecutor(2) as pool:
        assert list(run(*tasks, executor=pool).status.values()) == ["ran", "ran"]
