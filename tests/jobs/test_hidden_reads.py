"""A skippable node runs again when something that it read by itself has changed, and only then."""

import ctypes
import importlib
import json
import linecache
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flowline import node, pipe, run, storage
from flowline.io import CSV, JSON, SQL, Bytes, Excel, Files, Pickle, Text, Value
from flowline_ops import image

OUT = "out.json"


def follows(func, change, inputs=None, executor="thread", **wiring):
    """`change(n)` sets the world so that `func` gives `n`."""
    task = node(func, inputs=inputs, outputs=JSON(OUT), skippable=True, name="task", **wiring)
    for number in (1, 2):
        change(number)
        result = run(task, executor=executor)
        assert (result.status["task"], result[JSON(OUT)]) == ("ran", number)
        assert (again := run(task)).status["task"] == "skipped", again.reasons
    return result.reasons["task"]


def name(extension):
    """No constant of the node's names this file."""
    return "".join(["hid", "den.", extension])


def write(number):
    Path(name("txt")).write_text(str(number))


def write_table(number, path="hidden.parquet"):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    pq.write_table(pa.table({"n": [number]}), path)


def add_file(number):
    Text(f"folder/{number}.txt").save("")


def on_a_thread():
    found = []
    thread = threading.Thread(target=lambda: found.append(int(Path(name("txt")).read_text())))
    thread.start()
    thread.join()
    return found[0]


def query():
    with closing(sqlite3.connect(name("db"))) as db:
        return db.execute("SELECT n FROM t").fetchone()[0]


def natively(path):
    """Read a digit through the C library, of which Python sees nothing."""
    with os.fdopen(ctypes.CDLL(None).open(path.encode(), os.O_RDONLY)) as file:
        return int(file.read())


def attached(statement, *values):
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(statement, values)
        return db.execute("SELECT n FROM other.t").fetchone()[0]


def in_open_folder():
    folder = os.open(os.curdir, os.O_RDONLY)
    with closing(open(name("txt"), opener=lambda path, flags: os.open(path, flags, dir_fd=folder))) as file:
        os.close(folder)
        return int(file.read())


def digit_in(path):
    return lambda number: Bytes(path).save(b"%d" % number)


def table_in(path):
    return lambda number: SQL(path, "t").save([{"n": number}])


SEVEN, SCANS = 7, "scans"
CASES = {
    "a native name with an ending": (lambda: natively(f"{SEVEN}.png"), digit_in("7.png")),
    "a native name in a folder": (lambda: natively(f"scans/a/{SEVEN:03}.png"), digit_in("scans/a/007.png")),
    "a native name from a template": (lambda: natively("scans/s%03d.png" % SEVEN), digit_in("scans/s007.png")),  # noqa: UP031
    "a native name in a setting's folder": (lambda: natively(f"{SCANS}/{SEVEN}"), digit_in("scans/7")),
    "a native name in any folder": (lambda: natively(f"{SEVEN}/{SEVEN}.png"), digit_in("7/7.png")),
    "native names from a listing": (
        lambda: sum(natively(os.path.join(SCANS, entry)) for entry in os.listdir(SCANS)),
        digit_in("scans/7.raw"),
    ),
    "a native name from a Path": (lambda: natively(str(Path(SCANS) / str(SEVEN))), digit_in("scans/7")),
    "ATTACH": (lambda: attached("ATTACH 'b.db' AS other"), table_in("b.db")),
    "ATTACH of a name made on the spot": (lambda: attached(f"ATTACH '{SEVEN}.db' AS other"), table_in("7.db")),
    "ATTACH of a parameter": (lambda: attached("ATTACH ? AS other", f"{SEVEN}.db"), table_in("7.db")),
    "dir_fd": (in_open_folder, write),
    "a mode": (
        lambda: os.stat(name("txt")).st_mode & 3,
        lambda n: (n == 1 and write(0)) or os.chmod(name("txt"), 0o600 + n),
    ),
    "a folder's mode": (
        lambda: os.stat("a").st_mode & 3,
        lambda n: os.makedirs("a", exist_ok=True) or os.chmod("a", 0o700 + n),
    ),
    "open": (lambda: int(Path(name("txt")).read_text()), write),
    "a thread": (on_a_thread, write),
    "a missing file": (lambda: 1 + os.path.exists(name("txt")), lambda n: n == 2 and write(n)),
    "a size": (lambda: os.path.getsize(name("txt")), lambda n: write("x" * n)),
    "access": (lambda: 1 + os.access(name("txt"), os.F_OK), lambda n: n == 2 and write(n)),
    "a time": (lambda: Path(name("txt")).stat().st_mtime, lambda n: write(0) or os.utime(name("txt"), (n, n))),
    "entries": (lambda: sum(e.stat().st_size for e in os.scandir("folder")), lambda n: Text("folder/a").save("x" * n)),
    "a link": (
        lambda: int(os.readlink(name("lnk"))),
        lambda n: os.symlink(str(n), "new") or os.replace("new", name("lnk")),
    ),
    "listdir": (lambda: len(os.listdir("folder")), add_file),
    "rglob": (lambda: len(list(Path("folder").rglob("*.txt"))), add_file),
    "storage.glob": (lambda: len(storage.glob("folder/*.txt")), add_file),
    "a data source made inside": (lambda: JSON(name("txt")).load(), write),
    "a URL": (lambda: JSON(f"memory://{os.getcwd()}/a").load(), lambda n: JSON(f"memory://{os.getcwd()}/a").save(n)),
    "SQLite": (query, lambda n: SQL(name("db"), "t").save([{"n": n}])),
    "NumPy": (lambda: int(np.load(name("npy"), mmap_mode="r")[0]), lambda n: np.save(name("npy"), [n])),
    "a constant for native code": (lambda: natively("hidden.txt"), write),
    "Arrow": (lambda: pq.read_table(name("parquet"))["n"][0].as_py(), write_table),
    "an Arrow folder": (lambda: pq.read_table("parts").num_rows, lambda n: write_table(n, f"parts/{n}.parquet")),
    "a Polars glob": (lambda: pl.read_parquet("parts/*.parquet")["n"][0], lambda n: write_table(n, "parts/a.parquet")),
}


