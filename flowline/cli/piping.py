"""`flowline run` of a pipeline."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Mapping
from contextlib import ExitStack, chdir

from flowline import Pipeline
from flowline.cli.errors import say
from flowline.cli.inputs import opened_input
from flowline.cli.outputs import STANDARD_OUTPUT, saver
from flowline.cli.streams import Streams
from flowline.model.run_group import saving


def run_pipeline(pipeline: Pipeline, options: Namespace, streams: Streams) -> None:
    progress = options.progress
    if progress is None:  # A bar between rows that scroll by, or beside a pager, would garble them.
        progress = os.isatty(2) and options.output not in STANDARD_OUTPUT
    with pipeline, ExitStack() as stack:
        with chdir(options.folder):
            given = stack.enter_context(opened_input(pipeline, options, streams))
            save = saver(options, list(pipeline.output_schema), given, streams)
        stream = pipeline.stream(given.rows(), live=given.is_live, seed=options.seed, progress=progress)
        with stream, saving(stream):  # Rows on standard output cannot be taken back, but the exit status can tell.
            save(stream)
        report_skipped(stream.stats())


def report_skipped(stats: Mapping[str, Mapping[str, int]]) -> None:
    for step, counts in stats.items():
        for kind in ("failed", "late"):
            if count := counts[kind]:
                say(f"The step {step!r} skipped {count:,} {kind} row{'s' if count != 1 else ''}.")
