"""Every data source, loading, saving and at both ends of a pipeline, beside the call that one would write by hand.

The hand-written saves sync their file, as a data source does, but check nothing. Each call is held to twice the
hand-written time. PostgreSQL and MongoDB are timed where $POSTGRES_URL and $MONGO_URL name servers, as they do under
`.ci/with-servers`.
"""

from __future__ import annotations

import csv
import gc
import json
import os
import pickle
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import sqlalchemy as sa
import yaml

from benchmarks.harness import is_felt, target
from flowline import io, pipe

WORDS = ["north", "São Paulo", "a longer remark, with a comma", "Kyoto"]
Records = list[dict[str, Any]]


def flat(rows: int, columns: int = 6) -> Records:
    random = np.random.default_rng(0)
    makers = [
        lambda: random.integers(0, 10**6, rows).tolist(),
        lambda: random.random(rows).tolist(),
        lambda: random.choice(WORDS, rows).tolist(),
    ]
    names = [f"c{index}" for index in range(columns)]
    cells = [makers[index % 3]() for index in range(columns)]
    return [dict(zip(names, row, strict=True)) for row in zip(*cells, strict=True)]


def deep(rows: int) -> Records:
    def tree(number: int, depth: int) -> Any:
        return {"n": number, "tags": ["a", "b"], "child": tree(number, depth - 1)} if depth else number / 8

    return [{"c0": number, "c1": number / 8, "c2": tree(number, 20)} for number in range(rows)]