@pytest.mark.parametrize("case", CASES)
def test_a_file_or_a_folder_counts_however_it_is_read(case):
    follows(*CASES[case])


def test_the_reads_of_a_node_in_a_worker_process_count():
    reason = follows(lambda: int(Path(name("txt")).read_text()), write, executor="process")
    assert reason == f"the file {os.path.abspath('hidden.txt')} changed"


@pytest.mark.parametrize(
    "read", [lambda: os.environ["REGION"], lambda: os.getenv("REGION"), lambda: dict(os.environ)["REGION"]]
)
def test_an_environment_variable_counts_and_its_value_is_not_stored(read, monkeypatch):
    reason = follows(lambda: int(read()[-1]), lambda n: monkeypatch.setenv("REGION", f"correct-horse-{n}"))
    assert reason == "the environment variable REGION changed"
    assert b"correct-horse" not in Path(".flowline/state.sqlite").read_bytes()


@pytest.mark.parametrize(
    ("table", "first"),
    [
        (lambda: CSV("list.csv"), lambda table: table["path"].iloc[-1]),
        (lambda: CSV("list.csv", exposed_type="arrow"), lambda table: table["path"][-1].as_py()),
        (lambda: CSV("list.csv", exposed_type="polars"), lambda table: table["path"][-1]),
        (lambda: CSV("list.csv", exposed_type="records"), lambda rows: rows[-1]["path"]),
        (lambda: CSV("list.csv").rows(), lambda rows: list(rows)[-1]["path"]),
    ],
)
def test_one_path_among_many_cells_counts_though_native_code_opens_it(table, first):
    Path("list.csv").write_text("path\n" + "".join(f"word{n}\n" for n in range(2000)) + "hidden.txt\n")
    follows(lambda data: natively(first(data)), write, inputs=table())


def test_a_photo_that_a_csv_names_counts():
    Path("photos.csv").write_text("path\nphoto.png\n")
    p = pipe.input("path").map("path", "img", image.load()).map("img", "shade", lambda a: int(a.max())).output("shade")
    follows(
        lambda rows: next(iter(p.stream(rows))),
        lambda n: image.save()(np.full((8, 8, 3), n, np.uint8), "photo.png"),
        inputs=CSV("photos.csv").rows(),
    )


