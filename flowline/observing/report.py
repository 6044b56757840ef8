"""What `p.profile` gives: a table for people, a dict for programs, and a timeline for Perfetto."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from flowline.atomic import atomic_write
from flowline.observing.meter import Span

_HEADER = ("step", "workers", "rows in", "rows out", "skipped", "own time", "p50", "p99", "busy", "waited for")


@dataclass(frozen=True)
class StepProfile:
    """What was measured of one step, of the source or of the consumer. Times are in seconds."""

    name: str
    verb: str
    workers: int
    rows_in: int
    rows_out: int
    #: Rows that were late or failed. Those that a filter drops show in `rows_out`.
    skipped: int
    calls: int
    #: The time inside its function, summed over its workers.
    seconds: float
    p50: float | None
    p99: float | None
    #: The share of the run for which its workers were inside its function.
    busy: float
    #: How long the run stood still at its queue.
    waited_seconds: float


class Calls(NamedTuple):
    """The first spans of a step, and how many it had."""

    spans: list[Span]
    span_count: int


@dataclass(frozen=True, repr=False)
class Profile:
    """What `Pipeline.profile` gives. It prints as a table, with the `bottleneck` and `advice` below."""

    steps: list[StepProfile]
    #: The number of output rows, and how long they took once the operators were set up.
    rows: int
    seconds: float
    setup_seconds: float
    #: About how much of `seconds` went into measuring.
    overhead_seconds: float
    #: A step's name, "source" or "consumer".
    bottleneck: str
    advice: str
    #: The advice as keywords: for that step, or for `stream` if the source or the consumer is the bottleneck.
    keywords: dict[str, Any]
    _timeline: Sequence[Calls]

    def __getitem__(self, name: str) -> StepProfile:
        for step in self.steps:
            if step.name == name:
                return step
        raise KeyError(f"No step is named {name!r}. These are: {', '.join(step.name for step in self.steps)}.")

    def to_dict(self) -> dict[str, Any]:
        """Every figure, ready for JSON."""
        totals = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return {**totals, "keywords": dict(self.keywords), "steps": [asdict(step) for step in self.steps]}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the calls as a timeline, in the JSON trace format that ui.perfetto.dev opens."""
        trace = {"traceEvents": list(self._events()), "otherData": self.to_dict()}
        with atomic_write(path) as file:
            file.write(json.dumps(trace).encode())

    def _events(self) -> Iterator[dict[str, Any]]:
        tracks: dict[tuple[int, int, int], tuple[int, dict[str, None]]] = {}
        # Perfetto drops events before time 0.
        zero = min((span.start for calls in self._timeline for span in calls.spans), default=0.0)
        for name, calls in zip((step.name for step in self.steps), self._timeline, strict=True):
            for lane, span in _in_lanes(calls.spans):
                track, names = tracks.setdefault((span.process, span.thread, lane), (len(tracks) + 1, {}))
                names[name] = None
                start, length = round((span.start - zero) * 1e6, 3), round((span.end - span.start) * 1e6, 3)
                yield {
                    "ph": "X",
                    "name": name,
                    "pid": span.process or os.getpid(),
                    "tid": track,
                    "ts": start,
                    "dur": length,
                }
            if calls.span_count > len(calls.spans) > 0:
                end = (calls.spans[-1].end - zero) * 1e6
                yield {
                    "ph": "i",
                    "s": "g",
                    "name": f"later calls of {name} are left out",
                    "pid": os.getpid(),
                    "ts": end,
                }
        for (process, _, _), (track, names) in tracks.items():
            title = {"name": ", ".join(names)}
            yield {"ph": "M", "name": "thread_name", "pid": process or os.getpid(), "tid": track, "args": title}
        for process in {process for process, _, _ in tracks}:
            title = {"name": "worker" if process else "flowline"}
            yield {"ph": "M", "name": "process_name", "pid": process or os.getpid(), "args": title}

    def _cells(self) -> list[list[str]]:
        return [
            [
                step.name,
                *(f"{count:,}" for count in (step.workers, step.rows_in, step.rows_out, step.skipped)),
                *map(duration, (step.seconds, step.p50, step.p99)),
                f"{step.busy:.0%}",
                duration(step.waited_seconds),
            ]
            for step in self.steps
        ]

    def _notes(self) -> list[str]:
        read = self.steps[0].rows_out
        setup = f", after {duration(self.setup_seconds)} of setup" if self.setup_seconds > 0.1 else ""
        share = min(self.overhead_seconds / self.seconds, 0.99)
        overhead = f" Measuring took about {share:.0%} of that time, since calls are so quick." if share > 0.05 else ""
        return [
            f"{read:,} rows in and {self.rows:,} out in {duration(self.seconds)}{setup}: "
            f"{read / self.seconds:,.{0 if read > 100 * self.seconds else 1}f} input rows a second.{overhead}",
            f"Bottleneck: {self.bottleneck}. {self.advice}",
        ]

    def __repr__(self) -> str:
        rows = [_HEADER, *self._cells()]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows]
        return "\n".join([*lines, *self._notes()])

    def _repr_html_(self) -> str:
        from flowline.display.tables import text_table_html

        return text_table_html(_HEADER, self._cells(), self._notes())


def _in_lanes(spans: Sequence[Span]) -> Iterator[tuple[int, Span]]:
    """Coroutines overlap on one thread, and a track shows only calls that follow each other."""
    ends: dict[tuple[int, int], list[float]] = {}
    for span in sorted(spans):
        lanes = ends.setdefault((span.process, span.thread), [])
        lane = next((lane for lane, end in enumerate(lanes) if end <= span.start), len(lanes))
        lanes[lane : lane + 1] = [span.end]
        yield lane, span


def duration(seconds: float | None) -> str:
    if not seconds:
        return "-"
    scale, unit = next((pair for pair in ((1, "s"), (1e3, "ms")) if seconds * pair[0] >= 0.9995), (1e6, "µs"))
    return f"{seconds * scale:,.{2 if seconds * scale < 10 else 1 if seconds * scale < 100 else 0}f} {unit}"
