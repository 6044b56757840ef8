"""Names the part of a profiled run that set its pace, and what would help."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from flowline.model.blocks import BlockFlow, CallOnBlocks
from flowline.model.cores import usable_cores
from flowline.model.step import FunctionStep, calling, with_inner_steps
from flowline.model.verbs import FilterStep
from flowline.observing.gil import has_gil
from flowline.observing.meter import Meter
from flowline.observing.report import StepProfile, duration

#: A call that is quicker than this gains less from a worker than it costs to hand over.
_QUICK_SECONDS = 20e-6
#: About what it costs to make a call on another thread, as a timeout or an event loop needs, and to wait for it.
_HANDOVER_SECONDS = 40e-6
#: A row that takes this long costs several times what it does to store it.
_WORTH_CACHING_SECONDS = 500e-6


class Part(NamedTuple):
    """A step, the source or the consumer."""

    measured: StepProfile
    meter: Meter
    step: FunctionStep | None
    #: Whether it runs beside the thread that moves the rows, rather than on it.
    is_aside: bool
    gil_share: float | None
    #: Calls that the run gave up on before they could be timed.
    timeouts: int

    @property
    def lost(self) -> dict[str, float]:
        """By cause, about how many seconds it took outside the calls that were timed."""
        if self.step is None:
            return {}
        options, is_handed_over = self.step.options, not (self.is_aside or self.step.runs_on_any_thread)
        return {
            "timeouts": self.timeouts * (options.timeout or 0),
            "retries": (self.meter.errors + self.timeouts) * options.backoff * bool(options.retries),
            "handover": self.measured.calls * _HANDOVER_SECONDS * is_handed_over,
        }

    @property
    def seconds(self) -> float:
        """How long it kept each of its workers from other rows."""
        return (self.measured.seconds + sum(self.lost.values())) / self.measured.workers


class Verdict(NamedTuple):
    bottleneck: str
    advice: str
    keywords: dict[str, Any]


def diagnose(parts: Sequence[Part], start: float, seconds: float, waited: float, flow: BlockFlow | None) -> Verdict:
    """`flow` is the flow of blocks that the run had, if any."""
    part = _bottleneck(parts, seconds, waited)
    if part.step is None:
        advice, keywords = _for_source(parts) if part.measured.verb == "source" else _for_consumer(parts)
    else:
        cores_used = sum(other.meter.cpu_seconds for other in parts) / seconds
        advice, keywords = _for_step(part, part.step, start, seconds, cores_used)
        if _would_gain_from_a_cache(part, part.step):
            advice += " If the same rows come again, as in epochs or reruns, cache=True would spare their calls."
    if sum(other.seconds for other in parts) < seconds / 2:  # The meters see no conversion, only the time that is left.
        advice += _about_conversions(parts, flow)
    return Verdict(part.measured.name, advice, keywords)


def _about_conversions(parts: Sequence[Part], flow: BlockFlow | None) -> str:
    on_blocks = {op.step for op in flow.ops if isinstance(op, CallOnBlocks)} if flow else set()
    on_rows = [(part.measured.name, part.step) for part in parts if part.step and part.step not in on_blocks]
    if name := next((name for name, step in on_rows if step.vectorized), None):
        return (
            f" Much of the time goes into making arrays of single rows for {name!r}. It would get a table's blocks "
            "if the source were a table, and only maps and filters came before it."
        )
    if not on_blocks:
        return ""
    if name := next((name for name, step in on_rows if step.may_batch), None):
        return f" Much of the time goes into making rows of blocks for {name!r}, which vectorized=True would spare."
    if on_rows:
        return ""
    return " Much of the time goes into making rows of the output, which to_arrow() or a table's save would spare."


def _would_gain_from_a_cache(part: Part, step: FunctionStep) -> bool:
    is_allowed = step.may_cache and not (
        step.options.cache or step.vectorized or step.is_random or step.needs_outer_run
    )
    has_result = bool(step.outputs) or isinstance(step, FilterStep)  # Otherwise it is called for its effect.
    return is_allowed and has_result and part.measured.seconds > _WORTH_CACHING_SECONDS * max(part.measured.rows_in, 1)


def _bottleneck(parts: Sequence[Part], seconds: float, waited: float) -> Part:
    for part in parts:
        if _is_at_its_rate(part, seconds):
            return part
    # What runs on the one thread adds up, while the others each have their own time.
    serial = [part for part in parts if not part.is_aside]
    load = sum(part.seconds for part in serial) / seconds
    # Threads that wait for the GIL look busy, and would gain nothing while this thread nearly always holds it.
    is_hogged = sum(part.measured.busy for part in serial if _holds_gil(part)) > 0.8
    if not is_hogged and (aside := [part for part in parts if part.is_aside]):
        busiest = max(aside, key=lambda part: part.seconds)
        if busiest.seconds / seconds > max(load, 0.5) or not serial:
            return busiest
        # Otherwise time goes into handing rows over, or waiting for workers that are seldom busy.
        if load < max(waited / seconds, 0.2):
            return max(aside, key=lambda part: (part.measured.waited_seconds, part.seconds))
    return max(serial, key=lambda part: part.seconds)


def _is_at_its_rate(part: Part, seconds: float) -> bool:
    rate = part.step and part.step.options.rate
    return bool(rate and part.measured.calls - 1 > 0.8 * rate * seconds)


def _for_source(parts: Sequence[Part]) -> tuple[str, dict[str, Any]]:
    source, *others = parts
    if _is_quick(source):
        return "Nothing here is slow: reading a row takes longer than any step does.", {}
    if source.meter.longest > source.measured.seconds / 2 and (source.measured.p50 or 0) < _QUICK_SECONDS:
        return f"One row took {duration(source.meter.longest)}, as when a file is opened. Profile more rows.", {}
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


def _for_step(
    part: Part, step: FunctionStep, start: float, seconds: float, cores_used: float
) -> tuple[str, dict[str, Any]]:
    measured, options, cores = part.measured, step.options, usable_cores()
    is_local = step.backend.is_local
    is_started_by_others = step.backend.is_cluster or step.backend.is_borrowed
    if _is_at_its_rate(part, seconds):
        return f"It is called as often as rate={options.rate:g} allows.", {}
    # A profile starts flowline's processes beforehand, but cannot do so for a cluster or an executor.
    started = min([span.start for span in part.meter.spans], default=start) - start
    if is_started_by_others and started > seconds / 3:
        return f"Its first call began after {duration(started)}. Profile it again, or with more rows.", {}
    if max(part.lost.values()) > measured.seconds:
        return _for_lost_time(part, step)
    if any(inner.has_workers for inner in calling(with_inner_steps(step.inner_steps))):
        return "It is a pipeline with workers of its own. Profile that one, to see its steps.", {}
    if measured.calls < 2:
        return "It is called only once, so workers cannot help. Make its function faster, or split its work.", {}
    if _is_quick(part) and not step.is_async:
        if part.is_aside:
            return _without_workers(step, "Its calls are quicker than handing them to a worker.")
        if options.batch_size or not step.may_batch:
            return "Its calls are quick already, so workers would not help.", {}
        return "Its calls are too quick for workers. Give it vectorized=True and a function of whole arrays.", {}
    if part.is_aside and measured.busy < 0.5:
        return _for_idle_workers(part, step, seconds)
    holds_gil = is_local and not step.is_async and _holds_gil(part)
    if holds_gil and cores > 1:
        advice = 'It holds the GIL, so threads cannot help. Give it executor="process"'
        advice += " in place of workers=." if part.is_aside else "."
        return advice, {"executor": "process", "workers": "auto"}
    is_full = cores_used > 0.75 * cores and not is_started_by_others
    if step.is_async or not (holds_gil or is_full or part.meter.cpu_seconds > measured.seconds / 2):
        workers = _more_workers(part)
        advice = f"It mostly waits. Give it workers={workers}, or more if what it waits for can take it."
        return advice, {"workers": workers}
    if is_full or holds_gil or measured.workers >= cores:
        return (
            'Every core that it can have is busy. Make its function cheaper, or add machines with executor="ray".',
            {},
        )
    if not is_local:
        return 'There are idle cores. Give it workers="auto".', {"workers": "auto"}
    if part.gil_share is None:
        return "It computes, but the run was too short to tell whether it holds the GIL. Profile more rows.", {}
    finding = "It computes without the GIL" if has_gil() else "It computes, and there are idle cores"
    return f'{finding}. Give it threads, with workers="auto".', {"workers": "auto"}


def _without_workers(step: FunctionStep, finding: str) -> tuple[str, dict[str, Any]]:
    if (operator := step.operator) is not None and operator.thread_safe and operator.wants_threads:
        return f"{finding} Give it workers=1 and no executor=.", {"workers": 1, "executor": None}
    # Not workers=1: that limit holds across runs, which takes a lock for each call.
    return f"{finding} Remove workers= and executor=.", {"workers": None, "executor": None}


def _more_workers(part: Part) -> int:
    return max(4 * part.measured.workers, 8)


def _for_lost_time(part: Part, step: FunctionStep) -> tuple[str, dict[str, Any]]:
    options, workers = step.options, _more_workers(part)
    cause = max(part.lost, key=part.lost.__getitem__)
    if cause == "handover":
        reason = "it is async. Make it a plain def" if step.is_async else "it has a timeout=. Remove that"
        return f"Handing each call to another thread takes longer than the call, as {reason}, or use batch_size=.", {}
    if cause == "timeouts":
        found = f"The run waits out timeout={options.timeout:g} for {part.timeouts:,} of its calls"
    else:
        found = f"The run waits out backoff={options.backoff:g} for {part.meter.errors + part.timeouts:,} of its calls"
    return f"{found}. Lower that, or give it workers={workers}, so that other rows go on.", {"workers": workers}


def _for_idle_workers(part: Part, step: FunctionStep, seconds: float) -> tuple[str, dict[str, Any]]:
    measured = part.measured
    if measured.calls < 2 * measured.workers:
        return "It gets too few calls to keep its workers busy. Profile more rows, or split them into smaller ones.", {}
    if step.is_async and measured.seconds < 1.2 * seconds and not _is_quick(part):
        return "Its calls never overlap, so it blocks the event loop. Await inside it, or make it a plain def.", {}
    if part.meter.longest > seconds / 2:
        return f"One call took {duration(part.meter.longest)}, and workers cannot share a call. Split its work.", {}
    if step.backend.is_borrowed:
        threads = len({(span.process, span.thread) for span in part.meter.spans})
        if threads < measured.workers and measured.seconds > threads * seconds / 2:
            return f"Its executor makes only {threads} of its calls at a time. Give that more max_workers=.", {}
    if step.options.ordered and measured.seconds > seconds / 2 and (measured.p99 or 0) > 20 * (measured.p50 or 0):
        return "A few slow calls hold up the rest. If order does not matter, pass ordered=False.", {"ordered": False}
    if not step.backend.is_local:
        advice, keywords = _without_workers(step, "Sending its rows takes longer than its calls do.")
        return f"{advice} Or send it less.", keywords
    return "Its workers are mostly idle, so more of them would not help.", {}


def _is_quick(part: Part) -> bool:
    return part.measured.seconds < _QUICK_SECONDS * max(part.measured.calls, 1)


def _holds_gil(part: Part) -> bool:
    """A step that only waits may do so while another holds the GIL, so it must also compute."""
    measured = part.measured
    return (part.gil_share or 0) > 0.5 and part.meter.cpu_seconds > 0.1 * measured.seconds / measured.workers
