"""`p.profile`: runs a copy of a pipeline with a meter on each step, the source and the consumer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from time import perf_counter
from typing import Any

from flowline.engine.bounds import worker_count
from flowline.engine.events import stop
from flowline.engine.run import Run
from flowline.engine.step import Step
from flowline.observing.advice import Part, diagnose
from flowline.observing.gil import GilProbe
from flowline.observing.meter import Meter, calibrate
from flowline.observing.report import Profile, StepProfile
from flowline.observing.watching import copy_of, watched
from flowline.results import Stream
from flowline.runner import Runner
from flowline.sources import is_in_memory, open_rows

#: The timeline keeps about so many spans, which make a file of 20 MB.
_MAX_SPANS = 200_000
_END, _SOURCE, _CONSUMER, _ANYTHING = object(), object(), object(), object()


def profile(
    runner: Runner, rows: Any, consumer: Callable[[Any], object] | None, prefetch: int, live: bool, seed: int | None
) -> Profile:
    bias, cost = calibrate()
    max_spans = _MAX_SPANS // (len(runner.labels) + 1)
    meters = defaultdict[object, Meter](lambda: Meter(max_spans, bias))

    def metered(step: Step) -> Step:
        copy = watched(step, meters[step])
        meters[copy] = meters.pop(step)
        return copy

    before = perf_counter()
    copy = copy_of(runner, metered)
    with closing(copy.resources):
        run, probe = copy.new_run(seed), GilProbe()
        run.source_is_ready = is_in_memory(rows)
        source_is_aside, waits = (live or copy.is_live) and not run.source_is_ready, _time_waits(run)
        with probe, copy.stream(_timed(rows, copy.names, meters[_SOURCE]), run, prefetch, live) as stream:
            start = perf_counter()
            delivered = _consume(stream, consumer, meters[_CONSUMER])
            seconds = perf_counter() - start

    def part(key: object, name: str, counts: Mapping[str, int], is_aside: bool) -> Part:
        step, meter = key if isinstance(key, Step) else None, meters[key]
        workers = worker_count(step) if step else 1
        measured = StepProfile(
            name=name,
            verb=step.verb if step else name,
            workers=workers,
            rows_in=counts["rows_in"],
            rows_out=counts["rows_out"],
            skipped=counts.get("late", 0) + counts.get("failed", 0),
            calls=meter.calls,
            seconds=meter.seconds,
            p50=meter.percentile(50),
            p99=meter.percentile(99),
            busy=min(meter.seconds / (workers * seconds), 1.0),
            waited_seconds=waits[key],
        )
        return Part(measured, meter, step, is_aside, probe.share_held(meter.spans))

    stats, ((_, first), *steps) = stream.stats(), copy.labels.items()
    parts = [part(_SOURCE, "source", stats[first], source_is_aside)]
    parts += [part(step, label, stats[label], _has_workers(step)) for step, label in steps]
    if consumer:
        parts.append(part(_CONSUMER, "consumer", {"rows_in": delivered, "rows_out": delivered}, prefetch > 0))
    overhead = cost * sum(part.meter.span_count for part in parts)
    verdict = diagnose(parts, start, seconds, waits[_ANYTHING])
    measured, timeline = [part.measured for part in parts], [part.meter for part in parts]
    return Profile(measured, delivered, seconds, start - before, overhead, *verdict, timeline, start)


def _has_workers(step: Step) -> bool:
    return step.options.workers != 1 or step.options.executor != "thread"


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
