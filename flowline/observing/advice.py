"""Names the part of a profiled run that set its pace, and what would help."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from flowline.engine.cores import usable_cores
from flowline.engine.step import Step
from flowline.observing.meter import Meter
from flowline.observing.report import StepProfile, duration

#: A call that is quicker than this gains less from a worker than it costs to hand over.
_QUICK_SECONDS = 20e-6


class Part(NamedTuple):
    """A step, the source or the consumer."""

    measured: StepProfile
    meter: Meter
    step: Step | None
    #: Whether it runs beside the thread that moves the rows, rather than on it.
    is_aside: bool
    gil_share: float | None


class Verdict(NamedTuple):
    bottleneck: str
    advice: str
    keywords: dict[str, Any]


def diagnose(parts: Sequence[Part], start: float, seconds: float, waited: float) -> Verdict:
    part = _bottleneck(parts, seconds, waited)
    if part.step is None:
        advice, keywords = _for_source(parts) if part.measured.verb == "source" else _for_consumer(parts)
    else:
        cores_used = sum(other.meter.cpu_seconds for other in parts) / seconds
        advice, keywords = _for_step(part, part.step, start, seconds, cores_used)
    return Verdict(part.measured.name, advice, keywords)


def _bottleneck(parts: Sequence[Part], seconds: float, waited: float) -> Part:
    for part in parts:
        if _is_at_its_rate(part, seconds):
            return part
    # What runs on the one thread adds up, while the others each have their own time.
    serial = [part for part in parts if not part.is_aside]
    load = sum(part.measured.busy for part in serial)
    if aside := [part for part in parts if part.is_aside]:
        busiest = max(aside, key=lambda part: part.measured.busy)
        if busiest.measured.busy > max(load, 0.5) or not serial:
            return busiest
        # Otherwise time goes into handing rows over, or waiting for workers that are seldom busy.
        if load < max(waited / seconds, 0.2):
            return max(aside, key=lambda part: (part.measured.waited_seconds, part.measured.busy))
    return max(serial, key=lambda part: part.measured.seconds)


def _is_at_its_rate(part: Part, seconds: float) -> bool:
    rate = part.step and part.step.options.rate
    return bool(rate and part.measured.calls - 1 > 0.8 * rate * seconds)


def _for_source(parts: Sequence[Part]) -> tuple[str, dict[str, Any]]:
    source, *others = parts
    if _is_quick(source):
        return "Nothing here is slow: reading a row takes longer than any step does.", {}
    advice = "Have it give only paths or ids, and load them in a step with workers=."
    if source.is_aside or not _would_overlap(source, others):
        return advice, {}
    return f"Pass live=True to the stream, to read it while the steps work. {advice}", {"live": True}


def _for_consumer(parts: Sequence[Part]) -> tuple[str, dict[str, Any]]:
    *others, consumer = parts
    if consumer.is_aside or not _would_overlap(consumer, others):
        return "The pipeline keeps up with it.", {}
    return "Pass prefetch=4 to the stream, to make the next rows while it works.", {"prefetch": 4}


def _would_overlap(part: Part, others: Sequence[Part]) -> bool:
    """Whether a thread of its own would save a tenth of its time."""
    beside = [other for other in others if not (other.is_aside or (_holds_gil(part) and _holds_gil(other)))]
    return sum(other.measured.seconds for other in beside) > part.measured.seconds / 10


def _for_step(part: Part, step: Step, start: float, seconds: float, cores_used: float) -> tuple[str, dict[str, Any]]:
    measured, options, cores = part.measured, step.options, usable_cores()
    is_local = options.executor == "thread"
    if _is_at_its_rate(part, seconds):
        return f"It is called as often as rate={options.rate:g} allows.", {}
    if (
        not is_local
        and (started := min([span.start for span in part.meter.spans], default=start) - start) > seconds / 2
    ):
        return f"Its workers took {duration(started)} to start. Profile more rows to see past that.", {}
    if measured.calls < 2:
        return "It is called only once, so workers cannot help. Make its function faster, or split its work.", {}
    if _is_quick(part) and not step.is_async:
        if part.is_aside:
            return "Its calls are quicker than handing them to a worker. Remove workers= and executor=.", _SERIAL
        if options.batch_size or step.verb not in ("map", "filter"):
            return "Its calls are quick already, so workers would not help.", {}
        return "Its calls are too quick for workers. Give it batch_size= and a function that works on a whole list.", {}
    if part.is_aside and measured.busy < 0.5:
        return _for_idle_workers(part, step, seconds)
    holds_gil = is_local and not step.is_async and _holds_gil(part)
    if holds_gil and cores > 1:
        advice = 'It holds the GIL, so threads cannot help. Give it executor="process"'
        return f"{advice}{' in place of workers=' * part.is_aside}.", {"executor": "process", "workers": "auto"}
    is_full = cores_used > 0.75 * cores and options.executor in ("thread", "process")
    if step.is_async or not (holds_gil or is_full or part.meter.cpu_seconds > measured.seconds / 2):
        workers = max(4 * measured.workers, 8)
        return f"It mostly waits. Give it workers={workers}, or more if what it waits for can take it.", {
            "workers": workers
        }
    if is_full or holds_gil or measured.workers >= cores:
        return (
            'Every core that it can have is busy. Make its function cheaper, or add machines with executor="ray".',
            {},
        )
    if not is_local:
        return 'There are idle cores. Give it workers="auto".', {"workers": "auto"}
    if part.gil_share is None:
        return "It computes, but the run was too short to tell whether it holds the GIL. Profile more rows.", {}
    return 'It computes without the GIL. Give it threads, with workers="auto".', {"workers": "auto"}


_SERIAL = {"workers": 1, "executor": "thread"}


def _for_idle_workers(part: Part, step: Step, seconds: float) -> tuple[str, dict[str, Any]]:
    measured = part.measured
    if measured.calls < 2 * measured.workers:
        return "It gets too few calls to keep its workers busy. Profile more rows, or split them into smaller ones.", {}
    if step.is_async and measured.seconds < 1.2 * seconds and not _is_quick(part):
        return "Its calls never overlap, so it blocks the event loop. Await inside it, or make it a plain def.", {}
    if step.options.ordered and (measured.p99 or 0) > 20 * (measured.p50 or 0):
        return "A few slow calls hold up the rest. If order does not matter, pass ordered=False.", {"ordered": False}
    if step.options.executor != "thread":
        return "Sending its rows takes longer than its calls do. Remove executor=, or send it less.", _SERIAL
    return "Its workers are mostly idle, so more of them would not help.", {}


def _is_quick(part: Part) -> bool:
    return part.measured.seconds < _QUICK_SECONDS * max(part.measured.calls, 1)


def _holds_gil(part: Part) -> bool:
    """A step that only waits may do so while another holds the GIL, so it must also compute."""
    measured = part.measured
    return (part.gil_share or 0) > 0.5 and part.meter.cpu_seconds > 0.1 * measured.seconds / measured.workers
