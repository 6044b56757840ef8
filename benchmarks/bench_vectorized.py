"""Vectorized steps beside table engines and hand-written loops, with the same NumPy functions on every side."""

import logging
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import race, target
from flowline import pipe
from flowline.io import Parquet

ROWS, BLOCK = 5_000_000, 1 << 15


def total_of(price, count):
    return np.log1p(price) * count


def taxed(total):
    return total * 1.2 + 1


def is_large(total):
    return total > 25


def chain(**options):
    return (
        pipe.input("id", "price", "count")
        .map(("price", "count"), "total", total_of, **options)
        .map("total", "total", taxed, **options)
        .filter("total", "total", "total", is_large, **options)
        .output("id", "total")
    )


def columns(first, rows):
    rng = np.random.default_rng(first)
    return {"id": np.arange(first, first + rows), "price": rng.random(rows) * 100, "count": rng.integers(1, 12, rows)}


def write_input(path, rows):
    parts = (pa.table(columns(first, 1_000_000)) for first in range(0, rows, 1_000_000))
    with pq.ParquetWriter(path, pa.table(columns(0, 1)).schema) as writer:
        for part in parts:
            writer.write_table(part)


def by_hand(table):
    for at in range(0, len(table["id"]), BLOCK):
        ids, price, count = (table[name][at : at + BLOCK] for name in ("id", "price", "count"))
        total = taxed(total_of(price, count))
        keep = is_large(total)
        yield ids[keep], total[keep]


def with_polars(source, out):
    import polars as pl

    def batches(inputs, function, kind):
        def call(series):
            return pl.Series(function(*(each.to_numpy() for each in series)))

        return pl.map_batches(inputs, call, return_dtype=kind, is_elementwise=True)

    frame = pl.scan_parquet(source).with_columns(total=batches(["price", "count"], total_of, pl.Float64))
    frame = frame.with_columns(total=batches(["total"], taxed, pl.Float64))
    frame = frame.filter(batches(["total"], is_large, pl.Boolean)).select("id", "total")
    frame.sink_parquet(out, compression="snappy", engine="streaming")  # As flowline writes it. Its default is slower.


def with_daft(source, out):
    import daft

    def batches(function, kind):
        def call(*series):
            return function(*(each.to_arrow().to_numpy(zero_copy_only=False) for each in series))

        return daft.func.batch(return_dtype=kind)(call)

    number, frame = daft.DataType.float64(), daft.read_parquet(str(source))
    frame = frame.with_column("total", batches(total_of, number)(daft.col("price"), daft.col("count")))
    frame = frame.with_column("total", batches(taxed, number)(daft.col("total")))
    frame = frame.where(batches(is_large, daft.DataType.bool())(daft.col("total"))).select("id", "total")
    frame.write_parquet(str(out), write_mode="overwrite")


def kept(batch):
    total = taxed(total_of(np.asarray(batch["price"]), np.asarray(batch["count"])))
    keep = is_large(total)
    return {"id": np.asarray(batch["id"])[keep], "total": total[keep]}


def with_ray(source, out):
    import ray.data

    ray.data.read_parquet(str(source)).map_batches(kept).write_parquet(str(out), mode=ray.data.SaveMode.OVERWRITE)


def with_hugging_face(source, out):
    """Streaming, and in Arrow's format, which are its quickest."""
    import datasets

    rows = datasets.IterableDataset.from_parquet(str(source), batch_size=1 << 18).with_format("arrow")
    done = rows.map(lambda batch: pa.table(kept(batch)), batched=True, batch_size=1 << 18)
    with pq.ParquetWriter(out, pa.schema({"id": pa.int64(), "total": pa.float64()})) as writer:
        for batch in done.iter(1 << 18):
            writer.write_table(batch)


def start_ray():
    import ray
    import ray.data

    ray.init(include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
    ray.data.DataContext.get_current().enable_progress_bars = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)


