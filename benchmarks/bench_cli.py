"""The `flowline` command, as whole processes: its help, and `run` beside the Python interface and a plain script."""

from __future__ import annotations

import compileall
import json
import os
import random
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet as pq

import flowline
from benchmarks.harness import race, target

TINY, LARGE = 10, 250_000
COMMAND = "import sys; from flowline.cli import main; sys.exit(main())"  # What the installed script does.
PIPELINE = """
from flowline import pipe
p = (
    pipe.input("name", "count", "price")
    .map(("count", "price"), "total", lambda count, price: count * price)
    .map("name", "name", str.upper)
    .output("name", "count", "total")
)
"""
INTERFACE = {
    "jsonl": "rows = io.JSONLines('in.jsonl')",
    "pipe": "rows = map(json.loads, sys.stdin)",
    "csv": "rows = io.CSV('in.csv')",
    "to stdout": "io.JSONLines('unused').write(sys.stdout.buffer, p.stream(rows))",
    "to jsonl": "io.JSONLines('out.jsonl').save(p.stream(rows))",
    "to csv": "io.CSV('out.csv').save(p.stream(rows))",
    "to parquet": "io.Parquet('out.parquet').save(p.stream(rows))",
}
# These know the columns' types, check nothing, and replace no file atomically.
_FROM_JSON = "import json; rows = ((r['name'], r['count'], r['price']) for r in map(json.loads, {}))"
_TO_JSON = """import json
with {} as out:
    for name, count, price in rows:
        out.write(json.dumps({{'name': name.upper(), 'count': count, 'total': count * price}}) + '\\n')"""
BY_HAND = {
    "jsonl": _FROM_JSON.format("open('in.jsonl')"),
    "pipe": _FROM_JSON.format("sys.stdin"),
    "csv": """import csv
next(cells := csv.reader(open('in.csv', newline='')))
rows = ((name, int(count), float(price)) for name, count, price in cells)""",
    "to stdout": _TO_JSON.format("sys.stdout"),
    "to jsonl": _TO_JSON.format("open('out.jsonl', 'w')"),
    "to csv": """import csv
with open('out.csv', 'w', newline='') as out:
    csv.writer(out).writerow(['name', 'count', 'total'])
    csv.writer(out).writerows((name.upper(), count, count * price) for name, count, price in rows)""",
    "to parquet": """import pyarrow as pa, pyarrow.parquet as pq
records = [{'name': name.upper(), 'count': count, 'total': count * price} for name, count, price in rows]
pq.write_table(pa.Table.from_pylist(records), 'out.parquet')""",
}
CASES = [("pipe", "stdout"), ("jsonl", "jsonl"), ("csv", "stdout"), ("csv", "csv"), ("csv", "parquet")]


def python(folder, *words, piped=None):
    # As in a user's shell: with bytecode, and with a buffer on standard output.
    env = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")
    }
    command = [sys.executable, *words]
    return subprocess.run(command, cwd=folder, env=env, input=piped or b"", stdout=subprocess.PIPE, check=True).stdout


def help_time(folder):
    def check(name, printed):
        assert (b"bench" in printed) == (name == "flowline --help"), name

    contenders = {
        "import flowline": (partial(python, folder, "-c", "import flowline"), 1),
        "flowline --help": (partial(python, folder, "-c", COMMAND, "--help"), 1),
    }
    rates = race("starting", "runs", contenders, check, rounds=15)
    target(
        "--help / starting Python and importing flowline",
        rates["import flowline"] / rates["flowline --help"],
        at_most=2,
    )


def write_inputs(folder, count):
    draw = random.Random(count)
    rows = [
        {"name": f"item {draw.getrandbits(30):x}", "count": draw.randrange(1, 99), "price": draw.randrange(9999) / 100}
        for _ in range(count)
    ]
    (folder / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "in.csv").write_text("name,count,price\n" + "".join("{name},{count},{price}\n".format(**r) for r in rows))
    return [{"name": r["name"].upper(), "count": r["count"], "total": r["count"] * r["price"]} for r in rows]


def run_time(folder, expected, source, sink):
    output = folder / f"out.{sink}"

    def check(name, printed):
        if sink in ("stdout", "jsonl"):
            lines = (printed if sink == "stdout" else output.read_bytes()).splitlines()
            found = json.loads(b"[%b]" % b",".join(lines))
        else:
            found = (pyarrow.csv.read_csv if sink == "csv" else pq.read_table)(output).to_pylist()
        assert found == expected, name
        output.unlink(missing_ok=True)

    words = ["-i", "-" if source == "pipe" else f"in.{source}", *(["-o", output.name] if sink != "stdout" else [])]
    piped = (folder / "in.jsonl").read_bytes() if source == "pipe" else None
    imports = "import json, sys; from flowline import io"
    programs = {
        "flowline run": [COMMAND, "run", "totals.py:p", *words],
        "the Python interface": ["\n".join([imports, PIPELINE, INTERFACE[source], INTERFACE[f"to {sink}"]])],
        "by hand": ["\n".join(["import sys", BY_HAND[source], BY_HAND[f"to {sink}"]])],
    }
    contenders = {
        name: (partial(python, folder, "-c", *rest, piped=piped), len(expected)) for name, rest in programs.items()
    }
    title = f"{len(expected):,} rows from {source} to {sink}"
    rates = race(title, "rows", contenders, check, rounds=3 if len(expected) == TINY else 2)
    for other in ("the Python interface", "by hand"):
        target(f"time of flowline run / {other}, {title}", rates[other] / rates["flowline run"], at_most=2)


def main():
    compileall.compile_dir(Path(flowline.__file__).parent, quiet=1)  # As pip does.
    with tempfile.TemporaryDirectory() as name:
        help_time(folder := Path(name))
        (folder / "totals.py").write_text(PIPELINE)
        for count in (TINY, LARGE):
            expected = write_inputs(folder, count)
            for source, sink in CASES:
                run_time(folder, expected, source, sink)
