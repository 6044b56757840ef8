"""`flowline bench`: times a pipeline on the user's own rows."""

from __future__ import annotations

import gc
import json
import logging
import platform
import statistics
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, chdir
from typing import Any, NamedTuple

from more_itertools import ilen

from flowline import Pipeline
from flowline.cli.arguments import version
from flowline.cli.errors import UsageError
from flowline.cli.formats import shown
from flowline.cli.inputs import Input, opened_input
from flowline.cli.memory import PeakMemory
from flowline.cli.outputs import checked
from flowline.cli.piping import report_skipped
from flowline.cli.streams import Streams
from flowline.io import Text
from flowline.model.cores import usable_cores

#: It goes up when a field of the saved figures is removed or changes its meaning.
FORMAT_VERSION = 1


class _Run(NamedTuple):
    seconds: float
    rows_out: int
    stats: dict[str, dict[str, int]]


def bench(pipeline: Pipeline, options: Namespace, streams: Streams) -> None:
    # Every run would list the same skipped rows, and be timed so.
    logging.getLogger("flowline").setLevel(logging.ERROR)
    memory = PeakMemory()
    with pipeline, ExitStack() as stack:
        with chdir(options.folder):
            given = stack.enter_context(opened_input(pipeline, options, streams, rereads=True))
            saved = checked(Text(options.json), given) if options.json not in (None, "", "-") else None
            trace = checked(Text(options.trace), given) if options.trace else None
        if saved and trace and saved.place == trace.place:
            raise UsageError("--json and --trace name the same file.")
        if not (rows_in := ilen(given.each_row())):
            raise UsageError("The input has no rows to measure.")
        with memory.sampling():
            warmups = [*_runs(pipeline, given, options.seed, options.warmup)]
        runs = []
        for run in _runs(pipeline, given, options.seed, options.repeats):
            runs.append(run)
            memory.look()
        to_table = [*_runs(pipeline, given, options.seed, options.repeats, in_blocks=True)]
        profile = pipeline.profile(given.rows(), seed=options.seed)
    figures = _figures(options, rows_in, warmups, runs, memory) | {"profile": profile.to_dict()}
    if to_table:
        figures["rows_per_second_in_blocks"] = statistics.median(rows_in / run.seconds for run in to_table)
    report_skipped(runs[-1].stats)
    as_json = json.dumps(figures, indent=2) + "\n"
    if saved:
        saved.save(as_json)
    if trace:
        profile.save(trace.place)
    streams.print(as_json if options.json == "-" else f"{_summary(figures)}\n\n{profile}")


def _runs(pipeline: Pipeline, given: Input, seed: int | None, count: int, in_blocks: bool = False) -> Iterator[_Run]:
    """With `in_blocks`, the output is taken as a table's save takes it. There are no such runs if it has no blocks."""
    for _ in range(count):
        gc.collect()
        start = time.perf_counter()
        with pipeline.stream(given.rows(), seed=seed) as stream:
            if not in_blocks:
                rows_out = ilen(stream)
            elif (blocks := stream._blocks()) is None:
                return
            else:
                rows_out = sum(len(block[stream.columns[0]]) for block in blocks)
        yield _Run(time.perf_counter() - start, rows_out, stream.stats())


def _figures(
    options: Namespace, rows_in: int, warmups: list[_Run], runs: list[_Run], memory: PeakMemory
) -> dict[str, Any]:
    rates = [rows_in / run.seconds for run in runs]
    median = statistics.median(rates)
    return {
        "format": "flowline-bench",
        "version": FORMAT_VERSION,
        "target": options.target,
        "input": [*map(shown, options.input or ["-"])],
        "seed": options.seed,
        "machine": {
            "flowline": version(),
            "python": platform.python_version(),
            "system": platform.platform(),
            "cores": usable_cores(),
        },
        "rows_in": rows_in,
        "rows_out": statistics.median_low(run.rows_out for run in runs),
        "warmup_seconds": [run.seconds for run in warmups],
        "seconds": [run.seconds for run in runs],
        "rows_per_second": {"median": median, "min": min(rates), "max": max(rates)},
        "spread": (max(rates) - min(rates)) / median,
        "peak_memory": memory.peak._asdict(),
    }


def _summary(figures: dict[str, Any]) -> str:
    rates, seconds, memory = figures["rows_per_second"], figures["seconds"], figures["peak_memory"]
    in_blocks = figures.get("rows_per_second_in_blocks")
    median, low, high = (f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}" for rate in rates.values())
    lines = {
        "rows": f"{figures['rows_in']:,} in, {figures['rows_out']:,} out",
        "throughput": f"{median} input rows/s",
        **({"in blocks": f"{in_blocks:,.0f} input rows/s, if the output stays a table"} if in_blocks else {}),
        "spread": f"{figures['spread']:.0%}, from {low} to {high}" if len(seconds) > 1 else "unknown, from one run",
        "a run": f"{_duration(statistics.median(seconds))}, the median of {len(seconds)}",
        "warm-up": ", ".join(map(_duration, figures["warmup_seconds"])) or "none",
        "peak memory": f"{memory['total_bytes'] / 1e6:,.0f} MB",
    }
    if count := memory["workers"]:
        others = f"{count} worker process{'es' if count != 1 else ''}"
        lines["peak memory"] += f", with {memory['workers_bytes'] / 1e6:,.0f} MB in {others}"
    return "\n".join(f"{name:<13}{text}" for name, text in lines.items())


def _duration(seconds: float) -> str:
    return f"{seconds:,.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"
