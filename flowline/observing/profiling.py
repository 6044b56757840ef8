"""`p.profile`: runs a copy of a pipeline with a meter on each step, the source and the consumer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from time import perf_counter
from typing import Any

from more_itertools import collapse

from flowline.engine.bounds import worker_count
from flowline.engine.run import Run
from flowline.engine.workers.skips import with_inner_steps
from flowline.model.iterators import stop
from flowline.model.step import Step
from flowline.observing.advice import Part, diagnose, has_workers
from flowline.observing.gil import GilProbe
from flowline.observing.meter import Meter, calibrate
from flowline.observing.report import Calls, Profile, StepProfile
from flowline.observing.watching import copy_of, watched, wrapper
from flowline.running.results import Stream, Streaming
from flowline.running.runner import Form, Runner
from flowline.running.sources import is_in_memory, open_rows

#: The timeline keeps about so many spans, which make a file of 20 MB.
_MAX_SPANS = 200_000
_END, _SOURCE, _CONSUMER, _ANYTHING = object(), object(), object(), object()


def profile(
    runner: Runner, rows: Any, consumer: Callable[[Any], object] | None, prefetch: int, live: bool, seed: int | None
) -> Profile:
    bias, cost = calibrate()
    max_spans = _MAX_SPANS // (len(runner.labels) + 1)
    meters = defaultdict[object, Meter](lambda: Meter(max_spans, bias))
    wrappers: dict[Step, Callable[[Any], Any]] = {}

    def metered(step: Step) -> Step:
        meters[step] = Meter(max_spans, bias, step.options.timeout)
        if step.options.executor in ("process", "ray"):  # As the same step, it is served by the same workers.
            wrappers[step] = wrapper(step, meters[step])
            return step
        copy = watched(step, meters[step])
        meters[copy] = meters.pop(step)
        return copy

    before = perf_counter()
    copy = copy_of(runner, metered)
    copy.resources = runner.resources
    run, probe = copy.new_run(seed), GilProbe()
    run.source_is_ready, run.wrappers = is_in_memory(rows), wrappers
    source_is_aside, waits = (live or copy.is_live) and not run.source_is_ready, _time_waits(run)
    if wrappers:
        from flowline.observing.warming import start_processes

        start_processes(copy.line(Form()), run)
    # Timing the rows of a list would cost far more than reading them does.
    source = rows if type(rows) in (list, tuple, range) else _timed(rows, copy.names, meters[_SOURCE])
    try:
        with probe, copy.stream(source, run, Streaming(prefetch, live, stats=True)) as stream:
            start = perf_counter()
            delivered = _consume(stream, consumer, meters[_CONSUMER])
            seconds = perf_counter() - start
    finally:
        copied = copy.labels.keys() - runner.labels
        runner.resources.forget(lambda key: not copied.isdisjoint(collapse([key])))

    def part(key: object, name: str, counts: Mapping[str, int], is_aside: bool) -> Part:
        step, meter = key if isinstance(key, Step) else None, meters[key]
        workers, within = (worker_count(step), [*with_inner_steps([step])]) if step else (1, [])
        measured = StepProfile(
            name=name,
            verb=step.verb if step else name,
            workers=workers,
            rows_in=counts["rows_in"],
            rows_out=counts["rows_out"],
            skipped=sum(count for (skipper, _, _), count in run.skipped.items() if skipper in within),
            calls=meter.calls,
            seconds=meter.seconds,
            p50=meter.percentile(50),
            p99=meter.percentile(99),
            busy=min(meter.seconds / (workers * seconds), 1.0),
            waited_seconds=waits[key],
        )
        return Part(measured, meter, step, is_aside, probe.share_held(meter.spans), _timeouts(step, meter, run))

    stats, ((_, first), *steps) = stream.stats(), copy.labels.items()
    parts = [part(_SOURCE, "source", stats[first], source_is_aside)]
    for step, label in steps:
        is_taken = label == "source" or (label == "consumer" and consumer)
        parts.append(part(step, f"{label}#1" if is_taken else label, stats[label], has_workers(step)))
    if consumer:
        parts.append(part(_CONSUMER, "consumer", {"rows_in": delivered, "rows_out": delivered}, prefetch > 0))
    overhead = cost * sum(part.meter.span_count for part in parts)
    verdict = diagnose(parts, start, seconds, waits[_ANYTHING])
    measured = [part.measured for part in parts]
    timeline = [Calls(part.meter.spans[:], part.meter.span_count) for part in parts]
    return Profile(measured, delivered, seconds, start - before, overhead, *verdict, timeline)


def _timeouts(step: Step | None, meter: Meter, run: Run) -> int:
    if not (step and step.options.timeout):
        return 0
    if meter.begun:
        return meter.begun - meter.calls
    # A process that is killed reports nothing, so only the rows that were skipped tell.
    skipped = sum(each.step == step.name and type(each.exception) is TimeoutError for each in run.failures)
    return max(skipped - meter.errors, 0)


def _timed(rows: Any, names: tuple[str, ...], meter: Meter) -> Iterator[Any]:
    source = None
    try:
        while True:
            with (watch := meter()):
                source = open_rows(rows, names) if source is None else source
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


def _time_waits(run: Run) -> dict[object, float]:
    """How long `run` will have waited: for each step's workers, for a live source, and for anything."""
    waits, wait = defaultdict[object, float](float), run.wait

    def timed() -> None:
        assert run.tally
        awaited: list[object] = [step for queue in run.tally.queues for step in queue.awaited_steps]
        start = perf_counter()
        wait()
        seconds = perf_counter() - start
        for cause in [_ANYTHING, *(awaited or [_SOURCE])]:
            waits[cause] += seconds

    run.wait = timed  # type: ignore[method-assign]
    return waits