def test_a_module_that_is_imported_from_an_added_path_counts(project):
    os.mkdir("lib")
    project.write(
        job="""
        @node(outputs=JSON("out.json"), skippable=True)
        def task():
            import sys
            sys.path.insert(0, "lib")
            import pricing
            return pricing.price()
        """
    )
    statuses = []
    for price in (1, 1, 2):
        Path("lib/pricing.py").write_text(f"def price(): return {price}")
        statuses.append(project.run()["task"])
    assert (statuses, JSON(OUT).load()) == (["ran", "skipped", "ran"], 2)


@pytest.mark.filterwarnings("ignore:registration of accessor")
def test_a_registered_accessor_counts(project, request):
    request.addfinalizer(lambda: delattr(pd.DataFrame, "geo"))
    project.write(
        job="""
        import pandas as pd
        @pd.api.extensions.register_dataframe_accessor("geo")
        class Geo:
            def __init__(self, table): pass
            def centre(self): return 11
        @node(outputs=JSON("out.json"), skippable=True)
        def task(): return pd.DataFrame().geo.centre()
        """
    )
    assert [project.run_here()["task"] for _ in range(2)] == ["ran", "skipped"]
    project.edit("11", "22")
    assert (project.run_here(), JSON(OUT).load()) == ({"task": "ran"}, 22)


def test_a_file_that_is_rewritten_through_an_open_memory_map_counts():
    """It is large, since a small file's digest is not kept while the file is young."""
    mapped = np.memmap("data.bin", np.uint8, "w+", shape=(17 << 20,))

    def change(number):
        mapped[0] = number

    follows(lambda data: data[0], change, inputs=Bytes("data.bin"))


def test_another_table_of_its_database_counts_only_if_the_node_reads_it():
    def count(rows):
        return [{"n": len(list(rows))}]

    def by_hand():
        return [{"n": query()}]

    source, other = SQL(name("db"), "source"), SQL(name("db"), "t")
    source.save([{"a": 1}])
    other.save([{"n": 1}])
    p = pipe.input("a").output("a")
    nodes = [
        node(count, inputs=source.rows(), outputs=SQL(name("db"), "counted"), skippable=True),
        node(p.stream, inputs=source.rows(), outputs=Excel("book.xlsx", "a"), skippable=True, name="copy"),
        node(lambda table: table, inputs=source, outputs=Excel("book.xlsx", "b"), skippable=True, name="load"),
        node(by_hand, outputs=(out := SQL(name("db"), "out", exposed_type="values")), skippable=True),
    ]
    run(nodes)
    assert set((result := run(nodes)).status.values()) == {"skipped"}, result.reasons
    other.save([{"n": 2}])
    result = run(nodes)
    assert ([name for name, status in result.status.items() if status == "ran"], result[out]) == (["by_hand"], [2])


def test_its_own_log_scratch_files_and_outputs_are_no_change():
    @node(outputs=JSON(OUT), skippable=True)
    def task():
        with open("log.txt", "a") as log:
            log.write("ran\n")
        Path(scratch := f"{os.urandom(4).hex()}.tmp").write_text("1")
        number = json.loads(Path(scratch).read_text())
        os.remove(scratch)
        pd.DataFrame({"n": [number]}).to_parquet(name("parquet"))
        return number + 0 * len(list(os.walk(".")))

    assert [run(task).status["task"] for _ in range(3)] == ["ran", "skipped", "skipped"]


def test_a_file_that_changes_while_the_node_runs_makes_it_run_again():
    def read_and_wait():
        number = int(Path(name("txt")).read_text())
        subprocess.run([sys.executable, "-c", "open('hid' + 'den.txt', 'w').write('2')"], check=True)
        return number

    write(1)
    task = node(read_and_wait, outputs=JSON(OUT), depends_on=Value(0), skippable=True)
    assert [run(task)[JSON(OUT)] for _ in range(2)] == [1, 2]


def test_a_node_that_starts_a_program_skips_only_if_it_declares_what_that_reads():
    def task():
        return subprocess.run([sys.executable, "-S", "-c", ""], check=False).returncode

    bare = node(task, outputs=JSON("a.json"), skippable=True, name="bare")
    declared = node(task, outputs=JSON("b.json"), depends_on=Files("*.txt"), skippable=True, name="declared")
    run(bare, declared)
    result = run(bare, declared)
    assert result.status == {"bare": "ran", "declared": "skipped"}
    assert "reads cannot be seen" in result.reasons["bare"]