def shapes(large: int, *, nested: bool, wide: int = 1500) -> Iterator[tuple[str, Records]]:
    yield "tiny", flat(10)
    yield "large", flat(large)
    yield "wide", flat(max(large * 6 // wide, 10), wide)
    if nested:
        yield "deep", deep(large // 20)


@dataclass
class Case:
    """`check` gets what flowline's call and then what the hand-written one returned, and tells if both are right."""

    name: str
    ours: Callable[[], Any]
    by_hand: Callable[[], Any]
    check: Callable[[Any, Any], bool] = lambda ours, theirs: bool(ours == theirs)


@dataclass
class Handwritten:
    """One format without flowline. `rows` gives the columns c0 and c1, and `write_rows` takes tuples."""

    read: Callable[[], Any]
    write: Callable[[Any], Any]
    rows: Callable[[], Any]
    write_rows: Callable[[list[str], Iterator[tuple[Any, ...]]], Any]


@contextmanager
def synced(path: Path, mode: str = "wb") -> Iterator[IO[Any]]:
    with open(path, mode, **({} if "b" in mode else {"encoding": "utf-8", "newline": ""})) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def writer(path: Path, write: Callable[[Any, Any], Any], mode: str = "wb") -> Callable[[Any], None]:
    def save(data: Any) -> None:
        with synced(path, mode) as file:
            write(data, file)

    return save


def as_records(data: Any) -> Records:
    if isinstance(data, pd.DataFrame):
        return list(data.to_dict("records"))
    return [{key: value for key, value in row.items() if key != "_id"} for row in data]


def alike(one: Any, other: Any) -> bool:
    """pandas and openpyxl may miss a float's last digit."""
    if isinstance(one, float):
        return bool(abs(one - other) < 1e-12)
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(alike(value, other[key]) for key, value in one.items())
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(alike, one, other))
    return bool(one == other)


def four_ways(name: str, node: Any, hand: Handwritten, records: Records, *, frame: bool) -> Iterator[Case]:
    data = pd.DataFrame(records) if frame else records
    names, tuples = list(records[0]), [tuple(row.values()) for row in records]
    pairs = [row[:2] for row in tuples]
    whole, two = pipe.input(*names).output(*names), pipe.input("c0", "c1").output("c0", "c1")

    def right(*loaded: Any) -> bool:
        return all(alike(records[:: len(records) // 9], as_records(one)[:: len(records) // 9]) for one in loaded)

    def saved(*_: Any) -> bool:
        return right(node.load(), hand.read())

    yield Case(f"{name}, save", lambda: node.save(data), lambda: hand.write(data), saved)
    yield Case(f"{name}, load", node.load, hand.read, right)
    yield Case(
        f"{name}, stream in",
        lambda: list(two.stream(node)),
        lambda: list(hand.rows()),
        lambda ours, theirs: alike(pairs, ours) and alike(sorted(pairs), sorted(theirs)),
    )
    yield Case(
        f"{name}, stream out",
        lambda: node.save(whole.stream(tuples)),
        lambda: hand.write_rows(names, iter(tuples)),
        saved,
    )


def whole_file(read: Callable[[], Any], write: Callable[[Any], Any]) -> Handwritten:
    return Handwritten(
        read,
        write,
        lambda: ((row["c0"], row["c1"]) for row in read()),
        lambda names, rows: write([dict(zip(names, row, strict=True)) for row in rows]),
    )


def by_json(path: Path) -> Handwritten:
    return whole_file(
        lambda: json.loads(path.read_bytes()), writer(path, lambda data, file: file.write(json.dumps(data)), "w")
    )


def by_json_lines(path: Path) -> Handwritten:
    def documents() -> Iterator[Any]:
        with open(path, encoding="utf-8") as file:
            yield from map(json.loads, file)

    write = writer(path, lambda data, file: file.writelines(json.dumps(row) + "\n" for row in data), "w")
    return Handwritten(
        lambda: list(documents()),
        write,
        lambda: ((row["c0"], row["c1"]) for row in documents()),
        lambda names, rows: write(dict(zip(names, row, strict=True)) for row in rows),
    )


def by_yaml(path: Path) -> Handwritten:
    dump = partial(yaml.dump, Dumper=yaml.CSafeDumper, sort_keys=False)
    return whole_file(lambda: yaml.load(path.read_bytes(), yaml.CSafeLoader), writer(path, dump, "w"))


def by_pickle(path: Path) -> Handwritten:
    return whole_file(lambda: pickle.loads(path.read_bytes()), writer(path, pickle.dump))


def by_csv(path: Path) -> Handwritten:
    def rows() -> Iterator[tuple[int, float]]:
        with open(path, encoding="utf-8", newline="") as file:
            yield from ((int(row["c0"]), float(row["c1"])) for row in csv.DictReader(file))

    def write_rows(names: list[str], rows: Iterator[Any]) -> None:
        with synced(path, "w") as file:
            (out := csv.writer(file)).writerow(names)
            out.writerows(rows)

    write = writer(path, lambda frame, file: frame.to_csv(file, index=False))
    return Handwritten(lambda: pd.read_csv(path), write, rows, write_rows)


def by_excel(path: Path) -> Handwritten:
    def rows() -> Any:
        return pd.read_excel(path, engine="calamine", usecols=["c0", "c1"]).itertuples(index=False, name=None)

    write = writer(path, lambda frame, file: frame.to_excel(file, index=False))
    return Handwritten(
        lambda: pd.read_excel(path, engine="calamine"),
        write,
        rows,
        lambda names, rows: write(pd.DataFrame(rows, columns=names)),
    )


def by_parquet(path: Path) -> Handwritten:
    def rows() -> Iterator[tuple[Any, ...]]:
        for batch in pq.ParquetFile(path).iter_batches(columns=["c0", "c1"]):
            yield from zip(*batch.to_pydict().values(), strict=True)

    def write_rows(names: list[str], rows: Iterator[Any]) -> None:
        writer(path, pq.write_table)(pa.table(list(map(pa.array, zip(*rows, strict=True))), names))

    write = writer(path, lambda frame, file: frame.to_parquet(file))
    return Handwritten(lambda: pd.read_parquet(path), write, rows, write_rows)


def by_sql(connect: Callable[[], Any], url: str, mark: str) -> Handwritten:
    """pandas for frames, and the driver for rows. Each call connects, as a data source's does."""
    engine = sa.create_engine(url, poolclass=sa.NullPool)

    def read() -> Any:
        with closing(connect()) as connection:
            return pd.read_sql("SELECT * FROM theirs", connection if mark == "?" else engine)

    def write(frame: Any) -> None:
        with closing(connect()) as connection:
            frame.to_sql("theirs", connection if mark == "?" else engine, if_exists="replace", index=False)

    def rows() -> Iterator[Any]:
        with closing(connect()) as connection:
            yield from connection.execute("SELECT c0, c1 FROM theirs")

    def write_rows(names: list[str], rows: Iterator[Any]) -> None:
        with closing(connect()) as connection:
            connection.execute("DELETE FROM theirs")
            connection.cursor().executemany(f"INSERT INTO theirs VALUES ({', '.join([mark] * len(names))})", rows)
            connection.commit()

    return Handwritten(read, write, rows, write_rows)


def by_mongo(url: str) -> Handwritten:
    import pymongo

    def find(*projection: Any) -> Iterator[Any]:
        with pymongo.MongoClient(url) as client:
            yield from client.flowline_bench.theirs.find({}, *projection)

    def write(documents: Any) -> None:
        with pymongo.MongoClient(url) as client:
            client.flowline_bench.theirs.drop()
            client.flowline_bench.theirs.insert_many(map(dict, documents))

    return Handwritten(
        lambda: list(find()),
        write,
        lambda: ((row["c0"], row["c1"]) for row in find(["c0", "c1"])),
        lambda names, rows: write(zip(names, row, strict=True) for row in rows),
    )


def documents(folder: Path) -> Iterator[Case]:
    formats = [(io.JSON, by_json, 20_000), (io.JSONLines, by_json_lines, 20_000), (io.Pickle, by_pickle, 20_000)]
    for kind, hand, large in [*formats, (io.YAML, by_yaml, 600)]:
        for shape, records in shapes(large, nested=True, wide=min(large // 2, 1500)):
            name = f"{kind.__name__}, {shape}"
            yield from four_ways(name, kind(folder / "ours"), hand(folder / "theirs"), records, frame=False)


def tables(folder: Path) -> Iterator[Case]:
    formats = [(io.CSV, by_csv, "csv", 40_000, 5000), (io.Parquet, by_parquet, "parquet", 40_000, 1500)]
    for kind, hand, suffix, large, wide in [*formats, (io.Excel, by_excel, "xlsx", 2000, 1000)]:
        for shape, records in shapes(large, nested=kind is io.Parquet, wide=wide):
            ours, theirs = (folder / f"{whose}-{shape}.{suffix}" for whose in ("ours", "theirs"))
            yield from four_ways(f"{kind.__name__}, {shape}", kind(ours), hand(theirs), records, frame=True)


def databases(folder: Path) -> Iterator[Case]:
    for shape, records in shapes(20_000, nested=False, wide=1000):
        hand = by_sql(partial(sqlite3.connect, db := folder / f"{shape}.db"), f"sqlite:///{db}", "?")
        yield from four_ways(f"SQLite, {shape}", io.SQL(db, "ours"), hand, records, frame=True)
    if url := os.environ.get("POSTGRES_URL"):
        import psycopg

        hand = by_sql(partial(psycopg.connect, url), url.replace("://", "+psycopg://"), "%s")
        for shape, records in shapes(5000, nested=False, wide=300):
            yield from four_ways(f"PostgreSQL, {shape}", io.SQL(url, f"ours_{shape}"), hand, records, frame=True)
    if url := os.environ.get("MONGO_URL"):
        for shape, records in shapes(10_000, nested=True):
            node = io.Mongo(url, "flowline_bench", "ours")
            yield from four_ways(f"MongoDB, {shape}", node, by_mongo(url), records, frame=False)


def save_and_load(name: str, node: Any, data: Any, read: Callable[[], Any], write: Any) -> Iterator[Case]:
    def right(*loaded: Any) -> bool:
        return all(np.array_equal(one, data) if isinstance(data, np.ndarray) else one == data for one in loaded)

    yield Case(f"{name}, save", lambda: node.save(data), lambda: write(data), lambda *_: right(node.load(), read()))
    yield Case(f"{name}, load", node.load, read, right)


def plain_files(folder: Path, shape: str, count: int) -> Iterator[Case]:
    ours, theirs, one = folder / "ours", folder / "theirs", pipe.input("x").output("x")
    lines = [f"line {number} of São Paulo" for number in range(count)]
    text, array = "\n".join(lines), np.random.default_rng(0).random((count, 16), np.float32)

    def read_lines() -> list[str]:
        with open(theirs, encoding="utf-8") as file:
            return [line.rstrip("\n") for line in file]

    put, put_text = (writer(theirs, lambda data, file: file.write(data), mode) for mode in ("wb", "w"))
    put_lines = writer(theirs, lambda data, file: file.writelines(line + "\n" for line in data), "w")
    put_array = writer(theirs, lambda data, file: np.save(file, data))
    yield from save_and_load(f"Bytes, {shape}", io.Bytes(ours), text.encode(), theirs.read_bytes, put)
    yield from save_and_load(f"Text, {shape}", io.Text(ours), text, partial(theirs.read_text, "utf-8"), put_text)
    for name, node, data, read, write in [
        ("Text lines", io.Text(ours, lines=True), lines, read_lines, put_lines),
        ("NumPy", io.NumPy(ours), array, partial(np.load, theirs), put_array),
    ]:
        yield from save_and_load(f"{name}, {shape}", node, data, read, write)
        yield Case(
            f"{name}, {shape}, stream in",
            lambda node=node: list(one.stream(node)),
            lambda read=read: list(read()),
            np.array_equal,
        )
        yield Case(
            f"{name}, {shape}, stream out",
            lambda node=node, data=data: node.save(one.stream(data)),
            lambda write=write, data=data: write(list(data)),
            lambda *_, node=node, read=read: np.array_equal(node.load(), read()),
        )


def listing(folder: Path, shape: str, count: int) -> Iterator[Case]:
    for number in range(count):
        (parent := folder / shape / str(number % 50)).mkdir(parents=True, exist_ok=True)
        (parent / f"{number}.jpg").touch()

    def walk() -> list[str]:
        return sorted(os.path.join(root, name) for root, _, names in os.walk(folder / shape) for name in names)

    node, paths = io.Files(folder / shape), pipe.input("path").output("path")
    yield Case(f"Files, {shape}, load", node.load, lambda: pd.DataFrame({"path": walk()}), pd.DataFrame.equals)
    yield Case(f"Files, {shape}, stream in", lambda: list(paths.stream(node)), walk)


def options(folder: Path) -> Iterator[Case]:
    records = flat(40_000)
    frame, path, packed = pd.DataFrame(records), folder / "options.csv", folder / "options.csv.gz"
    frame.to_csv(path, index=False)
    numbers = frame[["c1", "c4"]]
    numbers.to_parquet(matrix := folder / "numbers.parquet")

    def right(*frames: Any) -> bool:
        return all(alike(records[::999], as_records(one)[::999]) for one in frames)

    def kept(*_: Any) -> bool:
        return right(pd.read_csv(packed), pd.read_csv(folder / "theirs.csv.gz"))

    compression = {"method": "gzip", "compresslevel": 6}
    yield Case(
        "CSV, compressed, save",
        lambda: io.CSV(packed).save(frame),
        lambda: frame.to_csv(folder / "theirs.csv.gz", index=False, compression=compression),
        kept,
    )
    yield Case("CSV, compressed, load", io.CSV(packed).load, lambda: pd.read_csv(packed), right)
    yield Case(
        "CSV, as records", io.CSV(path, exposed_type="records").load, lambda: as_records(pd.read_csv(path)), right
    )
    yield Case("CSV, rows()", lambda: list(io.CSV(path).rows()), lambda: as_records(pd.read_csv(path)), right)
    yield Case("CSV, as text", io.CSV(path, types=str).load, lambda: pd.read_csv(path, dtype=str), pd.DataFrame.equals)
    yield Case(
        "CSV, as Arrow",
        io.CSV(path, exposed_type="arrow").load,
        lambda: pyarrow.csv.read_csv(path),
        pa.Table.equals,
    )
    as_array = io.Parquet(matrix, exposed_type="numpy")
    yield Case("Parquet, as NumPy", as_array.load, lambda: pd.read_parquet(matrix).to_numpy(), np.array_equal)
    (lines := io.JSONLines(folder / "options.jsonl", exposed_type="pandas")).save(records)
    yield Case("JSONLines, as pandas", lines.load, lambda: pd.read_json(lines.path, lines=True), right)

    keyed = [{"id": number, **row} for number, row in enumerate(records[:20_000])]
    names, db = list(keyed[0]), folder / "upsert.db"
    with closing(sqlite3.connect(db)) as connection:
        for table in ("ours", "theirs"):
            connection.execute(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, {', '.join(names[1:])})")

    def upsert() -> None:
        with closing(sqlite3.connect(db)) as connection, connection:
            connection.executemany(f"INSERT OR REPLACE INTO theirs VALUES (:{', :'.join(names)})", keyed)

    ours, theirs = (io.SQL(db, table, exposed_type="records") for table in ("ours", "theirs"))
    yield Case("SQLite, upsert", lambda: ours.upsert(keyed, "id"), upsert, lambda *_: ours.load() == theirs.load())


def cases(folder: Path) -> Iterator[Case]:
    for shape, count in (("tiny", 10), ("large", 100_000)):
        yield from plain_files(folder, shape, count)
        yield from listing(folder, shape, min(count, 10_000))
    yield from documents(folder)
    yield from tables(folder)
    yield from databases(folder)
    yield from options(folder)


def seconds(case: Case, clock: Callable[[], float] = time.perf_counter) -> tuple[float, float]:
    """The best time of each side, over three interleaved rounds, or more where they are short."""
    assert case.check(case.ours(), case.by_hand()), case.name
    ours: list[float] = []
    theirs: list[float] = []
    while len(ours) < 3 or (sum(ours) + sum(theirs) < 0.03 and len(ours) < 30):
        for run, times in ((case.ours, ours), (case.by_hand, theirs)):
            start = clock()
            run()
            times.append(clock() - start)
    return min(ours), min(theirs)


def main() -> None:
    gc.freeze()
    print("\nData sources: flowline's time over that of the hand-written call")
    for server in ("POSTGRES_URL", "MONGO_URL"):
        if not os.environ.get(server):
            print(f"  skipped: the server that ${server} would name")
    with tempfile.TemporaryDirectory() as folder:
        for case in cases(Path(folder)):
            ours, theirs = seconds(case)
            what = f"{case.name}, {ours * 1e3:,.2f} ms beside {theirs * 1e3:,.2f}"
            if is_felt(ours - theirs):
                target(what, ours / theirs, at_most=2)
            else:
                print(f"  small  {what}: {ours / theirs:,.2f}", flush=True)
