"""`p.profile`: runs a copy of a pipeline with a meter on each step, the source and the consumer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any

from flowline.engine.runtime.failure_log import Report
from flowline.engine.runtime.source import Source
from flowline.engine.workers.backends.registry import backend_of, worker_count
from flowline.engine.workers.task import Task
from flowline.model.backends import BY_NAME
from flowline.model.iterators import stop
from flowline.model.ops import Queue
from flowline.model.step import FunctionStep, Step, calling, with_inner_steps
from flowline.observing.advice import Part, diagnose
from flowline.observing.gil import GilProbe
from flowline.observing.meter import Meter, MeterProbe, calibrate
from flowline.observing.report import Calls, Profile, StepProfile
from flowline.observing.watching import copy_of, watched
from flowline.running.results import Stream, Streaming
from flowline.running.runner import Runner
from flowline.running.sources import is_in_memory, open_rows

#: The timeline keeps about so many spans, which make a file of 20 MB.
_MAX_SPANS = 200_000
_END, _SOURCE, _CONSUMER = object(), "source", "consumer"


def profile(
    runner: Runner, rows: Any, consumer: Callable[[Any], object] | None, prefetch: int, live: bool, seed: int | None
) -> Profile:
    bias, cost = calibrate()
    max_spans = _MAX_SPANS // (len(runner.labels) + 1)
    meters = defaultdict[object, Meter](lambda: Meter(max_spans, bias))
    probes: dict[Step, MeterProbe] = {}

    def metered(step: FunctionStep) -> FunctionStep:
        meter = Meter(max_spans, bias, step.options.timeout)
        if step.backend.is_local:
            step = watched(step, meter)
        else:  # As the same step, it is served by the same workers.
            probes[step] = MeterProbe(type(step), meter)
        meters[step] = meter
        return step

    before, gil = perf_counter(), GilProbe()
    copy = copy_of(runner, metered, runner.resources)
    # Timing the rows of a list would cost far more than reading them does.
    timed = (
        rows if type(rows) in (list, tuple, range) else _timed(partial(open_rows, rows, copy.names), meters[_SOURCE])
    )
    table = (opener := copy.table_opener(rows)) and partial(_timed_table, opener, meters[_SOURCE])
    source, tracking = Source(iter(timed), is_in_memory(rows), None, table), copy.tracking(seed)
    source_is_aside = (live or copy.is_live) and not source.is_ready
    try:
        with copy.stream(source, Streaming(prefetch, live, stats=True), tracking, probes=probes) as stream:
            if probes:
                _warm_up(copy, stream)
            with gil:
                start = perf_counter()
                delivered = _consume(stream, consumer, meters[_CONSUMER])
                seconds = perf_counter() - start
    finally:
        runner.resources.forget(copy.labels.keys() - runner.labels)
    report, counts = stream._report(), stream._counts()
    assert counts
    waited = counts.waited

    def part(key: object, name: str, rows: Mapping[str, int], is_aside: bool) -> Part:
        step, meter = key if isinstance(key, FunctionStep) else None, meters[key]
        workers, within = (worker_count(step), [*with_inner_steps([step])]) if step else (1, [])
        measured = StepProfile(
            name=name,
            verb=key.verb if isinstance(key, Step) else name,
            workers=workers,
            rows_in=rows["rows_in"],
            rows_out=rows["rows_out"],
            skipped=sum(count for (skipper, _, _), count in report.skipped.items() if skipper in within),
            calls=meter.calls,
            seconds=meter.seconds,
            p50=meter.percentile(50),
            p99=meter.percentile(99),
            busy=min(meter.seconds / (workers * seconds), 1.0),
            waited_seconds=waited[key],
        )
        return Part(measured, meter, step, is_aside, gil.share_held(meter.spans), _timeouts(step, meter, report))

    stats, ((_, first), *steps) = stream.stats(), copy.labels.items()
    parts = [part(_SOURCE, "source", stats[first], source_is_aside)]
    aside = [step for step in calling(copy.steps) if step.has_workers]
    for step, label in steps:
        is_taken = label == "source" or (label == "consumer" and consumer)
        parts.append(part(step, f"{label}#1" if is_taken else label, stats[label], step in aside))
    if consumer:
        parts.append(part(_CONSUMER, "consumer", {"rows_in": delivered, "rows_out": delivered}, prefetch > 0))
    overhead = cost * sum(part.meter.span_count for part in parts)
    verdict = diagnose(parts, start, seconds, waited["anything"], source.flow)
    measured = [part.measured for part in parts]
    timeline = [Calls(part.meter.spans[:], part.meter.span_count) for part in parts]
    return Profile(measured, delivered, seconds, start - before, overhead, *verdict, timeline)


def _timeouts(step: FunctionStep | None, meter: Meter, report: Report) -> int:
    if not (step and step.options.timeout):
        return 0
    if meter.begun:
        return meter.begun - meter.calls
    # A process that is killed reports nothing, so only the rows that were skipped tell.
    skipped = sum(each.step == step.name and type(each.exception) is TimeoutError for each in report.failures)
    return max(skipped - meter.errors, 0)


def _timed_table(open_table: Callable[..., Any], meter: Meter, *how: Any) -> Iterator[Any] | None:
    parts = open_table(*how)
    return parts and _timed(lambda: parts, meter)


def _timed(open_source: Callable[[], Iterator[Any]], meter: Meter) -> Iterator[Any]:
    source = None
    try:
        while True:
            with (watch := meter()):
                source = open_source() if source is None else source
                row = next(source, _END)
            if row is _END:
                return
            watch.end()
            yield row
    finally:
        stop(source)


def _consume(stream: Stream, consumer: Callable[[Any], object] | None, meter: Meter) -> int:
    count = 0
    for row in stream:
        count += 1
        if consumer:
            with (watch := meter()):
                consumer(row)
            watch.end()
    return count


def _warm_up(runner: Runner, stream: Stream) -> None:
    """Start worker processes before the clock does, so that their start is blamed on no step."""
    for stage in runner.line().all_stages():
        # Ray's actors start only when rows wait for them, since they take a part of the cluster.
        if isinstance(queue := stage.boundary, Queue) and queue.step.backend is BY_NAME["process"]:
            with suppress(Exception):  # The run raises it again, as any run would.
                backend_of(queue.step, stream._run).warm_up(Task.of(queue), stream._run)