def test_nodes_that_run_at_once_keep_their_reads_apart():
    def reader(path):
        def read():
            sys.both_running.wait()
            text = Path(path).read_text()
            sys.both_running.wait()
            return text

        Path(path).write_text("1")
        return read

    nodes = [node(reader(f"{n}.txt"), outputs=Pickle(f"{n}.p"), skippable=n != "c", name=n) for n in "abc"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "both_running", threading.Barrier(3, timeout=30), raising=False)
        run(nodes, workers=3)
        for changed in "bc":
            Path(f"{changed}.txt").write_text("2")
        assert run(nodes, dry_run=True).status == {"a": "skipped", "b": "would run", "c": "would run"}


def test_the_reads_of_a_job_inside_a_node_count():
    inner = node(lambda: int(Path(name("txt")).read_text()), outputs=JSON("inner.json"), skippable=True)
    outer = node(lambda: run(inner)[JSON("inner.json")], outputs=JSON(OUT), skippable=True)
    for number in (1, 2):
        write(number)
        assert run(outer)[JSON(OUT)] == number
        run(outer, force=True)  # The inner node is skipped, and reads nothing.


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"workers": 1, "executor": "process"}])
def test_what_a_step_reads_or_is_given_counts_wherever_it_runs(options):
    def read(path):
        return min(natively(path), int(Path(path).with_suffix(".md").read_text()))

    chain = pipe.input("extension").map("extension", "path", lambda extension: f"hidden.{extension}")
    with chain.map("path", "n", read, **options).output("n") as p:
        task = node(p.stream, inputs=Value(["txt"]), outputs=(out := JSON(OUT)), skippable=True, name="task")
        for given, opened in [(3, 3), (2, 3), (2, 1)]:
            write(given), Path("hidden.md").write_text(str(opened))
            assert run(task)[out] == [{"n": min(given, opened)}]
            assert run(task).status == {"task": "skipped"}


def test_a_file_that_is_read_by_its_line():
    def line():
        linecache.clearcache()
        return int(linecache.getline(name("txt"), 1))

    follows(line, write)


@pytest.mark.parametrize("consume", [os.remove, lambda path: os.replace(path, "archive.txt")])
def test_a_file_that_it_consumed_is_delivered_again(consume):
    def take():
        number = int(Path(name("txt")).read_text())
        consume(name("txt"))
        return number

    assert "appeared" in follows(take, write)


def test_a_folder_that_an_input_names_counts_for_native_code():
    (settings := JSON("settings.json")).save({"root": "photos"})
    follows(lambda given: natively(f"{given['root']}/{SEVEN}"), digit_in("photos/7"), inputs=settings)


def test_files_that_native_code_cannot_have_read_are_no_change():
    def first():
        return natively(f"scans/{SEVEN}.json") + int(Path(f"scans/{SEVEN}.txt").read_text())

    one, two = JSON("scans/one.json"), JSON("scans/two.json")
    nodes = [node(first, outputs=one, skippable=True), node(lambda _: os.urandom(8).hex(), inputs=one, outputs=two)]
    for path in "scans/7.json", "scans/7.txt":
        digit_in(path)(1)
    run(nodes)
    for path in "scans/8.txt", "scans/8.png", "notes.md":
        digit_in(path)(1)
    assert (again := run(nodes)).status["first"] == "skipped", again.reasons


def by_find_spec():
    return 1 + bool(find_spec("a_late_module"))


def by_import():
    with suppress(ImportError):
        import a_late_module  # noqa: F401

        return 2
    return 1


@pytest.mark.parametrize("look", [by_find_spec, by_import])
def test_a_module_that_was_looked_for_and_appears_later_counts(look, tmp_path, monkeypatch, request):
    (tmp_path / "lib").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "lib")
    request.addfinalizer(lambda: sys.modules.pop("a_late_module", None))
    task = node(look, outputs=JSON(OUT), skippable=True, name="task")
    assert (run(task)[JSON(OUT)], run(task).status["task"]) == (1, "skipped")
    Path("lib/a_late_module.py").touch()
    importlib.invalidate_caches()
    assert run(task)[JSON(OUT)] == 2


def test_a_whole_path_or_a_key_does_not_make_its_folder_count():
    def count():
        return natively("hidden.txt") + len({"logs": "logs/unused.out"})

    task = node(count, outputs=JSON(OUT), skippable=True)
    write(1)
    for number in 1, 2:
        digit_in("logs/today")(number)
        result = run(task)
    assert result.status["count"] == "skipped", result.reasons
