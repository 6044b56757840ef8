"""Tables: loading a CSV file and a workbook, and streaming a CSV file through a pipeline to Parquet."""

from __future__ import annotations

import csv
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.harness import race, target
from flowline import pipe
from flowline.io import CSV, Excel, Parquet

ROWS = 1_000_000
CITIES = ["Paris", "Oslo", "Lima", "New York", "Kyoto", "São Paulo"]
NOTES = ["", "", "leave at the door", "ring twice, please", 'says "fragile"', "gift\nwrap"]
TYPES = {"id": int, "day": "date", "city": str, "quantity": int, "price": float, "score": float}


def orders(count: int, seed: int = 0, *, notes: bool = False) -> pa.Table:
    random = np.random.default_rng(seed)
    columns = {
        "id": np.arange(count) + seed * count,
        "day": pa.array(random.integers(18_000, 20_000, count, np.int32)).cast(pa.date32()),
        "city": pa.array(CITIES).take(random.integers(0, len(CITIES), count)),
        "quantity": random.integers(0, 100, count),
        "price": np.round(random.random(count) * 1000, 2),
        "score": random.random(count),
    }
    if notes:
        columns["note"] = pa.array([note or None for note in NOTES]).take(random.integers(0, len(NOTES), count))
    return pa.table(columns)


def write_orders(path: Path, millions: int) -> None:
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    with pyarrow.csv.CSVWriter(path, orders(1).schema, write_options=options) as writer:
        for seed in range(millions):
            writer.write_table(orders(ROWS, seed))


def check_frame(expected: pa.Table, name: str, frame: pd.DataFrame) -> None:
    assert list(frame.columns) == expected.schema.names, name
    for column in ("id", "quantity", "city"):
        assert frame[column].tolist() == expected[column].to_pylist(), (name, column)
    # Some versions of pandas can miss a float's last digit.
    np.testing.assert_allclose(frame["score"], expected["score"], rtol=0 if "flowline" in name else 1e-9)
    assert str(frame["day"].iloc[-1])[:10] == str(expected["day"][-1].as_py()), name


def loading_csv(title: str, path: Path, expected: pa.Table, at_least: float) -> None:
    with_dates = "pandas.read_csv, parsing the dates too"
    rates = race(
        f"load() of a CSV file of {ROWS:,} rows, {title} (pandas {pd.__version__})",
        "rows",
        {
            "flowline": (CSV(path).load, ROWS),
            "flowline, with types=": (CSV(path, types=TYPES).load, ROWS),
            "pandas.read_csv": (lambda: pd.read_csv(path), ROWS),
            with_dates: (lambda: pd.read_csv(path, parse_dates=["day"]), ROWS),
        },
        lambda name, frame: check_frame(expected, name, frame),
    )
    target(f"times pandas.read_csv, {title}", rates["flowline"] / rates["pandas.read_csv"], at_least=at_least)
    target(f"times pandas with dates, {title}", rates["flowline"] / rates[with_dates], at_least=1)
    target(f"with types= over without, {title}", rates["flowline, with types="] / rates["flowline"], at_least=1)


def revenue(quantity: int, price: float) -> float:
    return quantity * price


def is_large(total: float) -> bool:
    return total > 1000


def by_flowline(source: Path | str, out: Path | str) -> Path | str:
    p = (
        pipe.input("id", "city", "quantity", "price")
        .map(("quantity", "price"), "total", revenue)
        .filter("total", "total", "total", is_large)
        .map("city", "city", str.upper)
        .output("id", "city", "total")
    )
    Parquet(out).save(p.stream(CSV(source)))
    return out


def by_hand(source: Path, out: Path) -> Path:
    """The loop as one would tune it: columns gathered in lists, and written a group at a time."""
    schema = pa.schema({"id": pa.int64(), "city": pa.string(), "total": pa.float64()})
    with open(source, newline="", encoding="utf-8") as file, pq.ParquetWriter(out, schema) as writer:
        reader, line = csv.DictReader(file), -1
        while reader.line_num > line:
            ids, cities, totals, line = [], [], [], reader.line_num
            for row in islice(reader, 65_536):
                if is_large(total := revenue(int(row["quantity"]), float(row["price"]))):
                    ids.append(int(row["id"]))
                    cities.append(row["city"].upper())
                    totals.append(total)
            writer.write_table(pa.table([ids, cities, totals], schema=schema))
    return out


def peak_megabytes(source: Path, out: Path) -> float:
    """The peak resident memory of a fresh process that runs the pipeline (Linux)."""
    code = (
        "import sys; from benchmarks.bench_tables import by_flowline; by_flowline(*sys.argv[1:]);"
        "print(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"
    )
    return int(subprocess.check_output([sys.executable, "-c", code, source, out])) / 1024


def streaming(folder: Path, source: Path) -> None:
    table = orders(ROWS)
    total = pc.multiply(table["quantity"], table["price"])
    expected = pa.table({"id": table["id"], "city": pc.utf8_upper(table["city"]), "total": total})
    expected = expected.filter(pc.greater(total, 1000))

    def check(name: str, out: Path) -> None:
        assert pq.read_table(out).equals(expected), name

    rates = race(
        f"{ROWS:,} rows of CSV through three steps to Parquet",
        "rows",
        {
            "flowline": (lambda: by_flowline(source, folder / "flowline.parquet"), ROWS),
            "csv.DictReader and a pyarrow writer": (lambda: by_hand(source, folder / "loop.parquet"), ROWS),
        },
        check,
    )
    target("times the loop", rates["flowline"] / rates["csv.DictReader and a pyarrow writer"], at_least=2)
    write_orders(large := folder / "large.csv", 10)
    small_peak, large_peak = (peak_megabytes(path, folder / "out.parquet") for path in (source, large))
    assert pq.read_metadata(folder / "out.parquet").num_rows > 9 * len(expected)
    print(f"  peak memory: {small_peak:.0f} MB for 1M rows, {large_peak:.0f} MB for 10M")
    target("peak memory for 10M rows over that for 1M", large_peak / small_peak, at_most=1.15)


def loading_workbook(path: Path) -> None:
    expected = orders(count := 100_000)
    expected = expected.set_column(5, "score", pc.round(expected["score"], 6))
    expected.to_pandas().to_excel(path, index=False)
    rates = race(
        f"load() of a workbook of {count:,} rows",
        "rows",
        {
            "flowline": (Excel(path).load, count),
            "pandas.read_excel": (lambda: pd.read_excel(path), count),
            "pandas.read_excel with calamine": (lambda: pd.read_excel(path, engine="calamine"), count),
        },
        lambda name, frame: check_frame(expected, name, frame),
        rounds=3,
    )
    target("times pandas.read_excel", rates["flowline"] / rates["pandas.read_excel"], at_least=2)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_orders(plain := folder / "orders.csv", 1)
        loading_csv("without quotes", plain, orders(ROWS), at_least=0.8)
        (noted := orders(ROWS, notes=True)).to_pandas().to_csv(folder / "noted.csv", index=False)
        loading_csv("with quoted notes", folder / "noted.csv", noted, at_least=1)
        streaming(folder, plain)
        loading_workbook(folder / "orders.xlsx")
