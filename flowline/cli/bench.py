"""`flowline bench`: times a pipeline on the user's own rows."""

from __future__ import annotations

import gc
import json
import logging
import platform
import statistics
import time
from argparse import Namespace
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
            warmups = [_timed(pipeline, given, options.seed) for _ in range(options.warmup)]
        runs = []
        for _ in range(options.repeats):
            runs.append(_timed(pipeline, given, options.seed))
            memory.look()
        profile = pipeline.profile(given.rows(), seed=options.seed)
    figures = _figures(options, rows_in, warmups, runs, memory) | {"profile": profile.to_dict()}
    report_skipped(runs[-1].stats)
    as_json = json.dumps(figures, indent=2) + "\n"
    if saved:
        saved.save(as_json)
    if trace:
        profile.save(trace.place)
    streams.print(as_json if options.json == "-" else f"{_summary(figures)}\n\n{profile}")


def _timed(pipeline: Pipeline, given: Input, seed: int | None) -> _Run:
    gc.collect()
    start = time.perf_counter()
    with pipeline.stream(given.rows(), seed=seed) as stream:
        rows_out = ilen(stream)
    return _Run(time.perf_counter() - start, rows_out, stream.stats())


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
    median, low, high = (f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}" for rate in rates.values())
    lines = {
        "rows": f"{figures['rows_in']:,} in, {figures['rows_out']:,} out",
        "throughput": f"{median} input rows/s",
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