def files(folder):
    source, p = folder / "in.parquet", chain(vectorized=True)
    write_input(source, ROWS)
    expected = kept(pq.read_table(source))
    writers = {
        "flowline": lambda source, out: Parquet(out).save(p.stream(Parquet(source))),
        "Polars, streaming": with_polars,
        "Daft": with_daft,
        "Hugging Face datasets": with_hugging_face,
        "Ray Data": with_ray,
    }

    def check(name, _):
        table = pq.read_table(folder / name).sort_by("id")
        assert all(np.array_equal(table[column], values) for column, values in expected.items()), name

    def timed(names):
        contenders = {name: (lambda name=name: writers[name](source, folder / name), ROWS) for name in names}
        return race("Parquet to Parquet, two maps and a filter", "rows", contenders, check)

    rates = timed([*writers][:-1])
    target("flowline / Polars", rates["flowline"] / rates["Polars, streaming"], at_least=1)
    for peer in "Daft", "Hugging Face datasets":
        target(f"flowline / {peer}", rates["flowline"] / rates[peer], at_least=2)
    start_ray()  # Only now, since its idle processes take time from the others.
    rates = timed(["flowline", "Ray Data"])
    target("flowline / Ray Data", rates["flowline"] / rates["Ray Data"], at_least=2)


def in_memory():
    table, p, few = columns(0, ROWS), chain(vectorized=True), ROWS // 25
    rows, plain = {name: column[:few].tolist() for name, column in table.items()}, chain()
    expected = kept(table)

    def check(name, result):
        ids = result["id"] if name == "flowline" else np.concatenate([ids for ids, _ in result], axis=None)
        assert len(ids) > few // 4 and np.array_equal(ids, expected["id"][: len(ids)]), name

    contenders = {
        "flowline": (lambda: p.stream(table).to_arrow(), ROWS),
        "by hand, over NumPy blocks": (lambda: list(by_hand(table)), ROWS),
        "flowline, row by row": (lambda: list(plain.stream(rows)), few),
    }
    ours, hand, loop = race("The same in memory", "rows", contenders, check).values()
    target("flowline / by hand", ours / hand, at_least=0.85)
    target("flowline / row by row", ours / loop, at_least=10)


def rare_rows():
    table = pa.table(columns(0, ROWS))

    def pipeline(**options):
        rare = pipe.input("id", "price").filter("id", "id", "price", lambda price: price < 1, **options)
        return rare.map(("id", "price"), "text", "{}: {:.2f}".format).output("text")

    def check(name, texts):
        assert len(texts) == (table["price"].to_numpy() < 1).sum(), name

    pipelines = {"a vectorized filter": pipeline(vectorized=True), "all in rows": pipeline()}
    contenders = {name: (lambda p=p: list(p.stream(table)), ROWS) for name, p in pipelines.items()}
    ours, rows = race("A filter that keeps 1%, then a Python step", "rows", contenders, check, rounds=3).values()
    target("vectorized / all in rows", ours / rows, at_least=10)


def memory(folder):
    script = (
        "import sys; from benchmarks.bench_vectorized import Parquet, chain\n"
        "Parquet(sys.argv[2]).save(chain(vectorized=True).stream(Parquet(sys.argv[1])))\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    peaks = []
    for rows in ROWS, 10 * ROWS:
        write_input(folder / "in.parquet", rows)
        command = [sys.executable, "-c", script, folder / "in.parquet", folder / "out.parquet"]
        peaks.append(int(subprocess.check_output(command)) / 1024)
    print(f"\nPeak memory, Parquet to Parquet\n  5M rows: {peaks[0]:.0f} MB, 50M rows: {peaks[1]:.0f} MB")
    target("peak at 50M rows / at 5M", peaks[1] / peaks[0], at_most=1.1)


def main():
    in_memory()
    rare_rows()
    with tempfile.TemporaryDirectory() as folder:
        memory(Path(folder))
        files(Path(folder))
